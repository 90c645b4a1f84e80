"""One data file: what a listing knows of it, and opening it."""

import dataclasses
import io
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, cast

from fsspec import AbstractFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from arrow_tfr_registry.errors import MissingFileError, TFRecordError
from arrow_tfr_registry.filesystem import is_local, url_of

from . import manifest
from .handles import Handle, View
from .manifest import EDGE, Description, Entry


@dataclasses.dataclass
class DataFile:
    """A file as a listing found it. `entry` and `description` are to be trusted only once `confirmed`."""

    fs: AbstractFileSystem | None  # None for an open file that has no path
    path: str
    size: int
    version: Any = None  # changes whenever the file does
    partition: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    entry: Entry | None = None
    description: Description | None = None
    sidecar: str | None = None  # a manifest that has it, not yet read
    confirmed: bool = False
    handle: Handle | None = None

    @property
    def url(self) -> str:
        return self.path if self.fs is None else url_of(self.fs, self.path)

    def open(self) -> BinaryIO:
        if self.handle is not None:
            return cast(BinaryIO, View(self.handle))
        try:
            return open_for_reading(self.fs, self.path)
        except FileNotFoundError:
            raise MissingFileError(
                "this file has gone since the read began. Read again.", path=self.url
            ) from None

    def matches_entry(self) -> bool:
        if self.entry is None or self.size != self.entry.bytes:
            return False
        with self.open() as file:
            return _edges(file, self.size) == self.entry.edges_crc32c

    def check_unchanged(self, file: BinaryIO, size: int) -> None:
        """A stream opens its files long after it has held them against their entries."""
        if not (self.confirmed and self.entry):
            return
        info = (
            local_info(os.fstat(file.fileno())) if type(file) is io.FileIO else getattr(file, "details", {})
        )
        is_same = self.version is not None and version_of(info) == self.version
        if size != self.size or not (is_same or _edges(file, size) == self.entry.edges_crc32c):
            raise self.changed()

    def changed(self) -> TFRecordError:
        return TFRecordError(
            "this file has changed since the read was planned. Read it again.", path=self.url
        )


def _edges(file: BinaryIO, size: int) -> int:
    file.seek(0)
    head = file.read(EDGE)
    file.seek(max(size - EDGE, 0))
    return manifest.edges_checksum(head, file.read(EDGE + 1))


def open_for_reading(fs: AbstractFileSystem, path: str) -> BinaryIO:
    if is_local(fs):
        return open(path, "rb", buffering=0)
    if isinstance(fs, MemoryFileSystem):  # It hands all readers one file object, with one position.
        return io.BytesIO(fs.cat_file(path))
    return fs.open(path, "rb", block_size=1 << 20)


def local_info(status: os.stat_result) -> dict[str, Any]:
    return {"size": status.st_size, "mtime": status.st_mtime, "ino": status.st_ino}


def version_of(info: Mapping[str, Any]) -> Any:
    if "ino" in info:
        return info["mtime"], info["ino"]
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)


_VERSION_KEYS = ("ETag", "generation", "etag", "mtime", "LastModified", "last_modified", "created")
