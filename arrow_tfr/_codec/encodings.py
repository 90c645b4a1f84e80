"""The "raw" and "tensor" encodings: a whole cell as one bytes value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.layout import Leaf
from arrow_tfr_registry.nesting import BYTES, VARIABLE, counter_type, plain_type, wire_kind
from arrow_tfr_registry.tensor_proto import parse_tensor, serialize_tensor

from .casts import from_wire
from .levels import (
    Level,
    Misfit,
    bitmap_of,
    collapse,
    first_true,
    flat_view,
    mask_of,
    reshape,
    singletons,
    spread,
)


def pack(leaf: Leaf, levels: list[Level], values: pa.Array) -> pa.Array:
    """A bytes value, or null, for each cell."""
    if levels:
        cells = collapse(levels)
    else:
        cells, values = singletons(values)
    values = values.view(counter_type(values.type))
    if leaf.encoding == "tensor":
        tensors = [
            serialize_tensor(values[cells.offsets[i] : cells.offsets[i + 1]], _shape(i, levels, leaf.shape))
            for i in np.flatnonzero(cells.present).tolist()
        ]
        return spread(pa.array(tensors, pa.large_binary()), cells.mask)
    flat = values.to_numpy(zero_copy_only=False)
    buffers = [bitmap_of(cells.mask), pa.py_buffer(cells.offsets * flat.itemsize), pa.py_buffer(flat)]
    return pa.Array.from_buffers(pa.large_binary(), len(cells), buffers)


def _shape(cell: int, levels: list[Level], declared: Sequence[int]) -> list[int]:
    shape = []
    start, end = cell, cell + 1
    for level, size in zip(levels, declared):
        sizes = np.unique(np.diff(level.offsets[start : end + 1]))
        if len(sizes) > 1:
            raise Misfit(cell, "has rows of different lengths", "a tensor", "Pad them, or drop the encoding.")
        shape.append(int(sizes[0]) if len(sizes) else max(size, 0))
        start, end = level.offsets[start], level.offsets[end]
    return shape


def unpack(leaf: Leaf, blobs: pa.Array) -> tuple[list[Level], pa.Array]:
    """The inverse of pack, with the values in the leaf's plain type."""
    type_ = plain_type(leaf.value_type)
    stored = counter_type(type_)
    blobs = from_wire(blobs, pa.binary())
    levels, values = (_tensors if leaf.encoding == "tensor" else _raw)(blobs, stored, leaf.shape)
    try:
        values = from_wire(values, type_) if wire_kind(type_) == BYTES else values.view(type_)
    except Misfit as misfit:
        raise misfit.under(levels or [singletons(blobs)[0]]) from None
    return levels, values if levels else spread(values, mask_of(blobs))


def _raw(blobs: pa.Array, type_: pa.DataType, shape: tuple[int, ...]) -> tuple[list[Level], pa.Array]:
    dtype = np.dtype(type_.to_pandas_dtype())
    offsets = flat_view(blobs, np.int32, 1).astype(np.int64)
    sizes = np.diff(offsets)
    if (bad := first_true(sizes % dtype.itemsize != 0)) is not None:
        raise Misfit(bad, f"has {sizes[bad]} bytes", f"raw {dtype} values of {dtype.itemsize} bytes each")
    cells = Level((offsets - offsets[0]) // dtype.itemsize, mask_of(blobs))
    levels = reshape(cells, shape or (1,))
    data = np.frombuffer(blobs.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    if dtype.kind == "b" and (bad := first_true(data > 1)) is not None:
        raise Misfit(bad, f"holds the byte {data[bad]}", "raw bools").under([cells])
    return levels if shape else [], pa.array(np.require(data.view(dtype), requirements="A"))


def _tensors(blobs: pa.Array, type_: pa.DataType, shape: tuple[int, ...]) -> tuple[list[Level], pa.Array]:
    parts = []
    shapes = np.zeros((len(blobs), len(shape)), np.int64)
    for i, blob in enumerate(blobs.to_pylist()):
        if blob is None:
            continue
        try:
            values, found = parse_tensor(blob, type_)
        except ValueError as error:
            raise Misfit(i, str(error), "the tensor encoding of its type") from None
        if len(found) != len(shape) or any(size not in (VARIABLE, n) for size, n in zip(shape, found)):
            raise Misfit(i, f"is a tensor of shape {found}", f"shape {shape}")
        parts.append(values)
        shapes[i] = found
    levels = []
    repeats = np.ones(len(blobs), np.int64)
    for axis in range(len(shape)):
        levels.append(Level.of_lengths(np.repeat(shapes[:, axis], repeats), None if axis else mask_of(blobs)))
        repeats *= shapes[:, axis]
    stored = pa.binary() if wire_kind(type_) == BYTES else type_
    return levels, pa.array(np.concatenate(parts) if parts else [], stored)
