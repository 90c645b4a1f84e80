"""Converting columns to and from the packed encodings, which store each cell as one bytes value."""

import abc
import math
import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.layout import Leaf
from arrow_tfr_registry.nesting import BYTES, VARIABLE, counter_type, plain_type, wire_kind
from arrow_tfr_registry.tensor_proto import dtype_number, parse_tensor, serialize_tensor

from .._wire import tensors
from .casts import from_wire
from .levels import (
    Level,
    Mismatch,
    as_one_item_lists,
    bitmap_of,
    collapse,
    first_true,
    flat_view,
    mask_of,
    reshape,
    spread,
)


class Packer(abc.ABC):
    """The conversions of one packed encoding. A cell is a row's value or, in a feature list, a step's."""

    @abc.abstractmethod
    def pack(self, leaf: Leaf, cells: Level, levels: list[Level], values: pa.Array) -> pa.Array:
        """Return a bytes value or a null for each cell. `cells` leads from the cells to the values."""

    @abc.abstractmethod
    def unpack(
        self, leaf: Leaf, blobs: pa.Array, stored: pa.DataType, max_size: int, shapes: np.ndarray | None
    ) -> tuple[list[Level], pa.Array]:
        """Return the axes of the cells, and their flat values in the type `stored`."""


class _Raw(Packer):
    """Stores a cell as the bytes of its values, end to end."""

    def pack(self, leaf: Leaf, cells: Level, levels: list[Level], values: pa.Array) -> pa.Array:
        flat = values.to_numpy(zero_copy_only=False)
        if leaf.is_halved:
            if (bad := first_true(flat.view(np.uint32) & 0xFFFF != 0)) is not None:
                raise Mismatch(bad, f"holds {flat[bad]}", "values that bfloat16 holds exactly").under([cells])
            flat = (flat.view(np.uint32) >> 16).astype(np.uint16)
        buffers = [bitmap_of(cells.mask), pa.py_buffer(cells.offsets * flat.itemsize), pa.py_buffer(flat)]
        return pa.Array.from_buffers(pa.large_binary(), len(cells), buffers)

    def unpack(
        self, leaf: Leaf, blobs: pa.Array, stored: pa.DataType, max_size: int, shapes: np.ndarray | None
    ) -> tuple[list[Level], pa.Array]:
        levels, values = _unpack_raw(blobs, stored, leaf.cell, shapes)
        if leaf.is_halved:
            values = pa.array(values.to_numpy().astype(np.uint32) << 16)
        return levels, values


class _Zlib(_Raw):
    """Stores a cell as its raw bytes, compressed with zlib."""

    def pack(self, leaf: Leaf, cells: Level, levels: list[Level], values: pa.Array) -> pa.Array:
        blobs = super().pack(leaf, cells, levels, values).to_pylist()
        return pa.array([None if blob is None else zlib.compress(blob) for blob in blobs], pa.large_binary())

    def unpack(
        self, leaf: Leaf, blobs: pa.Array, stored: pa.DataType, max_size: int, shapes: np.ndarray | None
    ) -> tuple[list[Level], pa.Array]:
        item_size = np.dtype(stored.to_pandas_dtype()).itemsize
        if shapes is not None:
            sizes = (np.abs(shapes).prod(axis=1, dtype=float) * item_size).tolist()
        else:
            sizes = [math.inf if VARIABLE in leaf.cell else math.prod(leaf.cell) * item_size] * len(blobs)
        return super().unpack(leaf, _inflated(blobs, sizes, max_size), stored, max_size, shapes)


class _Tensor(Packer):
    """Stores a cell as a serialized TensorProto, which includes its shape."""

    def pack(self, leaf: Leaf, cells: Level, levels: list[Level], values: pa.Array) -> pa.Array:
        shapes = shapes_of(cells, levels, leaf.shape)
        if wire_kind(values.type) == BYTES:
            blobs = [
                serialize_tensor(values[cells.offsets[cell] : cells.offsets[cell + 1]], shape)
                for cell, shape in zip(np.flatnonzero(cells.present).tolist(), shapes.tolist())
            ]
            return spread(pa.array(blobs, pa.large_binary()), cells.mask)
        flat = values.to_numpy(zero_copy_only=False)
        bounds, data = tensors.join(
            flat.view(np.uint8), shapes, dtype_number(values.type), flat.itemsize, pa.allocate_buffer
        )
        return spread(pa.Array.from_buffers(pa.large_binary(), len(shapes), [None, bounds, data]), cells.mask)

    def unpack(
        self, leaf: Leaf, blobs: pa.Array, stored: pa.DataType, max_size: int, shapes: np.ndarray | None
    ) -> tuple[list[Level], pa.Array]:
        found, values = _parse_canonical_tensors(blobs, stored, leaf.shape) or _parse_any_tensors(
            blobs, stored, leaf.shape
        )
        return _levels_of(found, leaf.shape, mask_of(blobs)), values


