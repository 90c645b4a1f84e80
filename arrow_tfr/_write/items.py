"""A payload of items: serialized records, protobuf messages or dicts."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError, near_matches
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.nesting import VARIABLE, axes_of, too_deep
from arrow_tfr_registry.record_types import RAW, is_example
from arrow_tfr_registry.schema import Schema

from .._codec.checking import check_rules
from .._codec.diagnostics import Diagnostics
from .._codec.exact import is_wide
from .._codec.metadata import TableMetadata
from .._codec.planning import SchemaSpec, plan_encoder
from .._codec.record_formats import decoder_for, stored_schema
from .._codec.serialized import Serialized, serialize_if_message
from .._codec.survey import Surveyor
from .._dataset.embedded import header_for
from .._io.embedding import NO_HEADER, without_headers
from .._io.writer import Block
from .._objects.cells import CellReader, as_array, class_of, deepest_key
from .._objects.dicts import KeyTypes, encode_dicts
from .._scan.conversion import Conversion
from .._wire.objects import copy_flat
from .options import WriteOptions
from .payload import Content, by_folder, check_partition_columns
from .tables import TablePayload

_BATCH_BYTES = 4 << 20
_MAX_BATCH = 16_384
# Dicts show their types as they come. This much is held back, so that a file's first record can name them.
_HELD_BYTES = 32 << 20


def as_drawn(items: Iterable[Any]) -> Iterator[Any]:
    """Iterate over the items, copying or serializing each one as soon as it is produced.

    A generator may refill the same message, dict or array for every item. The items of a list or a tuple are
    not copied.
    """
    if isinstance(items, bytes | str | Mapping | pd.DataFrame | pa.Table) or not isinstance(items, Iterable):
        raise OptionError(
            f"expected an iterable of bytes, messages or dicts, not one {type(items).__name__}."
        )
    if type(items) in (list, tuple):
        return iter(items)
    return (_copy_item(serialize_if_message(item)) for item in items)


def _copy_item(item: Any) -> Any:
    """Copy an item, since a generator may refill the same object. Raise if it is nested too deeply."""
    try:
        return _copy(item)
    except RecursionError:
        raise too_deep(deepest_key([item])) from None


def _copy(value: Any) -> Any:
    """Return a deep copy of a value's dicts, lists, arrays and byte buffers."""
    if type(value) is dict and (copy := copy_flat(value)) is not None:
        return copy
    class_ = class_of(type(value := as_array(value)))
    if class_ == "dict":
        return {key: _copy(item) for key, item in value.items()}
    if class_ != "list":
        return bytes(value) if class_ == "bytes" else value
    if not isinstance(value, list | tuple):
        return np.frompyfunc(_copy, 1, 1)(np.asanyarray(value)) if value.dtype == object else value.copy()
    return list(value if set(map(type, value)) <= {int, float, str, bytes} else map(_copy, value))


