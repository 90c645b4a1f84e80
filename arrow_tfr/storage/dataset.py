"""A write to a dataset folder, and its commit.

1. A marker names the write. While a folder has no commit, it keeps readers from the write's files.
2. Tasks write part files, whose names carry the write's id.
3. The next numbered manifest is created exclusively. That alone changes what the dataset holds.
4. Only then are files removed: those that it replaced, and those of its own that it does not list.
"""

import contextlib
import dataclasses
import functools
import os
import posixpath
import re
import secrets
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from arrow_tfr_registry.errors import (
    DestinationExistsError,
    MissingFileError,
    OptionError,
    TFRecordError,
    listing,
)
from arrow_tfr_registry.filesystem import UnknownOutcomeError, create_exclusive, is_local, url_of
from arrow_tfr_registry.nesting import plain_type
from arrow_tfr_registry.schema import Schema

from . import manifest
from .files import DataFile
from .frames import is_tfrecord
from .manifest import FOLDER, PENDING, Description, Entry, Index, Manifest
from .names import ShardSet, in_natural_order, is_passed_over, partition_values
from .parts import PartWriter
from .sink import put, remove
from .sources import distinct_sets, files_under, shard_sets

ERROR, OVERWRITE, APPEND, OVERWRITE_PARTITIONS, IGNORE = MODES = (
    *("error", "overwrite", "append", "overwrite_partitions", "ignore"),
)
Combine = Callable[[Description, Description], Description]  # what was stored, what is added


def refuse_existing(url: str, what: str, modes: str) -> DestinationExistsError:
    return DestinationExistsError(
        f"this {what} already holds data. Pass mode={modes}, or write elsewhere.", path=url
    )


def files_removed(url: str) -> TFRecordError:
    return TFRecordError(
        "this write's files were removed before its commit, as they are after a failure. Write again.",
        path=url,
    )


