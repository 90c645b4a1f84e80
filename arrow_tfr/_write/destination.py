"""The interface that a write job uses for a file, a shard set, a dataset or an open stream."""

import abc
import contextlib
import dataclasses
import secrets
from collections.abc import Iterable, Iterator, Sequence

from arrow_tfr_errors import DestinationExistsError, TFRecordError
from arrow_tfr_registry.schema import Schema
from arrow_tfr_storage.filesystem import FileStore

from .._dataset.manifest import Description
from .._io.embedding import FileHeader
from .._io.entry import FileEntry
from .._io.files import File
from .._io.writer import Block, CompressionSettings
from .._warnings import warn_without_failing
from .options import WriteOptions
from .result import WriteResult

# The files that all the tasks wrote, with their common schema and header.
Staged = tuple[Sequence[FileEntry], Schema | None, FileHeader]


@dataclasses.dataclass
class CommittedFiles:
    """What a destination holds after a commit."""

    files: list[str]
    pattern: str
    description: Description = dataclasses.field(default_factory=Description)
    version: int | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)  # raised before the commit
    cleanup_warnings: list[str] = dataclasses.field(default_factory=list)  # about steps that failed after it
    added: Sequence[FileEntry] | None = None  # the new files, where the commit may have written one itself

    @contextlib.contextmanager
    def despite_failure(self, url: str, consequence: str) -> Iterator[None]:
        """Turn an error in a step that follows the commit into a clean-up warning.

        The write has succeeded, so an error must not make the caller retry it. `consequence` completes the
        sentence "the write succeeded, but ...".
        """
        try:
            yield
        except Exception as error:
            self.cleanup_warnings.append(f"{url}: the write succeeded, but {consequence}: {error!r}")
        except BaseException as interrupt:
            interrupt.add_note(f"The write to {url} had already succeeded.")
            raise


class Destination(abc.ABC):
    """A place that a write job writes to.

    The constructor looks at what is there and raises if the mode forbids the write. It changes nothing.
    """

    url: str | None
    options: WriteOptions  # with the compression, and what an append inherits, filled in
    files_at_once = 1  # how many of the files that `divide` plans are written at the same time
    has_key = False  # whether a write with the same idempotency key had been committed then
    holds_data = False  # whether it had data when the write was planned

    def begin(self, commits_here: bool) -> None:  # noqa: B027 - Most destinations need nothing.
        """Prepare for the write, on the client, before any task runs.

        `commits_here` says that this process will also make the commit.
        """

    def check(self, description: Description) -> None:  # noqa: B027
        """Raise now if the commit would refuse data with this description."""

    def depends_on(self, origins: Iterable[tuple[str, int]]) -> None:  # noqa: B027
        """Record that the rows were read from these dataset folders and versions."""

    @abc.abstractmethod
    def write(self, blocks: Iterable[Block], task: int, packing: CompressionSettings) -> list[FileEntry]:
        """Write blocks to new files, and return their entries.

        Any task may call this, any number of times.
        """

    def divide(self, rows: int) -> Sequence[int] | None:
        """Return the first row of each file and then `rows`, if the files of all the data can be told now.

        They are then written at the same time, by `write_file` instead of `write`.
        """
        return None

    def write_file(self, blocks: Iterable[Block], number: int, packing: CompressionSettings) -> FileEntry:
        """Write one of the files that `divide` has planned, and return its entry."""
        raise NotImplementedError

    def written_file(self, entry: FileEntry) -> File:
        """Return a file that `write` made, so that it can be read back before the commit."""
        raise NotImplementedError

    def steps(self) -> int:
        """Return how many calls of `finish` are needed to make the final files. They may run anywhere."""
        return 0

    def finish(self, staged: Staged, step: int, packing: CompressionSettings) -> FileEntry:
        """Make the final file number `step` from the files that the tasks wrote, and return its entry."""
        raise NotImplementedError

    @abc.abstractmethod
    def commit(self, entries: Sequence[FileEntry], description: Description) -> CommittedFiles:
        """Publish the written files. It is safe to call again after any failure, and after success."""

    @abc.abstractmethod
    def abort(self, error: BaseException | None) -> None:
        """Remove the write's files, but only if they are certain never to be committed."""

    @abc.abstractmethod
    def existing_files(self) -> CommittedFiles:
        """Describe what the destination already holds, for a write that is skipped."""


def new_write_id() -> str:
    return secrets.token_hex(6)


def refuse_existing(url: str | None, what: str, modes: str) -> DestinationExistsError:
    """Return the error for a destination that already holds data. `modes` names those that would work."""
    return DestinationExistsError(
        f"this {what} already holds data. Pass mode={modes}, or write elsewhere.", path=url
    )


def files_removed(url: str | None) -> TFRecordError:
    """Return the error for a write whose files were removed before it could commit them."""
    return TFRecordError(
        "this write's files were removed before its commit, as they are after a failure. Write again.",
        path=url,
    )


def files_at_once(store: FileStore, threads: int) -> int:
    """Return how many files to write at once. On a remote store, most of them are waiting for an answer."""
    return threads if store.is_local else min(max(threads, 16), store.can.requests_at_once)


def result_of(
    committed: CommittedFiles, added: Sequence[FileEntry], warnings: Sequence[str] = ()
) -> WriteResult:
    """Return the result of a write that added these files, and warn of any clean-up that failed."""
    warn_without_failing(committed.cleanup_warnings)
    rows, size = sum(entry.rows for entry in added), sum(entry.bytes for entry in added)
    warnings = [*warnings, *committed.warnings, *committed.cleanup_warnings]
    return WriteResult(
        committed.files,
        rows,
        size,
        committed.description.schema,
        warnings,
        committed.pattern,
        committed.version,
    )
