"""Sorting the records of some files by their columns, in bounded memory.

Sorted runs go to a temporary file in small slices. Loading all the slices in the order of their first rows
then merges the runs: whatever sorts before the next slice's first row can be written.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._codec.levels import flat_view
from .._dataset.snapshot import DataFile
from .._io.embedding import without_headers
from .._io.entry import FileEntry
from .._io.frames import FOOTER, HEADER, Records
from .._io.ranges import FileRange
from .._io.spill import Spill
from .._io.writer import Block
from .._scan.conversion import Conversion
from .._scan.keys import as_key
from .._scan.options import ReadOptions
from .._scan.pipeline import Pipeline, Result
from .._scan.reader import BatchReader
from .._write.rewrite import ANY_SIZE, RewriteTask, block_maker

T = TypeVar("T")
_RUN_BYTES, _SLICE_BYTES, _MERGE_BYTES = 96 << 20, 1 << 19, 32 << 20
_RECORD = "record"  # The other columns are the sort keys, and then the row's number, which breaks ties.


def _order(table: pa.Table) -> pa.Array:
    """Return the indices that sort a table by its key columns."""
    return pc.sort_indices(table, [(name, "ascending") for name in table.column_names if name != _RECORD])


def _keyed_records(files: Sequence[DataFile], sort_by: Sequence[str], threads: int) -> Iterator[pa.Table]:
    """Yield tables of the files' framed records beside their sort keys."""
    description = files[0].description
    assert description and description.schema
    reader = BatchReader(
        Conversion(description.schema, tuple(sort_by), metadata=description.metadata).project(sort_by)
    )

    def keyed(records: Records) -> Iterator[Result[pa.Table]]:
        block = Block.of_payloads(*without_headers(records))
        frames = pa.Array.from_buffers(
            pa.large_binary(), len(block), [None, pa.py_buffer(block.bounds), block.data]
        )
        batches = reader.batches(records, records.positions)
        keys = {
            f"key {name}": pa.chunked_array([as_key(batch[name]) for batch in batches]) for name in sort_by
        }
        yield Result(pa.table({**keys, _RECORD: frames}), len(records), block.size)

    pipeline = Pipeline(
        lambda records: keyed(records) if len(records) else (),
        ReadOptions(frame_options=ANY_SIZE, threads=threads),
    )
    done = 0
    for table in pipeline.run(list(map(FileRange, files))):
        yield table.append_column("number", pa.array(np.arange(done, done := done + len(table))))


def _slices(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """Sort the rows in runs, and yield the slices of each run."""
    for group in in_groups(tables, lambda table: table.nbytes, _RUN_BYTES):
        run = pa.concat_tables(group).combine_chunks()
        group.clear()
        order, step = _order(run), max(len(run) * _SLICE_BYTES // run.nbytes, 1)
        for start in range(0, len(run), step):
            yield from run.take(order[start : start + step]).to_batches()


def in_groups(items: Iterable[T], size_of: Callable[[T], int], least: int) -> Iterator[list[T]]:
    """Yield consecutive items in lists whose sizes add up to at least `least`, but for the last list."""
    group, size = [], 0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= least:
            yield group
            group, size = [], 0
    if group:
        yield group


def _merged(slices: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Merge slices that are each sorted into one sorted stream. They wait on disk until they are needed."""
    spill, loads, firsts = Spill(), [], []
    for batch in slices:
        loads.append((spill.put(batch), batch.nbytes))
        firsts.append(batch.drop_columns(_RECORD).take([0]))
    if not loads:
        return
    order = _order(pa.Table.from_batches(firsts)).to_pylist()
    waiting: list[pa.RecordBatch] = []
    groups = list(in_groups(order, lambda number: loads[number][1], _MERGE_BYTES))
    for group, following in itertools.zip_longest(groups, groups[1:]):
        table = pa.Table.from_batches([*waiting, *(loads[number][0]() for number in group)]).combine_chunks()
        limit = [firsts[following[0]]] if following else []
        ranked = _order(pa.Table.from_batches([*table.drop_columns(_RECORD).to_batches(), *limit]))
        cut = ranked.index(len(table)).as_py() if following else len(table)
        yield table.take(ranked[:cut])
        waiting = table.take(ranked[cut + 1 :]).to_batches()


def write_sorted(
    task: RewriteTask, files: Sequence[DataFile], sort_by: Sequence[str], max_bytes: int
) -> list[FileEntry]:
    """Copy the records of one partition's files in sorted order, and return the new files' entries."""
    block_of = block_maker(files)

    def blocks() -> Iterator[Block]:
        for table in _merged(_slices(_keyed_records(files, sort_by, task.threads))):
            for frames in table[_RECORD].chunks:
                bounds = flat_view(frames, np.int64, 1)
                yield block_of(
                    memoryview(frames.buffers()[2]).cast("B"), bounds[:-1] + HEADER, bounds[1:] - FOOTER
                )

    return task.write_copies(blocks(), files, max_bytes)
