"""A schema from what a command was given: a registry reference, a schema file, or data."""

import contextlib
import json
import os
import warnings
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import MissingFileError, OptionError, SchemaError
from arrow_tfr_registry.filesystem import locate
from arrow_tfr_registry.schema import Schema

from .._api.options import read_options
from .._api.reading import decode, infer_schema
from .._api.writing import encode, schema_of
from .._formats.dispatch import TFRECORD, open_input, source_format
from .._formats.inputs import Input
from .._scan.files import tfds_splits
from .._scan.plan import plan_scan
from .._stats.profiling import Profiler, profile_plan
from .._stats.strict import strict_schema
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
    strict: bool = False,
    **text: Any,
) -> Schema:
    """`typing` applies to any data, and `writing` to data that is not TFRecord yet."""
    storage_options = finding["storage_options"]
    if len(sources) == 1 and is_schema_file(sources[0]):
        if strict:
            raise OptionError("--strict needs data, not a schema file.")
        return read_schema_file(sources[0], storage_options)
    if finding["split"] is None and tfds_splits(sources, read_options(finding)):
        stored = Schema.from_tfds(sources[0], storage_options=storage_options)
        if len(stored) and not (strict or any(typing.values())):  # It needs no shard to be there.
            return stored
        finding = finding | {"split": "all"}
    format_ = TFRECORD if finding["split"] else source_format(sources, None, storage_options)
    if format_ == TFRECORD and strict:
        plan = plan_scan(sources, read_options(finding | typing), infer="all")
        return strict_schema(plan.schema, profile_plan(plan).document())
    if format_ == TFRECORD:
        return infer_schema(sources, **finding, **typing)
    source = Input(sources, format_, read_options({"storage_options": storage_options, **typing}), **text)
    schema = schema_of(open_input(source), **typing, **writing)
    if not strict:
        return schema
    with warnings.catch_warnings(action="ignore"):  # The rules are on the values as they would be stored.
        tables = (
            decode(encode(batch, schema=schema), schema=schema)
            for batch in pa.RecordBatchReader.from_stream(open_input(source))
        )
        batches = (batch for table in tables for batch in table.to_batches())
        return strict_schema(schema, Profiler(schema).run(batches).document())
