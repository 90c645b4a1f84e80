"""`Example` and `SequenceExample` as protobuf classes, in a descriptor pool of our own.

In the default pool they would clash with TensorFlow's definitions. These classes are not TensorFlow's, so
pass messages between the two as serialized bytes.
"""

import copyreg
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def _describe() -> descriptor_pb2.FileDescriptorProto:
    """Return a descriptor of the messages in TensorFlow's example.proto and feature.proto."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tensorflow", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, kind in enumerate(("Bytes", "Float", "Int64"), 1):
        values = file.message_type.add(name=f"{kind}List").field
        values.add(
            name="value", number=1, type=getattr(_Field, f"TYPE_{kind.upper()}"), label=_Field.LABEL_REPEATED
        )
        feature.field.add(name=f"{kind.lower()}_list", number=number, type_name=f"{kind}List", oneof_index=0)
    steps = file.message_type.add(name="FeatureList").field
    steps.add(name="feature", number=1, type_name="Feature", label=_Field.LABEL_REPEATED)
    for value, name in (("Feature", "feature"), ("FeatureList", "feature_list")):
        holder = file.message_type.add(name=f"{value}s")
        entry = holder.nested_type.add(name=f"{value}Entry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type=_Field.TYPE_STRING)
        entry.field.add(name="value", number=2, type_name=f".tensorflow.{value}")
        holder.field.add(name=name, number=1, type_name=entry.name, label=_Field.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    sequence = file.message_type.add(name="SequenceExample").field
    sequence.add(name="context", number=1, type_name="Features")
    sequence.add(name="feature_lists", number=2, type_name="FeatureLists")
    return file


_POOL = descriptor_pool.DescriptorPool()
_POOL.AddSerializedFile(_describe().SerializeToString())
Example: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("tensorflow.Example"))
SequenceExample: Any = message_factory.GetMessageClass(
    _POOL.FindMessageTypeByName("tensorflow.SequenceExample")
)


def _unpickle(name: str, data: bytes) -> Any:
    """Rebuild a pickled message. Stored pickles refer to this function by its name."""
    return globals()[name].FromString(data)


for _class in (Example, SequenceExample):
    _class.__module__ = "arrow_tfr"
    copyreg.pickle(
        _class, lambda message: (_unpickle, (message.DESCRIPTOR.name, message.SerializeToString()))
    )


def fields_as_text(record: bytes, most_lines: int = 40) -> list[str]:
    """Return lines that show the field numbers and the values of any protobuf message, or none for other
    bytes.
    """
    from google.protobuf import empty_pb2, message, text_format

    try:
        lines = text_format.MessageToString(
            empty_pb2.Empty.FromString(record), print_unknown_fields=True
        ).splitlines()
    except (message.DecodeError, RecursionError):
        return []
    more = [f"... and {len(lines) - most_lines:,} more lines"] * (len(lines) > most_lines)
    return [line if len(line) <= 100 else f"{line[:97]}..." for line in lines[:most_lines]] + more
