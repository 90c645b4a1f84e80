"""Taking nested arrays apart into levels of offsets over flat values, and putting them together again."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.nesting import VARIABLE, is_tensor


class Mismatch(Exception):
    """The element at `index` is not what the schema expects.

    This is internal. A caller that knows the column and the record turns it into a SchemaError.
    """

    def __init__(self, index: int | np.integer, found: str, expected: str, advice: str = "") -> None:
        self.index = int(index)
        self.found = found
        self.expected = expected
        self.advice = advice

    def under(self, levels: Sequence["Level"]) -> "Mismatch":
        """Change `index` from a position under `levels` to that of its outermost parent, and return self."""
        for level in reversed(levels):
            self.index = int(np.searchsorted(level.offsets, self.index, side="right")) - 1
        return self

    def sentence(self, name: str, authority: str) -> str:
        """Return the error message for the column `name`. `authority` is what it calls the schema."""
        return f"{name!r} {self.found}, but {authority} expects {self.expected}. {self.advice}".rstrip()


@dataclasses.dataclass(frozen=True)
class Level:
    """One axis: each parent's children are offsets[i]:offsets[i + 1]. A null parent has none."""

    offsets: np.ndarray  # int64, from 0
    mask: np.ndarray | None = None  # True where present; None if all are

    @classmethod
    def of_lengths(cls, lengths: np.ndarray, mask: np.ndarray | None = None) -> "Level":
        """Return a level whose parents have these numbers of children."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets, None if mask is None or mask.all() else mask)

    @classmethod
    def regular(cls, count: int, size: int) -> "Level":
        """Return a level of `count` parents that have `size` children each."""
        return cls(np.arange(count + 1, dtype=np.int64) * size)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def present(self) -> np.ndarray:
        """A boolean array that is True for each parent that is not null."""
        return np.ones(len(self), bool) if self.mask is None else self.mask

    def first_where(self, condition: np.ndarray) -> int | None:
        """Return the index of the first parent that is not null and meets the condition, or None."""
        return first_true(condition if self.mask is None else condition & self.mask)


def first_true(condition: np.ndarray) -> int | None:
    """Return the index of the first true element, or None if there is none."""
    return int(condition.argmax()) if condition.any() else None


def first_failure(values: pa.Array, attempt: Callable[[pa.Array], object]) -> int:
    """Return the index of the first value that makes `attempt` raise ValueError. There must be one.

    This bisects, because Arrow's errors give no position.
    """
    start, end = 0, len(values)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            attempt(values.slice(start, middle - start))
            start = middle
        except ValueError:
            end = middle
    return start


def mask_of(array: pa.Array) -> np.ndarray | None:
    """Return a boolean array that is True where the array is not null, or None if it has no nulls."""
    if not array.null_count:
        return None
    bitmap = array.buffers()[0]
    if bitmap is None:
        return np.zeros(len(array), bool)
    skip = array.offset % 8
    bits = np.frombuffer(bitmap, np.uint8, offset=array.offset // 8)
    return np.unpackbits(bits, count=skip + len(array), bitorder="little")[skip:].view(bool)


def bitmap_of(mask: np.ndarray | None) -> pa.Buffer | None:
    """Pack a boolean mask into an Arrow validity bitmap."""
    return None if mask is None else pa.py_buffer(np.packbits(mask, bitorder="little"))


def flat_view(array: pa.Array, dtype: np.dtype | type, extra: int = 0) -> np.ndarray:
    """Return a NumPy view of the array's values or, with extra=1, of its offsets.

    The slots of nulls hold arbitrary values.
    """
    if len(array) == 0:
        return np.zeros(extra, dtype)
    return np.frombuffer(
        array.buffers()[1], dtype, len(array) + extra, array.offset * np.dtype(dtype).itemsize
    )


def plain(array: pa.Array) -> pa.Array:
    """Return the same values without a dictionary, run ends, views or an extension type. Tensors stay."""
    type_ = array.type
    if isinstance(type_, pa.DictionaryType):
        return plain(array.dictionary).take(array.indices)
    if isinstance(type_, pa.RunEndEncodedType):
        return plain(pc.run_end_decode(array))
    if isinstance(type_, pa.BaseExtensionType) and not is_tensor(type_):
        return plain(array.storage)
    if type_.id in _WITHOUT_VIEW:
        return array.cast(_WITHOUT_VIEW[type_.id])
    return array


_WITHOUT_VIEW = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def spread(values: pa.Array, mask: np.ndarray | None) -> pa.Array:
    """Return an array as long as `mask`, with the values where it is true and nulls elsewhere."""
    if mask is None:
        return values
    if len(values) == 0:
        return pa.nulls(len(mask), values.type)
    return values.take(pa.array(np.maximum(np.cumsum(mask) - 1, 0), mask=~mask))


def unwrap(array: pa.Array) -> tuple[list[Level], pa.Array]:
    """Take the outermost list, map or tensor apart, and return its levels and the values under them.

    A tensor has a level for each axis. A map, or a list of any layout, has one.
    """
    type_ = array.type
    if is_tensor(type_):
        (level,), values = unwrap(array.storage)
        return reshape(level, type_.shape), values
    mask = mask_of(array)
    if isinstance(type_, pa.FixedSizeListType):
        size = type_.list_size
        if mask is None:
            return [Level.regular(len(array), size)], array.flatten()
        return [Level.of_lengths(mask * size, mask)], array.flatten()
    if isinstance(type_, pa.ListType | pa.LargeListType | pa.MapType):
        offsets = flat_view(array, np.int64 if isinstance(type_, pa.LargeListType) else np.int32, 1)
        level = Level(np.subtract(offsets, offsets[0], dtype=np.int64), mask)
        if mask is None or not level.lengths[~mask].any():
            return [level], array.values.slice(offsets[0], level.offsets[-1])
        if pa.types.is_map(type_):
            array = pa.ListArray.from_arrays(pa.array(offsets), array.values, mask=pa.array(~mask))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    return [Level.of_lengths(lengths, mask)], array.flatten()


def as_one_item_lists(values: pa.Array) -> tuple[Level, pa.Array]:
    """Treat each scalar as a list of one item, and each null as a null list.

    Returns the lists' offsets and validity as a Level, and the values that are not null.
    """
    mask = mask_of(values)
    if mask is None:
        return Level.regular(len(values), 1), values
    return Level.of_lengths(mask, mask), values.drop_null()


def reshape(level: Level, shape: Sequence[int]) -> list[Level]:
    """Split each parent's flat children into `shape`, and return a level for each axis.

    Only the first axis may vary. Raise Mismatch if a parent's number of children does not fit.
    """
    lengths = level.lengths
    row_size = math.prod(shape[1:])
    if shape[0] != VARIABLE:
        bad = level.first_where(lengths != shape[0] * row_size)
    else:
        bad = None if row_size == 1 else level.first_where(lengths % row_size != 0)
    if bad is not None:
        raise _wrong_size(bad, int(lengths[bad]), shape)
    if len(shape) == 1:
        return [level]
    levels = [Level.of_lengths(lengths // row_size if row_size else level.present * shape[0], level.mask)]
    for size in shape[1:]:
        levels.append(Level.regular(int(levels[-1].offsets[-1]), size))
    return levels


def _wrong_size(index: int, count: int, shape: Sequence[int]) -> Mismatch:
    """Return the error for a cell with `count` values, which do not fill its declared shape."""
    row_size = math.prod(shape[1:])
    total = f"a multiple of {row_size}" if shape[0] == VARIABLE else math.prod(shape)
    advice = "Declare a list, or the right shape."
    if len(shape) > 1 and row_size and count % row_size == 0:
        advice = f"The data would fit shape {(count // row_size, *shape[1:])}."
    return Mismatch(index, f"has {count} values", f"{total} (shape {' x '.join(map(str, shape))})", advice)


def collapse(levels: Sequence[Level]) -> Level:
    """Merge nested levels into one that leads from the outermost parents straight to the values."""
    offsets = levels[0].offsets
    for level in levels[1:]:
        offsets = level.offsets[offsets]
    return Level(offsets, levels[0].mask)


def wrap(type_: pa.DataType, levels: Sequence[Level], values: pa.Array) -> pa.Array:
    """Build an array of `type_` from levels and the values under them: the inverse of `unwrap`.

    The levels stand for the outermost axes of `type_`, and must already fit any fixed sizes.
    """
    if not levels:
        return values
    if is_tensor(type_):
        rank = len(type_.shape)
        storage = wrap(type_.storage_type, [collapse(levels[:rank]), *levels[rank:]], values)
        return pa.ExtensionArray.from_storage(type_, storage)
    level = levels[0]
    child = values if pa.types.is_map(type_) else wrap(type_.value_type, levels[1:], values)
    if pa.types.is_fixed_size_list(type_):
        if level.mask is not None:
            child = _spread_any(child, np.repeat(level.mask, type_.list_size))
        buffers = []
    else:
        width = np.int64 if isinstance(type_, pa.LargeListType | pa.LargeListViewType) else np.int32
        buffers = [pa.py_buffer(level.offsets.astype(width, copy=False))]
        if isinstance(type_, pa.ListViewType | pa.LargeListViewType):
            buffers.append(pa.py_buffer(level.lengths.astype(width)))
    return pa.Array.from_buffers(type_, len(level), [bitmap_of(level.mask), *buffers], children=[child])


def map_of(entries: Level, keys: pa.Array, items: pa.Array, type_: pa.MapType | None = None) -> pa.Array:
    """Build a map array from flat keys and items. `entries` says which of them belong to each row."""
    type_ = type_ or pa.map_(keys.type, items.type)
    return wrap(
        type_,
        [entries],
        pa.StructArray.from_arrays([keys, items], fields=[type_.key_field, type_.item_field]),
    )


def _spread_any(values: pa.Array, mask: np.ndarray) -> pa.Array:
    """Do what `spread` does, even for types that contain views, which Arrow's `take` does not support."""
    if "_view" not in str(values.type):
        return spread(values, mask)
    edges = [0, *(np.flatnonzero(mask[1:] != mask[:-1]) + 1), len(mask)]
    taken = np.concatenate([[0], np.cumsum(mask)])
    runs = [
        values.slice(taken[a], b - a) if b > a and mask[a] else pa.nulls(b - a, values.type)
        for a, b in itertools.pairwise(edges)
    ]
    return pa.concat_arrays(runs)
