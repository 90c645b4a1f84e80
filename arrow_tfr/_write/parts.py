"""One task's share of a write: blocks into part files, by Hive folder and within the size limits."""

import collections
import contextlib
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

import numpy as np

from arrow_tfr_errors import StorageError, UnknownOutcomeError
from arrow_tfr_storage.filesystem import FileStore, join
from arrow_tfr_storage.threads import thread_pool

from .._dataset.names import writer_of
from .._io.compression import suffix_of
from .._io.entry import FileEntry
from .._io.upload import Upload
from .._io.writer import Block, CompressionSettings, FileWriter
from .options import WriteOptions

Namer = Callable[[str], str]
_MAX_OPEN = 64
_MAX_HELD = 128 << 20  # Rows for Hive folders wait, so that mixed ones do not end up in many tiny files.
_MAX_SENDING = 64 << 20


class LostUploadError(StorageError):
    """The write has failed, and a file of it that is no part of the data may still appear."""


class NewFiles:
    """Files with fresh names under one folder. Each is sent while the next is being made."""

    def __init__(
        self, store: FileStore, root: str, submit: Callable[..., Future[None]], name_index: Namer | None
    ) -> None:
        self.entries: list[FileEntry] = []
        self._name_index = name_index
        self._closed: list[str] = []
        self._store, self._root, self._submit = store, root, submit
        self._open: dict[str, Upload] = {}
        self._sending: collections.deque[tuple[Future[None], Upload]] = collections.deque()

    @classmethod
    @contextlib.contextmanager
    def under(cls, store: FileStore, root: str, name_index: Namer | None = None) -> Iterator["NewFiles"]:
        """When the block ends they all exist or, after an error, none does.

        With no namer, no index is kept.
        """
        with thread_pool(store.can.requests_at_once) as pool:
            files = cls(store, root, pool.submit, name_index)
            try:
                yield files
                while files._sending:
                    files._wait_for_oldest()
            except BaseException as error:
                lost = files._discard() or (error if isinstance(error, UnknownOutcomeError) else None)
                if lost and isinstance(error, Exception):
                    message = f"a file could not be sent ({lost.__cause__!r}), so nothing was committed."
                    raise LostUploadError(message) from error
                raise

    def open(self, name: str) -> Upload:
        self._open[name] = Upload(self._store, join(self._root, name), owner=writer_of(name))
        return self._open[name]

    def close(self, entry: FileEntry, index: bytes | None) -> None:
        self.entries.append(entry)
        self._send(entry.path)
        if index and self._name_index:
            self.open(name := self._name_index(entry.path)).write(index)
            self._send(name)

    def _send(self, name: str) -> None:
        self._closed.append(name)
        upload, at_once = self._open[name], self._store.can.requests_at_once
        if at_once == 1:
            upload.publish()
        else:
            self._sending.append((self._submit(upload.publish), upload))
        del self._open[name]
        while (
            len(self._sending) > at_once
            or sum(sent.tell() for _, sent in list(self._sending)[1:]) > _MAX_SENDING
        ):
            self._wait_for_oldest()

    def _wait_for_oldest(self) -> None:
        self._sending[0][0].result()
        self._sending.popleft()

    def _discard(self) -> BaseException | None:
        """Returns an error that leaves a file's fate unknown, if there is one."""
        errors = [None if future.cancel() else future.exception() for future, _ in self._sending]
        for upload in (*self._open.values(), *(upload for _, upload in self._sending)):
            upload.discard()
        with contextlib.suppress(Exception):  # Whatever went wrong first is the error to show.
            self._store.remove(join(self._root, name) for name in self._closed)
        return next((error for error in errors if isinstance(error, UnknownOutcomeError)), None)


def part_name(prefix: str, count: int, write_id: str, compression: str | None) -> str:
    """Never the same twice, so that no retry of a task can replace a file that is being committed."""
    return f"{prefix}-{count:05d}-{write_id}{secrets.token_hex(3)}.tfrecord{suffix_of(compression)}"


class PartWriter:
    """`prefix` and the count of files begin each name, so that names sort in the order of the rows."""

    def __init__(
        self, files: NewFiles, prefix: str, write_id: str, packing: CompressionSettings, options: WriteOptions
    ) -> None:
        self._files, self._prefix, self._write_id, self._packing = files, prefix, write_id, packing
        self._max_rows, self._max_bytes = options.max_rows_per_file, options.max_bytes_per_file
        self._count = 0
        self._open: dict[str, tuple[str, FileWriter]] = {}

    def write(self, blocks: Iterable[Block] | None) -> None:
        """Write the blocks, and close every file. None writes one file with no rows."""
        held: dict[str, list[Block]] = {}
        size = 0
        if blocks is None:
            self._writer("")
        for block in blocks or ():
            if not block.folder:
                self._write(block)
                continue
            held.setdefault(block.folder, []).append(block)
            size += block.size + 500
            if size > _MAX_HELD:
                self._flush(held)
                size = 0
        self._flush(held)
        for folder in list(self._open):
            self._close(folder)

    def _flush(self, held: dict[str, list[Block]]) -> None:
        for folder in sorted(held, key=lambda folder: folder not in self._open):
            for block in held.pop(folder):
                self._write(block)

    def _write(self, block: Block) -> None:
        while len(block):
            writer = self._writer(block.folder)
            rows = len(block)
            if self._max_rows:
                rows = min(rows, self._max_rows - writer.entry_builder.rows)
            if self._max_bytes:
                limit = block.bounds[0] + self._max_bytes - writer.entry_builder.frame_bytes
                fitting = int(np.searchsorted(block.bounds, limit, side="right")) - 1
                rows = min(rows, max(fitting, 0 if writer.entry_builder.rows else 1))
            head, block = block.split(rows)
            writer.write(head)
            if len(block):
                self._close(block.folder)

    def _writer(self, folder: str) -> FileWriter:
        if folder not in self._open:
            if len(self._open) >= _MAX_OPEN:
                self._close(next(reversed(self._open)))  # The others keep growing at the next flush.
            name = folder + part_name(self._prefix, self._count, self._write_id, self._packing.compression)
            self._count += 1
            self._open[folder] = name, FileWriter(self._files.open(name), self._packing)
        return self._open[folder][1]

    def _close(self, folder: str) -> None:
        name, writer = self._open.pop(folder)
        self._files.close(*writer.finish(name))
