"""Joining small files, going back to a version, and committing what is left of a dataset."""

import dataclasses
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._dataset.commits import Change
from .._dataset.snapshot import DataFile, Snapshot
from .._dataset.versions import Version, snapshot_at
from .._io.entry import Entry
from .._scan.files import choose_files
from .._scan.options import ReadOptions
from .._write.result import WriteResult
from .._write.to_dataset import COMPACT, RECOVER, RESTORE
from .rewrite import Replacement, Rewrite, entry_of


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

    def plan() -> Any:
        entries = []
        for entry in rewrite.each(Replacement.copied, groups):
            entries.append(entry)
            advance(entry.rows)
        removed = [entry.path for entry in replaced]
        return Change(COMPACT, rewrite.state.description, (), removed, is_placed=True), entries, False

    return rewrite.run(plan)


def _renamed(destination: Replacement, file: DataFile, number: int, _threads: int) -> Entry:
    return destination.renamed(file, number)


def restore(rewrite: Rewrite, version: Version, dry_run: bool, advance: Callable[[int], None]) -> WriteResult:
    snapshot = snapshot_at(rewrite.store, rewrite.root, version)
    rows, size = (sum(getattr(file.entry, name) for file in snapshot.files) for name in ("rows", "bytes"))
    if dry_run:
        return rewrite.unchanged(rows, size)
    current = rewrite.state.entries
    kept = {entry.path: entry for entry in map(entry_of, snapshot.files) if entry.path in current}

    def plan() -> Any:
        entries = []
        for entry in rewrite.each(
            _renamed, [file for file in snapshot.files if entry_of(file).path not in kept]
        ):
            entries.append(entry)
            advance(entry.rows)
        removed = [name for name in current if name not in kept]
        change = Change(
            RESTORE, snapshot.descriptions[0], [*kept.values()], removed, begins_anew=True, is_placed=True
        )
        return change, entries, True

    return dataclasses.replace(rewrite.run(plan, snapshot.version), num_rows=rows, num_bytes=size)


def recover(rewrite: Rewrite, dry_run: bool) -> tuple[WriteResult, list[Entry]]:
    """Returns also the entries of the files that are lost."""
    present = {entry_of(file).path for file in rewrite.files}
    lost = [entry for name, entry in rewrite.state.entries.items() if name not in present]
    if dry_run or not lost:
        return rewrite.unchanged(), lost
    change = Change(RECOVER, rewrite.state.description, (), [entry.path for entry in lost], is_placed=True)
    return rewrite.run(lambda: (change, [], False)), lost
