"""The records of one file, or of a byte range of it, a few megabytes at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import CorruptRecordError

from .._wire import crc, framing
from .._wire.framing import Stop
from . import compression as compressions
from .files import File, size_of

HEADER, FOOTER = 12, 4
CHUNK = 4 << 20
WAY_OUT = 'Pass on_corrupt="skip", or run `arrow-tfr repair`, to keep the records that are intact.'


@dataclasses.dataclass(frozen=True)
class FrameOptions:
    max_record_size: int = 1 << 30
    skip: bool = False
    compression: str | None = None  # what the user says the files have, if anything


@dataclasses.dataclass(frozen=True)
class Damage:
    """What was skipped. `size` is None where it is the rest of a compressed file, or of a short shard."""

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
    """Where some records are, without their bytes. Offsets in a compressed file count inflated bytes."""

    file: File
    starts: np.ndarray  # of the payloads, from `base`
    base: int
    first: int  # the number in the file of the first record
    chosen: np.ndarray | None = None  # counted from that, unless they all follow it
    parts: tuple[Sequence[File], np.ndarray, np.ndarray] | None = (
        None  # or files, their bases and first indexes
    )

    @property
    def numbers(self) -> np.ndarray:
        return self.first + (np.arange(len(self.starts)) if self.chosen is None else self.chosen)

    def where(self, index: int) -> dict[str, Any]:
        file, base, first = self.file, self.base, self.first
        if self.parts:
            files, bases, firsts = self.parts
            part = int(np.searchsorted(firsts, index, side="right")) - 1
            file, base, first = files[part], -int(bases[part]), -int(firsts[part])
        record = first + (index if self.chosen is None else int(self.chosen[index]))
        return {"path": file.url, "record": record, "offset": base + int(self.starts[index]) - HEADER}


@dataclasses.dataclass(frozen=True)
class Records:
    """Frames whose lengths are verified. Their payloads are not, until `verified` has been through."""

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
        return self.positions.where(index)

    @property
    def end(self) -> int:
        """The offset in the file of what comes next."""
        return self.positions.base + (int(self.ends[-1]) + FOOTER if len(self) else 0)

    def frame_bounds(self) -> np.ndarray:
        """In `data`, of records that follow one another."""
        return np.append(self.starts - HEADER, self.ends[-1] + FOOTER)

    def __getitem__(self, rows: Any) -> "Records":
        chosen, starts = (
            self.positions.numbers[rows] - self.positions.first,
            np.ascontiguousarray(self.starts[rows]),
        )
        positions = dataclasses.replace(self.positions, chosen=chosen, starts=starts)
        return Records(self.data, np.ascontiguousarray(self.ends[rows]), positions, self.damage)

    def verified(self, skip: bool) -> tuple["Records", CorruptRecordError | None]:
        """The intact records, and the error to raise after them if damage is not to be skipped."""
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
        data = self.data
        return (data[start:end].tobytes() for start, end in zip(self.starts.tolist(), self.ends.tolist()))


def sniff(file: File) -> str | None:
    """The file's compression, or compressions.UNKNOWN if it does not begin as TFRecord does."""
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
    """The records whose frames begin from `start`, which must be a boundary, up to `stop`."""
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
        if compression and start:  # at one of its entry's offsets
            assert file.entry
            raw.seek(file.entry.blocks[[offset for _, offset in file.entry.offsets].index(start)])
            inflater = compressions.Inflater(raw, None, step)
            inflater.read(start % compressions.BLOCK)
            window = _Window(inflater, start, None)
        else:
            raw.seek(start)
            window = (
                _Window(compressions.Inflater(raw, compression, step), 0, None)
                if compression
                else _Window(raw, start, size)
            )
        yield from _Walker(file.without_content(), frame_options, window, first_record).records(
            stop, chunk_size
        )


def _stored_offset(file: File, offset: int | None) -> int | None:
    """About where in the file its frames up to `offset` end."""
    if not (offset and file.entry and file.entry.blocks):
        return offset
    return next(
        (block for (_, at), block in zip(file.entry.offsets, file.entry.blocks) if at >= offset), None
    )


class _Window:
    """The unread bytes of a stream from `position` on. Bytes that were handed out never change."""

    def __init__(self, stream: Any, position: int, size: int | None) -> None:
        self.stream = stream
        self.position = position
        self.size = size  # of the whole stream, if known
        self.data = memoryview(b"")
        self.ended = False

    def drop(self, count: int) -> None:
        self.data = self.data[count:]
        self.position += count

    def fill(self, wanted: int) -> bool:
        """Whether `wanted` bytes are there. Memory is taken only for bytes that exist."""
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
        done = 0
        while done < len(target) and not self.ended:
            count = self.stream.readinto(target[done:])
            done += count
            self.ended = count == 0
        return done


