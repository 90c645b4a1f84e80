"""Writing where there is data: what a write takes from it, and what the dataset is afterwards."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, SchemaError
from arrow_tfr_registry.layout import RAW
from arrow_tfr_registry.nesting import plain_type
from arrow_tfr_registry.parallel import ordered_map
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.union import union

from .._codec.metadata import merge_metadata, with_room_for
from .._codec.overrides import Overrides
from .._codec.planning import SchemaSpec
from .._dataset.log import Log, State
from .._dataset.manifest import Description
from .._dataset.names import partition_values
from .._dataset.snapshot import DataFile, Snapshot
from .._io.entry import Entry
from .._io.files import requests_at_once
from .._io.frames import ReadRules
from .._io.survey import survey
from .._scan.options import ReadOptions
from .._scan.plan import plan_scan
from .options import INFER, OVERWRITE_PARTITIONS, WriteOptions


def adopt(files: Sequence[DataFile], names: Sequence[str]) -> list[Entry]:
    """Entries for files that no commit lists yet, from a full pass over each."""
    threads = min(requests_at_once(files), 8)
    return list(ordered_map(lambda pair: survey(*pair, ReadRules(2**63))[0], zip(files, names), threads))


def inherit(
    state: State | None,
    files: Sequence[DataFile],
    adopted: Sequence[Entry],
    options: WriteOptions,
    *,
    is_table: bool,
) -> tuple[Description, WriteOptions]:
    """An append follows the data: its partitions, its compression and, unless given one, its schema."""
    stored = (
        state.description if state else Description(partition_on=tuple(partition_values(adopted[0].path)))
    )
    spec = options.spec
    if not (files or stored.schema):  # No rows and no columns have shown what it will hold.
        stored = Description(partition_on=stored.partition_on)
    if stored.schema is None and files and spec.record_type != RAW and (is_table or not state):
        try:
            stored = _inferred(stored, files, options)
        except SchemaError:
            if is_table:
                raise
    if stored.schema is not None:
        if spec.schema is None and spec.record_type == RAW:
            raise SchemaError("this dataset has a schema, so raw records cannot be added to it.")
        if spec.schema is None:
            spec = dataclasses.replace(spec, schema=stored.schema, reference=stored.reference, inherited=True)
        elif (
            spec.record_type == RAW and not is_table
        ):  # They will be read under it, so they are held against it.
            spec = dataclasses.replace(spec, record_type=None)
    options = dataclasses.replace(
        options, spec=spec, partition_on=options.partition_on or stored.partition_on
    )
    combine(stored, Description(partition_on=options.partitions))
    if options.mode == OVERWRITE_PARTITIONS and not options.partitions:
        raise OptionError('this dataset has no partitions to overwrite. Use mode="overwrite" or "append".')
    if options.compression == INFER and (entries := adopted or list(state.entries.values() if state else ())):
        options = dataclasses.replace(options, compression=entries[-1].compression)
    return stored, options


def _inferred(stored: Description, files: Sequence[DataFile], options: WriteOptions) -> Description:
    logs = functools.cache(Log)
    files = [  # Those that were written alone, or as shards, have manifests of their own.
        file
        if file.entry
        else dataclasses.replace(
            file, sidecar=logs(file.store, file.path.rpartition("/")[0]).sidecar_of(file.path)
        )
        for file in files
    ]
    stated = {
        field.name: field.type for field in filter(None, map(options.spec.declared, stored.partition_on))
    }
    read = ReadOptions(SchemaSpec(overrides=Overrides(stated)), threads=options.threads)
    plan = plan_scan(Snapshot(files), read, infer="all", keep_index=True)
    return dataclasses.replace(stored, schema=plan.schema, metadata=plan.conversion.metadata)


def combine(stored: Description, added: Description) -> Description:
    """Of a dataset after an append."""
    if stored.partition_on != added.partition_on:
        raise OptionError(
            f"the dataset has partition_on={list(stored.partition_on)}, and an append must too."
        )
    if stored.schema is None:
        return stored
    if added.schema is None:  # Nothing is known of the new records, and the old ones keep their types.
        return dataclasses.replace(stored, metadata=dataclasses.replace(stored.metadata, complete=[]))
    schema = union([stored.schema, added.schema])
    metadata = merge_metadata([stored.metadata, added.metadata], schema)
    reference = next(
        (part.reference for part in (added, stored) if part.schema == schema and part.reference), None
    )
    return Description(with_room_for(schema, metadata), reference, metadata, added.partition_on)


def dropped_by_overwrite(state: State | None, new: Description, options: WriteOptions) -> list[str]:
    """A warning of what the dataset had, and the overwrite has neither kept nor spoken of."""
    old = state.description if state else Description()
    dropped = []
    if old.partition_on and options.partition_on is None:
        dropped.append(f"its partitioning (pass partition_on={list(old.partition_on)}, or [] for none)")
    if old.reference and options.spec.schema is None:
        dropped.append(f"its registered schema (pass schema={old.reference!r}, or another)")
    return [f"this overwrite drops {' and '.join(dropped)}."] if dropped else []


def in_partitions(paths: Sequence[str], entries: Sequence[Entry], schema: Schema | None) -> list[str]:
    """Those of `paths` that lie in a partition of `entries`, however their folders spell its values."""

    @functools.cache
    def value(name: str, text: str | None) -> Any:
        with contextlib.suppress(pa.ArrowException):
            if schema is not None and name in schema:
                return pa.scalar(text, pa.string()).cast(plain_type(schema[name].type))
        return text

    def partition(path: str) -> tuple[Any, ...]:
        return tuple((name, value(name, text)) for name, text in partition_values(path).items())

    written = {partition(entry.path) for entry in entries}
    return [path for path in paths if partition(path) in written]
