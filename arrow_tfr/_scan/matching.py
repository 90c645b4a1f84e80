"""Finding which of a file's records pass a filter, without decoding the other columns."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._dataset.snapshot import Snapshot
from .._io.files import File
from .._io.frames import Records
from .._io.subset import RecordSubset
from .conversion import Conversion
from .options import ReadOptions
from .pipeline import Pipeline, Result
from .plan import ScanPlan, plan_scan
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

    def _passing(self, records: Records) -> Iterator[Result[np.ndarray]]:
        """Yield the numbers of the records in one chunk that pass."""
        numbers = records.positions.numbers
        yield Result(
            numbers[self._tester.mask(records)] if self._conversion.predicate else numbers, len(numbers)
        )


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
