"""Building the indexes and statistics of a source's files, and storing them beside the files."""

from typing import Any

from arrow_tfr_storage.threads import ordered_map

from .._dataset.indexes import store_index
from .._dataset.snapshot import DataFile
from .._dataset.statistics import store_statistics
from .._io.files import requests_at_once
from .._progress import Advance
from .._scan.options import ReadOptions
from .._scan.plan import open_snapshot


def store_indexes(
    source: Any, options: ReadOptions, advance: Advance, *, dali: bool
) -> tuple[int, list[str | None]]:
    """Store an index and statistics for each file that needs them.

    Return the total number of records, and for each file the URL of its index, or None if it needs none.
    """
    files = open_snapshot(source, options.of_whole(source)).files
    threads = options.threads if all(file.is_local for file in files) else min(requests_at_once(files), 16)
    total, urls = 0, []

    def store(file: DataFile) -> tuple[int, str | None]:
        if not dali:
            store_statistics(file, options.frame_options)
        return store_index(file, options.frame_options, dali=dali)

    for rows, url in ordered_map(store, files, threads):
        advance(rows)
        total += rows
        urls.append(url)
    return total, urls
