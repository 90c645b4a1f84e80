"""The kinds of record that a schema can describe."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class RecordType:
    """What a schema needs to know of one kind of record. arrow_tfr's `record_formats` reads and writes it."""

    has_features: bool  # Columns are stored as named features, which can be inferred, added and dropped.
    has_feature_lists: bool = False


EXAMPLE, SEQUENCE_EXAMPLE, ELWC, MESSAGE, RAW = "Example", "SequenceExample", "ELWC", "message", "raw"
EXAMPLES = "examples"  # the column of an ExampleListWithContext that holds its examples
SEQUENCE_STEP = "##SEQUENCE##"  # In TensorFlow Metadata, the STRUCT feature that holds the feature lists.
RECORD_TYPES = {
    EXAMPLE: RecordType(has_features=True),
    SEQUENCE_EXAMPLE: RecordType(has_features=True, has_feature_lists=True),
    ELWC: RecordType(has_features=True, has_feature_lists=True),
    MESSAGE: RecordType(has_features=False),
    RAW: RecordType(has_features=False),
}


def has_features(record_type: str | None) -> bool:
    """Tell whether records of this type hold features. None stands for an Example or a SequenceExample."""
    return record_type is None or RECORD_TYPES[record_type].has_features


def is_example(record_type: str | None) -> bool:
    """Tell whether records of this type are Examples or SequenceExamples, as None stands for."""
    return record_type in (None, EXAMPLE, SEQUENCE_EXAMPLE)


def is_opaque(field: Mapping[str, Any]) -> bool:
    """Tell whether a `Field.protobuf` describes a message that is read as its serialized bytes."""
    return field["type"] == "message" and "fields" not in field


def is_plain_float(field: Mapping[str, Any]) -> bool:
    """Tell whether a `Field.protobuf` describes a single float or double that cannot be unset."""
    return field["type"] in ("float", "double") and "label" not in field
