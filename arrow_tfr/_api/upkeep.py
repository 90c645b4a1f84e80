"""The public calls on a dataset folder's history."""

import datetime
import hashlib
import os
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from arrow_tfr_errors import OptionError, flag, plural
from arrow_tfr_storage.filesystem import FileStore, locate

from .._dataset.manifest import Description
from .._dataset.versions import History, log_of, place_of
from .._options.checks import byte_size, duration, scheduler_of, version_of
from .._options.declared import Filters, Path, Storage, Upkeep
from .._options.resolve import checked, read_options
from .._options.signatures import spelled_out
from .._upkeep import compact as compacting
from .._upkeep import delete as deleting
from .._upkeep import vacuum as vacuuming
from .._upkeep.rewrite import Rewrite
from .._upkeep.vacuum import VacuumResult
from .._write.result import WriteResult


def _folder(path: Any, options: Mapping[str, Any]) -> tuple[FileStore, str]:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"expected the path of a dataset folder, not {path!r:.60}.")
    return locate(path, read_options(options).storage_options)


def rewrite_of(path: Any, options: Mapping[str, Any], scheduler: Any = None) -> Rewrite:
    return Rewrite(*_folder(path, options), read_options(options).threads, scheduler_of(scheduler))


def _how(options: Mapping[str, Any]) -> tuple[bool, Callable[[int], None]]:
    values = checked(options)
    return values["dry_run"], values["progress"] or (lambda _: None)


def _schema_text(description: Description) -> str | None:
    if description.reference or description.schema is None:
        return description.reference
    digest = hashlib.sha256(description.schema.to_json().encode()).hexdigest()[:6]
    return f"{plural(len(description.schema), 'field')} ({digest})"


@spelled_out
def history(path: Path, **options: Unpack[Storage]) -> pd.DataFrame:
    """A row for each version of a dataset folder, oldest first.

    `rows` and `files` are what it then held. `schema` is the registered name, or else a short fingerprint.
    """
    store, root = _folder(path, options)
    played = History(log_of(store, root))
    listed, records = store.files_under(root), played.records
    lacking = np.zeros(len(records) + 1, np.int64)
    for lifetime in played.lifetimes:
        if place_of(root, lifetime.entry, listed) is None:
            lacking[[lifetime.first - 1, lifetime.last]] += (1, -1)
    return pd.DataFrame(
        {
            "version": range(1, len(records) + 1),
            "time": pd.to_datetime([record.time for record in records], utc=True),
            **{
                name: [getattr(record, name) for record in records] for name in ("operation", "rows", "files")
            },
            "schema": [_schema_text(record.description) for record in records],
            "readable": (lacking.cumsum()[:-1] == 0) & [not record.is_erased for record in records],
        }
    )


@spelled_out
def restore(path: Path, version: int | str | datetime.date, **options: Unpack[Upkeep]) -> WriteResult:
    """Commit anew the rows and the schema of a version, given by number or time. `num_rows` counts them."""
    wanted, how = version_of("version", version), _how(options)
    return compacting.restore(rewrite_of(path, options), wanted, *how)


@spelled_out
def compact(
    path: Path,
    max_bytes_per_file: int | str = "256MB",
    filters: Filters | None = None,
    *,
    scheduler: Any = None,
    **options: Unpack[Upkeep],
) -> WriteResult:
    """Join small files within each partition, or within those that `filters` choose, byte for byte.

    `scheduler` is a Dask scheduler's name or a client. `num_rows` counts the rows that were copied.
    """
    most, read = (
        byte_size("max_bytes_per_file", max_bytes_per_file),
        read_options({**options, "filters": filters}),
    )
    return compacting.compact(rewrite_of(path, options, scheduler), most, read, *_how(options))


@spelled_out
def delete_rows(
    path: Path, filters: Filters, *, scheduler: Any = None, **options: Unpack[Upkeep]
) -> WriteResult:
    """Delete the rows that a read with these filters would give. `num_rows` counts them.

    Older versions keep them until `vacuum`. Only the files that hold any are written again.
    """
    read = read_options({**options, "filters": filters})
    return deleting.delete_rows(rewrite_of(path, options, scheduler), read, *_how(options))


@spelled_out
def vacuum(
    path: Path, keep: str | datetime.timedelta = "7d", dry_run: bool = False, **options: Unpack[Storage]
) -> VacuumResult:
    """Erase all that only versions replaced more than `keep` ago need, and the leavings of dead writes."""
    return vacuuming.vacuum(*_folder(path, options), duration("keep", keep), flag("dry_run", dry_run))
