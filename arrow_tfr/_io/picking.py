"""Random access: reading ("picking") records by their numbers, with both checksums verified."""

import dataclasses
import io
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import CorruptRecordError, StorageError, TFRecordError
from arrow_tfr_storage.threads import ordered_map

from .._wire import rows
from .._wire.rows import Picked
from .compression import BLOCK, Inflater
from .files import File, requests_at_once
from .frames import FOOTER, HEADER, WAY_OUT, FrameOptions
from .index import SMALL, Index
from .restarts import Restarts

_MAX_GAP = 1 << 12  # Spans that are fewer bytes apart than this are fetched in one request.
_MAX_REQUEST = 8 << 20  # the approximate limit on the bytes in one request


@dataclasses.dataclass(slots=True)
class RecordRequest:
    """The records to read from one file. `numbers` must be in rising order."""

    file: File
    index: Index
    numbers: np.ndarray
    spans: np.ndarray = dataclasses.field(init=False)  # for each record, the index span that holds it
    room: int = dataclasses.field(init=False)  # the total size of those spans in bytes

    def __post_init__(self) -> None:
        self.spans = np.empty(len(self.numbers), np.int64)
        self.room = rows.room(self.index.marks, self.numbers, self.spans)


@dataclasses.dataclass(slots=True)
class PickedRecords:
    """The payloads of picked records in one buffer, ready for the decoder."""

    data: Any
    starts: np.ndarray
    ends: np.ndarray
    wanted: Sequence[RecordRequest]
    offsets: np.ndarray  # each record's offset in its file, in the order of `wanted`
    order: np.ndarray | None = None  # each record's position in that order; None if not reordered

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray) -> "PickedRecords":
        order = chosen if self.order is None else self.order[chosen]
        return PickedRecords(
            self.data, self.starts[chosen], self.ends[chosen], self.wanted, self.offsets, order
        )

    def owners(self) -> np.ndarray:
        """Return, for each record, the position in `wanted` of the request that it came from."""
        owners = np.repeat(np.arange(len(self.wanted)), [len(part.numbers) for part in self.wanted])
        return owners if self.order is None else owners[self.order]

    @property
    def file(self) -> File | None:
        """The file that all the records come from, or None if they come from several."""
        owners = self.owners() if len(self.wanted) > 1 else np.zeros(1, int)
        return self.wanted[owners[0]].file if (owners == owners[0]).all() else None

    def file_at(self, index: int) -> File:
        """Return the file of one record."""
        return self.wanted[self.owners()[index]].file

    def where(self, index: int) -> dict[str, Any]:
        """Return the path, record number and offset of one record, as keyword arguments for an error."""
        place = index if self.order is None else int(self.order[index])
        record = int(np.concatenate([part.numbers for part in self.wanted])[place])
        return {"path": self.file_at(index).url, "record": record, "offset": int(self.offsets[place])}


def payload_of(file: File, index: Index, number: int, frame_options: FrameOptions) -> bytes | None:
    """Read one record of an uncompressed local file, without the overhead of the arrays that `pick` makes.

    Return None if the caller has to use `pick` instead.
    """
    if index.is_compressed or not file.is_local:
        return None
    descriptor = file.descriptor()
    try:
        return rows.payload_of(descriptor, index.marks, number, frame_options.max_record_size)
    finally:
        os.close(descriptor)


def pick(wanted: Sequence[RecordRequest], frame_options: FrameOptions) -> PickedRecords:
    """Read and verify the requested records."""
    if all(part.file.is_local and not part.index.is_compressed for part in wanted):
        buffer = _PayloadBuffer(wanted, sum([part.room for part in wanted]), frame_options)
        for part in wanted:
            descriptor = part.file.descriptor()
            try:
                buffer.add(part, descriptor)
            finally:
                os.close(descriptor)
        return buffer.picks()

    def load(part: RecordRequest) -> PickedRecords:
        buffer = _PayloadBuffer([part], part.room, frame_options)
        buffer.add(part, -1, *_fetch_spans(part))
        # Copying the payloads lets a buffer that is mostly empty be freed.
        return buffer.picks() if buffer.used > part.room // 2 else _concatenate([buffer.picks()], [part])

    requests = [request for part in wanted for request in _split_request(part)]
    threads = min(requests_at_once(part.file for part in wanted), len(requests), 16)
    return _concatenate(list(ordered_map(load, requests, threads)), wanted)


def _concatenate(parts: Sequence[PickedRecords], wanted: Sequence[RecordRequest]) -> PickedRecords:
    """Copy the payloads of several parts into one buffer of exactly their size.

    Each part's payloads must lie in order from the start of its buffer.
    """
    sizes = [int(part.ends[-1]) for part in parts]
    bases = list(itertools.accumulate(sizes, initial=0))
    return PickedRecords(
        b"".join(part.data[:size] for part, size in zip(parts, sizes)),
        np.concatenate([part.starts + base for part, base in zip(parts, bases)]),
        np.concatenate([part.ends + base for part, base in zip(parts, bases)]),
        wanted,
        np.concatenate([part.offsets for part in parts]),
    )


