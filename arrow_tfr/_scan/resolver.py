"""Resolving a read's schema: declared and stored types come first, and the rest is inferred from records."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError, listing, near_matches
from arrow_tfr_registry.compatibility import Strictness
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Claims, leaves_of
from arrow_tfr_registry.nesting import axes_of, is_temporal, plain_type, shaped, wire_kind
from arrow_tfr_registry.record_types import ELWC, EXAMPLE, MESSAGE, RAW, SEQUENCE_EXAMPLE, has_features
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.union import union

from .._codec.decoder import Request
from .._codec.inference import LISTS_PREFIX, Observations, folded_ragged, ragged_keys
from .._codec.leniency import Leniency
from .._codec.messages import with_whole_oneofs
from .._codec.metadata import TableMetadata, merge_metadata, with_room_for
from .._codec.overrides import Overrides, expand_globs, is_glob
from .._codec.planning import SchemaSpec
from .._codec.record_formats import RECORD_FORMATS, decoder_for
from .._dataset.manifest import Description
from .._dataset.snapshot import DataFile
from .._filter.expressions import Positional
from .._filter.predicate import path_to
from .._io.frames import read_frames
from .._warnings import warn_all
from .conversion import Conversion, check_readable
from .options import ReadOptions

_SAMPLE_ADVICE = 'Only a sample was scanned for it: pass infer="all", a schema, or types= for this column.'
_UNOPENED_ADVICE = "Only some files' manifests were read for it: pass schema=tfr.infer_schema(source)."


Scan = Callable[[Request, Observations], bool]  # It observes records, and returns whether it left any out.


class _UnknownColumnError(Exception):
    """`name` was asked for and not found. The scan that raised it may not have seen the other names."""

    def __init__(self, name: str, known: Sequence[str], sampled: bool) -> None:
        self.name = name
        self.known = list(known)
        self.sampled = sampled


def resolve_schema(
    options: ReadOptions,
    scan: Scan,
    files: Sequence[DataFile] = (),
    descriptions: Sequence[Description] = (),
    folders: Mapping[str, pa.DataType] | None = None,
    keep_index: bool = False,
) -> Conversion:
    """Settle the columns of a read, and bind its filter to them.

    Args:
        options: The options of the read.
        scan: Observes the records. It is called only if they are needed, and its last call is for the result.
        files: The files, whose manifests may have schemas.
        descriptions: What is stored for datasets that have no files.
        folders: The types of the Hive columns.
        keep_index: Add a stored pandas index to any choice of columns.
    """

    def resolve(options: ReadOptions) -> Conversion:
        resolver = _Resolver(options, files, descriptions, folders, keep_index)
        seen = resolver.observations()
        return resolver.finish(seen, sampled=resolver.needs_scan and scan(resolver.request, seen))

    def everything() -> pa.Schema:
        """Return the schema that the read would have with no choice of columns and no filter."""
        with warnings.catch_warnings(action="ignore"):  # The read itself gives them.
            return resolve(dataclasses.replace(options, columns=None, filters=None)).schema.to_arrow()

    if isinstance(options.filters, Positional):
        options = dataclasses.replace(options, filters=options.filters.named(everything()))
    try:
        try:
            return resolve(options)
        except _UnknownColumnError as unknown:
            if not (options.columns and is_glob(unknown.name)):
                raise
        return resolve(
            dataclasses.replace(options, columns=expand_globs(options.columns, everything().names))
        )
    except _UnknownColumnError as unknown:
        with contextlib.suppress(SchemaError, _UnknownColumnError):
            unknown.known += everything().names
        advice = f" {_SAMPLE_ADVICE}" if unknown.sampled else ""
        raise SchemaError(
            f"there is no column {unknown.name!r}. {near_matches(unknown.name, unknown.known)}{advice}",
            column=unknown.name,
            path=files[0].url if files else None,
        ) from None


def _has_no_schema(file: DataFile) -> bool:
    """Tell whether a file is known to have no stored schema. An unread sidecar may still have one."""
    return file.description.schema is None if file.description else file.checked or not file.sidecar


def _reinterprets(type_: pa.DataType) -> bool:
    """Tell whether reading a feature's numbers as this type gives them another meaning, or rounds them."""
    return is_temporal(type_) or pa.types.is_uint64(type_) or pa.types.is_decimal(type_)


