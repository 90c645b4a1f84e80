"""Exports a schema as TensorFlow's parse spec.

Each entry is made as Python code, which also builds the objects.
"""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError, TFRecordWarning, listing, near_matches

from .encodings import ENCODINGS
from .field import Field, Fields
from .layout import Leaf, keys_of, leaves_of
from .nesting import BYTES, FLOAT, INT64, VARIABLE, counter_type, plain_type
from .record_types import EXAMPLE, SEQUENCE_EXAMPLE

_DTYPES = {INT64: "int64", FLOAT: "float32", BYTES: "string"}


def literal(value: Any) -> str:
    """Return Python source for a value, which may hold nested lists, NaN and infinities."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else ascii(value)


def parsed_leaves(schema: Fields, required: bool | Sequence[str]) -> list[tuple[Leaf, Field]]:
    """Return each leaf that TensorFlow can parse, with its field. The `required` ones are marked as such."""
    if schema.record_type not in (EXAMPLE, SEQUENCE_EXAMPLE):
        raise SchemaError(f"{schema.record_type} records are not Examples, so they have no parse spec.")
    names = (
        {required} if isinstance(required, str) else set(schema.names if required is True else required or ())
    )
    if name := min(names - set(schema.names), default=None):
        raise OptionError(
            f"required= names {name!r}, which is not a field. {near_matches(name, schema.names)}"
        )
    if maps := [leaf.column for leaf in leaves_of(schema) if leaf.is_map]:
        warnings.warn(
            f"the parse spec leaves out the map {listing(maps)}: TensorFlow parses only keys that it is "
            "told. Add a RaggedFeature for each key that you need.",
            TFRecordWarning,
            stacklevel=4,
        )
    return [
        (dataclasses.replace(leaf, required=leaf.required or leaf.column in names), schema[leaf.column])
        for leaf in leaves_of(schema)
        if not leaf.is_map
    ]


def is_dense(leaf: Leaf) -> bool:
    """Tell whether a leaf's features are always there and of one size, and so make a dense tensor."""
    is_fixed = leaf.nesting is None and (leaf.is_packed or VARIABLE not in leaf.shape)
    return leaf.required and is_fixed and not (leaf.is_untyped and not leaf.axes)


def _ragged(kind: str, inner: Sequence[int], keys: Sequence[str] = ()) -> str:
    """Return a RaggedFeature. `keys` has the key of its values, and then those of its row lengths."""
    parts = [*(f"RowLengths({key!a})" for key in keys[1:]), *map("UniformRowLength({})".format, inner)]
    partitions = ", ".join(f"tf.io.RaggedFeature.{part}" for part in parts)
    more = (f", partitions=[{partitions}]" if parts else "") + (f", value_key={keys[0]!a}" if keys else "")
    return f"tf.io.RaggedFeature(tf.{_DTYPES[kind]}{more}{', validate=True' if keys[1:] else ''})"


def ragged_entries(leaf: Leaf, key: str) -> dict[str, str]:
    """Return the entry that parses one of a leaf's keys as a ragged tensor, and one for its shapes if stored.

    In TFDS's layout, their names are the ones that TFDS uses.
    """
    if leaf.nesting is None:
        return {key: _ragged(leaf.kind, () if leaf.is_packed else leaf.shape[1:])}
    entries, cell = {}, () if leaf.is_packed or VARIABLE in leaf.cell else leaf.cell
    for suffixes, kind, inner in zip(leaf.suffixes, (leaf.kind, INT64), (cell, [len(leaf.cell)])):
        keys = [leaf.base(key) + suffix for suffix in suffixes]
        entries[keys[0].removesuffix("/ragged_flat_values")] = _ragged(kind, inner, keys if keys[1:] else ())
    return entries


def entries_of(leaf: Leaf, field: Field) -> dict[str, str]:
    """Return the source of a leaf's entries in the spec, by name."""
    dtype, shape = f"tf.{_DTYPES[leaf.kind]}", [] if leaf.is_packed else list(leaf.shape)
    if field.parse_as == "ragged":
        keys = [leaf.base(leaf.key) + suffix for suffix in leaf.suffixes[0]]
        return {name_of(leaf, field): _ragged(leaf.kind, [size for size in shape if size != VARIABLE], keys)}
    if field.parse_as == "sparse":
        return {leaf.key: f"tf.io.VarLenFeature({dtype})"}
    if field.parse_as == "padded":
        padding = "" if field.padding is None else f", default_value={literal(field.padding)}"
        step = shape if leaf.in_lists else shape[1:]
        return {leaf.key: f"tf.io.FixedLenSequenceFeature({step}, {dtype}, allow_missing=True{padding})"}
    if not is_dense(leaf):
        return ragged_entries(leaf, leaf.key)
    if leaf.in_lists:
        return {leaf.key: f"tf.io.FixedLenSequenceFeature({shape}, {dtype})"}
    default = "" if field.default is None else f", default_value={literal(wire_default(field))}"
    return {leaf.key: f"tf.io.FixedLenFeature({shape}, {dtype}{default})"}


def name_of(leaf: Leaf, field: Field) -> str:
    """Return a leaf's column name, followed by its path if it lies in a struct, as in "user/age"."""
    return field.name + leaf.base(leaf.key)[len(keys_of(field)[0]) :]


def feature_spec(schema: Fields, required: bool | Sequence[str], aliases: bool) -> Any:
    """Return the parse spec: a dict for an Example, or a (context, sequence) pair for a SequenceExample."""
    if aliases and (field := next((field for field in schema if field.aliases), None)):
        raise SchemaError(
            f"{field.name!r} has the key {field.aliases[0]!r} in older files, and a parse spec cannot "
            "follow that. Use to_parser(), or pass aliases=False if you read no such file.",
            column=field.name,
        )
    leaves = parsed_leaves(schema, required)
    import tensorflow as tf

    places: tuple[dict[str, Any], ...] = ({}, {})
    for leaf, field in leaves:  # Keys and defaults are in the code only as literals.
        places[leaf.in_lists].update(
            {name: eval(code, {"tf": tf}) for name, code in entries_of(leaf, field).items()}
        )
    return places[0] if schema.record_type == EXAMPLE else places


def wire_default(field: Field) -> Any:
    """Return the field's default as it would be stored in a record, which is the form a parse spec takes."""
    (leaf,), (values, shape) = leaves_of(field), field._default
    values = values.cast(counter_type(plain_type(values.type)))
    if leaf.encoding:
        return ENCODINGS[leaf.encoding].serialize(values, shape)
    if leaf.kind == BYTES:
        values = values.cast(pa.binary())
    else:
        values = values.cast(pa.float32() if leaf.kind == FLOAT else pa.int64(), safe=False)
    return np.array(values.to_pylist(), dtype=object).reshape(shape).tolist()
