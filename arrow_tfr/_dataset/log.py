"""The commit log in a folder's `.arrow_tfr/`, and the state of the dataset that its commits describe.

A commit holds only its change. Each 8th version also gets a checkpoint with the net change of the last 8,
each 64th one with that of the last 64, and so on. So any version is a few files away, and a file's entry is
stored once more for each power of 8. Checkpoints only save reads: any of them may be missing.
"""

import dataclasses
import datetime
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

from arrow_tfr_errors import CorruptRecordError, ErasedVersionError, ForbiddenError
from arrow_tfr_storage.filesystem import FileStore, join

from .._io.entry import FileEntry
from . import manifest
from .manifest import FILE, SHARDS, Description, Manifest
from .names import FOLDER, ShardSet

# The kinds of marker file that show how far a write has got. The first three are followed by its id.
PENDING = "pending"  # The write has begun and not ended.
SENT = "sent"  # The write is creating the commit whose number ends the name.
ABANDONED = "abandoned"  # The write was given up, but some of its files may still appear.
MOVING = "moving"  # The write has begun to move its staged files into place. This is in its staging folder.

_CHECKPOINT_INTERVAL = 8
_COMMIT = re.compile(r"^commit\.(\d+)\.json$", re.MULTILINE)
_CHECKPOINT = re.compile(r"^checkpoint\.(\d+)-(\d+)\.json$", re.MULTILINE)
_MARKER = re.compile(rf"^({PENDING}|{SENT}|{ABANDONED})\.([0-9a-f]{{12}})(?:\.(\d+))?$", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class State:
    """A dataset at one version."""

    version: int
    origin: int  # the newest version that began from nothing, as an overwrite does
    description: Description
    entries: Mapping[str, FileEntry]  # by path, in reading order
    time: datetime.datetime | None = None
    requires: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # the digests of the idempotency keys that it remembers
    tags_at: int = 0


# A cache of recent states, so that opening a dataset's files one by one does not rebuild the state each time.
_RECENT: dict[Hashable, State] = {}


def combined(changes: Sequence[Manifest]) -> Manifest:
    """Merge consecutive changes into one change with the same effect."""
    files: dict[str, FileEntry] = {}
    removed: dict[str, None] = {}
    keys: list[str] = []
    description, erased = None, False
    for change in changes:
        if change.origin is None:
            files, removed, keys, erased = {}, {}, [], change.erased
        if change.origin:
            for path in change.removed:
                if files.pop(path, None) is None:
                    removed[path] = None
        files |= change.by_path
        keys += change.keys
        description = change.description or description
    origin = changes[-1].origin if all(change.origin for change in changes) else None
    return changes[-1].replace(
        description=description,
        files=(*files.values(),),
        removed=(*removed,),
        keys=(*keys[-manifest.MAX_KEYS :],),
        origin=origin,
        erased=erased,
    )


class Log:
    """One listing of a folder's `.arrow_tfr/`: its commits, checkpoints, markers and sidecar manifests.

    `newest` is the number of the newest commit, or 0 if there is none. Manifests are loaded when needed.
    """

    def __init__(self, store: FileStore, root: str) -> None:
        self.store = store
        self.root = root
        # True once the store has refused a request, so a manifest may have been missed.
        self.is_doubtful = False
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
        """Return the names in the log's folder. On a store that cannot list it, there are none."""
        if self.store.can.lists_reliably:
            return self.store.names(join(self.root, FOLDER))
        try:  # Over HTTP any web page can pass for a listing, so only names of commits are trusted.
            return [name for name in self.store.names(join(self.root, FOLDER) + "/") if _COMMIT.match(name)]
        except Exception as error:
            if not (isinstance(error, OSError | ValueError) or _is_refusal(error)):
                raise
            return []

    def has(self, name: str) -> bool:
        """Tell whether the log has a manifest of this name. Without a reliable listing, try to read it."""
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
        """Find the newest commit without a listing. Commit numbers have no gaps, so a binary search works."""
        known, step = 0, 1
        while self.has(commit_name(known + step)):
            known, step = known + step, 2 * step
        while step := step // 2:
            known += step * self.has(commit_name(known + step))
        return known

    def path(self, name: str) -> str:
        """Return the path of a file in the log's folder."""
        return join(join(self.root, FOLDER), name)

    def is_uncommitted(self, path: str) -> bool:
        """Tell whether a file comes from a write that still has a marker.

        This matters only before the first commit. After it, the commits say which files belong.
        """
        return any(write_id in path for _, write_id, _ in self.markers)

    def sidecar_of(self, path: str) -> str | None:
        """Return the path of the manifest of a single file or of its shard set, or None if there is none.

        Raises CorruptRecordError if the shard set is half replaced.
        """
        if not self.names and self.store.can.lists_reliably:
            return None
        name = manifest.name_of(FILE, path)
        if self.has(name):
            return self.path(name)
        shards = ShardSet.containing(path)
        if not shards:
            return None
        if self.staging_of_move(str(shards)) is not None:
            raise CorruptRecordError(
                "this shard set is half replaced: a write to it is under way or has died. Wait for it, or "
                'write the set again with mode="overwrite".',
                path=self.store.url(str(shards)),
            )
        name = manifest.name_of(SHARDS, shards)
        return self.path(name) if self.has(name) else None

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
        """Load the commits with these version numbers."""
        return self._load([commit_name(version) for version in versions])

    def _load(self, names: list[str]) -> list[Manifest]:
        """Load and cache commits or checkpoints by name. A checkpoint that has vanished counts as erased."""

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
        """Return the fewest commits and checkpoints that lead from version `after` to `version`, in order."""
        names = []
        while version > after:
            first = self._checkpoints.get(version, 0)
            is_usable = after < first <= version
            names.append(checkpoint_name(first, version) if is_usable else commit_name(version))
            version = (first if is_usable else version) - 1
        return self._load(names[::-1])

    @property
    def state(self) -> State | None:
        """The dataset at its newest commit, or None if there is no commit."""
        if self._state is None and self.newest:
            identity = self._cache_key()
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

    @property
    def tags(self) -> Mapping[str, int]:
        """The version that each tag names, as of the newest commit."""
        holder = self.newest and self.commits([self.newest])[0].tags_at
        return (holder and self.commits([holder])[0].tags) or {}

    def _cache_key(self) -> Hashable:
        """Return a cache key for the newest commit's file, or None if it cannot be identified reliably.

        The version number is not enough, because a folder can be deleted and written again.
        """
        path = self.path(commit_name(self.newest))
        info = self.store.info(path)
        # Local modification times are too coarse, so add the file's first bytes, which hold the write's id.
        if info and self.store.is_local:
            with open(path, "rb") as file:
                return (path, info, file.read(64)) if info.size else None
        return (self.store.location(path), info) if info and info.stamp else None

    def state_at(self, version: int) -> State:
        """Return the dataset at a version, or raise ErasedVersionError if a vacuum has erased it.

        A concurrent vacuum may erase commits while they are read. It first makes the oldest version that it
        keeps self-contained, so reading again can succeed.
        """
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
        return State(
            version, origin, whole.description, entries, last.time, last.requires, whole.keys, last.tags_at
        )

    def save_checkpoint(self, commit: Manifest) -> None:
        """Write a checkpoint if one is due. `commit` is the one just created, as version `newest + 1`."""
        version, span = self.newest + 1, 1
        while version % (span * _CHECKPOINT_INTERVAL) == 0:
            span *= _CHECKPOINT_INTERVAL
        first = max(version - span + 1, commit.origin or version)
        if first < version:
            whole = combined([*self.changes(first - 1, version - 1), commit])
            if not whole.origin:  # It is self-contained, so it covers every version since the origin.
                first = commit.origin or first
            if not whole.erased:
                self.store.put(self.path(checkpoint_name(first, version)), whole.to_bytes())


def _is_refusal(error: Exception) -> bool:
    """Tell whether an error means that the store forbids or does not support the request."""
    return isinstance(error, ForbiddenError) or getattr(error, "status", None) in (400, 405)


def marker_owner(name: str) -> str | None:
    """Return the write id in the name of a shard set's marker. Format 1 has none there, which gives None."""
    match = re.search(r"\.\d{6}\.([0-9a-f]{12})$", name)
    return match[1] if match else None


def commit_name(version: int) -> str:
    return f"commit.{version:06d}.json"


def checkpoint_name(first: int, last: int) -> str:
    return f"checkpoint.{first:06d}-{last:06d}.json"
