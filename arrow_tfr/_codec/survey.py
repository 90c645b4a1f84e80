"""Finding the scalar values of records that were not encoded from columns, for their file's statistics."""

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.layout import Leaf, leaves_of
from arrow_tfr_registry.record_types import is_example
from arrow_tfr_registry.schema import Schema

from .._io.frames import FOOTER, HEADER
from .._io.writer import Block
from .._wire.encode import BoundColumns, Source
from .batches import Feature
from .decoder import FeatureDecoder, Request
from .direct import KIND_NUMBERS
from .encoder import value_buffers
from .levels import mask_of
from .serialized import Serialized


class Surveyor:
    """Decodes the scalar features of blocks. With no schema it takes every key. Threads may share it."""

    def __init__(self, schema: Schema | None) -> None:
        leaves = () if schema is None else tuple(leaf for leaf in leaves_of(schema) if has_statistics(leaf))
        self._decoder = FeatureDecoder(Request(leaves, discover=schema is None))
        self._is_useful = schema is None or (bool(leaves) and is_example(schema.record_type))

    def surveyed(self, block: Block) -> Block:
        """Return the block with its `columns`. Records that are not Examples, or do not agree, have none."""
        if not (self._is_useful and len(block)):
            return block
        records = Serialized(
            memoryview(block.data).cast("B"), block.bounds[:-1] + HEADER, block.bounds[1:] - FOOTER
        )
        try:
            batch = next(self._decoder.batches(records, records))
        except SchemaError:
            self._is_useful = False
            return block
        if batch.rows < len(block):  # The records are so sparse that their columns would be far larger.
            return block
        features = ((key, batch.features[key, in_lists]) for key, in_lists in batch.features if not in_lists)
        sources = [_source(key, f) for key, f in features if f.kind and not pa.types.is_list(f.array.type)]
        return block.replace(columns=BoundColumns(sources, batch.rows), rows=np.arange(batch.rows))


def has_statistics(leaf: Leaf) -> bool:
    """Tell whether a leaf has one plain value in each record, which statistics can bound."""
    return leaf.is_direct and not (leaf.axes or leaf.is_map or leaf.is_untyped)


def _source(key: str, feature: Feature) -> Source:
    """Describe a decoded feature as a column from which the core can compute statistics."""
    array, kind = feature.array, str(feature.kind)
    offsets, values = value_buffers(array, kind)
    mask, doubles = mask_of(array), feature.doubles and np.frombuffer(feature.doubles, np.float64)
    mask = None if mask is None else mask.view(np.uint8)
    return Source(
        len(array),
        key.encode(),
        KIND_NUMBERS[kind],
        values,
        value_offsets=offsets,
        mask=mask,
        doubles=doubles,
    )
