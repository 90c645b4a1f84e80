"""Serialized records that are in memory, not in a file."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, SchemaError
from arrow_tfr_registry.nesting import is_bytes
from arrow_tfr_registry.parallel import ordered_map

from .._codec.decoder import Batch, Decoder, Request
from .._codec.inference import Observations
from .._codec.levels import flat_view, mask_of, plain
from .._io.frames import CHUNK
from .options import ReadOptions
from .resolver import SchemaResolver, UnknownColumn


@dataclasses.dataclass
class Serialized:
    """A large_binary array as the decoder's input. `first` numbers its records in errors."""

    array: pa.Array
    first: int = 0

    def __post_init__(self) -> None:
        offsets = flat_view(self.array, np.int64, 1)
        self.data: Any = memoryview(self.array.buffers()[2] or b"").cast("B")
        self.starts, self.ends = offsets[:-1], offsets[1:]

    @classmethod
    def of(cls, records: Any) -> "Serialized":
        if isinstance(records, pa.ChunkedArray) and is_bytes(records.type):
            records = records.cast(pa.large_binary()).combine_chunks()
        if isinstance(records, bytes | str) or not isinstance(records, Iterable):
            raise OptionError(f"expected many records, not one {type(records).__name__}. Put it in a list.")
        if isinstance(records, pa.Array) and is_bytes(plain(records).type):
            array = plain(records).cast(pa.large_binary())
        else:
            array = pa.array(
                [_bytes_of(item, index) for index, item in enumerate(records)], pa.large_binary()
            )
        if (mask := mask_of(array)) is not None:
            raise SchemaError("it is null, not a record.", record=int(mask.argmin()))
        return cls(array)

    def where(self, index: int) -> dict[str, Any]:
        return {"path": None, "record": self.first + index, "offset": None}

    def in_chunks(self) -> list["Serialized"]:
        cuts = [0, *(np.flatnonzero(np.diff(self.starts // CHUNK)) + 1).tolist(), len(self.array)]
        return [Serialized(self.array[start:end], start) for start, end in itertools.pairwise(cuts)]


def serialize_if_message(item: Any) -> Any:
    """Equal messages give equal bytes. Any other item is returned as it is."""
    return item.SerializeToString(deterministic=True) if hasattr(item, "SerializeToString") else item


def _bytes_of(item: Any, index: int) -> bytes:
    item = serialize_if_message(item)
    if not isinstance(item, bytes | bytearray | memoryview | pa.BinaryScalar):
        raise SchemaError(f"expected bytes or a protobuf message, not {type(item).__name__}.", record=index)
    return item.as_py() if isinstance(item, pa.BinaryScalar) else bytes(item)


def decode_records(records: Any, options: ReadOptions) -> pa.Table:
    chunks = Serialized.of(records).in_chunks()
    resolver = SchemaResolver(options)

    def scan(request: Request, seen: Observations) -> list[Batch]:
        decoder = Decoder(request)
        threads = options.threads if len(chunks) > 1 else 1
        batches = []
        for part in ordered_map(lambda chunk: list(decoder.batches(chunk, chunk)), chunks, threads):
            for batch in part:
                seen.add(batch)
                batches.append(batch)
        return batches

    seen = resolver.observations()
    try:
        batches = scan(resolver.request if resolver.needs_scan else resolver.finish().request, seen)
        conversion = resolver.finish(seen if resolver.needs_scan else None)
    except UnknownColumn as unknown:
        scan(Request(discover=True), others := Observations(options.max_columns))
        raise unknown.error([field.name for field in others.fields()], None) from None
    return pa.Table.from_batches(map(conversion.convert, batches), conversion.schema.to_arrow())
