"""Parsing a `pyarrow.compute.Expression` into a filter.

An expression has no accessors, so it is taken apart through its pickled form. That is an Arrow file whose
metadata lists the nodes in order, and whose columns hold the literals and the options of the calls. Any
call that is not known here stays an expression, which Arrow evaluates.
"""

import ctypes
import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import OptionError
from arrow_tfr_registry.nesting import is_temporal

from .syntax import Condition, Filter, Function, Logical

_LOGICAL: dict[str, Any] = {"and_kleene": "and", "or_kleene": "or", "invert": "not"}
_OPERATORS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_MIRRORED = str.maketrans("<>", "><")
_POSITION = re.compile(r"FieldPath\((\d+)")
Token = tuple[str, str]


def from_expression(expression: pc.Expression) -> Filter:
    """Parse an Arrow expression.

    One that Arrow cannot pickle, as with column positions, gives a Positional.
    """
    try:
        rebuild, (buffer,) = expression.__reduce__()
    except pa.ArrowNotImplementedError:
        return Positional((), functools.partial(_evaluate, expression), str(expression))
    constants = pa.ipc.open_file(buffer).get_batch(0)
    try:
        return _Parser(constants, rebuild).as_filter(_read_tree(_metadata_in_order(constants.schema)))
    except RecursionError:
        raise OptionError("filters= is nested too deep. Use isin() for a long list of values.") from None


def _metadata_in_order(schema: pa.Schema) -> list[Token]:
    """Return a schema's metadata with its repeated keys, which only the C data interface gives."""
    exported = (ctypes.c_void_p * 9)()  # an ArrowSchema, whose third member is the metadata
    schema._export_to_c(ctypes.addressof(exported))
    try:
        start, texts = exported[2] or 0, []
        address = start + 4
        for _ in range(2 * ctypes.c_int32.from_address(start).value):
            size = ctypes.c_int32.from_address(address).value
            texts.append(ctypes.string_at(address + 4, size).decode())
            address += 4 + size
    finally:
        pa.Schema._import_from_c(ctypes.addressof(exported))  # Importing it releases it.
    return list(zip(texts[::2], texts[1::2]))


@dataclasses.dataclass
class _Tree:
    """One node of an expression: a "call", a "literal", a "field" or a call's "options"."""

    kind: str
    value: str
    children: list["_Tree"] = dataclasses.field(default_factory=list)

    def tokens(self) -> Iterator[Token]:
        """Yield the (kind, value) pairs that serialize this node and its children."""
        yield "field_ref" if self.kind == "field" else self.kind, self.value
        for child in self.children:
            yield from child.tokens()
        if self.kind == "call":
            yield "end", self.value


def _read_tree(tokens: list[Token]) -> _Tree:
    """Build the tree of an expression from the (kind, value) pairs of its pickled form."""
    stack, rest = [_Tree("root", "")], iter(tokens)
    for kind, value in rest:
        if kind == "end":
            stack.pop()
            continue
        if kind == "nested_field_ref":
            value = "/".join(name for _, name in itertools.islice(rest, int(value)))
        node = _Tree("field" if kind.endswith("field_ref") else kind, value)
        stack[-1].children.append(node)
        if kind == "call":
            stack.append(node)
    return stack[0].children[0]


