"""Checks whether data written under one schema reads with the right values under another.

The schemas are compared leaf by leaf (see layout.py), on the keys that a reader would really pick up.
Throughout, `new` is a leaf of the reader's schema and `old` is a leaf of the writer's.
"""

import enum
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from .field import Field
from .layout import Claims, Leaf, keys_of, leaves_of
from .nesting import VARIABLE, axes_of, is_bytes, is_temporal, is_text, plain_type
from .record_types import ELWC, MESSAGE, has_features
from .rules import tightenings
from .schema import Schema


class Strictness(enum.IntEnum):
    """How strict a compatibility check is, from the most lenient to the strictest."""

    # For types= and shapes=. The user may reshape values, and read integers as times or times as integers.
    OVERRIDE = 0
    # For a pyarrow.Schema. Types may change as with OVERRIDE, but it is no request to reshape into new axes.
    ARROW = 1
    # For other reads. A read checks each value, so only what it could misread unnoticed is a problem.
    READ = 2
    # For the registry. All data that the writer's schema allows must be readable.
    REGISTRY = 3


def problems_reading(reader: Schema, writer: Schema, strictness: Strictness) -> list[str]:
    """Return a sentence for each reason why `reader` cannot read data written under `writer`."""
    if not (has_features(reader.record_type) and has_features(writer.record_type)):
        if reader.record_type == writer.record_type == MESSAGE:
            return list(
                _message_problems(
                    *([field.protobuf or {} for field in schema] for schema in (reader, writer))
                )
            )
        if reader.record_type == writer.record_type or strictness < Strictness.REGISTRY:
            return []
        return [f"{writer.record_type} records cannot be read as {reader.record_type}"]
    if (reader.record_type == ELWC) != (writer.record_type == ELWC) and len(reader) and len(writer):
        return [f"{writer.record_type} records cannot be read as {reader.record_type}"]
    return list(dict.fromkeys(_problems(reader, writer, strictness)))


