"""Detecting the format of a source or a destination, and calling its reader or writer."""

import importlib
import os
import posixpath
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError, choose, near_matches
from arrow_tfr_storage.filesystem import locate

from .._codec.overrides import expand_globs
from .._codec.tables import rows_where
from .._filter.predicate import Predicate
from .._io import compression
from .._io.upload import replacing
from .._scan.pipeline import take_first
from .._write.destination import refuse_existing
from .._write.options import ERROR, IGNORE, OVERWRITE
from .._write.result import WriteResult
from .._write.to_file import refuse_pipe
from .inputs import Input, expand, packing_of

TFRECORD, TFDS = "tfrecord", "tfds"
_SUFFIXES = {
    **dict.fromkeys(("parquet", "pq", "parq"), "parquet"),
    **dict.fromkeys(("arrow", "feather", "ipc", "arrows"), "arrow"),
    **dict.fromkeys(("jsonl", "jsonlines", "jl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
}
TEXT = ("csv", "jsonl")
_FORMATS = (TFRECORD, *dict.fromkeys(_SUFFIXES.values()))


def _format_from_suffix(path: str) -> str | None:
    """Return the format that a path's suffix names, ignoring any compression suffix, or None."""
    name = posixpath.basename(path.rstrip("/")).lower()
    name = name.removesuffix(packing_of(name) or "")
    return _SUFFIXES.get(name.rpartition(".")[2]) if "." in name else None


def source_format(sources: list[str], stated: str | None, storage_options: Mapping[str, Any] | None) -> str:
    """Return the stated format or else detect it, from the first source's suffix or its first file.

    The default is TFRecord.
    """
    if stated:
        return choose("--from", stated, _FORMATS)
    if known := _format_from_suffix(sources[0]):
        return known
    for first in expand(*locate(sources[0], storage_options))[0][:1]:
        if first.store and first.store.is_pipe(first.path):  # Peeking would consume a pipe's data.
            break
        with first.open(12) as file:
            head = file.read(12)
        if compression.detect(head) == compression.UNKNOWN and head.startswith((b"PAR1", b"ARROW1")):
            return "parquet" if head.startswith(b"PAR1") else "arrow"
        return _format_from_suffix(first.path) or TFRECORD
    return TFRECORD


def destination_format(path: str, stated: str | None) -> str:
    """Return the stated format, or else the one that the path's suffix names. The default is TFRecord."""
    if path == "-":
        raise OptionError("convert writes files, not standard output. Name one, or see `head --json`.")
    if not stated and path.lower().endswith(
        (".xlsx", ".xls", ".orc", ".avro", ".h5", ".npy", ".npz", ".pkl", ".txt", ".xml")
    ):
        raise OptionError(
            f"{path!r} names a format that cannot be written. Use --to with one of {', '.join(_FORMATS)}."
        )
    return choose("--to", stated, (*_FORMATS, TFDS)) if stated else _format_from_suffix(path) or TFRECORD


def _module(format_: str, direction: str) -> Any:
    """Import the module for a format's "input" or "output".

    Importing on demand keeps --help quick, and means that only CSV input needs DuckDB.
    """
    name = f"{format_}_{direction}" if format_ in TEXT else "columnar"
    return importlib.import_module(f".{name}", __package__)


def open_input(source: Input) -> pa.RecordBatchReader:
    """Stream a source that is not TFRecord, with the columns, filter and limit of its options."""
    reader, options = _module(source.format, "input").read(source), source.options
    schema, batches = reader.schema, iter(reader)
    if options.filters:
        predicate = Predicate.bind(options.filters, dict(zip(schema.names, schema.types)))
        batches = (
            rows_where(batch, predicate.mask({name: batch[name] for name in predicate.columns}, len(batch)))
            for batch in batches
        )
    if options.columns:
        names = expand_globs([*options.columns, *filter(None, [options.path_column])], schema.names)
        if name := next((name for name in names if name not in schema.names), None):
            raise SchemaError(f"there is no column {name!r}. {near_matches(name, schema.names)}", column=name)
        schema = pa.schema(map(schema.field, names), schema.metadata)
        batches = (batch.select(names) for batch in batches)
    return pa.RecordBatchReader.from_batches(schema, take_first(batches, options.limit))


def write_output(
    format_: str,
    reader: pa.RecordBatchReader,
    destination: str,
    storage_options: Mapping[str, Any] | None,
    keep_formulas: bool,
    mode: str,
) -> WriteResult:
    """Write a stream as one file in a format other than TFRecord. It appears only when it is complete."""
    store, path = locate(destination, storage_options)
    info = store.info(path)
    if destination.endswith(("/", os.sep)) or (info and info.is_folder):
        raise OptionError(f"{format_} is written as one file, and {destination!r} is a folder.")
    url = store.location(path)
    if mode not in (ERROR, OVERWRITE, IGNORE):
        raise OptionError(f"--mode {mode} applies only to writing TFRecord, not {format_}.")
    if info:
        refuse_pipe(store, path)
    if info and mode == ERROR:
        raise refuse_existing(store.url(path), "file", '"overwrite" or "ignore"')
    if info and mode == IGNORE:
        return WriteResult([url], 0, 0, None, [], url)
    rows: list[int] = []
    batches = (rows.append(len(batch)) or batch for batch in reader)  # type: ignore[func-returns-value]
    zipped = path.lower().endswith(".gz") and format_ in TEXT
    if not zipped and (packed := packing_of(path)):
        advice = "Use .gz." if format_ in TEXT else "Leave that off."
        raise OptionError(f"{format_} cannot be written as {packed}. {advice}")
    style = {"tabs": ".tsv" in path.lower()[-7:], "keep_formulas": keep_formulas} if format_ == "csv" else {}
    with replacing(store, path) as file:
        sink = pa.PythonFile(file, "w")
        with pa.CompressedOutputStream(sink, "gzip") if zipped else sink as stream:
            _module(format_, "output").write(reader.schema, batches, stream, format_, **style)
    return WriteResult([url], sum(rows), file.tell(), None, [], url)
