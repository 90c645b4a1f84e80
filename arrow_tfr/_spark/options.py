"""Spark's options, which are all text, as the library's."""

import ast
import json
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from arrow_tfr_registry.errors import OptionError, choose, near_matches
from arrow_tfr_registry.layout import EXAMPLE, RAW, SEQUENCE_EXAMPLE
from arrow_tfr_registry.schema import Schema

from .._api import text

_NUMBERS = {"limit", "max_columns", "threads", "max_rows_per_file", "compression_level", "if_version"}
_SIZES = {"max_record_size", "max_bytes_per_file", "blocksize"}
_FLAGS = {"manifest", "keep_history", "include_path_column"}
_CODECS = {
    "gzip": "gzip",
    "default": "zlib",
    "deflate": "zlib",
    "zlib": "zlib",
    "none": "none",
    "uncompressed": "none",
}
_ALIASES = {
    "codec": "compression",
    "partitionby": "partition_on",
    "maxrecordsperfile": "max_rows_per_file",
    "filter": "filters",
}


def _literal(name: str, value: str) -> Any:
    """PySpark passes a list or a dict on as Python prints it."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(value)
        except (ValueError, SyntaxError):
            continue
    raise OptionError(f"{name}={value!r} is neither JSON nor a Python literal.")


def _value(name: str, value: str) -> Any:
    if name == "schema":
        return Schema.from_json(value) if value.startswith("{") else value
    if value.startswith(("[", "{")):
        return _literal(name, value)
    items = re.split(r"\s*[;,]\s*(?=[^=,;<>]+=)", value)  # A type or a shape has commas of its own.
    if name in ("types", "shapes", "encodings") or (name == "dynamic" and "=" in value):
        return text.overrides(
            *(items if name == own else None for own in ("types", "shapes", "dynamic", "encodings"))
        )[name]
    if name == "dynamic":
        return dict.fromkeys(text.names([value]) or ())
    if name == "storage_options":
        return text.storage_options(items)
    if name == "filters":
        return text.filters([value], r"\s*;\s*|\s+and\s+")
    if name in ("columns", "sequence", "partition_on"):
        return text.names([value]) if value else []
    if name == "record_type":
        chosen = choose("recordType", value, (EXAMPLE, SEQUENCE_EXAMPLE, "ByteArray", RAW))
        return RAW if chosen == "ByteArray" else chosen
    if name == "compression":
        return _CODECS.get(value.rpartition(".")[2].lower().removesuffix("codec"), value)
    if name in _FLAGS:
        return {"true": True, "false": False}.get(value.lower(), value)
    return int(value) if name in _NUMBERS | _SIZES and value.isdecimal() else value


def parsed(
    options: Mapping[str, str], known: Collection[str], folder: str
) -> tuple[list[str], dict[str, Any]]:
    """The paths, taken from `folder` where they are relative, and the other options."""
    by_spelling = {name.replace("_", ""): name for name in known}
    by_spelling |= {alias: name for alias, name in _ALIASES.items() if name in known}
    paths: list[str] = []
    given: dict[str, Any] = {}
    for key, value in options.items():
        if key in ("path", "paths"):
            paths += [value] if key == "path" else json.loads(value)
        elif name := by_spelling.get(key.lower().replace("_", "")):
            given[name] = _value(name, value.strip())
        else:
            raise OptionError(f"there is no option {key!r} here. {near_matches(key, known)}")
    if not paths:
        raise OptionError("there is no path. Give one to load() or save().")

    def absolute(path: str) -> str:
        path = re.sub(r"^file:(//)?", "", re.sub(r"^s3[an]://", "s3://", path))
        return path if "://" in path else os.path.join(folder, os.path.expanduser(path))

    return list(map(absolute, paths)), given | (
        {"registry": absolute(given["registry"])} if "registry" in given else {}
    )
