"""The commands on a dataset folder's history."""

import dataclasses
import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

from arrow_tfr_registry.errors import plural

from .._api import upkeep
from .._upkeep import compact as compacting
from .._write.result import WriteResult
from . import _flags as flags
from ._flags import option
from ._output import emit, emit_json, emit_some, emit_table, progress, size_text

Folder = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset folder; local, or any fsspec URL.")]
DryRun = Annotated[bool, option("Say what would be done, and change nothing.", "--dry-run")]
Scheduler = Annotated[
    str | None,
    option("Run on Dask: threads, processes, or a scheduler's address.", "--scheduler", metavar="WHICH"),
]


def history(path: Folder, storage: flags.Storage = None, as_json: flags.Json = False) -> None:
    """List a dataset's versions, oldest first. Times are in UTC.

    Example: arrow-tfr history clicks/
    """
    frame = upkeep.history(path, storage_options=flags.storage_options(storage))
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
    emit_table(list(frame.columns), cells, right=["version", "time", "rows", "files"])


def _rewrite(
    verbs: tuple[str, str, str], call: Callable[..., WriteResult], dry_run: bool, storage: Any, as_json: bool
) -> None:
    with progress(verbs[1]) as advance:
        result = call(dry_run=dry_run, progress=advance, storage_options=flags.storage_options(storage))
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
    done = f"would {verbs[0]}" if dry_run else verbs[2]
    emit(
        f"{done} {plural(result.num_rows, 'row')}; version {result.version} has "
        f"{plural(len(result.files), 'file')}"
    )


def _scheduler(name: str | None) -> Any:
    if name is None or ":" not in name:
        return name
    from distributed import Client

    return Client(name, set_as_default=False)


def restore(
    path: Folder,
    version: Annotated[
        str, typer.Argument(metavar="VERSION", help="A number, or a time such as 2026-01-31T18:00.")
    ],
    dry_run: DryRun = False,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Commit an earlier version's rows and schema anew.

    Example: arrow-tfr restore clicks/ 6
    """
    verbs = "restore", "restoring", "restored"
    _rewrite(verbs, lambda **how: upkeep.restore(path, version, **how), dry_run, storage, as_json)


def compact(
    path: Folder,
    max_bytes_per_file: Annotated[
        str, option("Join files up to this size. Default: 256MB.", metavar="SIZE")
    ] = "256MB",
    filters: flags.Filters = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Join small files within each partition, or within those that --filter chooses.

    Example: arrow-tfr compact clicks/ --filter 'day<2026-02-01'
    """

    def call(**how: Any) -> WriteResult:
        return upkeep.compact(
            path, max_bytes_per_file, flags.filters(filters), scheduler=_scheduler(scheduler), **how
        )

    _rewrite(("compact", "compacting", "compacted"), call, dry_run, storage, as_json)


def delete(
    path: Folder,
    filters: Annotated[
        list[str],
        option(
            "Delete rows that pass all of these, as in 'user==7'.", "--filters", "--filter", metavar="TEST"
        ),
    ],
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Delete rows. Older versions keep them until a vacuum.

    Example: arrow-tfr delete clicks/ --filter 'user==7'
    """

    def call(**how: Any) -> WriteResult:
        return upkeep.delete_rows(path, flags.filters(filters) or [], scheduler=_scheduler(scheduler), **how)

    _rewrite(("delete", "deleting", "deleted"), call, dry_run, storage, as_json)


def vacuum(
    path: Folder,
    keep: Annotated[
        str, option("Keep the versions of this long, as in 12h. Default: 7d.", metavar="TIME")
    ] = "7d",
    dry_run: DryRun = False,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Erase for good what only old versions need, and the leavings of dead writes.

    Example: arrow-tfr vacuum clicks/ --keep 30d --dry-run
    """
    with progress("vacuuming", counts=False):
        result = upkeep.vacuum(path, keep, dry_run, storage_options=flags.storage_options(storage))
    if as_json:
        emit_json(dataclasses.asdict(result) | {"dry_run": dry_run})
        return
    emit_some(result.files if dry_run else [])
    amount = f"{plural(len(result.files), 'file')}, {size_text(result.num_bytes)}"
    emit(
        f"{'would erase' if dry_run else 'erased'} {amount}; versions from {result.oldest_version} on are "
        "kept"
    )


def recover(
    path: Folder, dry_run: DryRun = False, storage: flags.Storage = None, as_json: flags.Json = False
) -> None:
    """Commit what is left of a dataset whose files were removed by hand, and say what was lost.

    Example: arrow-tfr recover clicks/
    """
    result, lost = compacting.recover(
        upkeep.rewrite_of(path, {"storage_options": flags.storage_options(storage)}), dry_run
    )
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
