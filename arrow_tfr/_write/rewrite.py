"""Shared code of the operations that replace a dataset's files: running tasks, and copying records."""

import contextlib
import dataclasses
import functools
import operator
import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from arrow_tfr_errors import MissingFileError, TFRecordError
from arrow_tfr_storage.filesystem import FileStore, join
from arrow_tfr_storage.threads import ordered_map

from .._codec.survey import Surveyor
from .._dataset.embedded import header_for
from .._dataset.folders import folder_contents, recovery
from .._dataset.manifest import Description
from .._dataset.markers import PendingWrite
from .._dataset.names import companion_names
from .._dataset.operations import Operation, conflict_error
from .._dataset.snapshot import DataFile
from .._dataset.versions import log_of
from .._io.embedding import without_headers
from .._io.entry import FileEntry
from .._io.frames import FrameOptions
from .._io.ranges import FileRange
from .._io.writer import Block, CompressionSettings
from .._scan.conversion import Conversion
from .._scan.matching import Matcher
from .._scan.options import ReadOptions
from .._scan.partitions import folders_are_exact, records_match_folders
from .._scan.pipeline import Pipeline, Result
from .destination import result_of
from .options import WriteOptions
from .parts import part_name
from .result import WriteResult
from .transaction import Transaction

T = TypeVar("T")
R = TypeVar("R")
# No limit on a record's size. This is for the dataset's own files, which were checked against their entries.
ANY_SIZE = FrameOptions(2**62)


def entry_of(file: DataFile) -> FileEntry:
    """Return the manifest entry of a file that is known to have one."""
    assert file.entry
    return file.entry


def folder_of(file: DataFile) -> str:
    """Return a file's Hive folder within its dataset, which is empty or ends in a slash."""
    return posixpath.join(posixpath.dirname(entry_of(file).path), "")


def block_maker(files: Sequence[DataFile]) -> Callable[[Any, Any, Any], Block]:
    """Return a function that makes a block for a copy of these files, from a buffer, starts and ends."""
    description, folder = files[0].description or Description(), folder_of(files[0])
    header = header_for(
        description.schema, description.metadata, is_exact=all(file.is_exact for file in files)
    )
    surveyor = Surveyor(description.schema)
    return lambda data, starts, ends: surveyor.surveyed(Block.of_payloads(data, starts, ends, folder, header))


class FilteredFile(NamedTuple):
    """A file that held matching rows."""

    file: DataFile  # with only the rows that do not match selected
    replacement: FileEntry | None  # the new file with those rows; None if none remain, or in a dry run


@dataclasses.dataclass(frozen=True)
class RewriteTask:
    """One task of a rewrite, which writes new files in its transaction."""

    transaction: Transaction
    number: int
    threads: int

    def write_copies(
        self, blocks: Iterable[Block], files: Sequence[DataFile], max_bytes: int | None = None
    ) -> list[FileEntry]:
        """Write blocks that hold the selected rows of these files, and return the new entries.

        The new files take the position of the first old one in the dataset's order.
        """
        first = entry_of(files[0])
        with CompressionSettings.of(first.compression, None, self.threads) as packing:
            options = WriteOptions(file_mode=strictest_mode(files), max_bytes_per_file=max_bytes)
            entries = self.transaction.write(blocks, self.number, packing, options)
        if sum(entry.rows for entry in entries) != sum(file.count or 0 for file in files):
            raise TFRecordError(
                "the files here do not hold the rows that their manifest says. `arrow-tfr verify` tells "
                "more.",
                path=join(self.transaction.url, folder_of(files[0])),
            )
        matches_folders = _matches_folders_value(files)
        return [entry.replace(place=first.place, matches_folders=matches_folders) for entry in entries]

    def join_files(self, files: Sequence[DataFile]) -> FileEntry:
        """Copy the files' selected records, byte for byte, into one new file, and return its entry."""
        block_of = block_maker(files)
        pipeline = Pipeline(
            lambda records: [Result(block := block_of(*without_headers(records)), len(records), block.size)],
            ReadOptions(frame_options=ANY_SIZE, threads=self.threads),
        )
        return self.write_copies(pipeline.run(list(map(FileRange, files))), files)[0]

    def without_matches(
        self, files: Sequence[DataFile], conversion: Conversion, dry_run: bool = False
    ) -> list["FilteredFile"]:
        """Search the files, and copy each one that holds a row which passes a filter without those rows."""
        matcher = Matcher(conversion, ReadOptions(frame_options=ANY_SIZE, threads=self.threads))
        found = (left for file in files if (left := matcher.passing(file, is_inverted=True)).chosen)
        return [
            FilteredFile(left, self.join_files([left]) if left.count and not dry_run else None)
            for left in found
        ]

    def copy_file(self, file: DataFile) -> FileEntry:
        """Copy a file and its companions under a new name, and return the new entry.

        The old name is not reused, because a delayed move by an earlier write could still take that file
        away.
        """
        entry, store, root = entry_of(file), self.transaction.store, self.transaction.root
        name = part_name(
            self.transaction.prefix(0), self.number, self.transaction.write_id, entry.compression
        )
        name = posixpath.join(posixpath.dirname(entry.path), name)
        try:
            store.copy(file.path, join(root, name))
        except FileNotFoundError:
            if not (moved := file.moved()):
                raise file.gone() from None
            store.copy(moved.path, join(root, name))
        for old, new in zip(companion_names(entry.path), companion_names(name)):
            if content := store.read_if_there(join(root, old)):
                store.put(join(root, new), content)
        return entry.replace(path=name, written=0, matches_folders=_matches_folders_value([file]))


