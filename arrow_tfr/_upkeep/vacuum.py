"""Deleting the files that only old versions need, and the orphans that failed writes left behind.

Files are listed before the log is read. So for every listed file, the marker or the commit of its write is
seen too. Old commits are emptied but never removed: a delayed writer must still find their numbers taken.
"""

import contextlib
import dataclasses
import datetime
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence

from arrow_tfr_errors import ErasedVersionError, ForbiddenError, MissingFileError, listing
from arrow_tfr_storage.filesystem import FileStore, join, relative
from arrow_tfr_storage.listing import Info

from .._dataset.log import (
    ABANDONED,
    PENDING,
    SENT,
    Log,
    State,
    checkpoint_name,
    commit_name,
)
from .._dataset.manifest import FILE, SHARDS, Description, Manifest, path_of
from .._dataset.markers import PendingWrite
from .._dataset.names import (
    FOLDER,
    INDEXES,
    RETIRED,
    STATISTICS,
    ShardSet,
    companion_names,
    retired_name,
    with_companions,
    writer_of,
)
from .._dataset.versions import History, log_of
from .._io.entry import FileEntry
from .._io.files import File
from .._warnings import warn_without_failing
from .._write.destination import new_write_id
from .._write.transaction import retire
from .tags import held_warning

# A write whose process cannot be seen from here counts as dead only after it has been idle this long.
_MIN_IDLE_TIME = datetime.timedelta(days=1)


@dataclasses.dataclass(frozen=True)
class VacuumResult:
    """What a vacuum deleted or, in a dry run, would delete.

    Attributes:
        files: The data files, indexes and orphans.
        num_bytes: Their size.
        oldest_version: The version from which all can still be read. Of older ones, only tagged ones can.
        tags: The tags that keep rows or columns which have since been deleted.
    """

    files: list[str]
    num_bytes: int
    oldest_version: int
    tags: list[str] = dataclasses.field(default_factory=list)


