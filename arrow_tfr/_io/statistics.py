"""The least and greatest values of a file's scalar features, for each block of its records.

They are the wire's own values under the wire's own keys, so they stay true under any later schema.
docs/formats.md describes the stored form.
"""

import base64
import contextlib
import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import crc32c
import msgspec
import numpy as np

from arrow_tfr_errors import check_format_version

from .._wire.encode import BoundColumns
from .compression import BLOCK
from .index import SMALL

FORMAT_VERSION = 1
BYTES_KIND, FLOAT_KIND, INT64_KIND = 1, 2, 3
KEPT_BYTES = 32  # A longer bytes value is stored with one more byte than this, which shows that it was cut.

_LEAST_BLOCK = 1 << 18
_SHARE = 200  # A block is at least this many times as large as its statistics can be.
_BOUND_SIZES = {BYTES_KIND: 72, FLOAT_KIND: 21, INT64_KIND: 21}
_MOST_BLOCKS = 1 << 12
_TRIAL_BLOCKS = 4
_ENTRY_COLUMNS, _ENTRY_BYTES = 16, 400  # the limits of what a manifest keeps for one file
ZONE = np.dtype(
    [
        *((name, "i8") for name in ("values", "nulls", "nans", "low", "high")),
        *((name, "f8") for name in ("low_float", "high_float")),
        *((name, "u1") for name in ("low_size", "high_size")),
        *((name, "u1", KEPT_BYTES + 1) for name in ("low_bytes", "high_bytes")),
    ],
    align=True,
)


class ColumnBounds(msgspec.Struct, array_like=True):
    """One key's statistics, with an item for each block. `nulls` is None where nothing is known."""

    kind: int
    nulls: list[int | None]
    nans: list[int]
    low: list[Any]  # None where no value is a number
    high: list[Any]

    def merged(self) -> "ColumnBounds":
        """Return the statistics of all the blocks together."""
        nulls = None if None in self.nulls else sum(filter(None, self.nulls))
        lows, highs = ([end for end in ends if end is not None] for ends in (self.low, self.high))
        return ColumnBounds(
            self.kind, [nulls], [sum(self.nans)], [min(lows, default=None)], [max(highs, default=None)]
        )

    def overlap(self) -> float:
        """Return the share of neighbouring blocks whose ranges overlap.

        A low one suggests a useful column.
        """
        ends = [pair for pair in zip(self.low, self.high) if pair[0] is not None]
        overlaps = [b[0] < a[1] and a[0] < b[1] for a, b in itertools.pairwise(ends)]
        return sum(overlaps) / len(overlaps) if overlaps else 1


class Statistics(msgspec.Struct, array_like=True):
    """The statistics of one file."""

    format_version: int
    file: tuple[int, int, int]  # its size, edge checksum and content checksum, as in an index
    records: list[int]  # the first record of each block, and then the total
    offsets: list[int]  # where each of those begins, in uncompressed bytes
    compressed_blocks: list[int]  # for each, where its compressed block begins, in a file that we compressed
    has_all_keys: bool  # whether no scalar feature was left out for lack of room
    columns: dict[bytes, msgspec.Raw]  # a ColumnBounds for each key, which is parsed only if it is needed

    def column(self, key: str) -> ColumnBounds | None:
        """Return the statistics of a key, or None if it has none or they are malformed."""
        with contextlib.suppress(KeyError, msgspec.DecodeError):
            found = _COLUMN_DECODER.decode(self.columns[key.encode()])
            if (
                len(found.nulls)
                == len(found.nans)
                == len(found.low)
                == len(found.high)
                == len(self.records) - 1
            ):
                return found
        return None

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return body + crc32c.crc32c(body).to_bytes(4, "little")

    @classmethod
    def from_bytes(cls, content: bytes, url: str) -> "Statistics | None":
        """Parse stored statistics. Return None if they are damaged, and raise if their version is newer."""
        body = memoryview(content)[:-4]
        if crc32c.crc32c(body) != int.from_bytes(content[-4:], "little"):
            return None
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            version = msgspec.msgpack.decode(body, type=_Versioned).format_version
            check_format_version({"format_version": version}, FORMAT_VERSION, "file's statistics", url)
            found = _DECODER.decode(body)
            if len(found.records) == len(found.offsets) > 1:
                return found
        return None


class _Versioned(msgspec.Struct, array_like=True):
    format_version: int


_DECODER, _COLUMN_DECODER = msgspec.msgpack.Decoder(Statistics), msgspec.msgpack.Decoder(ColumnBounds)


