"""`open_dataset`, and the `Dataset` that it returns."""

import dataclasses
import functools
import hashlib
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack, cast, overload

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, flag, listing, plural
from arrow_tfr_registry.schema import Schema

from .._dataset.snapshot import Snapshot
from .._objects.rows import RowMaker, dicts_of
from .._options.checks import column_names, whole_number
from .._options.declared import Names, Reading, Source
from .._options.resolve import read_options
from .._options.signatures import spelled_out
from .._scan.keys import check_key_columns
from .._scan.locator import RowLocator
from .._scan.options import ReadOptions
from .._scan.plan import PlannedSource, ScanPlan, plan_indexed, plan_scan
from .._scan.rows import Rows
from .._scan.selection import Selection, Share, in_steps
from .._stats.samples import sample_table
from .._views.packing import Packed
from .._views.plan import ViewPlan
from .._views.splitting import split_by, times_split
from .._views.view import Reordered
from .._views.windows import Windows

_TAKE_ROWS = 1 << 16  # how many rows `take` reads at a time


class RowIndexError(OptionError, IndexError):
    """A row number is out of range."""


class Dataset(PlannedSource):
    """One version of a source, with random access by row number. Make one with `open_dataset`.

    It is immutable, its pickle is small, and threads and forked workers may share it. Every reader accepts it
    as a source, and PyTorch's DataLoader and Grain accept it directly. Slicing or splitting it gives *views*,
    which are Datasets of some of its rows.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> tfr.open_dataset("ids.tfrecord")[1:].take([1, 0]).to_pydict()
        {'id': [3, 2]}
    """

    def __init__(self, rows: Rows, selection: Selection | None = None) -> None:
        self._rows = rows
        self._selection = Selection((range(rows.total),)) if selection is None else selection

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._rows, self._selection)

    def __len__(self) -> int:
        return len(self._selection)

    @property
    def schema(self) -> Schema:
        """The columns of the rows."""
        return self._rows.conversion.schema

    @property
    def files(self) -> list[str]:
        """The locations of the files that were opened. A view lists them all, whichever rows it has."""
        return [file.location for file in self._rows.plan.snapshot.files]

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
        """Show the first five rows in a notebook."""
        first = self.take(range(min(len(self), 5))).to_batches()
        return sample_table(self.schema, first, plural(len(self), "row"), len(self))

    @functools.cached_property
    def _plan(self) -> ScanPlan:
        """A scan plan that reads exactly the selected rows."""
        if not isinstance(self._rows, RowLocator):
            return ViewPlan.of(self._rows, self._selection)
        plan = self._rows.plan
        chosen = self._selection.by_file(self._rows.firsts)
        files = [dataclasses.replace(self._rows.files[number], chosen=rows) for number, rows in chosen]
        snapshot = Snapshot(files, self.version, plan.snapshot.descriptions, origins=plan.snapshot.origins)
        return dataclasses.replace(plan, snapshot=snapshot)

    @property
    def _snapshot(self) -> Snapshot:
        """The files and the records in them that this dataset has. A computed view has none, and raises."""
        if isinstance(self._plan, ViewPlan):
            raise OptionError(
                "the rows of this view are computed, so it cannot be listed with other sources, read as "
                "stored records or given other types. Open its source with those options, or write the "
                "view first."
            )
        return self._plan.snapshot

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._plan.reader().__arrow_c_stream__(requested_schema)

    @functools.cached_property
    def _row_maker(self) -> RowMaker | None:
        """The fast path from a record to a dict, if these rows have one."""
        if not isinstance(self._rows, RowLocator):
            return None
        maker = RowMaker(self._rows.reader.decoder, self._rows.conversion.fields, self.schema.names)
        return maker if maker.is_direct else None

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
        if maker:
            file, payload = cast(RowLocator, self._rows).payload(number)
            if payload is not None and (row := maker.row(payload, file.partition)) is not None:
                return row
        picks = (
            self._rows.pick_one(number)
            if isinstance(self._rows, RowLocator)
            else self._rows.pick(np.array([number]))
        )
        row = dicts_of(self._rows.table(picks).to_batches())[0]
        self._rows.emit_warnings()
        return row

    def __getitems__(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        """Return several rows as dicts. PyTorch's DataLoader calls this to fetch a whole batch."""
        return dicts_of(self.take(rows).to_batches())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._plan.batches():
            for start in range(0, len(batch), 1024):
                yield from dicts_of([batch.slice(start, min(1024, len(batch) - start))])

    def _positions(self, rows: Iterable[int]) -> np.ndarray:
        """Check row numbers, and return them counted from the start."""
        positions = np.asarray(list(rows) if isinstance(rows, Iterator) else rows)
        if not positions.size:
            return np.zeros(0, np.int64)
        if positions.ndim != 1 or positions.dtype.kind not in "iu":
            raise OptionError("expected a flat list of row numbers. For a mask, use np.flatnonzero.")
        for position in (int(positions.min()), int(positions.max())):
            if not -len(self) <= position < len(self):
                raise self._row_index_error(position)
        return positions.astype(np.int64) % len(self)

    def take(self, rows: Iterable[int]) -> pa.Table:
        """Read some rows.

        Args:
            rows: The row numbers, in any order. Negative numbers count from the end.

        Returns:
            A `pyarrow.Table` of those rows, in that order.

        Raises:
            IndexError: A row number is out of range.

        Examples:
            >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
            >>> tfr.open_dataset("ids.tfrecord").take([-1, 0]).to_pydict()
            {'id': [3, 1]}
        """
        numbers = self._selection.at(self._positions(rows))
        table = pa.concat_tables(
            map(self._rows.take, np.split(numbers, range(_TAKE_ROWS, len(numbers), _TAKE_ROWS)))
        )
        self._rows.emit_warnings()
        return table

    def select(self, rows: Iterable[int]) -> "Dataset":
        """Make a view of some rows. Nothing is read until the view is used.

        Args:
            rows: The row numbers, in any order. They may repeat.

        Returns:
            A `Dataset` of those rows, in that order.

        Raises:
            IndexError: A row number is out of range.

        Examples:
            >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
            >>> list(tfr.open_dataset("ids.tfrecord").select([2, 2]))
            [{'id': 3}, {'id': 3}]
        """
        positions = self._positions(rows)
        if (np.diff(positions) <= 0).any():
            return Dataset(Reordered(self._rows, self._selection, positions))
        masks = (
            np.isin(part, positions[slice(*positions.searchsorted([part[0], part[-1] + 1]))])
            for part in in_steps(0, len(self))
        )
        return Dataset(self._rows, self._selection.where(masks))

    def shuffle(self, seed: int = 0) -> "Dataset":
        """Make a view of all the rows in a random order. Writing that view gives shuffled files.

        Args:
            seed: The same seed always gives the same order.

        Returns:
            A `Dataset` of the same length.

        Examples:
            >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
            >>> tfr.write_table(tfr.open_dataset("ids.tfrecord").shuffle(7), "shuffled@2").num_rows
            3
        """
        return Dataset(Reordered(self._rows, self._selection, whole_number("seed", seed, 0)))

    def split_by(self, column: str, shares: Sequence[float], seed: int = 0) -> list["Dataset"]:
        """Split the rows into views by a hash of a column, so that equal values stay on one side.

        A value keeps its side after appends, and in later releases. A part can be split again. To split a
        written copy of a part by the same column, give another seed.

        Args:
            column: The key, such as a user's id. It may hold no null.
            shares: The expected share of the keys on each side. They add up to 1.
            seed: Another seed gives another split.

        Returns:
            A list with a `Dataset` for each share.

        Raises:
            SchemaError: The column does not exist, cannot be a key, or holds a null.
            OptionError: The shares do not add up to 1.

        Examples:
            >>> _ = tfr.write_table(pa.table({"user": list(range(50)) * 2}), "visits.tfrecord")
            >>> train, test = tfr.open_dataset("visits.tfrecord").split_by("user", [0.8, 0.2])
            >>> {row["user"] for row in train} & {row["user"] for row in test}
            set()
        """
        if not isinstance(column, str):
            raise OptionError(f"split_by takes the name of one column, not {column!r}.")
        check_key_columns(self.schema, [column], "column")
        shares = list(shares) if isinstance(shares, Iterable) else []
        if not (
            all(isinstance(share, numbers.Real) and share >= 0 for share in shares)
            and math.isclose(sum(shares), 1, abs_tol=1e-6)
        ):
            raise OptionError(f"give shares that add up to 1, not {shares}.")
        batches = self._plan.for_query([column], None)
        parts = split_by(self._rows, self._selection, batches, shares, whole_number("seed", seed, 0))
        return [Dataset(self._rows, part) for part in parts]

    def pack(
        self,
        columns: Names,
        length: int,
        eos: float | Mapping[str, float] | None = None,
        keep_whole: bool = False,
    ) -> "Dataset":
        """Return a view that joins the lists of consecutive rows, or documents, into rows of one length.

        The view also has `segment_ids`, which numbers the documents in a row from 1, and `positions`, which
        counts from 0 in each. Padding is 0 in every column.

        Args:
            columns: The list columns to pack. They must be equally long in each row. Others are left out.
            length: The number of values in each row of the view.
            eos: A value to append to each document, or one for each column. Columns it leaves out get 0.
            keep_whole: Cut no document. Neighbouring documents are then rearranged to keep the padding low.

        Returns:
            A `Dataset` with the packed columns, `segment_ids` and `positions`.

        Raises:
            SchemaError: A column is not a list of numbers, or a document is null, differs in length between
                the columns, or is too long to keep whole.

        Examples:
            >>> _ = tfr.write_table(pa.table({"ids": [[5, 6], [7, 8, 9]]}), "documents.tfrecord")
            >>> packed = tfr.open_dataset("documents.tfrecord").pack("ids", 4, eos=1)
            >>> [row["ids"].tolist() for row in packed]
            [[5, 6, 1, 7], [8, 9, 1, 0]]
        """
        names = column_names("columns", columns)
        ends = dict(eos) if isinstance(eos, Mapping) else {} if eos is None else dict.fromkeys(names, eos)
        if not names or not ends.keys() <= set(names):
            raise OptionError(
                f"pack needs at least one column, and eos= can name only those. It has {listing(names)}."
            )
        view = Packed(
            self._rows,
            self._selection,
            names,
            whole_number("length", length),
            ends,
            flag("keep_whole", keep_whole),
        )
        return Dataset(view.check())

    def windows(self, column: str, size: int, stride: int = 1, pad: bool = False) -> "Dataset":
        """Return a view with a row for each window of consecutive steps of a list column.

        A window has the other columns of its row, and never crosses into the next row.

        Args:
            column: The list column, such as the steps of an episode.
            size: The number of steps in a window.
            stride: The number of steps from one window's start to the next's.
            pad: Also make the windows that run past the end, by repeating the last step. The column
                `<column>_mask` then marks the real steps.

        Returns:
            A `Dataset` with a row for each window.

        Raises:
            SchemaError: The column does not exist, or is not a list.

        Examples:
            >>> _ = tfr.write_table(pa.table({"steps": [[1, 2, 3]]}), "episodes.tfrecord")
            >>> [row["steps"].tolist() for row in tfr.open_dataset("episodes.tfrecord").windows("steps", 2)]
            [[1, 2], [2, 3]]
        """
        view = Windows(
            self._rows,
            self._selection,
            column,
            whole_number("size", size),
            whole_number("stride", stride),
            flag("pad", pad),
        )
        return Dataset(view.with_columns(view.conversion.columns))

    def _row_index_error(self, position: int) -> RowIndexError:
        return RowIndexError(f"there is no row {position:,}: this dataset has {len(self):,}.")

    def random_split(self, sizes: Sequence[float], seed: int = 0) -> list["Dataset"]:
        """Split the rows at random into views that share no row. Each keeps its rows in their original order.

        The members change when rows are appended. `split_by` keeps them.

        Args:
            sizes: Fractions that add up to 1, or counts that add up to the length.
            seed: The same seed gives the same split of the same data.

        Returns:
            A list with a `Dataset` for each size.

        Raises:
            OptionError: The sizes do not add up.

        Examples:
            >>> _ = tfr.write_table(pa.table({"id": range(10)}), "ids.tfrecord")
            >>> [len(part) for part in tfr.open_dataset("ids.tfrecord").random_split([0.8, 0.2])]
            [8, 2]
        """
        seed, total = whole_number("seed", seed, 0), len(self)
        sizes = list(sizes) if isinstance(sizes, Iterable) else [sizes]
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

    Files from other tools are read once to index them. The index is kept in `index_dir`.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.

    Returns:
        A `Dataset`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> ds = tfr.open_dataset("ids.tfrecord")
        >>> len(ds), ds[-1]
        (3, {'id': 3})
    """
    return dataset_of(source, read_options(options))


def dataset_of(source: Any, options: ReadOptions) -> Dataset:
    """Open a source as a Dataset. An existing Dataset is returned as it is if the options change nothing."""
    if isinstance(source, Dataset) and not options.chooses:
        return source
    if isinstance(source, Dataset) and isinstance(source._plan, ViewPlan):
        return _narrowed_view(source, plan_scan(source, options))
    if isinstance(source, Dataset) and source._selection.is_reversed and not options.settles_types:
        return _narrowed_view(source, plan_scan(source, options))
    plan, indexes = plan_indexed(source, options, keep_index=options.columns is None)
    rows = RowLocator(plan, indexes=indexes)
    selection = rows.selection().sliced(slice(options.limit))
    parts = [
        part
        for part in (source if isinstance(source, list | tuple) else [source])
        if isinstance(part, Dataset)
    ]
    splits = max((times_split(part._rows, part._selection) for part in parts), default=0)
    selection = dataclasses.replace(selection, hash_splits=splits)
    # The selection now accounts for the filters and the limit, so the plan must not apply them again.
    rows.plan = ScanPlan(
        plan.snapshot,
        plan.conversion.filtered(None).project(plan.conversion.columns),
        dataclasses.replace(plan.options, filters=None, limit=None),
        plan.tests,
    )
    return Dataset(rows, selection)


def _narrowed_view(view: Dataset, plan: ScanPlan) -> Dataset:
    """Return a computed or reversed view with only the columns and the rows that a plan of it would read."""
    selection, predicate = view._selection, plan.conversion.predicate
    if predicate:
        batches = view._plan.for_query(predicate.columns, None)
        masks = (
            predicate.mask(dict(zip(b.schema.names, b.columns)), len(b)).to_numpy(False) for b in batches
        )
        selection = selection.where([np.concatenate([np.zeros(0, bool), *masks])])
    return Dataset(
        view._rows.with_columns(plan.conversion.columns), selection.sliced(slice(plan.options.limit))
    )
