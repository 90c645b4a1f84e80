"""Converting decoded batches into the record batches that the user gets, once the schema is resolved."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import IncompatibleSchemaError, listing
from arrow_tfr_registry.compatibility import Strictness, problems_reading
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Leaf, keys_of, leaves_of
from arrow_tfr_registry.nesting import FLOAT, plain_type
from arrow_tfr_registry.record_types import EXAMPLES, MESSAGE, RAW, has_features, is_example
from arrow_tfr_registry.schema import Schema

from .._codec.assemble import Assembler
from .._codec.batches import Batch, Place
from .._codec.casts import from_wire
from .._codec.decoder import LIST_NAMES, Request, fixed_size
from .._codec.direct import Exporter
from .._codec.leniency import Leniency
from .._codec.levels import plain
from .._codec.messages import marked_if, with_whole_oneofs
from .._codec.metadata import TableMetadata, category_arrays
from .._codec.ranking import example_schema
from .._codec.tables import batch_of, join, rows_where
from .._dataset.embedded import another_schema, description_in
from .._dataset.snapshot import DataFile
from .._filter.predicate import Predicate, path_to
from .._filter.syntax import Filter
from .._io.embedding import FileHeader
from .._io.files import File
from .partitions import folder_values

_MAX_NULL_VALUES = 1 << 24


def _is_rounded(name: str, fields: Schema, types: Mapping[str, pa.DataType]) -> bool:
    """Tell whether the column, child or map entry of this name has doubles that are stored in a FloatList."""
    found = path_to(name, types)
    if found is None or found[0][0] not in fields:
        return False
    field = fields[found[0][0]]
    key = "/".join([keys_of(field)[0], *found[0][1:]])
    leaves = (leaf for leaf in leaves_of(field) if leaf.is_map or leaf.base(leaf.key) == key)
    return pa.types.is_float64(plain_type(found[1])) and any(leaf.kind == FLOAT for leaf in leaves)


def check_readable(schema: Schema, files: Sequence[DataFile], strictness: Strictness, authority: str) -> None:
    """Raise IncompatibleSchemaError if `schema` would misread any schema that the files were written with.

    `authority` says where `schema` came from, for the message.
    """
    examples = {file.description.schema: file for file in files if file.description}
    for stored, file in examples.items():
        if (
            stored is not None
            and stored != schema
            and (problems := problems_reading(schema, stored, strictness))
        ):
            written = (file.description and file.description.reference) or "a schema"
            raise IncompatibleSchemaError(
                f"this was written under {written}, and {authority} would misread it. Leave out schema=, "
                "types= and dynamic=, or pass ones that agree with it.",
                problems=problems,
                path=file.url,
                column=next((name for name in schema.names if problems[0].startswith(repr(name))), None),
            )


@dataclasses.dataclass(frozen=True)
class Conversion:
    """The resolved description of a read: what to decode, how to filter it, and which columns to return."""

    fields: Schema  # every field to decode: the result's columns and the filter's
    columns: tuple[str, ...]  # the result's columns in order, including any path column
    authority: str = "the schema"  # how error messages refer to the source of the types
    advice: str = ""  # a hint that is added to errors about data that does not fit
    path_column: str | None = None
    ignored: tuple[Leaf, ...] = ()  # leaves that are not decoded, but still claim their keys
    strict: bool = False  # whether a key that no field claims is an error
    # The wire kinds that the dynamic maps take. If it is set, an unclaimed key of another kind is an error.
    map_kinds: frozenset[str] | None = None
    record_type: str | None = None  # set if the records must all be of this type
    max_columns: int = 10_000
    strictness: Strictness = Strictness.READ
    predicate: Predicate | None = None
    # The same filter for files whose doubles were rounded, if it tests any. Its literals are rounded too.
    rounded_predicate: Predicate | None = None
    is_declared: bool = False  # whether the user gave the schema
    metadata: TableMetadata = dataclasses.field(default_factory=TableMetadata)
    leniency: Leniency = dataclasses.field(default_factory=Leniency)
    max_value_size: int = 1 << 30

    @functools.cached_property
    def schema(self) -> Schema:
        """The schema of the result."""
        if list(self.columns) == self.fields.names:
            return self.fields
        path = Field(self.path_column or "", pa.string())
        fields = [path if name == self.path_column else self.fields[name] for name in self.columns]
        return Schema(
            fields, record_type=self.fields.record_type if has_features(self.fields.record_type) else None
        )

    @property
    def request(self) -> Request:
        """What the decoder has to extract for this read."""
        return Request(
            tuple(leaves_of(self.fields)),
            self.ignored,
            discover=self.strict,
            max_columns=self.max_columns,
            record_type=self.record_type if is_example(self.fields.record_type) else self.fields.record_type,
            leniency=self.leniency,
            fields=self.fields.fields,
        )

    def project(self, columns: Sequence[str]) -> "Conversion":
        """Return the same read with only these columns. Dropped keys do not end up in dynamic maps."""
        wanted = {*columns, *(self.predicate.columns if self.predicate else ())}
        if self.fields.record_type == MESSAGE:
            wanted = with_whole_oneofs(wanted, self.fields.fields)
        if wanted >= set(self.fields.names) or self.fields.record_type == RAW:
            return dataclasses.replace(self, columns=tuple(columns))
        dropped = [leaf for leaf in leaves_of(self.fields) if leaf.column not in wanted]
        return dataclasses.replace(
            self,
            fields=Schema([f for f in self.fields if f.name in wanted], record_type=self.fields.record_type),
            columns=tuple(columns),
            ignored=(*self.ignored, *dropped),
            strict=False,
        )

    def filtered(self, filter_: Filter | None) -> "Conversion":
        """Return the same read with this filter, which may test any column that is decoded."""
        if filter_ is None:
            return dataclasses.replace(self, predicate=None, rounded_predicate=None)
        types = {field.name: field.type for field in self.fields}
        if self.path_column:
            types[self.path_column] = pa.string()
        rounded = [name for name in filter_.columns if _is_rounded(name, self.fields, types)]
        return dataclasses.replace(
            self,
            predicate=Predicate.bind(filter_, types),
            rounded_predicate=Predicate.bind(filter_, types, rounded) if rounded else None,
        )

    def predicate_for(self, batch: Batch) -> Predicate | None:
        """Return the predicate for a batch, which depends on whether its doubles were rounded."""
        file = batch.origin.file
        if (
            self.rounded_predicate is None
            or batch.arrays
            or batch.has_corrections
            or (file and file.is_exact)
        ):
            return self.predicate
        return self.rounded_predicate

    def with_types(self, change: Callable[[pa.DataType], pa.DataType]) -> "Conversion":
        """Return the same read with `change` applied to each type, for another layout of the same values."""
        fields = [
            dataclasses.replace(field, type=change(field.type), range=None, values=None, length=None)
            for field in self.fields
        ]
        return dataclasses.replace(
            self, fields=Schema(fields, record_type=self.fields.record_type), metadata=TableMetadata()
        )

    @functools.cached_property
    def _assembler(self) -> Assembler:
        """The object that builds a column of any type from decoded features."""
        return Assembler(
            self.authority,
            self.advice,
            category_arrays(self.metadata, self.fields),
            self.leniency,
            self.max_value_size,
        )

    @functools.cached_property
    def _claimed(self) -> frozenset[Place]:
        """The keys that belong to a field, each with whether it is a feature list."""
        return frozenset((key, leaf.in_lists) for leaf in leaves_of(self.fields) for key in leaf.all_keys)

    @functools.cached_property
    def _exporter(self) -> Exporter:
        """The fast path, on which the core builds the columns of simple types itself."""
        names = dict.fromkeys([*self.columns, *self.fields.names])
        return Exporter([self.fields[name] for name in names if name in self.fields], self.schema.to_arrow())

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the dataclass fields, and not the cached properties."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def convert(self, batch: Batch) -> pa.RecordBatch:
        """Return the decoded rows that pass the predicate, with the result's columns."""
        file = batch.origin.file
        for row, owner, header in batch.headers:
            self.check_header(owner, header, batch.where(row))
        arrays, exporter, all_keys_exported = dict(batch.arrays), self._exporter, False
        if batch.core and exporter.names and (batch.rows < 4096 or len(exporter.names) > 4):
            exported, misfits, used = exporter.export(*batch.core)
            all_keys_exported = used == batch.core[0].num_seen
            folders = file.partition if file else ()
            if all_keys_exported and exporter.is_whole and not (misfits or folders or self.predicate):
                return exported
            arrays = dict(zip(exporter.names, exported.columns))
            for name in (*map(exporter.names.__getitem__, misfits), *folders):
                arrays.pop(name, None)
        if batch.examples and EXAMPLES in self.fields:
            arrays[EXAMPLES] = self._examples(*batch.examples)
        self._check_room_for_nulls(batch)
        for field in self.fields.fields:
            if field.name not in arrays:
                arrays[field.name] = self._column(field, batch, file)
        if not all_keys_exported:
            self._check_unclaimed_keys(batch)
        if self.path_column and file:
            arrays[self.path_column] = pa.repeat(pa.scalar(file.url), batch.rows)
        result = batch_of([arrays[name] for name in self.columns], self.schema.to_arrow(), batch.rows)
        result = marked_if(batch.has_unknown_fields, result)
        predicate = self.predicate_for(batch)
        return rows_where(result, predicate.mask(arrays, batch.rows)) if predicate else result

    @functools.cached_property
    def _of_examples(self) -> "Conversion":
        """The conversion of the Examples that are nested in a ranking list."""
        schema = example_schema(self.fields[EXAMPLES])
        return Conversion(schema, tuple(schema.names), self.authority, self.advice, strict=self.strict)

    def _examples(self, offsets: np.ndarray, batches: Sequence[Batch]) -> pa.Array:
        """Build the column of a ranking list's examples."""
        type_, converted = self.fields[EXAMPLES].type, list(map(self._of_examples.convert, batches))
        items = join(converted or [self._of_examples.empty_batch()])
        values = items.to_struct_array() if items.num_columns else pa.nulls(offsets[-1])
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values).cast(type_)

    def check_header(self, file: File, header: FileHeader, where: dict[str, Any]) -> None:
        """Raise if a record embeds a schema that the read was not planned with, and would misread."""
        embedded = description_in(header, file.url).schema
        if file.header and file.header.schema and embedded == description_in(file.header, file.url).schema:
            return
        if where["offset"] and not (header.amends or self.is_declared):
            raise another_schema(where)
        assert embedded is not None
        if problems := problems_reading(self.fields, embedded, self.strictness):
            raise IncompatibleSchemaError(
                f"this record embeds a schema that {self.authority} would misread. Read the file alone, or "
                "state its types with types=.",
                problems=problems,
                **where,
            )

    def depends_on_file(self, batch: Batch, files: Iterable[File]) -> bool:
        """Tell whether any row needs its file's path, or takes a partition value from its file's folder."""
        folders = {name for file in files for name in file.partition if name in self.fields}
        features = (batch.features.get((leaves_of(self.fields[name])[0].key, False)) for name in folders)
        return bool(self.path_column) or any(
            feature is None or feature.array.null_count for feature in features
        )

    @functools.cached_property
    def _large_leaves(self) -> list[Leaf]:
        """The leaves with fixed shapes, if one row of them is too large to fill with nulls."""
        leaves = [leaf for leaf in leaves_of(self.fields) if fixed_size(leaf) > 1]
        return leaves if sum(map(fixed_size, leaves)) > _MAX_NULL_VALUES else []

    def _check_room_for_nulls(self, batch: Batch) -> None:
        """Refuse a row whose nulls would take far more memory than its record. Such a batch has one row."""
        if not self._large_leaves:
            return
        features = ((leaf, batch.features.get((leaf.key, leaf.in_lists))) for leaf in self._large_leaves)
        absent = [leaf for leaf, feature in features if feature is None or feature.array.null_count]
        if (size := sum(map(fixed_size, absent))) > _MAX_NULL_VALUES:
            message = (
                f"it lacks {listing(leaf.column for leaf in absent)}, and a null of a fixed shape takes as "
                f"much room as a value. That is {size:,} values here, over the limit of "
                f"{_MAX_NULL_VALUES:,}. Read it as a list with types=, or leave it out with columns=."
            )
            raise self._assembler.error(message, batch, 0, absent[0].column)

    def empty_batch(self) -> pa.RecordBatch:
        """Return a batch with no rows, whose dictionary columns have their categories."""
        ready = {field.name: pa.array([], field.type) for field in self.schema if field.protobuf}
        nothing = Batch(0, {}, {})
        return batch_of(
            [
                ready[field.name] if field.protobuf else self._assembler.column(field, nothing)
                for field in self.schema
            ],
            self.schema.to_arrow(),
            0,
        )

    def empty_table(self) -> pa.Table:
        return pa.Table.from_batches([self.empty_batch()])

    def _column(self, field: Field, batch: Batch, file: File | None) -> pa.Array:
        """Build one column. Records that lack a Hive column's key get the value of their file's folder."""
        if file is None or field.name not in file.partition:
            return self._assembler.column(field, batch)
        feature = batch.features.get((leaves_of(field)[0].key, False))
        if feature and (not feature.array.null_count or pa.types.is_nested(field.type)):
            return self._assembler.column(field, batch)
        column = folder_values(field.name, [file.partition[field.name]], field.type)
        rows = np.zeros(batch.rows, np.int32)
        if feature:
            own = self._assembler.column(dataclasses.replace(field, nullable=True, default=None), batch)
            column = pa.concat_arrays([from_wire(column, plain(own).type), plain(own)])
            rows = np.where(own.is_null(), 0, np.arange(1, batch.rows + 1))
        return from_wire(column.take(rows), field.type, self._assembler.categories.get(field.name))

    def _check_unclaimed_keys(self, batch: Batch) -> None:
        """Raise for a key that no field or dynamic map takes, if this read forbids such keys."""
        if self.strict:
            for place in sorted(batch.features.keys() - self._claimed):
                feature = batch.features[place]
                if feature.kind:
                    message = f"it has the key {place[0]!r}, which {self.authority} does not."
                    raise self._assembler.error(message, batch, feature.kind_row, place[0])
        if self.map_kinds is None:
            return
        for (_, _, kind), feature in batch.maps.items():
            if kind and feature.kind and feature.keys and kind not in self.map_kinds:
                key = feature.keys[0].as_py()
                message = (
                    f"{key!r} is a {LIST_NAMES[kind]}, and no dynamic map takes that kind. Add one, as in "
                    'dynamic={"ints": pa.int64(), "floats": pa.float32(), "text": pa.string()}, or claim '
                    "it with columns=."
                )
                raise self._assembler.error(message, batch, feature.kind_row, key)