class StatisticsBuilder:
    """Gathers statistics from the columns that a file's records were encoded from, or decoded to."""

    def __init__(self) -> None:
        self._places: dict[tuple[bytes, int], int] = {}  # each key and kind's place in a block's zones
        self._last: tuple[Any, np.ndarray] = (), np.zeros(0, np.int64)
        self._zones: list[np.ndarray] = []
        self._marks: list[tuple[int, int]] = []
        self._block_size = _LEAST_BLOCK
        self._end = (0, 0)
        self._given_up: set[int] = set()  # the places of the keys that are no longer followed

    def add(self, bounds: np.ndarray, columns: BoundColumns | None, rows: np.ndarray | None) -> None:
        """Add the next frames, which begin at `bounds`. Their values are in these `rows` of `columns`."""
        record, offset = self._end
        offsets, start = bounds - bounds[0] + offset, 0
        self._end = record + len(bounds) - 1, int(offsets[-1])
        places = self._places_of(columns.scalar_keys() if columns else ())
        while start < len(bounds) - 1:
            # Blocks grow as the file does, so that their number stays small.
            size = max(self._block_size, int(offsets[start]) // _MOST_BLOCKS)
            if not self._marks or offsets[start] >= self._marks[-1][1] + size:
                if len(self._marks) == _TRIAL_BLOCKS:
                    self._give_up_unordered_text(record + start)
                    places = self._places_of(columns.scalar_keys() if columns else ())
                self._marks.append((record + start, int(offsets[start])))
                self._zones.append(np.zeros(0, np.uint8))
            if (missing := len(self._places) * ZONE.itemsize - len(self._zones[-1])) > 0:
                self._zones[-1] = np.concatenate([self._zones[-1], np.zeros(missing, np.uint8)])
            stop = int(offsets[:-1].searchsorted(self._marks[-1][1] + size))
            if columns and rows is not None and len(places):
                columns.fold(self._zones[-1], places, rows[start:stop])
            start = stop

    def _give_up_unordered_text(self, rows: int) -> None:
        """Stop following the bytes columns whose blocks so far all overlap.

        They cost most, and skip least.
        """
        counts = np.diff([*(first for first, _ in self._marks), rows])
        for key, column in self._columns(counts, [BYTES_KIND]):
            if None not in column.low and column.overlap() == 1:
                self._given_up.add(self._places[key, BYTES_KIND])
        self._last = None, self._last[1]

    def _places_of(self, keys: tuple[tuple[bytes, int], ...]) -> np.ndarray:
        """Return the place of each key's zone, or -1 if it is not followed."""
        if keys != self._last[0]:
            places = (self._places.setdefault(key, len(self._places)) for key in keys)
            self._last = keys, np.array([-1 if n in self._given_up else n for n in places], np.int64)
            self._block_size = max(_LEAST_BLOCK, _SHARE * sum(_BOUND_SIZES[kind] for _, kind in self._places))
        return self._last[1]

    def _columns(
        self, counts: np.ndarray, kinds: Container[int] = _BOUND_SIZES
    ) -> Iterator[tuple[bytes, ColumnBounds]]:
        """Yield each key with its statistics. `counts` has the number of records in each block."""
        zones = np.zeros((len(self._zones), len(self._places)), ZONE)
        for row, known in zip(zones, self._zones):
            row.view(np.uint8)[: len(known)] = known
        is_known = zones["values"] + zones["nulls"] == counts[:, None]
        has_ends = is_known & (zones["values"] > zones["nans"])
        nulls, nans = np.where(is_known, zones["nulls"], np.array(None)).T, zones["nans"].T
        for (key, kind), place in self._places.items():
            if kind not in kinds or place in self._given_up:
                continue
            ends = (
                _ends(zones[:, place], kind, side, has_ends[:, place].tolist()) for side in ("low", "high")
            )
            yield key, ColumnBounds(kind, nulls[place].tolist(), nans[place].tolist(), *ends)

    def finish(
        self, file: tuple[int, int, int], compressed_blocks: Sequence[int] = ()
    ) -> tuple[str | None, bytes | None]:
        """Return the statistics of the whole file, for its manifest entry, and those of its blocks.

        Either is None if there is nothing to store. The blocks' take under 1% of the file's size.
        """
        if not (self._places and self._marks):
            return None, None
        records, offsets = map(list, zip(*self._marks, self._end))
        found: Iterable[tuple[bytes, ColumnBounds]] = self._columns(np.diff(records))
        if file[0] < SMALL:
            found = itertools.islice(found, _ENTRY_COLUMNS)
        columns = sorted(found, key=lambda pair: (pair[1].overlap(), pair[1].kind == BYTES_KIND))
        whole = Statistics(FORMAT_VERSION, file, [0, records[-1]], [0, offsets[-1]], [], False, {})
        self._fill(whole, ((key, column.merged()) for key, column in columns[:_ENTRY_COLUMNS]), _ENTRY_BYTES)
        summary = base64.b64encode(whole.to_bytes()).decode()
        if file[0] < SMALL or (whole.has_all_keys and len(self._marks) == 1):
            return summary, None
        starts = [compressed_blocks[offset // BLOCK] for offset in offsets] if compressed_blocks else []
        blocks = Statistics(FORMAT_VERSION, file, records, offsets, starts, False, {})
        self._fill(blocks, columns, file[0] // 100 - 2 * _ENTRY_BYTES - len(blocks.to_bytes()))
        return summary, blocks.to_bytes() if blocks.columns else None

    def _fill(self, statistics: Statistics, columns: Iterable[tuple[bytes, ColumnBounds]], room: int) -> None:
        """Add as many of the columns as fit in `room` bytes."""
        for key, column in columns:
            content = msgspec.msgpack.encode(column)
            if (size := len(key) + len(content) + 3) <= room:
                statistics.columns[key], room = msgspec.Raw(content), room - size
        statistics.has_all_keys = len(statistics.columns) == len(self._places)


def _ends(zones: np.ndarray, kind: int, side: str, has_ends: list[bool]) -> list[Any]:
    """Return the "low" or the "high" end of one column in each block, or None where it has none."""
    if kind == BYTES_KIND:
        data, starts = zones[f"{side}_bytes"].tobytes(), range(0, 2**62, KEPT_BYTES + 1)
        ends = [data[start : start + size] for start, size in zip(starts, zones[f"{side}_size"].tolist())]
    else:
        ends = zones[side if kind == INT64_KIND else f"{side}_float"].tolist()
    return ends if all(has_ends) else [end if has else None for end, has in zip(ends, has_ends)]
