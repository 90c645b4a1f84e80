"""A filter as the user wrote it, before the types of its columns are known."""

import collections
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from arrow_tfr_errors import OptionError, choose

from .literals import is_missing

OPERATORS = ("==", "=", "!=", "<", "<=", ">", ">=", "in", "not in")


@dataclasses.dataclass(frozen=True)
class Condition:
    """One test of one column, such as ("day", ">=", "2026-01-01"). A struct's child is "parent/child"."""

    column: str
    operator: str
    value: Any  # a tuple of values for "in" and "not in"

    @property
    def columns(self) -> tuple[str, ...]:
        """The one column that this tests."""
        return (self.column,)

    def __str__(self) -> str:
        return f"{self.operator} {self.value}"


@dataclasses.dataclass(frozen=True)
class Function:
    """A test that Arrow or an engine evaluates. `evaluate` is given a table of its `columns`."""

    columns: tuple[str, ...]
    evaluate: Callable[[pa.Table], pa.Array]
    text: str

    def __str__(self) -> str:
        return self.text


@dataclasses.dataclass(frozen=True)
class Logical:
    """The "and" or the "or" of some filters, or the "not" of one."""

    operator: Literal["and", "or", "not"]
    operands: tuple["Filter", ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the operands test, each once."""
        return tuple(dict.fromkeys(name for operand in self.operands for name in operand.columns))


Filter: TypeAlias = Condition | Function | Logical


def tests_in(filter_: Filter | None) -> Iterator[Condition | Function]:
    """Yield the single tests that a filter is made of."""
    if isinstance(filter_, Logical):
        for operand in filter_.operands:
            yield from tests_in(operand)
    elif filter_ is not None:
        yield filter_


def describe_by_column(filter_: Filter | None) -> dict[str, list[str]]:
    """Return the text of the tests on each column, which a profile records."""
    texts = collections.defaultdict(set)
    for test in tests_in(filter_):
        for name in test.columns:
            texts[name].add(str(test))
    return {name: sorted(found) for name, found in texts.items()}


def from_tuples(filters: Any) -> Filter:
    """Parse a list of tests that must all hold, or a list of such lists of which one must."""
    try:
        groups = [filters] if isinstance(filters[0][0], str) else filters
        if not all(map(len, groups)):  # An empty group would pass every row, and so would a used iterator.
            raise IndexError
        conjunctions = (Logical("and", tuple(_condition(*test) for test in group)) for group in groups)
        return Logical("or", tuple(conjunctions))
    except (TypeError, IndexError, KeyError):
        raise OptionError(
            f'filters={filters!r:.200} is not valid. Use [("day", "==", "2026-01-01"), ...] for tests that '
            "must all hold, a list of such lists for alternatives, or a pyarrow.compute.Expression."
        ) from None


def _condition(column: str, operator: str, value: Any) -> Condition:
    """Validate one (column, operator, value) tuple, and return it as a Condition."""
    operator = choose("a filter's operator", operator, OPERATORS)
    is_list = isinstance(value, list | tuple | set | frozenset | range) or getattr(value, "ndim", 0) > 0
    if not isinstance(column, str):
        raise TypeError
    if is_list != (operator in ("in", "not in")):
        raise OptionError(f"the filter on {column!r} needs a list for 'in' and 'not in', and else one value.")
    if is_missing(value):
        raise OptionError(f"no value is {operator} {value}. To find nulls, use ({column!r}, 'in', [None]).")
    return Condition(column, operator, tuple(value) if is_list else value)
