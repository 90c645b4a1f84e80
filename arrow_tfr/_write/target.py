"""Where a write goes: one file, a shard set or a dataset folder, and what that already holds."""

import contextlib
import dataclasses
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fsspec import AbstractFileSystem

from arrow_tfr_registry.errors import OptionError, TFRecordError
from arrow_tfr_registry.filesystem import locate, url_of
from arrow_tfr_registry.schema import Schema

from .._options import INFER, Path, WriteOptions
from .._parallel import thread_pool
from .._warnings import warn_all
from ..convert.notes import with_room_for
from ..storage import compression
from ..storage.dataset import ERROR, IGNORE, DatasetWrite
from ..storage.manifest import Description, Entry, Manifest
from ..storage.names import ShardSet, escape_glob, pattern_for
from ..storage.parts import PartWriter
from ..storage.shards import ShardWrite
from ..storage.single import check_replaceable, write_single
from ..storage.sink import FileWriter, Packing, write_file
from ..storage.sources import info_of, list_source
from .append import combine, inherit
from .content import Content, Payload
from .result import WriteResult


@contextlib.contextmanager
def packing_for(options: WriteOptions) -> Iterator[Packing]:
    with thread_pool(options.threads) as pool:
        yield Packing(options.compression, options.level, pool, options.threads)


def describe(content: Content, options: WriteOptions) -> tuple[Description, list[str]]:
    """The manifest's view of the data. Its warnings are raised here, before anything is committed."""
    if content.keys is not None:
        content.keys.review(options.wishes, content.findings, is_stored=content.schema is not None)
    warnings = content.findings.warnings()
    warn_all(warnings)
    schema = None if content.schema is None else with_room_for(content.schema, content.notes)
    reference = options.wishes.reference if schema == options.wishes.schema else None
    notes = {} if schema is None else content.notes.to_json()
    return Description(schema, reference, notes, options.partition_on), list(map(str, warnings))


