"""Finding out what a lazy frame reads while it is being written.

Polars and DuckDB do not show which sources a query has, and they read on threads of their own. So a write
watches every lazy read in its process. A read that has nothing to do with it can at worst make it fail.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from .._codec.messages import is_marked

DatasetVersion = tuple[str, int]  # a dataset's location and a version of it


@dataclasses.dataclass
class Reads:
    """What is known of the lazy reads that ran during a write."""

    origins: set[DatasetVersion] = dataclasses.field(default_factory=set)
    lost_unknown_fields: bool = False  # Some messages had fields that their descriptor lacks.


_WATCHERS: dict[int, Reads] = {}


@contextlib.contextmanager
def watching_reads() -> Iterator[Reads]:
    """Provide an object that is told of the lazy reads that run during the block."""
    reads = Reads()
    _WATCHERS[id(reads)] = reads
    try:
        yield reads
    finally:
        del _WATCHERS[id(reads)]


def watched(batches: Iterable[pa.RecordBatch], origins: Sequence[DatasetVersion]) -> Iterator[pa.RecordBatch]:
    """Yield the batches that have rows, and tell the writes that are running about them."""
    for batch in itertools.chain([None], batches):
        for reads in list(_WATCHERS.values()):
            reads.origins.update(origins)
            if batch and is_marked(batch):
                reads.lost_unknown_fields = True
        if batch:
            yield batch
