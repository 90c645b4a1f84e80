"""The nodes of a bound filter. Each one can test rows, and can judge a file or block by its bounds.

Tests have three results, as in SQL: true, false and null. A row passes only if the result is true.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.nesting import counter_type, is_temporal

from .._codec.levels import plain, spread

_KERNELS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
Values = Callable[[str], pa.Array]  # returns the values of a column, given its name


def comparable(values: pa.Array) -> pa.Array:
    """Return the values in the form in which they are compared. Times and bools become integers."""
    values = plain(values)
    type_ = values.type
    if is_temporal(type_):
        return values.view(counter_type(type_))
    if pa.types.is_boolean(type_):
        return values.cast(pa.int8())
    if pa.types.is_float16(type_):
        return values.cast(pa.float32())
    if pa.types.is_fixed_size_binary(type_):
        return values.cast(pa.binary())
    if pa.types.is_decimal(type_) and type_.bit_width < 128:
        return values.cast(pa.decimal128(type_.precision, type_.scale))
    return values


@dataclasses.dataclass(frozen=True)
class Bounds:
    """What is known of one column in each of several files or blocks.

    `low` and `high` bound the values other than null and NaN, and are null where no bound is known. The
    flags are False only where it is certain that there is no such value.
    """

    low: pa.Array
    high: pa.Array
    has_values: np.ndarray
    has_nulls: np.ndarray
    has_nans: np.ndarray

    @classmethod
    def of_constants(cls, values: pa.Array, is_known: np.ndarray) -> "Bounds":
        """Return the bounds of files in which every row has the same value, where that value is known."""
        is_null = values.is_null().to_numpy(zero_copy_only=False)
        return cls(values, values, ~(is_known & is_null), is_null, ~is_known)

    @property
    def is_constant(self) -> np.ndarray:
        """A flag for each file or block: whether every row is null, or every row has the value `low`."""
        if pa.types.is_null(self.low.type):
            return ~self.has_values
        is_single = _as_flags(pc.equal(comparable(self.low), comparable(self.high)), unknown=False)
        return ~self.has_nans & (~self.has_values | (is_single & ~self.has_nulls))


class PossibleResults(NamedTuple):
    """The possible results of a test: for each file or block, whether a row can give true, false or null."""

    true: Any = True
    false: Any = True
    null: Any = True


def _as_flags(results: pa.Array, *, unknown: bool) -> np.ndarray:
    """Convert Arrow booleans to NumPy, with `unknown` in place of nulls."""
    return results.fill_null(unknown).to_numpy(zero_copy_only=False)


class Node(abc.ABC):
    """A test whose literals have the types of its columns."""

    @abc.abstractmethod
    def mask(self, values: Values) -> pa.Array:
        """Return the result for each row."""

    @abc.abstractmethod
    def possible_results(self, bounds: Mapping[str, Bounds]) -> PossibleResults:
        """Return the results that are possible. Nothing is known of a column that `bounds` lacks."""


@dataclasses.dataclass(frozen=True)
class Compare(Node):
    """An ordering test, such as `x < 5`. It is null for a null, and false for NaN."""

    column: str
    operator: str
    value: pa.Scalar

    def _test(self, values: pa.Array) -> pa.Array:
        """Compare each value with the literal."""
        return pc.call_function(_KERNELS[self.operator], [comparable(values), self.value])

    def mask(self, values: Values) -> pa.Array:
        return self._test(values(self.column))

    def possible_results(self, bounds: Mapping[str, Bounds]) -> PossibleResults:
        if (known := bounds.get(self.column)) is None:
            return PossibleResults()
        best, worst = (known.low, known.high) if self.operator.startswith("<") else (known.high, known.low)
        can_pass = known.has_values & _as_flags(self._test(best), unknown=True)
        can_fail = known.has_values & ~_as_flags(self._test(worst), unknown=False)
        return PossibleResults(can_pass, can_fail | known.has_nans, known.has_nulls)


@dataclasses.dataclass(frozen=True)
class IsIn(Node):
    """A test of membership in a set. `if_null` is its result for a null, and `if_nan` for NaN."""

    column: str
    members: pa.Array  # distinct and sorted, with no null or NaN
    if_null: bool | None
    if_nan: bool = False

    @functools.cached_property
    def _sorted(self) -> np.ndarray:
        """The members as Python objects, in ascending order."""
        return np.array(self.members.to_pylist(), object)

    @functools.cached_property
    def _set(self) -> frozenset[Any]:
        """The members as a Python set."""
        return frozenset(self._sorted)

    def mask(self, values: Values) -> pa.Array:
        array = comparable(values(self.column))
        is_float = pa.types.is_floating(array.type)
        if not len(self.members):
            found = pa.repeat(False, len(array))
        elif len(self.members) == 1:
            found = pc.equal(array, self.members[0])
        elif len(self.members) > 4 * len(array):  # Arrow would hash the whole set again for each batch.
            found = pa.array(map(self._set.__contains__, array.to_pylist()), pa.bool_(), size=len(array))
        elif is_float:  # Adding zero turns -0.0 into 0.0, which is_in would tell apart.
            found = pc.is_in(pc.add(array, pa.scalar(0, array.type)), self.members)
        else:
            found = pc.is_in(array, self.members.cast(array.type))
        if self.if_nan and is_float:
            found = pc.or_(found, pc.is_nan(array))
        if array.null_count:
            return pc.if_else(array.is_valid(), found, pa.scalar(self.if_null, pa.bool_()))
        return found

    def _members_below(self, ends: pa.Array, side: Literal["left", "right"], unknown: int) -> np.ndarray:
        """Return where each bound would be inserted among the sorted members.

        A null bound gives `unknown`.
        """
        counts = np.full(len(ends), unknown)
        if len(self.members):
            known = np.array(comparable(ends).drop_null().to_pylist(), object)
            counts[ends.is_valid().to_numpy(zero_copy_only=False)] = np.searchsorted(
                self._sorted, known, side
            )
        return counts

    def possible_results(self, bounds: Mapping[str, Bounds]) -> PossibleResults:
        if (known := bounds.get(self.column)) is None:
            return PossibleResults()
        last = self._members_below(known.high, "right", len(self.members))
        overlaps = last > self._members_below(known.low, "left", 0)
        can_pass = known.has_values & overlaps
        can_fail = known.has_values & ~(overlaps & known.is_constant)
        return PossibleResults(
            can_pass | (known.has_nulls & (self.if_null is True)) | (known.has_nans & self.if_nan),
            can_fail | (known.has_nulls & (self.if_null is False)) | (known.has_nans & (not self.if_nan)),
            known.has_nulls & (self.if_null is None),
        )


@dataclasses.dataclass(frozen=True)
class Not(Node):
    operand: Node

    def mask(self, values: Values) -> pa.Array:
        return pc.invert(self.operand.mask(values))

    def possible_results(self, bounds: Mapping[str, Bounds]) -> PossibleResults:
        true, false, null = self.operand.possible_results(bounds)
        return PossibleResults(false, true, null)


@dataclasses.dataclass(frozen=True)
class And(Node):
    operands: tuple[Node, ...]

    def mask(self, values: Values) -> pa.Array:
        return functools.reduce(pc.and_kleene, (operand.mask(values) for operand in self.operands))

    def possible_results(self, bounds: Mapping[str, Bounds]) -> PossibleResults:
        def both(a: PossibleResults, b: PossibleResults) -> PossibleResults:
            null = (a.null & (b.true | b.null)) | (b.null & a.true)
            return PossibleResults(a.true & b.true, a.false | b.false, null)

        return functools.reduce(both, (operand.possible_results(bounds) for operand in self.operands))


def any_of(operands: Iterable[Node]) -> Node:
    """Return the node for OR, which De Morgan's law expresses with NOT and AND."""
    return Not(And(tuple(map(Not, operands))))


