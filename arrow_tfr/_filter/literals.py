"""Giving a filter's literals the type of their column, so that every comparison is exact.

A literal may lie between two values of the column's type, as 1.5 does for integers, or outside its range.
Such a test is rewritten into one that gives the same result for every value of that type.
"""

import abc
import datetime
import decimal
import fractions
import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_registry.nesting import BYTES, is_text, plain_type, wire_kind

from .nodes import Compare, IsIn, Node, comparable

_SECONDS = {unit: fractions.Fraction(1, 1000**power) for power, unit in enumerate(("s", "ms", "us", "ns"))}
Number = fractions.Fraction | float  # A float is only ever NaN or an infinity.


def is_missing(literal: Any) -> bool:
    """Tell whether a literal stands for null. NaN does not."""
    if isinstance(literal, pa.Scalar):
        return not literal.is_valid
    if isinstance(literal, np.datetime64 | np.timedelta64):
        return bool(np.isnat(literal))
    return literal is None or literal is pd.NA or literal is pd.NaT


class Domain(abc.ABC):
    """The values that a column can hold. Its methods raise TypeError or ValueError for an unfit literal."""

    def __init__(self, type_: pa.DataType) -> None:
        self.type = type_
        self.compared_as = comparable(pa.nulls(0, type_)).type

    @abc.abstractmethod
    def equals(self, literal: Any) -> Iterable[Any]:
        """Return the values that count as equal to the literal."""

    @abc.abstractmethod
    def bound(self, operator: str, literal: Any) -> tuple[str, Any]:
        """Return an operator and a value of this domain that mean the same as `operator literal`."""

    def compare(self, column: str, operator: str, literal: Any) -> Node:
        """Return the node for an ordering test, such as `column < literal`."""
        operator, value = self.bound(operator, literal)
        return Compare(column, operator, pa.scalar(value, self.compared_as))

    def is_in(self, column: str, literals: Iterable[Any], if_null: bool | None) -> IsIn:
        """Return the node for a membership test. `if_null` is its result for a null, and is None for `==`."""
        members = {value for literal in literals for value in self.equals(literal)}
        ordinary = sorted(value for value in members if value == value)
        has_nan = len(ordinary) < len(members) and if_null is not None  # `== nan` is never true.
        return IsIn(column, pa.array(ordinary, self.compared_as), if_null, has_nan)


class _Integers(Domain):
    """Integers, and the types that count a unit: bools, decimals, dates, times and durations."""

    def __init__(self, type_: pa.DataType) -> None:
        super().__init__(type_)
        if pa.types.is_decimal(type_):
            self._max = 10**type_.precision - 1
            self._min = -self._max
        else:
            limits = np.iinfo(self.compared_as.to_pandas_dtype())
            self._min, self._max = int(limits.min), int(limits.max)

    def _count(self, literal: Any) -> Number | int:
        """Return the literal as an exact count of the column's unit."""
        type_ = self.type
        if type(literal) is int and pa.types.is_integer(type_):
            return literal
        if pa.types.is_date(type_):
            unit = 86_400 if pa.types.is_date32(type_) else _SECONDS["ms"]
            return _seconds_since_epoch(literal, None) / unit
        if pa.types.is_timestamp(type_):
            return _seconds_since_epoch(literal, type_.tz) / _SECONDS[type_.unit]
        if pa.types.is_time(type_):
            return _seconds_since_midnight(literal) / _SECONDS[type_.unit]
        if pa.types.is_duration(type_):
            return (
                _number(literal) if isinstance(literal, str) else _seconds_of(literal) / _SECONDS[type_.unit]
            )
        if pa.types.is_decimal(type_):  # As in SQL, 0.1 means the decimal and not the nearest double.
            number = _number(str(literal) if isinstance(literal, float) else literal)
            return number * fractions.Fraction(10) ** type_.scale
        if pa.types.is_boolean(type_) and isinstance(literal, str):
            literal = {"true": 1, "false": 0}.get(literal.lower(), literal)
        return _number(literal)

    def _value(self, count: int) -> Any:
        """Convert a count of the column's unit into the value that the column is compared with."""
        return decimal.Decimal(f"{count}e{-self.type.scale}") if pa.types.is_decimal(self.type) else count

    def equals(self, literal: Any) -> Iterable[Any]:
        count = self._count(literal)
        return [self._value(int(count))] if self._min <= count <= self._max and count % 1 == 0 else []

    def bound(self, operator: str, literal: Any) -> tuple[str, Any]:
        count, is_upper = self._count(literal), operator.startswith("<")
        if count != count:
            return "<", self._value(self._min)
        if count > self._max:
            return "<=" if is_upper else ">", self._value(self._max)
        if count < self._min:
            return "<" if is_upper else ">=", self._value(self._min)
        return operator, self._value(math.ceil(count) if operator in ("<", ">=") else math.floor(count))


