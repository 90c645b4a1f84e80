"""Rows as dicts: Python scalars, None for null, and NumPy arrays for lists of numbers."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.schema import Schema

from .._codec.batches import Batch
from .._codec.direct import Exporter
from .to_frame import to_cells


def dicts_of(batches: Iterable[pa.RecordBatch]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for batch in batches:
        columns = [
            list(map(_own, to_cells(column)))
            if column.type.num_fields or _is_extension(column)
            else to_cells(column)
            for column in batch.columns
        ]
        names = batch.schema.names
        rows += [dict(zip(names, row)) for row in zip(*columns)] if names else [{} for _ in range(len(batch))]
    return rows


def _is_extension(column: pa.Array) -> bool:
    return isinstance(column.type, pa.BaseExtensionType)


def _own(cell: Any) -> Any:
    """With arrays that may be written to, and keep no other row alive."""
    if isinstance(cell, np.ndarray):
        return list(map(_own, cell)) if cell.dtype == object else cell.copy()
    return {key: _own(value) for key, value in cell.items()} if isinstance(cell, dict) else cell


class RowMaker:
    """Takes one row straight from the core, where all its columns are in the wire's own types."""

    def __init__(self, fields: Schema, names: Sequence[str]) -> None:
        self._names = list(names)
        exporter = Exporter([fields[name] for name in names if name in fields], pa.schema([]))
        self._exporter = exporter if exporter.names == self._names else None

    def row(self, batch: Batch, folders: Collection[str]) -> dict[str, Any] | None:
        if not (self._exporter and batch.core):
            return None
        columns, directory = batch.core
        row = columns.first_row(self._exporter.table(directory), self._names, np.frombuffer)
        return None if row is None or (folders and any(row.get(name, 0) is None for name in folders)) else row
