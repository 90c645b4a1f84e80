"""The receipts that tasks return for their writes, and merging their schemas into one.

Each task writes in one pass, under the schema that its own values give. A task whose records would differ
under the merged schema (integers where others have floats, empty lists of the wrong kind) is written
again from its own files.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa

from arrow_tfr_registry.compatibility import widens
from arrow_tfr_registry.layout import Claims, Leaf, leaves_of
from arrow_tfr_registry.nesting import plain_type
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.union import merge

from .._codec.diagnostics import Diagnostics
from .._codec.metadata import merge_metadata
from .._codec.planning import SchemaSpec
from .._io.entry import FileEntry
from .._io.files import File
from .._io.frames import FrameOptions
from .._io.ranges import FileRange
from .._io.writer import Block
from .._objects.dicts import KeyTypes
from .._scan.conversion import Conversion
from .._scan.options import ReadOptions
from .._scan.reader import read_batches
from .options import WriteOptions
from .payload import Content, Payload
from .tables import TablePayload


@dataclasses.dataclass
class Receipt:
    """What one task wrote: its files, and what it learned about their content."""

    task: int  # The rows of the whole write are ordered by this number.
    entries: list[FileEntry]
    content: Content


def entries_of(receipts: Sequence[Receipt]) -> list[FileEntry]:
    """Return the manifest entries of all the receipts' files, in order."""
    return [entry for receipt in receipts for entry in receipt.entries]


def _nonempty_contents(receipts: Sequence[Receipt]) -> list[Content]:
    """Return the contents of the tasks that wrote files, or of all tasks if none did.

    The types of a task with no rows are often only guesses, so they should not affect the schema.
    """
    return [receipt.content for receipt in [receipt for receipt in receipts if receipt.entries] or receipts]


def common_schema(receipts: Sequence[Receipt]) -> Schema | None:
    """Return the schema that holds every task's records, or None if a task has no schema.

    It is also None if every task wrote dicts without a schema. Each key must then have the same kind in every
    task, so no file needs to be written again.
    """
    contents = _nonempty_contents(receipts)
    schemas = [content.schema for content in contents if content.schema is not None]
    if len(schemas) < len(contents) or all(content.keys is not None for content in contents):
        return None
    return merge(list(dict.fromkeys(schemas)), cast=True)


def total(receipts: Sequence[Receipt], spec: SchemaSpec) -> Content:
    """Merge the schemas, metadata and diagnostics of all the receipts."""
    if len(receipts) == 1:
        return receipts[0].content
    diagnostics = Diagnostics()
    for receipt in receipts:
        diagnostics.update(receipt.content.diagnostics)
    contents = _nonempty_contents(receipts)
    if all(content.keys is not None for content in contents):
        keys = KeyTypes()
        keys.negative.update(*(content.keys.negative for content in contents if content.keys))
        for key, type_ in itertools.chain.from_iterable((content.keys or {}).items() for content in contents):
            if keys.get(key) != type_ and (key not in keys or not pa.types.is_null(type_)):
                keys.add(key, type_, spec)
        has_schema = all(content.schema is not None for content in contents)
        return Content(keys.schema(spec) if has_schema else None, diagnostics, keys=keys)
    schema = common_schema(receipts)
    if schema is None:
        return Content(None, diagnostics)
    return Content(schema, diagnostics, merge_metadata([content.metadata for content in contents], schema))


def rewritten(
    receipt: Receipt, files: Sequence[File], schema: Schema | None, options: WriteOptions
) -> Payload | None:
    """Return a payload that encodes a task's files again under `schema`, or None if there is no need."""
    own = receipt.content.schema
    if own is None or schema is None or own == schema or not files or receipt.content.is_conformed:
        return None
    claims = Claims(leaves_of(schema))
    differing = [
        leaf
        for leaf in leaves_of(own)
        if not _same_on_the_wire(leaf, claims.owner(leaf.key, leaf.in_lists, leaf.kind))
    ]
    if not differing:
        return None

    conversion = Conversion(own, tuple(own.names), metadata=receipt.content.metadata)
    batches = read_batches(
        list(map(FileRange, files)), conversion, ReadOptions(frame_options=FrameOptions(2**62))
    )
    spec = SchemaSpec(schema, float64="float32" if options.spec.float64 == "float32" else None)
    reader = pa.RecordBatchReader.from_batches(own.to_arrow(), batches)
    again = TablePayload(reader, dataclasses.replace(options, spec=spec), metadata=receipt.content.metadata)
    return _Rewritten(again, receipt.content)


class _Rewritten:
    """A task's rows, encoded a second time. Its content is that of the first pass, with the new header."""

    def __init__(self, again: TablePayload, first: Content) -> None:
        self.schema = again.schema
        self._again, self._first = again, first

    def blocks(self) -> Iterator[Block]:
        return self._again.blocks()

    def content(self) -> Content:
        return dataclasses.replace(self._first, is_conformed=True, header=self._again.content().header)


def _same_on_the_wire(own: Leaf, common: Leaf | None) -> bool:
    """Tell whether values that were written for a task's own leaf are also valid for the common one."""
    if own.is_untyped and not own.axes:  # Nothing was written.
        return True
    if common is None or (common.kind, common.encoding) != (own.kind, own.encoding):
        return False
    if own.is_untyped or own.value_type == common.value_type:
        return True
    return not own.encoding and widens(plain_type(own.value_type), plain_type(common.value_type))
