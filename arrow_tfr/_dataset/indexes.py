"""Finding, building and storing the index of a data file."""

import contextlib
import dataclasses
import hashlib
import os
import posixpath
from collections.abc import Iterator

import crc32c
import numpy as np

from arrow_tfr_errors import ForbiddenError, OptionError, TFRecordError
from arrow_tfr_storage.filesystem import LOCAL, FileStore, join

from .._io.compression import CODECS
from .._io.files import File
from .._io.frames import FrameOptions, read_frames, sniff
from .._io.index import SMALL, Index, IndexBuilder
from .._io.picking import is_seekable, no_random_access
from .._io.upload import replacing
from .._warnings import warn_all
from .names import index_name
from .snapshot import root_of

_NO_CHECKSUM = -1


def index_of(file: File, frame_options: FrameOptions) -> Index:
    """Return the index of a file that has already been checked against its manifest.

    It tries the stored index, the user's cache, and a DALI `.idx` beside the file, and otherwise builds the
    index by reading the file. A stored index that does not match the file gives a warning and is not used.
    """
    entry = file.entry
    if frame_options.skip or file.store is None or file.size < SMALL:
        if entry and file.is_remote and not (frame_options.skip or entry.compression):
            return Index(np.array([(0, 0), (entry.rows, file.size)], np.int64))
        return _walked(file, frame_options)
    if found := _load_index(file, file.store, _stored_path(file)):
        return found
    if (cached := _cached_path(file)) and (found := _load_index(file, LOCAL, cached, is_cached=True)):
        return found
    dali_index, is_newer = _load_dali_index(file, file.store)
    if dali_index and is_newer:
        return dali_index
    found = _walked(file, frame_options)
    if dali_index and not np.array_equal(dali_index.marks, found.marks):
        _warn_of_stale_index(str(dali_index.origin), "it is not of this file", "index --dali")
    if cached:
        with contextlib.suppress(OSError):  # The cache is optional, so failing to write it is harmless.
            LOCAL.put(cached, found.to_bytes(file.size, 0, _NO_CHECKSUM))
    return found


def _stored_path(file: File) -> str:
    name = file.entry.path if file.entry else posixpath.basename(file.path)
    return join(root_of(file), index_name(name))


def _cached_path(file: File) -> str | None:
    """Return the path of a file's index in the user's cache, or None if the file has no version to key on."""
    key = hashlib.sha256(ascii((file.location, file.size, file.info.version)).encode()).hexdigest()
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(folder, "arrow-tfr", "index", key) if file.info.version else None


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
    if (content := read_if_present(store, path)) is None:
        return None
    try:
        index, size, edges, checksum = Index.from_bytes(content, store.url(path))
        if size != file.size or not (is_cached or edges == file.edges()):
            raise ValueError("it is of an earlier version of the file")
        if file.entry and (
            index.rows != file.entry.rows or not (is_cached or checksum == content_checksum(file))
        ):
            raise ValueError("it is of an earlier version of the file")
    except ValueError as error:
        if not is_cached:
            # The block offsets of a compressed file can be recovered only by writing it again.
            is_compressed = file.entry and file.entry.compression
            _warn_of_stale_index(store.url(path), str(error), "convert SRC DST" if is_compressed else "index")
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


def _frames(file: File, frame_options: FrameOptions) -> Iterator[tuple[np.ndarray, int, int]]:
    """Yield (frame bounds, first record, first offset) for each chunk, the arguments of IndexBuilder.add."""
    for records in filter(len, read_frames(file, frame_options, chunk_size=lambda: 1 << 20)):
        bounds = records.frame_bounds()
        yield bounds, records.positions.first, records.positions.base + int(bounds[0])


def _walked(file: File, frame_options: FrameOptions) -> Index:
    """Build a file's index by reading all its frames."""
    is_compressed = bool(file.entry.compression if file.entry else sniff(file) in CODECS)
    index_builder = IndexBuilder(20 if is_compressed else 10, keeps_all=frame_options.skip)
    for frames in _frames(file, frame_options):
        index_builder.add(*frames)
    index = index_builder.index(is_compressed)
    if file.entry and not frame_options.skip and index.rows != file.entry.rows:
        raise file.changed()
    return index


def store_index(file: File, frame_options: FrameOptions, *, dali: bool) -> tuple[int, str | None]:
    """Build and store a file's index. Return its number of records and the index's URL, if it needs one.

    `dali` writes a DALI `.idx` text file instead. For a compressed file, only its random access is checked.
    """
    if file.store is None:
        raise OptionError("an index lies beside its file, so the source cannot be a pipe.")
    if (file.entry and file.entry.compression) or sniff(file) in CODECS:
        index = index_of(file, frame_options)
        if dali:
            raise TFRecordError(
                "an .idx is for a plain file. Unpack this with `arrow-tfr convert`.", path=file.url
            )
        if not is_seekable(file, index):
            raise no_random_access(file)
        return index.rows, index.origin
    if not dali:
        index, path = _walked(file, frame_options), _stored_path(file)
        if file.size >= SMALL:
            file.store.put(path, index.to_bytes(file.size, file.edges(), content_checksum(file)))
        return index.rows, file.store.url(path) if file.size >= SMALL else None
    count = 0
    with replacing(file.store, f"{file.path}.idx") as text:
        for bounds, _, offset in _frames(file, frame_options):
            pairs = zip((bounds - bounds[0] + offset).tolist(), np.diff(bounds).tolist())
            text.write("".join(f"{start} {length}\n" for start, length in pairs).encode())
            count += len(bounds) - 1
    return count, file.store.url(f"{file.path}.idx")
