"""Reading from a file object that the user has opened."""

import contextlib
import dataclasses
import io
import os
import shutil
import tempfile
from typing import Any

from fsspec.spec import AbstractBufferedFile

from arrow_tfr_errors import OptionError
from arrow_tfr_storage import system
from arrow_tfr_storage.filesystem import LOCAL, FileStore

# File objects from these modules seek backwards by decompressing again from the start. They are matched by
# name because a Python build may lack some of the modules.
_SLOW_TO_SEEK = {"gzip", "bz2", "lzma", "zipfile", "tarfile"}


@dataclasses.dataclass(frozen=True)
class Handle:
    """The `size` bytes of an open file from `origin` on."""

    file: Any
    origin: int
    size: int

    @classmethod
    def of(cls, file: Any, name: str) -> "Handle":
        """Wrap an open binary file, from its current position to its end.

        A file that cannot seek, or seeks slowly, is first copied to a temporary file, because schema
        inference may read part of it twice.
        """
        if isinstance(file, io.TextIOBase):
            raise OptionError(f"{name} is open in text mode. Open it with 'rb'.")
        can_seek = hasattr(file, "seekable") and file.seekable()
        start = file.tell() if can_seek else 0
        is_slow = any(class_.__module__ in _SLOW_TO_SEEK for class_ in type(file).__mro__)
        if can_seek and hasattr(file, "readinto") and not is_slow:
            file.seek(0, os.SEEK_END)
            handle = cls(file, start, file.tell() - start)
        else:
            handle = cls.copy_of(file)
        if can_seek:
            file.seek(start)
        if start and handle.size <= 0:
            raise OptionError("this open file is at its end. Call .seek(0) on it first.", path=name)
        return handle

    @classmethod
    def copy_of(cls, file: Any) -> "Handle":
        """Copy the rest of an open file to a temporary one."""
        spool = tempfile.TemporaryFile()  # noqa: SIM115 - It closes with the handle.
        shutil.copyfileobj(file, spool, 1 << 20)
        spool.flush()
        return cls(spool, 0, spool.tell())

    def place(self) -> tuple[FileStore, str] | None:
        """Return the file's store and path, or None unless the handle covers a whole file that has a path."""
        file = self.file
        if self.origin:
            return None
        if isinstance(file, AbstractBufferedFile):
            return FileStore(file.fs), file.fs._strip_protocol(file.path)
        if isinstance(getattr(file, "raw", file), io.FileIO) and not isinstance(file.name, int):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):
                    return LOCAL, system.absolute(os.fsdecode(file.name))
        return None


class View(io.RawIOBase):
    """A stream over a Handle with its own position.

    It leaves the position of the user's file unchanged, so several reads and the user can share that file.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self._handle.size)[whence] + offset
        return self._position

    def readinto(self, target: Any) -> int:
        file = self._handle.file
        before = file.tell()
        file.seek(self._handle.origin + self._position)
        try:
            count = file.readinto(target)
        finally:
            file.seek(before)
        self._position += count
        return count
