"""The order of a stream: one reader's share of the rows, mixed in a buffer."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from .._codec.tables import in_groups, rows_at
from .._dataset.snapshot import DataFile
from .._io.frames import Records
from .._io.ranges import FileRange
from .._objects.arrays import poolable, pooled
from .._scan.plan import ScanPlan
from .._scan.reader import read_batches
from .._views.plan import ViewPlan


def streamed_rows(
    plan: ScanPlan, shuffle: int, seed: int | None, shard: tuple[int, int]
) -> Iterator[pa.RecordBatch]:
    """Return one shard's rows, in types that can be pooled.

    `shuffle` is the number of rows in the shuffle buffer, or 0 for none. `shard` is (index, count).
    """
    (index, count), everything = shard, plan.snapshot.files
    random = np.random.default_rng(None if seed is None else [seed, index])
    conversion = plan.conversion.with_types(poolable)
    if isinstance(plan, ViewPlan):
        total = len(plan.selection)
        own = plan.selection.sliced(slice(total * index // count, total * (index + 1) // count))
        batches = dataclasses.replace(
            plan, conversion=conversion, view=plan.view.with_types(poolable), selection=own
        ).batches()
    else:
        shards = _shard_files(everything, count)
        files = list(everything if shards is None else shards[index])
        if shuffle and plan.options.limit is None:
            files = [files[position] for position in random.permutation(len(files))]
        select = None if shards else lambda chunks: _shard_records(chunks, everything, index, count)
        batches = read_batches(list(map(FileRange, files)), conversion, plan.options, select=select)
    return _buffer_shuffle(batches, shuffle, random) if shuffle else batches


def _buffer_shuffle(
    batches: Iterable[pa.RecordBatch], size: int, random: np.random.Generator
) -> Iterator[pa.RecordBatch]:
    """Yield the rows shuffled through a buffer of `size` rows.

    Each round mixes `size` new rows with the buffered ones, keeps `size` of them, and yields the rest.
    """
    kept: list[pa.RecordBatch] = []
    for group in in_groups(batches, size):
        pool = pooled([*kept, *group])
        order = random.permutation(pool.num_rows)
        yield rows_at(pool, order[size:])
        kept = [rows_at(pool, order[:size])]
    yield from kept


def _shard_files(files: Sequence[DataFile], count: int) -> list[list[DataFile]] | None:
    """Assign whole files to `count` shards. Return None if their sizes would differ by more than 10%."""
    shards = [list(files[index::count]) for index in range(min(count, len(files)))]
    sizes = [sum(file.size for file in shard_files) for shard_files in shards]
    return shards if len(shards) == count and max(sizes) <= 1.1 * min(sizes) else None


def _shard_records(
    chunks: Iterable[Records], files: Sequence[DataFile], index: int, count: int
) -> Iterator[Records]:
    """Yield the records of shard `index`, which has every `count`-th record of each file.

    A record's shard depends on its file's place in `files`, and not on the order in which files are read.
    """
    place = {file.location: position for position, file in enumerate(files)}
    for records in chunks:
        yield records[(records.positions.numbers + place[records.positions.file.location]) % count == index]
