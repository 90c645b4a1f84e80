"""The other table formats: telling them apart, and streaming them in and out."""

import importlib
import posixpath
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, SchemaError, choose, near_matches
from arrow_tfr_registry.filesystem import is_pipe, locate, url_of

from ..._options import StorageOptions
from ..._read.filters import Filter
from ..._read.scan import take_first
from ..._write.result import WriteResult
from ...storage import compression
from ...storage.single import check_replaceable
from ...storage.sink import replacing
from ...storage.sources import info_of
from .inputs import Input, expand, packing_of

__all__ = ["TFRECORD", "Input", "destination_format", "open_input", "source_format", "write_output"]

TFRECORD = "tfrecord"
_SUFFIXES = {
    **dict.fromkeys(("parquet", "pq", "parq"), "parquet"),
    **dict.fromkeys(("arrow", "feather", "ipc", "arrows"), "arrow"),
    **dict.fromkeys(("jsonl", "jsonlines", "jl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
}
_TEXT = ("csv", "jsonl")
_FORMATS = (TFRECORD, *dict.fromkeys(_SUFFIXES.values()))


def _by_suffix(path: str) -> str | None:
    name = posixpath.basename(path.rstrip("/")).lower()
    name = name.removesuffix(packing_of(name) or "")
    return _SUFFIXES.get(name.rpartition(".")[2]) if "." in name else None


def source_format(sources: list[str], stated: str | None, storage_options: StorageOptions) -> str:
    if stated:
        return choose("--from", stated, _FORMATS)
    if known := _by_suffix(sources[0]):
        return known
    for first in expand(*locate(sources[0], storage_options))[0][:1]:
        if is_pipe(first.fs, first.path):  # It can be read only once.
            break
        with first.open() as file:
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
    return choose("--to", stated, _FORMATS) if stated else _by_suffix(path) or TFRECORD


def _module(format_: str, direction: str) -> Any:
    """Imported on use: --help stays quick, and only CSV input needs DuckDB."""
    name = f"{format_}_{direction}" if format_ in _TEXT else "columnar"
    return importlib.import_module(f".{name}", __package__)


def open_input(source: Input) -> pa.RecordBatchReader:
    reader = _module(source.format, "input").read(source)
    options, chosen = source.options, Filter.of(source.options.filters)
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
    if options.limit is not None:
        batches = take_first(batches, options.limit, lambda batch, count: batch.slice(0, count))
    schema = reader.schema
    if options.columns:
        schema = pa.schema(map(schema.field, options.columns), schema.metadata)
        batches = (batch.select(schema.names) for batch in batches)
    return pa.RecordBatchReader.from_batches(schema, batches)


def write_output(
    format_: str,
    reader: pa.RecordBatchReader,
    destination: str,
    storage_options: StorageOptions,
    keep_formulas: bool,
) -> WriteResult:
    """One file, which appears only when it is complete."""
    fs, path = locate(destination, storage_options)
    info = info_of(fs, path)
    if destination.endswith("/") or (info and info["type"] == "directory"):
        raise OptionError(f"{format_} is written as one file, and {destination!r} is a folder.")
    if info:
        check_replaceable(fs, path, None)
    rows: list[int] = []
    batches = (rows.append(len(batch)) or batch for batch in reader)  # type: ignore[func-returns-value]
    zipped = path.lower().endswith(".gz") and format_ in _TEXT
    if not zipped and (packed := packing_of(path)):
        way_out = "Use .gz." if format_ in _TEXT else "Leave that off."
        raise OptionError(f"{format_} cannot be written as {packed}. {way_out}")
    style = {"tabs": ".tsv" in path.lower()[-7:], "keep_formulas": keep_formulas} if format_ == "csv" else {}
    with replacing(fs, path) as file:
        sink = pa.PythonFile(file, "w")
        with pa.CompressedOutputStream(sink, "gzip") if zipped else sink as stream:
            _module(format_, "output").write(reader.schema, batches, stream, format_, **style)
    url = url_of(fs, path)
    return WriteResult([url], sum(rows), fs.size(path), None, [], url)
