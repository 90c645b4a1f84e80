"""The operations that can be committed to a dataset.

An operation is planned against one version. At each attempt to commit, it validates itself against the
commits that others have made since then, and applies itself to the newest state.
"""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import ConflictError, OptionError, SchemaError
from arrow_tfr_registry.nesting import plain_type
from arrow_tfr_registry.union import new_names, union

from .._codec.metadata import merge_metadata, with_room_for
from .._io.entry import FileEntry
from .log import State
from .manifest import Description, Manifest, placed_from
from .names import partition_values


@dataclasses.dataclass(frozen=True)
class Change:
    """The effect of an operation on the newest version."""

    description: Description
    added: Sequence[FileEntry]  # with their places in the dataset's order
    removed: Sequence[str] = ()
    begins_anew: bool = False  # True if the new version holds only the added files.
    keys: Sequence[str] = ()  # the idempotency keys that it still remembers
    tags: dict[str, int] | None = None  # all the tags, if they change


class AlreadyCommittedError(ConflictError):
    """The dataset has a commit with this write's idempotency key."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operation(abc.ABC):
    """A change to a dataset that has been planned, and whose files are written, but is not yet committed."""

    name: str  # as `history` shows it
    files: Sequence[FileEntry] = ()  # the data files that were written for it
    keep_history: bool = True  # whether the files that it replaces stay until a vacuum
    if_version: int | None = None  # It commits only if this is still the newest version.

    session: str | None = None  # the id of the Spark session that commits it
    metadata: dict[str, Any] | None = None
    key: str | None = None  # the digest of its idempotency key
    on: tuple[str, ...] = ()  # the key columns of an upsert

    def validate(self, state: State | None, since: Sequence[Manifest], url: str) -> None:
        """Raise ConflictError unless it may follow the commits that were made `since` it was planned."""
        if state and self.key in state.keys:
            raise AlreadyCommittedError("a write with this idempotency_key has been committed.", path=url)
        check_version(self.if_version, state.version if state else 0, url)
        if state and since and self.conflicts(state, since):
            raise conflict_error(url)

    def conflicts(self, state: State, since: Sequence[Manifest]) -> bool:
        """Tell whether these commits by others, which led to `state`, rule it out."""
        return True

    @abc.abstractmethod
    def apply(self, state: State | None) -> Change:
        """Return its effect on a state with which it does not conflict. None is a folder with no commit."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Overwrite(Operation):
    """Replaces all the rows and the schema. A first write is an overwrite of nothing."""

    description: Description
    foreign: Sequence[str] = ()  # the data files of a folder that has no commit

    def apply(self, state: State | None) -> Change:
        removed = list(state.entries) if state else self.foreign
        return Change(self.description, _newly_written(self.files, 0, state), removed, begins_anew=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Append(Operation):
    """Adds files after all the others, and widens the schema to cover them."""

    description: Description  # the description of the new files
    version: int = 0  # the version that it was planned against
    # The description of the data at that version, with an inferred schema if it had none.
    stored: Description | None = None
    adopted: Sequence[FileEntry] = ()  # another tool's files, which a first commit takes in
    # By column, the categories that only the rows which it replaces had.
    forgotten: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)

    def conflicts(self, state: State, since: Sequence[Manifest]) -> bool:
        """Tell whether the append would mix records with and without a schema, unchecked by its planning."""
        is_untyped = state.description.schema is None
        was_checked = self.stored is not None and (self.stored.schema is None) == is_untyped
        return is_untyped != (self.description.schema is None) and not was_checked

    def replaced(self, paths: Sequence[str]) -> list[str]:
        """Return the existing files among `paths` that the operation removes. A plain append removes none."""
        return []

    def has_seen_all_rows(self, state: State | None) -> bool:
        """Tell whether no commit has come since the operation looked at the dataset's rows."""
        return state is None or state.version == self.version

    def apply(self, state: State | None) -> Change:
        held = list(state.entries) if state else [entry.path for entry in self.adopted]
        stored = state.description if state and state.version > self.version else self.stored
        if stored is None or not (held or stored.schema):
            return Overwrite(name=self.name, files=self.files, description=self.description).apply(state)
        description, removed = combine(stored, self.description), self.replaced(held)
        if self.has_seen_all_rows(state):  # The rows of another commit might have the forgotten categories.
            metadata = description.metadata.without_categories(self.forgotten)
            description = dataclasses.replace(description, metadata=metadata)
        if state is None:
            kept = [entry for entry in self.adopted if entry.path not in set(removed)]
            return Change(
                description, _newly_written([*kept, *self.files], 0, state), removed, begins_anew=True
            )
        return Change(description, _newly_written(self.files, _end_of(state), state), removed)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OverwritePartitions(Append):
    """Replaces the Hive folders that the new files lie in."""

    def conflicts(self, state: State, since: Sequence[Manifest]) -> bool:
        theirs = [entry.path for commit in since for entry in commit.files if entry.path in state.entries]
        return bool(self.replaced(theirs)) or super().conflicts(state, since)

    def replaced(self, paths: Sequence[str]) -> list[str]:
        """Return the paths that lie in a partition which the new files are written to.

        Folders are compared by value, so `month=1` replaces `month=01`.
        """
        schema = self.description.schema

        @functools.cache
        def value(name: str, text: str | None) -> Any:
            with contextlib.suppress(pa.ArrowException):
                if schema is not None and name in schema:
                    return pa.scalar(text, pa.string()).cast(plain_type(schema[name].type))
            return text

        def partition(path: str) -> tuple[Any, ...]:
            return tuple((name, value(name, text)) for name, text in partition_values(path).items())

        written = {partition(entry.path) for entry in self.files}
        return [path for path in paths if partition(path) in written]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Upsert(Append):
    """Appends rows, and replaces the files that held their keys with copies that lack those rows.

    Among `files`, the copies are those in `copies`.
    """

    searched: int  # the version whose files were searched for the keys
    removed: Sequence[str]
    copies: Collection[str]

    def conflicts(self, state: State, since: Sequence[Manifest]) -> bool:
        return state.version > self.searched or super().conflicts(state, since)

    def replaced(self, paths: Sequence[str]) -> list[str]:
        return list(self.removed)

    def has_seen_all_rows(self, state: State | None) -> bool:
        return True  # Any commit after its search is a conflict.

    def apply(self, state: State | None) -> Change:
        new = [entry for entry in self.files if entry.path not in self.copies]
        change = Append.apply(dataclasses.replace(self, files=new), state)
        copies = [entry for entry in self.files if entry.path in self.copies]
        if state is None:  # The adopted files have only now been given their places.
            copies = list(placed_from(len(change.added), copies))
        return dataclasses.replace(change, added=[*change.added, *copies])


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplaceFiles(Operation):
    """Puts new files in the places of old ones, as compacting and deleting do. Racing appends are kept."""

    removed: Sequence[str]
    # A new description, if it changes. It is valid only for the files seen when planning, so any concurrent
    # commit then conflicts.
    description: Description | None = None
    at_end: bool = False  # The new files come after all the others, and not in the places of the old ones.

    def conflicts(self, state: State, since: Sequence[Manifest]) -> bool:
        changes = [commit for commit in since if commit.tags is None]
        is_outdated = any(self.description is not None or commit.origin is None for commit in changes)
        return is_outdated or not state.entries.keys() >= set(self.removed)

    def apply(self, state: State | None) -> Change:
        assert state
        files = list(placed_from(_end_of(state), self.files)) if self.at_end else self.files
        return Change(self.description or state.description, files, self.removed)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SetTags(Operation):
    """Changes the tags, and no row."""

    tags: dict[str, int]

    def conflicts(self, state: State, since: Sequence[Manifest]) -> bool:
        """Another change of tags conflicts, and so does a commit that has deleted the files it replaced."""
        return any(commit.tags is not None or not commit.keep_history for commit in since)

    def apply(self, state: State | None) -> Change:
        assert state
        return Change(state.description, (), tags=self.tags)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Restore(Operation):
    """Makes an earlier version the newest again.

    `files` are copies of the files that the earlier version has and the newest one lacks.
    """

    description: Description
    kept: Sequence[FileEntry]  # the files that both versions have
    keys: Sequence[str]  # the idempotency keys of the earlier version

    def apply(self, state: State | None) -> Change:
        assert state
        kept = {entry.path for entry in self.kept}
        removed = [path for path in state.entries if path not in kept]
        return Change(self.description, [*self.kept, *self.files], removed, begins_anew=True, keys=self.keys)


