"""Whether one schema reads data written under another, with the right values.

The verdict is reached leaf by leaf, on the keys that a reader would really pick up.
"""

import enum
from collections.abc import Iterator, Mapping

import pyarrow as pa

from .field import Field
from .layout import Claims, Leaf, keys_of, leaves_of
from .nesting import VARIABLE, axes_of, is_bytes, is_temporal, is_text, plain_type
from .record_types import has_features
from .rules import tightenings
from .schema import Schema


class Strictness(enum.IntEnum):
    """How much a verdict has to cover."""

    OVERRIDE = 0  # types= and shapes=: the user may give plain numbers a meaning, or take it away
    ARROW = 1  # a pyarrow.Schema: likewise, but it does not ask for other axes as shapes= does
    READ = 2  # a read checks each value, so only what it could misread unnoticed is a problem
    PROMISE = 3  # the registry: all data that the writer allows must read


def problems_reading(reader: Schema, writer: Schema, strictness: Strictness) -> list[str]:
    """Why `reader` cannot read what was written under `writer`; a sentence for each reason."""
    if not (has_features(reader.record_type) and has_features(writer.record_type)):
        if reader.record_type == writer.record_type or strictness < Strictness.PROMISE:
            return []
        return [f"{writer.record_type} records cannot be read as {reader.record_type}"]
    return list(dict.fromkeys(_problems(reader, writer, strictness)))


def _problems(reader: Schema, writer: Schema, strictness: Strictness) -> Iterator[str]:
    ours, theirs = Claims(leaves_of(reader)), Claims(leaves_of(writer))
    by_key: dict[tuple[str, bool], list[Leaf]] = {}
    for leaf in leaves_of(writer):
        for key in leaf.keys:
            by_key.setdefault((key, leaf.is_map), []).append(leaf)

    by_name = {name: field for field in writer for name in (*keys_of(field), field.name)} | writer._by_name
    matched: set[int] = set()
    for new in leaves_of(reader):
        named = {id(old): old for key in new.keys for old in by_key.get((key, new.is_map), [])}
        olds = [old for old in named.values() if old.in_lists == new.in_lists]
        if new.is_dynamic and len(olds) > 1:
            olds = [old for old in olds if old.kind == new.kind] or olds[:1]
        matched.update(map(id, olds))
        if len(olds) > 1:
            yield f"{new.column!r} would mix the values of {olds[0].column!r} and {olds[1].column!r}"
        elif olds:
            yield from _changes(new, olds[0], reader, writer, strictness)
        elif moved := [old for old in named.values() if ours.owner(old.key, old.in_lists) is None]:
            places = ["the context", "a feature list"]
            yield (
                f"{new.column!r} is written as {moved[0].describe()} in {places[moved[0].in_lists]} "
                f"and read as {new.describe()} in {places[new.in_lists]}"
            )
        else:
            yield from _absence(new, reader, by_name, theirs, strictness)

    for old in leaves_of(writer):
        new_owner = None if id(old) in matched else ours.owner(old.key, old.in_lists, old.kind)
        if new_owner and new_owner.is_map:
            if strictness == Strictness.PROMISE:
                yield f"the map {new_owner.column!r} would take in the features of {old.column!r}"
            elif not old.is_dynamic:
                yield from _value_changes(new_owner, old, strictness)


def _absence(
    new: Leaf, reader: Schema, by_name: Mapping[str, Field], theirs: Claims, strictness: Strictness
) -> Iterator[str]:
    """The problems of a leaf that the writer does not have."""
    old_maps = [old for key in new.keys if (old := theirs.owner(key, new.in_lists, new.kind)) and old.is_map]
    after = reader[new.column]
    for before in (by_name[name] for name in (after.name, *keys_of(after)) if name in by_name):
        if strictness >= Strictness.READ and not _finds(after, before):
            old = leaves_of(before)[0]
            yield (
                f"{new.column!r} is written as {old.describe()} under the key {old.key!r} "
                f"and read as {new.describe()} under {new.key!r}"
            )
            return
    if strictness < Strictness.PROMISE:
        if old_maps and not new.is_dynamic:
            yield from _value_changes(new, old_maps[0], strictness)
    elif old_maps:
        yield f"{new.column!r} would take its values out of the map {old_maps[0].column!r}"
    elif new.required and reader[new.column].default is None:
        yield (
            f"{new.column!r} ({new.describe()}) is required but not written; make it nullable or give a "
            "default"
        )


