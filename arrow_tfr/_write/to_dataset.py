"""A write to a dataset folder.

1. A marker names the write. While a folder has no commit, it keeps readers from the write's files.
2. Tasks write part files, whose names carry the write's id.
3. The next commit is created exclusively. That alone changes what the dataset holds.
4. Only then do files go: those that it replaced, unless they are kept aside for older versions, and those of
   its own that it does not list.
"""

import contextlib
import dataclasses
import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence

from fsspec.utils import glob_translate

from arrow_tfr_registry.errors import (
    ConflictError,
    DestinationExistsError,
    MissingFileError,
    OptionError,
    listing,
)
from arrow_tfr_registry.filesystem import FileStore, join, relative
from arrow_tfr_registry.listing import Info
from arrow_tfr_registry.tfds_folder import INFO

from .._dataset.commits import Change, Committer
from .._dataset.folders import Contents, folder_contents, recovery
from .._dataset.log import ABANDONED, PENDING, Log, State
from .._dataset.manifest import Description, Manifest
from .._dataset.markers import Marker
from .._dataset.names import (
    FOLDER,
    INDEXES,
    ShardSet,
    distinct_sets,
    escape_glob,
    hive_parents,
    index_name,
    is_named_as_data,
    numbered_sets,
    pattern_for,
    retired_name,
    shard_sets,
    writer_of,
)
from .._dataset.snapshot import DataFile
from .._io.entry import Entry
from .._io.files import File
from .._io.frames import begins_with_frame
from .._io.writer import Block, Packing
from .._warnings import warn_all
from .append import adopt, combine, dropped_by_overwrite, in_partitions, inherit
from .destination import Destination, Outcome, files_removed, new_write_id, overtaken, refuse_existing
from .options import APPEND, ERROR, OVERWRITE, OVERWRITE_PARTITIONS, WriteOptions
from .parts import LostUploadError, NewFiles, PartWriter

UPKEEP = COMPACT, DELETE, RESTORE, RECOVER = "compact", "delete", "restore", "recover"


