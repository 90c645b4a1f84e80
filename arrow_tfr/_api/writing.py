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
from .._options.declared import Layout, Path, TableEncoding, WritingWithProgress
from .._options.resolve import progress_of, write_options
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
def write_table(data: Any, path: Path | BinaryIO, **options: Unpack[WritingWithProgress]) -> WriteResult:
    """Write a table as TFRecord files, one batch at a time.

    Args:
        data: An Arrow table or reader, a pandas or Polars frame, a DuckDB relation, a Dataset, or anything
            else with `__arrow_c_stream__`.
        path: `name@N` makes N shards. An existing folder, or a path that ends in "/", makes a dataset folder,
            and so does an option that needs one, such as `partition_on`, `max_rows_per_file` or
            `idempotency_key`. Any other path makes one file, which is replaced in one step. An open binary
            file is written to.

    Returns:
        A WriteResult with the files and the number of rows.

    Raises:
        SchemaError: A value cannot be stored, or breaks the schema. Nothing is written.
        DestinationExistsError: The destination holds data, and `mode` does not say what to do.
        ConflictError: Another write came first. Nothing is written.

    Examples:
        >>> tfr.write_table(pa.table({"id": [1, 2, 3]}), "train.tfrecord@2.gz").num_rows
        3
    """
    job = WriteJob(path, _options_for(data, options), is_table=True)
    # Through Arrow's C interface, the errors of one of our own sources would become plain text.
    table = data._plan.reader() if isinstance(data, PlannedSource) else data
    return job.run(functools.partial(TablePayload, table), progress_of(options))


@spelled_out
def write_records(
    items: Iterable[Any], path: Path | BinaryIO, **options: Unpack[WritingWithProgress]
) -> WriteResult:
    """Write each item as one record.

    Args:
        items: Dicts of features, which need not have the same keys; protobuf messages of any library; or
            bytes, which are written unchanged.
        path: Where to write. See `arrow_tfr.write_table` for the kinds of path.

    Returns:
        A WriteResult with the files and the number of rows.

    Raises:
        SchemaError: A value cannot be stored, or breaks the schema. Nothing is written.
        DestinationExistsError: The destination holds data, and `mode` does not say what to do.
        ConflictError: Another write came first. Nothing is written.

    Examples:
        >>> tfr.write_records([{"id": 1}, {"id": 2, "tags": ["a"]}], "items.tfrecord").num_rows
        2
    """
    return WriteJob(path, _options_for(items, options), is_table=False).run(
        lambda settled: ItemPayload(items, settled), progress_of(options)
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
    """Encode each row as a serialized record, in memory.

    Args:
        data: Any table or frame that `write_table` takes.
        index: Whether to write a pandas index as columns. By default it is written unless it is unnamed and
            made of integers.

    Returns:
        An Arrow `binary` array, or a `large_binary` array if the records take more than 2 GiB.

    Raises:
        SchemaError: A value cannot be stored, or breaks the schema.

    Examples:
        >>> (record,) = tfr.encode(pa.table({"id": [7]})).to_pylist()
        >>> list(tfr.Example.FromString(record).features.feature)
        ['id']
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
    """Find the schema that writing a table with these options would use.

    Args:
        data: Any table or frame that `write_table` takes.
        index: Whether to write a pandas index as columns. By default it is written unless it is unnamed and
            made of integers.

    Returns:
        A `Schema`, which can be registered.

    Raises:
        SchemaError: A column has a type that cannot be stored.

    Examples:
        >>> tfr.schema_of(pd.DataFrame({"id": [1]}), types={"id": "int8"})["id"].type
        DataType(int8)
    """
    return TablePayload(data, write_options(options), index_option(index)).schema
