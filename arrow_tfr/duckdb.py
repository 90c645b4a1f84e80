"""TFRecord for DuckDB."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from ._codec.tables import rows_where
from ._filter.predicate import Predicate, parse_filter
from ._objects.retyping import common_engine_type, in_schema, retyped
from ._options.declared import Reading, Source
from ._options.resolve import read_options
from ._options.signatures import spelled_out
from ._scan.plan import ScanPlan, plan_scan

__all__ = ["read_tfrecord"]

if int(duckdb.__version__.partition(".")[0]) < 2:
    raise ImportError("this needs DuckDB 2.0 or later: older ones lose NaN when they filter an Arrow source.")


def _value_type(type_: pa.DataType) -> pa.DataType:
    """Return the Arrow type in which DuckDB receives values of this type."""
    if type_ in (pa.uuid(), pa.json_()):
        return type_
    others = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    common = common_engine_type(type_)
    return others.get(common, common)


@dataclasses.dataclass
class _Scanner:
    """The part of a scanner that DuckDB uses. Arrow's own would reserve column names like `__filename`."""

    reader: pa.RecordBatchReader

    def to_reader(self) -> pa.RecordBatchReader:
        return self.reader


class _Table(ds.Dataset):
    """A scan plan that poses as a pyarrow Dataset, since DuckDB pushes columns and filters only into those.

    It has no C++ object behind it, and Arrow's own methods would crash on it. So it must never reach a user.
    """

    def __init__(self, plan: ScanPlan) -> None:
        self._plan = plan
        self._schema = pa.schema(
            [(f.name, retyped(f.type, _value_type, keeps_sizes=True)) for f in plan.schema]
        )

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def scanner(
        self, columns: Sequence[str] | None = None, filter: pc.Expression | None = None, **_: Any
    ) -> _Scanner:
        """Return a scanner of the columns and rows that one query needs.

        DuckDB leaves the filter's columns out of `columns`. It does not apply the filter again, so that must
        be done exactly here.
        """
        query, types = parse_filter(filter), dict(zip(self._schema.names, self._schema.types))
        predicate = query and Predicate.bind(query, types)
        columns = list(types if columns is None else columns)
        needed = dict.fromkeys([*columns, *(predicate.columns if predicate else ())])
        schema = pa.schema(map(self._schema.field, needed))

        def batches() -> Iterator[pa.RecordBatch]:
            for decoded in self._plan.for_query(schema.names, query):
                batch = in_schema(decoded, schema)
                if predicate:
                    mask = predicate.mask(dict(zip(schema.names, batch.columns)), len(batch))
                    yield rows_where(batch.select(columns), mask)
                else:
                    yield batch.select(columns)

        return _Scanner(pa.RecordBatchReader.from_batches(pa.schema(map(schema.field, columns)), batches()))


@spelled_out
def read_tfrecord(
    source: Source, connection: duckdb.DuckDBPyConnection | None = None, **options: Unpack[Reading]
) -> duckdb.DuckDBPyRelation:
    """Query the TFRecord files that exist now with DuckDB.

    A query decodes only its columns, and skips the files and blocks that its filters rule out.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.
        connection: The DuckDB connection to use. The default is DuckDB's own.

    Returns:
        A relation, which serves any number of queries.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> arrow_tfr.duckdb.read_tfrecord("ids.tfrecord").sum("id").fetchall()
        [(6,)]
    """
    return (connection or duckdb).from_arrow(_Table(plan_scan(source, read_options(options))))
