"""Converting record batches to dicts of NumPy arrays."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.nesting import VARIABLE, axes_of, is_tensor, is_text, plain_type, wire_kind

from .._codec.levels import flat_view, mask_of, plain, unwrap
from .._codec.tables import join
from .._wire.objects import cut_masked, texts
from .to_frame import named, to_cells, to_numpy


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
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def _map_tensors(
        self, change: Callable[[Any], Any], change_text: Callable[[Any], Any] = list
    ) -> "Ragged":
        """Return a copy with `change` applied to each tensor and `change_text` to each list of text."""
        if isinstance(self.values, Ragged):
            return Ragged(self.values._map_tensors(change, change_text), change(self.offsets))
        return Ragged(
            (change_text if type(self.values) is list else change)(self.values), change(self.offsets)
        )

    def to(self, *arguments: Any, **keywords: Any) -> "Ragged":
        """Return a copy with `Tensor.to` applied to each PyTorch tensor, to move it to another device."""
        return self._map_tensors(lambda tensor: tensor.to(*arguments, **keywords))

    def pin_memory(self) -> "Ragged":
        """Return a copy whose PyTorch tensors are in pinned memory."""
        return self._map_tensors(lambda tensor: tensor.pin_memory())

    def to_padded(self, fill: Any = None, length: int | None = None) -> Any:
        """Return a dense array in which each row is padded to `length`, by default that of the longest.

        `fill` is the padding, by default zero or an empty string. If this holds PyTorch tensors, the result
        is a tensor, or nested lists for text.
        """
        if hasattr(self.offsets, "new_tensor"):  # a PyTorch tensor
            arrays = self._map_tensors(
                lambda tensor: tensor.numpy(force=True), lambda text: np.array(text, object)
            )
            padded = arrays.to_padded(fill, length)
            if padded.dtype == object:  # A tensor cannot hold text.
                return padded.tolist()
            return sys.modules["torch"].from_numpy(padded).to(self.offsets.device)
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
    """Convert a batch to a dict of NumPy arrays.

    A column with nulls becomes a masked array, a list of varying length a Ragged, and a struct a dict.
    """
    arrays = {}
    for name, column in zip(batch.schema.names, batch.columns):
        with named(name):
            arrays[name] = _convert_column(column)
    return arrays


def cut_arrays(batch: pa.RecordBatch, size: int) -> Iterator[dict[str, Any]]:
    """Yield what `to_arrays` would return for each `size` rows.

    Many such slices are converted at once and then cut apart, which is much faster.
    """
    step = size * max(_CUT_CELLS // (size * batch.num_columns + 1), 1)
    for start in range(0, len(batch), step):
        part = batch.slice(start, min(step, len(batch) - start))
        yield from arrays_between(part, np.append(np.arange(0, len(part), size), len(part)))


def arrays_between(batch: pa.RecordBatch, bounds: np.ndarray) -> list[dict[str, Any]]:
    """Return a dict of arrays for each range of rows between consecutive `bounds`, which span the batch."""
    return _split_rows(to_arrays(batch), bounds) if len(bounds) > 2 else [to_arrays(batch)]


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
# How many cells `cut_arrays` converts at once: few enough to stay in the CPU's cache until they are used.
_CUT_CELLS = 1 << 16


def _convert_column(array: pa.Array) -> Any:
    """Convert one column to a NumPy array, a Ragged or, for a struct, a dict of those."""
    array = plain(array)
    axes = axes_of(array.type)[0]
    mask = mask_of(array)
    if pa.types.is_map(array.type):
        return np.fromiter(to_cells(array), object, len(array))
    if pa.types.is_struct(array.type):
        return dict(zip((child.name for child in array.type), map(_convert_column, array.flatten())))
    if not axes:
        if array.type.id in _PLAIN or array.type.id in _OFFSETS:
            return _plain_values(array, None if mask is None else ~mask)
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

    return rows(_convert_column(child))


def _plain_values(array: pa.Array, nulls: np.ndarray | None) -> np.ndarray:
    """Convert int64, float32, text or binary values to NumPy. The result is masked where `nulls` is true."""
    if (id_ := array.type.id) in _OFFSETS:
        data, offsets = np.empty(len(array), object), flat_view(array, _OFFSETS[id_], 1).astype(np.int64)
        content = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        texts(content, offsets, None if nulls is None else nulls.view(np.uint8), is_text(array.type), data)
    elif nulls is not None:
        data = np.where(nulls, 0, flat_view(array, _PLAIN[id_]))
    else:
        data = flat_view(array, _PLAIN[id_])
        # A large, writable buffer was decoded for these rows alone, so it needs no copy.
        if not (data.flags.writeable and data.nbytes > 1 << 16):
            data = data.copy()
    return data if nulls is None else np.ma.MaskedArray(data, nulls)


def _with_nulls(present: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return a masked array that has the `present` values where `mask` is true, and is masked elsewhere."""
    if mask is None:
        return present
    result = np.ma.array(np.zeros((len(mask), *present.shape[1:]), present.dtype), mask=True)
    result[mask] = present
    return result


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
        return pa.map_(pa.string(), poolable(type_.item_type, is_large))
    if pa.types.is_fixed_size_list(type_):
        return pa.list_(poolable(type_.value_type, is_large), type_.list_size)
    if axes_of(type_)[0] and not is_tensor(type_):
        return (pa.large_list if is_large else pa.list_)(poolable(type_.value_type, is_large))
    if wire_kind(type_) == "bytes":
        text, binary = (pa.large_string(), pa.large_binary()) if is_large else (pa.string(), pa.binary())
        return text if is_text(type_) else binary
    return type_
