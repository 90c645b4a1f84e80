"""Encoding dicts as records, where each dict may have different keys.

Values are grouped by their type, not by their key, and each group is encoded as a dynamic map. So the work
grows with the number of values, however many different keys there are.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError, near_matches
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import VARIABLE, axes_of, shaped
from arrow_tfr_registry.record_types import EXAMPLE, SEQUENCE_EXAMPLE
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type
from arrow_tfr_registry.union import common_type

from .._codec.diagnostics import Diagnostics
from .._codec.encoder import FeatureEncoder, encode_sources
from .._codec.levels import Level, Mismatch, map_of, spread, unwrap
from .._codec.planning import SchemaSpec
from .._wire.encode import Source
from .._wire.objects import Group, group_values
from .cells import CellReader, as_array, class_of, everyday_type

MAX_STORED_KEYS = 10_000  # With more, no reader would take a column for each, so no schema is stored.


class KeyTypes(dict[str, pa.DataType]):
    """The type of each key so far, and which keys have had a negative integer."""

    def __init__(self) -> None:
        self.negative: set[str] = set()

    def add(self, key: str, type_: pa.DataType, spec: SchemaSpec, row: int | None = None) -> None:
        """Merge a type into the one known for a key. Raise SchemaError if no type holds both."""
        before = self.get(key, type_)
        merged = type_
        if before != type_ and not pa.types.is_null(before):
            elements = {axes_of(each)[1] for each in (before, type_)}
            merged = common_type(before, type_)
            if merged is None and (all(map(pa.types.is_decimal, elements)) or pa.uint64() in elements):
                merged = common_type(before, type_, cast=True)
            forms = [
                _field(key, each, key in spec.sequence, spec) for each in (before, type_, merged or type_)
            ]
            if len({(leaves_of(field)[0].kind, field.sequence) for field in forms}) > 1:
                merged = None
        if merged is None or (key in self.negative and axes_of(merged)[1] == pa.uint64()):
            raise SchemaError(
                f"{key!r} is {format_type(type_)} here and {format_type(before)} in another record. "
                "A key has one type: convert the values, or state it with types=.",
                record=row,
                column=key,
            )
        self[key] = merged

    def review(self, spec: SchemaSpec, diagnostics: Diagnostics, *, is_stored: bool) -> None:
        """Check the options against the keys, and record the warnings that must wait for the last item.

        `is_stored` says whether a schema will be stored with the records.
        """
        spec.overrides.check_all_used(self)
        for name in spec.sequence:
            if name not in self:
                raise SchemaError(
                    f"sequence= names {name!r}, which no item has. {near_matches(name, self)}", column=name
                )
        depths = {key: len(axes_of(type_)[0]) for key, type_ in self.items()}
        if spec.record_type == SEQUENCE_EXAMPLE and not spec.sequence and max(depths.values(), default=0) < 2:
            diagnostics.add("no feature list", *(key for key, depth in depths.items() if depth))
        if not is_stored:
            native = [pa.null(), pa.int64(), pa.float32(), pa.string(), pa.binary()]
            if spec.float64 != "exact":
                native.append(pa.float64())
            diagnostics.add(
                "unstored", *(key for key, type_ in self.items() if axes_of(type_)[1] not in native)
            )

    def schema(self, spec: SchemaSpec) -> Schema | None:
        """Return a schema with a field for each key, or None if there are too many keys to store one."""
        if len(self) > MAX_STORED_KEYS:
            return None
        fields = [_field(key, type_, key in spec.sequence, spec) for key, type_ in sorted(self.items())]
        return Schema(fields, record_type=_record_type(spec))


def _record_type(spec: SchemaSpec) -> str:
    """Return the record type that the options ask for, or that they imply."""
    return spec.record_type or (SEQUENCE_EXAMPLE if spec.sequence else EXAMPLE)


def _field(name: str, type_: pa.DataType, sequence: bool, spec: SchemaSpec, dynamic: bool = False) -> Field:
    """Build the field for a key of the dicts, with the encoding that the options give it."""
    encoding = spec.overrides.encoding_of(name) or ("exact" if spec.float64 == "exact" else None)
    return Field(name, type_, sequence=sequence, encoding=encoding, dynamic=dynamic)


def _flatten(item: Mapping[Any, Any], row: int, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield an item's keys and values, with nested dicts flattened to `parent/child` keys.

    A list of dicts becomes parallel lists, one for each key.
    """
    for key, value in item.items():
        if not isinstance(key, str):
            raise SchemaError(f"the key {key!r} is not a string. Convert it.", record=row, column=str(key))
        if type(value) in (list, tuple) and value and all(isinstance(part, Mapping) for part in value):
            value = {
                name: [part.get(name) for part in value]
                for name in {name: None for part in value for name in part}
            }
        if class_of(type(value)) == "dict":
            yield from _flatten(value, row, f"{prefix}{key}/")
        else:
            yield prefix + key, as_array(value)


