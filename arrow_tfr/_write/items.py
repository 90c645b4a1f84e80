"""Bytes, protobuf messages and dicts as a payload."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, SchemaError, near_matches
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import VARIABLE, axes_of
from arrow_tfr_registry.schema import RAW, Schema

from .._options import WriteOptions
from .._read.memory import Serialized, serialize_if_message
from .._read.plan import Plan
from ..convert.cells import CellReader, class_of
from ..convert.decoder import Decoder
from ..convert.dicts import KeyTypes, encode_dicts
from ..convert.encoder import frame_payloads
from ..convert.findings import Findings
from ..convert.planning import Wishes, plan_encoder
from ..storage.sink import Block
from .content import Content, by_folder, check_partition_columns
from .tables import TablePayload

_BATCH_BYTES = 4 << 20
_MAX_BATCH = 16_384


def as_drawn(items: Iterable[Any]) -> Iterator[Any]:
    """Each item as it is when drawn: a generator may fill one message, dict or array again and again."""
    if isinstance(items, bytes | str | Mapping | pd.DataFrame | pa.Table) or not isinstance(items, Iterable):
        raise OptionError(
            f"expected an iterable of bytes, messages or dicts, not one {type(items).__name__}."
        )
    if type(items) in (list, tuple):
        return iter(items)
    return (_copy(serialize_if_message(item)) for item in items)


def _copy(value: Any) -> Any:
    class_ = class_of(type(value))
    if class_ == "dict":
        return {key: _copy(item) for key, item in value.items()}
    if class_ != "list":
        return bytes(value) if class_ == "bytes" else value
    if not isinstance(value, list | tuple):
        return np.frompyfunc(_copy, 1, 1)(np.asanyarray(value)) if value.dtype == object else value.copy()
    return list(value if set(map(type, value)) <= {int, float, str, bytes} else map(_copy, value))


class ItemPayload:
    rows: int | None = None

    def __init__(self, items: Iterable[Any], options: WriteOptions) -> None:
        wishes = options.wishes
        self._items = as_drawn(items)
        self._options = options
        self._given = None
        if wishes.schema is not None and wishes.record_type != RAW:
            types = wishes.schema.to_arrow() if isinstance(wishes.schema, Schema) else wishes.schema
            self._given = plan_encoder(types, wishes, Findings()).schema
        # Dicts may bring new keys to a dataset whose columns are no more than their keys.
        is_open = wishes.inherited and self._given is not None and all(map(_is_bare, self._given))
        self.schema: Schema | None = None if is_open else self._given
        self._findings = Findings()
        self._keys = KeyTypes()
        self._has_bytes = False

    def blocks(self) -> Iterator[Block]:
        done, count = 0, 64
        while batch := list(itertools.islice(self._items, count)):
            size = 0
            for is_dict, group in itertools.groupby(batch, lambda item: isinstance(item, Mapping)):
                items = list(group)
                try:
                    blocks = self._dicts(items) if is_dict else self._serialized(items)
                except SchemaError as error:
                    raise error._in_table(done) from None
                done += len(items)
                size += sum(block.size for block in blocks)
                yield from blocks
            count = min(max(_BATCH_BYTES * len(batch) // size, 1), _MAX_BATCH)

    def content(self) -> Content:
        wishes = self._options.wishes
        if self.schema is not None or (self._has_bytes and not self._keys):
            is_raw = self._given is not None and self._given.record_type == RAW
            return Content(None if is_raw else self._given, self._findings)
        is_known = not self._has_bytes or self._given is not None
        return Content(self._keys.schema(wishes) if is_known else None, self._findings, keys=self._keys)

    def _serialized(self, items: list[Any]) -> list[Block]:
        if self._options.partition_on:
            raise OptionError("partition_on needs dicts or a table: serialized records are not looked into.")
        payloads = Serialized.of(items)
        self._has_bytes = True
        if self._given is not None and self._given.record_type != RAW:
            plan = Plan(self._given, tuple(self._given.names), self._options.wishes.authority, strict=True)
            for batch in Decoder(plan.request).batches(payloads, payloads):
                plan.convert(batch)
        return [Block(*frame_payloads(payloads.array))]

    def _dicts(self, items: list[Mapping[str, Any]]) -> list[Block]:
        wishes = self._options.wishes
        if wishes.record_type == RAW:
            raise OptionError('record_type="raw" takes bytes, not dicts.')
        if self.schema is not None:
            settled = Wishes(
                self.schema, wishes.reference, float64=wishes.float64, inherited=wishes.inherited
            )
            options = dataclasses.replace(self._options, threads=1, wishes=settled)
            return list(TablePayload(_as_frame(items, self.schema), options, False, self._findings).blocks())
        data, bounds = encode_dicts(items, self._keys, wishes, self._findings)
        folders = {
            name: CellReader().read([item.get(name) for item in items]) for name in self._options.partition_on
        }
        check_partition_columns(
            Schema(pa.schema({name: c.type for name, c in folders.items()})), list(folders)
        )
        return by_folder(data, bounds, folders)


def _is_bare(field: Field) -> bool:
    axes, inner = axes_of(field.type)
    return (
        axes in ((), (VARIABLE,)) and not pa.types.is_nested(inner) and field == Field(field.name, field.type)
    )


def _as_frame(items: list[Mapping[str, Any]], schema: Schema) -> pd.DataFrame:
    """Keys that the schema does not name go into its dynamic map, if it has just one."""
    columns = {field.name: [item.get(field.name, field.default) for item in items] for field in schema}
    maps = [field.name for field in schema if field.dynamic]
    for row, item in enumerate(items):
        others = {key: value for key, value in item.items() if key not in schema}
        if others and len(maps) != 1:
            key = str(next(iter(others)))
            raise SchemaError(
                f"the schema has no {key!r}. {near_matches(key, schema.names)}", record=row, column=key
            )
        for name in maps:
            if isinstance(columns[name][row], Mapping | None):  # Anything else is refused as a cell.
                columns[name][row] = {**(columns[name][row] or {}), **others}
    cells = {
        name: pd.Series(np.fromiter(values, object, len(items)), dtype=object)
        for name, values in columns.items()
    }
    return pd.DataFrame(cells, index=range(len(items)))