def _split_request(wanted: RecordRequest) -> list[RecordRequest]:
    """Split a request into smaller ones, each of which can be fetched as one byte range."""
    index = wanted.index

    starts, stops = index.marks[wanted.spans, 1], index.marks[wanted.spans + 1, 1]
    is_far = (starts[1:] - stops[:-1] > _MAX_GAP) | (np.diff(starts // _MAX_REQUEST) > 0)
    if index.restarts:  # Spans that share a restart point are inflated once.
        is_far &= np.diff(index.restarts.before(starts)) > 0
    return [
        RecordRequest(wanted.file, index, part)
        for part in np.split(wanted.numbers, np.flatnonzero(is_far) + 1)
    ]


def _inflate_from_restart(file: File, restarts: Restarts, start: int, stop: int) -> bytes:
    """Return some inflated bytes. The stored bytes that they take are estimated, and more read if need be."""
    for margin in (0, BLOCK, restarts.points[-1, 0]):
        end = min(restarts.stored_offset(stop + margin), file.size)
        inflater = restarts.inflater(lambda at, end=end: io.BytesIO(file.read(at, end)), start, BLOCK)  # type: ignore[misc]
        if len(content := inflater.read(stop - start)) == stop - start:
            return content
    raise CorruptRecordError(
        f"{inflater.problem or 'it is cut short'}. {WAY_OUT}", path=file.url, offset=start
    )


def _fetch_spans(wanted: RecordRequest) -> tuple[bytes, int]:
    """Fetch a request's spans. Return the uncompressed bytes, and their offset in the file."""
    file, index = wanted.file, wanted.index
    start, stop = int(index.marks[wanted.spans[0], 1]), int(index.marks[wanted.spans[-1] + 1, 1])
    if not index.is_compressed:
        return file.read(start, stop), start
    if index.restarts:
        return _inflate_from_restart(file, index.restarts, start, stop), start
    assert index.blocks is not None
    first, (last, tail) = start // BLOCK, divmod(stop, BLOCK)
    # A deflate code takes at most two bytes, which bounds how much of the last block is needed to decompress
    # its first `tail` bytes.
    end = int(index.blocks[last]) + (2 * tail + 1024 if tail else 0)
    end = min(end, int(index.blocks[last + 1]) if last + 1 < len(index.blocks) else file.size)
    size = stop - first * BLOCK
    inflater = Inflater(io.BytesIO(file.read(int(index.blocks[first]), end)), None, size)
    content = inflater.read(size)
    if inflater.problem:
        raise CorruptRecordError(f"{inflater.problem}. {WAY_OUT}", path=file.url, offset=start)
    return content, first * BLOCK


class _PayloadBuffer:
    """An output buffer into which the core copies the verified payloads of picked records."""

    def __init__(self, wanted: Sequence[RecordRequest], room: int, frame_options: FrameOptions) -> None:
        room += HEADER + FOOTER
        self._data = bytearray(room) if room < SMALL else memoryview(pa.allocate_buffer(room)).cast("B")
        self._found = np.empty((3, sum([len(part.numbers) for part in wanted])), np.int64)
        self._wanted, self._max_record_size = wanted, frame_options.max_record_size
        self.used = self._count = 0

    def add(
        self, part: RecordRequest, descriptor: int, data: bytes | memoryview = b"", base: int = 0
    ) -> None:
        """Copy a request's records from `descriptor` or, if that is -1, from `data` at offset `base`."""
        source = descriptor, data, base, part.index.marks, part.numbers, part.spans
        target = self._data, self.used, self._found, self._count
        status, self.used, failed, offset = rows.pick(*source, self._max_record_size, *target)
        if status:
            raise self._error_for(part, status, {"record": int(part.numbers[failed]), "offset": offset})
        self._count += len(part.numbers)

    def picks(self) -> PickedRecords:
        """Return the records that were fetched into this buffer."""
        return PickedRecords(self._data, self._found[0], self._found[1], self._wanted, self._found[2])

    def _error_for(self, part: RecordRequest, status: Picked, where: dict[str, Any]) -> TFRecordError:
        """Return the error for a record that the core could not fetch or verify."""
        where["path"] = part.file.url
        if status == Picked.UNREADABLE:
            return StorageError("the system could not read it.", **where)
        stale = f", or its index {part.index.origin} is stale: `arrow-tfr index` makes it anew"
        message = {
            Picked.DAMAGED: f"the record does not match its checksum. {WAY_OUT}",
            Picked.TOO_LARGE: (
                f"the record has more than max_record_size={self._max_record_size:,}. Raise that if it is "
                f"real."
            ),
            Picked.MISPLACED: "the frames here are not as they were indexed. The file is damaged, which "
            f"`arrow-tfr verify` would show{stale if part.index.origin else ', or has changed'}.",
        }[status]
        return CorruptRecordError(message, **where)