def _features(
    item: Mapping[str, Any], row: int, spec: SchemaSpec
) -> list[tuple[str, Any, pa.DataType | None]]:
    """Return each flattened key of an item, its value, and the value type of its dynamic map or None."""
    maps = {
        name: type_ for name, type_ in (spec.dynamic or {}).items() if isinstance(item.get(name), Mapping)
    }
    parts = [({k: v for k, v in item.items() if k not in maps} if maps else item, None)]
    parts += [(item[name], type_) for name, type_ in maps.items()]
    features = [(key, value, type_) for part, type_ in parts for key, value in _flatten(part, row)]
    keys = [key for key, _, _ in features]
    if len(set(keys)) < len(keys):
        key = collections.Counter(keys).most_common(1)[0][0]
        raise SchemaError(
            f"two of its entries would have the key {key!r}. Rename one.", record=row, column=key
        )
    return features


def _type_signature(value: Any) -> Any:
    """Return a grouping key that is equal only for values of the same Arrow type.

    Return None for a list that has no value to show its type.
    """
    class_ = class_of(type(value := as_array(value)))
    if class_ == "int":
        return type(value), value < 0, value >= 2**63
    if class_ == "decimal":
        return class_, value.as_tuple().exponent, value.adjusted()
    if class_ in ("timestamp", "duration", "time"):
        return type(value), *(getattr(value, name, None) for name in ("tzinfo", "unit", "dtype"))
    if class_ != "list":
        return type(value)
    if isinstance(value, np.ndarray) and value.dtype != object and (value.size or value.dtype != np.float64):
        negative = value.dtype.kind == "i" and bool(value.min(initial=0) < 0)
        return value.dtype, value.shape if value.ndim != 1 else None, negative
    types = set(map(type, value))
    if types == {int}:
        return class_, min(value) < 0, max(value) >= 2**63
    inner = frozenset(types if types <= {float, str, bytes, bool} else map(_type_signature, value)) - {None}
    return (class_, inner) if inner else None


