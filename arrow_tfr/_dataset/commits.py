"""Committing to a dataset: read the newest commit, check for conflicts, and create the next exclusively."""

import dataclasses
import datetime
import functools
from collections.abc import Callable, Sequence

from arrow_tfr_errors import UnknownOutcomeError
from arrow_tfr_storage.filesystem import FileStore, join

from .log import PENDING, SENT, Log, State, commit_name
from .manifest import EXACT_VALUES, MAX_KEYS, TAGS, Manifest
from .names import FOLDER
from .operations import Operation


@dataclasses.dataclass(frozen=True)
class Committed:
    """A commit that is in the log."""

    commit: Manifest
    version: int
    state: State  # the dataset as it was last seen, which may be after later commits
    clean_up: Callable[[], None]  # removes the write's markers, and saves a checkpoint if one is due


@dataclasses.dataclass(frozen=True)
class Committer:
    """Commits one write, identified by `write_id`, to the log of the dataset at `root`."""

    store: FileStore
    root: str
    write_id: str

    def commit(self, operation: Operation, version: int, check: Callable[[Log], None]) -> Committed:
        """Commit an operation that was planned against `version`. `check` may refuse before each attempt.

        It is safe to call again, even while an earlier attempt is in flight, because a commit that bears
        this write's id counts as success.
        """
        since: list[Manifest] = []
        while True:
            log = Log(self.store, self.root)
            before = log.state
            since += log.commits(range(version + len(since) + 1, log.newest + 1))
            for number, commit in enumerate(since, version + 1):
                if commit.write_id == self.write_id:
                    assert before
                    return Committed(commit, number, before, functools.partial(self.remove_markers, log))
            operation.validate(before, since, self.store.url(self.root))
            check(log)
            commit, state = self._build_commit(operation, before)
            if self._try_create(log, commit):
                break

        def clean_up() -> None:
            self.remove_markers(log, also=[self._sent_marker_path(log)])
            log.save_checkpoint(commit)

        return Committed(commit, state.version, state, clean_up)

    def _build_commit(self, operation: Operation, before: State | None) -> tuple[Manifest, State]:
        """Return the commit that applies the operation to a state, and the state that follows."""
        change = operation.apply(before)
        version = before.version + 1 if before else 1
        base = None if change.begins_anew else before
        removed = set(change.removed)
        kept = [entry for path, entry in base.entries.items() if path not in removed] if base else []
        added = sorted(change.added, key=lambda entry: entry.place)
        entries = {entry.path: entry for entry in sorted([*kept, *added], key=lambda entry: entry.place)}
        time, requires = self._time_after(before), {*(before.requires if before else ())}
        requires.update(EXACT_VALUES for entry in added if entry.exact)
        tags_at = (before.tags_at if before else 0) if change.tags is None else version * bool(change.tags)
        requires = requires | {TAGS} if tags_at else requires - {TAGS}
        has_same_description = base is not None and base.description.as_json == change.description.as_json
        commit = Manifest(
            write_id=self.write_id,
            requires=tuple(sorted(requires)),
            time=time,
            operation=operation.name,
            session=operation.session,
            origin=base.origin if base else None,
            totals=(sum(entry.rows for entry in entries.values()), len(entries)),
            metadata=operation.metadata,
            keys=(*change.keys, *filter(None, [operation.key])),
            written=sum(entry.rows for entry in added if entry.written == version),
            on=operation.on,
            tags=change.tags,
            tags_at=tags_at,
            keep_history=operation.keep_history,
            removed=tuple(change.removed),
            files=tuple(added),
            description=None if has_same_description else change.description,
        )
        origin = base.origin if base else version
        keys = (*(base.keys if base else ()), *commit.keys)[-MAX_KEYS:]
        return commit, State(
            version, origin, change.description, entries, time, commit.requires, keys, tags_at
        )

    def _time_after(self, before: State | None) -> datetime.datetime:
        """Return the time of a commit that follows a state.

        If the last commit seems to lie in the future, one of two clocks is wrong. The store's own clock then
        decides, so that neither a slow writer nor a fast one can change what a vacuum takes for old.
        """
        now = datetime.datetime.now(datetime.UTC)
        if not (before and before.time and before.time >= now):
            return now
        stored = self.store.modified(join(self.root, f"{FOLDER}/{commit_name(before.version)}"))
        return max(now, min(before.time, stored or before.time) + datetime.timedelta(microseconds=1))

    def _sent_marker_path(self, log: Log) -> str:
        """Return the path of the marker which says that this write is creating the next commit."""
        return log.path(f"{SENT}.{self.write_id}.{log.newest + 1}")

    def _try_create(self, log: Log, commit: Manifest) -> bool:
        """Try to create the next commit. Return False if its number is taken or a vacuum cancelled the write.

        A `sent` marker is written first. It tells an abort, in any process, that the commit may be in flight.
        """
        is_first_attempt = (SENT, self.write_id, log.newest + 1) not in log.markers
        is_sent = False
        try:
            self.store.put(self._sent_marker_path(log), b"This commit is being created.\n")
            if not self.store.info(log.path(f"{PENDING}.{self.write_id}")):
                # A vacuum judged this write dead and removed its `pending` marker. It looks for the `sent`
                # marker next.
                return False
            is_sent = True
            return self.store.create(log.path(commit_name(log.newest + 1)), commit.to_bytes())
        except BaseException as error:
            is_definite_failure = isinstance(error, Exception) or self.store.is_local
            if is_sent and (isinstance(error, UnknownOutcomeError) or not is_definite_failure):
                if not isinstance(error, Exception):
                    error.add_note(
                        "The commit was on its way, so its outcome is unknown and nothing was deleted."
                    )
            elif is_first_attempt:
                self.store.remove([self._sent_marker_path(log)])
            raise

    def may_land(self, log: Log, version: int) -> bool:
        """Tell whether this write has been committed since `version`, or has a commit still in flight."""
        if any(marker[:2] == (SENT, self.write_id) and marker[2] > log.newest for marker in log.markers):
            return True
        return any(
            commit.write_id == self.write_id for commit in log.commits(range(version + 1, log.newest + 1))
        )

    def remove_markers(self, log: Log, *, also: Sequence[str] = (), keep: str = "") -> None:
        """Delete this write's markers, except those of the kind `keep`, and the paths in `also`."""
        own = (name for name in log.names if self.write_id in name and name.partition(".")[0] != keep)
        self.store.remove({*map(log.path, own), *also})
