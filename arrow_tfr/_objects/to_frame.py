"""Converting an Arrow table to a pandas frame.

The result is like that of `read_parquet`, but integers never become floats, tensors keep their shape, and
maps become dicts.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.layout import Leaf, leaves_of
from arrow_tfr_registry.nesting import VARIABLE, axes_of, is_bytes, is_text
from arrow_tfr_registry.schema import LAYOUT_KEY, Schema

from .._codec.encodings import shapes_of
from .._codec.levels import Level, collapse, flat_view, mask_of, plain, unwrap
from .._codec.metadata import TableMetadata
from .from_frame import NAN_KEY
from .pandas_dtypes import restored

# How many of a column's innermost axes form one ndarray. A struct has a list, with an item for each child.
Blocks: TypeAlias = "int | list[Blocks] | None"
_NULLABLE_DTYPES = {
    **{getattr(pa, f"int{bits}")(): getattr(pd, f"Int{bits}Dtype")() for bits in (8, 16, 32, 64)},
    **{getattr(pa, f"uint{bits}")(): getattr(pd, f"UInt{bits}Dtype")() for bits in (8, 16, 32, 64)},
    pa.bool_(): pd.BooleanDtype(),
    pa.float32(): pd.Float32Dtype(),
    pa.float64(): pd.Float64Dtype(),
    pa.string(): pd.StringDtype(),
    pa.large_string(): pd.StringDtype(),
}


def to_frame(
    table: pa.Table, metadata: TableMetadata, backend: str | None, *, nullable: Collection[str] = ()
) -> pd.DataFrame:
    """Convert a table to a pandas frame, and restore the index, labels and dtypes in `metadata`.

    `nullable` names integer and bool columns that get a nullable dtype even if they hold no null.
    """
    special: dict[str, Any] = {}
    blocks = rectangular_cells(table.schema)
    for name, column in zip(table.column_names, table.columns):
        with named(name, 'Pass dtype_backend="pyarrow".'):
            converted = _convert_if_special(
                column, backend or metadata.backends.get(name), name in nullable, blocks.get(name)
            )
        if name in metadata.dtypes and not backend:
            converted = restored(column, converted, metadata.dtypes[name])
        if converted is not None:
            special[name] = converted

    rows = pd.RangeIndex(table.num_rows)
    ordinary = [name for name in table.column_names if name not in special]
    parts = [table.select(ordinary).to_pandas(ignore_metadata=True)] if ordinary else []
    if special or not parts:
        parts.append(pd.DataFrame(special, index=rows, copy=False))
    df = parts[0] if len(parts) == 1 else pd.concat(parts, axis=1)[table.column_names]
    df = _relabel(df, metadata)
    if with_nans := [
        name for name, column in zip(table.column_names, table.columns) if _has_only_nans(column)
    ]:
        df.attrs[NAN_KEY] = with_nans
    return df


def _has_only_nans(column: pa.ChunkedArray) -> bool:
    """Tell whether a column has a NaN and no null, so that every NaN which pandas shows is a value."""
    is_float = pa.types.is_float32(column.type) or pa.types.is_float64(column.type)
    return is_float and not column.null_count and bool(pc.any(pc.is_nan(column)).as_py())


@contextlib.contextmanager
def named(name: str, advice: str = "Read it as integers, with types=.") -> Iterator[None]:
    """Turn a failure to convert a value to Python, in the block, into a SchemaError that names the column."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        message = f"{name!r} has a value that Python's own types cannot hold ({error}). {advice}"
        raise SchemaError(message, column=name) from None


