"""One task's share of a write: blocks into part files, by Hive folder and within the size limits."""

import dataclasses
import secrets
from collections.abc import Iterable

import numpy as np
from fsspec import AbstractFileSystem

from .compression import SUFFIXES
from .manifest import Entry
from .sink import Block, Draft, FileWriter, Packing, remove

_MAX_OPEN = 64
_MAX_HELD = 128 << 20  # Rows for Hive folders wait, so that mixed ones do not end up in many tiny files.


@dataclasses.dataclass(frozen=True)
class PartWriter:
    """Small, and all that a task needs to know of its write."""

    fs: AbstractFileSystem
    root: str
    write_id: str
    generation: int  # in names, so that they sort in the order of their commits
    marker: str | None  # exists for as long as the write is wanted
    max_rows: int | None = None
    max_bytes: int | None = None

    def name(self, task: int, count: int, compression: str | None) -> str:
        """Never the same twice, so that no retry of a task can replace a file that is being committed."""
        unique = f"{self.write_id}{secrets.token_hex(3)}"
        return f"part-{self.generation:04d}-{task:05d}-{count:05d}-{unique}.tfrecord{SUFFIXES[compression]}"

    def write(self, blocks: Iterable[Block], task: int, packing: Packing) -> list[Entry]:
        files = _OpenFiles(self, task, packing)
        try:
            for block in blocks:
                files.add(block)
            files.finish()
            if self.marker and not self.fs.exists(self.marker):
                files.discard()  # The write was committed or given up while this ran. Its commit knows which.
        except BaseException:
            files.discard()
            raise
        return sorted(files.entries, key=lambda entry: entry.path)


class _OpenFiles:
    def __init__(self, parts: PartWriter, task: int, packing: Packing) -> None:
        self.entries: list[Entry] = []
        self._parts = parts
        self._packing = packing
        self._task = task
        self._count = 0
        self._open: dict[str, tuple[str, Draft, FileWriter]] = {}
        self._held: dict[str, list[Block]] = {}
        self._held_bytes = 0

    def add(self, block: Block) -> None:
        if not block.folder:
            self._write(block)
            return
        self._held.setdefault(block.folder, []).append(block)
        self._held_bytes += block.size + 500
        if self._held_bytes > _MAX_HELD:
            self._flush()

    def finish(self) -> None:
        self._flush()
        for folder in list(self._open):
            self._close(folder)

    def discard(self) -> None:
        for _, draft, _ in self._open.values():
            draft.discard()
        remove(self._parts.fs, (f"{self._parts.root}/{entry.path}" for entry in self.entries))

    def _flush(self) -> None:
        for folder in sorted(self._held, key=lambda folder: folder not in self._open):
            for block in self._held.pop(folder):
                self._write(block)
        self._held_bytes = 0

    def _write(self, block: Block) -> None:
        while len(block):
            writer = self._writer(block.folder)
            rows = len(block)
            if self._parts.max_rows:
                rows = min(rows, self._parts.max_rows - writer.tally.rows)
            if self._parts.max_bytes:
                limit = block.bounds[0] + self._parts.max_bytes - writer.tally.frame_bytes
                fitting = int(np.searchsorted(block.bounds, limit, side="right")) - 1
                rows = min(rows, max(fitting, 0 if writer.tally.rows else 1))
            head, block = block.split(rows)
            writer.write(head)
            if len(block):
                self._close(block.folder)

    def _writer(self, folder: str) -> FileWriter:
        if folder not in self._open:
            if len(self._open) >= _MAX_OPEN:
                self._close(next(reversed(self._open)))  # The others keep growing at the next flush.
            name = folder + self._parts.name(self._task, self._count, self._packing.compression)
            self._count += 1
            draft = Draft(self._parts.fs, f"{self._parts.root}/{name}")
            self._open[folder] = name, draft, FileWriter(draft.file, self._packing)
        return self._open[folder][2]

    def _close(self, folder: str) -> None:
        name, draft, writer = self._open[folder]
        self.entries.append(writer.finish(name))
        draft.publish()
        del self._open[folder]
