"""Writing frames to a data file, and building its manifest entry and index along the way."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from arrow_tfr_storage.threads import thread_pool

from .compression import BLOCK, Deflater
from .entry import EntryBuilder, FileEntry
from .index import SMALL, IndexBuilder


@dataclasses.dataclass(frozen=True)
class Block:
    """A run of encoded frames that is ready to be written.

    `bounds` holds the start of each frame in `data`, and then the end of the last. `folder` is their Hive
    folder.
    """

    data: Any
    bounds: np.ndarray
    folder: str = ""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def size(self) -> int:
        return int(self.bounds[-1] - self.bounds[0])

    def split(self, rows: int) -> tuple["Block", "Block"]:
        """Return a block of the first `rows` frames, and a block of the rest."""
        head = Block(self.data, self.bounds[: rows + 1], self.folder)
        tail = Block(self.data, self.bounds[rows:], self.folder)
        return head, tail


@dataclasses.dataclass(frozen=True)
class CompressionSettings:
    """How files are compressed, and on which threads."""

    compression: str | None
    level: int | None
    pool: Executor
    threads: int

    @classmethod
    @contextlib.contextmanager
    def of(cls, compression: str | None, level: int | None, threads: int) -> Iterator["CompressionSettings"]:
        """Provide settings with a new thread pool, which lasts until the `with` block ends."""
        with thread_pool(threads) as pool:
            yield cls(compression, level, pool, threads)


class FileWriter:
    """Writes frames to an open file, compressing them if asked, and builds the file's entry and index."""

    def __init__(self, file: Any, packing: CompressionSettings) -> None:
        self.entry_builder = EntryBuilder()
        self._index_builder = IndexBuilder(BLOCK.bit_length() - 1) if packing.compression else IndexBuilder()
        self._file = file
        self._compression = packing.compression
        self._deflater = None
        if packing.compression:
            self._deflater = Deflater(packing.compression, packing.level, packing.pool, packing.threads)
            self._emit([self._deflater.header])

    def write(self, block: Block) -> None:
        self._index_builder.add(block.bounds, self.entry_builder.rows, self.entry_builder.frame_bytes)
        self.entry_builder.add_frames(block.bounds)
        data = memoryview(block.data).cast("B")[block.bounds[0] : block.bounds[-1]]
        self._emit(self._deflater.feed(data) if self._deflater else [data])

    def finish(self, path: str) -> tuple[FileEntry, bytes | None]:
        """Write any remaining data, and return the file's entry and its index. A small file has no index."""
        self._emit(self._deflater.finish() if self._deflater else [])
        blocks = self._deflater.starts if self._deflater else ()
        entry = self.entry_builder.entry(path, self._compression, blocks)
        if entry.bytes < SMALL:
            return entry, None
        index = self._index_builder.index(bool(self._compression), blocks)
        return entry, index.to_bytes(entry.bytes, entry.edges_crc32c, entry.crc32c)

    def _emit(self, pieces: Iterable[bytes | memoryview]) -> None:
        for piece in pieces:
            self._file.write(piece)
            self.entry_builder.add_bytes(piece)


def write_blocks(
    file: Any, name: str, blocks: Iterable[Block], packing: CompressionSettings, *, is_alone: bool = False
) -> tuple[FileEntry, bytes | None]:
    """Write one whole file, and return its entry and its index.

    `is_alone` says that the file is not part of a shard set or dataset. If it is uncompressed, its entry then
    records `lead`.
    """
    writer = FileWriter(file, packing)
    for block in blocks:
        writer.write(block)
    entry, index = writer.finish(name)
    if is_alone and not entry.compression:
        entry = entry.replace(lead=writer.entry_builder.lead)
    return entry, index
