"""Records of any protobuf message. protobuf parses them, and the library ptars converts them to Arrow.

All the records of a chunk go through each library as one message. protobuf comes first because it applies the
rules for repeated occurrences of a field, and finds the fields that the descriptor lacks.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import LossWarning, SchemaError, listing
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import axes_of
from arrow_tfr_registry.record_types import is_opaque, is_plain_float
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._io.writer import Block
from .._warnings import warn_all
from .._wire import nesting
from .batches import Batch, Origin
from .casts import cast_losslessly
from .decoder import Decoder, SerializedRecords
from .encoder import Encoder, FeatureEncoder
from .levels import Mismatch, first_true, plain, reshape, unwrap, wrap
from .raw import block_of
from .serialized import Serialized
from .splicing import NewFields, Splicer, merged, without_fields

UNKNOWN_FIELDS = "arrow_tfr.unknown_fields"  # In a table's metadata or a frame's attrs: some were dropped.
_ROWS_TAG = 0x0A
Described = Mapping[str, Any]


def marked_if(has_unknown_fields: bool, data: Any) -> Any:
    """Return a batch or a table, with a mark in its metadata if its messages have lost unknown fields."""
    return (
        data.replace_schema_metadata({**(data.schema.metadata or {}), UNKNOWN_FIELDS: "dropped"})
        if has_unknown_fields
        else data
    )


def is_marked(data: Any) -> bool:
    """Tell whether a table or batch is marked as read from messages that had unknown fields."""
    return UNKNOWN_FIELDS.encode() in (data.schema.metadata or ())


def warn_of_unknown_fields() -> None:
    """Warn that a read has left out fields of messages."""
    text = "some records have fields that their descriptor lacks, which were left out."
    warn_all([LossWarning(f"{text} Use a newer descriptor to read them.")])


def with_whole_oneofs(names: Collection[str], fields: Iterable[Field]) -> set[str]:
    """Return these columns and the other members of their oneofs, since setting one clears the rest."""
    oneofs = {f.name: f.protobuf["oneof"] for f in fields if f.protobuf and "oneof" in f.protobuf}
    needed = {oneofs[name] for name in names if name in oneofs}
    return {*names, *(name for name, oneof in oneofs.items() if oneof in needed)}


class _Converters(NamedTuple):
    """What protobuf and ptars need for one type of message. `list_descriptor` tells how they differ."""

    merging: Any  # protobuf's class for a list of the messages
    # The same class with opaque messages as bytes, so that their fields do not count as unknown. It is None
    # if there are no such messages.
    with_bytes: Any
    reader: Any  # ptars's handler for that list
    writer: Any  # ptars's handler for one message


def _has_opaque(fields: Iterable[Described]) -> bool:
    """Tell whether a message has, at any depth, a message that is read as bytes."""
    return any(is_opaque(field) or _has_opaque(field.get("fields", ())) for field in fields)


@functools.lru_cache(maxsize=32)
def _converters(fields: tuple[Field, ...]) -> _Converters:
    """Return the converters for the message that has these fields."""
    try:
        import ptars
    except ImportError as error:
        raise ImportError("protobuf messages need the proto extra: pip install ptars") from error
    from google.protobuf.message_factory import GetMessageClass

    from arrow_tfr_registry.messages import list_descriptor

    described = [field.protobuf or {} for field in fields]
    try:
        merge, read, write = (list_descriptor(described, use) for use in ("merge", "read", "write"))
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise SchemaError(f"the schema's fields describe no protobuf message: {error!r:.200}") from None
    return _Converters(
        GetMessageClass(merge),
        GetMessageClass(read) if _has_opaque(described) else None,
        ptars.HandlerPool([read.file]).get_for_message(read),
        ptars.HandlerPool([write.file]).get_for_message(write.nested_types[0]),
    )


def _child(message: pa.StructArray, field: Described) -> pa.Array:
    """Return one field of what ptars made. It orders them by number, and not as they were declared."""
    return message.field(f"f{field['number']}")


def _named(array: pa.Array, field: Described, type_: pa.DataType) -> pa.Array:
    """Return what ptars made in a field's own type, which has its names and its maps."""
    if pa.types.is_struct(type_):
        children = [_named(_child(array, own), own, child.type) for own, child in zip(field["fields"], type_)]
        return pa.StructArray.from_arrays(children, fields=list(type_), mask=array.is_null())
    if pa.types.is_map(type_):
        keys, items = (
            _named(_child(array.values, own), own, inner)
            for own, inner in zip(field["fields"], (type_.key_type, type_.item_type))
        )
        return pa.MapArray.from_arrays(array.offsets, keys, items, type_)
    if axes := axes_of(type_)[0]:
        (level,), items = unwrap(array)
        return wrap(type_, reshape(level, axes[:1]), _named(items, field, type_.value_type))
    return cast_losslessly(array, type_)