@dataclasses.dataclass
class _Parser:
    """Converts an expression's tree into a filter. `rebuild` unpickles a serialized expression."""

    constants: pa.RecordBatch
    rebuild: Callable[[pa.Buffer], pc.Expression]

    def _constant(self, node: _Tree) -> pa.Scalar:
        """Return the Arrow scalar that a literal node stands for."""
        return self.constants.column(int(node.value))[0]

    def as_filter(self, node: _Tree) -> Filter:
        """Convert a node of a pyarrow expression to a filter. What is no simple test is left to pyarrow."""
        if node.kind == "call" and node.value in _LOGICAL:
            return Logical(_LOGICAL[node.value], tuple(map(self.as_filter, self._operands(node))))
        return (self._condition(node) if node.kind == "call" else None) or self._function(node)

    @staticmethod
    def _operands(node: _Tree) -> Iterator[_Tree]:
        """Yield the operands of a logical call. A chain such as `a | b | c` gives all three."""
        waiting = node.children[::-1]
        while waiting:
            child = waiting.pop()
            if (child.kind, child.value) == ("call", node.value) and node.value != "invert":
                waiting += child.children[::-1]
            else:
                yield child

    def _condition(self, call: _Tree) -> Filter | None:
        """Convert a call that tests one column against constants. Return None for any other call."""
        match call.value, call.children:
            case name, [_Tree("field", column), _Tree("literal") as literal] if name in _OPERATORS:
                return self._comparison(column, _OPERATORS[name], literal)
            case name, [_Tree("literal") as literal, _Tree("field", column)] if name in _OPERATORS:
                return self._comparison(column, _OPERATORS[name].translate(_MIRRORED), literal)
            case "is_valid", [_Tree("field", column)]:
                return Condition(column, "not in", (None,))
            case "is_nan", [_Tree("field", column)]:
                return Logical("not", (Condition(column, "<=", math.inf),))
            case "is_null", [_Tree("field", column), options]:
                if not self._constant(options)["nan_is_null"].as_py():
                    return Condition(column, "in", (None,))
            case "is_in", [_Tree("field", column), options]:
                settings = self._constant(options)
                values = settings["value_set"].values
                if settings["null_matching_behavior"].as_py() == 0:  # A null matches a null, as in tuples.
                    return Condition(
                        column, "in", tuple(values if is_temporal(values.type) else values.to_pylist())
                    )
        return None

    def _comparison(self, column: str, operator: str, literal: _Tree) -> Condition | None:
        """Return the condition that compares a column with a literal, or None if the literal is null."""
        value = self._constant(literal)
        if not value.is_valid:
            return None
        return Condition(column, operator, value if is_temporal(value.type) else value.as_py())

    def _function(self, node: _Tree) -> Function:
        """Turn a subtree back into an expression, and return a filter that has Arrow evaluate it."""
        tokens = list(node.tokens())
        constants = self.constants.replace_schema_metadata(pa.KeyValueMetadata(tokens))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, constants.schema) as writer:
            writer.write_batch(constants)
        expression = self.rebuild(sink.getvalue())
        columns = dict.fromkeys(name for kind, name in tokens if kind == "field_ref")
        return Function(tuple(columns), functools.partial(_evaluate, expression), str(expression))


def _evaluate(expression: pc.Expression, table: pa.Table) -> pa.Array:
    """Evaluate a boolean expression for each row of a table."""
    from pyarrow import acero

    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    results = acero.Declaration("project", acero.ProjectNodeOptions([expression], [""]), [source])
    mask = results.to_table(use_threads=False).column(0).combine_chunks()
    if mask.type not in (pa.bool_(), pa.null()):
        raise pa.ArrowInvalid(f"it gives {mask.type}, not true or false")
    return mask.cast(pa.bool_())


class Positional(Function):
    """An expression such as `pc.field(0) > 1`, whose columns are known only once the source's are."""

    def named(self, schema: pa.Schema) -> Function:
        """Return the filter in which each position stands for that column of `schema`."""
        positions = {int(position) for position in _POSITION.findall(self.text)}
        used = [
            field for number, field in enumerate(schema) if number in positions or field.name in self.text
        ]
        for field in used:
            if pa.types.is_floating(field.type):  # Its literals cannot be reached to round them.
                raise OptionError(f"the filter {self.text:.200} must refer to {field.name!r} by its name.")
        evaluate = functools.partial(_evaluate_in_order, self.evaluate, schema.names)
        return Function(tuple(field.name for field in used), evaluate, self.text)


def _evaluate_in_order(
    evaluate: Callable[[pa.Table], pa.Array], names: list[str], table: pa.Table
) -> pa.Array:
    """Evaluate a positional filter with the columns in the order of `names`. Unread columns are null."""
    columns = [table[name] if name in table.schema.names else pa.nulls(len(table)) for name in names]
    return evaluate(pa.table(columns, names))


def with_names(filter_: Filter | None, schema: pa.Schema) -> Filter | None:
    """Return the filter with any positions in it replaced by the names of those columns of `schema`."""
    return filter_.named(schema) if isinstance(filter_, Positional) else filter_
