"""Holding columns against the rules of their fields."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import axes_of, is_text, plain_type
from arrow_tfr_registry.rules import Rules

from .casts import cast_losslessly
from .flatten import Flattener, numbered
from .levels import Misfit, mask_of


def check_rules(fields: Sequence[Field], batch: pa.RecordBatch, authority: str) -> None:
    """For columns that are known to fit their types. The error is about the first row that breaks a rule."""
    breaches = [
        (misfit.index, field.name, misfit)
        for field in fields
        if field._rules and (position := batch.schema.get_field_index(field.name)) >= 0
        for misfit in _breaches(field, field._rules, batch.column(position))
    ]
    if breaches:
        row, name, misfit = min(breaches, key=lambda breach: breach[0])
        message = f"{name!r} {misfit.found}, against the rule {misfit.expected} in {authority}."
        raise SchemaError(message, record=row, column=name)._in_table()


def _breaches(field: Field, rules: Rules, array: pa.Array) -> list[Misfit]:
    part, leaf, found = next(Flattener().parts(array, field.type)), leaves_of(field)[0], []
    values, type_ = (
        numbered(part.values, leaf.labels) if leaf.labels else part.values,
        plain_type(leaf.value_type),
    )
    if pa.types.is_floating(type_) and not leaf.encoding:  # What counts is the value that is stored.
        values = values.cast(pa.float32(), safe=False)
    elif values.type != type_:
        values = (
            values.cast(type_, safe=False) if pa.types.is_floating(type_) else cast_losslessly(values, type_)
        )
    if (rules.range or rules.values) and (breach := rules.first_breach(values)):
        found.append(Misfit(*breach).under(part.levels))
    if rules.length:
        if axes_of(field.type)[0]:
            lengths, present = part.levels[0].lengths, part.levels[0].mask
        else:
            sizes = pc.utf8_length(values) if is_text(type_) else pc.binary_length(values)
            lengths, present = sizes.fill_null(0).to_numpy(), mask_of(values)
        if breach := rules.first_wrong_length(lengths, present):
            found.append(Misfit(*breach))
    return found
