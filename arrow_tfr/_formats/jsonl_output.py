"""Writing JSON Lines."""

import json
import math
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import listing
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import is_bytes
from arrow_tfr_registry.schema import Schema

from .._objects.python_values import jsonable, rows_of
from .._warnings import warn_all


def _is_finite(value: Any) -> bool:
    """Tell whether a value has no NaN or infinity at any depth."""
    if isinstance(value, list | dict):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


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
    for batch in batches:
        lines = []
        for row in rows_of(batch):
            line = f"{json.dumps(jsonable(row), ensure_ascii=False)}\n"
            lines.append(line)
            if '"NaN"' in line or 'Infinity"' in line:
                non_finite_columns |= {name: None for name, value in row.items() if not _is_finite(value)}
        stream.write("".join(lines).encode())
    warn_all(
        f"JSON has no NaN or infinity, so those in {name!r} are written as text. --types or --schema reads "
        "them back."
        for name in non_finite_columns
    )
