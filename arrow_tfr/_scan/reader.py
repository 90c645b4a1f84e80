"""Decoding records into record batches. Streamed, picked and in-memory records all go through here."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.record_types import MESSAGE

from .._codec.batches import Batch, Origin
from .._codec.decoder import SerializedRecords
from .._codec.leniency import mismatch_warnings
from .._codec.messages import is_marked, marked_if, warn_of_unknown_fields
from .._codec.record_formats import decoder_for
from .._codec.tables import rows_at
from .._io.frames import Records
from .._io.picking import PickedRecords
from .._io.ranges import FileRange
from .._warnings import warn_all
from .conversion import Conversion
from .options import ReadOptions
from .pipeline import Pipeline, Result, Select, take_first

_MOST_PASSING = 0.7  # If a greater share of the records pass, it is quicker to decode them all at once.
_FILTERED_CHUNK = 4 << 20  # A filter costs more Python for each chunk, so its chunks are larger.


class ConvertedBatch(NamedTuple):
    """A record batch, and how many values of each column were read as null because they did not fit."""

    batch: pa.RecordBatch
    nulled: Mapping[str, int]


class RecordTester:
    """Finds the records that pass a conversion's predicate, by decoding only the columns that it tests."""

    def __init__(self, conversion: Conversion) -> None:
        self._whole = conversion
        self._tested = conversion.filtered(None).project(
            conversion.predicate.columns if conversion.predicate else []
        )
        self._decoder = decoder_for(self._tested.request)

    def mask(self, records: Records) -> np.ndarray:
        """Return a mask of the records that pass the filter. Only the filter's columns are decoded."""
        masks = [np.zeros(0, bool)]
        for decoded in self._decoder.batches(records, records.positions):
            batch, predicate = self._tested.convert(decoded), self._whole.predicate_for(decoded)
            assert predicate
            masks.append(
                predicate.mask(dict(zip(batch.schema.names, batch.columns)), decoded.rows).to_numpy(False)
            )
        return np.concatenate(masks)


class BatchReader:
    """Decodes records under a conversion. Threads may share it."""

    def __init__(self, conversion: Conversion) -> None:
        self.conversion = conversion
        self.decoder = decoder_for(conversion.request)
        self._nulled: collections.deque[Mapping[str, int]] = collections.deque()
        self._may_have_unknown, self._has_unknown = conversion.fields.record_type == MESSAGE, False
        predicate = conversion.predicate
        tests_first = predicate and len(conversion.fields) > len(predicate.columns)
        self._tester = RecordTester(conversion) if tests_first else None
        self._unfiltered = conversion.filtered(None) if tests_first else conversion
        self._passing_share = 0.0  # of the last chunk

    @functools.cached_property
    def _no_rows(self) -> ConvertedBatch:
        """The result for a chunk in which no record passes."""
        return ConvertedBatch(self.conversion.empty_batch(), {})

    def read(self, records: Records) -> Iterator[Result[ConvertedBatch]]:
        """Yield the rows of the records that pass the predicate.

        If few do, only those are decoded in full.
        """
        conversion, total, ends = self.conversion, len(records), None
        if self._tester and self._passing_share < _MOST_PASSING:
            chosen = np.flatnonzero(self._tester.mask(records))
            records, conversion = records[chosen], self._unfiltered
            ends = np.append(chosen[1:], total)
        done = passed = 0
        for decoded in self.decoder.batches(records, records.positions):
            rows = ConvertedBatch(conversion.convert(decoded), decoded.nulled)
            passed += len(rows.batch)
            # A result also stands for the records that were left out, so that a read can resume after it.
            end = (
                decoded.first + decoded.rows if ends is None else int(ends[decoded.first + decoded.rows - 1])
            )
            yield Result(rows, end - done, self.decoder.size_of(decoded, records))
            done = end
        if done < total:
            yield Result(self._no_rows, total - done)
        self._passing_share = passed / max(total, 1)

    def convert(self, decoded: Batch) -> ConvertedBatch:
        """Turn decoded features into a batch, with the read's filter and columns applied."""
        return ConvertedBatch(self.conversion.convert(decoded), decoded.nulled)

    def accept(self, rows: ConvertedBatch) -> pa.RecordBatch:
        """Return a batch that is about to reach the user, and remember its nulled values for `warn`."""
        if rows.nulled:
            self._nulled.append(rows.nulled)
        self._has_unknown |= self._may_have_unknown and is_marked(rows.batch)
        return rows.batch

    def batches(self, records: SerializedRecords, origin: Origin) -> list[pa.RecordBatch]:
        """Decode the records, and return batches with the read's filter and columns applied.

        Values that were read as null are remembered for `warn`.
        """
        return [self.accept(self.convert(decoded)) for decoded in self.decoder.batches(records, origin)]

    def emit_warnings(self) -> None:
        """Warn of the values that were read as null since the last call."""
        if self._has_unknown:
            self._has_unknown = False
            warn_of_unknown_fields()
        if self._nulled:
            nulled, self._nulled = self._nulled, collections.deque()
            warn_all(mismatch_warnings(*nulled))

    def picked_table(self, picked: PickedRecords) -> pa.Table:
        """Decode records that were picked from any files, and keep their order."""
        files = [request.file for request in picked.wanted]
        if len(files) == 1:
            return _table_of(self.batches(picked, picked))
        # Try to decode all the files together first. That can fail where decoding each alone would not,
        # because an empty list can have another kind in another file.
        with contextlib.suppress(SchemaError):
            decoded = list(self.decoder.batches(picked, picked))
            if not any(self.conversion.depends_on_file(batch, files) for batch in decoded):
                return _table_of([self.accept(self.convert(batch)) for batch in decoded])
        owners = picked.owners()
        order = np.argsort(owners, kind="stable")
        by_file = [picked[rows] for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)]
        batches = [batch for part in by_file for batch in self.batches(part, part)]
        return rows_at(_table_of(batches), np.argsort(order))


