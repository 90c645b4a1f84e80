"""Reading a remote file with concurrent range requests, without mixing two versions of it."""

import collections
import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, BinaryIO, cast

from arrow_tfr_errors import TFRecordError
from arrow_tfr_storage.capabilities import Read
from arrow_tfr_storage.filesystem import FileStore
from arrow_tfr_storage.listing import Info
from arrow_tfr_storage.threads import thread_pool

_WHOLE = 1 << 20  # Up to here, one request for all of a file is cheaper than several for parts.
_MIN_REQUEST, _MAX_REQUEST = 1 << 16, 8 << 20  # the smallest and largest request, in bytes
_MAX_IN_FLIGHT = 4  # the most requests in flight for one file
Moved = Callable[[], tuple[str, Info] | None]  # returns a file's new path and info, if it was moved


def _read_method(store: FileStore) -> Read:
    """Return how to read from a store. Data behind a wrapper, such as a cache, is read through open files."""
    return store.can.read if store.data_fs is store.fs else Read.HANDLE


def fetch_start(store: FileStore, path: str, info: Info, size: int) -> bytes | None:
    """Prefetch at least the first `size` bytes of a file, or return None if that would not help."""
    if _read_method(store) == Read.HANDLE and not (store.data_fs is store.fs and info.size <= size):
        return None
    if info.is_sized and info.size <= max(size, _WHOLE):
        return store.read(path)
    return _fetch(store, path, info, 0, size) if info.is_sized and store.can.lists_reliably else None


def fetch_range(store: FileStore, path: str, info: Info, start: int, stop: int) -> bytes | None:
    """Fetch a byte range.

    Return None if the file must be opened instead, or has changed since its listing.
    """
    if _read_method(store) == Read.RANGES and info.is_sized and store.can.lists_reliably:
        with contextlib.suppress(TFRecordError):
            return _fetch(store, path, info, start, stop)
    return None


def open_remote(
    store: FileStore, path: str, info: Info, start: bytes | None, stop: int | None, moved: Moved
) -> BinaryIO:
    """Open a remote file as a seekable stream, in the way that suits its store and size.

    Args:
        store: The store that holds the file.
        path: The file's path in the store.
        info: The file's size and version when it was listed.
        start: The bytes that `fetch_start` returned, if any.
        stop: Roughly where the read will end, which limits read-ahead.
        moved: Called to find the file if it disappears during the read.
    """
    if start is not None:
        if len(start) >= info.size or info.size <= _WHOLE:
            return io.BytesIO(start)
        return cast(BinaryIO, RangeFile(store, path, info, stop, moved, start))
    if _read_method(store) == Read.HANDLE:
        with store.errors(path):
            opened = store.data_fs.open(path, "rb", block_size=1 << 20)
        if not hasattr(opened, "readinto"):  # Older fsspec's wrapper of pyarrow files lacks it.
            opened.readinto = opened.stream.readinto
        return opened
    if _read_method(store) == Read.WHOLE or (info.is_sized and info.size <= _WHOLE):
        return io.BytesIO(store.read(path))
    if (now := store.info(path)) is None:
        raise FileNotFoundError
    if now.is_sized and (store.can.lists_reliably or _serves_ranges(store, path)):
        return cast(BinaryIO, RangeFile(store, path, now, stop, moved))
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - The caller closes it.
    with store.errors(path):
        if store.can.lists_reliably:
            copy.write(store.read(path))
        else:
            with store.fs.open(path, "rb", block_size=0) as stream:
                shutil.copyfileobj(stream, copy, 1 << 20)
    copy.seek(0)
    return copy


def _serves_ranges(store: FileStore, path: str) -> bool:
    """Tell whether an HTTP server honours range requests.

    A server may answer with the whole file instead. fsspec's file object notices that, and raises ValueError.
    """
    with store.errors(path), store.fs.open(path, "rb", cache_type="none") as probe:
        try:
            probe.seek(1)
            return len(probe.read(1)) == 1
        except ValueError:
            return False


def _fetch(store: FileStore, path: str, info: Info, start: int, stop: int) -> bytes:
    """Fetch a byte range, and raise unless the file still has the version in `info`.

    The version is checked after the range arrives, which proves that the range came from that version.
    """
    stop = min(stop, info.size)
    try:
        content = store.read(path, start, stop)
    except Exception:
        if store.info(path) == info:
            raise
    else:
        if len(content) == stop - start and store.is_unchanged(path, info, afresh=stop == info.size):
            return content
    raise TFRecordError("this file has changed since the read began. Read it again.", path=store.url(path))


class RangeFile(io.RawIOBase):
    """A seekable stream over a remote file, read with range requests.

    While reading is sequential and has not reached `stop`, requests grow larger and are sent ahead of time.
    """

    def __init__(
        self, store: FileStore, path: str, info: Info, stop: int | None, moved: Moved, start: bytes = b""
    ) -> None:
        self.info, self._moved = info, moved
        self._store, self._place = store, (path, info)
        self._stop = info.size if stop is None else min(stop, info.size)
        self._position = self._base = 0
        self._block = memoryview(start)
        self._in_flight: collections.deque[Future[bytes]] = collections.deque()
        self._requested_end = len(start)  # the offset at which the last request ends
        self._exits = contextlib.ExitStack()
        self._pool = self._exits.enter_context(thread_pool(_MAX_IN_FLIGHT))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self.info.size)[whence] + offset
        return self._position

    def close(self) -> None:
        self._exits.close()
        super().close()

    def readinto(self, target: Any) -> int:
        target = memoryview(target).cast("B")
        done = 0
        while done < len(target) and self._position < self.info.size:
            if not self._base <= self._position < self._base + len(self._block):
                self._load_block(len(target) - done)
            part = self._block[self._position - self._base :][: len(target) - done]
            target[done : done + len(part)] = part
            done += len(part)
            self._position += len(part)
        return done

    def _fetch_range(self, start: int, stop: int) -> bytes:
        """Fetch a byte range, and follow the file if it has been moved."""
        try:
            return _fetch(self._store, *self._place, start, stop)
        except TFRecordError:
            if not (place := self._moved()):
                raise
        self._place = place
        return _fetch(self._store, *place, start, stop)

    def _load_block(self, wanted: int) -> None:
        """Load the block at the current position, and request later ones if reading is sequential."""
        is_sequential = bool(self._block) and self._position == self._base + len(self._block)
        if not is_sequential:
            self._in_flight.clear()
            self._requested_end = self._position
        grown = 4 * len(self._block) if is_sequential and self._requested_end < self._stop else 0
        size = min(max(_MIN_REQUEST, wanted, grown), _MAX_REQUEST)
        ahead = min(_MAX_IN_FLIGHT, self._store.can.requests_at_once) if size == _MAX_REQUEST else 1
        while not self._in_flight or (len(self._in_flight) < ahead and self._requested_end < self._stop):
            self._in_flight.append(
                self._pool.submit(self._fetch_range, self._requested_end, self._requested_end + size)
            )
            self._requested_end += size
        self._block = memoryview(self._in_flight.popleft().result())
        self._base = self._position
