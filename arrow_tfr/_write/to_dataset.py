"""A write to a dataset folder: what its mode allows, what it inherits, and which operation it commits."""

import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any

from arrow_tfr_errors import DestinationExistsError, MissingFileError, OptionError, listing
from arrow_tfr_registry.tfds_folder import INFO
from arrow_tfr_storage.filesystem import FileStore, join, relative
from arrow_tfr_storage.listing import Info

from .._dataset.folders import Contents, folder_contents, recovery
from .._dataset.log import PENDING, Log
from .._dataset.manifest import Description
from .._dataset.markers import PendingWrite
from .._dataset.names import (
    FOLDER,
    ShardSet,
    distinct_sets,
    hive_parents,
    is_named_as_data,
    numbered_sets,
    shard_sets,
)
from .._dataset.operations import (
    Append,
    Operation,
    Overwrite,
    OverwritePartitions,
    check_version,
    combine,
    conflict_error,
)
from .._dataset.snapshot import DataFile
from .._io.entry import FileEntry
from .._io.files import File
from .._io.frames import begins_with_frame
from .._io.writer import Block, CompressionSettings
from .._warnings import warn_all
from .append import adopt, check_overwrite, inherit, overwriting
from .categories import forgetting_categories
from .destination import CommittedFiles, Destination, files_at_once, files_removed, refuse_existing
from .options import ERROR, IGNORE, OVERWRITE, OVERWRITE_PARTITIONS, UPSERT, WriteOptions
from .rewrite import entry_of
from .transaction import Transaction
from .upsert import check_upserted_schema, commit_upsert


