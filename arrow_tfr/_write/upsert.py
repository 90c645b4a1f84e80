"""The end of an upsert: removing the old rows that have the keys of the new files, and committing."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any

from arrow_tfr_errors import ConflictError, MissingFileError, SchemaError, listing
from arrow_tfr_registry.layout import keys_of
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.union import new_names
from arrow_tfr_storage.filesystem import join
from arrow_tfr_storage.listing import Info
from arrow_tfr_storage.threads import ordered_map

from .._dataset.folders import folder_contents
from .._dataset.log import Log
from .._dataset.manifest import Description
from .._dataset.operations import AlreadyCommittedError, Append, Upsert, combine, conflict_error
from .._dataset.snapshot import DataFile, Snapshot
from .._io.files import File
from .._scan.keys import KeySet, check_key_columns
from .categories import forgetting_categories
from .destination import CommittedFiles
from .rewrite import ANY_SIZE, FilteredFile, RewriteTask, entry_of
from .transaction import Transaction

_ATTEMPTS = 20


def check_upserted_columns(schema: Schema, given: Collection[str], on: Sequence[str]) -> None:
    """Raise unless the rows to upsert have the key and every other column of the dataset."""
    check_key_columns(Schema([field for field in schema if field.name in given]), on)
    _refuse_erasing([name for name in schema.names if name not in given])


def check_upserted_schema(stored: Description | None, new: Description) -> None:
    """Raise if the schema of the rows to upsert lacks a column of the dataset, under any of its names."""
    if stored and stored.schema and new.schema:
        keys = {key for field in new.schema for key in keys_of(field)}
        _refuse_erasing(
            [f.name for f in stored.schema if f.name not in new.schema and keys.isdisjoint(keys_of(f))]
        )


def _refuse_erasing(absent: Sequence[str]) -> None:
    """Raise if any columns are absent from an upsert."""
    if absent:
        raise SchemaError(
            f"an upsert replaces whole rows, so it would erase their {listing(absent)}. Add that to the "
            "data and to any schema=, as nulls if you mean to erase it. To change one column of every row, "
            "use add_columns.",
            column=absent[0],
        )


def commit_upsert(transaction: Transaction, append: Append, threads: int) -> CommittedFiles:
    """Commit new files as an upsert. After a race, only the files that others have added are searched."""
    store, root = transaction.store, transaction.root
    description = combine(append.stored, append.description) if append.stored else append.description
    if description.schema and append.description.schema:  # The writer may know a key by an older name.
        names = new_names(description.schema, append.description.schema)
        append = dataclasses.replace(append, on=tuple(names.get(name, name) for name in append.on))
    new = [File(store, join(root, entry.path), Info(entry.bytes)) for entry in append.files]
    keys = KeySet(new, description, append.on, threads)
    searched: set[str] = set()
    filtered: list[FilteredFile] = []
    for attempt in itertools.count(1):
        version, files = _current_files(transaction, append, description)
        try:
            unseen = keys.may_hold(
                [f for f in files if f.path not in searched and transaction.write_id not in f.path]
            )
            task = RewriteTask(transaction, attempt, threads)
            checked = Snapshot(unseen).checked(ANY_SIZE).files
            at_once = min(len(checked), 8 if store.can.requests_at_once > 1 else threads) or 1
            for found in ordered_map(
                functools.partial(_without_keys, task, keys), checked, at_once, waits=True
            ):
                filtered += found
            searched.update(file.path for file in files)
            current = {file.path for file in files}
            filtered = [result for result in filtered if result.file.path in current]
            copies = [result.replacement for result in filtered if result.replacement]
            changes: dict[str, Any] = {
                "files": [*append.files, *copies],
                "copies": {entry.path for entry in copies},
            }
            removed = [entry_of(result.file).path for result in filtered]
            upsert = Upsert(**vars(append) | changes, searched=version, removed=removed)
            left = {file.path: file for file in files} | {file.path: file for file, _ in filtered}
            replaced = [dataclasses.replace(file, chosen=None) for file, _ in filtered]
            committed = transaction.commit(
                forgetting_categories(upsert, transaction, list(left.values()), replaced, threads)
            )
            return dataclasses.replace(committed, added=append.files)
        except (ConflictError, MissingFileError) as error:
            is_final = isinstance(error, AlreadyCommittedError) or append.if_version is not None
            if is_final or Log(store, root).newest == version:
                raise
            if attempt == _ATTEMPTS:
                raise conflict_error(transaction.url) from None
    raise AssertionError


def _without_keys(task: RewriteTask, keys: KeySet, file: DataFile) -> list[FilteredFile]:
    """Rewrite one file without the rows that have these keys."""
    return task.without_matches([file], keys.conversion)


def _current_files(
    transaction: Transaction, append: Append, description: Description
) -> tuple[int, list[DataFile]]:
    """Return the newest version and its files. Before the first commit, those are the ones to adopt."""
    store, root = transaction.store, transaction.root
    if Log(store, root).newest:
        contents = folder_contents(store, root, for_writing=True)
        assert contents.state
        check_upserted_schema(contents.state.description, append.description)  # It may have new columns.
        return contents.state.version, contents.files
    listed = transaction.listing()
    adopted = (transaction.data_file(entry, description) for entry in append.adopted)
    return 0, [dataclasses.replace(file, info=listed[entry_of(file).path]) for file in adopted]