def _table_of(batches: Sequence[pa.RecordBatch]) -> pa.Table:
    """Join batches in a table, which is marked as having lost unknown fields if any of them is."""
    return marked_if(len(batches) > 1 and any(map(is_marked, batches)), pa.Table.from_batches(batches))


def read_batches(
    ranges: Sequence[FileRange],
    conversion: Conversion,
    options: ReadOptions,
    *,
    select: Select | None = None,
    keeps_all: bool = False,
    least_chunk: int = 0,
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of some file ranges in order, up to the limit.

    `select` and `keeps_all` are passed to Pipeline. `least_chunk` is the minimum size of a chunk in bytes.
    """
    reader = BatchReader(conversion)
    if options.limit is not None and not (select or conversion.predicate or options.frame_options.skip):
        select = functools.partial(take_first, rows=options.limit)

    def read(records: Records) -> Iterator[Result[ConvertedBatch]]:
        if options.limit is None:
            return reader.read(records)
        return _up_to_first_error(reader.read, records)

    def chunk_size() -> int:
        is_selective = conversion.predicate and options.limit is None
        return max(reader.decoder.chunk_size(), least_chunk, _FILTERED_CHUNK if is_selective else 0)

    pipeline = Pipeline(read, options, chunk_size, select, keeps_all, not conversion.path_column)
    with contextlib.suppress(GeneratorExit):
        yield from take_first(map(reader.accept, pipeline.run(ranges)), options.limit)
    reader.emit_warnings()


def _up_to_first_error(
    read: Callable[[Records], Iterable[Result[ConvertedBatch]]], records: Records
) -> Iterator[Result[ConvertedBatch]]:
    """Yield the rows before the first record that does not fit the schema, and then raise its error.

    A read that reaches its limit within those rows therefore never sees the error.
    """
    try:
        results = list(read(records))
    except SchemaError as error:
        before = np.flatnonzero(records.positions.numbers == error.record)
        if len(before) and before[0]:
            yield from _up_to_first_error(read, records[: before[0]])
        raise
    yield from results
