"""TFRecord for Polars. Importing this adds `pl.scan_tfrecord` and `pl.read_tfrecord`."""

import re
from collections.abc import Iterator
from typing import Unpack

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from arrow_tfr_registry.nesting import is_text

from ._filter.polars_predicates import from_polars
from ._objects.retyping import common_engine_type, in_schema, retyped
from ._options.declared import Reading, Source
from ._options.resolve import read_options
from ._options.signatures import spelled_out
from ._scan.pipeline import take_first
from ._scan.plan import plan_scan, read_whole

__all__ = ["read_tfrecord", "scan_tfrecord"]


def _schema_for_polars(schema: pa.Schema) -> pa.Schema:
    """Return the schema with each type replaced by one that Polars supports."""

    def change(type_: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(type_) and is_text(type_.value_type):
            return pa.dictionary(type_.index_type, pa.string())
        type_ = common_engine_type(type_)
        if pa.types.is_timestamp(type_) and re.fullmatch(r"[+-]\d\d:?(?!00)\d\d", type_.tz or ""):
            return pa.timestamp(type_.unit, "UTC")  # Polars has offsets of whole hours only.
        return type_

    return pa.schema([(field.name, retyped(field.type, change, keeps_sizes=True)) for field in schema])


def _to_polars(batches: list[pa.RecordBatch], schema: pa.Schema) -> pl.DataFrame:
    """Convert batches to a Polars frame, in types that Polars supports."""
    return pl.DataFrame(pa.Table.from_batches([in_schema(batch, schema) for batch in batches], schema))


@spelled_out
def scan_tfrecord(source: Source, **options: Unpack[Reading]) -> pl.LazyFrame:
    """Query the TFRecord files that exist now with Polars.

    A query decodes only its columns, skips the files and blocks that its filters rule out, and stops at its
    limit.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.

    Returns:
        A `polars.LazyFrame`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> arrow_tfr.polars.scan_tfrecord("ids.tfrecord").sum().collect().item()
        6
    """
    plan = plan_scan(source, read_options(options))
    schema = _schema_for_polars(plan.schema.to_arrow())
    types = _to_polars([], schema).schema

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        """Yield the frames for one query.

        The limit `rows` applies before the predicate. Polars does not apply the predicate again, so that must
        be done exactly here.
        """
        columns = schema.names if columns is None else columns
        names = list(dict.fromkeys([*columns, *([] if predicate is None else predicate.meta.root_names())]))
        query = None if predicate is None or rows is not None else from_polars(predicate, types)
        projected = pa.schema(map(schema.field, names))
        for batch in take_first(plan.for_query(names, query), rows):
            frame = _to_polars([batch], projected)
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if names == columns else frame.select(pl.nth(range(len(columns))))

    return register_io_source(frames, schema=types)


@spelled_out
def read_tfrecord(source: Source, **options: Unpack[Reading]) -> pl.DataFrame:
    """Read TFRecord files into a Polars frame.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.

    Returns:
        A `polars.DataFrame`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> arrow_tfr.polars.read_tfrecord("ids.tfrecord")["id"].to_list()
        [1, 2, 3]
    """
    table = read_whole(source, read_options(options))[0]
    return _to_polars(table.to_batches(), _schema_for_polars(table.schema))


vars(pl).update(scan_tfrecord=scan_tfrecord, read_tfrecord=read_tfrecord)
