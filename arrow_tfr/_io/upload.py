"""Atomic file writes: a file is invisible until it is published.

fsspec's own `open` is not enough, because it publishes the file even after an error.
"""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

import crc32c

from arrow_tfr_errors import UnknownOutcomeError
from arrow_tfr_storage import local, system
from arrow_tfr_storage.capabilities import Publish, Read, can_hold_back
from arrow_tfr_storage.filesystem import FileStore

from .files import File

_ONE_REQUEST = 8 << 20  # Up to this size, an upload may be kept in memory and sent in one request.


class Upload:
    """A writable file that appears at its path only when it is published.

    Write to it, close it, and then call `publish` or `discard`. With `exclusive`, publishing raises
    FileExistsError if the path is taken.
    """

    def __init__(
        self,
        store: FileStore,
        path: str,
        *,
        exclusive: bool = False,
        owner: str | None = None,
        mode: int | None = None,
    ) -> None:
        """Start an upload.

        `owner` is a write id for a temporary file's name, so that a vacuum can find it. `mode` has the
        permissions of a local file.
        """
        self._owner = owner
        self.path = system.real(path) if store.is_local else path
        self.closed = False
        self._store = store
        self._exclusive = exclusive
        self._size = self._crc = 0
        self._publish_method: Publish | None = None  # None while it is all in memory
        self._file: Any = io.BytesIO()
        if store.can.publish == Publish.RENAME:
            self._spill()
        if mode is not None and store.is_local:
            with contextlib.suppress(PermissionError):  # Some mounts cannot set permissions.
                os.chmod(self._temporary, mode)

    def _spill(self) -> None:
        """Switch from the memory buffer to a temporary file or an uncommitted upload, as the store allows."""
        store, held = self._store, self._file
        how = store.can.publish
        with store.errors(self.path):
            if how == Publish.RENAME:
                store.make_parent(self.path)
                self._temporary = local.temporary_beside(self.path, self._owner)
                self._file = (open if store.is_local else store.fs.open)(self._temporary, "wb")
            elif how == Publish.COMMIT and can_hold_back(store.fs, self.path):
                self._file = store.fs.open(self.path, "xb" if self._exclusive else "wb", autocommit=False)
                with contextlib.suppress(ValueError):  # fsspec would keep it for a transaction's end.
                    store.fs.transaction.files.remove(self._file)
            else:
                how, self._file = Publish.CLOSE, system.shared_temporary_file()
            self._publish_method = how
            self._file.write(held.getbuffer())

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self._size += size
        if not self._store.is_local:
            self._crc = crc32c.crc32c(data, self._crc)
            if not self._publish_method and self._size > _ONE_REQUEST and self._store.can.read != Read.WHOLE:
                self._spill()
        self._file.write(data)
        return size

    def tell(self) -> int:
        return self._size

    def flush(self) -> None:
        """Do nothing. Arrow's writers need this method, but nothing is durable before `publish`."""

    def close(self) -> None:
        """Finish writing without publishing. Buffers are flushed, so a full disk is reported here."""
        if not self.closed and self._publish_method:
            with self._store.errors(self.path):
                if self._publish_method == Publish.CLOSE:
                    self._file.flush()
                else:
                    self._file.close()
        self.closed = True

    def publish(self) -> None:
        """Make the file appear at its path.

        Raises UnknownOutcomeError if the request failed but may have taken effect, or may still do so.
        """
        self.close()
        store = self._store
        try:
            self._send()
        except (FileExistsError, UnknownOutcomeError):
            raise
        except Exception as error:
            if store.is_definite_failure(error):
                raise
            with contextlib.suppress(Exception):
                if self._is_published():
                    return store.evict_from_cache(self.path)
                if self._exclusive and store.info(self.path):
                    error = FileExistsError(self.path)
            if isinstance(error, FileExistsError):
                raise error from None
            raise UnknownOutcomeError(
                f"sending this file failed ({error!r}). The outcome is unknown: it may still appear, whole.",
                path=store.url(self.path),
            ) from error
        store.evict_from_cache(self.path)

    def _send(self) -> None:
        """Make the finished file appear under its final name, in the way that the store supports."""
        store, path = self._store, self.path
        if self._publish_method == Publish.RENAME:
            store.rename(self._temporary, path, exclusive=self._exclusive)
        elif self._publish_method == Publish.COMMIT:
            with store.errors(path):
                self._file.commit()
        elif self._publish_method == Publish.CLOSE:
            is_guarded = self._exclusive and store.can.exclusive_create
            if self._exclusive and store.info(path):
                raise FileExistsError(path)
            store.make_parent(path)
            with store.errors(path), self._file:
                store.fs.put_file(self._file.name, path, **({"mode": "create"} if is_guarded else {}))
        elif not self._exclusive:
            store.put(path, self._file.getvalue())
        elif store.info(path) or not store.create(path, self._file.getvalue()):
            raise FileExistsError(path)

    def _is_published(self) -> bool:
        """Tell whether the file at the path has this upload's content.

        All the bytes are checksummed, because the file that was to be replaced may differ in only one.
        """
        info = self._store.info(self.path)
        if info is None or info.size != self._size:
            return False
        crc = 0
        self._store.evict_from_cache(self.path)
        with File(self._store, self.path, info).open() as stream:
            while data := stream.read(_ONE_REQUEST):
                crc = crc32c.crc32c(data, crc)
        return crc == self._crc

    def discard(self) -> None:
        """Abandon the upload and remove its temporary data, ignoring any errors."""
        with contextlib.suppress(Exception):  # Whatever went wrong first is the error to show.
            self._file.close()
        with contextlib.suppress(Exception):
            if self._publish_method == Publish.RENAME:
                self._store.remove([self._temporary])
            elif self._publish_method == Publish.COMMIT:
                self._file.discard()


@contextlib.contextmanager
def replacing(store: FileStore, path: str) -> Iterator[Upload]:
    """Provide a file to write, which atomically replaces `path` if the `with` block raises no error."""
    upload = Upload(store, path)
    try:
        yield upload
        upload.publish()
    except BaseException:
        upload.discard()
        raise
