"""Decoding serialized records that are in memory, not in a file."""

import itertools
from typing import Any

import pyarrow as pa

from arrow_tfr_storage.threads import ordered_map

from .._codec.batches import Batch
from .._codec.decoder import Decoder, Request
from .._codec.inference import Observations
from .._codec.leniency import mismatch_warnings
from .._codec.messages import marked_if, warn_of_unknown_fields
from .._codec.record_formats import decoder_for
from .._codec.serialized import Serialized
from .._warnings import warn_all
from .options import ReadOptions
from .reader import BatchReader
from .resolver import resolve_schema


class DecodePlan:
    """A reusable, thread-safe decoder of records in memory.

    If the options alone determine the schema, it is resolved once and kept for later calls.
    """

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._reader: BatchReader | None = None

    def decode(self, records: Any) -> pa.Table:
        """Decode serialized records into a table, inferring the schema if none was given."""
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
        if any(batch.has_unknown_fields for batch in decoded):
            table = marked_if(True, table)
            warn_of_unknown_fields()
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
        """Decode the chunks to features, on several threads if there are several chunks."""
        if len(chunks) == 1:
            return list(decoder.batches(chunks[0], chunks[0]))
        parts = ordered_map(lambda chunk: list(decoder.batches(chunk, chunk)), chunks, self._options.threads)
        return list(itertools.chain.from_iterable(parts))
