"""Converting a pandas frame to Arrow columns, with metadata for what only pandas knows."""

import dataclasses
import json
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.nesting import FLOAT, axes_of, element_types, plain_type, too_deep, wire_kind
from arrow_tfr_registry.schema import LAYOUT_KEY, Schema

from .._codec.casts import cast_losslessly
from .._codec.diagnostics import Diagnostics
from .._codec.flatten import Flattener
from .._codec.levels import Mismatch
from .._codec.metadata import TableMetadata
from .._codec.planning import SchemaSpec
from .._codec.tables import table_of
from .cells import CellReader, everyday_type, numpy_to_arrow
from .pandas_dtypes import categories_as_text, has_no_arrow_type

NAN_KEY = "arrow_tfr_nan"  # in DataFrame.attrs: the float columns whose NaNs are values, and not nulls


@dataclasses.dataclass(frozen=True)
class Frame:
    """A pandas frame converted to Arrow.

    `schema` has the types to plan the write with. The table's own types may have wider offsets.
    """

    table: pa.Table
    schema: pa.Schema
    metadata: TableMetadata


def from_frame(df: pd.DataFrame, index: bool | None, spec: SchemaSpec, diagnostics: Diagnostics) -> Frame:
    """Convert a pandas frame to Arrow. With `index=None`, unnamed levels of integers are left out."""
    text = df.attrs.get(LAYOUT_KEY)
    layout = Schema.from_json(text) if text else Schema([])
    metadata = TableMetadata()
    named: list[tuple[str, Any]] = []
    for level, label in enumerate(df.index.names):
        is_row_number = label is None and (
            not len(df) or df.index.get_level_values(level).inferred_type == "integer"
        )
        if index or (index is None and not is_row_number):
            name = f"__index_level_{level}__" if label is None else _column_name(label, metadata, diagnostics)
            if (
                label in df.columns
                and index is None
                and pd.Index(df[label]).equals(df.index.get_level_values(level))
            ):
                continue  # A column has the same values, as after set_index(drop=False).
            if label is None:
                metadata.labels[name] = None
            metadata.index.append(name)
            named.append((name, df.index.get_level_values(level)))
    named += [(_column_name(label, metadata, diagnostics), column) for label, column in df.items()]

    arrays, fields = [], []
    for name, column in named:
        declared = spec.declared(name)
        known = declared or (layout.to_arrow().field(name) if name in layout else None)
        if known is None and name in (spec.dynamic or ()):
            known = pa.field(name, pa.map_(pa.string(), pa.null()))
        float_type = declared.type if declared else pa.float64()
        if (
            name in df.attrs.get(NAN_KEY, ())
            and column.dtype.kind == "f"
            and pa.types.is_floating(float_type)
        ):
            known = pa.field(name, float_type, nullable=False)  # Its NaNs were read as values.
        try:
            array, type_ = _convert_column(name, column, known, declared is not None, metadata)
        except Mismatch as mismatch:
            message = mismatch.sentence(name, "a column")
            raise SchemaError(message, record=mismatch.index, column=name)._in_table() from None
        except RecursionError:
            raise too_deep(name) from None
        except (pa.ArrowException, TypeError, ValueError) as error:
            message = f"{name!r} has values ({column.dtype}) that no feature holds: {error}. Convert them."
            raise SchemaError(message, column=name) from None
        arrays.append(array)
        fields.append(pa.field(name, type_))
    physical = pa.schema([field.with_type(array.type) for field, array in zip(fields, arrays)])
    return Frame(
        table_of(arrays, physical, len(df)), pa.schema(fields, {LAYOUT_KEY: text} if text else None), metadata
    )


def _column_name(label: Hashable, metadata: TableMetadata, diagnostics: Diagnostics) -> str:
    """Return the column name for a pandas label.

    A label that is not a string is saved in `metadata`, or recorded as a loss if JSON cannot hold it.
    """
    if isinstance(label, str):
        return str(label)
    parts = [
        part.item() if isinstance(part, np.number | np.bool_) else part
        for part in (label if isinstance(label, tuple) else [label])
    ]
    name = "/".join(map(str, parts))
    try:
        json.dumps(parts, allow_nan=False)
        metadata.labels[name] = parts if isinstance(label, tuple) else parts[0]
    except (TypeError, ValueError):
        diagnostics.add("label", name)
    return name


def _convert_column(
    name: str,
    column: Any,
    known: pa.Field | None,
    is_declared: bool,
    metadata: TableMetadata,
) -> tuple[pa.Array | pa.ChunkedArray, pa.DataType]:
    """Return a column as Arrow data, and the type that the schema should give it.

    `known` is the field that the user declared, if `is_declared`, or else any that the column was read with.
    """
    dtype = column.dtype
    nan_is_null = known is None or known.nullable or wire_kind(known.type) != FLOAT
    if isinstance(dtype, pd.ArrowDtype):
        metadata.backends[name] = "pyarrow"
        return pa.array(column.array), dtype.pyarrow_dtype
    if isinstance(dtype, pd.SparseDtype):
        return _convert_column(name, pd.Series(column.to_numpy()), known, is_declared, metadata)

    if dtype.type is np.object_ and isinstance(dtype, np.dtype):
        array = CellReader().read(np.asarray(column).tolist(), known and known.type, nan_is_null=nan_is_null)
        type_ = everyday_type(array.type)
        # Cells cannot show that a list has a fixed size, or that a Python float was once a float32.
        if known is not None and not is_declared and _still_fits(array, known.type):
            type_ = known.type
        return array, type_

    if isinstance(dtype, pd.CategoricalDtype):  # Older pyarrow would drop the categories' time zone.
        codes, categories = column.array.codes, dtype.categories
        if has_no_arrow_type(categories.dtype):
            metadata.dtypes[name], categories = str(categories.dtype), categories_as_text(categories)
        values = pa.array(categories, None if len(categories) or categories.dtype != object else pa.string())
        array = pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), values, ordered=dtype.ordered)
        return array, everyday_type(array.type)
    if has_no_arrow_type(dtype):
        metadata.dtypes[name], array = str(dtype), pa.array(column.array).storage
        return array, array.type
    is_numpy = isinstance(dtype, np.dtype)
    array = numpy_to_arrow(column.to_numpy(), nan_is_null=nan_is_null) if is_numpy else pa.array(column.array)
    if getattr(dtype, "na_value", None) is pd.NA:
        metadata.backends[name] = "numpy_nullable"
    return array, everyday_type(array.type)


def _still_fits(array: pa.Array, type_: pa.DataType) -> bool:
    """Tell whether cells that came from our reader can still be written, unchanged, in their old type."""
    (axes, inner), (old_axes, old_inner) = axes_of(array.type), axes_of(type_)
    if len(axes) != len(old_axes) or pa.types.is_nested(inner) != pa.types.is_nested(old_inner):
        return False
    flattener = Flattener()
    try:
        parts = list(flattener.parts(array, type_))
        for part, element in zip(parts, map(plain_type, element_types(type_))):
            if part.values.null_count == len(part.values):
                continue
            if wire_kind(part.values.type) != wire_kind(element):
                return False
            cast = cast_losslessly(part.values, element)
            if (
                pa.types.is_floating(element)
                and cast is not part.values
                and not np.array_equal(
                    cast.to_numpy(zero_copy_only=False),
                    part.values.to_numpy(zero_copy_only=False),
                    equal_nan=True,
                )
            ):
                return False
    except Mismatch:
        return False
    return not flattener.missing_children
