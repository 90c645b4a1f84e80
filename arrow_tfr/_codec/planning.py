"""Choosing the schema to write data under, from its types, the options and the layout it was read with."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Mapping

import pyarrow as pa

from arrow_tfr_errors import (
    IncompatibleSchemaError,
    OptionError,
    SchemaError,
    UnknownSchemaError,
    listing,
    near_matches,
)
from arrow_tfr_registry.compatibility import Strictness, problems_reading
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Leaf, leaves_of
from arrow_tfr_registry.nesting import (
    BYTES,
    PLAINEST,
    VARIABLE,
    axes_of,
    check_depth,
    element_types,
    is_temporal,
    is_tensor,
    plain_type,
    wire_kind,
)
from arrow_tfr_registry.record_types import ELWC, EXAMPLE, MESSAGE, SEQUENCE_EXAMPLE, has_features
from arrow_tfr_registry.rules import tightenings
from arrow_tfr_registry.schema import Schema, layout_of
from arrow_tfr_registry.store import Registry
from arrow_tfr_registry.type_text import format_type
from arrow_tfr_registry.union import common_type

from .diagnostics import Diagnostics
from .encoder import Encoder
from .exact import needs_corrections
from .overrides import Overrides
from .record_formats import RECORD_FORMATS


@dataclasses.dataclass(frozen=True)
class SchemaSpec:
    """The options that bear on a schema, validated."""

    schema: Schema | pa.Schema | None = None
    reference: str | None = None  # "name:3", where the schema came from a registry
    record_type: str | None = None
    overrides: Overrides = dataclasses.field(default_factory=Overrides)
    dynamic: Mapping[str, pa.DataType | None] | None = None  # each map's value type, if stated
    sequence: tuple[str, ...] = ()
    float64: str | None = None
    drop_unknown_fields: bool = False
    # The schema of the dataset that is added to, if its rules hold although another schema was given.
    rules_from: Schema | None = None
    prefers_ragged: bool = False  # Lists of lists get the ragged encoding, unless they have another.
    inherited: bool = False  # The schema is that of the dataset being appended to, not the user's.
    open_registry: Callable[[], Registry] = dataclasses.field(default=Registry, compare=False)

    def check_registered(self, reference: str | None, schema: Schema | None = None) -> None:
        """Raise if a write under a registered version is refused, for a yank or by a consumer.

        A dataset may name a version of another registry than the one at hand, which is then not checked.
        """
        if reference:
            with contextlib.suppress(UnknownSchemaError):
                self.open_registry()._check_write(reference, schema)

    def check_amended(self, schema: Schema) -> None:
        """Raise if options such as `types=` have changed a registered schema in a way that is not allowed.

        No change may break a consumer. If the name comes from the dataset, its version must read the result.
        """
        if not (self.reference and isinstance(self.schema, Schema)) or schema == self.schema:
            return
        if self.inherited and (problems := problems_reading(self.schema, schema, Strictness.REGISTRY)):
            raise IncompatibleSchemaError(
                f"this dataset is under {self.reference}, and these options would change that schema. "
                "Register a version with the change, and pass that as schema=.",
                problems=problems,
            )
        self.check_registered(self.reference, schema)

    @property
    def authority(self) -> str:
        """What error messages call the schema."""
        return self.reference or ("the dataset's schema" if self.inherited else "the schema")

    def over(self, earlier: "SchemaSpec") -> "SchemaSpec":
        """Return these settings on top of earlier ones. A new schema replaces all of those."""
        if self.schema is not None:
            return self
        return dataclasses.replace(
            earlier,
            record_type=self.record_type or earlier.record_type,
            overrides=self.overrides.over(earlier.overrides),
            dynamic=earlier.dynamic if self.dynamic is None else self.dynamic,
        )

    def declared(self, name: str) -> pa.Field | None:
        """Return the field that the user declared for a column with schema=, types= or dynamic=, or None."""
        schema = self.schema.to_arrow() if isinstance(self.schema, Schema) else self.schema
        field = schema.field(name) if schema is not None and schema.get_field_index(name) >= 0 else None
        stated = self.overrides.type_of(name)
        if stated is None and (item := (self.dynamic or {}).get(name)) is not None:
            stated = pa.map_(pa.string(), item)
        return field if stated is None else pa.field(name, stated, field is None or field.nullable)


def plan_encoder(data: pa.Schema, spec: SchemaSpec, diagnostics: Diagnostics) -> Encoder:
    """Choose the schema for batches whose Arrow schema is `data`, and return an encoder for them.

    Every error that can be found from the types alone is raised here.
    """
    for name, type_ in zip(data.names, data.types):
        if type_.num_fields:
            check_depth(name, type_)
    present = collections.Counter(data.names)
    if len(present) < len(data):
        name = present.most_common(1)[0][0]
        raise SchemaError(f"two columns are named {name!r}. Rename one of them.", column=name)
    spec.overrides.check_all_used([*data.names, *getattr(spec.schema, "names", ())])
    for option, names in (("sequence", spec.sequence), ("dynamic", spec.dynamic or ())):
        for name in names:
            if name not in present:
                message = f"{option}= names {name!r}, which is not a column. {near_matches(name, data.names)}"
                raise SchemaError(message, column=name)

    if isinstance(spec.schema, Schema):
        schema = _amend_schema(spec.schema, data, spec)
    else:
        schema = _derive_schema(data, spec, diagnostics)
    if spec.rules_from is not None:
        schema = with_rules_of(spec.rules_from, schema)
    _check_columns(schema, data, spec, diagnostics)
    _check_labels(schema, data, spec)
    rounds = spec.float64 == "float32"
    encoder = RECORD_FORMATS[schema.record_type].encoder
    return encoder(schema, diagnostics, spec.authority, rounds, spec.inherited and not rounds)


def with_rules_of(stored: Schema, schema: Schema) -> Schema:
    """Return `schema` with the rules of `stored`, except in the fields whose own rules are stricter."""
    fields = []
    for field in schema:
        keys = [field.name, *field.aliases]
        if before := next((stored[key] for key in keys if key in stored), None):
            is_loose = any(tightenings(before, field))
            rules = {name: getattr(before, name) for name in ("range", "values", "length") if is_loose}
            rules = {name: rule for name, rule in rules.items() if rule is not None}
            field = dataclasses.replace(field, **rules) if rules else field
        fields.append(field)
    return schema if tuple(fields) == schema.fields else Schema(fields, record_type=schema.record_type)


def _amend_schema(schema: Schema, data: pa.Schema, spec: SchemaSpec) -> Schema:
    """Return a given schema with the other options, such as types= and sequence=, applied to it.

    `data` is the schema of the rows to write. It gives the types that the schema and the options leave open.
    """
    dynamic, present = spec.dynamic or {}, set(data.names)
    fields = []
    for field in schema:
        type_ = spec.overrides.apply(field.name, field.type) if spec.overrides else field.type
        if spec.inherited and field.name in present and all(leaf.is_untyped for leaf in leaves_of(field)):
            type_ = common_type(type_, data.field(field.name).type) or type_
        flags = {
            "sequence": field.sequence or field.name in spec.sequence,
            "dynamic": field.dynamic or field.name in dynamic,
        }
        is_changed = (type_, *flags.values()) != (field.type, field.sequence, field.dynamic)
        if is_changed or spec.overrides.encodings:
            field = spec.overrides.changed(field, type_, **flags)
        if spec.float64 == "exact" and any(map(needs_corrections, leaves_of(field))):
            raise OptionError(
                f'float64="exact" cannot apply to {field.name!r}: {spec.authority} stores it as a '
                'FloatList. Give that field encoding="exact".',
                column=field.name,
            )
        fields.append(field)
    for name in dynamic:
        if name not in schema:
            fields.append(Field(name, (spec.declared(name) or data.field(name)).type, dynamic=True))
    record_type = spec.record_type or (SEQUENCE_EXAMPLE if spec.sequence else schema.record_type)
    if tuple(fields) == schema.fields and record_type == schema.record_type:
        return schema
    return Schema(fields, record_type=record_type)


def _derive_schema(data: pa.Schema, spec: SchemaSpec, diagnostics: Diagnostics) -> Schema:
    """Build a schema from the data's types, or from a given Arrow schema, and the options.

    If the data came from our reader, its metadata has the layout that it was read with, and that is kept.
    """
    layout = layout_of(data) or Schema([])
    if not has_features(layout.record_type) and layout.names != data.names:
        layout = Schema([])
    record_type = spec.record_type or (SEQUENCE_EXAMPLE if spec.sequence else layout.record_type)
    columns = list(data if spec.schema is None else spec.schema)
    if spec.schema is not None:
        columns += [data.field(name) for name in spec.dynamic or () if name not in spec.schema.names]
    fields = [
        _derive_field(column, layout._by_name.get(column.name), record_type, spec, diagnostics)
        for column in columns
    ]
    schema = Schema(fields, record_type=record_type)

    # A dynamic map or a feature list that is gone may have been renamed, and so have lost its layout.
    if any(field.dynamic and field.name not in schema for field in layout):
        renamed = (
            f.name for f in schema if pa.types.is_map(f.type) and not f.dynamic and f.name not in layout
        )
        diagnostics.add("changed layout", *(name for name in renamed if spec.declared(name) is None))
    lost_sequence = any(field.sequence and field.name not in schema for field in layout)
    if record_type == SEQUENCE_EXAMPLE and (
        lost_sequence or not any(leaf.in_lists for leaf in leaves_of(schema))
    ):
        flat = [f.name for f in schema if axes_of(f.type)[0] and not f.sequence and f.name not in layout]
        diagnostics.add("no feature list", *(name for name in flat if spec.overrides.shape_of(name) is None))
    return schema


def _derive_field(
    column: pa.Field, previous: Field | None, record_type: str, spec: SchemaSpec, diagnostics: Diagnostics
) -> Field:
    """Return the field to write a column under. `previous` is the field that it was read with, if any."""
    name, type_ = column.name, column.type
    has_no_options = not (spec.schema is not None or spec.overrides or spec.sequence or spec.dynamic)
    if (
        type_.id in PLAINEST
        and has_no_options
        and record_type != MESSAGE
        and (previous is None or previous._is_bare)
        and (previous is None or previous.type == type_)
    ):
        return Field(name, type_, column.nullable)  # a fast path for most columns of a wide table
    declared = spec.declared(name)
    if declared is not None:
        type_ = declared.type
    elif pa.types.is_run_end_encoded(type_):
        type_ = type_.value_type
    elif isinstance(type_, pa.BaseExtensionType) and not (
        is_tensor(type_) or type_ in (pa.uuid(), pa.json_())
    ):
        type_ = type_.storage_type
        diagnostics.add("extension", name)
    confirmed = declared is not None or spec.overrides.covers(name) or name in spec.sequence
    if previous and not confirmed:
        type_ = _type_for_rewrite(name, type_, previous)
    type_ = spec.overrides.apply(name, type_)

    axes = axes_of(type_)[0]
    if name in spec.sequence:
        sequence = True
    elif record_type in (EXAMPLE, ELWC) or spec.overrides.encoding_of(name) in ("ragged", "tensor"):
        sequence = False
    elif previous:
        sequence = previous.sequence and (bool(axes) or pa.types.is_nested(type_))
    else:
        sequence = len(axes) > 1 and axes[0] == VARIABLE and spec.overrides.shape_of(name) is None
    encoding = (
        previous.encoding
        if previous and _keeps_encoding(previous, type_, is_declared=declared is not None)
        else None
    )
    encoding = spec.overrides.encoding_of(name) or encoding
    if spec.prefers_ragged and not (encoding or pa.types.is_map(type_)):
        sequence, encoding = False, "ragged"
    has_same_type = previous is not None and previous.type == type_
    field = Field(
        name,
        type_,
        column.nullable,
        key=previous.key if previous else None,
        sequence=sequence,
        encoding=encoding or ("exact" if spec.float64 == "exact" else None),
        dynamic=name in (spec.dynamic or ())
        or bool(previous and previous.dynamic and pa.types.is_map(type_)),
        labels=previous.labels if previous and has_same_type and declared is None else None,
        doc=previous.doc if previous else None,
        tfds=previous.tfds if previous and has_same_type else None,
        protobuf=previous.protobuf if previous and record_type == MESSAGE else None,
        parse_as=previous.parse_as if previous and has_same_type else None,
        padding=previous.padding if previous and has_same_type else None,
    )
    if (
        previous
        and declared is None
        and not (spec.float64 == "exact" or spec.overrides.encoding_of(name))
        and not all(map(_parses_alike, leaves_of(previous), leaves_of(field)))
    ):
        diagnostics.add("changed layout", name)
    return field


def _keeps_encoding(previous: Field, type_: pa.DataType, *, is_declared: bool) -> bool:
    """Tell whether a column keeps the encoding that it was read with.

    It does if it is ragged, or its value types are the same. If they have changed, it does only if their kind
    of feature is the same and the user has not declared the new type.
    """
    if element_types(previous.type) == element_types(type_) or previous.encoding == "ragged":
        return True
    return not is_declared and wire_kind(axes_of(type_)[1]) == wire_kind(axes_of(previous.type)[1])


def _parses_alike(old: Leaf, new: Leaf) -> bool:
    """Tell whether a parser of the old leaf can read the new one. Different keys are not compared."""
    if old.key != new.key or old.is_untyped or new.is_untyped:
        return True
    before, after = plain_type(old.value_type), plain_type(new.value_type)
    exact = old.is_packed or (is_temporal(before) and is_temporal(after))
    return old.kind == new.kind and (
        not exact
        or (before.id, getattr(before, "unit", 0)) == (after.id, getattr(after, "unit", 0))
        or wire_kind(after) == BYTES
    )


def _type_for_rewrite(name: str, type_: pa.DataType, previous: Field) -> pa.DataType:
    """Return the type in which to write a column that came from our reader.

    A column with no typed values gets back the type that it was read in. Raise if its nesting has changed.
    """
    (axes, inner), (old_axes, old_inner) = axes_of(type_), axes_of(previous.type)
    if pa.types.is_null(inner) and (len(axes) == len(old_axes) or not axes or 0 < len(axes) < len(old_axes)):
        return previous.type
    same_container = inner.id == old_inner.id or not (
        pa.types.is_nested(inner) or pa.types.is_nested(old_inner)
    )
    if (len(axes) == len(old_axes) and same_container) or (
        pa.types.is_null(old_inner) and len(axes) >= len(old_axes)
    ):
        return type_
    raise SchemaError(
        f"{name!r} was read as {format_type(previous.type)} and is now {format_type(type_)}, so a parser of "
        f"the old files would not suit the new. Confirm it with types={{{name!r}: {format_type(type_)!r}}}, "
        "or with a schema.",
        column=name,
    )


def _check_columns(schema: Schema, data: pa.Schema, spec: SchemaSpec, diagnostics: Diagnostics) -> None:
    """Raise if the data has a column that the schema lacks, or lacks a required one. Record other gaps."""
    if unknown := [name for name in data.names if name not in schema]:
        advice = "pass a schema that has it" if spec.inherited else "add it to the schema"
        raise SchemaError(
            f"the data has {listing(unknown)}, which {spec.authority} does not. Drop it, or {advice}. "
            + near_matches(unknown[0], schema.names),
            column=unknown[0],
        )
    present = set(data.names)
    absent = [field for field in schema if field.name not in present and field.default is None]
    if required := [field.name for field in absent if not field.nullable]:
        raise SchemaError(
            f"{spec.authority} requires {listing(required)}, which the data lacks.", column=required[0]
        )
    diagnostics.add(
        "unset" if schema.record_type == MESSAGE else "missing", *(field.name for field in absent)
    )


def _check_labels(schema: Schema, data: pa.Schema, spec: SchemaSpec) -> None:
    """Raise if a class label's number means one name in the data's layout and another in the schema.

    Columns that hold the names themselves need no check.
    """
    for field in schema:
        if not field.labels or field.name not in data.names or spec.overrides.covers(field.name):
            continue
        previous = (layout_of(data) or Schema([]))._by_name.get(field.name)
        if not (previous and previous.labels) or wire_kind(axes_of(data.field(field.name).type)[1]) == BYTES:
            continue
        in_data, in_schema = (
            f.labels if isinstance(f.labels, Mapping) else {"": f.labels} for f in (previous, field)
        )
        for child in in_data.keys() & in_schema.keys():
            for number, (name, other) in enumerate(zip(in_data[child] or (), in_schema[child] or ())):
                if name != other:
                    raise SchemaError(
                        f"{field.name!r} has the label {number} for {name!r}, and {spec.authority} has it "
                        f"for {other!r}. Write the names and not the numbers; or, if the numbers are the "
                        "schema's already, confirm their type with types=.",
                        column=field.name,
                    )
