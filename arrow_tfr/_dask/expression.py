"""The Dask expression of a read. It is the only code that uses Dask's optimizer, which is not public API.

It answers `len` from the manifests, reads little for `head`, and tells its tasks which rows a later filter
cannot want. That filter stays in the graph, and the rows keep their index labels.
"""

import datetime
import hashlib
import math
import pickle
import re
from collections.abc import Mapping, Sequence
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe import dask_expr
from dask.dataframe.dask_expr import _expr as expressions
from dask.dataframe.dask_expr._reductions import Len
from dask.dataframe.dask_expr.io.io import FromMapProjectable

from arrow_tfr_registry.nesting import is_text, plain_type

from .._filter.syntax import Condition, Filter, Logical

_OPERATORS = {
    expressions.EQ: "==",
    expressions.NE: "!=",
    expressions.LT: "<",
    expressions.LE: "<=",
    expressions.GT: ">",
    expressions.GE: ">=",
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class ReadTFRecord(FromMapProjectable):
    """Calls a PartitionReader on each partition. Its keyword arguments are `query` and `head`."""

    def _with_options(self, **options: Any) -> "ReadTFRecord":
        """Return a copy of this read whose tasks get these further keyword arguments."""
        return self.substitute_parameters({"kwargs": self.operand("kwargs") | options})

    def _lengths(self) -> list[int] | None:
        """Return the number of rows in each partition, or None if that takes a read."""
        if self.operand("kwargs"):
            return None
        lengths = [self.iterables[0][number].split.rows for number in self._partitions]
        return None if None in lengths else lengths

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        """Take over work from the operation that follows the read, such as `len`, `head` or a filter.

        Dask's optimizer calls this. It returns the expression to use in place of `parent`, or None.
        """
        if isinstance(parent, Len | expressions.Lengths) and (lengths := self._lengths()) is not None:
            return expressions.Literal(sum(lengths) if isinstance(parent, Len) else tuple(lengths))
        if isinstance(parent, expressions.Head) and parent.n >= 0 and "head" not in self.operand("kwargs"):
            return parent.substitute(self, self._with_options(head=parent.n))
        if (
            type(parent) is expressions.Filter
            and parent.frame._name == self._name
            and not self.operand("kwargs")
        ):
            return self._with_filter_known(parent)
        return super()._simplify_up(parent, dependents)

    def _with_filter_known(self, parent: Any) -> Any:
        """Return a Filter of this read with its test passed to the tasks, or None if that cannot be done."""
        reads = []
        for node in parent.predicate.walk():
            if isinstance(node, ReadTFRecord) and self._has_same_rows(node):
                reads.append(node)
            elif not isinstance(node, expressions.Elemwise):  # Its result may depend on the other rows.
                return None
        types = self.func.types_by_label
        if self.func.options.limit is not None or (test := _superset(parent.predicate, types)) is None:
            return None
        for read in (self, *reads):
            parent = parent.substitute(read, read._with_options(query=Query(test)))
        return parent

    def _has_same_rows(self, other: "ReadTFRecord") -> bool:
        """Tell whether another read gives the same partitions of the same source, unfiltered."""
        same_source = other.func is self.func and other.operand("iterables") is self.operand("iterables")
        return same_source and not other.operand("kwargs") and other._partitions == self._partitions


class Query:
    """A wrapper for a filter, which Dask would otherwise take apart because it is a dataclass."""

    def __init__(self, test: Filter) -> None:
        self.test = test

    def __dask_tokenize__(self) -> str:
        return hashlib.sha256(pickle.dumps(self.test)).hexdigest()


def _column(node: Any, types: Mapping[Any, pa.Field]) -> pa.Field | None:
    """Return the field that an expression selects from a read, if that is all that it does."""
    is_selection = type(node) is expressions.Projection and isinstance(node.frame, ReadTFRecord)
    return types.get(node._meta.name) if is_selection and node.ndim == 1 else None


def _superset(node: Any, types: Mapping[Any, pa.Field]) -> Filter | None:
    """Return a filter that passes at least the rows which pandas finds true. None stands for all rows."""
    if type(node) in (expressions.And, expressions.Or):
        sides = [_superset(side, types) for side in (node.left, node.right)]
        known = tuple(side for side in sides if side is not None)
        if type(node) is expressions.And:
            return Logical("and", known) if known else None
        return Logical("or", known) if len(known) == 2 else None
    if type(node) is expressions.Between and (field := _column(node.frame, types)):
        ends = (_condition(field, ">=", node.left), _condition(field, "<=", node.right))
        return Logical("and", tuple(filter(None, ends))) if all(ends) else None
    if type(node) is expressions.Isin and (field := _column(node.frame, types)):
        values = node.operand("values")
        is_plain = isinstance(values, np.ndarray | list) and all(
            _compares_alike(field.type, v) for v in values
        )
        return Condition(field.name, "in", tuple(values)) if is_plain else None
    if symbol := _OPERATORS.get(type(node)):
        if field := _column(node.left, types):
            return _condition(field, symbol, node.right)
        if field := _column(node.right, types):
            return _condition(field, _MIRRORED.get(symbol, symbol), node.left)
    return None


def _condition(field: pa.Field, symbol: str, value: Any) -> Condition | None:
    """Return a test that passes at least the rows for which pandas finds `column symbol value` true."""
    if not _compares_alike(field.type, value):
        return None
    if pa.types.is_dictionary(field.type) and symbol in _MIRRORED:  # Categories have an order of their own.
        return None
    if pa.types.is_floating(plain_type(field.type)):  # pandas may or may not round the literal to float32.
        symbol = {"<": "<=", ">": ">="}.get(symbol, symbol)
        return None if symbol == "!=" else Condition(field.name, symbol, value)
    # In pandas a null differs from everything, as it does for "not in".
    return (
        Condition(field.name, "not in", (value,)) if symbol == "!=" else Condition(field.name, symbol, value)
    )


def _compares_alike(type_: pa.DataType, value: Any) -> bool:
    """Tell whether pandas compares a literal with a column of this type as our filters do."""
    type_ = plain_type(type_)
    if pa.types.is_timestamp(type_):
        if isinstance(value, str):
            return (
                re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", value) is not None and not type_.tz
            )
        is_time = isinstance(value, datetime.datetime | np.datetime64) and not pd.isna(value)
        return is_time and bool(getattr(value, "tzinfo", None)) == bool(type_.tz)
    if pa.types.is_date(type_):
        return type(value) is datetime.date
    if pa.types.is_integer(type_):
        return isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)
    if pa.types.is_floating(type_):
        return type(value) in (int, float, np.float32, np.float64) and math.isfinite(value)
    return (
        isinstance(value, str)
        if is_text(type_)
        else type_ == pa.bool_() and isinstance(value, bool | np.bool_)
    )


def frame_of(reader: Any, partitions: Sequence[Any], meta: pd.DataFrame, divisions: Any) -> dd.DataFrame:
    """Return the Dask frame that calls `reader` on each of the partitions."""
    return dask_expr.new_collection(
        ReadTFRecord(reader, (partitions,), None, (), {}, True, meta, False, divisions, "read-tfrecord")
    )
