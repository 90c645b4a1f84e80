"""The index that maps a file's record numbers to offsets. docs/formats.md describes its stored layout."""

import dataclasses
import itertools
import struct
from collections.abc import Sequence

import crc32c
import numpy as np

from arrow_tfr_errors import check_format_version
from arrow_tfr_storage.filesystem import FileStore

from .._wire import rows
from .compression import CODECS
from .restarts import Restarts

SMALL = 1 << 16  # A smaller file has no stored index: reading all of it costs as little.
FORMAT_VERSION = 2  # An index with neither restart points nor types is written as version 1.
_MAGIC = b"TFRINDEX"
_HEAD = struct.Struct("<8s7q")
_MORE_HEAD = struct.Struct("<3q")  # in version 2: the codec's number, and the sizes of the points and types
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
    restarts: Restarts | None = None  # for a compressed file whose `blocks` are not known
    types: bytes = b""  # what its records show of their types, as `Observations.to_bytes` gives it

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
        """Serialize an index that was just built. The arguments tie it to its data file."""
        blocks = np.zeros(0, np.int64) if self.blocks is None else self.blocks
        counts, restarts = (len(self.marks), len(blocks), self.is_compressed), self.restarts
        points, windows = (restarts.points.tobytes(), restarts.windows) if restarts else (b"", b"")
        assert isinstance(windows, bytes)
        body = _HEAD.pack(_MAGIC, 2 if points or self.types else 1, size, edges, checksum, *counts)
        if points or self.types:
            codec = list(CODECS).index(restarts.compression) if restarts else 0
            body += _MORE_HEAD.pack(codec, len(points), len(self.types))
        body += self.marks.tobytes() + blocks.tobytes() + points + self.types
        return body + crc32c.crc32c(body).to_bytes(4, "little") + windows

    @classmethod
    def load(cls, store: FileStore, path: str, *, may_have_windows: bool) -> tuple["Index", int, int, int]:
        """Load a stored index, and return it with the `size`, `edges` and `checksum` given to `to_bytes`.

        The windows of restart points stay in the file. Raises ValueError if it is damaged.
        """
        content = store.read(path, 0, 1 << 14) if may_have_windows else store.read(path)
        if len(content) < _HEAD.size + 20 or not content.startswith(_MAGIC):
            raise ValueError("it is not an index")
        _, version, size, edges, checksum, count, blocks, is_compressed = _HEAD.unpack_from(content)
        codec, *more = _MORE_HEAD.unpack_from(content.ljust(99), _HEAD.size) if version == 2 else (0, 0, 0)
        head = _HEAD.size + _MORE_HEAD.size * (version == 2)
        *bounds, end = itertools.accumulate([head, 16 * count, 8 * blocks, *more])
        if len(content) < end + 4 < 1 << 30:
            content += store.read(path, len(content), end + 4)
        is_intact = crc32c.crc32c(memoryview(content)[:end]).to_bytes(4, "little") == content[end : end + 4]
        if not (is_intact or FORMAT_VERSION < version < 100):  # A newer version may have another layout.
            raise ValueError("it does not match its checksum")
        check_format_version({"format_version": version}, FORMAT_VERSION, "index", store.url(path))
        marks, starts, points = (
            np.frombuffer(memoryview(content)[a:b], np.int64) for a, b in itertools.pairwise(bounds)
        )
        marks = marks.reshape(-1, 2)
        if not len(marks) or marks[0].any() or (np.diff(marks, axis=0) <= 0).any():
            raise ValueError("its offsets do not rise")
        restarts = (
            Restarts(list(CODECS)[codec % 2], points.reshape(-1, 3), (store, path, end + 4))
            if len(points)
            else None
        )
        index = cls(
            marks,
            starts if blocks else None,
            bool(is_compressed),
            store.url(path),
            restarts,
            content[bounds[-1] : end],
        )
        return index, size, edges, checksum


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
        """Return the index of the records that were added."""
        marks = np.concatenate([np.frombuffer(self._marks, np.int64).reshape(-1, 2), [self._end]])
        marks = marks[np.diff(marks[:, 0], prepend=-1) > 0]
        return Index(marks, np.array(blocks, np.int64) if blocks else None, is_compressed)
