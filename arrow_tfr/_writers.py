"""The public calls that write. docs/api.md describes the options that they share."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.schema import Schema

from ._options import (
    INFER,
    Dynamic,
    Names,
    Path,
    RegistryLike,
    SchemaLike,
    Shapes,
    StorageOptions,
    Types,
    WriteOptions,
    keywords,
)
from ._warnings import warn_all
from ._write.items import ItemPayload
from ._write.result import WriteResult
from ._write.tables import TablePayload
from ._write.target import write


def write_table(
    data: Any,
    path: Path | BinaryIO,
    *,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    sequence: Names = None,
    float64: str | None = None,
    mode: str | None = None,
    partition_on: Names = None,
    max_rows_per_file: int | None = None,
    max_bytes_per_file: int | str | None = None,
    manifest: bool = True,
    compression: str | None = INFER,
    compression_level: int | None = None,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> WriteResult:
    """Write a table, or anything with `__arrow_c_stream__`, batch by batch.

    `name@N` makes N shards. A folder, or a path that ends in "/", makes a dataset; so do `partition_on`
    and the limits per file. Any other path makes one file, which is replaced in one step.
    """
    options = WriteOptions.of(**keywords(locals(), "data", "path"))
    return write(path, options, lambda settled: TablePayload(data, settled), is_table=True)


def write_records(
    items: Iterable[Any],
    path: Path | BinaryIO,
    *,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    sequence: Names = None,
    float64: str | None = None,
    mode: str | None = None,
    partition_on: Names = None,
    max_rows_per_file: int | None = None,
    max_bytes_per_file: int | str | None = None,
    manifest: bool = True,
    compression: str | None = INFER,
    compression_level: int | None = None,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> WriteResult:
    """Write bytes as they are, protobuf messages of any library, or dicts with keys of their own."""
    options = WriteOptions.of(**keywords(locals(), "items", "path"))
    return write(path, options, lambda settled: ItemPayload(items, settled), is_table=False)


def encode(
    data: Any,
    *,
    index: bool | None = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    sequence: Names = None,
    float64: str | None = None,
    threads: int | None = None,
) -> pa.Array:
    """Each row of a table or frame as a serialized record: a binary array, or past 2 GiB a large one."""
    payload = TablePayload(data, WriteOptions.of(**keywords(locals(), "data", "index")), index)
    parts = [
        pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), buffer])
        for buffer, bounds in payload.records()
    ]
    warn_all(payload.findings.warnings())
    records = parts[0] if len(parts) == 1 else pa.concat_arrays(parts or [pa.array([], pa.large_binary())])
    return records.cast(pa.binary()) if records.get_total_buffer_size() < np.iinfo(np.int32).max else records


def schema_of(
    data: Any,
    *,
    index: bool | None = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    sequence: Names = None,
    float64: str | None = None,
) -> Schema:
    """The schema that writing this frame or table with these options would use."""
    return TablePayload(data, WriteOptions.of(**keywords(locals(), "data", "index")), index).schema
