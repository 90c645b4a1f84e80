"""Null structs and null maps, which features alone cannot tell from empty ones.

A record has a section of the extension field for each. Its content is a JSON list of the container's key
and, for structs in a list, the positions of the null ones.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.nesting import axes_of

from .._wire import extension
from .._wire.encode import Suffixes
from .._wire.extension import Section
from .levels import Level, collapse, flat_view, unwrap, wrap


class NullContainers(NamedTuple):
    """The null structs or maps of one path: their rows, and their positions among those of their row."""

    path: str
    rows: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, path: str, levels: Sequence[Level], array: pa.Array) -> "NullContainers":
        """Find the nulls of an array of containers that lies under these list levels."""
        indexes = np.flatnonzero(array.is_null())
        if not levels:
            return cls(path, indexes, np.zeros_like(indexes))
        starts = collapse(levels).offsets
        rows = np.searchsorted(starts, indexes, "right") - 1
        return cls(path, rows, indexes - starts[rows])


def sections_for(found: Sequence[NullContainers], count: int) -> Suffixes | None:
    """Return the sections to append to each of `count` records, or None if there are no null containers."""
    columns = []
    for path, rows, positions in found:
        if positions.any():
            firsts = np.flatnonzero(np.diff(rows, prepend=-1))
            contents = [[path, *part.tolist()] for part in np.split(positions, firsts[1:])]
            rows, numbers = rows[firsts], np.arange(1, len(firsts) + 1)
        else:
            contents, numbers = [[path]], np.ones(1, np.int64)
        texts = (json.dumps(content, separators=(",", ":")).encode() for content in contents)
        choices = pa.array(
            [b"", *(extension.section(Section.NULLS, text) for text in texts)], pa.large_binary()
        )
        chosen = np.zeros(count, np.int64)
        chosen[rows] = numbers
        columns.append(choices.take(chosen))
    if not columns:
        return None
    joined = pc.binary_join_element_wise(*columns, pa.scalar(b"", pa.large_binary()))
    return Suffixes(np.frombuffer(joined.buffers()[2], np.uint8), flat_view(joined, np.int64, 1))


def parse_sections(sections: Mapping[tuple[int, bytes], list[int]]) -> list[NullContainers]:
    """Return what the sections of a decoded batch say. One that is malformed is ignored."""
    found = []
    for (kind, content), rows in sections.items():
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            if kind == Section.NULLS:
                path, *positions = json.loads(content)
                places = np.array(positions or [0], np.int64).reshape(len(positions) or 1)
                found.append(
                    NullContainers(str(path), np.repeat(rows, len(places)), np.tile(places, len(rows)))
                )
    return found


def with_null_containers(
    array: pa.Array, paths: Sequence[str], found: Sequence[NullContainers], outer: Sequence[Level] = ()
) -> pa.Array:
    """Make the containers null that were written as null, unless another tool has given them values since.

    `paths` are the array's key and its aliases, and `outer` has the levels of the lists around it.
    """
    type_, levels = array.type, []
    prefixes = tuple(f"{path}/" for path in paths)
    found = [nulls for nulls in found if f"{nulls.path}/".startswith(prefixes)]
    if not (found and pa.types.is_nested(axes_of(type_)[1])):
        return array
    while axes_of(array.type)[0]:
        more, array = unwrap(array)
        levels += more
    outer = [*outer, *levels]
    starts = collapse(outer).offsets if outer else np.arange(len(array) + 1)
    is_null = np.zeros(len(array), bool)
    for path, rows, positions in found:
        if path in paths:
            is_null[
                (starts[rows] + positions)[(positions >= 0) & (positions < starts[rows + 1] - starts[rows])]
            ] = True
    is_null &= _is_empty(array)
    if pa.types.is_map(array.type):
        (entries,), pairs = unwrap(array)
        return wrap(type_, [Level(entries.offsets, ~is_null)], pairs)
    children = [
        with_null_containers(child, [prefix + field.name for prefix in prefixes], found, outer)
        for child, field in zip(array.flatten(), array.type)
    ]
    return wrap(
        type_, levels, pa.StructArray.from_arrays(children, fields=list(array.type), mask=pa.array(is_null))
    )


def _is_empty(array: pa.Array) -> np.ndarray:
    """Return whether each element has no value at any depth."""
    if pa.types.is_struct(array.type):
        return np.all([_is_empty(child) for child in array.flatten()], axis=0)
    return (
        unwrap(array)[0][0].lengths == 0 if pa.types.is_map(array.type) else array.is_null().to_numpy(False)
    )
