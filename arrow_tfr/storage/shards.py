"""A write to a shard set, `name@N`.

The names are fixed, so a set cannot be replaced in one step. All shards are first written under a hidden
folder; a marker then makes readers refuse the set for as long as they are moved into place.
"""

import contextlib
import dataclasses
import itertools
import os
import posixpath
import re
import secrets
from collections.abc import Iterable, Iterator

import numpy as np
from fsspec import AbstractFileSystem

from arrow_tfr_registry.errors import OptionError
from arrow_tfr_registry.filesystem import is_local, names_in, url_of

from . import manifest
from .dataset import APPEND, ERROR, OVERWRITE_PARTITIONS, files_removed, refuse_existing
from .files import DataFile
from .frames import FOOTER, HEADER, ReadRules, read_frames
from .manifest import FILE, FOLDER, PENDING, SHARDS, Description, Entry, Manifest
from .names import ShardSet
from .parts import PartWriter
from .sink import Block, Packing, move, put, remove, write_file
from .sources import files_under

MAX_SHARDS = 99_999


@dataclasses.dataclass(frozen=True)
class ShardWrite:
    fs: AbstractFileSystem
    shards: ShardSet
    with_manifest: bool
    write_id: str
    exists: bool
    mode: str

    @classmethod
    def plan(cls, fs: AbstractFileSystem, shards: ShardSet, mode: str, with_manifest: bool) -> "ShardWrite":
        url = url_of(fs, str(shards))
        if not 1 <= shards.total <= MAX_SHARDS:
            raise OptionError(f"a shard set has from 1 to {MAX_SHARDS:,} shards.", path=url)
        folder = posixpath.dirname(shards.stem)
        exists = any(
            ShardSet.containing(posixpath.join(folder, name)) == shards for name in names_in(fs, folder)
        )
        if exists and mode == ERROR:
            raise refuse_existing(url, "shard set", '"overwrite" or "ignore"')
        if exists and mode in (APPEND, OVERWRITE_PARTITIONS):
            raise OptionError(
                f"a shard set has a fixed number of files, so mode={mode!r} needs a dataset folder.", path=url
            )
        return cls(fs, shards, with_manifest, secrets.token_hex(6), exists, mode)

    @property
    def root(self) -> str:
        return posixpath.dirname(self.shards.stem)

    @property
    def _staging(self) -> str:
        return posixpath.join(self.root, FOLDER, f"staging.{self.write_id}")

    @property
    def _marker(self) -> str:
        return manifest.path_of(PENDING, self.shards, "")

    @property
    def _marker_text(self) -> bytes:
        return f"The shards of this set are being replaced by the write {self.write_id}.\n".encode()

    def part_writer(self) -> PartWriter:
        """For rows whose number is not known until all are written."""
        return PartWriter(self.fs, self._staging, self.write_id, 0, None)

    def bounds(self, rows: int) -> list[int]:
        """The first row of each shard, and the end. Sizes differ by one at most."""
        size, extra = divmod(rows, self.shards.total)
        return [index * size + min(index, extra) for index in range(self.shards.total + 1)]

    def write_all(self, blocks: Iterable[Block], rows: int, packing: Packing) -> list[Entry]:
        stream = iter(blocks)
        rest: list[Block] = []

        def take(count: int) -> Iterator[Block]:
            while count:
                block = rest.pop() if rest else next(stream)
                head, tail = block.split(min(count, len(block)))
                rest.extend([tail] if len(tail) else [])
                count -= len(head)
                yield head

        pairs = enumerate(itertools.pairwise(self.bounds(rows)))
        return [self.write_shard(index, take(end - start), packing) for index, (start, end) in pairs]

    def write_shard(self, index: int, blocks: Iterable[Block], packing: Packing) -> Entry:
        name = posixpath.basename(self.shards.shard(index))
        draft, entry = write_file(self.fs, f"{self._staging}/{name}", name, blocks, packing)
        draft.publish()
        return entry

    def staged_rows(self, parts: list[Entry], start: int, end: int) -> Iterator[Block]:
        """Rows start..end of what the part writer wrote, counted across its files."""
        for part in parts:
            if start < part.rows and end > 0 and start < end:
                record, offset = max((at for at in part.offsets if at[0] <= start), default=(0, 0))
                file = DataFile(self.fs, f"{self._staging}/{part.path}", part.bytes)
                for records in read_frames(file, ReadRules(2**63), start=offset, first_record=record):
                    first = int(records.positions.numbers[0])
                    if first >= end:
                        break
                    wanted, error = records.select(slice(max(start - first, 0), end - first)).verified(False)
                    if error:
                        raise error
                    if len(wanted):
                        yield Block(wanted.data, np.append(wanted.starts - HEADER, wanted.ends[-1] + FOOTER))
            start, end = start - part.rows, end - part.rows

    def commit(self, entries: list[Entry], description: Description) -> Manifest:
        """Safe to run twice: it goes on where its own marker stands, and needs all shards to begin."""
        result = Manifest(description, tuple(entries))
        sidecar, staged_sidecar = manifest.path_of(SHARDS, self.shards), f"{self._staging}/manifest"
        staged = set(names_in(self.fs, self._staging))
        marker = self._read(self._marker)
        if marker != self._marker_text:
            if not staged >= result.by_path.keys():
                if marker or self._read(sidecar) != result.to_bytes():
                    raise files_removed(url_of(self.fs, str(self.shards)))
                self._clear_staging()
                return result
            self.plan(self.fs, self.shards, self.mode, self.with_manifest)  # Another may have come first.
        put(self.fs, staged_sidecar, result.to_bytes())  # On a full disk this fails while all is whole.
        put(self.fs, self._marker, self._marker_text)
        for name in filter(staged.__contains__, result.by_path):
            move(self.fs, f"{self._staging}/{name}", posixpath.join(self.root, name))
        own = {manifest.name_of(FILE, entry.path) for entry in entries}  # of shards once written one by one
        folder = posixpath.dirname(sidecar)
        remove(self.fs, [f"{folder}/{name}" for name in own.intersection(names_in(self.fs, folder))])
        move(self.fs, staged_sidecar, sidecar) if self.with_manifest else remove(self.fs, [sidecar])
        remove(self.fs, [self._marker])
        for write_id in {self.write_id, *re.findall(r"[0-9a-f]{12}", repr(marker))}:  # and one that broke off
            dataclasses.replace(self, write_id=write_id)._clear_staging()
        return result

    def _read(self, path: str) -> bytes | None:
        try:
            return self.fs.cat_file(path)
        except FileNotFoundError:
            return None

    def abort(self, error: BaseException) -> None:
        """Once the old shards are being replaced, the staged ones are kept for a retry."""
        with contextlib.suppress(OSError):
            if self._read(self._marker) != self._marker_text:
                self._clear_staging()

    def _clear_staging(self) -> None:
        with contextlib.suppress(OSError):
            remove(self.fs, files_under(self.fs, self._staging))
            if is_local(self.fs):
                os.rmdir(self._staging)
                os.rmdir(posixpath.dirname(self._staging))
