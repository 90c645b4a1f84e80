"""Which of a source's rows a view has. It pickles as the steps that chose them, and not as the rows."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._io.subset import RecordSubset
from .._wire import order

STEP = 1 << 20  # positions that are worked on at a time


def permuted(positions: np.ndarray, size: int, *key: object) -> np.ndarray:
    """By the permutation of range(size) that the key picks: the same on any machine and in any release."""
    result = np.array(positions, np.int64)
    order.permute(result, size, int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:8]))
    return result


def in_steps(start: int, stop: int) -> Iterator[np.ndarray]:
    return (np.arange(first, min(first + STEP, stop)) for first in range(start, stop, STEP))


class Bits:
    """The positions whose bit is set."""

    def __init__(self, bits: bytes) -> None:
        self._bits = np.frombuffer(bits + bytes(64 - len(bits) % 64), np.uint8)
        totals = np.cumsum(np.bitwise_count(self._bits.view(np.uint64)).reshape(-1, 8).sum(1, np.int64))
        self._before, self._count = np.append(0, totals[:-1]), int(totals[-1])

    def __len__(self) -> int:
        return self._count

    def at(self, positions: np.ndarray) -> np.ndarray:
        result = np.array(positions, np.int64)
        order.select(self._bits, self._before, result)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (zlib.compress(self._bits.tobytes(), 1),)

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._bits.tobytes().rstrip(b"\0")).hexdigest()

    def __repr__(self) -> str:
        return f"Bits({self._digest})"


def _unpacked(packed: bytes) -> Bits:
    return Bits(zlib.decompress(packed))


@dataclasses.dataclass(frozen=True)
class Share:
    """The positions that a permutation of `total` sends into start..stop, in their own order."""

    total: int
    seed: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def at(self, positions: np.ndarray) -> np.ndarray:
        return _bits_of(self).at(positions)


@functools.lru_cache(maxsize=16)
def _bits_of(share: Share) -> Bits:
    places = (permuted(part, share.total, "split", share.seed) for part in in_steps(0, share.total))
    return Bits(
        b"".join(
            np.packbits((share.start <= p) & (p < share.stop), bitorder="little").tobytes() for p in places
        )
    )


@dataclasses.dataclass(frozen=True)
class Selection:
    """Each step picks among what the one before it has left, and keeps the order."""

    steps: tuple[range | Bits | Share, ...]
    is_reversed: bool = False

    def __len__(self) -> int:
        return len(self.steps[-1])

    def at(self, positions: Any) -> Any:
        """The rows of the source at these positions."""
        return self.rising_at(len(self) - 1 - positions if self.is_reversed else positions)

    def one_at(self, position: int) -> int:
        is_plain = len(self.steps) == 1  # A range needs no array.
        return self.at(position) if is_plain else int(self.at(np.array([position]))[0])

    def rising_at(self, positions: Any) -> Any:
        for step in reversed(self.steps):
            positions = step.start + step.step * positions if isinstance(step, range) else step.at(positions)
        return positions

    def count_below(self, rows: np.ndarray) -> np.ndarray:
        """How many of its rows lie before each of these."""
        low, high = np.zeros(len(rows), np.int64), np.full(len(rows), len(self))
        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) // 2
            is_below = self.rising_at(middle) < rows[open_]
            low[open_], high[open_] = (
                np.where(is_below, middle + 1, low[open_]),
                np.where(is_below, high[open_], middle),
            )
        return low

    def then(self, step: Bits | Share) -> "Selection":
        return Selection((*self.steps, step), self.is_reversed)

    def sliced(self, part: slice) -> "Selection":
        last = self.steps[-1]
        earlier, whole = (
            (self.steps[:-1], last) if isinstance(last, range) else (self.steps, range(len(last)))
        )
        chosen = (whole[::-1] if self.is_reversed else whole)[part]
        return Selection((*earlier, chosen[::-1] if chosen.step < 0 else chosen), chosen.step < 0)

    def by_file(self, firsts: np.ndarray) -> Iterator[tuple[int, RecordSubset | None]]:
        """The files that it has rows of, in its order. None is all of a file."""
        counts = self.count_below(firsts)
        for number in np.flatnonzero(np.diff(counts)).tolist()[:: -1 if self.is_reversed else 1]:
            low, high = int(counts[number]), int(counts[number + 1])
            if high - low == firsts[number + 1] - firsts[number] and not self.is_reversed:
                yield number, None
                continue
            start, last = self.rising_at(np.array([low, high - 1])).tolist()
            bits = None if last - start < high - low else np.zeros((last - start) // 8 + 1, np.uint8)
            for part in in_steps(low, high) if bits is not None else ():
                set_bits(bits, self.rising_at(part) - start)
            start, stop = start - int(firsts[number]), last + 1 - int(firsts[number])
            yield (
                number,
                RecordSubset(
                    start, stop, high - low, None if bits is None else bits.tobytes(), self.is_reversed
                ),
            )


def set_bits(bits: Any, places: np.ndarray) -> None:
    np.bitwise_or.at(bits, places >> 3, (1 << (places & 7)).astype(np.uint8))
