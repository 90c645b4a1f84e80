"""Writing one data file, which gets its name only when it is complete."""

import contextlib
import dataclasses
import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import crc32c
import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

from arrow_tfr_registry.filesystem import is_local, temporary_beside

from .compression import Deflater
from .manifest import EDGE, Entry, edges_checksum

_MAX_OFFSETS = 32


@dataclasses.dataclass(frozen=True)
class Block:
    """Whole frames: those between the `bounds` in `data`. `folder` is their Hive folder."""

    data: Any
    bounds: np.ndarray
    folder: str = ""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def size(self) -> int:
        return int(self.bounds[-1] - self.bounds[0])

    def split(self, rows: int) -> tuple["Block", "Block"]:
        return Block(self.data, self.bounds[: rows + 1], self.folder), Block(
            self.data, self.bounds[rows:], self.folder
        )


@dataclasses.dataclass(frozen=True)
class Packing:
    """How files are compressed, and on which threads."""

    compression: str | None
    level: int | None
    pool: Executor
    threads: int


class Draft:
    """A file that is invisible until `publish`. fsspec's own `open` publishes even after an error."""

    def __init__(self, fs: AbstractFileSystem, path: str) -> None:
        self._fs = fs
        self._path = os.path.realpath(path) if is_local(fs) else path
        if is_local(fs):
            os.makedirs(posixpath.dirname(self._path), exist_ok=True)
            self._temporary = temporary_beside(self._path)
            self.file: Any = open(self._temporary, "xb")  # noqa: SIM115 - closed by publish or discard
        elif isinstance(fs, MemoryFileSystem):  # It publishes a file on opening, whatever it is told.
            self.file = MemoryFile(fs, path)
        else:
            self.file = fs.open(path, "wb", autocommit=False)

    def publish(self) -> None:
        self.file.close()
        if is_local(self._fs):
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(self._path, self._temporary)
            os.replace(self._temporary, self._path)
        else:
            self.file.commit()

    def discard(self) -> None:
        with contextlib.suppress(Exception):  # Whatever went wrong first is the error to show.
            self.file.close()
        with contextlib.suppress(Exception):
            os.unlink(self._temporary) if is_local(self._fs) else self.file.discard()


@contextlib.contextmanager
def replacing(fs: AbstractFileSystem, path: str) -> Iterator[Any]:
    """A file to write, which takes the place of `path` in one step if no error is raised."""
    draft = Draft(fs, path)
    try:
        yield draft.file
        draft.publish()
    except BaseException:
        draft.discard()
        raise


def put(fs: AbstractFileSystem, path: str, content: bytes) -> None:
    with replacing(fs, path) as file:
        file.write(content)


def remove(fs: AbstractFileSystem, paths: Iterable[str]) -> None:
    """By their literal names: `fs.rm` would take them as globs."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            fs.rm_file(path)


def move(fs: AbstractFileSystem, source: str, target: str) -> None:
    if is_local(fs):
        os.replace(source, target)
    else:
        fs.cp_file(source, target)
        fs.rm_file(source)


class Tally:
    """What a manifest says of a file, gathered as its bytes go by."""

    def __init__(self) -> None:
        self.rows = self.frame_bytes = self._bytes = self._crc = 0
        self._head = self._tail = b""
        self._offsets: dict[
            int, tuple[int, int]
        ] = {}  # the first record at or after each multiple of the stride
        self._stride = 1 << 16

    def add_frames(self, bounds: np.ndarray) -> None:
        bounds = bounds - bounds[0] + self.frame_bytes
        while bounds[-1] > self._stride * _MAX_OFFSETS:
            self._stride *= 2
            self._offsets = {mark: at for mark, at in self._offsets.items() if mark % self._stride == 0}
        for mark in range(
            (self.frame_bytes // self._stride + 1) * self._stride, bounds[-1] + 1, self._stride
        ):
            index = int(np.searchsorted(bounds, mark))
            self._offsets[mark] = self.rows + index, int(bounds[index])
        self.rows += len(bounds) - 1
        self.frame_bytes = int(bounds[-1])

    def add_bytes(self, data: Any) -> None:
        self._crc = crc32c.crc32c(data, self._crc)
        self._bytes += len(data)
        self._head += bytes(data[: EDGE - len(self._head)])
        self._tail = (self._tail + bytes(data[-EDGE:]))[-EDGE:]

    def entry(self, path: str, compression: str | None) -> Entry:
        offsets = (
            () if compression else tuple(sorted({at for at in self._offsets.values() if at[0] < self.rows}))
        )
        return Entry(
            path,
            self.rows,
            self._bytes,
            self._crc,
            edges_checksum(self._head, self._tail),
            compression,
            offsets,
        )


class FileWriter:
    """Frames into an open file, compressed and tallied."""

    def __init__(self, file: Any, packing: Packing) -> None:
        self.tally = Tally()
        self._file = file
        self._compression = packing.compression
        self._deflater = None
        if packing.compression:
            self._deflater = Deflater(packing.compression, packing.level, packing.pool, packing.threads)
            self._emit([self._deflater.header])

    def write(self, block: Block) -> None:
        self.tally.add_frames(block.bounds)
        data = memoryview(block.data).cast("B")[block.bounds[0] : block.bounds[-1]]
        self._emit(self._deflater.feed(data) if self._deflater else [data])

    def finish(self, path: str) -> Entry:
        self._emit(self._deflater.finish() if self._deflater else [])
        return self.tally.entry(path, self._compression)

    def _emit(self, pieces: Iterable[Any]) -> None:
        for piece in pieces:
            self._file.write(piece)
            self.tally.add_bytes(piece)


def write_file(
    fs: AbstractFileSystem, path: str, name: str, blocks: Iterable[Block], packing: Packing
) -> tuple[Draft, Entry]:
    """All of `blocks` as a draft of `path`, closed but not published, and its entry under `name`."""
    draft = Draft(fs, path)
    try:
        writer = FileWriter(draft.file, packing)
        for block in blocks:
            writer.write(block)
        entry = writer.finish(name)
        draft.file.close()
    except BaseException:
        draft.discard()
        raise
    return draft, entry
