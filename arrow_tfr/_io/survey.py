"""A full pass over one file: every checksum, and the entry that a manifest would have for it."""

import dataclasses
import io
from typing import Any, BinaryIO

import numpy as np

from .entry import Entry, Tally
from .files import File, size_of
from .frames import CHUNK, FOOTER, HEADER, Damage, ReadRules, read_frames, sniff
from .handles import Handle


def survey(file: File, name: str, rules: ReadRules) -> tuple[Entry, list[Damage]]:
    """With rules that skip, the entry counts the intact records; with others, damage raises."""
    tally = Tally()
    damage: list[Damage] = []
    with file.open() as stream:
        tap, size = _Tap(stream, tally), size_of(stream)
        for unverified in read_frames(dataclasses.replace(file, handle=Handle(tap, 0, size)), rules):
            records, error = unverified.verified(rules.skip)
            if error:
                raise error
            damage += records.damage
            tally.add_frames(np.append(0, np.cumsum(records.ends - records.starts + HEADER + FOOTER)))
        tap.seek(tap.seen)
        while tap.read(CHUNK):  # what lies behind damage
            pass
    return tally.entry(name, sniff(file)), sorted(damage, key=lambda skipped: skipped.offset)


class _Tap(io.RawIOBase):
    """Tallies each byte of a stream the first time that it is read, so that one pass serves."""

    def __init__(self, stream: BinaryIO, tally: Tally) -> None:
        self.seen = 0
        self._stream = stream
        self._tally = tally

    def seek(self, offset: int, whence: int = 0) -> int:
        self._stream.seek(offset, whence)
        return self._stream.tell()

    def readinto(self, target: Any) -> int:
        start = self.tell()
        count = self._stream.readinto(target)  # type: ignore[attr-defined]
        if start <= self.seen < start + count:
            self._tally.add_bytes(memoryview(target)[self.seen - start : count])
            self.seen = start + count
        return count
