"""Converting Python objects, from object columns and from dicts, to Arrow.

`pa.array` is only ever given flat values of one kind: left to itself it turns NaN in a list into null, cuts
1.5 to 1, drops a dict's extra keys and refuses arrays of two axes.
"""

import datetime
import decimal
import functools
import itertools
import operator
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_registry.nesting import MAX_DEPTH, VARIABLE, axes_of, shaped

from .._codec.levels import Level, Mismatch, first_failure, map_of, reshape, spread, wrap
from .._wire.objects import gather_arrays

_CLASSES: list[tuple[str, Any]] = [
    ("null", (type(None), type(pd.NA), type(pd.NaT), type(np.ma.masked))),
    ("bool", (bool, np.bool_)),
    ("duration", (datetime.timedelta, np.timedelta64)),  # before int, of which timedelta64 is a subclass
    ("int", (int, np.integer)),
    ("float", (float, np.floating)),
    ("string", str),
    ("bytes", (bytes, bytearray, memoryview)),
    ("list", (list, tuple, np.ndarray, pd.Series, pd.api.extensions.ExtensionArray)),
    ("dict", Mapping),
    ("timestamp", (datetime.datetime, np.datetime64)),  # before date, of which datetime is a subclass
    ("date", datetime.date),
    ("time", datetime.time),
    ("decimal", decimal.Decimal),
    ("uuid", uuid.UUID),
]
_dtype, _shape, _ndim = map(operator.attrgetter, ("dtype", "shape", "ndim"))


def _class_of(type_: type) -> str:
    """Return the category of a Python type, such as "int" or "list", or its own name if it has none."""
    if issubclass(type_, getattr(sys.modules.get("torch"), "Tensor", ())):
        return "tensor"
    return next((name for name, types in _CLASSES if issubclass(type_, types)), type_.__name__)


class_of: Callable[[type], str] = functools.cache(_class_of)


def as_array(value: Any) -> Any:
    """Convert a PyTorch tensor to a NumPy array or scalar. Return any other value as it is."""
    if class_of(type(value)) != "tensor":
        return value
    is_narrow = value.is_floating_point() and value.element_size() < 4 and str(value.dtype) != "torch.float16"
    return (value.float() if is_narrow else value).numpy(force=True)[()]


