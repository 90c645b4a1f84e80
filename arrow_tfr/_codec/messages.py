"""Records of any protobuf message. protobuf parses them, and the library ptars converts them to Arrow.

All the records of a chunk go through each library as one message. protobuf comes first because it applies the
rules for repeated occurrences of a field, and finds the fields that the descriptor lacks.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import LossWarning, SchemaError, listing
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import axes_of
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._io.writer import Block
from .._warnings import warn_all
from .._wire import nesting
from .batches import Batch, Origin
from .casts import cast_losslessly
from .decoder import Decoder, SerializedRecords
from .encoder import Encoder, FeatureEncoder
from .levels import Mismatch, first_true, plain, unwrap
from .raw import block_of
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
    warn_all(
        [
            LossWarning(
                "some records have fields that their descriptor lacks, which were left out. Use a newer "
                "descriptor to read them."
            )
        ]
    )


@functools.lru_cache(maxsize=32)
def _converters(fields: tuple[Field, ...]) -> tuple[Any, Any, Any]:
    """Return protobuf's class for a list of messages, and ptars's handlers for that list and for one."""
    try:
        import ptars
    except ImportError as error:
        raise ImportError("protobuf messages need the proto extra: pip install ptars") from error
    from google.protobuf import message_factory

    from arrow_tfr_registry.messages import list_descriptor

    try:
        whole, plainer = (
            list_descriptor([field.protobuf or {} for field in fields], has_maps=flag)
            for flag in (True, False)
        )
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise SchemaError(f"the schema's fields describe no protobuf message: {error!r:.200}") from None
    pool = ptars.HandlerPool([plainer.file])
    return (
        message_factory.GetMessageClass(whole),
        pool.get_for_message(plainer),
        pool.get_for_message(plainer.nested_types[0]),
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
    if pa.types.is_list(type_):
        return pa.ListArray.from_arrays(array.offsets, _named(array.values, field, type_.value_type), type_)
    return cast_losslessly(array, type_)


class MessageDecoder(Decoder):
    """Decodes the fields that are asked for. Threads may share it."""

    def _parsed(self, records: SerializedRecords, part: slice) -> Any:
        """Parse some records in one protobuf call, as the items of a repeated field of a wrapper message."""
        starts, ends = records.starts[part], records.ends[part]
        fields = nesting.as_fields(records.data, starts, ends, _ROWS_TAG, np.empty(len(starts) + 1, np.int64))
        return _converters(tuple(self.request.fields))[0].FromString(fields)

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
        content = rows.SerializeToString()
        has_unknown = False
        if not self.request.ignored:
            first_size = rows.f1[0].ByteSize()
            rows.DiscardUnknownFields()
            known_size = rows.ByteSize()
            has_unknown = known_size < len(content)
            if first_size and known_size == 2 * count:
                raise SchemaError(
                    "it has none of this message's fields, so it is of another type.", **records.where(0)
                )
        values = _converters(fields)[1].array_to_record_batch(pa.array([content]))[0].values
        try:
            described = [(field, field.protobuf or {}) for field in fields]
            arrays = {field.name: _named(_child(values, own), own, field.type) for field, own in described}
        except Mismatch as mismatch:
            raise SchemaError(
                mismatch.sentence("a field", "its column"), path=records.where(0)["path"]
            ) from None
        yield Batch(count, {}, {}, origin=origin, arrays=arrays, has_unknown_fields=has_unknown)


def _numbered(
    children: Mapping[str, pa.Array], fields: Sequence[Described], types: Any, count: int
) -> list[pa.Array]:
    """Return a message's fields in ptars's `types`, and in their order.

    Raise Mismatch for a value that the message cannot hold.
    """
    if unknown := children.keys() - {field["name"] for field in fields}:
        raise Mismatch(0, f"has the field {listing(sorted(unknown))}", "a message without it")
    fields = sorted(fields, key=lambda field: types.names.index(f"f{field['number']}"))
    arrays = []
    for field, own in zip(fields, types):
        try:
            arrays.append(_for_field(children.get(field["name"], pa.nulls(count)), field, own.type))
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
        return cast_losslessly(array, type_)
    if array.null_count < len(array) and not pa.types.is_struct(array.type):
        raise Mismatch(array.is_valid().index(True).as_py(), f"is {format_type(array.type)}", "a message")
    children = dict(zip(array.type.names, array.flatten())) if pa.types.is_struct(array.type) else {}
    return pa.StructArray.from_arrays(
        _numbered(children, field["fields"], type_, len(array)), type_.names, mask=array.is_null()
    )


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
        handler, columns = _converters(self.schema.fields)[2], dict(zip(batch.schema.names, batch.columns))
        types = handler.schema()
        for field in self.schema:
            own = field.protobuf or {}
            if field.name in columns and own.get("label") != "optional":
                refuse_nulls(field.name, columns[field.name], "this field of the message has no presence")
        try:
            arrays = _numbered(columns, [field.protobuf or {} for field in self.schema], types, len(batch))
        except Mismatch as mismatch:
            raise SchemaError(
                mismatch.sentence("this row", "its message"), record=mismatch.index
            )._in_table() from None
        block = block_of(handler.record_batch_to_array(pa.record_batch(arrays, types.names)), framed)
        # The encoder of Examples finds the values for the file's statistics.
        names = {f"f{(field.protobuf or {})['number']}": field.name for field in self.schema}
        scalars = {
            names[own]: array
            for own, array in zip(types.names, arrays)
            if not (array.type.num_fields or array.null_count)
        }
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
