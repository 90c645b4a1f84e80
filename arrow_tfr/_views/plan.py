"""A scan plan that reads the rows of a view in order, so that every reader and engine can take the view."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from arrow_tfr_storage.threads import ordered_map

from .._codec.messages import is_marked, marked_if
from .._codec.tables import batch_of, rows_where
from .._dataset.snapshot import Snapshot
from .._filter.syntax import Filter
from .._scan.options import ReadOptions
from .._scan.pipeline import take_first
from .._scan.plan import ScanPlan
from .._scan.rows import Rows
from .._scan.selection import Selection
from .._scan.splits import Split
from .._scan.watching import watched
from .view import Reordered

_CHUNK_BYTES = 8 << 20
_SCATTERED_CHUNK_BYTES = 128 << 20  # Each chunk of a shuffle may inflate or fetch most of the source.


def tables_of(rows: Rows, selection: Selection, positions: range, threads: int) -> Iterator[pa.Table]:
    """Yield the rows at some positions of a selection, in tables of a bounded size."""
    is_scattered = isinstance(rows, Reordered) and rows.prefers_runs
    step = max(int((_SCATTERED_CHUNK_BYTES if is_scattered else _CHUNK_BYTES) / (rows.decoded_bytes + 16)), 1)
    parts = (positions[start : start + step] for start in range(0, len(positions), step))
    yield from ordered_map(
        lambda part: rows.take(selection.at(np.arange(part.start, part.stop))),
        parts,
        1 if is_scattered else threads,
    )
    rows.emit_warnings()


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ViewSplit(Split):
    """Some consecutive rows of a view. It has no pieces of files."""

    view: Rows
    selection: Selection
    positions: range

    @property
    def rows(self) -> int | None:
        return None if self.conversion.predicate or self.options.limit is not None else len(self.positions)

    def narrowed(self, query: Filter | None = None) -> Split:
        return self

    def batches(self) -> Iterator[pa.RecordBatch]:
        conversion, limit, schema = self.conversion, self.options.limit, self.conversion.schema.to_arrow()
        positions = self.positions if conversion.predicate else self.positions[:limit]
        tables = tables_of(
            self.view.with_columns(conversion.fields.names), self.selection, positions, self.options.threads
        )

        def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = dict(zip(batch.schema.names, batch.columns))
            result = batch_of([columns[name] for name in conversion.columns], schema, len(batch))
            result = marked_if(is_marked(batch), result)
            return (
                rows_where(result, conversion.predicate.mask(columns, len(batch)))
                if conversion.predicate
                else result
            )

        return take_first((converted(batch) for table in tables for batch in table.to_batches()), limit)

    def fingerprint(self) -> str:
        return hashlib.sha256(
            f"{self.view.fingerprint} {self.selection} {self.positions}".encode()
        ).hexdigest()


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViewPlan(ScanPlan):
    """A read of the selected rows of a view. Its snapshot has no files."""

    view: Rows
    selection: Selection

    @classmethod
    def of(cls, view: Rows, selection: Selection) -> "ViewPlan":
        """Return the plan that reads the selected rows of a view."""
        base = view.plan
        snapshot = Snapshot((), base.snapshot.version, origins=base.snapshot.origins)
        options = ReadOptions(threads=base.options.threads)
        return cls(snapshot, view.conversion, options, base.settled, view=view, selection=selection)

    def _split(self, positions: range) -> ViewSplit:
        """Return a task that reads the view's rows at these positions."""
        return ViewSplit(
            (), self.conversion, self.options, view=self.view, selection=self.selection, positions=positions
        )

    def batches(self, *, keeps_all: bool = False) -> Iterator[pa.RecordBatch]:
        return self._split(range(len(self.selection))).batches()

    def for_query(self, columns: Sequence[str], query: Filter | None) -> Iterator[pa.RecordBatch]:
        return watched(
            self._split(range(len(self.selection))).project(columns).batches(), self.snapshot.origins
        )

    def splits(self, size: int | None) -> list[Split]:
        positions = range(len(self.selection))
        is_whole = size is None or self.options.limit is not None
        step = max(len(positions) if is_whole else int((size or 0) / (self.view.decoded_bytes + 1)), 1)
        return [
            self._split(positions[start : start + step]) for start in range(0, max(len(positions), 1), step)
        ]
