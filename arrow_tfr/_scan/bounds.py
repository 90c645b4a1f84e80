"""Turning stored statistics, which are in the wire's types, into the Bounds of a schema's columns."""

import codecs
import decimal
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.layout import Leaf, keys_of, leaves_of
from arrow_tfr_registry.nesting import BYTES, INT64, is_text, plain_type, wire_kind
from arrow_tfr_registry.schema import Schema

from .._codec.casts import from_wire
from .._codec.direct import KIND_NUMBERS
from .._codec.levels import Mismatch
from .._codec.survey import has_statistics
from .._dataset.snapshot import DataFile
from .._filter.nodes import Bounds
from .._io.files import File
from .._io.statistics import KEPT_BYTES, ColumnBounds, Statistics


def bounds_of(
    name: str, path: Sequence[str], fields: Schema, files: Sequence[tuple[File, Statistics]]
) -> Bounds | None:
    """Return what is known of a column or a struct's child in all the blocks of these files, in order.

    `path` has the column's name and then those of any children. Return None if it cannot have statistics.
    """
    if path[0] not in fields:
        return None
    field = fields[path[0]]
    key = "/".join([keys_of(field)[0], *path[1:]])
    leaf = next((leaf for leaf in leaves_of(field) if leaf.key == key and has_statistics(leaf)), None)
    if leaf is None or (convert := _converter(plain_type(leaf.value_type))) is None:
        return None
    nulls, nans, lows, highs = [], [], [], []
    rows: list[int] = []
    for file, statistics in files:
        count = len(statistics.records) - 1
        column = _column(leaf, statistics, file) or ColumnBounds(
            0, [None] * count, [0] * count, [None] * count, [None] * count
        )
        # A null may stand for the default, the folder's value or an alias's value, none of which is bounded.
        has_stand_in = (
            field.default is not None
            or name in file.partition
            or sum(k.encode() in statistics.columns or not statistics.has_all_keys for k in leaf.keys) > 1
        )
        nulls += [-1 if n is None or (n and has_stand_in) else n for n in column.nulls]
        nans += column.nans
        lows += column.low
        highs += column.high
        rows += map(operator.sub, statistics.records[1:], statistics.records)
    null_counts, nan_counts = np.array(nulls), np.array(nans)
    is_unknown = null_counts < 0
    try:
        low, high = convert(
            *([None if n < 0 else end for n, end in zip(nulls, ends)] for ends in (lows, highs))
        )
    except (Mismatch, ValueError, TypeError, ArithmeticError):  # The read itself will report such a value.
        return None
    has_values = is_unknown | (null_counts + nan_counts < rows)
    return Bounds(low, high, has_values, null_counts != 0, is_unknown | (nan_counts > 0))


def _column(leaf: Leaf, statistics: Statistics, file: File) -> ColumnBounds | None:
    """Return the statistics of the first of a leaf's keys that the file has, if they are of its kind.

    An alias's statistics serve only if no record can also have a key that would be read in its place.
    """
    stored = file.description if isinstance(file, DataFile) and file.entry else None
    has_one_key = bool(stored and stored.schema and not stored.other_keys)
    keys = leaf.keys if has_one_key or statistics.has_all_keys else leaf.keys[:1]
    found = next(filter(None, map(statistics.column, keys)), None)
    return found if found and found.kind == KIND_NUMBERS[leaf.kind] else None


Ends = tuple[pa.Array, pa.Array]


def _converter(type_: pa.DataType) -> Callable[[list[Any], list[Any]], Ends] | None:
    """Return the function that converts stored lows and highs to a type, or None if there is none."""
    if wire_kind(type_) == BYTES:
        return functools.partial(_byte_ends, is_text(type_))
    if wire_kind(type_) == INT64:
        return functools.partial(_integer_ends, type_)
    if pa.types.is_decimal(type_):
        return functools.partial(_decimal_ends, type_) if type_.precision <= 38 else None
    return None if pa.types.is_float16(type_) else functools.partial(_float_ends, type_)


def _integer_ends(type_: pa.DataType, lows: list[Any], highs: list[Any]) -> Ends:
    """Convert stored integer minimums and maximums to a column's type.

    They become null for a block of uint64 values on both sides of 2^63, since those were ordered as signed.
    """
    low, high = pa.array(lows, pa.int64()), pa.array(highs, pa.int64())
    if pa.types.is_uint64(type_):  # Values on both sides of 2**63 have another order than their signed bits.
        wraps = pc.and_(pc.less(low, 0), pc.greater_equal(high, 0))
        low, high = pc.if_else(wraps, None, low), pc.if_else(wraps, None, high)
    return from_wire(low, type_), from_wire(high, type_)


def _float_ends(type_: pa.DataType, lows: list[Any], highs: list[Any]) -> Ends:
    """Convert stored floating-point minimums and maximums to a column's type."""
    return pa.array(lows, pa.float64()).cast(type_), pa.array(highs, pa.float64()).cast(type_)


def _decimal_ends(type_: pa.DataType, lows: list[Any], highs: list[Any]) -> Ends:
    """The stored doubles are only near the decimals, so the bounds are moved outwards."""
    context, unit = decimal.Context(prec=400), decimal.Decimal(1).scaleb(-type_.scale)

    def outwards(ends: list[Any], sign: int, rounding: str) -> pa.Array:
        moved = (end if end is None else decimal.Decimal(end + sign * abs(end) * 1e-14) for end in ends)
        return pa.array([end and end.quantize(unit, rounding, context) for end in moved], type_)

    return outwards(lows, -1, decimal.ROUND_FLOOR), outwards(highs, 1, decimal.ROUND_CEILING)


def _byte_ends(as_text: bool, lows: list[Any], highs: list[Any]) -> Ends:
    """A value that was cut is bounded below by its start, and above by the next start after that."""

    def start(value: bytes) -> Any:
        is_cut = len(value) > KEPT_BYTES
        return codecs.utf_8_decode(value, "strict", not is_cut)[0] if as_text else value

    def above(value: bytes) -> Any:
        if len(value) <= KEPT_BYTES:
            return start(value)
        if as_text:
            text = start(value)
            return text[:-1] + chr(sys.maxunicode) if ord(text[-1]) < sys.maxunicode else None
        return value[:-1] + bytes([value[-1] + 1]) if value[-1] < 255 else None

    type_ = pa.string() if as_text else pa.binary()
    return (
        pa.array([None if end is None else start(end) for end in lows], type_),
        pa.array([None if end is None else above(end) for end in highs], type_),
    )
