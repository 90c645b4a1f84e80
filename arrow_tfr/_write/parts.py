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
from .._io.writer import Block, Companions, CompressionSettings, FileWriter
from .options import WriteOptions

Namer = Callable[[str], list[str]]  # gives the names of a data file's index and statistics
_MAX_OPEN_FILES = 64
# Partitioned rows are buffered, so that interleaved partitions do not end up in many tiny files.
_MAX_BUFFERED_BYTES = 128 << 20
_MAX_SENDING_BYTES = 64 << 20


class LostUploadError(StorageError):
    """The write failed during an upload. That file may still appear, but it is not part of the data."""


class NewFiles:
    """New files under one folder. Each is uploaded while the next is being written."""

    def __init__(
        self, store: FileStore, root: str, submit: Callable[..., Future[None]], name_companions: Namer | None
    ) -> None:
        self.entries: list[FileEntry] = []
        self._name_companions = name_companions
        self._closed: list[str] = []
        self._store, self._root, self._submit = store, root, submit
        self._open: dict[str, Upload] = {}
        self._sending: collections.deque[tuple[Future[None], Upload]] = collections.deque()

    @classmethod
    @contextlib.contextmanager
    def under(cls, store: FileStore, root: str, name_companions: Namer | None = None) -> Iterator["NewFiles"]:
        """Yield a `NewFiles` for `root`. When the block ends all its files exist or, after an error, none.

        `name_companions` gives the names of a data file's companions. Without it, none are stored.
        """
        with thread_pool(store.can.requests_at_once) as pool:
            files = cls(store, root, pool.submit, name_companions)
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

    def open(self, name: str, mode: int | None = None) -> Upload:
        """Begin a new file under the folder, with these permission bits if it is local."""
        self._open[name] = Upload(self._store, join(self._root, name), owner=writer_of(name), mode=mode)
        return self._open[name]

    def close(self, entry: FileEntry, companions: Companions, mode: int | None = None) -> None:
        """Record a finished file's entry, and start to upload the file and its companions."""
        self.entries.append(entry)
        self._send(entry.path)
        if self._name_companions and any(companions):
            for name, content in zip(self._name_companions(entry.path), companions):
                if content:
                    self.open(name, mode).write(content)
                    self._send(name)

    def _send(self, name: str) -> None:
        """Publish a file, in the background if the store allows it. Wait if too much is being uploaded."""
        self._closed.append(name)
        upload, at_once = self._open[name], self._store.can.requests_at_once
        if at_once == 1:
            upload.publish()
        else:
            self._sending.append((self._submit(upload.publish), upload))
        del self._open[name]
        while (
            len(self._sending) > at_once
            or sum(sent.tell() for _, sent in list(self._sending)[1:]) > _MAX_SENDING_BYTES
        ):
            self._wait_for_oldest()

    def _wait_for_oldest(self) -> None:
        """Wait until the oldest upload that is under way has finished."""
        self._sending[0][0].result()
        self._sending.popleft()

    def _discard(self) -> BaseException | None:
        """Cancel the uploads and remove the files. Return an error that leaves a file in doubt, if any."""
        errors = [None if future.cancel() else future.exception() for future, _ in self._sending]
        for upload in (*self._open.values(), *(upload for _, upload in self._sending)):
            upload.discard()
        with contextlib.suppress(Exception):  # Whatever went wrong first is the error to show.
            self._store.remove(join(self._root, name) for name in self._closed)
        return next((error for error in errors if isinstance(error, UnknownOutcomeError)), None)


def part_name(prefix: str, count: int, write_id: str, compression: str | None) -> str:
    """Return a new name for a part file.

    The name has a random part, so that a retried task cannot replace a file that is being committed.
    """
    return f"{prefix}-{count:05d}-{write_id}{secrets.token_hex(3)}.tfrecord{suffix_of(compression)}"


class PartWriter:
    """Writes one task's blocks to part files, and starts a new file at each size limit.

    Each name begins with `prefix` and the file's number, so that names sort in the order of the rows.
    """

    def __init__(
        self,
        files: NewFiles,
        prefix: str,
        write_id: str,
        packing: CompressionSettings,
        options: WriteOptions,
        first: int = 0,
    ) -> None:
        self._files, self._prefix, self._write_id, self._packing = files, prefix, write_id, packing
        self._max_rows, self._max_bytes = options.max_rows_per_file, options.max_bytes_per_file
        self._count, self._file_mode = first, options.file_mode
        self._open: dict[str, tuple[str, FileWriter]] = {}

    def write(self, blocks: Iterable[Block] | None) -> None:
        """Write the blocks, and close every file. None writes one file with no rows."""
        buffered: dict[str, list[Block]] = {}
        size = 0
        if blocks is None:
            self._writer("")
            blocks = ()
        for block in blocks:
            if not block.folder:
                self._write(block)
                continue
            buffered.setdefault(block.folder, []).append(block)
            size += 2 * block.size + 500  # It also keeps the columns that it was encoded from.
            if size > _MAX_BUFFERED_BYTES:
                self._flush(buffered)
                size = 0
        self._flush(buffered)
        for folder in list(self._open):
            self._close(folder)

    def _flush(self, buffered: dict[str, list[Block]]) -> None:
        """Write out the buffered blocks, beginning with the folders that have an open file."""
        for folder in sorted(buffered, key=lambda folder: folder not in self._open):
            for block in buffered.pop(folder):
                self._write(block)

    def _write(self, block: Block) -> None:
        """Write a block to its folder's file, and split it wherever a file reaches a size limit."""
        while len(block):
            writer = self._writer(block.folder)
            if writer.entry_builder.rows and writer.is_exact and not block.header.is_exact:
                self._close(block.folder)  # Exact and rounded doubles do not share a file.
                continue
            rows = len(block)
            if self._max_rows:
                rows = min(rows, self._max_rows - writer.entry_builder.rows)
            if self._max_bytes:
                limit = (
                    block.bounds[0]
                    + self._max_bytes
                    - writer.entry_builder.frame_bytes
                    - writer.header_size(block)
                )
                fitting = int(np.searchsorted(block.bounds, limit, side="right")) - 1
                rows = min(rows, max(fitting, 0 if writer.entry_builder.rows else 1))
            head, block = block.split(rows)
            writer.write(head)
            if len(block):
                self._close(block.folder)

    def _writer(self, folder: str) -> FileWriter:
        """Return the writer of a folder's open file, and open a new file if it has none."""
        if folder not in self._open:
            if len(self._open) >= _MAX_OPEN_FILES:
                # Close the newest file, so that the older ones can keep growing at the next flush.
                self._close(next(reversed(self._open)))
            name = folder + part_name(self._prefix, self._count, self._write_id, self._packing.compression)
            self._count += 1
            self._open[folder] = name, FileWriter(self._files.open(name, self._file_mode), self._packing)
        return self._open[folder][1]

    def _close(self, folder: str) -> None:
        """Finish the open file of one partition folder, and start its upload."""
        name, writer = self._open.pop(folder)
        self._files.close(*writer.finish(name), self._file_mode)
