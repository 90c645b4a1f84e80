"""Gathering a file's statistics while its records are written or read.

A *zone* holds the counts and the least and greatest value of one key in one block. A key is *followed* while
it gets zones, and its *place* is its position among a block's zones.
"""

import base64
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from .._wire.encode import BoundColumns
from .compression import BLOCK
from .index import SMALL
from .statistics import (
    BYTES_KIND,
    FLOAT_KIND,
    FORMAT_VERSION,
    INT64_KIND,
    KEPT_BYTES,
    ColumnBounds,
    Statistics,
)

_LEAST_BLOCK = 1 << 18
_MOST_BLOCKS = 1 << 12
# Every key is followed for the first blocks, the trial. After it, only the most useful keys are followed,
# and blocks are twice as large. That keeps the statistics small, and cheap to gather.
_TRIAL_BLOCKS = 4
_MOST_KEYS = 32
_SAMPLE_ROWS = 256  # A file of one block has its keys ranked by this many rows, in parts.
_ENTRY_COLUMNS, _ENTRY_BYTES = 16, 400  # the limits of what a manifest keeps for one file

# What is known of one key in one block. `Zone` in `_wire/zones.pxd` has the same layout.
ZONE = np.dtype(
    [
        *((name, "i8") for name in ("values", "nulls", "nans", "low", "high")),
        *((name, "f8") for name in ("low_float", "high_float")),
        *((name, "u1") for name in ("low_size", "high_size")),
        *((name, f"S{KEPT_BYTES + 1}") for name in ("low_bytes", "high_bytes")),
    ],
    align=True,
)
_SUFFIXES = {INT64_KIND: "", FLOAT_KIND: "_float", BYTES_KIND: "_bytes"}  # of the ends of each kind in a ZONE

Key = tuple[bytes, int]  # a feature's key and its kind


