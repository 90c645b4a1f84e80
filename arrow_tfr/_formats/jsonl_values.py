"""Reading the declared types that JSON lacks: bytes, decimals, times, UUIDs and NaN."""

import base64
import decimal
import functools
import json
import uuid
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.nesting import axes_of, is_bytes, is_temporal, is_text, plain_type
from arrow_tfr_registry.type_text import format_type

from .._codec.casts import cast_losslessly
from .._codec.levels import Mismatch, first_failure


def from_json(value: Any, type_: pa.DataType) -> Any:
    """Convert a parsed JSON value to the Python value that `type_` needs.

    An invalid value raises ValueError or ArithmeticError. Times stay text, which `cast_or_parse` reads later.
    """
    element = axes_of(type_)[1]
    inner = plain_type(element)
    if isinstance(value, list):
        return [from_json(item, element) for item in value]
    if isinstance(value, dict):
        if pa.types.is_map(inner):
            parse_key = str if is_text(inner.key_type) else json.loads  # A protobuf map may have other keys.
            return {parse_key(key): from_json(item, inner.item_type) for key, item in value.items()}
        children = {child.name: child.type for child in inner} if pa.types.is_struct(inner) else {}
        return {key: from_json(item, children.get(key, pa.null())) for key, item in value.items()}
    if type(value) in (int, str, decimal.Decimal) and pa.types.is_decimal(inner):
        return decimal.Decimal(value)
    if isinstance(value, str) and element == pa.uuid():
        return uuid.UUID(value)
    if isinstance(value, str) and is_bytes(inner):
        return base64.b64decode(value, validate=True)
    if isinstance(value, decimal.Decimal) or (
        value in ("NaN", "Infinity", "-Infinity") and pa.types.is_floating(inner)
    ):
        return float(value)
    return str(value) if type(value) is int and is_text(inner) else value


def parsed_as(type_: pa.DataType, texts: pa.Array) -> pa.Array:
    """Cast text to a type. Arrow's own cast cannot parse durations and times of day."""
    if pa.types.is_duration(type_):
        return pc.replace_substring_regex(texts, f" {type_.unit}$", "").cast(pa.int64()).cast(type_)
    if pa.types.is_time(type_):
        return pc.utf8_replace_slice(texts, 0, 0, "1970-01-01 ").cast(pa.timestamp(type_.unit)).cast(type_)
    return texts.cast(type_)


def cast_or_parse(values: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast values as `cast_losslessly` does, but also parse text as dates, times and durations."""
    if not (is_text(values.type) and is_temporal(type_)):
        return cast_losslessly(values, type_)

    try:
        return parsed_as(type_, values)
    except pa.ArrowInvalid:
        index = first_failure(values, functools.partial(parsed_as, type_))
    spelling = (
        f"'90 {type_.unit}'" if pa.types.is_duration(type_) else "ISO 8601, with a zone if the type has one"
    )
    raise Mismatch(
        index, f"holds {values[index].as_py()!r:.60}", format_type(type_), f"Write it as {spelling}."
    )
