"""The public calls on the values in data: profiles and drift."""

import json
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import (
    DestinationExistsError,
    OptionError,
    SchemaError,
    check_format_version,
    listing,
    near_matches,
    plural,
)
from arrow_tfr_storage.filesystem import locate

from .._options.checks import scheduler_of
from .._options.declared import Path, Reading, Source
from .._options.resolve import read_options
from .._options.signatures import spelled_out
from .._scan.options import ReadOptions
from .._scan.plan import plan_scan
from .._stats.drift import FEWEST_ROWS, Finding, findings
from .._stats.markup import SHOWN, Html, table
from .._stats.profiling import FORMAT_VERSION, Profiler, profile_plan
from .._stats.report import number_text, page
from .._stats.samples import sample_table
from .._warnings import warn_all

_COLUMNS = pa.schema(
    dict.fromkeys(["column"], pa.string())
    | dict.fromkeys(["count", "nulls"], pa.int64())
    | dict.fromkeys(["min", "max", "mean", "std", "median"], pa.float64())
    | dict.fromkeys(["distinct", "nans", "infinities"], pa.int64())
    | dict.fromkeys(["p1", "p25", "p75", "p99", "mean_length"], pa.float64())
    | dict.fromkeys(["type", "min_text", "max_text", "top"], pa.string())
    | dict.fromkeys(["bytes"], pa.int64())
)


class Profile:
    """The statistics of each leaf column of some data. `profile` and `Profile.from_json` make one."""

    def __init__(self, document: Mapping[str, Any], profiler: Profiler | None = None) -> None:
        self._document = document
        self._sample = profiler and (profiler.schema, profiler.sample)

    @property
    def num_rows(self) -> int:
        return self._document["rows"]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and self._document == other._document

    def __repr__(self) -> str:
        return f"Profile(rows={self.num_rows}, columns={len(self._document['columns'])})"

    def _repr_html_(self) -> str:
        rows = self.to_table().select(range(9))
        cells = [
            [cell if isinstance(cell, str) else number_text(cell) for cell in row.values()]
            for row in rows[:SHOWN].to_pylist()
        ]
        return table(
            rows.column_names,
            cells,
            f"{plural(self.num_rows, 'row')}, {plural(len(rows), 'column')}",
            len(rows),
        )

    def to_table(self) -> pa.Table:
        """A row for each leaf column. `count` is of values, and `nulls` of rows."""
        return pa.Table.from_pylist(list(map(_row, self._document["columns"])), _COLUMNS)

    def to_json(self) -> str:
        """It holds no rows, but it does hold each column's commonest values and points of its range."""
        return json.dumps(self._document, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Profile":
        try:
            document = json.loads(text)
            check_format_version(document, FORMAT_VERSION, "profile")
            (found := cls(document)).to_table()
            list(findings(document, document))  # It reads all the rest.
            return found
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise SchemaError(
                f"this is not a profile's JSON: {reason}. Profile.to_json() gives that."
            ) from None

    def to_tfmd(self) -> Any:
        """A DatasetFeatureStatisticsList."""
        from .._stats.tfmd import to_tfmd

        return to_tfmd(self._document)

    def to_html(
        self,
        path: Path | None = None,
        *,
        baseline: "Profile | None" = None,
        threshold: float = 0.1,
        storage_options: Mapping[str, Any] | None = None,
    ) -> str:
        """A page that needs no network, saved at `path` if there is one.

        With `baseline` it shows the drift.
        """
        found, notes = ([], []) if baseline is None else _compared(baseline, self, threshold)
        sample = sample_table(*self._sample, "The first rows") if self._sample else Html()
        text = page(self._document, sample, baseline._document if baseline else None, found, threshold, notes)
        if path is not None:
            save_text(path, text, storage_options)
        return text


def save_text(path: Path, text: str, storage_options: Mapping[str, Any] | None) -> None:
    store, name = locate(path, storage_options)
    if (info := store.info(name)) and info.is_folder:
        raise DestinationExistsError("this is a folder. Name a file in it.", path=store.url(name))
    store.put(name, text.encode())


def _row(column: Mapping[str, Any]) -> dict[str, Any]:
    found, (below, above, nans) = column["numbers"], column["numbers"]["odd"]
    row = {name: column[name] for name in ("count", "nulls", "distinct", "type", "bytes")}
    row |= {"column": column["name"], "nans": nans, "infinities": below + above}
    row |= dict(zip(("min_text", "max_text"), column["ends"] or ())) | {
        "top": next(iter(column["top"]), [None])[0]
    }
    if column["kind"] in ("text", "bytes"):
        return row | {"mean_length": (column["lengths"] or found).get("mean")}
    ends = (
        [-math.inf] * bool(below)
        + [float(found[end]) for end in ("low", "high") if end in found]
        + [math.inf] * bool(above)
    )
    row |= {
        "min": min(ends, default=None),
        "max": max(ends, default=None),
        "mean": found.get("mean"),
        "std": found.get("std"),
    }
    row |= dict(zip(("p1", "p25", "median", "p75", "p99"), found.get("quantiles", ())))
    return row | {"mean_length": (column["lengths"] or {}).get("mean")}


def profile_with(
    source: Any, read: ReadOptions, scheduler: Any = None, advance: Callable[[int], None] = lambda _: None
) -> Profile:
    scheduler, plan = scheduler_of(scheduler), plan_scan(source, read, infer="all")
    profiler = profile_plan(plan, scheduler, advance)
    return Profile(profiler.document(plan.tests), profiler)


@spelled_out
def profile(source: Source, *, scheduler: Any = None, **options: Unpack[Reading]) -> Profile:
    """Counts, moments, quantiles and common values of every column, in bounded memory.

    `scheduler` is a Dask scheduler's name or a client. The figures are the same with any, or with none.
    """
    return profile_with(source, read_options(options), scheduler)


def _compared(baseline: Profile, current: Profile, threshold: float) -> tuple[list[Finding], list[str]]:
    """The worst first, and what could not be judged."""
    if not isinstance(baseline, Profile):
        raise OptionError(f"baseline={baseline!r:.60} is not valid. Use a Profile, from tfr.profile().")
    if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real) or not 0 <= threshold <= 1:
        raise OptionError(f"threshold={threshold!r} is not valid. Use a number from 0 to 1.")
    found = sorted(
        findings(baseline._document, current._document),
        key=lambda f: (not f.has_drifted(threshold), -f.value if f.value == f.value else 1),
    )
    if (rows := min(baseline.num_rows, current.num_rows)) < FEWEST_ROWS:
        return found, [
            f"a sample of {plural(rows, 'row')} is too small to judge: only gross drift is found in fewer "
            f"than {FEWEST_ROWS}."
        ]
    unsure = dict.fromkeys(f.column for f in found if threshold < f.value <= f.noise)
    note = (
        f"the sample is too small to judge {listing(unsure)}: past the threshold, but chance could explain "
        "that. Compare more rows."
    )
    return found, [note] * bool(unsure)


