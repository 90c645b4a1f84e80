"""head, count and ls."""

import json
import shutil
from collections.abc import Sized
from typing import Annotated, Any

import pyarrow as pa
import typer

from arrow_tfr_registry.errors import listing
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._api.options import read_options
from .._api.reading import count_records, open_reader
from .._objects.python_values import Abridged, abridged, jsonable, media_kind, rows_of, with_label_names
from .._scan.files import choose_files, compressions_of, tfds_splits
from .._warnings import warn_all
from . import _flags as flags
from ._output import emit, emit_json, emit_table, printable, size_text
from ._schema_files import schema_option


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


def head(
    source: flags.Source,
    rows: Annotated[int, typer.Option("--rows", "--limit", "-n", min=0, help="How many records.")] = 5,
    columns: flags.Columns = None,
    schema: flags.SchemaRef = None,
    record_type: flags.RecordType = None,
    types: flags.Types = None,
    shapes: flags.Shapes = None,
    dynamic: flags.Dynamic = None,
    encodings: flags.Encodings = None,
    filters: flags.Filters = None,
    on_corrupt: flags.OnCorrupt = "error",
    on_mismatch: flags.OnMismatch = None,
    max_record_size: flags.MaxRecordSize = "1GiB",
    registry: flags.RegistryUrl = None,
    version: flags.Version = None,
    split: flags.Split = None,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Show the first records. Long values are shortened, except with --json.

    Example: arrow-tfr head train.tfrecord.gz -n 3 --columns label,image
    """
    if (
        split is None
        and version is None
        and (splits := tfds_splits(source, read_options(flags.finding(storage, None, None))))
    ):
        split = "train" if "train" in splits else next(iter(splits))
        if len(splits) > 1:
            warn_all([f"showing the split {split!r} of {listing(splits)}. Choose one with split=."])
    reader = open_reader(
        source,
        batch_size=min(rows, 200) or None,
        limit=rows,
        columns=flags.names(columns),
        filters=flags.filters(filters),
        **flags.unchecked(record_type=record_type, on_corrupt=on_corrupt, on_mismatch=on_mismatch or "error"),
        max_record_size=max_record_size,
        **flags.finding(storage, version, split),
        **schema_option(schema, registry, storage),
        **flags.overrides(types, shapes, dynamic, encodings),
    )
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


def count(
    source: flags.Source,
    filters: flags.Filters = None,
    on_corrupt: flags.OnCorrupt = "error",
    max_record_size: flags.MaxRecordSize = "1GiB",
    version: flags.Version = None,
    split: flags.Split = None,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Count the records. Without a filter, a manifest answers at once.

    Example: arrow-tfr count s3://bucket/train.tfrecord@1000
    """
    total = count_records(
        source,
        filters=flags.filters(filters) or None,
        **flags.unchecked(on_corrupt=on_corrupt),
        max_record_size=max_record_size,
        **flags.finding(storage, version, split),
    )
    emit_json({"rows": total}) if as_json else emit(str(total))


def ls(
    source: flags.Source,
    long: Annotated[bool, flags.option("Also show rows, size and compression.", "--long", "-l")] = False,
    filters: flags.Filters = None,
    version: flags.Version = None,
    split: flags.Split = None,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """List the committed data files, one on each line.

    Example: arrow-tfr ls clicks/ --filter 'day>=2026-01-01'
    """
    options = read_options({"filters": flags.filters(filters), **flags.finding(storage, version, split)})
    snapshot = choose_files(source, options)
    if not (long or as_json):
        emit("\n".join(printable(file.location) for file in snapshot.files)) if snapshot.files else None
        return
    files = snapshot.checked(options.rules).files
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
