"""Deriving the strictest schema that some profiled data satisfies."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import VARIABLE, axes_of, plain_type
from arrow_tfr_registry.schema import Schema

_MOST_VALUES = 32


def strict_schema(schema: Schema, profile: Mapping[str, Any]) -> Schema:
    """Return the schema with rules added that the profiled data satisfies. Existing rules are kept."""
    columns = {column["name"]: column for column in profile["columns"]}
    fields = [
        _strict_field(field, columns[field.name]) if field.name in columns and profile["rows"] else field
        for field in schema
    ]
    return Schema(fields, record_type=schema.record_type)


def _strict_field(field: Field, column: Mapping[str, Any]) -> Field:
    """Return a field with the nullability, length, range and allowed values that its profile shows."""
    (axes, inner), numbers, lengths = axes_of(field.type), column["numbers"], column["lengths"]
    if pa.types.is_map(inner) or column["kind"] == "null":
        return field
    changes: list[dict[str, Any]] = [{"nullable": field.nullable and column["nulls"] > 0}]
    if lengths and axes[0] == VARIABLE and field.length is None:
        is_fixed = (
            lengths["low"] == lengths["high"] > 0
            and len(axes) == 1
            and not (field.sequence or field.encoding)
        )
        if is_fixed:
            changes += [{"type": pa.list_(inner, lengths["low"])}]
        else:
            changes += [{"length": (lengths["low"], lengths["high"])}]
    has_range = numbers["finite"] and not any(numbers["odd"]) and not pa.types.is_decimal(plain_type(inner))
    if column["kind"] == "number" and has_range and field.range is field.values is None:
        changes += [{"range": (numbers["low"], numbers["high"])}]
    is_choice = 0 < column["distinct"] <= min(_MOST_VALUES, column["count"] / 5)
    if column["kind"] == "text" and is_choice and numbers["high"] <= 100 and field.values is None:
        changes += [{"values": sorted(name for name, _ in column["top"])}]
    for change in changes:
        with contextlib.suppress(SchemaError):  # Skip an invalid rule, such as a range without the default.
            field = dataclasses.replace(field, **change)
    return field
