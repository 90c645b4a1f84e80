"""Rows as dicts: Python scalars, None for null, and NumPy arrays for lists of numbers."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.nesting import is_tensor
from arrow_tfr_registry.schema import Schema

from .._codec.decoder import Decoder, FeatureDecoder
from .._codec.direct import Exporter
from .to_frame import Blocks, named, rectangular_cells, to_cells


def dicts_of(batches: Iterable[pa.RecordBatch]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for batch in batches:
        blocks = rectangular_cells(batch.schema)
        names = batch.schema.names
        columns = [_cells(name, column, blocks.get(name)) for name, column in zip(names, batch.columns)]
        rows += [dict(zip(names, row)) for row in zip(*columns)] if names else [{} for _ in range(len(batch))]
    return rows


def _cells(name: str, column: pa.Array, blocks: Blocks) -> list[Any]:
    with named(name):
        cells = to_cells(column, blocks)
    return list(map(_own, cells)) if column.type.num_fields or is_tensor(column.type) else cells


def _own(cell: Any) -> Any:
    """With arrays that may be written to, and keep no other row alive."""
    if isinstance(cell, np.ndarray):
        return list(map(_own, cell)) if cell.dtype == object else cell.copy()
    return {key: _own(value) for key, value in cell.items()} if isinstance(cell, dict) else cell


class RowMaker:
    """Takes one row straight from the core, if it `is_direct`: all its columns have the wire's own types."""

    def __init__(self, decoder: Decoder, fields: Schema, names: Sequence[str]) -> None:
        self._decoder = decoder if isinstance(decoder, FeatureDecoder) else None
        self._names = list(names)
        self._exporter = Exporter([fields[name] for name in names if name in fields], pa.schema([]))
        has_steps = any(leaf.in_lists for leaf in decoder.request.leaves)
        self.is_direct = self._exporter.names == self._names and self._decoder is not None and not has_steps

    def row(self, payload: bytes, folders: Collection[str]) -> dict[str, Any] | None:
        """None if this record takes more, or is in error."""
        if not (decoded := self._decoder and self._decoder.plain_record(payload)):
            return None
        row = decoded[0].first_row(self._exporter.table(decoded[1]), self._names, np.frombuffer)
        return None if row is None or (folders and any(row.get(name, 0) is None for name in folders)) else row
