"""How far the columns of two profiles are apart, and whether chance explains it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .sketches import joined, quantiles

Json = Mapping[str, Any]
FEWEST_ROWS = 100
_BINS = 20
_SIGMAS = 3.5


class Finding(NamedTuple):
    column: str
    measure: str
    value: float
    noise: float = 0.0  # what two samples of one distribution almost never reach

    def has_drifted(self, threshold: float) -> bool:
        return self.measure in ("presence", "type") or self.value > max(threshold, self.noise)


def points_of(column: Json) -> tuple[np.ndarray, np.ndarray]:
    """Its finite values, in seconds if they are times, and the share of all values that each stands for."""
    values, weights = np.array(column["numbers"].get("points", [[], []]), np.float64)
    return values * column.get("seconds", 1), weights / max(column["count"], 1)


def _jensen_shannon(sides: list[Json], spread: float) -> tuple[float, float]:
    """Over bins that hold equal shares of both sides together.

    A common value has its own, as have NaN and each infinity.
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
    freedom = shares.shape[1] - 1  # By chance it is chi-squared; this bound is passed once in 1,000 at most.
    return min(max(float(divergence), 0.0), 1.0), (freedom + 2 * math.sqrt(7 * freedom) + 14) * spread / (
        8 * math.log(2)
    )


def _gap(before: float, after: float, spread: float) -> tuple[float, float]:
    middle = (before + after) / 2
    return abs(after - before), _SIGMAS * math.sqrt(middle * (1 - middle) * spread)


def _l_infinity(sides: list[Json], spread: float) -> tuple[float, float]:
    before, after = ({name: count / side["count"] for name, count in side["top"]} for side in sides)
    return max(
        (_gap(before.get(name, 0), after.get(name, 0), spread) for name in before | after), default=(0.0, 0.0)
    )


def _is_counter(column: Json) -> bool:
    """Whole numbers that fill their range once, as row numbers do."""
    numbers, count = column["numbers"], column["count"]
    is_whole = type(numbers.get("low")) is int and column["kind"] == "number" and count >= 10
    return (
        is_whole
        and column["distinct"] >= 0.97 * count
        and count <= numbers["high"] - numbers["low"] + 1 <= 1.03 * count
    )


def findings(baseline: Json, current: Json) -> Iterator[Finding]:
    profiles = (baseline, current)
    before, after = ({column["name"]: column for column in profile["columns"]} for profile in profiles)
    for name in before | after:
        if name not in before or name not in after:
            yield Finding(name, "presence", 1.0)
            continue
        sides = [before[name], after[name]]
        if baseline["filtered"].get(name) != current["filtered"].get(name):  # It was chosen to differ.
            yield Finding(name, "filtered", math.nan)
            continue
        if not (baseline["rows"] and current["rows"]):  # Data that never came must stop a pipeline.
            yield (
                Finding(name, "presence", 1.0)
                if baseline["rows"] or current["rows"]
                else Finding(name, "empty", 0.0)
            )
            continue
        kinds = {side["kind"] for side in sides}
        present = [profile["rows"] - side["nulls"] for profile, side in zip(profiles, sides)]
        if all(side["count"] for side in sides):
            spread = 1 / present[0] + 1 / present[1]  # Rows are independent, and the values of one are not.
            if all(map(_is_counter, sides)):
                yield Finding(name, "counter", math.nan)
            elif kinds <= {"text", "bytes"} or kinds <= {"text", "label"}:
                yield Finding(name, "l_infinity", *_l_infinity(sides, spread))
            elif kinds <= {"number", "label"} or kinds == {"time"}:
                yield Finding(name, "jensen_shannon", *_jensen_shannon(sides, spread))
            else:
                yield Finding(name, "type", 1.0)
        elif any(side["count"] for side in sides) and all(present):  # One side has only empty lists.
            filled = (float(side["count"] > 0) for side in sides)
            yield Finding(name, "empty", *_gap(*filled, 1 / present[0] + 1 / present[1]))  # type: ignore[call-arg]
        shares = [side["nulls"] / profile["rows"] for profile, side in zip(profiles, sides)]
        yield Finding(
            name, "null_share", *_gap(shares[0], shares[1], 1 / baseline["rows"] + 1 / current["rows"])
        )
