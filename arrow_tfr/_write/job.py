"""The write job: `begin` on the client, `write` in any task, and then `commit` or `abort`."""

import concurrent.futures
import contextlib
import dataclasses
import os
import posixpath
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from arrow_tfr_errors import ConflictError, DestinationExistsError, OptionError, TFRecordError
from arrow_tfr_registry.schema import Schema
from arrow_tfr_storage.filesystem import locate
from arrow_tfr_storage.threads import ordered_map

from .._codec.metadata import category_arrays, with_room_for
from .._dataset.embedded import header_for
from .._dataset.manifest import Description
from .._dataset.names import ShardSet
from .._dataset.operations import AlreadyCommittedError
from .._io import compression
from .._io.entry import FileEntry
from .._io.writer import Block, CompressionSettings
from .._progress import Advance, ignore, reported
from .._scan.watching import watching_reads
from .._warnings import warn_all
from . import receipts as merging
from .destination import Destination, Staged, result_of
from .options import IGNORE, INFER, WriteOptions
from .payload import Content, Payload
from .receipts import Receipt
from .result import WriteResult
from .tables import TablePayload
from .to_dataset import DatasetDestination
from .to_file import FileDestination, StreamDestination
from .to_shards import ShardDestination


def _destination(
    place: Any, options: WriteOptions, is_table: bool, in_tasks: bool
) -> tuple[Destination, list[str]]:
    """Return the destination for a path or an open file, and the names whose suffixes imply a compression."""
    if isinstance(place, Destination):
        place.options = options
        return place, []
    if hasattr(place, "write") and not in_tasks:
        return StreamDestination(place, options), []
    if not isinstance(place, str | os.PathLike) or not os.fspath(place):
        raise OptionError(f"{place!r} is not a path. To get records without a file, use encode().")
    store, path = locate(place, options.storage_options)
    info, name = store.info(path), posixpath.basename(path)
    is_folder = os.fspath(place).endswith(("/", os.sep)) or (info is not None and info.is_folder)
    if not (is_folder or info) and (shards := ShardSet.from_spec(path)):
        return ShardDestination(store, shards, options), [shards.suffix, posixpath.basename(shards.stem)]
    if not (is_folder or in_tasks or options.needs_folder):
        return FileDestination(store, path, options, exists=info is not None), [name]
    if info and not info.is_folder:
        raise DestinationExistsError(
            "this is a file, and the write makes a folder. Remove it first.", path=store.url(path)
        )
    return DatasetDestination(store, path, options, is_table=is_table, in_tasks=in_tasks), [name]


