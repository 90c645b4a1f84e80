"""Writing JSON Lines."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import listing
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import is_bytes, plain_type
from arrow_tfr_registry.schema import Schema

from .._codec.levels import flat_view
from .._objects.python_values import jsonable, python_values
from .._warnings import warn_all


def _is_finite(value: Any) -> bool:
    """Tell whether a value has no NaN or infinity at any depth."""
    if isinstance(value, list | dict):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def _json_texts(array: pa.Array) -> pa.Array:
    """Return the JSON text of each value, as `json.dumps` spells it. Arrow makes the usual ones."""
    type_ = array.type
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_):
        return array.cast(pa.large_string()).fill_null("null")
    if type_ in (pa.string(), pa.large_string()):
        texts = array.cast(pa.large_string())
        is_usual = not re.search(rb'["\\\x00-\x1f]', texts.buffers()[2] or b"") or pc.invert(
            pc.match_substring_regex(texts, r'["\\\x00-\x1f]')
        )
        texts = _joined('"', texts, '"')
    elif type_ in (pa.float32(), pa.float64()):
        texts = array.cast(pa.float64()).cast(pa.large_string())
        is_usual = pc.match_substring_regex(texts, r"^-?(0|[1-9]\d{0,14}(\.\d+)?|0\.0{0,3}[1-9]\d*)$")
        texts = pc.if_else(pc.equal(pc.floor(array), array), _joined(texts, ".0"), texts)
    elif pa.types.is_list(type_) and not array.null_count:
        offsets = pc.subtract(array.offsets, array.offsets[0])
        items = pa.ListArray.from_arrays(offsets, _json_texts(array.flatten()))
        return _joined("[", pc.binary_join(items, pa.scalar(", ", pa.large_string())), "]")
    else:
        return _texts_by_python(array)
    if is_usual is not True and is_usual.false_count:
        is_odd = pc.invert(is_usual.fill_null(True))
        texts = pc.replace_with_mask(texts, is_odd, _texts_by_python(array.filter(is_odd)))
    return texts.fill_null("null")


def _texts_by_python(array: pa.Array) -> pa.Array:
    """Return the JSON text of each value, by way of Python. It is slow, and handles every type."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    return pa.array([encode(jsonable(value)) for value in python_values(array)], pa.large_string())


def _joined(*parts: pa.Array | str) -> pa.Array:
    """Concatenate columns of text and constant strings, row by row."""
    texts = (pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*texts)


def write(schema: pa.Schema, batches: Iterable[pa.RecordBatch], stream: Any, format_: str) -> None:
    """Write batches as JSON Lines. Bytes, NaN and infinities are written as text, with a warning."""
    leaves = leaves_of(Schema.from_arrow(schema))
    if binary := list(dict.fromkeys(leaf.column for leaf in leaves if is_bytes(leaf.value_type))):
        warn_all(
            [
                f"JSON has no bytes, so {listing(binary)} is written as base64 text. "
                "Parquet would keep the bytes."
            ]
        )
    non_finite_columns: dict[str, None] = {}
    with_floats = {leaf.column for leaf in leaves if pa.types.is_floating(plain_type(leaf.value_type))}
    for batch in filter(len, batches):
        parts: list[pa.Array | str] = [pa.repeat(pa.scalar("{", pa.large_string()), len(batch))]
        for name, column in zip(schema.names, batch.columns):
            texts = _json_texts(column)
            parts += [f"{', ' * (len(parts) > 1)}{json.dumps(name, ensure_ascii=False)}: ", texts]
            if name in with_floats and name not in non_finite_columns:
                has_text = pc.any(pc.match_substring_regex(texts, '"NaN"|Infinity"')).as_py()
                if has_text and not _is_finite(python_values(column)):
                    non_finite_columns[name] = None
        lines = _joined(*parts, "}\n")
        stream.write(lines.buffers()[2][: flat_view(lines, np.int64, 1)[-1]])
    warn_all(
        f"JSON has no NaN or infinity, so those in {name!r} are written as text. --types or --schema reads "
        "them back."
        for name in non_finite_columns
    )