class MessageDecoder(Decoder):
    """Decodes the fields that are asked for. Threads may share it."""

    def _parsed(self, records: SerializedRecords, part: slice) -> Any:
        """Parse some records in one protobuf call, as the items of a repeated field of a wrapper message."""
        starts, ends = records.starts[part], records.ends[part]
        fields = nesting.as_fields(records.data, starts, ends, _ROWS_TAG, np.empty(len(starts) + 1, np.int64))
        return _converters(tuple(self.request.fields)).merging.FromString(fields)

    def batches(self, records: SerializedRecords, origin: Origin) -> Iterator[Batch]:
        from google.protobuf.message import DecodeError

        fields, count = tuple(self.request.fields), len(records.starts)
        if not count:
            return
        if not fields:
            yield Batch(count, {}, {}, origin=origin)
            return
        try:
            rows = self._parsed(records, slice(None))
        except DecodeError:
            for index in range(count):
                try:
                    self._parsed(records, slice(index, index + 1))
                except DecodeError:
                    raise SchemaError(
                        "it is not a message of this type, or has text that is not UTF-8.",
                        **records.where(index),
                    ) from None
            raise
        content, converters = rows.SerializeToString(), _converters(fields)
        has_unknown = False
        if not self.request.ignored:
            rows = converters.with_bytes.FromString(content) if converters.with_bytes else rows
            first_size = rows.f1[0].ByteSize()
            whole_size = rows.ByteSize() if converters.with_bytes else len(content)
            rows.DiscardUnknownFields()
            known_size = rows.ByteSize()
            has_unknown = known_size < whole_size
            if first_size and known_size == 2 * count:
                raise SchemaError(
                    "it has none of this message's fields, so it is of another type.", **records.where(0)
                )
        values, arrays = converters.reader.array_to_record_batch(pa.array([content]))[0].values, {}
        for field in fields:
            own = field.protobuf or {}
            try:
                arrays[field.name] = _named(_child(values, own), own, field.type)
            except Mismatch as mismatch:
                message = mismatch.sentence(field.name, "the schema")
                raise SchemaError(message, path=records.where(0)["path"], column=field.name) from None
        yield Batch(count, {}, {}, origin=origin, arrays=arrays, has_unknown_fields=has_unknown)


def _numbered(
    children: Mapping[str, pa.Array], fields: Sequence[Described], types: Any, is_set: np.ndarray
) -> list[pa.Array]:
    """Return a message's fields in ptars's `types`, and in their order. `is_set` marks the rows that have it.

    Raise Mismatch for a value that the message cannot hold.
    """
    if unknown := children.keys() - {field["name"] for field in fields}:
        raise Mismatch(0, f"has the field {listing(sorted(unknown))}", "a message without it")
    fields = sorted(fields, key=lambda field: types.names.index(f"f{field['number']}"))
    arrays = []
    for field, own in zip(fields, types):
        try:
            arrays.append(_for_field(children.get(field["name"], pa.nulls(len(is_set))), field, own.type))
            is_absent = is_set & arrays[-1].is_null().to_numpy(False) if "required" in field else ()
            if np.any(is_absent):
                raise Mismatch(np.argmax(is_absent), "has no value", "one, because that field is required")
        except Mismatch as mismatch:
            mismatch.found += f" in {field['name']!r}"
            raise
    for oneof in {field["oneof"] for field in fields if "oneof" in field}:
        members = {
            field["name"]: array.is_valid().to_numpy(False)
            for field, array in zip(fields, arrays)
            if field.get("oneof") == oneof
        }
        if (row := first_true(np.sum([*members.values()], 0) > 1)) is not None:
            raise Mismatch(
                row,
                f"has {' and '.join(repr(name) for name in members if members[name][row])}",
                f"the oneof {oneof!r}, which takes one",
            )
    return arrays


