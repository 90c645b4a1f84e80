"""The `schema` commands."""

import itertools
import json
import os
import warnings
from typing import Annotated, Any

import typer

from arrow_tfr_errors import MissingFileError, OptionError, choose, plural
from arrow_tfr_registry.evolution import differences
from arrow_tfr_registry.parser_code import parsing_code
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.store import Entry, Registry

from .._options.declared import Layout, Locating, SingleWriter, Storage
from .._options.text import NAMES
from .._warnings import warn_all
from . import _flags as flags
from ._infer import schema_from, schema_of_object
from ._output import emit, emit_json, emit_some, emit_table, printable
from ._schema_files import is_schema_file, read_schema_file

app = typer.Typer(
    name="schema",
    help=(
        "Infer, register, compare and export schemas.\n\nExample: arrow-tfr schema register clicks "
        "clicks.json"
    ),
    no_args_is_help=True,
    rich_markup_mode=None,
)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The schema's name in the registry.")]
Reference = Annotated[str, typer.Argument(metavar="REF", help="NAME, NAME:VERSION, or a schema file.")]
Object = Annotated[
    str | None,
    flags.option("A class or a tf.io parse spec, in place of a file.", "--object", metavar="MODULE:NAME"),
]
Consumer = Annotated[str, typer.Argument(metavar="JOB", help="The name of the job that reads the data.")]
FileOrData = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE_OR_DATA]...", help="Schema JSON, TFMD (.pbtxt, .pb), or data that convert reads."
    ),
]


def _registry(options: flags.Options, *, may_create: bool = False) -> Registry:
    """Return the registry. Unless the command may create it, one that was named must exist."""
    registry = Registry(
        options.get("registry"),
        storage_options=options.get("storage_options"),
        single_writer="single_writer" in options,
    )
    is_named = options.get("registry") or os.environ.get("ARROW_TFR_REGISTRY")
    if is_named and not (may_create or registry.exists()):
        raise MissingFileError(
            "there is no such registry. Check its name, or register a schema to create it.", path=registry.url
        )
    return registry


def _given_schema(
    source: list[str] | None, object_: str | None, options: flags.Options, *more: Any
) -> Schema:
    """Return the schema of the files or of --object. `more` is passed on to `schema_from`."""
    if bool(source) == bool(object_):
        raise OptionError("give either a schema file or data, or --object.")
    return schema_of_object(object_) if object_ else schema_from(source or [], options, *more)


def _consumer_text(job: dict[str, Any]) -> str:
    """Describe a consumer in one line."""
    return f"{job['name']} parses {', '.join(job['columns'] or ['all columns'])} of version {job['version']}"


def _consumers_of(registry: Registry, entry: Entry) -> list[dict[str, Any]]:
    """Return the consumers of one version."""
    return [job for job in registry.consumers(entry.name) if job["version"] == entry.version]


def _load_schema(reference: str, options: flags.Options) -> tuple[Schema, Entry | None]:
    """Load a schema from a file or the registry. Also return its registry entry, or None for a file."""
    if is_schema_file(reference):
        return read_schema_file(reference, options.get("storage_options")), None
    entry = _registry(options).get(reference)
    return entry.schema, entry


def _emit_schema_json(schema: Schema) -> None:
    """Print a schema as JSON, with unprintable characters as JSON escapes so none reaches the terminal."""
    emit(
        "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in schema.to_json().rstrip())
    )


