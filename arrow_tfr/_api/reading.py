"""The public calls that read."""

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import pyarrow as pa

from arrow_tfr_errors import OptionError, flag
from arrow_tfr_registry.record_types import has_features
from arrow_tfr_registry.schema import Schema

from .._codec.tables import in_groups, join
from .._options.checks import whole_number
from .._options.declared import (
    Counting,
    Decoding,
    Inferring,
    Listing,
    MessageStreaming,
    Reading,
    Source,
    Streaming,
)
from .._options.resolve import read_options
from .._options.signatures import spelled_out
from .._scan.files import choose_files, count_rows
from .._scan.memory import DecodePlan
from .._scan.pipeline import verified_records
from .._scan.plan import open_snapshot, plan_scan, read_whole
from .._training.stream import stream_arrays
from .reuse import Plans

_DECODE_PLANS: Plans[DecodePlan] = Plans()


@spelled_out
def read_table(source: Source, **options: Unpack[Reading]) -> pa.Table:
    """Read TFRecord files into a table.

    `source` is a file, a folder, a glob, `name@N`, a list of those, or an open binary file. Types come
    from `schema`, else from the manifest that was written with the data, else from all the records.
    """
    return read_whole(source, read_options(options))[0]


@spelled_out
def open_reader(
    source: Source, *, batch_size: int | None = None, **options: Unpack[Reading]
) -> pa.RecordBatchReader:
    """Stream TFRecord files in bounded memory. Polars and DuckDB take the result as it is.

    Batches have `batch_size` rows but for the last, or else a few megabytes of records. With no schema
    given or stored, types are inferred from a sample, and a later record that does not fit is an error.
    """
    rows = None if batch_size is None else whole_number("batch_size", batch_size)
    plan = plan_scan(source, read_options(options))
    if rows is None:
        return plan.reader()
    return pa.RecordBatchReader.from_batches(
        plan.schema.to_arrow(), map(join, in_groups(plan.batches(), rows))
    )


@spelled_out
def iter_batches(
    source: Source,
    batch_size: int,
    *,
    shuffle: int = 0,
    seed: int | None = None,
    shard: tuple[int, int] | None = None,
    drop_last: bool = False,
    **options: Unpack[Reading],
) -> Iterator[dict[str, Any]]:
    """Batches for training, as dicts of NumPy arrays.

    Scalars and fixed shapes are dense arrays, masked where they hold nulls; other lists are `Ragged`.
    `shuffle` mixes the files' order, and the rows in a buffer of that many, by `seed`. With
    `shard=(i, n)`, n readers get every row exactly once between them, whatever their seeds.
    """
    read = read_options(options)
    batch_size, drop_last = whole_number("batch_size", batch_size), flag("drop_last", drop_last)
    shuffle = 0 if shuffle is False else whole_number("shuffle (the rows in its buffer)", shuffle, 0)
    seed, share = None if seed is None else whole_number("seed", seed, 0), _shard(shard)
    if share[1] > 1 and read.limit is not None:
        raise OptionError("limit= and shard= do not combine: cut the batches with itertools.islice.")
    return stream_arrays(plan_scan(source, read), batch_size, shuffle, seed, share, drop_last)


def _shard(shard: Any) -> tuple[int, int]:
    match shard:
        case None:
            return 0, 1
        case (index, count) if whole_number("shard", index, 0) < whole_number("shard", count):
            return int(index), int(count)
    raise OptionError(f"shard={shard!r} is not valid. Use (i, n) with i from 0 to n - 1.")


@spelled_out
def read_records(source: Source, **options: Unpack[Streaming]) -> Iterator[bytes]:
    """Each record's bytes, with both of its checksums verified."""
    read = read_options(options)
    chunks = verified_records(open_snapshot(source, read).files, read)
    return (payload for records in chunks for payload in records.payloads())


@spelled_out
def read_examples(source: Source, **options: Unpack[MessageStreaming]) -> Iterator[Any]:
    """Each record as a `tfr.Example`, or as a `tfr.SequenceExample` in files that have those."""
    from .._scan.messages import as_messages  # protobuf is slow to import.

    read = read_options(options)
    if not has_features(read.spec.record_type):
        raise OptionError(f"{read.spec.record_type} records are not Examples. Use read_records().")
    return as_messages(verified_records(open_snapshot(source, read).files, read), read.spec.record_type)


@spelled_out
def count_records(source: Source, **options: Unpack[Counting]) -> int:
    """The number of records: from the manifest where there is one, else by verifying them all."""
    return count_rows(source, read_options(options))


@spelled_out
def infer_schema(source: Source, **options: Unpack[Inferring]) -> Schema:
    """The stored schema if there is one; else one inferred from all records, or from a sample if asked."""
    return plan_scan(source, read_options(options), infer="all").schema


@spelled_out
def list_files(source: Source, **options: Unpack[Listing]) -> list[str]:
    """The committed data files, in reading order. `filters` choose among Hive folders."""
    return [file.location for file in choose_files(source, read_options(options)).files]


@spelled_out
def decode(records: Iterable[Any] | pa.Array | pa.ChunkedArray, **options: Unpack[Decoding]) -> pa.Table:
    """Serialized records, as bytes or as an Arrow binary array, into a table. No file is involved."""
    return _DECODE_PLANS.get(options, lambda: DecodePlan(read_options(options)), lambda _: True).decode(
        records
    )
