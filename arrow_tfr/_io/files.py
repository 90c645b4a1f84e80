"""A file as it was listed, and ways to read it that detect whether it has changed since."""

import dataclasses
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, Self, TypeVar, cast

from arrow_tfr_errors import CorruptRecordError, MissingFileError, TFRecordError
from arrow_tfr_storage import system
from arrow_tfr_storage.filesystem import FileStore
from arrow_tfr_storage.listing import Info
from arrow_tfr_storage.threads import ordered_map

from .embedding import FileHeader
from .entry import EDGE, FileEntry, edges_checksum
from .handles import Handle, View
from .remote import RangeFile, fetch_range, fetch_start, open_remote
from .restarts import Restarts
from .subset import RecordSubset

_SMALL = 8 << 20  # A remote file up to this size is fetched ahead, whole.
_PREFETCH_BYTES = 64 << 20  # the most bytes to prefetch at a time


@dataclasses.dataclass(frozen=True, slots=True)
class File:
    """One input file: where it is, its size and version when it was listed, and its manifest entry if any."""

    store: FileStore | None  # None for an open file that has no path
    path: str
    info: Info
    partition: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    entry: FileEntry | None = None
    # True once it was compared with its manifest. It keeps its entry only if it matched.
    checked: bool = False
    handle: Handle | None = None
    start: bytes | None = None  # its first bytes or all of them, if they were fetched ahead
    chosen: RecordSubset | None = None  # set if the source includes only some of its records
    expected_rows: int | None = None  # how many records another tool's metadata says that it has
    # True if the sizes in that metadata show that this shard or another of its set has fewer records.
    may_be_short: bool = False
    restarts: Restarts | None = None  # where a read of a part of it can begin, if another tool compressed it
    header: FileHeader | None = None  # what its first record says of it, if that was read

    @property
    def is_exact(self) -> bool:
        """Whether its doubles are known to have been written without rounding."""
        return self.entry.exact if self.entry else bool(self.header and self.header.is_exact)

    @property
    def total(self) -> int | None:
        """The number of records in the file, or None if it is not known."""
        return self.entry.rows if self.entry else self.expected_rows

    @property
    def count(self) -> int | None:
        """The number of its records that the source includes, or None if it is not known."""
        return self.chosen.count if self.chosen else self.total

    @property
    def size(self) -> int:
        return self.info.size

    @property
    def url(self) -> str:
        """The file's name as messages show it."""
        return self.path if self.store is None else self.store.url(self.path)

    @property
    def location(self) -> str:
        """The path or URL by which the file can be opened."""
        return self.path if self.store is None else self.store.location(self.path)

    @property
    def is_known(self) -> bool:
        """Whether a manifest says that this is TFRecord."""
        return self.entry is not None

    @property
    def is_remote(self) -> bool:
        return self.store is not None and self.handle is None and not self.store.is_local

    @property
    def is_local(self) -> bool:
        return self.store is not None and self.handle is None and self.store.is_local

    def descriptor(self) -> int:
        """Open a local file and return its descriptor, which the caller closes. Raise if it has changed."""
        try:
            descriptor = system.open_to_read(self.path)
        except FileNotFoundError:
            pass
        else:
            status = os.fstat(descriptor)
            if (status.st_size, (status.st_mtime_ns, status.st_ino)) == self.info[:2]:
                return descriptor
            os.close(descriptor)
        with self.open() as stream:
            if not (self.entry and _edges_match(stream, self.entry)):
                raise self.changed()
            return os.dup(stream.fileno())

    def read(self, start: int, stop: int) -> bytes:
        """Return the bytes from `start` to `stop`, in one request if possible.

        Raise if the file has changed.
        """
        if self.is_local:
            with open(self.descriptor(), "rb") as stream:
                stream.seek(start)
                return stream.read(stop - start)
        if self.store and self.is_remote:
            content = fetch_range(self.store, self.path, self.info, start, stop)
            if content:
                return content
        with self.open(stop) as opened:
            self.check_unchanged(opened)
            if not self.entry and self.store and self.is_remote and self.store.info(self.path) != self.info:
                raise self.changed()
            opened.seek(start)
            return opened.read(stop - start)

    def edges(self) -> int:
        """Return the checksum of the file's first and last bytes, from its entry or by reading them."""
        if self.entry:
            return self.entry.edges_crc32c
        with self.open(stop=EDGE) as stream:
            return _read_edges_checksum(stream)

    def open(self, stop: int | None = None) -> BinaryIO:
        """Open the file for reading. `stop` hints where the read will end, which limits read-ahead."""
        if self.store is None or self.handle is not None:
            return cast(BinaryIO, View(cast(Handle, self.handle)))
        try:
            if self.store.is_local:
                return open(self.path, "rb", buffering=0, opener=system.open_to_read)
            return open_remote(self.store, self.path, self.info, self.start, stop, self._moved_path_and_info)
        except FileNotFoundError:
            if moved := self.moved():
                return moved.open(stop)
            raise self.gone() from None

    def moved(self) -> "File | None":
        """Return this file at its new path if a commit has retired it, or else None."""
        return None

    def _moved_path_and_info(self) -> tuple[str, Info] | None:
        """Return the path and the status of a file that a commit has moved aside, or None."""
        return (moved.path, moved.info) if (moved := self.moved()) else None

    def fetched(self, size: int) -> Self:
        """Return a copy with the first `size` bytes of a remote file prefetched.

        Errors are ignored here, so that the read itself raises them in the right order.
        """
        is_fetched_whole = self.start and len(self.start) >= self.size
        if self.store is None or not self.is_remote or is_fetched_whole:
            return self
        try:
            return dataclasses.replace(self, start=fetch_start(self.store, self.path, self.info, size))
        except (OSError, TFRecordError):
            return self

    def without_content(self) -> Self:
        """Return the file without its prefetched bytes, so that they can be freed."""
        return self if self.start is None else dataclasses.replace(self, start=None)

    @property
    def bears_stamp(self) -> bool:
        """Whether the listed size and stamp (such as an ETag) match the entry, which saves a read."""
        entry = self.entry
        return bool(entry and entry.stamp and (entry.stamp, entry.bytes) == (self.info.version, self.size))

    def matches_entry(self) -> bool:
        """Tell whether the file matches its manifest entry in size, and in its stamp or edge checksum."""
        if self.entry is None or (self.info.is_sized and self.size != self.entry.bytes):
            return False
        if self.bears_stamp:
            return True
        # A caching filesystem would fetch the whole file for this.
        is_cached = self.store and not self.handle and self.store.fs is not self.store.data_fs
        file = dataclasses.replace(self, store=FileStore(self.store.fs)) if self.store and is_cached else self
        with file.open(stop=EDGE) as stream:
            return _edges_match(stream, self.entry)

    def check_unchanged(self, stream: BinaryIO) -> None:
        """Raise if the open file is no longer the one that was checked against its entry. Rewind it."""
        if not (self.checked and self.entry):
            return
        now = stream.info if isinstance(stream, RangeFile) else None
        if type(stream) is io.FileIO:
            now = Info.of_local(os.fstat(stream.fileno()))
        if not ((now == self.info and self.info.version) or _edges_match(stream, self.entry)):
            raise self.changed()
        stream.seek(0)

    def changed(self) -> TFRecordError:
        """Return the error for a file that has changed since the read was planned."""
        return TFRecordError(
            "this file has changed since the read was planned. Read it again.", path=self.url
        )

    def miscounted(self, found: int) -> TFRecordError:
        """Return the error for a file that has `found` records, which is not the expected number."""
        if self.expected_rows is None:
            return self.changed()
        message = (
            f"this shard has {found:,} records, and dataset_info.json says {self.expected_rows:,}. Fetch it "
            "again."
        )
        return CorruptRecordError(message, path=self.url)

    def gone(self) -> TFRecordError:
        """Return the error for a file that was deleted during the read."""
        return MissingFileError("this file has gone since the read began. Read again.", path=self.url)


