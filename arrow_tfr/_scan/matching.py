"""Finding which of a file's records pass a filter, without decoding the other columns."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from .._io.files import F, File
from .._io.frames import Records
from .._io.subset import RecordSubset
from .conversion import Conversion
from .options import ReadOptions
from .pipeline import Pipeline, Result
from .reader import RecordTester
from .selection import set_bits
from .skipping import Skipper


class Matcher:
    """Finds the records that pass a conversion's predicate. With no predicate, all intact records do."""

    def __init__(self, conversion: Conversion, options: ReadOptions) -> None:
        self._conversion, self._options = conversion, dataclasses.replace(options, limit=None)

        self._tester, self._skipper = RecordTester(conversion), Skipper.of(conversion, options)

    def numbers(self, file: File) -> Iterator[np.ndarray]:
        """Yield the numbers of the records that pass, in rising order."""
        return Pipeline(self._passing, self._options, select=iter).run(self._skipper.ranges([file]))

    def passing(self, file: F, *, is_inverted: bool = False) -> F:
        """Return the file with only the records that pass chosen or, with `is_inverted`, only the others."""
        bits, count, stop = np.zeros((file.total or 0) // 8 + 1, np.uint8), 0, file.total or 0
        for numbers in filter(len, self.numbers(file)):
            if file.entry and numbers[-1] >= file.entry.rows:
                raise file.changed()
            count, stop = count + len(numbers), max(stop, int(numbers[-1]) + 1)
            if stop // 8 >= len(bits):
                bits = np.concatenate([bits, np.zeros(stop // 8 + 1, np.uint8)])
            set_bits(bits, numbers)
        if is_inverted and not count:
            return file
        bits, count = (~bits, stop - count) if is_inverted else (bits, count)
        return dataclasses.replace(file, chosen=RecordSubset(0, stop, count, bits.tobytes()))

    def _passing(self, records: Records) -> Iterator[Result[np.ndarray]]:
        """Yield the numbers of the records in one chunk that pass."""
        numbers = records.positions.numbers
        yield Result(
            numbers[self._tester.mask(records)] if self._conversion.predicate else numbers, len(numbers)
        )
