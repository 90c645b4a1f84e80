"""Converting Python objects to exactly a given Arrow type."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.nesting import element_types, plain_type

from .._codec.assemble import build
from .._codec.casts import cast_losslessly, from_wire
from .._codec.flatten import Flattener
from .._codec.levels import Mismatch, spread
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
