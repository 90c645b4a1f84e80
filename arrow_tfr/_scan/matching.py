"""Finding which of a file's records pass a filter, without decoding the other columns."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._dataset.snapshot import Snapshot
from .._io.files import File
from .._io.frames import Records
from .._io.ranges import FileRange
from .._io.subset import RecordSubset
from .conversion import Conversion
from .options import ReadOptions
from .pipeline import Pipeline, Result
from .plan import ScanPlan, plan_scan
from .reader import BatchReader
from .selection import set_bits


class Matcher:
    """Finds the records that pass a conversion's predicate. With no predicate, all intact records do."""

    def __init__(self, conversion: Conversion, options: ReadOptions) -> None:
        self._conversion, self._options = conversion, dataclasses.replace(options, limit=None)
        tested = conversion.predicate.columns if conversion.predicate else []
        self._reader = BatchReader(conversion.filtered(None).project(tested))

    def numbers(self, file: File) -> Iterator[np.ndarray]:
        """Yield the numbers of the records that pass, in rising order."""
        return Pipeline(self._passing, self._options, select=iter).run([FileRange(file)])

    def _passing(self, records: Records) -> Iterator[Result[np.ndarray]]:
        """Yield the numbers of the records in one chunk that pass, a batch at a time."""
        numbers = records.positions.numbers
        if self._conversion.predicate is None:
            yield Result(numbers, len(numbers))
            return
        for decoded in self._reader.decoder.batches(records, records.positions):
            batch, rows = self._reader.convert(decoded).batch, decoded.rows
            predicate = self._conversion.predicate_for(decoded)
            assert predicate
            mask = predicate.mask(dict(zip(batch.schema.names, batch.columns)), rows)
            yield Result(numbers[:rows][mask.to_numpy(zero_copy_only=False)], rows)
            numbers = numbers[rows:]


def plan_filter(source: Any, options: ReadOptions) -> ScanPlan:
    """Plan a scan that decodes only the columns which the filter tests."""
    return plan_scan(source, dataclasses.replace(options, columns=()), infer="all")


def matching_records(source: Any, options: ReadOptions) -> Snapshot:
    """Return a snapshot of just the records that pass the filter, for a caller that needs no schema."""
    plan = plan_filter(source, options)
    matcher, files = Matcher(plan.conversion, plan.options), []
    for file in plan.snapshot.files:
        numbers = np.concatenate([np.zeros(0, np.int64), *matcher.numbers(file)])
        stop = int(numbers[-1]) + 1 if len(numbers) else 0
        bits = np.zeros(stop // 8 + 1, np.uint8)
        set_bits(bits, numbers)
        files.append(dataclasses.replace(file, chosen=RecordSubset(0, stop, len(numbers), bits.tobytes())))
    return plan.snapshot.with_files(files)
