"""Decoded features into the columns of a schema."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.compatibility import reads_across
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Leaf, keys_of, leaves_of
from arrow_tfr_registry.nesting import (
    BYTES,
    INT64,
    VARIABLE,
    axes_of,
    element_types,
    is_variable_list,
    plain_type,
)

from . import encodings, nested
from .batches import Batch, Feature
from .casts import from_wire
from .decoder import LIST_NAMES
from .flatten import Part
from .leniency import NULL_ADVICE, Leniency, across, misfits, rows_with_values, without
from .levels import Level, Mismatch, first_true, map_of, mask_of, reshape, singletons, spread, unwrap, wrap


@dataclasses.dataclass(frozen=True)
class Assembler:
    """`authority` names the schema in errors; `advice` is added to them."""

    authority: str
    advice: str = ""
    categories: Mapping[str, pa.Array] = dataclasses.field(default_factory=dict)
    leniency: Leniency = dataclasses.field(default_factory=Leniency)
    max_value_size: int = 1 << 30

    def column(self, field: Field, batch: Batch) -> pa.Array:
        leaves = leaves_of(field)
        if len(leaves) == 1 and not leaves[0].aliases:  # Most columns are done as they were decoded.
            leaf = leaves[0]
            feature = batch.features.get((leaf.key, leaf.in_lists))
            if feature and leaf.is_direct and feature.array.type == field.type:
                array = feature.array
                if field.nullable or not array.null_count:
                    return array
            if feature is None and _is_simply_null(field, batch):
                return _nulls(field.type, batch.rows)
        name = field.name
        try:
            parts = []
            for leaf in leaves:
                name = field.name if leaf.is_map else leaf.base(leaf.key)
                parts.append(self._map_part(leaf, batch) if leaf.is_map else self._part(leaf, field, batch))
            name = field.name
            array = build(field.type, parts)
        except Mismatch as mismatch:
            raise self.error(
                mismatch.sentence(name, self.authority), batch, mismatch.index, field.name
            ) from None
        if field.default is not None and (mask := mask_of(array)) is not None:
            rows = np.where(mask, np.arange(len(array)), len(array))
            return pa.concat_arrays([array, default_array(field)]).take(rows)
        return array

    def error(self, message: str, batch: Batch, row: int, column: str) -> SchemaError:
        return SchemaError(f"{message} {self.advice}".rstrip(), column=column, **batch.where(row))

    def _part(self, leaf: Leaf, field: Field, batch: Batch) -> Part:
        owned = len(leaf.all_keys) // len(leaf.keys)
        groups = [
            [
                batch.features[key, leaf.in_lists]
                for key in leaf.all_keys[place::owned]
                if (key, leaf.in_lists) in batch.features
            ]
            for place in range(owned)
        ]
        if not groups[0] and (moved := batch.features.get((leaf.key, not leaf.in_lists))):
            found, expected = ("a context feature", "a feature list")[:: 1 if leaf.in_lists else -1]
            advice = f"Declare it with sequence={not leaf.in_lists}."
            raise Mismatch(moved.kind_row if moved.kind else 0, f"is {found}", expected, advice)
        nulled: set[int] = set()
        groups[0] = [self._of_its_kind(leaf, feature, nulled) for feature in groups[0]]
        for feature in (feature for group in groups[1:] for feature in group):
            if feature.kind != INT64 and len(rows := rows_with_values(feature.array)):
                raise Mismatch(rows[0], "has lengths or a shape that are not integers", "an Int64List")
        arrays = [_coalesce(group) if group else pa.nulls(batch.rows) for group in groups]
        try:
            part = self._fit(leaf, *([without(a, np.array([*nulled])) for a in arrays] if nulled else arrays))
        except Mismatch:
            if not self.leniency.nulls:
                raise
            arrays = [without(array, np.array([*nulled], np.int64)) for array in arrays]
            if not (leaf.shape or leaf.in_lists) and is_variable_list(arrays[0].type):
                nulled.update(np.flatnonzero(_as_lists(arrays[0])[0].lengths > 1).tolist())
                arrays[0] = without(arrays[0], np.array([*nulled], np.int64))
            nulled.update(
                misfits(lambda start, stop: self._fit(leaf, *(a[start:stop] for a in arrays)), 0, batch.rows)
            )
            part = self._fit(leaf, *(without(array, np.array([*nulled])) for array in arrays))
        if nulled:
            batch.nulled[field.name] = batch.nulled.get(field.name, 0) + len(nulled)
        mask = part.levels[0].mask if part.levels else mask_of(part.values)
        if leaf.required and field.default is None and mask is not None:
            raise Mismatch(
                mask.argmin(), "has no value", "one", "Make the field nullable, or give it a default."
            )
        return part

    def _of_its_kind(self, leaf: Leaf, feature: Feature, nulled: set[int]) -> Feature:
        """`nulled` gets the rows that are to be null."""
        if feature.kind in (None, leaf.kind) and not leaf.is_untyped:
            return feature
        type_, is_lenient = plain_type(leaf.value_type), leaf.column in self.leniency.columns
        if is_lenient and feature.kind and BYTES not in (feature.kind, leaf.kind) and reads_across(type_):
            array, changed = across(
                feature.array,
                pa.int64() if leaf.kind == INT64 else pa.float64() if type_ == pa.float64() else pa.float32(),
            )
            if pa.types.is_uint64(type_):  # It is stored by bit pattern, which a float is not.
                changed = np.union1d(changed, rows_with_values(feature.array, negative=True))
            if len(changed) and not self.leniency.nulls:
                raise Mismatch(
                    changed[0],
                    f"holds {feature.array[changed[0]].as_py()!r:.60}",
                    leaf.describe(),
                    NULL_ADVICE,
                )
            nulled.update(changed.tolist())
            return dataclasses.replace(feature, array=array)
        if self.leniency.nulls and len(rows := rows_with_values(feature.array)):
            nulled.update(rows.tolist())
            return dataclasses.replace(feature, array=without(feature.array, rows))
        _check_kind(leaf, feature)
        return feature

    def _map_part(self, leaf: Leaf, batch: Batch) -> Part:
        by_kind = leaf.kind if leaf.is_dynamic and not leaf.in_lists else None
        found = [
            (key, batch.maps[key, leaf.in_lists, by_kind])
            for key in leaf.keys
            if (key, leaf.in_lists, by_kind) in batch.maps
        ]
        rows, keys, items = [np.zeros(0, np.int64)], [pa.array([], pa.string())], []
        for prefix, feature in found:
            _check_kind(leaf, feature)
            rows.append(np.repeat(np.arange(batch.rows), np.diff(np.asarray(feature.map_offsets))))
            keys.append(pc.utf8_slice_codeunits(feature.keys, len(prefix)) if prefix else feature.keys)
            items.append(feature)
        if len(found) == 1:
            entries, all_keys, array = Level(np.asarray(items[0].map_offsets)), keys[1], items[0].array
        else:  # None, or the same map under its aliases.
            row_of = np.concatenate(rows)
            order = np.argsort(row_of, kind="stable")
            entries = Level.of_lengths(np.bincount(row_of, minlength=batch.rows))
            all_keys = pa.concat_arrays(keys).take(order)
            array = pa.concat_arrays(_alike(items)).take(order) if items else pa.nulls(0)
        try:
            part = self._fit(leaf, array)
        except Mismatch as mismatch:
            mismatch.found = f"{mismatch.found} under the key {all_keys[mismatch.index].as_py()!r}"
            raise mismatch.under([entries]) from None
        return Part([entries, *part.levels], part.values, all_keys)

    def _fit(self, leaf: Leaf, array: pa.Array, *others: pa.Array) -> Part:
        """A decoded array, with those of any lengths and shapes, in the leaf's axes and value type."""
        levels: list[Level] = []
        try:
            if leaf.steps is not None:
                level, array = _as_lists(array)
                if (
                    leaf.steps != VARIABLE
                    and (bad := level.first_where(level.lengths != leaf.steps)) is not None
                ):
                    raise Mismatch(bad, f"has {level.lengths[bad]} steps", str(leaf.steps), "Declare a list.")
                levels.append(level)
            categories = self.categories.get(leaf.column)
            if leaf.nesting is not None:
                cell, values = nested.nest(leaf, list(map(_as_lists, (array, *others))), self.max_value_size)
            elif leaf.is_packed:
                cell, values = encodings.unpack(leaf, _as_scalars(array), self.max_value_size)
            elif leaf.shape:
                level, values = _as_lists(array)
                cell = reshape(level, leaf.shape)
            else:
                cell, values = [], _as_scalars(array)
            levels += cell
            if leaf.encoding == "text":
                values = from_wire(from_wire(values, pa.string()), plain_type(leaf.value_type))
            return Part(levels, from_wire(values, leaf.value_type, categories))
        except Mismatch as mismatch:
            raise mismatch.under(levels) from None


