"""A payload of a table, a frame or an Arrow stream."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import INT64, is_temporal, plain_type, wire_kind
from arrow_tfr_registry.record_types import MESSAGE
from arrow_tfr_registry.value_json import values_to_json
from arrow_tfr_storage.threads import ordered_map

from .._codec.assemble import default_array
from .._codec.casts import cast_losslessly
from .._codec.checking import fields_to_check
from .._codec.diagnostics import Diagnostics
from .._codec.inference import is_inferable, misleads_inference
from .._codec.levels import Mismatch, plain
from .._codec.messages import UNKNOWN_FIELDS, is_marked
from .._codec.metadata import MAX_CATEGORIES, TableMetadata, merge_categories
from .._codec.planning import plan_encoder
from .._codec.record_formats import stored_schema
from .._codec.tables import batch_bytes, batch_of
from .._dataset.embedded import header_for
from .._io.embedding import NO_HEADER, FileHeader
from .._io.writer import Block
from .._objects.foreign import from_foreign_table, is_foreign_table
from .._objects.from_frame import from_frame
from .options import WriteOptions
from .payload import Content, by_folder, check_partition_columns
from .upsert import check_upserted_columns

T = TypeVar("T")
_Chunk = tuple[int, list[pa.RecordBatch]]  # the number of its first row, and the slices to encode together


class TablePayload:
    """A table, a frame or an Arrow stream, encoded in chunks on several threads.

    The constructor raises for types that cannot be written, so that happens before any file exists.
    """

    def __init__(
        self,
        data: Any,
        options: WriteOptions,
        index: bool | None = None,
        diagnostics: Diagnostics | None = None,
        metadata: TableMetadata | None = None,
    ) -> None:
        self._options = options
        self.diagnostics = diagnostics or Diagnostics()
        self._metadata = metadata or TableMetadata()
        self.rows: int | None = None
        is_lossy = isinstance(data, pd.DataFrame) and UNKNOWN_FIELDS in data.attrs
        if isinstance(data, pd.DataFrame):
            frame = from_frame(data, index, options.spec, self.diagnostics)
            data, types, self._metadata = frame.table, frame.schema, frame.metadata
        else:
            data = as_arrow(data)
            types = data.schema
        if isinstance(data, pa.Table):
            self.rows = data.num_rows
        self._data = data
        self.encoder = plan_encoder(types, options.spec, self.diagnostics)
        self.schema = self.encoder.schema
        if is_lossy or is_marked(data):
            self.refuse_lossy_messages()
        check_partition_columns(self.schema, options.partitions)
        if options.on:
            check_upserted_columns(self.schema, types.names, options.on)

        self._categorical = [
            name
            for name in types.names
            if pa.types.is_dictionary(types.field(name).type)
            and pa.types.is_dictionary(self.schema[name].type)
        ]
        self._fields_to_check: list[Field] = []  # fields whose rules a batch so far may break
        self._dictionaries: dict[str, pa.Array] = {}  # the last dictionary seen in each column
        self._categories: dict[str, list[Any] | None] = {}  # None once there are too many
        # The categories that rows use, as the repr of their JSON.
        self._used: dict[str, set[str]] = collections.defaultdict(set)
        self._header: FileHeader | None = None
        self._added_bytes = 0.0  # about how much larger a row is while it is encoded than in Arrow
        self._lock = threading.Lock()

    def refuse_lossy_messages(self) -> None:
        """Raise for rows that lost unknown fields when they were read, if they are written as messages.

        The user can allow that with `drop_unknown_fields`.
        """
        if self.schema.record_type == MESSAGE and not self._options.spec.drop_unknown_fields:
            raise SchemaError(
                "these rows were read from messages with fields that their descriptor lacks, so the new "
                "messages would lose those. Pass drop_unknown_fields=True to write them anyway."
            )

    def _plan_from(self, sample: pa.Table | pa.RecordBatch) -> None:
        """Settle the files' header and estimate a row's size, from the table or a stream's first batch."""
        embeds = self._options.embed_schema
        is_partial = len(self.schema) > sample.num_columns
        always = embeds and is_inferable(self.schema) and (is_partial or misleads_inference(sample))
        self._header = header_for(
            self.schema, self._metadata, is_exact=self.encoder.is_exact, embeds=embeds, always=always
        )
        fields = map(self.schema.__getitem__, sample.schema.names)
        self._added_bytes = 16 + sum(map(_added_size, fields, sample.columns))

    def _observe(self, batch: pa.RecordBatch) -> None:
        """Note a batch's categories, and which rules it may break. One test of it all costs least."""
        names = {
            field.name for field in (*self._fields_to_check, *fields_to_check(self.schema._with_rules, batch))
        }
        self._fields_to_check = [field for field in self.schema._with_rules if field.name in names]
        for name in self._categorical:
            self._note_categories(name, batch[name].dictionary)
            if self._options.drops_unused_categories:
                self._used[name].update(map(repr, values_to_json(plain(batch[name].unique()).drop_null())))

    @functools.cached_property
    def _table(self) -> pa.Table:
        """The data, if it is a table, once all of it has been observed."""
        if self._categorical or self.schema._with_rules:
            for batch in self._data.to_batches():
                self._observe(batch)
        if len(self._data):
            self._plan_from(self._data)
        return self._data

    def _observed(self) -> Iterator[pa.RecordBatch]:
        """Yield the data's batches, after observing them."""
        if self.rows is not None:
            yield from self._table.to_batches()
            return
        for batch in self._data:
            if is_marked(batch):
                self.refuse_lossy_messages()
            self._observe(batch)
            if self._header is None and len(batch):
                self._plan_from(batch)
            yield batch

    def blocks(self) -> Iterator[Block]:
        for blocks in self._map_chunks(self._encode_blocks, self._observed(), self._threads):
            yield from blocks

    def blocks_between(self, start: int, stop: int, threads: int) -> Iterator[Block]:
        """Yield the blocks of some rows of a table. Several threads may call this at once."""
        with self._lock:
            batches = self._table.slice(start, stop - start).to_batches()
        for blocks in self._map_chunks(self._encode_blocks, batches, min(threads, self._threads), start):
            yield from blocks

    @functools.cached_property
    def _threads(self) -> int:
        """The number of threads to encode with. A small table takes only one."""
        is_small = self.rows is not None and self._data.get_total_buffer_size() < 1 << 18
        return 1 if is_small else self._options.threads

    def records(self) -> Iterator[Block]:
        """Yield the serialized records of each chunk, without frames."""

        def encode(batch: pa.RecordBatch) -> Block:
            return self.encoder.encode(batch, framed=False, ruled=self._fields_to_check).replace(columns=None)

        return self._map_chunks(encode, self._observed(), self._threads)

    def content(self) -> Content:
        if isinstance(self._data, pa.Table):  # A table with no rows has no batches, and still has categories.
            for name in self._categorical:
                for chunk in self._data[name].chunks[:1]:
                    self._note_categories(name, chunk.dictionary)
        complete = [
            field.name
            for field in self.schema
            if wire_kind(field.type) == INT64
            and not is_temporal(field.type)
            and field.name not in self.diagnostics.with_nulls
        ]
        categories = {name: values for name, values in self._categories.items() if values is not None}
        if self._options.drops_unused_categories:
            categories = {
                n: [v for v in values if repr(v) in self._used[n]] for n, values in categories.items()
            }
        metadata = dataclasses.replace(self._metadata, categories=categories, complete=complete)
        return Content(
            stored_schema(self.schema), self.diagnostics, metadata, header=self._header or NO_HEADER
        )

    def _map_chunks(
        self,
        convert: Callable[[pa.RecordBatch], T],
        batches: Iterable[pa.RecordBatch],
        threads: int,
        first: int = 0,
    ) -> Iterator[T]:
        """Apply `convert` to chunks of batches that begin at row `first`, and yield its results."""

        def work(item: _Chunk) -> T:
            first_row, slices = item
            try:
                return convert(_joined(slices))
            except SchemaError as error:
                raise error._in_table(first_row) from None

        return ordered_map(work, self._chunks(batches, first), threads)

    def _encode_blocks(self, batch: pa.RecordBatch) -> list[Block]:
        """Encode a batch as framed records, in one block for each Hive folder."""
        block = self.encoder.encode(batch, framed=True, ruled=self._fields_to_check)
        folders = {}
        for name in self._options.partitions:
            field = self.schema[name]
            absent = pa.nulls(1) if field.default is None else default_array(field)
            column = (
                batch[name] if name in batch.schema.names else absent.take(np.zeros(len(batch), np.int32))
            )
            folders[name] = cast_losslessly(plain(column), plain_type(field.type))
        return by_folder(block.replace(header=self._header), folders)

    def _chunks(self, batches: Iterable[pa.RecordBatch], first_row: int) -> Iterator[_Chunk]:
        """Slice large batches and group small ones, so that chunks have about the same encoded size."""
        target, size = batch_bytes(len(self.schema)), 0.0
        slices: list[pa.RecordBatch] = []
        for batch in filter(len, batches):
            row_size = self._added_bytes + self._value_bytes(batch) / len(batch)
            step = max(int(target / row_size), 1)
            for start in range(0, len(batch), step):
                part = batch.slice(start, min(step, len(batch) - start)) if step < len(batch) else batch
                if slices and size + len(part) * row_size > target / 4:
                    yield first_row, slices
                    first_row, size, slices = first_row + sum(map(len, slices)), 0.0, []
                slices.append(part)
                size += len(part) * row_size
        if slices:
            yield first_row, slices

    def _value_bytes(self, batch: pa.RecordBatch) -> float:
        """Estimate the size of a batch's values. Only encoded and view types need a look at each column."""
        return sum(map(_decoded_size, batch.columns)) if self._has_encoded_types else batch.nbytes

    @functools.cached_property
    def _has_encoded_types(self) -> bool:
        """Whether any column is or holds a dictionary or a view type."""
        return any(
            word in str(type_) for type_ in set(self._data.schema.types) for word in ("dictionary", "_view")
        )

    def _note_categories(self, name: str, dictionary: pa.Array) -> None:
        """Add a dictionary's values to the categories that the manifest will store for a column."""
        type_, known = self.schema[name].type, self._categories.get(name, [])
        if known is None or (name in self._dictionaries and self._dictionaries[name].equals(dictionary)):
            return
        self._dictionaries[name] = dictionary
        self._categories[name] = None
        if type_.ordered or max(len(dictionary), len(known)) <= MAX_CATEGORIES:
            try:
                values = cast_losslessly(plain(dictionary).drop_null(), plain_type(type_))
            except Mismatch:  # The encoder raises for such a value, if a row uses it.
                return
            self._categories[name] = merge_categories(name, [known, values_to_json(values)], type_.ordered)


