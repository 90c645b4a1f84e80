"""Reading JSON Lines. One pass finds a type for each key, and a second converts.

A string is parsed as a date, or as any other type, only if its column is declared to have that type.
Arrow's parser takes each batch of lines that has only the plain types which are expected of it. Python's
takes the others, and so settles new types and reports every error.
"""

import collections
import contextlib
import dataclasses
import decimal
import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import check_depth, element_types, is_bytes, is_temporal, plain_type, too_deep
from arrow_tfr_registry.type_text import format_type
from arrow_tfr_registry.union import common_type

from .._codec.levels import Mismatch
from .._codec.tables import batch_of
from .._dataset.snapshot import DataFile
from .._objects.cells import CellReader, everyday_type
from .._objects.typed_cells import cells_as, has_message_map
from .._warnings import warn_all
from .inputs import Batches, Input
from .jsonl_values import cast_or_parse, from_json

_BATCH_CHARACTERS = 2 << 20
_GUESSED_LINES = 100


@dataclasses.dataclass
class _Lines:
    """A batch of one file's objects, as text, with their line numbers."""

    source: Input
    file: DataFile
    numbers: list[int] = dataclasses.field(default_factory=list)
    texts: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def objects(self) -> list[dict[str, Any]]:
        """The parsed objects. Declared columns go through `from_json`."""
        declared, url, objects = functools.cache(self.source.spec.declared), self.file.url, []
        has_decimals = functools.cache(lambda name: _has_element_type(declared(name), pa.types.is_decimal))
        for number, line in zip(self.numbers, self.texts):
            item, exact = _parse(line, number, url), None
            for name, value in item.items():
                if (field := declared(name)) is None:
                    continue
                if has_decimals(name):  # Its digits must not go through a float.
                    exact = exact or json.loads(line, parse_float=decimal.Decimal)
                    value = exact[name]
                item[name] = _as_declared(value, field, number, url)
            objects.append(item)
        return objects

    def cells(self, name: str) -> list[Any]:
        """Return each line's value for a key, or None where it has none."""
        return [item.get(name) for item in self.objects]

    def first(self, count: int) -> "_Lines":
        """Return only the first `count` lines."""
        return dataclasses.replace(self, numbers=self.numbers[:count], texts=self.texts[:count])

    def parsed_by_arrow(self, types: Mapping[str, pa.DataType]) -> pa.RecordBatch | None:
        """Return the lines as columns of exactly these types, or None if Python must parse them."""
        is_plain = all(
            _pyarrow_parses(type_) and not self.source.spec.declared(name) for name, type_ in types.items()
        )
        if not (types and is_plain and self.texts and all(text[0] == "{" for text in self.texts)):
            return None
        data = "".join(self.texts).encode(errors="surrogatepass")
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except (pa.ArrowException, OverflowError):
            return None
        if len(table) != len(self.texts) or not all(map(_has_ordinary_floats, table.columns)):
            return None
        return table.combine_chunks().to_batches()[0]

    def error(self, mismatch: Mismatch, name: str) -> SchemaError:
        """Return the error for a value that does not fit column `name`, with its line number."""
        sentence = mismatch.sentence(name, "its column")
        return SchemaError(
            f"line {self.numbers[mismatch.index]}: {sentence}", path=self.file.url, column=name
        )


def _pyarrow_parses(type_: pa.DataType) -> bool:
    """Tell whether pyarrow's JSON reader gives the same values of this type as Python's does."""
    element = type_.value_type if pa.types.is_list(type_) else type_
    return type_ == pa.null() or element in (pa.bool_(), pa.int64(), pa.float64(), pa.string())


def _has_ordinary_floats(column: pa.ChunkedArray) -> bool:
    """Tell whether a column has no NaN, no infinity and no float that may be a rounded integer."""
    values = pc.list_flatten(column) if pa.types.is_list(column.type) else column
    return values.type != pa.float64() or pc.all(pc.less(pc.abs(values), 2.0**53), min_count=0).as_py()


def _has_element_type(field: pa.Field | None, test: Callable[[pa.DataType], bool]) -> bool:
    """Tell whether a field has any element type, other than UUID, that passes `test`."""
    return field is not None and any(
        type_ != pa.uuid() and test(plain_type(type_)) for type_ in element_types(field.type)
    )


