"""Which positions of an epoch each rank takes at each step. It is all arithmetic, on any part of the epoch.

An epoch is a sequence of positions. A *leg* deals those that are left to one number of ranks; a resume on
another number begins a new leg, over what the last one has not handed out.
"""

import dataclasses
import functools

import numpy as np

from arrow_tfr_errors import OptionError, plural

from .._scan.selection import permuted

_GOLDEN = 0x9E3779B1  # 2**32 over the golden ratio, whose multiples have no period


@dataclasses.dataclass(frozen=True)
class Leg:
    """Each step takes the next rows, and the ranks share those."""

    rows: int
    world_size: int
    batch_size: int
    drop_last: bool
    _: dataclasses.KW_ONLY
    takes_turns: bool = False  # The ranks' shares move about, lest they fall in step with a mixture's period.

    @functools.cached_property
    def steps(self) -> int:
        whole, rest = divmod(self.rows, self.world_size * self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def check(self) -> None:
        if self.rows < self.steps * self.world_size:
            way_out = "Pass drop_last=True" if self.steps > 1 else "Use fewer ranks, or drop_last=True"
            raise OptionError(
                f"{plural(self.rows, 'row')} cannot give each of {self.world_size:,} ranks "
                f"{plural(self.steps, 'batch')} with none empty. {way_out}."
            )

    def _before(self, step: int) -> int:
        """The last step borrows from the one before it, if it must, to have a row for each rank."""
        count = min(step * self.world_size * self.batch_size, self.rows)
        return min(count, self.rows - self.world_size) if step == self.steps - 1 else count

    def _share(self, rank: int, step: int) -> tuple[int, int]:
        start = self._before(step)
        size = self._before(step + 1) - start
        return start + size * rank // self.world_size, start + size * (rank + 1) // self.world_size

    def taken(self, rank: int, steps: int) -> int:
        """How many rows the rank has had after so many steps."""
        full = min(steps, max(self.steps - 2, 0))
        shares = (self._share(rank, step) for step in range(full, steps))
        return full * self.batch_size + sum(stop - start for start, stop in shares)

    def sizes(self, rank: int, start: int, stop: int) -> np.ndarray:
        """Of its batches."""
        sizes = np.full(stop - start, self.batch_size)
        for step in range(max(start, self.steps - 2), stop):
            sizes[step - start] = self.taken(rank, step + 1) - self.taken(rank, step)
        return sizes

    def positions(self, rank: int, start: int, stop: int) -> np.ndarray:
        """Of the rank's rows in those steps."""
        steps = np.arange(start, stop)
        turns = (steps % 2**31 * _GOLDEN % 2**32 * self.world_size >> 32) if self.takes_turns else 0
        firsts = (steps * self.world_size + (rank + turns) % self.world_size) * self.batch_size
        for step in range(max(start, self.steps - 2), stop):
            firsts[step - start] = self._share(rank, step)[0]
        sizes = self.sizes(rank, start, stop)
        return np.repeat(firsts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())

    def left_after(self, steps: int) -> int:
        return self.rows - self._before(steps)

    def rest(self, steps: int, positions: np.ndarray) -> np.ndarray:
        """From positions among what is left after so many steps, to its own."""
        return positions + self._before(steps)


@dataclasses.dataclass(frozen=True)
class WindowedLeg(Leg):
    """Each rank takes a stretch of its own, a window at a time, and mixes the rows of each window."""

    window_rows: int
    key: tuple[object, ...]

    @functools.cached_property
    def _windows(self) -> int:
        return max(-(-self.steps // max(self.window_rows // self.batch_size, 1)), 1)

    def window_of(self, step: int) -> tuple[int, int]:
        """Its first step, and that of the next."""
        window = ((step + 1) * self._windows - 1) // self.steps
        return window * self.steps // self._windows, (window + 1) * self.steps // self._windows

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(self.taken(rank, self.steps) for rank in range(self.world_size))])

    def _mixed(self, rank: int, step: int, places: np.ndarray) -> np.ndarray:
        """Of places in the rank's stretch that lie in the window of `step`."""
        first, following = self.window_of(step)
        low, high = self.taken(rank, first), self.taken(rank, following)
        return low + permuted(places - low, high - low, *self.key, rank, first)

    def positions(self, rank: int, start: int, stop: int) -> np.ndarray:
        """The steps lie in one window."""
        places = np.arange(self.taken(rank, start), self.taken(rank, stop))
        return self._starts[rank] + self._mixed(rank, start, places)

    def rest(self, steps: int, positions: np.ndarray) -> np.ndarray:
        """Windows that were not begun stay unmixed, so that the next leg's are as cheap to fetch."""
        done = np.cumsum([0, *(self.taken(rank, steps) for rank in range(self.world_size))])
        ranks = (
            np.searchsorted(self._starts - done, positions, "right") - 1
        )  # One past the last has dropped rows.
        result = positions + done[np.minimum(ranks + 1, self.world_size)]
        first, following = self.window_of(steps) if steps < self.steps else (steps, steps)
        for rank in np.unique(ranks[ranks < self.world_size]).tolist() if first < steps else ():
            start = self._starts[rank]
            begun = (ranks == rank) & (result - start < self.taken(rank, following))
            result[begun] = start + self._mixed(rank, steps, result[begun] - start)
        return result
