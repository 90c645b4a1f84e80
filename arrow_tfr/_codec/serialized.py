"""Serialized records in memory, as the decoder's input."""

import array
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.nesting import is_bytes

from .._io.frames import CHUNK
from .levels import flat_view, mask_of, plain


@dataclasses.dataclass(slots=True)
class Serialized:
    """Records that lie end to end in one buffer, as the decoder's input.

    `first` is the number that error messages give to the first record.
    """

    data: Any
    starts: Any
    ends: Any
    first: int = 0
    file: None = None

    @classmethod
    def of(cls, records: Any) -> "Serialized":
        """Gather records from an Arrow binary array, or from an iterable of bytes or protobuf messages."""
        if isinstance(records, pa.ChunkedArray) and is_bytes(records.type):
            records = records.cast(pa.large_binary()).combine_chunks()
        if isinstance(records, pa.Array) and is_bytes(plain(records).type):
            values = plain(records).cast(pa.large_binary())
            if (mask := mask_of(values)) is not None:
                raise SchemaError("it is null, not a record.", record=int(mask.argmin()))
            offsets = flat_view(values, np.int64, 1)
            return cls(memoryview(values.buffers()[2] or b"").cast("B"), offsets[:-1], offsets[1:])
        if type(records) is not list and (
            isinstance(records, bytes | str) or not isinstance(records, Iterable)
        ):
            raise OptionError(f"expected many records, not one {type(records).__name__}. Put it in a list.")
        payloads = [
            item if type(item) is bytes else _bytes_of(item, index) for index, item in enumerate(records)
        ]
        bounds = memoryview(array.array("q", itertools.accumulate(map(len, payloads), initial=0)))
        return cls(b"".join(payloads), bounds[:-1], bounds[1:])

    def file_at(self, index: int) -> None:
        """Return None, since records in memory come from no file."""
        return None

    def where(self, index: int) -> dict[str, Any]:
        """Return the location of one record, as keyword arguments for an error."""
        return {"path": None, "record": self.first + index, "offset": None}

    def in_chunks(self) -> list["Serialized"]:
        """Split the records into parts of about CHUNK bytes, which share the buffer."""
        if len(self.data) <= CHUNK:
            return [self]
        starts, ends = np.asarray(self.starts), np.asarray(self.ends)
        cuts = [0, *(np.flatnonzero(np.diff(starts // CHUNK)) + 1).tolist(), len(starts)]
        return [Serialized(self.data, starts[a:b], ends[a:b], a) for a, b in itertools.pairwise(cuts)]


def serialize_if_message(item: Any) -> Any:
    """Serialize a protobuf message deterministically. Return any other item unchanged."""
    return item.SerializeToString(deterministic=True) if hasattr(item, "SerializeToString") else item


def _bytes_of(item: Any, index: int) -> bytes:
    """Return a record's bytes, serializing it if it is a message. Raise for anything else."""
    item = serialize_if_message(item)
    if not isinstance(item, bytes | bytearray | memoryview | pa.BinaryScalar):
        raise SchemaError(f"expected bytes or a protobuf message, not {type(item).__name__}.", record=index)
    if isinstance(item, pa.BinaryScalar) and not item.is_valid:
        raise SchemaError("it is null, not a record.", record=index)
    return item.as_py() if isinstance(item, pa.BinaryScalar) else bytes(item)
