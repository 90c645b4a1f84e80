"""File metadata from listings, in one form for every filesystem."""

import contextlib
import datetime
import os
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from . import system

_VERSION_KEYS = ("ETag", "etag", "crc32c", "generation")
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "Last-Modified", "modify", "created")


class Info(NamedTuple):
    """The size and version of a file.

    `version` changes whenever the file does. It is a string only if it can be trusted never to repeat.
    """

    size: int
    version: Any = None
    is_folder: bool = False
    is_sized: bool = True  # If False, `size` is only a hint, and the file must be read from its start.

    @property
    def stamp(self) -> str | None:
        """The version if it can be trusted never to repeat, such as an ETag, or else None."""
        return self.version if isinstance(self.version, str) else None

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> "Info":
        """Build an Info from the dict that fsspec gives for a file or folder."""
        if details["type"] == "directory" or details.get("name", "").endswith("/"):
            return cls(0, is_folder=True)
        size = details.get("size")
        # GCS decompresses an object with this content encoding as it sends it, and ignores byte ranges.
        is_sized = size is not None and details.get("contentEncoding") != "gzip"
        return cls(1 if size is None else int(size), _version(details), is_sized=is_sized)

    @classmethod
    def of_local(cls, status: os.stat_result) -> "Info":
        """Describe a local file from the result of `os.stat`."""
        return cls(status.st_size, (status.st_mtime_ns, status.st_ino))


def _version(details: Mapping[str, Any]) -> Any:
    """Return a file's ETag or similar identifier, or else its modification time, or else None.

    A time is returned as a string only if it has a fraction of a second, since whole seconds can repeat.
    """
    for key in _VERSION_KEYS:
        if details.get(key):
            return str(details[key])
    time = next((details[key] for key in _TIME_KEYS if details.get(key)), None)
    time = time.timestamp() if isinstance(time, datetime.datetime) else time
    return time and (repr(time) if isinstance(time, float) and time % 1 else (time,))


def local_files(folder: str, roots: tuple[str, ...]) -> Iterator[tuple[str, Info]]:
    """Yield the path and Info of every file under a local folder, about three times as fast as fsspec.

    `roots` holds the real paths that are already being listed. A link to a folder is followed only if its
    target is neither inside nor above one of them.
    """
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                real = os.path.realpath(entry) if entry.is_symlink() else None
                if real is None:
                    yield from local_files(entry.path, roots)
                elif not any(is_inside(real, root) or is_inside(root, real) for root in roots):
                    yield from local_files(entry.path, (*roots, real))
                continue
            try:
                yield system.slashed(entry.path), Info.of_local(system.status_of(entry))
            except FileNotFoundError:  # List a broken link, so that opening it fails and it is not skipped.
                if entry.is_symlink():
                    yield system.slashed(entry.path), Info(1)


def is_inside(path: str, folder: str) -> bool:
    """Tell whether a local path is a folder itself, or lies below it."""
    return pathlib.PurePath(path).is_relative_to(folder)
