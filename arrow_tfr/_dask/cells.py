"""Nested columns that survive Dask's shuffle and its `to_parquet`.

A distributed shuffle sends partitions through `pa.Table.from_pandas`. For object columns that refuses arrays
of two axes, and gives every dict the keys of all the others, turning integers into floats on the way. This
dtype holds the same cells and knows their Arrow type.

Parquet files record `str(dtype)`, and pandas cannot open one that names a dtype which it cannot parse. So the
dtypes here print as "object".
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import from_pyarrow_table_dispatch
from dask.dataframe.extensions import make_array_nonempty
from dask.sizeof import sizeof
from pandas.api.extensions import ExtensionArray, ExtensionDtype, register_extension_dtype, take

from arrow_tfr_registry.nesting import is_tensor
from arrow_tfr_registry.type_text import format_type, parse_type

from .._objects.to_frame import to_objects
from .._objects.typed_cells import cells_as


@register_extension_dtype
class CellsDtype(ExtensionDtype):
    """The pandas dtype of Python objects that have a known Arrow type."""

    type = object
    na_value = None
    _metadata = ("name",)

    def __init__(self, arrow_type: pa.DataType) -> None:
        self._text = format_type(arrow_type)

    @property
    def name(self) -> str:
        return f"cells[{self._text}]"

    def __str__(self) -> str:
        return "object"

    @classmethod
    def construct_from_string(cls, string: str) -> "CellsDtype":
        """Parse a name such as "cells[list<int64>]". pandas calls this to look a dtype up."""
        if not (match := re.fullmatch(r"cells\[(.*)\]", string, re.DOTALL)):
            raise TypeError(f"Cannot construct a 'CellsDtype' from '{string}'")
        return cls(parse_type(match[1]))

    @classmethod
    def construct_array_type(cls) -> Any:
        return CellsArray

    def __from_arrow__(self, array: pa.Array | pa.ChunkedArray) -> "CellsArray":
        return CellsArray(to_objects(getattr(array, "chunks", [array]), len(array)), self)


class CellsArray(ExtensionArray):
    """An object array that converts to Arrow and back in the type that its CellsDtype names."""

    def __init__(self, cells: np.ndarray, dtype: CellsDtype) -> None:
        self._cells = cells
        self._dtype = dtype

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> "CellsArray":
        return cls(np.fromiter(scalars, object, len(scalars)), pd.api.types.pandas_dtype(dtype))

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence["CellsArray"]) -> "CellsArray":
        return cls(np.concatenate([array._cells for array in to_concat]), to_concat[0].dtype)

    @property
    def dtype(self) -> CellsDtype:
        return self._dtype

    @property
    def nbytes(self) -> int:
        """An estimate that includes the cells, so that workers know when to spill."""
        return sizeof(list(self._cells))

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, key: Any) -> Any:
        if pd.api.types.is_integer(key):
            return self._cells[key]
        return CellsArray(self._cells[pd.api.indexers.check_array_indexer(self, key)], self._dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._cells[pd.api.indexers.check_array_indexer(self, key)] = getattr(value, "_cells", value)

    def __eq__(self, other: Any) -> Any:
        others = other if isinstance(other, ExtensionArray | pd.Series) else [other] * len(self)
        return np.array([np.array_equal(a, b) for a, b in zip(self._cells, others)], bool)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._cells, dtype, copy=copy)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return cells_as(
            [None if null else cell for cell, null in zip(self._cells, self.isna())],
            parse_type(self._dtype._text),
        )

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        """Apply a function to each cell. The result has the dtype of its own values."""
        return pd.Series(self._cells, dtype=object).map(mapper, na_action).array

    def isna(self) -> np.ndarray:
        return pd.isna(self._cells)

    def copy(self) -> "CellsArray":
        return CellsArray(self._cells.copy(), self._dtype)

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> "CellsArray":
        cells = take(self._cells, indices, allow_fill=allow_fill)
        if allow_fill:
            cells[np.asarray(indices) < 0] = fill_value
        return CellsArray(cells, self._dtype)


make_array_nonempty.register(CellsDtype)(lambda dtype: CellsArray(np.array([None, None], object), dtype))


class NestedArrowDtype(pd.ArrowDtype):
    """The ArrowDtype of lists, structs and maps."""

    def __str__(self) -> str:
        return "object"

    def __eq__(self, other: object) -> bool:
        return self.name == getattr(other, "name", other)

    def __hash__(self) -> int:
        return hash(pd.ArrowDtype(self.pyarrow_dtype))

    def construct_array_type(self) -> Any:
        return NestedArrowArray


class NestedArrowArray(pd.arrays.ArrowExtensionArray):
    @property
    def dtype(self) -> pd.ArrowDtype:
        """The dtype, which is our subclass of ArrowDtype for a nested type, so that Dask leaves it alone."""
        type_ = super().dtype.pyarrow_dtype
        return NestedArrowDtype(type_) if type_.num_fields or is_tensor(type_) else super().dtype


make_array_nonempty.register(NestedArrowDtype)(
    lambda dtype: NestedArrowArray(pa.nulls(2, dtype.pyarrow_dtype))
)
_default_from_arrow = from_pyarrow_table_dispatch.dispatch(pd.DataFrame)


@from_pyarrow_table_dispatch.register(pd.DataFrame)
def _after_shuffle(meta: pd.DataFrame, table: pa.Table, **options: Any) -> pd.DataFrame:
    """Convert a shuffled table to a frame as Dask does, but give the columns of these dtypes their cells."""
    dtypes = {name: d for name, d in meta.dtypes.items() if isinstance(d, CellsDtype | NestedArrowDtype)}
    columns = {name: dtype.__from_arrow__(table[str(name)]) for name, dtype in dtypes.items()}
    for name in map(str, dtypes):
        table = table.set_column(table.schema.get_field_index(name), name, pa.nulls(len(table)))
    df = _default_from_arrow(meta, table, **options)
    for name, column in columns.items():
        df[name] = column
    return df
