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

_TAKE_ROWS = 1 << 16  # how many rows `take` reads at a time


class RowIndexError(OptionError, IndexError):
    """A row number is out of range."""


class Dataset(PlannedSource):
    """One version of a source, with random access by row number. Make one with `open_dataset`.

    It is immutable, its pickle is small, and threads and forked workers may share it. Every reader accepts it
    as a source, and PyTorch's DataLoader and Grain accept it directly. Slicing or splitting it gives *views*,
    which are Datasets of some of its rows.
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
        """The locations of the files that were opened. A view lists them all, whichever rows it has."""
        return [file.location for file in self._rows.files]

    @property
    def version(self) -> int | None:
        """The version of the dataset folder, or None for any other kind of source."""
        return self._rows.plan.snapshot.version

    @functools.cached_property
    def _fingerprint(self) -> str:
        """A short digest of the data and of which rows are selected."""
        return hashlib.sha256(f"{self._rows.fingerprint} {self._selection}".encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        """Return text that is equal for the same rows of the same data. Grain relies on that to resume."""
        return f"Dataset(rows={len(self)}, columns={self.schema.names}, data={self._fingerprint!r})"

    def _repr_html_(self) -> str:
        first = self.take(range(min(len(self), 5))).to_batches()
        return sample_table(self.schema, first, plural(len(self), "row"), len(self))

    @functools.cached_property
    def _plan(self) -> ScanPlan:
        """A scan plan that reads exactly the selected rows."""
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
        """Return a row as a dict, or a slice of the rows as a view."""
        if isinstance(key, slice):
            return Dataset(self._rows, self._selection.sliced(key))
        try:
            position, count = operator.index(key), len(self._selection)
        except TypeError:
            message = f"a Dataset takes a row number or a slice, not {type(key).__name__}. Use .take(rows)."
            raise TypeError(message) from None
        if not -count <= position < count:
            raise self._row_index_error(position)
        number, maker = self._selection.one_at(position % count), self._row_maker
        if maker.is_direct:
            file, payload = self._rows.payload(number)
            if payload is not None and (row := maker.row(payload, file.partition)) is not None:
                return row
        row = dicts_of(self._reader.picked_table(self._rows.pick_one(number)).to_batches())[0]
        self._reader.warn()
        return row

    def __getitems__(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        """Return several rows as dicts. PyTorch's DataLoader calls this to fetch a whole batch."""
        return dicts_of(self.take(rows).to_batches())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._plan.batches():
            for start in range(0, len(batch), 1024):
                yield from dicts_of([batch.slice(start, min(1024, len(batch) - start))])

    def take(self, rows: Iterable[int]) -> pa.Table:
        """Return the given rows as a table, in the given order. Negative numbers count from the end."""
        positions = np.asarray(list(rows) if isinstance(rows, Iterator) else rows)
        if not positions.size:
            return self._reader.conversion.empty_table()
        if positions.ndim != 1 or positions.dtype.kind not in "iu":
            raise OptionError("take() needs a flat list of whole numbers. For a mask, use np.flatnonzero.")
        for position in (int(positions.min()), int(positions.max())):
            if not -len(self) <= position < len(self):
                raise self._row_index_error(position)
        numbers = self._selection.at(positions.astype(np.int64) % len(self))
        parts = np.split(numbers, range(_TAKE_ROWS, len(numbers), _TAKE_ROWS))
        table = pa.concat_tables(self._reader.picked_table(self._rows.pick(part)) for part in parts)
        self._reader.warn()
        return table

    def _row_index_error(self, position: int) -> RowIndexError:
        return RowIndexError(f"there is no row {position:,}: this dataset has {len(self):,}.")

    def random_split(self, sizes: Sequence[float], seed: int = 0) -> list["Dataset"]:
        """Split the rows at random into disjoint views. Each view keeps its rows in their original order.

        `sizes` are fractions that add up to 1, or counts that add up to the length.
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
    """Open a source for random access by row number, pinned to its current version.

    See `read_table` for the kinds of source. Files from other tools are scanned once to index them, and the
    index is kept in the user's cache folder.
    """
    return dataset_of(source, read_options(options))


def dataset_of(source: Any, options: ReadOptions) -> Dataset:
    """Open a source as a Dataset. An existing Dataset is returned as it is if the options change nothing."""
    if isinstance(source, Dataset) and not options.chooses:
        return source
    plan = plan_scan(source, options, keep_index=options.columns is None)
    rows = RowLocator(plan)
    selection = rows.selection().sliced(slice(options.limit))
    # The selection now accounts for the filters and the limit, so the plan must not apply them again.
    rows.plan = ScanPlan(
        plan.snapshot,
        plan.conversion.filtered(None).project(plan.conversion.columns),
        dataclasses.replace(plan.options, filters=None, limit=None),
        plan.tests,
    )
    return Dataset(rows, selection)
