"""The public functions that maintain a dataset folder: history, restore, compact, delete and vacuum."""

import datetime
import hashlib
import os
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import OptionError, flag, plural
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.store import Registry
from arrow_tfr_storage.filesystem import FileStore, locate

from .._dataset.manifest import Description
from .._dataset.versions import History, log_of, place_of
from .._options import checks
from .._options.checks import byte_size, column_names, duration, scheduler_of, version_of
from .._options.declared import ColumnEditing, Committing, Filters, Names, Path, Storage, Upkeep, Vacuuming
from .._options.resolve import checked, read_options
from .._options.signatures import spelled_out
from .._upkeep import columns as editing
from .._upkeep import compact as compacting
from .._upkeep import delete as deleting
from .._upkeep import tags as tagging
from .._upkeep import vacuum as vacuuming
from .._upkeep.vacuum import VacuumResult
from .._write.result import WriteResult
from .._write.rewrite import Rewrite


def _locate_folder(path: Any, options: Mapping[str, Any]) -> tuple[FileStore, str]:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"expected the path of a dataset folder, not {path!r:.60}.")
    return locate(path, read_options(options).storage_options)


def rewrite_of(path: Any, options: Mapping[str, Any], scheduler: Any = None) -> Rewrite:
    """Return the `Rewrite` through which a maintenance operation changes the dataset at `path`."""
    values = checked(options)
    return Rewrite(
        *_locate_folder(path, options),
        values["threads"],
        scheduler_of(scheduler),
        values["single_writer"],
        values["metadata"],
    )


def _dry_run_and_progress(options: Mapping[str, Any]) -> tuple[bool, Callable[[int], None]]:
    values = checked(options)
    return values["dry_run"], values["progress"] or (lambda _: None)


def _schema_text(description: Description) -> str | None:
    """Return a schema's registered name, or else its field count and digest. Return None if unknown."""
    if description.reference or description.schema is None:
        return description.reference
    digest = hashlib.sha256(description.schema.to_json().encode()).hexdigest()[:6]
    return f"{plural(len(description.schema), 'field')} ({digest})"


@spelled_out
def history(path: Path, **options: Unpack[Storage]) -> pd.DataFrame:
    """Return a frame with a row for each version of a dataset folder, oldest first.

    `rows` and `files` count what the version held. `schema` is the registered name, or else a short
    fingerprint. `readable` is False if the version was vacuumed or any of its files is missing. `metadata` is
    what the commit was given, and `tags` lists the version's tags.
    """
    store, root = _locate_folder(path, options)
    replayed = History(log_of(store, root))
    listed, records = store.files_under(root), replayed.records
    # The running sum of this array is the number of files that each version needs and that are gone.
    missing_delta = np.zeros(len(records) + 1, np.int64)
    for lifetime in replayed.lifetimes:
        if place_of(root, lifetime.entry, listed) is None:
            missing_delta[[lifetime.first - 1, lifetime.last]] += (1, -1)
    tags: list[list[str]] = [[] for _ in records]
    for name, version in replayed.log.tags.items():
        tags[version - 1].append(name)
    return pd.DataFrame(
        {
            "version": range(1, len(records) + 1),
            "time": pd.to_datetime([record.time for record in records], utc=True),
            **{
                name: [getattr(record, name) for record in records] for name in ("operation", "rows", "files")
            },
            "schema": [_schema_text(record.description) for record in records],
            "readable": (missing_delta.cumsum()[:-1] == 0) & [not record.is_erased for record in records],
            "metadata": [record.commit.metadata for record in records],
            "tags": tags,
        }
    )


@spelled_out
def restore(path: Path, version: int | str | datetime.date, **options: Unpack[Upkeep]) -> WriteResult:
    """Commit a new version that has the rows and the schema of an earlier one, given by number, tag or time.

    The result's `num_rows` is the number of rows restored.
    """
    wanted = version_of("version", version)
    dry_run, progress = _dry_run_and_progress(options)
    return compacting.restore(rewrite_of(path, options), wanted, dry_run, progress)


@spelled_out
def compact(
    path: Path,
    max_bytes_per_file: int | str = "256MB",
    filters: Filters | None = None,
    *,
    sort_by: Names | None = None,
    scheduler: Any = None,
    **options: Unpack[Upkeep],
) -> WriteResult:
    """Merge the small files within each partition. Records are copied byte for byte.

    `filters` limit the work to some partitions. `scheduler` is the name of a Dask scheduler, or a Dask
    client. The result's `num_rows` is the number of rows copied.
    """
    max_bytes = byte_size("max_bytes_per_file", max_bytes_per_file)
    read = read_options({**options, "filters": filters})
    return compacting.compact(
        rewrite_of(path, options, scheduler),
        max_bytes,
        column_names("sort_by", sort_by or ()),
        read,
        *_dry_run_and_progress(options),
    )


@spelled_out
def delete_rows(
    path: Path, filters: Filters, *, scheduler: Any = None, **options: Unpack[Upkeep]
) -> WriteResult:
    """Delete the rows that match `filters`. The result's `num_rows` is the number deleted.

    Only the files that hold such rows are rewritten. Older versions keep the rows until `vacuum`.
    """
    read = read_options({**options, "filters": filters})
    return deleting.delete_rows(rewrite_of(path, options, scheduler), read, *_dry_run_and_progress(options))


@spelled_out
def add_columns(
    path: Path,
    function: Callable[[pa.RecordBatch], Any],
    columns: Names | None = None,
    schema: Schema | pa.Schema | str | None = None,
    *,
    registry: Registry | Path | None = None,
    scheduler: Any = None,
    **options: Unpack[Upkeep],
) -> WriteResult:
    """Compute new columns for every row of a dataset folder, or replace columns of the same names."""
    read = read_options({**options, "columns": columns, "schema": schema, "registry": registry})
    rewrite = rewrite_of(path, options, scheduler)
    return editing.add_columns(
        rewrite, checks.function("function", function), read, *_dry_run_and_progress(options)
    )


@spelled_out
def drop_columns(
    path: Path, columns: Names, *, scheduler: Any = None, **options: Unpack[ColumnEditing]
) -> WriteResult:
    """Remove columns from every record of a dataset folder. Older versions keep them until `vacuum`."""
    read = read_options({**options, "columns": columns})
    return editing.drop_columns(rewrite_of(path, options, scheduler), read, *_dry_run_and_progress(options))


@spelled_out
def tag(
    path: Path, name: str, version: int | str | datetime.date | None = None, **options: Unpack[Committing]
) -> WriteResult:
    """Give a version a name. It can then be read as `version=name`, and no vacuum erases it."""
    wanted = None if version is None else version_of("version", version)
    return tagging.tag(rewrite_of(path, options), checks.tag_name("name", name), wanted)


@spelled_out
def untag(path: Path, name: str, **options: Unpack[Committing]) -> WriteResult:
    """Remove a tag, so that a vacuum may erase its version."""
    return tagging.untag(rewrite_of(path, options), checks.tag_name("name", name))


@spelled_out
def vacuum(
    path: Path, keep: str | datetime.timedelta = "7d", dry_run: bool = False, **options: Unpack[Vacuuming]
) -> VacuumResult:
    """Permanently delete the files that only old versions need, and those that failed writes left behind.

    A version is old if it was replaced more than `keep` ago. With `dry_run`, the files are only reported.
    """
    return vacuuming.vacuum(*_locate_folder(path, options), duration("keep", keep), flag("dry_run", dry_run))
