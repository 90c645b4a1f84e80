"""Converting Arrow values to plain Python ones, for JSON and for display."""

import base64
import dataclasses
import json
import math
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.nesting import axes_of, is_bytes, is_temporal, is_text, shaped

from .._codec.levels import plain, unwrap, wrap

_MEDIA = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG\r\n": "PNG",
    b"GIF8": "GIF",
    b"RIFF": "RIFF",
    b"\x1f\x8b": "gzip",
}


_TENSOR = re.compile(
    rb"\x08[\x01-\x17]\x12(\x00($|[\x22\x2a\x32\x3a\x42\x52\x5a])|[\x02-\x7f]\x12[\x00-\x0b]\x08?)"
)


def media_kind(data: bytes) -> str | None:
    """Return the name of the format that the bytes begin like, such as "PNG", or None."""
    if _TENSOR.match(data):  # a dtype, and then a shape
        return "TensorProto"
    return next((name for magic, name in _MEDIA.items() if data.startswith(magic)), None)


def python_values(array: pa.Array) -> list[Any]:
    """Return a list like `to_pylist`, with tensors in their shape, maps as dicts and times as text."""
    type_ = array.type
    if pa.types.is_struct(type_):
        rows = zip(array.is_valid().to_pylist(), *map(python_values, array.flatten()))
        return [dict(zip(type_.names, row)) if ok else None for ok, *row in rows]
    if pa.types.is_map(type_) or axes_of(type_)[0]:
        levels, child = unwrap(array)
        values = python_values(child)
        for level in reversed(levels):
            bounds = level.offsets.tolist()
            values = [values[a:b] if ok else None for a, b, ok in zip(bounds, bounds[1:], level.present)]
        if pa.types.is_map(type_):
            return [None if row is None else dict(pair.values() for pair in row) for row in values]
        return values
    array = array if type_ == pa.uuid() else plain(array)
    if pa.types.is_duration(array.type):
        return [
            None if count is None else f"{count} {array.type.unit}"
            for count in array.cast(pa.int64()).to_pylist()
        ]
    return (array.cast(pa.string()) if is_temporal(array.type) else array).to_pylist()


@dataclasses.dataclass(frozen=True)
class Abridged:
    """The start of a value that has `length` items, bytes or characters."""

    start: Any
    length: int


def abridged(cell: pa.Array) -> Any:
    """Return the value of an array of one element. Large values in it are cut short, as `Abridged`.

    Only about as much as a screen can show is converted to Python objects.
    """
    cell = cell if cell.type == pa.uuid() else plain(cell)
    type_ = cell.type
    if cell.null_count or cell.nbytes <= 4096:
        return python_values(cell)[0]
    if pa.types.is_struct(type_):
        return dict(zip(type_.names, map(abridged, cell.flatten())))
    if is_text(type_) or is_bytes(type_):  # Taking it as a scalar would copy it.
        data = cell.cast(pa.large_binary())
        head = pc.binary_slice(data, 0, 4096)[0].as_py()
        length = pc.utf8_length(cell) if is_text(type_) else pc.binary_length(data)
        return Abridged(head.decode(errors="ignore") if is_text(type_) else head, length[0].as_py())
    if not (pa.types.is_map(type_) or axes_of(type_)[0]):
        return python_values(cell)[0]
    levels, items = unwrap(cell)
    if len(levels) > 1:  # A tensor, whose items are its rows.
        items = wrap(shaped(items.type, type_.shape[1:]), levels[1:], items)
    start = [abridged(items[i : i + 1]) for i in range(min(len(items), 100))]
    return Abridged(dict(pair.values() for pair in start) if pa.types.is_map(type_) else start, len(items))


def rows_of(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Return a batch's rows as dicts of plain Python values."""
    columns = list(map(python_values, batch.columns))
    return [dict(zip(batch.schema.names, row)) for row in zip(*columns)] if columns else [{}] * len(batch)


def jsonable(value: Any) -> Any:
    """Return a value that JSON can hold. Bytes become base64, and NaN and other types become text."""
    if isinstance(value, list):
        return list(map(jsonable, value))
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, int | str | None) else str(value)


def with_label_names(value: Any, labels: Any) -> Any:
    """Return a cell with each class label's name after its number, as in "3 (cat)".

    `labels` is the field's list of names or, for a struct, a dict of such lists by each child's path.
    """
    if isinstance(value, Abridged):
        return Abridged(with_label_names(value.start, labels), value.length)
    if isinstance(value, list):
        return [with_label_names(item, labels) for item in value] if labels else value
    if isinstance(value, dict) and isinstance(labels, dict):
        inner = {
            key: labels.get(key)
            or {p[len(key) + 1 :]: v for p, v in labels.items() if p.startswith(f"{key}/")}
            for key in value
        }
        return {key: with_label_names(item, inner[key]) for key, item in value.items()}
    return (
        f"{value} ({labels[value]})" if type(value) is int and labels and 0 <= value < len(labels) else value
    )
