"""Dicts into records, each with keys of its own.

Values are grouped by their type, not by their key, and each group is encoded as a dynamic map. So the
work grows with the values, however many different keys there are.
"""

import dataclasses
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.errors import SchemaError
from arrow_tfr_registry.nesting import VARIABLE, axes_of, shaped
from arrow_tfr_registry.schema import EXAMPLE, SEQUENCE_EXAMPLE, Field, Schema
from arrow_tfr_registry.type_text import format_type
from arrow_tfr_registry.union import common_type

from .cells import CellReader, class_of, everyday_type
from .encoder import Encoder, encode_sources
from .findings import Findings
from .levels import Level, Misfit, map_of, unwrap
from .planning import Wishes

MAX_STORED_KEYS = 10_000  # With more, no reader would take a column for each, so no schema is stored.


@dataclasses.dataclass
class _Group:
    rows: list[int] = dataclasses.field(default_factory=list)
    keys: list[str] = dataclasses.field(default_factory=list)
    values: list[Any] = dataclasses.field(default_factory=list)


class KeyTypes(dict[str, pa.DataType]):
    """The type of each key so far."""

    def add(self, key: str, type_: pa.DataType, wishes: Wishes, row: int | None = None) -> None:
        before = self.get(key, type_)
        merged = type_
        if before != type_ and not pa.types.is_null(before):
            merged = common_type(before, type_, cast=pa.types.is_decimal(axes_of(type_)[1]))
            leaves = [
                _field(key, each, key in wishes.sequence, wishes)._leaves[0] for each in (before, type_)
            ]
            if len({(leaf.kind, leaf.in_lists) for leaf in leaves}) > 1:
                merged = None
        if merged is None:
            raise SchemaError(
                f"{key!r} is {format_type(type_)} here and {format_type(before)} in another record. A key "
                "has "
                "one type: convert the values, or state it with types=.",
                record=row,
                column=key,
            )
        self[key] = merged

    def schema(self, wishes: Wishes) -> Schema | None:
        if len(self) > MAX_STORED_KEYS:
            return None
        fields = [_field(key, type_, key in wishes.sequence, wishes) for key, type_ in sorted(self.items())]
        return Schema(fields, record_type=_record_type(wishes))


def _record_type(wishes: Wishes) -> str:
    return wishes.record_type or (SEQUENCE_EXAMPLE if wishes.sequence else EXAMPLE)


def _field(name: str, type_: pa.DataType, sequence: bool, wishes: Wishes, dynamic: bool = False) -> Field:
    encoding = "exact" if wishes.float64 == "exact" else None
    return Field(name, type_, sequence=sequence, encoding=encoding, dynamic=dynamic)


def _flatten(
    item: Mapping[Any, Any], row: int, prefix: str = "", bare: Container[str] = ()
) -> Iterator[tuple[str, Any]]:
    for key, value in item.items():
        if not isinstance(key, str):
            raise SchemaError(f"the key {key!r} is not a string. Convert it.", record=row, column=str(key))
        if class_of(type(value)) == "dict":
            yield from _flatten(value, row, "" if key in bare else f"{prefix}{key}/")
        else:
            yield prefix + key, value


def _signature(value: Any) -> Any:
    """Equal for values that convert to one Arrow type. Empty lists, which have none, give ()."""
    if isinstance(value, np.ndarray) and value.dtype != object and (value.size or value.dtype != np.float64):
        return value.dtype, value.ndim, value.shape[1:]
    if class_of(type(value)) != "list":
        return type(value), getattr(value, "tzinfo", None)
    types = frozenset(map(type, value))
    if any(class_of(type_) == "list" for type_ in types):
        return "nested", frozenset(map(_signature, value)) - {()}
    return types or ()


