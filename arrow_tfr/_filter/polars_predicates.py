"""Parsing a Polars predicate into a filter that means the same, through Polars' public API alone."""

import functools
import itertools
import operator
from typing import Any

import polars as pl
import pyarrow as pa

from .syntax import Condition, Filter, Function, Logical

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


_BETWEEN: dict[Any, Any] = {
    "both": (operator.ge, operator.le),
    "left": (operator.ge, operator.lt),
    "right": (operator.gt, operator.le),
    "none": (operator.gt, operator.lt),
}


def from_polars(predicate: pl.Expr, types: pl.Schema) -> Filter:
    """Parse a predicate over columns of these types.

    What is not recognized is left for Polars to evaluate.
    """
    match predicate.meta.pop():
        case [operand] if predicate.meta.eq(~operand):
            return Logical("not", (from_polars(operand, types),))
        case [operand] if operand.meta.is_column() and predicate.meta.eq(operand.is_null()):
            return Condition(operand.meta.output_name(), "in", (None,))
        case [operand] if operand.meta.is_column() and predicate.meta.eq(operand.is_not_null()):
            return Condition(operand.meta.output_name(), "not in", (None,))
        case [first, second]:
            for left, right in ((first, second), (second, first)):
                if found := _binary(predicate, left, right, types):
                    return found
        case [_, _, _] as operands:
            for column, low, high in itertools.permutations(operands):
                for closed, (above, below) in _BETWEEN.items():
                    if predicate.meta.eq(column.is_between(low, high, closed)):
                        return from_polars(above(column, low) & below(column, high), types)
    columns = tuple(dict.fromkeys(predicate.meta.root_names()))
    return Function(columns, functools.partial(_evaluate, predicate, types), str(predicate))


def _binary(predicate: pl.Expr, left: pl.Expr, right: pl.Expr, types: pl.Schema) -> Filter | None:
    """Parse `predicate` as an and, or, comparison or is_in of `left` and `right`, or return None."""
    if predicate.meta.eq(left & right):
        return Logical("and", (from_polars(left, types), from_polars(right, types)))
    if predicate.meta.eq(left | right):
        return Logical("or", (from_polars(left, types), from_polars(right, types)))
    if not left.meta.is_column() or right.meta.root_names():
        return None
    column = left.meta.output_name()
    for symbol, compare in _COMPARISONS.items():
        if predicate.meta.eq(compare(left, right)) and (values := _literals(right, types[column])):
            if symbol in (">", ">=") and types[column].is_float():  # Polars puts NaN above every number.
                return Logical("not", (Condition(column, "<=" if symbol == ">" else "<", values[0]),))
            return Condition(column, symbol, values[0])
    if predicate.meta.eq(left.is_in(right)) and (values := _literals(right.explode(), types[column])):
        # Polars gives null for a null, where "in" gives false. To match it, add `x != v and x == v`, which is
        # null for a null and otherwise false.
        contradiction = Condition(column, "!=", values[0]), Condition(column, "==", values[0])
        return Logical("or", (Condition(column, "in", tuple(values)), Logical("and", contradiction)))
    return None


def _literals(expression: pl.Expr, column_type: pl.DataType) -> list[Any]:
    """Return the values of a constant expression.

    The list is empty if comparing with them needs a cast, or if they are nested or include a null or NaN.
    """
    values = pl.select(expression).to_series()
    is_alike = values.dtype == column_type or (values.dtype.is_integer() and column_type.is_integer())
    if not is_alike or values.dtype.is_nested() or values.has_nulls():
        return []
    return [] if values.dtype.is_float() and values.is_nan().any() else list(values.to_arrow())


def _evaluate(predicate: pl.Expr, types: pl.Schema, table: pa.Table) -> pa.Array:
    """Let Polars evaluate its predicate on a table, and return the mask."""
    frame = pl.DataFrame(table).cast({name: types[name] for name in table.column_names if name in types})
    return frame.with_columns(predicate.alias("result"))["result"].to_arrow()
