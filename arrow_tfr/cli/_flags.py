"""The flags that commands share. Flags for the library's options are generated from their declarations."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer
import typer.core

from .._options.declared import (
    OPTIONS,
    Compression,
    Layout,
    Option,
    Reading,
    SingleWriter,
    Storage,
    Threads,
    Writing,
    options_in,
)
from .._options.text import SWITCH, Syntax
from ._schema_files import names_a_file, read_schema_file

Options = dict[str, Any]  # the library's options that were given as flags, ready to pass on


# The headings of `--help`. A flag stands under the first one that has it.
_SECTIONS = {
    "Storage and threads": options_in(Storage, Threads, SingleWriter, Compression),
    "Types and schemas": options_in(Layout),
    "Reading": options_in(Reading),
    "Writing": options_in(Writing),
}


class CommandWithSections(typer.core.TyperCommand):
    """A command whose `--help` groups its flags under headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the flags in --help under the titles of their sections."""
        sections: dict[str, list[Any]] = {
            title: [] for title in ("Arguments", "Options", *reversed(_SECTIONS))
        }
        for parameter in self.get_params(ctx):
            own = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                sections[getattr(parameter, "rich_help_panel", None) or own].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def option(help: str, *names: str, metavar: str | None = None, section: str | None = None) -> Any:
    """Return a Typer option. `section` is its heading in `--help`."""
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=section)


Sources = Annotated[
    list[str],
    typer.Argument(metavar="SRC...", help="Files, folders, globs or name@N; local, or any fsspec URL."),
]
Json = Annotated[bool, option("Print JSON.", "--json")]
Html = Annotated[str | None, option("Also write a report, as one page.", "--html", metavar="FILE")]
TextEncoding = Annotated[
    str | None,
    option("The encoding of CSV or JSON Lines input. The default is UTF-8.", "--encoding", metavar="NAME"),
]
DateFormat = Annotated[
    str | None,
    option("The format of dates in CSV input, such as %d/%m/%Y.", "--date-format", metavar="FORMAT"),
]


def _parameter(name: str, declared: Option, syntax: Syntax) -> inspect.Parameter:
    """Return the parameter from which Typer makes an option's flag.

    A switch that is on by default becomes `--no-NAME`, and one with no default has both forms.
    """
    flag, description = name.replace("_", "-"), declared.description
    if syntax is SWITCH:
        type_: Any = bool | None
        flag = {True: f"no-{flag}", False: flag, None: f"{flag}/--no-{flag}"}[declared.default]
        description += " It is on by default, and this flag turns it off." * bool(declared.default)
    else:
        type_ = list[str] | None if syntax.repeats else str | None
        if declared.default is not None:
            description += f" [default: {declared.default}]"
    section = next((title for title, names in _SECTIONS.items() if name in names), None)
    annotation = Annotated[
        type_,
        option(description, f"--{flag}", *declared.aliases, metavar=syntax.metavar or None, section=section),
    ]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_options(
    *wanted: Any, without: Collection[str] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that gives a command flags for some of the library's options.

    Each of `wanted` is an option's name or a group from `declared.py`. The command's `options` parameter
    receives the parsed values of the flags that were given.
    """
    names = [name for item in wanted for name in ([item] if isinstance(item, str) else options_in(item))]
    syntaxes = {name: syntax for name in names if name not in without and (syntax := OPTIONS[name].syntax)}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            options: Options = {}
            for name, syntax in syntaxes.items():
                given = arguments.pop(name)
                if given is False and OPTIONS[name].default is None:
                    options[name] = False
                elif given is True:
                    options[name] = not OPTIONS[name].default
                elif given not in (None, False, []):
                    options[name] = syntax.parse(name, given if syntax.repeats else [given])
            if "schema" in options and names_a_file(options["schema"]):
                options["schema"] = read_schema_file(options["schema"], options.get("storage_options"))
            command(options=options, **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
        added = [_parameter(name, OPTIONS[name], syntax) for name, syntax in syntaxes.items()]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return run

    return decorate


def only(options: Options, *groups: Any) -> Options:
    """Return the options that belong to any of these groups."""
    return {name: value for name, value in options.items() if name in options_in(*groups)}
