"""Everything about local files that differs between Windows and other systems.

Local paths are absolute and have forward slashes everywhere else in the package, as in "C:/data/train".
"""

import errno
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import IO, Any

_IS_WINDOWS = sys.platform == "win32"
_PAUSES_FOR_READERS = (0.01, 0.05, 0.2, 0.5, 1, 1) if _IS_WINDOWS else ()  # in seconds


def slashed(path: str) -> str:
    """Return a local path with forward slashes."""
    return path.replace(os.sep, "/")


def absolute(path: str) -> str:
    """Return an absolute path, with forward slashes."""
    return slashed(os.path.abspath(path))


def real(path: str) -> str:
    """Return a path with its symbolic links resolved."""
    return slashed(os.path.realpath(path))


def _as_on_posix(error: OSError, path: str) -> OSError:
    """Return the error that other systems give. Windows calls a path with `*` or `?` invalid, not missing."""
    invalid_name = 123
    if getattr(error, "winerror", None) == invalid_name:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return OSError(errno.EISDIR if _IS_WINDOWS and os.path.isdir(path) else error.errno, error.strerror, path)


def status(path: str) -> os.stat_result:
    """Call `os.stat`, and raise the same errors on Windows as on POSIX."""
    try:
        return os.stat(path)
    except OSError as error:
        raise _as_on_posix(error, path) from None


def status_of(entry: os.DirEntry[str]) -> os.stat_result:
    """Return a listed file's status. A listing on Windows lacks the file's id, and its time may be old."""
    return os.stat(entry) if _IS_WINDOWS else entry.stat()


def open_to_read(path: str, flags: int = os.O_RDONLY) -> int:
    """Return a descriptor for a file's bytes, which does not keep others from renaming or deleting it."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        share_all = 7
        try:
            handle = _winapi.CreateFile(path, _winapi.GENERIC_READ, share_all, 0, _winapi.OPEN_EXISTING, 0, 0)
        except OSError as error:
            raise _as_on_posix(error, path) from None
        return msvcrt.open_osfhandle(handle, flags | os.O_NOINHERIT)
    return os.open(path, flags)


def once_closed(change: Callable[..., object], *paths: str) -> None:
    """Call `change`, such as `os.replace`, on these paths to move a file.

    Windows refuses that while the file is open, so this waits a while.
    """
    for pause in _PAUSES_FOR_READERS:
        try:
            change(*paths)
            return
        except PermissionError:
            time.sleep(pause)
    try:
        change(*paths)
    except PermissionError as error:
        if _IS_WINDOWS:
            error.strerror = f"{error.strerror} (close any program or reader that has this file open)"
        raise


def sync(path: str) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    if _IS_WINDOWS and os.path.isdir(path):  # NTFS journals names by itself, and a folder cannot be opened.
        return
    descriptor = os.open(path, os.O_RDWR if _IS_WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts cannot sync.
            raise
    finally:
        os.close(descriptor)


class _ReopenableFile:
    """A temporary file in a folder of its own. Windows would not reopen a NamedTemporaryFile by its name."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._file = open(os.path.join(self._folder.name, "content"), "w+b")  # noqa: SIM115

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def close(self) -> None:
        self._file.close()
        self._folder.cleanup()


def shared_temporary_file() -> IO[bytes] | _ReopenableFile:
    """Return a temporary file that others may open by its `name`. Closing it deletes it."""
    return _ReopenableFile() if _IS_WINDOWS else tempfile.NamedTemporaryFile()
