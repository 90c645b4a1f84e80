"""Finding, building and storing the index of a data file."""

import contextlib
import dataclasses
import os
import posixpath
import time
import warnings
from collections.abc import Sequence
from typing import Any

import crc32c
import numpy as np

from arrow_tfr_errors import ForbiddenError, OptionError, SchemaError, TFRecordError
from arrow_tfr_storage.filesystem import FileStore, join
from arrow_tfr_storage.threads import ordered_map

from .._codec.decoder import Decoder, Request
from .._codec.inference import EmbeddedSchemaFound, Observations
from .._codec.record_formats import decoder_for
from .._io.compression import BLOCK, CODECS
from .._io.files import File, requests_at_once
from .._io.frames import FrameOptions, Records, read_frames, sniff
from .._io.handles import Handle
from .._io.index import SMALL, Index, IndexBuilder
from .._io.restarts import find_restarts
from .._io.upload import replacing
from .._warnings import warn_all
from .index_cache import IndexCache, put_like, timeout_for
from .names import index_name
from .snapshot import DataFile, root_of

_NO_CHECKSUM = -1
_MOST_KEYS = 10_000


class Indexes:
    """Finds or builds the indexes of files that have been checked against their manifests, and keeps them.

    `most_marks` limits the marks in memory for each byte of the files. Threads may share it.
    """

    def __init__(
        self, frame_options: FrameOptions, cache: IndexCache, threads: int, most_marks: float = 1
    ) -> None:
        self._frame_options, self.cache, self._threads, self._most_marks = (
            frame_options,
            cache,
            threads,
            most_marks,
        )
        self._known: dict[tuple[str, Any], Index] = {}

    def of(self, file: DataFile) -> Index:
        """Return a file's index. If another process is building it, wait a while for that."""
        deadline, pause = time.monotonic() + timeout_for(file), 0.05
        while (index := self._load_or_build(file, time.monotonic() < deadline)) is None:
            time.sleep(pause := min(2 * pause, 2))
        return index

    def load(self, files: Sequence[DataFile]) -> list[Index]:
        """Return the files' indexes.

        Processes that share an `index_dir` each build those that no other has.
        """
        is_local = all(file.is_local for file in files)
        at_once = min(self._threads if is_local else min(requests_at_once(files), 16), len(files)) or 1
        found = list(ordered_map(self._load_or_build, files, at_once))
        return [index or self.of(file) for file, index in zip(files, found)]

    def stored(self, file: DataFile) -> Index | None:
        """Return a file's index if it lies beside the file or in the cache."""
        if self._frame_options.skip or file.store is None or file.size < SMALL:
            return None
        if found := _load_index(file, file.store, _stored_path(file)):
            return found
        cached = self.cache.path_of(file, "index 2")
        return _load_index(file, self.cache.store, cached, is_cached=True) if cached else None

    def _load_or_build(self, file: DataFile, may_wait: bool = True) -> Index | None:
        """Return a file's index, building it if none is stored.

        Unless `may_wait`, return None if another process is building it.
        """
        key = file.location, file.handle
        if key not in self._known and (index := self.stored(file) or self._built(file, may_wait)):
            self._known[key] = (
                index
                if self._frame_options.skip or index.is_compressed
                else index.thinned(int(self._most_marks * file.size))
            )
        return self._known.get(key)

    def _built(self, file: DataFile, may_wait: bool) -> Index | None:
        """Take a DALI `.idx` beside the file, or else read the file.

        Return None if another process does so.
        """
        entry, options = file.entry, self._frame_options
        if options.skip or file.store is None or file.size < SMALL:
            if entry and file.is_remote and not (options.skip or entry.compression):
                return Index(np.array([(0, 0), (entry.rows, file.size)], np.int64))
            return _walked(file, options)
        dali_index, is_newer = _load_dali_index(file, file.store)
        if dali_index and is_newer:
            return dali_index
        if (cached := self.cache.path_of(file, "index 2")) is None:
            return _walked(file, options)
        with self.cache.claim(cached, file) as is_mine:
            if may_wait and not is_mine:
                return None
            # Another process may have just built it.
            if found := _load_index(file, self.cache.store, cached, is_cached=True):
                return found
            found = _walked(file, options)
            self.cache.put(cached, found.to_bytes(file.size, 0, _NO_CHECKSUM), file)
        if dali_index and not np.array_equal(dali_index.marks, found.marks):
            _warn_of_stale_index(str(dali_index.origin), "it is not of this file", "index --dali")
        # Loading it again leaves the windows of its restart points out of memory.
        return (found.restarts and _load_index(file, self.cache.store, cached, is_cached=True)) or found


