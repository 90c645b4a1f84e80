"""Fast paths for reading undamaged files.

They raise FastPathError at anything unexpected. The caller then reads again with frames.py, which reports
what is wrong and where.
"""

import io
import os
import weakref
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from arrow_tfr_storage import system
from arrow_tfr_storage.listing import Info

from .._wire import framing, rows
from . import compression
from .entry import EDGE, edges_checksum
from .files import File
from .frames import HEADER, FrameOptions, Positions, Records

# A small file takes the fast path only if it decompresses to less than this many times its size.
_MAX_INFLATED = 64
_TINY_FILE = 1 << 16  # Reading such a file whole is the quickest way to its first record.


class FastPathError(Exception):
    """A fast path met something unexpected, and the data must be read again with `read_frames`."""


class SharedFile:
    """An open local file that threads can read at once. It is closed when nothing refers to it any more."""

    def __init__(self, file: File) -> None:
        with file.open() as stream:
            file.check_unchanged(stream)
            self.is_plain = compression.detect(stream.read(HEADER)) is None
            self.descriptor = os.dup(stream.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        self.info = Info.of_local(os.fstat(self.descriptor))


def read_run(
    file: File,
    shared_file: SharedFile,
    start: int,
    stop: int,
    frame_options: FrameOptions,
    step: Callable[[], int],
) -> Iterator[Records]:
    """Yield the verified records that begin in start..stop of an uncompressed local file, numbered from 0.

    Unless `start` is 0, the position of the first record is a guess that the caller must confirm. Each chunk
    overwrites the buffer of the previous one, so that the bytes stay in the processor's cache until they are
    decoded. `step` returns the size of a chunk.
    """
    buffer, largest, count, is_guess = memoryview(b""), 0, 0, start > 0
    while start < stop:
        left = stop - start
        spare = 2 * largest or step() >> 5  # for the record that crosses `stop`
        size = max(step(), largest + HEADER) if left > 1.3 * step() else left + max(spare, 1 << 14)
        size = min(size, file.size - start)
        if size > len(buffer):
            buffer = memoryview(pa.allocate_buffer(size + size // 4 * (size < 1 << 26))).cast("B")
        data = buffer[:size]
        if not (size and rows.fill(shared_file.descriptor, data, start)):
            raise FastPathError
        skip = framing.find_header(data, 0) if is_guess else 0
        if skip < 0:
            start += max(len(data) - HEADER + 1, 1)
            continue
        found = framing.scan(data, skip, left, frame_options.max_record_size)
        if found is None:
            raise FastPathError
        starts, ends, used, needed = found
        if starts:
            positions = Positions(file, np.frombuffer(starts, np.int64), start, count)
            yield (records := Records(data, np.frombuffer(ends, np.int64), positions))
            count += len(records)
            needed = max(needed, (used - skip) // len(records))
        elif skip < left and start + used + max(needed, HEADER) > file.size:
            raise FastPathError
        start, largest, is_guess = start + used, max(largest // 2, needed), False


def small_content(file: File, frame_options: FrameOptions) -> bytes:
    """Read a small file whole, and return its uncompressed bytes."""
    if file.is_remote or file.handle:
        with file.open() as stream:
            content = stream.read()
    else:
        descriptor = system.open_to_read(file.path)  # A file object would double the cost.
        try:
            content = os.read(descriptor, file.size + 1)
        finally:
            os.close(descriptor)
    codec, entry = compression.detect(content[:HEADER]), file.entry if file.checked else None
    if (
        len(content) != file.size
        or codec == compression.UNKNOWN
        or frame_options.compression not in (None, codec)
    ):
        raise FastPathError
    if entry and edges_checksum(content[:EDGE], content[-EDGE:]) != entry.edges_crc32c:
        raise FastPathError
    if codec:
        max_size = _MAX_INFLATED * len(content)
        inflater = compression.Inflater(io.BytesIO(content), codec, max_size)
        content = inflater.read(max_size)
        if inflater.problem or len(content) == max_size:
            raise FastPathError
    return content


def first_record(file: File, frame_options: FrameOptions) -> Records:
    """Return the first record of a small local file, verified."""
    if not (file.is_local and file.size <= _TINY_FILE):
        raise FastPathError
    content = small_content(file, frame_options)
    found = framing.scan(content, 0, 1, frame_options.max_record_size)
    if not (found and found[0]):
        raise FastPathError
    starts, ends = np.frombuffer(found[0], np.int64), np.frombuffer(found[1], np.int64)
    return Records(memoryview(content), ends, Positions(file, starts, 0, 0))


def joined(files: Sequence[File], contents: Sequence[bytes], frame_options: FrameOptions) -> Records:
    """Join the contents of several small files into one chunk of verified records."""
    data, bases = b"".join(contents), np.cumsum([0, *map(len, contents)])
    found = framing.scan(data, 0, len(data), frame_options.max_record_size)
    if found is None or found[2] != len(data):
        raise FastPathError
    starts = np.frombuffer(found[0], np.int64)
    firsts = np.searchsorted(starts, bases)
    if not np.array_equal(np.append(starts - HEADER, len(data))[firsts], bases):  # A frame spans two files.
        raise FastPathError
    positions = Positions(files[0], starts, 0, 0, parts=(files, bases, firsts))
    return Records(memoryview(data), np.frombuffer(found[1], np.int64), positions)
