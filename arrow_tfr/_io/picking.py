"""Records of any files, by their numbers, each with both checksums verified."""

import collections
import dataclasses
import io
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import CorruptRecordError, StorageError, TFRecordError
from arrow_tfr_storage.threads import ordered_map

from .._wire import rows
from .._wire.rows import Picked
from .compression import BLOCK, Inflater
from .files import File, requests_at_once
from .frames import FOOTER, HEADER, WAY_OUT, FrameOptions, Records, read_frames
from .index import SMALL, Index

_GAP = 1 << 12  # Spans that lie nearer than this share a request,
_REQUEST = 8 << 20  # of about this size at most.
_OPEN_STREAMS = 32


@dataclasses.dataclass(slots=True)
class RecordRequest:
    """Rising record numbers of one file."""

    file: File
    index: Index
    numbers: np.ndarray
    spans: np.ndarray = dataclasses.field(init=False)
    room: int = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.spans = np.empty(len(self.numbers), np.int64)
        self.room = rows.room(self.index.marks, self.numbers, self.spans)


@dataclasses.dataclass(slots=True)
class PickedRecords:
    """Payloads in one buffer, as the decoder takes them."""

    data: Any
    starts: np.ndarray
    ends: np.ndarray
    wanted: Sequence[RecordRequest]
    offsets: np.ndarray  # in their files, in the order of `wanted`
    order: np.ndarray | None = None  # the place of each in that order

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray) -> "PickedRecords":
        order = chosen if self.order is None else self.order[chosen]
        return PickedRecords(
            self.data, self.starts[chosen], self.ends[chosen], self.wanted, self.offsets, order
        )

    def owners(self) -> np.ndarray:
        """The place in `wanted` of each one's file."""
        owners = np.repeat(np.arange(len(self.wanted)), [len(part.numbers) for part in self.wanted])
        return owners if self.order is None else owners[self.order]

    @property
    def file(self) -> File | None:
        """The file that they are all from, if there is one."""
        owners = self.owners() if len(self.wanted) > 1 else np.zeros(1, int)
        return self.wanted[owners[0]].file if (owners == owners[0]).all() else None

    def where(self, index: int) -> dict[str, Any]:
        place = index if self.order is None else int(self.order[index])
        record = int(np.concatenate([part.numbers for part in self.wanted])[place])
        file = self.wanted[self.owners()[index]].file
        return {"path": file.url, "record": record, "offset": int(self.offsets[place])}


def is_seekable(file: File, index: Index) -> bool:
    """A compressed file of ours that is too small for an index is inflated whole."""
    is_small = file.entry is not None and file.size < SMALL
    return not index.is_compressed or index.blocks is not None or is_small


def no_random_access(file: File) -> TFRecordError:
    return TFRecordError(
        "this file is compressed as one stream, so it has no random access. Write it again with `arrow-tfr "
        'convert SRC DST`, whose gzip has; or read it in order, or with Loader(shuffle="blocks").',
        path=file.url,
    )


class Streams:
    """Files that have no random access, each left where the last pick ended."""

    def __init__(self) -> None:
        self._open: collections.OrderedDict[str, tuple[Records, Iterator[Records]]] = (
            collections.OrderedDict()
        )
        self._lock = threading.Lock()

    def parts(
        self, wanted: RecordRequest, frame_options: FrameOptions
    ) -> Iterator[tuple[RecordRequest, Any, int]]:
        """As `_fetched` gives them, each with marks of its own."""
        file, numbers = wanted.file, wanted.numbers
        with self._lock:
            last = self._open.pop(file.location, None)
        if last is None or last[0].positions.first > numbers[0]:
            chunks = rest = read_frames(file, frame_options, chunk_size=lambda: BLOCK)
        else:
            chunks, rest = itertools.chain(last[:1], last[1]), last[1]
        for records in filter(len, chunks):
            first, base = records.positions.first, records.positions.base
            if count := int(np.searchsorted(numbers, first + len(records))):
                marks = np.stack(
                    [np.arange(first, first + len(records) + 1), records.frame_bounds() + base], 1
                )
                yield RecordRequest(file, Index(marks), numbers[:count]), records.data, base
            if not len(numbers := numbers[count:]):
                with self._lock:
                    self._open[file.location] = records, rest
                    if len(self._open) > _OPEN_STREAMS:
                        self._open.popitem(last=False)
                return
        raise file.changed()


def payload_of(file: File, index: Index, number: int, frame_options: FrameOptions) -> bytes | None:
    """One record of a plain local file, with none of the arrays that `pick` makes. None leaves it to that."""
    if index.is_compressed or not file.is_local:
        return None
    descriptor = file.descriptor()
    try:
        return rows.payload_of(descriptor, index.marks, number, frame_options.max_record_size)
    finally:
        os.close(descriptor)