class WriteJob:
    """One write to one destination, in steps that an engine can spread over its tasks.

    A job that is made with `in_tasks=True` can be pickled, and any copy can run any step.

    An engine needs only `write` and `commit`. If it can run more tasks, it may first call `conform` for each
    receipt and `finish` for each of `steps`. Otherwise `commit` makes those calls, one after another.
    """

    def __init__(self, place: Any, options: WriteOptions, *, is_table: bool, in_tasks: bool = False) -> None:
        """Plan the write. This looks at the destination, and changes nothing."""
        self._destination, names = _destination(place, options, is_table, in_tasks)
        self._in_tasks = in_tasks
        options = self._destination.options
        options.spec.check_registered(None if self.is_ignored else options.spec.reference)
        if options.compression == INFER:
            options = dataclasses.replace(options, compression=compression.from_suffix(*names))
        if options.compression_level is not None and options.compression is None:
            raise OptionError(
                'compression_level needs compression="gzip" or "zlib", or a suffix such as .gz.'
            )
        self.options = self._destination.options = options

    @property
    def is_ignored(self) -> bool:
        """Whether the write is to be skipped, for its idempotency key or for the mode "ignore"."""
        return self._destination.has_key or (
            self._destination.options.mode == IGNORE and self._destination.holds_data
        )

    def skipped_result(self) -> WriteResult:
        """Return the result of a skipped write: the existing files, with no rows added."""
        committed = self._destination.existing_files()
        return WriteResult(committed.files, 0, 0, None, [], committed.pattern, committed.version)

    def check(self, schema: Schema | None) -> None:
        """Raise, before any task has run, if the commit would refuse this schema."""
        if schema is not None:
            self.options.spec.check_amended(schema)
            self._destination.check(
                Description(schema, self.options.spec.reference, partition_on=self.options.partitions)
            )

    def begin(self, *, commits_here: bool = True) -> None:
        """Start the write, on the client.

        `commits_here` says that this process will also commit. A vacuum may then treat the write as dead as
        soon as the process has ended.
        """
        self._destination.begin(commits_here)

    def _compression_settings(self) -> contextlib.AbstractContextManager[CompressionSettings]:
        return CompressionSettings.of(
            self.options.compression, self.options.compression_level, self.options.threads
        )

    def write(self, payload: Payload, task: int = 0, advance: Advance = ignore) -> Receipt:
        """Write one task's payload, and return its receipt.

        Only the receipts that are passed to `commit` count, so it is safe to run a task twice.
        """
        with self._compression_settings() as packing:
            if (
                isinstance(payload, TablePayload)
                and payload.rows
                and not self._in_tasks
                and (bounds := self._destination.divide(payload.rows))
            ):
                entries = self._write_files(payload, bounds, packing, advance)
            else:
                entries = self._destination.write(reported(payload.blocks(), advance), task, packing)
            return Receipt(task, entries, payload.content())

    def _write_files(
        self, payload: TablePayload, bounds: Sequence[int], packing: CompressionSettings, advance: Advance
    ) -> list[FileEntry]:
        """Write the files that begin at these rows of a table, each on a thread of its own."""
        count, threads, stopped = len(bounds) - 1, self.options.threads, threading.Event()
        at_once = min(count, self._destination.files_at_once)

        def blocks(number: int) -> Iterator[Block]:
            for block in payload.blocks_between(bounds[number], bounds[number + 1], -(-threads // at_once)):
                if stopped.is_set():
                    raise concurrent.futures.CancelledError
                yield block

        try:
            write = self._destination.write_file
            return list(
                ordered_map(
                    lambda n: write(reported(blocks(n), advance), n, packing),
                    range(count),
                    at_once,
                    waits=True,
                )
            )
        finally:
            stopped.set()

    def conform(self, receipt: Receipt, schema: Schema | None) -> Receipt:
        """Return a receipt whose records fit `schema`, the common schema of all the tasks.

        The task's files are written again if that schema would encode their records differently.
        """
        files = list(map(self._destination.written_file, receipt.entries)) if self._in_tasks else []
        payload = merging.rewritten(receipt, files, schema, self.options)
        return receipt if payload is None else self.write(payload, receipt.task)

    @property
    def steps(self) -> int:
        """The number of `finish` calls that the destination needs before the commit."""
        return self._destination.steps()

    def staged(self, receipts: Sequence[Receipt]) -> Staged:
        """Return what `finish` needs to know of all the conformed receipts."""
        receipts = sorted(receipts, key=lambda receipt: receipt.task)
        content, headers = merging.total(receipts, self.options.spec), [r.content.header for r in receipts]
        header = header_for(
            content.schema,
            content.metadata,
            is_exact=any(header.is_exact for header in headers),
            embeds=self.options.embed_schema,
            always=any(header.schema for header in headers),
        )
        return merging.entries_of(receipts), content.schema, header

    def finish(self, staged: Staged, step: int) -> FileEntry:
        """Make the final file number `step`."""
        with self._compression_settings() as packing:
            return self._destination.finish(staged, step, packing)

    def commit(self, receipts: Sequence[Receipt], finished: Sequence[FileEntry] | None = None) -> WriteResult:
        """Commit the tasks' files, and return the result. The job is aborted if this fails.

        `finished` has the results of `finish`, if the engine has made those calls itself.
        """
        with self.aborted_on_error():
            receipts = sorted(receipts, key=lambda receipt: receipt.task)
            if len(receipts) > 1:
                schema = merging.common_schema(receipts)
                receipts = [self.conform(receipt, schema) for receipt in receipts]
            entries = merging.entries_of(receipts)
            if self.steps:
                staged = self.staged(receipts)
                entries = list(finished or (self.finish(staged, step) for step in range(self.steps)))
            description, warnings = self._describe(merging.total(receipts, self.options.spec))
            try:
                committed = self._destination.commit(entries, description)
            except ConflictError as error:
                if self.options.mode != IGNORE and not isinstance(error, AlreadyCommittedError):
                    raise
                self.abort(error)
                return self.skipped_result()
        return result_of(committed, committed.added or entries, warnings)

    def abort(self, error: BaseException | None = None) -> None:
        """Remove the write's files, unless they may still be committed.

        This never raises, so that it cannot hide the error that caused the abort.
        """
        with contextlib.suppress(Exception):
            self._destination.abort(error)

    @contextlib.contextmanager
    def aborted_on_error(self) -> Iterator[None]:
        """Abort the job if the block raises. An error of ours that has no path gets the destination's URL."""
        try:
            yield
        except BaseException as error:
            if isinstance(error, TFRecordError) and error.path is None:
                error.path = self._destination.url
            self.abort(error)
            raise

    def run(self, make_payload: Callable[[WriteOptions], Payload], advance: Advance = ignore) -> WriteResult:
        """Run the whole job in this process. `advance` is told of the rows that have been encoded."""
        if self.is_ignored:
            return self.skipped_result()
        with self.aborted_on_error(), watching_reads() as reads:
            payload = make_payload(self.options)
            self.check(payload.schema)
            self.begin()
            receipt = self.write(payload, advance=advance)
            self._destination.depends_on(reads.origins)
            if reads.lost_unknown_fields and isinstance(payload, TablePayload):
                payload.refuse_lossy_messages()
        return self.commit([receipt])

    def _describe(self, content: Content) -> tuple[Description, list[str]]:
        """Return the description for the manifest, and the text of the write's warnings.

        The warnings are also raised here, before anything is committed.
        """
        spec = self.options.spec
        if content.keys is not None:
            content.keys.review(spec, content.diagnostics, is_stored=content.schema is not None)
        warnings = content.diagnostics.warnings()
        warn_all(warnings)
        if content.schema is None:
            return Description(partition_on=self.options.partitions), list(map(str, warnings))
        self.check(content.schema)
        schema = with_room_for(content.schema, content.metadata)
        category_arrays(content.metadata, schema)  # Raises if the categories could not be read back.
        reference = spec.reference if schema == spec.schema or spec.rules_from or spec.inherited else None
        description = Description(
            schema, reference, content.metadata, self.options.partitions, content.other_keys
        )
        return description, list(map(str, warnings))
