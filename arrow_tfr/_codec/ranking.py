"""ExampleListWithContext, or ELWC: a list of Examples, and one more as their context.

The core finds those Examples in each record, and then decodes or encodes them as it does any others.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError, listing
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import axes_of
from arrow_tfr_registry.record_types import EXAMPLE, EXAMPLES
from arrow_tfr_registry.schema import Schema

from .._io.files import File
from .._io.writer import Block
from .._wire import nesting
from .batches import Batch, Origin
from .decoder import Decoder, FeatureDecoder, Request, SerializedRecords
from .encoder import Encoder, FeatureEncoder
from .levels import flat_view, plain, unwrap
from .messages import refuse_nulls
from .raw import block_of
from .tables import batch_of

_EXAMPLES_TAG, _CONTEXT_TAG = 0x0A, 0x12
_EMPTY_EXAMPLE = 2  # the size of one that has no features


def example_schema(field: Field) -> Schema:
    """Return the schema of one example in the column of examples."""
    item = axes_of(field.type)[1]

    def setting(value: Any, name: str) -> Any:
        return value.get(name) if isinstance(value, Mapping) else value

    children = (
        Field(
            c.name,
            c.type,
            c.nullable,
            encoding=setting(field.encoding, c.name),
            labels=setting(field.labels, c.name),
        )
        for c in (item if item.num_fields else ())
    )
    return Schema(children, record_type=EXAMPLE)


@dataclasses.dataclass(frozen=True)
class _Inner:
    """Examples that lie within records. They are located as those records are."""

    data: Any
    starts: np.ndarray
    ends: np.ndarray
    origin: Origin
    counts: np.ndarray  # for each record, the number of Examples up to its end

    @property
    def file(self) -> File | None:
        return self.origin.file

    def file_at(self, index: int) -> None:
        return None

    def where(self, index: int) -> dict[str, Any]:
        """Return the location of the record that holds the example at `index`, for an error."""
        return self.origin.where(int(self.counts.searchsorted(index, "right")))


class RankingDecoder(Decoder):
    """Decodes the contexts into a batch's features, and the examples into batches of their own."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        leaves = tuple(leaf for leaf in request.leaves if leaf.column != EXAMPLES)
        keys = tuple(key for key in request.keys if key[0] != EXAMPLES)
        self._contexts = FeatureDecoder(
            dataclasses.replace(request, leaves=leaves, keys=keys, record_type=EXAMPLE)
        )
        known = [
            leaf
            for field in request.fields
            if field.name == EXAMPLES
            for leaf in leaves_of(example_schema(field))
        ]
        is_asked = len(keys) < len(request.keys)
        self._reads_examples = is_asked or request.discover or len(leaves) < len(request.leaves)
        self._examples = FeatureDecoder(
            Request(
                tuple(known),
                discover=request.discover or is_asked,
                max_columns=request.max_columns,
                record_type=EXAMPLE,
            )
        )

    def chunk_size(self) -> int:
        return max(2 << 20, self._examples.chunk_size())

    def batches(self, records: SerializedRecords, origin: Origin) -> Iterator[Batch]:
        found = np.empty((3, len(records.starts)), np.int64)
        spans = (
            nesting.find_examples(records.data, records.starts, records.ends, found) if found.size else b""
        )
        if isinstance(spans, int):
            raise SchemaError(
                "it is not an ExampleListWithContext. Leave record_type out, or name its type with message=.",
                **records.where(spans),
            )
        starts, ends = np.frombuffer(spans, np.int64).reshape(-1, 2).T.copy()
        offsets = np.append(0, found[2])
        contexts = _Inner(records.data, found[0], found[1], origin, np.arange(1, len(offsets)))
        for batch in self._contexts.batches(contexts, origin):
            own = offsets[batch.first : batch.first + batch.rows + 1]
            part = slice(own[0], own[-1] if self._reads_examples else own[0])
            examples = _Inner(records.data, starts[part], ends[part], origin, found[2] - own[0])
            batch.examples = (
                own - own[0],
                list(self._examples.batches(examples, dataclasses.replace(examples, data=b""))),
            )
            yield batch


def as_fields(block: Block, tag: int) -> pa.Array:
    """Return unframed records as binary values, each a field with this tag."""
    bounds = np.empty_like(block.bounds)
    data = nesting.as_fields(
        memoryview(block.data).cast("B"), block.bounds[:-1], block.bounds[1:], tag, bounds
    )
    return pa.Array.from_buffers(
        pa.large_binary(), len(block), [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    )


@dataclasses.dataclass(frozen=True)
class RankingEncoder(Encoder):
    """Writes the column of examples as a record's Examples, and the other columns as its context."""

    def _encoder(self, schema: Schema) -> FeatureEncoder:
        """Create an Example encoder for the context or for the examples, with this encoder's settings."""
        return FeatureEncoder(schema, self.diagnostics, self.authority, self.rounds, self.warns_of_narrowing)

    def _examples(self, column: pa.Array) -> pa.Array:
        """Return each row's examples as the fields of its record."""
        refuse_nulls(EXAMPLES, column, "a ranking list always has a list of them")
        column = column if column.type.num_fields else column.cast(pa.list_(pa.null()))
        (level,), items = unwrap(plain(column))
        schema = example_schema(self.schema[EXAMPLES])
        children = dict(zip(items.type.names, items.flatten())) if items.type.num_fields else {}
        if unknown := children.keys() - set(schema.names):
            raise SchemaError(
                f"{EXAMPLES!r} has {listing(sorted(unknown))}, which {self.authority} does not.",
                column=EXAMPLES,
            )
        batch = batch_of(
            list(children.values()),
            pa.schema({name: child.type for name, child in children.items()}),
            len(items),
        )
        try:
            fields = as_fields(self._encoder(schema).records(batch, False), _EXAMPLES_TAG)
        except SchemaError as error:
            error.record = error.record and int(level.offsets.searchsorted(error.record, "right")) - 1
            raise
        bounds = flat_view(fields, np.int64, 1)[level.offsets]
        return pa.Array.from_buffers(
            pa.large_binary(), len(column), [None, pa.py_buffer(bounds), fields.buffers()[2]]
        )

    def records(self, batch: pa.RecordBatch, framed: bool) -> Block:
        schema = Schema((field for field in self.schema if field.name != EXAMPLES), record_type=EXAMPLE)
        contexts = self._encoder(schema).records(
            batch.select([n for n in batch.schema.names if n != EXAMPLES]), False
        )
        nothing = pa.scalar(b"", pa.large_binary())
        payloads = pc.if_else(
            np.diff(contexts.bounds) > _EMPTY_EXAMPLE, as_fields(contexts, _CONTEXT_TAG), nothing
        )
        if EXAMPLES in batch.schema.names:
            payloads = pc.binary_join_element_wise(self._examples(batch[EXAMPLES]), payloads, nothing)
        return block_of(payloads, framed).replace(columns=contexts.columns, rows=np.arange(len(batch)))
