"""A write to a shard set, `name@N`.

The names are fixed, so a set cannot be replaced in one step. All shards are first written under a hidden
folder. A marker leads readers there, and they refuse the set for as long as it says that shards are moving.

Markers also order racing writers, with no lock that a dead one could hold. Each takes a number above those
that it sees and puts its marker. It waits while a lower write is moving, says that it is moving itself, and
withdraws if it then finds a higher marker; so no two move at once. Only an overwrite stops waiting and takes
over, by deleting what the other has staged.
"""

import contextlib
import dataclasses
import itertools
import posixpath
import re
import time
from collections.abc import Container, Iterable, Iterator, Sequence

from arrow_tfr_registry.errors import ConflictError, OptionError, UnknownOutcomeError
from arrow_tfr_registry.filesystem import FileStore, join
from arrow_tfr_registry.listing import Info

from .._dataset import manifest
from .._dataset.log import MOVING, PENDING, Log, marker_owner
from .._dataset.manifest import FILE, SHARDS, Description, Manifest
from .._dataset.names import FOLDER, ShardSet, escape_glob, index_name
from .._io.entry import Entry
from .._io.files import File
from .._io.frames import ReadRules, read_frames
from .._io.writer import Block, Packing, write_blocks
from .destination import Destination, Outcome, files_removed, new_write_id, overtaken, refuse_existing
from .options import ERROR, OVERWRITE, WriteOptions
from .parts import NewFiles, PartWriter

MAX_SHARDS = 99_999
_PAUSES = (0, 0.01, 0.03, 0.1, 0.3, 0.5, 1, 1)  # seconds, while another write is moving its shards
_MANIFEST = "manifest"  # its name among the staged files


