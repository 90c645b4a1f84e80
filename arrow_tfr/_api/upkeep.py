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
from .._options.resolve import checked, progress_of, read_options
from .._options.signatures import spelled_out
from .._progress import Advance
from .._upkeep import columns as editing
from .._upkeep import compact as compacting
from .._upkeep import delete as deleting
from .._upkeep import tags as tagging
from .._upkeep import vacuum as vacuuming
from .._upkeep.vacuum import VacuumResult
from .._write.result import WriteResult
from .._write.rewrite import Rewrite


def _locate_folder(path: Any, options: Mapping[str, Any]) -> tuple[FileStore, str]:
    """Return the store and the path of a dataset folder. Raise if `path` is not a path."""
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


def _dry_run_and_progress(options: Mapping[str, Any]) -> tuple[bool, Advance]:
    """Return the checked values of the options `dry_run` and `progress`."""
    values = checked(options)
    return values["dry_run"], progress_of(options)


def _schema_text(description: Description) -> str | None:
    """Return a schema's registered name, or else its field count and digest. Return None if unknown."""
    if description.reference or description.schema is None:
        return description.reference
    digest = hashlib.sha256(description.schema.to_json().encode()).hexdigest()[:6]
    return f"{plural(len(description.schema), 'field')} ({digest})"


