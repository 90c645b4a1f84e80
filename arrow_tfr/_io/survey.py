"""Reading a whole file to verify every checksum and compute its manifest entry."""

import dataclasses
import io
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from .entry import EntryBuilder, FileEntry
from .files import File, size_of
from .frames import CHUNK, FOOTER, HEADER, Damage, FrameOptions, Records, read_frames, sniff
from .handles import Handle


def survey(
    file: File, name: str, frame_options: FrameOptions, visit: Callable[[Records], None] = lambda _: None
) -> tuple[FileEntry, list[Damage]]:
    """Verify a whole file, and return its manifest entry under `name` and the damage that was skipped.

    If the options skip damage, the entry counts only the intact records. Otherwise damage raises an error.
    `visit` is called with each run of intact records.
    """
    entry_builder = EntryBuilder()
    damage: list[Damage] = []
    with file.open() as stream:
        tap, size = _Tap(stream, entry_builder), size_of(stream)
        for unverified in read_frames(dataclasses.replace(file, handle=Handle(tap, 0, size)), frame_options):
            records, error = unverified.verified(frame_options.skip)
            if error:
                raise error
            damage += records.damage
            visit(records)
            entry_builder.add_frames(np.append(0, np.cumsum(records.ends - records.starts + HEADER + FOOTER)))
        tap.seek(tap.seen)
        while tap.read(CHUNK):  # Bytes after damage count towards the size and checksums too.
            pass
    return entry_builder.entry(name, sniff(file)), sorted(damage, key=lambda skipped: skipped.offset)


class _Tap(io.RawIOBase):
    """A stream that passes each byte to an EntryBuilder when it is first read, so that one pass is enough."""

    def __init__(self, stream: BinaryIO, entry_builder: EntryBuilder) -> None:
        self.seen = 0
        self._stream = stream
        self._entry_builder = entry_builder

    def seek(self, offset: int, whence: int = 0) -> int:
        self._stream.seek(offset, whence)
        return self._stream.tell()

    def readinto(self, target: Any) -> int:
        """Read from the stream, and add the bytes that were not seen before to the file's checksum."""
        start = self.tell()
        count = self._stream.readinto(target)  # type: ignore[attr-defined]
        if start <= self.seen < start + count:
            self._entry_builder.add_bytes(memoryview(target)[self.seen - start : count])
            self.seen = start + count
        return count
