"""Which of a file's records pass a filter."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from .._codec.decoder import Decoder
from .._io.files import File
from .._io.frames import Records
from .._io.ranges import Piece
from .conversion import Conversion
from .filters import Filter
from .options import ReadOptions
from .pipeline import Pipeline, Result


class Matcher:
    """Only the filter's columns are decoded. With no filter, all intact records pass."""

    def __init__(self, conversion: Conversion, options: ReadOptions) -> None:
        self._conversion, self._options = conversion, dataclasses.replace(options, limit=None)
        self._tested = dataclasses.replace(conversion, filter=Filter()).project(conversion.filter.columns)
        self._decoder = Decoder(self._tested.request)

    def numbers(self, file: File) -> Iterator[np.ndarray]:
        return Pipeline(self._passing, self._options, select=iter).run([Piece(file)])

    def _passing(self, records: Records) -> Iterator[Result[np.ndarray]]:
        numbers = records.positions.numbers
        if not self._conversion.filter.alternatives:
            yield Result(numbers, len(numbers))
            return
        for batch in self._decoder.batches(records, records.positions):
            values = self._tested.convert(batch, records.positions.file)
            mask = self._conversion.mask(dict(zip(values.schema.names, values.columns))).fill_null(False)
            yield Result(numbers[batch.first :][: batch.rows][mask.to_numpy(False)], batch.rows)
