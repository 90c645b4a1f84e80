"""The length of a list column in every row, and running totals of what those lengths give."""

import contextlib
import dataclasses
import zlib
from collections.abc import Callable, Iterable

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib

from arrow_tfr_errors import SchemaError, TFRecordError, near_matches
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import is_variable_list
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import first_true
from .._dataset.indexes import read_if_present
from .._dataset.snapshot import DataFile
from .._io.ranges import FileRange
from .._scan.locator import RowLocator
from .._scan.reader import read_batches
from .._scan.rows import Rows
from .._scan.selection import STEP, Selection, in_steps
from .plan import tables_of
from .view import Reordered

FORMAT_VERSION = 1
NULL = -1
_OTHER = 0xFFFF  # stands for a null or for a length that needs more bits
_GROUP = 64  # A running total is kept for each group of this many positions.
AtRows = Callable[[np.ndarray], np.ndarray]


class _Stored(msgspec.Struct, array_like=True):
    """The lengths in one file: two bytes for each row, and eight for each of those that are _OTHER."""

    format_version: int
    short: bytes
    others: bytes

    @classmethod
    def of(cls, columns: Iterable[pa.Array | pa.ChunkedArray]) -> "_Stored":
        """Measure the lists in consecutive parts of one column."""
        short, others = bytearray(), bytearray()
        for column in columns:
            lengths = np.asarray(pc.list_value_length(column).cast(pa.int64()).fill_null(NULL))
            is_other = (lengths == NULL) | (lengths >= _OTHER)
            short += np.where(is_other, _OTHER, lengths).astype(np.uint16).tobytes()
            others += lengths[is_other].tobytes()
        return cls(FORMAT_VERSION, bytes(short), bytes(others))


def _of_file(rows: RowLocator, file: DataFile, name: str) -> _Stored:
    """Return a file's lengths from the cache, or else read the column and put them there."""
    cache, conversion = rows.indexes.cache, rows.conversion.project([name])
    path = cache.path_of(
        file, f"lengths {FORMAT_VERSION} {conversion.fields.to_json()} {conversion.leniency.nulls}"
    )
    if path and (content := read_if_present(cache.store, path)):
        with contextlib.suppress(zlib.error, msgspec.DecodeError):
            return msgspec.msgpack.decode(zlib.decompress(content), type=_Stored)
    whole = FileRange(dataclasses.replace(file, chosen=None))
    stored = _Stored.of(batch[name] for batch in read_batches([whole], conversion, rows.plan.options))
    if path:
        cache.put(path, isal_zlib.compress(msgspec.msgpack.encode(stored)), file)
    return stored


def _lengths_of(rows: Rows, name: str) -> AtRows:
    """Return a function from row numbers to the lengths of a column, which are NULL for a null."""
    if isinstance(rows, Reordered):
        of_base = _lengths_of(rows.base, name)
        return lambda numbers: of_base(rows.base_rows(numbers))
    parts: Iterable[_Stored]
    if isinstance(rows, RowLocator) and not rows.plan.options.frame_options.skip:
        parts = (_of_file(rows, file, name) for file in rows.files)
    else:
        tables = tables_of(rows.with_columns([name]), Selection((range(rows.total),)), range(rows.total), 1)
        parts = (_Stored.of([table[name]]) for table in tables)
    short, others, done = np.empty(rows.total, np.uint16), bytearray(), 0
    for part in parts:
        short[done : (done := done + len(part.short) // 2)] = np.frombuffer(part.short, np.uint16)
        others += part.others
    if done != rows.total:
        raise TFRecordError("the files have changed since they were opened. Open them again.")
    other_rows = np.concatenate(
        [
            np.zeros(0, np.int64),
            *(
                start + np.flatnonzero(short[start : start + STEP] == _OTHER)
                for start in range(0, done, STEP)
            ),
        ]
    )

    def at(numbers: np.ndarray) -> np.ndarray:
        lengths = short[numbers].astype(np.int64)
        if others:
            is_other = lengths == _OTHER
            lengths[is_other] = np.frombuffer(others, np.int64)[other_rows.searchsorted(numbers[is_other])]
        return lengths

    return at


def list_field(schema: Schema, name: str) -> Field:
    """Return the field of a list column, or raise."""
    if name not in schema:
        raise SchemaError(f"there is no column {name!r}. {near_matches(name, schema.names)}", column=name)
    if not (is_variable_list(schema[name].type) or pa.types.is_fixed_size_list(schema[name].type)):
        raise SchemaError(f"{name!r} is {format_type(schema[name].type)}, and not a list.", column=name)
    return schema[name]


def row_error(message: str, position: int, column: str) -> SchemaError:
    """Return an error that names a row of a dataset and a column."""
    return SchemaError(message, record=position, column=column)._in_table()


def lengths_at(rows: Rows, selection: Selection, name: str) -> AtRows:
    """Return a function from positions in a selection to a column's lengths. It raises for a null."""
    of_rows = _lengths_of(rows, name)

    def at(positions: np.ndarray) -> np.ndarray:
        lengths = of_rows(selection.at(positions))
        if (first := first_true(lengths == NULL)) is not None:
            raise row_error(
                f"{name!r} is null. Leave such rows out with filters=, or give the field a default.",
                int(positions[first]),
                name,
            )
        return lengths

    return at


class RunningTotal:
    """Lays out `count` positions end to end, each taking as many units as `size_at` says."""

    def __init__(self, size_at: AtRows, count: int) -> None:
        self.size_at, self._count = size_at, count
        sums = (np.add.reduceat(size_at(part), range(0, len(part), _GROUP)) for part in in_steps(0, count))
        self._starts = np.cumsum(np.concatenate([[0], *sums]))
        self.total = int(self._starts[-1])

    def start_of(self, positions: np.ndarray) -> np.ndarray:
        """Return the first unit of each position."""
        groups, inverse = np.unique(positions // _GROUP, return_inverse=True)
        return self._layout(groups)[1].reshape(-1, _GROUP)[inverse, positions % _GROUP]

    def _layout(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions in these rising groups, and the first unit of each."""
        positions = groups[:, None] * _GROUP + np.arange(_GROUP)
        sizes = self.size_at(np.minimum(positions, self._count - 1).ravel()).reshape(positions.shape) * (
            positions < self._count
        )
        return positions.ravel(), (self._starts[groups, None] + sizes.cumsum(1) - sizes).ravel()

    def locate(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the position that holds each unit, and the unit's offset in it."""
        positions, starts = self._layout(distinct(self._starts.searchsorted(units, "right") - 1))
        found = starts.searchsorted(units, "right") - 1
        return positions[found], units - starts[found]


def distinct(numbers: np.ndarray) -> np.ndarray:
    """Return the distinct numbers in ascending order. This is several times as fast as `np.unique`."""
    ordered = np.sort(numbers)
    return ordered[np.diff(ordered, prepend=-1) > 0]


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the ranges of `counts` numbers from each of `starts`, joined."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
