"""Reading and writing Parquet and Arrow IPC."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from arrow_tfr_errors import SchemaError

from .._dataset.snapshot import DataFile
from .inputs import Input

_BATCH_BYTES = 8 << 20
_ROW_GROUP_BYTES = 64 << 20


def _read_file(file: DataFile, format_: str, wanted: set[str] | None) -> Iterator[Any]:
    """Yield a file's schema, and then its batches. Of a Parquet file, only the `wanted` columns are read."""
    with file.open() as stream:
        try:
            if format_ == "parquet":
                parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                yield parquet.schema_arrow
                names = (
                    None
                    if wanted is None
                    else [name for name in parquet.schema_arrow.names if name in wanted]
                )
                for index in range(parquet.num_row_groups):
                    group = parquet.metadata.row_group(index)
                    rows = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), 65_536)
                    yield from parquet.iter_batches(rows, [index], names)
                return
            is_file = stream.read(6) == b"ARROW1"
            stream.seek(0)
            reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
            yield reader.schema
            yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        except pa.ArrowInvalid as error:
            raise SchemaError(f"this cannot be read as {format_}: {error}", path=file.url) from None


def read(source: Input) -> pa.RecordBatchReader:
    """Stream Parquet or Arrow IPC files under the union of their schemas."""
    wanted = source.wanted
    schemas = [next(_read_file(file, source.format, wanted)) for file in source.files]
    batches = (
        (file, batch)
        for file in source.files
        for batch in itertools.islice(_read_file(file, source.format, wanted), 1, None)
    )
    return source.reader(pa.unify_schemas(schemas, promote_options="permissive"), batches)


def write(schema: pa.Schema, batches: Iterable[pa.RecordBatch], stream: Any, format_: str) -> None:
    """Write batches as an Arrow IPC file if `format_` is "arrow", and as Parquet otherwise."""
    if format_ == "arrow":
        with pa.ipc.new_file(
            stream, schema, options=pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        ) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return
    with pq.ParquetWriter(stream, schema) as writer:
        group: list[pa.RecordBatch] = []
        size = 0
        for batch in batches:
            group.append(batch)
            size += batch.get_total_buffer_size()
            if size > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        writer.write_table(pa.Table.from_batches(group, schema))
