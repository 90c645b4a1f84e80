"""Running statistics of flat values. Profiles and `inspect` both use them."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.nesting import BYTES, counter_type, is_text, wire_kind

from .._codec.levels import flat_view
from .._wire.hashing import hash_values
from .sketches import Distinct, Frequent, Points, Quantiles, beyond_the_rest, quantiles, runs_of, thinned

SHARES = [0.01, 0.25, 0.5, 0.75, 0.99]  # the quantiles that a summary reports
_SUMMARY_LENGTH = 256  # how many points, and how many frequent values, a summary lists
_MAX_SHOWN_BYTES = 100  # A longer value is shown by this many of its bytes, its size and its hash.


@dataclasses.dataclass
class Numbers:
    """Running statistics of numbers. `odd` counts the non-finite ones, which all other fields leave out."""

    count: int = 0
    odd: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(3, np.int64))  # -inf, inf, NaN
    low: Any = math.inf
    high: Any = -math.inf
    mean: float = 0.0
    squares: float = 0.0  # the sum of squared distances from the mean
    ranks: Quantiles = dataclasses.field(default_factory=Quantiles)

    def add(self, values: np.ndarray) -> Points:
        """Add values, and return the distinct finite ones with their counts."""
        is_constant = len(values) > 1 and values[0] == values[-1] and values.min() == values.max()
        different, counts = (values[:1], np.array([len(values)])) if is_constant else runs_of(np.sort(values))
        if values.dtype.kind == "f" and len(values) and not np.isfinite(different[[0, -1]]).all():
            self.odd += [counts[test(different)].sum() for test in (np.isneginf, np.isposinf, np.isnan)]
            finite = np.isfinite(different)
            different, counts = different[finite], counts[finite]
        if count := int(counts.sum()):
            wide = different.astype(np.float64)
            with np.errstate(over="ignore"):
                scale = 2.0 ** -count.bit_length()  # A power of two scales exactly, and keeps the sum finite.
                mean = float((wide * (counts * scale)).sum()) / (count * scale)
                squares = float((np.square(wide - mean) * counts).sum())
            self._combine(count, different[0].item(), different[-1].item(), mean, squares)
            self.ranks.add((wide, counts))
        return different, counts

    def _combine(self, count: int, low: Any, high: Any, mean: float, squares: float) -> None:
        """Combine another group's count, extremes, mean and sum of squares with ours."""
        share, step = count / (self.count + count), mean - self.mean
        self.squares += squares + (step * step * share * self.count if self.count else 0)
        self.mean = self.mean * (1 - share) + mean * share if step else mean
        self.count, self.low, self.high = self.count + count, min(self.low, low), max(self.high, high)

    def merge(self, other: "Numbers") -> None:
        """Add the statistics of other numbers."""
        self.odd += other.odd
        if other.count:
            self._combine(other.count, other.low, other.high, other.mean, other.squares)
            self.ranks.merge(other.ranks)

    def span(self) -> list[Any] | None:
        """Return [minimum, maximum], counting infinities but not NaN, or None if there are no such values."""
        ends = [-math.inf] if self.odd[0] else []
        if self.count:
            ends += [self.low, self.high]
        if self.odd[1]:
            ends.append(math.inf)
        return [ends[0], ends[-1]] if ends else None

    def summary(self) -> dict[str, Any]:
        """Return the counts, extremes, moments and quantiles, for the profile's JSON."""
        found: dict[str, Any] = {"finite": self.count, "odd": self.odd.tolist()}
        if not self.count:
            return found
        std = math.sqrt(self.squares / (self.count - 1)) if self.count > 1 else math.inf
        points = self.ranks.points()
        return found | {
            "low": self.low,
            "high": self.high,
            "mean": self.mean,
            "std": std if math.isfinite(std) else None,
            "quantiles": quantiles(points, SHARES),
            "points": [part.tolist() for part in thinned(points, _SUMMARY_LENGTH)],
        }