def strictest_mode(files: Sequence[DataFile]) -> int | None:
    """Return the permissions that these local files share, which a new file of their rows gets too."""
    with contextlib.suppress(FileNotFoundError):  # The read reports it.
        if all(file.is_local for file in files):
            return functools.reduce(
                operator.and_, (stat.S_IMODE(os.stat(file.path).st_mode) for file in files)
            )
    return None


def _matches_folders_value(sources: Sequence[DataFile]) -> bool | None:
    """Return the `matches_folders` value for a part file that has these files' records.

    It is False if any of their records disagree with their Hive folders. Otherwise it is None, because part
    files are assumed to match.
    """
    for file in sources:
        verdict = folders_are_exact(file)
        if not (records_match_folders(file) if verdict is None else verdict):
            return False
    return None


def _run_task(work: Callable[[RewriteTask, T], R], transaction: Transaction, number: int, item: T) -> R:
    """Rewrite one item on one thread, as a Dask task."""
    return work(RewriteTask(transaction, number, threads=1), item)


class Rewrite:
    """A change to a dataset's files, based on its version at construction. Nothing changes until `run`."""

    def __init__(
        self,
        store: FileStore,
        root: str,
        threads: int,
        scheduler: Any = None,
        single_writer: bool = False,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        log_of(store, root)
        self._single_writer, self._metadata = single_writer, metadata
        contents = folder_contents(store, root, for_writing=True)
        assert contents.state
        self.store, self.root, self.threads, self._scheduler = store, root, threads, scheduler
        self.state, self.files = contents.state, contents.files
        self._transaction = Transaction(store, root, self.state.version, in_tasks=scheduler is not None)

    def check_whole(self) -> None:
        """Raise if any of the dataset's files is missing."""
        if len(self.files) < len(self.state.entries):
            command = recovery(self.store, self.root)
            message = f"files that its manifest lists are missing. Put them back, or run `{command}` first."
            raise MissingFileError(message, path=self._transaction.url)

    def map(self, work: Callable[[RewriteTask, T], R], items: Sequence[T], at_most: int = 8) -> Iterator[R]:
        """Run `work` on each item as a task, on `at_most` threads or on Dask. Results come in order."""
        if self._scheduler is None:
            at_once = min(len(items), self.store.can.requests_at_once, at_most) or 1
            tasks = (
                (RewriteTask(self._transaction, number, self.threads), item)
                for number, item in enumerate(items)
            )
            return ordered_map(lambda pair: work(*pair), tasks, at_once, waits=True)
        import dask

        as_argument = functools.partial(dask.delayed, traverse=False)
        run, shared = dask.delayed(_run_task, pure=False), (as_argument(work), as_argument(self._transaction))
        calls = [run(*shared, number, as_argument(item)) for number, item in enumerate(items)]
        return iter(dask.compute(*calls, scheduler=self._scheduler))

    def run(self, prepare: Callable[[], Operation | None], reads: int | None = None) -> WriteResult:
        """Call `prepare`, which writes the new files, and commit the operation that it returns, if any.

        `reads` is the version that `prepare` reads, if that is not the newest. A vacuum will keep that
        version.
        """
        transaction = self._transaction
        self.store.check_can_commit(self.root, self._single_writer)
        try:
            transaction.begin(PendingWrite.of_this_process(reads or self.state.version))
            try:
                operation = prepare()
            except MissingFileError:
                if log_of(self.store, self.root).newest > self.state.version:
                    raise conflict_error(transaction.url) from None
                raise
            if operation:
                committed = transaction.commit(dataclasses.replace(operation, metadata=self._metadata))
                return result_of(committed, operation.files)
        except BaseException as error:
            with contextlib.suppress(Exception):
                transaction.abort(error)
            raise
        with contextlib.suppress(Exception):
            transaction.abort(None)
        return self.unchanged()

    def unchanged(self, rows: int = 0, size: int = 0) -> WriteResult:
        """Return the result of a run that commits nothing, with the counts of what it would have done."""
        result = result_of(self._transaction.files_of(list(self.state.entries), self.state), [])
        return dataclasses.replace(result, num_rows=rows, num_bytes=size)
