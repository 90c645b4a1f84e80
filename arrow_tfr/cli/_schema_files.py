"""Recognizing and reading the schema files that commands are given."""

import contextlib
import json
import os
from typing import Any

from arrow_tfr_errors import MissingFileError, SchemaError
from arrow_tfr_registry.schema import Schema
from arrow_tfr_storage.filesystem import locate

_TFMD_SUFFIXES = (".pbtxt", ".pb", ".textproto", ".txtpb", ".tfmd")


def is_schema_file(name: str) -> bool:
    """Tell whether a name has the suffix of a JSON or TensorFlow Metadata (TFMD) schema."""
    return name.lower().endswith((".json", *_TFMD_SUFFIXES))


def read_schema_file(url: str, storage_options: dict[str, Any] | None) -> Schema:
    """Read a schema from schema JSON, from the output of `schema show --json`, or from a TFMD file."""
    store, path = locate(url, storage_options)
    try:
        if not (content := store.read(path)).strip():
            raise SchemaError("this file is empty.")
        if url.lower().endswith(_TFMD_SUFFIXES):
            return Schema.from_tfmd(content)
        # Unwrap the output of `schema show --json`. If this fails, from_json reports anything that is wrong.
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            content = json.dumps(json.loads(content)["schema"]).encode()
        return Schema.from_json(content)
    except FileNotFoundError:
        raise MissingFileError("there is no such schema file.", path=url) from None
    except SchemaError as error:
        error.path = store.url(path)
        raise


def names_a_file(reference: str) -> bool:
    """Tell whether the value of --schema is a path, and not a name in the registry."""
    return is_schema_file(reference) or "/" in reference or os.sep in reference
