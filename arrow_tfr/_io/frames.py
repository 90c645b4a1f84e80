"""Reading the records of a file, or of a byte range of it, in chunks of a few megabytes.

A frame is one record as stored: a header (the length and its checksum), the payload, and a footer (the
payload's checksum).
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import CorruptRecordError

from .._wire import crc, framing
from .._wire.framing import Stop
from . import compression as compressions
from .embedding import without_headers
from .files import File, size_of

HEADER, FOOTER = 12, 4
CHUNK = 4 << 20
WAY_OUT = 'Pass on_corrupt="skip", or run `arrow-tfr repair`, to keep the records that are intact.'


@dataclasses.dataclass(frozen=True)
class FrameOptions:
    """The read options that concern framing and compression."""

    max_record_size: int = 1 << 30
    skip: bool = False  # whether to skip damaged records instead of raising
    compression: str | None = None  # what the user says the files have, if anything


@dataclasses.dataclass(frozen=True)
class Damage:
    """A damaged part of a file that was skipped.

    `size` is None if the part is the rest of a compressed file, or the missing end of a short shard.
    """

    path: str
    record: int
    offset: int
    size: int | None
    reason: str

    def __str__(self) -> str:
        amount = "the rest of the file" if self.size is None else f"{self.size:,} bytes"
        return f"{self.path}, record {self.record}, offset {self.offset}: skipped {amount}: {self.reason}"


@dataclasses.dataclass(slots=True)
class Positions:
    """The file, numbers and offsets of a chunk of records. Offsets count uncompressed bytes."""

    file: File
    starts: np.ndarray  # where each payload starts, relative to `base`
    base: int  # the file offset of the chunk's first byte
    first: int  # the number in the file of the first record
    chosen: np.ndarray | None = None  # record numbers relative to `first`; None if they are consecutive
    # For a chunk that joins several files: the files, and the byte and the record at which each begins in it.
    parts: tuple[Sequence[File], np.ndarray, np.ndarray] | None = None

    @property
    def numbers(self) -> np.ndarray:
        """The number of each record in its file."""
        return self.first + (np.arange(len(self.starts)) if self.chosen is None else self.chosen)

    def _part_of(self, index: int) -> int:
        """Return which of the files that were joined in this chunk holds the record at `index`."""
        assert self.parts
        return (
            int(np.searchsorted(self.parts[2], index if self.chosen is None else self.chosen[index], "right"))
            - 1
        )

    def file_at(self, index: int) -> File:
        """Return the file of one record."""
        return self.parts[0][self._part_of(index)] if self.parts else self.file

    def where(self, index: int) -> dict[str, Any]:
        """Return the path, record number and offset of one record, as keyword arguments for an error."""
        file, base, first = self.file, self.base, self.first
        if self.parts:
            (files, bases, firsts), part = self.parts, self._part_of(index)
            file, base, first = files[part], -int(bases[part]), -int(firsts[part])
        record = first + (index if self.chosen is None else int(self.chosen[index]))
        return {"path": file.url, "record": record, "offset": base + int(self.starts[index]) - HEADER}


@dataclasses.dataclass(frozen=True)
class Records:
    """A chunk of records in one buffer.

    The checksums of their lengths have been verified. Call `verified` to check the payloads too.
    """

    data: memoryview
    ends: np.ndarray
    positions: Positions
    damage: tuple[Damage, ...] = ()

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def starts(self) -> np.ndarray:
        return self.positions.starts

    def where(self, index: int) -> dict[str, Any]:
        """Return the path, record number and offset of the record at `index`, for an error."""
        return self.positions.where(index)

    @property
    def end(self) -> int:
        """The file offset just after the last frame."""
        return self.positions.base + (int(self.ends[-1]) + FOOTER if len(self) else 0)

    def frame_bounds(self) -> np.ndarray:
        """Return where each frame starts in `data`, and where the last ends. They must be consecutive."""
        return np.append(self.starts - HEADER, self.ends[-1] + FOOTER)

    def __getitem__(self, rows: slice | np.ndarray) -> "Records":
        chosen = self.positions.numbers[rows] - self.positions.first
        starts = np.ascontiguousarray(self.starts[rows])
        positions = dataclasses.replace(self.positions, chosen=chosen, starts=starts)
        return Records(self.data, np.ascontiguousarray(self.ends[rows]), positions, self.damage)

    def verified(self, skip: bool) -> tuple["Records", CorruptRecordError | None]:
        """Verify the payloads, and return the intact records and an error to raise after them, if any.

        With `skip`, damaged records are dropped and listed in `damage`. Otherwise the records end before the
        first damaged one.
        """
        damaged = framing.find_damaged(self.data, self.starts, self.ends)
        if not damaged:
            return self, None
        reason = "the record does not match its checksum"
        if not skip:
            return self[: damaged[0]], CorruptRecordError(f"{reason}. {WAY_OUT}", **self.where(damaged[0]))
        sizes = self.ends - self.starts + HEADER + FOOTER
        damage = [Damage(**self.where(i), size=int(sizes[i]), reason=reason) for i in damaged]
        intact = self[np.delete(np.arange(len(self)), damaged)]
        return dataclasses.replace(intact, damage=(*self.damage, *damage)), None

    def payloads(self) -> Iterator[bytes]:
        """Yield the bytes of each record, without any schema that is embedded in it."""
        data, starts, ends = without_headers(self)
        return (data[start:end].tobytes() for start, end in zip(starts.tolist(), ends.tolist()))


def sniff(file: File) -> str | None:
    """Detect a file's compression from its first bytes: a codec's name, None if plain, or UNKNOWN."""
    with file.open(HEADER) as stream:
        return compressions.detect(stream.read(HEADER))


def begins_with_frame(file: File) -> bool | None:
    """Tell whether the file, once inflated, begins with a record's header. None means that it is empty."""
    with file.open(HEADER) as stream:
        compression = compressions.detect(head := stream.read(HEADER))
        if compression in compressions.CODECS:
            stream.seek(0)
            inflater = compressions.Inflater(stream, compression, 1 << 12)
            head = inflater.read(HEADER)
            if inflater.problem:
                return False
    return framing.find_header(head, 0) == 0 if head else None


