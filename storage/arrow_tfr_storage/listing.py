"""What listings say of a file, in one form for every filesystem."""

import contextlib
import datetime
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_IDENTITIES = ("ETag", "etag", "crc32c", "generation")
_TIMES = ("mtime", "LastModified", "last_modified", "Last-Modified", "modify", "created")


class Info(NamedTuple):
    """`version` changes whenever the file does. It is text where it can be trusted never to repeat."""

    size: int
    version: Any = None
    is_folder: bool = False
    is_sized: bool = True  # Else `size` is only a hint, and the file has to be fetched from its start.

    @property
    def stamp(self) -> str | None:
        return self.version if isinstance(self.version, str) else None

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> "Info":
        """From fsspec's form."""
        if details["type"] == "directory" or details.get("name", "").endswith("/"):
            return cls(0, is_folder=True)
        size = details.get("size")
        # GCS inflates such an object as it sends it, and ignores ranges.
        is_sized = size is not None and details.get("contentEncoding") != "gzip"
        return cls(1 if size is None else int(size), _version(details), is_sized=is_sized)

    @classmethod
    def of_local(cls, status: os.stat_result) -> "Info":
        return cls(status.st_size, (status.st_mtime_ns, status.st_ino))


def _version(details: Mapping[str, Any]) -> Any:
    for key in _IDENTITIES:
        if details.get(key):
            return str(details[key])
    time = next((details[key] for key in _TIMES if details.get(key)), None)
    time = time.timestamp() if isinstance(time, datetime.datetime) else time
    return time and (repr(time) if isinstance(time, float) and time % 1 else (time,))


def local_files(folder: str, roots: tuple[str, ...]) -> Iterator[tuple[str, Info]]:
    """As fsspec would list them, in a third of its time, and through links that lead out of `roots`."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                real = os.path.realpath(entry) if entry.is_symlink() else None
                if real is None:
                    yield from local_files(entry.path, roots)
                elif all(os.path.commonpath([real, root]) not in (real, root) for root in roots):
                    yield from local_files(entry.path, (*roots, real))
                continue
            try:
                yield entry.path, Info.of_local(entry.stat())
            except FileNotFoundError:  # A broken link is to fail when it is opened, not to be left out.
                if entry.is_symlink():
                    yield entry.path, Info(1)