@dataclasses.dataclass
class DatasetWrite:
    """What the folder held when the write began. Only the process that commits needs it."""

    fs: AbstractFileSystem
    root: str
    mode: str
    with_manifest: bool
    write_id: str
    base_number: int
    base: Manifest | None  # For a foreign folder, the caller fills in the files that it adopts.
    held: list[str]  # relative paths
    is_new: bool  # The folder did not exist.
    warnings: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def plan(cls, fs: AbstractFileSystem, root: str, mode: str, with_manifest: bool) -> "DatasetWrite":
        """Look, and refuse what the mode forbids. Nothing is changed."""
        url = url_of(fs, root)
        infos = files_under(fs, root)
        if root in infos:
            raise DestinationExistsError(
                "this is a file, and the write makes a folder. Remove it first.", path=url
            )
        index = Index(fs, root)
        parent = root
        while "=" in posixpath.basename(parent) and not index.newest:
            if Index(fs, parent := posixpath.dirname(parent)).newest:
                raise DestinationExistsError(
                    f"this is a partition of the dataset {url_of(fs, parent)}. Write to that, with "
                    'mode="append" or "overwrite_partitions".',
                    path=url,
                )
        if index.commit:
            held = [entry.path for entry in index.commit.entries if f"{root}/{entry.path}" in infos]
            if not with_manifest:
                raise OptionError(
                    "this dataset has manifests, so manifest=False would hide the new files.", path=url
                )
        else:
            held = [
                path[len(root) + 1 :]
                for path in in_natural_order(infos)
                if not is_passed_over(path[len(root) + 1 :])
                and not index.is_pending(path)
                and is_tfrecord(DataFile(fs, path, infos[path]["size"]))
            ]
        write = cls(
            fs,
            root,
            mode,
            with_manifest,
            secrets.token_hex(6),
            index.newest,
            index.commit,
            held,
            not fs.exists(root),
        )
        if held and mode == ERROR:
            raise refuse_existing(url, "folder", '"overwrite", "append", "overwrite_partitions" or "ignore"')
        if mode != IGNORE and not index.commit:
            write._check_one_dataset(infos)
        if write.keeps_base and index.commit and 0 < len(held) < len(index.commit.entries):
            raise MissingFileError(
                "files that its manifest lists are missing. Restore them, or overwrite.", path=url
            )
        if not held:
            write.base = None
        return write

    def _check_one_dataset(self, paths: Iterable[str]) -> None:
        """Only what is plainly one dataset may be adopted or replaced."""
        others = {folder for path in self.held for folder in path.split("/")[:-1] if "=" not in folder}
        nested = (
            re.fullmatch(rf"(.+)/{FOLDER}/(commit|{PENDING})\..*", path[len(self.root) + 1 :])
            for path in paths
        )
        others |= {match[1] for match in nested if match}
        if is_local(self.fs):  # What lies behind a link belongs elsewhere.
            folders = {posixpath.dirname(path) for path in self.held}
            real = os.path.realpath(self.root)
            others |= {
                name for name in folders if name and os.path.realpath(f"{real}/{name}") != f"{real}/{name}"
            }
        sets = shard_sets([f"/{path}" for path in self.held])
        loose = [path for path in self.held if not ShardSet.containing(path)]
        groups = [str(shards)[1:] for shards in distinct_sets(sets)] + loose[:1]
        if others or len(groups) > 1:
            found = listing(sorted(others) or groups)
            raise DestinationExistsError(
                f"this folder holds more than one dataset ({found}). Write to one of them, or elsewhere.",
                path=url_of(self.fs, self.root),
            )

    @property
    def keeps_base(self) -> bool:
        return self.mode in (APPEND, OVERWRITE_PARTITIONS)

    @property
    def marker(self) -> str | None:
        return posixpath.join(self.root, FOLDER, f"{PENDING}.{self.write_id}") if self.with_manifest else None

    def part_writer(self, max_rows: int | None, max_bytes: int | None) -> PartWriter:
        return PartWriter(
            self.fs, self.root, self.write_id, self.base_number, self.marker, max_rows, max_bytes
        )

    def begin(self) -> None:
        if self.marker:
            put(self.fs, self.marker, b"A write to this dataset has begun and not ended.\n")

    def commit(self, entries: list[Entry], description: Description, combine: Combine) -> Manifest:
        """The dataset afterwards. Safe to run twice: a commit that bears this write's id is success."""
        base, number = self.base, self.base_number
        while True:
            index = Index(self.fs, self.root)
            if landed := self._landed(index, number):
                self._tidy(landed)
                return landed
            if index.newest > number:
                self._check_may_follow(index, entries, description.schema)
                base, number = index.commit, index.newest
            proposed = self._proposal(base, entries, description, combine)
            is_given_up = self.with_manifest and self.write_id not in index.pending
            if is_given_up or {entry.path for entry in entries} - set(self._own_files()):
                raise files_removed(url_of(self.fs, self.root))
            if not self.with_manifest or create_exclusive(
                self.fs, index.commit_path(number + 1), proposed.to_bytes()
            ):
                self._tidy(proposed)
                return proposed

    def _landed(self, index: Index, after: int) -> Manifest | None:
        later = (
            manifest.load(self.fs, index.commit_path(number)) for number in range(after + 1, index.newest + 1)
        )
        return next((commit for commit in later if commit.write_id == self.write_id), None)

    def _check_may_follow(self, index: Index, entries: list[Entry], schema: Schema | None) -> None:
        """Another write has committed first. Only one that keeps that write's rows may go on."""
        newer = index.commit.by_path.keys() - set(self.held) if index.commit else set()
        apart = self.mode == OVERWRITE_PARTITIONS and not _in_partitions(list(newer), entries, schema)
        if self.with_manifest and (self.mode == APPEND or apart):
            return
        raise DestinationExistsError(
            "another write committed to this dataset while this one ran, so this one was not committed. "
            "Look at what is there now, and run it again if it should still apply.",
            path=url_of(self.fs, self.root),
        )

    def _proposal(
        self, base: Manifest | None, entries: list[Entry], description: Description, combine: Combine
    ) -> Manifest:
        if base is None or not self.keeps_base:
            return Manifest(description, tuple(entries), self.write_id)
        replaced = (
            _in_partitions(list(base.by_path), entries, description.schema)
            if self.mode == OVERWRITE_PARTITIONS
            else set()
        )
        kept = [entry for entry in base.entries if entry.path not in replaced]
        return Manifest(combine(base.description, description), (*kept, *entries), self.write_id)

    def _own_files(self) -> list[str]:
        return [
            path[len(self.root) + 1 :]
            for path in files_under(self.fs, self.root)
            if self.write_id in path and FOLDER not in path.split("/")[-2:]
        ]

    def _tidy(self, landed: Manifest) -> None:
        """The write has succeeded, so a failure here must not look like one that calls for a retry."""
        replaced = [] if self.mode == APPEND else self.held
        try:
            self._remove([path for path in (*replaced, *self._own_files()) if path not in landed.by_path])
            remove(self.fs, filter(None, [self.marker]))
        except OSError as error:
            self.warnings.append(
                f"{url_of(self.fs, self.root)}: committed, but old files remain to be removed: {error}"
            )

    def abort(self, error: BaseException) -> None:
        """Remove this write's files if it surely failed. When unsure, delete nothing."""
        with contextlib.suppress(OSError, TFRecordError):
            if isinstance(error, UnknownOutcomeError) or self._landed(
                Index(self.fs, self.root), self.base_number
            ):
                return
            # With no manifest, the new files are all there is once any attempt has removed an old one.
            if self.with_manifest or files_under(self.fs, self.root).keys() >= {
                f"{self.root}/{path}" for path in self.held
            }:
                self._remove(self._own_files())
                remove(self.fs, filter(None, [self.marker]))  # A task that ends later removes its own files.
                self._remove(self._own_files())
            if is_local(self.fs) and not (self.base_number or self.held):
                for folder, _, _ in os.walk(self.root, topdown=False):
                    if (
                        "=" in folder[len(self.root) :]
                        or folder.endswith(FOLDER)
                        or (folder == self.root and self.is_new)
                    ):
                        os.rmdir(folder)

    def _remove(self, relative_paths: list[str]) -> None:
        remove(self.fs, (f"{self.root}/{path}" for path in relative_paths))
        for folder in {posixpath.dirname(path) for path in relative_paths} if is_local(self.fs) else ():
            with contextlib.suppress(OSError):  # Only an empty Hive folder goes.
                while folder:
                    os.rmdir(f"{self.root}/{folder}")
                    folder = posixpath.dirname(folder)


def _in_partitions(paths: list[str], entries: list[Entry], schema: Schema | None) -> set[str]:
    """Those of `paths` that lie in a partition of `entries`, however their folders spell its values."""

    @functools.cache
    def value(name: str, text: str | None) -> Any:
        with contextlib.suppress(pa.ArrowException):
            if schema is not None and name in schema:
                return pa.scalar(text, pa.string()).cast(plain_type(schema[name].type))
        return text

    def partition(path: str) -> tuple[Any, ...]:
        return tuple((name, value(name, text)) for name, text in partition_values(path).items())

    written = {partition(entry.path) for entry in entries}
    return {path for path in paths if partition(path) in written}