def read_frames(
    file: File,
    frame_options: FrameOptions,
    *,
    start: int = 0,
    stop: int | None = None,
    first_record: int = 0,
    chunk_size: Callable[[], int] = lambda: CHUNK,
) -> Iterator[Records]:
    """Yield, in chunks, the records whose frames begin at or after `start` and before `stop`.

    `start` must be the start of a frame, and `first_record` is that frame's number. The caller verifies the
    payloads with `Records.verified`.
    """
    with file.open(_stored_offset(file, stop)) as raw:
        compression = compressions.detect(raw.read(HEADER))
        if compression == compressions.UNKNOWN:
            compression = None
        elif frame_options.compression not in (None, compression) and file.size:
            message = (
                f"compression={frame_options.compression!r}, but this file is "
                f"{compression or 'not compressed'}."
            )
            raise CorruptRecordError(f"{message} Leave the option out.", path=file.url)
        file.check_unchanged(raw)
        size = size_of(raw)
        step = 1 << (12 if frame_options.skip else 18)
        if file.restarts:
            window = _Window(
                file.restarts.inflater(lambda at: (raw.seek(at), raw)[1], start, step), start, None
            )
        elif compression and start:  # `start` is one of the offsets in the file's entry.
            assert file.entry
            raw.seek(file.entry.blocks[[offset for _, offset in file.entry.offsets].index(start)])
            inflater = compressions.Inflater(raw, None, step)
            inflater.read(start % compressions.BLOCK)
            window = _Window(inflater, start, None)
        else:
            raw.seek(start)
            if compression:
                window = _Window(compressions.Inflater(raw, compression, step), 0, None)
            else:
                window = _Window(raw, start, size)
        walker = _Walker(file.without_content(), frame_options, window, first_record)
        yield from walker.records(stop, chunk_size)


def _stored_offset(file: File, offset: int | None) -> int | None:
    """Estimate the stored offset that corresponds to an uncompressed one. None means the end of the file."""
    if offset and file.restarts:
        return file.restarts.stored_offset(offset)
    if not (offset and file.entry and file.entry.blocks):
        return offset
    return next(
        (block for (_, at), block in zip(file.entry.offsets, file.entry.blocks) if at >= offset), None
    )


