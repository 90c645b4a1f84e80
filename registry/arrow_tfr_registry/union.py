"""Merges several schemas into one that reads the files of them all."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import IncompatibleSchemaError

from .compatibility import Strictness, problems_reading, widens
from .field import Field
from .layout import keys_of, leaves_of
from .nesting import VARIABLE, axes_of, is_variable_list, plain_type, shaped
from .record_types import EXAMPLE
from .schema import Schema
from .type_text import format_type


def union(schemas: Iterable[Schema]) -> Schema:
    """Return the narrowest schema that reads data written under any of these, which are ordered oldest first.

    Raises IncompatibleSchemaError if there is none.
    """
    distinct = list(dict.fromkeys(schemas))
    merged = merge(distinct)
    if len(distinct) > 1:
        problems = [
            problem for schema in distinct for problem in problems_reading(merged, schema, Strictness.READ)
        ]
        if problems:
            raise _conflict_error(problems)
    return merged


def merge(schemas: list[Schema], *, cast: bool = False) -> Schema:
    """Return a schema with the fields of all these schemas, each in a type that holds all its values.

    Pass `cast` for parts of one frame, whose values will be cast to the result. Integers then merge with
    floats, but scalars no longer merge with lists.
    """
    return functools.reduce(functools.partial(_merge_two, cast=cast), schemas)


def _merge_two(first: Schema, second: Schema, cast: bool) -> Schema:
    """Merge two schemas, matching fields by name and then by key. Unmatched fields become optional."""
    if first == second:
        return first
    by_key = {key: field for field in first for key in _keys(field)}
    pairs: dict[str, Field] = {}
    added = []
    for field in second:
        known = (by_key[key] for key in _keys(field) if key in by_key)
        match = first[field.name] if field.name in first else next(known, None)
        if match is None or match.name in pairs:
            added.append(_optional(field))
        else:
            pairs[match.name] = _merge_fields(match, field, cast)
    fields = [pairs.get(field.name) or _optional(field) for field in first]
    record_type = second.record_type if first.record_type == EXAMPLE else first.record_type
    return Schema(fields + added, record_type=record_type)


def new_names(merged: Schema, part: Schema) -> dict[str, str]:
    """Return the name that a union has for each field of one of its parts that it calls differently."""
    renamed = [field for field in part if field.name not in merged]
    by_key = {key: field.name for field in merged for key in _keys(field)} if renamed else {}
    return {field.name: by_key[key] for field in renamed for key in _keys(field) if key in by_key}


def _keys(field: Field) -> list[tuple[str, bool]]:
    """Return the field's key and aliases, each paired with whether it names a feature list."""
    return [] if field.dynamic else [(key, field.sequence) for key in keys_of(field)]


def _optional(field: Field) -> Field:
    """Return the field in a form that a record may lack: nullable, unless it has a default."""
    return field if field.nullable or field.default is not None else dataclasses.replace(field, nullable=True)


def _merge_fields(a: Field, b: Field, cast: bool) -> Field:
    """Merge two versions of one field. Raise if their types or defaults conflict."""
    type_ = common_type(a.type, b.type, cast=cast)
    optional = [field for field in (a, b) if field.default is not None or field.nullable]
    # The wider field's default is the one that has the common type.
    defaults = [field.default for field in sorted(optional, key=lambda field: field.type != type_)]
    if type_ is None:
        raise _conflict_error(
            [f"{a.name!r} is {format_type(a.type)} in some and {format_type(b.type)} in others"], a.name
        )
    if len({field._default_values for field in optional}) > 1:
        raise _conflict_error(
            [f"{a.name!r} has the default {defaults[0]} in some and {defaults[1]} in others"], a.name
        )
    # A field that has the other's key as an alias has the newer name. An untyped field says nothing about
    # the layout, so the other's settings are kept.
    newer = a if set(_keys(a)) > set(_keys(b)) or all(leaf.is_untyped for leaf in leaves_of(b)) else b
    own = {key for key, _ in _keys(newer)[:1]}
    # Rules and the TFDS description were stated for one type, so they are dropped if the type changes.
    cleared: dict[str, Any] = (
        {} if type_ == newer.type else dict.fromkeys(("range", "values", "length", "tfds"))
    )
    return dataclasses.replace(
        newer,
        type=type_,
        labels=max((a.labels, b.labels), key=lambda labels: len(str(labels or ""))),
        **cleared,
        nullable=a.nullable or b.nullable,
        default=defaults[0] if defaults else None,
        aliases=[key for key in dict.fromkeys(key for key, _ in _keys(a) + _keys(b)) if key not in own],
    )


