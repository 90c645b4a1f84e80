"""One rank's batches for an epoch, read and decoded ahead."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any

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
from .orders import Runs, dealt
from .steps import Leg, WindowedLeg

ROWS, BLOCKS = "rows", "blocks"
_WINDOW_BYTES, _WINDOW_ROWS = 64 << 20, 1 << 19
_TASK_BYTES, _TASK_CELLS = 8 << 20, 1 << 19

Dealing = tuple[int, int, bool]  # world size, batch size and drop_last
_Tasks = Generator[Callable[[], Any], None, None]
_Drawn = list[
    tuple[np.ndarray, PickedRecords | None]
]  # for each source, its places among some rows, and their records


@dataclasses.dataclass(frozen=True)
class Position:
    """How far an epoch has come: each way in which it was dealt, and for how many steps."""

    epoch: int
    legs: tuple[tuple[Dealing, int], ...] = ()

    def continued(self, dealing: Dealing) -> "Position":
        legs = tuple(leg for leg in self.legs if leg[1])
        return Position(self.epoch, legs if legs and legs[-1][0] == dealing else (*legs, (dealing, 0)))

    def advanced(self) -> "Position":
        dealing, steps = self.legs[-1]
        return Position(self.epoch, (*self.legs[:-1], (dealing, steps + 1)))


class Epochs:
    """All the epochs over some views, for any rank of any number."""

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
        self._runs = [Runs(*view) for view in views] if shuffle == BLOCKS else []
        sizes = [runs.row_bytes for runs in self._runs] or [rows.row_bytes for rows, _ in views]
        self._row_bytes = max(sum(size * weight for size, weight in zip(sizes, weights)) / sum(weights), 1)
        for rows, _ in views if shuffle == ROWS else ():
            rows.check_seekable()

    def legs(self, position: Position) -> list[tuple[Leg, int]]:
        legs, rows = [], self.rows
        for number, (dealing, steps) in enumerate(position.legs):
            leg = Leg(rows, *dealing, takes_turns=len(self._views) > 1)
            if self._shuffle == BLOCKS:
                window = min(int(_WINDOW_BYTES / self._row_bytes), _WINDOW_ROWS)
                leg = WindowedLeg(rows, *dealing, window, (self._seed, position.epoch, number))
            leg.check()
            legs.append((leg, steps))
            rows = leg.left_after(steps)
        return legs

    def _rows_at(self, source: int, counts: np.ndarray, epoch: int) -> np.ndarray:
        """A source that runs out begins another pass."""
        selection = self._views[source][1]
        passes, positions = np.divmod(counts, len(selection))
        if self._shuffle is None:
            return selection.at(positions)
        for number in np.unique(passes).tolist() if passes.any() else [0]:
            key, own = (self._seed, epoch, source, number), passes == number
            if self._shuffle == ROWS:
                positions[own] = permuted(positions[own], len(selection), *key)
            else:
                positions[own] = self._runs[source].at(positions[own], *key)
        return selection.rising_at(positions)

    def batches(self, position: Position, rank: int, threads: int) -> Iterator[dict[str, Any]]:
        """From the position on. Once it is closed, none of its threads is left."""
        *earlier, (leg, first) = self.legs(position)
        streams = Streams()

        def draw(start: int, stop: int) -> _Drawn:
            positions = leg.positions(rank, start, stop)
            for other, steps in reversed(earlier):
                positions = other.rest(steps, positions)
            return [
                (
                    places,
                    view[0].pick(self._rows_at(number, counts, position.epoch), streams)
                    if len(places)
                    else None,
                )
                for number, (view, (places, counts)) in enumerate(
                    zip(self._views, dealt(positions, self._weights))
                )
            ]

        def tasks(start: int, stop: int, get: Callable[[int, int], _Drawn]) -> _Tasks:
            width = max(reader.decoder.row_cells for reader in self._readers)
            most = max(
                int(min(_TASK_BYTES / self._row_bytes, _TASK_CELLS / (width + 8)) // leg.batch_size), 1
            )
            while start < stop:
                end = min(start + (most if start > first else 1), stop)  # The first batch is to come soon.
                yield functools.partial(
                    self._arrays, functools.partial(get, start, end), leg.sizes(rank, start, end)
                )
                start = end

        def windowed_tasks() -> _Tasks:
            """Records are fetched in order, and a window ahead."""
            windows = _windows(leg, first, max(int(_WINDOW_BYTES / 8 / self._row_bytes // leg.batch_size), 1))
            with thread_pool(1, waits=True) as pool:
                last: Any = [None]
                fetches: Any = ((window, pool.submit(draw, *window)) for window in windows)
                for ((start, stop), future), _ in itertools.pairwise(itertools.chain(fetches, last)):
                    yield from tasks(
                        start, stop, functools.partial(_part_of, future.result(), leg, rank, start)
                    )

        is_direct = self._shuffle == ROWS or not (
            self._shuffle or any(rows.is_packed for rows, _ in self._views)
        )
        with (
            contextlib.closing(tasks(first, leg.steps, draw) if is_direct else windowed_tasks()) as work,
            contextlib.closing(ordered_map(lambda task: task(), work, threads, waits=True)) as done,
        ):
            for batches in done:
                yield from batches
        for reader in self._readers:
            reader.warn()

    def _arrays(self, get: Callable[[], _Drawn], sizes: np.ndarray) -> list[dict[str, Any]]:
        drawn = [(places, picks, reader) for (places, picks), reader in zip(get(), self._readers) if picks]
        parts = [
            self._widened(batch)
            for _, picks, reader in drawn
            for batch in reader.picked_table(picks).to_batches()
        ]
        batch = pooled(parts)
        if len(drawn) > 1:
            batch = rows_at(batch, np.argsort(np.concatenate([places for places, _, _ in drawn])))
        try:
            return arrays_between(self._filler.filled(batch), np.append(0, np.cumsum(sizes)))
        except Mismatch as mismatch:
            places, picks, _ = next(part for part in drawn if mismatch.index in part[0])
            raise null_error(mismatch, picks.where(int(np.searchsorted(places, mismatch.index)))) from None

    def _widened(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With nulls for the columns of the other sources."""
        if len(self._views) == 1:
            return batch
        own = dict(zip(batch.schema.names, batch.columns))
        columns = [own.get(field.name, pa.nulls(len(batch))).cast(field.type) for field in self._schema]
        return batch_of(columns, self._schema, len(batch))


def _windows(leg: Leg, step: int, most: int) -> Iterator[tuple[int, int]]:
    while step < leg.steps:
        stop = leg.window_of(step)[1] if isinstance(leg, WindowedLeg) else min(step + most, leg.steps)
        yield step, stop
        step = stop


def _part_of(window: _Drawn, leg: Leg, rank: int, first: int, start: int, stop: int) -> _Drawn:
    low, high = (leg.taken(rank, step) - leg.taken(rank, first) for step in (start, stop))
    chosen = [np.arange(*np.searchsorted(places, [low, high])) for places, _ in window]
    return [(places[own] - low, picks and picks[own]) for (places, picks), own in zip(window, chosen)]
