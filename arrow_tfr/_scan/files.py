"""Questions about a source's files that need no schema."""

from collections.abc import Sequence
from typing import Any

from arrow_tfr_registry.errors import OptionError
from arrow_tfr_registry.parallel import ordered_map

from .._dataset.snapshot import DataFile, Snapshot
from .._dataset.sources import take_snapshot
from .._io.files import requests_at_once
from .._io.frames import sniff
from .._io.ranges import Piece
from .filters import folder_types
from .options import ReadOptions
from .pipeline import Pipeline, Result


def count_rows(snapshot: Snapshot, options: ReadOptions) -> int:
    """A checked entry answers for its file, unless damage is to be skipped."""
    trusted = [] if options.rules.skip else [file.count or 0 for file in snapshot.files]
    others = [Piece(file) for file in snapshot.files if options.rules.skip or file.count is None]
    pipeline = Pipeline(
        lambda records: [Result(len(records), len(records))], options, lambda: 1 << 20, keeps_all=True
    )
    return sum(trusted) + sum(pipeline.run(others))


def choose_files(source: Any, options: ReadOptions) -> Snapshot:
    """Those whose Hive folders pass the filters."""
    snapshot = take_snapshot(source, options.storage_options)
    snapshot.warn()
    folders = folder_types(snapshot.files)
    for name in options.filter.columns:
        if snapshot.files and name not in folders:
            raise OptionError(
                f"files can be chosen only by their folders, and {name!r} is not one of {list(folders)}."
            )
    return snapshot.with_files(options.filter.prune(snapshot.files, folders))


def compressions_of(files: Sequence[DataFile]) -> list[str | None]:
    """Only files that have no entry are opened."""
    threads = requests_at_once([file for file in files if not file.entry])
    return list(
        ordered_map(lambda file: file.entry.compression if file.entry else sniff(file), files, threads)
    )
