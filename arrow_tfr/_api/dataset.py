"""`open_dataset`, and the `Dataset` that it returns."""

import dataclasses
import functools
import hashlib
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Unpack, overload

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, plural
from arrow_tfr_registry.schema import Schema

from .._dataset.snapshot import Snapshot
from .._objects.rows import RowMaker, dicts_of
from .._options.checks import whole_number
from .._options.declared import Reading, Source
from .._options.resolve import read_options
from .._options.signatures import spelled_out
from .._scan.locator import RowLocator
from .._scan.options import ReadOptions
from .._scan.plan import PlannedSource, ScanPlan, plan_scan
from .._scan.reader import BatchReader
from .._scan.selection import Selection, Share
from .._stats.samples import sample_table

_TAKE = 1 << 16  # rows that are picked at a time


class RowIndexError(OptionError, IndexError):
    """A row that is not there."""


class Dataset(PlannedSource):
    """One version of some data, by row number. `open_dataset` makes it.

    It never changes, pickles small, and may be shared by threads and forked workers. Every reader takes it as
    a source, and PyTorch's DataLoader and Grain take it as it is.
    """

    def __init__(self, rows: RowLocator, selection: Selection) -> None:
        self._rows, self._selection = rows, selection

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._rows, self._selection)

    def __len__(self) -> int:
        return len(self._selection)

    @property
    def schema(self) -> Schema:
        return self._rows.plan.schema

    @property
    def files(self) -> list[str]:
        """Those that it was opened on, also in a view."""
        return [file.location for file in self._rows.files]

    @property
    def version(self) -> int | None:
        """Of a dataset folder; None for any other source."""
        return self._rows.plan.snapshot.version

    @functools.cached_property
    def _fingerprint(self) -> str:
        return hashlib.sha256(f"{self._rows.fingerprint} {self._selection}".encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        """The same for the same rows of the same data, as Grain needs for a resume."""
        return f"Dataset(rows={len(self)}, columns={self.schema.names}, data={self._fingerprint!r})"

    def _repr_html_(self) -> str:
        first = self.take(range(min(len(self), 5))).to_batches()
        return sample_table(self.schema, first, plural(len(self), "row"), len(self))

    @functools.cached_property
    def _plan(self) -> ScanPlan:
        plan = self._rows.plan
        chosen = self._selection.by_file(self._rows.firsts)
        files = [dataclasses.replace(self._rows.files[number], chosen=rows) for number, rows in chosen]
        snapshot = Snapshot(files, self.version, plan.snapshot.descriptions, origins=plan.snapshot.origins)
        return dataclasses.replace(plan, snapshot=snapshot)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._plan.reader().__arrow_c_stream__(requested_schema)

    @functools.cached_property
    def _reader(self) -> BatchReader:
        return BatchReader(self._rows.plan.conversion)

    @functools.cached_property
    def _row_maker(self) -> RowMaker:
        return RowMaker(self._reader.decoder, self._rows.plan.conversion.fields, self.schema.names)

    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice) -> "Dataset": ...
    def __getitem__(self, key: int | slice) -> "dict[str, Any] | Dataset":
        """A row as a dict, or for a slice a view."""
        if isinstance(key, slice):
            return Dataset(self._rows, self._selection.sliced(key))
        try:
            position, count = operator.index(key), len(self._selection)
        except TypeError:
            message = f"a Dataset takes a row number or a slice, not {type(key).__name__}. Use .take(rows)."
            raise TypeError(message) from None
        if not -count <= position < count:
            raise self._no_row(position)
        number, maker = self._selection.one_at(position % count), self._row_maker
        if maker.is_direct:
            file, payload = self._rows.payload(number)
            if payload is not None and (row := maker.row(payload, file.partition)) is not None:
                return row
        row = dicts_of(self._reader.picked_table(self._rows.pick_one(number)).to_batches())[0]
        self._reader.warn()
        return row

    def __getitems__(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        return dicts_of(self.take(rows).to_batches())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._plan.batches():
            for start in range(0, len(batch), 1024):
                yield from dicts_of([batch.slice(start, min(1024, len(batch) - start))])

    def take(self, rows: Iterable[int]) -> pa.Table:
        """These rows, in this order. Negative numbers count from the end."""
        positions = np.asarray(list(rows) if isinstance(rows, Iterator) else rows)
        if not positions.size:
            return self._reader.conversion.empty_table()
        if positions.ndim != 1 or positions.dtype.kind not in "iu":
            raise OptionError("take() needs a flat list of whole numbers. For a mask, use np.flatnonzero.")
        for position in (int(positions.min()), int(positions.max())):
            if not -len(self) <= position < len(self):
                raise self._no_row(position)
        numbers = self._selection.at(positions.astype(np.int64) % len(self))
        parts = np.split(numbers, range(_TAKE, len(numbers), _TAKE))
        table = pa.concat_tables(self._reader.picked_table(self._rows.pick(part)) for part in parts)
        self._reader.warn()
        return table

    def _no_row(self, position: int) -> RowIndexError:
        return RowIndexError(f"there is no row {position:,}: this dataset has {len(self):,}.")

    def random_split(self, sizes: Sequence[float], seed: int = 0) -> list["Dataset"]:
        """Views that have each row once between them, in its old order.

        `sizes` are shares that add up to 1, or counts that add up to the length.
        """
        seed, total = whole_number("seed", seed, 0), len(self)
        sizes = list(sizes) if isinstance(sizes, Iterable) else []
        is_valid = all(isinstance(size, numbers.Real) and size >= 0 for size in sizes)
        if is_valid and all(isinstance(size, numbers.Integral) for size in sizes) and sum(sizes) == total:
            bounds = [0, *map(int, itertools.accumulate(sizes))]
        elif is_valid and math.isclose(sum(sizes), 1, abs_tol=1e-6):
            bounds = [
                0,
                *(min(round(share * total), total) for share in itertools.accumulate(sizes[:-1])),
                total,
            ]
        else:
            raise OptionError(
                f"give shares that add up to 1, or counts that add up to {total:,}, not {sizes}."
            )
        shares = (Share(total, seed, start, stop) for start, stop in itertools.pairwise(bounds))
        return [Dataset(self._rows, self._selection.then(share)) for share in shares]


@spelled_out
def open_dataset(source: Source, **options: Unpack[Reading]) -> Dataset:
    """The data as it is now, by row number; see `read_table`.

    Files that we did not write are walked once, and the result is kept in the user's cache folder.
    """
    return dataset_of(source, read_options(options))


def dataset_of(source: Any, options: ReadOptions) -> Dataset:
    if isinstance(source, Dataset) and not options.chooses:
        return source
    plan = plan_scan(source, options, keep_index=options.columns is None)
    rows = RowLocator(plan)
    selection = rows.selection().sliced(slice(options.limit))
    rows.plan = ScanPlan(
        plan.snapshot,
        plan.conversion.filtered(None).project(plan.conversion.columns),
        dataclasses.replace(plan.options, filters=None, limit=None),
        plan.tests,
    )
    return Dataset(rows, selection)
