"""Checking a function's keyword options once, and packing them into the dataclasses used internally."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from arrow_tfr_errors import MissingFileError, OptionError
from arrow_tfr_registry.record_types import MESSAGE
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.store import Registry
from arrow_tfr_storage.filesystem import locate
from arrow_tfr_storage.threads import available_cores

from .._codec.overrides import Overrides
from .._codec.planning import SchemaSpec
from .._io.frames import FrameOptions
from .._progress import Advance, ignore, one_at_a_time
from .._scan.options import ReadOptions
from .._write.options import INFER, WriteOptions
from .declared import OPTIONS

T = TypeVar("T")
_DEFAULTS = {name: option.checked(name, option.default) for name, option in OPTIONS.items()}


def checked(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated value of every declared option, with defaults for those that were not given."""
    given = {name: OPTIONS[name].checked(name, value) for name, value in keywords.items() if name in OPTIONS}
    values = _DEFAULTS | given
    values["threads"] = values["threads"] or available_cores()
    return values


def _dataclass_from(class_: type[T], values: Mapping[str, Any], **derived: Any) -> T:
    """Build a dataclass whose fields come from `derived`, or else from the options of the same names."""
    names = class_.__dataclass_fields__.keys() & values.keys()  # type: ignore[attr-defined]
    return class_(**{name: values[name] for name in names} | derived)


def _registry_at(place: Any, storage_options: Mapping[str, Any] | None) -> Registry:
    """Return the registry that the option `registry` names. None means the default one."""
    return (
        place
        if isinstance(place, Registry)
        else Registry(place, storage_options=storage_options if place else None)
    )


def _schema_of_message(values: Mapping[str, Any]) -> Schema:
    """Build the schema for the options `message` and `descriptors`."""
    from arrow_tfr_registry.messages import descriptor_in, fields_of_message  # protobuf is slow to import.

    descriptor, file = values["message"], values["descriptors"]
    if values["schema"] is not None or values["record_type"] not in (None, MESSAGE):
        raise OptionError("message= gives the schema and the record type, so leave those options out.")
    if isinstance(descriptor, str) != bool(file):
        raise OptionError(
            "a message's name and descriptors= go together. A class or a descriptor needs no file."
        )
    if file:
        store, path = locate(file, values["storage_options"])
        if (content := store.read_if_there(path)) is None:
            raise MissingFileError("there is no such descriptor set.", path=store.url(path))
        descriptor = descriptor_in(content, descriptor)
    return Schema(fields_of_message(descriptor), record_type=MESSAGE)


def _schema_spec(values: Mapping[str, Any]) -> SchemaSpec:
    """Gather the options that affect the schema.

    A registered name is looked up here, so that distributed tasks do not need the registry.
    """
    schema, registry, reference = values["schema"], values["registry"], None
    open_registry = functools.partial(_registry_at, registry, values["storage_options"])
    if isinstance(schema, str):
        entry = open_registry().get(schema)
        schema, reference = entry.schema, str(entry)
    if values["message"] is not None or values["descriptors"]:
        schema = _schema_of_message(values)
    overrides = Overrides(*(values[name] or {} for name in ("types", "shapes", "encodings")))

    return _dataclass_from(
        SchemaSpec,
        values,
        schema=schema,
        reference=reference,
        open_registry=open_registry,
        overrides=overrides,
        sequence=values["sequence"] or (),
    )


def read_options(keywords: Mapping[str, Any]) -> ReadOptions:
    """Validate keyword options and return them as ReadOptions."""
    values = checked(keywords)
    compression = None if values["compression"] == INFER else values["compression"]
    return _dataclass_from(
        ReadOptions,
        values,
        spec=_schema_spec(values),
        frame_options=FrameOptions(values["max_record_size"], values["on_corrupt"] == "skip", compression),
        path_column=values["include_path_column"],
        nulls_mismatches=values["on_mismatch"] == "null",
    )


def write_options(keywords: Mapping[str, Any]) -> WriteOptions:
    """Validate keyword options and return them as WriteOptions."""
    values = checked(keywords)
    return _dataclass_from(WriteOptions, values, spec=_schema_spec(values))


def progress_of(keywords: Mapping[str, Any]) -> Advance:
    """Return the function that is to be told of the rows that are done."""
    progress = OPTIONS["progress"].checked("progress", keywords.get("progress"))
    return one_at_a_time(progress) if progress else ignore
