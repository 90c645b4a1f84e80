"""What both packages need from fsspec: a path's filesystem, and a create that only one writer wins."""

import contextlib
import os
import posixpath
import secrets
import threading
from collections.abc import Mapping
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from .errors import TFRecordError

_MEMORY_LOCK = threading.Lock()  # memory:// checks and then writes


def locate(url: str | os.PathLike[str], options: Mapping[str, Any] | None) -> tuple[AbstractFileSystem, str]:
    """The filesystem of `url` and the path within it. A local path is taken literally, `::` and all."""
    url = os.fspath(url)
    if "://" not in url:
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(url))
    # A cached listing hides what other clients have written, even from reads of one key.
    fs, path = url_to_fs(url, **{"use_listings_cache": False, **(options or {})})
    return fs, path.rstrip("/") or path


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def is_pipe(fs: AbstractFileSystem, path: str) -> bool:
    """Of a path that exists and is no folder: whether it is a pipe or a device, such as /dev/stdin."""
    return is_local(fs) and not os.path.isfile(path)


def url_of(fs: AbstractFileSystem, path: str) -> str:
    """How to show a path, or hand it to another program."""
    return path if is_local(fs) else fs.unstrip_protocol(path)


def names_in(fs: AbstractFileSystem, folder: str) -> list[str]:
    """What a folder holds; nothing if it does not exist."""
    try:
        paths = os.listdir(folder) if is_local(fs) else fs.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(posixpath.basename(path.rstrip("/")) for path in paths if path.rstrip("/") != folder)


def temporary_beside(path: str) -> str:
    """A hidden name in the same folder, which no pattern for data files matches."""
    return posixpath.join(posixpath.dirname(path), f".{secrets.token_hex(8)}.tmp")


class UnknownOutcomeError(TFRecordError, OSError):
    """A create failed, and the file could not be read back to see whether it had landed."""


def create_exclusive(fs: AbstractFileSystem, path: str, content: bytes) -> bool:
    """Create `path`, whole or not at all. False if it is there with other content.

    An error may come from a create that has landed, and S3 reports a lost race as a plain OSError,
    so the file itself is asked after any failure.
    """
    try:
        if is_local(fs):
            _link_into_place(path, content)
        else:
            with _MEMORY_LOCK if isinstance(fs, MemoryFileSystem) else contextlib.nullcontext():
                fs.pipe_file(path, content, mode="create")
    except Exception as error:
        try:
            return fs.cat_file(path) == content
        except FileNotFoundError:
            raise error from None
        except Exception as second:
            raise UnknownOutcomeError(
                f"writing this file failed ({error}), and so did reading it back ({second}). "
                "It may exist: look before you try again.",
                path=url_of(fs, path),
            ) from error
    return True


def _link_into_place(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    temporary = temporary_beside(path)
    try:
        with open(temporary, "wb") as file:
            file.write(content)
        os.link(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
