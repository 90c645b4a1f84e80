"""Fetching and decoding one rank's rows for an epoch. Threads do that ahead of the training loop."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.record_types import has_features
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.union import union
from arrow_tfr_storage.threads import ordered_map, thread_pool

from .._codec.decoder import fixed_size
from .._codec.levels import Mismatch
from .._codec.tables import batch_of, rows_at
from .._objects.arrays import cut_arrays, poolable, pooled
from .._scan.rows import Picks, Rows
from .._scan.selection import Selection
from .batching import IS_PADDING, Batcher
from .fill import null_error
from .orders import BLOCKS, ROWS, Order
from .steps import Segment, WindowedSegment

_WINDOW_BYTES, _WINDOW_ROWS = 64 << 20, 1 << 19
_TASK_BYTES, _TASK_CELLS, _TASK_ROWS = 8 << 20, 1 << 21, 1 << 16
_Batches = list[dict[str, Any]]


class BatchLayout(NamedTuple):
    """The settings that decide how rows are divided into batches and among ranks."""

    world_size: int
    batch_size: int
    drop_last: bool
    pad_last: bool = False


@dataclasses.dataclass(frozen=True)
class Position:
    """The progress made in an epoch.

    `segments` has the batch layout of each segment so far (see `steps.py`), and the number of steps done with
    it. `is_of_format_1` says that the epoch began under state format 1, and goes on in that order.
    """

    epoch: int
    segments: tuple[tuple[BatchLayout, int], ...] = ()
    is_of_format_1: bool = False

    def continued_with(self, layout: BatchLayout) -> "Position":
        """Return this position with a last segment that uses `layout`, adding one if necessary."""
        segments = tuple((used, steps) for used, steps in self.segments if steps)
        if not segments or segments[-1][0] != layout:
            segments = (*segments, (layout, 0))
        return Position(self.epoch, segments, self.is_of_format_1)

    def advanced(self) -> "Position":
        """Return the position one step later."""
        layout, steps = self.segments[-1]
        return Position(self.epoch, (*self.segments[:-1], (layout, steps + 1)), self.is_of_format_1)


class _Share(NamedTuple):
    """One source's rows among those of some consecutive batches."""

    places: np.ndarray  # among the rows of those batches
    numbers: np.ndarray  # in the source
    picks: Picks | None  # None if it has no row

    def between(self, low: int, high: int) -> "_Share":
        """Return the part that falls among the batches' rows from `low` up to `high`."""
        own = np.arange(*np.searchsorted(self.places, [low, high]))
        return _Share(
            self.places[own] - low, self.numbers[own], self.picks[own] if self.picks and len(own) else None
        )


def common_schema(sources: Sequence[Rows]) -> pa.Schema:
    """Return the columns of all the sources. Raise if they differ in a type, or in what a label means."""
    schemas = [rows.conversion.schema for rows in sources]
    if len(schemas) > 1:
        union(
            Schema((field for field in schema if field.labels), record_type=schema.record_type)
            for schema in schemas
            if has_features(schema.record_type)
        )
    try:
        return pa.unify_schemas(
            [pa.schema([(field.name, field.type) for field in schema]) for schema in schemas]
        )
    except pa.ArrowException as error:
        raise SchemaError(f"the sources differ in a column's type: {error}. State one with types=.") from None