def _convert_if_special(
    column: pa.ChunkedArray, backend: str | None, is_nullable: bool, blocks: Blocks
) -> Any:
    """Convert a column to pandas, or return None if Arrow's own `Table.to_pandas` will do."""
    type_ = column.type
    if backend == "pyarrow":
        return pd.arrays.ArrowExtensionArray(column)
    if pa.types.is_integer(type_):
        return _masked_integers(column) if backend or is_nullable or column.null_count else None
    if type_ in _NULLABLE_DTYPES:
        return _NULLABLE_DTYPES[type_].__from_arrow__(column) if backend or is_nullable else None
    if axes_of(type_)[0] or pa.types.is_nested(type_) or type_ == pa.uuid():
        return pd.Series(to_objects(column.chunks, len(column), blocks), dtype=object, copy=False)
    if pa.types.is_dictionary(type_):  # Arrow would hand over read-only codes, and drop a time zone.
        chunks = [
            pa.DictionaryArray.from_arrays(c.indices.cast(pa.int32()), plain(c.dictionary))
            for c in column.chunks
        ]
        whole = pa.concat_arrays([chunk for chunk in chunks if len(chunk)] or chunks[:1])
        codes = np.array(whole.indices.fill_null(-1))
        return pd.Categorical.from_codes(codes, pd.Index(whole.dictionary.to_pandas()), type_.ordered)
    if (
        type_ in (pa.json_(), pa.string_view(), pa.binary_view())
        or pa.types.is_date(type_)
        or pa.types.is_time(type_)
    ):
        return pa.chunked_array(map(plain, column.chunks or [pa.nulls(0, type_)])).to_pandas()
    return None


def _as_tuples(label: Any) -> Any:
    """Turn the lists in a column label back into the tuples that they were before JSON."""
    return tuple(map(_as_tuples, label)) if isinstance(label, list) else label


def _relabel(df: pd.DataFrame, metadata: TableMetadata) -> pd.DataFrame:
    """Restore the frame's index and its original column labels."""

    def label(name: str) -> Any:
        return _as_tuples(metadata.labels.get(name, name))

    if metadata.index:
        df = df.set_index(metadata.index).rename_axis([label(name) for name in metadata.index])
    if metadata.labels:
        labels = [name if (restored := label(name)) is None else restored for name in df.columns]
        if labels != list(df.columns):
            df.columns = pd.Index(labels)
    return df


def _masked_integers(column: pa.ChunkedArray) -> Any:
    """Convert integers to a nullable pandas array."""
    dtype = np.dtype(column.type.to_pandas_dtype())
    values = np.frombuffer(pa.allocate_buffer(len(column) * dtype.itemsize), dtype)
    missing = np.zeros(len(column), bool)
    start = 0
    has_large_chunks = len(column) > column.num_chunks << 14
    chunks = column.chunks if has_large_chunks else [column.combine_chunks()]
    for chunk in chunks:
        end = start + len(chunk)
        values[start:end] = flat_view(chunk, dtype)
        if (mask := mask_of(chunk)) is not None:
            np.logical_not(mask, out=missing[start:end])
        start = end
    return pd.arrays.IntegerArray(values, missing)


def to_objects(chunks: Iterable[pa.Array], count: int, blocks: Blocks = None) -> np.ndarray:
    """Return an object array of the chunks' `count` cells, converted as by `to_cells`."""
    return np.fromiter(
        itertools.chain.from_iterable(_cells(chunk, blocks) for chunk in chunks), object, count
    )


def to_cells(array: pa.Array, blocks: Blocks = None) -> list[Any]:
    """Return a Python object for each row: lists as ndarrays in their shape, structs and maps as dicts."""
    return list(_cells(array, blocks))


def rectangular_cells(schema: pa.Schema) -> dict[str, Blocks]:
    """Return, by column, how many inner axes form one ndarray although their sizes vary between cells.

    Arrow types such cells as lists of lists, so only the layout in the schema's metadata can tell.
    """
    text = (schema.metadata or {}).get(LAYOUT_KEY.encode(), b"")
    return _rectangular_cells(text) if b'"tensor"' in text or b'"tfds-' in text else {}