@dataclasses.dataclass(frozen=True)
class Opaque(Node):
    """A test that only Arrow or an engine can evaluate. It judges a file only if its columns are constant."""

    columns: tuple[str, ...]
    evaluate: Callable[[pa.Table], pa.Array]

    def mask(self, values: Values) -> pa.Array:
        return self.evaluate(pa.table({name: plain(values(name)) for name in self.columns}))

    def possible_results(self, bounds: Mapping[str, Bounds]) -> PossibleResults:
        if not all(name in bounds for name in self.columns):
            return PossibleResults()
        is_constant = np.all([bounds[name].is_constant for name in self.columns], axis=0)
        results = spread(self.mask(lambda name: bounds[name].low.filter(is_constant)), is_constant)
        is_true, is_null = _as_flags(results, unknown=False), results.is_null().to_numpy(zero_copy_only=False)
        return PossibleResults(is_true | ~is_constant, ~(is_true | is_null) | ~is_constant, is_null)


class Unbound(Node):
    """A test of a column whose type is not known yet. It can rule nothing out, and cannot test rows."""

    def mask(self, values: Values) -> pa.Array:
        raise AssertionError("a predicate that was bound to part of a schema cannot test rows")

    def possible_results(self, bounds: Mapping[str, Bounds]) -> PossibleResults:
        return PossibleResults()
