"""Replacing nulls with the loader's `fill` values, so that a column has the same type in every batch."""

import fnmatch
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError, near_matches
from arrow_tfr_registry.nesting import VARIABLE, axes_of
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import Mismatch, flat_view, mask_of, unwrap, wrap
from .._objects.arrays import poolable
from .._objects.typed_cells import cells_as


def nullable_parts(name: str, type_: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """Yield the name and type of a column and of everything nested in it that can be null.

    A struct's fields are named `parent/child`. A list's items have the name of the list.
    """
    yield name, type_
    if pa.types.is_struct(type_):
        for child in type_:
            yield from nullable_parts(f"{name}/{child.name}", child.type)
    elif (item := _item_type(type_)) is not None:
        yield from nullable_parts(name, item)


def _item_type(type_: pa.DataType) -> pa.DataType | None:
    """Return the item type of a list, or None for a tensor or any other type.

    List items can be null when they are the steps of a sequence, or structs.
    """
    is_list = axes_of(type_)[0] and not isinstance(type_, pa.FixedShapeTensorType)
    return type_.value_type if is_list else None


def _as_fill_value(value: Any, type_: pa.DataType) -> pa.Array | None:
    """Convert a value to a one-element array of `type_`. Return None if it does not fit the type.

    For a type with a fixed shape, a scalar is repeated to fill the shape.
    """
    axes = axes_of(type_)[0]
    if value is pd.NaT or (isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value)):
        has_nat = pa.types.is_timestamp(type_) or pa.types.is_duration(type_)
        return pa.array([pd.NaT.value]).view(type_) if has_nat else None
    if axes and VARIABLE not in axes and np.ndim(value) == 0:
        value = np.full(axes, value, object).tolist()
    elif axes and np.ndim(np.array(value, object)) == 0:
        return None
    try:
        cell = pa.array([value]) if pa.types.is_null(type_) else cells_as([value], type_)
    except (Mismatch, pa.ArrowException):
        return None
    return None if cell.null_count else cell


class Filler:
    """The `fill` option, checked against a schema and ready to replace the nulls in its batches."""

    def __init__(self, schema: pa.Schema, fill: Mapping[str, Any]) -> None:
        parts = [part for field in schema for part in nullable_parts(field.name, field.type)]
        self._fill_values: dict[tuple[str, pa.DataType], pa.Array] = {}
        # Exact names come first, so that they take precedence over globs.
        for pattern, value in sorted(fill.items(), key=lambda pair: pair[0] not in dict(parts)):
            matches = [(n, type_) for n, type_ in parts if n == pattern or fnmatch.fnmatchcase(n, pattern)]
            if not matches:
                raise OptionError(
                    f"fill= has {pattern!r}, which matches no column. {near_matches(pattern, dict(parts))}"
                )
            cells = {}
            for name, type_ in matches:
                if value is not None and (cell := _as_fill_value(value, type_)):
                    cells[name, type_] = cell
            if not cells:
                name, type_ = matches[0]
                hint = ""
                if axes_of(type_)[0]:
                    hint = " An absent list is filled with a list, such as []."
                elif pa.types.is_timestamp(type_):
                    hint = " Use a pd.Timestamp, or pd.NaT."
                raise OptionError(
                    f"fill= gives {name!r} {value!r}, which is no {format_type(type_)}.{hint}", column=name
                )
            self._fill_values = cells | self._fill_values

    def filled(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return the batch with its nulls replaced.

        A null with no fill value raises Mismatch, whose `found` is the column's name. See `null_error`.
        """
        columns = batch.columns
        filled = list(map(self._filled, batch.schema.names, columns))
        is_same = all(new is old for new, old in zip(filled, columns))
        return batch if is_same else pa.record_batch(filled, batch.schema.names)

    def filled_values(self, name: str, array: pa.Array) -> np.ndarray:
        """Return a column of scalars as NumPy values, with its nulls replaced."""
        cell = self._fill_values.get((name, array.type))
        if array.null_count and cell is not None and array.type in (pa.float32(), pa.int64()):
            values = flat_view(array, np.float32 if array.type == pa.float32() else np.int64)
            return np.where(cast(np.ndarray, mask_of(array)), values, flat_view(cell, values.dtype)[0])
        return self._filled(name, array).to_numpy(zero_copy_only=False)

    def _filled(self, name: str, array: pa.Array) -> pa.Array:
        """Return the array with its nulls replaced, at every level of nesting."""
        type_ = array.type
        if array.null_count:
            mask = mask_of(array)
            assert mask is not None
            if (cell := self._fill_values.get((name, poolable(type_)))) is None:
                raise Mismatch(mask.argmin(), name, "[]" if VARIABLE in axes_of(type_)[0][:1] else "...")
            if pa.types.is_null(type_):
                return cell.take(np.zeros(len(array), np.int32))
            cell = cell.cast(type_)
            if not pa.types.is_nested(type_) and not axes_of(type_)[0]:
                return array.fill_null(cell[0])
            array = pa.concat_arrays([array, cell]).take(np.where(mask, np.arange(len(array)), len(array)))
        if pa.types.is_struct(type_):
            children = [self._filled(f"{name}/{f.name}", child) for f, child in zip(type_, array.flatten())]
            return pa.StructArray.from_arrays(children, type_.names)
        if (item := _item_type(type_)) is None or not (item.num_fields or array.values.null_count):
            return array
        levels, values = unwrap(array)
        try:
            values = self._filled(name, values)
        except Mismatch as mismatch:
            raise mismatch.under(levels) from None
        size = axes_of(type_)[0][0]
        return wrap(
            pa.large_list(values.type) if size == VARIABLE else pa.list_(values.type, size), levels, values
        )


def null_error(mismatch: Mismatch, where: Mapping[str, Any]) -> SchemaError:
    """Return the error for a null that has no fill value. `where` locates its record."""
    name = mismatch.found
    return SchemaError(
        f"{name!r} is null here, and a batch has no room for a null. Pass fill={{{name!r}: "
        f"{mismatch.expected}}}, give the field a default, or leave the column out with columns=.",
        column=name,
        **where,
    )
