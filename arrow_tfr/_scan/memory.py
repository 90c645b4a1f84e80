"""Serialized records that are in memory, not in a file."""

import array
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, SchemaError
from arrow_tfr_registry.nesting import is_bytes
from arrow_tfr_registry.parallel import ordered_map

from .._codec.batches import Batch
from .._codec.decoder import Decoder, Request
from .._codec.inference import Observations
from .._codec.leniency import mismatch_warnings
from .._codec.levels import flat_view, mask_of, plain
from .._io.frames import CHUNK
from .._warnings import warn_all
from .conversion import Conversion
from .options import ReadOptions
from .resolver import SchemaResolver, UnknownColumn


@dataclasses.dataclass(slots=True)
class Serialized:
    """Records that lie end to end, as the decoder's input. `first` numbers them in errors."""

    data: Any
    starts: Any
    ends: Any
    first: int = 0

    @classmethod
    def of(cls, records: Any) -> "Serialized":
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

    def where(self, index: int) -> dict[str, Any]:
        return {"path": None, "record": self.first + index, "offset": None}

    def in_chunks(self) -> list["Serialized"]:
        if len(self.data) <= CHUNK:
            return [self]
        starts, ends = np.asarray(self.starts), np.asarray(self.ends)
        cuts = [0, *(np.flatnonzero(np.diff(starts // CHUNK)) + 1).tolist(), len(starts)]
        return [Serialized(self.data, starts[a:b], ends[a:b], a) for a, b in itertools.pairwise(cuts)]


def serialize_if_message(item: Any) -> Any:
    """Equal messages give equal bytes. Any other item is returned as it is."""
    return item.SerializeToString(deterministic=True) if hasattr(item, "SerializeToString") else item


def _bytes_of(item: Any, index: int) -> bytes:
    item = serialize_if_message(item)
    if not isinstance(item, bytes | bytearray | memoryview | pa.BinaryScalar):
        raise SchemaError(f"expected bytes or a protobuf message, not {type(item).__name__}.", record=index)
    if isinstance(item, pa.BinaryScalar) and not item.is_valid:
        raise SchemaError("it is null, not a record.", record=index)
    return item.as_py() if isinstance(item, pa.BinaryScalar) else bytes(item)


class DecodePlan:
    """For any number of calls, on any threads. Where the options settle the schema, that is done once."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._resolver = SchemaResolver(options)
        self._settled: tuple[Conversion, Decoder] | None = None

    def decode(self, records: Any) -> pa.Table:
        chunks, resolver = Serialized.of(records).in_chunks(), self._resolver
        try:
            if resolver.needs_scan:
                batches = self._scan(chunks, Decoder(resolver.request), seen := resolver.observations())
                conversion = resolver.finish(seen)
            else:
                conversion, decoder = self._settled or self._settle()
                batches = self._scan(chunks, decoder)
        except UnknownColumn as unknown:
            self._scan(
                chunks, Decoder(Request(discover=True)), others := Observations(self._options.max_columns)
            )
            raise unknown.error([field.name for field in others.fields()], None) from None
        table = pa.Table.from_batches(list(map(conversion.convert, batches)), conversion.schema.to_arrow())
        if self._options.nulls_mismatches:
            warn_all(mismatch_warnings(*(batch.nulled for batch in batches)))
        return table

    def _settle(self) -> tuple[Conversion, Decoder]:
        conversion = self._resolver.finish()
        settled = conversion, Decoder(conversion.request)
        if not any(
            getattr(field.type, "ordered", False) for field in conversion.fields
        ):  # That warns each time.
            self._settled = settled
        return settled

    def _scan(
        self, chunks: list[Serialized], decoder: Decoder, seen: Observations | None = None
    ) -> list[Batch]:
        if len(chunks) == 1:
            batches = list(decoder.batches(chunks[0], chunks[0]))
            self._settled = self._settled if len(chunks[0].data) < 1 << 20 else None  # It keeps its scratch.
        else:
            parts = ordered_map(
                lambda chunk: list(decoder.batches(chunk, chunk)), chunks, self._options.threads
            )
            batches, self._settled = list(itertools.chain.from_iterable(parts)), None
        if seen:
            for batch in batches:
                seen.add(batch)
        return batches
