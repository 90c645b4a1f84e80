"""The data of a write, and what is known about it once all of it has been encoded."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError, near_matches
from arrow_tfr_registry.nesting import INT64, is_text, plain_type, wire_kind
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._codec.diagnostics import Diagnostics
from .._codec.levels import flat_view
from .._codec.metadata import TableMetadata
from .._dataset.names import partition_folder
from .._io.embedding import NO_HEADER, FileHeader
from .._io.writer import Block
from .._objects.dicts import KeyTypes


@dataclasses.dataclass
class Content:
    """What a payload has learned about its data by encoding all of it."""

    schema: Schema | None
    diagnostics: Diagnostics
    metadata: TableMetadata = dataclasses.field(default_factory=TableMetadata)
    keys: KeyTypes | None = None  # the type of each key, for dicts that were written without a schema
    is_conformed: bool = False  # The records were written again, under the schema of all the tasks.

    other_keys: str | None = None  # as in a Description, for records that were copied as bytes
    header: FileHeader = NO_HEADER  # what its files say of themselves


class Payload(Protocol):
    """Data that is being written. `blocks` encodes it, and `content` describes it afterwards."""

    @property
    def schema(self) -> Schema | None:
        """The schema, if it is known before encoding."""

    def blocks(self) -> Iterator[Block]:
        """Yield the framed records to write."""

    def content(self) -> Content:
        """Describe what was written. This is called after `blocks` has ended."""


def check_partition_columns(schema: Schema, names: Sequence[str]) -> None:
    """Raise unless each name is a column whose values can be written exactly in a folder's name."""
    for name in names:
        if name not in schema:
            raise SchemaError(
                f"partition_on names {name!r}, which is not a column. {near_matches(name, schema.names)}",
                column=name,
            )
        if not name:
            raise SchemaError("a column with an empty name cannot name a folder. Rename it.", column=name)
        type_ = plain_type(schema[name].type)
        is_time_or_duration = pa.types.is_time(type_) or pa.types.is_duration(type_)
        if is_time_or_duration or not (
            wire_kind(type_) == INT64 or is_text(type_) or pa.types.is_null(type_)
        ):
            raise SchemaError(
                f"{name!r} is {format_type(type_)}, but only text, integers, bools, dates and timestamps "
                "name folders exactly.",
                column=name,
            )


def by_folder(block: Block, columns: dict[str, pa.Array]) -> list[Block]:
    """Group framed records into one block for each Hive folder, keeping their order within each.

    `columns` has the values of the partition columns, as plain (not dictionary) arrays.
    """
    if not (columns and len(block)):
        return [block]
    data, bounds = block.data, block.bounds
    texts = {name: column.cast(pa.string()) for name, column in columns.items()}
    codes = [pc.dictionary_encode(text, null_encoding="encode").indices.to_numpy() for text in texts.values()]
    order = np.lexsort(codes)
    starts = np.flatnonzero(np.any([np.diff(code[order], prepend=-1) != 0 for code in codes], axis=0))
    if len(starts) > 1:
        frames = pa.Array.from_buffers(
            pa.large_binary(), len(order), [None, pa.py_buffer(bounds), data]
        ).take(order)
        data, bounds = frames.buffers()[2], flat_view(frames, np.int64, 1)
    values = zip(*(text.take(order[starts]).to_pylist() for text in texts.values()))
    return [
        Block(
            data,
            bounds[start : end + 1],
            partition_folder(zip(texts, row)),
            block.header,
            block.columns,
            order[start:end],
        )
        for start, end, row in zip(starts, [*starts[1:], len(order)], values)
    ]
