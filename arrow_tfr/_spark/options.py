"""Parsing Spark's options, which are all text, into the library's."""

import ast
import json
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

import fsspec

from arrow_tfr_errors import OptionError, choose, near_matches
from arrow_tfr_registry.record_types import EXAMPLE, RAW, RECORD_TYPES, SEQUENCE_EXAMPLE
from arrow_tfr_registry.schema import Schema

from .._options import text
from .._options.declared import OPTIONS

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


def _parse_literal(name: str, value: str) -> Any:
    """Parse JSON or a Python literal. PySpark passes a list or a dict on as Python prints it."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(value)
        except (ValueError, SyntaxError):
            continue
    raise OptionError(f"{name}={value!r} is neither JSON nor a Python literal.")


def _parse_value(name: str, value: str) -> Any:
    """Parse an option's text as the command line does, and also accept Spark's usual spellings."""
    if name == "schema":
        return Schema.from_json(value) if value.startswith("{") else value
    if value.startswith(("[", "{")):
        return _parse_literal(name, value)
    if name == "filters":
        return text.filters([value], r"\s*;\s*|\s+and\s+")
    if name == "record_type":
        chosen = choose(
            "recordType", value, list(dict.fromkeys([EXAMPLE, SEQUENCE_EXAMPLE, "ByteArray", *RECORD_TYPES]))
        )
        return RAW if chosen == "ByteArray" else chosen
    if name == "compression":
        return _CODECS.get(value.rpartition(".")[2].lower().removesuffix("codec"), value)
    if name not in OPTIONS or (syntax := OPTIONS[name].syntax) is None:
        return value
    return syntax.parse(name, re.split(syntax.separator, value) if syntax.separator else [value])


def parsed(
    options: Mapping[str, str], known: Collection[str], folder: str
) -> tuple[list[str], dict[str, Any]]:
    """Return the paths in Spark's options, and the other options parsed and under the library's names.

    Relative paths are resolved against `folder`. An option that is not in `known` raises OptionError.
    """
    by_spelling = {name.replace("_", ""): name for name in known}
    by_spelling |= {alias: name for alias, name in _ALIASES.items() if name in known}
    paths: list[str] = []
    given: dict[str, Any] = {}
    for key, value in options.items():
        if key in ("path", "paths"):
            paths += [value] if key == "path" else json.loads(value)
        elif name := by_spelling.get(key.lower().replace("_", "")):
            given[name] = _parse_value(name, value.strip())
        else:
            raise OptionError(f"there is no option {key!r} here. {near_matches(key, known)}")
    if not paths:
        raise OptionError("there is no path. Give one to load() or save().")

    def absolute(path: str) -> str:
        """Convert a path, which may be in Hadoop's spelling, to an absolute path or an fsspec URL."""
        path = re.sub(r"^file:(//)?", "", re.sub(r"^s3[an]://", "s3://", path))
        if scheme := re.match(r"([A-Za-z][\w+.-]+):/(?!/)", path):  # Hadoop's form of a URL with no host
            if scheme[1] not in fsspec.available_protocols():
                raise OptionError(
                    f"fsspec has no filesystem for {scheme[1]}:, so {path!r} cannot be reached."
                )
            path = path.replace(":/", ":///", 1)
        return path if "://" in path else os.path.join(folder, os.path.expanduser(path))

    paths = list(map(absolute, paths))
    given |= {name: absolute(given[name]) for name in given.keys() & {"registry", "descriptors", "index_dir"}}
    return paths, given