class _Window:
    """A read buffer that holds a stream's bytes from `position` on. Bytes handed out never change."""

    def __init__(self, stream: Any, position: int, size: int | None) -> None:
        self.stream = stream
        self.position = position
        self.size = size  # of the whole stream, if known
        self.data = memoryview(b"")
        self.ended = False

    def drop(self, count: int) -> None:
        """Move the window's start forward by `count` bytes."""
        self.data = self.data[count:]
        self.position += count

    def fill(self, wanted: int) -> bool:
        """Read until `wanted` bytes are buffered, and return whether they are.

        `wanted` may come from a damaged length, so a large buffer is allocated only for bytes that exist.
        """
        target = wanted if self.size is None else min(wanted, self.size - self.position)
        if len(self.data) < target and not self.ended:
            if self.size is None and target > 16 * CHUNK:
                grown, piece = bytearray(self.data), memoryview(bytearray(CHUNK))
                while len(grown) < target and not self.ended:
                    grown += piece[: self._read(piece[: target - len(grown)])]
                self.data = memoryview(grown)
            else:
                block = memoryview(pa.allocate_buffer(target)).cast("B")
                block[: len(self.data)] = self.data
                self.data = block[: len(self.data) + self._read(block[len(self.data) :])]
        return len(self.data) >= wanted

    def _read(self, target: memoryview) -> int:
        """Fill `target` from the stream, or as much of it as there is. Return the number of bytes."""
        done = 0
        while done < len(target) and not self.ended:
            count = self.stream.readinto(target[done:])
            done += count
            self.ended = count == 0
        return done


