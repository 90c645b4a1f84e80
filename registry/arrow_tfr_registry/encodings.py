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
    stores_shape = False

    def can_hold(self, type_: pa.DataType) -> bool:
        return wire_kind(type_) in (INT64, FLOAT) and not pa.types.is_decimal(type_)

    @abc.abstractmethod
    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        """Return one cell as TensorFlow's parser gives it, which a default in a parse spec needs."""


class _Raw(Encoding):
    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        return values.to_numpy(zero_copy_only=False).tobytes()


class _Zlib(_Raw):
    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        return zlib.compress(super().serialize(values, shape))


class _Tensor(Encoding):
    stores_shape = True

    def can_hold(self, type_: pa.DataType) -> bool:
        return wire_kind(type_) == BYTES or super().can_hold(type_)

    def serialize(self, values: pa.Array, shape: Sequence[int]) -> Any:
        return serialize_tensor(values, shape)


class _Text(Encoding):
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
