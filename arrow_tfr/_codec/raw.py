"""Reading and writing records without parsing them. Each record is one value of a binary column."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.nesting import BYTES

from .._io.embedding import without_headers
from .._io.writer import Block
from .._wire import framing
from .batches import Batch, Feature, Origin
from .decoder import Decoder, SerializedRecords, too_long
from .encoder import Encoder, bytes_buffers
from .levels import mask_of, plain


class RawDecoder(Decoder):
    """Copies payloads into a binary column, in batches of less than 2 GiB."""

    def batches(self, records: SerializedRecords, origin: Origin) -> Iterator[Batch]:
        first, (payloads, starts, ends) = 0, without_headers(records)
        while first < len(starts):
            sizes = np.cumsum(np.subtract(ends[first:], starts[first:]))
            rows = int(np.searchsorted(sizes, 2**31 - 1))
            if rows == 0:
                raise too_long(records.where(first))
            part = slice(first, first + rows)
            data, offsets = framing.join(payloads, starts[part], ends[part], pa.allocate_buffer)
            array = pa.Array.from_buffers(pa.binary(), rows, [None, offsets, data])
            features = {
                (leaf.key, False): Feature(array, BYTES, 0, data.size) for leaf in self.request.leaves
            }
            yield Batch(rows, features, {}, False, origin, first)
            first += rows


class RawEncoder(Encoder):
    """Writes each value of the schema's only column as one record."""

    def records(self, batch: pa.RecordBatch, framed: bool) -> Block:
        name = self.schema.fields[0].name
        payloads = plain(batch[name])
        if (mask := mask_of(payloads)) is not None:
            message = f"{name!r} is null, and a record cannot be."
            raise SchemaError(message, record=int(mask.argmin()), column=name)._in_table()
        return block_of(payloads, framed)


def block_of(payloads: pa.Array, framed: bool) -> Block:
    """Return a block with a record for each value of a binary array."""
    offsets, data = bytes_buffers(payloads)
    return (
        Block.of_payloads(data, offsets[:-1], offsets[1:]) if framed else Block(pa.py_buffer(data), offsets)
    )