def encode_dicts(
    items: Sequence[Mapping[str, Any]], known: KeyTypes, spec: SchemaSpec, diagnostics: Diagnostics
) -> tuple[pa.Buffer, np.ndarray]:
    """Encode dicts as framed records, and return the frames end to end with their bounds.

    The types of their keys are added to `known`. Errors count records from the first of `items`.
    """
    groups: dict[tuple[Any, ...], Group] = collections.defaultdict(Group)
    empty_lists = []
    has_key_options = bool(spec.overrides or spec.sequence)

    def place(row: int, key: str, value: Any, stated: pa.DataType | None = None) -> Group | None:
        """Add a value to its group. Return the group if later values of that type may join it unchecked."""
        if class_of(type(value)) == "null":
            known.setdefault(key, pa.null())
            return None
        solo_key = key if has_key_options and (key in spec.sequence or spec.overrides.covers(key)) else None
        signature = _type_signature(value)
        if signature is None and stated is None and (solo_key is None or spec.overrides.type_of(key) is None):
            empty_lists.append((row, key, value, solo_key))
            return None
        groups[solo_key, stated, signature].add(row, key, value)
        return None if has_key_options else groups[solo_key, stated, signature]

    def place_all(row: int, item: Mapping[str, Any]) -> None:
        for feature in _features(item, row, spec):
            place(row, *feature)

    group_values(list(items), (np.ndarray, np.int64, np.float32, np.float64), place, place_all)
    sources = []
    for (solo_key, stated, _), group in groups.items():
        sources += _encode_group(group, len(items), solo_key, stated, known, spec, diagnostics)
    groups.clear()
    for row, key, value, solo_key in empty_lists:  # An empty list takes the kind of its key.
        axes, element = axes_of(known.setdefault(key, pa.null()))
        if pa.types.is_null(element):
            diagnostics.add("untyped empty", key)
        else:
            groups[solo_key, shaped(element, (VARIABLE, *axes[1:]))].add(row, key, value)
    for (solo_key, stated), group in groups.items():
        sources += _encode_group(group, len(items), solo_key, stated, known, spec, diagnostics)
    return encode_sources(sources, len(items), _record_type(spec), framed=True)


def _encode_group(
    group: Group,
    rows: int,
    solo_key: str | None,
    type_: pa.DataType | None,
    known: KeyTypes,
    spec: SchemaSpec,
    diagnostics: Diagnostics,
) -> list[tuple[bytes, Source]]:
    """Convert a group of values of one type to the core's inputs, and add its keys to `known`.

    `solo_key` is the group's only key, if options apply to that key. `type_` is None unless the values' type
    is already settled.
    """

    row_bytes, key_offsets, key_bytes = group.buffers()
    row_of = np.frombuffer(row_bytes, np.int64)
    keys = pa.Array.from_buffers(
        pa.large_string(), len(row_of), [None, pa.py_buffer(key_offsets), pa.py_buffer(key_bytes)]
    )
    try:
        values = CellReader().read_alike(group.values)
    except Mismatch as mismatch:
        key = keys[mismatch.index].as_py()
        raise SchemaError(
            mismatch.sentence(key, "a feature"), record=int(row_of[mismatch.index]), column=key
        ) from None

    type_ = type_ or everyday_type(values.type)
    if solo_key is not None:
        type_ = spec.overrides.apply(solo_key, type_)
    distinct = group.first_rows
    flat = values
    while axes_of(flat.type)[0]:
        flat = unwrap(flat)[1]
    if pa.types.is_signed_integer(flat.type) and (pc.min(flat).as_py() or 0) < 0:
        known.negative.update(distinct)
    for key, row in distinct.items():
        if known.get(key) != type_:
            known.add(key, type_, spec, row)

    def encode(part: slice, name: str) -> list[tuple[bytes, Source]]:
        """Return the core's inputs for a slice of the group. Errors call the column `name`."""
        # A key with an encoding gets a field of its own instead of a map, as it may need several features.
        is_own_field = solo_key is not None and spec.overrides.encoding_of(solo_key) is not None
        field_type = type_ if is_own_field else pa.map_(pa.string(), type_)
        field = _field(name, field_type, solo_key in spec.sequence, spec, dynamic=not is_own_field)
        encoder = FeatureEncoder(
            Schema([field], record_type=_record_type(spec)),
            diagnostics,
            "its type",
            rounds=spec.float64 == "float32",
            keys_are_distinct=True,
        )
        entries = Level.of_lengths(np.bincount(row_of[part], minlength=rows))
        array = (
            spread(values[part], entries.lengths > 0)
            if is_own_field
            else map_of(entries, keys[part], values[part])
        )
        return encoder.sources(field, array, rows, [])

    try:
        return encode(slice(None), keys[0].as_py())
    except SchemaError as error:  # The error names the group's first key, so find the one at fault.
        for index in np.flatnonzero(row_of == error.record).tolist():
            encode(slice(index, index + 1), keys[index].as_py())
        raise