class DatasetDestination(Destination):
    """It is sent to every task, so of a dataset that has a log it keeps only the version and description."""

    def __init__(
        self,
        store: FileStore,
        root: str,
        options: WriteOptions,
        *,
        is_table: bool,
        in_tasks: bool,
        contents: Contents | None = None,
    ) -> None:
        self.url, self.options = store.url(root), options
        self._store, self._root, self._in_tasks = store, root, in_tasks
        self._mode = options.mode or ERROR
        self._write_id = new_write_id()
        self._is_new = store.is_local and store.info(root) is None
        contents = contents or folder_contents(store, root, for_writing=True)
        state = contents.state
        held = contents.files if state else self._foreign_data(contents)
        self._version = state.version if state else 0
        self._foreign = [] if state else [relative(root, file.path) for file in held]
        self.holds_data = bool(held)
        self._reads: int | None = None  # the oldest version that it needs a vacuum to leave
        self._check_mode(contents)
        self._check_version(self._version)

        # A dataset whose files were all removed by hand begins anew.
        self._is_void = bool(state and state.entries and not held)
        self._stored: Description | None = None  # of the data that is added to
        self._adopted: list[Entry] = []
        if options.adds_to_data and not self._is_void and (state or held):
            self._adopted = [] if state else adopt(held, self._foreign)
            self._stored, self.options = inherit(state, held, self._adopted, options, is_table=is_table)

    def _foreign_data(self, contents: Contents) -> list[DataFile]:
        for parent in hive_parents(self._root)[1:]:
            if contents.logs[parent].newest:
                raise DestinationExistsError(
                    f"this is a partition of the dataset {self._store.url(parent)}. Write to that, with "
                    'mode="append" or "overwrite_partitions".',
                    path=self.url,
                )

        def is_data(file: DataFile) -> bool:
            with contextlib.suppress(MissingFileError):
                return (
                    is_named_as_data(file.path) if (verdict := begins_with_frame(file)) is None else verdict
                )
            return False

        return [
            file for file, verdict in zip(contents.files, self._store.map(is_data, contents.files)) if verdict
        ]

    def _check_version(self, newest: int) -> None:
        """Rows that are written over the dataset that they are from must be from its newest version."""
        expected = self.options.if_version
        if expected is None and self._mode in (OVERWRITE, OVERWRITE_PARTITIONS):
            resolved = os.path.realpath if self._store.is_local else str
            own = resolved(self._store.location(self._root))
            expected = min((n for folder, n in self.options.origins if resolved(folder) == own), default=None)
        if expected not in (None, newest):
            raise ConflictError(
                f"this dataset is at version {newest} and not {expected}, so the write was not committed: it "
                f"would undo what came between. Read it again, or pass if_version={newest} to write all the "
                "same.",
                path=self.url,
            )

    def _check_mode(self, contents: Contents) -> None:
        if self.options.needs_log and not self.options.manifest:
            raise OptionError("if_version and keep_history need manifests. Leave manifest=False out.")
        if contents.state and not self.options.manifest:
            raise OptionError(
                "this dataset has manifests, so manifest=False would hide the new files.", path=self.url
            )
        if self.holds_data and self._mode == ERROR:
            raise refuse_existing(
                self.url, "folder", '"overwrite", "append", "overwrite_partitions" or "ignore"'
            )
        if not contents.state and self._mode != "ignore":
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
        """Only what is plainly one dataset may be adopted or replaced."""
        held = self._foreign
        others = {folder for name in held for folder in name.split("/")[:-1] if "=" not in folder}
        others |= {posixpath.dirname(name) for name in held if self._store.leaves(self._root, name)}
        nested = (
            re.fullmatch(rf"(.+)/{FOLDER}/(commit|{PENDING})\..*", relative(self._root, path))
            for path in paths
        )
        others |= {match[1] for match in nested if match}
        sets = distinct_sets(shard_sets(f"/{name}" for name in held))
        groups = [str(shards)[1:] for shards in sets] + [
            name for name in held if not ShardSet.containing(name)
        ][:1]
        groups += [name[1:] for name in numbered_sets(f"/{name}" for name in held)][1:]
        if others or len(groups) > 1:
            raise DestinationExistsError(
                f"this folder holds more than one dataset ({listing(sorted(others) or groups)}). Write to "
                "one of them, or elsewhere.",
                path=self.url,
            )

    def _marker(self, kind: str) -> str:
        return join(self._root, f"{FOLDER}/{kind}.{self._write_id}")

    def begin(self, commits_here: bool) -> None:
        if self.options.manifest:
            marker = Marker.of_this_process(self._reads) if commits_here else Marker()
            self._store.put(self._marker(PENDING), marker.to_bytes())

    def check(self, description: Description) -> None:
        if self._stored:
            combine(self._stored, description)

    def _prefix(self, task: int) -> str:
        return f"part-{self._version:04d}-{task:05d}"

    def _parts(self, files: NewFiles, task: int, packing: Packing) -> PartWriter:
        return PartWriter(
            files, self._prefix(task), self._write_id, packing, self.options.max_rows, self.options.max_bytes
        )

    def write(self, blocks: Iterable[Block], task: int, packing: Packing, rows: int | None) -> list[Entry]:
        with NewFiles.under(self._store, self._root, index_name if self.options.manifest else None) as files:
            self._parts(files, task, packing).write(blocks)
        if self._in_tasks and self.options.manifest and not self._store.info(self._marker(PENDING)):
            # The write was committed or given up while this ran. Its commit knows which.
            self._remove(_with_indexes(entry.path for entry in files.entries))
        return sorted(files.entries, key=lambda entry: entry.path)

    def written_file(self, entry: Entry) -> File:
        return File(self._store, join(self._root, entry.path), Info(entry.bytes))

    def commit(self, entries: Sequence[Entry], description: Description) -> Outcome:
        if not (entries or self.options.partitions or self._stored):
            # so that a glob finds something, and tells no rows from no data
            with (
                NewFiles.under(self._store, self._root) as files,
                Packing.of(self.options.compression, self.options.level, 1) as packing,
            ):
                self._parts(files, 0, packing).write_empty()
            entries = files.entries
        listed = self._listing()
        own = self._own_files(listed)
        is_whole = own.keys() >= {entry.path for entry in entries}
        entries = [entry._replace(stamp=own[entry.path].stamp) for entry in entries] if is_whole else entries
        if not self.options.manifest:
            return dataclasses.replace(self._commit_by_listing(entries, description, is_whole), added=entries)
        warnings: list[str] = []

        def propose(log: Log, since: Sequence[Manifest]) -> Change:
            if not is_whole or (PENDING, self._write_id, 0) not in log.markers:
                raise files_removed(self.url)
            self._check_version(log.newest)
            change = self._change(log.state, since, entries, description)
            change = dataclasses.replace(change, keep_history=self.options.keep_history)
            if not warnings:
                dropped = (
                    dropped_by_overwrite(log.state, description, self.options)
                    if change.begins_anew and change.operation not in UPKEEP
                    else []
                )
                warnings.extend(f"{self.url}: {text}" for text in (*self._store.race_warning, *dropped))
                warn_all(warnings)
            return change

        landed = Committer(self._store, self._root, self._write_id).commit(self._version, propose)
        outcome = self._outcome(list(landed.state.entries), landed.state)
        outcome.version = landed.version
        outcome.warnings, outcome.added = warnings, entries
        with outcome.despite_failure(str(self.url), "old files remain to be removed"):
            landed.tidy()
            self._clean_up(landed.commit, self._listing() if self._in_tasks else listed, outcome)
        if landed.commit.operation in UPKEEP:
            outcome.regrets += self._also_matched(landed.state, listed.keys() - set(landed.commit.removed))
        return outcome

    def _also_matched(self, state: State, names: Iterable[str]) -> list[str]:
        """A warning of other tools' files that no glob tells from the data."""
        others = [name for name in names if name not in state.entries and not writer_of(name)]
        matches = re.compile(glob_translate(pattern_for(list(state.entries)) or "part-*")).match
        if not (found := sorted(filter(matches, others))):
            return []
        return [f"{self.url}: the result's pattern also matches {listing(found, 3)}. Use its files instead."]

    def _clean_up(self, commit: Manifest, listed: Mapping[str, Info], outcome: Outcome) -> None:
        if commit.operation in UPKEEP or (commit.keep_history and self._version):
            outcome.regrets += retire(
                self._store, self._root, [name for name in commit.removed if name in listed]
            )
        else:
            self._remove_replaced([name for name in _with_indexes(commit.removed) if name in listed], outcome)
        if not commit.erased:
            self._remove(self._own_files(listed).keys() - set(_with_indexes(commit.by_path)))

    def _change(
        self,
        state: State | None,
        since: Sequence[Manifest],
        entries: Sequence[Entry],
        description: Description,
    ) -> Change:
        """Against the newest commit. Only a write that keeps their rows may follow those `since` it began."""
        mode, schema = self._mode, description.schema
        theirs = [
            entry.path for commit in since for entry in commit.files if state and entry.path in state.entries
        ]
        if (
            since
            and mode != APPEND
            and (mode != OVERWRITE_PARTITIONS or in_partitions(theirs, entries, schema))
        ):
            raise overtaken(self.url)
        operation = mode if mode in (APPEND, OVERWRITE, OVERWRITE_PARTITIONS) else "write"
        held = list(state.entries) if state else self._foreign
        stored = state.description if state and since else self._stored
        if stored and since and (stored.schema is None) != (schema is None) and not self._has_seen(stored):
            raise overtaken(self.url)  # Neither's records were held against the other's schema.
        if stored is None or not (held or stored.schema):
            return Change(operation, description, entries, held, begins_anew=True)
        replaced = in_partitions(held, entries, schema) if mode == OVERWRITE_PARTITIONS else []
        adopted = [] if state else [entry for entry in self._adopted if entry.path not in set(replaced)]
        return Change(
            operation, combine(stored, description), [*adopted, *entries], replaced, begins_anew=not state
        )

    def _has_seen(self, stored: Description) -> bool:
        return self._stored is not None and (self._stored.schema is None) == (stored.schema is None)

    def _commit_by_listing(
        self, entries: Sequence[Entry], description: Description, is_whole: bool
    ) -> Outcome:
        """With no manifest, the new files are already there for all to see."""
        if Log(self._store, self._root).newest:
            raise overtaken(self.url)
        if not is_whole:
            raise files_removed(self.url)
        change = self._change(None, (), entries, description)
        paths = [entry.path for entry in change.files]
        outcome = self._outcome(paths, None)
        outcome.description = change.description
        with outcome.despite_failure(
            str(self.url), "old files remain, and read as data until they are removed"
        ):
            self._remove_replaced([*change.removed, *(self._own_files().keys() - set(paths))], outcome)
        return outcome

    def _remove_replaced(self, names: Sequence[str], outcome: Outcome) -> None:
        inside, regrets = _within(self._store, self._root, names)
        self._remove(inside)
        outcome.regrets += regrets

    def _listing(self) -> Mapping[str, Info]:
        return {
            relative(self._root, path): info for path, info in self._store.files_under(self._root).items()
        }

    def _own_files(self, listed: Mapping[str, Info] | None = None) -> Mapping[str, Info]:
        found = (self._listing() if listed is None else listed).items()
        return {
            name: info
            for name, info in found
            if self._write_id in name and (name.startswith(INDEXES) or not name.startswith(f"{FOLDER}/"))
        }

    def _remove(self, names: Iterable[str]) -> None:
        names = list(names)
        self._store.remove(join(self._root, name) for name in names)
        self._store.remove_empty_folders(self._root, map(posixpath.dirname, names))

    def abort(self, error: BaseException | None) -> None:
        store = self._store
        if not self.options.manifest:
            # The new files are all there is, once any attempt has removed an old one.
            if store.files_under(self._root).keys() >= {join(self._root, name) for name in self._foreign}:
                self._remove(self._own_files())
        else:
            committer, log = Committer(store, self._root, self._write_id), Log(store, self._root)
            if committer.may_land(log, self._version):
                return
            is_in_flight = isinstance(error, LostUploadError) or not (
                store.is_local or isinstance(error, Exception)
            )
            if not log.newest and (self._in_tasks or is_in_flight):  # Else a late file would pass for data.
                store.put(
                    self._marker(ABANDONED),
                    b"This write was given up. Files that bear its id are not data.\n",
                )
            self._remove(self._own_files())
            committer.remove_markers(log, keep=ABANDONED)  # A task that ends later removes its own files.
            if self._in_tasks:
                self._remove(self._own_files())
        if not (self._version or self._foreign):
            store.prune(self._root, FOLDER, itself=self._is_new)

    def _outcome(self, names: list[str], state: State | None) -> Outcome:
        pattern = self._store.location(join(escape_glob(self._root), pattern_for(names) or "part-*"))
        prefix = join(self._root, "")
        outcome = Outcome([self._store.location(prefix + name) for name in names], pattern)
        return (
            dataclasses.replace(outcome, description=state.description, version=state.version)
            if state
            else outcome
        )

    def as_it_is(self) -> Outcome:
        state = Log(self._store, self._root).state
        return self._outcome(list(state.entries) if state else self._foreign, state)


def _within(store: FileStore, root: str, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those that may be touched, and a warning of the others."""
    leaves = {
        folder: store.leaves(root, f"{folder}/") for folder in set(map(posixpath.dirname, names)) if folder
    }
    outside = {name for name in names if leaves.get(posixpath.dirname(name))}
    warning = (
        f"{store.url(root)}: left {listing(sorted(outside), 3)} in place: a link leads out of the folder."
    )
    return [name for name in names if name not in outside], [warning] if outside else []


def retire(store: FileStore, root: str, names: Sequence[str]) -> list[str]:
    """Moves files that only older versions hold to where their readers look next. Returns any warnings."""

    def move(name: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # A vacuum came first.
            store.move(join(root, name), join(root, retired_name(name)))

    inside, warnings = _within(store, root, names)
    if inside:
        store.make_parent(join(root, retired_name("")))
        store.map(move, inside)
        store.remove_empty_folders(root, map(posixpath.dirname, inside))
    return warnings


def _with_indexes(names: Iterable[str]) -> list[str]:
    return [path for name in names for path in (name, index_name(name))]
