"""The scan plan: a snapshot and read options, settled into a schema and the batches that have it."""

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import LossWarning, OptionError, SchemaError
from arrow_tfr_registry.schema import Schema

from .._codec.batches import Batch
from .._codec.decoder import Decoder, Request
from .._codec.inference import Observations
from .._codec.leniency import mismatch_warnings
from .._dataset.snapshot import DataFile, Resolved, Snapshot, spread_over
from .._io.frames import Records
from .._io.ranges import Piece
from .._warnings import warn_all
from .conversion import Conversion
from .filters import Filter, folder_types
from .options import ReadOptions
from .pipeline import Pipeline, Result
from .resolver import SchemaResolver, UnknownColumn
from .sampling import SAMPLE_FILES, misspelt_keys, observe_sample
from .splits import Split, cut, read_batches


@dataclasses.dataclass(frozen=True)
class ScanPlan:
    snapshot: Snapshot  # less the files that filters or the limit rule out
    conversion: Conversion
    options: ReadOptions
    settled: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # tests that chose a view's rows

    @property
    def schema(self) -> Schema:
        return self.conversion.schema

    @property
    def tests(self) -> dict[str, list[str]]:
        """By column, what its rows were filtered by."""
        return self.settled | self.conversion.filter.texts()

    def batches(self, *, keeps_all: bool = False) -> Iterator[pa.RecordBatch]:
        pieces = list(map(Piece, self.snapshot.files))
        return read_batches(pieces, self.conversion, self.options, keeps_all=keeps_all)

    @functools.cached_property
    def folders(self) -> dict[str, pa.DataType]:
        """The types of the Hive folders."""
        folders, fields = folder_types(self.snapshot.files), self.conversion.fields
        return folders | {name: fields[name].type for name in folders if name in fields}

    def for_query(self, columns: Sequence[str], files: Sequence[DataFile]) -> Iterator[pa.RecordBatch]:
        """For an engine whose own filter, which comes after ours and our limit, rules the other files out."""
        snapshot = self.snapshot if self.options.limit is not None else self.snapshot.with_files(files)
        pieces, conversion = list(map(Piece, snapshot.files)), self.conversion.project(columns)
        # Engines spend about a millisecond on each batch, so theirs are large.
        return filter(len, read_batches(pieces, conversion, self.options, least_chunk=8 << 20))

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema.to_arrow(), filter(len, self.batches()))

    def narrowed(self, options: ReadOptions, keep_index: bool = False) -> "ScanPlan":
        """The same types for the columns, filter and limit of `options`."""
        conversion = self.conversion
        options = dataclasses.replace(options, filter=options.filter.bound(self.schema.to_arrow()))
        for name in (*(options.columns or ()), *options.filter.columns):
            if name not in conversion.columns:
                raise UnknownColumn(name, conversion.columns, False).error([], None)
        index = conversion.metadata.index if keep_index else []
        index = [] if set(index) & set(options.columns or ()) else index
        columns = conversion.columns if options.columns is None else [*index, *options.columns]
        metadata = dataclasses.replace(conversion.metadata, index=index)
        conversion = dataclasses.replace(conversion, filter=options.filter, metadata=metadata).project(
            columns
        )
        files = options.filter.prune(self.snapshot.files, self.folders)
        return ScanPlan(self.snapshot.with_files(files), conversion, options.over(self.options), self.settled)

    def splits(self, size: int | None) -> list[Split]:
        """At least one, each of about `size` bytes."""
        files, options = self.snapshot.files, self.options
        if any(file.handle for file in files):
            raise OptionError(
                "tasks open files by their paths, so the source cannot be an open file or a pipe."
            )
        groups = [list(map(Piece, files))]  # The first rows are known only to a task that begins with them.
        if options.limit is None:
            groups = list(cut(files, size, can_split=not options.rules.skip)) or groups
        return [Split(pieces, self.conversion, options) for pieces in groups]


class PlannedSource(Resolved):
    """A source that has been opened: its options hold unless a reader states its own."""

    @property
    def _plan(self) -> ScanPlan:
        raise NotImplementedError

    @property
    def _snapshot(self) -> Snapshot:
        return self._plan.snapshot


def _with_own_options(source: Any, options: ReadOptions) -> ReadOptions:
    parts = source if isinstance(source, list | tuple) else [source]
    merged = [
        options.over(part._plan.options) if isinstance(part, PlannedSource) else options for part in parts
    ]
    if any(other != merged[0] for other in merged):
        raise OptionError(
            "these sources were opened with different options. Open them alike, or read them apart."
        )
    return merged[0] if merged else options


def open_snapshot(source: Any, options: ReadOptions) -> Snapshot:
    """For a call that needs no schema. What a reader is to be told has been said."""
    snapshot = options.snapshot_of(source)
    snapshot.warn()
    return _checked(snapshot, options)


def plan_scan(
    source: Any,
    options: ReadOptions,
    *,
    infer: str = "sample",
    keep_index: bool = False,
    lazily: bool = False,
) -> ScanPlan:
    """`infer` applies unless the options say. `lazily` leaves most files' checks to the splits."""
    if isinstance(source, PlannedSource) and not options.settles_types:
        return source._plan.narrowed(options, keep_index)
    planner = _Planner(source, options, keep_index, lazily)
    if (options.infer or infer) == "all":
        for _ in planner.observe_all():
            pass
        return planner.finish(sampled=False)
    return planner.finish(sampled=planner.observe_sample())


