"""ExampleListWithContext, or ELWC: a list of Examples, and one more as their context.

The core finds those Examples in each record, and then decodes or encodes them as it does any others.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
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
from .encoder import Encoder, FeatureEncoder, bytes_buffers
from .levels import flat_view, plain, unwrap
from .messages import refuse_nulls
from .raw import block_of
from .splicing import FeatureSplicer, NewFields, Splicer, binary_array, merged, without_fields
from .tables import batch_of

_EXAMPLES_NUMBER, _CONTEXT_NUMBER = 1, 2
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


def _context_schema(schema: Schema) -> Schema:
    """Return the schema of a ranking list's context, which has every column but the examples."""
    return Schema((field for field in schema if field.name != EXAMPLES), record_type=EXAMPLE)


def _find_examples(records: SerializedRecords) -> tuple[np.ndarray, np.ndarray]:
    """Locate the Examples in ranking lists.

    The first array has three rows: each context's start, its end, and the number of examples up to the end of
    its record. The second has the start and the end of each example.
    """
    found = np.empty((3, len(records.starts)), np.int64)
    spans = nesting.find_examples(records.data, records.starts, records.ends, found) if found.size else b""
    if isinstance(spans, int):
        raise SchemaError(
            "it is not an ExampleListWithContext. Leave record_type out, or name its type with message=.",
            **records.where(spans),
        )
    return found, np.frombuffer(spans, np.int64).reshape(-1, 2).T.copy()


@dataclasses.dataclass(frozen=True)
class _Inner:
    """Examples that lie within records. They are located as those records are."""

    data: Any
    starts: np.ndarray
    ends: np.ndarray
    origin: Any  # whatever locates the records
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
        found, (starts, ends) = _find_examples(records)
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


def _as_fields(block: Block, tag: int) -> pa.Array:
    """Return unframed records as binary values, each a field with this tag."""
    bounds = np.empty_like(block.bounds)
    return binary_array(nesting.as_fields(*NewFields.of(block), tag, bounds), bounds)


def _as_contexts(block: Block) -> pa.Array:
    """Return unframed Examples as the context fields of ranking lists. An empty one is left out."""
    nothing = pa.scalar(b"", pa.large_binary())
    return pc.if_else(np.diff(block.bounds) > _EMPTY_EXAMPLE, _as_fields(block, _CONTEXT_TAG), nothing)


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
            fields = _as_fields(self._encoder(schema).records(batch, False), _EXAMPLES_TAG)
        except SchemaError as error:
            error.record = error.record and int(level.offsets.searchsorted(error.record, "right")) - 1
            raise
        return binary_array(fields.buffers()[2], flat_view(fields, np.int64, 1)[level.offsets])

    def records(self, batch: pa.RecordBatch, framed: bool) -> Block:
        contexts = self._encoder(_context_schema(self.schema)).records(
            batch.select([n for n in batch.schema.names if n != EXAMPLES]), False
        )
        payloads = _as_contexts(contexts)
        if EXAMPLES in batch.schema.names:
            payloads = merged(self._examples(batch[EXAMPLES]), payloads)
        return block_of(payloads, framed).replace(columns=contexts.columns, rows=np.arange(len(batch)))


class RankingSplicer(Splicer):
    """Changes the features of a ranking list's context. Its examples are kept or replaced as a whole."""

    def __init__(self, schema: Schema, removed: Collection[str], added: Schema) -> None:
        self._replaces_examples = EXAMPLES in removed
        self._contexts = FeatureSplicer(
            _context_schema(schema), set(removed) - {EXAMPLES}, _context_schema(added)
        )

    def spliced(self, records: SerializedRecords, new: NewFields) -> pa.Array:
        old_spans, new_spans = _find_examples(records)[0], _find_examples(new)[0]
        old = _Inner(records.data, old_spans[0], old_spans[1], records, np.arange(len(records.starts)) + 1)
        offsets, data = bytes_buffers(self._contexts.spliced(old, NewFields(new.data, *new_spans[:2])))
        return merged(
            without_fields(records, [_CONTEXT_NUMBER, *[_EXAMPLES_NUMBER] * self._replaces_examples]),
            without_fields(new, [_CONTEXT_NUMBER]),
            _as_contexts(Block(data, offsets)),
        )
