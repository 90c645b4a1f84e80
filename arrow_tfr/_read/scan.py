"""A read from source to record batches."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from arrow_tfr_registry.errors import CorruptRecordError, SchemaError

from .._options import ReadOptions, Source
from .._parallel import ordered_map
from .._warnings import warn_all
from ..convert.decoder import Batch, Decoder, Request
from ..convert.inference import Observations
from ..convert.tables import batch_bytes
from ..storage.files import DataFile
from ..storage.frames import CHUNK, Damage, ReadRules, Records, read_frames
from ..storage.ranges import Piece, read_piece
from ..storage.sources import list_source
from ..storage.trust import confirm, spread_over
from .draft import Draft, UnknownColumn
from .filters import Filter, folder_types
from .plan import Plan

T = TypeVar("T")
SAMPLE_FILES = 32
SAMPLE_BYTES = 8 << 20


def report(damage: Sequence[Damage]) -> None:
    if damage:
        shown = sorted(damage, key=lambda skipped: (skipped.path, skipped.offset))[:10]
        more = f"; and {len(damage) - 10:,} more, which `arrow-tfr verify` counts" if len(damage) > 10 else ""
        warn_all(["; ".join(map(str, shown)) + more])


@dataclasses.dataclass
class _Work:
    """What became of one chunk of frames. Rows before an error are delivered before it is raised."""

    results: list[Any]
    damage: Sequence[Damage] = ()
    error: Exception | None = None


def _deliver(works: Iterable[_Work]) -> Iterator[Any]:
    for work in works:
        report(work.damage)
        yield from work.results
        if work.error:
            raise work.error


def _worker(process: Callable[[Records], Iterable[Any]], skip: bool) -> Callable[[Records], _Work]:
    def work(unverified: Records) -> _Work:
        records, error = unverified.verified(skip)
        return _Work(list(process(records)), records.damage, error)

    return work


def map_records(
    chunks: Iterable[Records], process: Callable[[Records], Iterable[T]], rules: ReadRules, threads: int
) -> Iterator[T]:
    """Verify and process chunks on threads, in order."""
    with contextlib.closing(ordered_map(_worker(process, rules.skip), chunks, threads)) as works:
        yield from _deliver(works)


def decode_pieces(
    plan: Plan,
    pieces: Iterable[Piece],
    options: ReadOptions,
    select: Callable[[Iterable[Records]], Iterable[Records]] | None = None,
) -> Iterator[pa.RecordBatch]:
    """The rows of the pieces, up to the limit. `select` may thin the records out first."""
    decoder = Decoder(plan.request)
    chunks: Iterable[Records] = (
        records
        for piece in pieces
        for records in read_piece(piece, options.rules, lambda: batch_bytes(decoder.width))
    )
    chunks = select(chunks) if select else chunks
    if options.limit is not None and not (plan.filter.alternatives or options.rules.skip):
        chunks = take_first(chunks, options.limit, lambda records, count: records.select(slice(count)))
    batches = map_records(chunks, _converter(decoder, plan), options.rules, options.threads)
    if options.limit is None:
        return batches
    return take_first(batches, options.limit, lambda batch, count: batch.slice(0, count))


def _converter(decoder: Decoder, plan: Plan | None) -> Callable[[Records], Iterable[Any]]:
    def convert(records: Records) -> Iterable[Any]:
        batches = decoder.batches(records, records.positions)
        return batches if plan is None else (plan.convert(batch, records.positions.file) for batch in batches)

    return convert


def take_first(parts: Iterable[Any], rows: int, cut: Callable[[Any, int], Any]) -> Iterator[Any]:
    """Stops as soon as it has enough, so that damage further on is never met."""
    for part in parts if rows else ():
        yield part if len(part) <= rows else cut(part, rows)
        rows -= len(part)
        if rows <= 0:
            return


class Scan:
    """A source, listed and checked against its manifests. `bounded` opens only a few of its files."""

    def __init__(
        self, source: Source, options: ReadOptions, *, keep_index: bool = False, bounded: bool = False
    ) -> None:
        listing = list_source(source, options.storage_options)
        warn_all(listing.warnings)
        self.options = options
        self.folders = folder_types(listing.files)
        self.files = Filter.of(options.filters).prune(listing.files, self._filter_types())
        self._witnesses = self.files or listing.files[:1]  # With no file left, the result still has columns.
        warn_all(confirm(self._witnesses, options.rules, at_most=SAMPLE_FILES if bounded else None))
        self.draft = Draft(options, self._witnesses, listing.empty, self.folders, keep_index)

    def _filter_types(self) -> dict[str, pa.DataType]:
        stated = {name: self.options.wishes.declared(name) for name in self.folders}
        return self.folders | {name: field.type for name, field in stated.items() if field is not None}

    def plan(self, infer: str = "sample") -> Plan:
        seen, sampled = self.draft.observations(), False
        if self.draft.needs_scan and (self.options.infer or infer) == "all":
            for batch in self._stream(Decoder(self.draft.request), self._witnesses):
                seen.add(batch)
        elif self.draft.needs_scan:
            sampled = self._sample(self.draft.request, seen)
        return self._finish(seen, sampled)

    def batches(self, plan: Plan) -> Iterator[pa.RecordBatch]:
        return decode_pieces(plan, map(Piece, self.files), self.options)

    def table(self) -> tuple[pa.Table, Plan]:
        """Where the schema has to be inferred, one pass serves for that and for the rows."""
        options = self.options
        if options.limit is not None:
            plan = self.plan()
            batches = list(self.batches(plan))
        elif not self.draft.needs_scan or options.infer == "sample" or not self.files:
            plan = self.plan()
            batches = list(self._all(Decoder(plan.request), plan))
        else:
            seen = self.draft.observations()
            decoded: list[Batch] = []
            for batch in self._all(Decoder(self.draft.request), None):
                seen.add(batch)
                decoded.append(batch)
            plan = self._finish(seen, False)
            decoded.reverse()
            batches = [plan.convert(last := decoded.pop(), last.origin.file) for _ in range(len(decoded))]
        return pa.Table.from_batches(batches) if batches else plan.empty_table(), plan

    def _finish(self, seen: Observations, sampled: bool) -> Plan:
        try:
            return self.draft.finish(seen, sampled=sampled)
        except UnknownColumn as unknown:
            others = Observations(self.options.max_columns)
            with contextlib.suppress(SchemaError):
                if self.draft.needs_scan:
                    self._sample(Request(discover=True), others)
            path = self._witnesses[0].url if self._witnesses else None
            raise unknown.error([*(field.name for field in others.fields()), *self.folders], path) from None

    def _chunks(self, decoder: Decoder, files: Iterable[DataFile]) -> Iterator[Records]:
        for file in files:
            yield from read_frames(file, self.options.rules, chunk_size=lambda: batch_bytes(decoder.width))

    def _stream(self, decoder: Decoder, files: Sequence[DataFile], plan: Plan | None = None) -> Iterator[Any]:
        small = sum(file.size for file in files) < len(files) << 17  # Threads would only queue for the GIL.
        threads = 1 if small else self.options.threads
        return map_records(
            self._chunks(decoder, files), _converter(decoder, plan), self.options.rules, threads
        )

    def _all(self, decoder: Decoder, plan: Plan | None) -> Iterator[Any]:
        """With files enough to go round, each thread takes whole ones: inflating is then parallel too."""
        files, threads = self.files, self.options.threads
        sizes = [file.size for file in files]
        total, remote = sum(sizes), any("://" in file.url for file in files[:1])
        if (
            not files
            or threads == 1
            or any(file.handle for file in files)
            or max(sizes) * threads > 1.5 * total
            or (total < len(files) << 17 and not remote)
        ):
            yield from self._stream(decoder, files, plan)
            return
        work = _worker(_converter(decoder, plan), self.options.rules.skip)
        ended = threading.Event()

        def read_file(file: DataFile) -> list[_Work]:
            works: list[_Work] = []
            for records in self._chunks(decoder, [file]):
                works.append(work(records))
                if ended.is_set() or works[-1].error:
                    break
            return works

        try:
            yield from _deliver(itertools.chain.from_iterable(ordered_map(read_file, files, threads)))
        finally:
            ended.set()

    def _sample(self, request: Request, seen: Observations) -> bool:
        """Observe the first records of files spread over the source. Returns whether any were left out."""
        decoder = Decoder(request)
        files = [file for file in self._witnesses if file.size]
        chosen = spread_over(files, SAMPLE_FILES)
        budget = SAMPLE_BYTES // max(len(chosen), 1)
        partial = len(chosen) < len(files)
        picked = set(map(id, chosen))
        rows = 0
        for file in itertools.chain(chosen, (file for file in files if id(file) not in picked)):
            if rows and id(file) not in picked:  # The others are needed only if all the chosen are empty.
                break
            try:
                for unverified in read_frames(
                    file, self.options.rules, chunk_size=lambda: min(budget, CHUNK)
                ):
                    if unverified.positions.base >= budget - 4096:
                        partial = True
                        break
                    records, error = unverified.verified(self.options.rules.skip)
                    for batch in decoder.batches(records, records.positions):
                        seen.add(batch)
                        rows += batch.rows
                    if error:
                        raise error
            except CorruptRecordError:  # The read itself will raise it, if it gets that far.
                if not rows:
                    raise
                partial = True
        return partial
