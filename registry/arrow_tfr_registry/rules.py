"""What a field allows of its values. Rules are inclusive, and pass nulls."""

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
    index_: int
    found: str
    rule: str


@dataclasses.dataclass(frozen=True)
class Rules:
    """`range` and `values` are on the innermost values.

    `length` is on the outermost list, if there is one.
    """

    range: tuple[pa.Array | None, pa.Array | None] | None  # each end as an array of one
    values: pa.Array | None
    length: tuple[int | None, int | None] | None

    @classmethod
    def of(cls, field: Any) -> "Rules":
        """Refuses any that cannot apply to the field's type."""
        axes, inner = axes_of(field.type.item_type if pa.types.is_map(field.type) else field.type)
        type_, checked = plain_type(inner), {}
        kind = wire_kind(type_)
        for name, check, applies in (
            ("range", _ends, kind not in (None, BYTES) and type_ != pa.bool_()),
            ("values", _choices, kind is not None),
            ("length", _lengths, not pa.types.is_map(field.type) and (bool(axes) or kind == BYTES)),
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
        return {
            "range": self.range and [end and values_to_json(end)[0] for end in self.range],
            "values": self.values and values_to_json(self.values),
            "length": self.length and list(self.length),
        }

    def as_python(self) -> dict[str, Any]:
        """For the field's attributes. They give the same rules again."""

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
        value = self.as_json()[name]
        return f"values=[{listing(value)}]" if name == "values" else f"{name}={value and tuple(value)!r}"

    def first_breach(self, values: pa.Array) -> Breach | None:
        """Among flat values of the field's plain type. NaN is within no range."""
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
            if pa.types.is_floating(values.type):  # To is_in, -0.0 is not 0.0.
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
        low, high = self.length or (None, None)
        wrong = (lengths < (low or 0)) | (lengths > (math.inf if high is None else high))
        if not (wrong := wrong if present is None else wrong & present).any():
            return None
        return Breach(
            int(wrong.argmax()), f"has a length of {lengths[wrong.argmax()]:,}", self.describe("length")
        )

    def check_default(self, field: Any) -> None:
        if field.default is None:
            return
        values, shape = field._default
        size = shape[0] if shape else len(values[0].as_py()) if self.length else 0
        if breach := self.first_breach(values) or self.first_wrong_length(np.array([size]), None):
            raise SchemaError(
                f"field {field.name!r}: its default {breach.found}, against {breach.rule}.", column=field.name
            )


def _pair(given: Any) -> Any:
    if (
        isinstance(given, str | bytes | Mapping | Set)
        or not isinstance(given, Iterable)
        or len(pair := list(given)) != 2
    ):
        raise ValueError("give the least and the greatest, either of which may be None")
    if pair[0] is pair[1] is None:
        raise ValueError("it has no end")
    return pair


def _typed(values: list[Any], type_: pa.DataType) -> pa.Array:
    is_number = pa.types.is_integer(type_) or pa.types.is_floating(type_)
    if is_number and any(
        isinstance(v, bytes) or (isinstance(v, str) and v not in ("inf", "-inf")) or v != v for v in values
    ):
        raise ValueError("give numbers")
    if is_text(type_) and not all(isinstance(value, str) for value in values):
        raise ValueError("give text")
    return values_from_json(
        values,
        pa.large_string()
        if pa.types.is_string_view(type_)
        else pa.large_binary()
        if pa.types.is_binary_view(type_)
        else type_,
    )


def _ends(given: Any, type_: pa.DataType) -> Any:
    low, high = (None if end is None else _typed([end], type_) for end in _pair(given))
    if low and high and low[0].as_py() > high[0].as_py():
        raise ValueError("the least is above the greatest")
    return low, high


def _choices(given: Any, type_: pa.DataType) -> Any:
    if isinstance(given, str | bytes | Mapping) or not (
        given := sorted(given) if isinstance(given, Set) else list(given)
    ):
        raise ValueError("give a list of one value or more")
    values = _typed(given, type_)
    return values if pa.types.is_float16(type_) else values.unique()


def _lengths(given: Any, _: pa.DataType) -> Any:
    low, high = (None if end is None else end[0].as_py() for end in _ends(given, pa.uint32()))
    return low, high


def tightenings(new: Any, old: Any) -> Iterator[str]:
    """Each rule of the field `new` that some data written under `old` could break."""
    ours, theirs = new._rules, old._rules or Rules(None, None, None)
    for name in ("range", "values", "length") if ours else ():
        if getattr(ours, name) is not None and not _implies(old, theirs, ours, name):
            before = (
                f"with {theirs.describe(name)}" if getattr(theirs, name) is not None else f"with no {name}"
            )
            yield f"{new.name!r} is written {before} and read with {ours.describe(name)}"


def _implies(old: Any, theirs: Rules, ours: Rules, name: str) -> bool:
    axes, inner = axes_of(old.type)
    if pa.types.is_null(inner) and not axes:
        return True
    if name == "length":
        low, high = (axes[0], axes[0]) if axes and axes[0] >= 0 else theirs.length or (None, None)
        return not ours.first_wrong_length(np.array([low or 0, 2**62 if high is None else high]), None)
    only = dataclasses.replace(ours, **{"values" if name == "range" else "range": None})
    type_ = next(filter(None, [*(ours.range or ()), ours.values])).type
    ends: Any = [end and end[0].as_py() for end in theirs.range or (None, None)]
    if pa.types.is_integer(plain_type(inner)):
        limits = np.iinfo(plain_type(inner).to_pandas_dtype())
        ends = [limit if end is None else end for end, limit in zip(ends, (limits.min, limits.max))]
    try:
        if theirs.values is not None:
            return not only.first_breach(theirs.values.cast(type_))
        if name == "values":
            is_short = pa.types.is_integer(plain_type(inner)) and ends[1] - ends[0] < len(ours.values or ())
            return is_short and not only.first_breach(pa.array(range(ends[0], ends[1] + 1), type_))
        is_open = any(end is None and own is not None for end, own in zip(ends, ours.range or ()))
        return not is_open and not only.first_breach(pa.array(ends, type_))
    except (pa.ArrowException, OverflowError):  # The types differ, which is a problem of its own.
        return False