def _objects_as_text(source: Input, file: DataFile) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each line of a file, or of each element if it is one array."""
    lines = ((number, line) for number, line in enumerate(source.texts(file), 1) if line.strip())
    for number, line in lines:
        if line.lstrip().startswith("["):
            # If the file is no array, the first line gets the blame.
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                text, end, number = "".join(source.texts(file)), 0, 1
                for element in msgspec.json.decode(text, type=list[msgspec.Raw]):
                    start = text.index(part := bytes(element).decode(), end)
                    number, end = number + text.count("\n", end, start), start + len(part)
                    yield number, part
                    number += part.count("\n")
                return
        yield number, line
        break
    yield from lines


def _batches(source: Input) -> Iterator[_Lines]:
    """Yield the lines of the source's files, in groups of a bounded size."""
    for file in source.files:
        lines, size = _Lines(source, file), 0
        for number, line in _objects_as_text(source, file):
            lines.numbers.append(number)
            lines.texts.append(line)
            size += len(line)
            if size > _BATCH_CHARACTERS:
                yield lines
                lines, size = _Lines(source, file), 0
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


class _Inference:
    """The type of each key in the batches so far.

    Objects in the columns that `structs` names are never inferred as maps. `clashing` gathers the nested
    columns whose types differ between batches, which may agree as structs.
    """

    def __init__(self, source: Input, structs: frozenset[str]) -> None:
        self._source, self._structs = source, structs
        self.types: dict[str, pa.DataType] = {}
        self.clashing: set[str] = set()

    def _type_of(self, lines: _Lines, name: str) -> pa.DataType:
        """Infer the type of one key from these lines, taking the user's options into account."""
        spec, wanted = self._source.spec, self._source.wanted
        stated = spec.declared(name)
        if wanted and name not in wanted:
            return pa.null()
        if stated and (_has_element_type(stated, is_temporal) or has_message_map(stated.type)):
            return stated.type
        is_map = name in (spec.dynamic or ())
        hint = stated.type if stated else pa.map_(pa.string(), pa.null()) if is_map else None
        try:
            cells = CellReader(maps=name not in self._structs).read(
                lines.cells(name), hint, nan_is_null=False
            )
        except RecursionError:
            raise too_deep(name) from None
        except Mismatch as mismatch:
            mismatch.advice = f"{mismatch.advice} --types can state one.".lstrip()
            raise lines.error(mismatch, name) from None
        check_depth(name, cells.type)
        return everyday_type(cells.type)

    def add(self, lines: _Lines) -> None:
        """Widen the types that were inferred so far, so that they also fit these lines."""
        for name in dict.fromkeys(key for item in lines.objects for key in item):
            found = self._type_of(lines, name)
            before = self.types.setdefault(name, found)
            if (merged := found if before == found else common_type(before, found, cast=True)) is not None:
                self.types[name] = merged
            elif name not in self._structs and pa.types.is_nested(before) and pa.types.is_nested(found):
                self.clashing.add(name)
            else:
                raise SchemaError(
                    f"{name!r} is {format_type(before)} before line {lines.numbers[0]} and "
                    f"{format_type(found)} after. Give all its values one type.",
                    path=lines.file.url,
                    column=name,
                )
        if len(self.types) > (limit := self._source.options.max_columns):
            raise SchemaError(
                f"it has more than {limit:,} keys. Nest them under one, and name that in --dynamic, or raise "
                "--max-columns.",
                path=lines.file.url,
            )


def _infer_types(source: Input, structs: frozenset[str] = frozenset()) -> dict[str, pa.DataType]:
    """Read all the files, and return a type for each key."""
    inference = _Inference(source, structs)
    for lines in _batches(source):
        guess = inference
        if not inference.types:
            guess = _Inference(source, structs)
            with contextlib.suppress(SchemaError):  # The whole batch will then raise it.
                guess.add(lines.first(_GUESSED_LINES))
        if len(guess.types) <= source.options.max_columns and lines.parsed_by_arrow(guess.types):
            inference = guess
        else:
            inference.add(lines)
    return _infer_types(source, structs | inference.clashing) if inference.clashing else inference.types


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
        for lines in _batches(source):
            if batch := lines.parsed_by_arrow(types):
                yield lines.file, batch
                continue
            columns = []
            for name, type_ in types.items():
                try:
                    cells = [None] * len(lines.objects) if type_ == pa.null() else lines.cells(name)
                    columns.append(cells_as(cells, type_, cast_or_parse))
                except Mismatch as mismatch:
                    raise lines.error(mismatch, name) from None
            yield lines.file, batch_of(columns, schema, len(lines.objects))

    return source.reader(schema, batches())
