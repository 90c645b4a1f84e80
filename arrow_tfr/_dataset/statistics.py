"""Finding a data file's statistics, and adding them to a file that has none."""

import base64
import contextlib
import functools
import posixpath
from collections.abc import Collection, Iterator, Sequence

from arrow_tfr_storage.filesystem import FileStore, join
from arrow_tfr_storage.threads import ordered_map

from .._codec.survey import Surveyor
from .._io.files import File, requests_at_once
from .._io.frames import FrameOptions, read_frames
from .._io.index import SMALL
from .._io.statistics import Statistics
from .._io.statistics_builder import StatisticsBuilder
from .._io.writer import Block
from .index_cache import IndexCache
from .indexes import Indexes, content_checksum, read_if_present
from .names import statistics_name
from .snapshot import DataFile, root_of


def summary_of(file: DataFile) -> Statistics | None:
    """Return the statistics in a file's manifest entry, if they can be trusted without opening the file.

    The files of a dataset or shard set never change. A lone file may have been replaced by another program.
    """
    entry = file.entry
    if not (entry and entry.statistics):
        return None

    is_as_listed = entry.bytes == file.size and (file.is_local or entry.stamp is None or file.bears_stamp)
    if not (file.checked or (is_as_listed and not file.is_alone)):
        return None
    try:
        found = Statistics.from_bytes(base64.b64decode(entry.statistics), file.url)
    except ValueError:
        return None
    return found if found and found.file == (entry.bytes, entry.edges_crc32c, entry.crc32c) else None


def _path_of(file: File) -> str:
    """Return the path of the file that holds a data file's statistics."""
    return join(
        root_of(file), statistics_name(file.entry.path if file.entry else posixpath.basename(file.path))
    )


def stored_statistics(files: Sequence[DataFile]) -> Iterator[Statistics | None]:
    """Yield the statistics of each file's blocks, or None where they are missing, stale or damaged."""

    @functools.cache
    def listed(store: FileStore, folder: str) -> Collection[str]:
        with contextlib.suppress(PermissionError):
            return set(store.names(folder) if store.can.lists_reliably else ())
        return ()

    def path_if_likely(file: DataFile) -> str | None:
        """One listing saves a request for each of another tool's files."""
        if file.store is None or file.size < SMALL:
            return None
        folder, name = posixpath.split(path := _path_of(file))
        return path if (file.entry and file.entry.statistics) or name in listed(file.store, folder) else None

    def load(pair: tuple[DataFile, str | None]) -> Statistics | None:
        file, path = pair
        if not (file.store and path and (content := read_if_present(file.store, path))):
            return None
        found = Statistics.from_bytes(content, file.store.url(path))
        return found if found and found.file == _identity(file) else None

    return ordered_map(
        load, zip(files, map(path_if_likely, files)), min(requests_at_once(files), len(files)) or 1
    )


def _identity(file: File) -> tuple[int, int, int]:
    """Return what ties statistics to one version of a file. Locally, that includes when it was changed."""
    checksum = content_checksum(file)
    if file.is_local and not file.entry:
        checksum = file.info.version[0]
    return file.size, file.edges(), checksum


def store_statistics(file: DataFile, frame_options: FrameOptions) -> None:
    """Read a file that has no current statistics, and store them beside it."""
    if file.store is None or file.size < SMALL or next(stored_statistics([file])):
        return
    builder, surveyor = StatisticsBuilder(), Surveyor(file.description.schema if file.description else None)
    for unverified in filter(len, read_frames(file, frame_options, chunk_size=lambda: 1 << 20)):
        records, error = unverified.verified(False)
        if error:
            raise error
        block = surveyor.surveyed(Block(records.data, records.frame_bounds()))
        builder.add(block.bounds, block.columns, block.rows)
    blocks = (
        Indexes(frame_options, IndexCache.at(None, None), 1).of(file).blocks
        if file.entry and file.entry.blocks
        else None
    )
    summary, content = builder.finish(_identity(file), [] if blocks is None else blocks.tolist())
    if summary:
        file.store.put(_path_of(file), content or base64.b64decode(summary))
