"""Packing: the lists of many rows, called documents, joined into rows of one length."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.compatibility import is_plain_number
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.type_text import format_type

from .._codec.casts import cast_losslessly
from .._codec.levels import Mismatch, first_true, unwrap
from .._scan.selection import in_steps
from .._wire import pieces as core
from .lengths import RunningTotal, distinct, lengths_at, list_field, row_error, spans
from .view import Decoded, View

SEGMENT_IDS, POSITIONS = "segment_ids", "positions"
_BATCH_ROWS = 128  # With keep_whole, documents are arranged in batches that fill about this many rows.


class _Pieces(NamedTuple):
    """The parts of documents that fill some rows, in order. A document's size includes its `eos`."""

    positions: np.ndarray  # of their documents
    starts: np.ndarray  # within their documents
    sizes: np.ndarray
    places: np.ndarray  # within the rows, which are laid end to end


class _Cutting:
    """Lays all the documents end to end, and cuts them into rows."""

    def __init__(self, documents: RunningTotal, length: int) -> None:
        self._documents, self._length = documents, length
        self.rows = -(-documents.total // length)

    def pieces(self, numbers: np.ndarray) -> _Pieces:
        """Return the parts of documents that fill the rows with these numbers."""
        begins = numbers * self._length
        ends = np.minimum(begins + self._length, self._documents.total)
        (first, last), (skipped, tail) = (
            np.split(part, 2) for part in self._documents.locate(np.append(begins, ends - 1))
        )
        counts = last - first + 1
        positions, stops = spans(first, counts), np.cumsum(counts)
        sizes, starts = self._documents.size_at(positions), np.zeros(len(positions), np.int64)
        sizes[stops - 1], starts[stops - counts] = tail + 1, skipped
        return _placed(positions, starts, sizes - starts, counts, self._length)


class _Fitting:
    """Keeps documents whole. The longest of each batch go first, each into the first row that has room."""

    def __init__(self, documents: RunningTotal, length: int, count: int) -> None:
        self._documents, self._length = documents, length
        cuts = documents.locate(np.arange(0, documents.total, _BATCH_ROWS * length))[0]
        self._cuts = np.append(cuts, count).astype(np.int64)
        self._arranged = functools.lru_cache(maxsize=2048)(self._arrange)
        self._firsts = np.cumsum([0, *(len(self._arranged(batch)[1]) - 1 for batch in range(len(cuts)))])
        self.rows = int(self._firsts[-1])

    def _arrange(self, batch: int) -> tuple[np.ndarray, list[int]]:
        """Return a batch's positions in the order of their rows, and where each row begins among them."""
        positions = np.arange(*self._cuts[batch : batch + 2])
        sizes = self._documents.size_at(positions)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        rows, positions = np.empty_like(order), positions[order]
        count = core.first_fit(sizes[order], self._length, rows, np.zeros_like(order))
        return positions[np.lexsort((positions, rows))], [
            0,
            *np.bincount(rows, minlength=count).cumsum().tolist(),
        ]

    def pieces(self, numbers: np.ndarray) -> _Pieces:
        """Return the documents that fill the rows with these numbers."""
        batches, parts = self._firsts.searchsorted(numbers, "right") - 1, []
        for batch, row in zip(batches.tolist(), (numbers - self._firsts[batches]).tolist()):
            positions, bounds = self._arranged(batch)
            parts.append(positions[bounds[row] : bounds[row + 1]])
        positions, counts = np.concatenate(parts), np.array(list(map(len, parts)))
        return _placed(
            positions, np.zeros_like(positions), self._documents.size_at(positions), counts, self._length
        )


def _placed(
    positions: np.ndarray, starts: np.ndarray, sizes: np.ndarray, counts: np.ndarray, length: int
) -> _Pieces:
    """Give pieces their places, and drop the empty ones. `counts` has the number of pieces in each row."""
    before = np.cumsum(sizes) - sizes
    places = before + np.repeat(np.arange(len(counts)) * length - before[np.cumsum(counts) - counts], counts)
    return _Pieces(*(array[sizes > 0] for array in (positions, starts, sizes, places)))


@dataclasses.dataclass(frozen=True, eq=False)
class Packed(View):
    """Rows of `length` values of each of the `packed` columns. `eos` has a value for each, or is empty."""

    packed: tuple[str, ...]
    length: int
    eos: Mapping[str, Any]
    keep_whole: bool

    def check(self) -> "Packed":
        """Raise unless the columns can be packed, and return the view with only the columns that it needs."""
        for name in self.packed:
            type_ = list_field(self.base.conversion.schema, name).type.value_type
            if name in (SEGMENT_IDS, POSITIONS) or not is_plain_number(type_):
                raise SchemaError(
                    f"{name!r} cannot be packed. Only lists of numbers can, under other names than "
                    f"{SEGMENT_IDS!r} and {POSITIONS!r}.",
                    column=name,
                )
            try:
                cast_losslessly(pa.array([self.eos.get(name, 0)]), type_)
            except (Mismatch, pa.ArrowException, OverflowError):
                raise OptionError(
                    f"eos={self.eos[name]!r} is no {format_type(type_)}, which {name!r} holds.", column=name
                ) from None
        for name in self.packed[1:]:
            lengths = lengths_at(self.base, self.selection, name)
            for part in in_steps(0, len(self.selection)):
                if (
                    row := first_true(lengths(part) + bool(self.eos) != self._documents.size_at(part))
                ) is not None:
                    raise row_error(
                        f"{name!r} and {self.packed[0]!r} differ in length, so they cannot be packed "
                        f"together.",
                        int(part[row]),
                        name,
                    )
        return self.with_columns([*self.packed, SEGMENT_IDS, POSITIONS])

    @property
    def _documents(self) -> RunningTotal:
        """The running total of the documents' lengths, with their `eos`."""
        if "documents" not in self.memo:
            name, has_eos, limit = (
                self.packed[0],
                bool(self.eos),
                self.length if self.keep_whole else math.inf,
            )
            lengths = lengths_at(self.base, self.selection, name)

            def size_at(positions: np.ndarray) -> np.ndarray:
                sizes = lengths(positions) + has_eos
                if (row := first_true(sizes > limit)) is not None:
                    raise row_error(
                        f"{name!r} takes {sizes[row]:,} values, so it cannot be kept whole in {limit:,}.",
                        int(positions[row]),
                        name,
                    )
                return sizes

            self.memo["documents"] = RunningTotal(size_at, len(self.selection))
        return self.memo["documents"]

    @property
    def _layout(self) -> _Cutting | _Fitting:
        """The arrangement of the documents in rows."""
        if "layout" not in self.memo:
            documents = self._documents
            self.memo["layout"] = (
                _Fitting(documents, self.length, len(self.selection))
                if self.keep_whole
                else _Cutting(documents, self.length)
            )
        return self.memo["layout"]

    def _fields(self) -> list[Field]:
        types = {
            field.name: field.type.value_type
            for field in self.base.conversion.schema
            if field.name in self.packed
        }
        types |= dict.fromkeys((SEGMENT_IDS, POSITIONS), pa.int32())
        return [Field(name, pa.list_(type_, self.length), False) for name, type_ in types.items()]

    def _inputs(self, names: Sequence[str]) -> Sequence[str]:
        return [name for name in self.packed if name in names or name == self.packed[0]]

    @property
    def total(self) -> int:
        return self._layout.rows

    @property
    def fingerprint(self) -> str:
        settings = self.packed, self.length, self.eos, self.keep_whole
        return f"{self.base.fingerprint} {self.selection} packed {settings}"

    @property
    def row_bytes(self) -> float:
        return 8 * self.length * len(self.packed)

    def rows_before(self, positions: np.ndarray) -> np.ndarray:
        return (self._documents.start_of(positions) * (self.total / max(self._documents.total, 1))).astype(
            np.int64
        )

    def pick(self, numbers: np.ndarray) -> Decoded:
        return self._decoded(numbers, distinct(self._layout.pieces(numbers).positions))

    def table(self, picks: Decoded) -> pa.Table:
        pieces, size = self._layout.pieces(picks.numbers), len(picks) * self.length
        documents = picks.positions.searchsorted(pieces.positions)
        flat = {SEGMENT_IDS: np.zeros(size, np.int32), POSITIONS: np.zeros(size, np.int32)}
        core.number_pieces(pieces.places, pieces.sizes, self.length, flat[SEGMENT_IDS], flat[POSITIONS])
        for name, column in picks.columns.items():
            (level,), values = unwrap(column)
            source, offsets = values.to_numpy(zero_copy_only=False), level.offsets.astype(np.int64)
            starts = offsets[documents] + pieces.starts
            sizes = np.minimum(pieces.sizes, offsets[documents + 1] - starts)
            flat[name], width = np.zeros(size, source.dtype), source.itemsize
            core.copy_pieces(
                source.view(np.uint8),
                starts * width,
                sizes * width,
                flat[name].view(np.uint8),
                pieces.places * width,
            )
            flat[name][(pieces.places + sizes)[sizes < pieces.sizes]] = self.eos.get(name, 0)
        return self._table_of(
            {name: pa.FixedSizeListArray.from_arrays(values, self.length) for name, values in flat.items()},
            len(picks),
        )
