"""Decoding serialized records that are in memory, not in a file."""

import array
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.nesting import is_bytes
from arrow_tfr_storage.threads import ordered_map

from .._codec.batches import Batch
from .._codec.decoder import Decoder, Request
from .._codec.inference import Observations
from .._codec.leniency import mismatch_warnings
from .._codec.levels import flat_view, mask_of, plain
from .._codec.record_formats import decoder_for
from .._io.frames import CHUNK
from .._warnings import warn_all
from .options import ReadOptions
from .reader import BatchReader
from .resolver import resolve_schema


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
    item = serialize_if_message(item)
    if not isinstance(item, bytes | bytearray | memoryview | pa.BinaryScalar):
        raise SchemaError(f"expected bytes or a protobuf message, not {type(item).__name__}.", record=index)
    if isinstance(item, pa.BinaryScalar) and not item.is_valid:
        raise SchemaError("it is null, not a record.", record=index)
    return item.as_py() if isinstance(item, pa.BinaryScalar) else bytes(item)


class DecodePlan:
    """A reusable, thread-safe decoder of records in memory.

    If the options alone determine the schema, it is resolved once and kept for later calls.
    """

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._reader: BatchReader | None = None

    def decode(self, records: Any) -> pa.Table:
        chunks = Serialized.of(records).in_chunks()
        scanned: list[list[Batch]] = []

        def scan(request: Request, seen: Observations) -> bool:
            scanned.append(self._decoded(chunks, decoder_for(request)))
            for batch in scanned[-1]:
                seen.add(batch)
            return False

        reader = self._reader or BatchReader(resolve_schema(self._options, scan))
        decoded = scanned[-1] if scanned else self._decoded(chunks, reader.decoder)
        conversion = reader.conversion
        table = pa.Table.from_batches(list(map(conversion.convert, decoded)), conversion.schema.to_arrow())
        if self._options.nulls_mismatches:
            warn_all(mismatch_warnings(*(batch.nulled for batch in decoded)))
        # Do not keep the reader: its decoder would hold scratch memory as large as this input.
        if len(chunks[0].data) >= 1 << 20:
            self._reader = None
        elif not (
            self._reader or scanned or any(getattr(f.type, "ordered", False) for f in conversion.fields)
        ):
            # A read with an ordered categorical is not kept, since it must warn on every call.
            self._reader = reader
        return table

    def _decoded(self, chunks: list[Serialized], decoder: Decoder) -> list[Batch]:
        if len(chunks) == 1:
            return list(decoder.batches(chunks[0], chunks[0]))
        parts = ordered_map(lambda chunk: list(decoder.batches(chunk, chunk)), chunks, self._options.threads)
        return list(itertools.chain.from_iterable(parts))