def _stored_path(file: File) -> str:
    """Return the path at which a file's index is kept beside its manifest."""
    name = file.entry.path if file.entry else posixpath.basename(file.path)
    return join(root_of(file), index_name(name))


def content_checksum(file: File) -> int:
    """Return a number that identifies a file's content better than its size and edge checksum do.

    It is the entry's checksum of all the bytes, or else a checksum of the store's stamp, or else
    _NO_CHECKSUM.
    """
    if file.entry:
        return file.entry.crc32c
    return crc32c.crc32c(file.info.stamp.encode()) | 1 << 32 if file.info.stamp else _NO_CHECKSUM


def read_if_present(store: FileStore, path: str) -> bytes | None:
    """Return a file's content, or None if it is missing or may not be read."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError, ForbiddenError):
        return store.read(path)
    return None


def _is_newer(path: str, file: File) -> bool:
    """Tell whether the index at `path` is at least as new as its data file. A remote one is assumed to be."""
    return not file.is_local or os.stat(path).st_mtime_ns >= file.info.version[0]


def _load_index(file: File, store: FileStore, path: str, *, is_cached: bool = False) -> Index | None:
    """Load the index at `path`, or return None if it is missing, damaged or possibly stale."""
    may_have_windows = not file.entry or bool(file.entry.compression and not file.entry.blocks)
    try:
        index, size, edges, checksum = Index.load(store, path, may_have_windows=may_have_windows or is_cached)
        if size != file.size or not (is_cached or edges == file.edges()):
            raise ValueError("it is of an earlier version of the file")
        if file.entry and (
            index.rows != file.entry.rows or not (is_cached or checksum == content_checksum(file))
        ):
            raise ValueError("it is of an earlier version of the file")
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except ValueError as error:
        if not is_cached:
            _warn_of_stale_index(store.url(path), str(error), "index")
        return None
    # Copying a file with its index changes their times and stamps. That deserves no warning, but the index
    # can then no longer be trusted.
    is_trusted = (
        is_cached or file.entry or (_is_newer(path, file) and content_checksum(file) in (checksum, -1))
    )
    return index if is_trusted or index.blocks is not None else None


def _load_dali_index(file: File, store: FileStore) -> tuple[Index | None, bool]:
    """Load a DALI text index beside the file, which has the offset and length of each frame.

    Return the index, or None, and whether it is at least as new as the file.
    """
    stem = posixpath.splitext(file.path)[0]
    for path in dict.fromkeys([f"{file.path}.idx", f"{stem}.idx", f"{file.path}.index", f"{stem}.index"]):
        if (content := read_if_present(store, path)) is None:
            continue
        try:
            offsets, lengths = np.fromstring(content, np.int64, sep=" ").reshape(-1, 2).T
        except ValueError:
            offsets = lengths = np.zeros(0, np.int64)
        bounds = np.append(offsets, file.size)
        if (
            len(offsets)
            and not bounds[0]
            and np.array_equal(np.diff(bounds), lengths)
            and lengths.min() >= 16
        ):
            index_builder = IndexBuilder()
            index_builder.add(bounds, 0, 0)
            return dataclasses.replace(index_builder.index(), origin=store.url(path)), _is_newer(path, file)
        if path == f"{file.path}.idx":  # An index under the other names may belong to another file.
            _warn_of_stale_index(store.url(path), "its frames do not add up to this file", "index --dali")
    return None, False


def _warn_of_stale_index(url: str, reason: str, command: str) -> None:
    warn_all(
        [f"{url}: this index is stale or damaged ({reason}), and is not used. Run `arrow-tfr {command}`."]
    )


def _walked(file: DataFile, frame_options: FrameOptions) -> Index:
    """Build a file's index by reading all its frames. If no schema is stored for it, note their types too."""
    compression = file.entry.compression if file.entry else sniff(file)
    compression = compression if compression in CODECS else None
    source = file
    if compression and file.is_remote:  # It is read twice, so it is fetched into a temporary file.
        with file.open() as stream:
            file.check_unchanged(stream)
            source = dataclasses.replace(file, handle=Handle.copy_of(stream), checked=False)
    builder = IndexBuilder(BLOCK.bit_length() - 1 if compression else 10, keeps_all=frame_options.skip)
    seen = (
        None
        if frame_options.skip or (file.description and file.description.schema)
        else Observations(_MOST_KEYS)
    )
    decoder = decoder_for(Request(discover=True, max_columns=_MOST_KEYS))
    for records in filter(len, read_frames(source, frame_options, chunk_size=decoder.chunk_size)):
        bounds = records.frame_bounds()
        builder.add(bounds, records.positions.first, records.positions.base + int(bounds[0]))
        if seen and not _observe(records, decoder, seen):
            seen = None
    index = dataclasses.replace(builder.index(bool(compression)), types=seen.to_bytes() if seen else b"")
    if file.entry and not frame_options.skip and index.rows != file.entry.rows:
        raise file.changed()
    if not compression:
        return index
    with source.open() as stream:
        return dataclasses.replace(
            index, restarts=find_restarts(stream, compression, file.size, index.frame_bytes)
        )


