"""The index that maps a file's record numbers to offsets. docs/formats.md describes its stored layout."""

import dataclasses
import struct
from collections.abc import Sequence

import crc32c
import numpy as np

from arrow_tfr_errors import check_format_version

from .._wire import rows

SMALL = 1 << 16  # A smaller file has no stored index: reading all of it costs as little.
FORMAT_VERSION = 1
_MAGIC = b"TFRINDEX"
_HEAD = struct.Struct("<8s7q")
_MOST_MARKS = 1 << 20


@dataclasses.dataclass(frozen=True)
class Index:
    """A sparse index of one file's records.

    `marks` are rising (record number, offset) pairs, and the last one is the file's end. In a compressed file
    the offsets count uncompressed bytes. The records between two neighbouring marks are a span.
    """

    marks: np.ndarray
    blocks: np.ndarray | None = None  # where a compressed file's blocks begin, if it is one of ours
    is_compressed: bool = False
    origin: str | None = None  # the URL that it was loaded from; None if it was just built

    @property
    def rows(self) -> int:
        return int(self.marks[-1, 0])

    @property
    def frame_bytes(self) -> int:
        """The uncompressed size of the file."""
        return int(self.marks[-1, 1])

    def thinned(self, most: int) -> "Index":
        """Return an index with only about `most` evenly spaced marks, to save memory."""
        if len(self.marks) <= most + 2:
            return self
        kept = self.marks[: -1 : -(-len(self.marks) // max(most, 1))]
        return dataclasses.replace(self, marks=np.concatenate([kept, self.marks[-1:]]))

    def to_bytes(self, size: int, edges: int, checksum: int) -> bytes:
        """Serialize the index. The data file's size, edge checksum and checksum tie it to that file."""
        blocks = np.zeros(0, np.int64) if self.blocks is None else self.blocks
        counts = len(self.marks), len(blocks), self.is_compressed
        body = _HEAD.pack(_MAGIC, FORMAT_VERSION, size, edges, checksum, *counts)
        body += self.marks.tobytes() + blocks.tobytes()
        return body + crc32c.crc32c(body).to_bytes(4, "little")

    @classmethod
    def from_bytes(cls, content: bytes, url: str) -> tuple["Index", int, int, int]:
        """Parse a stored index, and return it with the `size`, `edges` and `checksum` given to `to_bytes`.

        Raises ValueError if it is damaged.
        """
        if len(content) < _HEAD.size or not content.startswith(_MAGIC):
            raise ValueError("it is not an index")
        _, version, size, edges, checksum, count, blocks, is_compressed = _HEAD.unpack_from(content)
        if crc32c.crc32c(memoryview(content)[:-4]) != int.from_bytes(content[-4:], "little"):
            raise ValueError("it does not match its checksum")
        check_format_version({"format_version": version}, FORMAT_VERSION, "index", url)
        numbers = np.frombuffer(memoryview(content)[_HEAD.size : -4], np.int64)
        marks, starts = numbers[: 2 * count].reshape(-1, 2), numbers[2 * count :]
        if not len(marks) or marks[0].any() or len(starts) != blocks or (np.diff(marks, axis=0) <= 0).any():
            raise ValueError("its offsets do not rise")
        return cls(marks, starts if blocks else None, bool(is_compressed), url), size, edges, checksum


class IndexBuilder:
    """Builds an Index from a file's frames.

    By default there is one mark for each KiB, which takes 1.6% of the frames' size. Whenever the marks exceed
    16 MiB, every second one is dropped.
    """

    def __init__(self, shift: int = 10, *, keeps_all: bool = False) -> None:
        """Set a mark every `1 << shift` bytes.

        `keeps_all` never drops marks. Use it where damage is skipped, since the marks around damage must
        stay.
        """
        self._shift, self._keeps_all = shift, keeps_all
        self._marks = bytearray(16)
        self._end = (0, 0)

    def add(self, bounds: np.ndarray, record: int, offset: int) -> None:
        """Add consecutive frames. `record` and `offset` are the number and file offset of the first."""
        base = offset - int(bounds[0])
        if (record, offset) != self._end:  # Damage was skipped since the previous frames.
            self._marks += np.array([self._end, (record, offset)], np.int64).tobytes()
        self._marks += rows.mark(bounds, record, base, self._shift)
        self._end = record + len(bounds) - 1, base + int(bounds[-1])
        if len(self._marks) > 16 * _MOST_MARKS and not self._keeps_all:
            self._shift += 1
            self._marks = bytearray(np.frombuffer(self._marks, np.int64).reshape(-1, 2)[::2].tobytes())

    def index(self, is_compressed: bool = False, blocks: Sequence[int] = ()) -> Index:
        marks = np.concatenate([np.frombuffer(self._marks, np.int64).reshape(-1, 2), [self._end]])
        marks = marks[np.diff(marks[:, 0], prepend=-1) > 0]
        return Index(marks, np.array(blocks, np.int64) if blocks else None, is_compressed)
