"""A write job that replaces some of a dataset's files with others, and what its tasks share."""

import dataclasses
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from arrow_tfr_registry.errors import MissingFileError, TFRecordError
from arrow_tfr_registry.filesystem import FileStore, join
from arrow_tfr_registry.parallel import ordered_map

from .._codec.diagnostics import Diagnostics
from .._codec.encoder import frame_payloads
from .._dataset.commits import Change
from .._dataset.folders import folder_contents, recovery
from .._dataset.log import State
from .._dataset.manifest import Description, Manifest
from .._dataset.names import index_name
from .._dataset.snapshot import DataFile
from .._dataset.versions import log_of
from .._io.entry import Entry
from .._io.frames import ReadRules, Records
from .._io.ranges import Piece
from .._io.writer import Block, Packing
from .._scan.options import ReadOptions
from .._scan.pipeline import Pipeline, Result
from .._write.destination import overtaken
from .._write.job import WriteJob
from .._write.options import OVERWRITE, WriteOptions
from .._write.parts import part_name
from .._write.payload import Content
from .._write.receipts import Receipt
from .._write.result import WriteResult
from .._write.to_dataset import DatasetDestination

T = TypeVar("T")
R = TypeVar("R")
ANY_SIZE = ReadRules(2**62)


class Replacement(DatasetDestination):
    """Its commit makes `change`, if what others have committed meanwhile leaves that right."""

    change: Change
    is_alone: bool  # Nothing at all may have been committed.

    def copied(self, files: Sequence[DataFile], task: int, threads: int) -> Entry:
        """Their records, byte for byte, as one new file in the place of the first."""

        def block(records: Records) -> list[Result[Block]]:
            if not len(records):
                return []
            if records.positions.chosen is not None:
                return [
                    Result(
                        Block(*frame_payloads(records.data, records.starts, records.ends), folder),
                        len(records),
                    )
                ]
            bounds = records.frame_bounds()
            data = bytes(records.data[bounds[0] : bounds[-1]])
            return [Result(Block(data, bounds - bounds[0], folder), len(records), len(data))]

        first = entry_of(files[0])
        folder = posixpath.join(posixpath.dirname(first.path), "")
        blocks = Pipeline(block, ReadOptions(rules=ANY_SIZE, threads=threads)).run(list(map(Piece, files)))
        with Packing.of(first.compression, None, threads) as packing:
            entries = self.write(blocks, task, packing, None)
        if [entry.rows for entry in entries] != [sum(file.count or 0 for file in files)]:
            raise TFRecordError(
                "the files here do not hold the rows that their manifest says. `arrow-tfr verify` tells "
                "more.",
                path=self._store.url(join(self._root, folder)),
            )
        return entries[0]._replace(place=first.place)

    def renamed(self, file: DataFile, number: int) -> Entry:
        """A copy under a new name.

        A name that a commit has removed never returns, so no late move takes it.
        """
        entry, store = entry_of(file), self._store
        name = part_name(self._prefix(0), number, self._write_id, entry.compression)
        name = posixpath.join(posixpath.dirname(entry.path), name)
        try:
            store.copy(file.path, join(self._root, name))
        except FileNotFoundError:
            if not (moved := file.moved()):
                raise file.gone() from None
            store.copy(moved.path, join(self._root, name))
        if index := store.read_if_there(join(self._root, index_name(entry.path))):
            store.put(join(self._root, index_name(name)), index)
        return entry._replace(path=name)

    def _change(
        self,
        state: State | None,
        since: Sequence[Manifest],
        entries: Sequence[Entry],
        description: Description,
    ) -> Change:
        assert state
        change = self.change
        began_anew = any(commit.origin is None for commit in since)
        if (since and self.is_alone) or began_anew or not state.entries.keys() >= set(change.removed):
            raise overtaken(self.url)
        files = sorted([*change.files, *entries], key=lambda entry: entry.place)
        return dataclasses.replace(
            change, files=files, description=state.description if since else change.description
        )


def entry_of(file: DataFile) -> Entry:
    assert file.entry
    return file.entry


class Rewrite:
    """From the dataset as it is when this is made. Nothing is changed until `run`."""

    def __init__(self, store: FileStore, root: str, threads: int, scheduler: Any = None) -> None:
        log_of(store, root)
        contents = folder_contents(store, root, for_writing=True)
        assert contents.state
        self.store, self.root, self.threads, self._scheduler = store, root, threads, scheduler
        self.state, self.files = contents.state, contents.files
        options = WriteOptions(compression=None, mode=OVERWRITE, threads=threads)
        in_tasks = scheduler is not None
        self._destination = Replacement(
            store, root, options, is_table=False, in_tasks=in_tasks, contents=contents
        )
        self._destination._stored = self.state.description
        self._job = WriteJob(self._destination, options, is_table=False, in_tasks=in_tasks)

    def check_whole(self) -> None:
        if len(self.files) < len(self.state.entries):
            command = recovery(self.store, self.root)
            message = f"files that its manifest lists are missing. Put them back, or run `{command}` first."
            raise MissingFileError(message, path=self.store.url(self.root))

    def each(self, work: Callable[[Replacement, T, int, int], R], items: Sequence[T]) -> Iterator[R]:
        """`work` gets the destination, an item, its number, and how many threads it may use."""
        if self._scheduler is None:
            at_once = (
                min(len(items), 1 if self.store.is_local else min(self.store.can.requests_at_once, 8)) or 1
            )
            pairs = enumerate(items)
            return ordered_map(
                lambda pair: work(self._destination, *pair[::-1], self.threads), pairs, at_once, waits=True
            )
        import dask

        shared, task = dask.delayed(self._destination, traverse=False), dask.delayed(work, pure=False)
        tasks = [
            task(shared, dask.delayed(item, traverse=False), number, 1) for number, item in enumerate(items)
        ]
        return iter(dask.compute(*tasks, scheduler=self._scheduler))

    def run(
        self, plan: Callable[[], tuple[Change, Sequence[Entry], bool] | None], reads: int | None = None
    ) -> WriteResult:
        """`plan` writes the new files.

        It gives the change without them, them, and whether it must be alone.
        """
        self._destination._reads = reads or self.state.version
        with self._job.aborted_on_error():
            self._job.begin()
            try:
                planned = plan()
            except MissingFileError:
                if log_of(self.store, self.root).newest > self.state.version:
                    raise overtaken(self.store.url(self.root)) from None
                raise
        if planned is None:
            self._job.abort()
            return self.unchanged()
        self._destination.change, entries, self._destination.is_alone = planned
        return self._job.commit([Receipt(0, list(entries), Content(None, Diagnostics()))])

    def unchanged(self, rows: int = 0, size: int = 0) -> WriteResult:
        outcome = self._destination.as_it_is()
        return WriteResult(
            outcome.files, rows, size, outcome.description.schema, [], outcome.pattern, outcome.version
        )
