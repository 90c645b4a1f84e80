"""Inferring each key's type from the records that were scanned."""

import dataclasses
import json
from typing import Any

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Claims
from arrow_tfr_registry.nesting import BYTES, FLOAT, INT64, VARIABLE, axes_of, is_text, shaped
from arrow_tfr_registry.record_types import EXAMPLES
from arrow_tfr_registry.schema import Schema

from .._wire.batch import Trait
from .batches import KINDS, Batch, Directory, Place
from .decoder import LIST_NAMES, Request, too_many_columns, two_kinds
from .overrides import Overrides

LISTS_PREFIX = "feature_lists/"  # added to a feature list's column name if the context has the same key
_LIST, _BINARY = int(Trait.LIST), int(Trait.BINARY)
_ELEMENTS: dict[tuple[str | None, bool], pa.DataType] = {
    (None, False): pa.null(),
    (INT64, False): pa.int64(),
    (FLOAT, False): pa.float32(),
    (BYTES, False): pa.binary(),
    (BYTES, True): pa.string(),
}


@dataclasses.dataclass(slots=True)
class _Seen:
    """What has been seen so far of the values of one key or one map."""

    kind: str | None = None
    first: tuple[Any, int] = (None, 0)  # the origin and the index of the first record with a kind
    is_scalar: bool = True
    is_text: bool = True
    is_double: bool = False

    @property
    def where(self) -> dict[str, Any]:
        """The path, record number and offset of the first record in which it had a kind."""
        return (
            self.first[0].where(self.first[1])
            if self.first[0]
            else {"path": None, "record": None, "offset": None}
        )

    def add(self, key: str, traits: int, batch: Batch, row: int) -> None:
        """Merge in the Trait bits of one batch's column, whose first kind is in `row`."""
        if (kind := KINDS[(traits & 15).bit_length() - 1]) is None:
            return
        if self.kind is None:
            self.kind, self.first = kind, (batch.origin, batch.first + row)
        elif self.kind != kind:
            raise two_kinds(key, kind, batch.where(row), self.kind, self.where)
        self.is_scalar &= not traits & _LIST
        self.is_text &= not traits & _BINARY
        self.is_double |= bool(traits & Trait.CORRECTED)

    @property
    def type(self) -> pa.DataType:
        """The type of one feature that holds all the values seen."""
        element = (
            pa.float64() if self.is_double else _ELEMENTS[self.kind, self.is_text and self.kind == BYTES]
        )
        return element if self.is_scalar else pa.list_(element)


class EmbeddedSchemaFound(Exception):
    """A file that was taken for another tool's has a schema in its first record, so inference begins anew."""


