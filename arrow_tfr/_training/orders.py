"""The rows at an epoch's positions: of one source, and of a mixture."""

import fractions
from collections.abc import Iterator, Sequence

import numpy as np

from .._io.index import SMALL
from .._io.picking import is_seekable
from .._scan.locator import RowLocator
from .._scan.selection import Selection, permuted

_RUN_BYTES = 1 << 20
_LEAST_RUNS, _MOST_RUNS = 256, 1 << 21
_STRATA = 64
_STREAMS = 16  # files with no random access that are read at a time
_FINE = 2 << 20  # Up to this size, what matters is the mixing and not what is read twice.


class Runs:
    """A view cut into runs of neighbouring records, and their order in each pass over it."""

    def __init__(self, rows: RowLocator, selection: Selection) -> None:
        files, counts = rows.files, np.diff(rows.firsts)
        stored = sum(file.size for file in files)
        is_fine = stored <= _FINE
        packed = [
            number
            for number, file in enumerate(files)
            if counts[number]
            and rows.is_compressed(number)
            and (is_fine or file.size >= SMALL or not file.entry)
        ]
        rows.load_indexes(packed)
        indexes = {number: rows.index(number) for number in packed}
        sizes = [indexes[n].frame_bytes if n in indexes else file.size for n, file in enumerate(files)]
        self.row_bytes = sum(sizes) / max(int(rows.firsts[-1]), 1)
        chosen = self.row_bytes * len(selection)
        size = max(
            min(chosen / (_LEAST_RUNS * (4 if is_fine else 1)), _RUN_BYTES), sum(sizes) / _MOST_RUNS, 1
        )

        starts = []
        for number, (count, first) in enumerate(zip(counts.tolist(), rows.firsts.tolist())):
            parts = (
                min(max(round(sizes[number] / size), 1), count) if is_fine or sizes[number] >= SMALL else 1
            )
            if number in indexes and indexes[number].blocks is not None and not is_fine:
                marks = indexes[number].marks[:-1, 0]  # A block is inflated from its start.
                starts.append(first + marks[:: max(len(marks) // parts, 1)])
            else:
                starts.append(first + np.arange(parts) * count // max(parts, 1))
        self._bounds = np.unique(selection.count_below(np.concatenate([*starts, rows.firsts])))
        self._owners = np.searchsorted(rows.firsts, selection.rising_at(self._bounds[:-1]), "right") - 1
        streamed = [n for n, index in indexes.items() if not (is_fine or is_seekable(files[n], index))]
        self._streamed = np.array(streamed, np.int64)
        self._orders: dict[tuple[object, ...], tuple[np.ndarray, np.ndarray]] = {}

    def _order(self, key: tuple[object, ...]) -> np.ndarray:
        """Any stretch of it draws evenly on the whole view, so that sorted data mixes as well as any."""
        count = len(self._owners)
        numbers, strata = np.arange(count), min(_STRATA, count)
        chance = permuted(numbers, count, *key, "within")
        stratum = numbers * strata // count
        firsts, sizes = np.searchsorted(stratum, stratum), np.bincount(stratum)[stratum]
        turns = np.argsort(np.lexsort((chance, stratum))) - firsts
        times = (turns + (permuted(numbers, count, *key, "among") + 0.5) / count) / sizes
        # A file with no random access gives its runs in their order, while a few others do.
        groups = max(-(-len(self._streamed) // _STREAMS), 1)
        places = permuted(np.arange(len(self._streamed)), len(self._streamed), *key, "files")
        for file, place in zip(self._streamed, places):
            own = slice(*np.searchsorted(self._owners, [file, file + 1]))
            spread = (np.arange(own.stop - own.start) + (chance[own] + 0.5) / count) / max(
                own.stop - own.start, 1
            )
            times[own] = (place % groups + spread) / groups
        return np.argsort(times, kind="stable")

    def at(self, positions: np.ndarray, *key: object) -> np.ndarray:
        """Rising positions of the view."""
        if (known := self._orders.get(key)) is None:
            order = self._order(key)
            known = self._bounds[order], np.append(0, np.cumsum(np.diff(self._bounds)[order]))
            self._orders = {key: known}
        starts, firsts = known
        runs = np.searchsorted(firsts, positions, "right") - 1
        return starts[runs] + positions - firsts[runs]


def dealt(positions: np.ndarray, weights: Sequence[float]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each source, which of the positions are its own, and how many of its own come before each.

    A source takes a position whenever its share of all so far passes a whole number. The others share the
    rest.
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
