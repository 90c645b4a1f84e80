"""One change to a dataset folder, from its marker to the clean-up after its commit.

1. A marker names the write. While a folder has no commit, it keeps readers from the write's files.
2. Tasks write part files, whose names carry the write's id.
3. The next commit is created exclusively. That alone changes what the dataset holds.
4. Only then are files removed: those that the commit replaced, unless older versions keep them, and those of
   the write's own that it does not list.
"""

import contextlib
import dataclasses
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from fsspec.utils import glob_translate

from arrow_tfr_errors import listing
from arrow_tfr_storage.filesystem import FileStore, join, relative
from arrow_tfr_storage.listing import Info

from .._dataset.commits import Committed, Committer
from .._dataset.log import ABANDONED, PENDING, Log, State
from .._dataset.manifest import Description
from .._dataset.markers import PendingWrite
from .._dataset.names import (
    FOLDER,
    INDEXES,
    STATISTICS,
    companion_names,
    escape_glob,
    hive_parents,
    partition_values,
    pattern_for,
    retired_name,
    with_companions,
    writer_of,
)
from .._dataset.operations import Append, Operation, Overwrite, Upsert
from .._dataset.snapshot import DataFile
from .._io.entry import FileEntry
from .._io.writer import Block, CompressionSettings
from .._warnings import warn_all
from .destination import CommittedFiles, files_removed, new_write_id
from .options import WriteOptions
from .parts import LostUploadError, NewFiles, PartWriter


