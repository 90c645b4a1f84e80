"""The read pipeline: threads read, verify and process frames, and the results are delivered in order.

The work is divided into tasks, each of which takes the fastest path that its files allow. A fast path only
notices that something is wrong. Its part is then read again by `read_frames`, which finds the damage or the
error and says where it is.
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
# A task runs on a worker thread. The caller's thread iterates over what it returns.
Task = Callable[[], Iterable[Any]]

_SMALL = 1 << 18  # Neighbouring files up to this size are joined and processed together.
_RANGE_BYTES = 8 << 20  # the usual limit on the bytes of a local file that one task reads
_MAX_BUFFERED = 32 << 20  # the bytes of results that a task may produce before the caller needs them
_FAST_PATH_FAILURES = (FastPathError, TFRecordError, OSError, MemoryError)


def report(damage: Sequence[Damage]) -> None:
    """Issue one warning that lists the first ten damaged parts that were skipped."""
    if damage:
        shown = sorted(damage, key=lambda skipped: (skipped.path, skipped.offset))[:10]
        more = f"; and {len(damage) - 10:,} more, which `arrow-tfr verify` counts" if len(damage) > 10 else ""
        warn_all(["; ".join(map(str, shown)) + more])


def take_first(parts: Iterable[Any], rows: int | None) -> Iterator[Any]:
    """Yield chunks of records or batches, up to `rows` rows in all. None means no limit.

    It stops as soon as it has enough, so that damage further on is never met.
    """
    if rows is None:
        yield from parts
        return
    if not rows:
        return
    for part in parts:
        yield part if len(part) <= rows else part[:rows]
        rows -= len(part)
        if rows <= 0:
            return


class Result(NamedTuple, Generic[T]):
    """One output of a pipeline's `process` function."""

    value: T
    rows: int  # how many of the records it stands for
    size: int = 0  # about how much memory it holds


