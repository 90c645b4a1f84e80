"""The one route from files to results: frames are read, verified and processed on threads, in order.

The work is cut into tasks, each the quickest that its files allow. A quick task only notices that something
is wrong. Its part is then read again with care, which finds the damage or the error and says where it is.
"""

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from arrow_tfr_errors import TFRecordError
from arrow_tfr_storage.filesystem import LOCAL
from arrow_tfr_storage.threads import ordered_map

from .._io.files import File, fetched_ahead
from .._io.frames import CHUNK, HEADER, Damage, Positions, Records, read_frames
from .._io.ranges import FileRange, read_piece, split
from .._io.runs import FastPathError, SharedFile, joined, read_run, small_content
from .._warnings import warn_all
from .options import ReadOptions

T = TypeVar("T")
Select = Callable[[Iterable[Records]], Iterable[Records]]
Task = Callable[[], Iterable[Any]]  # It runs on a thread, and the caller's own goes through what it returns.

_SMALL = 1 << 18  # Files up to this size are read as one.
_RUN = 8 << 20
_AHEAD = 32 << 20  # of results that a task may make before their turn
_TROUBLE = (FastPathError, TFRecordError, OSError, MemoryError)


def report(damage: Sequence[Damage]) -> None:
    if damage:
        shown = sorted(damage, key=lambda skipped: (skipped.path, skipped.offset))[:10]
        more = f"; and {len(damage) - 10:,} more, which `arrow-tfr verify` counts" if len(damage) > 10 else ""
        warn_all(["; ".join(map(str, shown)) + more])


def take_first(parts: Iterable[Any], rows: int | None) -> Iterator[Any]:
    """Of records or batches. It stops as soon as it has enough, so that damage further on is never met."""
    if rows is None:
        yield from parts
        return
    for part in parts if rows else ():
        yield part if len(part) <= rows else part[:rows]
        rows -= len(part)
        if rows <= 0:
            return


class Result(NamedTuple, Generic[T]):
    value: T
    rows: int  # how many of the records it stands for
    size: int = 0  # about how much memory it holds


