"""Converting between Arrow's types and Spark's smaller set. docs/engines.md has the table."""

import inspect
import re

import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import StructField, StructType

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.nesting import is_bytes, is_text, plain_type
from arrow_tfr_registry.type_text import format_type

from .._objects.retyping import retyped

_UNSUPPORTED_TYPES = re.compile(
    r'[tT]ype":"(variant|geo|udt|interval (year|month))|^"(variant|geo|interval (year|month))'
)
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def _value_type(type_: pa.DataType) -> pa.DataType:
    """Return the Arrow type in which Spark receives values of this type."""
    type_ = plain_type(type_)
    if is_text(type_) or pa.types.is_time(type_):
        return pa.string()
    if pa.types.is_timestamp(type_):
        return pa.timestamp("us", type_.tz and "UTC")
    if pa.types.is_decimal(type_):
        return pa.decimal128(type_.precision, type_.scale)
    if pa.types.is_duration(type_):
        return pa.duration("us")
    return pa.binary() if is_bytes(type_) else _WIDER.get(type_, type_)


def to_spark(schema: pa.Schema) -> StructType:
    """Return the Spark schema for an Arrow schema. Raise SchemaError for a type that Spark cannot hold."""
    fields = []
    for field in schema:
        try:
            type_ = retyped(field.type, _value_type, keeps_sizes=False)
        except ValueError:
            message = (
                f"{field.name!r} is {format_type(field.type)}, which Spark cannot hold. Leave it out with "
                "columns=."
            )
            raise SchemaError(message, column=field.name) from None
        fields.append(StructField(field.name, from_arrow_type(type_, prefer_timestamp_ntz=True)))
    return StructType(fields)


def as_spark_sends(schema: StructType) -> pa.Schema:
    """Return the Arrow schema in which Spark sends and expects the batches of a frame."""
    # PySpark's own conversion needs the zone from 4.2 on, and has no such argument before.
    zone = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_type).parameters else {}
    return pa.schema(
        pa.field(field.name, to_arrow_type(field.dataType, **zone), field.nullable) for field in schema
    )


def from_spark(schema: StructType) -> pa.Schema:
    """Return the Arrow schema for a Spark schema. Raise SchemaError for a type that no feature holds.

    Every field is nullable, because a frame that has no nulls says nothing about the next one to be appended.
    """
    fields = []
    for field in schema.fields:
        if _UNSUPPORTED_TYPES.search(field.dataType.json()):
            message = f"{field.name!r} is {field.dataType.simpleString()}, which no feature holds. Cast it."
            raise SchemaError(message, column=field.name)
        fields.append(
            (field.name, retyped(as_spark_sends(StructType([field])).types[0], plain_type, keeps_sizes=False))
        )
    return pa.schema(fields)