class Epochs:
    """A producer of the batches of any epoch, for any rank and world size.

    `sources` has each source's rows and which of them are selected, and `weights` its share of the mixture.
    `shuffle` is ROWS, BLOCKS or None. `batcher` makes the Batcher for a schema.
    """

    def __init__(
        self,
        sources: Sequence[tuple[Rows, Selection]],
        weights: Sequence[float],
        shuffle: str | None,
        seed: int,
        size: int,
        batcher: Callable[[pa.Schema], Batcher],
    ) -> None:
        self._sources = [rows.with_types(poolable) for rows, _ in sources]
        self._shuffle, self._seed, self.size = shuffle, seed, size
        self._schema = common_schema(self._sources)
        self._batcher = batcher(self._schema)
        self._order = functools.cache(functools.partial(Order, sources, weights, shuffle, seed, size))

    def segments(self, position: Position) -> list[tuple[Segment, int]]:
        """Return the schedule of each segment of `position`, with the number of steps done in it."""
        segments, rows = [], self.size
        for number, (layout, steps) in enumerate(position.segments):
            segment = Segment(rows, *layout, rotates_ranks=len(self._sources) > 1)
            if self._shuffle == BLOCKS:
                window = min(
                    int(_WINDOW_BYTES / self._order(position.is_of_format_1).row_bytes), _WINDOW_ROWS
                )
                segment = WindowedSegment(rows, *layout, window, (self._seed, position.epoch, number))
            # What a resumed epoch has left may be too little, and some batches are then empty.
            if not number:
                segment.check()
            segments.append((segment, steps))
            rows = segment.rows_left_after(steps)
        return segments

    def _steps_in_task(self, batch_size: int) -> int:
        """Return how many batches one task decodes together, within a bound on its memory."""
        if self._batcher.images:
            return 1
        row_bytes = max(rows.decoded_bytes for rows in self._sources)
        cells = max(sum(map(fixed_size, leaves_of(rows.conversion.schema))) for rows in self._sources)
        return max(
            int(min(_TASK_BYTES / (row_bytes + 1), _TASK_CELLS / (cells + 1), _TASK_ROWS) // batch_size), 1
        )

    def batches(self, position: Position, rank: int, threads: int) -> Generator[dict[str, Any], None, None]:
        """Yield a rank's batches from `position` to the end of the epoch.

        Closing the generator stops all of its threads.
        """
        *earlier, (segment, first) = self.segments(position)
        order, most_steps = self._order(position.is_of_format_1), self._steps_in_task(segment.batch_size)

        def rows_before(step: int) -> int:
            return step * segment.batch_size if segment.pad_last else segment.rows_taken(rank, step)

        def fetch(start: int, stop: int) -> list[_Share]:
            """Fetch the rows that this rank takes in steps `start` up to `stop`, with any padding."""
            positions = segment.positions(rank, start, stop)
            padding = np.resize(positions[::-1], rows_before(stop) - rows_before(start) - len(positions))
            positions = np.append(positions, padding)
            for previous, steps in reversed(earlier):
                positions = previous.remaining_positions(steps, positions)
            shares = zip(self._sources, order.rows_at(positions, position.epoch))
            return [
                _Share(places, numbers, rows.pick(numbers) if len(places) else None)
                for rows, (places, numbers) in shares
            ]

        def task(start: int, stop: int, window: tuple[int, Future[list[_Share]]] | None) -> _Batches:
            if window is None:
                shares = fetch(start, stop)
            else:
                low, high = (rows_before(step) - rows_before(window[0]) for step in (start, stop))
                shares = [share.between(low, high) for share in window[1].result()]
            sizes = segment.batch_sizes(rank, start, stop)
            bounds = (
                np.arange(len(sizes) + 1) * segment.batch_size
                if segment.pad_last
                else np.append(0, sizes.cumsum())
            )
            arrays = self._converted(shares, position.epoch)
            if segment.pad_last:
                arrays[IS_PADDING] = (np.arange(segment.batch_size) >= sizes[:, None]).ravel()
            return cut_arrays(arrays, bounds)

        def tasks(start: int, stop: int, window: Any = None) -> Generator[Callable[[], _Batches], None, None]:
            while start < stop:
                # The first task has only one batch, so that training can begin soon.
                end = min(start + (most_steps if start > first else 1), stop)
                yield functools.partial(task, start, end, window)
                start = end

        def windowed_tasks() -> Generator[Callable[[], _Batches], None, None]:
            """Yield the tasks of each window, while one thread fetches the next window."""
            windows = _windows(
                segment, first, max(int(_WINDOW_BYTES / 8 / order.row_bytes // segment.batch_size), 1)
            )
            with thread_pool(1, waits=True) as pool:
                fetches: Any = ((window, pool.submit(fetch, *window)) for window in windows)
                for ((start, stop), future), _ in itertools.pairwise(itertools.chain(fetches, [None])):  # type: ignore[misc]
                    future.result()
                    yield from tasks(start, stop, (start, future))

        # Each task fetches its own rows, unless they are better fetched in large sequential reads.
        is_direct = self._shuffle == ROWS or not (
            self._shuffle or any(rows.prefers_runs for rows in self._sources)
        )
        with (
            contextlib.closing(tasks(first, segment.steps) if is_direct else windowed_tasks()) as work,
            contextlib.closing(ordered_map(lambda task: task(), work, threads, waits=True)) as done,
        ):
            for batches in done:
                yield from batches
        for rows in self._sources:
            rows.emit_warnings()

    def _converted(self, shares: Sequence[_Share], epoch: int) -> dict[str, Any]:
        """Decode the rows of all the sources, and return their arrays.

        An error says where its row is stored.
        """
        tables = [rows.table(share.picks) for rows, share in zip(self._sources, shares) if share.picks]
        parts = [self._with_all_columns(batch) for table in tables for batch in table.to_batches()]
        batch = pooled(parts or [pa.RecordBatch.from_pylist([], self._schema)])
        order = np.argsort(np.concatenate([share.places for share in shares]))
        batch = rows_at(batch, order) if len(tables) > 1 else batch

        def where(row: int) -> dict[str, Any]:
            share = next(share for share in shares if row in share.places)
            return cast(Picks, share.picks).where(int(np.searchsorted(share.places, row)))

        try:
            arrays = self._batcher.converted(batch)
        except Mismatch as mismatch:
            raise null_error(mismatch, where(mismatch.index)) from None
        if not self._batcher.images:
            return arrays
        seeds = [
            f"{self._seed} {epoch} {source} {number}"
            for source, share in enumerate(shares)
            for number in share.numbers
        ]
        try:
            return self._batcher.images.decoded(arrays, [seeds[place] for place in order])
        except Mismatch as mismatch:
            raise SchemaError(
                f"{mismatch.found!r} {mismatch.expected}.", column=mismatch.found, **where(mismatch.index)
            ) from None

    def _with_all_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Give a batch the columns of all sources. Those that its own source lacks are null."""
        if len(self._sources) == 1:
            return batch
        own = dict(zip(batch.schema.names, batch.columns))
        columns = [own.get(field.name, pa.nulls(len(batch))).cast(field.type) for field in self._schema]
        return batch_of(columns, self._schema, len(batch))


def _windows(segment: Segment, step: int, max_steps: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each group of steps that is fetched at once, from `step` on.

    A windowed segment has its own windows. Any other is cut into groups of `max_steps`.
    """
    while step < segment.steps:
        stop = (
            segment.window_of(step)[1]
            if isinstance(segment, WindowedSegment)
            else min(step + max_steps, segment.steps)
        )
        yield step, stop
        step = stop
