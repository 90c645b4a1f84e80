"""The public functions that read TFRecord data."""

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import pyarrow as pa

from arrow_tfr_errors import OptionError, flag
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
    ReadingWithProgress,
    Source,
    Streaming,
)
from .._options.resolve import progress_of, read_options
from .._options.signatures import spelled_out
from .._scan.files import choose_files, count_rows
from .._scan.memory import DecodePlan
from .._scan.options import ReadOptions
from .._scan.pipeline import verified_records
from .._scan.plan import PlannedSource, ScanPlan, open_snapshot, plan_scan, read_whole
from .._scan.watching import watched
from .._training.batching import Batcher
from .._training.buffering import streamed_rows
from .._views.plan import ViewPlan
from .reuse import Plans
from .writing import encode

_DECODE_PLANS: Plans[DecodePlan] = Plans()


@spelled_out
def read_table(source: Source, **options: Unpack[ReadingWithProgress]) -> pa.Table:
    """Read TFRecord files into an Arrow table.

    Types come from `schema` if it is given, or else from the schema that was stored with the data. With
    neither, they are inferred from all the records.

    Args:
        source: A file, a folder, a glob, a set of N shards as `name@N`, a list of those, a Dataset, or an
            open binary file. A path may be any fsspec URL.

    Returns:
        A `pyarrow.Table` with a row for each record.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> tfr.read_table("ids.tfrecord", filters=[("id", ">", 1)]).to_pydict()
        {'id': [2, 3]}
    """
    return read_whole(source, read_options(options), progress_of(options))[0]


