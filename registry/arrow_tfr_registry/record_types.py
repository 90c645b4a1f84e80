"""The kinds of record that a schema can describe."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class RecordType:
    """What a schema needs to know of one kind of record. arrow_tfr's `record_formats` reads and writes it."""

    has_features: bool  # Columns are stored as named features, which can be inferred, added and dropped.
    has_feature_lists: bool = False


EXAMPLE, SEQUENCE_EXAMPLE, RAW = "Example", "SequenceExample", "raw"
SEQUENCE_STEP = "##SEQUENCE##"  # In TensorFlow Metadata, the STRUCT feature that holds the feature lists.
RECORD_TYPES = {
    EXAMPLE: RecordType(has_features=True),
    SEQUENCE_EXAMPLE: RecordType(has_features=True, has_feature_lists=True),
    RAW: RecordType(has_features=False),
}


def has_features(record_type: str | None) -> bool:
    """Tell whether records of this type hold features. None stands for an Example or a SequenceExample."""
    return record_type is None or RECORD_TYPES[record_type].has_features