def _message_problems(
    reader: Sequence[Mapping[str, Any]], writer: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    """Yield a problem for each field of a protobuf message that has changed its number or its type."""
    for new, old in itertools.product(reader, writer):
        if (new["number"], new["type"]) == (old["number"], old["type"]):
            yield from _message_problems(new.get("fields", ()), old.get("fields", ()))
        elif new["number"] == old["number"] or new["name"] == old["name"]:
            yield "{name!r} is written as the {type} field {number} ".format(
                **old
            ) + "and read as the {type} field {number}".format(**new)


def _problems(reader: Schema, writer: Schema, strictness: Strictness) -> Iterator[str]:
    """Match the reader's leaves with the writer's by key, and yield each problem, possibly more than once."""
    reader_claims, writer_claims = Claims(leaves_of(reader)), Claims(leaves_of(writer))
    by_key: dict[tuple[str, bool], list[Leaf]] = {}
    for leaf in leaves_of(writer):
        for key in leaf.keys:
            by_key.setdefault((key, leaf.is_map), []).append(leaf)

    by_name = {name: field for field in writer for name in (*keys_of(field), field.name)} | writer._by_name
    matched: set[int] = set()
    for new in leaves_of(reader):
        named = {id(old): old for key in new.keys for old in by_key.get((key, new.is_map), [])}
        old_leaves = [old for old in named.values() if old.in_lists == new.in_lists]
        if new.is_dynamic and len(old_leaves) > 1:
            old_leaves = [old for old in old_leaves if old.kind == new.kind] or old_leaves[:1]
        matched.update(map(id, old_leaves))
        if len(old_leaves) > 1:
            first, second = old_leaves[:2]
            yield f"{new.column!r} would mix the values of {first.column!r} and {second.column!r}"
        elif old_leaves:
            yield from _matched_leaf_problems(new, old_leaves[0], reader, writer, strictness)
        elif moved := [old for old in named.values() if reader_claims.owner(old.key, old.in_lists) is None]:
            places = ["the context", "a feature list"]
            yield (
                f"{new.column!r} is written as {moved[0].describe()} in {places[moved[0].in_lists]} "
                f"and read as {new.describe()} in {places[new.in_lists]}"
            )
        else:
            yield from _unmatched_leaf_problems(new, reader, by_name, writer_claims, strictness)

    for old in leaves_of(writer):
        new_owner = None if id(old) in matched else reader_claims.owner(old.key, old.in_lists, old.kind)
        if new_owner and new_owner.is_map:
            if strictness == Strictness.REGISTRY:
                yield f"the map {new_owner.column!r} would take in the features of {old.column!r}"
            elif not old.is_dynamic:
                yield from _value_problems(new_owner, old, strictness)


def _unmatched_leaf_problems(
    new: Leaf, reader: Schema, by_name: Mapping[str, Field], writer_claims: Claims, strictness: Strictness
) -> Iterator[str]:
    """Yield the problems of a reader's leaf that matches no leaf of the writer.

    `by_name` holds the writer's fields by name, key and alias.
    """
    old_maps = [
        old for key in new.keys if (old := writer_claims.owner(key, new.in_lists, new.kind)) and old.is_map
    ]
    after = reader[new.column]
    for before in (by_name[name] for name in (after.name, *keys_of(after)) if name in by_name):
        if strictness >= Strictness.READ and not _finds_old_values(after, before):
            old = leaves_of(before)[0]
            yield (
                f"{new.column!r} is written as {old.describe()} under the key {old.key!r} "
                f"and read as {new.describe()} under {new.key!r}"
            )
            return
    if strictness < Strictness.REGISTRY:
        if old_maps and not new.is_dynamic:
            yield from _value_problems(new, old_maps[0], strictness)
    elif old_maps:
        yield f"{new.column!r} would take its values out of the map {old_maps[0].column!r}"
    elif new.required and reader[new.column].default is None:
        yield (
            f"{new.column!r} ({new.describe()}) is required but not written; make it nullable or give a "
            "default"
        )


def _finds_old_values(after: Field, before: Field) -> bool:
    """Tell whether the field `after` looks for its values under a key where `before` stored them."""
    if all(leaf.is_untyped for leaf in leaves_of(before)):
        return True
    if all(pa.types.is_struct(axes_of(field.type)[1]) for field in (after, before)):
        return keys_of(before)[0] in keys_of(after)  # A struct's children may be added or dropped.
    return any(old.key in new.keys for new in leaves_of(after) for old in leaves_of(before))


def _matched_leaf_problems(
    new: Leaf, old: Leaf, reader: Schema, writer: Schema, strictness: Strictness
) -> Iterator[str]:
    """Yield the problems of reading the writer's leaf `old` as the reader's leaf `new`."""
    if old.key not in new.keys and strictness >= Strictness.READ:
        yield f"{new.column!r} is written under the key {old.key!r}, which the reader does not know"
    yield from _value_problems(new, old, strictness)
    if strictness < Strictness.REGISTRY:
        return
    if new.shared_axes != old.shared_axes and new.shared_axes:
        yield f"{new.column!r} would need parallel lists, which {old.column!r} does not promise"
    if (
        new.column != old.column
        and new.column in writer
        and not _finds_old_values(reader[new.column], writer[new.column])
    ):
        yield f"{new.column!r} would read the values of {old.column!r} and not its own"
    before, after = writer[old.column], reader[new.column]
    yield from tightenings(after, before)
    if before._default_values != after._default_values and not (before.default is None and old.required):
        yield (
            f"{new.column!r} is written with the default {before.default!r} "
            f"and read with the default {after.default!r}"
        )
    elif new.required and not old.required:
        yield f"{new.column!r} ({new.describe()}) is written as nullable and read as required"


def _value_problems(new: Leaf, old: Leaf, strictness: Strictness) -> Iterator[str]:
    """Yield the problems that come from a difference in labels, encoding, shape or value type."""
    if old.is_untyped and not old.axes:
        return
    written, read = old.labels or (), new.labels or ()
    for number, (before, after) in enumerate(zip(written, read)):
        if before != after:
            yield f"{new.column!r} has the label {number} for {before!r} as written, and {after!r} as read"
            break
    if strictness == Strictness.REGISTRY and read and not 0 < len(written) <= len(read):
        yield f"{new.column!r} is written with {len(written) or 'no'} labels and read with {len(read)}"
    if (new.form, new.nesting) != (old.form, old.nesting) and not (old.is_untyped and new.encoding == "text"):
        yield (
            f"{new.column!r} is written as {old.describe()} with the encoding {old.form} "
            f"and read as {new.describe()} with the encoding {new.form}"
        )
    elif not (
        _can_read_shape(new, old, strictness) and (old.is_untyped or _can_read_type(new, old, strictness))
    ):
        yield f"{new.column!r} is written as {old.describe()} and read as {new.describe()}"


def _can_read_shape(new: Leaf, old: Leaf, strictness: Strictness) -> bool:
    """Tell whether values written in the shape of `old` can be read in the shape of `new`."""
    if strictness == Strictness.OVERRIDE or (strictness == Strictness.ARROW and len(new.shape) <= 1):
        return True
    if new.steps not in (old.steps, VARIABLE) and strictness == Strictness.REGISTRY:
        return False
    if new.shape == old.shape or (new.shape == (VARIABLE,) and not old.shape and not new.stores_shape):
        return True
    # A read counts the values of each feature, which cannot tell (2, 3) from (3, 2).
    return strictness < Strictness.REGISTRY and (len(old.shape) <= 1 or new.shape[1:] == old.shape[1:])


def _can_read_type(new: Leaf, old: Leaf, strictness: Strictness) -> bool:
    """Tell whether values written in the type of `old` can be read in the type of `new`."""
    to, source = plain_type(new.value_type), plain_type(old.value_type)
    # There may be more distinct values than a dictionary's index type can number, and arbitrary bytes
    # may be invalid for an extension type.
    if strictness == Strictness.REGISTRY and to != new.value_type != old.value_type:
        if not pa.types.is_dictionary(new.value_type):
            return False
        index = old.value_type.index_type if pa.types.is_dictionary(old.value_type) else pa.int32()
        if not widens(index, new.value_type.index_type):
            return False
    if to == source:
        return True
    if new.is_packed and to.id != source.id and not (is_text(to) or is_bytes(to)):
        return False
    if widens(source, to):
        return True
    if strictness == Strictness.REGISTRY:
        return False
    if new.kind != old.kind:  # Between int64 and float features, the read checks each value.
        return is_plain_number(to) and is_plain_number(source) and not pa.types.is_uint64(source)
    if is_temporal(to) and is_temporal(source):
        return (
            strictness < Strictness.READ
            and pa.types.is_timestamp(to) == pa.types.is_timestamp(source) is True
            and (to.unit == source.unit)
        )
    if is_temporal(to) or is_temporal(source):
        return strictness < Strictness.READ
    # The read checks that each value fits a narrower type. It cannot check a change of sign to or from
    # uint64, which is stored as the int64 with the same bits.
    return not pa.types.is_uint64(source) and not (
        pa.types.is_uint64(to) and pa.types.is_signed_integer(source)
    )


def is_plain_number(type_: pa.DataType) -> bool:
    """Tell whether this is a plain number or bool type, which can be read from int64 or float features."""
    return pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_boolean(type_)


def widens(source: pa.DataType, to: pa.DataType) -> bool:
    """Tell whether `to` holds every value of `source` unchanged, and in the same kind of feature."""
    if source == to:
        return True
    if pa.types.is_integer(source) and pa.types.is_integer(to):
        loses_sign = pa.types.is_signed_integer(source) and pa.types.is_unsigned_integer(to)
        return to.bit_width > source.bit_width and not loses_sign
    if pa.types.is_floating(source) and pa.types.is_floating(to):
        return to.bit_width > source.bit_width
    if pa.types.is_decimal(source) and pa.types.is_decimal(to):
        return to.scale == source.scale and to.precision >= source.precision
    if is_bytes(to) and not pa.types.is_fixed_size_binary(to):
        return is_text(source) or is_bytes(source)
    return is_text(source) and is_text(to)