@spelled_out
def open_reader(
    source: Source, *, batch_size: int | None = None, **options: Unpack[Reading]
) -> pa.RecordBatchReader:
    """Open a reader that streams TFRecord files in bounded memory. Polars and DuckDB accept it directly.

    If no schema is given or stored, types are inferred from a sample, and a later record that does not fit
    them is an error.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.
        batch_size: The number of rows in every batch but the last. By default a batch holds a few megabytes.

    Returns:
        A `pyarrow.RecordBatchReader`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> [len(batch) for batch in tfr.open_reader("ids.tfrecord", batch_size=2)]
        [2, 1]
    """
    rows = None if batch_size is None else whole_number("batch_size", batch_size)
    plan = plan_scan(source, read_options(options))
    if rows is None:
        return plan.reader()
    return pa.RecordBatchReader.from_batches(
        plan.schema.to_arrow(), map(join, in_groups(watched(plan.batches(), plan.snapshot.origins), rows))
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
    """Iterate once over a source in training batches. Unlike a `Loader`, this needs no index.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.
        batch_size: The number of rows in a batch.
        shuffle: Shuffle the order of the files, and mix the rows through a buffer of this many.
        seed: A number that makes the shuffle repeatable.
        shard: `(i, n)` makes this reader i of n. Together the readers get every row exactly once, whatever
            their seeds.
        drop_last: Leave out the last batch if it is not full.

    Returns:
        An iterator of dicts. Scalars and fixed shapes are dense NumPy arrays, masked where they hold nulls.
        Other lists are `Ragged`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> [batch["id"].tolist() for batch in tfr.iter_batches("ids.tfrecord", 2)]
        [[1, 2], [3]]
    """
    read = read_options(options)
    batch_size, drop_last = whole_number("batch_size", batch_size), flag("drop_last", drop_last)
    shuffle = 0 if shuffle is False else whole_number("shuffle (the rows in its buffer)", shuffle, 0)
    seed = None if seed is None else whole_number("seed", seed, 0)
    shard = _checked_shard(shard)
    if shard[1] > 1 and read.limit is not None:
        raise OptionError("limit= and shard= do not combine: cut the batches with itertools.islice.")
    plan = plan_scan(source, read)
    return Batcher(plan.schema.to_arrow()).in_sizes(
        streamed_rows(plan, shuffle, seed, shard), batch_size, drop_last
    )


def _view_plan(source: Any, options: ReadOptions) -> ScanPlan | None:
    """Return the plan for a source that is a computed view, and None for any other."""
    return plan_scan(source, options) if isinstance(getattr(source, "_plan", None), ViewPlan) else None


def _plan_to_encode(source: Any, options: ReadOptions) -> ScanPlan | None:
    """Return the plan for a source whose rows are not the stored records, and None for any other.

    That is a computed view, or a `Dataset` that leaves out some columns.
    """
    parts = source if isinstance(source, list | tuple) else [source]
    if any(isinstance(part, PlannedSource) and part._plan.options.columns is not None for part in parts):
        return plan_scan(source, options)
    return _view_plan(source, options)


def _encoded(plan: ScanPlan) -> Iterator[bytes]:
    """Yield the rows of a plan as serialized records."""
    for batch in plan.batches():
        yield from encode(batch, schema=plan.schema).to_pylist()


def _checked_shard(shard: Any) -> tuple[int, int]:
    """Validate the `shard` option and return it as (index, count). None means a single shard."""
    match shard:
        case None:
            return 0, 1
        case (index, count) if whole_number("shard", index, 0) < whole_number("shard", count):
            return int(index), int(count)
    raise OptionError(f"shard={shard!r} is not valid. Use (i, n) with i from 0 to n - 1.")


@spelled_out
def read_records(source: Source, **options: Unpack[Streaming]) -> Iterator[bytes]:
    """Iterate over the bytes of each record, verifying both of its checksums.

    The rows of a computed view, and of a `Dataset` that was opened with `columns=`, are encoded anew.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.

    Returns:
        An iterator of `bytes`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.

    Examples:
        >>> _ = tfr.write_records([b"any", b"bytes"], "raw.tfrecord")
        >>> list(tfr.read_records("raw.tfrecord"))
        [b'any', b'bytes']
    """
    read = read_options(options)
    if plan := _plan_to_encode(source, read):
        return _encoded(plan)
    chunks = verified_records(open_snapshot(source, read).files, read)
    return (payload for records in chunks for payload in records.payloads())


@spelled_out
def read_examples(source: Source, **options: Unpack[MessageStreaming]) -> Iterator[Any]:
    """Iterate over the records as protobuf messages. This is much slower than reading columns.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.

    Returns:
        An iterator of `tfr.Example`, or of `tfr.SequenceExample` if the files hold those.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record is another kind of message.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> next(tfr.read_examples("ids.tfrecord")).features.feature["id"].int64_list.value[0]
        1
    """
    from .._scan.messages import as_messages, message_class  # protobuf is slow to import.

    read = read_options(options)
    message_class(read.spec.record_type)  # This raises before any file is opened.
    if plan := _plan_to_encode(source, read):
        return map(message_class(read.spec.record_type or plan.schema.record_type).FromString, _encoded(plan))
    return as_messages(verified_records(open_snapshot(source, read).files, read), read.spec.record_type)


@spelled_out
def count_records(source: Source, **options: Unpack[Counting]) -> int:
    """Count records. Files that arrow-tfr wrote have a stored count, and others are read and verified.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.

    Returns:
        The number of records that pass `filters`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> tfr.count_records("ids.tfrecord")
        3
    """
    read = read_options(options)
    if view := _view_plan(source, read):
        return sum(map(len, view.for_query([], None))) if read.filters else len(source)  # type: ignore[arg-type]
    return count_rows(source, read)


@spelled_out
def infer_schema(source: Source, **options: Unpack[Inferring]) -> Schema:
    """Return the schema that is stored with the data, or infer one if there is none.

    Inference reads all the records, unless `infer="sample"` is passed.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.

    Returns:
        A `Schema`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> tfr.infer_schema("ids.tfrecord")["id"].type
        DataType(int64)
    """
    return plan_scan(source, read_options(options), infer="all").schema


@spelled_out
def list_files(source: Source, **options: Unpack[Listing]) -> list[str]:
    """List the committed data files, for a tool such as TensorFlow to read.

    `filters` leave out the files in which no row can pass. Other rows remain in the files that are listed.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.

    Returns:
        The files' paths or URLs, in reading order.

    Raises:
        MissingFileError: The source does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2]}), "train@2")
        >>> [path[-20:] for path in tfr.list_files("train@2")]
        ['train-00000-of-00002', 'train-00001-of-00002']
    """
    return [file.location for file in choose_files(source, read_options(options)).files]


@spelled_out
def decode(records: Iterable[Any] | pa.Array | pa.ChunkedArray, **options: Unpack[Decoding]) -> pa.Table:
    """Decode serialized records that are in memory, such as a serving request.

    Args:
        records: Bytes objects, protobuf messages, or an Arrow binary array.

    Returns:
        A `pyarrow.Table` with a row for each record.

    Raises:
        SchemaError: A record cannot be parsed, or does not fit its types.

    Examples:
        >>> tfr.decode(tfr.encode(pa.table({"id": [1, 2]}))).to_pydict()
        {'id': [1, 2]}
    """
    plan = _DECODE_PLANS.get(options, lambda: DecodePlan(read_options(options)), lambda _: True)
    return plan.decode(records)