class ItemPayload:
    """Serialized records, protobuf messages or dicts, encoded in batches as they are iterated over."""

    def __init__(self, items: Iterable[Any], options: WriteOptions) -> None:
        spec = options.spec
        self._items = as_drawn(items)
        self._options = options
        self._given_schema = None
        if spec.schema is not None and spec.record_type != RAW:
            types = spec.schema.to_arrow() if isinstance(spec.schema, Schema) else spec.schema
            self._given_schema = plan_encoder(types, spec, Diagnostics()).schema
        # Appended dicts may add new keys, if every column of the dataset is a plain scalar or list.
        allows_new_keys = (
            spec.inherited
            and not spec.reference
            and is_example(getattr(spec.schema, "record_type", None))
            and self._given_schema is not None
            and all(map(_is_plain_field, self._given_schema))
        )
        self.schema: Schema | None = None if allows_new_keys else self._given_schema
        self._diagnostics = Diagnostics()
        self._keys = KeyTypes()
        self._has_bytes, self._surveyor = False, Surveyor(self.schema)
        self._header, self._described = NO_HEADER, dict[str, pa.DataType]()

    def blocks(self) -> Iterator[Block]:
        """Encode the items. With no schema, blocks are held back for a while, until the types are known."""
        if self.schema is not None:
            yield from itertools.chain.from_iterable(self._encoded())
            return
        held: list[Block] = []
        size = 0
        for blocks in itertools.chain(self._encoded(), [[]]):
            held += blocks
            size += sum(block.size for block in blocks)
            if size > _HELD_BYTES or self._given_schema is not None or not (blocks and self._keys):
                self._update_header()
                yield from (block.replace(header=self._header) for block in held)
                held = []

    def _update_header(self) -> None:
        """Make the header describe the keys so far, unless inference would find all that has changed."""
        keys, spec = self._keys, self._options.spec
        if keys == self._described or (self._has_bytes and self._given_schema is None):
            return
        self._described, schema = dict(keys), keys.schema(spec)
        is_exact = spec.float64 is None and any(is_wide(axes_of(type_)[1]) for type_ in keys.values())
        header = header_for(schema, TableMetadata(), is_exact=is_exact, embeds=self._options.embed_schema)
        self._header = header if header.schema else dataclasses.replace(self._header, is_exact=is_exact)

    def _encoded(self) -> Iterator[list[Block]]:
        """Yield the blocks of each run of dicts or of serialized records."""
        done, count = 0, 64
        while batch := list(itertools.islice(self._items, count)):
            size = 0
            for is_dict, group in itertools.groupby(
                batch, lambda item: type(item) is dict or isinstance(item, Mapping)
            ):
                items = list(group)
                try:
                    blocks = self._encode_dicts(items) if is_dict else self._frame_serialized(items)
                except RecursionError:
                    raise too_deep(deepest_key(items)) from None
                except SchemaError as error:
                    raise error._in_table(done) from None
                done += len(items)
                size += sum(block.size for block in blocks)
                self._header = blocks[0].header if self.schema is not None else self._header
                yield blocks
            count = min(max(_BATCH_BYTES * len(batch) // size, 1), _MAX_BATCH)

    def content(self) -> Content:
        """Return the schema and the warnings of the items, once they have all been encoded."""
        spec = self._options.spec
        has_type_options = spec.overrides or spec.sequence or spec.dynamic
        if has_type_options and self._has_bytes and not self._keys and self._given_schema is None:
            raise OptionError(
                "types=, shapes=, sequence= and dynamic= need dicts or a schema: serialized "
                "records are written as they are."
            )
        if self.schema is not None or (self._has_bytes and not self._keys):
            return Content(stored_schema(self._given_schema), self._diagnostics, header=self._header)
        has_schema = not self._has_bytes or self._given_schema is not None
        return Content(
            self._keys.schema(spec) if has_schema else None,
            self._diagnostics,
            keys=self._keys,
            header=self._header,
        )

    def _frame_serialized(self, items: list[Any]) -> list[Block]:
        """Frame serialized records, after checking them against the given schema if there is one."""
        if self._options.partitions:
            raise OptionError("partition_on needs dicts or a table: serialized records are not looked into.")
        payloads = Serialized.of(items)
        self._has_bytes, is_exact = True, self._header.is_exact
        if self._given_schema is not None and stored_schema(self._given_schema) is not None:
            conversion = Conversion(
                self._given_schema, tuple(self._given_schema.names), self._options.spec.authority, strict=True
            )
            for batch in decoder_for(conversion.request).batches(payloads, payloads):
                is_exact |= batch.has_corrections
                try:
                    check_rules(
                        self._given_schema._with_rules, conversion.convert(batch), conversion.authority
                    )
                except SchemaError as error:
                    raise error._in_table(batch.first * (error._noun == "row")) from None
        header = header_for(
            self._given_schema, TableMetadata(), is_exact=is_exact, embeds=self._options.embed_schema
        )
        is_raw = stored_schema(self._given_schema) is None
        data, starts, ends = (
            (payloads.data, payloads.starts, payloads.ends) if is_raw else without_headers(payloads)
        )
        block = Block.of_payloads(data, starts, ends, header=header)
        return [block if is_raw else self._surveyor.surveyed(block)]

    def _encode_dicts(self, items: list[Mapping[str, Any]]) -> list[Block]:
        """Encode dicts under the schema or, if there is none, under the types that their values have."""
        spec = self._options.spec
        if self.schema is None and not is_example(spec.record_type):
            raise OptionError(f'record_type="{spec.record_type}" takes bytes, or dicts only with a schema.')
        if self.schema is not None:
            settled = SchemaSpec(self.schema, spec.reference, float64=spec.float64, inherited=spec.inherited)
            options = dataclasses.replace(self._options, threads=1, spec=settled)
            return list(
                TablePayload(_as_frame(items, self.schema), options, False, self._diagnostics).blocks()
            )
        data, bounds = encode_dicts(items, self._keys, spec, self._diagnostics)
        folders = {
            name: CellReader().read([item.get(name) for item in items]) for name in self._options.partitions
        }
        check_partition_columns(
            Schema(pa.schema({name: c.type for name, c in folders.items()})), list(folders)
        )
        return by_folder(self._surveyor.surveyed(Block(data, bounds)), folders)


def _is_plain_field(field: Field) -> bool:
    """Tell whether a field is a scalar or a variable-length list of scalars, with no other settings."""
    axes, inner = axes_of(field.type)
    return (
        axes in ((), (VARIABLE,)) and not pa.types.is_nested(inner) and field == Field(field.name, field.type)
    )


def _as_frame(items: list[Mapping[str, Any]], schema: Schema) -> pd.DataFrame:
    """Return dicts as a frame with an object column for each field of the schema.

    Keys that the schema lacks go into its dynamic map if it has exactly one, and are an error otherwise.
    """
    columns = {f.name: list(map(operator.methodcaller("get", f.name, f.default), items)) for f in schema}
    maps = [field.name for field in schema if field.dynamic]
    for row, item in enumerate(items):
        is_declared = item.keys() <= columns.keys()
        others = {} if is_declared else {key: value for key, value in item.items() if key not in columns}
        if others and len(maps) != 1:
            key = str(next(iter(others)))
            raise SchemaError(
                f"the schema has no {key!r}. {near_matches(key, schema.names)}", record=row, column=key
            )
        for name in maps:
            if isinstance(columns[name][row], Mapping | None):  # Any other value is refused when encoded.
                columns[name][row] = {**(columns[name][row] or {}), **others}
    cells = {
        name: pd.Series(np.fromiter(values, object, len(items)), dtype=object)
        for name, values in columns.items()
    }
    return pd.DataFrame(cells, index=range(len(items)))