class Observations:
    """Accumulates what batches show about the types of their keys. Add the batches in file order."""

    def __init__(
        self, max_columns: int, declared: frozenset[Place] = frozenset(), stated: Overrides | None = None
    ) -> None:
        """Start with nothing seen.

        Keys in `declared` already have fields, and are ignored. A key whose type is in `stated` may have
        different kinds in different records.
        """
        self._stated = stated or Overrides()
        self.is_sequence_example = False
        self._max_columns = max_columns
        self._declared = declared
        self._keys: dict[Place, _Seen] = {}
        self._seen_traits: dict[Directory, int] = {}  # the traits that have been seen, a byte for each column
        self._gathered: dict[str, _Seen] = {}
        self._examples: Observations | None = None  # those of the examples in ranking lists

    def add(self, batch: Batch) -> None:
        """Record a batch's keys and types. Raise if a key changes kind, or there are too many keys."""
        if any(file.header is None for _, file, _ in batch.headers):
            raise EmbeddedSchemaFound
        self.is_sequence_example |= batch.is_sequence_example
        if batch.examples:
            self._examples = self._examples or Observations(self._max_columns)
            for examples in batch.examples[1]:
                self._examples.add(examples)
        if batch.core is None:
            return
        columns, directory = batch.core
        traits, known = int.from_bytes(columns.traits, "little"), self._seen_traits.get(directory, 0)
        if not (new_traits := traits & ~known):
            return
        self._seen_traits[directory] = known | traits
        new_by_column = np.frombuffer(new_traits.to_bytes(len(columns.traits), "little"), np.uint8)
        for index in np.flatnonzero(new_by_column).tolist():
            place = directory.places[index]  # A key's Place has two items, and a MapPlace has three.
            if len(place) == 2 and place not in self._declared:
                seen = self._keys.setdefault(place, _Seen())
            elif len(place) == 3 and place[2]:
                seen = self._gathered.setdefault(place[2], _Seen())
            else:
                continue
            if seen.kind and self._stated and len(place) == 2 and self._stated.type_of(place[0]) is not None:
                seen.kind = None
            seen.add(place[0], columns.traits[index], batch, columns.kind_row(index))
        if len(self._keys) > self._max_columns:
            raise too_many_columns(self._max_columns, batch.where(batch.rows - 1))

    def to_bytes(self) -> bytes:
        """Serialize what has been seen of each key. It holds no value."""
        keys = [
            (*place, seen.kind, seen.is_scalar, seen.is_text, seen.is_double)
            for place, seen in self._keys.items()
        ]
        return isal_zlib.compress(json.dumps([self.is_sequence_example, keys]).encode())

    def add_stored(self, content: bytes, request: Request) -> bool:
        """Add what `to_bytes` gave for a file, as if its records had been decoded for `request`.

        Return False if that does not settle its types, so that the records must be looked at after all.
        """
        is_sequence_example, keys = json.loads(isal_zlib.decompress(content))
        self.is_sequence_example |= is_sequence_example
        claims, asked = Claims([*request.leaves, *request.ignored]), set(request.keys)
        for key, in_lists, kind, is_scalar, is_utf8, is_double in keys:
            if (
                (request.discover or (key, in_lists) in asked)
                and ((key, in_lists) in asked or not claims.owner(key, in_lists, kind))
                and (key, in_lists) not in self._declared
            ):
                seen = self._keys.setdefault((key, in_lists), _Seen())
                if kind and seen.kind not in (None, kind):
                    return False
                seen.kind, seen.is_double = seen.kind or kind, seen.is_double or is_double
                seen.is_scalar, seen.is_text = seen.is_scalar and is_scalar, seen.is_text and is_utf8
        return len(self._keys) <= self._max_columns

    def fields(self) -> list[Field]:
        """Return a field for each key that was seen, sorted by name."""
        fields = []
        for (key, in_lists), seen in self._keys.items():
            is_also_in_context = in_lists and ((key, False) in self._keys or (key, False) in self._declared)
            type_ = pa.list_(seen.type) if in_lists else seen.type
            fields.append(
                Field(LISTS_PREFIX + key if is_also_in_context else key, type_, key=key, sequence=in_lists)
            )
        fields.sort(key=lambda field: field.name)
        if self._examples:
            if (EXAMPLES, False) in self._keys:
                raise SchemaError(
                    f"the context has a feature {EXAMPLES!r}, which is the name of the list.", column=EXAMPLES
                )
            children = [(child.name, child.type) for child in self._examples.fields()]
            fields.append(Field(EXAMPLES, pa.list_(pa.struct(children) if children else pa.null())))
        return fields

    def gathered_type(self, name: str, taken: set[str]) -> pa.DataType:
        """Return the value type of the dynamic map `name`, which gathers the kinds not in `taken`."""
        left = [seen for kind, seen in self._gathered.items() if kind not in taken]
        if len(left) > 1:
            kinds = " and ".join(LIST_NAMES[str(seen.kind)] for seen in left)
            raise SchemaError(
                f"{name!r} would gather features of several kinds ({kinds}), and a map has one. Give each "
                'kind a map, as in dynamic={"ints": pa.int64(), "floats": pa.float32(), "text": '
                "pa.string()}, or claim the others with columns=.",
                column=name,
                **left[1].where,
            )
        return left[0].type if left else pa.null()


def is_inferable(schema: Schema) -> bool:
    """Tell whether inference gives this schema back, provided that each column has some value.

    Lists do not count, since they may all have one element. Nor do bytes, since they may all be text.
    """
    names = schema.names
    return names == sorted(names) and all(f._is_bare and f.type.id != pa.lib.Type_BINARY for f in schema)


def misleads_inference(data: pa.Table | pa.RecordBatch) -> bool:
    """Tell whether the data has a column with no value, or text that a NUL would make look like bytes."""
    columns = data.columns
    text_columns = [getattr(column, "chunks", [column]) for column in columns if is_text(column.type)]
    texts = (chunk.buffers()[-1] or b"" for chunks in text_columns for chunk in chunks)
    is_blank = any(column.null_count == len(column) for column in columns)
    return is_blank or not all(np.frombuffer(text, np.uint8).min(initial=1) for text in texts)


def ragged_keys(name: str, depth: int = 16) -> list[str]:
    """Return the keys of a ragged column with `depth` axes: its flat values, then its row lengths.

    The default serves a column whose depth is not known yet.
    """
    return [f"{name}/ragged_flat_values", *(f"{name}/ragged_row_lengths_{axis}" for axis in range(depth - 1))]


def folded_ragged(fields: list[Field], overrides: Overrides) -> list[Field]:
    """Replace the fields for the keys of each column that encodings= calls ragged with a single field."""
    if not overrides.encodings:
        return fields
    by_name = {field.name: field for field in fields}
    for key in list(by_name):
        name = key.removesuffix("/ragged_flat_values")
        if name != key and overrides.encoding_of(name) == "ragged":
            values, *lengths = [
                by_name.pop(ragged_key) for ragged_key in ragged_keys(name) if ragged_key in by_name
            ]
            by_name[name] = Field(
                name, shaped(axes_of(values.type)[1], [VARIABLE] * (len(lengths) + 1)), encoding="ragged"
            )
    return sorted(by_name.values(), key=lambda field: field.name)
