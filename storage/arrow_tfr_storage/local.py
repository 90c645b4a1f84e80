"""Publishes a finished local file under its final name, so that no reader sees it half written."""

import contextlib
import errno
import os
import posixpath
import secrets
import shutil
import time

from .system import once_closed, open_to_read, sync

_NO_LINKS = (
    errno.EPERM,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.ENOSYS,
    errno.EMLINK,
    errno.EXDEV,
    errno.EINVAL,
)
_CLAIM_SECONDS = 5  # how long an empty file is taken for a placeholder


def temporary_beside(path: str, owner: str | None = None) -> str:
    """Return a random hidden path in the same folder as `path`, which no pattern for data files matches."""
    prefix = f".{owner}" if owner else ""
    return posixpath.join(posixpath.dirname(path), f"{prefix}.{secrets.token_hex(8)}.tmp")


def replace(temporary: str, path: str) -> None:
    """Rename `temporary` to `path`. If that replaces a file, sync first, and keep that file's permissions."""
    if os.path.exists(path):
        sync(temporary)
        with contextlib.suppress(FileNotFoundError, PermissionError):  # Some mounts cannot set permissions.
            shutil.copymode(path, temporary)
    once_closed(os.replace, temporary, path)


def link(temporary: str, path: str) -> None:
    """Rename `temporary` to `path`, or raise FileExistsError if `path` exists.

    On a filesystem without hard links, an empty placeholder claims the name first and is then replaced.
    """
    try:
        os.link(temporary, path)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        open(path, "xb").close()
        try:
            once_closed(os.replace, temporary, path)
        except OSError:
            os.unlink(path)
            raise
    with contextlib.suppress(OSError):
        os.unlink(temporary)


def read(path: str, start: int = 0, stop: int | None = None) -> bytes:
    """Return the content, or some bytes, of a file that is never meant to be empty.

    An empty file that was made recently may be a placeholder from `link`, so this waits for its content.
    """
    while True:
        with open(path, "rb", opener=open_to_read) as file:
            file.seek(start)
            content = file.read(-1 if stop is None else stop - start)
            if content or start or abs(time.time() - os.fstat(file.fileno()).st_mtime) > _CLAIM_SECONDS:
                return content
        time.sleep(0.005)