@dataclasses.dataclass
class Target:
    """A planned write. `options` have the compression, and what an append inherits, filled in."""

    fs: AbstractFileSystem
    path: str
    options: WriteOptions
    write: DatasetWrite | ShardWrite | None  # None for one file
    is_ignored: bool

    @classmethod
    def plan(
        cls, destination: Path, options: WriteOptions, *, is_table: bool, in_parts: bool = False
    ) -> "Target":
        if not isinstance(destination, str | os.PathLike) or not os.fspath(destination):
            raise OptionError(f"{destination!r} is not a path. To get records without a file, use encode().")
        fs, path = locate(destination, options.storage_options)
        info = info_of(fs, path)
        is_folder = os.fspath(destination).endswith("/") or (info is not None and info["type"] == "directory")
        shards = None if is_folder or info else ShardSet.from_spec(path)
        splits = options.partition_on or options.max_rows or options.max_bytes
        write: DatasetWrite | ShardWrite | None = None
        if shards:
            if splits:
                raise OptionError(
                    f"{shards} fixes the files, so partition_on and max_*_per_file need a folder instead."
                )
            write = ShardWrite.plan(fs, shards, options.mode or ERROR, options.manifest)
            exists = write.exists
        elif is_folder or splits or in_parts:
            write = DatasetWrite.plan(fs, path, options.mode or ERROR, options.manifest)
            exists = bool(write.held)
            if write.keeps_base and exists:
                options = inherit(write, options, is_table)
        elif exists := info is not None:
            check_replaceable(fs, path, options.mode)

        if options.compression == INFER:
            names = [shards.suffix, posixpath.basename(shards.stem)] if shards else [posixpath.basename(path)]
            options = dataclasses.replace(options, compression=compression.from_suffix(*names))
        if options.level is not None and options.compression is None:
            raise OptionError(
                'compression_level needs compression="gzip" or "zlib", or a suffix such as .gz.'
            )
        return cls(fs, path, options, write, exists and options.mode == IGNORE)

    def check_schema(self, schema: Schema | None) -> None:
        """Refuse early what the commit of an append would."""
        if (
            isinstance(self.write, DatasetWrite)
            and self.write.keeps_base
            and self.write.base
            and schema is not None
        ):
            combine(self.write.base.description, Description(schema, partition_on=self.options.partition_on))

    def part_writer(self) -> PartWriter:
        if isinstance(self.write, DatasetWrite):
            return self.write.part_writer(self.options.max_rows, self.options.max_bytes)
        assert self.write is not None
        return self.write.part_writer()

    def begin(self) -> None:
        if isinstance(self.write, DatasetWrite):
            self.write.begin()

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, TFRecordError) and error.path is None:
                error.path = url_of(self.fs, self.path)
            if self.write:
                self.write.abort(error)
            raise

    def commit(self, entries: list[Entry], content: Content) -> WriteResult:
        description, warnings = describe(content, self.options)
        if isinstance(self.write, ShardWrite):
            return self._result(self.write.commit(entries, description), entries, warnings)
        assert self.write is not None
        if not entries and not self.options.partition_on and not (self.write.keeps_base and self.write.base):
            entries = [self._empty_part()]  # so that a glob finds something, and tells no rows from no data
        manifest = self.write.commit(entries, description, combine)
        warn_all(self.write.warnings)
        return self._result(manifest, entries, warnings + self.write.warnings)

    def _empty_part(self) -> Entry:
        name = self.part_writer().name(0, 0, self.options.compression)
        with packing_for(self.options) as packing:
            draft, entry = write_file(self.fs, f"{self.path}/{name}", name, [], packing)
        draft.publish()
        return entry

    def run(self, make_payload: Callable[[WriteOptions], Payload]) -> WriteResult:
        """The whole write, in this process."""
        if self.is_ignored:
            return self.ignored()
        with self.undone_on_error(), packing_for(self.options) as packing:
            payload = make_payload(self.options)
            self.check_schema(payload.schema)
            if self.write is None:
                return self._single(payload, packing)
            self.begin()
            if isinstance(self.write, DatasetWrite):
                entries = self.part_writer().write(payload.blocks(), 0, packing)
            elif payload.rows is not None:
                entries = self.write.write_all(payload.blocks(), payload.rows, packing)
            else:
                staged = self.part_writer().write(
                    payload.blocks(), 0, dataclasses.replace(packing, compression=None)
                )
                rows = sum(entry.rows for entry in staged)
                entries = self.write.write_all(self.write.staged_rows(staged, 0, rows), rows, packing)
            return self.commit(entries, payload.content())

    def _single(self, payload: Payload, packing: Packing) -> WriteResult:
        warnings: list[str] = []

        def description() -> Description:
            described, warnings[:] = describe(payload.content(), self.options)
            return described

        manifest = write_single(
            self.fs, self.path, payload.blocks(), packing, description, self.options.manifest
        )
        return self._result(manifest, manifest.entries, warnings)

    def ignored(self) -> WriteResult:
        if isinstance(self.write, DatasetWrite):
            return WriteResult(self._urls(self.write.held), 0, 0, None, [], self._pattern(self.write.held))
        listing = list_source(url_of(self.fs, self.path), self.options.storage_options, allow_missing=True)
        return WriteResult([file.url for file in listing.files], 0, 0, None, [], self._pattern([]))

    def _result(self, manifest: Manifest, added: Sequence[Entry], warnings: list[str]) -> WriteResult:
        paths = list(manifest.by_path)
        rows, size = sum(entry.rows for entry in added), sum(entry.bytes for entry in added)
        return WriteResult(
            self._urls(paths), rows, size, manifest.description.schema, warnings, self._pattern(paths)
        )

    def _urls(self, paths: list[str]) -> list[str]:
        root = self.path if isinstance(self.write, DatasetWrite) else posixpath.dirname(self.path)
        return [url_of(self.fs, posixpath.join(root, path)) for path in paths]

    def _pattern(self, paths: list[str]) -> str:
        if isinstance(self.write, ShardWrite):
            shards = self.write.shards
            pattern = f"{escape_glob(shards.stem)}-?????-of-{shards.total:05d}{escape_glob(shards.suffix)}"
        else:
            pattern = escape_glob(self.path) + (f"/{pattern_for(paths) or 'part-*'}" if self.write else "")
        return url_of(self.fs, pattern)


def write_to_open_file(
    file: Any, options: WriteOptions, make_payload: Callable[[WriteOptions], Payload]
) -> WriteResult:
    """With no manifest, and not atomically."""
    if options.partition_on or options.max_rows or options.max_bytes or options.mode:
        raise OptionError("mode, partition_on and max_*_per_file need a path, not an open file.")
    if options.compression == INFER:
        options = dataclasses.replace(options, compression=None)
    payload = make_payload(options)
    with packing_for(options) as packing:
        writer = FileWriter(file, packing)
        for block in payload.blocks():
            writer.write(block)
        entry = writer.finish("")
    description, warnings = describe(payload.content(), options)
    return WriteResult([], entry.rows, entry.bytes, description.schema, warnings, "")


def write(
    destination: Any,
    options: WriteOptions,
    make_payload: Callable[[WriteOptions], Payload],
    *,
    is_table: bool,
) -> WriteResult:
    if hasattr(destination, "write"):
        return write_to_open_file(destination, options, make_payload)
    return Target.plan(destination, options, is_table=is_table).run(make_payload)