class ShardDestination(Destination):
    def __init__(self, store: FileStore, shards: ShardSet, options: WriteOptions) -> None:
        self.url, self.options = store.url(str(shards)), options
        self._store, self._shards = store, shards
        self._root = posixpath.dirname(shards.stem)
        self._write_id = new_write_id()
        self._is_cut = False  # `write` has made the shards themselves.
        self._staging = self._staging_of(self._write_id)
        if options.needs_folder:
            raise OptionError(
                f"{shards} fixes the files, so partition_on, max_*_per_file, if_version and keep_history "
                "need a folder instead."
            )
        if not 1 <= shards.total <= MAX_SHARDS:
            raise OptionError(f"a shard set has from 1 to {MAX_SHARDS:,} shards.", path=self.url)
        self.holds_data = bool(self._present())
        if self.holds_data and (options.mode or ERROR) == ERROR:
            raise refuse_existing(self.url, "shard set", '"overwrite" or "ignore"')
        if self.holds_data and options.adds_to_data:
            raise OptionError(
                f"a shard set has a fixed number of files, so mode={options.mode!r} needs a dataset folder.",
                path=self.url,
            )

    def _staging_of(self, write_id: str) -> str:
        return join(self._root, f"{FOLDER}/staging.{write_id}")

    def _present(self) -> list[str]:
        paths = (join(self._root, name) for name in self._store.names(self._root))
        return [path for path in paths if ShardSet.containing(path) == self._shards]

    def write(self, blocks: Iterable[Block], task: int, packing: Packing, rows: int | None) -> list[Entry]:
        with NewFiles.under(self._store, self._staging, None if rows is None else _staged_index) as files:
            if rows is None:  # They are cut into shards once they have been counted.
                plain = dataclasses.replace(packing, compression=None)
                PartWriter(files, f"part-{task:05d}", self._write_id, plain, None, None).write(blocks)
            else:
                self._is_cut = True
                for index, share in enumerate(
                    _shares(blocks, self._bounds(rows, range(self._shards.total + 1)))
                ):
                    self._write_shard(files, index, share, packing)
        return files.entries

    def _bounds(self, rows: int, indexes: range) -> list[int]:
        """The first row of each of these shards. Sizes differ by one at most."""
        size, extra = divmod(rows, self._shards.total)
        return [index * size + min(index, extra) for index in indexes]

    def _write_shard(self, files: NewFiles, index: int, blocks: Iterable[Block], packing: Packing) -> None:
        name = posixpath.basename(self._shards.shard(index))
        files.close(*write_blocks(files.open(name), name, blocks, packing))

    def written_file(self, entry: Entry) -> File:
        return File(self._store, join(self._staging, entry.path), Info(entry.bytes))

    def steps(self) -> int:
        return 0 if self._is_cut else self._shards.total

    def finish(self, entries: Sequence[Entry], step: int, packing: Packing) -> Entry:
        start, end = self._bounds(sum(entry.rows for entry in entries), range(step, step + 2))
        with NewFiles.under(self._store, self._staging, _staged_index) as files:
            self._write_shard(files, step, self._staged_rows(entries, start, end), packing)
        return files.entries[0]

    def _staged_rows(self, parts: Sequence[Entry], start: int, end: int) -> Iterator[Block]:
        """Rows start..end of the part files, counted across them."""
        for part in parts:
            if start < part.rows and end > 0 and start < end:
                record, offset = max((at for at in part.offsets if at[0] <= start), default=(0, 0))
                for records in read_frames(
                    self.written_file(part), ReadRules(2**63), start=offset, first_record=record
                ):
                    first = int(records.positions.numbers[0])
                    if first >= end:
                        break
                    wanted, error = records[max(start - first, 0) : end - first].verified(False)
                    if error:
                        raise error
                    if len(wanted):
                        yield Block(wanted.data, wanted.frame_bounds())
            start, end = start - part.rows, end - part.rows

    def commit(self, entries: Sequence[Entry], description: Description) -> Outcome:
        store, sidecar = self._store, manifest.path_of(SHARDS, self._shards)
        outcome = self._outcome([join(self._root, entry.path) for entry in entries])
        outcome.description = description
        staged = {posixpath.basename(path): info for path, info in store.files_in(self._staging).items()}
        names = [entry.path for entry in entries if entry.path in staged]
        if MOVING in staged:  # An earlier attempt broke off.
            markers = self._markers_if_highest()
        elif len(names) < len(entries):
            if self._write_id.encode() not in (store.read_if_there(sidecar) or b"") or self._is_under_way():
                raise files_removed(self.url)
            return outcome  # An earlier attempt went through.
        else:
            stamped = (entry._replace(stamp=staged[entry.path].stamp) for entry in entries)
            store.put(
                join(self._staging, _MANIFEST), Manifest(description, (*stamped,), self._write_id).to_bytes()
            )
            markers = self._take_turn()
        try:
            self._move_into_place(markers, names, has_manifest=MOVING not in staged or _MANIFEST in staged)
        except ConflictError:
            raise
        except Exception as error:
            raise UnknownOutcomeError(
                f"moving the shards into place failed ({error!r}). The outcome is unknown: the set may be "
                'half replaced, and then does not read until it is written again with mode="overwrite".',
                path=self.url,
            ) from error
        with outcome.despite_failure(str(self.url), "its indexes are not up to date. Run `arrow-tfr index`"):
            store.map(lambda entry: self._place_index(entry.path, staged), entries)
        with outcome.despite_failure(str(self.url), "hidden files of it remain"):
            store.remove(markers)
            self._clear_staging(self._write_id)
        return outcome

    def _place_index(self, name: str, staged: Container[str]) -> None:
        path = join(self._root, index_name(name))
        if _staged_index(name) in staged and self.options.manifest:
            self._store.make_parent(path)
            self._store.rename(join(self._staging, _staged_index(name)), path)
        elif self.holds_data:
            self._store.remove([path])

    def _markers(self) -> list[str]:
        log = Log(self._store, self._root)
        return [log.path(name) for name in log.shard_markers(self._shards)]

    def _is_under_way(self) -> bool:
        return any(marker_owner(marker) != self._write_id for marker in self._markers())

    def _markers_if_highest(self) -> list[str]:
        markers = self._markers()
        if not markers or marker_owner(markers[-1]) != self._write_id:
            raise overtaken(self.url)
        return markers

    def _is_still_highest(self, markers: list[str]) -> bool:
        return self._markers()[-1:] == markers[-1:]

    def _take_turn(self) -> list[str]:
        """The markers up to our own, which is the last. Nothing that a reader sees is changed."""
        numbers = [int(marker.split(".")[-2]) for marker in self._markers() if marker_owner(marker)]
        suffix = f".{max(numbers, default=0) + 1:06d}.{self._write_id}"
        self._store.put(
            manifest.path_of(PENDING, self._shards, suffix), b"A write to this set takes its turn.\n"
        )
        for pause in _PAUSES:
            time.sleep(pause)
            markers = self._markers_if_highest()
            owners = filter(None, map(marker_owner, markers[:-1]))
            if not (
                is_busy := any(self._store.info(join(self._staging_of(owner), MOVING)) for owner in owners)
            ):
                break
        if self.options.mode != OVERWRITE and (is_busy or self._present()):
            raise overtaken(self.url)
        return markers

    def _move_into_place(self, markers: list[str], names: list[str], *, has_manifest: bool) -> None:
        store, sidecar = self._store, manifest.path_of(SHARDS, self._shards)
        moving, lower = join(self._staging, MOVING), markers[:-1]
        store.put(moving, b"Readers are to refuse the set.\n")
        if len(names) == self._shards.total and not self._is_still_highest(markers):
            store.remove([moving])
            raise overtaken(self.url)
        for marker in lower:
            owner = marker_owner(marker) or repr(store.read_if_there(marker))
            for write_id in re.findall(r"[0-9a-f]{12}", owner)[-1:]:
                self._clear_staging(write_id)
        try:
            if has_manifest and self.options.manifest:
                store.rename(join(self._staging, _MANIFEST), sidecar)
            elif has_manifest:
                store.remove([sidecar])
            store.map(lambda name: store.rename(join(self._staging, name), join(self._root, name)), names)
        except FileNotFoundError:
            if store.info(moving):
                if self._is_still_highest(markers):  # as when a move of an earlier attempt lands late
                    raise
                store.remove([moving])  # An overwrite has begun to take over, and answers for the set.
                raise overtaken(self.url) from None
        if not store.info(moving):
            raise TimeoutError(
                "an overwrite took this write for dead"
            )  # A copy of ours may have landed late.
        alone = {manifest.name_of(FILE, self._shards.shard(index)) for index in range(self._shards.total)}
        folder = posixpath.dirname(
            sidecar
        )  # It may have manifests of shards that were once written one by one.
        store.remove(join(folder, name) for name in alone.intersection(store.names(folder)))
        store.remove([*(marker for marker in lower if not marker_owner(marker)), moving])

    def abort(self, error: BaseException | None) -> None:
        """Once the old shards are being replaced, the staged ones are kept for another attempt."""
        own = [marker for marker in self._markers() if marker_owner(marker) == self._write_id]
        if not (own and self._store.info(join(self._staging, MOVING))):
            self._store.remove(own)
            self._clear_staging(self._write_id)

    def _clear_staging(self, write_id: str) -> None:
        staging = self._staging_of(write_id)
        self._store.remove(self._store.files_under(staging))
        if self._store.can.has_folders:
            with contextlib.suppress(Exception):
                self._store.fs.rmdir(staging)
        self._store.remove_empty_folders(self._root, [FOLDER])

    def _outcome(self, paths: list[str]) -> Outcome:
        shards = self._shards
        pattern = f"{escape_glob(shards.stem)}-?????-of-{shards.total:05d}{escape_glob(shards.suffix)}"
        return Outcome(list(map(self._store.location, paths)), self._store.location(pattern))

    def as_it_is(self) -> Outcome:
        return self._outcome(self._present())


def _staged_index(name: str) -> str:
    return posixpath.basename(index_name(name))


def _shares(blocks: Iterable[Block], bounds: list[int]) -> Iterator[Iterator[Block]]:
    """The rows between each two bounds. Each share must be used up before the next is asked for."""
    stream = iter(blocks)
    rest: list[Block] = []

    def take(count: int) -> Iterator[Block]:
        while count:
            block = rest.pop() if rest else next(stream)
            head, tail = block.split(min(count, len(block)))
            rest.extend([tail] if len(tail) else [])
            count -= len(head)
            yield head

    return (take(end - start) for start, end in itertools.pairwise(bounds))
