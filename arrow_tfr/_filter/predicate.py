"""The predicate: a filter that is bound to a schema. Every reader, view, engine and delete uses it."""

import dataclasses
import enum
import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError, near_matches
from arrow_tfr_registry.type_text import format_type

from .expressions import from_expression
from .literals import domain_of, is_missing
from .nodes import And, Bounds, Node, Not, Opaque, Unbound, any_of
from .syntax import Condition, Filter, Logical, from_tuples


class Match(enum.IntEnum):
    """How many rows of a file or block pass a predicate. SOME also means that it is not known."""

    NONE = 0
    SOME = 1
    ALL = 2


def parse_filter(filters: Any) -> Filter | None:
    """Parse the `filters=` option, which holds tuples as for `read_parquet`, or an Arrow expression."""
    if filters is None or (isinstance(filters, list) and not filters):
        return None
    return from_expression(filters) if isinstance(filters, pc.Expression) else from_tuples(filters)


def path_to(name: str, types: Mapping[str, pa.DataType]) -> tuple[tuple[str, ...], pa.DataType] | None:
    """Find a column, a struct's child or a map's entry by its name, such as "meta/ok".

    Return the names that lead to it and its type, or None if there is no such thing.
    """
    if name in types:
        return (name,), types[name]
    for cut in (index for index, character in enumerate(name) if character == "/"):
        parent, rest, type_ = name[:cut], name[cut + 1 :], types.get(name[:cut])
        if isinstance(type_, pa.MapType):
            return (parent, rest), type_.item_type
        if isinstance(type_, pa.StructType) and (found := path_to(rest, {f.name: f.type for f in type_})):
            return (parent, *found[0]), found[1]
    return None


@dataclasses.dataclass(frozen=True, eq=False)
class Predicate:
    """A filter whose literals have the types of their columns."""

    filter: Filter
    root: Node
    paths: Mapping[str, tuple[str, ...]]  # for each name that it tests, the column and then any children

    @classmethod
    def bind(
        cls,
        filter_: Filter,
        types: Mapping[str, pa.DataType],
        rounded: Collection[str] = (),
        *,
        partial: bool = False,
    ) -> "Predicate":
        """Bind a filter to the types of some columns.

        Args:
            filter_: The filter.
            types: The type of each column.
            rounded: The names of the doubles that were stored as float32. Their literals are rounded too.
            partial: Allow columns that `types` lacks. The result can then classify, but cannot test rows.

        Raises:
            SchemaError: If a column does not exist, or a literal cannot be compared with its column.
        """
        found = {name: path for name in filter_.columns if (path := path_to(name, types))}
        for name in filter_.columns:
            if name not in found and not partial:
                raise SchemaError(f"there is no column {name!r}. {near_matches(name, types)}", column=name)
        root = _bind(filter_, {name: type_ for name, (_, type_) in found.items()}, rounded)
        return cls(filter_, root, {name: path for name, (path, _) in found.items()})

    @property
    def columns(self) -> list[str]:
        """The whole columns that `mask` needs."""
        return list(dict.fromkeys(path[0] for path in self.paths.values()))

    def mask(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        """Return whether each row passes, with no nulls."""

        def values(name: str) -> pa.Array:
            if name not in self.paths:  # A constant test needs only the number of rows.
                return pa.nulls(rows)
            column, *children = self.paths[name]
            return functools.reduce(_child, children, columns[column])

        return self.root.mask(values).fill_null(False)

    def classify(self, bounds: Mapping[str, Bounds], count: int) -> np.ndarray:
        """Return a Match for each of `count` files or blocks, given the bounds of some of their columns."""
        true, false, null = (np.broadcast_to(flags, count) for flags in self.root.possible_results(bounds))
        return np.where(true, np.where(false | null, Match.SOME, Match.ALL), Match.NONE)


def _child(array: pa.Array, name: str) -> pa.Array:
    """Return a struct's child, or the values of a map's entry, by name."""
    if pa.types.is_map(array.type):
        return pc.map_lookup(array, pa.scalar(name, array.type.key_type), "last")
    return pc.struct_field(array, [array.type.get_field_index(name)])


def _bind(test: Filter, types: Mapping[str, pa.DataType], rounded: Collection[str]) -> Node:
    """Convert a filter into a tree of nodes. A test of a column that `types` lacks becomes Unbound."""
    if isinstance(test, Logical):
        operands = tuple(_bind(operand, types, rounded) for operand in test.operands)
        if test.operator == "not":
            return Not(operands[0])
        if len(operands) == 1:
            return operands[0]
        return And(operands) if test.operator == "and" else any_of(operands)
    if not all(name in types for name in test.columns):
        return Unbound()
    if isinstance(test, Condition):
        return _bind_condition(test, types[test.column], test.column in rounded)
    node = Opaque(test.columns or ("",), test.evaluate)
    try:
        node.mask(lambda name: pa.nulls(0, types.get(name, pa.null())))
    except pa.ArrowException as error:
        raise SchemaError(f"the filter {test.text:.200} does not fit the columns: {error!s:.300}.") from None
    return node


def _bind_condition(test: Condition, type_: pa.DataType, is_rounded: bool) -> Node:
    """Convert one condition into a node, or raise SchemaError if its literal does not fit the column."""
    column, operator = test.column, test.operator
    try:
        if operator in ("in", "not in"):
            values = [value for value in test.value if not is_missing(value)]
            domain = domain_of(type_ if values else pa.null(), is_rounded)  # A list can be null too.
            node = domain.is_in(column, values, if_null=len(values) < len(test.value))
        elif operator in ("==", "=", "!="):
            node = domain_of(type_, is_rounded).is_in(column, [test.value], if_null=None)
        else:
            return domain_of(type_, is_rounded).compare(column, operator, test.value)
    except (TypeError, ValueError, OverflowError) as error:
        raise SchemaError(
            f"filters= compares {column!r}, which is {format_type(type_)}, with {test.value!r:.100}: "
            f"{error}.",
            column=column,
        ) from None
    return Not(node) if operator in ("!=", "not in") else node
