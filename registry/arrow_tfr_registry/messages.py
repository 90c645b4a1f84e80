"""The fields of a schema for any protobuf message, and a descriptor that is made from those fields again.

Each Field's `protobuf` describes its field of the message, so a schema needs no .proto file beside it.
docs/formats.md has the keys.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message

from arrow_tfr_errors import SchemaError, listing

from .field import Field
from .record_types import is_opaque, is_plain_float

MAX_NESTING, MAX_FIELDS = 15, 20_000
_Proto = descriptor_pb2.FieldDescriptorProto
_TYPES = {
    **dict.fromkeys(("int32", "sint32", "sfixed32", "enum"), pa.int32()),
    **dict.fromkeys(("int64", "sint64", "sfixed64"), pa.int64()),
    **dict.fromkeys(("uint32", "fixed32"), pa.uint32()),
    **dict.fromkeys(("uint64", "fixed64"), pa.uint64()),
    **{
        "float": pa.float32(),
        "double": pa.float64(),
        "bool": pa.bool_(),
        "string": pa.string(),
        "bytes": pa.binary(),
        "message": pa.binary(),  # one whose fields are not described
    },
}


def descriptor_in(content: bytes, name: str) -> Any:
    """Return the descriptor of a message in a serialized FileDescriptorSet."""
    pool, names = descriptor_pool.DescriptorPool(), []
    try:
        for file in descriptor_pb2.FileDescriptorSet.FromString(content).file:
            pool.Add(file)
            names += [
                found.full_name for found in pool.FindFileByName(file.name).message_types_by_name.values()
            ]
        return pool.FindMessageTypeByName(name)
    except KeyError:
        raise SchemaError(
            f"the descriptor set has no message {name!r}. It has {listing(names, 30) or 'none'}."
        ) from None
    except (message.DecodeError, TypeError) as error:
        raise SchemaError(
            f"this is not a whole descriptor set ({error}). Make one with protoc's --descriptor_set_out "
            f"and --include_imports."
        ) from None


def _has_label(field: Any, label: str) -> bool:
    """Tell whether a field is "repeated" or "required". Newer protobuf has flags in place of `label`."""
    if hasattr(field, f"is_{label}"):
        return getattr(field, f"is_{label}")
    return field.label == _Proto.Label.Value(f"LABEL_{label.upper()}")


def _label_of(field: Any) -> str:
    """Return "map", "packed", "repeated", "optional" for a field that can be unset, or else no label."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        return "map"
    if _has_label(field, "repeated"):
        return "packed" if field.is_packed else "repeated"
    return "optional" if field.has_presence else ""


def _described(descriptor: Any, outer: tuple[str, ...], budget: Iterator[int]) -> list[dict[str, Any]]:
    """Describe a message's fields. A message in it that is recursive gets no fields, and is read as bytes."""
    outer, described = (*outer, descriptor.full_name), []
    for field in (field for field in descriptor.fields if field.type != _Proto.TYPE_GROUP):
        if len(outer) > MAX_NESTING or next(budget) >= MAX_FIELDS:
            raise SchemaError(
                f"{outer[0]} is nested more than {MAX_NESTING} deep, or has over {MAX_FIELDS:,} fields at "
                f"all depths. Declare some as bytes."
            )
        inner = field.message_type
        children = _described(inner, outer, budget) if inner and inner.full_name not in outer else []
        properties = {
            "type": _Proto.Type.Name(field.type)[5:].lower(),
            "label": _label_of(field),
            "required": _has_label(field, "required"),
            "oneof": field.containing_oneof
            and len(field.containing_oneof.fields) > 1
            and field.containing_oneof.name,
            "fields": children,
        }
        described.append(
            {"name": field.name, "number": field.number} | {k: v for k, v in properties.items() if v}
        )
    return described


def _arrow_field(field: Mapping[str, Any]) -> pa.Field:
    """Return the Arrow field for the stored description of a protobuf field."""
    label, children = field.get("label"), field.get("fields", ())
    if label == "map":
        return pa.field(field["name"], pa.map_(*(_arrow_field(child).type for child in children)))
    type_ = pa.struct(map(_arrow_field, children)) if children else _TYPES[field["type"]]
    return pa.field(field["name"], pa.list_(type_) if label in ("repeated", "packed") else type_)


def fields_of_message(descriptor: Any) -> list[Field]:
    """Return a schema field for each field of a protobuf message."""
    described = _described(descriptor, (), itertools.count())
    return [Field(field["name"], _arrow_field(field).type, protobuf=field) for field in described]


def list_descriptor(fields: Sequence[Mapping[str, Any]], use: Literal["merge", "read", "write"]) -> Any:
    """Return the descriptor of a message whose field 1 repeats a message with these fields.

    Enums are int32 in it, so that every number is kept. To "merge" repeated occurrences, protobuf needs maps
    and opaque messages as such. To "read" and "write", they are lists of entries and bytes. To "write", plain
    floats are also optional, because ptars would otherwise leave out -0.0.
    """
    file = descriptor_pb2.FileDescriptorProto(name="rows.proto", syntax="proto3")
    file.message_type.add(name="Opaque")

    def add(proto: Any, path: str, fields: Sequence[Mapping[str, Any]]) -> None:
        oneofs = [*dict.fromkeys(field["oneof"] for field in fields if "oneof" in field)]
        proto.oneof_decl.extend(descriptor_pb2.OneofDescriptorProto(name=f"o{n}") for n in range(len(oneofs)))
        for field in fields:
            label, name = field.get("label", ""), f"f{field['number']}"
            type_ = _Proto.Type.Value(f"TYPE_{field['type'].replace('enum', 'int32').upper()}")
            own = proto.field.add(
                name=field["name"] if proto.options.map_entry else name,
                number=field["number"],
                type=type_,
                label=_Proto.LABEL_OPTIONAL,
            )
            if use == "write" and is_plain_float(field):
                label = "optional"
            if is_opaque(field) and use == "merge":
                own.type_name = ".Opaque"
            elif is_opaque(field):
                own.type = _Proto.TYPE_BYTES
            if label in ("repeated", "packed", "map"):
                own.label = _Proto.LABEL_REPEATED
            if label == "repeated" and field["type"] not in ("string", "bytes", "message"):
                own.options.packed = False
            if "oneof" in field:
                own.oneof_index = oneofs.index(field["oneof"])
            elif label == "optional" and "fields" not in field and not proto.options.map_entry:
                own.proto3_optional, own.oneof_index = True, len(proto.oneof_decl)
                proto.oneof_decl.add(name=f"_{name}")
            if "fields" in field:
                inner = proto.nested_type.add(name=f"F{field['number']}Entry")
                inner.options.map_entry = use == "merge" and label == "map"
                own.type_name = f"{path}.{inner.name}"
                add(inner, own.type_name, field["fields"])

    rows = {"name": "rows", "number": 1, "type": "message", "label": "repeated", "fields": fields}
    add(file.message_type.add(name="Rows"), ".Rows", [rows])
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return pool.FindMessageTypeByName("Rows")
