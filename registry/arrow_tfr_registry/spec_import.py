"""Importing TensorFlow's parse spec. Its entries are recognized by their class names and attributes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError

from .field import Field
from .nesting import VARIABLE, shaped

_TYPES = {"int64": pa.int64(), "float32": pa.float32(), "string": pa.binary()}


def fields_of_spec(spec: Mapping[str, Any], *, in_lists: bool) -> Iterator[Field]:
    """Yield a field for each entry of a spec, which describes feature lists if `in_lists` is set."""
    if not isinstance(spec, Mapping):
        raise SchemaError(f"a parse spec is a dict of tf.io features, not {type(spec).__name__}.")
    for name, entry in spec.items():
        try:
            yield _field(name, entry, in_lists)
        except (ValueError, TypeError) as error:
            raise SchemaError(
                f"the spec's {name!r} has no equivalent in a schema: {error}.", column=name
            ) from None


def _field(name: str, entry: Any, in_lists: bool) -> Field:
    """Convert one entry of a parse spec to a field. Raise ValueError if it has no equivalent."""
    kind = type(entry).__name__
    if kind not in ("FixedLenFeature", "VarLenFeature", "RaggedFeature", "FixedLenSequenceFeature"):
        raise ValueError(f"it is a {kind}")
    element = _TYPES.get(getattr(entry.dtype, "name", entry.dtype))
    if element is None:
        raise ValueError(f"records hold no {entry.dtype}")
    steps = [VARIABLE] * in_lists
    if kind == "VarLenFeature":
        return Field(name, shaped(element, [*steps, VARIABLE]), parse_as="sparse")
    if kind == "RaggedFeature":
        return _ragged_field(name, entry, element, steps)
    shape = [entry.shape] if isinstance(entry.shape, int) else list(map(int, entry.shape))
    default = None if entry.default_value is None else _plain(entry.default_value)
    if kind == "FixedLenSequenceFeature":
        type_ = pa.list_(shaped(element, shape))
        if in_lists and not entry.allow_missing:
            return Field(name, type_, False, sequence=True)
        padding = default.item() if default is not None else None
        padding = padding.decode() if isinstance(padding, bytes) else padding
        return Field(name, type_, sequence=in_lists, parse_as="padded", padding=padding or None)
    if in_lists or min(shape, default=0) < 0:
        raise ValueError("a FixedLenFeature has a fixed shape, and cannot be a feature list")
    return Field(
        name,
        shaped(element, shape),
        False,
        default=None if default is None else default.reshape(shape).tolist(),
    )


def _plain(value: Any) -> np.ndarray:
    """Return a default, which may be a tensor, as an array of Python numbers or bytes."""
    cells = np.array(value.numpy() if hasattr(value, "numpy") else value, object)
    items = [item.item() if isinstance(item, np.generic) else item for item in cells.ravel()]
    return np.array([item.encode() if isinstance(item, str) else item for item in items], object)


def _ragged_field(name: str, entry: Any, element: pa.DataType, steps: list[int]) -> Field:
    """Convert a `RaggedFeature` to a field. Raise ValueError if its partitions have no equivalent."""
    lengths = [part.key for part in entry.partitions if type(part).__name__ == "RowLengths"]
    sizes = [getattr(part, "length", None) for part in entry.partitions[len(lengths) :]]
    key, type_ = (
        entry.value_key or name,
        shaped(element, [*steps, VARIABLE, *[VARIABLE] * len(lengths), *filter(None, sizes)]),
    )
    base = key.removesuffix("/ragged_flat_values")
    if None in sizes or (
        lengths
        and (base == key or lengths != [f"{base}/ragged_row_lengths_{n}" for n in range(len(lengths))])
    ):
        raise ValueError(
            "its partitions can be only UniformRowLength, after any RowLengths with the keys that TFDS "
            "uses. Declare each of its keys as a RaggedFeature with no partitions"
        )
    key = base if lengths else key
    return Field(
        name,
        type_,
        key=key,
        sequence=bool(steps),
        encoding="ragged" if lengths else None,
        parse_as="ragged" if key != name else None,
    )
