"""A subset of one file's records, for a source that includes only some rows."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class RecordSubset:
    """The records numbered from `start` up to `stop`, or only those of them whose bit is set in `bits`."""

    start: int
    stop: int
    count: int
    bits: bytes | None = None
    is_reversed: bool = False

    def among(self, chunks: Iterable[Any]) -> Iterator[Any]:
        """Filter a file's chunks of Records down to this subset, and stop reading after its last record."""
        kept = self._filter_chunks(chunks)
        return (records[::-1] for records in reversed(list(kept))) if self.is_reversed else kept

    def numbers(self) -> Iterator[np.ndarray]:
        """Yield the numbers of the subset's records in rising order, an array at a time."""
        for first in range(self.start, self.stop, 1 << 20):
            numbers = np.arange(first, min(first + (1 << 20), self.stop))
            yield numbers[self._positions_in(numbers)]

    def _positions_in(self, numbers: np.ndarray) -> np.ndarray:
        """Return the positions in `numbers` of the records that belong to the subset."""
        kept = np.flatnonzero((numbers >= self.start) & (numbers < self.stop))
        if self.bits is None:
            return kept
        places = numbers[kept] - self.start
        return kept[np.frombuffer(self.bits, np.uint8)[places >> 3] >> (places & 7) & 1 > 0]

    def _filter_chunks(self, chunks: Iterable[Any]) -> Iterator[Any]:
        """Yield the chunks with only this subset's records, and stop after its last one."""
        for records in chunks:
            kept = self._positions_in(numbers := records.positions.numbers)
            if len(kept) or records.damage:
                yield records if len(kept) == len(records) else records[kept]
            if len(records) and numbers[-1] + 1 >= self.stop:
                return
