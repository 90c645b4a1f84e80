"""`filters=` as `read_parquet` takes them: over Hive folders first, and then over rows."""

import dataclasses
import datetime
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.errors import OptionError, SchemaError, choose
from arrow_tfr_registry.nesting import is_temporal, is_text, plain_type
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import plain
from .._dataset.snapshot import DataFile
from .expressions import Where

_KERNELS = {
    **{"==": "equal", "=": "equal", "!=": "not_equal"},
    **{"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
}


@dataclasses.dataclass(frozen=True)
class _Test:
    column: str
    operator: str
    value: Any

    @property
    def columns(self) -> Sequence[str]:
        return (self.column,)

    def mask(self, columns: Mapping[str, pa.Array]) -> pa.Array | pa.Scalar:
        if self.column not in columns:
            return pa.scalar(True)
        array = plain(columns[self.column])
        try:
            if self.operator in _KERNELS:
                if pa.types.is_null(array.type):
                    return pa.nulls(len(array), pa.bool_())
                return pc.call_function(
                    _KERNELS[self.operator], [array, _comparable([self.value], array.type)[0]]
                )
            values = _comparable(list(self.value), array.type)
            array = array.cast(values.type) if pa.types.is_null(array.type) else array
            found = pc.is_in(array, values.cast(array.type) if pa.types.is_null(values.type) else values)
            return found if self.operator == "in" else pc.invert(found)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise SchemaError(
                f"filters= compares {self.column!r}, which is {format_type(array.type)}, with "
                f"{self.value!r}: {error}",
                column=self.column,
            ) from None


def _comparable(values: list[Any], type_: pa.DataType) -> pa.Array:
    """Text stands for a date or a number as it does in a folder's name, and a date for its text."""
    if is_text(type_):
        values = [value.isoformat() if type(value) is datetime.date else value for value in values]
    array = pa.array(values)
    if is_text(array.type) and (is_temporal(type_) or pa.types.is_primitive(type_)) and type_ != pa.null():
        is_whole = not pa.types.is_integer(type_) or not any("." in value for value in values if value)
        return array.cast(type_ if is_whole else pa.float64())
    # As in NumPy, 0.1 means the float32 nearest to it, which is what a FloatList holds.
    return array.cast(type_) if pa.types.is_float32(type_) and pa.types.is_floating(array.type) else array


@dataclasses.dataclass(frozen=True)
class Filter:
    """Any of the alternatives, each all of its tests."""

    alternatives: tuple[tuple[_Test | Where, ...], ...] = ()

    @classmethod
    def of(cls, filters: Any) -> "Filter":
        if filters is None or (isinstance(filters, list) and not filters):
            return cls()
        if isinstance(filters, pc.Expression):
            return cls(((Where(filters),),))
        try:
            groups = [filters] if isinstance(filters[0][0], str) else filters
            # An empty group would pass every row, and so would a used iterator.
            if not all(map(len, groups)):
                raise IndexError
            return cls(tuple(tuple(_test(*triple) for triple in group) for group in groups))
        except (TypeError, IndexError, KeyError):
            raise OptionError(
                f'filters={filters!r} is not valid. Use [("day", "==", "2026-01-01"), ...] for tests that '
                "must all hold, a list of such lists for alternatives, or a pyarrow.compute.Expression."
            ) from None

    @property
    def columns(self) -> list[str]:
        return list(
            dict.fromkeys(name for tests in self.alternatives for test in tests for name in test.columns)
        )

    def texts(self) -> dict[str, list[str]]:
        """What it asks of each of its columns."""
        tests = [test for tests in self.alternatives for test in tests]
        said = [str(t.expression) if isinstance(t, Where) else f"{t.operator} {t.value}" for t in tests]
        return {
            name: sorted({text for t, text in zip(tests, said) if name in t.columns}) for name in self.columns
        }

    @property
    def is_unbound(self) -> bool:
        """Whether it is an expression whose columns are not known yet."""
        return bool(self.alternatives) and not self.columns

    def bound(self, schema: pa.Schema) -> "Filter":
        test = self.alternatives[0][0] if self.is_unbound else None
        return Filter(((test.bound(schema),),)) if isinstance(test, Where) else self

    def mask(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        """Tests of columns that are not given are taken to hold."""
        masks = []
        for tests in self.alternatives:
            results = [test.mask(columns) for test in tests]
            masks.append(functools.reduce(pc.and_kleene, results, pa.scalar(True)))
        return functools.reduce(pc.or_kleene, masks)

    def settled_by(self, names: Collection[str]) -> "Filter":
        """The alternatives that these columns alone decide."""
        return Filter(
            tuple(
                tests
                for tests in self.alternatives
                if all(name in names for test in tests for name in test.columns)
            )
        )

    def prune(self, files: Sequence[DataFile], types: Mapping[str, pa.DataType]) -> list[DataFile]:
        """The files whose Hive folders do not rule them out."""
        names = self.columns

        @functools.cache
        def passes(folders: tuple[tuple[str, str | None], ...]) -> bool:
            mask = self.mask({name: folder_value(name, text, types[name]) for name, text in folders})
            return bool((mask if isinstance(mask, pa.Scalar) else mask[0]).as_py())

        if not names:
            return list(files)
        return [f for f in files if passes(tuple((n, f.partition[n]) for n in names if n in f.partition))]


def _test(column: str, operator: str, value: Any) -> _Test:
    operator = choose("a filter's operator", operator, (*_KERNELS, "in", "not in"))
    if (operator not in _KERNELS) != (
        isinstance(value, list | tuple | set | frozenset | range) or getattr(value, "ndim", 0) > 0
    ):
        raise OptionError(f"the filter on {column!r} needs a list for 'in' and 'not in', and else one value.")
    if value is None:
        raise OptionError(f"no value is {operator} None. To find nulls, use ({column!r}, 'in', [None]).")
    return _Test(column, operator, value if operator in _KERNELS else tuple(value))


def folder_value(name: str, text: str | None, type_: pa.DataType) -> pa.Array:
    """A Hive folder's value, as an array of one."""
    try:
        return pa.nulls(1) if text is None else pa.array([text]).cast(plain_type(type_))
    except pa.ArrowException:
        raise SchemaError(f"the folder {name}={text} is not a {format_type(type_)}.", column=name) from None


def folder_types(files: Sequence[DataFile]) -> dict[str, pa.DataType]:
    """A stored schema's type; else int64 where that keeps every name as it is ("007" is text)."""
    texts: dict[str, set[str | None]] = {}
    stored: dict[str, pa.DataType] = {}
    for file in files:
        for name, text in file.partition.items():
            texts.setdefault(name, set()).add(text)
            if file.description and file.description.schema and name in file.description.schema:
                stored[name] = file.description.schema[name].type
    whole = re.compile(r"0|-?[1-9][0-9]{0,17}")
    return {
        name: pa.int64() if all(text is None or whole.fullmatch(text) for text in found) else pa.string()
        for name, found in texts.items()
    } | stored