def read_whole(source: Any, options: ReadOptions, *, keep_index: bool = False) -> tuple[pa.Table, ScanPlan]:
    """Where the schema is inferred from all the records, what that pass has decoded is not decoded again."""
    if options.limit is not None or options.infer == "sample" or isinstance(source, PlannedSource):
        plan, decoded = plan_scan(source, options, keep_index=keep_index), []
    else:
        planner = _Planner(source, options, keep_index, False)
        decoded = list(planner.observe_all(keeps_all=True))[::-1]
        plan = planner.finish(sampled=False)
    if decoded and plan.snapshot.files:  # Each is freed as it is converted.
        counts = [batch.nulled for batch in decoded]
        batches = [
            plan.conversion.convert(last := decoded.pop(), last.origin.file) for _ in range(len(decoded))
        ]
        warn_all(mismatch_warnings(*counts))
    else:
        batches = list(plan.batches(keeps_all=True))
    return pa.Table.from_batches(batches) if batches else plan.conversion.empty_table(), plan


def with_bound_filter(snapshot: Snapshot, options: ReadOptions) -> ReadOptions:
    """An expression is held against all the columns, as they are stored or as a sample has them."""
    if not options.filter.is_unbound:
        return options
    everything = dataclasses.replace(options, filter=Filter(), columns=None, limit=None, infer=None)
    with warnings.catch_warnings(action="ignore"):  # The read itself gives them.
        schema = plan_scan(snapshot, everything, lazily=True).schema
    return dataclasses.replace(options, filter=options.filter.bound(schema.to_arrow()))


def _checked(snapshot: Snapshot, options: ReadOptions) -> Snapshot:
    """Files that the limit will not reach are left unopened, where a commit says how far that is."""
    files = snapshot.files
    if options.limit is not None and not options.rules.skip and all(file.entry for file in files):
        counts = itertools.accumulate(file.count or 0 for file in files)
        reach = next((n for n, rows in enumerate(counts, 1) if rows >= options.limit), len(files))
        if not options.filter.alternatives:
            snapshot = snapshot.checked(options.rules, range(reach))
            if all(file.entry for file in snapshot.files):
                return snapshot.with_files(snapshot.files[:reach])
    return snapshot.checked(options.rules)


class _Planner:
    def __init__(self, source: Any, options: ReadOptions, keep_index: bool, lazily: bool) -> None:
        options = _with_own_options(source, options)
        whole = options.snapshot_of(source)
        whole.warn()
        whole = dataclasses.replace(whole, faults=(), gaps=(), remarks=())
        self._options = options = with_bound_filter(whole, options)
        self._folders = folder_types(whole.files)
        stated = {name: field.type for name in self._folders if (field := options.spec.declared(name))}
        kept = options.filter.prune(whole.files, self._folders | stated)
        snapshot = whole.with_files(
            kept or whole.files[:1]
        )  # With no file left, the result still has columns.
        described = snapshot.files
        if lazily:
            snapshot = snapshot.checked(options.rules, spread_over(range(len(snapshot.files)), SAMPLE_FILES))
        else:
            snapshot = _checked(snapshot, options)
        self._sources: Sequence[DataFile] = [
            *snapshot.files,
            *described[len(snapshot.files) :],
        ]  # of the schema
        self._snapshot = snapshot if kept else snapshot.with_files([])
        self._resolver = SchemaResolver(options, self._sources, whole.empty, self._folders, keep_index)
        self._seen = self._resolver.observations()

    def observe_all(self, *, keeps_all: bool = False) -> Iterator[Batch]:
        if self._resolver.needs_scan:
            decoder = Decoder(self._resolver.request)

            def decode(records: Records) -> Iterator[Result[Batch]]:
                return (
                    Result(b, b.rows, decoder.size_of(b)) for b in decoder.batches(records, records.positions)
                )

            options = dataclasses.replace(self._options, limit=None)
            pipeline = Pipeline(decode, options, decoder.chunk_size, None, keeps_all, not options.path_column)
            for batch in pipeline.run(list(map(Piece, self._sources))):
                self._seen.add(batch)
                yield batch

    def observe_sample(self) -> bool:
        resolver = self._resolver
        return resolver.needs_scan and observe_sample(
            self._sources, resolver.request, self._options.rules, self._seen
        )

    def finish(self, *, sampled: bool) -> ScanPlan:
        try:
            conversion = self._resolver.finish(self._seen, sampled=sampled)
            if (given := self._options.spec.schema) is not None:
                doubts = misspelt_keys(conversion, given.names, self._sources, self._options.rules)
                warn_all(map(LossWarning, doubts))
            return ScanPlan(self._snapshot, conversion, self._options)
        except UnknownColumn as unknown:
            others = Observations(self._options.max_columns)
            with contextlib.suppress(SchemaError):
                if self._resolver.needs_scan:
                    observe_sample(self._sources, Request(discover=True), self._options.rules, others)
            path = self._sources[0].url if self._sources else None
            raise unknown.error([*(field.name for field in others.fields()), *self._folders], path) from None
