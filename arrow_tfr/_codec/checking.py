"""Checking columns against the rules of their fields: ranges, allowed values and lengths."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import axes_of, is_text, plain_type
from arrow_tfr_registry.rules import Rules

from .._wire.bounds import lengths_within, values_within
from .casts import cast_losslessly
from .exact import is_wide, needs_corrections
from .flatten import Flattener, numbered
from .levels import Mismatch, flat_view, mask_of

_OFFSETS: dict[int, type] = {t.id: np.int32 for t in (pa.string(), pa.binary(), pa.list_(pa.null()))}
_OFFSETS |= {t.id: np.int64 for t in (pa.large_string(), pa.large_binary(), pa.large_list(pa.null()))}
_LISTS = {t.id for t in (pa.list_(pa.null()), pa.large_list(pa.null()), pa.list_(pa.null(), 1))}
_NUMBER_LIMITS: dict[int, tuple[np.dtype, Any, Any]] = {
    pa.from_numpy_dtype(d).id: (d, -np.inf, np.inf)
    if d.kind == "f"
    else (d, np.iinfo(d).min, np.iinfo(d).max)
    for d in map(np.dtype, "bhiqBHIQfd")
}


def check_rules(fields: Sequence[Field], batch: pa.RecordBatch, authority: str) -> None:
    """Raise SchemaError for the first row that breaks a rule. The columns must already fit their types."""
    violations = [
        (mismatch.index, field.name, mismatch)
        for field in fields_to_check(fields, batch)
        if field._rules
        for mismatch in _violations(field, field._rules, batch[field.name])
    ]
    if violations:
        row, name, mismatch = min(violations, key=lambda breach: breach[0])
        message = f"{name!r} {mismatch.found}, against the rule {mismatch.expected} in {authority}."
        raise SchemaError(message, record=row, column=name)._in_table()


def fields_to_check(fields: Sequence[Field], batch: pa.RecordBatch) -> list[Field]:
    """Return the fields of the batch that the quick test does not pass, and so need a full check."""
    positions = ((field, batch.schema.get_field_index(field.name)) for field in fields)
    return [field for field, at in positions if at >= 0 and not _passes_quick_test(field, batch.column(at))]


def _passes_quick_test(field: Field, array: pa.Array) -> bool:
    """Tell whether a quick test proves that the column obeys its rules. False means that it is not known."""
    if field.values or field.labels or array.type != field.type:
        return False
    type_id = field.type.id
    if field.length:
        low, high = field.length
        if low and is_text(field.type):
            low = 4 * low - 3  # A character has from one to four bytes.
        low, high = low or 0, 2**62 if high is None else high
        if type_id not in _OFFSETS or low > high:
            return False
        if not lengths_within(
            flat_view(array, _OFFSETS[type_id], 1), low, high, _validity(array), array.offset
        ):
            return False
    if not field.range:
        return True
    values = array.flatten() if type_id in _LISTS else array
    if (known := _NUMBER_LIMITS.get(values.type.id)) is None:
        return False
    (dtype, least, most), (low, high) = known, field.range
    bounds = least if low is None else low, most if high is None else high
    return values_within(flat_view(values, dtype), *bounds, _validity(values), values.offset)


def _validity(array: pa.Array) -> np.ndarray | None:
    """Return an array's validity bitmap, or None if it has no nulls."""
    return np.frombuffer(array.buffers()[0], np.uint8) if array.null_count else None


def _unrounded(values: pa.Array, named: pa.Array) -> pa.Array:
    """Replace each value that is the float32 of one that a rule names, since a rounded file holds it so."""
    rounded = named.cast(pa.float32(), safe=False).cast(pa.float64())
    return pc.coalesce(named.take(pc.index_in(values, rounded)), values)


def _violations(field: Field, rules: Rules, array: pa.Array) -> list[Mismatch]:
    """Return the first violation of the rules on values and the first of the rule on length, if any."""
    part, leaf, found = next(Flattener().parts(array, field.type)), leaves_of(field)[0], []
    values, type_ = (
        numbered(part.values, leaf.labels) if leaf.labels else part.values,
        plain_type(leaf.value_type),
    )
    if pa.types.is_floating(type_) and not is_wide(type_):  # Rules apply to the stored value.
        values = values.cast(pa.float32(), safe=False)
    elif values.type != type_:
        values = (
            values.cast(type_, safe=False) if pa.types.is_floating(type_) else cast_losslessly(values, type_)
        )
    if needs_corrections(leaf) and pa.types.is_float64(type_) and (rules.range or rules.values):
        values = _unrounded(
            values, pa.concat_arrays(list(filter(None, [*(rules.range or ()), rules.values])))
        )
    if (rules.range or rules.values) and (breach := rules.first_breach(values)):
        found.append(Mismatch(*breach).under(part.levels))
    if rules.length:
        if axes_of(field.type)[0]:
            lengths, present = part.levels[0].lengths, part.levels[0].mask
        else:
            sizes = pc.utf8_length(values) if is_text(type_) else pc.binary_length(values)
            lengths, present = sizes.fill_null(0).to_numpy(), mask_of(values)
        if breach := rules.first_wrong_length(lengths, present):
            found.append(Mismatch(*breach))
    return found
