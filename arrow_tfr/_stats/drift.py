"""Drift: how much the columns of two profiles differ, and whether chance could explain it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .sketches import joined, quantiles

Json = Mapping[str, Any]
FEWEST_ROWS = 100
_BINS = 20
_SIGMAS = 3.5


_FEW_VALUES = 10  # Integers with no more distinct values than this are compared as categories.


class Finding(NamedTuple):
    """One measure of how much a column differs between two profiles."""

    column: str
    measure: str
    value: float
    noise: float = 0.0  # a value that two samples of the same distribution almost never reach

    def has_drifted(self, threshold: float) -> bool:
        """Tell whether the column came, went or changed type, or the value exceeds threshold and noise."""
        return self.measure in ("presence", "type") or self.value > max(threshold, self.noise)


def points_of(column: Json) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's summarized finite values, and the share of all values that each stands for.

    Times are returned in seconds.
    """
    values, weights = np.array(column["numbers"].get("points", [[], []]), np.float64)
    return values * column.get("seconds", 1), weights / max(column["count"], 1)


def integer_categories(column: Json) -> list[list[Any]]:
    """Return the values and counts of an integer column that has only a few, commonest first, or else []."""
    numbers = column["numbers"]
    values, counts = numbers.get("points", [[], []])
    is_small = type(numbers.get("low")) is int and max(-numbers["low"], numbers["high"]) < 2**53
    if not (is_small and len(values) <= _FEW_VALUES and column["distinct"] <= _FEW_VALUES):
        return []
    return sorted(
        ([str(int(value)), round(count)] for value, count in zip(values, counts)), key=lambda p: -p[1]
    )


def _jensen_shannon(sides: list[Json], variance_factor: float) -> tuple[float, float]:
    """Return the Jensen-Shannon divergence of two numeric columns, and its noise level.

    The bins hold equal shares of both columns together. A common value has a bin of its own, and so do NaN
    and each infinity. `variance_factor` is 1/n + 1/m for samples of n and m rows.
    """
    points = [points_of(side) for side in sides]
    values, weights = joined(points)
    edges = np.array(
        quantiles((values, weights), [n / _BINS for n in range(1, _BINS)]) if len(values) else []
    )
    common = values[weights >= weights.sum() / _BINS]
    edges = np.unique(np.concatenate([edges, common, np.nextafter(common, -np.inf)]))
    shares = np.array(
        [
            [
                *np.bincount(np.searchsorted(edges, at), share, len(edges) + 1),
                *np.divide(side["numbers"]["odd"], side["count"]),
            ]
            for side, (at, share) in zip(sides, points)
        ]
    )
    shares = shares[:, shares.any(axis=0)]
    divergence = (shares * np.log2(np.where(shares > 0, shares / shares.mean(axis=0), 1))).sum() / 2
    # Without drift, the scaled divergence is chi-squared, and exceeds this bound at most once in 1,000 times.
    freedom = shares.shape[1] - 1
    noise = (freedom + 2 * math.sqrt(7 * freedom) + 14) * variance_factor / (8 * math.log(2))
    return min(max(float(divergence), 0.0), 1.0), noise


def _share_difference(before: float, after: float, variance_factor: float) -> tuple[float, float]:
    """Return the absolute difference between two proportions, and its noise level."""
    middle = (before + after) / 2
    return abs(after - before), _SIGMAS * math.sqrt(middle * (1 - middle) * variance_factor)


def _l_infinity(sides: list[Json], variance_factor: float) -> tuple[float, float]:
    """Return the largest change in the share of any frequent value, and its noise level."""
    before, after = ({name: count / side["count"] for name, count in side["top"]} for side in sides)
    return max(
        (
            _share_difference(before.get(name, 0), after.get(name, 0), variance_factor)
            for name in before | after
        ),
        default=(0.0, 0.0),
    )


def _is_counter(column: Json) -> bool:
    """Tell whether a column has each integer of its range about once, as row numbers do."""
    numbers, count = column["numbers"], column["count"]
    is_whole = type(numbers.get("low")) is int and column["kind"] == "number" and count >= 10
    return (
        is_whole
        and column["distinct"] >= 0.97 * count
        and count <= numbers["high"] - numbers["low"] + 1 <= 1.03 * count
    )


def findings(baseline: Json, current: Json) -> Iterator[Finding]:
    """Compare two profiles, and yield the measures that apply to each column."""
    profiles = (baseline, current)
    before, after = ({column["name"]: column for column in profile["columns"]} for profile in profiles)
    for name in before | after:
        if name not in before or name not in after:
            yield Finding(name, "presence", 1.0)
            continue
        sides = [before[name], after[name]]
        if baseline["filtered"].get(name) != current["filtered"].get(name):
            # The two profiles filter this column differently, so a difference is expected.
            yield Finding(name, "filtered", math.nan)
            continue
        if not (baseline["rows"] or current["rows"]):
            yield Finding(name, "empty", 0.0)
            continue
        if not (baseline["rows"] and current["rows"]):
            # One side has no rows. That counts as drift, so that missing data stops a pipeline.
            yield Finding(name, "presence", 1.0)
            continue
        kinds = {side["kind"] for side in sides}
        present = [profile["rows"] - side["nulls"] for profile, side in zip(profiles, sides)]
        if all(side["count"] for side in sides):
            # The sample size is the number of rows, because the values within a row are not independent.
            variance_factor = 1 / present[0] + 1 / present[1]
            if all(map(_is_counter, sides)):
                yield Finding(name, "counter", math.nan)
            elif kinds <= {"text", "bytes"} or kinds <= {"text", "label"}:
                yield Finding(name, "l_infinity", *_l_infinity(sides, variance_factor))
            elif kinds == {"number"} and all(tops := list(map(integer_categories, sides))):
                sides = [{**side, "top": top} for side, top in zip(sides, tops)]
                yield Finding(name, "l_infinity", *_l_infinity(sides, variance_factor))
            elif kinds <= {"number", "label"} or kinds == {"time"}:
                yield Finding(name, "jensen_shannon", *_jensen_shannon(sides, variance_factor))
            else:
                yield Finding(name, "type", 1.0)
        elif any(side["count"] for side in sides) and all(present):  # One side has only empty lists.
            had_values, has_values = (float(side["count"] > 0) for side in sides)
            variance_factor = 1 / present[0] + 1 / present[1]
            yield Finding(name, "empty", *_share_difference(had_values, has_values, variance_factor))
        shares = [side["nulls"] / profile["rows"] for profile, side in zip(profiles, sides)]
        yield Finding(
            name,
            "null_share",
            *_share_difference(shares[0], shares[1], 1 / baseline["rows"] + 1 / current["rows"]),
        )