F = TypeVar("F", bound=File)


def size_of(stream: BinaryIO) -> int:
    """Return the size of a stream, and leave it positioned at its end."""
    stream.seek(0, os.SEEK_END)
    return stream.tell()  # paramiko's `seek` returns nothing.


def _edges_match(stream: BinaryIO, entry: FileEntry) -> bool:
    """Tell whether a stream has the size and the edge checksum that the entry records."""
    return size_of(stream) == entry.bytes and _read_edges_checksum(stream) == entry.edges_crc32c


def _read_edges_checksum(stream: BinaryIO) -> int:
    """Read a file's first and last bytes, and return their checksum."""
    size = size_of(stream)
    stream.seek(0)
    head = stream.read(EDGE)
    stream.seek(max(size - EDGE, 0))
    return edges_checksum(head, stream.read(EDGE + 1))


def requests_at_once(files: Iterable[File]) -> int:
    """Return the number of concurrent requests that the stores of all these files allow."""
    return min(
        (file.store.can.requests_at_once if file.store and not file.handle else 1 for file in files),
        default=1,
    )


def fetched_ahead(files: list[F], *, sparingly: bool = False) -> Iterator[F]:
    """Yield the files in order, with the content of the small remote ones prefetched.

    `sparingly` starts with one file and prefetches more and more, for a read that may stop early.
    """
    small_sizes = [file.size for file in files if file.is_remote and file.size <= _SMALL]
    if len(small_sizes) < 2:
        yield from files
        return
    concurrency = max(min(requests_at_once(files), _PREFETCH_BYTES // (max(small_sizes) + 1)), 1)
    done = 0
    while done < len(files):
        wave = files[done : 4 * done + 1] if sparingly and done < concurrency else files[done:]
        yield from ordered_map(
            lambda file: file.fetched(_SMALL) if file.size <= _SMALL else file, wave, concurrency
        )
        done += len(wave)


def fetched_if_small(files: list[F]) -> list[F]:
    """Return the files with the small remote ones prefetched, unless they would take too much memory."""
    return list(fetched_ahead(files)) if sum(file.size for file in files) <= _PREFETCH_BYTES else files