class StatisticsBuilder:
    """Gathers statistics from the columns that a file's records were encoded from, or decoded to."""

    def __init__(self) -> None:
        self._places: dict[Key, int] = {}  # each followed key's place in a block's zones
        self._is_in_trial = True
        self._follows_all = True  # whether every scalar key so far has been followed
        self._last: tuple[Sequence[Key] | None, np.ndarray] = None, np.zeros(0, np.int64)  # a cache of places
        self._zones: list[np.ndarray] = []  # the bytes of each block's zones
        self._marks: list[tuple[int, int]] = []  # the first record of each block, and its offset
        self._end = (0, 0)
        self._sample = np.zeros((0, 0), ZONE)  # the zones of the first rows, a row for each part of them

    def add(self, bounds: np.ndarray, columns: BoundColumns | None, rows: np.ndarray | None) -> None:
        """Add the next frames, which begin at `bounds`. Their values are in these `rows` of `columns`."""
        record, offset = self._end
        base, start = offset - int(bounds[0]), 0  # `base` turns a bound into an offset in the file.
        self._end = record + len(bounds) - 1, base + int(bounds[-1])
        keys = columns.scalar_keys() if columns else []
        places = self._places_of(keys)
        if columns and rows is not None and len(rows) and self._wants_sample(len(rows), base + bounds[-2]):
            self._sample = np.zeros((_TRIAL_BLOCKS, len(self._places)), ZONE)
            for zones, part in zip(self._sample, np.array_split(rows[:_SAMPLE_ROWS], _TRIAL_BLOCKS)):
                columns.fold(zones.view(np.uint8), places, part)
        while start < len(bounds) - 1:
            offset = base + int(bounds[start])
            # Blocks grow as the file does, so that their number stays small.
            size = _LEAST_BLOCK if self._is_in_trial else max(2 * _LEAST_BLOCK, offset // _MOST_BLOCKS)
            if not self._marks or offset >= self._marks[-1][1] + size:
                if len(self._marks) == _TRIAL_BLOCKS:
                    self._end_trial()
                    places = self._places_of(keys)
                self._marks.append((record + start, offset))
                self._zones.append(np.zeros(len(self._places) * ZONE.itemsize, np.uint8))
            if (missing := len(self._places) * ZONE.itemsize - len(self._zones[-1])) > 0:
                self._zones[-1] = np.concatenate([self._zones[-1], np.zeros(missing, np.uint8)])
            stop = int(bounds[:-1].searchsorted(self._marks[-1][1] + size - base))
            if columns and rows is not None and self._places:
                columns.fold(self._zones[-1], places, rows[start:stop])
            start = stop

    def _wants_sample(self, rows: int, last_offset: int) -> bool:
        """Tell whether to sample the next rows, of which the last begins at this offset in the file.

        Only a file that may end within its first block needs a sample, and only if it has too many keys.
        """
        has_unsampled_keys = len(self._places) > max(_ENTRY_COLUMNS, self._sample.shape[1])
        return has_unsampled_keys and last_offset < _LEAST_BLOCK and rows >= 2 * _TRIAL_BLOCKS

    def _places_of(self, keys: Sequence[Key]) -> np.ndarray:
        """Return the place of each key's zone, or -1 if it is not followed. The trial takes in new keys."""
        if keys != self._last[0]:
            for key in keys if self._is_in_trial else ():
                self._places.setdefault(key, len(self._places))
            places = [self._places.get(key, -1) for key in keys]
            self._follows_all &= -1 not in places
            self._last = keys, np.array(places, np.int64)
        return self._last[1]

    def _end_trial(self) -> None:
        """Keep following the most useful keys, best first. Unordered text costs too much to follow."""
        zones, keys = self._zone_table(), list(self._places)
        ranked, is_unordered = _ranked(zones, keys)
        chosen = [n for n in ranked if not (keys[n][1] == BYTES_KIND and is_unordered[n])][:_MOST_KEYS]
        self._follows_all = len(chosen) == len(keys)
        self._places = {keys[old]: new for new, old in enumerate(chosen)}
        self._zones = [row.take(chosen).view(np.uint8) for row in zones]
        self._is_in_trial, self._last = False, (None, self._last[1])

    def _zone_table(self) -> np.ndarray:
        """Return the zones so far, with a row for each block and a column for each followed key."""
        zones = np.zeros((len(self._zones), len(self._places)), ZONE)
        for row, known in zip(zones, self._zones):
            row.view(np.uint8)[: len(known)] = known
        return zones

    def _best_columns(self, counts: np.ndarray, limit: int) -> Iterator[tuple[bytes, ColumnBounds]]:
        """Yield the most useful keys with their statistics. `counts` has each block's number of records."""
        zones, keys = self._zone_table(), list(self._places)
        evidence = self._sample if len(zones) == 1 and self._sample.shape[1] == len(keys) else zones
        places = _ranked(evidence, keys)[0] if self._is_in_trial else range(len(keys))
        for place in places[:limit]:
            (key, kind), column = keys[place], zones[:, place]
            is_known = column["values"] + column["nulls"] == counts
            has_ends = (is_known & (column["values"] > column["nans"])).tolist()
            nulls = np.where(is_known, column["nulls"], np.array(None)).tolist()
            ends = (_ends(column, kind, side, has_ends) for side in ("low", "high"))
            yield key, ColumnBounds(kind, nulls, column["nans"].tolist(), *ends)

    def finish(
        self, file: tuple[int, int, int], compressed_blocks: Sequence[int] = ()
    ) -> tuple[str | None, bytes | None]:
        """Return the statistics of the whole file, for its manifest entry, and those of its blocks.

        Either is None if there is nothing to store. The second is under 1% of the file's size.
        """
        if not (self._places and self._marks):
            return None, None
        records, offsets = map(list, zip(*self._marks, self._end))
        limit = _ENTRY_COLUMNS if file[0] < SMALL else _MOST_KEYS
        columns = list(self._best_columns(np.diff(records), limit))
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
        statistics.has_all_keys = self._follows_all and len(statistics.columns) == len(self._places)


def _ranked(zones: np.ndarray, keys: Sequence[Key]) -> tuple[list[int], np.ndarray]:
    """Return the keys' places from the most useful to the least, and a mask of the keys that are in no order.

    Keys whose values are in order come first, and then constant ones. Ties go to integers, which hold ids and
    times, then to floats, and then to the keys with the fewest nulls.
    """
    kinds = np.array([kind for _, kind in keys], np.int64)
    apart_counts = np.zeros(len(keys), np.int64)  # how many pairs of blocks have separate ranges
    is_constant, is_unordered = np.zeros((2, len(keys)), bool)
    # Neighbours overlap even if values are only slightly out of order, so blocks two apart are compared.
    gap = min(2, len(zones) - 1)
    earlier, later = slice(len(zones) - gap), slice(gap, None)
    for kind, suffix in _SUFFIXES.items():
        if not (of_kind := kinds == kind).any():
            continue
        low, high = (zones[side + suffix][:, of_kind] for side in ("low", "high"))
        has_ends = (zones["values"] > zones["nans"])[:, of_kind]
        pairs = has_ends[earlier] & has_ends[later]
        are_apart = pairs & ((low[later] > high[earlier]) | (low[earlier] > high[later]))
        overlap = (low[later] < high[earlier]) & (low[earlier] < high[later])
        apart_counts[of_kind] = are_apart.sum(0)
        is_constant[of_kind] = (has_ends & (low == high[0]) & (high == low[0])).all(0)
        is_unordered[of_kind] = (pairs & overlap).all(0)
    return np.lexsort([zones["nulls"].sum(0), -kinds, ~is_constant, -apart_counts]).tolist(), is_unordered


def _ends(zones: np.ndarray, kind: int, side: str, has_ends: list[bool]) -> list[Any]:
    """Return the "low" or the "high" end of one column in each block, or None where it has none."""
    ends = zones[side + _SUFFIXES[kind]].tolist()
    if kind == BYTES_KIND:  # NumPy drops the zeros at the end of bytes.
        ends = [end.ljust(size, b"\0") for end, size in zip(ends, zones[f"{side}_size"].tolist())]
    return ends if all(has_ends) else [end if has else None for end, has in zip(ends, has_ends)]
