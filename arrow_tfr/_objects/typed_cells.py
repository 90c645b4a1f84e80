"""Converting Python objects to exactly a given Arrow type."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.nesting import element_types, is_text, plain_type

from .._codec.assemble import build
from .._codec.casts import cast_losslessly, from_wire
from .._codec.flatten import Flattener
from .._codec.levels import Level, Mismatch, map_of, mask_of, spread, wrap
from .._codec.null_containers import with_null_containers
from .cells import CellReader


def cells_as(
    cells: list[Any], type_: pa.DataType, cast: Callable[[pa.Array, pa.DataType], pa.Array] = cast_losslessly
) -> pa.Array:
    """Convert Python objects to an array of `type_`, with null for None.

    Raise Mismatch where `pa.array(cells, type_)` would silently truncate or drop something. `cast` converts
    the flat values.
    """
    present = np.array([cell is not None for cell in cells], bool)
    try:
        found = CellReader().read([cell for cell in cells if cell is not None], type_, nan_is_null=False)
        if has_message_map(type_):
            return spread(_fitted(found, type_, cast), None if present.all() else present)
        flattener = Flattener()
        parts = list(flattener.parts(found, type_))
        for element, part in zip(element_types(type_), parts):
            try:
                part.values = from_wire(
                    cast(part.values, plain_type(element)).cast(plain_type(element)), element
                )
            except Mismatch as mismatch:
                raise mismatch.under(part.levels) from None
        array = with_null_containers(build(type_, parts), [""], flattener.null_containers)
        return spread(array, None if present.all() else present)
    except Mismatch as mismatch:
        mismatch.index = int(np.flatnonzero(present)[mismatch.index])
        raise


def has_message_map(type_: pa.DataType, is_in_list: bool = False) -> bool:
    """Tell whether a type has a map that a protobuf message can hold, but features cannot."""
    if pa.types.is_map(type_):
        return is_in_list or not is_text(type_.key_type) or pa.types.is_struct(type_.item_type)
    is_in_list = is_in_list or not pa.types.is_struct(type_)
    return any(has_message_map(type_.field(n).type, is_in_list) for n in range(type_.num_fields))


def _fitted(
    array: pa.Array, type_: pa.DataType, cast: Callable[[pa.Array, pa.DataType], pa.Array]
) -> pa.Array:
    """Convert what CellReader found to the type of a message's field, one level at a time."""
    if array.null_count == len(array):
        return pa.nulls(len(array), type_)
    if not pa.types.is_nested(type_):
        return cast(array, type_).cast(type_)
    if pa.types.is_struct(type_) and pa.types.is_struct(array.type) and {*array.type.names} <= {*type_.names}:
        given = dict(zip(array.type.names, array.flatten()))
        children = [_fitted(given.get(own.name, pa.nulls(len(array))), own.type, cast) for own in type_]
        return pa.StructArray.from_arrays(children, fields=list(type_), mask=array.is_null())
    is_map = pa.types.is_map(type_) and pa.types.is_map(array.type)
    if not (is_map or (pa.types.is_list(type_) and pa.types.is_large_list(array.type))):
        raise Mismatch(0, f"holds {array.type}", str(type_))
    level = Level(array.offsets.to_numpy().astype(np.int64), mask_of(array))
    try:
        if not is_map:
            return wrap(type_, [level], _fitted(array.values, type_.value_type, cast))
        keys, items = _fitted(array.keys, type_.key_type, cast), _fitted(array.items, type_.item_type, cast)
        return map_of(level, keys, items, type_)
    except Mismatch as mismatch:
        raise mismatch.under([level]) from None
