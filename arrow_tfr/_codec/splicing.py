"""Changing some columns of serialized records, without decoding the others."""

import contextlib
import functools
import json
from collections.abc import Collection

import numpy as np

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.layout import Claims, keys_of, leaves_of
from arrow_tfr_registry.schema import Schema

from .._io.embedding import FileHeader
from .._io.frames import Records
from .._io.writer import Block
from .._wire.splice import Splicer
from .batches import KINDS


class ColumnSplicer:
    """Removes some columns of a schema from records, and adds the features of others.

    It is for one thread.
    """

    def __init__(self, schema: Schema, removed: Collection[str], added: Schema) -> None:
        self._claims, self._removed = Claims(leaves_of(schema)), set(removed)
        self._added = Claims(leaves_of(added))
        leaves = [*(leaf for leaf in leaves_of(schema) if leaf.column in removed), *leaves_of(added)]
        self._names = {key for name in removed for key in keys_of(schema[name])}
        keys = [key.encode() for leaf in leaves for key in leaf.all_keys]
        is_dropped = functools.lru_cache(1 << 16)(self._is_dropped)
        self._core = Splicer(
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

    def spliced(self, records: Records, added: Block | None, header: FileHeader, folder: str) -> Block:
        """Return the changed records, framed. `added` has the unframed record of new features for each."""
        bounds = np.zeros(len(records) + 1, np.int64)
        new = added or Block(b"", bounds.copy())
        new_data = memoryview(new.data).cast("B")
        data = self._core.splice(records.data, records.starts, records.ends, new_data, new.bounds, bounds)
        if isinstance(data, int):
            raise SchemaError("it is not an Example, so it has no columns to change.", **records.where(data))
        return Block.of_payloads(data, bounds[:-1], bounds[1:], folder, header)
