"""Mapping an epoch's positions to rows: the block shuffle of one source, and the mixing of several."""

import fractions
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from .._io.index import SMALL
from .._scan.locator import RowLocator
from .._scan.rows import Rows
from .._scan.selection import Selection, permuted
from .._views.view import View

ROWS, BLOCKS = "rows", "blocks"
_RUN_BYTES = 1 << 20
_MIN_RUNS, _MAX_RUNS = 256, 1 << 21
_STRATA = 64
_MAX_STREAMS = 16  # how many files the order of state format 1 takes in stored order at a time
# A source of up to this many bytes is cut into finer runs: mixing well matters more than reading bytes twice.
_FINE = 2 << 20


def _runs_of_files(
    rows: RowLocator, selected: int, is_of_format_1: bool
) -> tuple[np.ndarray, list[int], float]:
    """Return the rows at which runs begin, the files to take in stored order, and the bytes in a row.

    The runs follow from the files alone, and not from the kind of index that they happen to have.
    """
    files, counts = rows.files, np.diff(rows.firsts)
    is_small_source = sum(file.size for file in files) <= _FINE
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
    row_bytes = sum(sizes) / max(rows.total, 1)
    run_bytes = max(
        min(row_bytes * selected / (_MIN_RUNS * (4 if is_small_source else 1)), _RUN_BYTES),
        sum(sizes) / _MAX_RUNS,
        1,
    )
    streamed = [
        number
        for number, index in indexes.items()
        if is_of_format_1
        and not is_small_source
        and index.blocks is None
        and not getattr(files[number].entry, "blocks", None)
    ]
    starts = []
    for number, (count, first) in enumerate(zip(counts.tolist(), rows.firsts.tolist())):
        parts = 1
        if is_small_source or sizes[number] >= SMALL:
            parts = min(max(round(sizes[number] / run_bytes), 1), count)
        if number in indexes and not is_small_source and number not in streamed:
            # Inflating can begin only at a block or a restart point, so runs begin where those do.
            marks = indexes[number].marks[:-1, 0]
            starts.append(first + marks[:: max(len(marks) // parts, 1)])
        else:
            starts.append(first + np.arange(parts) * count // max(parts, 1))
    return np.concatenate([*starts, rows.firsts]), streamed, row_bytes


class BlockShuffle:
    """A shuffle that cuts the selected rows into runs of adjacent records, and permutes the runs."""

    def __init__(self, rows: Rows, selection: Selection, is_of_format_1: bool = False) -> None:
        """The order of state format 1 takes the runs of other tools' compressed files in stored order."""
        self._streamed: list[tuple[int, int]] = []  # the first and the last run of each such file
        if isinstance(rows, RowLocator):
            starts, streamed, self.row_bytes = _runs_of_files(rows, len(selection), is_of_format_1)
            self.bounds = np.unique(selection.count_below(starts))
            owners = np.searchsorted(rows.firsts, selection.rising_at(self.bounds[:-1]), "right") - 1
            self._streamed = [tuple(np.searchsorted(owners, [file, file + 1])) for file in streamed]
        else:
            assert isinstance(rows, View)
            bounds = BlockShuffle(rows.base, rows.selection).bounds
            positions = len(rows.selection) - bounds[1:] if rows.selection.is_reversed else bounds[:-1]
            self.row_bytes, starts = rows.row_bytes, np.append(rows.rows_before(positions), rows.total)
            self.bounds = np.unique(selection.count_below(starts))
        self._cached_order: dict[tuple[object, ...], tuple[np.ndarray, np.ndarray]] = {}

    def _run_order(self, key: tuple[object, ...]) -> np.ndarray:
        """Return the run numbers in the shuffled order that `key` seeds.

        The shuffle is stratified: every part of the order draws evenly on the whole selection, so that sorted
        data mixes as well as any other.
        """
        count = len(self.bounds) - 1
        numbers, strata = np.arange(count), min(_STRATA, count)
        shuffled = permuted(numbers, count, *key, "within")
        stratum = numbers * strata // count
        firsts, sizes = np.searchsorted(stratum, stratum), np.bincount(stratum)[stratum]
        rank_in_stratum = np.argsort(np.lexsort((shuffled, stratum))) - firsts
        times = (rank_in_stratum + (permuted(numbers, count, *key, "among") + 0.5) / count) / sizes
        # Files that are taken in stored order come in groups, and the files of a group are interleaved.
        groups = max(-(-len(self._streamed) // _MAX_STREAMS), 1)
        places = permuted(np.arange(len(self._streamed)), len(self._streamed), *key, "files")
        for own, place in zip(itertools.starmap(slice, self._streamed), places):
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
            known = self.bounds[order], np.append(0, np.cumsum(np.diff(self.bounds)[order]))
            self._cached_order = {key: known}
        starts, firsts = known
        runs = np.searchsorted(firsts, positions, "right") - 1
        return starts[runs] + positions - firsts[runs]


class Order:
    """The row at each position of each epoch.

    A source is read again and again, each time in a new order. It keeps its place from one epoch to
    the next. In the order of state format 1, each source began anew with each epoch.
    """

    def __init__(
        self,
        sources: Sequence[tuple[Rows, Selection]],
        weights: Sequence[float],
        shuffle: str | None,
        seed: int,
        epoch_size: int,
        is_of_format_1: bool,
    ) -> None:
        self._selections, self._weights = [selection for _, selection in sources], weights
        self._shuffle, self._seed, self._epoch_size, self._is_of_format_1 = (
            shuffle,
            seed,
            epoch_size,
            is_of_format_1,
        )
        self._blocks = (
            [BlockShuffle(*source, is_of_format_1) for source in sources] if shuffle == BLOCKS else []
        )
        sizes = [blocks.row_bytes for blocks in self._blocks] or [rows.row_bytes for rows, _ in sources]
        self.row_bytes = max(float(np.dot(sizes, weights)), 1)

    def rows_at(self, positions: np.ndarray, epoch: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indexes into `positions` that belong to each source, and its row numbers there."""
        positions = positions if self._is_of_format_1 else positions + epoch * self._epoch_size
        for source, (places, counts) in enumerate(assign_to_sources(positions, self._weights)):
            yield places, self._rows_of(source, counts, epoch) if len(places) else counts

    def _rows_of(self, source: int, counts: np.ndarray, epoch: int) -> np.ndarray:
        """Return the row number of each draw from one source.

        Draws count from 0 and wrap around at the source's end. With shuffling, each pass has its own order.
        """
        selection = self._selections[source]
        passes, positions = np.divmod(counts, len(selection))
        if self._shuffle is None:
            return selection.at(positions)
        is_tiny = len(self._selections) > 1 and len(selection) <= _MIN_RUNS and not self._is_of_format_1
        order = np.argsort(passes, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(passes[order])) + 1):
            number = int(passes[own[0]])
            key = (
                (self._seed, epoch, source, number)
                if self._is_of_format_1
                else (self._seed, number, source, 0)
            )
            if self._shuffle == ROWS or is_tiny:
                positions[own] = permuted(positions[own], len(selection), *key)
            else:
                positions[own] = self._blocks[source].at(positions[own], *key)
        return selection.rising_at(positions)


def assign_to_sources(
    positions: np.ndarray, weights: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Divide positions among the sources of a mixture, in proportion to their weights.

    Yields two arrays for each source: the indexes into `positions` that belong to it, and for each of those,
    how many earlier positions belong to it.

    The first source takes a position whenever its rounded share of all positions so far goes up. The other
    sources divide the remaining positions in the same way.
    """
    places = np.arange(len(positions))
    exact = list(map(fractions.Fraction, weights))
    for number, weight in enumerate(exact[:-1]):
        share = (weight / (sum(exact[number:]) or 1)).limit_denominator(1 << 20)
        before, after = (
            p // share.denominator * share.numerator
            + (p % share.denominator * share.numerator + share.denominator // 2) // share.denominator
            for p in (positions, positions + 1)
        )
        is_own = after > before
        yield places[is_own], before[is_own]
        places, positions = places[~is_own], (positions - before)[~is_own]
    yield places, positions