@functools.lru_cache(maxsize=16)
def _rectangular_cells(text: bytes) -> dict[str, Blocks]:
    """Find the columns whose cells are N-dimensional arrays, and not arrays of arrays, with their ranks.

    `text` is the schema's JSON.
    """

    def ranks(type_: pa.DataType, leaves: Iterator[Leaf]) -> Blocks:
        if pa.types.is_struct(inner := axes_of(type_)[1]):
            return [ranks(child.type, leaves) for child in inner]
        leaf = next(leaves)
        is_one_array = leaf.encoding == "tensor" or leaf.nesting is not None
        return len(leaf.cell) if is_one_array and VARIABLE in leaf.cell[1:] and not leaf.is_map else None

    return {field.name: ranks(field.type, iter(leaves_of(field))) for field in Schema.from_json(text)}


def _ndarray_cells(array: pa.Array, axes: tuple[int, ...]) -> list[Any]:
    """Return each cell of a nested list array as one ndarray in the cell's own shape, or None for a null."""
    levels: list[Level] = []
    values = array
    while len(levels) < len(axes):
        found, values = unwrap(values)
        levels += found
    cells, flat = collapse(levels), to_numpy(values)
    shapes, bounds = iter(shapes_of(cells, levels, axes).tolist()), cells.offsets.tolist()
    return [
        flat[a:b].reshape(next(shapes)) if ok else None for a, b, ok in zip(bounds, bounds[1:], cells.present)
    ]


def _cells(array: pa.Array, blocks: Blocks = None) -> Iterable[Any]:
    """Return the cells that `to_cells` does, as any iterable."""
    type_ = array.type
    axes = axes_of(type_)[0]
    if pa.types.is_struct(type_):
        names = [child.name for child in type_]
        children = map(
            to_cells, array.flatten(), blocks if isinstance(blocks, list) else itertools.repeat(None)
        )
        return [
            dict(zip(names, row)) if ok else None for ok, *row in zip(array.is_valid().to_pylist(), *children)
        ]
    if pa.types.is_map(type_):
        (level,), pairs = unwrap(array)
        entries = list(zip(*map(to_cells, pairs.flatten())))
        return _slice_rows(lambda start, end: dict(entries[start:end]), level.offsets, level.mask)
    if not axes:
        if type_ == pa.time64("ns"):  # Python's times have no nanoseconds. The cast raises if any are lost.
            array = array.cast(pa.time64("us"))
        return array.to_pylist()

    if blocks == len(axes):
        return _ndarray_cells(array, axes)
    levels, values = unwrap(array)
    if VARIABLE not in axes[1:] and not blocks:
        # Each cell is one rectangular array, unless a step of it is null.
        inner_levels, inner = list(levels), values
        while len(inner_levels) < len(axes):
            found, inner = unwrap(inner)
            inner_levels += found
        if all(level.mask is None for level in inner_levels[1:]):
            flat = to_numpy(inner).reshape(int(levels[0].offsets[-1]), *axes[1:])
            size = len(flat) // max(len(array), 1)
            if levels[0].mask is None and (levels[0].lengths == size).all():  # NumPy cuts these faster.
                return flat.reshape(len(array), size, *axes[1:])
            return _slice_rows(lambda start, end: flat[start:end], levels[0].offsets, levels[0].mask)
    rows = to_objects([values], len(values), blocks)
    return _slice_rows(lambda start, end: rows[start:end], levels[0].offsets, levels[0].mask)


def _slice_rows(take: Callable[[int, int], Any], offsets: np.ndarray, mask: np.ndarray | None) -> list[Any]:
    """Return `take(start, end)` for each row's range in `offsets`, or None where the row is null."""
    bounds = offsets.tolist()
    cells = list(map(take, bounds, bounds[1:]))
    if mask is not None:
        for row in np.flatnonzero(~mask):
            cells[row] = None
    return cells


def to_numpy(values: pa.Array) -> np.ndarray:
    """Convert flat values to NumPy, in a native dtype if that holds them exactly, and else as objects."""
    if values.type != pa.uuid():
        values = plain(values)
    type_ = values.type
    if is_text(type_) or is_bytes(type_):
        return values.to_numpy(zero_copy_only=False)
    native = pa.types.is_primitive(type_) and not (pa.types.is_time(type_) or getattr(type_, "tz", None))
    if native and not values.null_count:
        return values.to_numpy(zero_copy_only=False)
    return to_objects([values], len(values))
