"""TFRecord as an ordinary table format, with no TensorFlow.

Importing this adds `pd.read_tfrecord` and `DataFrame.to_tfrecord`. `arrow_tfr.dask` does so for Dask.
"""

from typing import Any

from arrow_tfr_errors import (
    ConflictError,
    CorruptRecordError,
    DestinationExistsError,
    ErasedVersionError,
    ForbiddenError,
    IncompatibleSchemaError,
    LossWarning,
    MissingFileError,
    OptionError,
    PrecisionWarning,
    SchemaError,
    StorageError,
    TFRecordError,
    TFRecordWarning,
    UnknownOutcomeError,
    UnknownSchemaError,
)
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.store import Entry, Registry

from ._api.dataset import Dataset, open_dataset
from ._api.loader import Loader
from ._api.pandas_calls import read_tfrecord, to_tfrecord
from ._api.profiles import Profile, drift, profile
from ._api.reading import (
    count_records,
    decode,
    infer_schema,
    iter_batches,
    list_files,
    open_reader,
    read_examples,
    read_records,
    read_table,
)
from ._api.tfds import write_tfds
from ._api.upkeep import add_columns, compact, delete_rows, drop_columns, history, restore, tag, untag, vacuum
from ._api.writing import encode, schema_of, write_records, write_table
from ._objects.ragged import Ragged
from ._training.images import ImageSpec
from ._upkeep.vacuum import VacuumResult
from ._write.result import WriteResult

__version__ = "0.2.0"
__all__ = [
    "ConflictError",
    "CorruptRecordError",
    "Dataset",
    "DestinationExistsError",
    "Entry",
    "ErasedVersionError",
    "Example",
    "Field",
    "ForbiddenError",
    "ImageSpec",
    "IncompatibleSchemaError",
    "Loader",
    "LossWarning",
    "MissingFileError",
    "OptionError",
    "PrecisionWarning",
    "Profile",
    "Ragged",
    "Registry",
    "Schema",
    "SchemaError",
    "SequenceExample",
    "StorageError",
    "TFRecordError",
    "TFRecordWarning",
    "UnknownOutcomeError",
    "UnknownSchemaError",
    "VacuumResult",
    "WriteResult",
    "add_columns",
    "compact",
    "count_records",
    "decode",
    "delete_rows",
    "drift",
    "drop_columns",
    "encode",
    "history",
    "infer_schema",
    "iter_batches",
    "list_files",
    "open_dataset",
    "open_reader",
    "profile",
    "read_examples",
    "read_records",
    "read_table",
    "read_tfrecord",
    "restore",
    "schema_of",
    "tag",
    "to_tfrecord",
    "untag",
    "vacuum",
    "write_records",
    "write_table",
    "write_tfds",
]

Example: Any
SequenceExample: Any


def __getattr__(name: str) -> Any:
    if name not in ("Example", "SequenceExample"):  # Only these need protobuf, which is slow to import.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _messages

    return getattr(_messages, name)
