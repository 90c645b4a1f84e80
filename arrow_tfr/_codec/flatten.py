"""Splitting a column of any physical layout into the leaves of the field that it is written under."""

import dataclasses
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import listing
from arrow_tfr_registry.nesting import VARIABLE, axes_of, is_text
from arrow_tfr_registry.type_text import format_type

from .casts import cast_losslessly
from .levels import Level, Mismatch, as_one_item_lists, first_true, mask_of, plain, reshape, unwrap
from .null_containers import NullContainers


@dataclasses.dataclass
class Part:
    """One leaf's data, as list levels over flat values. For a map, the first level leads to `keys`."""

    levels: list[Level]
    values: pa.Array
    keys: pa.Array | None = None


class Flattener:
    """Splits columns into parts, and records what those parts cannot show."""

    def __init__(self) -> None:
        self.null_containers: list[NullContainers] = []
        self.missing_children: list[str] = []  # the declared fields of structs that the data lacks

    def parts(
        self, array: pa.Array, type_: pa.DataType, outer: tuple[Level, ...] = (), path: str = ""
    ) -> Iterator[Part]:
        """Yield a part for each leaf of `type_`. Raise Mismatch if the array is nested differently.

        `outer` has the levels of the lists and maps that enclose the array, and `path` is its key.
        """
        axes, inner = axes_of(type_)
        try:
            levels, array = _unwrap_axes(plain(array), axes)
        except Mismatch as mismatch:
            raise mismatch.under(outer) from None
        levels = [*outer, *levels]
        if not pa.types.is_nested(inner):
            yield Part(levels, array)
            return
        if array.null_count == len(array) and array.type.id != inner.id:
            array = pa.nulls(len(array), inner)
        if array.type.id != inner.id:
            raise _wrong_type(array, format_type(inner)).under(levels)
        if array.null_count:
            self.null_containers.append(NullContainers.of(path, levels, array))
        if pa.types.is_map(inner):
            (entries,), pairs = unwrap(array)
            keys, items = pairs.flatten()
            for part in self.parts(items, inner.item_type, (entries,)):
                yield Part(part.levels, part.values, plain(keys))
            return

        children = dict(zip((child.name for child in array.type), array.flatten()))
        if unknown := children.keys() - {child.name for child in inner}:
            raise Mismatch(0, f"has the field {min(unknown)!r}", format_type(inner), "Drop it, or add it.")
        for child in inner:
            if child.name not in children:
                self.missing_children.append(child.name)
            values = children.get(child.name, pa.nulls(len(array)))
            yield from self.parts(values, child.type, tuple(levels), f"{path}/{child.name}")


def _unwrap_axes(array: pa.Array, axes: tuple[int, ...]) -> tuple[list[Level], pa.Array]:
    """Unwrap an array's lists, and return a level for each of `axes` and the values under them."""
    levels: list[Level] = []
    original = array
    while not pa.types.is_primitive(array.type) and axes_of(array.type)[0]:
        found, array = unwrap(array)
        levels += found
        array = plain(array)
    if len(levels) > len(axes):
        if original.null_count == len(original):
            return _unwrap_axes(pa.nulls(len(original)), axes)
        raise _wrong_type(original, f"{len(axes)} axes" if axes else "one value in each row")
    if pa.types.is_null(array.type) or (not levels and axes == (VARIABLE,)):
        while len(levels) < len(axes):
            level, array = as_one_item_lists(array)
            levels.append(level)
    if len(levels) < len(axes) and (not levels or VARIABLE in axes[len(levels) :]):
        raise _wrong_type(original, f"{len(axes)} axes")

    fitted: list[Level] = []
    for i, level in enumerate(levels):
        try:  # The innermost level may be flat, and stand for all the axes that remain.
            fitted += reshape(level, axes[i:] if i == len(levels) - 1 else axes[i : i + 1])
        except Mismatch as mismatch:
            if len(levels) > 1:
                mismatch.found, mismatch.expected = f"{mismatch.found} along axis {i}", f"shape {axes}"
            raise mismatch.under(fitted) from None
    return fitted, array


def _wrong_type(array: pa.Array, expected: str) -> Mismatch:
    """Return a Mismatch about the array's type, placed at its first element that is not null."""
    mask = mask_of(array)
    first = 0 if mask is None else first_true(mask) or 0
    return Mismatch(
        first, f"is {format_type(array.type)}", expected, "Reshape the column, or change the field."
    )


def numbered(values: pa.Array, labels: Sequence[str]) -> pa.Array:
    """Return class labels as int64 numbers, given as names or as numbers.

    A null name becomes -1, which means no label. An unknown name or number raises Mismatch.
    """
    if is_text(values.type):
        numbers = pc.index_in(values, value_set=pa.array(labels, values.type)).fill_null(-1).cast(pa.int64())
        is_wrong = (numbers.to_numpy() < 0) & values.is_valid().to_numpy(False)
    else:
        numbers = cast_losslessly(values, pa.int64())
        flat = numbers.fill_null(0).to_numpy()
        is_wrong = (flat < -1) | (flat >= len(labels))
    if (bad := first_true(is_wrong)) is not None:
        expected = f"one of its {len(labels):,} labels, or their numbers: {listing(labels, 5)}"
        raise Mismatch(
            bad,
            f"holds {values[bad].as_py()!r:.60}",
            expected,
            "Change the labels, or drop them with types=.",
        )
    return numbers
