"""Converts values of any column type to and from plain JSON without loss, for defaults and categories."""

import base64
import decimal
import math
from typing import Any

import numpy as np
import pyarrow as pa

from .nesting import counter_type, is_bytes, is_temporal, is_text, plain_type


def values_to_json(values: pa.Array) -> list[Any]:
    """Return a flat array, which must have no nulls, as a list of JSON values."""
    type_ = plain_type(values.type)
    values = values.cast(type_)
    if pa.types.is_timestamp(type_):
        return values.cast(pa.timestamp(type_.unit)).cast(pa.string()).to_pylist()  # in UTC
    if pa.types.is_date(type_) or pa.types.is_decimal(type_):
        return values.cast(pa.string()).to_pylist()
    if pa.types.is_floating(type_):
        # NumPy prints the shortest text that gives the same value at this width: 0.1, not 0.10000000149.
        return [float(str(x)) if math.isfinite(x) else str(x) for x in values.to_numpy()]
    if is_bytes(type_):
        return [{"base64": base64.b64encode(value).decode()} for value in values.to_pylist()]
    return values.cast(counter_type(type_)).to_pylist()


def values_from_json(values: list[Any], type_: pa.DataType) -> pa.Array:
    """Build an array of `type_`'s plain type from the output of `values_to_json`, or from Python values.

    Raises an error for a null, and for a value that the type cannot hold.
    """
    type_ = plain_type(type_)
    values = [value.item() if isinstance(value, np.number | np.bool_) else value for value in values]
    if None in values:
        raise ValueError("it holds a null")
    if not values:
        return pa.array([], type_)
    if is_bytes(type_):
        return pa.array([base64.b64decode(v["base64"]) if isinstance(v, dict) else v for v in values], type_)
    if is_text(type_) or pa.types.is_boolean(type_):
        return pa.array(values, type_)
    if pa.types.is_floating(type_):
        with np.errstate(over="raise"):
            return pa.array(np.array([float(value) for value in values]).astype(type_.to_pandas_dtype()))
    if pa.types.is_decimal(type_):
        return pa.array([decimal.Decimal(str(value)) for value in values], type_)
    if pa.types.is_integer(type_) or isinstance(values[0], int):
        if any(value != int(value) for value in values):
            raise ValueError("it is not a whole number")
        return pa.array([int(value) for value in values], counter_type(type_)).cast(type_)
    array = pa.array(values)
    if pa.types.is_timestamp(type_) and is_text(array.type):
        array = array.cast(pa.timestamp(type_.unit))
    elif not is_temporal(type_):
        raise ValueError("the type has no values")
    return array.cast(type_)
