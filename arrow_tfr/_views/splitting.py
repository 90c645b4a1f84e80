"""Splitting rows by a hash of a column. The hash must never change, so that a value keeps its side."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.nesting import INT64, counter_type, wire_kind

from .._codec.levels import flat_view, plain
from .._scan.rows import Rows
from .._scan.selection import STEP, Selection
from .._wire import hashing
from .lengths import row_error
from .view import View


def times_split(rows: Rows, selection: Selection) -> int:
    """Return how often `split_by` has divided these rows, and those that they are computed from."""
    return selection.hash_splits + (times_split(rows.base, rows.selection) if isinstance(rows, View) else 0)


def _hashes(column: pa.Array) -> np.ndarray:
    """Return 64 bits for each value. They do not depend on the width or the layout of its type."""
    type_ = column.type
    if pa.types.is_floating(type_):
        floats = column.cast(pa.float64()).to_numpy()
        # pandas turns integers into floats to hold a null, so a whole number hashes as the integer does.
        is_whole = (floats == np.floor(floats)) & (np.abs(floats) < 2.0**63)
        integers = np.where(is_whole, floats, 0).astype(np.int64)
        return np.where(is_whole, integers, floats.view(np.int64)).view(np.uint64)
    if wire_kind(type_) == INT64:
        return column.cast(counter_type(type_)).to_numpy(zero_copy_only=False).astype(np.uint64)
    column = (column.cast(pa.string()) if pa.types.is_decimal(type_) else column).cast(pa.large_binary())
    hashes = np.empty(len(column), np.uint64)
    hashing.hash_values(
        flat_view(column, np.int64, 1), np.frombuffer(column.buffers()[2] or b"", np.uint8), hashes
    )
    return hashes


def _fractions(hashes: np.ndarray, *salt: int) -> np.ndarray:
    """Map hashes evenly to [0, 1), with the last steps of the generator SplitMix64."""
    bits = hashes ^ np.uint64(int.from_bytes(hashlib.sha256(ascii(salt).encode()).digest()[:8]))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return ((bits ^ bits >> 31) >> 11) / 2.0**53


def split_by(
    rows: Rows, selection: Selection, batches: Iterable[pa.RecordBatch], shares: Sequence[float], seed: int
) -> list[Selection]:
    """Return a selection for each share. `batches` have the one key column of all the selected rows."""
    sides, done = np.empty(len(selection), np.min_scalar_type(len(shares))), 0
    depth = times_split(rows, selection)
    bounds = np.cumsum(shares)[:-1] / sum(shares)
    for batch in batches:
        name, column = batch.schema.names[0], plain(batch[0])
        if (row := column.is_null(nan_is_null=True).index(True).as_py()) >= 0:
            raise row_error(
                f"{name!r} is null, so it belongs to no side. Leave such rows out with filters=.",
                done + row,
                name,
            )
        sides[done : (done := done + len(column))] = bounds.searchsorted(
            _fractions(_hashes(column), seed, depth), "right"
        )
    selection = dataclasses.replace(selection, hash_splits=selection.hash_splits + 1)
    return [
        selection.where(sides[start : start + STEP] == side for start in range(0, done, STEP))
        for side in range(len(shares))
    ]
