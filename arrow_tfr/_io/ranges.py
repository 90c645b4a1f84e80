"""Byte ranges of one file, for reading it in parallel.

Where no manifest gives record offsets, a range begins at the first valid header in it. That is a guess, since
a payload may itself hold frames. So every range checks that it ends exactly where the next range's guess
begins. The first range begins at 0, so if all the checks pass, every guess was right.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple

import numpy as np

from arrow_tfr_errors import CorruptRecordError, TFRecordError

from .._wire import framing
from .files import F, File
from .frames import CHUNK, HEADER, FrameOptions, Records, read_frames, sniff
from .index import Index

_END = 2**62  # the `stop` of a compressed file's last range


class FileRange(NamedTuple, Generic[F]):
    """A file, or the records that begin in start..stop of it."""

    file: F
    start: int = 0
    stop: int | None = None
    first_record: int | None = 0  # None if `start` and `stop` may fall inside frames
    rows: int | None = None  # how many records it has, if it is a part of its file and that is known

    @property
    def count(self) -> int | None:  # type: ignore[override]
        """The number of its records, or None if that is not known."""
        return self.file.count if self.stop is None else self.rows

    @property
    def is_all(self) -> bool:
        """Whether the range covers every record of its file."""
        return self.stop is None and self.file.chosen is None


def split(file: F, block_size: int) -> list[FileRange[F]]:
    """Split a file into ranges of about `block_size` stored bytes.

    The file must be uncompressed, or have block offsets in its entry.
    """
    count, entry = -(-file.size // block_size), file.entry
    if entry and (entry.blocks or len(entry.offsets) >= count):
        stored = entry.blocks or [offset for _, offset in entry.offsets]
        cuts, begun = [(0, 0)], 0
        for cut, at, following in zip(entry.offsets, stored, [*stored[1:], file.size]):
            if following - begun > block_size:
                cuts.append(cut)
                begun = at
        stops = [*(offset for _, offset in cuts[1:]), _END if entry.blocks else file.size]
        ends = [*(record for record, _ in cuts[1:]), entry.rows]
        return [
            FileRange(file, start, stop, record, end - record)
            for (record, start), stop, end in zip(cuts, stops, ends)
        ]
    return [FileRange(file, file.size * i // count, file.size * (i + 1) // count, None) for i in range(count)]


def split_at_restarts(file: F, index: Index, block_size: int) -> list[FileRange[F]]:
    """Split a file that another tool compressed into ranges of about `block_size` stored bytes."""
    assert index.restarts
    count = min(-(-file.size // block_size), len(index.restarts.points) - 1)
    marks = index.marks[np.unique(np.linspace(0, len(index.marks) - 1, count + 1).astype(int))].tolist()
    return [
        FileRange(
            dataclasses.replace(file, restarts=index.restarts.between(start, stop)),
            start,
            stop,
            first,
            end - first,
        )
        for (first, start), (end, stop) in itertools.pairwise(marks)
    ]


def read_piece(
    piece: FileRange, frame_options: FrameOptions, chunk_size: Callable[[], int] = lambda: CHUNK
) -> Iterator[Records]:
    """Yield the records of a file range in chunks, and check that it ends where the next range begins.

    If the range's start is guessed, its records are numbered from 0. `renumber` corrects that in errors.
    """
    file = piece.file
    if piece.stop is None:
        chunks = read_frames(file, frame_options, chunk_size=chunk_size)
        yield from file.chosen.among(chunks) if file.chosen else chunks
        return
    if file.store and not file.store.is_unchanged(file.path, file.info) and not file.moved():
        raise file.changed()
    if file.entry and file.entry.blocks and piece.first_record is not None:
        yield from _read_blocks(piece, frame_options, chunk_size)
        return
    if not (file.restarts or (file.entry and not file.entry.compression)) and sniff(file) is not None:
        # Planning opens only a few files, so it may have split a compressed one. The first range reads it.
        if not piece.start:
            yield from read_frames(file, frame_options, chunk_size=chunk_size)
        return

    guessed = piece.first_record is None
    start = end = (
        _guess_frame_start(file, piece.start, piece.stop) if guessed and piece.start else piece.start
    )
    if start == piece.stop:
        return
    first = piece.first_record or 0
    for records in read_frames(
        file, frame_options, start=start, stop=piece.stop, first_record=first, chunk_size=chunk_size
    ):
        end = records.end
        yield records
    if end != (_guess_frame_start(file, piece.stop, min(end + 1, file.size)) if guessed else piece.stop):
        for _ in read_frames(file, frame_options, start=end, stop=end + 1):  # Raises, if damage is the cause.
            pass
        raise _cannot_split(file, piece.stop)


def _read_blocks(
    piece: FileRange, frame_options: FrameOptions, chunk_size: Callable[[], int]
) -> Iterator[Records]:
    """Yield the records of a range of a compressed file, and check their count against the file's entry."""
    file, record = piece.file, piece.first_record or 0
    for records in read_frames(
        file, frame_options, start=piece.start, stop=piece.stop, first_record=record, chunk_size=chunk_size
    ):
        record += len(records)
        yield records
    if record != next(
        (first for first, offset in file.entry.offsets if offset == piece.stop), file.entry.rows
    ):
        raise file.changed()


def _guess_frame_start(file: File, start: int, stop: int) -> int:
    """Return the offset of the first valid header that begins in start..stop, or else `stop`."""
    with file.open(start) as stream:
        step = 1 << 16
        while start < stop:
            stream.seek(start)
            found = framing.find_header(stream.read(min(step, stop - start) + HEADER - 1), 0)
            if found >= 0:
                return start + found
            start += step
            step = min(2 * step, CHUNK)
    return stop


def _cannot_split(file: File, offset: int) -> CorruptRecordError:
    """Return the error for a byte range whose first record cannot be found with certainty."""
    return CorruptRecordError(
        "this file cannot be split here: a record holds bytes that look like TFRecord frames, or the file "
        "is damaged. Pass blocksize=None to read it from its start.",
        path=file.url,
        offset=offset,
    )


def renumber(error: TFRecordError, piece: FileRange, frame_options: FrameOptions) -> TFRecordError:
    """Correct the record number in an error from a guessed range, so that it counts from the file's start.

    If no record begins at the error's offset, the guess was wrong, and an error that says so is returned.
    """
    if piece.first_record is not None or error.offset is None or error.record is None:
        return error
    count = end = 0
    for records in read_frames(piece.file, frame_options, stop=error.offset):
        count += len(records)
        end = records.end
    if end != error.offset:
        return _cannot_split(piece.file, error.offset)
    error.record = count
    return error
