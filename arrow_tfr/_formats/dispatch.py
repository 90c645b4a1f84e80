"""Telling the formats apart, and streaming them in and out."""

import importlib
import posixpath
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, SchemaError, choose, near_matches
from arrow_tfr_registry.filesystem import locate

from .._io import compression
from .._io.upload import replacing
from .._scan.pipeline import take_first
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


def _by_suffix(path: str) -> str | None:
    name = posixpath.basename(path.rstrip("/")).lower()
    name = name.removesuffix(packing_of(name) or "")
    return _SUFFIXES.get(name.rpartition(".")[2]) if "." in name else None


def source_format(sources: list[str], stated: str | None, storage_options: Mapping[str, Any] | None) -> str:
    if stated:
        return choose("--from", stated, _FORMATS)
    if known := _by_suffix(sources[0]):
        return known
    for first in expand(*locate(sources[0], storage_options))[0][:1]:
        if first.store and first.store.is_pipe(first.path):  # It can be read only once.
            break
        with first.open(12) as file:
            head = file.read(12)
        if compression.detect(head) == compression.UNKNOWN and head.startswith((b"PAR1", b"ARROW1")):
            return "parquet" if head.startswith(b"PAR1") else "arrow"
        return _by_suffix(first.path) or TFRECORD
    return TFRECORD


def destination_format(path: str, stated: str | None) -> str:
    if path == "-":
        raise OptionError("convert writes files, not standard output. Name one, or see `head --json`.")
    if not stated and path.lower().endswith(
        (".xlsx", ".xls", ".orc", ".avro", ".h5", ".npy", ".npz", ".pkl", ".txt", ".xml")
    ):
        raise OptionError(
            f"{path!r} names a format that cannot be written. Use --to with one of {', '.join(_FORMATS)}."
        )
    return choose("--to", stated, (*_FORMATS, TFDS)) if stated else _by_suffix(path) or TFRECORD


def _module(format_: str, direction: str) -> Any:
    """Imported on use: --help stays quick, and only CSV input needs DuckDB."""
    name = f"{format_}_{direction}" if format_ in TEXT else "columnar"
    return importlib.import_module(f".{name}", __package__)


def open_input(source: Input) -> pa.RecordBatchReader:
    reader = _module(source.format, "input").read(source)
    options, chosen = source.options, source.options.filter
    for name in (*(options.columns or ()), *chosen.columns):
        if name not in reader.schema.names:
            raise SchemaError(
                f"there is no column {name!r}. {near_matches(name, reader.schema.names)}", column=name
            )
    batches: Any = reader
    if chosen.alternatives:
        batches = (
            batch.filter(chosen.mask({name: batch[name] for name in chosen.columns})) for batch in batches
        )
    batches = take_first(batches, options.limit)
    schema = reader.schema
    if options.columns:
        schema = pa.schema(
            map(schema.field, dict.fromkeys([*options.columns, *filter(None, [options.path_column])])),
            schema.metadata,
        )
        batches = (batch.select(schema.names) for batch in batches)
    return pa.RecordBatchReader.from_batches(schema, batches)


def write_output(
    format_: str,
    reader: pa.RecordBatchReader,
    destination: str,
    storage_options: Mapping[str, Any] | None,
    keep_formulas: bool,
) -> WriteResult:
    """One file, which appears only when it is complete."""
    store, path = locate(destination, storage_options)
    info = store.info(path)
    if destination.endswith("/") or (info and info.is_folder):
        raise OptionError(f"{format_} is written as one file, and {destination!r} is a folder.")
    if info:
        refuse_pipe(store, path)
    rows: list[int] = []
    batches = (rows.append(len(batch)) or batch for batch in reader)  # type: ignore[func-returns-value]
    zipped = path.lower().endswith(".gz") and format_ in TEXT
    if not zipped and (packed := packing_of(path)):
        way_out = "Use .gz." if format_ in TEXT else "Leave that off."
        raise OptionError(f"{format_} cannot be written as {packed}. {way_out}")
    style = {"tabs": ".tsv" in path.lower()[-7:], "keep_formulas": keep_formulas} if format_ == "csv" else {}
    with replacing(store, path) as file:
        sink = pa.PythonFile(file, "w")
        with pa.CompressedOutputStream(sink, "gzip") if zipped else sink as stream:
            _module(format_, "output").write(reader.schema, batches, stream, format_, **style)
    url = store.location(path)
    return WriteResult([url], sum(rows), file.tell(), None, [], url)
