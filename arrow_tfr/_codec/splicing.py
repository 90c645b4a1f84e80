"""Changing some columns of serialized records, without decoding the others."""

import abc
import contextlib
import functools
import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.layout import Claims, keys_of, leaves_of
from arrow_tfr_registry.schema import Schema

from .._io.writer import Block
from .._wire import nesting, splice
from .batches import KINDS
from .decoder import SerializedRecords


class NewFields(NamedTuple):
    """A serialized message for each row, which holds only the columns that are being added."""

    data: Any
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "NewFields":
        """Return the messages of a block of unframed records."""
        return cls(memoryview(block.data).cast("B"), block.bounds[:-1], block.bounds[1:])

    @classmethod
    def empty(cls, rows: int) -> "NewFields":
        """Return an empty message for each row."""
        return cls(b"", *np.zeros((2, rows), np.int64))

    def where(self, index: int) -> dict[str, Any]:
        """Return no location, because these messages are not stored."""
        return {}


def binary_array(data: Any, bounds: np.ndarray) -> pa.Array:
    """Return the byte strings that lie between consecutive `bounds`, with no copy."""
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


def merged(*messages: pa.Array) -> pa.Array:
    """Join each row's serialized messages into one, which has the fields of them all."""
    return pc.binary_join_element_wise(*messages, pa.scalar(b"", pa.large_binary()))


def without_fields(records: SerializedRecords, numbers: Iterable[int]) -> pa.Array:
    """Return serialized messages without their fields of these numbers."""
    bounds = np.empty(len(records.starts) + 1, np.int64)
    data = nesting.without_fields(
        records.data, records.starts, records.ends, np.fromiter(numbers, np.int64), bounds
    )
    if isinstance(data, int):
        raise SchemaError(
            "it is not a protobuf message, so it has no columns to change.", **records.where(data)
        )
    return binary_array(data, bounds)


class Splicer(abc.ABC):
    """Takes the `removed` columns of a schema out of records, and puts the `added` ones in.

    A column that is replaced is in both. A splicer is for one thread.
    """

    @abc.abstractmethod
    def __init__(self, schema: Schema, removed: Collection[str], added: Schema) -> None: ...

    @abc.abstractmethod
    def spliced(self, records: SerializedRecords, new: NewFields) -> pa.Array:
        """Return the changed records, as binary values."""


class FeatureSplicer(Splicer):
    """Changes the features of Examples and SequenceExamples."""

    def __init__(self, schema: Schema, removed: Collection[str], added: Schema) -> None:
        self._claims, self._removed = Claims(leaves_of(schema)), set(removed)
        self._added = Claims(leaves_of(added))
        leaves = [*(leaf for leaf in leaves_of(schema) if leaf.column in removed), *leaves_of(added)]
        self._names = {key for name in removed for key in keys_of(schema[name])}
        keys = [key.encode() for leaf in leaves for key in leaf.all_keys]
        is_dropped = functools.lru_cache(1 << 16)(self._is_dropped)
        self._core = splice.Splicer(
            None if any(leaf.is_map for leaf in leaves) else keys, is_dropped, self._marks_dropped
        )

    def _is_dropped(self, key: bytes, in_lists: bool, kind: int) -> bool:
        """Tell whether a feature is removed.

        A key that the schema lacks stays, unless a new column takes it.
        """
        place = key.decode(errors="surrogateescape"), in_lists, KINDS[kind] if kind < len(KINDS) else None
        owner = self._claims.owner(*place)
        if owner is None:
            return self._added.owner(*place) is not None
        if owner.column not in self._removed and (new := self._added.exact.get(place[:2])):
            raise SchemaError(
                f"the map {owner.column!r} has entries under the key {place[0]!r}, which the new column "
                "would replace. Give that another name.",
                column=new.column,
            )
        return owner.column in self._removed

    def _marks_dropped(self, section: bytes) -> bool:
        """Tell whether a section marks a null in one of the removed columns."""
        with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):
            path = json.loads(section)[0]
            return any(f"{path}/".startswith(f"{name}/") for name in self._names)
        return False

    def spliced(self, records: SerializedRecords, new: NewFields) -> pa.Array:
        bounds = np.zeros(len(records.starts) + 1, np.int64)
        data = self._core.splice(records.data, records.starts, records.ends, *new, bounds)
        if isinstance(data, int):
            raise SchemaError("it is not an Example, so it has no columns to change.", **records.where(data))
        return binary_array(data, bounds)
