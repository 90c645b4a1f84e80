"""The last two stages: converting decoded rows to NumPy, and cutting them into batches."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError

from .._codec.tables import in_multiples
from .._objects.arrays import cut_arrays, pooled, to_arrays
from .fill import Filler
from .images import ImageDecoder, ImageSpec
from .stacking import Stacker

IS_PADDING = "is_padding"
_CELLS = 1 << 16  # how many cells of a stream are converted at once: few enough to stay in the CPU's cache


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
            name: Stacker(schema, name, patterns, self._filler or Filler(schema, {}))
            for name, patterns in (stack or {}).items()
        }
        stacked = {column for stacker in self._stacks.values() for column in stacker.columns}
        self._others = [name for name in schema.names if name not in stacked]
        added = [*self._stacks, *[IS_PADDING] * pads]
        for name in added:
            if name in self._others or added.count(name) > 1:
                raise OptionError(
                    f"there already is a column {name!r}, which the loader would add. Leave it out with "
                    "columns=, or give the stack another name.",
                    column=name,
                )
        self.images = ImageDecoder(schema, images) if images else None

    def converted(self, batch: pa.RecordBatch) -> dict[str, Any]:
        """Return the arrays of all these rows."""
        others = batch.select(self._others) if self._stacks else batch
        arrays = to_arrays(others, self._filler.as_numpy) if self._filler else to_arrays(others)
        return arrays | {name: stacker.matrix(batch) for name, stacker in self._stacks.items()}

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
