"""Adding, replacing and dropping columns. The other features of each record are copied as bytes."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import (
    IncompatibleSchemaError,
    OptionError,
    SchemaError,
    UnknownSchemaError,
    listing,
    near_matches,
    plural,
)
from arrow_tfr_registry.compatibility import Strictness, problems_reading
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.record_types import has_features
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.union import union

from .._codec.diagnostics import Diagnostics
from .._codec.exact import needs_corrections
from .._codec.metadata import TableMetadata, merge_metadata, with_room_for
from .._codec.overrides import expand_globs
from .._codec.planning import SchemaSpec
from .._codec.raw import block_of
from .._codec.record_formats import RECORD_FORMATS
from .._codec.splicing import NewFields, Splicer
from .._codec.survey import Surveyor
from .._dataset.embedded import header_for
from .._dataset.manifest import Description
from .._dataset.operations import Operation, ReplaceFiles, check_same_name
from .._dataset.snapshot import DataFile, Snapshot
from .._io.embedding import FileHeader
from .._io.entry import FileEntry
from .._io.frames import Records
from .._io.ranges import FileRange
from .._io.writer import Block
from .._objects.from_frame import from_frame
from .._progress import Advance
from .._scan.conversion import Conversion
from .._scan.options import ReadOptions
from .._scan.pipeline import verified_records
from .._scan.reader import BatchReader, read_batches
from .._write.options import WriteOptions
from .._write.result import WriteResult
from .._write.rewrite import ANY_SIZE, Rewrite, RewriteTask, entry_of, folder_of
from .._write.tables import TablePayload, as_arrow
from .tags import with_tag_warning

Compute = Callable[[pa.RecordBatch], Any]


@dataclasses.dataclass(frozen=True)
class _Edit:
    """What is done to each file: `dropped` columns go, and those that `function` returns come."""

    description: Description  # of the dataset before the edit
    spec: SchemaSpec  # with the schema that the user gave, if any
    dropped: Sequence[str] = ()
    function: Compute | None = None
    columns: Sequence[str] = ()  # those that `function` is given
    added: Schema | None = None  # the new columns, once some rows have shown them

    @property
    def stored(self) -> Schema:
        """The dataset's schema before the edit."""
        assert self.description.schema
        return self.description.schema

    @property
    def given(self) -> Schema:
        """The schema that the user gave for the result, which is empty if none was."""
        schema = self.spec.schema or Schema([])
        return schema if isinstance(schema, Schema) else Schema.from_arrow(schema)

    def _fields_for(self, table: pa.Table) -> Schema:
        """Return the new columns' fields. A stored field that has rules or is registered stays as it is."""
        reference, given, fields = self.spec.reference or self.description.reference, self.given, []
        for name in table.column_names:
            is_fixed = (
                name in self.stored and (reference or self.stored[name]._rules) and not self.spec.reference
            )
            if name in self.description.partition_on:
                raise SchemaError(
                    f"{name!r} names the dataset's folders, so it cannot be replaced. Upsert the rows "
                    f"instead.",
                    column=name,
                )
            if not has_features(self.stored.record_type):
                if name not in self.stored:
                    raise SchemaError(
                        f"this message has no field {name!r}, and its fields can only be replaced. "
                        "To add one, write the dataset again with a newer message=.",
                        column=name,
                    )
                fields.append(self.stored[name])
            elif is_fixed or name in given:
                fields.append(self.stored[name] if is_fixed else given[name])
            elif reference:
                raise SchemaError(
                    f"this dataset is under {reference}, which has no {name!r}. Register a version that "
                    f"has it, and pass that as schema=.",
                    column=name,
                )
            else:
                field = TablePayload(
                    table.select([name]), WriteOptions(SchemaSpec(record_type=self.stored.record_type))
                ).schema[name]
                key = self.stored[name].key if name in self.stored else None
                fields.append(dataclasses.replace(field, key=key, nullable=True))
        return Schema(fields, record_type=self.stored.record_type)

    def computed(self, batch: pa.RecordBatch) -> tuple["_Edit", TablePayload]:
        """Call the function. Return the edit with the columns that it gave, and those as a payload."""
        assert self.function
        result = self.function(batch)
        _check_order(result)
        try:
            if isinstance(result, Mapping):
                is_arrow = all(isinstance(values, pa.Array | pa.ChunkedArray) for values in result.values())
                result = pa.table(result) if is_arrow else _frame_of(result)
            if isinstance(result, pd.DataFrame):
                result = from_frame(result, False, self.spec, Diagnostics()).table
            table = pa.table(as_arrow(result)).replace_schema_metadata(None)
        except (OptionError, ValueError, TypeError) as error:
            raise SchemaError(
                f"the function must return a dict of equally long columns, a table or a frame: {error}"
            ) from None
        if len(table) != len(batch) or not table.num_columns:
            raise SchemaError(
                f"the function was given {plural(len(batch), 'row')}, and returned {len(table):,}."
            )
        if self.added and set(self.added.names) != set(table.column_names):
            raise SchemaError(
                f"the function returned {listing(self.added.names)} for some rows, and "
                f"{listing(table.column_names)} for others."
            )
        spec = SchemaSpec(
            self.added or self._fields_for(table), self.spec.reference, inherited=self.added is not None
        )
        payload = TablePayload(table, WriteOptions(spec))
        return dataclasses.replace(self, added=payload.schema), payload

    def _check_consumers(self, reference: str, schema: Schema) -> None:
        """Raise if a consumer would misread the edited files, or the dataset's registry is not at hand."""
        registry = self.spec.open_registry()
        try:
            registry._check_write(reference, schema)
        except UnknownSchemaError:
            raise UnknownSchemaError(
                f"this dataset is under {reference}, which this registry does not have, so its consumers "
                "cannot be checked. Name the right one with registry=.",
                path=registry.url,
            ) from None

    def check_precision(self, file: DataFile) -> None:
        """Raise if exact doubles cannot be added to a file, because it keeps doubles that were rounded."""
        replaced = self.added or ()
        rounded = [leaf.column for leaf in leaves_of(self.stored) if needs_corrections(leaf)]
        if not file.is_exact and (kept := [name for name in rounded if name not in replaced]):
            raise SchemaError(
                f"{kept[0]!r} was stored rounded to float32, and one file cannot hold both rounded and exact "
                "doubles. Return float32 values, or write the dataset again first.",
                path=file.url,
            )

    def check_not_rounded(self, payload: TablePayload) -> None:
        """Raise if encoding has rounded doubles to float32, unless the user's schema asks for that."""
        for loss, name in payload.diagnostics.losses:
            if loss == "rounded" and name not in self.given:
                raise SchemaError(f"{name!r} holds doubles, but its type is float32.", column=name)

    def result(self, parts: Sequence[TableMetadata] = ()) -> Description:
        """Return the description after the edit. `parts` has the metadata of the new columns' batches."""
        added, stored = self.added or Schema([]), self.stored
        fields = [added._by_name.get(f.name, f) for f in stored if f.name not in self.dropped]
        fields += [field for field in added if field.name not in stored]
        schema = Schema(fields, record_type=stored.record_type)
        if reference := self.spec.reference or self.description.reference:
            self._check_consumers(reference, schema)
        metadata = self.description.metadata.without([*self.dropped, *added.names], keeps_index=added.names)
        new = merge_metadata(parts, added)
        metadata = dataclasses.replace(
            metadata,
            categories=metadata.categories | new.categories,
            complete=[*metadata.complete, *new.complete],
        )
        if self.spec.reference and (
            problems := problems_reading(self.given, schema, Strictness.READ)
            + [
                f"{f.name!r} is required"
                for f in self.given
                if not f.nullable and f.default is None and f.name not in schema
            ]
        ):
            raise IncompatibleSchemaError(
                f"the result would not fit {self.spec.reference}.", problems=problems
            )
        return dataclasses.replace(
            self.description,
            schema=with_room_for(schema, metadata),
            metadata=metadata,
            reference=self.spec.reference or self.description.reference,
        )


