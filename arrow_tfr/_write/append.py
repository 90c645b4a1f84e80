"""Adding to a dataset: what a write takes from it, and what the dataset is afterwards."""

import dataclasses

from arrow_tfr_registry.errors import OptionError, SchemaError
from arrow_tfr_registry.filesystem import url_of
from arrow_tfr_registry.schema import RAW
from arrow_tfr_registry.union import union

from .._options import INFER, ReadOptions, WriteOptions
from .._read.scan import Scan
from ..convert.notes import Notes, merge_notes, with_room_for
from ..storage.dataset import OVERWRITE_PARTITIONS, DatasetWrite
from ..storage.files import DataFile
from ..storage.frames import ReadRules
from ..storage.manifest import Description, Manifest
from ..storage.names import partition_values
from ..storage.survey import survey


def inherit(write: DatasetWrite, options: WriteOptions, is_table: bool) -> WriteOptions:
    """An append follows the dataset: its partitions, its compression and, unless given one, its schema."""
    if write.base is None:
        files = [
            DataFile(write.fs, f"{write.root}/{path}", write.fs.size(f"{write.root}/{path}"))
            for path in write.held
        ]
        entries = tuple(survey(file, path, ReadRules(2**63))[0] for file, path in zip(files, write.held))
        write.base = Manifest(Description(partition_on=tuple(partition_values(write.held[0]))), entries)
    stored = write.base.description
    if stored.schema is None and options.wishes.record_type != RAW and (is_table or not write.base_number):
        stated = filter(None, map(options.wishes.declared, stored.partition_on))
        read = ReadOptions.of(
            types={field.name: field.type for field in stated},
            infer="all",
            storage_options=options.storage_options,
            threads=options.threads,
        )
        try:
            plan = Scan(url_of(write.fs, write.root), read, keep_index=True).plan()
        except SchemaError:
            if is_table:
                raise
        else:
            stored = dataclasses.replace(stored, schema=plan.schema, notes=plan.notes.to_json())
            write.base = dataclasses.replace(write.base, description=stored)

    wishes = options.wishes
    if wishes.schema is None and stored.schema is not None:
        if wishes.record_type == RAW:
            raise SchemaError("this dataset has a schema, so raw records cannot be added to it.")
        wishes = dataclasses.replace(wishes, schema=stored.schema, reference=stored.reference, inherited=True)
    options = dataclasses.replace(
        options, wishes=wishes, partition_on=options.partition_on or stored.partition_on
    )
    combine(stored, Description(partition_on=options.partition_on))
    if write.mode == OVERWRITE_PARTITIONS and not options.partition_on:
        raise OptionError('this dataset has no partitions to overwrite. Use mode="overwrite" or "append".')
    if options.compression == INFER:
        options = dataclasses.replace(options, compression=write.base.entries[-1].compression)
    return options


def combine(stored: Description, added: Description) -> Description:
    """Of a dataset after an append."""
    if stored.partition_on != added.partition_on:
        raise OptionError(
            f"the dataset has partition_on={list(stored.partition_on)}, and an append must too."
        )
    if stored.schema is None or added.schema is None:
        return Description(partition_on=added.partition_on)
    schema = union([stored.schema, added.schema])
    notes = merge_notes([Notes.from_json(stored.notes), Notes.from_json(added.notes)], schema)
    reference = next((part.reference for part in (added, stored) if part.schema == schema), None)
    return Description(with_room_for(schema, notes), reference, notes.to_json(), added.partition_on)
