"""Record batches as dicts of NumPy arrays."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.nesting import VARIABLE, axes_of, is_bytes, is_tensor, is_text, plain_type, wire_kind

from .._codec.levels import flat_view, mask_of, plain, unwrap
from .._wire.objects import cut_masked
from .to_frame import to_cells, to_numpy


@dataclasses.dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of different lengths: row i is `values[offsets[i]:offsets[i + 1]]`.

    For a list of lists, `values` is a Ragged too. `mask` is True for rows that are null, which are empty,
    and is None if none is.
    """

    values: Any
    offsets: np.ndarray
    mask: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int | slice) -> Any:
        rows = range(len(self))[row]
        if isinstance(rows, int):
            return self.values[self.offsets[rows] : self.offsets[rows + 1]]
        if rows.step != 1:
            raise IndexError("a Ragged takes only slices with a step of 1")
        offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
        mask = None if self.mask is None else self.mask[row]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0], mask)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def to_padded(self, fill: Any = None, length: int | None = None) -> np.ndarray:
        """A dense array, each row filled up to `length` or to the longest with `fill` (zero, or "")."""
        values = (
            self.values.to_padded(fill) if isinstance(self.values, Ragged) else np.asanyarray(self.values)
        )
        longest = int(self.lengths.max(initial=0))
        if length is not None and length < longest:
            raise ValueError(f"length={length} would cut a row of {longest} values")
        if fill is None and values.dtype == object:
            fill = b"" if values.size and isinstance(values.flat[0], bytes) else ""
        dtype = np.result_type(values.dtype, fill) if isinstance(fill, float) else values.dtype
        width = longest if length is None else length
        padded = np.zeros((len(self), width, *values.shape[1:]), dtype)
        if fill is not None:
            padded[...] = fill
        padded = np.ma.array(padded) if np.ma.isMaskedArray(values) else padded
        padded[np.arange(width) < self.lengths[:, None]] = values[self.offsets[0] : self.offsets[-1]]
        return padded


def to_arrays(batch: pa.RecordBatch) -> dict[str, Any]:
    return {name: _convert(column) for name, column in zip(batch.schema.names, batch.columns)}


def cut_arrays(batch: pa.RecordBatch, size: int) -> Iterator[dict[str, Any]]:
    """What `to_arrays` gives for each `size` rows, at a fraction of the cost: all are converted at once."""
    for start in range(0, len(batch), step := size * max(_CUT_CELLS // (size * batch.num_columns + 1), 1)):
        part = batch.slice(start, min(step, len(batch) - start))
        if len(part) <= size:
            yield to_arrays(part)
        else:
            yield from _cut(to_arrays(part), np.append(np.arange(0, len(part), size), len(part)))


def _cut(converted: Any, bounds: np.ndarray, slices: list[slice] | None = None) -> list[Any]:
    slices = slices or list(map(slice, bounds[:-1].tolist(), bounds[1:].tolist()))
    if isinstance(converted, dict):
        columns = [_cut(column, bounds, slices) for column in converted.values()]
        return [dict(zip(converted, row)) for row in zip(*columns)] if columns else [{} for _ in slices]
    if isinstance(converted, Ragged):
        offsets, mask = converted.offsets, converted.mask
        masks = (
            [None] * len(slices)
            if mask is None
            else [mask[s] if n else None for s, n in zip(slices, _any(mask, bounds))]
        )
        parts = zip(_cut(converted.values, offsets[bounds]), slices, masks)
        return [
            Ragged(values, offsets[s.start : s.stop + 1] - offsets[s.start], nulls)
            for values, s, nulls in parts
        ]
    if not isinstance(converted, np.ma.MaskedArray):
        return [converted[part] for part in slices]
    # NumPy's own slicing of a masked array takes ten times as long, in Python.
    has_nulls = _any(converted.mask, bounds).view(np.uint8)
    return cut_masked(
        converted.data, converted.mask, slices, has_nulls, _Bare, np.ma.MaskedArray, _MASKED_STATE
    )


def _any(mask: Any, bounds: np.ndarray) -> np.ndarray:
    """Between each two bounds."""
    rows = np.flatnonzero(mask.any(axis=tuple(range(1, mask.ndim))) if mask.ndim > 1 else mask)
    return np.diff(np.searchsorted(rows, bounds)) > 0


class _Bare(np.ndarray):
    """An array that has a __dict__, as a masked one does, and no Python in its making."""


_MASKED_STATE = vars(np.ma.array([0], mask=True))
_PLAIN = {pa.int64(): np.int64, pa.float32(): np.float32}
_CUT_CELLS = 1 << 16  # so that the objects that are made stay in the cache until they are used


def _convert(array: pa.Array) -> Any:
    array = plain(array)
    axes = axes_of(array.type)[0]
    mask = mask_of(array)
    if pa.types.is_map(array.type):
        return np.fromiter(to_cells(array), object, len(array))
    if pa.types.is_struct(array.type):
        return dict(zip((child.name for child in array.type), map(_convert, array.flatten())))
    if not axes:
        if mask is not None and (is_text(array.type) or is_bytes(array.type) or array.type in _PLAIN):
            data = np.array(flat_view(array, _PLAIN[array.type])) if array.type in _PLAIN else to_numpy(array)
            data[nulls := ~mask] = 0
            return np.ma.MaskedArray(data, nulls)
        values = array if mask is None else array.drop_null()
        if getattr(values.type, "tz", None):
            values = values.view(pa.timestamp(values.type.unit))
        return _with_nulls(np.array(to_numpy(values)), mask)

    levels, child = unwrap(array)

    def rows(values: Any) -> Any:
        if isinstance(values, dict):
            return {name: rows(item) for name, item in values.items()}
        if axes[0] != VARIABLE and not isinstance(values, Ragged):
            count = len(array) - array.null_count
            return _with_nulls(values.reshape(count, *axes[: len(levels)], *values.shape[1:]), mask)
        return Ragged(values, levels[0].offsets, None if mask is None else ~mask)

    return rows(_convert(child))


def _with_nulls(present: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    if mask is None:
        return present
    result = np.ma.array(np.zeros((len(mask), *present.shape[1:]), present.dtype), mask=True)
    result[mask] = present
    return result


def poolable(type_: pa.DataType) -> pa.DataType:
    """The same values in a type whose arrays can be joined and taken from at any size."""
    type_ = plain_type(type_)
    if pa.types.is_struct(type_):
        return pa.struct([(child.name, poolable(child.type)) for child in type_])
    if pa.types.is_map(type_):
        return pa.map_(pa.string(), poolable(type_.item_type))
    if pa.types.is_fixed_size_list(type_):
        return pa.list_(poolable(type_.value_type), type_.list_size)
    if axes_of(type_)[0] and not is_tensor(type_):
        return pa.large_list(poolable(type_.value_type))
    if wire_kind(type_) == "bytes":
        return pa.large_string() if is_text(type_) else pa.large_binary()
    return type_
