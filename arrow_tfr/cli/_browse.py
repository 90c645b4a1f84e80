"""head, count and ls."""

import json
import shutil
from collections.abc import Sized
from typing import Annotated, Any

import pyarrow as pa
import typer

from arrow_tfr_errors import listing
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._api.reading import count_records, open_reader
from .._objects.python_values import Abridged, abridged, jsonable, media_kind, rows_of, with_label_names
from .._options.declared import Counting, Listing, Reading
from .._options.resolve import read_options
from .._scan.files import choose_files, compressions_of
from .._tfds.folder import split_sizes
from .._warnings import warn_all
from . import _flags as flags
from ._output import emit, emit_json, emit_table, printable, size_text


def shorten(value: Any, room: int) -> str:
    """A value in about `room` characters."""
    length = value.length if isinstance(value, Abridged) else len(value) if isinstance(value, Sized) else 0
    value = value.start if isinstance(value, Abridged) else value
    if isinstance(value, bytes):
        kind = media_kind(value)
        return (
            repr(value)
            if kind is None and len(repr(value)) <= min(room, 40)
            else f"<{kind or 'bytes'}, {size_text(length)}>"
        )
    if isinstance(value, list | dict):
        shown: list[str] = []
        for item in value:
            part = (
                f"{item}: {shorten(value[item], room // 2)}"
                if isinstance(value, dict)
                else shorten(item, room // 2)
            )
            if shown and sum(map(len, shown)) + 2 * len(shown) + len(part) > room - 20:
                break
            shown.append(part)
        rest = [f"... {length:,} in all"] if len(shown) < length else []
        return ("{%s}" if isinstance(value, dict) else "[%s]") % ", ".join(shown + rest)
    if isinstance(value, str) and len(value) > max(room, 24):
        return f"{value[: max(room - 18, 12)]}... {length:,} chars"
    return "null" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)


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
    if not options.keys() & {"split", "version"} and (
        splits := split_sizes(source, options.get("storage_options"))
    ):
        options["split"] = "train" if "train" in splits else next(iter(splits))
        if len(splits) > 1:
            warn_all(
                [f"showing the split {options['split']!r} of {listing(splits)}. Choose one with split=."]
            )
    reader = open_reader(source, batch_size=min(rows, 200) or None, limit=rows, **options)
    names, width = reader.schema.names, shutil.get_terminal_size().columns
    label_width = min(max(map(len, names), default=0), width // 2)
    done, labels = 0, {field.name: field.labels for field in Schema.from_arrow(reader.schema) if field.labels}
    for batch in reader:
        records = rows_of(batch) if as_json or batch.nbytes < 1 << 22 else _abridged_rows(batch)
        for record in () if as_json else records:
            record |= {name: with_label_names(record[name], names_) for name, names_ in labels.items()}
        if as_json:
            lines = [
                ("," if done + i else "[") + json.dumps(jsonable(record)) for i, record in enumerate(records)
            ]
        elif _fit_side_by_side(
            names, cells := [[shorten(v, 30) for v in record.values()] for record in records], width
        ):
            if not emit_table(names, cells):
                return
            lines = []
        else:
            lines = [
                printable(line)
                for i, record in enumerate(records)
                for line in (
                    f"record {done + i}",
                    *(
                        f"  {n:{label_width}}  {shorten(v, width - label_width - 4)}"
                        for n, v in record.items()
                    ),
                )
            ]
        done += len(records)
        if lines and not emit("\n".join(lines)):
            return
    if as_json:
        emit("]" if done else "[]")
    elif not done:
        emit_table(["column", "type"], [(field.name, format_type(field.type)) for field in reader.schema])


def _abridged_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = dict(zip(batch.schema.names, batch.columns))
    return [
        {name: abridged(column[i : i + 1]) for name, column in columns.items()} for i in range(len(batch))
    ]


def _fit_side_by_side(names: list[str], cells: list[list[str]], width: int) -> bool:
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
    """Count the records. Without a filter, a manifest answers at once.

    Example: arrow-tfr count s3://bucket/train.tfrecord@1000
    """
    total = count_records(source, **options)
    emit_json({"rows": total}) if as_json else emit(str(total))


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
    read = read_options(options)
    snapshot = choose_files(source, read)
    if not (long or as_json):
        emit("\n".join(printable(file.location) for file in snapshot.files)) if snapshot.files else None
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
