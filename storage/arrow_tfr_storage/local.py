"""Giving a finished local file its name."""

import contextlib
import errno
import os
import posixpath
import secrets
import shutil
import time

_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK, errno.EXDEV)
_CLAIM_SECONDS = 5


def temporary_beside(path: str, owner: str | None = None) -> str:
    """A hidden name in the same folder, which no pattern for data files matches."""
    return posixpath.join(
        posixpath.dirname(path), f"{f'.{owner}' if owner else ''}.{secrets.token_hex(8)}.tmp"
    )


def replace(temporary: str, path: str) -> None:
    with contextlib.suppress(FileNotFoundError, PermissionError):  # Some mounts have no modes to set.
        shutil.copymode(path, temporary)
    os.replace(temporary, path)


def link(temporary: str, path: str) -> None:
    """Raises FileExistsError. With no hard links, an empty file claims the name for a moment."""
    try:
        os.link(temporary, path)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        open(path, "xb").close()
        try:
            os.replace(temporary, path)
        except OSError:
            os.unlink(path)
            raise
    with contextlib.suppress(OSError):
        os.unlink(temporary)


def read(path: str) -> bytes:
    """Of a file that `link` made, and that is never empty. A fresh claim is waited for."""
    while True:
        with open(path, "rb") as file:
            content = file.read()
            if content or abs(time.time() - os.fstat(file.fileno()).st_mtime) > _CLAIM_SECONDS:
                return content
        time.sleep(0.005)