def _finds(after: Field, before: Field) -> bool:
    """Whether a column looks for its values where an earlier form of it put them."""
    if all(leaf.is_untyped for leaf in leaves_of(before)):
        return True
    if all(pa.types.is_struct(axes_of(field.type)[1]) for field in (after, before)):
        return keys_of(before)[0] in keys_of(after)  # Its children may come and go.
    return any(old.key in new.keys for new in leaves_of(after) for old in leaves_of(before))


def _changes(new: Leaf, old: Leaf, reader: Schema, writer: Schema, strictness: Strictness) -> Iterator[str]:
    if old.key not in new.keys and strictness >= Strictness.READ:
        yield f"{new.column!r} is written under the key {old.key!r}, which the reader does not know"
    yield from _value_changes(new, old, strictness)
    if strictness < Strictness.PROMISE:
        return
    if new.shared_axes != old.shared_axes and new.shared_axes:
        yield f"{new.column!r} would need parallel lists, which {old.column!r} does not promise"
    if (
        new.column != old.column
        and new.column in writer
        and not _finds(reader[new.column], writer[new.column])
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


def _value_changes(new: Leaf, old: Leaf, strictness: Strictness) -> Iterator[str]:
    if old.is_untyped and not old.axes:
        return
    written, read = old.labels or (), new.labels or ()
    for number, names in [(n, pair) for n, pair in enumerate(zip(written, read)) if pair[0] != pair[1]][:1]:
        yield f"{new.column!r} has the label {number} for {names[0]!r} as written, and {names[1]!r} as read"
    if strictness == Strictness.PROMISE and read and not 0 < len(written) <= len(read):
        yield f"{new.column!r} is written with {len(written) or 'no'} labels and read with {len(read)}"
    if (new.form, new.nesting) != (old.form, old.nesting) and not (old.is_untyped and new.encoding == "text"):
        yield (
            f"{new.column!r} is written as {old.describe()} with the encoding {old.form} "
            f"and read as {new.describe()} with the encoding {new.form}"
        )
    elif not (_shape_reads(new, old, strictness) and (old.is_untyped or _type_reads(new, old, strictness))):
        yield f"{new.column!r} is written as {old.describe()} and read as {new.describe()}"


def _shape_reads(new: Leaf, old: Leaf, strictness: Strictness) -> bool:
    if strictness == Strictness.OVERRIDE or (strictness == Strictness.ARROW and len(new.shape) <= 1):
        return True
    if new.steps not in (old.steps, VARIABLE) and strictness == Strictness.PROMISE:
        return False
    if new.shape == old.shape or (new.shape == (VARIABLE,) and not old.shape and not new.stores_shape):
        return True
    # A read counts the values of each feature, which cannot tell (2, 3) from (3, 2).
    return strictness < Strictness.PROMISE and (len(old.shape) <= 1 or new.shape[1:] == old.shape[1:])


def _type_reads(new: Leaf, old: Leaf, strictness: Strictness) -> bool:
    to, source = plain_type(new.value_type), plain_type(old.value_type)
    # Plain values may not fit a dictionary's indexes, nor any bytes an extension type.
    if strictness == Strictness.PROMISE and to != new.value_type != old.value_type:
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
    if strictness == Strictness.PROMISE:
        return False
    if new.kind != old.kind:  # Each value is checked.
        return reads_across(to) and reads_across(source) and not pa.types.is_uint64(source)
    if is_temporal(to) and is_temporal(source):
        return (
            strictness < Strictness.READ
            and pa.types.is_timestamp(to) == pa.types.is_timestamp(source) is True
            and (to.unit == source.unit)
        )
    if is_temporal(to) or is_temporal(source):
        return strictness < Strictness.READ
    # Narrower types are checked value by value. A sign cannot be: uint64 is stored by bit pattern.
    return not pa.types.is_uint64(source) and not (
        pa.types.is_uint64(to) and pa.types.is_signed_integer(source)
    )


def reads_across(type_: pa.DataType) -> bool:
    """Whether it is a plain number, which may be read from the other kind of number."""
    return pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_boolean(type_)


def widens(source: pa.DataType, to: pa.DataType) -> bool:
    """Whether every value of `source` is the same value of `to`, in the same kind of feature."""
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