def _stated_field(name: str, type_: pa.DataType, spec: SchemaSpec) -> Field:
    """Return the field for a column whose type the user has stated, with any encoding that was asked for."""
    encoding = spec.overrides.encoding_of(name)
    return Field(name, spec.overrides.apply(name, type_) if encoding else type_, encoding=encoding)


class _Resolver:
    """Resolves the schema of one read in two steps.

    The constructor collects the declared and stored `fields`. If `needs_scan` is true, the caller then
    decodes records with `request` and adds them to `observations()`. `finish` combines the two.
    """

    def __init__(
        self,
        options: ReadOptions,
        files: Sequence[DataFile],
        descriptions: Sequence[Description],
        folders: Mapping[str, pa.DataType] | None,
        keep_index: bool,
    ) -> None:
        self.options = options
        self._spec = spec = options.spec
        self._files = files
        self._folders = dict(folders or {})
        self._descriptions = list(
            dict.fromkeys([*descriptions, *(f.description for f in files if f.description)])
        )
        self._stored = list(dict.fromkeys(d.schema for d in self._descriptions if d.schema is not None))
        # An explicit schema lists every field, so none is inferred.
        is_message = spec.record_type != RAW and any(schema.record_type == MESSAGE for schema in self._stored)
        self._is_explicit = (
            isinstance(spec.schema, Schema) or is_message or not has_features(spec.record_type)
        )
        # Foreign data may have keys that no stored schema describes.
        self._has_foreign_data = not self._stored or any(map(_has_no_schema, files))
        self._other_keys = {description.other_keys for description in self._descriptions}
        has_other_keys = self._has_foreign_data or "inferred" in self._other_keys

        self.columns = options.columns
        if self.columns is None and isinstance(spec.schema, pa.Schema):
            self.columns = tuple(spec.schema.names)
        self._index = self._stored_index() if keep_index else []
        tested = list(map(self._column_holding, options.filters.columns if options.filters else ()))
        self._wanted = None  # the columns to return or to filter on; None means all
        if self.columns is not None:
            self._wanted = list(dict.fromkeys([*self._index, *self.columns, *tested]))

        base = self._base_schema()
        self._record_type = base.record_type
        self._stored_claims = Claims(leaves_of(base))
        self._maps = self._dynamic_maps(base)
        self.fields = {field.name: field for field in self._known_fields(base)}
        # whether every key found becomes a column
        self._discovers_columns = self._wanted is None and not self._is_explicit
        moves_fields_to_map = spec.dynamic is not None and len(self.fields) < len(base)
        self._unknown = [  # The columns that were asked for, but are neither declared nor stored.
            name
            for name in self._wanted or tested
            if name not in self.fields and name not in self._maps and name != options.path_column
        ]
        self.needs_scan = None in self._maps.values() or (
            not self._is_explicit
            and (
                (self._discovers_columns and (has_other_keys or moves_fields_to_map))
                or any(has_other_keys or self._is_stored_key(name) for name in self._unknown)
            )
        )

    def _column_holding(self, name: str) -> str:
        """Return the column that a filter needs in order to test `name`, which may be a child of it."""
        if "/" not in name:
            return name
        given = [] if self._spec.schema is None else [self._spec.schema]
        types = {field.name: field.type for schema in (*self._stored, *given) for field in schema}
        found = path_to(name, types | dict(self._spec.overrides.types))
        if found is None or any(column.startswith(f"{found[0][0]}/") for column in self.columns or ()):
            return name  # Children that are read as columns of their own cannot also be read in their parent.
        return found[0][0]

    def _stored_index(self) -> list[str]:
        """Return the columns of the stored pandas index that should be added to the chosen columns.

        There are none if the files disagree on the index, or if any of its columns was chosen explicitly.
        """
        indexes = {tuple(d.metadata.index) for d in self._descriptions}
        index = [] if len(indexes) != 1 or self._has_foreign_data else list(indexes.pop())
        schema = self._spec.schema
        if not has_features(self._spec.record_type) or (
            schema is not None and not set(index) <= set(schema.names)
        ):
            return []
        return [] if set(index) & set(self.options.columns or ()) else index

    def _base_schema(self) -> Schema:
        """Return the schema to start from: the given one, or else the union of the stored ones."""
        spec = self._spec
        if isinstance(spec.schema, Schema):
            if RAW in (spec.record_type, spec.schema.record_type):
                return Schema(spec.schema, record_type=spec.record_type or spec.schema.record_type)
            check_readable(self._only_wanted(spec.schema), self._files, Strictness.READ, spec.authority)
            return spec.schema
        if fixed := RECORD_FORMATS[spec.record_type].fixed_schema:
            return fixed
        if not self._stored:
            if spec.record_type == MESSAGE:
                raise OptionError('record_type="message" needs the message\'s type. Pass message= instead.')
            return Schema([])
        stored = self._stored if len(self._stored) == 1 else list(map(self._only_wanted, self._stored))
        return union([*stored, Schema([])] if self._has_foreign_data else stored)

    def _only_wanted(self, schema: Schema) -> Schema:
        """Drop the fields that are not read, so that a conflict in one of them does no harm.

        A schema with a map is kept whole, because the other fields' keys decide what the map gathers.
        """
        if self._wanted is None or any(leaf.is_map for leaf in leaves_of(schema)):
            return schema
        wanted = set(self._wanted)
        fields = [f for f in schema if f.name in wanted or any(leaf.key in wanted for leaf in leaves_of(f))]
        return Schema(fields, record_type=schema.record_type)

    def _dynamic_maps(self, base: Schema) -> dict[str, pa.DataType | None]:
        """Return the value type of each map that dynamic= asks for and `base` lacks.

        None means to infer it.
        """
        asked = dict(self._spec.dynamic or {})
        if asked and not has_features(base.record_type):
            raise OptionError(f'dynamic= gathers features, and record_type="{base.record_type}" reads none.')
        for name in [name for name in asked if name in base and base[name].dynamic]:
            if asked[name] is None or asked[name] == base[name].type.item_type:
                del asked[name]
        for name in asked:
            if (declared := self._spec.declared(name)) is not None and pa.types.is_map(declared.type):
                asked[name] = declared.type.item_type
        return asked

    def _known_fields(self, base: Schema) -> list[Field]:
        """Return the fields that are known without a scan: those of `base` and those the user has stated."""
        spec = self._spec
        fields = list(base)
        if spec.dynamic is not None:
            if not (self._is_explicit or any(field.dynamic for field in fields)) and self._maps:
                # Stored features go into the map unless columns= names them. Feature lists cannot go into it.
                fields = [f for f in fields if f.name in (self._wanted or self._index) or f.sequence]
            if self._maps or not spec.dynamic:
                kept = spec.dynamic.keys() - self._maps.keys()
                fields = [f for f in fields if f.name not in self._maps and (not f.dynamic or f.name in kept)]
        fields = [self._overridden(field) for field in fields]
        if self._is_explicit:
            return fields
        # A stated type becomes a field without a scan if it spans several keys, or if there is no doubt
        # whether it is a feature or a feature list.
        names = {field.name for field in fields} | self._maps.keys()
        for name in [*getattr(spec.schema, "names", ()), *spec.overrides.types]:
            stated = spec.declared(name)
            if name in names or stated is None or name not in (self._wanted or [name]):
                continue
            axes, inner = axes_of(stated.type)
            if (
                pa.types.is_nested(inner)
                or spec.overrides.encoding_of(name)
                or (not axes and spec.schema is not None and not name.startswith(LISTS_PREFIX))
            ):
                names.add(name)
                fields.append(self._overridden(_stated_field(name, stated.type, spec)))
        return fields

    def _overridden(self, field: Field) -> Field:
        """Return the field with the type, encoding and nullability that the user has asked for."""
        spec = self._spec
        if not (spec.overrides or isinstance(spec.schema, pa.Schema)):
            return field
        stated = None if isinstance(spec.schema, Schema) else spec.declared(field.name)
        type_ = (
            field.type if stated is None or spec.overrides.type_of(field.name) is not None else stated.type
        )
        type_ = spec.overrides.apply(field.name, type_, is_feature_list=field.sequence)
        nullable = stated.nullable if stated is not None and spec.schema is not None else field.nullable
        return spec.overrides.changed(field, type_, nullable=nullable)

    def _is_declared(self, name: str) -> bool:
        """Tell whether the user has stated a column's type."""
        return self._spec.declared(name) is not None

    def _is_stored_key(self, name: str) -> bool:
        """Tell whether a field of the starting schema claims this key."""
        return any(self._stored_claims.owner(name, in_lists) for in_lists in (False, True))

    def _used_and_unused(self, fields: Mapping[str, Field]) -> tuple[list[Field], list[Field]]:
        """Return the fields to decode, and the fields that are not read but still claim their keys."""
        wanted = None if self._wanted is None else {*self._wanted, *(self._spec.dynamic or ())}
        wanted = wanted and with_whole_oneofs(wanted, fields.values())
        used = [field for field in fields.values() if wanted is None or field.name in wanted]
        return used, [field for field in fields.values() if wanted is not None and field.name not in wanted]

    @property
    def request(self) -> Request:
        """The decoder request for the scan. It covers everything that the finished plan will decode."""
        used, unused = self._used_and_unused(self.fields)
        keys = [(name, in_lists) for name in self._unknown for in_lists in (False, True)]
        keys += [
            (name.removeprefix(LISTS_PREFIX), True) for name in self._unknown if name.startswith(LISTS_PREFIX)
        ]
        ragged = [name for name in self._unknown if self._spec.overrides.encoding_of(name) == "ragged"]
        keys += [(key, False) for name in ragged for key in ragged_keys(name)]
        return Request(
            tuple(leaf for field in used for leaf in leaves_of(field)),
            tuple(leaf for field in unused for leaf in leaves_of(field)),
            tuple(keys),
            gather=bool(self._maps),
            discover=self._discovers_columns,
            max_columns=self.options.max_columns,
            record_type=self._spec.record_type or (ELWC if self._record_type == ELWC else None),
            leniency=self._leniency(self.fields),
            fields=used,
        )

    def _leniency(self, fields: Mapping[str, Field]) -> Leniency:
        """Return which columns may be read from another wire kind than their type's own.

        Only columns with a declared type may, or all columns if mismatches are to be read as null.
        """
        spec, nulls = self._spec, self.options.nulls_mismatches
        if spec.schema is None and not (spec.overrides.types or nulls):
            return Leniency()
        columns = frozenset(name for name in fields if nulls or self._is_declared(name))
        stated = dict(zip(spec.schema.names, spec.schema.types)) if isinstance(spec.schema, pa.Schema) else {}
        return Leniency(columns, Overrides({**stated, **spec.overrides.types}), nulls)

    def observations(self) -> Observations:
        """Return an empty collector for what the scan finds."""
        request = self.request
        declared = frozenset((key, leaf.in_lists) for leaf in request.leaves for key in leaf.all_keys)
        return Observations(
            max(self.options.max_columns, len(request.keys)), declared, request.leniency.stated
        )

    def finish(self, seen: Observations, *, sampled: bool) -> Conversion:
        """Return the settled read. `sampled` says that there are records which `seen` does not cover."""
        spec, options = self._spec, self.options
        fields = self._all_fields(seen, sampled)
        used, unused = self._used_and_unused(fields)
        record_type = self._record_type
        if has_features(record_type):
            has_lists = any(leaf.in_lists for field in used for leaf in leaves_of(field))
            if has_lists and spec.record_type == EXAMPLE:
                column = next(f.name for f in used if any(leaf.in_lists for leaf in leaves_of(f)))
                message = (
                    f"{column!r} is a feature list, which an Example does not have. Leave record_type out."
                )
                raise SchemaError(message, column=column, path=self._files[0].url if self._files else None)
            record_type = spec.record_type or (
                SEQUENCE_EXAMPLE
                if record_type != ELWC and (has_lists or seen.is_sequence_example)
                else record_type
            )
        schema = Schema(fields.values() if record_type == RAW else used, record_type=record_type)

        columns = (
            list(fields) if self.columns is None else [*self._index, *self.columns, *(spec.dynamic or ())]
        )
        if options.path_column in fields:
            raise OptionError(
                f'the data has a column {options.path_column!r}. Pass include_path_column="file".'
            )
        columns = list(dict.fromkeys([*columns, *filter(None, [options.path_column])]))

        inferred = self.needs_scan and spec.schema is None
        authority = spec.authority if spec.schema is not None or spec.overrides else "the stored schema"
        if inferred and not spec.overrides:
            authority = "the schema inferred from a sample" if sampled else "the inferred schema"
        strictness = Strictness.ARROW if isinstance(spec.schema, pa.Schema) else Strictness.READ
        if spec.overrides or spec.dynamic is not None:
            strictness = Strictness.OVERRIDE
        if strictness < Strictness.READ:
            check_readable(schema, self._files, strictness, authority)
        self._refuse_borrowed_types(used)
        metadata = self._metadata(schema)
        kinds = {
            leaves_of(field)[0].kind
            for field in fields.values()
            if field.dynamic and not leaves_of(field)[0].is_untyped
        }
        advice = ""
        if inferred and sampled:
            advice = _SAMPLE_ADVICE
        elif any(file.sidecar and not (file.description or file.checked) for file in self._files):
            advice = _UNOPENED_ADVICE
        return Conversion(
            with_room_for(schema, metadata),
            tuple(columns),
            authority,
            advice,
            options.path_column,
            tuple(leaf for field in unused for leaf in leaves_of(field)),
            strict=self._discovers_columns and self._other_keys != {"ignored"},
            leniency=self._leniency(fields),
            max_value_size=options.frame_options.max_record_size,
            map_kinds=frozenset(kinds) if spec.dynamic or self._discovers_columns else None,
            record_type=spec.record_type,
            max_columns=options.max_columns,
            strictness=strictness,
            is_declared=spec.schema is not None,
            metadata=metadata,
        ).filtered(options.filters)

    def _all_fields(self, seen: Observations, sampled: bool) -> dict[str, Field]:
        """Return every field by name: the known ones, the inferred ones, Hive columns and dynamic maps.

        Raises _UnknownColumnError if a column that was asked for is not among them.
        """
        spec = self._spec
        fields = dict(self.fields)
        if not self._is_explicit:
            for field in folded_ragged(seen.fields(), spec.overrides):
                prefixed = LISTS_PREFIX + field.name
                if field.sequence and prefixed in self._unknown:
                    field = dataclasses.replace(field, name=prefixed, key=field.name)
                if self._discovers_columns or field.name in self._unknown:
                    fields.setdefault(field.name, self._overridden(self._as_stored(field)))
            for name, type_ in self._folders.items():
                if name not in fields and (self._discovers_columns or name in self._unknown):
                    fields[name] = self._overridden(Field(name, type_))
            # After a sample, types= may name a key that was not seen. After a full scan that is an error.
            unmet = [name for name in spec.overrides.types if sampled and not is_glob(name)]
            for name in [*getattr(spec.schema, "names", ()), *unmet]:
                stated = spec.declared(name)
                if (
                    stated is not None
                    and name not in fields
                    and name not in self._maps
                    and name in (self._wanted or [name])
                ):
                    fields[name] = self._overridden(_stated_field(name, stated.type, spec))

        taken = {str(wire_kind(axes_of(item)[1])) for item in self._maps.values() if item is not None}
        taken |= {leaves_of(field)[0].kind for field in fields.values() if field.dynamic}
        for name, item in self._maps.items():
            if name in fields:
                raise OptionError(f"dynamic= names {name!r}, which is another column. Choose a new name.")
            item = seen.gathered_type(name, taken) if item is None else item
            fields[name] = Field(name, pa.map_(pa.string(), item), dynamic=True)

        for name in self._unknown:
            if name not in fields:
                known = [*fields, *(name for schema in self._stored for name in schema.names)]
                raise _UnknownColumnError(name, known, sampled)
        if self._wanted is None:
            spec.overrides.check_all_used(fields)
        return fields

    def _as_stored(self, field: Field) -> Field:
        """Give an inferred field its stored type, if its key was written as part of a struct or a map."""
        if not self._stored:
            return field
        leaf = self._stored_claims.owner(leaves_of(field)[0].key, field.sequence, leaves_of(field)[0].kind)
        if (
            leaf is None
            or leaf.is_untyped
            or leaf.nesting is not None
            or leaf.kind != leaves_of(field)[0].kind
        ):
            return field
        encoding = "exact" if leaf.encoding == "text" else leaf.encoding
        return dataclasses.replace(field, type=shaped(leaf.value_type, leaf.axes), encoding=encoding)

    def _refuse_borrowed_types(self, fields: Sequence[Field]) -> None:
        """Raise if files with no stored schema would be read as the times, uint64 or decimals of other files.

        Any number is valid in those types, so nothing else would show that such a file meant something else.
        """
        if not (self._stored and self._has_foreign_data):
            return
        names = [
            field.name
            for field in fields
            if self._spec.declared(field.name) is None
            and field.name in self.fields
            and any(_reinterprets(plain_type(leaf.value_type)) for leaf in leaves_of(field))
        ]
        bare = [file for file in self._files if names and file.size and _has_no_schema(file)]
        if bare := [file for file in bare if not file.header or self._has_any_key(file, names)]:
            raise SchemaError(
                f"no schema is stored for this file, so the type or unit of its {listing(names)} is not "
                "known. If it is that of the other files, confirm it with types= or a schema.",
                path=bare[0].url,
                column=names[0],
            )

    def _has_any_key(self, file: DataFile, names: Sequence[str]) -> bool:
        """Tell whether any record of a file has a key of these columns."""
        leaves = tuple(leaf for name in names for leaf in leaves_of(self.fields[name]))
        decoder = decoder_for(Request(leaves))
        chunks = read_frames(file, self.options.frame_options)
        batches = (batch for records in chunks for batch in decoder.batches(records, records.positions))
        return any(batch.features or batch.maps for batch in batches)

    def _metadata(self, schema: Schema) -> TableMetadata:
        """Merge the stored table metadata, and warn of ordered categoricals whose order is not stored."""
        metadata = merge_metadata([description.metadata for description in self._descriptions], schema)
        unordered = [
            f.name for f in schema if getattr(f.type, "ordered", False) and f.name not in metadata.categories
        ]
        warn_all(
            f"no manifest has the order of the categories of {name!r}, so they come in order of appearance. "
            "Set them with .cat.set_categories, or read the column as plain values with types=."
            for name in unordered
        )
        all_known = (
            not self._has_foreign_data
            and "inferred" not in self._other_keys
            and all(file.description for file in self._files)
        )
        return dataclasses.replace(
            metadata, index=self._index, complete=metadata.complete if all_known else []
        )