@dataclasses.dataclass
class Pipeline(Generic[T]):
    """Reads file ranges on several threads, and applies `process` to each chunk of intact records.

    A result must not refer to the records' buffer, which may be reused for the next chunk.
    """

    process: Callable[[Records], Iterable[Result[T]]]
    options: ReadOptions
    chunk_size: Callable[[], int] = lambda: CHUNK
    select: Select | None = None  # filters the chunks of records before they are verified and processed
    keeps_all: bool = False  # The caller holds every result anyway, so threads may run further ahead.
    # Whether small files of one partition may share a chunk. `process` must then not depend on the file.
    joins_files: bool = True
    on_damage: Callable[[Sequence[Damage]], None] = report

    def run(self, pieces: Sequence[FileRange]) -> Iterator[T]:
        """Yield the values that `process` gives for these file ranges, in order."""
        self._ended, rows = threading.Event(), 0
        files = [piece.file for piece in pieces]
        is_whole = [piece.stop is None for piece in pieces]
        whole = fetched_ahead(
            list(itertools.compress(files, is_whole)), sparingly=self.options.limit is not None
        )
        fetched = (next(whole) if prefetches else file for file, prefetches in zip(files, is_whole))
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
        """Count the records of each shard that has an expected count, and raise or report if they differ.

        A shard that was truncated between two records is still valid TFRecord, so only its count shows that.
        """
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
        """Yield the fastest kind of task for each range. With `by_file`, a task may read a whole range."""
        raises_on_damage = not self.options.frame_options.skip

        def join_key(piece: FileRange) -> object:
            """Return a grouping key. Adjacent small files with equal true keys are decoded together."""
            file = piece.file
            can_join = self.joins_files and raises_on_damage and piece.is_all and file.size <= _SMALL
            return can_join and (file.entry or not file.partition) and [file.partition, file.is_exact]

        for is_small, group in itertools.groupby(pieces, join_key):
            if is_small:
                yield from self._small_file_tasks(piece.file for piece in group)
                continue
            for piece in group:
                file, can_split = (
                    piece.file,
                    raises_on_damage and piece.is_all and _allows_parallel_reads(piece.file),
                )
                if can_split and not file.is_remote and (shared_file := self._open_for_ranges(file)):
                    yield from self._range_tasks(file, shared_file)
                elif (
                    can_split
                    and file.checked
                    and file.entry
                    and file.entry.blocks
                    and self.options.threads > 1
                ):
                    yield from (
                        functools.partial(self._compute_ahead, self._read_with_diagnostics(part))
                        for part in split(file, 1 << 20)
                    )
                elif by_file:
                    yield functools.partial(self._compute_ahead, self._read_with_diagnostics(piece))
                else:
                    yield from self._chunk_tasks([piece])

    def _open_for_ranges(self, file: File) -> SharedFile | None:
        """Open a local file for range reads. Return None if it is compressed or its size has changed."""
        shared_file = SharedFile(file)
        is_fit = (
            shared_file.is_plain
            and shared_file.info.size == file.size
            and not self.options.frame_options.compression
        )
        return shared_file if is_fit else None

    def _chunks(self, piece: FileRange) -> Iterator[Records]:
        return read_piece(piece, self.options.frame_options, lambda: max(self.chunk_size(), CHUNK))

    def _chunk_tasks(self, pieces: Iterable[FileRange]) -> Iterator[Task]:
        """Read chunks on the caller's thread, and yield a task that verifies and processes each."""
        chunks = itertools.chain.from_iterable(map(self._chunks, pieces))
        selected = self.select(chunks) if self.select else chunks
        return (
            functools.partial(self._compute_ahead, self._verify_and_process([records]))
            for records in selected
        )

    def _read_with_diagnostics(self, piece: FileRange) -> Iterator[Any]:
        """Read and process a range by the general path, which says where any damage is."""
        return self._verify_and_process(self._chunks(piece))

    def _verify_and_process(self, chunks: Iterable[Records]) -> Iterator[Any]:
        """Verify and process chunks, yielding results and skipped damage. Rows before an error come first."""
        for unverified in chunks:
            records, error = unverified.verified(self.options.frame_options.skip)
            if records.damage:
                yield _Skipped(records.damage)
            yield from self.process(records)
            if error:
                raise error

    def _compute_ahead(self, outcomes: Iterator[Any]) -> Iterable[Any]:
        """Compute outcomes on the worker thread up to a memory limit, and return an iterable of them all.

        Sparse records can be thousands of times larger as columns, so outcomes beyond the limit are left for
        the caller's thread to compute. An error is raised only after the outcomes before it.
        """
        ready, size = [], 0
        try:
            for outcome in outcomes:
                ready.append(outcome)
                size += outcome.size if isinstance(outcome, Result) and not self.keeps_all else 0
                if size > _MAX_BUFFERED or self._ended.is_set():
                    return itertools.chain(ready, outcomes)
        except Exception as error:
            return itertools.chain(ready, _raising(error))
        return ready

    def _small_file_tasks(self, files: Iterable[File]) -> Iterator[Task]:
        """Read small files on the caller's thread, and yield a task for each chunk-sized group of them.

        Worker threads that all made such short reads would only queue for the GIL.
        """
        group: list[File] = []
        contents: list[bytes] = []
        size = 0
        for file in files:
            try:
                content = small_content(file, self.options.frame_options)
            except _FAST_PATH_FAILURES:
                content = None
            if group and (content is None or size + len(content) > self.chunk_size()):
                yield functools.partial(self._compute_ahead, self._process_joined(group, contents))
                group, contents, size = [], [], 0
            if content is None:
                yield from self._chunk_tasks([FileRange(file)])
            else:
                group.append(file.without_content())
                contents.append(content)
                size += len(content)
        if group:
            yield functools.partial(self._compute_ahead, self._process_joined(group, contents))

    def _process_joined(self, files: list[File], contents: list[bytes]) -> Iterator[Any]:
        """Process small files as one chunk. If that fails, process the remaining rows file by file."""
        done = 0
        try:
            for result in self.process(joined(files, contents, self.options.frame_options)):
                yield result
                done += result.rows
        # Files that decode separately may fail together, because an empty list can have any kind.
        except _FAST_PATH_FAILURES:
            chunks = itertools.chain.from_iterable(self._chunks(FileRange(file)) for file in files)
            yield from self._verify_and_process(_drop_first(chunks, done))

    def _range_tasks(self, file: File, shared_file: SharedFile) -> Iterator[Task]:
        """Yield a task for each byte range of an uncompressed local file.

        Each task guesses where its first record starts. The guess is accepted only if the previous range
        ended there.
        """
        reached, start = _Progress(), 0
        # Python's work on each chunk holds the GIL, which matters more than the cache as threads are added.
        least = min(self.options.threads, 3) * (3 << 20) if self.options.threads > 1 and self.keeps_all else 0
        least = min(least, file.size // (4 * self.options.threads))
        step = lambda: max(self.chunk_size(), least)  # noqa: E731
        while start < file.size:  # Ranges shrink towards the end, so that the threads finish together.
            size = max(min(_RANGE_BYTES, (file.size - start) // (2 * self.options.threads)), step())
            stop = start + size if start + 1.3 * size < file.size else file.size
            yield functools.partial(self._read_range, file, shared_file, start, stop, reached, step)
            start = stop

    def _read_range(
        self,
        file: File,
        shared_file: SharedFile,
        start: int,
        stop: int,
        reached: "_Progress",
        step: Callable[[], int],
    ) -> Iterable[Any]:
        """Read and process one byte range by the fast path, and return results that are confirmed lazily."""

        def attempt() -> Iterator[Any]:
            for records in read_run(file, shared_file, start, stop, self.options.frame_options, step):
                yield _Chunk(records.positions, records.end)
                yield from self.process(records)

        return self._confirm_range(self._compute_ahead(attempt()), file, shared_file, stop, reached)

    def _confirm_range(
        self, outcomes: Iterable[Any], file: File, shared_file: SharedFile, stop: int, reached: "_Progress"
    ) -> Iterator[Any]:
        """Yield a range's results if it starts where the previous range ended, and otherwise read it again.

        This runs on the caller's thread, in order. In `outcomes`, each _Chunk precedes its results. Whatever
        the fast path did not deliver is read with `read_frames`.
        """
        done = 0  # rows of the present chunk
        with contextlib.suppress(*_FAST_PATH_FAILURES):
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
            if LOCAL.info(file.path) not in (shared_file.info, None):
                raise file.changed()
            rest = read_frames(
                file, self.options.frame_options, start=reached.offset, stop=stop, first_record=reached.record
            )
            yield from self._verify_and_process(_drop_first(reached.track(rest), done))


@dataclasses.dataclass
class _Progress:
    """How far into a file the results have been delivered."""

    offset: int = 0
    record: int = 0

    def track(self, chunks: Iterable[Records]) -> Iterator[Records]:
        """Yield the chunks, and advance past each."""
        for records in chunks:
            self.offset, self.record = records.end, self.record + len(records)
            yield records


@dataclasses.dataclass
class _Chunk:
    """The position of a chunk of records, without their bytes."""

    positions: Positions
    end: int


@dataclasses.dataclass
class _Skipped:
    """An outcome that reports skipped damage instead of a result."""

    damage: Sequence[Damage]


def _raising(error: Exception) -> Iterator[Any]:
    """Return an iterator that raises `error` when it is advanced."""
    yield from ()
    raise error


def _drop_first(chunks: Iterable[Records], rows: int) -> Iterator[Records]:
    """Yield the chunks without their first `rows` records in all."""
    for records in chunks:
        yield records[rows:] if rows else records
        rows = max(rows - len(records), 0)


def _allows_parallel_reads(file: File) -> bool:
    """Tell whether several threads can read the file at once."""
    return not file.handle and file.store is not None and file.store.takes_parallel_requests


def _can_assign_whole_files(files: Sequence[File], threads: int) -> bool:
    """Tell whether giving whole files to threads would keep them evenly busy.

    Doing so makes decompression parallel too.
    """
    sizes = [file.size for file in files]
    return all(map(_allows_parallel_reads, files)) and max(sizes, default=0) * threads <= 1.5 * sum(sizes)


def verified_records(
    files: Iterable[File], options: ReadOptions, on_damage: Callable[[Sequence[Damage]], None] = report
) -> Iterator[Records]:
    """Yield chunks of verified, undecoded records, up to the limit. Their buffers are never reused."""
    pipeline = Pipeline(
        lambda records: [Result(records, len(records))],
        dataclasses.replace(options, threads=1),
        select=iter,
        on_damage=on_damage,
    )
    return take_first(pipeline.run(list(map(FileRange, files))), options.limit)