def _check_order(result: Any) -> None:
    """Raise if a pandas index shows that the function has put its rows in another order."""
    for part in result.values() if isinstance(result, Mapping) else [result]:
        if isinstance(part, pd.Series | pd.DataFrame) and pd.api.types.is_integer_dtype(part.index):
            in_order = np.arange(len(part))
            if not np.array_equal(part.index, in_order) and np.array_equal(np.sort(part.index), in_order):
                raise SchemaError(
                    "the function's values go to the rows by position, but their index is in another order. "
                    "Call .sort_index() on them, or .reset_index(drop=True) if the order is right."
                )


@contextlib.contextmanager
def _blaming_the_function(file: DataFile, edit: _Edit) -> Iterator[None]:
    """Reword an error about the function's values. Its row number counts from a batch, so it is left out."""
    try:
        yield
    except SchemaError as error:
        is_inferred = error.column and error.column not in edit.given and not edit.description.reference
        advice = " A column's type comes from the first values that the function returns." * bool(is_inferred)
        message = f"the function's result for this file does not fit: {error.args[0]}{advice}"
        raise SchemaError(message, path=file.url, column=error.column) from None


def _frame_of(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return a frame of lists, arrays or series. Lists keep their Python values, so integers stay exact."""

    def cells(values: Any) -> Any:
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return pd.arrays.ArrowExtensionArray(values)
        if isinstance(values, np.ndarray) and values.ndim > 1:
            return pd.Series(list(values), dtype=object)
        return (
            pd.Series(values, dtype=object) if isinstance(values, list) else getattr(values, "array", values)
        )

    return pd.DataFrame({name: cells(values) for name, values in columns.items()})


def _edit_file(
    task: RewriteTask, file: DataFile, edit: _Edit
) -> tuple[FileEntry, _Edit, list[TableMetadata]]:
    """Write an edited copy of a file. Return its entry, and what its rows have shown of the new columns."""
    conversion = Conversion(edit.stored, tuple(edit.columns), metadata=edit.description.metadata)
    reader, parts = BatchReader(conversion.project(edit.columns)), []

    @functools.lru_cache(maxsize=1)
    def tools(added: Schema, is_exact: bool) -> tuple[Splicer, FileHeader, Surveyor]:
        after, splicer = edit.result(), RECORD_FORMATS[edit.stored.record_type].splicer
        removed = [name for name in (*edit.dropped, *added.names) if name in edit.stored]
        assert splicer
        return (
            splicer(edit.stored, removed, added),
            header_for(after.schema, after.metadata, is_exact=is_exact),
            Surveyor(after.schema),
        )

    def pieces() -> Iterator[tuple[Records, NewFields, bool]]:
        """Yield runs of records, their new fields, and whether the result's doubles are exact."""
        nonlocal edit
        for records in filter(len, verified_records([file], ReadOptions(frame_options=ANY_SIZE))):
            if edit.function is None:
                yield records, NewFields.empty(len(records)), file.is_exact
                continue
            for batch in reader.batches(records, records.positions):
                edit, payload = edit.computed(batch)
                if payload.encoder.is_exact:
                    edit.check_precision(file)
                with _blaming_the_function(file, edit):
                    encoded = list(payload.records())
                    edit.check_not_rounded(payload)
                for block in encoded:
                    is_exact = file.is_exact or payload.encoder.is_exact
                    yield records[: len(block)], NewFields.of(block), is_exact
                    records = records[len(block) :]
                parts.append(payload.content().metadata)

    def blocks() -> Iterator[Block]:
        for records, new, is_exact in pieces():
            splicer, header, surveyor = tools(edit.added or Schema([]), is_exact)
            block = block_of(splicer.spliced(records, new), framed=True)
            yield surveyor.surveyed(block.replace(folder=folder_of(file), header=header))

    (entry,) = task.write_copies(blocks(), [file])
    return entry, edit, parts


def _apply_edit(rewrite: Rewrite, name: str, edit: _Edit, dry_run: bool, advance: Advance) -> WriteResult:
    """Rewrite every file of the dataset with the edit applied, and commit that as the operation `name`."""
    rewrite.check_whole()
    check_same_name(edit.description.reference, edit.spec.reference)
    files = [file for file in Snapshot(rewrite.files).checked(ANY_SIZE).files if file.count]
    conversion = Conversion(edit.stored, tuple(edit.columns), metadata=edit.description.metadata).project(
        edit.columns
    )
    if edit.function and (dry_run or not files):  # The first rows show whether the function works.
        batches = read_batches(
            list(map(FileRange, files)), conversion, ReadOptions(frame_options=ANY_SIZE, limit=100)
        )
        edit, _ = edit.computed(next(batches, conversion.empty_batch()))
    if dry_run or edit.dropped:
        edit.result()  # This raises for a result that is not allowed.
    if dry_run:
        return rewrite.unchanged(sum(file.count or 0 for file in files), sum(file.size for file in files))

    def prepare() -> Operation:
        nonlocal edit
        entries, parts, schemas = [], [], [edit.added] if edit.added else []
        for group in (files[:1], files[1:]):  # The first file settles the types for the others.
            for entry, seen, metadata in rewrite.map(
                functools.partial(_edit_file, edit=edit), group, at_most=1
            ):
                entries.append(entry)
                parts += metadata
                schemas += [seen.added] if seen.added else []
                advance(entry.rows)
            edit = dataclasses.replace(edit, added=union(schemas) if schemas else None)
        return ReplaceFiles(
            name=name,
            files=entries,
            removed=[entry_of(file).path for file in files],
            description=edit.result(parts),
        )

    return rewrite.run(prepare)


def _columns_of(rewrite: Rewrite, names: Sequence[str] | None) -> list[str]:
    """Return the dataset's columns that these names or globs choose, or all of them for None."""
    schema = rewrite.state.description.schema
    if schema is None or not RECORD_FORMATS[schema.record_type].splicer:
        raise SchemaError(
            "this dataset holds raw records with no schema, so it has no columns to change.",
            path=rewrite.store.url(rewrite.root),
        )
    chosen = schema.names if names is None else list(expand_globs(names, schema.names))
    if name := next((name for name in chosen if name not in schema), None):
        raise SchemaError(f"there is no column {name!r}. {near_matches(name, schema.names)}", column=name)
    return chosen


def add_columns(
    rewrite: Rewrite, function: Compute, options: ReadOptions, dry_run: bool, advance: Advance
) -> WriteResult:
    """Add the columns that a function computes from those of the options, or replace them."""
    edit = _Edit(rewrite.state.description, options.spec, (), function, _columns_of(rewrite, options.columns))
    return _apply_edit(rewrite, "add_columns", edit, dry_run, advance)


def drop_columns(rewrite: Rewrite, options: ReadOptions, dry_run: bool, advance: Advance) -> WriteResult:
    """Remove the columns of the options from every record."""
    description, names = rewrite.state.description, _columns_of(rewrite, options.columns or ())
    edit = _Edit(description, options.spec, names)
    if not 0 < len(names) < len(edit.stored):
        raise OptionError("name at least one column to drop, and leave at least one.")
    for name in names:
        if name in description.partition_on:
            raise SchemaError(
                f"{name!r} names the dataset's folders, so it cannot be dropped. Overwrite with another "
                f"partition_on first.",
                column=name,
            )
        if description.reference and not (options.spec.reference or edit.stored[name].nullable):
            raise SchemaError(
                f"{description.reference} requires {name!r}. Register a version without it, and pass that "
                f"as schema=.",
                column=name,
            )

    def holds(snapshot: Snapshot) -> bool:
        return any(name in (held.schema or ()) for held in snapshot.descriptions for name in names)

    return with_tag_warning(
        _apply_edit(rewrite, "drop_columns", edit, dry_run, advance), rewrite, "columns", holds
    )
