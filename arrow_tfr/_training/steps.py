"""Computing which positions of an epoch each rank takes at each step, without visiting earlier steps.

An epoch is a sequence of positions, which `orders.py` maps to rows. A *segment* is a part of an epoch that is
run with one world size, batch size and `drop_last`. Resuming with other values begins a new segment, which
covers the positions that the previous one had not yet handed out.
"""

import dataclasses
import functools

import numpy as np

from arrow_tfr_errors import OptionError, plural

from .._scan.selection import permuted
from .._views.lengths import spans

_GOLDEN = 0x9E3779B1  # 2**32 divided by the golden ratio. Its multiples follow no short repeating pattern.


@dataclasses.dataclass(frozen=True)
class Segment:
    """A schedule in which each step takes the next positions in order and splits them among the ranks.

    `rows` is the number of positions that were left when the segment began.
    """

    rows: int
    world_size: int
    batch_size: int
    drop_last: bool
    pad_last: bool  # A short batch will be padded, so the last step borrows no rows.
    _: dataclasses.KW_ONLY
    # Vary which part of a step each rank gets. A mixture's sources alternate in a regular pattern, so a rank
    # that always got the same part might always get the same source.
    rotates_ranks: bool = False

    @functools.cached_property
    def steps(self) -> int:
        """The number of steps needed to finish the epoch. Every rank gets one batch in each step."""
        whole, rest = divmod(self.rows, self.world_size * self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def check(self) -> None:
        """Raise OptionError if there are too few rows to give every rank a non-empty batch in each step."""
        if self.rows < self.steps * self.world_size and not self.pad_last:
            raise OptionError(
                f"{plural(self.rows, 'row')} cannot give each of {self.world_size:,} ranks "
                f"{plural(self.steps, 'batch')} with none empty. Pass pad_last=True or drop_last=True."
            )

    def _rows_before(self, step: int) -> int:
        """Return how many rows all ranks together take before `step`.

        If the last step would not have a row for each rank, it borrows rows from the step before it.
        """
        count = min(step * self.world_size * self.batch_size, self.rows)
        borrows = step == self.steps - 1 and not self.pad_last and self.rows >= self.steps * self.world_size
        return min(count, self.rows - self.world_size) if borrows else count

    def _rank_range(self, rank: int, step: int) -> tuple[int, int]:
        """Return the start and stop of a rank's positions when a step's rows are split evenly."""
        start = self._rows_before(step)
        size = self._rows_before(step + 1) - start
        return start + size * rank // self.world_size, start + size * (rank + 1) // self.world_size

    def rows_taken(self, rank: int, steps: int) -> int:
        """Return how many rows a rank has received after `steps` steps."""
        # Only the last two steps can have smaller batches.
        full = min(steps, max(self.steps - 2, 0))
        shares = (self._rank_range(rank, step) for step in range(full, steps))
        return full * self.batch_size + sum(stop - start for start, stop in shares)

    def batch_sizes(self, rank: int, start: int, stop: int) -> np.ndarray:
        """Return the size of a rank's batch in each step from `start` up to `stop`."""
        sizes = np.full(stop - start, self.batch_size)
        for step in range(max(start, self.steps - 2), stop):
            sizes[step - start] = self.rows_taken(rank, step + 1) - self.rows_taken(rank, step)
        return sizes

    def positions(self, rank: int, start: int, stop: int) -> np.ndarray:
        """Return the positions that a rank takes in the steps from `start` up to `stop`."""
        steps = np.arange(start, stop)
        rotation: np.ndarray | int = 0
        if self.rotates_ranks:
            rotation = steps % 2**31 * _GOLDEN % 2**32 * self.world_size >> 32
        firsts = (steps * self.world_size + (rank + rotation) % self.world_size) * self.batch_size
        for step in range(max(start, self.steps - 2), stop):
            firsts[step - start] = self._rank_range(rank, step)[0]
        sizes = self.batch_sizes(rank, start, stop)
        return spans(firsts, sizes)

    def rows_left_after(self, steps: int) -> int:
        """Return how many rows no rank has taken after this many steps."""
        return self.rows - self._rows_before(steps)

    def remaining_positions(self, steps: int, positions: np.ndarray) -> np.ndarray:
        """Convert indexes among the rows left after `steps` steps to positions in this segment."""
        return positions + self._rows_before(steps)


@dataclasses.dataclass(frozen=True)
class WindowedSegment(Segment):
    """A schedule in which each rank reads its own contiguous range, shuffled one window at a time.

    A window is a group of consecutive steps with about `window_rows` rows for each rank. `key` seeds the
    shuffle.
    """

    window_rows: int
    key: tuple[object, ...]

    @functools.cached_property
    def _window_count(self) -> int:
        """The number of windows that the segment's steps are divided into."""
        return max(-(-self.steps // max(self.window_rows // self.batch_size, 1)), 1)

    def window_of(self, step: int) -> tuple[int, int]:
        """Return the first step of the window that contains `step`, and the first step of the next one."""
        window = ((step + 1) * self._window_count - 1) // self.steps
        return window * self.steps // self._window_count, (window + 1) * self.steps // self._window_count

    @functools.cached_property
    def _rank_starts(self) -> np.ndarray:
        """The first position of each rank's range, followed by the end of the last range."""
        return np.cumsum([0, *(self.rows_taken(rank, self.steps) for rank in range(self.world_size))])

    def _shuffled_in_window(self, rank: int, step: int, places: np.ndarray) -> np.ndarray:
        """Permute offsets into a rank's range. They must all lie in the window that contains `step`."""
        first, following = self.window_of(step)
        low, high = self.rows_taken(rank, first), self.rows_taken(rank, following)
        return low + permuted(places - low, high - low, *self.key, rank, first)

    def positions(self, rank: int, start: int, stop: int) -> np.ndarray:
        """Return the positions that a rank takes in steps `start` up to `stop`, which lie in one window."""
        places = np.arange(self.rows_taken(rank, start), self.rows_taken(rank, stop))
        return self._rank_starts[rank] + self._shuffled_in_window(rank, start, places)

    def remaining_positions(self, steps: int, positions: np.ndarray) -> np.ndarray:
        """Convert indexes among the rows left after `steps` steps to positions in this segment.

        Windows that were not begun stay unshuffled, so that the next segment can still fetch them in large
        reads.
        """
        done = np.cumsum([0, *(self.rows_taken(rank, steps) for rank in range(self.world_size))])
        # Rows that drop_last left out lie after the last rank's range, and get the rank `world_size`.
        ranks = np.searchsorted(self._rank_starts - done, positions, "right") - 1
        result = positions + done[np.minimum(ranks + 1, self.world_size)]
        if steps >= self.steps:
            return result
        first, following = self.window_of(steps)
        if first >= steps:  # The segment stopped between two windows.
            return result
        for rank in np.unique(ranks[ranks < self.world_size]).tolist():
            start = self._rank_starts[rank]
            begun = (ranks == rank) & (result - start < self.rows_taken(rank, following))
            result[begun] = start + self._shuffled_in_window(rank, steps, result[begun] - start)
        return result