@dataclasses.dataclass
class Pipeline(Generic[T]):
    """`process` makes results of intact records. They are its own: the records' bytes may be used again."""

    process: Callable[[Records], Iterable[Result[T]]]
    options: ReadOptions
    chunk_size: Callable[[], int] = lambda: CHUNK
    select: Select | None = None  # thins the records out first
    keeps_all: bool = False  # The caller holds every result anyway, so threads may run further ahead.
    joins_files: bool = True  # `process` does not mind which file a record is from, but for its partition.
    on_damage: Callable[[Sequence[Damage]], None] = report

    def run(self, pieces: Sequence[FileRange]) -> Iterator[T]:
        self._ended, rows = threading.Event(), 0
        files = [piece.file for piece in pieces]
        fetched = fetched_ahead(files, sparingly=self.options.limit is not None)
        ahead = (
            piece if file is piece.file else piece._replace(file=file) for piece, file in zip(pieces, fetched)
        )
        threads = self.options.threads if sum(file.size for file in files) > 1 << 16 else 1
        if self.select or self.options.limit is not None:
            tasks = self._chunk_tasks(ahead)
        else:
            tasks = self._tasks(ahead, self.keeps_all and _can_assign_whole_files(files, threads))
        with contextlib.closing(ordered_map(lambda task: task(), tasks, threads)) as done:
            try:
                for outcome in itertools.chain.from_iterable(done):
                    if isinstance(outcome, _Skipped):
                        self.on_damage(outcome.damage)
                    else:
                        rows += outcome.rows
                        yield outcome.value
            finally:
                self._ended.set()
        if any(file.expected_rows for file in files) and rows != sum(file.count or 0 for file in files):
            self._check_counts(files)

    def _check_counts(self, files: Sequence[File]) -> None:
        """A shard that was cut between two records is valid TFRecord, and only its count can tell."""
        if self.options.limit is not None or self.select not in (None, iter):
            return
        for file in (file for file in files if file.expected_rows is not None):
            found, end, is_damaged = 0, 0, False
            for records in read_frames(file, self.options.frame_options):
                found, end, is_damaged = found + len(records), records.end, is_damaged or bool(records.damage)
            if found == file.expected_rows or is_damaged:  # Damage has been reported.
                continue
            if not self.options.frame_options.skip:
                raise file.miscounted(found)
            self.on_damage([Damage(file.url, found, end, None, file.miscounted(found).args[0])])

    def _tasks(self, pieces: Iterable[FileRange], by_file: bool) -> Iterator[Task]:
        is_exact = not self.options.frame_options.skip

        def family(piece: FileRange) -> Any:
            """Equal for neighbours that can be read as one."""
            file = piece.file
            can_join = self.joins_files and is_exact and piece.is_all and file.size <= _SMALL
            return can_join and (file.entry or not file.partition) and [file.partition]

        for is_small, group in itertools.groupby(pieces, family):
            if is_small:
                yield from self._joining_tasks(piece.file for piece in group)
                continue
            for piece in group:
                file, can_split = piece.file, is_exact and piece.is_all and _is_shared(piece.file)
                if can_split and not file.is_remote and (pinned := self._pinned(file)):
                    yield from self._run_tasks(file, pinned)
                elif (
                    can_split
                    and file.checked
                    and file.entry
                    and file.entry.blocks
                    and self.options.threads > 1
                ):
                    yield from (
                        functools.partial(self._ahead, self._read_with_diagnostics(part))
                        for part in split(file, 1 << 20)
                    )
                elif by_file:
                    yield functools.partial(self._ahead, self._read_with_diagnostics(piece))
                else:
                    yield from self._chunk_tasks([piece])

    def _pinned(self, file: File) -> SharedFile | None:
        """Of a local file, if it is plain and as it was listed."""
        pinned = SharedFile(file)
        is_fit = (
            pinned.is_plain and pinned.info.size == file.size and not self.options.frame_options.compression
        )
        return pinned if is_fit else None

    def _chunks(self, piece: FileRange) -> Iterator[Records]:
        return read_piece(piece, self.options.frame_options, lambda: max(self.chunk_size(), CHUNK))

    def _chunk_tasks(self, pieces: Iterable[FileRange]) -> Iterator[Task]:
        """The caller's thread reads, and the others verify and process."""
        chunks = itertools.chain.from_iterable(map(self._chunks, pieces))
        selected = self.select(chunks) if self.select else chunks
        return (functools.partial(self._ahead, self._outcomes([records])) for records in selected)

    def _read_with_diagnostics(self, piece: FileRange) -> Iterator[Any]:
        return self._outcomes(self._chunks(piece))

    def _outcomes(self, chunks: Iterable[Records]) -> Iterator[Any]:
        """Rows before an error are delivered before it is raised."""
        for unverified in chunks:
            records, error = unverified.verified(self.options.frame_options.skip)
            if records.damage:
                yield _Skipped(records.damage)
            yield from self.process(records)
            if error:
                raise error

    def _ahead(self, outcomes: Iterator[Any]) -> Iterable[Any]:
        """Sparse records can be thousands of times larger as columns, so some may have to wait their turn."""
        ready, size = [], 0
        try:
            for outcome in outcomes:
                ready.append(outcome)
                size += outcome.size if isinstance(outcome, Result) and not self.keeps_all else 0
                if size > _AHEAD or self._ended.is_set():
                    return itertools.chain(ready, outcomes)
        except Exception as error:
            return itertools.chain(ready, _raising(error))
        return ready

    def _joining_tasks(self, files: Iterable[File]) -> Iterator[Task]:
        """The caller's thread reads them. Threads that all made such short calls would queue for the GIL."""
        group: list[File] = []
        contents: list[bytes] = []
        size = 0
        for file in files:
            try:
                content = small_content(file, self.options.frame_options)
            except _TROUBLE:
                content = None
            if group and (content is None or size + len(content) > self.chunk_size()):
                yield functools.partial(self._ahead, self._joined(group, contents))
                group, contents, size = [], [], 0
            if content is None:
                yield from self._chunk_tasks([FileRange(file)])
            else:
                group.append(file.without_content())
                contents.append(content)
                size += len(content)
        if group:
            yield functools.partial(self._ahead, self._joined(group, contents))

    def _joined(self, files: list[File], contents: list[bytes]) -> Iterator[Any]:
        done = 0
        try:
            for result in self.process(joined(files, contents, self.options.frame_options)):
                yield result
                done += result.rows
        except _TROUBLE:  # Files that read apart may not together: an empty list can have any kind.
            chunks = itertools.chain.from_iterable(self._chunks(FileRange(file)) for file in files)
            yield from self._outcomes(_skipping(chunks, done))

    def _run_tasks(self, file: File, pinned: SharedFile) -> Iterator[Task]:
        """Each thread reads its own range. A guess at its start counts only if the last ended there."""
        reached, start = _Progress(), 0
        while start < file.size:  # Ranges shrink towards the end, so that the threads finish together.
            size = max(min(_RUN, (file.size - start) // (2 * self.options.threads)), self.chunk_size())
            stop = start + size if start + 1.3 * size < file.size else file.size
            yield functools.partial(self._run, file, pinned, start, stop, reached)
            start = stop

    def _run(
        self, file: File, pinned: SharedFile, start: int, stop: int, reached: "_Progress"
    ) -> Iterable[Any]:
        def attempt() -> Iterator[Any]:
            for records in read_run(file, pinned, start, stop, self.options.frame_options, self.chunk_size):
                yield _Chunk(records.positions, records.end)
                yield from self.process(records)

        return self._confirmed(self._ahead(attempt()), file, pinned, stop, reached)

    def _confirmed(
        self, outcomes: Iterable[Any], file: File, pinned: SharedFile, stop: int, reached: "_Progress"
    ) -> Iterator[Any]:
        """On the caller's thread. `outcomes` has each chunk of records before its results."""
        done = 0  # rows of the present chunk
        with contextlib.suppress(*_TROUBLE):
            for outcome in outcomes:
                if isinstance(outcome, _Chunk):
                    if outcome.positions.base + int(outcome.positions.starts[0]) - HEADER != reached.offset:
                        break
                    chunk, outcome.positions.first = outcome, reached.record
                    continue
                yield outcome
                done += outcome.rows
                if done == len(chunk.positions.starts):
                    reached.offset, reached.record, done = chunk.end, reached.record + done, 0
        if reached.offset < stop:
            if LOCAL.info(file.path) not in (pinned.info, None):
                raise file.changed()
            rest = read_frames(
                file, self.options.frame_options, start=reached.offset, stop=stop, first_record=reached.record
            )
            yield from self._outcomes(_skipping(reached.following(rest), done))


@dataclasses.dataclass
class _Progress:
    """How far into a file the results have been delivered."""

    offset: int = 0
    record: int = 0

    def following(self, chunks: Iterable[Records]) -> Iterator[Records]:
        for records in chunks:
            self.offset, self.record = records.end, self.record + len(records)
            yield records


@dataclasses.dataclass
class _Chunk:
    """Records without their bytes."""

    positions: Positions
    end: int


@dataclasses.dataclass
class _Skipped:
    damage: Sequence[Damage]


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def _skipping(chunks: Iterable[Records], rows: int) -> Iterator[Records]:
    for records in chunks:
        yield records[rows:] if rows else records
        rows = max(rows - len(records), 0)


def _is_shared(file: File) -> bool:
    """Whether threads can read it at once."""
    return (
        not file.handle
        and file.store is not None
        and (file.store.is_local or file.store.can.requests_at_once > 1)
    )


def _can_assign_whole_files(files: Sequence[File], threads: int) -> bool:
    """Whether each thread can take whole files, which makes inflating parallel too."""
    sizes = [file.size for file in files]
    return all(map(_is_shared, files)) and max(sizes, default=0) * threads <= 1.5 * sum(sizes)


def verified_records(
    files: Iterable[File], options: ReadOptions, on_damage: Callable[[Sequence[Damage]], None] = report
) -> Iterator[Records]:
    """Up to the limit, with nothing decoded. Each chunk keeps its bytes."""
    pipeline = Pipeline(
        lambda records: [Result(records, len(records))],
        dataclasses.replace(options, threads=1),
        select=iter,
        on_damage=on_damage,
    )
    return take_first(pipeline.run(list(map(FileRange, files))), options.limit)
