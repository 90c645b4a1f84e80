"""The `inspect` command, which describes what is in unfamiliar files."""

import dataclasses
import itertools
import shutil
import textwrap
import warnings
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from arrow_tfr_errors import OptionError, plural
from arrow_tfr_registry.record_types import RAW

from .._api.profiles import profile_with, save_text
from .._options.declared import Limiting, Listing
from .._options.resolve import read_options
from .._stats.features import inspect_source
from . import _flags as flags
from ._browse import fields_of_records
from ._output import emit, emit_json, emit_table, printable, progress, size_text


@flags.with_options(Listing, Limiting, "max_record_size")
def inspect(
    options: flags.Options,
    source: flags.Sources,
    html: flags.Html = None,
    save: Annotated[
        str | None, flags.option("Save the profile, for `drift`.", "--save-profile", metavar="FILE")
    ] = None,
    per_element: Annotated[
        bool,
        flags.option("In a profile or a report, describe each element of a vector too.", "--per-element"),
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Describe files that you know nothing about.

    Shows each feature's type, presence, lengths, range, mean, quantiles and share of the bytes.

    Example: arrow-tfr inspect mystery.tfrecord
    """
    if per_element and not (html or save):
        raise OptionError("--per-element needs --html or --save-profile.")
    read = read_options(options | {"on_corrupt": "skip"})
    with progress("inspecting", source, read) as advance:
        report = inspect_source(source, read, advance)
    if html or save:
        # The report already has any warnings that this second pass would give.
        with progress("profiling", source, read) as advance, warnings.catch_warnings(action="ignore"):
            whole = dataclasses.replace(read, split="all") if report["splits"] and not read.split else read
            profile = profile_with(source, whole, None, advance, per_element)
        if html:
            profile.to_html(html, storage_options=read.storage_options)
        if save:
            save_text(save, profile.to_json(), read.storage_options)
    if as_json:
        emit_json(report)
    else:
        _print_report(report)
        if report["record_type"] == RAW and report["rows"] and not report["damaged"]:
            (fields,) = fields_of_records(source, options, 1)
            emit(
                "\n".join(
                    [
                        "",
                        "`head` and `convert` take --record-type ELWC, or --message with --descriptors.",
                        "The first record, by field number:",
                        *(f"  {printable(line)}" for line in fields[:20]),
                    ]
                )
            )
    if report["damaged"]:
        raise typer.Exit(1)


def _range_text(pair: list[Any] | None, show: Callable[[Any], str] = "{:,}".format) -> str:
    """Format a [low, high] pair as "low..high", or as one value if the two are equal."""
    if pair is None:
        return ""
    low, high = pair
    return show(low) if low == high else f"{show(low)}..{show(high)}"


def _percent(share: float) -> str:
    """Format a fraction as a whole percentage, without rounding it to 0% or 100%."""
    if 0 < share < 0.01:
        return "<1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"


def _values_text(feature: dict[str, Any]) -> str:
    """Summarize a feature's values: the range of numbers, or the sizes and an example of byte strings."""
    if feature["value_bytes"] is None:
        return _range_text(
            feature["range"], lambda value: f"{value:.3g}" if isinstance(value, float) else str(value)
        )
    low, high = feature["value_bytes"]
    sizes = (
        f"{_range_text([low, high], str)} B"
        if high < 1000
        else _range_text([low, high], lambda n: size_text(n).replace(" ", ""))
    )
    example = feature["example"] or ""
    return f"{sizes} {example if len(example) <= 12 else example[:9] + '...'}"


def _grouped_by_prefix(rows: list[Any]) -> Iterator[tuple[str, ...]]:
    """Yield table rows, grouped under headings such as "steps/observation/" if any name is long."""
    if all(len(row[0]) <= 24 for row in rows):
        yield from rows
        return
    for parent, group in itertools.groupby(
        sorted(rows, key=lambda row: row[0].rpartition("/")), lambda row: "".join(row[0].rpartition("/")[:2])
    ):
        if parent:
            yield (parent,)
        indent = "  " if parent else ""
        yield from ((indent + name.removeprefix(parent), *rest) for name, *rest in group)


def _print_report(report: dict[str, Any]) -> None:
    """Print what `inspect` has found, as text."""
    records = f"{'' if report['complete'] else 'the first '}{report['rows']:,}"
    each = f", {_range_text(report['record_bytes'], size_text)} each" if report["rows"] else ""
    emit(
        f"files    {report['files']:,}, {size_text(report['bytes'])}, compression "
        f"{' and '.join(report['compression']) or 'none'}\n"
        f"records  {records} {report['record_type']}{each}\n"
        f"schema   {printable(report['schema'])}, {plural(len(report['features']), 'feature')}"
    )
    if report["splits"]:
        emit(
            printable("splits   " + ", ".join(f"{name} {rows:,}" for name, rows in report["splits"].items()))
        )
    if report["damaged"]:
        emit(f"damage   {plural(report['damaged'], 'place')}; see `arrow-tfr verify` and `arrow-tfr repair`")
    width = shutil.get_terminal_size().columns
    for note in report["notes"]:
        emit(
            textwrap.fill(
                f"note     {printable(note)}", width, subsequent_indent=" " * 9, break_long_words=False
            )
        )
    for in_lists, title in ((False, "feature"), (True, "feature list")):
        rows = [
            (
                f["name"],
                f["type"],
                _percent(f["presence"]),
                " x ".join(filter(None, map(_range_text, (f["steps"], f["lengths"])))),
                _values_text(f),
                _percent(f["share_of_bytes"]),
            )
            for f in report["features"]
            if f["feature_list"] == in_lists
        ]
        if rows:
            emit("")
            emit_table(
                [title, "type", "in", "steps x length" if in_lists else "length", "values", "bytes"],
                _grouped_by_prefix(rows),
                right=["in", "bytes"],
            )
    figures = [
        (
            f["name"],
            *(
                "" if n is None else f"{n:.4g}"
                for n in (f["mean"], f["std"], *map(f["quantiles"].get, ("0.25", "0.5", "0.75")))
            ),
            f"{f['distinct']:,}",
        )
        for f in report["features"]
        if f["quantiles"]
    ]
    if figures:
        emit("")
        header = ["numbers", "mean", "std", "25%", "median", "75%", "distinct"]
        emit_table(header, _grouped_by_prefix(figures), right=header[1:])
