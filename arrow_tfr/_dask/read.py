"""A source as a Dask frame."""

import dataclasses
import functools
import pickle
from collections.abc import Iterator, Sequence

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.base import tokenize

import dask
from arrow_tfr_registry.errors import OptionError, TFRecordError
from arrow_tfr_registry.nesting import axes_of, is_variable_list

from .._options import ReadOptions, Source
from .._read.plan import Plan, check_readable
from .._read.scan import SAMPLE_FILES, Scan, decode_pieces
from .._warnings import warn_all
from ..convert.to_frame import to_frame
from ..storage import compression
from ..storage.files import DataFile
from ..storage.frames import sniff
from ..storage.ranges import Piece, renumber, split
from ..storage.trust import confirm
from .cells import CellsArray, CellsDtype

_OPENING_COST = 1 << 17  # A file counts for this much more than its size, so no task gets too many.


class Partition:
    """Some pieces, in an object that Dask does not look into."""

    def __init__(self, pieces: list[Piece]) -> None:
        self.pieces = pieces
        # With each file's version, so that a rewritten file is never served from an old key.
        facts = [
            (p.file.path, p.file.size, p.file.version, p.file.partition, p.start, p.stop) for p in pieces
        ]
        self._token = tokenize(pickle.dumps(facts), list({id(p.file.fs): p.file.fs for p in pieces}.values()))

    def __dask_tokenize__(self) -> str:
        return self._token


@dataclasses.dataclass(frozen=True)
class PartitionReader:
    plan: Plan
    options: ReadOptions
    backend: str | None

    def __call__(self, partition: Partition, columns: Sequence[object]) -> pd.DataFrame:
        """`columns` has no default, or Dask would not pass an empty choice on."""
        plan = self.plan
        if columns is not None:
            labels = [columns] if not isinstance(columns, list) else columns
            plan = plan.project([*plan.notes.index, *(self._names[label] for label in labels)])
        # Files may have changed since planning, so those with an entry are held against it again.
        pieces = [
            piece._replace(
                file=dataclasses.replace(piece.file, confirmed=piece.file.confirmed and not piece.file.entry)
            )
            for piece in partition.pieces
        ]
        files = [piece.file for piece in pieces]
        warn_all(confirm(files, self.options.rules))
        check_readable(plan.fields, files, plan.rigor, plan.authority)
        try:
            batches = list(decode_pieces(plan, pieces, self.options))
        except TFRecordError as error:
            raise (renumber(error, pieces[0], self.options.rules) if pieces else error) from None
        return self._frame(pa.Table.from_batches(batches, plan.schema.to_arrow()))

    @functools.cached_property
    def meta(self) -> pd.DataFrame:
        return self._frame(self.plan.empty_table())

    @functools.cached_property
    def _names(self) -> dict[object, str]:
        return dict(zip(self.meta.columns, (n for n in self.plan.columns if n not in self.plan.notes.index)))

    def _frame(self, table: pa.Table) -> pd.DataFrame:
        """Dtypes depend on the schema alone, never on one partition's values."""
        notes = self.plan.notes
        if not table.num_rows:
            table = self.plan.empty_table().select(table.column_names)
        complete = set(notes.complete)
        nullable = {
            field.name
            for field in table.schema
            if field.nullable
            and field.name not in complete
            and (pa.types.is_integer(field.type) or field.type == pa.bool_())
        }
        nested = {
            field.name for field in table.schema if pa.types.is_nested(field.type) or axes_of(field.type)[0]
        }
        backends = {name: backend for name, backend in notes.backends.items() if name not in nested}
        df = to_frame(table, dataclasses.replace(notes, backends=backends), self.backend, nullable=nullable)
        names = [name for name in table.column_names if name not in notes.index]
        for position, name in enumerate(names):
            type_ = table.schema.field(name).type
            if self.backend != "pyarrow" and _spoiled_by_shuffle(type_):
                df.isetitem(position, CellsArray(df.iloc[:, position].to_numpy(copy=True), CellsDtype(type_)))
        return df

    def __dask_tokenize__(self) -> str:
        return tokenize(repr(self))


def _spoiled_by_shuffle(type_: pa.DataType) -> bool:
    """Whether cells of this type are dicts, or arrays of several axes."""
    while is_variable_list(type_) and is_variable_list(type_.value_type):
        type_ = type_.value_type
    axes, inner = axes_of(type_)
    return len(axes) > 1 or pa.types.is_nested(inner)


def _partitions(files: list[DataFile], size: int | None, can_split: bool) -> Iterator[list[Piece]]:
    if size is None:
        yield from ([Piece(file)] for file in files)
        return
    group: list[Piece] = []
    total = looked_into = 0
    for file in files:
        cost = file.size + (_OPENING_COST if size > 64 * _OPENING_COST else 0)
        if group and total + cost > size:
            yield group
            group, total = [], 0
        if file.size > size and can_split:
            looked_into += 1
            if _may_be_plain(file, look=looked_into <= SAMPLE_FILES):
                yield from ([piece] for piece in split(file, size))
                continue
        group.append(Piece(file))
        total += cost
    if group:
        yield group


def _may_be_plain(file: DataFile, look: bool) -> bool:
    if file.entry:
        return file.entry.compression is None
    return (
        sniff(file) is None
        if look
        else not file.path.endswith(tuple(filter(None, compression.SUFFIXES.values())))
    )


def read_frame(source: Source, options: ReadOptions, size: int | None, backend: str | None) -> dd.DataFrame:
    scan = Scan(source, options, keep_index=True, bounded=True)
    if any(file.handle for file in scan.files):
        raise OptionError(
            "Dask's tasks open files by their paths, so the source cannot be an open file or a pipe."
        )
    plan = scan.plan()
    # The first rows of the whole are known only to a task that starts at the beginning.
    groups = (
        list(_partitions(scan.files, size, not options.rules.skip))
        if options.limit is None
        else [list(map(Piece, scan.files))]
    )
    reader = PartitionReader(plan, options, backend)

    meta = reader.meta
    closed = options.wishes.schema is None and all(file.entry for file in scan.files)
    names = reader._names
    unknown = [
        label
        for label, dtype in meta.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype) and not (closed and names[label] in plan.notes.categories)
    ]
    meta = dd.utils.clear_known_categories(meta, cols=unknown, index=not closed)
    # Left on, this would turn bytes, lists and dicts into their text.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            reader,
            list(map(Partition, groups or [[]])),
            meta=meta,
            label="read-tfrecord",
            enforce_metadata=False,
        )
