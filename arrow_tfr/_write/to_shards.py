"""A write to a shard set, `name@N`. Readers refuse the set while it is half replaced."""

import dataclasses
import posixpath
from collections.abc import Iterable, Iterator, Sequence

from arrow_tfr_errors import OptionError
from arrow_tfr_storage.filesystem import FileStore, join
from arrow_tfr_storage.listing import Info

from .._codec.survey import Surveyor
from .._dataset import manifest
from .._dataset.log import MOVING
from .._dataset.manifest import FILE, SHARDS, Description, Manifest
from .._dataset.names import ShardSet, companion_names, escape_glob, shard_sets
from .._io.entry import FileEntry
from .._io.files import File
from .._io.frames import FrameOptions, read_frames
from .._io.writer import Block, CompressionSettings, write_blocks
from .destination import CommittedFiles, Destination, Staged, files_at_once, files_removed, refuse_existing
from .options import ERROR, OVERWRITE, WriteOptions
from .parts import NewFiles, PartWriter
from .swap import Swap, staged_companions

MAX_SHARDS = 99_999
_MANIFEST = "manifest"  # the manifest's name in the staging folder


class ShardDestination(Destination):
    """A fixed number of shard files, which are staged and then moved into place by a `Swap`.

    If the number of rows is known, the shards are written directly. Otherwise `write` makes uncompressed part
    files, and `finish` makes each shard from those.
    """

    def __init__(self, store: FileStore, shards: ShardSet, options: WriteOptions) -> None:
        self.url, self.options = store.url(str(shards)), options
        self._store, self._shards = store, shards
        self._root = posixpath.dirname(shards.stem)
        self._swap = Swap(store, str(shards), self.url)
        self._wrote_shards = False  # whether the final shards were written, and not part files
        self._staging = self._swap.staging
        self.files_at_once = files_at_once(store, options.threads)
        if options.needs_folder:
            raise OptionError(
                f"{shards} is a fixed set of files with no history. Partitions, limits on a file's size, "
                "upserts, idempotency keys, metadata and versions need a dataset folder instead."
            )
        if not 1 <= shards.total <= MAX_SHARDS:
            raise OptionError(f"a shard set has from 1 to {MAX_SHARDS:,} shards.", path=self.url)
        self.holds_data = bool(self._existing_shards())
        if self.holds_data and (options.mode or ERROR) == ERROR:
            raise refuse_existing(self.url, "shard set", '"overwrite" or "ignore"')
        if self.holds_data and options.adds_to_data:
            raise OptionError(
                f"a shard set has a fixed number of files, so mode={options.mode!r} needs a dataset folder.",
                path=self.url,
            )

    def _existing_shards(self) -> list[str]:
        """List the paths of the set's shards that exist now."""
        paths = (join(self._root, name) for name in self._store.names(self._root))
        return [path for path in paths if ShardSet.containing(path) == self._shards]

    def _other_sizes(self) -> list[str]:
        """List the shards, manifests and indexes of the sets that have this name and another size."""
        own, paths = self._shards, []
        names = (join(self._root, name) for name in self._store.names(self._root))
        for shards, present in shard_sets(names).items():
            if shards != own == shards._replace(total=own.total):
                paths += [*present, manifest.path_of(SHARDS, shards)]
                paths += [
                    join(self._root, name)
                    for path in present
                    for name in companion_names(posixpath.basename(path))
                ]
        return paths

    def write(self, blocks: Iterable[Block], task: int, packing: CompressionSettings) -> list[FileEntry]:
        plain, prefix = dataclasses.replace(packing, compression=None), f"part-{task:05d}"
        with NewFiles.under(self._store, self._staging) as files:
            writer = PartWriter(files, prefix, self._swap.write_id, plain, self.options)
            writer.write(Block(block.data, block.bounds) for block in blocks)
        return files.entries

    def divide(self, rows: int) -> Sequence[int] | None:
        self._wrote_shards = True
        return self._first_rows(rows, range(self._shards.total + 1))

    def write_file(self, blocks: Iterable[Block], number: int, packing: CompressionSettings) -> FileEntry:
        """Write the shard with this number into the staging folder, and return its manifest entry."""
        name = posixpath.basename(self._shards.shard(number))
        with NewFiles.under(self._store, self._staging, staged_companions) as files:
            files.close(*write_blocks(files.open(name), name, blocks, packing))
        return files.entries[0]

    def _first_rows(self, rows: int, indexes: range) -> list[int]:
        """Return the first row number of each of these shards. Their sizes differ by at most one row."""
        size, extra = divmod(rows, self._shards.total)
        return [index * size + min(index, extra) for index in indexes]

    def written_file(self, entry: FileEntry) -> File:
        return File(self._store, join(self._staging, entry.path), Info(entry.bytes))

    def steps(self) -> int:
        return 0 if self._wrote_shards else self._shards.total

    def finish(self, staged: Staged, step: int, packing: CompressionSettings) -> FileEntry:
        """Write shard number `step` from its share of the staged rows, and return its manifest entry."""
        entries, schema, header = staged
        start, end = self._first_rows(sum(entry.rows for entry in entries), range(step, step + 2))
        blocks = (block.replace(header=header) for block in self._staged_rows(entries, start, end))
        return self.write_file(map(Surveyor(schema).surveyed, blocks), step, packing)

    def _staged_rows(self, parts: Sequence[FileEntry], start: int, end: int) -> Iterator[Block]:
        """Yield the rows from `start` up to `end`, numbered across all the staged part files."""
        for part in parts:
            if start < part.rows and end > 0 and start < end:
                record, offset = max((at for at in part.offsets if at[0] <= start), default=(0, 0))
                for records in read_frames(
                    self.written_file(part), FrameOptions(2**63), start=offset, first_record=record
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

    def commit(self, entries: Sequence[FileEntry], description: Description) -> CommittedFiles:
        store, swap, sidecar = self._store, self._swap, manifest.path_of(SHARDS, self._shards)
        committed = self._describe_shards([join(self._root, entry.path) for entry in entries])
        committed.description = description
        staged, others = swap.staged(), self._other_sizes() if self.options.mode == OVERWRITE else []
        names = [entry.path for entry in entries if entry.path in staged]
        if MOVING in staged:  # An earlier attempt to commit stopped while moving files.
            markers = swap.markers_if_highest()
        elif len(names) < len(entries):
            if swap.write_id.encode() not in (store.read_if_there(sidecar) or b"") or swap.has_rival():
                raise files_removed(self.url)
            return committed  # An earlier attempt to commit succeeded.
        else:
            stamped = tuple(entry.replace(stamp=staged[entry.path].stamp) for entry in entries)
            content = Manifest(write_id=swap.write_id, files=stamped, description=description).to_bytes()
            store.put(join(self._staging, _MANIFEST), content)
            if self.holds_data or others:
                store.sync([join(self._staging, name) for name in (*names, _MANIFEST)])
            markers = swap.take_turn(self.options.mode == OVERWRITE, self._existing_shards)

        def move_files() -> None:
            if not self.options.manifest:
                store.remove([sidecar])
            elif MOVING not in staged or _MANIFEST in staged:
                store.rename(join(self._staging, _MANIFEST), sidecar)
            store.map(lambda name: store.rename(join(self._staging, name), join(self._root, name)), names)
            # The shards may once have been written one by one, each with a manifest of its own.
            file_manifests = {manifest.name_of(FILE, entry.path) for entry in entries}
            folder = posixpath.dirname(sidecar)
            store.remove(join(folder, name) for name in file_manifests.intersection(store.names(folder)))
            if others:
                store.sync([self._root, folder])
                store.remove(others)

        def place_companions(entry: FileEntry) -> None:
            swap.place_companions(
                entry.path, entry.path, staged if self.options.manifest else (), self.holds_data
            )

        swap.move(markers, move_files, can_withdraw=len(names) == len(entries))
        with committed.despite_failure(swap.url, "its indexes are not up to date. Run `arrow-tfr index`"):
            store.map(place_companions, entries)
        swap.finish(markers, committed)
        return committed

    def abort(self, error: BaseException | None) -> None:
        self._swap.abort()

    def _describe_shards(self, paths: list[str]) -> CommittedFiles:
        """Return the locations of these shard files, and a glob that matches the whole set."""
        shards = self._shards
        pattern = f"{escape_glob(shards.stem)}-?????-of-{shards.total:05d}{escape_glob(shards.suffix)}"
        return CommittedFiles(list(map(self._store.location, paths)), self._store.location(pattern))

    def existing_files(self) -> CommittedFiles:
        return self._describe_shards(self._existing_shards())
