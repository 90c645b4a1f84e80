"""Some of a file's records, for a source that is a part of its files."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class RecordSubset:
    """Those from `start` to `stop` or, with `bits`, the ones of them whose bit is set."""

    start: int
    stop: int
    count: int
    bits: bytes | None = None
    is_reversed: bool = False

    def among(self, chunks: Iterable[Any]) -> Iterator[Any]:
        """Of a file's Records. It reads no further than it must."""
        kept = self._kept(chunks)
        return (records[::-1] for records in reversed(list(kept))) if self.is_reversed else kept

    def numbers(self) -> Iterator[np.ndarray]:
        for first in range(self.start, self.stop, 1 << 20):
            numbers = np.arange(first, min(first + (1 << 20), self.stop))
            yield numbers[self._places(numbers)]

    def _places(self, numbers: np.ndarray) -> np.ndarray:
        kept = np.flatnonzero((numbers >= self.start) & (numbers < self.stop))
        if self.bits is None:
            return kept
        places = numbers[kept] - self.start
        return kept[np.frombuffer(self.bits, np.uint8)[places >> 3] >> (places & 7) & 1 > 0]

    def _kept(self, chunks: Iterable[Any]) -> Iterator[Any]:
        for records in chunks:
            kept = self._places(numbers := records.positions.numbers)
            if len(kept) or records.damage:
                yield records if len(kept) == len(records) else records[kept]
            if len(records) and numbers[-1] + 1 >= self.stop:
                return
