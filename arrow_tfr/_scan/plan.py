"""Planning a read: choosing and checking its files, and resolving its schema."""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import LossWarning, OptionError, SchemaError, near_matches
from arrow_tfr_registry.record_types import MESSAGE, is_example
from arrow_tfr_registry.schema import Schema

from .._codec.batches import Batch
from .._codec.decoder import Request
from .._codec.inference import EmbeddedSchemaFound, Observations
from .._codec.messages import is_marked, marked_if
from .._codec.overrides import expand_globs
from .._codec.record_formats import decoder_for
from .._dataset.embedded import with_embedded_schemas
from .._dataset.indexes import Indexes
from .._dataset.snapshot import Resolved, Snapshot, spread_over
from .._filter.expressions import with_names
from .._filter.predicate import Match
from .._filter.syntax import Filter, describe_by_column
from .._io.files import fetched_if_small
from .._io.frames import Records
from .._io.ranges import FileRange
from .._progress import Advance, ignore, reported
from .._warnings import warn_all
from .changes import resolve_source
from .conversion import Conversion
from .options import ReadOptions
from .partitions import classify_files, folder_types, prune
from .pipeline import Pipeline, Result
from .reader import BatchReader, read_batches
from .resolver import Scan, resolve_schema
from .sampling import SAMPLE_FILES, misspelt_keys, observe_sample
from .skipping import Skipper
from .splits import Split, cut
from .watching import watched


@dataclasses.dataclass(frozen=True)
class ScanPlan:
    """A read that is ready to run: its files, its resolved schema and filter, and its options."""

    snapshot: Snapshot  # without the files that the filter or the limit rules out
    conversion: Conversion
    options: ReadOptions
    # The text of the filters that were already applied to choose a view's rows, by column.
    settled: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @property
    def schema(self) -> Schema:
        return self.conversion.schema

    @property
    def tests(self) -> dict[str, list[str]]:
        """The text of the tests that its rows passed, by column."""
        return self.settled | describe_by_column(self._filter)

    @property
    def _filter(self) -> Filter | None:
        return self.conversion.predicate.filter if self.conversion.predicate else None

    def classify(self) -> np.ndarray:
        """Return a Match for each file, which says whether none, some or all of its rows pass the filter."""
        by_folders = classify_files(self._filter, self.snapshot.files, self.folders)
        by_statistics = Skipper.of(self.conversion, self.options).classify(self.snapshot.files)
        return np.where(by_folders == Match.SOME, by_statistics, by_folders)

    def batches(self, *, keeps_all: bool = False) -> Iterator[pa.RecordBatch]:
        """Yield the rows in order.

        `keeps_all` says that the caller keeps them all, so threads may run ahead.
        """
        pieces = Skipper.of(self.conversion, self.options).ranges(self.snapshot.files)
        return read_batches(pieces, self.conversion, self.options, keeps_all=keeps_all)

    @functools.cached_property
    def folders(self) -> dict[str, pa.DataType]:
        """The types of the Hive folders."""
        folders, fields = folder_types(self.snapshot.files), self.conversion.fields
        return folders | {name: fields[name].type for name in folders if name in fields}

    def for_query(self, columns: Sequence[str], query: Filter | None) -> Iterator[pa.RecordBatch]:
        """Read some columns for an engine, and skip the blocks in which no row passes the engine's `query`.

        The engine applies its query to the rows itself, after our own filter and limit.
        """
        query = query if self.options.limit is None else None
        files = prune(query, self.snapshot.files, self.folders)
        ranges = Skipper.of(self.conversion, self.options, query).ranges(files)
        conversion = self.conversion.project(columns)
        # Engines spend about a millisecond on each batch, so theirs are large.
        return watched(
            read_batches(ranges, conversion, self.options, least_chunk=8 << 20), self.snapshot.origins
        )

    def reader(self) -> pa.RecordBatchReader:
        """Return a stream of the batches. A write that consumes it learns which dataset versions it read."""
        return pa.RecordBatchReader.from_batches(
            self.schema.to_arrow(), watched(self.batches(), self.snapshot.origins)
        )

    def narrowed(self, options: ReadOptions, keep_index: bool = False) -> "ScanPlan":
        """Return a plan with the same types, for the columns, filter and limit of `options`."""
        conversion = self.conversion
        columns, index = conversion.columns, conversion.metadata.index if keep_index else []
        if options.columns is not None:
            columns = expand_globs(options.columns, conversion.columns)
            if name := next((name for name in columns if name not in conversion.columns), None):
                advice = near_matches(name, conversion.columns)
                raise SchemaError(f"there is no column {name!r}. {advice}", column=name)
            index = [] if set(index) & set(columns) else index
            columns = (*index, *columns)
        filter_ = with_names(options.filters, self.schema.to_arrow())
        conversion = dataclasses.replace(
            conversion, metadata=dataclasses.replace(conversion.metadata, index=index)
        )
        snapshot = self.snapshot.with_files(prune(filter_, self.snapshot.files, self.folders))
        conversion = conversion.filtered(filter_).project(columns)
        if conversion.rounded_predicate:  # A file's header says whether its doubles were rounded.
            snapshot = snapshot.with_files(with_embedded_schemas(snapshot.files, self.options.frame_options))
        options = options.over(self.options)
        snapshot = snapshot.with_files(Skipper.of(conversion, options).prune(snapshot.files))
        return dataclasses.replace(self, snapshot=snapshot, conversion=conversion, options=options)

    def splits(self, size: int | None) -> list[Split]:
        """Divide the read into splits of about `size` bytes, or one per file if None.

        There is at least one.
        """
        files, options = self.snapshot.files, self.options
        if any(file.handle for file in files):
            raise OptionError(
                "tasks open files by their paths, so the source cannot be an open file or a pipe."
            )
        # With a limit there is one split, since only a task that starts at the first row can count up to it.
        groups = [list(map(FileRange, files))]
        if options.limit is None:
            indexes = None if options.frame_options.skip else options.indexes_for(files)
            groups = list(cut(files, size, indexes)) or groups
        return [Split(pieces, self.conversion, options) for pieces in groups]


