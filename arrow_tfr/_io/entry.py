"""A data file's entry in a manifest, and how it is computed while the file is written or read."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import crc32c
import msgspec
import numpy as np

from .compression import BLOCK

EDGE = 4096  # the number of bytes at each end of a file that `edges_checksum` covers
_MAX_OFFSETS = 32


Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class FileEntry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a manifest says of one data file. docs/formats.md describes each key."""

    path: str
    rows: Count
    bytes: Count
    crc32c: Count
    edges_crc32c: Count
    compression: str | None
    offsets: tuple[tuple[Count, Count], ...] = ()  # (record number, uncompressed byte offset) pairs
    blocks: tuple[Count, ...] = ()  # for each offset, where the compressed block that holds it begins
    stamp: str | None = None  # the store's ETag or checksum for this version of the file
    place: Count = 0  # its position in the dataset's order
    inflated: Count = 0  # the uncompressed size, if the file is compressed

    lead: tuple[Count, Count] | None = None  # the size and CRC-32C of its first frame, or of EDGE bytes of it
    matches_folders: bool | None = None  # whether its records agree with its Hive folders, if it was adopted
    exact: bool = False  # whether it has doubles or decimals, and they were written without rounding
    written: Count = 0  # the version that wrote its rows, if they were not copied from other files
    statistics: str | None = None  # those of some of its columns, in base64

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some attributes changed."""
        return msgspec.structs.replace(self, **changes)


def edges_checksum(head: bytes, tail: bytes) -> int:
    """Return the CRC-32C of a file's first and last EDGE bytes, a cheap way to detect a replaced file."""
    return crc32c.crc32c(head + tail)


class EntryBuilder:
    """Accumulates the counts, checksums and offsets of a FileEntry from a file's frames and stored bytes."""

    def __init__(self) -> None:
        self.rows = self.frame_bytes = self.bytes = self._crc = self._first_frame = 0
        self._head = self._tail = b""
        # For each multiple of the stride, the (number, offset) of the first record at or after it.
        self._marks: dict[int, tuple[int, int]] = {}
        self._stride = 1 << 16

    def add_frames(self, bounds: np.ndarray) -> None:
        """Count the next frames. `bounds` holds the start of each, and then the end of the last."""
        base = self.frame_bytes - int(bounds[0])  # It turns a bound into an offset in the file.
        end = base + int(bounds[-1])
        if not self.rows and len(bounds) > 1:
            self._first_frame = base + int(bounds[1])
        while end > self._stride * _MAX_OFFSETS:
            self._stride *= 2
            self._marks = {mark: at for mark, at in self._marks.items() if mark % self._stride == 0}
        first = (self.frame_bytes // self._stride + 1) * self._stride
        for mark in range(first, end + 1, self._stride):
            index = int(bounds.searchsorted(mark - base))
            self._marks[mark] = self.rows + index, base + int(bounds[index])
        self.rows += len(bounds) - 1
        self.frame_bytes = end

    def add_bytes(self, data: bytes | memoryview) -> None:
        """Add the next stored bytes, after any compression, to the size and the checksums."""
        self._crc = crc32c.crc32c(data, self._crc)
        self.bytes += len(data)
        self._head += bytes(data[: EDGE - len(self._head)])
        self._tail = (self._tail + bytes(data[-EDGE:]))[-EDGE:]

    @property
    def lead(self) -> tuple[int, int]:
        """The size and CRC-32C of the first frame, or of its first EDGE bytes.

        They distinguish a truncated uncompressed file from one that another program has replaced.
        """
        start = self._head[: self._first_frame]
        return len(start), crc32c.crc32c(start)

    def entry(self, path: str, compression: str | None, block_starts: Sequence[int] = ()) -> FileEntry:
        """Return the finished entry.

        `block_starts` are the block offsets of a compressed file that we wrote. Any other compressed file can
        be read only from its start, so its entry gets no offsets.
        """
        marks = [at for mark, at in self._marks.items() if not compression or mark % BLOCK == 0]
        offsets = sorted({at for at in marks if at[0] < self.rows}) if block_starts or not compression else []
        blocks = [block_starts[offset // BLOCK] for _, offset in offsets if compression]
        edges = edges_checksum(self._head, self._tail)
        entry = FileEntry(path, self.rows, self.bytes, self._crc, edges, compression, (*offsets,), (*blocks,))
        return entry.replace(inflated=self.frame_bytes) if compression else entry
