"""The declared shape of a manifest: a test for each key. A name that ends in "?" may be absent."""

import datetime
import re
from collections.abc import Callable, Mapping
from typing import Any

from .._io.compression import COMPRESSIONS
from .names import FOLDER

Test = Callable[[Any], object]


def check(document: Any, shape: Mapping[str, Test]) -> bool:
    """Raises ValueError. Keys that the shape lacks are a later release's, and are let be."""
    if not isinstance(document, dict):
        raise ValueError(f"{document!r:.40} is not an object")
    for key, test in shape.items():
        name = key.rstrip("?")
        if name not in document:
            if name == key:
                raise ValueError(f"{name} is missing")
        elif not test(document[name]):
            raise ValueError(f"{name} cannot be {document[name]!r:.60}")
    return True


def _count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _text(value: Any) -> bool:
    return type(value) is str


def _word(value: Any) -> bool:
    return _text(value) and bool(re.fullmatch(r"[\w.-]{1,200}", value))


def _label(value: Any) -> bool:
    return all(map(_label, value)) if type(value) is list else type(value) is not dict


def _path(value: Any) -> bool:
    """An overwrite deletes these."""
    if _text(value) and ("\0" in value or not {"", ".", "..", FOLDER}.isdisjoint(value.split("/"))):
        raise ValueError(f"{value!r:.60} lies outside the folder's data")
    return _text(value)


def _list_of(test: Test, length: int | None = None) -> Test:
    return lambda value: type(value) is list and length in (None, len(value)) and all(map(test, value))


def _values_are(test: Test) -> Test:
    return lambda value: type(value) is dict and all(map(test, value.values()))


def _null_or(test: Test) -> Test:
    return lambda value: value is None or test(value)


MANIFEST: dict[str, Test] = {
    "write_id": _null_or(_word),
    "files": lambda value: type(value) is list,
    "requires?": _list_of(_text),
    "time?": lambda value: datetime.datetime.fromisoformat(value).tzinfo,
    "operation?": _word,
    "origin?": _count,
    "totals?": _list_of(_count, 2),
    **dict.fromkeys(("keep_history?", "erased?"), lambda value: type(value) is bool),
    "removed?": _list_of(_path),
}
_NOTES: dict[str, Test] = {
    "index?": _list_of(_text),
    "labels?": _values_are(_label),
    "backends?": _values_are(lambda backend: backend in ("numpy_nullable", "pyarrow")),
    "categories?": _values_are(lambda values: type(values) is list),
    "complete?": _list_of(_text),
}
DESCRIPTION: dict[str, Test] = {
    "registered": _null_or(lambda value: check(value, {"name": _word, "version": _count})),
    "schema": _null_or(lambda value: type(value) is dict),
    "notes": lambda value: check(value, _NOTES),
    "partition_on": _list_of(_text),
}
ENTRY: dict[str, Test] = {
    "path": _path,
    **dict.fromkeys(("rows", "bytes", "crc32c", "edges_crc32c", "place?", "inflated?"), _count),
    "compression": lambda value: value is None or value in COMPRESSIONS,
    "offsets?": _list_of(_list_of(_count, 2)),
    "blocks?": _list_of(_count),
    "stamp?": _text,
}
