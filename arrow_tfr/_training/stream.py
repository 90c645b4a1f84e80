"""`iter_batches`: one pass over the files, through a shuffle buffer."""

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
    index, count = shard
    random = np.random.default_rng(None if seed is None else [seed, index])
    shares = share_files(plan.snapshot.files, count)
    files = list(plan.snapshot.files if shares is None else shares[index])
    if shuffle and plan.options.limit is None:
        files = [files[position] for position in random.permutation(len(files))]
    select = None if shares else lambda chunks: share_records(chunks, plan.snapshot.files, index, count)
    batches = read_batches(
        list(map(FileRange, files)), plan.conversion.with_types(poolable), plan.options, select=select
    )
    batches = shuffled(batches, shuffle, random) if shuffle else batches
    runs = (
        run
        for run in map(pooled, in_multiples(batches, batch_size))
        if len(run) >= batch_size or not drop_last
    )
    return itertools.chain.from_iterable(cut_arrays(run, batch_size) for run in runs)


def shuffled(
    batches: Iterable[pa.RecordBatch], size: int, random: np.random.Generator
) -> Iterator[pa.RecordBatch]:
    """Each round mixes as many new rows with the `size` that were kept, and keeps `size` again."""
    kept: list[pa.RecordBatch] = []
    for group in in_groups(batches, size):
        pool = pooled([*kept, *group])
        order = random.permutation(pool.num_rows)
        yield rows_at(pool, order[size:])
        kept = [rows_at(pool, order[:size])]
    yield from kept


def share_files(files: Sequence[DataFile], count: int) -> list[list[DataFile]] | None:
    """Whole files for each of `count` shards, if that comes out nearly even."""
    shares = [list(files[index::count]) for index in range(min(count, len(files)))]
    sizes = [sum(file.size for file in share) for share in shares]
    return shares if len(shares) == count and max(sizes) <= 1.1 * min(sizes) else None


def share_records(
    chunks: Iterable[Records], files: Sequence[DataFile], index: int, count: int
) -> Iterator[Records]:
    """Every count-th record. It depends on a file's place in the source, not on the order of reading."""
    place = {file.location: position for position, file in enumerate(files)}
    for records in chunks:
        yield records[(records.positions.numbers + place[records.positions.file.location]) % count == index]
