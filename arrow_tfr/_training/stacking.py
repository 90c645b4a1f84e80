"""The loader's `stack` option, which replaces many columns of scalars with one matrix."""

from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, near_matches
from arrow_tfr_registry.nesting import is_tensor
from arrow_tfr_registry.type_text import format_type

from .._codec.overrides import expand_globs
from .._wire import stacking
from .fill import Filler


def _kind_of(type_: pa.DataType) -> object:
    """Return a key that is equal for the types that may share a matrix."""
    if pa.types.is_integer(type_) and type_ != pa.uint64():
        return "integers"
    return "floats" if pa.types.is_floating(type_) else type_


def _checked_types(schema: pa.Schema, name: str, patterns: Any) -> dict[str, pa.DataType]:
    """Return the columns that go into the matrix `name`, or raise unless they are scalars of one kind."""
    known = dict(zip(schema.names, schema.types))
    names = expand_globs([patterns] if isinstance(patterns, str) else list(patterns), list(known))
    if absent := next((column for column in names if column not in known), None):
        raise OptionError(f"stack= has {absent!r}, which matches no column. {near_matches(absent, known)}")
    types = {column: known[column] for column in names}
    examples = {_kind_of(type_): column for column, type_ in types.items() if type_ != pa.null()}
    if len(examples) != 1 or any(known[c].num_fields or is_tensor(known[c]) for c in examples.values()):
        found = " and ".join(f"{column!r} is {format_type(known[column])}" for column in examples.values())
        raise OptionError(
            f"stack= needs scalars of one kind for {name!r}, but {found or 'it has no typed column'}. "
            "Give them one type with types=, or stack them apart."
        )
    return types


class Stacker:
    """Makes the matrix of some columns, with their nulls filled. Threads may share it."""

    def __init__(self, schema: pa.Schema, name: str, patterns: Any, filler: Filler) -> None:
        types = _checked_types(schema, name, patterns)
        self.columns, self._filler = list(types), filler
        type_, *others = set(types.values())
        is_number = pa.types.is_integer(type_) or pa.types.is_floating(type_)
        # The core takes columns that all have one type of 4 or 8 bytes.
        self._fills: np.ndarray | None = None
        if is_number and type_.byte_width >= 4 and not others:
            fills = pa.concat_arrays(
                [filler.value_for(column, type_) or pa.nulls(1, type_) for column in types]
            )
            self._has_fill = fills.is_valid().to_numpy(False).view(np.uint8)
            self._fills = fills.fill_null(0).to_numpy()

    def matrix(self, batch: pa.RecordBatch) -> np.ndarray:
        """Return the batch's matrix. A null that has no fill value raises Mismatch."""
        if self._fills is not None:
            matrix, word = (
                np.empty((len(batch), len(self.columns)), self._fills.dtype),
                f"u{self._fills.itemsize}",
            )
            if stacking.stack(
                batch.select(self.columns), self._fills.view(word), self._has_fill, matrix.view(word)
            ):
                return matrix
        rows = [self._filler.filled(name, batch[name]).to_numpy(False) for name in self.columns]
        return np.ascontiguousarray(np.array(rows, np.result_type(*{row.dtype for row in rows})).T)
