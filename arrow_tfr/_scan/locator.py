"""Random access to the rows of a scan plan by their numbers."""

import bisect
import dataclasses
import functools
import hashlib
import itertools
import posixpath
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError
from arrow_tfr_storage.threads import ordered_map

from .._dataset.indexes import Indexes
from .._filter.predicate import Match
from .._io.files import File, requests_at_once
from .._io.index import Index
from .._io.picking import (
    PickedRecords,
    RecordRequest,
    payload_of,
    pick,
)
from .._io.subset import RecordSubset
from .conversion import Conversion
from .matching import Matcher
from .plan import ScanPlan
from .reader import BatchReader
from .rows import Rows
from .selection import Bits, Selection, set_bits


class RowLocator(Rows):
    """Maps row numbers to the records of a plan's files, and reads those records.

    Rows are numbered through all the files, ignoring the plan's filter and limit. `firsts` holds the number
    of each file's first row, and then the total. Threads may share a locator.
    """

    def __init__(
        self, plan: ScanPlan, counts: Sequence[int] | None = None, indexes: Indexes | None = None
    ) -> None:
        self.plan, self.files = plan, plan.snapshot.files
        self._frame_options = plan.options.frame_options
        self.indexes = indexes or plan.options.indexes_for(self.files)
        self._checked: dict[int, Index] = {}
        self._bytes = sum(file.size for file in self.files)
        if counts is None:
            known = [
                None if self._frame_options.skip or file.may_be_short else file.total for file in self.files
            ]
            self.load_indexes([number for number, count in enumerate(known) if count is None])
            counts = [
                self.index(number).rows if count is None else count for number, count in enumerate(known)
            ]
        self._firsts = list(itertools.accumulate(counts, initial=0))
        self.firsts = np.array(self._firsts, np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowLocator, (self.plan, np.diff(self.firsts).tolist())

    def _with_conversion(self, conversion: Conversion) -> Self:
        """Return a copy that shares the indexes, and converts records in another way."""
        changed = object.__new__(type(self))
        changed.__dict__.update(self.__dict__, plan=dataclasses.replace(self.plan, conversion=conversion))
        changed.__dict__.pop("reader", None)
        return changed

    def with_columns(self, names: Sequence[str]) -> Self:
        return self._with_conversion(self.conversion.project(names))

    def with_types(self, change: Callable[[pa.DataType], pa.DataType]) -> Self:
        return self._with_conversion(self.conversion.with_types(change))

    @property
    def conversion(self) -> Conversion:
        return self.plan.conversion

    @property
    def total(self) -> int:
        return self._firsts[-1]

    @functools.cached_property
    def reader(self) -> BatchReader:
        return BatchReader(self.conversion)

    def table(self, picks: PickedRecords) -> pa.Table:
        return self.reader.picked_table(picks)

    def emit_warnings(self) -> None:
        self.reader.emit_warnings()

    def load_indexes(self, numbers: Sequence[int]) -> None:
        """Load the indexes of the files at these positions concurrently."""
        if files := [self.files[number] for number in numbers if number not in self._checked]:
            self.indexes.load(files)

    def index(self, number: int) -> Index:
        """Return the index of the file at this position. It is loaded and checked on first use."""
        if (index := self._checked.get(number)) is None:
            file = self.files[number]
            index = self.indexes.of(file)
            counted = (
                self._firsts[number + 1] - self._firsts[number]
                if hasattr(self, "firsts")
                else file.expected_rows
            )
            if counted not in (None, index.rows) and not self._frame_options.skip:
                raise file.miscounted(index.rows)
            self._checked[number] = index
        return index

    def is_compressed(self, number: int) -> bool:
        """Tell whether the file at this position is compressed."""
        entry = self.files[number].entry
        return bool(entry.compression) if entry else self.index(number).is_compressed

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the files' names, sizes, checksums and row counts.

        Moving their folder does not change it.
        """
        edges = ordered_map(lambda file: file.edges(), self.files, min(requests_at_once(self.files), 16))
        facts = []
        for file, checksum in zip(self.files, edges):
            path = file.entry.path if file.entry else file.url
            name = posixpath.basename(path) if file.store else ""
            facts.append((name, file.size, checksum, file.entry and file.entry.crc32c))
        return hashlib.sha256(ascii((facts, self._firsts)).encode()).hexdigest()

    def selection(self) -> Selection:
        """Return the rows that the plan would read with no limit.

        It scans the files in which only some rows may pass the filter, and every file if damage is skipped.
        """
        options = self.plan.options
        selection = Selection((range(self._firsts[-1]),))
        must_scan = (self.plan.classify() != Match.ALL) | options.frame_options.skip
        if not (must_scan.any() or any(file.chosen for file in self.files)):
            return selection
        bits = np.zeros(self._firsts[-1] // 8 + 1, np.uint8)
        matcher = Matcher(self.plan.conversion, options)
        for file, scans, first, stop in zip(self.files, must_scan, self._firsts, self._firsts[1:]):
            chosen = file.chosen or RecordSubset(0, stop - first, stop - first)
            if chosen.is_reversed:
                raise OptionError("a reversed view takes no further options. Reverse the result instead.")
            for numbers in matcher.numbers(file) if scans else chosen.numbers():
                set_bits(bits, first + numbers)
        return selection.then(Bits(bits.tobytes()))

    @functools.cached_property
    def prefers_runs(self) -> bool:
        return any(file.is_remote or self.is_compressed(number) for number, file in enumerate(self.files))

    @functools.cached_property
    def row_bytes(self) -> float:
        """The estimated uncompressed size of a row, assuming that all files compress as the first does."""
        ratio = self.index(0).frame_bytes / self.files[0].size if self._bytes and self.is_compressed(0) else 1
        return self._bytes * max(ratio, 1) / max(self._firsts[-1], 1)

    def payload(self, row: int) -> tuple[File, bytes | None]:
        """Return a row's file and its serialized record.

        The record is None if `pick_one` is needed instead.
        """
        number = bisect.bisect_right(self._firsts, row) - 1
        file = self.files[number]
        return file, payload_of(file, self.index(number), row - self._firsts[number], self._frame_options)

    def pick_one(self, row: int) -> PickedRecords:
        """Read the record of one row."""
        number = bisect.bisect_right(self._firsts, row) - 1
        numbers = np.array([row - self._firsts[number]])
        return pick([RecordRequest(self.files[number], self.index(number), numbers)], self._frame_options)

    def pick(self, rows: np.ndarray) -> PickedRecords:
        distinct, order = np.unique(rows, return_inverse=True)
        owners = np.searchsorted(self.firsts, distinct, "right") - 1
        cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(distinct)]
        numbers, files = distinct - self.firsts[owners], owners[cuts[:-1]].tolist()
        self.load_indexes(files)
        wanted = [
            RecordRequest(self.files[file], self.index(file), numbers[start:stop])
            for file, start, stop in zip(files, cuts, cuts[1:])
        ]
        return pick(wanted, self._frame_options)[order]
