"""Where a file's records lie, and the stored form of that. docs/formats.md has the layout."""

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
    """rows.pyx says what marks are. In a compressed file they count inflated bytes."""

    marks: np.ndarray
    blocks: np.ndarray | None = None  # where a compressed file's blocks begin, if it is one of ours
    is_compressed: bool = False
    origin: str | None = None  # the file that it was read from, unless it was just made

    @property
    def rows(self) -> int:
        return int(self.marks[-1, 0])

    @property
    def frame_bytes(self) -> int:
        return int(self.marks[-1, 1])

    def thinned(self, most: int) -> "Index":
        if len(self.marks) <= most + 2:
            return self
        kept = self.marks[: -1 : -(-len(self.marks) // max(most, 1))]
        return dataclasses.replace(self, marks=np.concatenate([kept, self.marks[-1:]]))

    def to_bytes(self, size: int, edges: int, checksum: int) -> bytes:
        """The three numbers tell the file that it is for."""
        blocks = np.zeros(0, np.int64) if self.blocks is None else self.blocks
        counts = len(self.marks), len(blocks), self.is_compressed
        body = _HEAD.pack(_MAGIC, FORMAT_VERSION, size, edges, checksum, *counts)
        body += self.marks.tobytes() + blocks.tobytes()
        return body + crc32c.crc32c(body).to_bytes(4, "little")

    @classmethod
    def from_bytes(cls, content: bytes, url: str) -> tuple["Index", int, int, int]:
        """And those three numbers. Raises ValueError if it is damaged."""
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
    """Marks frames as they go by: one in each KiB, which is 1.6% of their size, up to 16 MiB in all."""

    def __init__(self, shift: int = 10, *, keeps_all: bool = False) -> None:
        """`keeps_all` is for a file with damage, around which no mark may go."""
        self._shift, self._keeps_all = shift, keeps_all
        self._marks = bytearray(16)
        self._end = (0, 0)

    def add(self, bounds: np.ndarray, record: int, offset: int) -> None:
        """Frames that follow one another, the first of which has this number and offset."""
        base = offset - int(bounds[0])
        if (record, offset) != self._end:  # Damage lies between.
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
