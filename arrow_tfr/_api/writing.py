"""The public calls that write."""

from collections.abc import Iterable
from typing import Any, BinaryIO, Unpack

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.schema import Schema

from .._warnings import warn_all
from .._write.items import ItemPayload
from .._write.job import WriteJob
from .._write.result import WriteResult
from .._write.tables import TablePayload
from .keywords import Encoding, Laying, Path, Writing, spelled_out
from .options import index_option, write_options


@spelled_out
def write_table(data: Any, path: Path | BinaryIO, **options: Unpack[Writing]) -> WriteResult:
    """Write a table, or anything with `__arrow_c_stream__`, batch by batch.

    `name@N` makes N shards. A folder, or a path that ends in "/", makes a dataset; so do `partition_on`
    and the limits per file. Any other path makes one file, which is replaced in one step.
    """
    return WriteJob(path, write_options(options), is_table=True).run(
        lambda settled: TablePayload(data, settled)
    )


@spelled_out
def write_records(items: Iterable[Any], path: Path | BinaryIO, **options: Unpack[Writing]) -> WriteResult:
    """Write bytes as they are, protobuf messages of any library, or dicts with keys of their own."""
    return WriteJob(path, write_options(options), is_table=False).run(
        lambda settled: ItemPayload(items, settled)
    )


@spelled_out
def encode(data: Any, *, index: bool | None = None, **options: Unpack[Encoding]) -> pa.Array:
    """Each row of a table or frame as a serialized record: a binary array, or past 2 GiB a large one."""
    payload = TablePayload(data, write_options(options), index_option(index))
    parts = [
        pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), buffer])
        for buffer, bounds in payload.records()
    ]
    warn_all(payload.diagnostics.warnings())
    records = parts[0] if len(parts) == 1 else pa.concat_arrays(parts or [pa.array([], pa.large_binary())])
    return records.cast(pa.binary()) if records.get_total_buffer_size() < np.iinfo(np.int32).max else records


@spelled_out
def schema_of(data: Any, *, index: bool | None = None, **options: Unpack[Laying]) -> Schema:
    """The schema that writing this frame or table with these options would use."""
    return TablePayload(data, write_options(options), index_option(index)).schema
