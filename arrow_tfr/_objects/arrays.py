"""Converting record batches to dicts of NumPy arrays."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.nesting import VARIABLE, axes_of, is_tensor, is_text, plain_type, wire_kind

from .._codec.levels import flat_view, mask_of, plain, unwrap
from .._codec.tables import join
from .._wire.objects import cut_masked, texts
from .ragged import Ragged
from .to_frame import named, to_cells, to_numpy


def to_arrays(
    batch: pa.RecordBatch, convert: Callable[[str, pa.Array], Any] = lambda _, column: convert_column(column)
) -> dict[str, Any]:
    """Convert a batch to a dict of NumPy arrays. `convert` takes each column's name and its values.

    By default a column with nulls becomes a masked array, a list of varying length a Ragged, and a struct a
    dict.
    """
    arrays = {}
    for name, column in zip(batch.schema.names, batch.columns):
        with named(name):
            arrays[name] = convert(name, column)
    return arrays


def cut_arrays(arrays: dict[str, Any], bounds: np.ndarray) -> list[dict[str, Any]]:
    """Cut the result of `to_arrays` between consecutive `bounds`, which span its rows."""
    return _split_rows(arrays, bounds) if len(bounds) > 2 else [arrays]


def _split_rows(converted: Any, bounds: np.ndarray, slices: list[slice] | None = None) -> list[Any]:
    """Split the result of `to_arrays`, or one of its columns, at the row numbers in `bounds`."""
    slices = slices or list(map(slice, bounds[:-1].tolist(), bounds[1:].tolist()))
    if isinstance(converted, dict):
        columns = [_split_rows(column, bounds, slices) for column in converted.values()]
        return [dict(zip(converted, row)) for row in zip(*columns)] if columns else [{} for _ in slices]
    if isinstance(converted, Ragged):
        offsets, mask = converted.offsets, converted.mask
        masks: list[np.ndarray | None]
        if mask is None:
            masks = [None] * len(slices)
        else:
            null_counts = np.diff(np.searchsorted(np.flatnonzero(mask), bounds))
            masks = [mask[s] if count else None for s, count in zip(slices, null_counts)]
        parts = zip(_split_rows(converted.values, offsets[bounds]), slices, masks)
        return [
            Ragged(values, offsets[s.start : s.stop + 1] - offsets[s.start], nulls)
            for values, s, nulls in parts
        ]
    if not isinstance(converted, np.ma.MaskedArray):
        return [converted[part] for part in slices]
    # NumPy's own slicing of a masked array takes ten times as long, in Python.
    return cut_masked(converted.data, converted.mask, bounds, slices, _Bare, np.ma.MaskedArray, _MASKED_STATE)


class _Bare(np.ndarray):
    """An array that has a __dict__, as a masked array does, but runs no Python code when it is created."""


_MASKED_STATE = vars(np.ma.array([0], mask=True))
_PLAIN = {pa.int64().id: np.int64, pa.float32().id: np.float32}
_OFFSETS = {
    pa.string().id: np.int32,
    pa.binary().id: np.int32,
    pa.large_string().id: np.int64,
    pa.large_binary().id: np.int64,
}


def convert_column(array: pa.Array) -> Any:
    """Convert one column to a NumPy array, a Ragged or, for a struct, a dict of those."""
    array = plain(array)
    axes = axes_of(array.type)[0]
    mask = mask_of(array)
    if pa.types.is_map(array.type):
        return np.fromiter(to_cells(array), object, len(array))
    if pa.types.is_struct(array.type):
        return dict(zip((child.name for child in array.type), map(convert_column, array.flatten())))
    if not axes:
        if is_flat(array.type):
            data = flat_values(array, 0)
            return data if mask is None else np.ma.MaskedArray(data, ~mask)
        values = array if mask is None else array.drop_null()
        if getattr(values.type, "tz", None):
            values = values.view(pa.timestamp(values.type.unit))
        return _with_nulls(np.array(to_numpy(values)), mask)

    levels, child = unwrap(array)

    def rows(values: Any) -> Any:
        """Group the converted values of the lists into rows."""
        if isinstance(values, dict):
            return {name: rows(item) for name, item in values.items()}
        if axes[0] != VARIABLE and not isinstance(values, Ragged):
            count = len(array) - array.null_count
            return _with_nulls(values.reshape(count, *axes[: len(levels)], *values.shape[1:]), mask)
        return Ragged(values, levels[0].offsets, None if mask is None else ~mask)

    return rows(convert_column(child))


def is_flat(type_: pa.DataType) -> bool:
    """Tell whether a type is int64, float32, text or binary, which `flat_values` converts."""
    return type_.id in _PLAIN or type_.id in _OFFSETS


def flat_values(array: pa.Array, fill: Any) -> np.ndarray:
    """Convert int64, float32, text or binary values to NumPy, with `fill` in place of each null."""
    mask, id_ = mask_of(array), array.type.id
    if id_ in _OFFSETS:
        data, offsets = np.empty(len(array), object), flat_view(array, _OFFSETS[id_], 1).astype(np.int64)
        content = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        texts(
            content, offsets, None if mask is None else mask.view(np.uint8), fill, is_text(array.type), data
        )
        return data
    data = flat_view(array, _PLAIN[id_])
    if mask is not None:
        return np.where(mask, data, fill)
    # A large, writable buffer was decoded for these rows alone, so it needs no copy.
    return data if data.flags.writeable and data.nbytes > 1 << 16 else data.copy()


def _with_nulls(present: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return a masked array that has the `present` values where `mask` is true, and is masked elsewhere."""
    if mask is None:
        return present
    result = np.ma.array(np.zeros((len(mask), *present.shape[1:]), present.dtype), mask=True)
    result[mask] = present
    return result


