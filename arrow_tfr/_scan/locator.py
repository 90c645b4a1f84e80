"""Random access to the rows of a scan plan by their numbers."""

import bisect
import functools
import hashlib
import itertools
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrow_tfr_errors import OptionError
from arrow_tfr_storage.threads import ordered_map

from .._dataset.indexes import index_of
from .._filter.predicate import Match
from .._io.files import File, requests_at_once
from .._io.index import Index
from .._io.picking import (
    PickedRecords,
    RecordRequest,
    Streams,
    is_seekable,
    no_random_access,
    payload_of,
    pick,
)
from .._io.subset import RecordSubset
from .matching import Matcher
from .plan import ScanPlan
from .selection import Bits, Selection, set_bits

_MOST_MARKS = 12 << 20  # the limit on index marks in memory for all files together, at 16 bytes each


class RowLocator:
    """Maps row numbers to the records of a plan's files, and reads those records.

    Rows are numbered through all the files, ignoring the plan's filter and limit. `firsts` holds the number
    of each file's first row, and then the total. Threads may share a locator.
    """

    def __init__(self, plan: ScanPlan, counts: Sequence[int] | None = None) -> None:
        self.plan, self.files = plan, plan.snapshot.files
        self._frame_options = plan.options.frame_options
        self._indexes: dict[int, Index] = {}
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

    def load_indexes(self, numbers: Sequence[int]) -> None:
        """Load the indexes of the files at these positions concurrently."""
        numbers = [number for number in numbers if number not in self._indexes]
        files = [self.files[number] for number in numbers]
        is_local = all(file.is_local for file in files)
        threads = self.plan.options.threads if is_local else min(requests_at_once(files), 16)
        list(ordered_map(self.index, numbers, min(threads, len(files)) or 1))

    def index(self, number: int) -> Index:
        """Return the index of the file at this position. It is loaded and checked on first use."""
        if (index := self._indexes.get(number)) is None:
            file = self.files[number]
            index = index_of(file, self._frame_options)
            if not self._frame_options.skip:
                index = index.thinned(_MOST_MARKS * file.size // max(self._bytes, 1))
                if hasattr(self, "firsts") and index.rows != self._firsts[number + 1] - self._firsts[number]:
                    raise file.miscounted(index.rows)
                if file.expected_rows not in (None, index.rows):
                    raise file.miscounted(index.rows)
            self._indexes[number] = index
        return index

    def is_compressed(self, number: int) -> bool:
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
    def is_packed(self) -> bool:
        """Whether any file is remote or compressed, and so best read in large parts."""
        return any(file.is_remote or self.is_compressed(number) for number, file in enumerate(self.files))

    @functools.cached_property
    def row_bytes(self) -> float:
        """The estimated uncompressed size of a row, assuming that all files compress as the first does."""
        ratio = self.index(0).frame_bytes / self.files[0].size if self._bytes and self.is_compressed(0) else 1
        return self._bytes * max(ratio, 1) / max(self._firsts[-1], 1)

    def check_seekable(self) -> None:
        """Raise if any file that has rows does not allow random access."""
        numbers = [n for n in range(len(self.files)) if self.is_compressed(n)]
        self.load_indexes(numbers)
        for number in numbers:
            if self.index(number).rows and not is_seekable(self.files[number], self.index(number)):
                raise no_random_access(self.files[number])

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

    def pick(self, rows: np.ndarray, streams: Streams | None = None) -> PickedRecords:
        """Read the records of these rows, in the given order.

        Rows may repeat, and there must be at least one.
        """
        distinct, order = np.unique(rows, return_inverse=True)
        owners = np.searchsorted(self.firsts, distinct, "right") - 1
        cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(distinct)]
        numbers, files = distinct - self.firsts[owners], owners[cuts[:-1]].tolist()
        self.load_indexes(files)
        wanted = [
            RecordRequest(self.files[file], self.index(file), numbers[start:stop])
            for file, start, stop in zip(files, cuts, cuts[1:])
        ]
        return pick(wanted, self._frame_options, streams)[order]