class PlannedSource(Resolved):
    """The base class of sources that already have a plan. Its options apply unless a read gives its own."""

    @property
    def _plan(self) -> ScanPlan:
        raise NotImplementedError

    @property
    def _snapshot(self) -> Snapshot:
        return self._plan.snapshot


def _inherit_source_options(source: Any, options: ReadOptions) -> ReadOptions:
    """Fill in unset options from those that the sources were opened with, which must agree."""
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
    """Return a source's snapshot with its files checked and its warnings issued, but resolve no schema."""
    snapshot = resolve_source(source, options)
    snapshot.emit_warnings()
    return _check_files(snapshot, options)


def plan_scan(
    source: Any,
    options: ReadOptions,
    *,
    infer: str = "sample",
    keep_index: bool = False,
    lazily: bool = False,
) -> ScanPlan:
    """Plan a read of a source.

    Args:
        source: What to read.
        options: The options of the read.
        infer: Whether to infer types from a "sample" or from "all" records, unless `options.infer` is set.
        keep_index: Add a stored pandas index to any choice of columns.
        lazily: Check only a sample of the files against their manifests, and leave the rest to the splits.
    """
    if isinstance(source, PlannedSource) and not options.settles_types:
        return source._plan.narrowed(options, keep_index)
    planner = _Planner(source, options, keep_index, lazily)
    return planner.plan(planner.scan_all if (options.infer or infer) == "all" else planner.scan_sample)


def plan_indexed(source: Any, options: ReadOptions, keep_index: bool) -> tuple[ScanPlan, Indexes]:
    """Plan a read by row numbers. Files with no stored schema are indexed now, which settles their types."""
    if isinstance(source, PlannedSource) and not options.settles_types:
        plan = source._plan.narrowed(options, keep_index)
        return plan, plan.options.indexes_for(plan.snapshot.files)
    planner = _Planner(source, options, keep_index, lazily=False)
    scan = {"all": planner.scan_all, "sample": planner.scan_sample}.get(
        options.infer or "", planner.scan_indexes
    )
    return planner.plan(scan), planner.indexes


