"""Getting a schema for the `schema` commands, from a schema file or from data."""

import warnings
from collections.abc import Mapping

from arrow_tfr_errors import OptionError
from arrow_tfr_registry.schema import Schema

from .._api.reading import decode
from .._api.writing import encode, schema_of
from .._formats.dispatch import TFRECORD, open_input, source_format
from .._formats.inputs import Input
from .._options.declared import Layout, Locating, Typing
from .._options.resolve import read_options
from .._scan.plan import plan_scan
from .._stats.profiling import Profiler, profile_plan
from .._stats.strict import strict_schema
from .._tfds.folder import split_sizes
from . import _flags as flags
from ._objects import import_object
from ._schema_files import is_schema_file, read_schema_file


def schema_from(
    sources: list[str],
    options: flags.Options,
    encoding: str | None,
    date_format: str | None,
    strict: bool = False,
) -> Schema:
    """Return the schema in a schema file, or the stored or inferred schema of data in any format.

    With `strict`, the schema also gets the fixed sizes, required fields and rules that the data satisfies.
    """
    storage_options = options.get("storage_options")
    if len(sources) == 1 and sources[0].lower().endswith((".avsc", ".avro", ".proto")):
        raise OptionError(
            "Avro and protobuf schemas cannot be imported. Give schema JSON, TFMD, data or --object.",
            path=sources[0],
        )
    if len(sources) == 1 and is_schema_file(sources[0]):
        if strict:
            raise OptionError("--strict needs data, not a schema file.")
        return read_schema_file(sources[0], storage_options)
    reading = flags.only(options, Typing, Locating)
    if "split" not in options and split_sizes(sources, storage_options):
        stored = Schema.from_tfds(sources[0], storage_options=storage_options)
        is_unmodified = len(sources) == 1 and not (
            strict or flags.only(options, Typing).keys() - {"registry"}
        )
        if len(stored) and is_unmodified:  # The TFDS metadata is enough, even if the shards are missing.
            return stored
        reading["split"] = "all"
    format_ = TFRECORD if "split" in reading else source_format(sources, None, storage_options)
    if format_ == TFRECORD:
        plan = plan_scan(sources, read_options(reading), infer="all")
        return strict_schema(plan.schema, profile_plan(plan).document()) if strict else plan.schema
    source = Input(sources, format_, read_options(reading), encoding, date_format)
    schema = schema_of(open_input(source), **flags.only(options, Layout))
    if not strict:
        return schema
    # Encode and decode the data, so that the rules describe the values as they would be stored.
    with warnings.catch_warnings(action="ignore"):
        tables = (decode(encode(batch, schema=schema), schema=schema) for batch in open_input(source))
        batches = (batch for table in tables for batch in table.to_batches())
        return strict_schema(schema, Profiler(schema).run(batches).document())


def schema_of_object(name: str) -> Schema:
    """Return the schema of a Python class, of a parse spec, or of a (context, sequence) pair of specs."""
    found = import_object("--object", name)
    if isinstance(found, Schema):
        return found
    if isinstance(found, Mapping | tuple):
        return Schema.from_feature_spec(*(found if isinstance(found, tuple) else [found]))
    return Schema.from_class(found)
