"""Questions about a source's files that need no schema."""

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import OptionError
from arrow_tfr_registry.filesystem import locate
from arrow_tfr_registry.parallel import ordered_map

from .._dataset.snapshot import DataFile, Snapshot
from .._dataset.tfds import split_sizes
from .._io.files import requests_at_once
from .._io.frames import sniff
from .._io.ranges import Piece
from .filters import Filter, folder_types
from .options import ReadOptions
from .pipeline import Pipeline, Result


def count_rows(snapshot: Snapshot, options: ReadOptions) -> int:
    """A checked entry answers for its file, unless damage is to be skipped."""
    doubted = [options.rules.skip or file.count is None or file.is_suspect for file in snapshot.files]
    trusted = [file.count or 0 for file, is_doubted in zip(snapshot.files, doubted) if not is_doubted]
    others = [Piece(file) for file, is_doubted in zip(snapshot.files, doubted) if is_doubted]
    pipeline = Pipeline(
        lambda records: [Result(len(records), len(records))], options, lambda: 1 << 20, keeps_all=True
    )
    return sum(trusted) + sum(pipeline.run(others))


def choose_files(source: Any, options: ReadOptions) -> Snapshot:
    """Those whose Hive folders pass the filters."""
    snapshot = options.snapshot_of(source)
    snapshot.warn()
    folders = folder_types(snapshot.files)
    test = options.filter.bound(pa.schema(folders)) if snapshot.files else Filter()
    for name in test.columns:
        if snapshot.files and name not in folders:
            raise OptionError(
                f"files can be chosen only by their folders, and {name!r} is not one of {list(folders)}."
            )
    return snapshot.with_files(test.prune(snapshot.files, folders))


def compressions_of(files: Sequence[DataFile]) -> list[str | None]:
    """Only files that have no entry are opened."""
    threads = requests_at_once([file for file in files if not file.entry])
    return list(
        ordered_map(lambda file: file.entry.compression if file.entry else sniff(file), files, threads)
    )


def tfds_splits(source: Any, options: ReadOptions) -> dict[str, int] | None:
    """The rows of each split, if the source is one TFDS folder."""
    source = source[0] if isinstance(source, list) and len(source) == 1 else source
    if not isinstance(source, str | os.PathLike):
        return None
    store, path = locate(source, options.storage_options)
    return split_sizes(store, path) if (info := store.info(path)) and info.is_folder else None