class _Walker:
    """Splits the bytes of a window into frames, and raises at damage or skips it."""

    def __init__(self, file: File, frame_options: FrameOptions, window: _Window, record: int) -> None:
        self.file = file
        self.frame_options = frame_options
        self.window = window
        self.record = record

    def records(self, stop: int | None, chunk_size: Callable[[], int]) -> Iterator[Records]:
        """Yield chunks of the records that begin before `stop`. Skipped damage gives an empty chunk."""
        window = self.window
        needed = HEADER
        while stop is None or window.position < stop:
            ahead = chunk_size() if stop is None else min(chunk_size(), stop - window.position + HEADER)
            exists = window.size is None or window.position + needed <= window.size
            if len(window.data) < needed and (exists or needed == HEADER):
                self._fill(max(needed + HEADER, ahead))
            walked, why, claimed = framing.walk(window.data, self.frame_options.max_record_size)
            bounds = np.frombuffer(walked, np.int64)
            if stop is not None:
                bounds = bounds[: np.searchsorted(bounds, stop - window.position) + 1]
            if len(bounds) > 1:
                yield self._take(bounds)
                needed = HEADER + claimed + FOOTER if why == Stop.NEEDS_MORE and claimed else HEADER
                continue

            frame_size = HEADER + claimed + FOOTER if len(window.data) >= HEADER else HEADER
            if why == Stop.NEEDS_MORE and frame_size > needed:
                needed = frame_size
                continue
            problem = getattr(window.stream, "problem", None)
            if why == Stop.NEEDS_MORE and not window.data and not problem:
                if window.position < (window.size or 0):
                    raise self.file.changed()
                return
            yield self._handle_damage(why, claimed, problem)
            if why == Stop.NEEDS_MORE:
                return
            needed = HEADER

    def _fill(self, size: int) -> bool:
        """Fill the window, and report a lack of memory as a CorruptRecordError."""
        try:
            return self.window.fill(size)
        except MemoryError:
            self.window.data = memoryview(b"")
        raise self._error(
            f"there is no memory for a record of about {size:,} bytes. If it is real, add memory."
        )

    def _take(self, bounds: np.ndarray, damage: tuple[Damage, ...] = ()) -> Records:
        """Remove the frames between `bounds` from the window, and return them."""
        positions = Positions(self.file, bounds[:-1] + HEADER, self.window.position, self.record)
        records = Records(self.window.data, bounds[1:] - FOOTER, positions, damage)
        self.record += len(records)
        self.window.drop(int(bounds[-1]))
        return records

    def _error(self, message: str) -> CorruptRecordError:
        """Return an error that is located at the current record."""
        return CorruptRecordError(
            message, path=self.file.url, record=self.record, offset=self.window.position
        )

    def _handle_damage(self, why: Stop, claimed: int, problem: str | None) -> Records:
        """Raise an error for the damage at the current position, or skip it if the options allow that.

        Skipping returns an empty chunk that describes the damage. `claimed` is the length in the frame's
        header, and `problem` is the decompressor's error, if any.
        """
        window = self.window
        offset = window.position
        left = len(window.data) if window.size is None else window.size - offset
        head = bytes(window.data[:512])
        wrong_format_error, is_tfrecord = None, False
        if offset == 0 and head and framing.find_header(head[:HEADER], 0) < 0 and not problem:
            looks_like = compressions.resemblance(head)
            is_tfrecord = self.file.is_known and not looks_like
            found = (
                f"it looks like {looks_like}"
                if looks_like
                else "it does not begin with a length and its checksum"
            )
            wrong_format_error = self._error(
                f"this is not a TFRecord file{'' if looks_like else ', or is damaged'}: {found}. If it is "
                "not data, choose the files that are with a glob."
            )

        if why == Stop.TOO_LARGE:
            reason = (
                f"the record claims {claimed:,} bytes, more than "
                f"max_record_size={self.frame_options.max_record_size:,}"
            )
        elif why == Stop.BAD_LENGTH:
            reason = "the record's length does not match its checksum"
        elif len(head) >= HEADER:
            reason = (
                problem
                or f"the file is truncated: the record needs {claimed + 16:,} bytes and {left:,} are left"
            )
        else:
            reason = problem or f"the file is truncated {left} bytes into a record's header"
        if not self.frame_options.skip:
            raise wrong_format_error or self._error(
                f"{reason}. {'Raise that if it is real.' if why == Stop.TOO_LARGE else WAY_OUT}"
            )

        if why == Stop.TOO_LARGE:
            self._discard(HEADER + claimed + FOOTER)
        elif why == Stop.BAD_LENGTH:
            is_tfrecord |= self._skip_bad_header()
        size: int | None = window.position - offset
        if why == Stop.NEEDS_MORE:
            size = None if problem else left
        if wrong_format_error and not is_tfrecord and (why == Stop.NEEDS_MORE or not self._fill(1)):
            raise wrong_format_error
        damage = Damage(self.file.url, self.record, offset, size, reason)
        self.record += 1
        return self._take(np.zeros(1, np.int64), (damage,))

    def _discard(self, count: int) -> None:
        """Skip `count` bytes of the stream without holding them all in memory."""
        window = self.window
        while count and (window.data or self._fill(CHUNK) or window.data):
            step = min(count, len(window.data))
            window.drop(step)
            count -= step

    def _skip_bad_header(self) -> bool:
        """Skip a frame whose header is damaged, and return whether its exact end was found.

        Repairing the length is tried first, because a search for the next valid header could find frames that
        are nested in the payload.
        """
        window = self.window
        size = _likely_length(bytes(window.data[:HEADER]))
        if size <= self.frame_options.max_record_size and self._payload_matches_checksum(size):
            window.drop(HEADER + size + FOOTER)
            return True
        window.drop(1)
        while (found := framing.find_header(window.data, 0)) < 0:
            window.drop(max(len(window.data) - HEADER + 1, 0))
            if not self._fill(CHUNK) and len(window.data) < HEADER:
                found = len(window.data)
                break
        window.drop(found)
        return False

    def _payload_matches_checksum(self, size: int) -> bool:
        """Tell whether the payload at the current position matches its checksum if it has this size."""
        window, end = self.window, HEADER + size
        if window.size is not None and window.position + end + FOOTER > window.size:
            return False
        return self._fill(end + FOOTER) and not framing.find_damaged(
            window.data, np.array([HEADER]), np.array([end])
        )


def _likely_length(header: bytes) -> int:
    """Return the original length in a damaged header, assuming that only one byte of the header changed."""
    expected = int.from_bytes(header[8:], "little")
    repairs = (header[:i] + bytes([byte]) + header[i + 1 : 8] for i in range(8) for byte in range(256))
    repaired = next((length for length in repairs if crc.checksum(length) == expected), header[:8])
    return int.from_bytes(repaired, "little")