def _added_size(field: Field, column: pa.Array | pa.ChunkedArray) -> float:
    """Estimate the bytes that encoding a column adds to a row, beyond the column's size in Arrow.

    A value gains its key and 4 bytes of scratch space. A null of a fixed width takes room only in Arrow.
    """
    nulls, keys = column.null_count / len(column), sum(len(leaf.key) + 10 for leaf in leaves_of(field))
    width = column.type.bit_width // 8 if nulls and pa.types.is_primitive(column.type) else 0
    return 4 + keys * (1 - nulls) - width * nulls


def _joined(slices: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Concatenate batches. Dictionaries are decoded first, since those of the batches may differ."""
    batch = slices[0]
    if len(slices) == 1:
        return batch
    if batch.num_columns and all(type(type_) in (pa.DataType, pa.ListType) for type_ in batch.schema.types):
        return pa.concat_batches(slices)
    columns = [pa.concat_arrays([plain(part.column(i)) for part in slices]) for i in range(batch.num_columns)]
    types = pa.schema(zip(batch.schema.names, (column.type for column in columns)))
    return batch_of(columns, types, sum(map(len, slices)))


def is_table(data: Any) -> bool:
    """Tell whether data is a table, a frame or an Arrow stream, as opposed to an iterable of items."""
    return isinstance(data, pd.DataFrame) or hasattr(data, "__arrow_c_stream__") or is_foreign_table(data)


def as_arrow(data: Any) -> pa.Table | pa.RecordBatchReader:
    """Return any table or stream other than a pandas frame as an Arrow table or reader."""
    if isinstance(data, pa.Table | pa.RecordBatchReader):
        return data
    if is_foreign_table(data):
        return from_foreign_table(data)
    if isinstance(data, pa.RecordBatch):
        return pa.Table.from_batches([data])
    if not hasattr(data, "__arrow_c_stream__") or isinstance(data, pd.Series | pa.ChunkedArray):
        raise OptionError(
            "expected a table, a frame or an Arrow stream (__arrow_c_stream__), not "
            f"{type(data).__module__}.{type(data).__name__}. "
            "Dicts, messages and bytes go to write_records(). A Dask collection goes to arrow_tfr.dask, or, "
            "for schema_of, give its .head()."
        )
    return pa.RecordBatchReader.from_stream(data)


def _decoded_size(array: pa.Array) -> float:
    """Estimate an array's size in bytes once any dictionary encoding is undone."""
    if isinstance(array, pa.DictionaryArray):
        return len(array) * _decoded_size(array.dictionary) / max(len(array.dictionary), 1)
    try:
        return array.nbytes
    except pa.ArrowException:  # View types share buffers, so Arrow cannot give their size.
        return min(array.get_total_buffer_size(), 4096 * len(array))