def pick(
    wanted: Sequence[RecordRequest], frame_options: FrameOptions, streams: Streams | None = None
) -> PickedRecords:
    """Files that have no random access need `streams`."""
    if all(part.file.is_local and not part.index.is_compressed for part in wanted):
        buffer = _Buffer(wanted, sum([part.room for part in wanted]), frame_options)
        for part in wanted:
            descriptor = part.file.descriptor()
            try:
                buffer.add(part, descriptor)
            finally:
                os.close(descriptor)
        return buffer.picks()

    def load(part: RecordRequest) -> list[PickedRecords]:
        if is_seekable(part.file, part.index):
            parts: Any = [_fetched(part)]
        elif streams:
            parts = streams.parts(part, frame_options)
        else:
            raise no_random_access(part.file)
        found = []
        for piece, data, base in parts:
            (buffer := _Buffer([piece], piece.room, frame_options)).add(piece, -1, data, base)
            found.append(
                buffer.picks() if buffer.used > piece.room // 2 else _joined([buffer.picks()], [piece])
            )
        return found

    requests = [request for part in wanted for request in _requests(part)]
    threads = min(requests_at_once(part.file for part in wanted), len(requests), 16)
    return _joined([picks for found in ordered_map(load, requests, threads) for picks in found], wanted)


def _joined(parts: Sequence[PickedRecords], wanted: Sequence[RecordRequest]) -> PickedRecords:
    """With no room to spare. Each part's payloads lie in order from the start of its buffer."""
    sizes = [int(part.ends[-1]) for part in parts]
    bases = list(itertools.accumulate(sizes, initial=0))
    return PickedRecords(
        b"".join(part.data[:size] for part, size in zip(parts, sizes)),
        np.concatenate([part.starts + base for part, base in zip(parts, bases)]),
        np.concatenate([part.ends + base for part, base in zip(parts, bases)]),
        wanted,
        np.concatenate([part.offsets for part in parts]),
    )


def _requests(wanted: RecordRequest) -> list[RecordRequest]:
    index = wanted.index
    if index.is_compressed and index.blocks is None:
        return [wanted]
    starts, stops = index.marks[wanted.spans, 1], index.marks[wanted.spans + 1, 1]
    is_far = (starts[1:] - stops[:-1] > _GAP) | (np.diff(starts // _REQUEST) > 0)
    return [
        RecordRequest(wanted.file, index, part)
        for part in np.split(wanted.numbers, np.flatnonzero(is_far) + 1)
    ]


def _fetched(wanted: RecordRequest) -> tuple[RecordRequest, Any, int]:
    """With the bytes of its spans, and the offset at which those begin."""
    file, index = wanted.file, wanted.index
    start, stop = int(index.marks[wanted.spans[0], 1]), int(index.marks[wanted.spans[-1] + 1, 1])
    if not index.is_compressed:
        return wanted, file.read(start, stop), start
    if index.blocks is None:
        assert file.entry
        with file.open() as stream:
            file.check_unchanged(stream)
            return wanted, Inflater(stream, str(file.entry.compression), BLOCK).read(stop), 0
    first, (last, tail) = start // BLOCK, divmod(stop, BLOCK)
    # No code is longer than two bytes, so the start of a block is enough for the start of its content.
    end = int(index.blocks[last]) + (2 * tail + 1024 if tail else 0)
    end = min(end, int(index.blocks[last + 1]) if last + 1 < len(index.blocks) else file.size)
    size = stop - first * BLOCK
    inflater = Inflater(io.BytesIO(file.read(int(index.blocks[first]), end)), None, size)
    content = inflater.read(size)
    if inflater.problem:
        raise CorruptRecordError(f"{inflater.problem}. {WAY_OUT}", path=file.url, offset=start)
    return wanted, content, first * BLOCK


class _Buffer:
    def __init__(self, wanted: Sequence[RecordRequest], room: int, frame_options: FrameOptions) -> None:
        room += HEADER + FOOTER
        self._data = bytearray(room) if room < SMALL else memoryview(pa.allocate_buffer(room)).cast("B")
        self._found = np.empty((3, sum([len(part.numbers) for part in wanted])), np.int64)
        self._wanted, self._most = wanted, frame_options.max_record_size
        self.used = self._count = 0

    def add(self, part: RecordRequest, descriptor: int, data: Any = b"", base: int = 0) -> None:
        source = descriptor, data, base, part.index.marks, part.numbers, part.spans
        target = self._data, self.used, self._found, self._count
        status, self.used, failed, offset = rows.pick(*source, self._most, *target)
        if status:
            raise self._failure(part, status, {"record": int(part.numbers[failed]), "offset": offset})
        self._count += len(part.numbers)

    def picks(self) -> PickedRecords:
        return PickedRecords(self._data, self._found[0], self._found[1], self._wanted, self._found[2])

    def _failure(self, part: RecordRequest, status: Picked, where: dict[str, Any]) -> TFRecordError:
        where["path"] = part.file.url
        if status == Picked.UNREADABLE:
            return StorageError("the system could not read it.", **where)
        stale = f", or its index {part.index.origin} is stale: `arrow-tfr index` makes it anew"
        message = {
            Picked.DAMAGED: f"the record does not match its checksum. {WAY_OUT}",
            Picked.TOO_LARGE: (
                f"the record has more than max_record_size={self._most:,}. Raise that if it is real."
            ),
            Picked.MISPLACED: "the frames here are not as they were indexed. The file is damaged, which "
            f"`arrow-tfr verify` would show{stale if part.index.origin else ', or has changed'}.",
        }[status]
        return CorruptRecordError(message, **where)
