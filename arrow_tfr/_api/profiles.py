"""The public functions that profile the values in data and measure drift."""

import json
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import (
    DestinationExistsError,
    OptionError,
    SchemaError,
    check_format_version,
    flag,
    listing,
    near_matches,
    plural,
)
from arrow_tfr_storage.filesystem import locate

from .._options.checks import scheduler_of
from .._options.declared import Path, ReadingWithProgress, Source
from .._options.resolve import progress_of, read_options
from .._options.signatures import spelled_out
from .._progress import Advance, ignore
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
    """Statistics for each column of some data. Make one with `profile` or `Profile.from_json`.

    A nested column has statistics for each of its leaves, such as the fields of a struct.

    Examples:
        >>> _ = tfr.write_table(pa.table({"age": [30, 50]}), "people.tfrecord")
        >>> tfr.profile("people.tfrecord")
        Profile(rows=2, columns=1)
    """

    def __init__(self, document: Mapping[str, Any], profiler: Profiler | None = None) -> None:
        self._document = document
        self._sample = profiler and (profiler.schema, profiler.sample)

    @property
    def num_rows(self) -> int:
        """The number of rows that were profiled."""
        return self._document["rows"]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and self._document == other._document

    def __repr__(self) -> str:
        return f"Profile(rows={self.num_rows}, columns={len(self._document['columns'])})"

    def _repr_html_(self) -> str:
        """Show the main statistics of the first columns in a notebook."""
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
        """Give the statistics as a table.

        Returns:
            A `pyarrow.Table` with a row for each leaf column. `count` counts values, and `nulls` counts rows.

        Examples:
            >>> _ = tfr.write_table(pa.table({"age": [30, 50]}), "people.tfrecord")
            >>> tfr.profile("people.tfrecord").to_table().select(["column", "max"]).to_pylist()
            [{'column': 'age', 'max': 50.0}]
        """
        return pa.Table.from_pylist(list(map(_table_row, self._document["columns"])), _COLUMNS)

    def to_json(self) -> str:
        """Give the profile as JSON, to keep as a baseline for `drift`.

        Returns:
            The JSON text. It holds no whole rows, but it does reveal data: each column's most common values,
            and values from across its range.

        Examples:
            >>> _ = tfr.write_table(pa.table({"age": [30, 50]}), "people.tfrecord")
            >>> '"rows": 2' in tfr.profile("people.tfrecord").to_json()
            True
        """
        return json.dumps(self._document, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Profile":
        """Load a saved profile.

        Args:
            text: What `to_json` returned.

        Returns:
            A `Profile`.

        Raises:
            SchemaError: The text is not a profile.

        Examples:
            >>> _ = tfr.write_table(pa.table({"age": [30, 50]}), "people.tfrecord")
            >>> tfr.Profile.from_json(tfr.profile("people.tfrecord").to_json()).num_rows
            2
        """
        try:
            document = json.loads(text)
            check_format_version(document, FORMAT_VERSION, "profile")
            loaded = cls(document)
            # Between them, these two calls read the whole document, so a malformed one fails here.
            loaded.to_table()
            list(findings(document, document))
            return loaded
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise SchemaError(
                f"this is not a profile's JSON: {reason}. Profile.to_json() gives that."
            ) from None

    def to_tfmd(self) -> Any:
        """Convert the profile for TensorFlow Data Validation and Facets. This needs the `tfmd` extra.

        Returns:
            A TensorFlow Metadata `DatasetFeatureStatisticsList`.

        Examples:
            >>> _ = tfr.write_table(pa.table({"age": [30, 50]}), "people.tfrecord")
            >>> tfr.profile("people.tfrecord").to_tfmd().datasets[0].num_examples
            2
        """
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
        """Make a report that any browser can show with no network.

        Args:
            path: A file or URL to save the report at, if any.
            baseline: An earlier profile. The report then also shows the drift from it.
            threshold: The drift above which a column is marked, as for `arrow_tfr.drift`.
            storage_options: Options for the fsspec filesystem of `path`, such as credentials.

        Returns:
            The HTML text.

        Raises:
            DestinationExistsError: `path` is a folder.

        Examples:
            >>> _ = tfr.write_table(pa.table({"age": [30, 50]}), "people.tfrecord")
            >>> "age" in tfr.profile("people.tfrecord").to_html("report.html")
            True
        """
        found, notes = ([], []) if baseline is None else _compare(baseline, self, threshold)
        sample = sample_table(*self._sample, "The first rows") if self._sample else Html()
        text = page(self._document, sample, baseline._document if baseline else None, found, threshold, notes)
        if path is not None:
            save_text(path, text, storage_options)
        return text


def save_text(path: Path, text: str, storage_options: Mapping[str, Any] | None) -> None:
    """Write text to a local or remote file, replacing any file that is there."""
    store, name = locate(path, storage_options)
    if (info := store.info(name)) and info.is_folder:
        raise DestinationExistsError("this is a folder. Name a file in it.", path=store.url(name))
    store.put(name, text.encode())


def _table_row(column: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a column of the profile's JSON document to its row of `Profile.to_table`."""
    stats = column["numbers"]
    minus_infinities, plus_infinities, nans = stats["odd"]
    row = {name: column[name] for name in ("count", "nulls", "distinct", "type", "bytes")}
    row |= {"column": column["name"], "nans": nans, "infinities": minus_infinities + plus_infinities}
    row |= dict(zip(("min_text", "max_text"), column["ends"] or ()))
    row["top"] = next(iter(column["top"]), [None])[0]
    if column["kind"] in ("text", "bytes"):
        return row | {"mean_length": (column["lengths"] or stats).get("mean")}
    extremes = [float(stats[end]) for end in ("low", "high") if end in stats]
    if minus_infinities:
        extremes.insert(0, -math.inf)
    if plus_infinities:
        extremes.append(math.inf)
    row |= {
        "min": min(extremes, default=None),
        "max": max(extremes, default=None),
        "mean": stats.get("mean"),
        "std": stats.get("std"),
    }
    row |= dict(zip(("p1", "p25", "median", "p75", "p99"), stats.get("quantiles", ())))
    return row | {"mean_length": (column["lengths"] or {}).get("mean")}


def profile_with(
    source: Any,
    read: ReadOptions,
    scheduler: Any = None,
    advance: Advance = ignore,
    per_element: bool = False,
) -> Profile:
    """Profile a source with options that are already checked. `advance` is told of the rows done."""
    scheduler, plan = scheduler_of(scheduler), plan_scan(source, read, infer="all")
    profiler = profile_plan(plan, scheduler, advance, per_element)
    return Profile(profiler.document(plan.tests), profiler)


@spelled_out
def profile(
    source: Source,
    *,
    per_element: bool = False,
    scheduler: Any = None,
    **options: Unpack[ReadingWithProgress],
) -> Profile:
    """Compute the counts, moments, quantiles and common values of every column, in bounded memory.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.
        per_element: Also describe each position of a fixed-size list on its own.
        scheduler: The name of a Dask scheduler, or a Dask client, to spread the work over. By default it runs
            on this process's threads.

    Returns:
        A `Profile`. The scheduler and the number of threads do not affect it.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> tfr.profile("ids.tfrecord").to_table()["mean"].to_pylist()
        [2.0]
    """
    return profile_with(
        source, read_options(options), scheduler, progress_of(options), flag("per_element", per_element)
    )


def _compare(baseline: Profile, current: Profile, threshold: float) -> tuple[list[Finding], list[str]]:
    """Return the drift findings, worst first, and warnings about samples that are too small to judge."""
    if not isinstance(baseline, Profile):
        raise OptionError(f"baseline={baseline!r:.60} is not valid. Use a Profile, from tfr.profile().")
    if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real) or not 0 <= threshold <= 1:
        raise OptionError(f"threshold={threshold!r} is not valid. Use a number from 0 to 1.")
    found = sorted(
        findings(baseline._document, current._document),
        key=lambda f: (not f.has_drifted(threshold), 1 if math.isnan(f.value) else -f.value),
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
    return found, [note] if unsure else []


@spelled_out
def drift(
    baseline: "Source | Profile",
    current: "Source | Profile",
    threshold: float = 0.1,
    *,
    scheduler: Any = None,
    **options: Unpack[ReadingWithProgress],
) -> pd.DataFrame:
    """Measure how far the values of one source have drifted from those of another.

    A source is profiled with the options. For a Profile only `columns` applies, and chooses the columns to
    compare.

    Args:
        baseline: The earlier data, as a source or a Profile.
        current: The later data, as a source or a Profile.
        threshold: A measure has drifted if it is above this and chance does not explain it. A column that was
            added, removed or changed type has always drifted.
        scheduler: The name of a Dask scheduler, or a Dask client, to spread the work over. By default it runs
            on this process's threads.

    Returns:
        A frame with a row for each column and measure, worst first. Its columns are `column`, `measure`,
        `value` and `drifted`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"city": ["Oslo"] * 500}), "monday")
        >>> _ = tfr.write_table(pa.table({"city": ["Rome"] * 500}), "tuesday")
        >>> tfr.drift("monday", "tuesday").query("drifted")["column"].tolist()
        ['city']
    """
    read = read_options(options)
    before, after = (
        narrowed(side, read.columns)
        if isinstance(side, Profile)
        else profile_with(side, read, scheduler, progress_of(options))
        for side in (baseline, current)
    )
    found, notes = _compare(before, after, threshold)
    warn_all(notes)
    rows = [(f.column, f.measure, f.value, f.has_drifted(threshold)) for f in found]
    return pd.DataFrame(rows, columns=["column", "measure", "value", "drifted"]).astype(
        {"value": float, "drifted": bool}
    )


def narrowed(whole: Profile, names: Iterable[str] | None) -> Profile:
    """Return a profile of only the named columns and those nested in them. None keeps all columns."""
    if names is None:
        return whole
    columns = whole._document["columns"]
    kept: dict[str, Any] = {}
    for name in names:
        matches = {c["name"]: c for c in columns if f"{c['name']}/".startswith(f"{name}/")}
        if not matches:
            advice = near_matches(name, [column["name"] for column in columns])
            raise SchemaError(f"the profile has no column {name!r}. {advice}", column=name)
        kept |= matches
    return Profile({**whole._document, "columns": list(kept.values())})