def read_whole(
    source: Any, options: ReadOptions, advance: Advance = ignore, *, keep_index: bool = False
) -> tuple[pa.Table, ScanPlan]:
    """Read a source into one table. What was decoded in order to infer the schema is not decoded again.

    With a filter, the types come from a sample if the rows that pass all fit those. The other records then
    need not be decoded.
    """
    if options.limit is not None or options.infer == "sample" or isinstance(source, PlannedSource):
        return _read_to_table(plan_scan(source, options, keep_index=keep_index), advance)
    planner = _Planner(source, options, keep_index, lazily=False)
    if options.filters is not None and options.infer is None:
        with contextlib.suppress(SchemaError):
            return _read_to_table(planner.plan(planner.scan_sample), advance)
    planner.prefetch()
    decoded: collections.deque[Batch] = collections.deque()
    plan = planner.plan(functools.partial(planner.scan_all, kept=decoded, advance=advance))
    if not (decoded and plan.snapshot.files):
        return _read_to_table(plan, advance)
    reader = BatchReader(plan.conversion)
    batches = [reader.accept(reader.convert(decoded.popleft())) for _ in range(len(decoded))]
    reader.emit_warnings()
    return pa.Table.from_batches(batches), plan


def _read_to_table(plan: ScanPlan, advance: Advance) -> tuple[pa.Table, ScanPlan]:
    """Read all of a plan's rows into a table. Return the table and the plan."""
    batches = list(reported(filter(len, plan.batches(keeps_all=True)), advance))
    table = pa.Table.from_batches(batches) if batches else plan.conversion.empty_table()
    return marked_if(plan.schema.record_type == MESSAGE and any(map(is_marked, batches)), table), plan


def _check_files(snapshot: Snapshot, options: ReadOptions) -> Snapshot:
    """Check the files against their manifests.

    If the row counts in the manifests show that the limit ends before some files, those are dropped unopened.
    """
    files = snapshot.files
    if options.limit is not None and not options.frame_options.skip and all(file.entry for file in files):
        counts = itertools.accumulate(file.count or 0 for file in files)
        reach = next((n for n, rows in enumerate(counts, 1) if rows >= options.limit), len(files))
        if options.filters is None:
            snapshot = snapshot.checked(options.frame_options, range(reach))
            if all(file.entry for file in snapshot.files):
                return snapshot.with_files(snapshot.files[:reach])
    return snapshot.checked(options.frame_options)