def _for_field(array: pa.Array, field: Described, type_: pa.DataType) -> pa.Array:
    """Convert an array to the Arrow type of a protobuf field. Raise Mismatch if a value does not fit."""
    array = plain(array)
    if array.null_count == len(array) and not type_.num_fields:
        return pa.nulls(len(array), type_)
    if pa.types.is_list(type_):
        if pa.types.is_struct(array.type) and field.get("label") == "map":
            raise Mismatch(0, "is a struct", "a map")
        if array.null_count < len(array) and not (axes_of(array.type)[0] or pa.types.is_map(array.type)):
            raise Mismatch(array.is_valid().index(True).as_py(), "holds one value", "a list")
        (level,), items = unwrap(
            array if array.null_count < len(array) else pa.nulls(len(array), pa.list_(pa.null()))
        )
        try:
            if items.null_count:
                raise Mismatch(
                    items.is_null().index(True).as_py(), "has a null in a list", "a repeated field"
                )
            values = _for_field(items, field, type_.value_type)
        except Mismatch as mismatch:
            raise mismatch.under([level]) from None
        return pa.ListArray.from_arrays(pa.array(level.offsets, pa.int32()), values)
    if not pa.types.is_struct(type_):
        return _for_scalar_field(cast_losslessly(array, type_), field)
    if array.null_count < len(array) and not pa.types.is_struct(array.type):
        raise Mismatch(array.is_valid().index(True).as_py(), f"is {format_type(array.type)}", "a message")
    children = dict(zip(array.type.names, array.flatten())) if pa.types.is_struct(array.type) else {}
    return pa.StructArray.from_arrays(
        _numbered(children, field["fields"], type_, array.is_valid().to_numpy(False)),
        type_.names,
        mask=array.is_null(),
    )


def _for_scalar_field(array: pa.Array, field: Described) -> pa.Array:
    """Check that opaque messages are well formed, and leave a plain float unset where it is 0.0."""
    if is_plain_float(field):
        bits = array.view(pa.int32() if pa.types.is_float32(array.type) else pa.int64())
        return pc.if_else(pc.equal(bits, 0), None, array)
    if is_opaque(field):
        try:
            without_fields(Serialized.of(array.fill_null(b"")), ())
        except SchemaError as error:
            raise Mismatch(error.record or 0, "has other bytes", "a serialized message") from None
    return array


def refuse_nulls(name: str, column: pa.Array, reason: str) -> None:
    """Raise for a null in a column that would read back as zero or as empty."""
    if column.null_count:
        raise SchemaError(
            f"{name!r} is null, which cannot be stored, because {reason}. Fill it with the zero or the empty "
            "value that it would read back as.",
            record=column.is_null().index(True).as_py(),
            column=name,
        )._in_table()


@dataclasses.dataclass(frozen=True)
class MessageEncoder(Encoder):
    """Writes each row as one message."""

    def records(self, batch: pa.RecordBatch, framed: bool) -> Block:
        handler, columns = (
            _converters(self.schema.fields).writer,
            dict(zip(batch.schema.names, batch.columns)),
        )
        types = handler.schema()
        for field in self.schema:
            own = field.protobuf or {}
            if field.name in columns and own.get("label") != "optional":
                refuse_nulls(field.name, columns[field.name], "this field of the message cannot be unset")
        described = [field.protobuf or {} for field in self.schema]
        try:
            arrays = _numbered(columns, described, types, np.ones(len(batch), bool))
        except Mismatch as mismatch:
            message = f"it {mismatch.found}, but its message expects {mismatch.expected}. {mismatch.advice}"
            raise SchemaError(message.rstrip(), record=mismatch.index)._in_table() from None
        block = block_of(handler.record_batch_to_array(pa.record_batch(arrays, types.names)), framed)
        # The encoder of Examples finds the values for the file's statistics.
        by_number, scalars = dict(zip(types.names, arrays)), {}
        for field, own in zip(self.schema, described):
            array = by_number[f"f{own['number']}"]
            array = array.fill_null(0) if is_plain_float(own) else array
            if not (array.type.num_fields or array.null_count):
                scalars[field.name] = array
        if not (framed and scalars):
            return block
        values = pa.record_batch(scalars)
        bound = FeatureEncoder(Schema(values.schema), self.diagnostics).records(values, False).columns
        return block.replace(columns=bound, rows=np.arange(len(batch)))


class MessageSplicer(Splicer):
    """Removes and replaces whole fields of a message."""

    def __init__(self, schema: Schema, removed: Collection[str], added: Schema) -> None:
        described = {field.name: field.protobuf or {} for field in schema}
        self._numbers = [described[name]["number"] for name in removed]
        oneofs = {described[name].get("oneof") for name in added.names} - {None}
        for name, field in described.items():
            if field.get("oneof") in oneofs and name not in removed:
                raise SchemaError(
                    f"{name!r} is in the oneof {field['oneof']!r}, so setting another member would clear it. "
                    "Return all the members together.",
                    column=name,
                )

    def spliced(self, records: SerializedRecords, new: NewFields) -> pa.Array:
        return merged(without_fields(records, self._numbers), without_fields(new, ()))
