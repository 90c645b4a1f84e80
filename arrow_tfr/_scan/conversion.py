"""How decoded batches become the user's, under a schema that is settled."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.compatibility import Strictness, problems_reading
from arrow_tfr_registry.errors import IncompatibleSchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import RAW, Leaf, leaves_of
from arrow_tfr_registry.schema import Schema

from .._codec.assemble import Assembler
from .._codec.batches import Batch, Place
from .._codec.casts import from_wire
from .._codec.decoder import LIST_NAMES, Request
from .._codec.direct import Exporter
from .._codec.leniency import Leniency
from .._codec.levels import plain
from .._codec.metadata import TableMetadata, category_arrays
from .._codec.tables import batch_of
from .._dataset.snapshot import DataFile
from .._io.files import File
from .filters import Filter, folder_value


def check_readable(schema: Schema, files: Sequence[DataFile], strictness: Strictness, authority: str) -> None:
    """Hold a schema against each one that the files were written under, once."""
    examples = {file.description.schema: file for file in files if file.description}
    for stored, file in examples.items():
        if (
            stored is not None
            and stored != schema
            and (problems := problems_reading(schema, stored, strictness))
        ):
            written = (file.description and file.description.reference) or "a schema"
            raise IncompatibleSchemaError(
                f"this was written under {written} that {authority} would misread. Read it with no schema, "
                "types= or dynamic=, or with ones that agree.",
                problems=problems,
                path=file.url,
                column=next((name for name in schema.names if problems[0].startswith(repr(name))), None),
            )


@dataclasses.dataclass(frozen=True)
class Conversion:
    fields: Schema  # all that is decoded: the result's columns and the filter's
    columns: tuple[str, ...]  # of the result, in order, the path column among them
    authority: str = "the schema"
    advice: str = ""
    path_column: str | None = None
    passed_over: tuple[Leaf, ...] = ()
    strict: bool = False  # A key that nothing claims is an error.
    map_kinds: frozenset[str] | None = None  # if any other kind among the bare keys is an error
    refuse_lists: bool = False
    max_columns: int = 10_000
    strictness: Strictness = Strictness.READ
    filter: Filter = dataclasses.field(default_factory=Filter)
    metadata: TableMetadata = dataclasses.field(default_factory=TableMetadata)
    leniency: Leniency = dataclasses.field(default_factory=Leniency)
    max_value_size: int = 1 << 30

    @functools.cached_property
    def schema(self) -> Schema:
        """Of the result."""
        if list(self.columns) == self.fields.names:
            return self.fields
        path = Field(self.path_column or "", pa.string())
        fields = [path if name == self.path_column else self.fields[name] for name in self.columns]
        is_raw = self.fields.record_type == RAW
        return Schema(fields, record_type=None if is_raw else self.fields.record_type)

    @property
    def request(self) -> Request:
        return Request(
            tuple(leaves_of(self.fields)),
            self.passed_over,
            discover=self.strict,
            max_columns=self.max_columns,
            refuse_lists=self.refuse_lists,
            raw=self.fields.record_type == RAW,
            leniency=self.leniency,
        )

    def project(self, columns: Sequence[str]) -> "Conversion":
        """The same read for fewer columns. What each map gathers does not change."""
        wanted = {*columns, *self.filter.columns}
        if wanted >= set(self.fields.names) or self.fields.record_type == RAW:
            return dataclasses.replace(self, columns=tuple(columns))
        dropped = [leaf for leaf in leaves_of(self.fields) if leaf.column not in wanted]
        return dataclasses.replace(
            self,
            fields=Schema([f for f in self.fields if f.name in wanted], record_type=self.fields.record_type),
            columns=tuple(columns),
            passed_over=(*self.passed_over, *dropped),
            strict=False,
        )

    def with_types(self, change: Callable[[pa.DataType], pa.DataType]) -> "Conversion":
        """The same read into other layouts of the same values."""
        fields = [
            dataclasses.replace(field, type=change(field.type), range=None, values=None, length=None)
            for field in self.fields
        ]
        return dataclasses.replace(
            self, fields=Schema(fields, record_type=self.fields.record_type), metadata=TableMetadata()
        )

    @functools.cached_property
    def _assembler(self) -> Assembler:
        return Assembler(
            self.authority,
            self.advice,
            category_arrays(self.metadata, self.fields),
            self.leniency,
            self.max_value_size,
        )

    @functools.cached_property
    def _claimed(self) -> frozenset[Place]:
        return frozenset((key, leaf.in_lists) for leaf in leaves_of(self.fields) for key in leaf.all_keys)

    @functools.cached_property
    def _exporter(self) -> Exporter:
        names = dict.fromkeys([*self.columns, *self.fields.names])
        return Exporter([self.fields[name] for name in names if name in self.fields], self.schema.to_arrow())

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def convert(self, batch: Batch, file: File | None = None) -> pa.RecordBatch:
        arrays, exporter, is_used_up = {}, self._exporter, False
        if batch.core and exporter.names and (batch.rows < 4096 or len(exporter.names) > 4):
            exported, misfits, used = exporter.export(*batch.core)
            is_used_up = used == batch.core[0].num_seen
            folders = file.partition if file else ()
            if is_used_up and exporter.is_whole and not (misfits or folders or self.filter.alternatives):
                return exported
            arrays = dict(zip(exporter.names, exported.columns))
            for name in (*map(exporter.names.__getitem__, misfits), *folders):
                arrays.pop(name, None)
        for field in self.fields.fields:
            if field.name not in arrays:
                arrays[field.name] = self._column(field, batch, file)
        if not is_used_up:
            self._check_nothing_is_left(batch)
        if self.path_column and file:
            arrays[self.path_column] = pa.repeat(pa.scalar(file.url), batch.rows)
        result = batch_of([arrays[name] for name in self.columns], self.schema.to_arrow(), batch.rows)
        if not self.filter.alternatives:
            return result
        mask = self.mask(arrays)
        return result.filter(mask) if self.columns else batch_of([], result.schema, mask.true_count)

    def mask(self, arrays: dict[str, pa.Array]) -> pa.Array:
        """Which rows pass the filter."""
        for name in self.filter.columns:
            if name in self.fields and arrays[name].type == pa.float64() and not self.fields[name].encoding:
                arrays[name] = arrays[name].cast(pa.float32())  # as it was stored
        return self.filter.mask(arrays)

    def empty_table(self) -> pa.Table:
        """With one chunk, so that dictionary columns have their categories."""
        nothing = Batch(0, {}, {})
        arrays = [self._assembler.column(field, nothing) for field in self.schema]
        return pa.Table.from_batches([batch_of(arrays, self.schema.to_arrow(), 0)])

    def _column(self, field: Field, batch: Batch, file: File | None) -> pa.Array:
        """A Hive folder gives its value to each record that has none."""
        if file is None or field.name not in file.partition:
            return self._assembler.column(field, batch)
        feature = batch.features.get((leaves_of(field)[0].key, False))
        if feature and (not feature.array.null_count or pa.types.is_nested(field.type)):
            return self._assembler.column(field, batch)
        column = folder_value(field.name, file.partition[field.name], field.type)
        rows = np.zeros(batch.rows, np.int32)
        if feature:
            own = self._assembler.column(dataclasses.replace(field, nullable=True, default=None), batch)
            column = pa.concat_arrays([from_wire(column, plain(own).type), plain(own)])
            rows = np.where(own.is_null(), 0, np.arange(1, batch.rows + 1))
        return from_wire(column.take(rows), field.type, self._assembler.categories.get(field.name))

    def _check_nothing_is_left(self, batch: Batch) -> None:
        for place in sorted(batch.features.keys() - self._claimed) if self.strict else ():
            if (feature := batch.features[place]).kind:
                message = f"it has the key {place[0]!r}, which {self.authority} does not."
                raise self._assembler.error(message, batch, feature.kind_row, place[0])
        for (_, _, kind), feature in batch.maps.items() if self.map_kinds is not None else ():
            if kind and feature.kind and feature.keys and kind not in (self.map_kinds or ()):
                key = feature.keys[0].as_py()
                message = (
                    f"{key!r} is a {LIST_NAMES[kind]}, and no dynamic map takes that kind. Add one, as in "
                    'dynamic={"ints": pa.int64(), "floats": pa.float32(), "text": pa.string()}, or claim '
                    "it with columns=."
                )
                raise self._assembler.error(message, batch, feature.kind_row, key)