class _Floats(Domain):
    """Floats. A literal is rounded as the column was, so 0.1 finds the float32 that 0.1 was stored as."""

    def __init__(self, type_: pa.DataType, is_rounded: bool) -> None:
        super().__init__(type_)
        self._stored = np.dtype(np.float32 if is_rounded else type_.to_pandas_dtype()).type

    def _candidates(self, literal: Any) -> tuple[float, list[float]]:
        """Return the literal, and the values of the column that can stand for it."""
        number = _number(literal)
        try:
            exact = float(number)
        except OverflowError:
            exact = math.inf if number > 0 else -math.inf
        with np.errstate(over="ignore"):
            rounded = float(self._stored(exact)) + 0.0
        if math.isinf(rounded) and not math.isinf(exact):
            return exact, [exact] if pa.types.is_float64(self.type) else []
        # A float64 column can also have been read from integers, which are not rounded.
        return exact, [rounded, exact + 0.0] if pa.types.is_float64(self.type) else [rounded]

    def equals(self, literal: Any) -> Iterable[Any]:
        return self._candidates(literal)[1]

    def bound(self, operator: str, literal: Any) -> tuple[str, Any]:
        exact, candidates = self._candidates(literal)
        if not candidates:  # It lies between the largest finite value and an infinity.
            side = operator[0]
            return side if (side == "<") == (exact > 0) else f"{side}=", math.copysign(math.inf, exact)
        return operator, min(candidates) if operator in ("<", ">=") else max(candidates)


class _Strings(Domain):
    """Text and bytes. A date stands for its ISO text, as it does in the name of a folder."""

    def _value(self, literal: Any) -> str | bytes:
        literal = _as_python(literal)
        if type(literal) is datetime.date:
            literal = literal.isoformat()
        data = literal.encode() if isinstance(literal, str) else getattr(literal, "bytes", literal)
        if not isinstance(data, bytes | bytearray):
            raise TypeError("it is not text or bytes")
        return data.decode() if is_text(self.type) else bytes(data)

    def equals(self, literal: Any) -> Iterable[Any]:
        return [self._value(literal)]

    def bound(self, operator: str, literal: Any) -> tuple[str, Any]:
        return operator, self._value(literal)


class _Nulls(Domain):
    """A column with no type, which holds only nulls."""

    def equals(self, literal: Any) -> Iterable[Any]:
        return []

    def bound(self, operator: str, literal: Any) -> tuple[str, Any]:
        raise NotImplementedError

    def compare(self, column: str, operator: str, literal: Any) -> Node:
        return self.is_in(column, [], None)


def domain_of(type_: pa.DataType, is_rounded: bool) -> Domain:
    """Return the domain of a column. `is_rounded` says that its doubles were stored as float32."""
    type_ = plain_type(type_)
    if pa.types.is_null(type_):
        return _Nulls(type_)
    if pa.types.is_floating(type_):
        return _Floats(type_, is_rounded and pa.types.is_float64(type_))
    if wire_kind(type_) is None:
        raise TypeError("only single values can be compared")
    return _Strings(type_) if wire_kind(type_) == BYTES else _Integers(type_)


def _as_python(literal: Any) -> Any:
    """Convert an Arrow or NumPy scalar to a Python value. NumPy's times stay, to keep their nanoseconds."""
    if isinstance(literal, pa.Scalar):
        return literal.as_py()
    return literal.item() if isinstance(literal, np.generic) and literal.dtype.kind not in "mM" else literal


def _number(literal: Any) -> Number:
    """Return a numeric literal, or its text, as an exact fraction. NaN and the infinities stay floats."""
    literal = _as_python(literal)
    if isinstance(literal, str):
        try:
            literal = decimal.Decimal(literal)
        except decimal.InvalidOperation:
            raise ValueError("it is not a number") from None
    if not isinstance(literal, numbers.Real | decimal.Decimal):
        raise TypeError("it is not a number")
    if isinstance(literal, decimal.Decimal) and literal.is_finite() and abs(literal.adjusted()) > 400:
        literal = float(literal)  # As a fraction, 1e999999999 would take gigabytes.
    if isinstance(literal, float | decimal.Decimal) and not math.isfinite(literal):
        return float(literal)
    return fractions.Fraction(literal)


def _seconds_since_epoch(literal: Any, zone: str | None) -> fractions.Fraction:
    """Return an instant in seconds. A time that has no zone is taken to be in `zone`."""
    literal = _as_python(literal)
    if isinstance(literal, str):
        datetime.datetime.fromisoformat(literal)  # Other spellings, such as 01/02/2026, have two readings.
    elif not isinstance(literal, datetime.date | np.datetime64):
        raise TypeError("it is not a date or a time")
    moment = pd.Timestamp(literal)
    if moment.tzinfo and not zone:
        raise ValueError("it has a time zone, and the column has none")
    if zone and not moment.tzinfo:
        moment = moment.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if moment is pd.NaT:
            raise ValueError(f"the clocks change at that time in {zone}, so give its offset from UTC")
    return int(moment.asm8.view(np.int64)) * _SECONDS[moment.unit]


def _seconds_since_midnight(literal: Any) -> fractions.Fraction:
    """Convert a time of day, or its ISO text, to an exact number of seconds."""
    if isinstance(literal, pa.Time64Scalar):
        return literal.value * _SECONDS[literal.type.unit]
    literal = _as_python(literal)
    time = datetime.time.fromisoformat(literal) if isinstance(literal, str) else literal
    if not isinstance(time, datetime.time) or time.tzinfo:
        raise TypeError("it is not a time of day with no zone")
    return (time.hour * 60 + time.minute) * 60 + time.second + time.microsecond * _SECONDS["us"]


def _seconds_of(literal: Any) -> fractions.Fraction:
    """Return a duration in seconds."""
    literal = _as_python(literal)
    if not isinstance(literal, datetime.timedelta | np.timedelta64):
        raise TypeError("it is not a duration")
    span = pd.Timedelta(literal)
    return int(span.asm8.view(np.int64)) * _SECONDS[span.unit]
