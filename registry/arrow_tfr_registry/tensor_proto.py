"""The "tensor" encoding: a TensorProto, as `tf.io.serialize_tensor` writes it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .nesting import BYTES, wire_kind

# For each NumPy dtype: TensorFlow's number for it, and the field that may hold its values one by one.
_DTYPES = {
    "float32": (1, "float_val"),
    "float64": (2, "double_val"),
    "int32": (3, "int_val"),
    "uint8": (4, "int_val"),
    "int16": (5, "int_val"),
    "int8": (6, "int_val"),
    "string": (7, "string_val"),
    "int64": (9, "int64_val"),
    "bool": (10, "bool_val"),
    "uint16": (17, "int_val"),
    "float16": (19, "half_val"),
    "uint32": (22, "uint32_val"),
    "uint64": (23, "uint64_val"),
}
# The number and protobuf type of each of those fields.
_FIELDS = {
    "float_val": (5, "FLOAT"),
    "double_val": (6, "DOUBLE"),
    "int_val": (7, "INT32"),
    "string_val": (8, "BYTES"),
    "int64_val": (10, "INT64"),
    "bool_val": (11, "BOOL"),
    "half_val": (13, "INT32"),
    "uint32_val": (16, "UINT32"),
    "uint64_val": (17, "UINT64"),
}
# A TensorProto with too few values is filled up with its last one, so a few bytes could claim a tensor of
# any size. This is the largest number of values that is filled up to.
MAX_FILLED = 1 << 24


@functools.cache
def _message_class() -> Any:
    """Build a protobuf class with the fields of TensorProto that we use, so TensorFlow is not needed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tensor.proto", syntax="proto3")
    file.message_type.add(name="Axis").field.add(name="size", number=1, type=field.TYPE_INT64)
    file.message_type.add(name="Shape").field.add(
        name="dim", number=2, type_name="Axis", label=field.LABEL_REPEATED
    )
    tensor = file.message_type.add(name="Tensor").field
    tensor.add(name="dtype", number=1, type=field.TYPE_INT32)
    tensor.add(name="shape", number=2, type_name="Shape")
    tensor.add(name="content", number=4, type=field.TYPE_BYTES)
    for name, (number, type_) in _FIELDS.items():
        tensor.add(name=name, number=number, type=getattr(field, f"TYPE_{type_}"), label=field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Tensor"))


def _dtype_name(type_: pa.DataType) -> str:
    """Return the name of the TensorFlow dtype for an Arrow type."""
    return "string" if wire_kind(type_) == BYTES else np.dtype(type_.to_pandas_dtype()).name


def dtype_number(type_: pa.DataType) -> int:
    """Return TensorFlow's DataType number for an Arrow type."""
    return _DTYPES[_dtype_name(type_)][0]


def serialize_tensor(values: pa.Array, shape: Sequence[int]) -> bytes:
    """Serialize flat numbers, bools, strings or bytes as a TensorProto of this shape."""
    name = _dtype_name(values.type)
    tensor = _message_class()(dtype=_DTYPES[name][0], shape={"dim": [{"size": size} for size in shape]})
    if name == "string":
        tensor.string_val.extend(values.cast(pa.large_binary()).to_pylist())
    else:
        tensor.content = values.to_numpy(zero_copy_only=False).tobytes()
    return tensor.SerializeToString()


def parse_tensor(data: bytes, type_: pa.DataType) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the flat values and the shape of a serialized TensorProto.

    Raises ValueError, with the reason, if `data` is not a valid tensor of `type_`.
    """
    from google.protobuf.message import DecodeError

    try:
        tensor = _message_class().FromString(data)
    except DecodeError:
        raise ValueError("is not a serialized tensor") from None
    name = _dtype_name(type_)
    number, field = _DTYPES[name]
    if tensor.dtype != number:
        found = next(
            (other for other, (n, _) in _DTYPES.items() if n == tensor.dtype), f"dtype {tensor.dtype}"
        )
        raise ValueError(f"is a tensor of {found}, not of {name}")
    shape = tuple(axis.size for axis in tensor.shape.dim)
    size = math.prod(shape)
    dtype = np.dtype(object if name == "string" else name)
    if tensor.content and name != "string" and len(tensor.content) % dtype.itemsize == 0:
        values = np.frombuffer(tensor.content, dtype)
    else:
        listed = np.array(list(getattr(tensor, field)), np.int32 if _FIELDS[field][1] == "INT32" else dtype)
        values = listed.astype(np.uint16).view(dtype) if name == "float16" else listed.astype(dtype)
        if len(values) < size <= MAX_FILLED and not tensor.content:
            last = values[-1:] if len(values) else np.array([b"" if name == "string" else 0], dtype)
            values = np.concatenate([values, np.repeat(last, size - len(values))])
    if (
        len(values) != size
        or min(shape, default=0) < 0
        or math.prod(filter(None, shape)) > max(size, MAX_FILLED)
    ):
        raise ValueError(f"is a tensor of shape {shape} with {len(values)} values")
    return values, shape
