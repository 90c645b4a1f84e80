"""Adding a commit to a log: read the newest, check against it, and create the next exclusively."""

import dataclasses
import datetime
import functools
from collections.abc import Callable, Sequence

from arrow_tfr_registry.errors import UnknownOutcomeError
from arrow_tfr_registry.filesystem import FileStore

from .._io.entry import Entry
from .log import PENDING, SENT, Log, State, commit_name
from .manifest import Description, Manifest


@dataclasses.dataclass(frozen=True)
class Change:
    """What a write would do to the newest version."""

    operation: str
    description: Description
    files: Sequence[Entry]
    removed: Sequence[str] = ()
    begins_anew: bool = False  # Nothing of the versions before it is left.
    keep_history: bool = False
    is_placed: bool = False  # Its files have their places in the order. Else they come last.


@dataclasses.dataclass(frozen=True)
class Landed:
    commit: Manifest
    version: int
    state: State  # the dataset as it was last seen, which may be after later commits
    tidy: Callable[[], None]  # Removes the write's markers, and saves a checkpoint.


@dataclasses.dataclass(frozen=True)
class Committer:
    store: FileStore
    root: str
    write_id: str

    def commit(self, version: int, propose: Callable[[Log, Sequence[Manifest]], Change]) -> Landed:
        """`propose` sees the log and the commits that others have made since `version`, and may refuse.

        It is safe to run again, even while an earlier attempt is in flight: a commit that bears this
        write's id is success.
        """
        since: list[Manifest] = []
        while True:
            log = Log(self.store, self.root)
            before = log.state
            since += log.commits(range(version + len(since) + 1, log.newest + 1))
            if own := next((commit for commit in since if commit.write_id == self.write_id), None):
                assert before
                number = version + 1 + since.index(own)
                return Landed(own, number, before, functools.partial(self.remove_markers, log))
            commit, state = self._applied(propose(log, since), before)
            if self._send(log, commit):
                break

        def tidy() -> None:
            self.remove_markers(log, also=[self._sent(log)])
            log.save_checkpoint(commit)

        return Landed(commit, state.version, state, tidy)

    def _applied(self, change: Change, before: State | None) -> tuple[Manifest, State]:
        version = before.version + 1 if before else 1
        base = None if change.begins_anew else before
        removed = set(change.removed)
        entries = {path: entry for path, entry in base.entries.items() if path not in removed} if base else {}
        end = max((entry.place for entry in entries.values()), default=-1) + 1
        added = tuple(
            change.files
            if change.is_placed
            else (e._replace(place=n) for n, e in enumerate(change.files, end))
        )
        entries = {entry.path: entry for entry in sorted([*entries.values(), *added], key=lambda e: e.place)}
        keep_history, time = (
            change.keep_history or bool(before and before.keep_history),
            datetime.datetime.now(datetime.UTC),
        )
        if before and before.time:  # Clocks differ, and times are to rise with versions.
            time = max(
                time, datetime.datetime.fromisoformat(before.time) + datetime.timedelta(microseconds=1)
            )
        is_same = base is not None and base.description.as_json == change.description.as_json
        commit = Manifest(
            None if is_same else change.description,
            added,
            self.write_id,
            tuple(change.removed),
            base.origin if base else None,
            time.isoformat(timespec="microseconds"),
            change.operation,
            (sum(entry.rows for entry in entries.values()), len(entries)),
            keep_history,
        )
        origin = base.origin if base else version
        return commit, State(version, origin, change.description, entries, keep_history, commit.time)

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
