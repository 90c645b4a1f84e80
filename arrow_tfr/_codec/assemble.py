"""Building the columns of a schema from decoded features."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.compatibility import is_plain_number
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Leaf, keys_of, leaves_of
from arrow_tfr_registry.nesting import (
    BYTES,
    INT64,
    VARIABLE,
    axes_of,
    element_types,
    is_bytes,
    is_variable_list,
    plain_type,
)

from . import encodings, nested
from .batches import Batch, Feature
from .casts import from_wire
from .decoder import LIST_NAMES
from .exact import exact_feature, is_wide
from .flatten import Part
from .leniency import NULL_ADVICE, Leniency, cast_numbers, misfits, rows_with_values, without
from .levels import (
    Level,
    Mismatch,
    as_one_item_lists,
    first_true,
    map_of,
    mask_of,
    reshape,
    spread,
    unwrap,
    wrap,
)
from .null_containers import with_null_containers


@dataclasses.dataclass(frozen=True)
class Assembler:
    """Converts decoded features to the types and shapes that fields declare.

    `authority` is what errors call the schema, and `advice` is appended to them. `categories` has the known
    categories of dictionary columns. `max_value_size` limits the inflated size of a compressed cell.
    """

    authority: str
    advice: str = ""
    categories: Mapping[str, pa.Array] = dataclasses.field(default_factory=dict)
    leniency: Leniency = dataclasses.field(default_factory=Leniency)
    max_value_size: int = 1 << 30

    def column(self, field: Field, batch: Batch) -> pa.Array:
        """Return a field's column for one batch, with the field's default in place of nulls."""
        leaves = leaves_of(field)
        if len(leaves) == 1 and not leaves[0].aliases:  # Most columns need no conversion after decoding.
            leaf = leaves[0]
            feature = batch.features.get((leaf.key, leaf.in_lists))
            feature = feature and exact_feature(feature, leaf.value_type)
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
                parts.append(
                    self._map_part(leaf, batch) if leaf.is_map else self._leaf_part(leaf, field, batch)
                )
            name = field.name
            array = with_null_containers(build(field.type, parts), keys_of(field), batch.null_containers)
        except Mismatch as mismatch:
            raise self.error(
                mismatch.sentence(name, self.authority), batch, mismatch.index, field.name
            ) from None
        if field.default is not None and (mask := mask_of(array)) is not None:
            rows = np.where(mask, np.arange(len(array)), len(array))
            return pa.concat_arrays([array, default_array(field)]).take(rows)
        return array

    def error(self, message: str, batch: Batch, row: int, column: str) -> SchemaError:
        """Return a SchemaError that has the advice appended and says where the row's record is."""
        return SchemaError(f"{message} {self.advice}".rstrip(), column=column, **batch.where(row))

    def _leaf_part(self, leaf: Leaf, field: Field, batch: Batch) -> Part:
        """Return the data of a leaf that is not a map, from its key and its aliases.

        With on_mismatch="null", rows that do not fit become null and are counted in `batch.nulled`.
        """
        keys_per_alias = len(leaf.all_keys) // len(leaf.keys)
        # The first group has the values. Any others have row lengths or shapes.
        groups = [
            [
                batch.features[key, leaf.in_lists]
                for key in leaf.all_keys[position::keys_per_alias]
                if (key, leaf.in_lists) in batch.features
            ]
            for position in range(keys_per_alias)
        ]
        if not groups[0] and (misplaced := batch.features.get((leaf.key, not leaf.in_lists))):
            if leaf.in_lists:
                found, expected = "a context feature", "a feature list"
            else:
                found, expected = "a feature list", "a context feature"
            advice = f"Declare it with sequence={not leaf.in_lists}."
            raise Mismatch(misplaced.kind_row if misplaced.kind else 0, f"is {found}", expected, advice)
        nulled: set[int] = set()
        groups[0] = [self._coerce_kind(leaf, exact_feature(f, leaf.value_type), nulled) for f in groups[0]]
        for feature in (feature for group in groups[1:] for feature in group):
            if feature.kind != INT64 and len(rows := rows_with_values(feature.array)):
                raise Mismatch(rows[0], "has lengths or a shape that are not integers", "an Int64List")
        arrays = [_coalesce(group) if group else pa.nulls(batch.rows) for group in groups]
        try:
            part = self._convert(
                leaf, *([without(a, np.array([*nulled])) for a in arrays] if nulled else arrays)
            )
        except Mismatch:
            if not self.leniency.nulls:
                raise
            arrays = [without(array, np.array([*nulled], np.int64)) for array in arrays]
            if not (leaf.shape or leaf.in_lists) and is_variable_list(arrays[0].type):
                nulled.update(np.flatnonzero(_as_lists(arrays[0])[0].lengths > 1).tolist())
                arrays[0] = without(arrays[0], np.array([*nulled], np.int64))
            nulled.update(
                misfits(
                    lambda start, stop: self._convert(leaf, *(a[start:stop] for a in arrays)), 0, batch.rows
                )
            )
            part = self._convert(leaf, *(without(array, np.array([*nulled])) for array in arrays))
        if nulled:
            batch.nulled[field.name] = batch.nulled.get(field.name, 0) + len(nulled)
        mask = part.levels[0].mask if part.levels else mask_of(part.values)
        if leaf.required and field.default is None and mask is not None:
            raise Mismatch(
                mask.argmin(), "has no value", "one", "Make the field nullable, or give it a default."
            )
        return part

    def _coerce_kind(self, leaf: Leaf, feature: Feature, nulled: set[int]) -> Feature:
        """Return the feature in the leaf's kind, converting numbers where that is allowed.

        Rows that do not fit raise Mismatch or, with on_mismatch="null", are added to `nulled`.
        """
        if feature.kind in (None, leaf.kind) and not leaf.is_untyped:
            return feature
        type_, is_lenient = plain_type(leaf.value_type), leaf.column in self.leniency.columns
        if is_lenient and feature.kind and BYTES not in (feature.kind, leaf.kind) and is_plain_number(type_):
            if leaf.kind == INT64:
                target = pa.int64()
            else:
                target = pa.float64() if type_ == pa.float64() else pa.float32()
            array, changed = cast_numbers(feature.array, target)
            if pa.types.is_uint64(type_):
                # A negative int64 is the bit pattern of a large uint64, but a negative float is not.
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
        """Return the data of a map leaf: the entries under its key prefix and under its aliases."""
        by_kind = leaf.kind if leaf.is_dynamic and not leaf.in_lists else None
        found = [
            (key, exact_feature(batch.maps[key, leaf.in_lists, by_kind], leaf.value_type))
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
        else:  # The batch has none of the prefixes, or several whose entries must be merged by row.
            row_of = np.concatenate(rows)
            order = np.argsort(row_of, kind="stable")
            entries = Level.of_lengths(np.bincount(row_of, minlength=batch.rows))
            all_keys = pa.concat_arrays(keys).take(order)
            array = pa.concat_arrays(_in_common_type(items)).take(order) if items else pa.nulls(0)
        try:
            part = self._convert(leaf, array)
        except Mismatch as mismatch:
            mismatch.found = f"{mismatch.found} under the key {all_keys[mismatch.index].as_py()!r}"
            raise mismatch.under([entries]) from None
        return Part([entries, *part.levels], part.values, all_keys)

    def _convert(self, leaf: Leaf, array: pa.Array, *others: pa.Array) -> Part:
        """Convert a decoded array to the leaf's axes and value type, or raise Mismatch.

        `others` are the arrays of row lengths and shapes that a leaf in TFDS's layout also has.
        """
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
    """Tell whether a field of one leaf, whose key the batch lacks, can be a plain array of nulls."""
    (leaf,) = leaves_of(field)
    is_plain = not (leaf.is_map or leaf.key != keys_of(field)[0] or pa.types.is_dictionary(leaf.value_type))
    return field.nullable and is_plain and (leaf.key, not leaf.in_lists) not in batch.features


@functools.lru_cache(maxsize=8)
def _nulls(type_: pa.DataType, rows: int) -> pa.Array:
    """Return an array of nulls. It is cached because most columns of a sparse batch can share one."""
    return pa.nulls(rows, type_)


def default_array(field: Field) -> pa.Array:
    """Return the field's default as an array of one row."""
    values, shape = field._default
    levels = [Level.regular(int(np.prod(shape[:axis])), size) for axis, size in enumerate(shape)]
    return wrap(field.type, levels, from_wire(values, axes_of(field.type)[1]))


def _check_kind(leaf: Leaf, feature: Feature) -> None:
    """Raise Mismatch if the feature has values of another kind than the leaf's."""
    if feature.kind is None or (feature.kind == leaf.kind and not leaf.is_untyped):
        return
    values = feature.array
    while is_variable_list(values.type):
        values = values.values
    if len(values):  # If all the lists are empty, their kind does not matter.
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
    """Split an array into its outer list level and its values. Scalars count as lists of one."""
    if not is_variable_list(array.type):
        return as_one_item_lists(array)
    (level,), values = unwrap(array)
    return level, values


def _as_scalars(array: pa.Array) -> pa.Array:
    """Return each list's only value, or null for an empty list. Raise Mismatch for a longer one."""
    if not is_variable_list(array.type):
        return array
    level, values = _as_lists(array)
    if (bad := first_true(level.lengths > 1)) is not None:
        raise Mismatch(bad, f"has {level.lengths[bad]} values", "one", "Declare it as a list.")
    return spread(values, level.lengths == 1)


def _in_common_type(features: list[Feature]) -> list[pa.Array]:
    """Return the features' arrays in one type: lists if any has lists, and the widest of their values."""
    elements = {axes_of(feature.array.type)[1] for feature in features} - {pa.null()}
    element = max(
        elements,
        key=lambda type_: (is_wide(type_), pa.types.is_decimal(type_), is_bytes(type_)),
        default=pa.null(),
    )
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
    """Return each row's value from the first key that has one: the field's own, then its aliases."""
    return features[0].array if len(features) == 1 else pc.coalesce(*_in_common_type(features))


def build(type_: pa.DataType, parts: list[Part]) -> pa.Array:
    """Build an array of `type_` from one part for each of its leaves, popped from the front of `parts`."""
    axes, inner = axes_of(type_)
    if not pa.types.is_nested(inner):
        part = parts.pop(0)
        return wrap(type_, part.levels, part.values)
    if pa.types.is_map(inner):
        part = parts.pop(0)
        items = wrap(inner.item_type, part.levels[1:], part.values)
        return map_of(part.levels[0], from_wire(part.keys, inner.key_type), items, inner)

    struct_parts = [parts.pop(0) for _ in element_types(inner)]
    shared: list[Level] = []
    try:
        for _ in axes:
            shared.append(_pop_shared_level(struct_parts))
        children = [build(child.type, struct_parts) for child in inner]
    except Mismatch as mismatch:
        raise mismatch.under(shared) from None
    return wrap(type_, shared, pa.StructArray.from_arrays(children, fields=list(inner)))


def _pop_shared_level(parts: list[Part]) -> Level:
    """Remove the outermost list level from each field of a list of structs, and return that level.

    A field that is missing from a row is filled with nulls. Raises Mismatch if the lengths differ.
    """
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
