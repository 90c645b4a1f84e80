"""Joining small files, going back to a version, and committing what is left of a dataset."""

import dataclasses
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence

from .._dataset.operations import Operation, ReplaceFiles, Restore
from .._dataset.snapshot import DataFile, Snapshot
from .._dataset.versions import Version, snapshot_at
from .._io.entry import FileEntry
from .._scan.files import choose_files
from .._scan.options import ReadOptions
from .._write.result import WriteResult
from .rewrite import Rewrite, RewriteTask, entry_of


def _groups(files: Sequence[DataFile], most: int) -> Iterator[list[DataFile]]:
    """Of neighbours within a partition, so that its rows keep their order."""
    open_: dict[str, tuple[list[DataFile], int]] = {}
    for file in files:
        entry = entry_of(file)
        folder, size = posixpath.dirname(entry.path), entry.inflated or entry.bytes
        group, total = open_.get(folder, ([], 0))
        if group and (total + size > most or entry_of(group[0]).compression != entry.compression):
            yield group
            group, total = [], 0
        group.append(dataclasses.replace(file, checked=True))  # Reading it checks its edges and its rows.
        open_[folder] = group, total + size
    yield from (group for group, _ in open_.values())


def compact(
    rewrite: Rewrite, most: int, options: ReadOptions, dry_run: bool, advance: Callable[[int], None]
) -> WriteResult:
    rewrite.check_whole()
    files = choose_files(Snapshot(rewrite.files), options).files
    groups = [group for group in _groups(files, most) if len(group) > 1 and any(file.count for file in group)]
    replaced = [entry_of(file) for group in groups for file in group]
    if dry_run or not groups:
        return rewrite.unchanged(
            sum(entry.rows for entry in replaced), sum(entry.bytes for entry in replaced)
        )

    def prepare() -> Operation:
        files = _counted(rewrite.map(RewriteTask.join_files, groups), advance)
        return ReplaceFiles(name="compact", files=files, removed=[entry.path for entry in replaced])

    return rewrite.run(prepare)


def _counted(entries: Iterable[FileEntry], advance: Callable[[int], None]) -> list[FileEntry]:
    done = []
    for entry in entries:
        done.append(entry)
        advance(entry.rows)
    return done


def restore(rewrite: Rewrite, version: Version, dry_run: bool, advance: Callable[[int], None]) -> WriteResult:
    snapshot = snapshot_at(rewrite.store, rewrite.root, version)
    rows, size = (sum(getattr(file.entry, name) for file in snapshot.files) for name in ("rows", "bytes"))
    if dry_run:
        return rewrite.unchanged(rows, size)
    current = rewrite.state.entries
    kept = [entry for entry in map(entry_of, snapshot.files) if entry.path in current]
    gone = [file for file in snapshot.files if entry_of(file).path not in current]

    def prepare() -> Operation:
        files = _counted(rewrite.map(RewriteTask.copy_file, gone), advance)
        return Restore(name="restore", files=files, kept=kept, description=snapshot.descriptions[0])

    return dataclasses.replace(rewrite.run(prepare, snapshot.version), num_rows=rows, num_bytes=size)


def recover(rewrite: Rewrite, dry_run: bool) -> tuple[WriteResult, list[FileEntry]]:
    """Returns also the entries of the files that are lost."""
    present = {entry_of(file).path for file in rewrite.files}
    lost = [entry for name, entry in rewrite.state.entries.items() if name not in present]
    if dry_run or not lost:
        return rewrite.unchanged(), lost
    return rewrite.run(lambda: ReplaceFiles(name="recover", removed=[entry.path for entry in lost])), lost
