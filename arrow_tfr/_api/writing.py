"""The public functions that write or encode TFRecord data."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, Unpack

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.schema import Schema

from .._codec.diagnostics import Diagnostics
from .._codec.encoder import Encoder
from .._codec.planning import plan_encoder
from .._options.checks import index_option
from .._options.declared import Layout, Path, TableEncoding, Writing
from .._options.resolve import write_options
from .._options.signatures import spelled_out
from .._scan.plan import PlannedSource
from .._views.plan import ViewPlan
from .._warnings import warn_all
from .._write.items import ItemPayload
from .._write.job import WriteJob
from .._write.options import WriteOptions
from .._write.result import WriteResult
from .._write.tables import TablePayload
from .reuse import Plans

_ENCODE_PLANS: Plans[tuple[pa.Schema, Encoder]] = Plans()


@spelled_out
def write_table(data: Any, path: Path | BinaryIO, **options: Unpack[Writing]) -> WriteResult:
    """Write a table, or anything with `__arrow_c_stream__`, as TFRecord files, one batch at a time.

    The path `name@N` makes N shards. An existing folder, or a path that ends in "/", makes a dataset folder.
    Passing `partition_on`, `max_rows_per_file` or `max_bytes_per_file` also makes a dataset folder. Any other
    path makes one file, which is replaced in one step.
    """
    job = WriteJob(path, _options_for(data, options), is_table=True)
    # Through Arrow's C interface, the errors of one of our own sources would become plain text.
    table = data._plan.reader() if isinstance(data, PlannedSource) else data
    return job.run(functools.partial(TablePayload, table))


@spelled_out
def write_records(items: Iterable[Any], path: Path | BinaryIO, **options: Unpack[Writing]) -> WriteResult:
    """Write each item as one record. See `write_table` for the kinds of path.

    An item is bytes, which are written unchanged, a protobuf message of any library, or a dict of features.
    The dicts need not have the same keys.
    """
    return WriteJob(path, _options_for(items, options), is_table=False).run(
        lambda settled: ItemPayload(items, settled)
    )


def _options_for(data: Any, options: Mapping[str, Any]) -> WriteOptions:
    """Return the checked write options. If `data` is an opened source, they record where it came from."""
    write = write_options(options)
    if not isinstance(data, PlannedSource):
        return write
    write = write.reading(data._plan.snapshot)
    return (
        dataclasses.replace(write, drops_unused_categories=True)
        if isinstance(data._plan, ViewPlan)
        else write
    )


@spelled_out
def encode(data: Any, *, index: bool | None = None, **options: Unpack[TableEncoding]) -> pa.Array:
    """Encode each row of a table or frame as a serialized record.

    Returns an Arrow `binary` array, or a `large_binary` array if the records take more than 2 GiB.
    """
    if (batch := _as_small_batch(data)) is not None:  # Small inputs, such as serving requests, reuse plans.
        types = batch.schema

        def plan() -> tuple[pa.Schema, Encoder]:
            index_option(index)
            return types, plan_encoder(types, write_options(options).spec, Diagnostics())

        _, planned = _ENCODE_PLANS.get(
            {**options, "index": index}, plan, lambda kept: kept[0].equals(types, check_metadata=True)
        )
        encoder = planned.afresh()
        parts, diagnostics = [encoder.encode(batch, framed=False)], encoder.diagnostics
    else:
        payload = TablePayload(data, write_options(options), index_option(index))
        parts, diagnostics = list(payload.records()), payload.diagnostics
    if diagnostics.losses:
        warn_all(diagnostics.warnings())
    is_large = sum(part.data.size + part.bounds.nbytes for part in parts) >= 2**31 - 1
    type_, width = (pa.large_binary(), np.int64) if is_large else (pa.binary(), np.int32)
    arrays = [
        pa.Array.from_buffers(type_, len(part), [None, pa.py_buffer(part.bounds.astype(width)), part.data])
        for part in parts
    ]
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays or [pa.array([], type_)])


def _as_small_batch(data: Any) -> pa.RecordBatch | None:
    """Return Arrow data as a record batch if it is one chunk of 1 to 256 rows. Otherwise return None."""
    if type(data) not in (pa.Table, pa.RecordBatch) or not 0 < data.num_rows <= 256:
        return None
    batches = data.to_batches() if type(data) is pa.Table else [data]
    return batches[0] if len(batches) == 1 else None


@spelled_out
def schema_of(data: Any, *, index: bool | None = None, **options: Unpack[Layout]) -> Schema:
    """Return the schema that writing this frame or table with these options would use."""
    return TablePayload(data, write_options(options), index_option(index)).schema
