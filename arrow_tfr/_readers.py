"""The public calls that read. docs/api.md describes the options that they share."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, SchemaError
from arrow_tfr_registry.schema import EXAMPLE, RAW, Schema

from ._options import (
    GIB,
    INFER,
    Dynamic,
    Filters,
    Names,
    ReadOptions,
    RegistryLike,
    SchemaLike,
    Shapes,
    Source,
    StorageOptions,
    Types,
    flag,
    keywords,
    whole_number,
)
from ._read import arrays
from ._read.filters import Filter, folder_types
from ._read.memory import decode_records
from ._read.scan import Scan, decode_pieces, map_records, take_first
from ._warnings import warn_all
from .convert.decoder import Decoder, Request
from .convert.tables import in_groups, join
from .storage.files import DataFile
from .storage.frames import Records, read_frames
from .storage.ranges import Piece
from .storage.sources import list_source
from .storage.trust import confirm


def read_table(
    source: Source,
    *,
    columns: Names = None,
    filters: Filters = None,
    limit: int | None = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    infer: str | None = None,
    include_path_column: bool | str = False,
    on_corrupt: str = "error",
    max_record_size: int | str = GIB,
    max_columns: int = 10_000,
    compression: str | None = INFER,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> pa.Table:
    """Read TFRecord files into a table.

    `source` is a file, a folder, a glob, `name@N`, a list of those, or an open binary file. Types come
    from `schema`, else from the manifest that was written with the data, else from all the records.
    """
    return Scan(source, ReadOptions.of(**keywords(locals(), "source"))).table()[0]


def open_reader(
    source: Source,
    *,
    batch_size: int | None = None,
    columns: Names = None,
    filters: Filters = None,
    limit: int | None = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    infer: str | None = None,
    include_path_column: bool | str = False,
    on_corrupt: str = "error",
    max_record_size: int | str = GIB,
    max_columns: int = 10_000,
    compression: str | None = INFER,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> pa.RecordBatchReader:
    """Stream TFRecord files in bounded memory. Polars and DuckDB take the result as it is.

    Batches have `batch_size` rows but for the last, or else a few megabytes of records. With no schema
    given or stored, types are inferred from a sample, and a later record that does not fit is an error.
    """
    options = ReadOptions.of(**keywords(locals(), "source", "batch_size"))
    rows = None if batch_size is None else whole_number("batch_size", batch_size)
    scan = Scan(source, options)
    plan = scan.plan()
    batches = scan.batches(plan)
    sized = filter(len, batches) if rows is None else map(join, in_groups(batches, rows))
    return pa.RecordBatchReader.from_batches(plan.schema.to_arrow(), sized)


def iter_batches(
    source: Source,
    batch_size: int,
    *,
    shuffle: int = 0,
    seed: int | None = None,
    shard: tuple[int, int] | None = None,
    drop_last: bool = False,
    columns: Names = None,
    filters: Filters = None,
    limit: int | None = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    infer: str | None = None,
    include_path_column: bool | str = False,
    on_corrupt: str = "error",
    max_record_size: int | str = GIB,
    max_columns: int = 10_000,
    compression: str | None = INFER,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> Iterator[dict[str, Any]]:
    """Batches for training, as dicts of NumPy arrays.

    Scalars and fixed shapes are dense arrays, masked where they hold nulls; other lists are `Ragged`.
    `shuffle` mixes the files' order, and the rows in a buffer of that many, by `seed`. With
    `shard=(i, n)`, n readers get every row exactly once between them, whatever their seeds.
    """
    options = ReadOptions.of(
        **keywords(locals(), "source", "batch_size", "shuffle", "seed", "shard", "drop_last")
    )
    batch_size, drop_last = whole_number("batch_size", batch_size), flag("drop_last", drop_last)
    shuffle = 0 if shuffle is False else whole_number("shuffle (the rows in its buffer)", shuffle, 0)
    index, count = _shard(shard)
    if count > 1 and limit is not None:
        raise OptionError("limit= and shard= do not combine: cut the batches with itertools.islice.")
    random = np.random.default_rng(None if seed is None else [whole_number("seed", seed, 0), index])
    scan = Scan(source, options)
    plan = scan.plan().with_types(arrays.poolable)

    shares = arrays.share_files(scan.files, count)
    files = list(scan.files if shares is None else shares[index])
    if shuffle and limit is None:
        files = [files[position] for position in random.permutation(len(files))]
    select = None if shares else lambda chunks: arrays.share_records(chunks, scan.files, index, count)
    batches: Iterable[pa.RecordBatch] = decode_pieces(plan, map(Piece, files), options, select)
    groups = in_groups(arrays.shuffled(batches, shuffle, random) if shuffle else batches, batch_size)
    return (
        arrays.to_arrays(batch) for batch in map(join, groups) if len(batch) == batch_size or not drop_last
    )


def _shard(shard: Any) -> tuple[int, int]:
    match shard:
        case None:
            return 0, 1
        case (index, count) if whole_number("shard", index, 0) < whole_number("shard", count):
            return int(index), int(count)
    raise OptionError(f"shard={shard!r} is not valid. Use (i, n) with i from 0 to n - 1.")


def read_records(
    source: Source,
    *,
    limit: int | None = None,
    on_corrupt: str = "error",
    max_record_size: int | str = GIB,
    compression: str | None = INFER,
    storage_options: StorageOptions = None,
) -> Iterator[bytes]:
    """Each record's bytes, with both of its checksums verified."""
    options = ReadOptions.of(**keywords(locals(), "source"))
    return (
        payload for records in _verified(_files(source, options), options) for payload in records.payloads()
    )


