"""Replacing nulls with the loader's `fill` values, so that a column has the same type in every batch."""

import collections
import fnmatch
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError, near_matches
from arrow_tfr_registry.nesting import VARIABLE, axes_of
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import Mismatch, mask_of, unwrap, wrap
from .._objects.arrays import convert_column, flat_values, is_flat, poolable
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
        by_name = collections.defaultdict(list)
        for name, type_ in parts:
            by_name[name].append((name, type_))
        # Exact names come first, so that they take precedence over globs.
        for pattern, value in sorted(fill.items(), key=lambda pair: pair[0] not in by_name):
            matches = by_name.get(pattern) or [
                part for part in parts if fnmatch.fnmatchcase(part[0], pattern)
            ]
            if not matches:
                raise OptionError(
                    f"fill= has {pattern!r}, which matches no column. {near_matches(pattern, by_name)}"
                )
            as_type = functools.cache(functools.partial(_as_fill_value, value))
            cells = {part: cell for part in matches if value is not None and (cell := as_type(part[1]))}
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

    def value_for(self, name: str, type_: pa.DataType) -> pa.Array | None:
        """Return the fill value of a column or of a part of one, as an array of one element, or None."""
        return self._fill_values.get((name, type_))

    def as_numpy(self, name: str, array: pa.Array) -> Any:
        """Convert a column as `to_arrays` does, with its nulls replaced."""
        if array.null_count and is_flat(array.type) and (cell := self.value_for(name, array.type)):
            return flat_values(array, cell[0].as_py())  # This saves a copy of the column.
        return convert_column(self.filled(name, array))

    def filled(self, name: str, array: pa.Array) -> pa.Array:
        """Return the array with its nulls replaced, at every level of nesting.

        A null with no fill value raises Mismatch, whose `found` is the column's name. See `null_error`.
        """
        type_ = array.type
        if array.null_count:
            mask = mask_of(array)
            assert mask is not None
            if (cell := self.value_for(name, poolable(type_))) is None:
                raise Mismatch(mask.argmin(), name, "[]" if VARIABLE in axes_of(type_)[0][:1] else "...")
            if pa.types.is_null(type_):
                return cell.take(np.zeros(len(array), np.int32))
            cell = cell.cast(type_)
            if not pa.types.is_nested(type_) and not axes_of(type_)[0]:
                return array.fill_null(cell[0])
            array = pa.concat_arrays([array, cell]).take(np.where(mask, np.arange(len(array)), len(array)))
        if pa.types.is_struct(type_):
            children = [self.filled(f"{name}/{f.name}", child) for f, child in zip(type_, array.flatten())]
            return pa.StructArray.from_arrays(children, type_.names)
        if (item := _item_type(type_)) is None or not (item.num_fields or array.values.null_count):
            return array
        levels, values = unwrap(array)
        try:
            values = self.filled(name, values)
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