PACKERS: dict[str | None, Packer] = {"raw": _Raw(), "zlib": _Zlib(), "tensor": _Tensor()}


def pack(leaf: Leaf, levels: list[Level], values: pa.Array) -> pa.Array:
    """Return a bytes value or a null for each cell, in the leaf's encoding. `levels` are a cell's axes."""
    cells, values = (collapse(levels), values) if levels else as_one_item_lists(values)
    return PACKERS[leaf.encoding].pack(leaf, cells, levels, values.view(counter_type(values.type)))


def shapes_of(cells: Level, levels: list[Level], declared: Sequence[int]) -> np.ndarray:
    """Return a matrix with the shape of each cell that is not null. Raise Mismatch if a cell is ragged."""
    shapes = np.zeros((len(cells), len(levels)), np.int64)
    bounds, ragged = np.arange(len(cells) + 1), []  # `bounds` delimits each cell's lists on this axis.
    for axis, (level, size) in enumerate(zip(levels, declared)):
        counts, lengths = np.diff(bounds), np.append(level.lengths, 0)
        shapes[:, axis] = np.where(counts > 0, lengths[bounds[:-1]], max(size, 0))
        if (uneven := first_true(lengths[:-1] != np.repeat(shapes[:, axis], counts))) is not None:
            ragged.append(int(np.searchsorted(bounds, uneven, side="right")) - 1)
        bounds = level.offsets[bounds]
    if ragged:
        raise Mismatch(
            min(ragged), "has rows of different lengths", "a tensor", "Pad them, or drop the encoding."
        )
    return shapes if cells.mask is None else shapes[cells.mask]


def unpack(
    leaf: Leaf, blobs: pa.Array, max_size: int, shapes: np.ndarray | None = None
) -> tuple[list[Level], pa.Array]:
    """Undo `pack`, and return the cells' axes and their values in the leaf's plain type.

    A cell may inflate to `max_size` bytes. `shapes` has a row for each cell, where the records state them.
    """
    type_ = plain_type(leaf.value_type)
    stored = pa.uint16() if leaf.is_halved else counter_type(type_)
    blobs = from_wire(blobs, pa.binary())
    levels, values = PACKERS[leaf.encoding].unpack(leaf, blobs, stored, max_size, shapes)
    try:
        values = from_wire(values, type_) if wire_kind(type_) == BYTES else values.view(type_)
    except Mismatch as mismatch:
        raise mismatch.under(levels or [as_one_item_lists(blobs)[0]]) from None
    return levels, values if levels else spread(values, mask_of(blobs))


def _inflated(blobs: pa.Array, declared_sizes: Sequence[float], max_size: int) -> pa.Array:
    """Inflate each cell, but never past its declared size, `max_size`, or what one array holds."""
    cells, room = blobs.to_pylist(), 2**31 - 2
    for row, blob in enumerate(cells):
        if blob is None:
            continue
        stream = zlib.decompressobj()  # isal is not used, since its older versions overlook trailing bytes.
        limit = int(min(declared_sizes[row], max_size, room))
        try:
            cells[row] = stream.decompress(blob, limit + 1)
        except zlib.error as error:
            raise Mismatch(row, f"does not inflate ({error})", "the zlib encoding") from None
        if len(cells[row]) > declared_sizes[row]:
            raise Mismatch(row, f"inflates to more than {limit:,} bytes", "only that many for its shape")
        if len(cells[row]) > max_size:
            raise Mismatch(
                row, f"inflates past max_record_size={max_size:,}", "less", "Raise that if it is real."
            )
        if len(cells[row]) > room:
            raise Mismatch(row, "inflates past 2 GiB, with its neighbours", "less")
        if not stream.eof or stream.unused_data:
            raise Mismatch(row, "is not one whole zlib stream", "the zlib encoding")
        room -= len(cells[row])
    return pa.array(cells, pa.binary())


