"""Sketches: mergeable summaries of bounded size. None uses random numbers, so results are repeatable."""

import collections
import dataclasses
import itertools
import math

import numpy as np

POINTS = 1024  # points kept for quantiles. Each thinning to this many moves a rank by at most 1/2048.
FREQUENT = 1024  # frequent values kept. A count is too low by at most 1/1025 of all values.
_BITS = 15  # HyperLogLog has 2**_BITS registers, which gives a standard error of 0.6%.

Points = tuple[np.ndarray, np.ndarray]  # ascending values, and how many inputs each one stands for


def runs_of(ordered: np.ndarray) -> Points:
    """Return the distinct values of a sorted array, and the count of each."""
    starts = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1])))[: len(ordered)]
    return ordered[starts], np.diff(starts, append=len(ordered))


def joined(parts: list[Points]) -> Points:
    """Merge sets of points, adding up the weights of equal values."""
    values, places = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    return values, np.bincount(places, np.concatenate([part[1] for part in parts]), len(values))


def thinned(points: Points, most: int = POINTS) -> Points:
    """Reduce points to at most `most`, taken at evenly spaced ranks, with the same total weight."""
    values, weights = points
    if len(values) <= most:
        return values.astype(np.float64), weights.astype(np.float64)
    ranks = np.cumsum(weights)
    chosen, repeats = runs_of(np.searchsorted(ranks, (np.arange(most) + 0.5) * (ranks[-1] / most)))
    return values[chosen].astype(np.float64), repeats * (ranks[-1] / most)


def quantiles(points: Points, shares: list[float]) -> list[float]:
    """Return the quantile at each share. One that falls between two values is their mean, as for a median."""
    values, ranks = points[0], np.cumsum(points[1])
    below, above = (
        values[np.searchsorted(ranks, np.multiply(shares, ranks[-1]), side).clip(max=len(values) - 1)]
        for side in ("left", "right")
    )
    return (below / 2 + above / 2).tolist()


@dataclasses.dataclass
class Quantiles:
    """A sketch of a distribution, for estimating quantiles.

    It keeps at most one summary at each level. Two at the same level are merged into the next, like a carry
    in a binary counter, so after n additions a value has been thinned only about log2(n) times.
    """

    levels: dict[int, Points] = dataclasses.field(default_factory=dict)

    def add(self, points: Points, level: int = 0) -> None:
        """Add weighted points at a level. Two sets at one level are thinned and joined at the next."""
        while level in self.levels:
            points, level = joined([self.levels.pop(level), thinned(points)]), level + 1
        self.levels[level] = thinned(points)

    def merge(self, other: "Quantiles") -> None:
        """Add the values that another sketch has seen."""
        for level, points in sorted(other.levels.items()):
            self.add(points, level)

    def points(self) -> Points:
        """Return the weighted points of all the levels together."""
        return joined([self.levels[level] for level in sorted(self.levels)])


@dataclasses.dataclass
class Distinct:
    """A count of distinct values. It keeps their hashes while they are few, and then uses HyperLogLog."""

    hashes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    registers: np.ndarray | None = None

    def add(self, hashes: np.ndarray) -> None:
        """Count values by their hashes.

        They are kept exactly while few, and then in HyperLogLog registers.
        """
        few = (1 << _BITS) // 8
        if self.registers is None:
            hashes = np.concatenate([self.hashes, hashes])
            if len(hashes) <= 2 * few and len(hashes := runs_of(np.sort(hashes))[0]) <= few:
                self.hashes = hashes
                return
            self.hashes, self.registers = self.hashes[:0], np.zeros(1 << _BITS, np.uint8)
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(factor)
        lengths = np.frexp((hashes.view(np.int64) & ((1 << 64 - _BITS) - 1)).astype(np.float64))[1]
        places = (hashes >> np.uint64(64 - _BITS)).view(np.int64)
        np.maximum.at(self.registers, places, (65 - _BITS - lengths).astype(np.uint8))

    def merge(self, other: "Distinct") -> None:
        """Add the values that another sketch has seen."""
        if other.registers is None:
            self.add(other.hashes)
        elif self.registers is None:
            self.registers = other.registers
            self.add(self.hashes)
        else:
            np.maximum(self.registers, other.registers, out=self.registers)

    def estimate(self) -> int:
        """Return the count: exact while values are few, and then by Ertl's estimator (arXiv:1702.01284).

        That estimator needs no table of bias corrections.
        """
        if self.registers is None:
            return len(self.hashes)
        shares = np.bincount(self.registers) / len(self.registers)
        empty = shares[0] + sum(shares[0] ** 2**k * 2 ** (k - 1) for k in range(1, 30))
        filled = sum(share / 2**k for k, share in enumerate(shares) if k)
        return round(len(self.registers) / (2 * math.log(2) * (empty + filled)))


def beyond_the_rest(counts: np.ndarray) -> np.ndarray:
    """Lower all counts by the same amount, so that at most `FREQUENT` stay above zero (Misra-Gries)."""
    return counts - np.partition(counts, -FREQUENT - 1)[-FREQUENT - 1] if len(counts) > FREQUENT else counts


@dataclasses.dataclass
class Frequent:
    """A Misra-Gries sketch of the most frequent values and their counts."""

    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def merge(self, other: "Frequent") -> None:
        """Add another sketch's counts, and then drop the rarest values if there are too many."""
        self.counts.update(other.counts)
        if len(self.counts) > FREQUENT:
            left = beyond_the_rest(np.array(list(self.counts.values()))).tolist()
            self.counts = +collections.Counter(dict(zip(self.counts, left)))

    def top(self, most: int) -> list[list[str | int]]:
        """Return up to `most` pairs of [value, count], the most frequent first."""
        ordered = sorted(self.counts.items(), key=lambda pair: (-pair[1], pair[0]))
        return [[*pair] for pair in itertools.islice(ordered, most)]
