"""types= and shapes=: corrections to some columns, by name or by glob."""

import dataclasses
import fnmatch
from collections.abc import Iterable, Mapping
from typing import TypeVar

import pyarrow as pa

from arrow_tfr_registry.errors import SchemaError, near_matches
from arrow_tfr_registry.nesting import VARIABLE, axes_of, shaped

T = TypeVar("T")


def _lookup(patterns: Mapping[str, T], name: str) -> T | None:
    """A column's own name wins over a glob, and an earlier glob over a later one."""
    if name in patterns:
        return patterns[name]
    return next((value for pattern, value in patterns.items() if fnmatch.fnmatchcase(name, pattern)), None)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


@dataclasses.dataclass(frozen=True)
class Overrides:
    types: Mapping[str, pa.DataType] = dataclasses.field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.types or self.shapes)

    def type_of(self, name: str) -> pa.DataType | None:
        return _lookup(self.types, name)

    def shape_of(self, name: str) -> tuple[int, ...] | None:
        return _lookup(self.shapes, name)

    def covers(self, name: str) -> bool:
        return self.type_of(name) is not None or self.shape_of(name) is not None

    def apply(self, name: str, type_: pa.DataType, *, is_feature_list: bool = False) -> pa.DataType:
        """The column's type. A fixed shape describes each step of a feature list, or each inner list."""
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
        names = list(names)
        for option, patterns in (("types", self.types), ("shapes", self.shapes)):
            for pattern in patterns:
                if pattern not in names and not any(fnmatch.fnmatchcase(name, pattern) for name in names):
                    raise SchemaError(
                        f"{option}= has {pattern!r}, which matches no column. {near_matches(pattern, names)}",
                        column=pattern,
                    )
