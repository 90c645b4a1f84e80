"""Mapping an epoch's positions to rows: the block shuffle of one source, and the mixing of several."""

import fractions
from collections.abc import Iterator, Sequence

import numpy as np

from .._io.index import SMALL
from .._io.picking import is_seekable
from .._scan.locator import RowLocator
from .._scan.selection import Selection, permuted

_RUN_BYTES = 1 << 20
_MIN_RUNS, _MAX_RUNS = 256, 1 << 21
_STRATA = 64
_MAX_STREAMS = 16  # how many files without random access are read at a time
# A source of up to this many bytes is cut into finer runs: mixing well matters more than reading bytes twice.
_FINE = 2 << 20


class BlockShuffle:
    """A shuffle that cuts the selected rows into runs of adjacent records, and permutes the runs."""

    def __init__(self, rows: RowLocator, selection: Selection) -> None:
        files, counts = rows.files, np.diff(rows.firsts)
        stored = sum(file.size for file in files)
        is_small_source = stored <= _FINE
        indexed = [
            number
            for number, file in enumerate(files)
            if counts[number]
            and rows.is_compressed(number)
            and (is_small_source or file.size >= SMALL or not file.entry)
        ]
        rows.load_indexes(indexed)
        indexes = {number: rows.index(number) for number in indexed}
        sizes = [indexes[n].frame_bytes if n in indexes else file.size for n, file in enumerate(files)]
        self.row_bytes = sum(sizes) / max(int(rows.firsts[-1]), 1)
        selected_bytes = self.row_bytes * len(selection)
        run_bytes = max(
            min(selected_bytes / (_MIN_RUNS * (4 if is_small_source else 1)), _RUN_BYTES),
            sum(sizes) / _MAX_RUNS,
            1,
        )

        starts = []
        for number, (count, first) in enumerate(zip(counts.tolist(), rows.firsts.tolist())):
            parts = 1
            if is_small_source or sizes[number] >= SMALL:
                parts = min(max(round(sizes[number] / run_bytes), 1), count)
            if number in indexes and indexes[number].blocks is not None and not is_small_source:
                # A compressed block can only be inflated from its start, so runs begin where blocks do.
                marks = indexes[number].marks[:-1, 0]
                starts.append(first + marks[:: max(len(marks) // parts, 1)])
            else:
                starts.append(first + np.arange(parts) * count // max(parts, 1))
        self._bounds = np.unique(selection.count_below(np.concatenate([*starts, rows.firsts])))
        self._file_of_run = np.searchsorted(rows.firsts, selection.rising_at(self._bounds[:-1]), "right") - 1
        streamed = [
            n for n, index in indexes.items() if not (is_small_source or is_seekable(files[n], index))
        ]
        self._streamed_files = np.array(streamed, np.int64)
        self._cached_order: dict[tuple[object, ...], tuple[np.ndarray, np.ndarray]] = {}

    def _run_order(self, key: tuple[object, ...]) -> np.ndarray:
        """Return the run numbers in the shuffled order that `key` seeds.

        The shuffle is stratified: every part of the order draws evenly on the whole selection, so that sorted
        data mixes as well as any other.
        """
        count = len(self._file_of_run)
        numbers, strata = np.arange(count), min(_STRATA, count)
        shuffled = permuted(numbers, count, *key, "within")
        stratum = numbers * strata // count
        firsts, sizes = np.searchsorted(stratum, stratum), np.bincount(stratum)[stratum]
        rank_in_stratum = np.argsort(np.lexsort((shuffled, stratum))) - firsts
        times = (rank_in_stratum + (permuted(numbers, count, *key, "among") + 0.5) / count) / sizes
        # A file without random access must give its runs in stored order. Such files are read in groups,
        # one group after another, and the files of a group are interleaved.
        groups = max(-(-len(self._streamed_files) // _MAX_STREAMS), 1)
        places = permuted(np.arange(len(self._streamed_files)), len(self._streamed_files), *key, "files")
        for file, place in zip(self._streamed_files, places):
            own = slice(*np.searchsorted(self._file_of_run, [file, file + 1]))
            spread = (np.arange(own.stop - own.start) + (shuffled[own] + 0.5) / count) / max(
                own.stop - own.start, 1
            )
            times[own] = (place % groups + spread) / groups
        return np.argsort(times, kind="stable")

    def at(self, positions: np.ndarray, *key: object) -> np.ndarray:
        """Map positions in the shuffled order to indexes into the selection, counted in stored order.

        `key` seeds the shuffle. The order for the latest key is cached.
        """
        if (known := self._cached_order.get(key)) is None:
            order = self._run_order(key)
            known = self._bounds[order], np.append(0, np.cumsum(np.diff(self._bounds)[order]))
            self._cached_order = {key: known}
        starts, firsts = known
        runs = np.searchsorted(firsts, positions, "right") - 1
        return starts[runs] + positions - firsts[runs]


def assign_to_sources(
    positions: np.ndarray, weights: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Divide positions among the sources of a mixture, in proportion to their weights.

    Yields two arrays for each source: the indexes into `positions` that belong to it, and for each of those,
    how many earlier positions of the epoch belong to it.

    The first source takes a position whenever its rounded share of all positions so far goes up. The other
    sources divide the remaining positions in the same way.
    """
    places = np.arange(len(positions))
    exact = list(map(fractions.Fraction, weights))
    for number, weight in enumerate(exact[:-1]):
        share = (weight / (sum(exact[number:]) or 1)).limit_denominator(1 << 20)
        before, after = (
            (p * share.numerator + share.denominator // 2) // share.denominator
            for p in (positions, positions + 1)
        )
        is_own = after > before
        yield places[is_own], before[is_own]
        places, positions = places[~is_own], (positions - before)[~is_own]
    yield places, positions