def _end_of(state: State) -> int:
    """Return the place after those of all the files."""
    return max((entry.place for entry in state.entries.values()), default=-1) + 1


def _newly_written(files: Sequence[FileEntry], place: int, before: State | None) -> list[FileEntry]:
    """Give files of new rows consecutive places, and the number of the version that follows a state."""
    return [entry.replace(written=before.version + 1 if before else 1) for entry in placed_from(place, files)]


def combine(stored: Description, added: Description) -> Description:
    """Return the description of a dataset after an append, or raise if the two do not fit together."""
    if stored.partition_on != added.partition_on:
        raise OptionError(
            f"the dataset has partition_on={list(stored.partition_on)}, and an append must too."
        )
    if stored.schema is None:
        return stored
    if added.schema is None:  # Nothing is known of the new records, and the old ones keep their types.
        return dataclasses.replace(stored, metadata=dataclasses.replace(stored.metadata, complete=[]))
    schema = union([stored.schema, added.schema])
    reference = added.reference or stored.reference
    check_same_name(stored.reference, reference)
    if is_later_version(stored.reference, reference):  # A writer that is behind does not undo a rename.
        schema, reference = union([schema, stored.schema]), stored.reference
    # An append does not change the dtypes in which the existing columns are read.
    backends = {
        name: backend for name, backend in added.metadata.backends.items() if name not in stored.schema
    }
    old = stored.metadata.renamed(new_names(schema, stored.schema))
    new = dataclasses.replace(added.metadata, backends=backends).renamed(new_names(schema, added.schema))
    metadata = merge_metadata([old, new], schema)
    return Description(
        with_room_for(schema, metadata), reference, metadata, added.partition_on, stored.other_keys
    )


def is_later_version(reference: str | None, other: str | None) -> bool:
    """Tell whether both are registered versions of one name, such as "clicks:2", and the first is newer."""
    return bool(reference and other and int(reference.partition(":")[2]) > int(other.partition(":")[2]))


def check_same_name(stored: str | None, given: str | None) -> None:
    """Raise if an append is made under another registered name than the dataset's."""
    if stored and given and stored.partition(":")[0] != given.partition(":")[0]:
        raise SchemaError(
            f"this dataset is under the schema {stored}, so {given} cannot be added to it. Use a version of "
            "that name, or overwrite with schema=."
        )


def check_version(expected: int | None, newest: int, url: str) -> None:
    """Raise ConflictError if a version is expected and the newest version is another."""
    if expected not in (None, newest):
        raise ConflictError(
            f"this dataset is at version {newest} and not {expected}, so the write was not committed: it "
            f"would undo what came between. Read it again, or pass if_version={newest} to write anyway.",
            path=url,
        )


def conflict_error(url: str | None) -> ConflictError:
    """Return the error for a write that lost a race with another."""
    return ConflictError(
        "another write committed here while this one ran, so this one was not committed. Look at what is "
        "there now, and run it again if it should still apply.",
        path=url,
    )