@dataclasses.dataclass
class Transaction:
    """A write to a dataset folder. It can be pickled, and any copy can write files, commit or abort."""

    store: FileStore
    root: str
    version: int  # the version that the write was planned against, or 0 for a folder with no commit
    in_tasks: bool = False  # Its files are written in other processes, which may outlive it.
    write_id: str = dataclasses.field(default_factory=new_write_id)

    @property
    def url(self) -> str:
        return self.store.url(self.root)

    def _marker(self, kind: str) -> str:
        """Return the path of this write's marker file of the given kind."""
        return join(self.root, f"{FOLDER}/{kind}.{self.write_id}")

    def begin(self, marker: PendingWrite) -> None:
        """Store the marker that says that this write is in progress."""
        self.store.put(self._marker(PENDING), marker.to_bytes())

    def prefix(self, task: int) -> str:
        """Return the prefix of the names of one task's files."""
        return f"part-{self.version:04d}-{task:05d}"

    def write(
        self,
        blocks: Iterable[Block] | None,
        task: int,
        compression: CompressionSettings,
        options: WriteOptions,
        first: int = 0,
    ) -> list[FileEntry]:
        """Write blocks as part files, and return their entries. None writes one file with no rows.

        `first` is the number of the first file among those of its task.
        """
        with NewFiles.under(self.store, self.root, companion_names if options.manifest else None) as files:
            PartWriter(files, self.prefix(task), self.write_id, compression, options, first).write(blocks)
        if blocks and self.in_tasks and options.manifest and not self.store.info(self._marker(PENDING)):
            # The write was committed or given up while this task ran, so these files are not part of it.
            self.remove(with_companions(entry.path for entry in files.entries))
        return sorted(files.entries, key=lambda entry: entry.path)

    def commit(
        self, operation: Operation, check: Callable[[Log], list[str]] = lambda _: []
    ) -> CommittedFiles:
        """Commit an operation, and clean up. It is safe to call again after any failure, and after success.

        `check` is called before each attempt. It may raise to refuse the commit, and returns any warnings.
        """
        listed = self.listing()
        all_files_exist = all(entry.path in listed for entry in operation.files)
        if all_files_exist:
            stamped = [entry.replace(stamp=listed[entry.path].stamp) for entry in operation.files]
            operation = dataclasses.replace(operation, files=stamped)
            paths = [join(self.root, entry.path) for entry in operation.files]
            self.store.sync([*paths, *{up for path in paths for up in hive_parents(posixpath.dirname(path))}])
        warnings: list[str] = []

        def check_attempt(log: Log) -> None:
            if not all_files_exist or (PENDING, self.write_id, 0) not in log.markers:
                raise files_removed(self.url)
            found = [f"{self.url}: {text}" for text in check(log)]
            if not warnings:
                warnings.extend(found)
                warn_all(found)

        done = Committer(self.store, self.root, self.write_id).commit(operation, self.version, check_attempt)
        committed = self.files_of(list(done.state.entries), done.state)
        committed.version, committed.warnings, committed.added = done.version, warnings, operation.files
        with committed.despite_failure(self.url, "old files remain to be removed"):
            done.clean_up()
            listed = self.listing() if self.in_tasks else listed
            replaced = set(done.commit.removed)
            kept = replaced if operation.keep_history and done.version > 1 else replaced & self._tagged(done)
            committed.cleanup_warnings += retire(self.store, self.root, sorted(kept & listed.keys()))
            self.remove_replaced(
                [n for n in with_companions(sorted(replaced - kept)) if n in listed], committed
            )
            if not done.commit.erased:
                self.remove(self.own_files(listed) - set(with_companions(done.commit.by_path)))
        if isinstance(operation, Upsert) or not isinstance(operation, Overwrite | Append):
            committed.cleanup_warnings += self._pattern_warnings(
                done.state, listed.keys() - set(done.commit.removed)
            )
        return committed

    def _tagged(self, done: Committed) -> set[str]:
        """Return the files of the versions that had a tag at a commit."""
        if not done.commit.tags_at:
            return set()
        log = Log(self.store, self.root)
        return {path for version in set(log.tags.values()) for path in log.state_at(version).entries}

    def _pattern_warnings(self, state: State, names: Iterable[str]) -> list[str]:
        """Return a warning if the result's pattern also matches files that are not the dataset's."""
        others = [name for name in names if name not in state.entries and not writer_of(name)]
        matches = re.compile(glob_translate(pattern_for(list(state.entries)) or "part-*")).match
        if not (found := sorted(filter(matches, others))):
            return []
        return [f"{self.url}: the result's pattern also matches {listing(found, 3)}. Use its files instead."]

    def abort(self, error: BaseException | None) -> bool:
        """Remove the write's files and markers, unless its commit may still succeed.

        Return whether they were removed.
        """
        committer, log = Committer(self.store, self.root, self.write_id), Log(self.store, self.root)
        if committer.may_land(log, self.version):
            return False
        was_interrupted = not (self.store.is_local or isinstance(error, Exception | None))
        has_late_tasks = self.in_tasks and (error is not None or not log.newest)
        if has_late_tasks or was_interrupted or isinstance(error, LostUploadError):
            # A file may still appear. The marker lets a vacuum erase it, and hides it if there is no commit.
            text = b"This write was given up. Files that bear its id are not data.\n"
            self.store.put(self._marker(ABANDONED), text)
        self.remove(self.own_files(self.listing()))
        committer.remove_markers(log, keep=ABANDONED)  # A task that ends later removes its own files.
        if self.in_tasks:
            self.remove(self.own_files(self.listing()))
        return True

    def listing(self) -> dict[str, Info]:
        """List all the files in the folder, by their paths within it."""
        return {relative(self.root, path): info for path, info in self.store.files_under(self.root).items()}

    def data_file(self, entry: FileEntry, description: Description) -> DataFile:
        """Return a file in the folder that no commit lists yet, so that it can be read."""
        path, partition = join(self.root, entry.path), partition_values(entry.path)
        return DataFile(self.store, path, Info(entry.bytes), partition, entry, description=description)

    def own_files(self, names: Iterable[str]) -> set[str]:
        """Return the data files and indexes among these that this write made."""
        return {
            name
            for name in names
            if self.write_id in name
            and (name.startswith((INDEXES, STATISTICS)) or not name.startswith(f"{FOLDER}/"))
        }

    def remove(self, names: Collection[str]) -> None:
        """Remove these files, and any folders that this leaves empty."""
        self.store.remove(join(self.root, name) for name in names)
        self.store.remove_empty_folders(self.root, map(posixpath.dirname, names))

    def remove_replaced(self, names: Sequence[str], committed: CommittedFiles) -> None:
        """Remove replaced files. Those behind a link that leads out of the folder stay, with a warning."""
        inside, warnings = _files_inside(self.store, self.root, names)
        self.remove(inside)
        committed.cleanup_warnings += warnings

    def files_of(self, names: list[str], state: State | None) -> CommittedFiles:
        """Describe a dataset that holds these files."""
        pattern = self.store.location(join(escape_glob(self.root), pattern_for(names) or "part-*"))
        prefix = join(self.root, "")
        files = [self.store.location(prefix + name) for name in names]
        return (
            CommittedFiles(files, pattern, state.description, state.version)
            if state
            else CommittedFiles(files, pattern)
        )


def _files_inside(store: FileStore, root: str, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the files that are really inside `root`, and a warning about any that a link puts outside."""
    folders = set(map(posixpath.dirname, names)) - {""}
    linked = {folder for folder in folders if store.links_out(root, f"{folder}/")}
    outside = {name for name in names if posixpath.dirname(name) in linked}
    warning = (
        f"{store.url(root)}: left {listing(sorted(outside), 3)} in place: a link leads out of the folder."
    )
    return [name for name in names if name not in outside], [warning] if outside else []


def retire(store: FileStore, root: str, names: Sequence[str]) -> list[str]:
    """Move files that only older versions need to the hidden folder where readers of those versions look.

    Return any warnings.
    """

    def move(name: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # A vacuum has already moved or deleted it.
            store.move(join(root, name), join(root, retired_name(name)))

    inside, warnings = _files_inside(store, root, names)
    if inside:
        store.make_parent(join(root, retired_name("")))
        store.map(move, inside)
        store.remove_empty_folders(root, map(posixpath.dirname, inside))
    return warnings
