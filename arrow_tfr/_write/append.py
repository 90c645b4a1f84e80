"""Writing to a folder that has data: what an append inherits, and what an overwrite drops."""

import dataclasses
import functools
import posixpath
from collections.abc import Sequence

from arrow_tfr_errors import OptionError, SchemaError, listing
from arrow_tfr_registry.record_types import has_features
from arrow_tfr_storage.threads import ordered_map

from .._codec.overrides import Overrides
from .._codec.planning import SchemaSpec
from .._dataset.log import Log, State
from .._dataset.manifest import Description
from .._dataset.names import partition_values
from .._dataset.operations import check_same_name, combine, is_later_version
from .._dataset.snapshot import DataFile, Snapshot
from .._io.embedding import FileHeader, headers_in
from .._io.entry import FileEntry
from .._io.files import requests_at_once
from .._io.frames import FrameOptions
from .._io.survey import survey
from .._scan.options import ReadOptions
from .._scan.partitions import records_match_folders
from .._scan.plan import plan_scan
from .options import INFER, OVERWRITE_PARTITIONS, WriteOptions


def adopt(files: Sequence[DataFile], names: Sequence[str]) -> list[FileEntry]:
    """Scan files that no commit lists yet, and return their manifest entries under these names."""

    def entry_of(pair: tuple[DataFile, str]) -> FileEntry:
        headers: list[FileHeader] = []  # Files that were joined with `cat` have several.
        entry, _ = survey(*pair, FrameOptions(), lambda run: headers.extend(h for _, h in headers_in(run)))
        is_exact = bool(headers) and all(header.is_exact for header in headers)
        return entry.replace(matches_folders=records_match_folders(pair[0]), exact=is_exact)

    return list(ordered_map(entry_of, zip(files, names), min(requests_at_once(files), 8)))


def inherit(
    state: State | None,
    files: Sequence[DataFile],
    adopted: Sequence[FileEntry],
    options: WriteOptions,
    *,
    is_table: bool,
) -> tuple[Description, WriteOptions]:
    """Return the description of the existing data, and the options of a write that adds to it.

    The write takes the data's partitioning, compression and schema, unless it was given its own. A folder
    with no commit has no `state`, and `adopted` then has the entries of its files.
    """
    stored = (
        state.description if state else Description(partition_on=tuple(partition_values(adopted[0].path)))
    )
    spec = options.spec
    if not (files or stored.schema):  # With no files and no columns, the dataset can still take any schema.
        stored = Description(partition_on=stored.partition_on)
    if stored.schema is None and files and has_features(spec.record_type) and (is_table or not state):
        try:
            stored = _with_inferred_schema(stored, files, options)
        except SchemaError:
            if is_table:
                raise
    if stored.schema is not None:
        if spec.schema is None and not has_features(spec.record_type):
            raise SchemaError(
                f"this dataset has a schema, so {spec.record_type} records cannot be added to it."
            )
        if spec.schema is None:
            spec = dataclasses.replace(spec, schema=stored.schema, reference=stored.reference, inherited=True)
        if not is_later_version(spec.reference, stored.reference) and (
            stored.schema._with_rules or stored.reference
        ):
            spec = dataclasses.replace(spec, rules_from=stored.schema)
        if not (has_features(spec.record_type) or is_table):
            # The records will be read under the dataset's schema, so they must be checked against a schema.
            spec = dataclasses.replace(spec, record_type=None)
    options = dataclasses.replace(
        options, spec=spec, partition_on=options.partition_on or stored.partition_on
    )
    combine(stored, Description(partition_on=options.partitions))
    check_same_name(stored.reference, spec.reference)
    if options.mode == OVERWRITE_PARTITIONS and not options.partitions:
        raise OptionError('this dataset has no partitions to overwrite. Use mode="overwrite" or "append".')
    entries = adopted or list(state.entries.values() if state else ())
    if options.compression == INFER and entries:
        options = dataclasses.replace(options, compression=entries[-1].compression)
    return stored, options


def overwriting(state: State, options: WriteOptions) -> WriteOptions:
    """Return the options of an overwrite.

    It keeps a schema that is registered or has rules, unless given one.
    """
    stored, spec = state.description, options.spec
    if (
        spec.schema is not None
        or stored.schema is None
        or not (stored.reference or stored.schema._with_rules)
    ):
        return options
    if not has_features(spec.record_type):
        raise SchemaError(
            f"this dataset has a schema, which {spec.record_type} records would drop. Pass schema=."
        )
    changes = {"schema": stored.schema, "reference": stored.reference, "rules_from": stored.schema}
    return dataclasses.replace(options, spec=dataclasses.replace(spec, inherited=True, **changes))  # type: ignore[arg-type]


def _with_inferred_schema(
    stored: Description, files: Sequence[DataFile], options: WriteOptions
) -> Description:
    """Return the description with the schema and metadata that a scan of all the files finds."""
    logs = functools.cache(Log)
    files = [  # Files that were written singly, or as a shard set, have manifests of their own.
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


def check_overwrite(state: State | None, files: Sequence[FileEntry], options: WriteOptions) -> list[str]:
    """Check an overwrite against the dataset's partitions, and return any warning.

    It warns if a partitioned dataset is overwritten without `partition_on`. If `options.guards_partitions` is
    set, as it is for Spark, deleting a partition that is not written raises OptionError.
    """
    if not (state and (partition_on := list(state.description.partition_on))):
        return []
    written = {posixpath.dirname(entry.path) for entry in files}
    if options.guards_partitions and (others := sorted(set(map(posixpath.dirname, state.entries)) - written)):
        raise OptionError(
            f"this overwrite would drop {listing(others, 3)}, and Spark does not tell a data source whether "
            'the session wants that. Set the option partitionOverwriteMode to "static" or "dynamic".'
        )
    if options.partition_on is None:
        return [f"this overwrite drops its partitioning (pass partition_on={partition_on}, or [] for none)."]
    return []
