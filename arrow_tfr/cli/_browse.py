"""The `head`, `count` and `ls` commands."""

import json
import shutil
from collections.abc import Sized
from typing import Annotated, Any

import pyarrow as pa
import typer

from arrow_tfr_errors import listing
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._api.reading import count_records, open_reader, read_records
from .._codec.decoder import NotAnExampleError
from .._objects.python_values import Abridged, abridged, jsonable, media_kind, rows_of, with_label_names
from .._options.declared import Counting, Framing, Listing, Reading
from .._options.resolve import read_options
from .._scan.files import choose_files, compressions_of
from .._tfds.folder import split_sizes
from .._warnings import warn_all
from . import _flags as flags
from ._output import emit, emit_json, emit_table, printable, size_text


def _with_every_split(source: list[str], options: flags.Options) -> flags.Options:
    """Return the options, with all the splits of a TFDS folder unless one was chosen."""
    return options | {"split": read_options(options).of_whole(source).split}


def fields_of_records(source: list[str], options: flags.Options, count: int) -> list[list[str]]:
    """Return lines with the field numbers and values of the first records, whatever their protobuf type."""
    from .._messages import fields_as_text  # protobuf is slow to import.

    return list(map(fields_as_text, read_records(source, **flags.only(options, Framing), limit=count)))


def shorten(value: Any, room: int) -> str:
    """Format a value for display in about `room` characters."""
    if isinstance(value, Abridged):
        value, length = value.start, value.length
    else:
        length = len(value) if isinstance(value, Sized) else 0
    if isinstance(value, bytes):
        kind = media_kind(value)
        if kind is None and len(repr(value)) <= min(room, 40):
            return repr(value)
        return f"<{kind or 'bytes'}, {size_text(length)}>"
    if isinstance(value, list | dict):
        shown: list[str] = []
        for item in value:
            if isinstance(value, dict):
                part = f"{item}: {shorten(value[item], room // 2)}"
            else:
                part = shorten(item, room // 2)
            least = 6 if isinstance(value, dict) and room < 60 else 1  # A struct in a list shows its fields.
            if len(shown) >= least and sum(map(len, shown)) + 2 * len(shown) + len(part) > room - 20:
                break
            shown.append(part)
        rest = [f"... {length:,} in all"] if len(shown) < length else []
        return ("{%s}" if isinstance(value, dict) else "[%s]") % ", ".join(shown + rest)
    if isinstance(value, str) and len(value) > max(room, 24):
        return f"{value[: max(room - 18, 12)]}... {length:,} chars"
    if value is None:
        return "null"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


@flags.with_options(Reading, without=["limit"])
def head(
    options: flags.Options,
    source: flags.Sources,
    rows: Annotated[int, typer.Option("--rows", "--limit", "-n", min=0, help="How many records.")] = 5,
    as_json: flags.Json = False,
) -> None:
    """Show the first records. Long values are shortened, except with --json.

    Example: arrow-tfr head train.tfrecord.gz -n 3 --columns label,image
    """
    splits = None
    if not options.keys() & {"split", "version", "since_version"}:
        splits = split_sizes(source, options.get("storage_options"))
    if splits:
        options["split"] = "train" if "train" in splits else next(iter(splits))
        if len(splits) > 1:
            warn_all(
                [f"showing the split {options['split']!r} of {listing(splits)}. Choose one with split=."]
            )
    try:
        reader = open_reader(source, batch_size=min(rows, 200) or None, limit=rows, **options)
    except NotAnExampleError as error:
        shown = fields_of_records(source, options, rows)
        if not any(shown):
            raise
        warn_all([error.args[0]])
        if as_json:
            emit_json(shown)
        for number, fields in enumerate([] if as_json else shown):
            emit("\n".join([f"record {number}", *(f"  {printable(line)}" for line in fields)]))
        return
    names, width = reader.schema.names, shutil.get_terminal_size().columns
    labels = {field.name: field.labels for field in Schema.from_arrow(reader.schema) if field.labels}
    done = 0
    for batch in reader:
        records = rows_of(batch) if as_json or batch.nbytes < 1 << 22 else _abridged_rows(batch)
        if as_json:
            lines = [
                ("," if done + i else "[") + json.dumps(jsonable(record)) for i, record in enumerate(records)
            ]
        else:
            for record in records:
                record |= {name: with_label_names(record[name], names_) for name, names_ in labels.items()}
            cells = [[shorten(value, 30) for value in record.values()] for record in records]
            if _fit_side_by_side(names, cells, width):
                if not emit_table(names, cells):
                    return
                lines = []
            else:
                lines = _vertical_lines(names, records, done, width)
        done += len(records)
        if lines and not emit("\n".join(lines)):
            return
    if as_json:
        emit("]" if done else "[]")
    elif not done:
        emit_table(["column", "type"], [(field.name, format_type(field.type)) for field in reader.schema])


def _vertical_lines(names: list[str], records: list[dict[str, Any]], first: int, width: int) -> list[str]:
    """Format records with a line for each column, under headings that are numbered from `first`."""
    name_width = min(max(map(len, names), default=0), width // 2)
    lines = []
    for number, record in enumerate(records, first):
        lines.append(f"record {number}")
        for name, value in record.items():
            lines.append(printable(f"  {name:{name_width}}  {shorten(value, width - name_width - 4)}"))
    return lines


def _abridged_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Return a batch's rows as dicts, converting only the start of each large value to Python objects."""
    columns = dict(zip(batch.schema.names, batch.columns))
    return [
        {name: abridged(column[i : i + 1]) for name, column in columns.items()} for i in range(len(batch))
    ]


def _fit_side_by_side(names: list[str], cells: list[list[str]], width: int) -> bool:
    """Tell whether a table of these columns fits in `width` characters."""
    return (
        bool(names)
        and sum(max(len(printable(cell)) for cell in column) + 2 for column in zip(names, *cells)) <= width
    )


@flags.with_options(Counting)
def count(
    options: flags.Options,
    source: flags.Sources,
    as_json: flags.Json = False,
) -> None:
    """Count the records. Without a filter, the count comes from the manifest if there is one.

    Example: arrow-tfr count s3://bucket/train.tfrecord@1000
    """
    total = count_records(source, **_with_every_split(source, options))
    if as_json:
        emit_json({"rows": total})
    else:
        emit(str(total))


@flags.with_options(Listing)
def ls(
    options: flags.Options,
    source: flags.Sources,
    long: Annotated[bool, flags.option("Also show rows, size and compression.", "--long", "-l")] = False,
    as_json: flags.Json = False,
) -> None:
    """List the committed data files, one on each line.

    Example: arrow-tfr ls clicks/ --filter 'day>=2026-01-01'
    """
    read = read_options(options).of_whole(source)
    snapshot = choose_files(source, read)
    if not (long or as_json):
        if snapshot.files:
            emit("\n".join(printable(file.location) for file in snapshot.files))
        return
    files = snapshot.checked(read.frame_options).files
    found: list[dict[str, Any]] = [
        {
            "path": file.location,
            "rows": file.count,
            "bytes": file.size,
            "compression": compression,
        }
        for file, compression in zip(files, compressions_of(files))
    ]
    if as_json:
        emit_json(found)
        return
    rows = [
        (
            f["path"],
            "?" if f["rows"] is None else f"{f['rows']:,}",
            size_text(file.size),
            f["compression"] or "none",
        )
        for f, file in zip(found, files)
    ]
    emit_table(["file", "rows", "size", "compression"], rows, right=["rows", "size"])
