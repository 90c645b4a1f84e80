"""Exports a schema as TensorFlow's parse spec, either as objects or as Python code that builds them."""

import dataclasses
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError, TFRecordWarning, listing, near_matches

from .encodings import ENCODINGS
from .field import Field, Fields
from .layout import Leaf, leaves_of
from .nesting import BYTES, FLOAT, INT64, VARIABLE, counter_type, plain_type
from .record_types import EXAMPLE, has_features

_DTYPES = {INT64: "int64", FLOAT: "float32", BYTES: "string"}


@dataclasses.dataclass(frozen=True)
class _Feature:
    """One entry of a parse spec, described without importing TensorFlow."""

    class_name: str
    dtype: str
    shape: list[int]  # for a RaggedFeature, the fixed inner axes
    default: Any = None
    keys: Sequence[str] = ()  # for a RaggedFeature, the key of its values and then those of its row lengths

    def build(self, tf: Any) -> Any:
        """Return the `tf.io` object for this entry. `tf` is the TensorFlow module."""
        dtype = getattr(tf, self.dtype)
        if self.class_name == "RaggedFeature":
            partitions = [tf.io.RaggedFeature.UniformRowLength(size) for size in self.shape]
            lengths = list(map(tf.io.RaggedFeature.RowLengths, self.keys[1:]))
            return tf.io.RaggedFeature(
                dtype, *self.keys[:1], partitions=lengths + partitions, validate=bool(lengths)
            )
        if self.class_name == "FixedLenFeature":
            return tf.io.FixedLenFeature(self.shape, dtype, default_value=self.default)
        return tf.io.FixedLenSequenceFeature(self.shape, dtype)

    def code(self) -> str:
        """Return the Python expression that builds this entry."""
        if self.class_name == "RaggedFeature":
            parts = [
                *(f"RowLengths({key!a})" for key in self.keys[1:]),
                *map("UniformRowLength({})".format, self.shape),
            ]
            partitions = ", ".join(f"tf.io.RaggedFeature.{part}" for part in parts)
            more = f", value_key={self.keys[0]!a}, validate=True" if self.keys else ""
            if partitions:
                more = f", partitions=[{partitions}]{more}"
            return f"tf.io.RaggedFeature(tf.{self.dtype}{more})"
        default = "" if self.default is None else f", default_value={_literal(self.default)}"
        return f"tf.io.{self.class_name}({self.shape}, tf.{self.dtype}{default})"


def _literal(value: Any) -> str:
    """Return Python source for a value, which may hold nested lists, NaN and infinities."""
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else ascii(value)


def _features(schema: Fields, required: bool | Sequence[str]) -> tuple[dict[str, _Feature], ...]:
    """Return the spec's entries by key, in one dict for the context and one for the feature lists."""
    if not has_features(schema.record_type):
        raise SchemaError(f"{schema.record_type} records are not Examples, so they have no parse spec.")
    names: Sequence[str]
    if isinstance(required, str):
        names = [required]
    elif required is True:
        names = schema.names
    else:
        names = required or []
    for name in names:
        if name not in schema:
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
    places: tuple[dict[str, _Feature], ...] = ({}, {})
    present = set(names)
    for leaf in leaves_of(schema):
        if leaf.nesting is not None:
            places[0].update(_nested_features(leaf))
        elif not leaf.is_map:
            places[leaf.in_lists][leaf.key] = _feature(leaf, schema[leaf.column], leaf.column in present)
    return places


def _nested_features(leaf: Leaf) -> Iterator[tuple[str, _Feature]]:
    """Yield the name and entry for a leaf in TFDS's layout, and for its shapes if those are stored.

    The names are the ones that TFDS uses.
    """
    cell = [] if leaf.is_packed or VARIABLE in leaf.cell else list(leaf.cell)
    for suffixes, dtype, shape in zip(leaf.suffixes, (_DTYPES[leaf.kind], "int64"), (cell, [len(leaf.cell)])):
        keys = [leaf.base(leaf.key) + suffix for suffix in suffixes]
        yield (
            keys[0].removesuffix("/ragged_flat_values"),
            _Feature("RaggedFeature", dtype, shape, keys=keys if keys[1:] else ()),
        )


def _feature(leaf: Leaf, field: Field, present: bool) -> _Feature:
    """Return the entry for an ordinary leaf. With `present`, a nullable leaf is treated as required."""
    shape = [] if leaf.is_packed else list(leaf.shape)
    dtype = _DTYPES[leaf.kind]
    if VARIABLE in shape or not (leaf.required or present) or (leaf.is_untyped and not leaf.axes):
        return _Feature("RaggedFeature", dtype, shape[1:])
    if leaf.in_lists:
        return _Feature("FixedLenSequenceFeature", dtype, shape)
    return _Feature("FixedLenFeature", dtype, shape, None if field.default is None else _wire_default(field))


def _wire_default(field: Field) -> Any:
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


def feature_spec(schema: Fields, required: bool | Sequence[str]) -> Any:
    """Return the parse spec: a dict for an Example, or a (context, sequence) pair for a SequenceExample."""
    places = _features(schema, required)
    import tensorflow as tf

    context, lists = ({key: feature.build(tf) for key, feature in place.items()} for place in places)
    return context if schema.record_type == EXAMPLE else (context, lists)


def parsing_code(schema: Fields, required: bool | Sequence[str] = False) -> str:
    """Return the source of a Python module that has the parse spec and a `parse(batch)` function.

    Keys appear in it only as string literals, so a key cannot inject code.
    """
    context, lists = (
        "{\n" + "".join(f"    {key!a}: {feature.code()},\n" for key, feature in place.items()) + "}"
        for place in _features(schema, required)
    )
    if schema.record_type == EXAMPLE:
        specs, call = f"FEATURES = {context}", "tf.io.parse_example(batch, FEATURES)"
    else:
        specs = f"CONTEXT = {context}\nSEQUENCE = {lists}"
        call = "tf.io.parse_sequence_example(batch, CONTEXT, SEQUENCE)[:2]"
    return (
        f"import tensorflow as tf\n\n{specs}\n\n\ndef parse(batch):\n"
        f'    """Use as tf.data.TFRecordDataset(files).batch(256).map(parse)."""\n    return {call}\n'
    )
