"""Frames into a data file."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from arrow_tfr_registry.parallel import thread_pool

from .compression import Deflater
from .entry import Entry, Tally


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

    @classmethod
    @contextlib.contextmanager
    def of(cls, compression: str | None, level: int | None, threads: int) -> Iterator["Packing"]:
        with thread_pool(threads) as pool:
            yield cls(compression, level, pool, threads)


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
        return self.tally.entry(path, self._compression, self._deflater.starts if self._deflater else ())

    def _emit(self, pieces: Iterable[Any]) -> None:
        for piece in pieces:
            self._file.write(piece)
            self.tally.add_bytes(piece)


def write_blocks(file: Any, name: str, blocks: Iterable[Block], packing: Packing) -> Entry:
    writer = FileWriter(file, packing)
    for block in blocks:
        writer.write(block)
    return writer.finish(name)
