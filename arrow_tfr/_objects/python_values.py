"""Arrow values as plain Python ones, for JSON and for showing."""

import base64
import json
import math
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.nesting import axes_of, is_temporal

from .._codec.levels import plain, unwrap

_MEDIA = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG\r\n": "PNG",
    b"GIF8": "GIF",
    b"RIFF": "RIFF",
    b"\x1f\x8b": "gzip",
}


def media_kind(data: bytes) -> str | None:
    return next((name for magic, name in _MEDIA.items() if data.startswith(magic)), None)


def python_values(array: pa.Array) -> list[Any]:
    """As `to_pylist`, but with tensors in their shape, maps as dicts, and times as exact ISO text."""
    type_ = array.type
    if pa.types.is_struct(type_):
        return [dict(zip(type_.names, row)) for row in zip(*map(python_values, array.flatten()))]
    if pa.types.is_map(type_) or axes_of(type_)[0]:
        levels, child = unwrap(array)
        values = python_values(child)
        for level in reversed(levels):
            bounds = level.offsets.tolist()
            values = [values[a:b] if ok else None for a, b, ok in zip(bounds, bounds[1:], level.present)]
        return [dict(pair.values() for pair in row) for row in values] if pa.types.is_map(type_) else values
    array = array if type_ == pa.uuid() else plain(array)
    if pa.types.is_duration(array.type):
        return [
            None if count is None else f"{count} {array.type.unit}"
            for count in array.cast(pa.int64()).to_pylist()
        ]
    return (array.cast(pa.string()) if is_temporal(array.type) else array).to_pylist()


def rows_of(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = list(map(python_values, batch.columns))
    return [dict(zip(batch.schema.names, row)) for row in zip(*columns)] if columns else [{}] * len(batch)


def jsonable(value: Any) -> Any:
    """Bytes become base64, and what JSON has no number for becomes text."""
    if isinstance(value, list):
        return list(map(jsonable, value))
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, int | str | None) else str(value)
