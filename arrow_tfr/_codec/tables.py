"""Cutting and joining record batches."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa


def batch_of(columns: list[pa.Array], schema: pa.Schema, rows: int) -> pa.RecordBatch:
    """A batch that knows its number of rows even with no columns."""
    if columns:
        return pa.RecordBatch.from_arrays(columns, schema=schema)
    return pa.record_batch([pa.nulls(rows)], schema=schema.append(pa.field("", pa.null()))).select([])


def table_of(columns: list[Any], schema: pa.Schema, rows: int) -> pa.Table:
    if columns:
        return pa.Table.from_arrays(columns, schema=schema)
    return pa.Table.from_batches([batch_of([], schema, rows)])


def join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def in_groups(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Slices that add up to exactly `rows` rows, but for the last group."""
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


def in_multiples(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Each has a multiple of `rows` rows, but for a last one that has fewer. Only the seams are copied."""
    seam: list[pa.RecordBatch] = []
    room = 0  # in the seam
    for batch in batches:
        if taken := min(room, len(batch)):
            seam.append(batch.slice(0, taken))
            if not (room := room - taken):
                yield join(seam)
        whole = (len(batch) - taken) // rows * rows
        if whole:
            yield batch.slice(taken, whole)
        if left := len(batch) - taken - whole:
            seam, room = [batch.slice(taken + whole, left)], rows - left
    if room:
        yield join(seam)


def batch_bytes(columns: int) -> int:
    """How much to encode at a time: what the cache holds, unless each column's overhead outweighs that."""
    return min(max(4 << 20, columns << 15), 64 << 20)
