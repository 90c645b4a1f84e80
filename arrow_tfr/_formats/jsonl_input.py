"""Reading JSON Lines. One pass finds a type for each key, and a second converts.

A string is parsed as a date, or as any other type, only if its column is declared to have that type.
"""

import collections
import contextlib
import dataclasses
import decimal
import functools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import check_depth, element_types, is_bytes, is_temporal, plain_type, too_deep
from arrow_tfr_registry.type_text import format_type
from arrow_tfr_registry.union import common_type

from .._codec.levels import Mismatch
from .._codec.tables import batch_of
from .._dataset.snapshot import DataFile
from .._objects.cells import CellReader, everyday_type
from .._objects.typed_cells import cells_as
from .._warnings import warn_all
from .inputs import Batches, Input
from .jsonl_values import cast_or_parse, from_json

_BATCH_CHARACTERS = 2 << 20


@dataclasses.dataclass
class _Lines:
    """A batch of parsed objects from one file, with their line numbers."""

    file: DataFile
    numbers: list[int] = dataclasses.field(default_factory=list)
    objects: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def cells(self, name: str) -> list[Any]:
        return [item.get(name) for item in self.objects]

    def error(self, mismatch: Mismatch, name: str) -> SchemaError:
        """Return the error for a value that does not fit column `name`, with its line number."""
        sentence = mismatch.sentence(name, "its column")
        return SchemaError(
            f"line {self.numbers[mismatch.index]}: {sentence}", path=self.file.url, column=name
        )


def _has_element_type(field: pa.Field | None, test: Callable[[pa.DataType], bool]) -> bool:
    """Tell whether a field has any element type, other than UUID, that passes `test`."""
    return field is not None and any(
        type_ != pa.uuid() and test(plain_type(type_)) for type_ in element_types(field.type)
    )


def _objects_as_text(source: Input, file: DataFile) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each line of a file, or of each element if it is one array."""
    lines = ((number, line) for number, line in enumerate(source.lines(file), 1) if line.strip())
    for number, line in lines:
        if line.lstrip().startswith("["):
            with contextlib.suppress(
                msgspec.DecodeError, RecursionError
            ):  # The first line then gets the blame.
                text, end, number = "".join(source.lines(file)), 0, 1
                for element in msgspec.json.decode(text, type=list[msgspec.Raw]):
                    start = text.index(part := bytes(element).decode(), end)
                    number, end = number + text.count("\n", end, start), start + len(part)
                    yield number, part
                    number += part.count("\n")
                return
        yield number, line
        break
    yield from lines


def _parsed_batches(source: Input) -> Iterator[_Lines]:
    """Parse all the files, and yield their objects in batches. Declared columns go through `from_json`."""
    declared = functools.cache(source.spec.declared)
    has_decimals = functools.cache(lambda name: _has_element_type(declared(name), pa.types.is_decimal))
    for file in source.files:
        lines, size, url = _Lines(file), 0, file.url
        for number, line in _objects_as_text(source, file):
            item, exact = _parse(line, number, url), None
            for name, value in item.items():
                if (field := declared(name)) is None:
                    continue
                if has_decimals(name):  # Its digits must not go through a float.
                    exact = exact or json.loads(line, parse_float=decimal.Decimal)
                    value = exact[name]
                item[name] = _as_declared(value, field, number, url)
            lines.numbers.append(number)
            lines.objects.append(item)
            size += len(line)
            if size > _BATCH_CHARACTERS:
                yield lines
                lines, size = _Lines(file), 0
        yield lines


def _parse(line: str, number: int, path: str) -> dict[str, Any]:
    """Parse one line as a JSON object. `number` and `path` are for the error message."""
    try:
        value = _DECODER.decode(line)
        if isinstance(value, dict):
            return value
        problem = "is not an object"
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON ({error.msg})"
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"line {number}: {error}.", path=path) from None
    raise SchemaError(
        f"line {number} {problem}. A file must have one whole object on each line, or be one array of "
        "objects.",
        path=path,
    )


def _dict_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from an object's pairs, and raise ValueError if a key is repeated."""
    result = dict(pairs)
    if len(result) < len(pairs):
        key = collections.Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"it has the key {key!r} twice")
    return result


