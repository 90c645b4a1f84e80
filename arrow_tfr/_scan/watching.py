"""Finding out which dataset versions a lazy frame reads while it is being written.

Polars and DuckDB do not show which sources a query has, and they read on threads of their own. So a write
watches every lazy read in its process. A read that has nothing to do with it can at worst cause a conflict.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

DatasetVersion = tuple[str, int]  # a dataset's location and a version of it
_WATCHERS: dict[int, set[DatasetVersion]] = {}


@contextlib.contextmanager
def watching_reads() -> Iterator[set[DatasetVersion]]:
    """Provide a set that collects the origins of the lazy reads that run during the block."""
    origins: set[DatasetVersion] = set()
    _WATCHERS[id(origins)] = origins
    try:
        yield origins
    finally:
        del _WATCHERS[id(origins)]


def watched(batches: Iterable[pa.RecordBatch], origins: Sequence[DatasetVersion]) -> Iterator[pa.RecordBatch]:
    """Yield the batches that have rows, and tell the writes that are running where they come from."""
    for batch in itertools.chain([None], batches):
        for watcher in list(_WATCHERS.values()):
            watcher.update(origins)
        if batch:
            yield batch
