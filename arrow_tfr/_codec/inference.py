"""What the records that were scanned say about each key's type."""

import dataclasses
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import BYTES, FLOAT, INT64

from .decoder import LIST_NAMES, Batch, Feature, Place, too_many_columns, two_kinds

LISTS_PREFIX = "feature_lists/"  # names the feature list whose key the context has too


@dataclasses.dataclass
class _Seen:
    kind: str | None = None
    where: dict[str, Any] = dataclasses.field(default_factory=dict)  # the first record with a kind
    is_scalar: bool = True
    is_text: bool = True

    def add(self, key: str, feature: Feature, batch: Batch) -> None:
        if feature.kind is None:
            return
        if self.kind is None:
            self.kind, self.where = feature.kind, batch.where(feature.kind_row)
        elif self.kind != feature.kind:
            raise two_kinds(key, feature.kind, batch.where(feature.kind_row), self.kind, self.where)
        self.is_scalar &= feature.is_scalar
        self.is_text &= feature.is_text

    @property
    def type(self) -> pa.DataType:
        bytes_type = pa.string() if self.is_text else pa.binary()
        element = {None: pa.null(), INT64: pa.int64(), FLOAT: pa.float32(), BYTES: bytes_type}[self.kind]
        return element if self.is_scalar else pa.list_(element)


class Observations:
    """Gathers batch after batch, in file order."""

    def __init__(self, max_columns: int, declared: frozenset[Place] = frozenset()) -> None:
        self.is_sequence_example = False
        self._max_columns = max_columns
        self._declared = declared
        self._keys: dict[Place, _Seen] = {}
        self._gathered: dict[str, _Seen] = {}

    def add(self, batch: Batch) -> None:
        self.is_sequence_example |= batch.is_sequence_example
        for place, feature in batch.features.items():
            if place not in self._declared:
                if place not in self._keys:
                    self._keys[place] = _Seen()
                self._keys[place].add(place[0], feature, batch)
        if len(self._keys) > self._max_columns:
            raise too_many_columns(self._max_columns, batch.where(batch.rows - 1))
        for (_, _, kind), feature in batch.maps.items():
            if kind:
                self._gathered.setdefault(kind, _Seen()).add("", feature, batch)

    def fields(self) -> list[Field]:
        """A field for each key, sorted by name."""
        fields = []
        for (key, in_lists), seen in self._keys.items():
            twin = in_lists and ((key, False) in self._keys or (key, False) in self._declared)
            type_ = pa.list_(seen.type) if in_lists else seen.type
            fields.append(Field(LISTS_PREFIX + key if twin else key, type_, key=key, sequence=in_lists))
        return sorted(fields, key=lambda field: field.name)

    def gathered_type(self, name: str, taken: set[str]) -> pa.DataType:
        """The value type of the dynamic map `name`, which gets the kinds that are not `taken`."""
        left = [seen for kind, seen in self._gathered.items() if kind not in taken]
        if len(left) > 1:
            kinds = " and ".join(LIST_NAMES[str(seen.kind)] for seen in left)
            raise SchemaError(
                f"{name!r} would gather features of several kinds ({kinds}), and a map has one. Give each "
                "kind a map, as in "
                'dynamic={"ints": pa.int64(), "floats": pa.float32(), "text": pa.string()}, or claim the '
                "others with columns=.",
                column=name,
                **left[1].where,
            )
        return left[0].type if left else pa.null()
