"""Reading a source as a Dask frame."""

import dataclasses
import functools
import hashlib
import itertools
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import SchemaError, near_matches
from arrow_tfr_registry.nesting import axes_of, is_variable_list
from arrow_tfr_registry.record_types import ELWC, MESSAGE
from arrow_tfr_registry.schema import LAYOUT_KEY

from .._codec.messages import UNKNOWN_FIELDS, is_marked
from .._objects.to_frame import rectangular_cells, to_frame
from .._scan.conversion import Conversion
from .._scan.options import ReadOptions
from .._scan.plan import ScanPlan
from .._scan.splits import Split
from .cells import CellsArray, CellsDtype, NestedArrowArray
from .divisions import with_divisions
from .expression import Query, frame_of

# This key is in the attrs of a frame's meta, which outlives its graph when it is persisted.
_ORIGINS = "arrow_tfr_origins"
_MOST_ARGUMENTS = 1000  # A longer list in a task is the user's data, and holds no reader.


class Partition:
    """A wrapper for a split, which Dask would otherwise take apart because it is a dataclass."""

    def __init__(self, split: Split) -> None:
        self.split = split
        self._token = split.fingerprint()

    def __dask_tokenize__(self) -> str:
        return self._token


@dataclasses.dataclass(frozen=True)
class PartitionReader:
    """The function that reads each partition of a frame."""

    conversion: Conversion
    backend: str | None
    options: ReadOptions
    origins: Sequence[tuple[str, int]]  # the dataset folders and versions that it reads
    sorts: bool = False  # Dask takes the rows of a frame with known divisions to be sorted by the index.

    def __call__(
        self,
        partition: Partition,
        columns: Sequence[object],
        query: Query | None = None,
        head: int | None = None,
    ) -> pd.DataFrame:
        """Read the columns of a partition that have these labels.

        Rows that cannot pass `query`, and rows after the first `head`, may be left out.
        """
        index = self.conversion.metadata.index
        split = partition.split.narrowed(query.test if query else None)
        split = split.project([*index, *(self._names_by_label[label] for label in columns)])
        if head is not None and split.options.limit is None and not self.sorts:
            split = dataclasses.replace(split, options=dataclasses.replace(split.options, limit=head))
        batches = list(split.batches())
        df = self._to_frame(pa.Table.from_batches(batches, split.conversion.schema.to_arrow()))
        if any(map(is_marked, batches)):
            df.attrs[UNKNOWN_FIELDS] = True
        if split.kept_rows and not index:
            first, *others = map(pd.RangeIndex.from_range, split.kept_rows)
            df.index = first.append(others)[: len(df)]
        return df.sort_index(kind="stable") if self.sorts and not df.index.is_monotonic_increasing else df

    @functools.cached_property
    def types_by_label(self) -> dict[object, pa.Field]:
        """The field of each column whose values pandas sees as they are in Arrow."""
        schema, special = self.conversion.schema.to_arrow(), self.conversion.metadata.dtypes
        return {
            label: schema.field(name) for label, name in self._names_by_label.items() if name not in special
        }

    @functools.cached_property
    def meta(self) -> pd.DataFrame:
        """An empty frame with the columns and dtypes of every partition."""
        return self._to_frame(self.conversion.empty_table())

    @functools.cached_property
    def _names_by_label(self) -> dict[object, str]:
        """The schema's column name for each of the frame's labels."""
        return dict(
            zip(
                self.meta.columns,
                (n for n in self.conversion.columns if n not in self.conversion.metadata.index),
            )
        )

    def _to_frame(self, table: pa.Table) -> pd.DataFrame:
        """Convert a table to pandas, with dtypes that depend on the schema alone and not on its values."""
        metadata = self.conversion.metadata
        if not table.num_rows:
            table = self.conversion.empty_table().select(table.column_names)
        complete = set(metadata.complete)
        nullable = {
            field.name
            for field in table.schema
            if field.nullable
            and field.name not in complete
            and (pa.types.is_integer(field.type) or field.type == pa.bool_())
        }
        nested = {
            field.name for field in table.schema if pa.types.is_nested(field.type) or axes_of(field.type)[0]
        }
        backends = {name: backend for name, backend in metadata.backends.items() if name not in nested}
        df = to_frame(
            table, dataclasses.replace(metadata, backends=backends), self.backend, nullable=nullable
        )
        names = [name for name in table.column_names if name not in metadata.index]
        for position, name in enumerate(names):
            type_ = table.schema.field(name).type
            if name in metadata.dtypes and not self.backend:
                continue
            if self.backend == "pyarrow":
                if name in nested:
                    df.isetitem(position, NestedArrowArray(table[name]))
            elif _spoiled_by_shuffle(type_) or rectangular_cells(table.schema).get(name):
                df.isetitem(position, CellsArray(df.iloc[:, position].to_numpy(copy=True), CellsDtype(type_)))
        return df

    def __dask_tokenize__(self) -> str:
        """Return a hash of all that bears on the result. A `repr` would leave out parts of long values."""
        return hashlib.sha256(
            pickle.dumps((self.conversion, self.backend, self.options, self.origins, self.sorts))
        ).hexdigest()


