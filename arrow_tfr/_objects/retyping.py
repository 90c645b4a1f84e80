"""Converting columns to the types that an engine supports, without changing any value."""

from collections.abc import Callable

import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.nesting import VARIABLE, axes_of, plain_type
from arrow_tfr_registry.type_text import format_type

from .._codec.casts import cast_for_export
from .._codec.levels import map_of, plain, unwrap, wrap
from .._codec.tables import batch_of


def retyped(
    type_: pa.DataType, change: Callable[[pa.DataType], pa.DataType], *, keeps_sizes: bool
) -> pa.DataType:
    """Return a type with `change` applied to each of its value types.

    Tensors become nested lists, and all inner fields become nullable. Lists of a fixed size keep it only if
    `keeps_sizes`.
    """
    axes, inner = axes_of(type_)
    if pa.types.is_struct(inner):
        inner = pa.struct(
            [(child.name, retyped(child.type, change, keeps_sizes=keeps_sizes)) for child in inner]
        )
    elif pa.types.is_map(inner):
        inner = pa.map_(change(inner.key_type), retyped(inner.item_type, change, keeps_sizes=keeps_sizes))
    else:
        inner = change(inner)
    for size in reversed(axes):
        inner = pa.list_(inner, size if keeps_sizes else VARIABLE)
    return inner


def common_engine_type(type_: pa.DataType) -> pa.DataType:
    """Return a plain type that Polars, DuckDB and Spark all have, for the same values."""
    type_ = plain_type(type_)
    if pa.types.is_decimal(type_):  # They all stop at 38 digits, so longer numbers arrive as their text.
        return pa.decimal128(type_.precision, type_.scale) if type_.precision <= 38 else pa.string()
    return pa.float32() if pa.types.is_float16(type_) else type_


def _cast_nested(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast an array to a type that `retyped` made from its own."""
    if array.type == type_:
        return array
    if axes_of(array.type)[0]:
        levels, values = unwrap(array)
        inner = type_
        for _ in levels:
            inner = inner.value_type
        return wrap(type_, levels, _cast_nested(values, inner))
    if pa.types.is_struct(type_):
        children = [_cast_nested(child, field.type) for child, field in zip(array.flatten(), type_)]
        return pa.StructArray.from_arrays(children, fields=list(type_), mask=array.is_null())
    if pa.types.is_map(type_):
        (level,), pairs = unwrap(array)
        keys, items = pairs.flatten()
        return map_of(level, _cast_nested(keys, type_.key_type), _cast_nested(items, type_.item_type), type_)
    if pa.types.is_dictionary(type_):
        return pa.DictionaryArray.from_arrays(array.indices, _cast_nested(array.dictionary, type_.value_type))
    return cast_for_export(plain(array), type_)


def in_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Cast a batch to a schema whose types came from `retyped`. Raise SchemaError if a value would change."""
    if batch.schema.equals(schema):
        return batch
    columns = []
    for column, field in zip(batch.columns, schema):
        try:
            columns.append(_cast_nested(column, field.type))
        except pa.ArrowInvalid as error:
            raise SchemaError(
                f"{field.name!r} is {format_type(column.type)}, and as this engine's "
                f"{format_type(field.type)} a value would change ({error}). Read it as integers, with "
                "types=.",
                column=field.name,
            ) from None
    return batch_of(columns, schema, len(batch))
