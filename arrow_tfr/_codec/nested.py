"""Converting leaves to and from TFDS's layout, which stores nested lists as flat values and row lengths.

The innermost items are cells, which may be packed into one bytes value each.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.layout import Leaf
from arrow_tfr_registry.nesting import VARIABLE

from . import encodings
from .levels import Level, Mismatch, as_one_item_lists, collapse, first_true, flat_view, reshape, spread

Flat = tuple[Level, pa.Array]  # one key's data: a level from rows to values, and the values


def flatten(leaf: Leaf, levels: list[Level], values: pa.Array) -> list[Flat]:
    """Return the data for each of the leaf's keys, in the order of `Leaf.suffixes`.

    The values and their row lengths come first. If cells store their shapes, those follow with the same row
    lengths.
    """
    depth = leaf.nesting or 0
    lists, cell = levels[:depth], levels[depth:]
    lengths = [(collapse(lists[:axis]), pa.array(lists[axis].lengths)) for axis in range(1, depth)]
    try:
        is_irregular = VARIABLE in leaf.cell[1:]
        shapes = encodings.shapes_of(collapse(cell), cell, leaf.cell) if is_irregular else None
        blobs = encodings.pack(leaf, cell, values) if leaf.is_packed else None
    except Mismatch as mismatch:
        raise mismatch.under(lists) from None
    if blobs is None:
        return [(collapse(levels), values), *lengths]
    items, blobs = (collapse(lists), blobs) if lists else as_one_item_lists(blobs)
    if len(leaf.suffixes) == 1 or shapes is None:
        return [(items, blobs), *lengths]
    flat_shapes = Level(items.offsets * len(leaf.cell), items.mask), pa.array(shapes.ravel())
    return [(items, blobs), *lengths, flat_shapes, *lengths]


def nest(leaf: Leaf, flats: Sequence[Flat], max_size: int) -> tuple[list[Level], pa.Array]:
    """Rebuild a leaf's levels and values from the data of its keys: the inverse of `flatten`.

    A key that is absent from a row counts as empty if the row has any of the others. A compressed cell may
    inflate to `max_size` bytes.
    """
    depth, rank = leaf.nesting or 0, len(leaf.cell)
    present = np.any([level.present for level, _ in flats], axis=0)
    rows, values = Level.of_lengths(flats[0][0].lengths, present), flats[0][1]
    if not depth and not leaf.is_packed:
        return encodings.cut(rows, leaf.cell), values
    items = rows if leaf.is_packed else reshape(rows, (VARIABLE, *leaf.cell))[0]
    if not depth and (bad := items.first_where(items.lengths != 1)) is not None:
        raise Mismatch(bad, f"has {items.lengths[bad]} values", "one")
    lists = _list_levels(items, flats[1:depth], leaf.shape[:depth])
    if not leaf.is_packed:
        return [*lists, *reshape(rows, (VARIABLE, *leaf.cell))[1:]], values
    shapes = None
    if len(leaf.suffixes) > 1:
        level, sizes = flats[len(flats) // 2]
        if (bad := first_true(level.lengths != items.lengths * rank)) is not None:
            raise Mismatch(
                bad, f"has {level.lengths[bad]} sizes in its /shape", str(items.lengths[bad] * rank)
            )
        shapes = flat_view(sizes, np.int64).reshape(-1, rank)
    if not depth:
        values = spread(values, items.mask)
        if shapes is not None:
            shapes = np.concatenate([np.zeros((1, rank), np.int64), shapes])[
                np.cumsum(items.lengths) * items.lengths
            ]
    try:
        cell, values = encodings.unpack(leaf, values, max_size, shapes)
    except Mismatch as mismatch:
        raise mismatch.under(lists) from None
    return [*lists, *cell], values


def _list_levels(items: Level, lengths: Sequence[Flat], axes: Sequence[int]) -> list[Level]:
    """Return a level for each of the list axes, built from the keys that hold row lengths.

    In each row, one key's lengths must add up to the number of values in the next, or Mismatch is raised.
    """
    if not axes:
        return []
    by_row = [*(level for level, _ in lengths), items]
    levels = [Level(by_row[0].offsets, items.mask)]
    for axis, ((rows, counts), following) in enumerate(zip(lengths, by_row[1:])):
        sizes = flat_view(counts, np.int64)
        if (bad := first_true((sizes < 0) | (sizes >= 2**31))) is not None:
            raise Mismatch(bad, f"has the row length {sizes[bad]}", "a count").under([rows])
        levels.append(Level.of_lengths(sizes))
        sums = np.diff(levels[-1].offsets[rows.offsets])
        if (bad := first_true(sums != following.lengths)) is not None:
            found = f"has row lengths that do not add up: ragged_row_lengths_{axis} gives {sums[bad]}"
            raise Mismatch(bad, found, f"the {following.lengths[bad]} items that it has")
    for axis, size in enumerate(axes):
        try:
            reshape(levels[axis], (size,))
        except Mismatch as mismatch:
            raise mismatch.under(levels[:axis]) from None
    return levels
