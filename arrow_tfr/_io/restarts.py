"""Restart points, at which inflating can begin in the middle of a gzip or zlib file that another tool wrote.

A point is the start of a deflate block, with the 32 KiB of data before it, which is called its window.
"""

import contextlib
import dataclasses
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib

from arrow_tfr_storage.filesystem import FileStore

from .compression import BLOCK, CODECS, Inflater

_MOST_CANDIDATES = 8192  # The search holds a window in memory for each.
_EXPORT_HEAD = struct.Struct("<7xQQIII")  # indexed_gzip's export format, which its zran.h describes
_EXPORT_POINT = np.dtype([("stored", "<u8"), ("inflated", "<u8"), ("bits", "u1"), ("has_window", "u1")])


@dataclasses.dataclass(frozen=True, eq=False)
class Restarts:
    """The restart points of one file.

    Each row of `points` has a point's offset in the inflated data, its position in the file in bits, and the
    offset of its compressed window in `windows`. The first is the file's start, and the last its end.
    """

    compression: str
    points: np.ndarray
    windows: bytes | tuple[FileStore, str, int]  # or else the file that holds them, and their offset in it

    def before(self, offsets: Any) -> Any:
        """Return the number of the last point at or before each inflated offset."""
        return self.points[:-1, 0].searchsorted(offsets, "right") - 1

    def between(self, start: int, stop: int) -> "Restarts":
        """Return only the points that a read of these inflated offsets needs."""
        return dataclasses.replace(self, points=self.points[self.before(start) : self.before(stop) + 2])

    def stored_offset(self, offset: int) -> int:
        """Estimate the offset in the file up to which it must be read to inflate `offset` bytes."""
        return int(np.interp(offset + (1 << 14), self.points[:, 0], self.points[:, 1] // 8)) + (1 << 12)

    def _window(self, number: int) -> bytes | None:
        """Return a point's window, or None if it has been removed or damaged."""
        start, stop = self.points[number : number + 2, 2].tolist()
        with contextlib.suppress(FileNotFoundError, zlib.error):
            if isinstance(self.windows, bytes):
                return zlib.decompress(self.windows[start:stop])
            store, path, base = self.windows
            return zlib.decompress(store.read(path, base + start, base + stop))
        return None

    def inflater(self, open_at: Callable[[int], BinaryIO], offset: int, step: int) -> Inflater:
        """Return a reader of the inflated data from `offset`.

        `open_at` gives the file from a stored offset.
        """
        number = self.before(offset)
        inflated, bit, _ = self.points[number].tolist()
        if bit and (window := self._window(number)) is not None:
            inflater = Inflater(open_at(bit // 8), self.compression, step, (bit % 8, window))
        else:
            inflated, inflater = 0, Inflater(open_at(0), self.compression, step)
        for done in range(inflated, offset, BLOCK):
            inflater.read(min(BLOCK, offset - done))
        return inflater


def find_restarts(stream: BinaryIO, compression: str, size: int, inflated: int) -> Restarts:
    """Find the last restart point before each multiple of BLOCK in a file of these two sizes.

    If the stream cannot be searched, as when it is damaged, the file's start is the only point.
    """
    points, windows = [(0, 0, 0)], bytearray()
    if inflated > BLOCK:
        import indexed_gzip

        spacing = max(BLOCK // 16, inflated // _MOST_CANDIDATES)
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.suppress(OSError),
            contextlib.ExitStack() as stack,
        ):
            shift = len(CODECS["gzip"].header) - len(CODECS[compression].header)
            if shift:  # The search knows only gzip, so it is given the same blocks in that container.
                stream.seek(len(CODECS[compression].header))
                with open(os.path.join(folder, "copy.gz"), "wb") as copy:
                    copy.write(CODECS["gzip"].header)
                    shutil.copyfileobj(stream, copy)
                    copy.write(bytes(4))
                stream = stack.enter_context(open(copy.name, "rb"))
            with indexed_gzip.IndexedGzipFile(fileobj=stream, spacing=spacing, skip_crc_check=True) as search:
                search.build_full_index()
                search.export_index(path := os.path.join(folder, "points"))
            exported = stack.enter_context(open(path, "rb"))
            *_, window_size, count = _EXPORT_HEAD.unpack(exported.read(_EXPORT_HEAD.size))
            found = np.frombuffer(exported.read(count * _EXPORT_POINT.itemsize), _EXPORT_POINT)
            kept = set(found["inflated"].searchsorted(range(BLOCK, inflated, BLOCK), "right") - 1)
            for number, (stored, offset, bits, has_window) in enumerate(found.tolist()):
                window = exported.read(window_size * has_window)
                if number in kept and offset:
                    points.append((offset, 8 * (stored - shift) - bits, len(windows)))
                    windows += isal_zlib.compress(window)
    return Restarts(
        compression, np.array([*points, (inflated, 8 * size, len(windows))], np.int64), bytes(windows)
    )
