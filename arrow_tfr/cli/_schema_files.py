"""A schema from what a command was given: a registry reference, a schema file, or data."""

import contextlib
import json
import os
from typing import Any

from arrow_tfr_registry.errors import MissingFileError, SchemaError
from arrow_tfr_registry.filesystem import locate
from arrow_tfr_registry.schema import Schema

from .._api.options import read_options
from .._api.reading import infer_schema
from .._api.writing import schema_of
from .._formats.dispatch import TFRECORD, open_input, source_format
from .._formats.inputs import Input
from .._scan.files import tfds_splits
from . import _flags as flags

_TFMD_SUFFIXES = (".pbtxt", ".pb", ".textproto", ".txtpb", ".tfmd")


def is_schema_file(name: str) -> bool:
    return name.lower().endswith((".json", *_TFMD_SUFFIXES))


def read_schema_file(url: str, storage_options: dict[str, Any]) -> Schema:
    """Schema JSON, also inside what `schema show --json` prints, or TFMD."""
    store, path = locate(url, storage_options)
    try:
        content = store.read(path)
        if url.lower().endswith(_TFMD_SUFFIXES):
            return Schema.from_tfmd(content)
        with contextlib.suppress(
            ValueError, TypeError, KeyError, RecursionError
        ):  # from_json says what is wrong.
            content = json.dumps(json.loads(content)["schema"]).encode()
        return Schema.from_json(content)
    except FileNotFoundError:
        raise MissingFileError("there is no such schema file.", path=url) from None
    except SchemaError as error:
        error.path = store.url(path)
        raise


def schema_option(reference: str | None, registry: str | None, storage: list[str] | None) -> dict[str, Any]:
    """The library's options for --schema."""
    if reference is None:
        return {}
    if is_schema_file(reference) or "/" in reference or os.sep in reference:
        return {"schema": read_schema_file(reference, flags.storage_options(storage))}
    return {"schema": reference, "registry": flags.registry_at(registry, storage)}


def schema_from(
    sources: list[str],
    finding: dict[str, Any],
    typing: dict[str, Any],
    writing: dict[str, Any],
    **text: Any,
) -> Schema:
    """`typing` applies to any data, and `writing` to data that is not TFRecord yet."""
    storage_options = finding["storage_options"]
    if len(sources) == 1 and is_schema_file(sources[0]):
        return read_schema_file(sources[0], storage_options)
    if finding["split"] is None and tfds_splits(sources, read_options(finding)):
        stored = Schema.from_tfds(sources[0], storage_options=storage_options)
        if len(stored) and not any(typing.values()):  # It needs no shard to be there.
            return stored
        finding = finding | {"split": "all"}
    format_ = TFRECORD if finding["split"] else source_format(sources, None, storage_options)
    if format_ == TFRECORD:
        return infer_schema(sources, **finding, **typing)
    source = Input(sources, format_, read_options({"storage_options": storage_options, **typing}), **text)
    return schema_of(open_input(source), **typing, **writing)
