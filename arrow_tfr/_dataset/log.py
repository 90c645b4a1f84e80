"""One folder's `.arrow_tfr/` as listed at one moment, and the dataset that its commits make.

A commit holds only its change. Each 8th version also gets a checkpoint with the net change of the last 8,
each 64th one with that of the last 64, and so on. So any version is a few files away, and a file's entry is
stored once more for each power of 8. Checkpoints only save reads: any of them may be missing.
"""

import dataclasses
import datetime
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

from arrow_tfr_errors import CorruptRecordError, ForbiddenError, MissingFileError
from arrow_tfr_storage.filesystem import FileStore, join

from .._io.entry import FileEntry
from . import manifest
from .manifest import FILE, SHARDS, Description, Manifest
from .names import FOLDER, ShardSet

# Markers, whose names go on with a write's id.
PENDING = "pending"  # It has begun and not ended.
SENT = "sent"  # It is creating the commit whose number follows.
ABANDONED = "abandoned"  # It was given up, and files of it may still appear.
MOVING = "moving"  # It lies among the staged files of a write that has begun to move them into place.

_SPAN = 8
_COMMIT = re.compile(r"^commit\.(\d+)\.json$", re.MULTILINE)
_CHECKPOINT = re.compile(r"^checkpoint\.(\d+)-(\d+)\.json$", re.MULTILINE)
_MARKER = re.compile(rf"^({PENDING}|{SENT}|{ABANDONED})\.([0-9a-f]{{12}})(?:\.(\d+))?$", re.MULTILINE)


class ErasedVersionError(MissingFileError):
    """The log no longer says what a version held."""


@dataclasses.dataclass(frozen=True)
class State:
    """A dataset at one version."""

    version: int
    origin: int
    description: Description
    entries: Mapping[str, FileEntry]  # by path, in reading order
    keep_history: bool = False
    time: datetime.datetime | None = None


# So that a call for each of a dataset's files does not pay for all of them each time.
_RECENT: dict[Hashable, State] = {}


def combined(changes: Sequence[Manifest]) -> Manifest:
    """The one change that does what these do in turn."""
    files: dict[str, FileEntry] = {}
    removed: dict[str, None] = {}
    description, erased = None, False
    for change in changes:
        if change.origin is None:
            files, removed, erased = {}, {}, change.erased
        for path in change.removed if change.origin else ():
            if files.pop(path, None) is None:
                removed[path] = None
        files |= change.by_path
        description = change.description or description
    origin = changes[-1].origin if all(change.origin for change in changes) else None
    return changes[-1].replace(
        description=description,
        files=(*files.values(),),
        removed=(*removed,),
        origin=origin,
        erased=erased,
    )