class _Walker:
    def __init__(self, file: File, frame_options: FrameOptions, window: _Window, record: int) -> None:
        self.file = file
        self.frame_options = frame_options
        self.window = window
        self.record = record

    def records(self, stop: int | None, chunk_size: Callable[[], int]) -> Iterator[Records]:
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

            whole = HEADER + claimed + FOOTER if len(window.data) >= HEADER else HEADER
            if why == Stop.NEEDS_MORE and whole > needed:
                needed = whole
                continue
            problem = getattr(window.stream, "problem", None)
            if why == Stop.NEEDS_MORE and not window.data and not problem:
                if window.position < (window.size or 0):
                    raise self.file.changed()
                return
            yield self._damaged(why, claimed, problem)
            if why == Stop.NEEDS_MORE:
                return
            needed = HEADER

    def _fill(self, size: int) -> bool:
        try:
            return self.window.fill(size)
        except MemoryError:
            self.window.data = memoryview(b"")
        raise self._error(
            f"there is no memory for a record of about {size:,} bytes. If it is real, add memory."
        )

    def _take(self, bounds: np.ndarray, damage: tuple[Damage, ...] = ()) -> Records:
        positions = Positions(self.file, bounds[:-1] + HEADER, self.window.position, self.record)
        records = Records(self.window.data, bounds[1:] - FOOTER, positions, damage)
        self.record += len(records)
        self.window.drop(int(bounds[-1]))
        return records

    def _error(self, message: str) -> CorruptRecordError:
        return CorruptRecordError(
            message, path=self.file.url, record=self.record, offset=self.window.position
        )

    def _damaged(self, why: Stop, claimed: int, problem: str | None) -> Records:
        """Raise, or step over the damage and report it."""
        window = self.window
        offset = window.position
        left = len(window.data) if window.size is None else window.size - offset
        head = bytes(window.data[:512])
        foreign, is_known = None, False
        if offset == 0 and head and framing.find_header(head[:HEADER], 0) < 0 and not problem:
            looks = compressions.resemblance(head)
            is_known = self.file.is_known and not looks
            found = f"it looks like {looks}" if looks else "it does not begin with a length and its checksum"
            foreign = self._error(
                f"this is not a TFRecord file{'' if looks else ', or is damaged'}: {found}. If it is not "
                "data, choose the files that are with a glob."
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
            raise foreign or self._error(
                f"{reason}. {'Raise that if it is real.' if why == Stop.TOO_LARGE else WAY_OUT}"
            )

        if why == Stop.TOO_LARGE:
            self._discard(HEADER + claimed + FOOTER)
        elif why == Stop.BAD_LENGTH:
            is_known |= self._resume()
        size = window.position - offset if why != Stop.NEEDS_MORE else None if problem else left
        if foreign and not is_known and (why == Stop.NEEDS_MORE or not self._fill(1)):
            raise foreign
        damage = Damage(self.file.url, self.record, offset, size, reason)
        self.record += 1
        return self._take(np.zeros(1, np.int64), (damage,))

    def _discard(self, count: int) -> None:
        window = self.window
        while count and (window.data or self._fill(CHUNK) or window.data):
            step = min(count, len(window.data))
            window.drop(step)
            count -= step

    def _resume(self) -> bool:
        """Move to the next frame. True if the record's own end was found: its payload may hold frames."""
        window = self.window
        size = _likely_length(bytes(window.data[:HEADER]))
        if size <= self.frame_options.max_record_size and self._is_record(size):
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

    def _is_record(self, size: int) -> bool:
        window, end = self.window, HEADER + size
        if window.size is not None and window.position + end + FOOTER > window.size:
            return False
        return self._fill(end + FOOTER) and not framing.find_damaged(
            window.data, np.array([HEADER]), np.array([end])
        )


def _likely_length(header: bytes) -> int:
    """What a damaged header's length was, if one byte of the header changed."""
    expected = int.from_bytes(header[8:], "little")
    repairs = (header[:i] + bytes([byte]) + header[i + 1 : 8] for i in range(8) for byte in range(256))
    repaired = next((length for length in repairs if crc.checksum(length) == expected), header[:8])
    return int.from_bytes(repaired, "little")
