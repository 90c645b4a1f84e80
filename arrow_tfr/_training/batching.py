"""The last two stages: converting decoded rows to NumPy, and cutting them into batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, near_matches
from arrow_tfr_registry.nesting import is_tensor
from arrow_tfr_registry.type_text import format_type

from .._codec.overrides import expand_globs
from .._codec.tables import in_multiples
from .._objects.arrays import cut_arrays, pooled, to_arrays
from .fill import Filler
from .images import ImageDecoder, ImageSpec

IS_PADDING = "is_padding"
_CELLS = 1 << 16  # how many cells of a stream are converted at once: few enough to stay in the CPU's cache


def _stacked_columns(schema: pa.Schema, name: str, patterns: Any) -> list[str]:
    """Return the columns that go into one matrix, or raise unless they are scalars of one kind."""
    names = list(expand_globs([patterns] if isinstance(patterns, str) else list(patterns), schema.names))
    if absent := next((column for column in names if column not in schema.names), None):
        raise OptionError(
            f"stack= has {absent!r}, which matches no column. {near_matches(absent, schema.names)}"
        )
    kinds = {
        "integers"
        if pa.types.is_integer(type_) and type_ != pa.uint64()
        else "floats"
        if pa.types.is_floating(type_)
        else type_: column
        for column in names
        if (type_ := schema.field(column).type) != pa.null()
    }
    if len(kinds) != 1 or any(
        schema.field(column).type.num_fields or is_tensor(schema.field(column).type)
        for column in kinds.values()
    ):
        found = " and ".join(
            f"{column!r} is {format_type(schema.field(column).type)}" for column in kinds.values()
        )
        raise OptionError(
            f"stack= needs scalars of one kind for {name!r}, but {found or 'it has no typed column'}. "
            f"Give them one type with types=, or stack them apart."
        )
    return names


class Batcher:
    """Makes batches of NumPy arrays from rows of one schema. Threads may share it.

    With no `fill`, nulls are masked. With one, they are replaced, or raise Mismatch.
    """

    def __init__(
        self,
        schema: pa.Schema,
        fill: Mapping[str, Any] | None = None,
        stack: Mapping[str, Any] | None = None,
        images: Mapping[str, ImageSpec] | None = None,
        pads: bool = False,
    ) -> None:
        self._filler = None if fill is None else Filler(schema, fill)
        self._stacks = {
            name: _stacked_columns(schema, name, patterns) for name, patterns in (stack or {}).items()
        }
        stacked = {column for names in self._stacks.values() for column in names}
        self._others = [name for name in schema.names if name not in stacked]
        for name in [*self._stacks, *[IS_PADDING] * pads]:
            if name in self._others:
                raise OptionError(
                    f"the data has a column {name!r}, which the loader would add. Leave it out with "
                    f"columns=.",
                    column=name,
                )
        self.images = ImageDecoder(schema, images) if images else None

    def _matrix(self, batch: pa.RecordBatch, names: Sequence[str]) -> np.ndarray:
        assert self._filler
        rows = [self._filler.filled_values(name, batch[name]) for name in names]
        matrix = np.array(rows, np.result_type(*{row.dtype for row in rows}))
        return np.ascontiguousarray(matrix.T)

    def converted(self, batch: pa.RecordBatch) -> dict[str, Any]:
        """Return the arrays of all these rows."""
        others = batch.select(self._others) if self._stacks else batch
        arrays = to_arrays(self._filler.filled(others) if self._filler else others)
        return arrays | {name: self._matrix(batch, names) for name, names in self._stacks.items()}

    def in_sizes(
        self, batches: Iterable[pa.RecordBatch], size: int, drop_last: bool
    ) -> Iterator[dict[str, Any]]:
        """Yield a stream's rows in batches of `size`. Converting many batches at once is much faster."""
        for run in map(pooled, in_multiples(batches, size)):
            step = size * max(_CELLS // (size * run.num_columns + 1), 1)
            for start in range(0, len(run), step) if len(run) >= size or not drop_last else ():
                part = run.slice(start, min(step, len(run) - start))
                yield from cut_arrays(
                    self.converted(part), np.append(np.arange(0, len(part), size), len(part))
                )