@dataclasses.dataclass
class Tally:
    """Running statistics of a column's non-null values: their distribution, distinct count and top values.

    For text and bytes, `numbers` describes their sizes. Frequent numbers are counted only if `labels` is not
    None. A number is then named by its label, or by its digits if it has none.
    """

    labels: Sequence[str] | None = None
    count: int = 0
    numbers: Numbers = dataclasses.field(default_factory=Numbers)
    distinct: Distinct = dataclasses.field(default_factory=Distinct)
    frequent: Frequent = dataclasses.field(default_factory=Frequent)
    ends: list[str] = dataclasses.field(default_factory=list)  # the smallest and the largest text value

    def add(self, values: pa.Array) -> None:
        """Add an array of scalars to the statistics. Nulls are left out."""
        values = values.drop_null() if values.null_count else values
        self.count += len(values)
        if not len(values):
            return
        if wire_kind(values.type) == BYTES:
            self._add_bytes(values)
        else:
            self._add_numbers(values)

    def _add_numbers(self, values: pa.Array) -> None:
        """Add numbers, booleans or times to the moments and to the sketches."""
        type_ = values.type
        wider = {pa.bool_(): pa.int32(), pa.float16(): pa.float32()}.get(type_, counter_type(type_))
        different, counts = self.numbers.add(
            values.cast(pa.float64() if pa.types.is_decimal(type_) else wider).to_numpy()
        )
        self.distinct.add(
            (different.astype(np.float64 if different.dtype.kind == "f" else np.int64) + 0).view(np.uint64)
        )
        if (labels := self.labels) is not None:
            counts = beyond_the_rest(counts)
            kept = counts > 0
            names = (
                labels[n] if type(n) is int and 0 <= n < len(labels) else str(n)
                for n in different[kept].tolist()
            )
            self.frequent.merge(Frequent(collections.Counter(dict(zip(names, counts[kept].tolist())))))

    def _add_bytes(self, values: pa.Array) -> None:
        """Add text or bytes to the sketches, and their lengths to the moments."""
        self.numbers.add(pc.binary_length(values).to_numpy())
        different, tallies = pc.value_counts(values).flatten()
        if as_text := is_text(values.type):
            self._note_ends([end[:_MAX_SHOWN_BYTES] for end in pc.min_max(different).as_py().values()])
        different, hashes = different.cast(pa.large_binary()), np.empty(len(different), np.uint64)
        offsets = flat_view(different, np.int64, 1)
        hash_values(offsets, np.frombuffer(different.buffers()[2] or b"", np.uint8), hashes)
        self.distinct.add(hashes)

        def name(start: bytes, size: int, hash_: int) -> str:
            if size <= _MAX_SHOWN_BYTES:
                return start.decode(errors="backslashreplace")
            shown = start.decode(errors="ignore") if as_text else ""
            return f"{shown}... ({size:,} bytes, #{hash_ >> 32:08x})"

        counts = beyond_the_rest(tallies.to_numpy())
        kept = np.flatnonzero(counts > 0)
        starts = pc.binary_slice(different.take(kept), 0, _MAX_SHOWN_BYTES).to_pylist()
        names = map(name, starts, (offsets[kept + 1] - offsets[kept]).tolist(), hashes[kept].tolist())
        self.frequent.merge(Frequent(collections.Counter(dict(zip(names, counts[kept].tolist())))))

    def _note_ends(self, ends: list[str]) -> None:
        """Update the smallest and the largest text value."""
        self.ends = [min(self.ends + ends), max(self.ends + ends)] if ends else self.ends

    def merge(self, other: "Tally") -> None:
        """Add the statistics of other values of the same column."""
        self.count += other.count
        self.numbers.merge(other.numbers)
        self.distinct.merge(other.distinct)
        self.frequent.merge(other.frequent)
        self._note_ends(other.ends)

    def summary(self) -> dict[str, Any]:
        """Return the counts, the moments and the most common values, for the profile's JSON."""
        distinct = min(self.distinct.estimate() + int(np.count_nonzero(self.numbers.odd)), self.count)
        numbers, top = self.numbers.summary(), self.frequent.top(_SUMMARY_LENGTH)
        return {"count": self.count, "distinct": distinct, "numbers": numbers, "top": top}
