"""Adding a commit to a log: read the newest, check against it, and create the next exclusively."""

import dataclasses
import datetime
import functools
from collections.abc import Callable, Sequence

from arrow_tfr_errors import UnknownOutcomeError
from arrow_tfr_storage.filesystem import FileStore

from .log import PENDING, SENT, Log, State, commit_name
from .manifest import Manifest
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
            commit, state = self._applied(operation, before)
            if self._send(log, commit):
                break

        def clean_up() -> None:
            self.remove_markers(log, also=[self._sent(log)])
            log.save_checkpoint(commit)

        return Committed(commit, state.version, state, clean_up)

    def _applied(self, operation: Operation, before: State | None) -> tuple[Manifest, State]:
        """Return the commit that applies the operation to a state, and the state that follows."""
        change = operation.apply(before)
        version = before.version + 1 if before else 1
        base = None if change.begins_anew else before
        removed = set(change.removed)
        kept = [entry for path, entry in base.entries.items() if path not in removed] if base else []
        added = sorted(change.added, key=lambda entry: entry.place)
        entries = {entry.path: entry for entry in sorted([*kept, *added], key=lambda entry: entry.place)}
        time = datetime.datetime.now(datetime.UTC)
        if before and before.time:  # Clocks differ, and times are to rise with versions.
            time = max(time, before.time + datetime.timedelta(microseconds=1))
        is_same = base is not None and base.description.as_json == change.description.as_json
        commit = Manifest(
            write_id=self.write_id,
            time=time,
            operation=operation.name,
            session=operation.session,
            origin=base.origin if base else None,
            totals=(sum(entry.rows for entry in entries.values()), len(entries)),
            keep_history=operation.keep_history or bool(before and before.keep_history),
            removed=tuple(change.removed),
            files=tuple(added),
            description=None if is_same else change.description,
        )
        origin = base.origin if base else version
        return commit, State(version, origin, change.description, entries, commit.keep_history, time)

    def _sent(self, log: Log) -> str:
        return log.path(f"{SENT}.{self.write_id}.{log.newest + 1}")

    def _send(self, log: Log, commit: Manifest) -> bool:
        """The marker tells whoever aborts, in any process, that the create may be on its way."""
        is_first_attempt = (SENT, self.write_id, log.newest + 1) not in log.markers
        is_sent = False
        try:
            self.store.put(self._sent(log), b"This commit is being created.\n")
            if not self.store.info(log.path(f"{PENDING}.{self.write_id}")):
                return False  # A vacuum has taken the write for dead, and looks for that marker next.
            is_sent = True
            return self.store.create(log.path(commit_name(log.newest + 1)), commit.to_bytes())
        except BaseException as error:
            is_sure = isinstance(error, Exception) or self.store.is_local
            if is_sent and (isinstance(error, UnknownOutcomeError) or not is_sure):
                if not isinstance(error, Exception):
                    error.add_note(
                        "The commit was on its way, so its outcome is unknown and nothing was deleted."
                    )
            elif is_first_attempt:
                self.store.remove([self._sent(log)])
            raise

    def may_land(self, log: Log, version: int) -> bool:
        """Whether this write's commit is among those since `version`, or could still be."""
        if any(marker[:2] == (SENT, self.write_id) and marker[2] > log.newest for marker in log.markers):
            return True
        return any(
            commit.write_id == self.write_id for commit in log.commits(range(version + 1, log.newest + 1))
        )

    def remove_markers(self, log: Log, *, also: Sequence[str] = (), keep: str = "") -> None:
        own = (name for name in log.names if self.write_id in name and name.partition(".")[0] != keep)
        self.store.remove({*map(log.path, own), *also})