def _unpack_raw(
    blobs: pa.Array, type_: pa.DataType, shape: tuple[int, ...], shapes: np.ndarray | None
) -> tuple[list[Level], pa.Array]:
    """Read blobs as raw values of `type_`, and return the levels of the cells and their flat values."""
    dtype = np.dtype(type_.to_pandas_dtype())
    offsets = flat_view(blobs, np.int32, 1).astype(np.int64)
    sizes = np.diff(offsets)
    if (bad := first_true(sizes % dtype.itemsize != 0)) is not None:
        raise Mismatch(bad, f"has {sizes[bad]} bytes", f"raw {dtype} values of {dtype.itemsize} bytes each")
    cells = Level((offsets - offsets[0]) // dtype.itemsize, mask_of(blobs))
    levels = cut(cells, shape or (1,), shapes)
    data = np.frombuffer(blobs.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    if dtype.kind == "b" and (bad := first_true(data > 1)) is not None:
        raise Mismatch(bad, f"holds the byte {data[bad]}", "raw bools").under([cells])
    return levels if shape else [], pa.array(np.require(data.view(dtype), requirements="A"))


def cut(cells: Level, shape: tuple[int, ...], shapes: np.ndarray | None = None) -> list[Level]:
    """Split each cell's flat values into `shape`, and return a level for each axis.

    Unlike `reshape`, this allows an inner axis to vary. Its size is taken from `shapes`, which has a row for
    each cell, or else worked out from the cell's number of values.
    """
    if VARIABLE not in shape[1:]:
        return reshape(cells, shape)
    declared = np.array(shape)
    if shapes is None:
        shapes = np.where(declared == VARIABLE, cells.lengths[:, None] // -math.prod(shape), declared)
    shapes = shapes * cells.present[:, None]
    counts = np.cumprod(shapes, axis=1, dtype=float)
    is_wrong = ((shapes < 0) | ((declared != VARIABLE) & (shapes != declared))).any(axis=1)
    is_wrong |= (counts[:, -1] != cells.lengths) | (
        counts.max(axis=1, initial=0) > np.maximum(cells.lengths, 1 << 16)
    )
    if (bad := cells.first_where(is_wrong)) is not None:
        raise Mismatch(
            bad,
            f"has {cells.lengths[bad]} values for the shape {tuple(shapes[bad].tolist())}",
            f"shape {shape}",
        )
    return _levels_of(shapes, shape, cells.mask)


def _levels_of(shapes: np.ndarray, shape: tuple[int, ...], mask: np.ndarray | None) -> list[Level]:
    """Return a level for each axis of the declared `shape`, given the actual shape of each cell."""
    levels: list[Level] = []
    repeats = np.ones(len(shapes), np.int64)
    for axis, size in enumerate(shape):
        if axis and size != VARIABLE:
            levels.append(Level.regular(int(levels[-1].offsets[-1]), size))
        else:
            levels.append(Level.of_lengths(np.repeat(shapes[:, axis], repeats), None if axis else mask))
        repeats *= shapes[:, axis]
    return levels


def _parse_canonical_tensors(
    blobs: pa.Array, type_: pa.DataType, shape: tuple[int, ...]
) -> tuple[np.ndarray, pa.Array] | None:
    """Parse numeric TensorProtos in the core, and return their shapes and their flat values.

    Return None unless all are in the form that `tf.io.serialize_tensor` writes, and fit `shape`.
    """
    if wire_kind(type_) == BYTES or not len(blobs):
        return None
    dtype, mask = np.dtype(type_.to_pandas_dtype()), mask_of(blobs)
    data, offsets = np.frombuffer(blobs.buffers()[2] or b"", np.uint8), flat_view(blobs, np.int32, 1)
    present = None if mask is None else mask.view(np.uint8)
    found = tensors.split(
        data, offsets, present, dtype_number(type_), dtype.itemsize, len(shape), pa.allocate_buffer
    )
    if found is None:
        return None
    shapes = np.frombuffer(found[0], np.int64).reshape(len(blobs), len(shape))
    given = shapes if mask is None else shapes[mask]
    if any(size != VARIABLE and (given[:, axis] != size).any() for axis, size in enumerate(shape)):
        return None
    return shapes, pa.array(np.frombuffer(found[1], dtype, found[2] // dtype.itemsize))


def _parse_any_tensors(
    blobs: pa.Array, type_: pa.DataType, shape: tuple[int, ...]
) -> tuple[np.ndarray, pa.Array]:
    """Parse TensorProtos of any form one at a time, and return their shapes and their flat values."""
    parts = []
    shapes = np.zeros((len(blobs), len(shape)), np.int64)
    for i, blob in enumerate(blobs.to_pylist()):
        if blob is None:
            continue
        try:
            values, found = parse_tensor(blob, type_)
        except ValueError as error:
            raise Mismatch(i, str(error), "the tensor encoding of its type") from None
        if len(found) != len(shape) or any(size not in (VARIABLE, n) for size, n in zip(shape, found)):
            raise Mismatch(i, f"is a tensor of shape {found}", f"shape {shape}")
        parts.append(values)
        shapes[i] = found
    stored = pa.binary() if wire_kind(type_) == BYTES else type_
    return shapes, pa.array(np.concatenate(parts) if parts else [], stored)
