"""A field's `range`, `values` and `length` rules. Bounds are inclusive, and nulls always pass."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError, listing

from .nesting import BYTES, axes_of, is_text, plain_type, wire_kind
from .type_text import format_type
from .value_json import values_from_json, values_to_json


class Breach(NamedTuple):
    """A value that breaks a rule: its index, and descriptions of the value and the rule for a message."""

    index_: int
    found: str
    rule: str


@dataclasses.dataclass(frozen=True)
class Rules:
    """The validated rules of one field.

    `range` and `values` apply to the innermost values. `length` applies to the outermost list, or to the text
    or bytes if there is no list.
    """

    range: tuple[pa.Array | None, pa.Array | None] | None  # each bound is a one-element array
    values: pa.Array | None
    length: tuple[int | None, int | None] | None

    @classmethod
    def of(cls, field: Any) -> "Rules":
        """Build the rules of a Field. Raise SchemaError if one cannot apply to the field's type."""
        axes, inner = axes_of(field.type.item_type if pa.types.is_map(field.type) else field.type)
        type_, checked = plain_type(inner), {}
        kind = wire_kind(type_)
        for name, check, applies in (
            ("range", _checked_range, kind not in (None, BYTES) and type_ != pa.bool_()),
            ("values", _checked_values, kind is not None),
            ("length", _checked_length, not pa.types.is_map(field.type) and (bool(axes) or kind == BYTES)),
        ):
            try:
                if (given := getattr(field, name)) is not None and not applies:
                    raise ValueError("that rule is not for this type")
                checked[name] = None if given is None else check(given, type_)
            except (ValueError, TypeError, KeyError, ArithmeticError, pa.ArrowException) as error:
                message = (
                    f"field {field.name!r}: {name}={given!r:.80} cannot apply to {format_type(field.type)}: "
                    f"{error}."
                )
                raise SchemaError(message, column=field.name) from None
        return cls(**checked)

    def as_json(self) -> dict[str, Any]:
        """Return the range, values and length rules as JSON values, with None for each that is not set."""
        return {
            "range": self.range and [end and values_to_json(end)[0] for end in self.range],
            "values": self.values and values_to_json(self.values),
            "length": self.length and list(self.length),
        }

    def as_python(self) -> dict[str, Any]:
        """Return each rule by name, as the Python values that a Field takes to give the same rule."""

        def listed(values: pa.Array) -> list[Any]:
            is_exact = pa.types.is_floating(values.type) or getattr(values.type, "unit", None) == "ns"
            return (
                [float(v) if v in ("inf", "-inf") else v for v in values_to_json(values)]
                if is_exact
                else values.to_pylist()
            )

        return {
            "range": self.range and tuple(end and listed(end)[0] for end in self.range),
            "values": self.values and tuple(listed(self.values)),
            "length": self.length,
        }

    def describe(self, name: str) -> str:
        """Return the rule `name` as text for messages, such as "range=(0, 9)"."""
        value = self.as_json()[name]
        return f"values=[{listing(value)}]" if name == "values" else f"{name}={value and tuple(value)!r}"

    def first_breach(self, values: pa.Array) -> Breach | None:
        """Return the first value that breaks the `range` or `values` rule, or None.

        `values` is a flat array of the field's plain type. NaN is outside every range.
        """
        import pyarrow.compute as pc

        values = values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
        low, high = (end and end.cast(values.type)[0] for end in self.range or (None, None))
        tests = [
            ("range", kernel(values, end))
            for kernel, end in ((pc.greater_equal, low), (pc.less_equal, high))
            if end is not None
        ]
        if self.values is not None:
            allowed = pa.concat_arrays([self.values, pa.nulls(1, self.values.type)])
            pair = [values, allowed.cast(values.type)]
            if pa.types.is_floating(values.type):  # is_in tells -0.0 from 0.0. Adding 0 makes both 0.0.
                pair = [pc.add(part, pa.scalar(0, values.type)) for part in pair]
            tests.append(("values", pc.is_in(*pair)))
        failures = [(pc.index(passes, False).as_py(), name) for name, passes in tests if passes.false_count]
        if not failures:
            return None
        index, name = min(failures)
        shown = (
            values[index].as_py()
            if wire_kind(values.type) == BYTES
            else values_to_json(values.slice(index, 1))[0]
        )
        return Breach(index, f"holds {shown!r:.60}", self.describe(name))

    def first_wrong_length(self, lengths: np.ndarray, present: np.ndarray | None) -> Breach | None:
        """Return the first length that breaks the `length` rule, or None. `present` is False for nulls."""
        low, high = self.length or (None, None)
        wrong = (lengths < (low or 0)) | (lengths > (math.inf if high is None else high))
        if present is not None:
            wrong = wrong & present
        if not wrong.any():
            return None
        return Breach(
            int(wrong.argmax()), f"has a length of {lengths[wrong.argmax()]:,}", self.describe("length")
        )

    def check_default(self, field: Any) -> None:
        """Raise SchemaError if the field's default breaks a rule."""
        if field.default is None:
            return
        values, shape = field._default
        size = 0
        if shape:
            size = shape[0]
        elif self.length:
            size = len(values[0].as_py())
        if breach := self.first_breach(values) or self.first_wrong_length(np.array([size]), None):
            raise SchemaError(
                f"field {field.name!r}: its default {breach.found}, against {breach.rule}.", column=field.name
            )


