"""The rows of a source that a view selects. A selection pickles as its steps, not as a list of rows."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._io.subset import RecordSubset
from .._wire import order

STEP = 1 << 20  # positions that are worked on at a time


def permuted(positions: np.ndarray, size: int, *key: object) -> np.ndarray:
    """Map positions through the pseudo-random permutation of range(size) that `key` determines.

    The result is the same on any machine and in any release.
    """
    result = np.array(positions, np.int64)
    order.permute(result, size, int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:8]))
    return result


def in_steps(start: int, stop: int) -> Iterator[np.ndarray]:
    """Yield the numbers from `start` up to `stop`, in arrays of at most STEP."""
    return (np.arange(first, min(first + STEP, stop)) for first in range(start, stop, STEP))


class Bits:
    """A selection step that keeps the positions whose bit is set in a bitmap."""

    def __init__(self, bits: bytes) -> None:
        self._bits = np.frombuffer(bits + bytes(64 - len(bits) % 64), np.uint8)
        totals = np.cumsum(np.bitwise_count(self._bits.view(np.uint64)).reshape(-1, 8).sum(1, np.int64))
        self._before, self._count = np.append(0, totals[:-1]), int(totals[-1])

    def __len__(self) -> int:
        return self._count

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Return the position of the n-th set bit, for each n in `positions`."""
        result = np.array(positions, np.int64)
        order.select(self._bits, self._before, result)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (zlib.compress(self._bits.tobytes(), 1),)

    @functools.cached_property
    def _digest(self) -> str:
        """A hash of which bits are set."""
        return hashlib.sha256(self._bits.tobytes().rstrip(b"\0")).hexdigest()

    def __repr__(self) -> str:
        return f"Bits({self._digest})"


def _unpacked(packed: bytes) -> Bits:
    """Rebuild a pickled bitmap from its compressed bytes."""
    return Bits(zlib.decompress(packed))


@dataclasses.dataclass(frozen=True)
class Share:
    """A selection step that keeps one part of a random split, in the original order.

    It keeps the positions that the seeded permutation of range(total) maps into start..stop.
    """

    total: int
    seed: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Return the n-th position that is kept, for each n in `positions`."""
        return _bits_of(self).at(positions)


@functools.lru_cache(maxsize=16)
def _bits_of(share: Share) -> Bits:
    """Return the bitmap of the rows that belong to one part of a random split."""
    places = (permuted(part, share.total, "split", share.seed) for part in in_steps(0, share.total))
    return Bits(
        b"".join(
            np.packbits((share.start <= p) & (p < share.stop), bitorder="little").tobytes() for p in places
        )
    )


@dataclasses.dataclass(frozen=True)
class Selection:
    """The rows of a view, as a chain of steps.

    Each step picks among the rows that the previous one left, and keeps their order.
    """

    steps: tuple[range | Bits | Share, ...]
    is_reversed: bool = False
    # How often `split_by` has divided these rows. It salts the hash, so that a part can be divided again.
    hash_splits: int = dataclasses.field(default=0, repr=False)

    def __len__(self) -> int:
        return len(self.steps[-1])

    def at(self, positions: Any) -> Any:
        """Return the source's row numbers for these positions in the view."""
        return self.rising_at(len(self) - 1 - positions if self.is_reversed else positions)

    def one_at(self, position: int) -> int:
        """Return the source's row number for one position in the view."""
        is_plain = len(self.steps) == 1  # A range needs no array.
        return self.at(position) if is_plain else int(self.at(np.array([position]))[0])

    def rising_at(self, positions: Any) -> Any:
        """Return the source's row numbers for these positions, ignoring `is_reversed`."""
        for step in reversed(self.steps):
            positions = step.start + step.step * positions if isinstance(step, range) else step.at(positions)
        return positions

    def count_below(self, rows: np.ndarray) -> np.ndarray:
        """Return, for each of these source rows, how many selected rows come before it."""
        low, high = np.zeros(len(rows), np.int64), np.full(len(rows), len(self))
        while (low < high).any():  # A binary search for all the rows at once.
            active = np.flatnonzero(low < high)
            middle = (low[active] + high[active]) // 2
            is_below = self.rising_at(middle) < rows[active]
            low[active] = np.where(is_below, middle + 1, low[active])
            high[active] = np.where(is_below, high[active], middle)
        return low

    def where(self, masks: Iterable[np.ndarray]) -> "Selection":
        """Return the positions for which the masks are true. All masks but the last have STEP values."""
        bits = np.concatenate(
            [np.zeros(0, np.uint8), *(np.packbits(mask, bitorder="little") for mask in masks)]
        )
        if self.is_reversed:
            bits = np.packbits(
                np.unpackbits(bits, count=len(self), bitorder="little")[::-1], bitorder="little"
            )
        return self.then(Bits(bits.tobytes()))

    def then(self, step: Bits | Share) -> "Selection":
        """Return the selection with one more step."""
        return dataclasses.replace(self, steps=(*self.steps, step))

    def sliced(self, part: slice) -> "Selection":
        """Return the selection of a Python slice of these rows."""
        last = self.steps[-1]
        if isinstance(last, range):
            earlier, whole = self.steps[:-1], last
        else:
            earlier, whole = self.steps, range(len(last))
        chosen = (whole[::-1] if self.is_reversed else whole)[part]
        is_reversed = chosen.step < 0
        return Selection((*earlier, chosen[::-1] if is_reversed else chosen), is_reversed, self.hash_splits)

    def by_file(self, firsts: np.ndarray) -> Iterator[tuple[int, RecordSubset | None]]:
        """Yield the position of each file that has selected rows, and its subset, in the view's order.

        The subset is None if it is the whole file. `firsts` holds each file's first row, and then the total.
        """
        counts = self.count_below(firsts)
        for number in np.flatnonzero(np.diff(counts)).tolist()[:: -1 if self.is_reversed else 1]:
            low, high = int(counts[number]), int(counts[number + 1])
            if high - low == firsts[number + 1] - firsts[number] and not self.is_reversed:
                yield number, None
                continue
            start, last = self.rising_at(np.array([low, high - 1])).tolist()
            bits = None
            if last - start >= high - low:  # The rows are not consecutive.
                bitmap = np.zeros((last - start) // 8 + 1, np.uint8)
                for part in in_steps(low, high):
                    set_bits(bitmap, self.rising_at(part) - start)
                bits = bitmap.tobytes()
            start, stop = start - int(firsts[number]), last + 1 - int(firsts[number])
            yield number, RecordSubset(start, stop, high - low, bits, self.is_reversed)


def set_bits(bits: np.ndarray, places: np.ndarray) -> None:
    """Set the bits at these positions in a bitmap."""
    np.bitwise_or.at(bits, places >> 3, (1 << (places & 7)).astype(np.uint8))