def _spoiled_by_shuffle(type_: pa.DataType) -> bool:
    """Tell whether Dask's shuffle would damage cells of this type: dicts, or arrays of several axes."""
    while is_variable_list(type_) and is_variable_list(type_.value_type):
        type_ = type_.value_type
    axes, inner = axes_of(type_)
    return len(axes) > 1 or pa.types.is_nested(inner)


def read_frame(
    plan: ScanPlan, size: int | None, backend: str | None, calculates_divisions: bool
) -> dd.DataFrame:
    """Return a Dask frame for a scan plan, in partitions of about `size` bytes, or one a file if None."""
    reader = PartitionReader(plan.conversion, backend, plan.options, plan.snapshot.origins)
    meta = reader.meta
    has_all_categories = plan.options.spec.schema is None and all(file.entry for file in plan.snapshot.files)
    names = reader._names_by_label
    unknown = [
        label
        for label, dtype in meta.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype)
        and not (has_all_categories and names[label] in plan.conversion.metadata.categories)
    ]
    meta = dd.utils.clear_known_categories(meta, cols=unknown, index=not has_all_categories)
    if plan.snapshot.origins:
        meta.attrs[_ORIGINS] = list(plan.snapshot.origins)
    if plan.schema.record_type in (ELWC, MESSAGE):
        meta.attrs[LAYOUT_KEY] = plan.schema.to_json()
    splits: Sequence[Split] = plan.splits(size)
    divisions = None
    if calculates_divisions and len(plan.conversion.metadata.index) == 1:
        splits, divisions = with_divisions(splits, plan.conversion.metadata.index[0])
        reader = dataclasses.replace(reader, sorts=divisions is not None)
    return frame_of(reader, list(map(Partition, splits)), meta, divisions)


def origins_of(graph: Mapping[Any, Any], attrs: Mapping[Any, Any]) -> set[tuple[str, int]]:
    """Return the dataset folders and versions that a collection's rows come from.

    They are found in the tasks of its graph, however those were fused, and in the `attrs` of its meta.
    """
    origins: set[tuple[str, int]] = set(attrs.get(_ORIGINS, ()))
    pending, seen = list(graph.values()), {}
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        if isinstance(item, PartitionReader):
            origins.update(item.origins)
        elif type(item) in (list, tuple, dict):
            pending += itertools.islice(item.values() if type(item) is dict else item, _MOST_ARGUMENTS)
        elif isinstance(item, functools.partial) or type(item).__module__ == "dask._task_spec":
            pending += [getattr(item, name, None) for name in ("func", "args", "kwargs", "keywords", "value")]
        else:
            continue
        seen[id(item)] = item
    return origins


def with_index(plan: ScanPlan, names: Sequence[str]) -> ScanPlan:
    """Return a plan whose frames have these columns as their index."""
    conversion = plan.conversion
    if name := next((name for name in names if name not in conversion.columns), None):
        raise SchemaError(
            f"there is no column {name!r}. {near_matches(name, conversion.columns)}", column=name
        )
    metadata = dataclasses.replace(conversion.metadata, index=list(names))
    return dataclasses.replace(plan, conversion=dataclasses.replace(conversion, metadata=metadata))