class CellReader:
    """Converts one column of Python objects to Arrow. `mixed_numbers` records ints found among floats."""

    def __init__(self, *, maps: bool = True) -> None:
        self.mixed_numbers = False
        self._infers_maps = maps  # Without a hint, dicts whose keys differ are a map where they can be.

    def read(
        self, cells: Sequence[Any], hint: pa.DataType | None = None, *, nan_is_null: bool = True
    ) -> pa.Array:
        """Return the cells as an Arrow array, or raise Mismatch if they have no common type.

        `hint` settles only what the values cannot: whether dicts are maps or structs, and which axes vary.
        `nan_is_null` applies to the cells themselves, and not to the values in their lists.
        """
        gathered = gather_arrays(cells, np.ndarray) if type(cells) is list else None
        if gathered and gathered[2]:  # a fast path for short arrays of one axis and one dtype
            dtype, ends, data = gathered
            values = numpy_to_arrow(np.frombuffer(data, dtype))
            return wrap(
                pa.large_list(values.type), [Level(np.frombuffer(ends, np.int64) // dtype.itemsize)], values
            )
        types = set(map(type, cells))
        if "tensor" in map(class_of, types):
            return self.read(list(map(as_array, cells)), hint, nan_is_null=nan_is_null)
        if np.ndarray in types and any(type(cell) is np.ndarray and cell.ndim == 0 for cell in cells):
            cells = [cell[()] if type(cell) is np.ndarray and cell.ndim == 0 else cell for cell in cells]
            types = set(map(type, cells))
        classes = set(map(class_of, types))
        mask = None
        if "null" in classes or (nan_is_null and "float" in classes):
            nulls = {type_ for type_ in types if class_of(type_) == "null"}
            nans = {type_ for type_ in types if nan_is_null and class_of(type_) == "float"}
            present = [not (type(cell) in nulls or (type(cell) in nans and cell != cell)) for cell in cells]
            if not all(present):
                mask = np.array(present)
                cells = list(itertools.compress(cells, present))
                types = set(map(type, cells))
                classes = set(map(class_of, types))
        try:
            return spread(self._read_non_null(cells, types, classes, hint), mask)
        except Mismatch as mismatch:
            mismatch.index = mismatch.index if mask is None else int(np.flatnonzero(mask)[mismatch.index])
            raise

    def read_alike(self, cells: Sequence[Any]) -> pa.Array:
        """Convert cells faster than `read`, given that none is null.

        If the first is an int, a float, a str or bytes, all must be of that type.
        """
        if (type_ := type(cells[0])) in (int, float, str, bytes):
            return _read_scalars(cells, {type_}, class_of(type_))
        return self.read(cells, nan_is_null=False)

    def _read_non_null(
        self, cells: Sequence[Any], types: set[type], classes: set[str], hint: pa.DataType | None
    ) -> pa.Array:
        """Convert cells that are not null, given their Python types and the categories of those."""
        if not classes:
            return pa.nulls(0)
        if classes == {"int", "float"}:
            self.mixed_numbers = True
            return _array_or_mismatch(
                [cell.item() if isinstance(cell, np.generic) else cell for cell in cells], pa.float64()
            )
        first = class_of(type(cells[0]))
        if len(classes) > 1:
            alike = {"int", "float"} if first in ("int", "float") else {first}
            index, other = next(
                (i, name) for i, cell in enumerate(cells) if (name := class_of(type(cell))) not in alike
            )
            raise Mismatch(
                index, f"has a cell of type {other}", f"{first}, like those before it", "Give all one type."
            )
        if first == "list":
            return self._read_lists(cells, types, hint)
        if first == "dict":
            return self._read_dicts(cells, hint)
        if first not in dict(_CLASSES):
            raise Mismatch(
                0, f"holds a {first}", "numbers, text, bytes, times, lists or dicts", "Convert it."
            )
        return _read_scalars(cells, types, first)

    def _read_lists(self, cells: Sequence[Any], types: set[type], hint: pa.DataType | None) -> pa.Array:
        """Convert cells that are lists or arrays to a list array or a tensor array."""
        if all(issubclass(type_, np.ndarray) for type_ in types) and (shape := _common_shape(cells, hint)):
            level = Level.of_lengths(np.fromiter((cell.size for cell in cells), np.int64, len(cells)))
            values = _join_numbers(cells, level) if np.ma.MaskedArray not in types else None
            try:
                if values is None:
                    flat = (np.ravel(cell) for cell in cells)
                    values = self.read(list(itertools.chain.from_iterable(flat)), nan_is_null=False)
            except Mismatch as mismatch:
                raise mismatch.under([level]) from None
            element = everyday_type(values.type) if len(shape) > 1 else values.type
            type_ = (
                pa.large_list(shaped(element, shape[1:])) if shape[0] == VARIABLE else shaped(element, shape)
            )
            return wrap(
                type_, reshape(level, shape), values if element == values.type else values.cast(element)
            )
        level = Level.of_lengths(np.fromiter(map(len, cells), np.int64, len(cells)))
        axes, element = ((), None) if hint is None else axes_of(hint)
        inner = shaped(element, axes[1:]) if axes else None
        try:
            values = self.read(list(itertools.chain.from_iterable(cells)), inner, nan_is_null=False)
        except Mismatch as mismatch:
            raise mismatch.under([level]) from None
        return wrap(pa.large_list(values.type), [level], values)

    def _read_dicts(self, cells: Sequence[Any], hint: pa.DataType | None) -> pa.Array:
        """Convert dicts to a map or a struct, as the hint says.

        Without a hint, they become a map if their keys differ and their values have one flat type.
        """
        keys = list(itertools.chain.from_iterable(cells))
        level = Level.of_lengths(np.fromiter(map(len, cells), np.int64, len(cells)))
        names = dict.fromkeys(keys)
        # Only the maps of protobuf messages have keys that are not text.
        key_type = hint.key_type if hint is not None and pa.types.is_map(hint) else pa.string()
        has_text_keys = not (pa.types.is_integer(key_type) or pa.types.is_boolean(key_type))
        for name in names:
            if has_text_keys and not isinstance(name, str):
                found = f"has a dict with the key {name!r}"
                raise Mismatch(keys.index(name), found, "strings as keys", "Convert them.").under([level])
        hint_is_map = None if hint is None or not pa.types.is_nested(hint) else pa.types.is_map(hint)
        if hint_is_map or (
            hint_is_map is None and self._infers_maps and (len(keys) != len(names) * len(cells) or not names)
        ):
            items = list(itertools.chain.from_iterable(cell.values() for cell in cells))
            trial = CellReader()
            try:
                values = trial.read(
                    items, hint.item_type if hint_is_map and hint else None, nan_is_null=False
                )
            except Mismatch as mismatch:
                if hint_is_map:
                    raise mismatch.under([level]) from None
            else:
                flat = not pa.types.is_nested(axes_of(values.type)[1])
                if hint_is_map or (flat and not trial.mixed_numbers and not values.null_count):
                    self.mixed_numbers |= trial.mixed_numbers
                    return map_of(
                        level,
                        _array_or_mismatch(keys, pa.large_string() if has_text_keys else key_type),
                        values,
                    )
        if len(names) * len(cells) > 20 * len(keys) + 1_000_000:
            advice = "Give the values one type, so that it is a map, or split the column by type."
            raise Mismatch(
                0, f"has {len(names):,} different keys with values of several types", "fewer", advice
            )
        hints = (
            {child.name: child.type for child in hint}
            if hint is not None and pa.types.is_struct(hint)
            else {}
        )
        children = {}
        for name in names or hints:
            items = [cell.get(name) for cell in cells]
            # Among floats, NaN is a value. Among anything else, it stands for null.
            among_floats = set(map(class_of, map(type, items))) <= {"float", "null"}
            children[name] = self.read(items, hints.get(name), nan_is_null=not among_floats)
        return pa.StructArray.from_arrays(list(children.values()), names=list(children))


def _common_shape(cells: Sequence[np.ndarray], hint: pa.DataType | None) -> tuple[int, ...] | None:
    """Return the shape that the arrays share, with VARIABLE for a first axis that may differ.

    Return None if other axes differ, or for object arrays of one axis, which may hold containers.
    """
    non_empty = [cell for cell in cells if cell.size] or cells
    if any(dtype.kind == "O" for dtype in set(map(_dtype, non_empty))) and non_empty[0].ndim == 1:
        return None
    if set(map(_ndim, non_empty)) == {1}:
        return (VARIABLE,)
    if len({shape[1:] for shape in set(map(_shape, non_empty))}) > 1:
        return None
    shape = non_empty[0].shape
    if len(set(map(_shape, cells))) == 1 and (hint is None or axes_of(hint)[0][:1] != (VARIABLE,)):
        return shape
    if any(len(cell) for cell in cells if not cell.size) or 0 in shape[1:]:
        return None
    return (VARIABLE, *shape[1:])


def _join_numbers(cells: Sequence[np.ndarray], level: Level) -> pa.Array | None:
    """Concatenate arrays of one kind of number with a single copy, or return None for any other arrays."""
    non_empty = [cell for cell in cells if cell.size]  # np.array([]) is float64, whatever the others are.
    dtypes = set(map(_dtype, non_empty or cells))
    kinds = {dtype.kind for dtype in dtypes}
    if not (kinds <= set("iu") or (len(kinds) == 1 and kinds <= set("bfmM"))):
        return None
    dtype = np.result_type(*dtypes).newbyteorder("=")
    if dtype.kind not in kinds | {"i"} or dtype.itemsize > 8 or (not non_empty and dtype == np.float64):
        return None
    joined = np.frombuffer(pa.allocate_buffer(int(level.offsets[-1]) * dtype.itemsize), dtype)
    if non_empty:
        flat = non_empty if non_empty[0].ndim == 1 else [np.asarray(cell).ravel() for cell in non_empty]
        np.concatenate(flat, out=joined)
    return numpy_to_arrow(joined)


def numpy_to_arrow(values: np.ndarray, *, nan_is_null: bool = False) -> pa.Array:
    """Convert a flat NumPy array to Arrow, first changing any byte order or time unit that Arrow lacks."""
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in ("s", "ms", "us", "ns"):
        is_fine = np.datetime_data(values.dtype)[0] in ("ps", "fs", "as")
        unit = "D" if values.dtype == "datetime64[D]" else "ns" if is_fine else "s"
        converted = values.astype(f"{values.dtype.kind}8[{unit}]", casting="same_kind")
        if is_fine and not np.array_equal(converted, values, equal_nan=True):
            raise ValueError("Arrow counts no finer than nanoseconds")
        values = converted
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return pa.array(values, from_pandas=nan_is_null)


def _read_scalars(cells: Sequence[Any], types: set[type], class_: str) -> pa.Array:
    """Convert scalars that are all of the category `class_` to an Arrow array."""
    if class_ == "uuid":
        return pa.ExtensionArray.from_storage(
            pa.uuid(), pa.array([cell.bytes for cell in cells], pa.binary(16))
        )
    if class_ in ("timestamp", "time"):
        aware = [getattr(cell, "tzinfo", None) is not None for cell in cells]
        if any(aware) and (class_ == "time" or not all(aware)):
            index = aware.index(True if class_ == "time" else not aware[0])
            raise Mismatch(
                index, "mixes values with and without a time zone", "one or the other", "Localize them."
            )
    if class_ in ("timestamp", "duration") and not types <= {datetime.datetime, datetime.timedelta}:
        if len(types) == 1 and issubclass(next(iter(types)), np.generic):
            return numpy_to_arrow(np.array(cells))
        # Arrow alone would cut a pandas Timestamp's nanoseconds off.
        if class_ == "duration":
            return pa.array(pd.to_timedelta(list(cells)))
        zone = getattr(cells[0], "tzinfo", None)
        index = pd.to_datetime(list(cells), utc=zone is not None)
        return pa.array(index if zone is None else index.tz_convert(zone))
    if class_ == "int" and len(types) > 1:
        cells = list(map(int, cells))
    if class_ == "float" and len(types) > 1:
        cells = list(map(float, cells))
    if class_ in ("string", "bytes"):
        return _array_or_mismatch(cells, pa.large_string() if class_ == "string" else pa.large_binary())
    if class_ == "int" and not isinstance(cells[0], np.generic):
        return _array_or_mismatch(cells, pa.int64() if max(cells) < 2**63 else pa.uint64())
    return _array_or_mismatch(cells)


def _array_or_mismatch(cells: Sequence[Any], type_: pa.DataType | None = None) -> pa.Array:
    """Return `pa.array(cells, type_)`. If that fails, raise a Mismatch for the first cell at fault."""
    try:
        return pa.array(cells, type_)
    except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
        is_text_error = isinstance(error, UnicodeError)
        expected = "valid Unicode" if is_text_error else f"values that one Arrow type holds exactly ({error})"

    def attempt(indexes: pa.Array) -> None:
        try:
            pa.array(cells[: indexes[-1].as_py() + 1], type_)
        except (TypeError, OverflowError, NotImplementedError) as error:
            raise ValueError from error

    index = first_failure(pa.array(np.arange(len(cells))), attempt)
    raise Mismatch(index, f"holds {cells[index]!r:.60}", expected)


def everyday_type(type_: pa.DataType) -> pa.DataType:
    """Return the type with 32-bit offsets in place of 64-bit ones, for use in a schema.

    Converted cells have 64-bit offsets only so that they cannot overflow.
    """
    if pa.types.is_large_string(type_):
        return pa.string()
    if pa.types.is_large_binary(type_):
        return pa.binary()
    if pa.types.is_large_list(type_):
        return pa.list_(everyday_type(type_.value_type))
    if pa.types.is_struct(type_):
        return pa.struct([child.with_type(everyday_type(child.type)) for child in type_])
    if pa.types.is_map(type_):
        return pa.map_(pa.string(), everyday_type(type_.item_type))
    if pa.types.is_dictionary(type_):
        return pa.dictionary(type_.index_type, everyday_type(type_.value_type), type_.ordered)
    return type_


def deepest_key(items: Sequence[Any]) -> str:
    """Return a key whose value is nested past the limit, to name in the error after a RecursionError."""
    for key, value in (pair for item in items if isinstance(item, Mapping) for pair in item.items()):
        level = [value]
        for _ in range(MAX_DEPTH):
            nested = {id(part): part for part in level if isinstance(part, Mapping | list | tuple)}.values()
            level = [
                inner for part in nested for inner in (part.values() if isinstance(part, Mapping) else part)
            ]
        if level:
            return str(key)
    return "an item"
