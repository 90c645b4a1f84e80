"""TFRecord for DuckDB."""

from collections.abc import Sequence
from typing import Any, Unpack

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from arrow_tfr_registry.nesting import plain_type

from ._api.keywords import Reading, Source, spelled_out
from ._api.options import read_options
from ._objects.retyping import in_schema, retyped
from ._scan.filters import Filter
from ._scan.plan import ScanPlan, plan_scan

__all__ = ["read_tfrecord"]

if int(duckdb.__version__.partition(".")[0]) < 2:
    raise ImportError("this needs DuckDB 2.0 or later: older ones lose NaN when they filter an Arrow source.")


def _value_type(type_: pa.DataType) -> pa.DataType:
    if type_ in (pa.uuid(), pa.json_()):
        return type_
    others = {pa.float16(): pa.float32(), pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return others.get(plain := plain_type(type_), plain)


class _Table(ds.Dataset):
    """DuckDB passes columns and filters only to a pyarrow Dataset.

    This one has no C++ object behind it, and Arrow's own methods would crash on it. So no user may get it.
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
    ) -> ds.Scanner:
        """DuckDB leaves the filter's columns out, and does not apply it again."""
        plan, test = self._plan, Filter.of(filter).bound(self._schema)
        columns = self._schema.names if columns is None else list(columns)
        own = pa.schema(map(self._schema.field, dict.fromkeys([*columns, *test.columns])))
        batches = (
            in_schema(batch, own)
            for batch in plan.for_query(own.names, test.prune(plan.snapshot.files, plan.folders))
        )
        return ds.Scanner.from_batches(
            pa.RecordBatchReader.from_batches(own, batches), columns=columns, filter=filter
        )


@spelled_out
def read_tfrecord(
    source: Source, connection: duckdb.DuckDBPyConnection | None = None, **options: Unpack[Reading]
) -> duckdb.DuckDBPyRelation:
    """TFRecord files as they are now, as a relation for any number of queries; see `arrow_tfr.read_table`.

    A query decodes only its columns, and opens only the partitions that its filters allow.
    """
    return (connection or duckdb).from_arrow(_Table(plan_scan(source, read_options(options))))
