"""Converting rows to dicts of Python scalars, with None for null and NumPy arrays for lists of numbers."""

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
    """Return a dict for each row of the batches."""
    rows: list[dict[str, Any]] = []
    for batch in batches:
        blocks = rectangular_cells(batch.schema)
        names = batch.schema.names
        columns = [_cells(name, column, blocks.get(name)) for name, column in zip(names, batch.columns)]
        rows += [dict(zip(names, row)) for row in zip(*columns)] if names else [{} for _ in range(len(batch))]
    return rows


def _cells(name: str, column: pa.Array, blocks: Blocks) -> list[Any]:
    """Return a Python object for each row of a column. No two share an array's memory."""
    with named(name):
        cells = to_cells(column, blocks)
    return list(map(_copy_arrays, cells)) if column.type.num_fields or is_tensor(column.type) else cells


def _copy_arrays(cell: Any) -> Any:
    """Copy the arrays in a cell, so that they are writable and keep no other row's memory alive."""
    if isinstance(cell, np.ndarray):
        return list(map(_copy_arrays, cell)) if cell.dtype == object else cell.copy()
    return {key: _copy_arrays(value) for key, value in cell.items()} if isinstance(cell, dict) else cell


class RowMaker:
    """A fast path that decodes one record straight to a dict.

    It can be used only if `is_direct`, which means that no column needs conversion or is a feature list.
    """

    def __init__(self, decoder: Decoder, fields: Schema, names: Sequence[str]) -> None:
        self._decoder = decoder if isinstance(decoder, FeatureDecoder) else None
        self._names = list(names)
        self._exporter = Exporter([fields[name] for name in names if name in fields], pa.schema([]))
        has_steps = any(leaf.in_lists for leaf in decoder.request.leaves)
        self.is_direct = self._exporter.names == self._names and self._decoder is not None and not has_steps

    def row(self, payload: bytes, folders: Collection[str]) -> dict[str, Any] | None:
        """Return a record as a dict, or None if it is invalid or needs the general path.

        `folders` names the partition columns. If the record has no value for one, the general path must fill
        it in.
        """
        if not (decoded := self._decoder and self._decoder.plain_record(payload)):
            return None
        row = decoded[0].first_row(self._exporter.table(decoded[1]), self._names, np.frombuffer)
        return None if row is None or (folders and any(row.get(name, 0) is None for name in folders)) else row
