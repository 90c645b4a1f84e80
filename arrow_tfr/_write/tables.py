"""Tables, frames and Arrow streams as a payload."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import INT64, is_temporal, plain_type, wire_kind
from arrow_tfr_registry.value_json import values_to_json
from arrow_tfr_storage.threads import ordered_map

from .._codec.assemble import default_array
from .._codec.casts import cast_losslessly
from .._codec.checking import fields_to_check
from .._codec.diagnostics import Diagnostics
from .._codec.levels import Mismatch, plain
from .._codec.metadata import MAX_CATEGORIES, TableMetadata, merge_categories
from .._codec.planning import plan_encoder
from .._codec.record_formats import stored_schema
from .._codec.tables import batch_bytes, batch_of
from .._io.writer import Block
from .._objects.foreign import check_polars_types, is_foreign_table, stream_of
from .._objects.from_frame import from_frame
from .options import WriteOptions
from .payload import Content, by_folder, check_partition_columns

_Work = tuple[int, list[pa.RecordBatch]]  # the number of its first row, and its slices


class TablePayload:
    """Whatever the types alone rule out is refused on construction, before any file exists."""

    def __init__(
        self,
        data: Any,
        options: WriteOptions,
        index: bool | None = None,
        diagnostics: Diagnostics | None = None,
    ) -> None:
        self._options = options
        self.diagnostics = diagnostics or Diagnostics()
        self._metadata = TableMetadata()
        self.rows: int | None = None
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
        check_partition_columns(self.schema, options.partitions)

        self._categorical = [
            name
            for name in types.names
            if pa.types.is_dictionary(types.field(name).type)
            and pa.types.is_dictionary(self.schema[name].type)
        ]
        self._ruled: list[Field] = []  # whose rules some batch so far may break
        self._dictionaries: dict[str, pa.Array] = {}  # the last seen
        self._categories: dict[str, list[Any] | None] = {}  # None once there are too many

    def blocks(self) -> Iterator[Block]:
        for blocks in self._map(self._frame):
            yield from blocks

    def records(self) -> Iterator[tuple[pa.Buffer, np.ndarray]]:
        """Without frames."""
        return self._map(lambda batch: self.encoder.encode(batch, framed=False, ruled=self._ruled))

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
        metadata = dataclasses.replace(self._metadata, categories=categories, complete=complete)
        return Content(stored_schema(self.schema), self.diagnostics, metadata)

    def _map(self, convert: Any) -> Iterator[Any]:
        def work(item: _Work) -> Any:
            first_row, slices = item
            batch = slices[0]
            if len(slices) > 1:
                columns = [
                    pa.concat_arrays([plain(s.column(i)) for s in slices]) for i in range(batch.num_columns)
                ]
                types = pa.schema(zip(batch.schema.names, (column.type for column in columns)))
                batch = batch_of(columns, types, sum(map(len, slices)))
            try:
                return convert(batch)
            except SchemaError as error:
                raise error._in_table(first_row) from None

        is_table = isinstance(self._data, pa.Table)
        threads = 1 if is_table and self._data.get_total_buffer_size() < 1 << 18 else self._options.threads
        return ordered_map(work, self._cut(self._data.to_batches() if is_table else self._data), threads)

    def _frame(self, batch: pa.RecordBatch) -> list[Block]:
        data, bounds = self.encoder.encode(batch, framed=True, ruled=self._ruled)
        folders = {}
        for name in self._options.partitions:
            field = self.schema[name]
            absent = pa.nulls(1) if field.default is None else default_array(field)
            column = (
                batch[name] if name in batch.schema.names else absent.take(np.zeros(len(batch), np.int32))
            )
            folders[name] = cast_losslessly(plain(column), plain_type(field.type))
        return by_folder(data, bounds, folders)

    def _cut(self, batches: Iterable[pa.RecordBatch]) -> Iterator[_Work]:
        """Large batches are sliced, and small ones joined, to one size of output."""
        target = batch_bytes(len(self.schema))
        key_sizes = {
            field.name: sum(len(leaf.key) + 10 for leaf in leaves_of(field)) for field in self.schema
        }
        first_row, size = 0, 0.0
        slices: list[pa.RecordBatch] = []
        for batch in batches:
            # One test of a whole batch costs less than one of each slice.
            names = {field.name for field in (*self._ruled, *fields_to_check(self.schema._with_rules, batch))}
            self._ruled = [field for field in self.schema._with_rules if field.name in names]
            for name in self._categorical:
                self._note_categories(name, batch[name].dictionary)
            sizes = (
                (key_sizes[name] + _decoded_size(array) / len(array)) * (1 - array.null_count / len(array))
                + 4
                for name, array in zip(batch.schema.names, batch.columns if len(batch) else ())
            )
            row_size = 16 + sum(sizes)  # of output, and of the encoder's scratch
            step = max(int(target / row_size), 1)
            for start in range(0, len(batch), step):
                part = batch.slice(start, min(step, len(batch) - start))
                if slices and size + len(part) * row_size > target / 4:
                    yield first_row, slices
                    first_row, size, slices = first_row + sum(map(len, slices)), 0.0, []
                slices.append(part)
                size += len(part) * row_size
        if slices:
            yield first_row, slices

    def _note_categories(self, name: str, dictionary: pa.Array) -> None:
        type_, known = self.schema[name].type, self._categories.get(name, [])
        if known is None or (name in self._dictionaries and self._dictionaries[name].equals(dictionary)):
            return
        self._dictionaries[name] = dictionary
        self._categories[name] = None
        if type_.ordered or max(len(dictionary), len(known)) <= MAX_CATEGORIES:
            try:
                values = cast_losslessly(plain(dictionary).drop_null(), plain_type(type_))
            except Mismatch:  # Writing refuses it, if it is used.
                return
            self._categories[name] = merge_categories(name, [known, values_to_json(values)], type_.ordered)


def is_table(data: Any) -> bool:
    """And not items."""
    return isinstance(data, pd.DataFrame) or hasattr(data, "__arrow_c_stream__") or is_foreign_table(data)


def as_arrow(data: Any) -> pa.Table | pa.RecordBatchReader:
    if isinstance(data, pa.Table | pa.RecordBatchReader):
        return data
    check_polars_types(data)
    if is_foreign_table(data):
        return stream_of(data)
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
    if isinstance(array, pa.DictionaryArray):
        return len(array) * _decoded_size(array.dictionary) / max(len(array.dictionary), 1)
    try:
        return array.nbytes
    except pa.ArrowException:  # Views cannot tell which bytes are theirs.
        return min(array.get_total_buffer_size(), 4096 * len(array))
