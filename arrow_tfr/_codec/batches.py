"""Decoded batches, whose features have the wire's own types and become Arrow arrays on demand."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.nesting import BYTES, FLOAT, INT64

from .._io.embedding import FileHeader
from .._io.files import File
from .._wire.batch import Columns, Decoded, Trait
from .null_containers import NullContainers

KINDS = (None, BYTES, FLOAT, INT64)  # indexed by the core's number for each kind
Place = tuple[str, bool]  # a key or a map's prefix, and whether it is among the feature lists
MapPlace = tuple[str, bool, str | None]  # The third item is the kind, for a map that gathers by kind.
P = TypeVar("P")

_NULL, _STRING, _BINARY = pa.null(), pa.string(), pa.binary()
_TYPES = {2: pa.float32(), 3: pa.int64()}
_NARROW_TYPES = {-1: pa.int8(), -2: pa.int16(), -4: pa.int32(), 1: pa.uint8(), 2: pa.uint16(), 4: pa.uint32()}


@dataclasses.dataclass(slots=True)
class Feature:
    """The values of one key, or one map, in one batch. A map's `array` has an element for each entry."""

    array: pa.Array
    kind: str | None
    kind_row: int  # the first row whose feature has a kind
    wire_size: int
    map_offsets: np.ndarray | None = None
    keys: pa.Array | None = None
    doubles: pa.Buffer | None = None  # its floats after their corrections; `exact_feature` applies them
    rests: pa.Buffer | None = None


@dataclasses.dataclass(eq=False)
class Directory:
    """The mapping between keys and the column indexes of one core decoder.

    Entries are only ever added, so it stays valid for the decoder's earlier batches.
    """

    places: list[Any] = dataclasses.field(default_factory=list)  # each column's Place or MapPlace
    features: dict[Place, int] = dataclasses.field(default_factory=dict)
    maps: dict[MapPlace, int] = dataclasses.field(default_factory=dict)


class Features(Mapping[P, Feature]):
    """A lazy mapping of the features in one batch. Keys of `indexes` that the batch lacks are left out."""

    def __init__(self, columns: Columns, indexes: dict[P, int]) -> None:
        self._columns, self._indexes = columns, indexes
        self._cache: dict[P, Feature] = {}

    def _has(self, index: int | None) -> bool:
        """Tell whether the core's column at this index occurs in any record of the batch."""
        traits = self._columns.traits
        return index is not None and index < len(traits) and traits[index] != 0

    def __contains__(self, place: Any) -> bool:
        return self._has(self._indexes.get(place))

    def __getitem__(self, place: P) -> Feature:
        if place not in self._cache:
            if place not in self:
                raise KeyError(place)
            self._cache[place] = _feature(self._columns.column(self._indexes[place]), self._columns.rows)
        return self._cache[place]

    def __iter__(self) -> Iterator[P]:
        return (place for place, index in self._indexes.copy().items() if self._has(index))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Origin(Protocol):
    """Where some records came from."""

    @property
    def file(self) -> File | None:
        """The file that they are all from, if there is one."""

    def file_at(self, index: int) -> File | None:
        """Return the file of the record at `index`, if it has one."""

    def where(self, index: int) -> dict[str, Any]:
        """Return the path, record number and offset of the record at `index`, for an error."""


@dataclasses.dataclass(slots=True)
class Batch:
    """The features and maps that were decoded from consecutive records."""

    rows: int
    features: Mapping[Place, Feature]
    maps: Mapping[MapPlace, Feature]
    is_sequence_example: bool = False
    origin: Any = None  # an Origin, unless the batch has no rows
    first: int = 0  # the index in `origin` of row 0
    core: tuple[Columns, Directory] | None = None  # the core's own output; None for raw records
    nulled: dict[str, int] = dataclasses.field(default_factory=dict)  # by column, how many rows did not fit
    null_containers: Sequence[NullContainers] = ()
    # The row, the file and the header of each record that embeds a schema which no manifest overrules.
    headers: Sequence[tuple[int, File, FileHeader]] = ()

    arrays: Mapping[str, pa.Array] = dataclasses.field(default_factory=dict)  # the columns that are ready
    has_unknown_fields: bool = False  # Its protobuf messages have fields that their descriptor lacks.
    # For ranking lists: where each row's examples begin, and the batches of all those examples.
    examples: "tuple[np.ndarray, Sequence[Batch]] | None" = None

    @property
    def has_corrections(self) -> bool:
        """Whether the extension field restores any double or decimal in this batch."""
        return self.core is not None and max(self.core[0].traits) >= Trait.CORRECTED

    def where(self, row: int) -> dict[str, Any]:
        """Return the path, record number and offset of a row's record, for an error."""
        return self.origin.where(self.first + row)


def _list_of(child: pa.Array, length: int, validity: Any, offsets: Any) -> pa.Array:
    """Build a list array around existing buffers, without copying them."""
    return pa.Array.from_buffers(pa.list_(child.type), length, [validity, offsets], children=[child])


def _feature(column: Decoded, rows: int) -> Feature:
    """Wrap the buffers of a decoded column in Arrow arrays, without copying its values."""
    kind, is_scalar, is_map = KINDS[column.kind], column.offsets is None, column.map_offsets is not None
    validity, nulls = (column.validity, column.num_slots - column.num_cells) if is_scalar else (None, 0)
    if kind is None:
        array = pa.nulls(column.num_slots, _NULL)
    elif kind == BYTES:
        buffers = [validity, column.value_offsets, column.values]
        array = pa.Array.from_buffers(
            _STRING if column.is_utf8 else _BINARY, column.num_values, buffers, nulls
        )
    else:
        array = pa.Array.from_buffers(
            _NARROW_TYPES[column.width] if column.width else _TYPES[column.kind],
            column.num_values,
            [validity, column.values],
            nulls,
        )
    if not is_scalar:
        array = _list_of(array, column.num_slots, column.validity, column.offsets)
    if column.in_lists:
        array = _list_of(
            array, column.num_entries if is_map else rows, column.list_validity, column.list_offsets
        )
    feature = Feature(
        array, kind, column.kind_row, column.wire_size, doubles=column.doubles, rests=column.rests
    )
    if is_map:
        feature.map_offsets = np.frombuffer(column.map_offsets, np.int32).astype(np.int64)
        feature.keys = pa.Array.from_buffers(
            _STRING, column.num_entries, [None, column.key_offsets, column.key_bytes]
        )
    return feature
