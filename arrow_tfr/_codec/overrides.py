"""The options types=, shapes= and encodings=, which override columns that they choose by name or glob."""

import dataclasses
import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from arrow_tfr_errors import SchemaError, near_matches
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import VARIABLE, axes_of, shaped

T = TypeVar("T")


def _lookup(patterns: Mapping[str, T], name: str) -> T | None:
    """Return the value for a column name, or None. An exact name wins, and then the first glob to match."""
    if name in patterns:
        return patterns[name]
    return next((value for pattern, value in patterns.items() if fnmatch.fnmatchcase(name, pattern)), None)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def expand_globs(patterns: Iterable[str], names: Sequence[str]) -> tuple[str, ...]:
    """Replace each glob with the names that it matches. A name, or a glob that matches none, stays."""
    known, expanded = set(names), []
    for pattern in patterns:
        matches = [] if pattern in known else [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        expanded += matches or [pattern]
    return tuple(dict.fromkeys(expanded))


@dataclasses.dataclass(frozen=True)
class Overrides:
    """The types, shapes and encodings that the user has stated, each keyed by a column name or a glob."""

    types: Mapping[str, pa.DataType] = dataclasses.field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    encodings: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.types or self.shapes or self.encodings)

    def over(self, earlier: "Overrides") -> "Overrides":
        """Return these overrides together with the earlier ones for the columns that they leave alone."""

        def merged(own: Mapping[str, T], older: Mapping[str, T]) -> dict[str, T]:
            return {**own, **{name: value for name, value in older.items() if _lookup(own, name) is None}}

        return Overrides(
            merged(self.types, earlier.types),
            merged(self.shapes, earlier.shapes),
            merged(self.encodings, earlier.encodings),
        )

    def type_of(self, name: str) -> pa.DataType | None:
        """Return the type that `types=` gives this column, by name or glob, or None."""
        return _lookup(self.types, name)

    def shape_of(self, name: str) -> tuple[int, ...] | None:
        """Return the shape that `shapes=` gives this column, by name or glob, or None."""
        return _lookup(self.shapes, name)

    def encoding_of(self, name: str) -> str | None:
        """Return the encoding that `encodings=` gives this column, by name or glob, or None."""
        return _lookup(self.encodings, name)

    def covers(self, name: str) -> bool:
        """Tell whether a type, a shape or an encoding is stated for the column."""
        return any(
            _lookup(patterns, name) is not None for patterns in (self.types, self.shapes, self.encodings)
        )

    def changed(self, field: Field, type_: pa.DataType, **changes: Any) -> Field:
        """Return a copy of the field with a new type, any stated encoding, and the other `changes`.

        Its labels and rules are kept, unless the new field would be invalid with them.
        """
        if encoding := self.encoding_of(field.name):
            changes |= {"encoding": encoding} | ({"sequence": False} if encoding == "ragged" else {})
        try:
            return dataclasses.replace(field, type=type_, **changes)
        except SchemaError:
            if not (field.labels or field._rules):
                raise
        return dataclasses.replace(
            field, type=type_, labels=None, range=None, values=None, length=None, **changes
        )

    def apply(self, name: str, type_: pa.DataType, *, is_feature_list: bool = False) -> pa.DataType:
        """Return a column's type after applying the type and the shape that are stated for it.

        A fixed shape describes each step of a feature list, or each inner list of a list of lists.
        """
        stated, shape = self.type_of(name), self.shape_of(name)
        type_ = type_ if stated is None else stated
        axes, element = axes_of(type_)
        if shape is None:
            return (
                pa.list_(type_) if is_feature_list and not axes and not pa.types.is_nested(type_) else type_
            )
        fixed = VARIABLE not in shape[:1]
        if fixed and (is_feature_list or len(axes) > len(shape) > 0) and axes[:1] in ((), (VARIABLE,)):
            return pa.list_(shaped(element, shape))
        return shaped(element, shape)

    def check_all_used(self, names: Iterable[str]) -> None:
        """Raise SchemaError if a name or a glob matches none of the columns."""
        names = list(names)
        for option, patterns in (
            ("types", self.types),
            ("shapes", self.shapes),
            ("encodings", self.encodings),
        ):
            for pattern in patterns:
                if pattern not in names and not any(fnmatch.fnmatchcase(name, pattern) for name in names):
                    raise SchemaError(
                        f"{option}= has {pattern!r}, which matches no column. {near_matches(pattern, names)}",
                        column=pattern,
                    )