def common_type(a: pa.DataType, b: pa.DataType, *, cast: bool = False) -> pa.DataType | None:
    """Return a type that holds the values of both types, or None. `cast` is as in `merge`."""
    common = functools.partial(common_type, cast=cast)
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        children = {child.name: child.type for child in a}
        children |= {child.name: common(children.get(child.name, pa.null()), child.type) for child in b}
        return None if any(child is None for child in children.values()) else pa.struct(children)
    if pa.types.is_map(a) or pa.types.is_map(b):
        item = pa.null()
        for type_ in (a, b):
            if not (pa.types.is_map(type_) or pa.types.is_struct(type_)):
                return None
            members = [type_.item_field] if pa.types.is_map(type_) else list(type_)
            for child in members:
                if (item := common(item, child.type)) is None:
                    return None
        return pa.map_(pa.string(), item)

    (axes_a, inner_a), (axes_b, inner_b) = axes_of(a), axes_of(b)
    if not axes_a and not axes_b:
        return _common_scalar_type(a, b, cast)
    if is_variable_list(a) and is_variable_list(b):
        item = common(a.value_type, b.value_type)
        return None if item is None else pa.list_(item)
    inner = common(inner_a, inner_b)
    shorter, longer = sorted([axes_a, axes_b], key=len)
    if inner is None:
        return None
    if len(shorter) == len(longer):
        return shaped(inner, [x if x == y else VARIABLE for x, y in zip(shorter, longer)])
    widened = not shorter and longer == (VARIABLE,) and not cast
    if widened or (shorter == (VARIABLE,) and pa.null() in (inner_a, inner_b)):
        return shaped(inner, (VARIABLE, *longer[1:]))
    return None


def _common_scalar_type(a: pa.DataType, b: pa.DataType, cast: bool) -> pa.DataType | None:
    """Return the common type of two scalar types, or None."""
    if pa.types.is_dictionary(a) and pa.types.is_dictionary(b):
        value = common_type(a.value_type, b.value_type)
        return None if value is None else pa.dictionary(pa.int32(), value, a.ordered and b.ordered)
    a, b = plain_type(a), plain_type(b)
    for candidate in (a, b, pa.int64(), pa.binary()):
        if widens(a, candidate) and widens(b, candidate):
            return candidate
    if not cast:
        return None
    if all(pa.types.is_integer(type_) for type_ in (a, b)):
        return pa.uint64()
    if all(pa.types.is_integer(type_) or pa.types.is_floating(type_) for type_ in (a, b)):
        return pa.float64()
    if all(pa.types.is_decimal(t) for t in (a, b)) or (
        a.id == b.id and getattr(a, "tz", 0) == getattr(b, "tz", 0)
    ):
        schemas = [pa.schema({"": type_}) for type_ in (a, b)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def _conflict_error(problems: list[str], column: str | None = None) -> IncompatibleSchemaError:
    """Return the error for schemas that cannot be merged."""
    return IncompatibleSchemaError(
        "the parts of this data have schemas that do not fit together. Read them apart, or leave the "
        "column out with columns=; when writing, state one type with types=.",
        problems=list(dict.fromkeys(problems)),
        column=column,
    )