def _is_simply_null(field: Field, batch: Batch) -> bool:
    """Of a field of one leaf whose key is not where it belongs."""
    (leaf,) = leaves_of(field)
    is_plain = not (leaf.is_map or leaf.key != keys_of(field)[0] or pa.types.is_dictionary(leaf.value_type))
    return field.nullable and is_plain and (leaf.key, not leaf.in_lists) not in batch.features


@functools.lru_cache(maxsize=8)
def _nulls(type_: pa.DataType, rows: int) -> pa.Array:
    """Most columns of a sparse batch share these."""
    return pa.nulls(rows, type_)


def default_array(field: Field) -> pa.Array:
    """The field's default, as one row."""
    values, shape = field._default
    levels = [Level.regular(int(np.prod(shape[:axis])), size) for axis, size in enumerate(shape)]
    return wrap(field.type, levels, from_wire(values, axes_of(field.type)[1]))


def _check_kind(leaf: Leaf, feature: Feature) -> None:
    if feature.kind is None or (feature.kind == leaf.kind and not leaf.is_untyped):
        return
    values = feature.array
    while is_variable_list(values.type):
        values = values.values
    if len(values):  # Lists that are all empty are the same in every kind.
        expected = (
            "no values" if leaf.is_untyped else f"{leaf.describe()}, which is a {LIST_NAMES[leaf.kind]}"
        )
        advice = "Declare the type that it has."
        if feature.kind == BYTES and not leaf.is_untyped:
            advice += (
                f' If those bytes are its numbers, pass encodings={{{leaf.column!r}: "raw"}}, "zlib" or '
                '"tensor".'
            )
        raise Mismatch(feature.kind_row, f"is a {LIST_NAMES[feature.kind]}", expected, advice)


