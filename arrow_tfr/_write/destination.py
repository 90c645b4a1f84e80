"""What a write job needs of a file, a shard set, a dataset or an open stream."""

import abc
import contextlib
import dataclasses
import secrets
from collections.abc import Iterable, Iterator, Sequence

from arrow_tfr_errors import DestinationExistsError, TFRecordError

from .._dataset.manifest import Description
from .._io.entry import FileEntry
from .._io.files import File
from .._io.writer import Block, CompressionSettings
from .options import WriteOptions


@dataclasses.dataclass
class Outcome:
    """What a destination holds after a commit."""

    files: list[str]
    pattern: str
    description: Description = dataclasses.field(default_factory=Description)
    version: int | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)  # that were raised before the commit
    cleanup_warnings: list[str] = dataclasses.field(default_factory=list)  # what failed after it
    added: Sequence[FileEntry] | None = None  # if the commit may have written a file of its own

    @contextlib.contextmanager
    def despite_failure(self, url: str, consequence: str) -> Iterator[None]:
        """Once a write has succeeded, nothing may look like a failure that calls for a retry."""
        try:
            yield
        except Exception as error:
            self.cleanup_warnings.append(f"{url}: the write succeeded, but {consequence}: {error!r}")
        except BaseException as interrupt:
            interrupt.add_note(f"The write to {url} had already succeeded.")
            raise


class Destination(abc.ABC):
    """Making one looks at what is there, and refuses what the mode forbids. It changes nothing."""

    url: str | None
    options: WriteOptions  # with the compression, and what an append inherits, filled in
    holds_data = False  # when it was planned

    def begin(self, commits_here: bool) -> None:  # noqa: B027 - Most need nothing.
        """On the client, before any task."""

    def check(self, description: Description) -> None:  # noqa: B027
        """Refuse early what the commit would."""

    @abc.abstractmethod
    def write(
        self, blocks: Iterable[Block], task: int, packing: CompressionSettings, rows: int | None
    ) -> list[FileEntry]:
        """In any task, any number of times. `rows` is given where this is all the data, and is counted."""

    def written_file(self, entry: FileEntry) -> File:
        """For reading it back before the commit."""
        raise NotImplementedError

    def steps(self) -> int:
        """How many calls of `finish` make the final files. They may run anywhere."""
        return 0

    def finish(self, entries: Sequence[FileEntry], step: int, packing: CompressionSettings) -> FileEntry:
        raise NotImplementedError

    @abc.abstractmethod
    def commit(self, entries: Sequence[FileEntry], description: Description) -> Outcome:
        """Safe to run again after any failure, and after success."""

    @abc.abstractmethod
    def abort(self, error: BaseException | None) -> None:
        """Remove what surely is not committed, and never will be."""

    @abc.abstractmethod
    def as_it_is(self) -> Outcome:
        """For mode="ignore"."""


def new_write_id() -> str:
    return secrets.token_hex(6)


def refuse_existing(url: str | None, what: str, modes: str) -> DestinationExistsError:
    return DestinationExistsError(
        f"this {what} already holds data. Pass mode={modes}, or write elsewhere.", path=url
    )


def files_removed(url: str | None) -> TFRecordError:
    return TFRecordError(
        "this write's files were removed before its commit, as they are after a failure. Write again.",
        path=url,
    )