@spelled_out
def drift(
    baseline: "Source | Profile",
    current: "Source | Profile",
    threshold: float = 0.1,
    *,
    scheduler: Any = None,
    **options: Unpack[Reading],
) -> pd.DataFrame:
    """A row for each column and measure, the worst first: `column`, `measure`, `value` and `drifted`.

    Sources are profiled under the options. Of a profile, `columns` chooses what is compared.
    """
    read = read_options(options)
    before, after = (
        narrowed(side, read.columns) if isinstance(side, Profile) else profile_with(side, read, scheduler)
        for side in (baseline, current)
    )
    found, notes = _compared(before, after, threshold)
    warn_all(notes)
    rows = [(f.column, f.measure, f.value, f.has_drifted(threshold)) for f in found]
    return pd.DataFrame(rows, columns=["column", "measure", "value", "drifted"]).astype(
        {"value": float, "drifted": bool}
    )


def narrowed(whole: Profile, names: Any) -> Profile:
    if names is None:
        return whole
    columns = whole._document["columns"]
    kept: dict[str, Any] = {}
    for name in names:
        if not (own := {c["name"]: c for c in columns if f"{c['name']}/".startswith(f"{name}/")}):
            advice = near_matches(name, [column["name"] for column in columns])
            raise SchemaError(f"the profile has no column {name!r}. {advice}", column=name)
        kept |= own
    return Profile({**whole._document, "columns": list(kept.values())})