def _bounds(given: Any) -> list[Any]:
    """Return the two bounds of a rule. Raise ValueError unless there are two, and not both are None."""
    if (
        isinstance(given, str | bytes | Mapping | Set)
        or not isinstance(given, Iterable)
        or len(pair := list(given)) != 2
    ):
        raise ValueError("give the least and the greatest, either of which may be None")
    if pair[0] is pair[1] is None:
        raise ValueError("it has no end")
    return pair


def _typed_array(values: list[Any], type_: pa.DataType) -> pa.Array:
    """Convert the values that a rule names into an array for comparing with values of `type_`."""
    is_number = pa.types.is_integer(type_) or pa.types.is_floating(type_)
    if is_number and any(
        isinstance(v, bytes) or (isinstance(v, str) and v not in ("inf", "-inf")) or v != v for v in values
    ):
        raise ValueError("give numbers")
    if is_text(type_) and not all(isinstance(value, str) for value in values):
        raise ValueError("give text")
    if pa.types.is_string_view(type_):
        type_ = pa.large_string()
    elif pa.types.is_binary_view(type_):
        type_ = pa.large_binary()
    return values_from_json(values, type_)


def _checked_range(given: Any, type_: pa.DataType) -> tuple[pa.Array | None, pa.Array | None]:
    """Validate a `range` rule, and return each bound as a one-element array, or None if it is open."""
    low, high = (None if end is None else _typed_array([end], type_) for end in _bounds(given))
    if low and high and low[0].as_py() > high[0].as_py():
        raise ValueError("the least is above the greatest")
    return low, high


def _checked_values(given: Any, type_: pa.DataType) -> pa.Array:
    """Validate a `values` rule, and return the allowed values as an array."""
    if isinstance(given, str | bytes | Mapping) or not (
        given := sorted(given) if isinstance(given, Set) else list(given)
    ):
        raise ValueError("give a list of one value or more")
    values = _typed_array(given, type_)
    return values if pa.types.is_float16(type_) else values.unique()


def _checked_length(given: Any, _: pa.DataType) -> tuple[int | None, int | None]:
    """Validate a `length` rule, and return its bounds."""
    low, high = (None if end is None else end[0].as_py() for end in _checked_range(given, pa.uint32()))
    return low, high


def tightenings(new: Any, old: Any) -> Iterator[str]:
    """Yield a problem for each rule of the field `new` that data written under `old` could break."""
    new_rules, old_rules = new._rules, old._rules or Rules(None, None, None)
    if not new_rules:
        return
    for name in ("range", "values", "length"):
        if getattr(new_rules, name) is not None and not _is_rule_guaranteed(old, old_rules, new_rules, name):
            before = (
                f"with {old_rules.describe(name)}"
                if getattr(old_rules, name) is not None
                else f"with no {name}"
            )
            yield f"{new.name!r} is written {before} and read with {new_rules.describe(name)}"


def _is_rule_guaranteed(old: Any, old_rules: Rules, new_rules: Rules, name: str) -> bool:
    """Tell whether all data that the field `old` allows also satisfies the rule `name` of `new_rules`."""
    axes, inner = axes_of(old.type)
    if pa.types.is_null(inner) and not axes:
        return True
    if name == "length":
        low, high = (axes[0], axes[0]) if axes and axes[0] >= 0 else old_rules.length or (None, None)
        return not new_rules.first_wrong_length(np.array([low or 0, 2**62 if high is None else high]), None)
    one_rule = dataclasses.replace(new_rules, **{"values" if name == "range" else "range": None})
    type_ = next(filter(None, [*(new_rules.range or ()), new_rules.values])).type
    ends: Any = [end and end[0].as_py() for end in old_rules.range or (None, None)]
    if pa.types.is_integer(plain_type(inner)):
        limits = np.iinfo(plain_type(inner).to_pandas_dtype())
        ends = [limit if end is None else end for end, limit in zip(ends, (limits.min, limits.max))]
    try:
        if old_rules.values is not None:
            return not one_rule.first_breach(old_rules.values.cast(type_))
        if name == "values":
            has_few_values = pa.types.is_integer(plain_type(inner)) and ends[1] - ends[0] < len(
                new_rules.values or ()
            )
            return has_few_values and not one_rule.first_breach(pa.array(range(ends[0], ends[1] + 1), type_))
        is_open = any(end is None and own is not None for end, own in zip(ends, new_rules.range or ()))
        return not is_open and not one_rule.first_breach(pa.array(ends, type_))
    except (pa.ArrowException, OverflowError):  # The types differ, which is reported separately.
        return False