def _parse_finite_float(text: str) -> float:
    """Parse a float, and raise ValueError if it overflows."""
    if math.isinf(value := float(text)):
        raise ValueError(f"{text:.40} is too large for a float")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_dict_with_unique_keys, parse_float=_parse_finite_float)


def _as_declared(value: Any, field: Field, number: int, path: str) -> Any:
    """Convert a JSON value for its declared field, or raise an error that names the line."""
    try:
        return from_json(value, field.type)
    except RecursionError:
        raise too_deep(field.name) from None
    except (ValueError, ArithmeticError):
        message = (
            f"line {number}: {field.name!r} is to be {format_type(field.type)}, but it is {value!r:.40}. "
            "In JSON, bytes are base64 text, and decimals are numbers."
        )
        raise SchemaError(message, path=path, column=field.name) from None


def _infer_types(source: Input, structs: frozenset[str] = frozenset()) -> dict[str, pa.DataType]:
    """Read all the files, and return a type for each key.

    Objects in the columns that `structs` names are never inferred as maps. If a nested column's types clash
    between batches, the pass is repeated with that column among `structs`.
    """
    spec = source.spec
    types: dict[str, pa.DataType] = {}
    clashing: set[str] = set()
    for lines in _parsed_batches(source):
        for name in dict.fromkeys(key for item in lines.objects for key in item):
            stated = spec.declared(name)
            if source.wanted and name not in source.wanted:
                types[name] = pa.null()
                continue
            if stated and _has_element_type(stated, is_temporal):
                types[name] = stated.type
                continue
            hint = None
            if stated:
                hint = stated.type
            elif name in (spec.dynamic or ()):
                hint = pa.map_(pa.string(), pa.null())
            try:
                cells = CellReader(maps=name not in structs).read(lines.cells(name), hint, nan_is_null=False)
            except RecursionError:
                raise too_deep(name) from None
            except Mismatch as mismatch:
                mismatch.advice = f"{mismatch.advice} --types can state one.".lstrip()
                raise lines.error(mismatch, name) from None
            check_depth(name, cells.type)
            before, found = types.get(name, pa.null()), everyday_type(cells.type)
            if (merged := common_type(before, found, cast=True)) is not None:
                types[name] = merged
            elif name not in structs and pa.types.is_nested(before) and pa.types.is_nested(found):
                clashing.add(name)  # What looked like a map so far may have values of another type later.
            else:
                raise SchemaError(
                    f"{name!r} is {format_type(before)} before line {lines.numbers[0]} and "
                    f"{format_type(found)} after. Give all its values one type.",
                    path=lines.file.url,
                    column=name,
                )
        if len(types) > source.options.max_columns:
            raise SchemaError(
                f"it has more than {source.options.max_columns:,} keys. Nest them under one, and name that "
                "in --dynamic, or raise --max-columns.",
                path=lines.file.url,
            )
    return _infer_types(source, structs | clashing) if clashing else types


def read(source: Input) -> pa.RecordBatchReader:
    """Stream JSON Lines files under the types that a first pass over all of them finds."""
    types = _infer_types(source)
    schema = pa.schema(types)
    warn_all(
        f"{name!r} is declared as binary, so its text is read as base64. If it is plain text, declare it as "
        "string with --types."
        for name, type_ in types.items()
        if type_ != pa.null() and _has_element_type(source.spec.declared(name), is_bytes)
    )

    def batches() -> Batches:
        for lines in _parsed_batches(source):
            columns = []
            for name, type_ in types.items():
                try:
                    cells = [None] * len(lines.objects) if type_ == pa.null() else lines.cells(name)
                    columns.append(cells_as(cells, type_, cast_or_parse))
                except Mismatch as mismatch:
                    raise lines.error(mismatch, name) from None
            yield lines.file, batch_of(columns, schema, len(lines.objects))

    return source.reader(schema, batches())
