"""Producing one rank's batches for an epoch. Threads read and decode them ahead of the training loop."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_storage.threads import ordered_map, thread_pool

from .._codec.levels import Mismatch
from .._codec.tables import batch_of, rows_at
from .._io.picking import PickedRecords, Streams
from .._objects.arrays import arrays_between, poolable, pooled
from .._scan.locator import RowLocator
from .._scan.reader import BatchReader
from .._scan.selection import Selection, permuted
from .fill import Filler, null_error
from .orders import BlockShuffle, assign_to_sources
from .steps import Segment, WindowedSegment

ROWS, BLOCKS = "rows", "blocks"
_WINDOW_BYTES, _WINDOW_ROWS = 64 << 20, 1 << 19
_TASK_BYTES, _TASK_CELLS = 8 << 20, 1 << 19

_Tasks = Generator[Callable[[], list[dict[str, Any]]], None, None]
# The records of some consecutive batches. For each source, it has the indexes of the rows that come from that
# source, and their records (None if there are no such rows).
_Fetched = list[tuple[np.ndarray, PickedRecords | None]]


class BatchLayout(NamedTuple):
    """The settings that decide how rows are divided into batches and among ranks."""

    world_size: int
    batch_size: int
    drop_last: bool


@dataclasses.dataclass(frozen=True)
class Position:
    """The progress made in an epoch.

    `segments` has the batch layout of each segment so far (see `steps.py`), and the number of steps done with
    it.
    """

    epoch: int
    segments: tuple[tuple[BatchLayout, int], ...] = ()

    def continued_with(self, layout: BatchLayout) -> "Position":
        """Return this position with a last segment that uses `layout`, adding one if necessary."""
        segments = tuple((used, steps) for used, steps in self.segments if steps)
        if not segments or segments[-1][0] != layout:
            segments = (*segments, (layout, 0))
        return Position(self.epoch, segments)

    def advanced(self) -> "Position":
        """Return the position one step later."""
        layout, steps = self.segments[-1]
        return Position(self.epoch, (*self.segments[:-1], (layout, steps + 1)))


class Epochs:
    """A producer of the batches of any epoch, for any rank and world size.

    `views` has the row locator and the selected rows of each source, and `weights` has each source's share of
    the mixture. `shuffle` is ROWS, BLOCKS or None.
    """

    def __init__(
        self,
        views: Sequence[tuple[RowLocator, Selection]],
        weights: Sequence[float],
        shuffle: str | None,
        seed: int,
        fill: Mapping[str, Any],
    ) -> None:
        self._views, self._weights, self._shuffle, self._seed = views, weights, shuffle, seed
        self.rows = sum(len(selection) for _, selection in views)
        self._readers = [BatchReader(rows.plan.conversion.with_types(poolable)) for rows, _ in views]
        schemas = [reader.conversion.schema.to_arrow().remove_metadata() for reader in self._readers]
        try:
            self._schema = pa.unify_schemas(
                [pa.schema([(f.name, f.type) for f in schema]) for schema in schemas]
            )
        except pa.ArrowException as error:
            raise SchemaError(
                f"the sources differ in a column's type: {error}. State one with types=."
            ) from None
        self._filler = Filler(self._schema, fill)
        self._block_shuffles = [BlockShuffle(*view) for view in views] if shuffle == BLOCKS else []
        sizes = [blocks.row_bytes for blocks in self._block_shuffles] or [rows.row_bytes for rows, _ in views]
        self._row_bytes = max(sum(size * weight for size, weight in zip(sizes, weights)) / sum(weights), 1)
        if shuffle == ROWS:
            for rows, _ in views:
                rows.check_seekable()

    def segments(self, position: Position) -> list[tuple[Segment, int]]:
        """Return the schedule of each segment of `position`, with the number of steps done in it."""
        segments, rows = [], self.rows
        for number, (layout, steps) in enumerate(position.segments):
            segment = Segment(rows, *layout, rotates_ranks=len(self._views) > 1)
            if self._shuffle == BLOCKS:
                window = min(int(_WINDOW_BYTES / self._row_bytes), _WINDOW_ROWS)
                segment = WindowedSegment(rows, *layout, window, (self._seed, position.epoch, number))
            segment.check()
            segments.append((segment, steps))
            rows = segment.rows_left_after(steps)
        return segments

    def _rows_at(self, source: int, counts: np.ndarray, epoch: int) -> np.ndarray:
        """Return the row numbers that a source supplies after it has supplied `counts` rows in this epoch.

        A source that runs out begins another pass, which is shuffled anew if shuffling is on.
        """
        selection = self._views[source][1]
        passes, positions = np.divmod(counts, len(selection))
        if self._shuffle is None:
            return selection.at(positions)
        for number in np.unique(passes).tolist() if passes.any() else [0]:
            key, own = (self._seed, epoch, source, number), passes == number
            if self._shuffle == ROWS:
                positions[own] = permuted(positions[own], len(selection), *key)
            else:
                positions[own] = self._block_shuffles[source].at(positions[own], *key)
        return selection.rising_at(positions)

    def batches(self, position: Position, rank: int, threads: int) -> Generator[dict[str, Any], None, None]:
        """Yield a rank's batches from `position` to the end of the epoch.

        Closing the generator stops all of its threads.
        """
        *earlier, (segment, first) = self.segments(position)
        streams = Streams()

        def fetch(start: int, stop: int) -> _Fetched:
            """Read the records that this rank takes in steps `start` up to `stop`."""
            positions = segment.positions(rank, start, stop)
            for previous, steps in reversed(earlier):
                positions = previous.remaining_positions(steps, positions)
            fetched: _Fetched = []
            for source, (places, counts) in enumerate(assign_to_sources(positions, self._weights)):
                locator, records = self._views[source][0], None
                if len(places):
                    records = locator.pick(self._rows_at(source, counts, position.epoch), streams)
                fetched.append((places, records))
            return fetched

        def tasks(start: int, stop: int, get_records: Callable[[int, int], _Fetched]) -> _Tasks:
            """Yield tasks of bounded size that decode the batches of steps `start` up to `stop`."""
            width = max(reader.decoder.row_cells for reader in self._readers)
            max_steps = max(
                int(min(_TASK_BYTES / self._row_bytes, _TASK_CELLS / (width + 8)) // segment.batch_size), 1
            )
            while start < stop:
                # The first task has only one batch, so that training can begin soon.
                end = min(start + (max_steps if start > first else 1), stop)
                yield functools.partial(
                    self._decode_batches,
                    functools.partial(get_records, start, end),
                    segment.batch_sizes(rank, start, end),
                )
                start = end

        def windowed_tasks() -> _Tasks:
            """Yield the decoding tasks of each window, while one thread fetches the next window."""
            windows = _windows(
                segment, first, max(int(_WINDOW_BYTES / 8 / self._row_bytes // segment.batch_size), 1)
            )
            with thread_pool(1, waits=True) as pool:
                last: Any = [None]
                fetches: Any = ((window, pool.submit(fetch, *window)) for window in windows)
                for ((start, stop), future), _ in itertools.pairwise(itertools.chain(fetches, last)):
                    yield from tasks(
                        start, stop, functools.partial(_slice_window, future.result(), segment, rank, start)
                    )

        # Each task reads its own records, unless they are better fetched in large sequential reads.
        is_direct = self._shuffle == ROWS or not (
            self._shuffle or any(rows.is_packed for rows, _ in self._views)
        )
        with (
            contextlib.closing(tasks(first, segment.steps, fetch) if is_direct else windowed_tasks()) as work,
            contextlib.closing(ordered_map(lambda task: task(), work, threads, waits=True)) as done,
        ):
            for batches in done:
                yield from batches
        for reader in self._readers:
            reader.warn()

    def _decode_batches(self, get_records: Callable[[], _Fetched], sizes: np.ndarray) -> list[dict[str, Any]]:
        """Get and decode records, fill their nulls, and cut them into NumPy batches of the given sizes."""
        fetched = [
            (places, picks, reader) for (places, picks), reader in zip(get_records(), self._readers) if picks
        ]
        parts = [
            self._with_all_columns(batch)
            for _, picks, reader in fetched
            for batch in reader.picked_table(picks).to_batches()
        ]
        batch = pooled(parts)
        if len(fetched) > 1:
            batch = rows_at(batch, np.argsort(np.concatenate([places for places, _, _ in fetched])))
        try:
            return arrays_between(self._filler.filled(batch), np.append(0, np.cumsum(sizes)))
        except Mismatch as mismatch:
            places, picks, _ = next(part for part in fetched if mismatch.index in part[0])
            raise null_error(mismatch, picks.where(int(np.searchsorted(places, mismatch.index)))) from None

    def _with_all_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Give a batch the columns of all sources. Those that its own source lacks are null."""
        if len(self._views) == 1:
            return batch
        own = dict(zip(batch.schema.names, batch.columns))
        columns = [own.get(field.name, pa.nulls(len(batch))).cast(field.type) for field in self._schema]
        return batch_of(columns, self._schema, len(batch))


def _windows(segment: Segment, step: int, max_steps: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each group of steps that is fetched at once, from `step` on.

    A windowed segment has its own windows. Any other is cut into groups of `max_steps`.
    """
    while step < segment.steps:
        if isinstance(segment, WindowedSegment):
            stop = segment.window_of(step)[1]
        else:
            stop = min(step + max_steps, segment.steps)
        yield step, stop
        step = stop


def _slice_window(
    window: _Fetched, segment: Segment, rank: int, first: int, start: int, stop: int
) -> _Fetched:
    """Return the records of steps `start` up to `stop`, out of a window that begins at step `first`."""
    low, high = (segment.rows_taken(rank, step) - segment.rows_taken(rank, first) for step in (start, stop))
    chosen = [np.arange(*np.searchsorted(places, [low, high])) for places, _ in window]
    return [(places[own] - low, picks and picks[own]) for (places, picks), own in zip(window, chosen)]