def _as_lists(array: pa.Array) -> tuple[Level, pa.Array]:
    if not is_variable_list(array.type):
        return singletons(array)
    (level,), values = unwrap(array)
    return level, values


def _as_scalars(array: pa.Array) -> pa.Array:
    if not is_variable_list(array.type):
        return array
    level, values = _as_lists(array)
    if (bad := first_true(level.lengths > 1)) is not None:
        raise Mismatch(bad, f"has {level.lengths[bad]} values", "one", "Declare it as a list.")
    return spread(values, level.lengths == 1)


def _alike(features: list[Feature]) -> list[pa.Array]:
    """The arrays of one leaf's keys in one type: lists if any is, binary if any is."""
    elements = {axes_of(feature.array.type)[1] for feature in features} - {pa.null()}
    element = pa.binary() if len(elements) > 1 else next(iter(elements), pa.null())
    depth = max(len(axes_of(feature.array.type)[0]) for feature in features)
    arrays = []
    for feature in features:
        levels, values, type_ = [], feature.array, element
        for _ in range(depth):
            level, values = _as_lists(values)
            levels.append(level)
            type_ = pa.list_(type_)
        arrays.append(wrap(type_, levels, from_wire(values, element)))
    return arrays


def _coalesce(features: list[Feature]) -> pa.Array:
    """Each row's value from the first key that has one: the field's own, then its aliases."""
    return features[0].array if len(features) == 1 else pc.coalesce(*_alike(features))


def build(type_: pa.DataType, parts: list[Part]) -> pa.Array:
    """The array of `type_` from the parts at the front of the list, which it uses up."""
    axes, inner = axes_of(type_)
    if not pa.types.is_nested(inner):
        part = parts.pop(0)
        return wrap(type_, part.levels, part.values)
    if pa.types.is_map(inner):
        part = parts.pop(0)
        items = wrap(inner.item_type, part.levels[1:], part.values)
        return map_of(part.levels[0], from_wire(part.keys, inner.key_type), items, inner)

    own = [parts.pop(0) for _ in element_types(inner)]
    shared: list[Level] = []
    try:
        for _ in axes:
            shared.append(_zip(own))
        children = [build(child.type, own) for child in inner]
    except Mismatch as mismatch:
        raise mismatch.under(shared) from None
    return wrap(type_, shared, pa.StructArray.from_arrays(children, fields=list(inner)))


def _zip(parts: list[Part]) -> Level:
    """Take the outer level that parallel lists share. A list that is absent stands for nulls."""
    levels = [part.levels.pop(0) for part in parts]
    lengths = np.max([level.lengths for level in levels], axis=0)
    for part, level in zip(parts, levels):
        if (bad := level.first_where(level.lengths != lengths)) is not None:
            found = f"has lists of {level.lengths[bad]} and of {lengths[bad]} values"
            raise Mismatch(
                bad, found, "one length for all the fields of a struct", "Read them as separate lists."
            )
        if level.offsets[-1] == lengths.sum():
            continue
        present = np.repeat(level.present, lengths)
        if not part.levels:
            part.values = spread(part.values, present)
            continue
        inner_lengths, inner_mask = np.zeros(len(present), np.int64), present.copy()
        inner_lengths[present], inner_mask[present] = part.levels[0].lengths, part.levels[0].present
        part.levels[0] = Level.of_lengths(inner_lengths, inner_mask)
    return Level.of_lengths(lengths, np.any([level.present for level in levels], axis=0))
