"""Writing frames to a data file, and building its manifest entry, index and statistics along the way."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_storage.threads import thread_pool

from .._wire import framing
from .._wire.encode import BoundColumns
from .compression import BLOCK, Deflater
from .embedding import NO_HEADER, FileHeader
from .entry import EntryBuilder, FileEntry
from .frames import FOOTER, HEADER
from .index import SMALL, IndexBuilder
from .statistics_builder import StatisticsBuilder

Companions = tuple[bytes | None, bytes | None]  # a data file's index and statistics; a small file has neither


@dataclasses.dataclass(frozen=True)
class Block:
    """A run of encoded frames that is ready to be written.

    `bounds` holds the start of each frame in `data`, and then the end of the last. `folder` is their Hive
    folder, and `header` is what a file that holds them should say of itself.
    """

    data: Any
    bounds: np.ndarray
    folder: str = ""
    header: FileHeader = NO_HEADER
    columns: BoundColumns | None = None  # the values that the file's statistics are taken from
    rows: np.ndarray | None = None  # for each frame, its row in `columns`

    @classmethod
    def of_payloads(
        cls, data: Any, starts: Any, ends: Any, folder: str = "", header: FileHeader = NO_HEADER
    ) -> "Block":
        """Put each payload in a frame."""
        frames, bounds = framing.frame(data, starts, ends, pa.allocate_buffer)
        return cls(frames, np.frombuffer(bounds, np.int64), folder, header)

    def replace(self, **changes: Any) -> "Block":
        """Return a copy with some attributes changed."""
        return dataclasses.replace(self, **changes)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def size(self) -> int:
        """The number of bytes that the framed records take."""
        return int(self.bounds[-1] - self.bounds[0])

    def split(self, rows: int) -> tuple["Block", "Block"]:
        """Return a block of the first `rows` frames, and a block of the rest."""
        first, rest = (None, None) if self.rows is None else (self.rows[:rows], self.rows[rows:])
        head = Block(self.data, self.bounds[: rows + 1], self.folder, self.header, self.columns, first)
        tail = Block(self.data, self.bounds[rows:], self.folder, self.header, self.columns, rest)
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
        self._statistics_builder = StatisticsBuilder()
        self._file = file
        self._compression = packing.compression
        self.is_exact = False
        self._embedded = b""  # the schema that the file has so far
        self._deflater = None
        if packing.compression:
            self._deflater = Deflater(packing.compression, packing.level, packing.pool, packing.threads)
            self._emit([self._deflater.header])

    def header_size(self, block: Block) -> int:
        """Return at most how many bytes `write` will add to the block's first record."""
        return len(block.header.schema) + 20 if block.header.schema not in (b"", self._embedded) else 0

    def write(self, block: Block) -> None:
        """Write a block. If its schema is new to the file, that is embedded in its first record."""
        self.is_exact |= block.header.is_exact
        if len(block) and self.header_size(block):
            header = dataclasses.replace(block.header, amends=self.entry_builder.rows > 0)
            record = memoryview(block.data).cast("B")[block.bounds[0] + HEADER : block.bounds[1] - FOOTER]
            record = memoryview(b"".join([record, header.section_for(record)]))
            framed, (first, block) = (
                Block.of_payloads(record, np.array([0]), np.array([len(record)])),
                block.split(1),
            )
            self._append(first.replace(data=framed.data, bounds=framed.bounds))
            self._embedded = header.schema
        self._append(block)

    def _append(self, block: Block) -> None:
        """Write a block, and add it to the file's index, statistics and manifest entry."""
        self._index_builder.add(block.bounds, self.entry_builder.rows, self.entry_builder.frame_bytes)
        self.entry_builder.add_frames(block.bounds)
        self._statistics_builder.add(block.bounds, block.columns, block.rows)
        data = memoryview(block.data).cast("B")[block.bounds[0] : block.bounds[-1]]
        self._emit(self._deflater.feed(data) if self._deflater else [data])

    def finish(self, path: str) -> tuple[FileEntry, Companions]:
        """Write any remaining data, and return the file's entry and its companions."""
        self._emit(self._deflater.finish() if self._deflater else [])
        blocks = self._deflater.starts if self._deflater else ()
        entry = self.entry_builder.entry(path, self._compression, blocks)
        identity = entry.bytes, entry.edges_crc32c, entry.crc32c
        summary, statistics = self._statistics_builder.finish(identity, blocks)
        entry = entry.replace(exact=self.is_exact, statistics=summary)
        if entry.bytes < SMALL:
            return entry, (None, None)
        return entry, (
            self._index_builder.index(bool(self._compression), blocks).to_bytes(*identity),
            statistics,
        )

    def _emit(self, pieces: Iterable[bytes | memoryview]) -> None:
        """Write bytes to the file, and add them to its size and checksum."""
        for piece in pieces:
            self._file.write(piece)
            self.entry_builder.add_bytes(piece)


def write_blocks(
    file: Any, name: str, blocks: Iterable[Block], packing: CompressionSettings, *, is_alone: bool = False
) -> tuple[FileEntry, Companions]:
    """Write one whole file, and return its entry and its companions.

    `is_alone` says that the file is not part of a shard set or dataset. If it is uncompressed, its entry then
    records `lead`.
    """
    writer = FileWriter(file, packing)
    for block in blocks:
        writer.write(block)
    entry, companions = writer.finish(name)
    if is_alone and not entry.compression:
        entry = entry.replace(lead=writer.entry_builder.lead)
    return entry, companions
