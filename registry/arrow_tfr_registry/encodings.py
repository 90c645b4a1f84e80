"""The encodings that store values as bytes. arrow_tfr's `_codec/encodings.py` converts whole columns."""

import abc
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .nesting import BYTES, FLOAT, INT64, wire_kind
from .tensor_proto import serialize_tensor


class Encoding(abc.ABC):
    """What a schema needs to know of one encoding."""

    is_packed = True  # A whole cell becomes one bytes value. Otherwise each value becomes one.
    stores_shape = False  # whether the bytes include the cell's shape

    def can_hold(self, type_: pa.DataType) -> bool:
        """Tell whether this encoding can store values of this type."""
        return wire_kind(type_) in (INT64, FLOAT) and not pa.types.is_decimal(type_)

    @abc.abstractmethod
    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        """Return one cell as TensorFlow's parser would give it, for use as a default in a parse spec."""


class _Raw(Encoding):
    """Stores a cell as the little-endian bytes of its numbers."""

    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        return values.to_numpy(zero_copy_only=False).tobytes()


class _Zlib(_Raw):
    """Stores a cell as its raw bytes, compressed with zlib."""

    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        return zlib.compress(super().serialize(values, shape))


class _Tensor(Encoding):
    """Stores a cell as a serialized TensorProto."""

    stores_shape = True

    def can_hold(self, type_: pa.DataType) -> bool:
        return wire_kind(type_) == BYTES or super().can_hold(type_)

    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        return serialize_tensor(values, shape)


class _Text(Encoding):
    """Stores each decimal value as text."""

    is_packed = False

    def can_hold(self, type_: pa.DataType) -> bool:
        return pa.types.is_decimal(type_)

    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        return (
            np.array(values.cast(pa.string()).cast(pa.binary()).to_pylist(), object).reshape(shape).tolist()
        )


ENCODINGS: dict[str, Encoding] = {"raw": _Raw(), "zlib": _Zlib(), "tensor": _Tensor(), "text": _Text()}
# "exact" picks "raw" or "text" by the type, and "ragged" changes a column's keys but not its values.
ENCODING_NAMES = (*(name for name in ENCODINGS if name != "text"), "exact", "ragged")
