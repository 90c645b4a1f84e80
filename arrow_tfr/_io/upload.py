"""A file that is invisible until it is published. fsspec's own `open` publishes even after an error."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import crc32c

from arrow_tfr_errors import UnknownOutcomeError
from arrow_tfr_storage import local
from arrow_tfr_storage.capabilities import Publish, Read, can_hold_back
from arrow_tfr_storage.filesystem import FileStore

from .files import File

_ONE_REQUEST = 8 << 20


class Upload:
    """Write, close, and then publish or discard. With `exclusive`, publishing may raise FileExistsError."""

    def __init__(
        self, store: FileStore, path: str, *, exclusive: bool = False, owner: str | None = None
    ) -> None:
        """The id of its `owner` is in the name of any temporary file, which a vacuum may have to find."""
        self._owner = owner
        self.path = os.path.realpath(path) if store.is_local else path
        self.closed = False
        self._store = store
        self._exclusive = exclusive
        self._size = self._crc = 0
        self._how: Publish | None = None  # None while it is all in memory
        self._file: Any = io.BytesIO()
        if store.can.publish == Publish.RENAME:
            self._leave_memory()

    def _leave_memory(self) -> None:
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
                how, self._file = Publish.CLOSE, tempfile.NamedTemporaryFile()  # noqa: SIM115
            self._how = how
            self._file.write(held.getbuffer())

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self._size += size
        if not self._store.is_local:
            self._crc = crc32c.crc32c(data, self._crc)
            if not self._how and self._size > _ONE_REQUEST and self._store.can.read != Read.WHOLE:
                self._leave_memory()
        self._file.write(data)
        return size

    def tell(self) -> int:
        return self._size

    def flush(self) -> None:
        """Arrow's writers ask for it. Nothing is durable before `publish`."""

    def close(self) -> None:
        """Everything that can fail for want of room does so here."""
        if not self.closed and self._how:
            with self._store.errors(self.path):
                self._file.flush() if self._how == Publish.CLOSE else self._file.close()
        self.closed = True

    def publish(self) -> None:
        """Raises UnknownOutcomeError where the file may have been published, or may yet be."""
        self.close()
        store = self._store
        try:
            self._send()
        except (FileExistsError, UnknownOutcomeError):
            raise
        except Exception as error:
            if store.is_sure(error):
                raise
            with contextlib.suppress(Exception):
                if self._has_landed():
                    return store.forget(self.path)
                if self._exclusive and store.info(self.path):
                    error = FileExistsError(self.path)
            if isinstance(error, FileExistsError):
                raise error from None
            raise UnknownOutcomeError(
                f"sending this file failed ({error!r}). The outcome is unknown: it may still appear, whole.",
                path=store.url(self.path),
            ) from error
        store.forget(self.path)

    def _send(self) -> None:
        store, path = self._store, self.path
        if self._how == Publish.RENAME:
            store.rename(self._temporary, path, exclusive=self._exclusive)
        elif self._how == Publish.COMMIT:
            with store.errors(path):
                self._file.commit()
        elif self._how == Publish.CLOSE:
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

    def _has_landed(self) -> bool:
        """By all of its bytes: what it was to replace may differ in only one."""
        info = self._store.info(self.path)
        if info is None or info.size != self._size:
            return False
        crc = 0
        self._store.forget(self.path)
        with File(self._store, self.path, info).open() as stream:
            while data := stream.read(_ONE_REQUEST):
                crc = crc32c.crc32c(data, crc)
        return crc == self._crc

    def discard(self) -> None:
        with contextlib.suppress(Exception):  # Whatever went wrong first is the error to show.
            self._file.close()
        with contextlib.suppress(Exception):
            if self._how == Publish.RENAME:
                self._store.remove([self._temporary])
            elif self._how == Publish.COMMIT:
                self._file.discard()


@contextlib.contextmanager
def replacing(store: FileStore, path: str) -> Iterator[Upload]:
    """A file to write, which takes the place of `path` in one step if no error is raised."""
    upload = Upload(store, path)
    try:
        yield upload
        upload.publish()
    except BaseException:
        upload.discard()
        raise