class _Vacuum:
    """One run of a vacuum. The constructor lists the folder, and finds which writes are still running."""

    def __init__(self, store: FileStore, root: str, keep: datetime.timedelta, newest: int) -> None:
        """It erases no version from `newest` on."""
        self._store, self._root, self._keep, self._newest = store, root, keep, newest
        self._now = datetime.datetime.now(datetime.UTC)
        self._listed: Mapping[str, Info] = {
            relative(root, path): info for path, info in store.files_under(root).items()
        }
        self._markers = Log(store, root).markers
        self._running: dict[str, PendingWrite] = {}
        self._dead: list[str] = []
        for write_id in sorted({write_id for kind, write_id, _ in self._markers if kind == PENDING}):
            content = store.read_if_there(join(root, f"{FOLDER}/{PENDING}.{write_id}"))
            marker = PendingWrite.from_bytes(content or b"")
            if (is_running := marker.is_running()) is None:
                is_running = not self._is_older(
                    [n for n in self._listed if write_id in n], max(keep, _MIN_IDLE_TIME)
                )
            if is_running:
                self._running[write_id] = marker
            else:
                self._dead.append(write_id)

    def _is_older(self, names: list[str], age: datetime.timedelta) -> bool:
        """Tell whether there are any files in `names`, and all were last modified at least `age` ago."""
        times = (
            self._store.map(self._store.modified, [join(self._root, name) for name in names]) if age else []
        )
        return bool(names) and all(time is not None and self._now - time >= age for time in times)

    def _is_at_original_path(self, entry: FileEntry) -> bool:
        """Tell whether an entry's file still has its original name, which another file may have taken."""
        if entry.path not in self._listed or self._store.links_out(self._root, entry.path):
            return False
        file = File(self._store, join(self._root, entry.path), self._listed[entry.path], entry=entry)
        with contextlib.suppress(MissingFileError):
            return file.matches_entry()
        return False

    def _manifests_of(self, names: list[str]) -> set[str]:
        """Return the manifests that these files got when they were written singly or as shards.

        They are deleted with their files, because they too can hold values from the data.
        """
        sets = filter(None, map(ShardSet.containing, names))
        found = {*(path_of(FILE, name) for name in names), *(path_of(SHARDS, shards) for shards in sets)}
        return {name.lstrip("/") for name in found} & self._listed.keys()

    def _own_names(self) -> set[str]:
        """Return the listed files that are where this dataset's writes put files, outside nested datasets."""
        logs = (re.match(rf"(.+/){FOLDER}/(commit|{PENDING})\.", name) for name in self._listed)
        others = tuple({match[1] for match in logs if match})
        return {
            name
            for name in self._listed
            if name.startswith((INDEXES, STATISTICS))
            or (all("=" in folder for folder in name.split("/")[:-1]) and not name.startswith(others))
        }

    def run(self, dry_run: bool) -> VacuumResult:
        """Delete the files that no kept version needs and those of dead writes, or only list them."""
        store, root = self._store, self._root
        if not dry_run:
            # A write cannot commit without its PENDING marker, unless it has already stored a SENT marker.
            # An ABANDONED marker keeps the record that its files are this dataset's to erase.
            for write_id in self._dead:
                store.put(join(root, f"{FOLDER}/{ABANDONED}.{write_id}"), b"This write died.\n")
            store.remove(join(root, f"{FOLDER}/{PENDING}.{write_id}") for write_id in self._dead)
        current_markers = Log(store, root).markers
        history = History(log := Log(store, root))
        busy = self._running.keys() | {
            owner for kind, owner, number in current_markers if kind == SENT and number > log.newest
        }
        oldest = self._oldest_to_keep(history)
        tags = {
            name: n for name, n in log.tags.items() if n < oldest and not history.records[n - 1].is_erased
        }
        try:
            states = [log.state_at(version) for version in sorted({*tags.values(), oldest})]
        except ErasedVersionError:  # Another vacuum has just erased that version.
            return _Vacuum(store, root, self._keep, self._newest).run(dry_run)
        needed = {
            *(path for state in states for path in state.entries),
            *(lifetime.entry.path for lifetime in history.lifetimes if lifetime.last >= oldest),
        }
        kept = {*with_companions(needed), *map(retired_name, needed)}
        replaced = {
            lifetime.entry.path: lifetime.entry
            for lifetime in history.lifetimes
            if lifetime.last < log.newest
        }
        assert log.state
        unmoved = [
            name
            for name, entry in replaced.items()
            if name not in log.state.entries and self._is_at_original_path(entry)
        ]
        erased = {name for name in unmoved if name not in needed}
        erased |= {name for name in self._listed if name.startswith(RETIRED) and name not in kept}
        erased |= {
            name
            for path in replaced.keys() - needed
            for name in companion_names(path)
            if name in self._listed
        }
        erased |= self._manifests_of(
            [n for n in replaced.keys() - needed if n in erased or n not in self._listed]
        )
        recorded = {owner for _, owner, _ in self._markers} | {r.commit.write_id for r in history.records}
        ended = recorded - busy - {None}
        orphans = [name for name in self._own_names() - kept - erased if writer_of(name) in ended]
        erased.update(
            name for name in orphans if self._is_older([name], self._keep) and not store.links_out(root, name)
        )
        # Temporary files that were left while a commit or a marker was being stored.
        temporary = [name for name in self._listed if name.startswith(f"{FOLDER}/.")]
        erased.update(name for name in temporary if self._is_older([name], _MIN_IDLE_TIME))
        if not dry_run:
            store.remove(join(root, name) for name in sorted(erased))
            store.remove_empty_folders(
                root, {posixpath.dirname(name) for name in erased if not name.startswith(FOLDER)}
            )
            retire(store, root, [name for name in unmoved if name in needed])
            self._empty_commits(history, states)
            self._abort_uploads(set(self._dead) - busy)
            with_files_left = {writer_of(name) for name in orphans if name not in erased}
            stale_markers = [
                f"{kind}.{owner}.{number}" if number else f"{kind}.{owner}"
                for kind, owner, number in {*self._markers, *((ABANDONED, owner, 0) for owner in self._dead)}
                if owner not in busy and kind != PENDING and owner not in with_files_left
            ]
            store.remove(log.path(name) for name in stale_markers)
        size = sum(self._listed[name].size for name in erased)
        deletions = (
            n for n, record in enumerate(history.records, 1) if record.operation in ("delete", "drop_columns")
        )
        last_deletion = max(deletions, default=0)
        holding = [name for name, version in log.tags.items() if version < last_deletion]
        held_warning(store.url(root), holding, "rows or columns")
        return VacuumResult(
            [store.location(join(root, name)) for name in sorted(erased)], size, oldest, holding
        )

    def _abort_uploads(self, dead: Collection[str]) -> None:
        """Abort the unfinished uploads of dead writes, which hold rows but are in no listing."""
        try:
            if dead:
                self._store.abort_uploads(self._root, lambda name: writer_of(name) in dead)
        except ForbiddenError:
            url = self._store.url(self._root)
            warn_without_failing(
                [f"{url}: a write died here, and its unfinished uploads may not be listed or aborted."]
            )

    def _oldest_to_keep(self, history: History) -> int:
        """Return the oldest version to keep.

        That is the one that was current `keep` ago, or an earlier one that a running write reads.
        """
        wanted = history.version_at(self._now - self._keep) if self._keep else history.log.newest
        wanted = min(wanted, self._newest)
        readers = {write_id: marker.reads for write_id, marker in self._running.items() if marker.reads}
        oldest = min(wanted, *readers.values()) if readers else wanted
        if oldest < wanted:
            warn_without_failing(
                [
                    f"{self._store.url(self._root)}: versions from {oldest} on were kept for the write "
                    f"{listing(readers)}, which may still be running. Vacuum again once it has ended."
                ]
            )
        erased = (version for version, record in enumerate(history.records, 1) if record.is_erased)
        return max(oldest, max(erased, default=0) + 1)

    def _empty_commits(self, history: History, kept: Sequence[State]) -> None:
        """Empty the commits before the last of the `kept` versions, once those no longer depend on them."""
        log, oldest = history.log, kept[-1].version

        def put(version: int, state: State | None = None) -> None:
            record = history.records[version - 1]
            commit = record.commit.replace(
                description=state.description if state else Description(None, record.description.reference),
                files=(*state.entries.values(),) if state else (),
                keys=state.keys if state else (),
                erased=state is None,
                origin=None,
                removed=(),
                time=record.time,
                operation=record.operation,
                totals=(record.rows, record.files),
            )
            self._store.put(log.path(commit_name(version)), commit.to_bytes())

        for state in kept:
            commit = history.records[state.version - 1].commit
            if commit.origin or commit.removed:
                put(state.version, state)
                self._store.sync([log.path("")])
        self._store.remove(
            log.path(checkpoint_name(*span)) for span in log.checkpoints if span[0] <= oldest > 1
        )
        unused = set(range(1, oldest)) - {state.version for state in kept}
        self._store.map(put, [n for n in sorted(unused) if not history.records[n - 1].commit.erased])
        newest = log.state
        if newest and newest.origin < newest.version and oldest > 1:
            # Store a checkpoint, so that no reader has to go back through the emptied commits.
            whole = Manifest(
                write_id=None,
                requires=newest.requires,
                keys=newest.keys,
                files=tuple(newest.entries.values()),
                description=newest.description,
            )
            self._store.put(log.path(checkpoint_name(newest.origin, newest.version)), whole.to_bytes())


def vacuum(store: FileStore, root: str, keep: datetime.timedelta, dry_run: bool) -> VacuumResult:
    """Delete a dataset's orphans, and the files that no version of the last `keep` period needs."""
    log = log_of(store, root)
    if dry_run:
        return _Vacuum(store, root, keep, log.newest).run(dry_run)
    marker = log.path(f"{PENDING}.{new_write_id()}")  # It keeps others from tagging what is about to go.
    try:
        store.put(marker, PendingWrite.of_this_process(None, erases=log.newest).to_bytes())
        return _Vacuum(store, root, keep, log.newest).run(dry_run)
    finally:
        store.remove([marker])