@spelled_out
def history(path: Path, **options: Unpack[Storage]) -> pd.DataFrame:
    """List the versions of a dataset folder.

    Args:
        path: The dataset folder, or its URL.

    Returns:
        A frame with a row for each version, oldest first. `rows` and `files` count what the version held.
        `schema` is the registered name, or else a short fingerprint. `readable` is False if the version was
        vacuumed or any of its files is missing. `metadata` is what the commit was given, and `tags` lists the
        version's tags.

    Raises:
        MissingFileError: There is no such dataset.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> tfr.history("people")["rows"].tolist()
        [3]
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
    """Commit a new version that has the rows and the schema of an earlier one.

    Args:
        path: The dataset folder, or its URL.
        version: The earlier version, as a number, a tag or a time.

    Returns:
        A WriteResult whose `num_rows` is the number of rows restored.

    Raises:
        MissingFileError: There is no such dataset.
        ConflictError: Another write changed the same files first. Nothing is changed.
        TFRecordError: That version does not exist, or has been vacuumed.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> _ = tfr.delete_rows("people", [("id", "==", 1)])
        >>> tfr.restore("people", 1).num_rows
        3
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

    Args:
        path: The dataset folder, or its URL.
        max_bytes_per_file: The size that a merged file may reach, before compression.
        filters: Tests on the partition columns, which limit the work to some partitions.
        sort_by: Columns to sort each partition's rows by, so that filters on them can skip more.
        scheduler: The name of a Dask scheduler, or a Dask client, to spread the work over. By default it runs
            on this process's threads.

    Returns:
        A WriteResult whose `num_rows` is the number of rows copied.

    Raises:
        MissingFileError: There is no such dataset.
        ConflictError: Another write changed the same files first. Nothing is changed.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> _ = tfr.write_table(pa.table({"id": [0], "age": [20]}), "people", mode="append")
        >>> len(tfr.compact("people", sort_by="id").files)
        1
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
    """Delete the rows that a read with these filters would give.

    Only the files that hold such rows are rewritten. Older versions keep the rows until `vacuum` erases them.

    Args:
        path: The dataset folder, or its URL.
        filters: The tests that the rows to delete pass, such as `[("user", "==", 7)]`.
        scheduler: The name of a Dask scheduler, or a Dask client, to spread the work over. By default it runs
            on this process's threads.

    Returns:
        A WriteResult whose `num_rows` is the number of rows deleted.

    Raises:
        MissingFileError: There is no such dataset.
        ConflictError: Another write changed the same files first. Nothing is changed.
        SchemaError: A filter names a column that does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> tfr.delete_rows("people", [("age", ">", 35)]).num_rows
        2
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
    """Compute new columns for every row of a dataset folder, or replace columns of the same names.

    Args:
        path: The dataset folder, or its URL.
        function: It takes a `pyarrow.RecordBatch`, and returns the new columns for its rows, in the same
            order, as a dict, a table or a frame.
        columns: The columns that the function is given. The default is all of them.
        schema: The dataset's schema afterwards, or its name in the registry.
        registry: The registry, or its folder or URL.
        scheduler: The name of a Dask scheduler, or a Dask client, to spread the work over. By default it runs
            on this process's threads.

    Returns:
        A WriteResult with the files and the number of rows.

    Raises:
        MissingFileError: There is no such dataset.
        ConflictError: Another write changed the same files first. Nothing is changed.
        SchemaError: The new columns do not fit the schema, or have another number of rows.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> _ = tfr.add_columns("people", lambda batch: {"months": batch["age"].to_numpy() * 12}, ["age"])
        >>> tfr.read_table("people")["months"].to_pylist()
        [360, 480, 600]
    """
    read = read_options({**options, "columns": columns, "schema": schema, "registry": registry})
    rewrite = rewrite_of(path, options, scheduler)
    return editing.add_columns(
        rewrite, checks.function("function", function), read, *_dry_run_and_progress(options)
    )


@spelled_out
def drop_columns(
    path: Path, columns: Names, *, scheduler: Any = None, **options: Unpack[ColumnEditing]
) -> WriteResult:
    """Remove columns from every record of a dataset folder. Older versions keep them until `vacuum`.

    Args:
        path: The dataset folder, or its URL.
        columns: The names of the columns to remove.
        scheduler: The name of a Dask scheduler, or a Dask client, to spread the work over. By default it runs
            on this process's threads.

    Returns:
        A WriteResult with the files and the number of rows.

    Raises:
        MissingFileError: There is no such dataset.
        ConflictError: Another write changed the same files first. Nothing is changed.
        SchemaError: There is no such column, or a consumer in the registry needs it.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> tfr.drop_columns("people", ["age"]).schema.names
        ['id']
    """
    read = read_options({**options, "columns": columns})
    return editing.drop_columns(rewrite_of(path, options, scheduler), read, *_dry_run_and_progress(options))


@spelled_out
def tag(
    path: Path, name: str, version: int | str | datetime.date | None = None, **options: Unpack[Committing]
) -> WriteResult:
    """Give a version a name. It can then be read as `version=name`, and no vacuum erases it.

    Args:
        path: The dataset folder, or its URL.
        name: The tag, such as "model-7".
        version: The version to name. The default is the newest.

    Returns:
        A WriteResult of the commit, which adds no rows.

    Raises:
        MissingFileError: There is no such dataset.
        OptionError: An argument is not valid.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> _ = tfr.tag("people", "model-7")
        >>> tfr.count_records("people", version="model-7")
        3
    """
    wanted = None if version is None else version_of("version", version)
    return tagging.tag(rewrite_of(path, options), checks.tag_name("name", name), wanted)


@spelled_out
def untag(path: Path, name: str, **options: Unpack[Committing]) -> WriteResult:
    """Remove a tag, so that a vacuum may erase its version.

    Args:
        path: The dataset folder, or its URL.
        name: The tag.

    Returns:
        A WriteResult of the commit, which adds no rows.

    Raises:
        MissingFileError: There is no such dataset.
        OptionError: An argument is not valid.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> _ = tfr.tag("people", "model-7")
        >>> _ = tfr.untag("people", "model-7")
        >>> any(map(len, tfr.history("people")["tags"]))
        False
    """
    return tagging.untag(rewrite_of(path, options), checks.tag_name("name", name))


@spelled_out
def vacuum(
    path: Path, keep: str | datetime.timedelta = "7d", dry_run: bool = False, **options: Unpack[Vacuuming]
) -> VacuumResult:
    """Permanently delete the files that only old versions need, and those that failed writes left behind.

    The newest version and the versions that have tags always stay.

    Args:
        path: The dataset folder, or its URL.
        keep: A version is old if it was replaced longer ago than this, such as "7d" or "0s".
        dry_run: Report the files, and delete nothing.

    Returns:
        A VacuumResult with the deleted `files`, their `num_bytes`, and the `oldest_version` from which
        all versions remain. Its `tags` are the tags that still hold deleted rows or columns.

    Raises:
        MissingFileError: There is no such dataset.
        OptionError: An argument is not valid.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3], "age": [30, 40, 50]}), "people/")
        >>> _ = tfr.delete_rows("people", [("id", "==", 1)])
        >>> tfr.vacuum("people", keep="0s").oldest_version
        2
    """
    store, root = _locate_folder(path, options)
    age = duration("keep", keep)
    if not flag("dry_run", dry_run):
        store.check_can_commit(root, checked(options)["single_writer"])
    return vacuuming.vacuum(store, root, age, dry_run)