def times_as_integers(values: np.ndarray) -> np.ndarray:
    """Return times as int64 in their own unit, or in microseconds for times of day. Others are unchanged."""
    if values.dtype == object and values.size and isinstance(values.flat[0], datetime.time):
        return pa.array(values.ravel(), pa.time64("us")).view(pa.int64()).to_numpy().reshape(values.shape)
    return values.view(np.int64) if values.dtype.kind in "mM" else values


def pooled(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Concatenate batches whose types came from `poolable`, with 64-bit offsets if they may be needed."""
    if len(batches) > 1 and (
        sum(batch.get_total_buffer_size() for batch in batches) > 1 << 30
        or not all(batch.schema.equals(batches[0].schema) for batch in batches)
    ):
        schema = pa.schema([field.with_type(poolable(field.type, True)) for field in batches[0].schema])
        batches = [batch.cast(schema) for batch in batches]
    return join(batches)


def poolable(type_: pa.DataType, is_large: bool = False) -> pa.DataType:
    """Return a type for the same values whose arrays support concatenation and `take`.

    With `is_large`, its lists, text and bytes have 64-bit offsets.
    """
    type_ = plain_type(type_)
    if pa.types.is_struct(type_):
        return pa.struct([(child.name, poolable(child.type, is_large)) for child in type_])
    if pa.types.is_map(type_):
        key_type = pa.string() if is_text(plain_type(type_.key_type)) else type_.key_type
        return pa.map_(key_type, poolable(type_.item_type, is_large))
    if pa.types.is_fixed_size_list(type_):
        return pa.list_(poolable(type_.value_type, is_large), type_.list_size)
    if axes_of(type_)[0] and not is_tensor(type_):
        return (pa.large_list if is_large else pa.list_)(poolable(type_.value_type, is_large))
    if wire_kind(type_) == "bytes":
        text, binary = (pa.large_string(), pa.large_binary()) if is_large else (pa.string(), pa.binary())
        return text if is_text(type_) else binary
    return type_
