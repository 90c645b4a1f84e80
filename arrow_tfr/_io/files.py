"""One file as a listing found it, and opening that version of it."""

import dataclasses
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, Self, TypeVar, cast

from arrow_tfr_errors import CorruptRecordError, MissingFileError, TFRecordError
from arrow_tfr_storage.filesystem import FileStore
from arrow_tfr_storage.listing import Info
from arrow_tfr_storage.threads import ordered_map

from .entry import EDGE, FileEntry, edges_checksum
from .handles import Handle, View
from .remote import RangeFile, fetch_range, fetch_start, open_remote
from .subset import RecordSubset

_SMALL = 8 << 20  # A remote file up to this size is fetched ahead, whole.
_AHEAD = 64 << 20


@dataclasses.dataclass(frozen=True, slots=True)
class File:
    store: FileStore | None  # None for an open file that has no path
    path: str
    info: Info
    partition: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    entry: FileEntry | None = None
    checked: bool = False  # It was held against its manifest, and has an entry only if it passed.
    handle: Handle | None = None
    start: bytes | None = None  # its first bytes or all of them, if they were fetched ahead
    chosen: RecordSubset | None = None  # if the source has only some of its records
    expected_rows: int | None = None  # how many records another tool's metadata says that it has
    may_be_short: bool = False  # That metadata's sizes show that this file or a sibling has fewer.

    @property
    def total(self) -> int | None:
        """How many records it has, if that is known."""
        return self.entry.rows if self.entry else self.expected_rows

    @property
    def count(self) -> int | None:
        """How many of them the source has."""
        return self.chosen.count if self.chosen else self.total

    @property
    def size(self) -> int:
        return self.info.size

    @property
    def url(self) -> str:
        """For messages."""
        return self.path if self.store is None else self.store.url(self.path)

    @property
    def location(self) -> str:
        """For opening it."""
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
        """Of a local file, as it was listed. The caller closes it."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            pass
        else:
            status = os.fstat(descriptor)
            if (status.st_size, (status.st_mtime_ns, status.st_ino)) == self.info[:2]:
                return descriptor
            os.close(descriptor)
        with self.open() as stream:
            if not (self.entry and _has_edges(stream, self.entry)):
                raise self.changed()
            return os.dup(stream.fileno())

    def read(self, start: int, stop: int) -> bytes:
        """A range of it as it was listed, in one request."""
        if self.is_local:
            with open(self.descriptor(), "rb") as stream:
                stream.seek(start)
                return stream.read(stop - start)
        if (
            self.store
            and self.is_remote
            and (content := fetch_range(self.store, self.path, self.info, start, stop))
        ):
            return content
        with self.open(stop) as opened:
            self.check_unchanged(opened)
            if not self.entry and self.store and self.is_remote and self.store.info(self.path) != self.info:
                raise self.changed()
            opened.seek(start)
            return opened.read(stop - start)

    def edges(self) -> int:
        if self.entry:
            return self.entry.edges_crc32c
        with self.open(stop=EDGE) as stream:
            return _edges(stream)

    def open(self, stop: int | None = None) -> BinaryIO:
        """`stop` is about where the reading will end."""
        if self.store is None or self.handle is not None:
            return cast(BinaryIO, View(cast(Handle, self.handle)))
        try:
            if self.store.is_local:
                return open(self.path, "rb", buffering=0)
            return open_remote(self.store, self.path, self.info, self.start, stop, self._other_place)
        except FileNotFoundError:
            if moved := self.moved():
                return moved.open(stop)
            raise self.gone() from None

    def moved(self) -> "File | None":
        """The same file, where a commit that replaced it has put it."""
        return None

    def _other_place(self) -> tuple[str, Info] | None:
        return (moved.path, moved.info) if (moved := self.moved()) else None

    def fetched(self, size: int) -> Self:
        """With its first `size` bytes at hand. A failure is left for the read to meet in its turn."""
        if self.store is None or not self.is_remote:
            return self
        try:
            return dataclasses.replace(self, start=fetch_start(self.store, self.path, self.info, size))
        except (OSError, TFRecordError):
            return self

    def without_content(self) -> Self:
        return self if self.start is None else dataclasses.replace(self, start=None)

    @property
    def bears_stamp(self) -> bool:
        """Whether the listing alone shows that it is the file of its entry."""
        entry = self.entry
        return bool(entry and entry.stamp and (entry.stamp, entry.bytes) == (self.info.version, self.size))

    def matches_entry(self) -> bool:
        if self.entry is None or (self.info.is_sized and self.size != self.entry.bytes):
            return False
        if self.bears_stamp:
            return True
        with self.open(stop=EDGE) as stream:
            return _has_edges(stream, self.entry)

    def check_unchanged(self, stream: BinaryIO) -> None:
        """Raise if the open file is no longer the one that was checked against its entry. Rewind it."""
        if not (self.checked and self.entry):
            return
        now = stream.info if isinstance(stream, RangeFile) else None
        if type(stream) is io.FileIO:
            now = Info.of_local(os.fstat(stream.fileno()))
        if not ((now == self.info and self.info.version) or _has_edges(stream, self.entry)):
            raise self.changed()
        stream.seek(0)

    def changed(self) -> TFRecordError:
        return TFRecordError(
            "this file has changed since the read was planned. Read it again.", path=self.url
        )

    def miscounted(self, found: int) -> TFRecordError:
        if self.expected_rows is None:
            return self.changed()
        message = (
            f"this shard has {found:,} records, and dataset_info.json says {self.expected_rows:,}. Fetch it "
            "again."
        )
        return CorruptRecordError(message, path=self.url)

    def gone(self) -> TFRecordError:
        return MissingFileError("this file has gone since the read began. Read again.", path=self.url)


F = TypeVar("F", bound=File)


def size_of(stream: BinaryIO) -> int:
    stream.seek(0, os.SEEK_END)
    return stream.tell()  # paramiko's `seek` returns nothing.


def _has_edges(stream: BinaryIO, entry: FileEntry) -> bool:
    return size_of(stream) == entry.bytes and _edges(stream) == entry.edges_crc32c


def _edges(stream: BinaryIO) -> int:
    size = size_of(stream)
    stream.seek(0)
    head = stream.read(EDGE)
    stream.seek(max(size - EDGE, 0))
    return edges_checksum(head, stream.read(EDGE + 1))


def requests_at_once(files: Iterable[File]) -> int:
    """What all of their stores allow."""
    return min(
        (file.store.can.requests_at_once if file.store and not file.handle else 1 for file in files),
        default=1,
    )


def fetched_ahead(files: list[F], *, sparingly: bool = False) -> Iterator[F]:
    """The files, with the small remote ones already in memory.

    `sparingly` is for a read that may end soon.
    """
    small = [file.size for file in files if file.is_remote and file.size <= _SMALL]
    if len(small) < 2:
        yield from files
        return
    most = max(min(requests_at_once(files), _AHEAD // (max(small) + 1)), 1)
    done = 0
    while done < len(files):
        wave = files[done : 4 * done + 1] if sparingly and done < most else files[done:]
        yield from ordered_map(lambda file: file.fetched(_SMALL) if file.size <= _SMALL else file, wave, most)
        done += len(wave)
