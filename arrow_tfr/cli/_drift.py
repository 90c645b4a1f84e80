"""The `drift` command, which tells whether the values of two sources differ."""

from typing import Annotated

import typer

from arrow_tfr_errors import MissingFileError, OptionError, SchemaError, plural
from arrow_tfr_storage.filesystem import locate

from .._api import profiles
from .._options import text
from .._options.declared import Storage
from .._options.resolve import read_options
from .._scan.options import ReadOptions
from . import _flags as flags
from ._output import emit, emit_json, emit_table, progress

_SOURCE_HELP = "A source, or a profile's .json file."


def _profile(source: str, options: ReadOptions) -> profiles.Profile:
    """Load a saved profile if `source` is a .json file. Otherwise profile the data."""
    if not source.lower().endswith(".json"):
        with progress("profiling", [source], options) as advance:
            return profiles.profile_with(source, options, None, advance)
    if options.filters or options.version is not None or options.split is not None:
        raise OptionError(f"{source} is a saved profile, so it takes no filter, version or split.")
    store, path = locate(source, options.storage_options)
    try:
        return profiles.narrowed(profiles.Profile.from_json(store.read(path)), options.columns)
    except FileNotFoundError:
        raise MissingFileError("there is no such profile.", path=source) from None
    except SchemaError as error:
        error.path = store.url(path)
        raise


@flags.with_options("columns", "filters", Storage)
def drift(
    options: flags.Options,
    baseline: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {_SOURCE_HELP}")],
    current: Annotated[str, typer.Argument(metavar="B", help=f"The current data. {_SOURCE_HELP}")],
    threshold: Annotated[float, flags.option("From 0 to 1. Default: 0.1.", "--threshold", metavar="X")] = 0.1,
    filter_a: Annotated[
        list[str] | None, flags.option("A filter for A alone.", "--filter-a", metavar="TEST")
    ] = None,
    filter_b: Annotated[
        list[str] | None, flags.option("A filter for B alone.", "--filter-b", metavar="TEST")
    ] = None,
    version_a: Annotated[str | None, flags.option("A's version.", "--version-a", metavar="WHEN")] = None,
    version_b: Annotated[str | None, flags.option("B's version.", "--version-b", metavar="WHEN")] = None,
    split_a: Annotated[str | None, flags.option("A's TFDS split.", "--split-a", metavar="SPLIT")] = None,
    split_b: Annotated[str | None, flags.option("B's TFDS split.", "--split-b", metavar="SPLIT")] = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    """Compare the values of two sources or saved profiles. Exits 1 if a column has drifted.

    Example: arrow-tfr drift clicks clicks --filter-a day=2026-01-01 --filter-b day=2026-01-02
    """
    sides = []
    for source, side_filters, version, split in (
        (baseline, filter_a, version_a, split_a),
        (current, filter_b, version_b, split_b),
    ):
        tests = [*options.get("filters", ()), *(text.filters(side_filters) or ())]
        read = read_options(options | {"filters": tests, "version": version, "split": split})
        sides.append(_profile(source, read))
    before, after = sides
    found = profiles.drift(before, after, threshold)
    if html:
        after.to_html(html, baseline=before, threshold=threshold, storage_options=read.storage_options)
    drifted = found[found["drifted"]]
    if as_json:
        measures = found.astype(object).where(found.notna(), None).to_dict("records")
        emit_json(
            {"drifted": len(drifted) > 0, "rows": [before.num_rows, after.num_rows], "measures": measures}
        )
    else:
        if len(drifted):
            rows = ((column, measure, f"{value:.3f}") for column, measure, value, _ in drifted.to_numpy())
            emit_table(["column", "measure", "value"], rows, right=["value"])
        emit(
            f"{drifted['column'].nunique():,} of {plural(found['column'].nunique(), 'column')} drifted, "
            f"between {before.num_rows:,} and {after.num_rows:,} rows"
        )
    if len(drifted):
        raise typer.Exit(1)