@app.command(cls=flags.CommandWithSections)
@flags.with_options(Layout, Locating, without=["schema", "registry"])
def infer(
    options: flags.Options,
    source: FileOrData = None,
    object_: Object = None,
    encoding: flags.TextEncoding = None,
    date_format: flags.DateFormat = None,
    strict: Annotated[
        bool,
        flags.option("Add the fixed sizes, required fields and rules that the data satisfies.", "--strict"),
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Print the stored or inferred schema as JSON, ready to edit and register.

    Example: arrow-tfr schema infer train.tfrecord@16 > clicks.json
    """
    _emit_schema_json(_given_schema(source, object_, options, encoding, date_format, strict))


@app.command(cls=flags.CommandWithSections)
@flags.with_options(Layout, Locating, "single_writer", without=["schema"])
def register(
    options: flags.Options,
    name: Name,
    source: FileOrData = None,
    object_: Object = None,
    encoding: flags.TextEncoding = None,
    date_format: flags.DateFormat = None,
    as_json: flags.Json = False,
) -> None:
    """Add a schema as the next version of NAME, if NAME's compatibility mode allows it.

    Example: arrow-tfr schema register clicks clicks.json
    """
    schema = _given_schema(source, object_, options, encoding, date_format)
    entry = _registry(options, may_create=True).register(name, schema)
    if as_json:
        emit_json({"name": entry.name, "version": entry.version})
    else:
        emit(str(entry))


@app.command(cls=flags.CommandWithSections)
@flags.with_options(Layout, Locating, without=["schema"])
def check(
    options: flags.Options,
    name: Name,
    source: FileOrData = None,
    object_: Object = None,
    encoding: flags.TextEncoding = None,
    date_format: flags.DateFormat = None,
    strict: Annotated[
        bool, flags.option("Also fail on a warning, or on a name that is not registered.", "--strict")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Say whether register would accept a schema, and change nothing. Exits with 1 if it would not.

    Example: arrow-tfr schema check clicks clicks.json
    """
    schema = _given_schema(source, object_, options, encoding, date_format)
    store = _registry(options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        problems = store.check(name, schema)
    warn_all(texts := [str(warning.message) for warning in caught])
    mode = store.get_compatibility(name)
    is_new = name not in store.names()
    if as_json:
        emit_json(
            {
                "name": name,
                "compatible": not problems,
                "mode": mode,
                "new": is_new,
                "problems": problems,
                "warnings": texts,
            }
        )
    elif is_new and strict:
        emit(f"not registered: {printable(store.url)} has no {name}, and --strict requires it")
    elif is_new:
        emit(f"compatible: {printable(store.url)} has no {name} yet, so this would be its version 1")
    else:
        emit(f"{'incompatible' if problems else 'compatible'} with {name} under {mode}")
        for problem in problems:
            emit(f"  - {printable(problem)}")
    if problems or (strict and (texts or is_new)):
        raise typer.Exit(1)


@app.command("list", cls=flags.CommandWithSections)
@flags.with_options("registry", Storage)
def list_(options: flags.Options, as_json: flags.Json = False) -> None:
    """List the registry's names, each with its newest version, its mode, its consumers and its yanks.

    Example: arrow-tfr schema list --registry s3://team/schemas
    """
    store = _registry(options)
    rows: list[dict[str, Any]] = []
    for name in store.names():
        entries = store.history(name)
        rows.append(
            {
                "name": name,
                "version": max((entry.version for entry in entries if entry.yanked is None), default=None),
                "compatibility": store.get_compatibility(name),
                "consumers": store.consumers(name),
                "yanked": [entry.version for entry in entries if entry.yanked],
            }
        )
    if as_json:
        emit_json(rows)
        return
    cells = [
        (
            r["name"],
            r["version"] or "",
            r["compatibility"],
            ", ".join(job["name"] for job in r["consumers"]),
            ", ".join(map(str, r["yanked"])),
        )
        for r in rows
    ]
    emit_table(["name", "version", "compatibility", "consumers", "yanked"], cells)


def _field_details(field: dict[str, Any]) -> str:
    """Describe a field's attributes other than its name and type, on one line."""
    words = ["required"] if field.get("nullable") is False else []
    words += [
        k if v is True else f"{k}={json.dumps(v, ensure_ascii=False)}"
        for k, v in field.items()
        if k not in ("name", "type", "nullable")
    ]
    return ", ".join(words)


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", Storage)
def show(
    options: flags.Options,
    reference: Reference,
    as_json: flags.Json = False,
) -> None:
    """Show a schema's fields.

    Example: arrow-tfr schema show clicks:2
    """
    schema, entry = _load_schema(reference, options)
    jobs = _registry(options).consumers(entry.name) if entry else []
    if as_json:
        about = vars(entry) | {"consumers": jobs} if entry else {}
        emit_json(about | {"schema": schema._to_dict()})
        return
    emit(f"{printable(str(entry or reference))}: {schema.record_type}, {plural(len(schema), 'field')}")
    emit_some(
        [*([f"yanked: {entry.yanked}"] if entry and entry.yanked else []), *map(_consumer_text, jobs), ""]
    )
    emit_table(
        ["field", "type", "details"],
        [(f["name"], f["type"], _field_details(f)) for f in schema._to_dict()["fields"]],
    )


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", Storage)
def history(
    options: flags.Options,
    name: Name,
    as_json: flags.Json = False,
) -> None:
    """List the versions of NAME, and what each changed.

    Example: arrow-tfr schema history clicks
    """
    entries = (store := _registry(options)).history(name)
    changes = [[], *(differences(old.schema, new.schema) for old, new in itertools.pairwise(entries))]
    if as_json:
        emit_json(
            [
                {
                    "version": e.version,
                    "created": e.created,
                    "changes": c,
                    "yanked": e.yanked,
                    "consumers": _consumers_of(store, e),
                }
                for e, c in zip(entries, changes)
            ]
        )
        return
    summaries = [
        ", ".join(f"{change['change']} {change['field'] or ''}".strip() for change in c) for c in changes
    ]
    rows = [
        (e.version, e.created, summary or plural(len(e.schema), "field"))
        for e, summary in zip(entries, summaries)
    ]
    emit_table(["version", "created", "changes"], rows)
    emit_some(
        [
            *(f"version {e.version} is yanked: {e.yanked}" for e in entries if e.yanked),
            *map(_consumer_text, store.consumers(name)),
        ]
    )


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", "columns", Storage, SingleWriter)
def add_consumer(
    options: flags.Options, reference: Reference, consumer: Consumer, as_json: flags.Json = False
) -> None:
    """Record that a job parses a version with TensorFlow, so that changes which break it are refused.

    Example: arrow-tfr schema add-consumer clicks:3 ranker --columns label,price
    """
    _registry(options).add_consumer(reference, consumer, options.get("columns"))
    _emit_consumers(options, reference.partition(":")[0], as_json)


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", Storage, SingleWriter)
def remove_consumer(
    options: flags.Options, name: Name, consumer: Consumer, as_json: flags.Json = False
) -> None:
    """Forget a job that no longer reads the data.

    Example: arrow-tfr schema remove-consumer clicks ranker
    """
    _registry(options).remove_consumer(name, consumer)
    _emit_consumers(options, name.partition(":")[0], as_json)


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", Storage)
def consumers(options: flags.Options, name: Name, as_json: flags.Json = False) -> None:
    """List the jobs that read the data of NAME.

    Example: arrow-tfr schema consumers clicks
    """
    _emit_consumers(options, name, as_json)


def _emit_consumers(options: flags.Options, name: str, as_json: bool) -> None:
    """Print the consumers of a name."""
    jobs = _registry(options).consumers(name)
    if as_json:
        emit_json(jobs)
    else:
        emit_some(list(map(_consumer_text, jobs)) or [f"{name} has no consumers"])


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", Storage, SingleWriter)
def yank(
    options: flags.Options,
    reference: Annotated[str, typer.Argument(metavar="NAME:VERSION", help="The version to withdraw.")],
    reason: Annotated[str, typer.Argument(metavar="REASON", help="Why, for those who still use it.")],
    as_json: flags.Json = False,
) -> None:
    """Withdraw a version. Its data still reads, but it takes no writes and is left out of checks.

    Example: arrow-tfr schema yank clicks:2 'price has the wrong type'
    """
    _registry(options).yank(reference, reason)
    if as_json:
        emit_json({"yanked": reference, "reason": reason})
    else:
        emit(f"yanked {reference}")


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", Storage)
def diff(
    options: flags.Options,
    old: Reference,
    new: Reference,
    as_json: flags.Json = False,
) -> None:
    """Show what changed from one schema to another.

    Example: arrow-tfr schema diff clicks:1 clicks:3
    """
    changes = differences(_load_schema(old, options)[0], _load_schema(new, options)[0])
    if as_json:
        emit_json(changes)
        return
    for change in changes:
        for sign, side in (("-", change["old"]), ("+", change["new"])):
            if isinstance(side, dict):
                emit(printable(f"{sign} {side['name']}: {side['type']}  {_field_details(side)}".rstrip()))
            elif side is not None:
                emit(printable(f"{sign} {change['change']}: {side}"))
    if not changes:
        emit("no differences")


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", Storage, SingleWriter)
def compatibility(
    options: flags.Options,
    name: Name,
    mode: Annotated[
        str | None,
        typer.Argument(metavar="[MODE]", help="BACKWARD, FORWARD or FULL, each also _TRANSITIVE, or NONE."),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Show or set the compatibility mode that new versions of NAME are checked under.

    Example: arrow-tfr schema compatibility clicks FULL
    """
    store = _registry(options, may_create=mode is not None)
    if mode is not None:
        store.set_compatibility(name, mode)
    current = store.get_compatibility(name)
    if name not in store.names():
        warn_all([f"{store.url} has no schema {name!r} yet; the mode will apply once it does."])
    if as_json:
        emit_json({"name": name, "compatibility": current})
    else:
        emit(current)


@app.command(cls=flags.CommandWithSections)
@flags.with_options("registry", Storage)
def export(
    options: flags.Options,
    reference: Reference,
    format_: Annotated[
        str, flags.option("json (the default), tf (parsing code) or tfmd.", "--format", metavar="FORMAT")
    ] = "json",
    required: Annotated[
        list[str] | None,
        flags.option("For tf: parse these nullable fields as always present.", metavar="A,B"),
    ] = None,
) -> None:
    """Print a schema as JSON, as TensorFlow code that parses its records, or as TFMD text.

    Example: arrow-tfr schema export clicks --format tf > parse_clicks.py
    """
    format_ = choose("--format", format_, ("json", "tf", "tfmd"))
    schema = _load_schema(reference, options)[0]
    if format_ == "json":
        _emit_schema_json(schema)
    elif format_ == "tf":
        emit(parsing_code(schema, NAMES.parse("required", required or []) or False).rstrip())
    else:
        from google.protobuf import text_format

        emit(text_format.MessageToString(schema.to_tfmd(), as_utf8=False).rstrip())
