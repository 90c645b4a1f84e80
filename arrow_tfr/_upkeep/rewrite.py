"""Shared code of the operations that replace a dataset's files: running tasks, and copying records."""

import contextlib
import dataclasses
import functools
import operator
import os
import posixpath
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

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
from .._io.frames import FrameOptions, Records
from .._io.ranges import FileRange
from .._io.writer import Block, CompressionSettings
from .._scan.options import ReadOptions
from .._scan.partitions import folders_are_exact, records_match_folders
from .._scan.pipeline import Pipeline, Result
from .._write.job import result_of
from .._write.options import WriteOptions
from .._write.parts import part_name
from .._write.result import WriteResult
from .._write.transaction import Transaction

T = TypeVar("T")
R = TypeVar("R")
# No limit on a record's size. This is for the dataset's own files, which were checked against their entries.
ANY_SIZE = FrameOptions(2**62)


def entry_of(file: DataFile) -> FileEntry:
    """Return the manifest entry of a file that is known to have one."""
    assert file.entry
    return file.entry


@dataclasses.dataclass(frozen=True)
class RewriteTask:
    """One task of a rewrite, which writes new files in its transaction."""

    transaction: Transaction
    number: int
    threads: int

    def join_files(self, files: Sequence[DataFile]) -> FileEntry:
        """Copy the files' selected records, byte for byte, into one new file, and return its entry.

        The new file takes the position of the first one in the dataset's order.
        """
        first = entry_of(files[0])
        folder = posixpath.join(posixpath.dirname(first.path), "")
        description = files[0].description or Description()
        header = header_for(description.schema, description.metadata, is_exact=first.exact)
        surveyor = Surveyor(description.schema)

        def blocks_of(records: Records) -> Iterator[Result[Block]]:
            if len(records):
                block = surveyor.surveyed(Block.of_payloads(*without_headers(records), folder, header))
                yield Result(block, len(records), block.size)

        pipeline = Pipeline(blocks_of, ReadOptions(frame_options=ANY_SIZE, threads=self.threads))
        with CompressionSettings.of(first.compression, None, self.threads) as packing:
            blocks = pipeline.run(list(map(FileRange, files)))
            entries = self.transaction.write(
                blocks, self.number, packing, WriteOptions(file_mode=strictest_mode(files))
            )
        if [entry.rows for entry in entries] != [sum(file.count or 0 for file in files)]:
            raise TFRecordError(
                "the files here do not hold the rows that their manifest says. `arrow-tfr verify` tells "
                "more.",
                path=join(self.transaction.url, folder),
            )
        return entries[0].replace(place=first.place, matches_folders=_matches_folders_value(files))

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
        return entry.replace(path=name, matches_folders=_matches_folders_value([file]))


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
    return work(RewriteTask(transaction, number, threads=1), item)


class Rewrite:
    """A change to a dataset's files, based on its version at construction. Nothing changes until `run`."""

    def __init__(
        self, store: FileStore, root: str, threads: int, scheduler: Any = None, single_writer: bool = False
    ) -> None:
        log_of(store, root)
        self._single_writer = single_writer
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

    def map(self, work: Callable[[RewriteTask, T], R], items: Sequence[T]) -> Iterator[R]:
        """Run `work` on each item as a task, on threads or on the Dask scheduler. Results come in order."""
        if self._scheduler is None:
            at_once = min(len(items), self.store.can.requests_at_once, 8) or 1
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
                return result_of(transaction.commit(operation), operation.files)
        except BaseException as error:
            with contextlib.suppress(Exception):
                transaction.abort(error)
            raise
        with contextlib.suppress(Exception):
            transaction.abort(None)
        return self.unchanged()

    def unchanged(self, rows: int = 0, size: int = 0) -> WriteResult:
        """Return the result of a run that commits nothing, with the counts of what it would have done."""
        result = result_of(self._transaction.outcome(list(self.state.entries), self.state), [])
        return dataclasses.replace(result, num_rows=rows, num_bytes=size)