class _Planner:
    """Chooses and checks the files of a read.

    `plan` then resolves its schema with one of the scan methods.
    """

    def __init__(self, source: Any, options: ReadOptions, keep_index: bool, lazily: bool) -> None:
        self._options = options = _inherit_source_options(source, options)
        self._keep_index = keep_index
        whole = resolve_source(source, options)
        whole.emit_warnings()
        self._whole = whole = dataclasses.replace(whole, faults=(), gaps=(), remarks=())
        self._folders = folder_types(whole.files)
        stated = {name: field.type for name in self._folders if (field := options.spec.declared(name))}
        kept = prune(options.filters, whole.files, self._folders | stated)
        described = kept or whole.files[:1]  # Even with no file left, the result has columns.
        snapshot = whole.with_files(described)
        # A file that statistics may rule out is checked only after they have been consulted.
        self._checks_later = options.filters is not None and not (lazily or options.frame_options.skip)
        if lazily or self._checks_later:
            among = spread_over(range(len(described)), SAMPLE_FILES) if lazily else range(len(described))
            snapshot = snapshot.described(among)
            snapshot = snapshot.checked(
                options.frame_options, [n for n in among if snapshot.files[n].is_alone]
            )
        else:
            snapshot = _check_files(snapshot, options)
        self._schema_files = [*snapshot.files, *described[len(snapshot.files) :]]
        self._snapshot = snapshot if kept else snapshot.with_files([])

    def prefetch(self) -> None:
        """Fetch small remote files now if any lacks a manifest, so that a second pass needs no request."""
        files = self._schema_files
        if self._snapshot.files and any(file.is_remote and not file.is_known for file in files):
            self._schema_files = fetched_if_small(files)
            self._snapshot = self._snapshot.with_files(self._schema_files[: len(self._snapshot.files)])

    def scan_all(
        self,
        request: Request,
        seen: Observations,
        kept: collections.deque[Batch] | None = None,
        advance: Advance = ignore,
    ) -> bool:
        """Observe every record, and return False, since none is left out.

        If `kept` is given, the decoded batches replace its contents.
        """
        decoder = decoder_for(request)

        def decode(records: Records) -> Iterator[Result[Batch]]:
            for batch in decoder.batches(records, records.positions):
                yield Result(batch, batch.rows, decoder.size_of(batch, records))

        options = dataclasses.replace(self._options, limit=None)
        pipeline = Pipeline(
            decode, options, decoder.chunk_size, None, kept is not None, not options.path_column
        )
        if kept is not None:
            kept.clear()
        for batch in pipeline.run(list(map(FileRange, self._schema_files))):
            seen.add(batch)
            advance(batch.rows)
            if kept is not None:
                kept.append(batch)
        return False

    def scan_sample(self, request: Request, seen: Observations) -> bool:
        """Observe a sample of the records, and return whether any were left out."""
        return observe_sample(self._schema_files, request, self._options, seen)

    @functools.cached_property
    def indexes(self) -> Indexes:
        """The indexes of the files that the schema is taken from."""
        return self._options.indexes_for(self._schema_files)

    def scan_indexes(self, request: Request, seen: Observations) -> bool:
        """Add to `seen` the types that each file's index holds, and sample the files whose indexes have none.

        Return whether any records were left out, so that later ones may still show other types.
        """
        files, others = self._schema_files, []
        if request.gather or not is_example(request.record_type):
            return self.scan_sample(request, seen)
        for file, index in zip(files, self.indexes.load(files)):
            if not (index.types and seen.add_stored(index.types, request)):
                others.append(file)
        return bool(others) and observe_sample(others, request, self._options, seen)

    def _resolve(self, scan: Scan) -> Conversion:
        """Decide the schema, using `scan` to look at records if it must be inferred."""
        files, empty = self._schema_files, self._snapshot.empty
        return resolve_schema(self._options, scan, files, empty, self._folders, self._keep_index)

    def _read_headers(self) -> bool:
        """Give the files that have no manifest their embedded schemas, and tell whether any was found."""
        before, count = self._schema_files, len(self._snapshot.files)
        self._schema_files = files = with_embedded_schemas(before, self._options.frame_options)
        self._snapshot = self._snapshot.with_files(files[:count])
        found = [file for file, old in zip(files, before) if file.description is not old.description]
        self._folders = folder_types([*self._whole.files, *found])
        return bool(found)

    def plan(self, scan: Scan) -> ScanPlan:
        """Resolve the schema. Embedded schemas are looked for only if there is a sign that they matter."""
        conversion = None
        try:
            with contextlib.suppress(EmbeddedSchemaFound):
                conversion = self._resolve(scan)
        except SchemaError:
            if not self._read_headers():
                raise
        if ((conversion is None or conversion.rounded_predicate) and self._read_headers()) or not conversion:
            conversion = self._resolve(scan)
        options, files = self._options, self._schema_files
        if (given := options.spec.schema) is not None:
            warn_all(map(LossWarning, misspelt_keys(conversion, given.names, files, options.frame_options)))
        snapshot = self._snapshot.with_files(Skipper.of(conversion, options).prune(self._snapshot.files))
        if not snapshot.files:
            snapshot = dataclasses.replace(snapshot, empty=self._snapshot.descriptions)
        return ScanPlan(
            snapshot.checked(options.frame_options) if self._checks_later else snapshot, conversion, options
        )