class DatasetDestination(Destination):
    """A dataset folder. This is sent to every task, so it does not keep the list of the dataset's files."""

    def __init__(
        self, store: FileStore, root: str, options: WriteOptions, *, is_table: bool, in_tasks: bool
    ) -> None:
        self.url, self.options = store.url(root), options
        self._store, self._root = store, root
        self._mode, self.files_at_once = options.mode or ERROR, files_at_once(store, options.threads)
        self._is_new = store.is_local and store.info(root) is None
        contents = folder_contents(store, root, for_writing=True)
        state = contents.state
        data_files = contents.files if state else self._unlisted_data_files(contents)
        self._transaction = Transaction(store, root, state.version if state else 0, in_tasks)
        # The names of the data files in a folder that has no commit.
        self._untracked = [] if state else [relative(root, file.path) for file in data_files]
        self.holds_data = bool(data_files)
        self.has_key = bool(state and options.idempotency_key in state.keys)
        if self.has_key:
            return
        self._check_mode(contents)
        self._if_version = options.if_version
        self.depends_on(options.origins)
        if state and self._mode == OVERWRITE:
            self.options = overwriting(state, options)
        self._stored: Description | None = None  # describes the existing data, if the write adds to it
        self._adopted: list[FileEntry] = []
        was_emptied_by_hand = bool(state and state.entries and not data_files)  # It then inherits nothing.
        if options.adds_to_data and not was_emptied_by_hand and (state or data_files):
            self._adopted = [] if state else adopt(data_files, self._untracked)
            self._stored, self.options = inherit(state, data_files, self._adopted, options, is_table=is_table)

    def _unlisted_data_files(self, contents: Contents) -> list[DataFile]:
        """Return the TFRecord files in a folder that has no commit."""
        for parent in hive_parents(self._root)[1:]:
            if contents.logs[parent].newest:
                raise DestinationExistsError(
                    f"this is a partition of the dataset {self._store.url(parent)}. Write to that, with "
                    'mode="append" or "overwrite_partitions".',
                    path=self.url,
                )

        def is_data(file: DataFile) -> bool:
            with contextlib.suppress(MissingFileError):
                verdict = begins_with_frame(file)
                return is_named_as_data(file.path) if verdict is None else verdict
            return False

        return list(itertools.compress(contents.files, self._store.map(is_data, contents.files)))

    def depends_on(self, origins: Iterable[tuple[str, int]]) -> None:
        """Require the version that was read, if the rows come from this dataset and replace it.

        The write then cannot undo a later commit. `if_version` overrules that.
        """
        if self.options.if_version is None and self._mode in (OVERWRITE, OVERWRITE_PARTITIONS, UPSERT):
            resolved = os.path.realpath if self._store.is_local else str
            own = resolved(self._store.location(self._root))
            versions = [version for folder, version in origins if resolved(folder) == own]
            self._if_version = min(filter(None, [self._if_version, *versions]), default=None)
        check_version(self._if_version, self._transaction.version, self._transaction.url)

    def _check_mode(self, contents: Contents) -> None:
        """Raise if the mode or the options do not allow a write to a folder with these contents."""
        if self.options.needs_log and not self.options.manifest:
            raise OptionError(
                "manifest=False makes no commit, so it takes no if_version, keep_history, metadata, "
                "idempotency_key or upsert."
            )
        if self.options.manifest and not (self.holds_data and self._mode == IGNORE):
            self._store.check_can_commit(self._root, self.options.single_writer)
        if contents.state and not self.options.manifest:
            raise OptionError(
                "this dataset has manifests, so manifest=False would hide the new files.", path=self.url
            )
        if self.holds_data and self._mode == ERROR:
            raise refuse_existing(
                self.url, "folder", '"overwrite", "append", "upsert", "overwrite_partitions" or "ignore"'
            )
        if not contents.state and self._mode != IGNORE:
            self._check_one_dataset(contents.paths)
            if self.holds_data and join(self._root, INFO) in contents.paths:
                advice = "so TFDS and split= will not see this write. Use write_tfds(), or write elsewhere"
                warn_all([f"{self.url}: this is a TFDS folder, whose {INFO} stays as it is, {advice}."])
        if self.options.adds_to_data and contents.state and contents.missing and self.holds_data:
            raise MissingFileError(
                "files that its manifest lists are missing. Put them back, overwrite, or commit what is "
                f"left with `{recovery(self._store, self._root)}`.",
                path=self.url,
            )

    def _check_one_dataset(self, paths: Iterable[str]) -> None:
        """Refuse to adopt or replace a folder's files unless they plainly are one dataset."""
        data_files = self._untracked
        others = {folder for name in data_files for folder in name.split("/")[:-1] if "=" not in folder}
        others |= {posixpath.dirname(name) for name in data_files if self._store.links_out(self._root, name)}
        logs = (
            re.fullmatch(rf"(.+)/{FOLDER}/(commit|{PENDING})\..*", relative(self._root, path))
            for path in paths
        )
        others |= {match[1] for match in logs if match}
        groups = [str(shards)[1:] for shards in distinct_sets(shard_sets(f"/{name}" for name in data_files))]
        groups += [name for name in data_files if not ShardSet.containing(name)][:1]
        groups += [name[1:] for name in numbered_sets(f"/{name}" for name in data_files)][1:]
        if others or len(groups) > 1:
            raise DestinationExistsError(
                f"this folder holds more than one dataset ({listing(sorted(others) or groups)}). Write to "
                "one of them, or elsewhere.",
                path=self.url,
            )

    def begin(self, commits_here: bool) -> None:
        if self.options.manifest:
            self._transaction.begin(PendingWrite.of_this_process(None) if commits_here else PendingWrite())

    def check(self, description: Description) -> None:
        if self._stored:
            combine(self._stored, description)
            if self.options.on:
                check_upserted_schema(self._stored, description)
            if not description.reference:  # The write has its own schema, but the dataset keeps its name.
                self.options.spec.check_registered(self._stored.reference, description.schema)

    def write(self, blocks: Iterable[Block], task: int, packing: CompressionSettings) -> list[FileEntry]:
        return self._transaction.write(blocks, task, packing, self.options)

    def divide(self, rows: int) -> Sequence[int] | None:
        options = self.options
        # Small files are better cut from larger chunks.
        if (options.max_rows_per_file or 0) < 1000 or options.partitions or options.max_bytes_per_file:
            return None
        return [*range(0, rows, options.max_rows_per_file or rows), rows]

    def write_file(self, blocks: Iterable[Block], number: int, packing: CompressionSettings) -> FileEntry:
        return self._transaction.write(blocks, 0, packing, self.options, number)[0]

    def written_file(self, entry: FileEntry) -> File:
        return File(self._store, join(self._root, entry.path), Info(entry.bytes))

    def _operation(self, entries: Sequence[FileEntry], description: Description) -> Operation:
        """Return the operation that commits these files in the write's mode."""
        common: dict[str, Any] = {
            "name": "write" if self._mode in (ERROR, IGNORE) else self._mode,
            "files": entries,
            "description": description,
            "keep_history": self.options.keep_history is not False,
            "if_version": self._if_version,
            "session": self.options.session,
            "metadata": self.options.metadata,
            "key": self.options.idempotency_key,
            "on": self.options.on or (),
        }
        if not self.options.adds_to_data:
            return Overwrite(foreign=self._untracked, **common)
        class_ = OverwritePartitions if self._mode == OVERWRITE_PARTITIONS else Append
        return class_(version=self._transaction.version, stored=self._stored, adopted=self._adopted, **common)

    def commit(self, entries: Sequence[FileEntry], description: Description) -> CommittedFiles:
        options = self.options
        if not (entries or options.partitions or self._stored):  # Write an empty file for globs to match.
            with CompressionSettings.of(options.compression, options.compression_level, 1) as packing:
                entries = self._transaction.write(None, 0, packing, options)
        operation = self._operation(entries, description)
        if not options.manifest:
            return self._commit_without_log(operation)

        if isinstance(operation, OverwritePartitions):
            operation = self._forgetting_categories(operation)
        if options.on and isinstance(operation, Append):
            return commit_upsert(self._transaction, operation, options.threads)

        def check(log: Log) -> list[str]:
            return [] if options.adds_to_data else check_overwrite(log.state, entries, options)

        return self._transaction.commit(operation, check)

    def _forgetting_categories(self, operation: OverwritePartitions) -> OverwritePartitions:
        """Return the operation so that it also removes the categories that only the old partitions had."""
        if not (operation.version and operation.stored and operation.stored.metadata.categories):
            return operation
        files = folder_contents(self._store, self._root, for_writing=True).files
        paths = set(operation.replaced([entry_of(file).path for file in files]))
        replaced = [file for file in files if entry_of(file).path in paths]
        left = [file for file in files if entry_of(file).path not in paths]
        return forgetting_categories(operation, self._transaction, left, replaced, self.options.threads)

    def _commit_without_log(self, operation: Operation) -> CommittedFiles:
        """Finish a write with manifest=False by removing replaced files. New ones are already visible."""
        transaction = self._transaction
        own = transaction.own_files(transaction.listing())
        if Log(self._store, self._root).newest:
            raise conflict_error(self.url)
        if not own >= {entry.path for entry in operation.files}:
            raise files_removed(self.url)
        change = operation.apply(None)
        paths = [entry.path for entry in change.added]
        committed = transaction.files_of(paths, None)
        committed.description, committed.added = change.description, operation.files
        with committed.despite_failure(
            transaction.url, "old files remain, and read as data until they are removed"
        ):
            transaction.remove_replaced([*change.removed, *(own - set(paths))], committed)
        return committed

    def abort(self, error: BaseException | None) -> None:
        """Delete this write's files, unless its commit may still succeed.

        Without a manifest, they are kept if any old file is already gone. If the folder held no data before,
        the empty folders are removed too.
        """
        transaction = self._transaction
        if not self.options.manifest:
            listed = transaction.listing()
            # If an old file has already been removed, keep the new ones: they are the only complete data.
            if listed.keys() >= set(self._untracked):
                transaction.remove(transaction.own_files(listed))
        elif not transaction.abort(error):
            return
        if not (transaction.version or self._untracked):
            self._store.prune(self._root, FOLDER, itself=self._is_new)

    def existing_files(self) -> CommittedFiles:
        state = Log(self._store, self._root).state
        return self._transaction.files_of(list(state.entries) if state else self._untracked, state)
