"""A dataset's history: finding a version by number or time, and locating its files."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping, Sequence

from arrow_tfr_errors import MissingFileError, OptionError, listing, near_matches
from arrow_tfr_storage.filesystem import FileStore, join
from arrow_tfr_storage.listing import Info

from .._io.entry import FileEntry
from .log import Log, State, commit_name
from .manifest import Description, Manifest
from .names import partition_values, retired_name
from .snapshot import DataFile, Snapshot

Version = int | datetime.datetime | str  # a number, a time or a tag


def log_of(store: FileStore, root: str) -> Log:
    """Return the log of a dataset folder, or raise if the path is not one."""
    log = Log(store, root) if (info := store.info(root)) and info.is_folder else None
    if info is None and not any(mark in root for mark in "*?[@"):
        raise MissingFileError("there is no such dataset folder.", path=store.url(root))
    if not (log and log.newest):
        raise OptionError(
            'this is not a dataset folder, so it has no versions. A write to a path that ends in "/" makes '
            'one, and mode="append" makes one of a folder of files.',
            path=store.url(root),
        )
    return log


@dataclasses.dataclass(frozen=True)
class VersionSummary:
    """What a history says of one version."""

    commit: Manifest
    time: datetime.datetime | None
    operation: str
    rows: int
    files: int
    description: Description
    is_erased: bool  # True if a vacuum has erased this version, or a commit that it builds on.


@dataclasses.dataclass
class FileLifetime:
    """The first and last version that hold one file."""

    entry: FileEntry
    first: int
    last: int


class History:
    """A summary of every version and the lifetime of every file, found by replaying the whole log."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.records: list[VersionSummary] = []
        self.lifetimes: list[FileLifetime] = []
        live: dict[str, FileLifetime] = {}
        description, is_erased = Description(), False
        commits = log.commits(range(1, log.newest + 1))
        for version, (commit, time) in enumerate(zip(commits, self._times(commits)), 1):
            gone = commit.removed if commit.origin else [path for path in live if path not in commit.by_path]
            for lifetime in filter(None, [live.pop(path, None) for path in gone]):
                lifetime.last = version - 1
            for entry in commit.files:
                if entry.path not in live:
                    self.lifetimes.append(
                        live.setdefault(entry.path, FileLifetime(entry, version, log.newest))
                    )
            # Format 1 has no totals, operation or time.
            totals = commit.totals or (sum(entry.rows for entry in commit.files), len(commit.files))
            if commit.operation:
                operation = commit.operation
            elif version == 1:
                operation = "write"
            else:
                operation = "overwrite" if gone else "append"
            description = commit.description or description
            is_erased = is_erased if commit.origin else commit.erased
            self.records.append(VersionSummary(commit, time, operation, *totals, description, is_erased))

    def _times(self, commits: list[Manifest]) -> list[datetime.datetime | None]:
        """Return the time of each commit. Its file's time stands in for one that is absent or to come."""
        now = datetime.datetime.now(datetime.UTC)

        def time_of(version: int) -> datetime.datetime | None:
            if (time := commits[version - 1].time) and time <= now:
                return time
            return min(
                filter(None, [time, self.log.store.modified(self.log.path(commit_name(version)))]),
                default=None,
            )

        versions = range(1, len(commits) + 1)
        times = list(map(time_of, versions)) if commits[0].time else self.log.store.map(time_of, versions)
        # Copying a dataset changes its files' times, so make sure that the times never decrease.
        for place in reversed(range(len(times) - 1)):
            times[place] = min(filter(None, times[place : place + 2]), default=None)
        return times

    def version_at(self, time: datetime.datetime) -> int:
        """Return the version that was the newest at a time, or 0 if that is before the first commit."""
        return sum(record.time is not None and record.time <= time for record in self.records)


def number_of(log: Log, version: Version) -> int:
    """Return the number of a version that is given as a number, a time or a tag."""
    url = log.store.url(log.root)
    if isinstance(version, str):
        if version not in log.tags:
            raise OptionError(
                f"this dataset has no tag {version!r}. {near_matches(version, log.tags)}", path=url
            )
        return log.tags[version]
    if isinstance(version, datetime.datetime):
        time, history = version, History(log)
        version = history.version_at(time)
        if not version:
            first = history.records[0].time
            began = f"its first commit is of {first.isoformat()}" if first else "its commits have no times"
            raise OptionError(f"this dataset did not exist at {time.isoformat()}: {began}.", path=url)
    if version > log.newest:
        raise OptionError(f"there is no version {version}. This dataset has 1 to {log.newest}.", path=url)
    return version


def place_of(root: str, entry: FileEntry, listed: Mapping[str, Info]) -> str | None:
    """Return the current path of a file of any version, or None if it is not in `listed`.

    Once a file is retired another may take its name, so a path with the right size is preferred.
    """
    found = [path for name in (retired_name(entry.path), entry.path) if (path := join(root, name)) in listed]
    return min(found, key=lambda path: listed[path].size != entry.bytes, default=None)


def snapshot_at(store: FileStore, root: str, version: Version) -> Snapshot:
    """Return the snapshot of a dataset at a version, or raise if that version's files are gone."""
    log = log_of(store, root)
    state = log.state_at(number_of(log, version))
    return snapshot_with(log, state, list(state.entries.values()), f"version {state.version}")


def snapshot_with(log: Log, state: State, entries: Sequence[FileEntry], subject: str) -> Snapshot:
    """Return a snapshot of some files of any version, as `state` describes them.

    `subject` says in an error whose files they are.
    """
    store, root = log.store, log.root
    listed = store.files_under(root)
    find = functools.partial(place_of, root, listed=listed)
    if unseen := [retired_name(entry.path) for entry in entries if not find(entry)]:
        paths = [join(root, name) for name in unseen]  # A listing can miss a file that is being moved.
        listed |= {path: info for path, info in zip(paths, store.map(store.info, paths)) if info}
    places = list(map(find, entries))
    if gone := [entry.path for entry, path in zip(entries, places) if path is None]:
        raise MissingFileError(
            f"the files of {subject} are gone ({listing(gone, 3)}). A vacuum deletes replaced files, and so "
            "does an overwrite with keep_history=False. `arrow-tfr history` shows the readable versions.",
            path=store.url(root),
        )
    files = [
        DataFile(
            store, path, listed[path], partition_values(entry.path), entry, description=state.description
        )
        for entry, path in zip(entries, places)
        if path
    ]
    origins = [(store.location(root), state.version)]
    return Snapshot(files, state.version, [] if files else [state.description], origins=origins)


def retired_file(log: Log, path: str, info: Info) -> DataFile | None:
    """Return a file that only older versions have, as the last of those describes it, or None if unknown."""
    history = _history_of(log)
    for lifetime in reversed(history.lifetimes):
        if join(log.root, retired_name(name := lifetime.entry.path)) == path:
            description = history.records[lifetime.last - 1].description
            return DataFile(
                log.store, path, info, partition_values(name), lifetime.entry, description=description
            )
    return None


_history_of = functools.lru_cache(maxsize=1)(History)  # A caller looks up the files of a version one by one.