class Log:
    def __init__(self, store: FileStore, root: str) -> None:
        self.store = store
        self.root = root
        self.is_doubtful = False  # Something could not be looked for.
        self.names = set(self._list())
        text = "\n".join(name for name in self.names if "\n" not in name)
        self.newest = max(map(int, _COMMIT.findall(text)), default=0) if self.names else self._probe_newest()
        self.markers = [
            (kind, write_id, int(number or 0)) for kind, write_id, number in _MARKER.findall(text)
        ]
        self.checkpoints = sorted((int(first), int(last)) for first, last in _CHECKPOINT.findall(text))
        self._checkpoints = {last: first for first, last in self.checkpoints[::-1]}
        self._pending = sorted(name for name in self.names if name.startswith(PENDING))
        self._loaded: dict[str, Manifest] = {}
        self._moves: dict[str, str | None] = {}
        self._state: State | None = None

    def _list(self) -> Iterable[str]:
        if self.store.can.lists_reliably:
            return self.store.names(join(self.root, FOLDER))
        try:  # Any page would do for a listing of HTTP.
            return [name for name in self.store.names(join(self.root, FOLDER) + "/") if _COMMIT.match(name)]
        except Exception as error:
            if not (isinstance(error, OSError | ValueError) or _is_refusal(error)):
                raise
            return []

    def has(self, name: str) -> bool:
        if self.store.can.lists_reliably:
            return name in self.names
        try:
            return b'"format_version"' in self.store.read(self.path(name), 0, 64)[:64]
        except FileNotFoundError:
            pass
        except Exception as error:
            if not _is_refusal(error):
                raise
            self.is_doubtful = True
        return False

    def _probe_newest(self) -> int:
        """Where there is no listing. Commits have no gaps."""
        known, step = 0, 1
        while self.has(commit_name(known + step)):
            known, step = known + step, 2 * step
        while step := step // 2:
            known += step * self.has(commit_name(known + step))
        return known

    def path(self, name: str) -> str:
        return join(join(self.root, FOLDER), name)

    def is_uncommitted(self, path: str) -> bool:
        """Whether a file is from a write that has a marker. That matters only until the first commit."""
        return any(write_id in path for _, write_id, _ in self.markers)

    def sidecar_of(self, path: str) -> str | None:
        """The manifest of a file written alone, or as a shard."""
        if not self.names and self.store.can.lists_reliably:
            return None
        if self.has(name := manifest.name_of(FILE, path)):
            return self.path(name)
        shards = ShardSet.containing(path)
        if shards and self.staging_of_move(str(shards)) is not None:
            raise CorruptRecordError(
                "this shard set is half replaced: a write to it is under way or has died. Wait for it, or "
                'write the set again with mode="overwrite".',
                path=self.store.url(str(shards)),
            )
        return self.path(name) if shards and self.has(name := manifest.name_of(SHARDS, shards)) else None

    def staging_of_move(self, subject: str) -> str | None:
        """Return the staging folder of the write that is moving this set of files into place, if one is.

        It is the empty string for a write of format 1, whose marker does not name it.
        """
        if subject not in self._moves:
            self._moves[subject] = None
            for owner in map(marker_owner, self.swap_markers(subject)):
                staging = self.path(f"staging.{owner}") if owner else ""
                if not staging or self.store.info(join(staging, MOVING)):
                    self._moves[subject] = staging
        return self._moves[subject]

    def swap_markers(self, subject: str) -> list[str]:
        """Return the markers of the writes that want to replace a set of files. The last one prevails."""
        stem = manifest.name_of(PENDING, subject, "")
        return [
            name for name in self._pending if re.fullmatch(rf"{re.escape(stem)}(\.\d{{6}}\.\w{{12}})?", name)
        ]

    def commits(self, versions: Iterable[int]) -> list[Manifest]:
        return self._load([commit_name(version) for version in versions])

    def _load(self, names: list[str]) -> list[Manifest]:
        def load(name: str) -> Manifest:
            try:
                return manifest.load(self.store, self.path(name))
            except FileNotFoundError:
                if _CHECKPOINT.match(name):  # A vacuum has removed it since the listing.
                    return Manifest(write_id=None, files=(), erased=True)
                raise manifest.damaged("it is missing", self.store.url(self.path(name))) from None

        new = [name for name in names if name not in self._loaded]
        self._loaded |= zip(new, self.store.map(load, new))
        return [self._loaded[name] for name in names]

    def changes(self, after: int, version: int) -> list[Manifest]:
        """The fewest files that lead from one version to another, in order."""
        names = []
        while version > after:
            first = self._checkpoints.get(version, 0)
            is_usable = after < first <= version
            names.append(checkpoint_name(first, version) if is_usable else commit_name(version))
            version = (first if is_usable else version) - 1
        return self._load(names[::-1])

    @property
    def state(self) -> State | None:
        """At the newest commit."""
        if self._state is None and self.newest:
            identity = self._identity()
            try:
                self._state = _RECENT.get(identity) or self.state_at(self.newest)
            except ErasedVersionError:
                if (later := Log(self.store, self.root)).newest == self.newest:
                    raise
                vars(self).update(vars(later))  # Another commit and a vacuum have come since the listing.
                return self.state
            if identity:
                if len(_RECENT) >= 4:
                    _RECENT.clear()
                _RECENT[identity] = self._state
        return self._state

    def _identity(self) -> Hashable:
        """Of the newest commit's file, or None. A folder can be removed and written anew."""
        path = self.path(commit_name(self.newest))
        info = self.store.info(path)
        if info and self.store.is_local:  # Its times are too coarse, but the write's id comes early.
            with open(path, "rb") as file:
                return (path, info, file.read(64)) if info.size else None
        return (self.store.location(path), info) if info and info.stamp else None

    def state_at(self, version: int) -> State:
        """A vacuum makes its oldest version stand alone before it erases any, so reading again helps."""
        for _ in range(4):
            (last,) = self.commits([version])
            origin = last.origin or version
            whole = combined(self.changes(origin - 1, version) if origin < version else [last])
            if last.erased or not whole.erased:
                break
            self._loaded, self._checkpoints = {}, {}
        if whole.erased:
            raise ErasedVersionError(
                f"version {version} is gone: a vacuum has erased it. `arrow-tfr history` shows which are "
                "readable.",
                path=self.store.url(self.root),
            )
        totals = sum(entry.rows for entry in whole.files), len(whole.files)
        if whole.origin or whole.description is None or last.totals not in (None, totals):
            url = self.store.url(self.path(commit_name(version)))
            raise manifest.damaged("the commits up to it do not add up to its totals", url)
        entries = {entry.path: entry for entry in sorted(whole.files, key=lambda entry: entry.place)}
        return State(version, origin, whole.description, entries, last.keep_history, last.time)

    def save_checkpoint(self, commit: Manifest) -> None:
        """For the commit that has just followed this listing, if one is due."""
        version, span = self.newest + 1, 1
        while version % (span * _SPAN) == 0:
            span *= _SPAN
        first = max(version - span + 1, commit.origin or version)
        if first < version:
            whole = combined([*self.changes(first - 1, version - 1), commit])
            first = first if whole.origin else commit.origin or first  # It reaches as far back as is needed.
            if not whole.erased:
                self.store.put(self.path(checkpoint_name(first, version)), whole.to_bytes())


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, ForbiddenError) or getattr(error, "status", None) in (400, 405)


def marker_owner(name: str) -> str | None:
    """The id in the name of a shard set's marker. Format 1 has it in the content."""
    match = re.search(r"\.\d{6}\.([0-9a-f]{12})$", name)
    return match[1] if match else None


def commit_name(version: int) -> str:
    return f"commit.{version:06d}.json"


def checkpoint_name(first: int, last: int) -> str:
    return f"checkpoint.{first:06d}-{last:06d}.json"
