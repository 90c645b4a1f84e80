"""The description that a file carries in its first record, so that a copy of it alone keeps its types."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import CorruptRecordError, SchemaError
from arrow_tfr_registry.record_types import is_example
from arrow_tfr_registry.schema import Schema
from arrow_tfr_storage.threads import ordered_map

from .._codec.inference import is_inferable
from .._codec.metadata import TableMetadata
from .._io.embedding import NO_HEADER, FileHeader, headers_in
from .._io.files import requests_at_once
from .._io.frames import FrameOptions, read_frames
from .._io.runs import FastPathError, first_record
from .manifest import Description
from .snapshot import DataFile


def header_for(
    schema: Schema | None,
    metadata: TableMetadata,
    *,
    is_exact: bool,
    embeds: bool = True,
    always: bool = False,
) -> FileHeader:
    """Return the header of files that have this schema.

    The schema is left out if inference would give it back, unless `always` is set.
    """
    notes = dataclasses.replace(metadata, categories={}, complete=[]).to_json()  # They come from the rows.
    if schema is None or not (embeds and is_example(schema.record_type)):
        return FileHeader(is_exact=is_exact)
    if is_inferable(schema) and not (notes or always):
        return FileHeader(is_exact=is_exact)
    document = {"schema": schema._to_dict(), "notes": notes}
    return FileHeader(json.dumps(document, separators=(",", ":")).encode(), is_exact)


@functools.lru_cache(maxsize=64)
def _parse(content: bytes) -> Description:
    """Parse the JSON of the schema that a file's first record carries. Raise ValueError if it is invalid."""
    document = json.loads(content) | {"registered": None, "partition_on": [], "other_keys": "inferred"}
    description = Description.from_json(document)
    if description.schema is None or not is_example(description.schema.record_type):
        raise ValueError("it describes no features")
    return description


def description_in(header: FileHeader, url: str) -> Description:
    """Return the description that a header holds. `url` names its file in errors."""
    try:
        return _parse(header.schema)
    except SchemaError as error:
        reason = error.args[0]
    except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError, pa.ArrowException) as error:
        reason = f"{error!r:.200}."
    raise SchemaError(
        f"the schema that is embedded in this file cannot be used: {reason} To infer the types instead, copy "
        "the records with write_records(read_records(...)).",
        path=url,
    )


def with_embedded_schemas(files: Sequence[DataFile], frame_options: FrameOptions) -> list[DataFile]:
    """Read the first record of each file that no manifest describes, and return the files with its header."""

    def described(file: DataFile) -> DataFile:
        if file.is_known or file.header or (file.sidecar and not file.checked):
            return file
        header = _header_of(file, frame_options)
        description = description_in(header, file.url) if header.schema else None
        return dataclasses.replace(file, header=header, description=description, checked=True)

    return list(ordered_map(described, files, requests_at_once(files)))


def _header_of(file: DataFile, frame_options: FrameOptions) -> FileHeader:
    """Return the header in a file's first record. Damage gives none, since the read itself reports that."""
    with contextlib.suppress(FastPathError, OSError):
        return next((header for _, header in headers_in(first_record(file, frame_options))), NO_HEADER)
    with contextlib.suppress(CorruptRecordError):
        for records in read_frames(file, frame_options, stop=1):
            for _, header in headers_in(records.verified(True)[0]):
                return header
    return NO_HEADER


def another_schema(where: Mapping[str, Any]) -> SchemaError:
    """Return the error for a record that embeds another schema than the one its file began with."""
    return SchemaError(
        "this record begins data with another schema, as when files are joined with `cat`. Read the original "
        "files, or pass a schema that fits them all.",
        **where,
    )
