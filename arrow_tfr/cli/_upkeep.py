"""The commands that maintain a dataset folder: its history, its tags, its rows, its columns and its files."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from arrow_tfr_errors import plural

from .._api import upkeep
from .._options.declared import ColumnEditing, Committing, Filtering, Storage, Upkeep, Vacuuming
from .._options.resolve import read_options
from .._options.text import NAMES
from .._upkeep import compact as compacting
from .._write.result import WriteResult
from . import _flags as flags
from ._flags import option
from ._objects import import_object
from ._output import emit, emit_json, emit_some, emit_table, progress, size_text

Folder = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset folder; local, or any fsspec URL.")]
TagName = Annotated[str, typer.Argument(metavar="NAME", help="The tag, such as model-7.")]
Scheduler = Annotated[
    str | None,
    option("Run on Dask: threads, processes, or a scheduler's address.", "--scheduler", metavar="WHICH"),
]


@flags.with_options(Storage)
def history(options: flags.Options, path: Folder, as_json: flags.Json = False) -> None:
    """List a dataset's versions, oldest first. Times are in UTC.

    Example: arrow-tfr history clicks/
    """
    frame = upkeep.history(path, **options)
    rows = json.loads(frame.to_json(orient="records", date_format="iso", date_unit="us"))
    if as_json:
        emit_json(rows)
        return
    cells = [
        (
            r["version"],
            (r["time"] or "")[:19].replace("T", " "),
            r["operation"],
            f"{r['rows']:,}",
            f"{r['files']:,}",
            (r["schema"] or "").partition(" (")[0],
            "yes" if r["readable"] else "no",
        )
        for r in rows
    ]
    emit_table(list(frame.columns[:-2]), cells, right=["version", "time", "rows", "files"])
    for row in rows:
        notes = [
            *(f"tag {name}" for name in row["tags"]),
            *filter(None, [row["metadata"] and json.dumps(row["metadata"])]),
        ]
        if notes:
            emit(f"version {row['version']}: {', '.join(notes)}")


def _run_and_report(
    verbs: tuple[str, str, str],
    call: Callable[..., WriteResult],
    options: flags.Options,
    as_json: bool,
    rewrites: Sequence[str] = (),
) -> None:
    """Run a maintenance operation with a progress bar, and print its result.

    `verbs` has three forms of its name, such as ("delete", "deleting", "deleted"). If it `rewrites` all the
    rows of a dataset, the bar shows a percentage of those.
    """
    dry_run = "dry_run" in options
    verb, ongoing, past = verbs
    with progress(
        ongoing, rewrites, read_options(flags.only(options, Storage)) if rewrites else None
    ) as advance:
        result = call(progress=advance, **options)
    if as_json:
        emit_json(
            {
                "rows": result.num_rows,
                "version": result.version,
                "files": result.files,
                "pattern": result.pattern,
                "dry_run": dry_run,
            }
        )
        return
    done = f"would {verb}" if dry_run else past
    emit(
        f"{done} {plural(result.num_rows, 'row')}; version {result.version} has "
        f"{plural(len(result.files), 'file')}"
    )


def _scheduler(name: str | None) -> Any:
    """Return a Dask client if `name` is a scheduler's address. Otherwise return `name` unchanged."""
    if name is None or ":" not in name:
        return name
    from distributed import Client

    return Client(name, set_as_default=False)


@flags.with_options(Upkeep)
def restore(
    options: flags.Options,
    path: Folder,
    version: Annotated[
        str, typer.Argument(metavar="VERSION", help="A number, a tag, or a time such as 2026-01-31T18:00.")
    ],
    as_json: flags.Json = False,
) -> None:
    """Commit a new version that has the rows and schema of an earlier one.

    Example: arrow-tfr restore clicks/ 6
    """
    verbs = "restore", "restoring", "restored"
    _run_and_report(verbs, functools.partial(upkeep.restore, path, version), options, as_json)


@flags.with_options(Upkeep, Filtering)
def compact(
    options: flags.Options,
    path: Folder,
    max_bytes_per_file: Annotated[
        str, option("Join files up to this size. Default: 256MB.", metavar="SIZE")
    ] = "256MB",
    sort_by: Annotated[
        list[str] | None, option("Also sort each partition by these columns.", metavar="A,B")
    ] = None,
    scheduler: Scheduler = None,
    as_json: flags.Json = False,
) -> None:
    """Join small files within each partition, or within those that --filter chooses.

    Example: arrow-tfr compact clicks/ --filter 'day<2026-02-01'
    """
    call = functools.partial(
        upkeep.compact,
        path,
        max_bytes_per_file,
        sort_by=NAMES.parse("sort_by", sort_by or []),
        scheduler=_scheduler(scheduler),
    )
    _run_and_report(("compact", "compacting", "compacted"), call, options, as_json)


