"""Cutting and joining record batches."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa


def batch_of(columns: list[pa.Array], schema: pa.Schema, rows: int) -> pa.RecordBatch:
    """Build a record batch that has `rows` rows even if it has no columns."""
    if columns:
        return pa.RecordBatch.from_arrays(columns, schema=schema)
    return pa.record_batch([pa.nulls(rows)], schema=schema.append(pa.field("", pa.null()))).select([])


def table_of(columns: list[pa.Array | pa.ChunkedArray], schema: pa.Schema, rows: int) -> pa.Table:
    """Build a table that has `rows` rows even if it has no columns."""
    if columns:
        return pa.Table.from_arrays(columns, schema=schema)
    return pa.Table.from_batches([batch_of([], schema, rows)])


def rows_at(data: Any, rows: Any) -> Any:
    """Return the rows of a batch or a table at the given indexes.

    Unlike Arrow's `take`, this works with no columns, and on a table that has view types.
    """
    if not data.num_columns:
        return (batch_of if isinstance(data, pa.RecordBatch) else table_of)([], data.schema, len(rows))
    if any("_view" in str(type_) for type_ in data.schema.types):
        return pa.concat_tables([data.slice(row, 1) for row in rows])
    return data.take(rows)


def rows_where(batch: pa.RecordBatch, mask: pa.Array) -> pa.RecordBatch:
    """Filter a batch, even one that has no columns or has views, which Arrow cannot filter."""
    if not batch.num_columns:
        return batch_of([], batch.schema, mask.true_count)
    try:
        return batch.filter(mask)
    except pa.ArrowNotImplementedError:
        return join([batch.slice(0, 0), *(batch.slice(row, 1) for row in np.flatnonzero(mask))])


def join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Concatenate batches. A single batch is returned without a copy."""
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def in_groups(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Yield lists of slices that have exactly `rows` rows in all. The last list may have fewer."""
    group: list[pa.RecordBatch] = []
    room = rows
    for batch in batches:
        start = 0
        while start < batch.num_rows:
            group.append(batch.slice(start, min(room, batch.num_rows - start)))
            start += group[-1].num_rows
            room -= group[-1].num_rows
            if room == 0:
                yield group
                group, room = [], rows
    if group:
        yield group


def in_multiples(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Yield lists of batches whose rows add up to a multiple of `rows`. The last may have fewer."""
    group: list[pa.RecordBatch] = []
    held = 0
    for batch in batches:
        held += len(batch)
        if held >= rows:
            cut, held = len(batch) - held % rows, held % rows
            yield [*group, batch.slice(0, cut)]
            group = [batch.slice(cut, held)] if held else []
        elif len(batch):
            group.append(batch)
    if group:
        yield group


def batch_bytes(columns: int) -> int:
    """Return how many bytes to encode at a time, for a table with this many columns.

    That is what fits a CPU's cache, or more where the overhead per column outweighs that.
    """
    return min(max(4 << 20, columns << 13), 64 << 20)


def by_size(batches: Iterable[pa.RecordBatch], most: int) -> Iterator[list[pa.RecordBatch]]:
    """Yield lists of the batches that have rows, ending each list once it exceeds `most` bytes."""
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        group.append(batch)
        size += batch.get_total_buffer_size()
        if size > most:
            yield group
            group, size = [], 0
    if group:
        yield group
