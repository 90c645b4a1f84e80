"""TFRecord for Polars. Importing this adds `pl.scan_tfrecord` and `pl.read_tfrecord`."""

from collections.abc import Iterator
from typing import Unpack

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from arrow_tfr_registry.nesting import is_text, plain_type

from ._api.keywords import Reading, Source, spelled_out
from ._api.options import read_options
from ._dataset.snapshot import DataFile
from ._objects.retyping import in_schema, retyped
from ._scan.filters import folder_value
from ._scan.pipeline import take_first
from ._scan.plan import ScanPlan, plan_scan, read_whole

__all__ = ["read_tfrecord", "scan_tfrecord"]


def _schema_for_polars(schema: pa.Schema) -> pa.Schema:
    def change(type_: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(type_) and is_text(type_.value_type):
            return pa.dictionary(type_.index_type, pa.string())
        return pa.float32() if (plain := plain_type(type_)) == pa.float16() else plain

    return pa.schema([(field.name, retyped(field.type, change, keeps_sizes=True)) for field in schema])


def _frame(batches: list[pa.RecordBatch], schema: pa.Schema) -> pl.DataFrame:
    return pl.DataFrame(pa.Table.from_batches([in_schema(batch, schema) for batch in batches], schema))


def _may_hold(predicate: pl.Expr, folders: pl.DataFrame) -> pl.Expr:
    """For each file, whether its folders let any row pass."""
    if set(predicate.meta.root_names()) <= set(folders.columns):
        return predicate.fill_null(False)
    if len(parts := predicate.meta.pop()) == 2:
        for left, right in (parts, parts[::-1]):
            if predicate.meta.eq(left & right):
                return _may_hold(left, folders) & _may_hold(right, folders)
            if predicate.meta.eq(left | right):
                return _may_hold(left, folders) | _may_hold(right, folders)
    return pl.lit(True)


def _files_for(plan: ScanPlan, predicate: pl.Expr, types: pl.Schema) -> list[DataFile]:
    files = plan.snapshot.files
    names = [
        n for n in predicate.meta.root_names() if n in plan.folders and all(n in f.partition for f in files)
    ]
    if not names:
        return list(files)
    columns = {
        name: pa.concat_arrays(
            [
                folder_value(name, file.partition[name], plan.folders[name]).cast(
                    plain_type(plan.folders[name])
                )
                for file in files
            ]
        )
        for name in names
    }
    folders = pl.DataFrame(pa.table(columns)).cast({name: types[name] for name in names})
    verdicts = folders.with_columns(_may_hold(predicate, folders).alias(names[0]))[names[0]]
    return [file for file, may_hold in zip(files, verdicts) if may_hold]


@spelled_out
def scan_tfrecord(source: Source, **options: Unpack[Reading]) -> pl.LazyFrame:
    """TFRecord files as they are now, as a lazy frame; see `arrow_tfr.read_table`.

    A query decodes only its columns, opens only the partitions that it can use, and stops at its limit.
    """
    plan = plan_scan(source, read_options(options))
    schema = _schema_for_polars(plan.schema.to_arrow())
    types = _frame([], schema).schema

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        """Polars' limit comes before its predicate, and it does not apply that again."""
        columns = schema.names if columns is None else columns
        names = list(dict.fromkeys([*columns, *([] if predicate is None else predicate.meta.root_names())]))
        files = (
            plan.snapshot.files
            if predicate is None or rows is not None
            else _files_for(plan, predicate, types)
        )
        own = pa.schema(map(schema.field, names))
        for batch in take_first(plan.for_query(names, files), rows):
            frame = _frame([batch], own)
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if names == columns else frame.select(pl.nth(range(len(columns))))

    return register_io_source(frames, schema=types)


@spelled_out
def read_tfrecord(source: Source, **options: Unpack[Reading]) -> pl.DataFrame:
    """Read TFRecord files into a Polars frame; see `arrow_tfr.read_table`."""
    table = read_whole(source, read_options(options))[0]
    return _frame(table.to_batches(), _schema_for_polars(table.schema))


vars(pl).update(scan_tfrecord=scan_tfrecord, read_tfrecord=read_tfrecord)