@flags.with_options(Upkeep, Filtering)
def delete(
    options: flags.Options,
    path: Folder,
    scheduler: Scheduler = None,
    as_json: flags.Json = False,
) -> None:
    """Delete rows. Older versions keep them until a vacuum.

    Example: arrow-tfr delete clicks/ --filter 'user==7'
    """
    call = functools.partial(
        upkeep.delete_rows, path, options.pop("filters", []), scheduler=_scheduler(scheduler)
    )
    _run_and_report(("delete", "deleting", "deleted"), call, options, as_json)


@flags.with_options(ColumnEditing, "columns")
def add_columns(
    options: flags.Options,
    path: Folder,
    function: Annotated[
        str, typer.Argument(metavar="FUNCTION", help="As package.module:name. It is given record batches.")
    ],
    scheduler: Scheduler = None,
    as_json: flags.Json = False,
) -> None:
    """Add or replace the columns that a Python function computes from --columns.

    Example: arrow-tfr add-columns clicks/ features:price_bucket --columns price
    """
    call = functools.partial(
        upkeep.add_columns, path, import_object("FUNCTION", function), scheduler=_scheduler(scheduler)
    )
    _run_and_report(("rewrite", "rewriting", "rewrote"), call, options, as_json, [path])


@flags.with_options(ColumnEditing)
def drop_columns(
    options: flags.Options,
    path: Folder,
    columns: Annotated[list[str], typer.Argument(metavar="COLUMN...", help="Names or globs.")],
    scheduler: Scheduler = None,
    as_json: flags.Json = False,
) -> None:
    """Remove columns from every record. Older versions keep them until a vacuum.

    Example: arrow-tfr drop-columns clicks/ email phone
    """
    call = functools.partial(
        upkeep.drop_columns, path, NAMES.parse("columns", columns), scheduler=_scheduler(scheduler)
    )
    _run_and_report(("rewrite", "rewriting", "rewrote"), call, options, as_json, [path])


@flags.with_options(Committing, "version")
def tag(options: flags.Options, path: Folder, name: TagName, as_json: flags.Json = False) -> None:
    """Name a version, so that it reads with --version NAME and no vacuum erases it.

    Example: arrow-tfr tag clicks/ model-7 --version 12
    """
    result = upkeep.tag(path, name, **options)
    emit_json({"tag": name, "version": result.version}) if as_json else emit(f"added the tag {name}")


@flags.with_options(Committing)
def untag(options: flags.Options, path: Folder, name: TagName, as_json: flags.Json = False) -> None:
    """Remove a tag, so that a vacuum may erase its version.

    Example: arrow-tfr untag clicks/ model-7
    """
    result = upkeep.untag(path, name, **options)
    emit_json({"tag": name, "version": result.version}) if as_json else emit(f"removed the tag {name}")


@flags.with_options(Vacuuming, "dry_run")
def vacuum(
    options: flags.Options,
    path: Folder,
    keep: Annotated[
        str, option("Keep versions replaced within this time, such as 12h.", metavar="TIME")
    ] = "7d",
    as_json: flags.Json = False,
) -> None:
    """Permanently delete the files that only old versions need, and those that failed writes left behind.

    Example: arrow-tfr vacuum clicks/ --keep 30d --dry-run
    """
    dry_run = "dry_run" in options
    with progress("vacuuming", counts=False):
        result = upkeep.vacuum(path, keep, **options)
    if as_json:
        emit_json(dataclasses.asdict(result) | {"dry_run": dry_run})
        return
    emit_some(result.files if dry_run else [])
    amount = f"{plural(len(result.files), 'file')}, {size_text(result.num_bytes)}"
    emit(
        f"{'would erase' if dry_run else 'erased'} {amount}; versions from {result.oldest_version} on are "
        f"kept{', and so are the tagged ones' if result.tags else ''}"
    )


@flags.with_options(Committing, "dry_run")
def recover(options: flags.Options, path: Folder, as_json: flags.Json = False) -> None:
    """Commit what is left of a dataset whose files were removed by hand, and say what was lost.

    Example: arrow-tfr recover clicks/
    """
    dry_run = "dry_run" in options
    result, lost = compacting.recover(upkeep.rewrite_of(path, options), dry_run)
    rows = sum(entry.rows for entry in lost)
    if as_json:
        emit_json(
            {
                "lost": {entry.path: entry.rows for entry in lost},
                "rows": rows,
                "version": result.version,
                "dry_run": dry_run,
            }
        )
        return
    emit_some([f"{entry.path}: {plural(entry.rows, 'row')}" for entry in lost])
    done = "nothing was committed" if dry_run or not lost else f"version {result.version} has the rest"
    emit(f"lost {plural(rows, 'row')} in {plural(len(lost), 'file')}; {done}")
