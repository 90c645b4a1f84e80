"""Keeping record batches in a temporary file, for work that must not hold them all in memory."""

import tempfile
import weakref
from collections.abc import Callable

import pyarrow as pa

_IN_MEMORY = 32 << 20


class Spill:
    """A temporary file of batches, for one thread. It is removed when nothing refers to it any more."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - It lives as long as self.
        self._held = 0
        weakref.finalize(self, self._file.close)

    def put(self, batch: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
        """Store a batch that has no dictionary column, and return a function that loads it."""
        self._held += batch.get_total_buffer_size()
        if self._held <= _IN_MEMORY:
            return lambda: batch
        schema, start = batch.schema, self._file.seek(0, 2)
        size = self._file.write(batch.serialize())

        def load() -> pa.RecordBatch:
            self._file.seek(start)
            return pa.ipc.read_record_batch(self._file.read(size), schema)

        return load
