"""JSON Lines. One pass finds a type for each key, and a second converts: text is never taken for a date."""

import base64
import decimal
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import SchemaError, listing
from arrow_tfr_registry.nesting import axes_of, is_bytes, is_moment, is_text, plain_type
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type
from arrow_tfr_registry.union import common_type

from ..._warnings import warn_all
from ...convert.cells import CellReader, everyday_type
from ...convert.levels import Misfit
from ...convert.tables import batch_of
from ...convert.typed_cells import cells_as
from .._output import jsonable, rows_of
from .inputs import Input

_BATCH_CHARACTERS = 2 << 20
_Lines = tuple[str, list[int], list[dict[str, Any]]]  # a file, line numbers, and their objects


def _objects(source: Input) -> Iterator[_Lines]:
    declared = functools.cache(source.wishes.declared)
    for file in source.files():
        numbers, objects, size = [], [], 0
        with source.open_text(file) as text:
            for number, line in enumerate(text, 1):
                if line.strip():
                    numbers.append(number)
                    objects.append(_as_declared(_parse(line, number, file.url), declared, number, file.url))
                    size += len(line)
                if size > _BATCH_CHARACTERS:
                    yield file.url, numbers, objects
                    numbers, objects, size = [], [], 0
        yield file.url, numbers, objects


def _parse(line: str, number: int, path: str) -> dict[str, Any]:
    try:
        value = json.loads(line, object_pairs_hook=_unique)
        if isinstance(value, dict):
            return value
        problem = "is not an object"
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON ({error.msg})"
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"line {number}: {error}.", path=path) from None
    raise SchemaError(
        f"line {number} {problem}. JSON Lines has one whole object on each line, with no [ ] or commas "
        "around them.",
        path=path,
    )


def _as_declared(
    item: dict[str, Any], declared: Callable[[str], Any], number: int, path: str
) -> dict[str, Any]:
    for name, value in item.items():
        if (field := declared(name)) is not None:
            try:
                item[name] = _from_json(value, field.type)
            except (ValueError, ArithmeticError):
                message = (
                    f"line {number}: {name!r} is to be {format_type(field.type)}, which JSON holds as "
                    f"base64 text or as a number, but it is {value!r:.40}."
                )
                raise SchemaError(message, path=path, column=name) from None
    return item


def _from_json(value: Any, type_: pa.DataType) -> Any:
    """What JSON has no type for: bytes, decimals, NaN, and numbers that are meant as text."""
    inner = plain_type(axes_of(type_)[1])
    if isinstance(value, list):
        return [_from_json(item, inner) for item in value]
    if isinstance(value, dict) and pa.types.is_nested(inner):
        children = (
            {child.name: child.type for child in inner}
            if pa.types.is_struct(inner)
            else dict.fromkeys(value, inner.item_type)
        )
        return {key: _from_json(item, children.get(key, pa.null())) for key, item in value.items()}
    if type(value) in (int, float, str) and pa.types.is_decimal(inner):
        return decimal.Decimal(str(value))
    if isinstance(value, str) and is_bytes(inner):
        return base64.b64decode(value, validate=True)
    if value in ("NaN", "Infinity", "-Infinity") and pa.types.is_floating(inner):
        return float(value)
    return str(value) if type(value) is int and is_text(inner) else value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("it has a key twice")
    return result


def _misfit(misfit: Misfit, name: str, lines: _Lines) -> SchemaError:
    return SchemaError(
        f"line {lines[1][misfit.index]}: {misfit.sentence(name, 'its column')}", path=lines[0], column=name
    )


def read(source: Input, format_: str) -> pa.RecordBatchReader:
    wishes, wanted = source.wishes, source.options.columns
    types: dict[str, pa.DataType] = {}
    for lines in _objects(source):
        for name in dict.fromkeys(key for item in lines[2] for key in item):
            if wanted and not source.options.filters and name not in wanted:
                types[name] = pa.null()
                continue
            stated = wishes.declared(name)
            hint = (
                stated.type
                if stated
                else pa.map_(pa.string(), pa.null())
                if name in (wishes.dynamic or ())
                else None
            )
            try:
                found = everyday_type(
                    CellReader().read([item.get(name) for item in lines[2]], hint, nan_is_null=False).type
                )
            except Misfit as misfit:
                raise _misfit(misfit, name, lines) from None
            merged = common_type(types.get(name, pa.null()), found, cast=True)
            if merged is None:
                message = (
                    f"{name!r} is {format_type(types[name])} before line {lines[1][0]} and "
                    f"{format_type(found)} after."
                )
                raise SchemaError(f"{message} Give all its values one type.", path=lines[0], column=name)
            types[name] = merged
        if len(types) > source.options.max_columns:
            raise SchemaError(
                f"it has more than {source.options.max_columns:,} keys. Nest them under one, and name that "
                "in --dynamic.",
                path=lines[0],
            )
    spelled = {
        name: plain_type(stated.type)
        for name in types
        if is_text(types[name]) and (stated := wishes.declared(name))
    }
    spelled = {name: type_ for name, type_ in spelled.items() if is_moment(type_)}
    schema = pa.schema(types | spelled)

    def batches() -> Iterator[pa.RecordBatch]:
        for lines in _objects(source):
            columns = []
            for name, type_ in types.items():
                try:
                    cells = [None if type_ == pa.null() else item.get(name) for item in lines[2]]
                    columns.append(cells_as(cells, type_).cast(spelled.get(name, type_)))
                except Misfit as misfit:
                    raise _misfit(misfit, name, lines) from None
            yield batch_of(columns, schema, len(lines[2]))

    return pa.RecordBatchReader.from_batches(schema, batches())


def write(schema: pa.Schema, batches: Iterable[pa.RecordBatch], stream: Any, format_: str) -> None:
    leaves = Schema.from_arrow(schema)._leaves
    if binary := list(dict.fromkeys(leaf.column for leaf in leaves if is_bytes(leaf.value_type))):
        warn_all(
            [
                f"JSON has no bytes, so {listing(binary)} is written as base64 text. Parquet would keep the "
                "bytes."
            ]
        )
    for batch in batches:
        stream.write(
            "".join(f"{json.dumps(jsonable(row), ensure_ascii=False)}\n" for row in rows_of(batch)).encode()
        )
