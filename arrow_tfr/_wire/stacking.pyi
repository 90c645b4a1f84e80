from typing import Any

def stack(batch: Any, fills: Any, has_fill: Any, matrix: Any) -> bool:
    """Copy a record batch into a matrix of its shape, with each column's fill value in place of its nulls.

    `fills` and `matrix` are of uint32 or of uint64, and every column must have values of that width. It
    returns False, and copies nothing, if a column has a null and no fill value.
    """
