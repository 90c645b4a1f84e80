"""Giving a column one type in every batch: each null is replaced, or is an error."""

import fnmatch
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError, near_matches
from arrow_tfr_registry.nesting import VARIABLE, axes_of
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import Mismatch, mask_of, unwrap, wrap
from .._objects.arrays import poolable
from .._objects.typed_cells import cells_as


def _parts(name: str, type_: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """All that can be null. The fields of a struct go by `parent/child`."""
    yield name, type_
    if pa.types.is_struct(type_):
        for child in type_:
            yield from _parts(f"{name}/{child.name}", child.type)
    elif (item := _item_type(type_)) is not None:
        yield from _parts(name, item)


def _item_type(type_: pa.DataType) -> pa.DataType | None:
    """Of a list whose items can be null: steps, or structs."""
    is_list = axes_of(type_)[0] and not isinstance(type_, pa.FixedShapeTensorType)
    return type_.value_type if is_list else None


def _as_cell(value: Any, type_: pa.DataType) -> pa.Array | None:
    """None if it is no value of the type. One number stands for all of a fixed shape."""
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
    def __init__(self, schema: pa.Schema, fill: Mapping[str, Any]) -> None:
        parts = [part for field in schema for part in _parts(field.name, field.type)]
        self._cells: dict[tuple[str, pa.DataType], pa.Array] = {}
        for pattern, value in sorted(
            fill.items(), key=lambda pair: pair[0] not in dict(parts)
        ):  # Names come first.
            matches = [(n, type_) for n, type_ in parts if n == pattern or fnmatch.fnmatchcase(n, pattern)]
            if not matches:
                raise OptionError(
                    f"fill= has {pattern!r}, which matches no column. {near_matches(pattern, dict(parts))}"
                )
            cells = {
                part: cell for part in matches if value is not None and (cell := _as_cell(value, part[1]))
            }
            if not cells:
                name, type_ = matches[0]
                hint = " An absent list is filled with a list, such as []." * bool(axes_of(type_)[0])
                hint += " Use a pd.Timestamp, or pd.NaT." * pa.types.is_timestamp(type_)
                raise OptionError(
                    f"fill= gives {name!r} {value!r}, which is no {format_type(type_)}.{hint}", column=name
                )
            self._cells = cells | self._cells

    def filled(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Raises Mismatch, whose `found` is the column."""
        columns = batch.columns
        filled = list(map(self._filled, batch.schema.names, columns))
        is_same = all(new is old for new, old in zip(filled, columns))
        return batch if is_same else pa.record_batch(filled, batch.schema.names)

    def _filled(self, name: str, array: pa.Array) -> pa.Array:
        type_ = array.type
        if array.null_count:
            mask = mask_of(array)
            assert mask is not None
            if (cell := self._cells.get((name, poolable(type_)))) is None:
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
    name = mismatch.found
    return SchemaError(
        f"{name!r} is null here, and a batch has no room for a null. Pass fill={{{name!r}: "
        f"{mismatch.expected}}}, give the field a default, or leave the column out with columns=.",
        column=name,
        **where,
    )
