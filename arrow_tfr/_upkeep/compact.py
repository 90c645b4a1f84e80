"""Compacting small files, restoring a version, and recovering a dataset that has lost files."""

import dataclasses
import functools
import itertools
import posixpath
from collections.abc import Iterable, Iterator, Sequence

from .._dataset.log import Log
from .._dataset.operations import Operation, ReplaceFiles, Restore
from .._dataset.snapshot import DataFile, Snapshot
from .._dataset.versions import Version, snapshot_at
from .._io.entry import FileEntry
from .._progress import Advance
from .._scan.files import choose_files
from .._scan.keys import check_key_columns
from .._scan.options import ReadOptions
from .._write.result import WriteResult
from .._write.rewrite import Rewrite, RewriteTask, entry_of, folder_of
from .sorting import write_sorted


def _merge_key(entry: FileEntry) -> tuple[str | None, bool]:
    """Return what two files must have in common to be merged: their compression and their exactness."""
    return entry.compression, entry.exact


def _groups(files: Sequence[DataFile], max_bytes: int) -> Iterator[list[DataFile]]:
    """Yield the groups of files to join, each of at most `max_bytes` uncompressed unless it is one file.

    A group has consecutive files of one partition, so the rows keep their order. They have one compression,
    and their doubles are all exact or all rounded.
    """
    open_groups: dict[str, tuple[list[DataFile], int]] = {}
    for file in files:
        entry = entry_of(file)
        folder, size = posixpath.dirname(entry.path), entry.inflated or entry.bytes
        group, total = open_groups.get(folder, ([], 0))
        if group and (total + size > max_bytes or _merge_key(entry_of(group[0])) != _merge_key(entry)):
            yield group
            group, total = [], 0
        # No separate check is needed: reading the file checks it against its manifest entry.
        group.append(dataclasses.replace(file, checked=True))
        open_groups[folder] = group, total + size
    yield from (group for group, _ in open_groups.values())


def _partitions(files: Sequence[DataFile]) -> list[list[DataFile]]:
    """Group the files by their partition folder."""
    groups: dict[str, list[DataFile]] = {}
    for file in files:
        groups.setdefault(folder_of(file), []).append(dataclasses.replace(file, checked=True))
    return list(groups.values())


def compact(
    rewrite: Rewrite,
    max_bytes: int,
    sort_by: Sequence[str],
    options: ReadOptions,
    dry_run: bool,
    advance: Advance,
) -> WriteResult:
    """Join each partition's small files into files of at most `max_bytes`, measured uncompressed.

    With `sort_by`, all of a partition's files are written again, in the order of those columns.
    """
    check_key_columns(rewrite.state.description.schema, sort_by, "sort_by")
    rewrite.check_whole()
    files = choose_files(Snapshot(rewrite.files), options).files
    groups = (
        _partitions(files) if sort_by else [group for group in _groups(files, max_bytes) if len(group) > 1]
    )
    groups = [group for group in groups if any(file.count for file in group)]
    replaced = [entry_of(file) for group in groups for file in group]
    if dry_run or not groups:
        return rewrite.unchanged(
            sum(entry.rows for entry in replaced), sum(entry.bytes for entry in replaced)
        )

    def prepare() -> Operation:
        if sort_by:
            work = functools.partial(write_sorted, sort_by=sort_by, max_bytes=max_bytes)
            entries: Iterable[FileEntry] = itertools.chain.from_iterable(rewrite.map(work, groups, at_most=1))
        else:
            entries = rewrite.map(RewriteTask.join_files, groups)
        removed = [entry.path for entry in replaced]
        return ReplaceFiles(
            name="compact", files=_with_progress(entries, advance), removed=removed, at_end=bool(sort_by)
        )

    return rewrite.run(prepare)


def _with_progress(entries: Iterable[FileEntry], advance: Advance) -> list[FileEntry]:
    """Collect the entries in a list, and report each one's rows to `advance` as it arrives."""
    done = []
    for entry in entries:
        done.append(entry)
        advance(entry.rows)
    return done


def restore(rewrite: Rewrite, version: Version, dry_run: bool, advance: Advance) -> WriteResult:
    """Commit a new version with the content of an older one. Files that were replaced are copied back."""
    snapshot = snapshot_at(rewrite.store, rewrite.root, version)
    rows, size = (sum(getattr(file.entry, name) for file in snapshot.files) for name in ("rows", "bytes"))
    if dry_run:
        return rewrite.unchanged(rows, size)
    current = rewrite.state.entries
    kept = [entry for entry in map(entry_of, snapshot.files) if entry.path in current]
    gone = [file for file in snapshot.files if entry_of(file).path not in current]

    def prepare() -> Operation:
        files = _with_progress(rewrite.map(RewriteTask.copy_file, gone), advance)
        keys = Log(rewrite.store, rewrite.root).state_at(snapshot.version or 0).keys
        return Restore(
            name="restore", files=files, kept=kept, description=snapshot.descriptions[0], keys=keys
        )

    return dataclasses.replace(rewrite.run(prepare, snapshot.version), num_rows=rows, num_bytes=size)


def recover(rewrite: Rewrite, dry_run: bool) -> tuple[WriteResult, list[FileEntry]]:
    """Commit a version without the files that are missing. Return the result and those files' entries."""
    present = {entry_of(file).path for file in rewrite.files}
    lost = [entry for name, entry in rewrite.state.entries.items() if name not in present]
    if dry_run or not lost:
        return rewrite.unchanged(), lost
    return rewrite.run(lambda: ReplaceFiles(name="recover", removed=[entry.path for entry in lost])), lost
