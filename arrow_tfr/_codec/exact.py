"""Doubles and decimals that keep every digit, although a FloatList holds only float32.

The core stores and applies the remainder that turns each float into its double. A decimal is stored as the
double nearest to it. In the rare case that this is not enough, it also has a *rest*: its difference from that
double's shortest text.
"""

import contextlib
import dataclasses
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.layout import Leaf
from arrow_tfr_registry.nesting import PLAINEST, plain_type

from .batches import Feature

_CONTEXT = decimal.Context(prec=400)


def is_wide(type_: pa.DataType) -> bool:
    """Tell whether a type is float64 or decimal, and so can lose precision as float32."""
    if type_.id in PLAINEST:
        return False
    plain = plain_type(type_)
    return pa.types.is_float64(plain) or pa.types.is_decimal(plain)


def needs_corrections(leaf: Leaf) -> bool:
    """Tell whether a leaf's values are stored as floats that are too narrow for them."""
    return not leaf.encoding and is_wide(leaf.value_type)


def nearest_doubles(values: pa.Array) -> pa.Array:
    """Return floats or decimals as doubles. Arrow's own cast of a decimal is not always the nearest."""
    return (values.cast(pa.string()) if pa.types.is_decimal(values.type) else values).cast(pa.float64())


def rests_of(decimals: pa.Array, doubles: pa.Array) -> np.ndarray | None:
    """Return a row of text for each decimal, empty unless it needs a rest. Return None if none does."""
    try:
        differs = pc.not_equal(to_decimals(doubles, None, decimals.type), decimals).fill_null(False)
    except pa.ArrowInvalid:  # A double is past the greatest value of the type.
        differs = decimals.is_valid()
    if not differs.true_count:
        return None
    pairs = zip(decimals.filter(differs).to_pylist(), doubles.filter(differs).to_pylist())
    texts = np.array(
        [
            str(_CONTEXT.normalize(_CONTEXT.subtract(value, decimal.Decimal(repr(near)))))
            for value, near in pairs
        ],
        "S",
    )
    rests = np.zeros(len(decimals), texts.dtype)
    rests[differs.to_numpy(False)] = texts
    return rests.view(np.uint8).reshape(len(decimals), -1)


def to_decimals(doubles: pa.Array, rests: np.ndarray | None, type_: pa.DataType) -> pa.Array:
    """Return the decimals that doubles and their rests stand for. `rests` is a NumPy array of bytes."""
    has_rest = np.zeros(len(doubles), bool) if rests is None else rests != b""
    simple = pc.if_else(has_rest, None, doubles)
    floats = simple.cast(pa.float32(), safe=False)
    is_float = pc.equal(floats.cast(pa.float64()), simple)  # These had no correction.
    texts = pc.if_else(is_float, None, simple).cast(pa.string())
    if rests is not None:
        pairs = zip(doubles.filter(has_rest).to_pylist(), rests[has_rest].tolist())
        sums = [
            str(_CONTEXT.add(decimal.Decimal(repr(near)), decimal.Decimal(rest.decode())))
            for near, rest in pairs
        ]
        texts = pc.replace_with_mask(texts, pa.array(has_rest), pa.array(sums, pa.string()))
    widest = pa.decimal256(76, type_.scale)
    parts = [texts.cast(widest), pc.if_else(is_float, floats, None).cast(widest)]
    return pc.coalesce(*parts).cast(type_)


def exact_feature(feature: Feature, type_: pa.DataType) -> Feature:
    """Return a feature with its corrections applied, as far as values of this type can hold them."""
    type_ = plain_type(type_)
    if feature.doubles is None or (pa.types.is_floating(type_) and not is_wide(type_)):
        return feature

    def rebuilt(array: pa.Array) -> pa.Array:
        """Return the array with the same lists and nulls, around the exact values."""
        if pa.types.is_list(array.type):
            child = rebuilt(array.values)
            return pa.Array.from_buffers(
                pa.list_(child.type), len(array), array.buffers()[:2], children=[child]
            )
        buffers = [array.buffers()[0], feature.doubles]
        doubles = pa.Array.from_buffers(pa.float64(), len(array), buffers, array.null_count)
        if pa.types.is_decimal(type_):
            rests = feature.rests and np.frombuffer(feature.rests, f"S{feature.rests.size // len(array)}")
            # Values of another type or scale are left as doubles, which the caller rounds or refuses.
            with contextlib.suppress(ValueError, ArithmeticError):
                return to_decimals(doubles, rests, type_)
        return doubles

    return dataclasses.replace(feature, array=rebuilt(feature.array), doubles=None)