def _observe(records: Records, decoder: Decoder, seen: Observations) -> bool:
    """Add the types of some records. Return False if they have none that inference could settle."""
    with contextlib.suppress(SchemaError, EmbeddedSchemaFound):
        intact, error = records.verified(False)
        for batch in decoder.batches(intact, intact.positions):
            seen.add(batch)
        return error is None
    return False


def store_index(file: DataFile, frame_options: FrameOptions, *, dali: bool) -> tuple[int, str | None]:
    """Build and store a file's index. Return its number of records and the index's URL, if it needs one.

    `dali` writes a DALI `.idx` text file instead.
    """
    if file.store is None:
        raise OptionError("an index lies beside its file, so the source cannot be a pipe.")
    is_compressed, path = (
        bool(file.entry and file.entry.compression) or sniff(file) in CODECS,
        _stored_path(file),
    )
    if not dali:
        with warnings.catch_warnings(action="ignore"):
            index = _load_index(file, file.store, path) if is_compressed else None
        # The index that was written with the file needs no windows.
        if index is None or index.blocks is None:
            index = _walked(file, frame_options)
            if file.size >= SMALL:
                put_like(
                    file.store, path, index.to_bytes(file.size, file.edges(), content_checksum(file)), file
                )
        return index.rows, file.store.url(path) if file.size >= SMALL else None
    if is_compressed:
        raise TFRecordError(
            "an .idx is for a plain file. Unpack this with `arrow-tfr convert`.", path=file.url
        )
    count = 0
    with replacing(file.store, f"{file.path}.idx") as text:
        for records in filter(len, read_frames(file, frame_options)):
            bounds = records.frame_bounds()
            pairs = zip((bounds + records.positions.base).tolist(), np.diff(bounds).tolist())
            text.write("".join(f"{start} {length}\n" for start, length in pairs).encode())
            count += len(records)
    return count, file.store.url(f"{file.path}.idx")
