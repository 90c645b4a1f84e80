"""The implementation of `iter_batches`: one pass over the files, through an optional shuffle buffer."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._codec.tables import in_groups, in_multiples, rows_at
from .._dataset.snapshot import DataFile
from .._io.frames import Records
from .._io.ranges import FileRange
from .._objects.arrays import cut_arrays, poolable, pooled
from .._scan.plan import ScanPlan
from .._scan.reader import read_batches


def stream_arrays(
    plan: ScanPlan, batch_size: int, shuffle: int, seed: int | None, shard: tuple[int, int], drop_last: bool
) -> Iterator[dict[str, Any]]:
    """Return an iterator over one shard's batches, as dicts of NumPy arrays.

    `shuffle` is the number of rows in the shuffle buffer, or 0 for none. `shard` is (index, count).
    """
    index, count = shard
    random = np.random.default_rng(None if seed is None else [seed, index])
    shards = _shard_files(plan.snapshot.files, count)
    files = list(plan.snapshot.files if shards is None else shards[index])
    if shuffle and plan.options.limit is None:
        files = [files[position] for position in random.permutation(len(files))]
    select = None if shards else lambda chunks: _shard_records(chunks, plan.snapshot.files, index, count)
    batches = read_batches(
        list(map(FileRange, files)), plan.conversion.with_types(poolable), plan.options, select=select
    )
    if shuffle:
        batches = _buffer_shuffle(batches, shuffle, random)
    runs = (
        run
        for run in map(pooled, in_multiples(batches, batch_size))
        if len(run) >= batch_size or not drop_last
    )
    return itertools.chain.from_iterable(cut_arrays(run, batch_size) for run in runs)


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