def encode_dicts(
    items: Sequence[Mapping[str, Any]], known: KeyTypes, wishes: Wishes, findings: Findings
) -> tuple[pa.Buffer, np.ndarray]:
    """The items as frames. `known` learns their keys. Errors count records from the first of these."""
    groups: dict[tuple[Any, ...], _Group] = {}
    special = bool(wishes.overrides or wishes.sequence)
    for row, item in enumerate(items):
        pairs = list(_flatten(item, row, bare=wishes.dynamic or ()))
        if len(keys := {key for key, _ in pairs}) < len(pairs):
            key = next(key for key in keys if sum(key == other for other, _ in pairs) > 1)
            raise SchemaError(
                f"two of its entries would have the key {key!r}. Rename one.", record=row, column=key
            )
        for key, value in pairs:
            if class_of(type(value)) == "null":
                known.setdefault(key, pa.null())
                continue
            apart = key if special and (key in wishes.sequence or wishes.overrides.covers(key)) else None
            signature = (apart, _signature(value))
            if signature not in groups:
                groups[signature] = _Group()
            group = groups[signature]
            group.rows.append(row)
            group.keys.append(key)
            group.values.append(value)

    sources = []
    empties = groups.pop((None, ()), _Group())
    for (apart, _), group in groups.items():
        sources += _sources(group, len(items), apart, None, known, wishes, findings)
    by_type: dict[pa.DataType, _Group] = {}
    for row, key in zip(empties.rows, empties.keys):  # An empty list takes the kind of its key.
        axes, element = axes_of(known.setdefault(key, pa.null()))
        if pa.types.is_null(element):
            findings.add("untyped empty", key)
            continue
        group = by_type.setdefault(shaped(element, (VARIABLE, *axes[1:])), _Group())
        group.rows.append(row)
        group.keys.append(key)
        group.values.append([])
    for type_, group in by_type.items():
        sources += _sources(group, len(items), None, type_, known, wishes, findings)
    return encode_sources(sources, len(items), _record_type(wishes), framed=True)


def _sources(
    group: _Group,
    rows: int,
    apart: str | None,
    type_: pa.DataType | None,
    known: KeyTypes,
    wishes: Wishes,
    findings: Findings,
) -> list[Any]:
    reader = CellReader()
    try:
        values = reader.read(group.values, nan_is_null=False)
    except Misfit as misfit:
        key = group.keys[misfit.index]
        raise SchemaError(
            misfit.sentence(key, "a feature"), record=group.rows[misfit.index], column=key
        ) from None
    type_ = type_ or everyday_type(values.type)
    if apart is not None:
        type_ = wishes.overrides.apply(apart, type_)
    distinct = dict(zip(reversed(group.keys), reversed(group.rows)))
    for key, row in reversed(distinct.items()):
        if known.get(key) != type_:
            known.add(key, type_, wishes, row)
    if reader.mixed_numbers and (apart is None or wishes.overrides.type_of(apart) is None):
        findings.add("mixed numbers", *distinct)

    def encode(part: slice, name: str, local: Findings) -> list[Any]:
        field = _field(name, pa.map_(pa.string(), type_), apart in wishes.sequence, wishes, dynamic=True)
        encoder = Encoder(Schema([field], record_type=_record_type(wishes)), local, "its type")
        entries = Level.of_lengths(np.bincount(group.rows[part], minlength=rows))
        return encoder.sources(
            field, map_of(entries, pa.array(group.keys[part], pa.string()), values[part]), rows
        )

    local = Findings()
    try:
        sources = encode(slice(None), group.keys[0], local)
    except SchemaError as error:  # It names the group's first key: find the one at fault.
        for index, row in enumerate(group.rows):
            if row == error.record:
                encode(slice(index, index + 1), group.keys[index], local)
        raise
    stated = apart is not None and axes_of(type_)[1] == pa.float32()
    if local.losses and wishes.float64 != "float32" and not stated:
        findings.add("rounded", *_rounded_keys(group, values))
    return sources


def _rounded_keys(group: _Group, values: pa.Array) -> set[str]:
    owners = np.arange(len(values))
    while axes_of(values.type)[0]:
        levels, values = unwrap(values)
        for level in levels:
            owners = np.repeat(owners, level.lengths)
    wide = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    changed = (wide.astype(np.float32) != wide) & (wide == wide)
    return {group.keys[index] for index in np.unique(owners[changed])} or set(group.keys)
