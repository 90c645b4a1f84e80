"""Which of a file's records pass a filter."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._codec.decoder import Decoder
from .._dataset.snapshot import Snapshot
from .._io.chosen import Chosen
from .._io.files import File
from .._io.frames import Records
from .._io.ranges import Piece
from .conversion import Conversion
from .filters import Filter
from .options import ReadOptions
from .pipeline import Pipeline, Result
from .plan import ScanPlan, plan_scan
from .selection import set_bits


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


def plan_filter(source: Any, options: ReadOptions) -> ScanPlan:
    """Of no more than the columns that its filter tests."""
    return plan_scan(source, dataclasses.replace(options, columns=()), infer="all")


def passing(source: Any, options: ReadOptions) -> Snapshot:
    """The source with only those records chosen that pass the filter, for a caller that has no schema."""
    plan = plan_filter(source, options)
    matcher, files = Matcher(plan.conversion, plan.options), []
    for file in plan.snapshot.files:
        numbers = np.concatenate([np.zeros(0, np.int64), *matcher.numbers(file)])
        stop = int(numbers[-1]) + 1 if len(numbers) else 0
        set_bits(bits := np.zeros(stop // 8 + 1, np.uint8), numbers)
        files.append(dataclasses.replace(file, chosen=Chosen(0, stop, len(numbers), bits.tobytes())))
    return plan.snapshot.with_files(files)
