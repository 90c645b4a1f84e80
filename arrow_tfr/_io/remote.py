"""Reading one version of a remote file, with requests that overlap."""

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
_LEAST, _MOST = 1 << 16, 8 << 20  # bytes in a request
_AHEAD = 4
Moved = Callable[[], tuple[str, Info] | None]


def _how(store: FileStore) -> Read:
    return store.can.read if store.data_fs is store.fs else Read.HANDLE


def fetch_start(store: FileStore, path: str, info: Info, size: int) -> bytes | None:
    """At least the first `size` bytes, or None where there is no gain in having them early."""
    if _how(store) == Read.HANDLE and not (store.data_fs is store.fs and info.size <= size):
        return None
    if info.is_sized and info.size <= max(size, _WHOLE):
        return store.read(path)
    return _fetch(store, path, info, 0, size) if info.is_sized and store.can.lists_reliably else None


def fetch_range(store: FileStore, path: str, info: Info, start: int, stop: int) -> bytes | None:
    """None where the file has to be opened for it, or is no longer as it was listed."""
    if _how(store) == Read.RANGES and info.is_sized and store.can.lists_reliably:
        with contextlib.suppress(TFRecordError):
            return _fetch(store, path, info, start, stop)
    return None


def open_remote(
    store: FileStore, path: str, info: Info, start: bytes | None, stop: int | None, moved: Moved
) -> BinaryIO:
    """`start` is what fetch_start gave. `moved` is asked where the file is, should it go in mid-read."""
    if start is not None:
        is_whole = len(start) >= info.size or info.size <= _WHOLE
        return (
            io.BytesIO(start)
            if is_whole
            else cast(BinaryIO, RangeFile(store, path, info, stop, moved, start))
        )
    if _how(store) == Read.HANDLE:
        with store.errors(path):
            opened = store.data_fs.open(path, "rb", block_size=1 << 20)
        if not hasattr(opened, "readinto"):  # as older fsspec wraps pyarrow's files
            opened.readinto = opened.stream.readinto
        return opened
    if _how(store) == Read.WHOLE or (info.is_sized and info.size <= _WHOLE):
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
    """An HTTP server may answer a range with the whole file. fsspec's file object notices, and stops."""
    with store.errors(path), store.fs.open(path, "rb", cache_type="none") as probe:
        try:
            probe.seek(1)
            return len(probe.read(1)) == 1
        except ValueError:
            return False


def _fetch(store: FileStore, path: str, info: Info, start: int, stop: int) -> bytes:
    """If the file is still the same version after a range has come, the range is from that version."""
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
    """Requests grow, and run ahead, for as long as the reading goes straight on and is short of `stop`."""

    def __init__(
        self, store: FileStore, path: str, info: Info, stop: int | None, moved: Moved, start: bytes = b""
    ) -> None:
        self.info, self._moved = info, moved
        self._store, self._place = store, (path, info)
        self._stop = info.size if stop is None else min(stop, info.size)
        self._position = self._base = 0
        self._block = memoryview(start)
        self._coming: collections.deque[Future[bytes]] = collections.deque()
        self._asked = len(start)  # where the last of those ends
        self._exits = contextlib.ExitStack()
        self._pool = self._exits.enter_context(thread_pool(_AHEAD))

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
                self._advance(len(target) - done)
            part = self._block[self._position - self._base :][: len(target) - done]
            target[done : done + len(part)] = part
            done += len(part)
            self._position += len(part)
        return done

    def _range(self, start: int, stop: int) -> bytes:
        try:
            return _fetch(self._store, *self._place, start, stop)
        except TFRecordError:
            if not (place := self._moved()):
                raise
        self._place = place
        return _fetch(self._store, *place, start, stop)

    def _advance(self, wanted: int) -> None:
        goes_on = bool(self._block) and self._position == self._base + len(self._block)
        if not goes_on:
            self._coming.clear()
            self._asked = self._position
        size = min(max(_LEAST, wanted, 4 * len(self._block) * (goes_on and self._asked < self._stop)), _MOST)
        ahead = min(_AHEAD, self._store.can.requests_at_once) if size == _MOST else 1
        while not self._coming or (len(self._coming) < ahead and self._asked < self._stop):
            self._coming.append(self._pool.submit(self._range, self._asked, self._asked + size))
            self._asked += size
        self._block = memoryview(self._coming.popleft().result())
        self._base = self._position