def read_examples(
    source: Source,
    *,
    limit: int | None = None,
    record_type: str | None = None,
    on_corrupt: str = "error",
    max_record_size: int | str = GIB,
    compression: str | None = INFER,
    storage_options: StorageOptions = None,
) -> Iterator[Any]:
    """Each record as a `tfr.Example`, or as a `tfr.SequenceExample` in files that have those."""
    options = ReadOptions.of(**keywords(locals(), "source"))
    if options.wishes.record_type == RAW:
        raise OptionError("raw records are not messages. Use read_records().")
    return _messages(_verified(_files(source, options), options), options.wishes.record_type)


def _messages(chunks: Iterable[Records], record_type: str | None) -> Iterator[Any]:
    from google.protobuf.message import DecodeError

    from ._messages import Example, SequenceExample

    # The core says what is a message of ours and of which type; protobuf alone would accept most others.
    decoder = Decoder(Request(refuse_lists=record_type == EXAMPLE))
    sequence_files: set[int] = set()
    for records in chunks:
        file = records.positions.file
        if any([batch.is_sequence_example for batch in decoder.batches(records, records.positions)]):  # noqa: C419 - all are checked
            sequence_files.add(id(file))
        is_sequence = id(file) in sequence_files if record_type is None else record_type != EXAMPLE
        for index, payload in enumerate(records.payloads()):
            try:
                yield (SequenceExample if is_sequence else Example).FromString(payload)
            except DecodeError as error:
                raise SchemaError(
                    f"{error}. Use read_records() for its bytes.", **records.where(index)
                ) from None


def _files(source: Source, options: ReadOptions) -> list[DataFile]:
    listing = list_source(source, options.storage_options)
    warn_all(listing.warnings + confirm(listing.files, options.rules))
    return listing.files


def _verified(files: Iterable[DataFile], options: ReadOptions) -> Iterator[Records]:
    chunks = (records for file in files for records in read_frames(file, options.rules))
    verified = map_records(chunks, lambda records: [records], options.rules, 1)
    if options.limit is None:
        return verified
    return take_first(verified, options.limit, lambda records, count: records.select(slice(count)))


def count_records(
    source: Source,
    *,
    on_corrupt: str = "error",
    max_record_size: int | str = GIB,
    compression: str | None = INFER,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> int:
    """The number of records: from the manifest where there is one, else by verifying them all."""
    options = ReadOptions.of(**keywords(locals(), "source"))
    files = _files(source, options)
    trusted = [] if options.rules.skip else [file.entry.rows for file in files if file.entry]
    chunks = (r for f in files if options.rules.skip or not f.entry for r in read_frames(f, options.rules))
    return sum(trusted) + sum(
        map_records(chunks, lambda records: [len(records)], options.rules, options.threads)
    )


def infer_schema(
    source: Source,
    *,
    columns: Names = None,
    filters: Filters = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    infer: str | None = None,
    on_corrupt: str = "error",
    max_record_size: int | str = GIB,
    max_columns: int = 10_000,
    compression: str | None = INFER,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> Schema:
    """The stored schema if there is one; else one inferred from all records, or from a sample if asked."""
    return Scan(source, ReadOptions.of(**keywords(locals(), "source"))).plan("all").schema


def list_files(
    source: Source, *, filters: Filters = None, storage_options: StorageOptions = None
) -> list[str]:
    """The committed data files, in reading order. `filters` choose among Hive folders."""
    listing = list_source(source, storage_options)
    warn_all(listing.warnings)
    chosen, folders = Filter.of(filters), folder_types(listing.files)
    for name in chosen.columns:
        if listing.files and name not in folders:
            raise OptionError(
                f"files can be chosen only by their folders, and {name!r} is not one of {list(folders)}."
            )
    return [file.url for file in chosen.prune(listing.files, folders)]


def decode(
    records: Iterable[Any] | pa.Array | pa.ChunkedArray,
    *,
    columns: Names = None,
    filters: Filters = None,
    max_columns: int = 10_000,
    threads: int | None = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
) -> pa.Table:
    """Serialized records, as bytes or as an Arrow binary array, into a table. No file is involved."""
    return decode_records(records, ReadOptions.of(**keywords(locals(), "records")))
