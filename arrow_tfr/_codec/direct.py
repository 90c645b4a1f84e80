"""The fast path for columns that need no conversion between Arrow and the wire.

All such columns pass to or from the core in one call. No Python runs for each column, which would be most of
the cost of a wide table or of a single row.
"""

import array
import math
import weakref
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import BYTES, FLOAT, INT64, VARIABLE, axes_of, is_tensor, wire_kind

from .._wire.batch import Columns, Form
from .._wire.encode import Child
from .batches import Directory

KIND_NUMBERS = {BYTES: 1, FLOAT: 2, INT64: 3}
_FORMS = {pa.binary().id: 1, pa.string().id: 1 | Form.WANTS_TEXT, pa.float32().id: 2, pa.int64().id: 3}
_OFFSET_WIDTHS = {pa.string().id: 4, pa.binary().id: 4, pa.large_string().id: 8, pa.large_binary().id: 8}
_SAME_VALUES = {(pa.string().id, pa.large_string().id), (pa.binary().id, pa.large_binary().id)}


def _form(field: Field) -> int | None:
    """Return the kind and Form flags that describe a field to the core, or None if it needs conversion."""
    type_, leaves = field.type, leaves_of(field)
    if len(leaves) > 1 or leaves[0].aliases or not leaves[0].is_direct:
        return None
    form = 0 if field.nullable else Form.WANTS_VALUES
    for bit in [Form.WANTS_STEPS] * leaves[0].in_lists + [Form.WANTS_LIST] * len(leaves[0].shape):
        if type(type_) is not pa.ListType or not type_.value_field.nullable:
            return None
        form, type_ = form | bit, type_.value_type
    return form | _FORMS[type_.id] if type_.id in _FORMS and len(leaves[0].shape) < 2 else None


class Exporter:
    """Exports decoded columns from the core as one record batch.

    It handles only the fields that need no conversion, which `names` lists.
    """

    def __init__(self, fields: Sequence[Field], whole: pa.Schema) -> None:
        """Choose among `fields`. The batches get the schema `whole` if it names exactly those chosen."""
        chosen = [(field, form) for field in fields if (form := _form(field)) is not None]
        self.names = [field.name for field, _ in chosen]
        self.is_whole = self.names == whole.names
        self._schema = (
            whole if self.is_whole else pa.schema([(field.name, field.type) for field, _ in chosen])
        )
        self._wanted = [
            (leaves_of(field)[0].key, leaves_of(field)[0].in_lists, form) for field, form in chosen
        ]
        self._tables: weakref.WeakKeyDictionary[Directory, tuple[int, bytes]] = weakref.WeakKeyDictionary()

    def export(self, columns: Columns, directory: Directory) -> tuple[pa.RecordBatch, list[int], int]:
        """Return the batch, the positions of its placeholders, and the number of core columns used.

        A placeholder is a column of nulls in place of one that the core could not export. See
        `Columns.export`.
        """
        return columns.export(self.table(directory), self._import_batch, pa.allocate_buffer)

    def table(self, directory: Directory) -> bytes:
        """Return the lookup table that tells the core which of its columns to export, and in what form.

        It has three int32 for each field: the index of the key's column, that of the same key in the wrong
        place (context or feature lists), and the form. An index is -1 if there is no such column.
        """
        num_columns, table = self._tables.get(directory, (-1, b""))
        if num_columns != len(directory.places):
            num_columns, find = len(directory.places), directory.features.get
            triples = (
                (find((key, in_lists), -1), find((key, not in_lists), -1), form)
                for key, in_lists, form in self._wanted
            )
            table = array.array("i", [number for triple in triples for number in triple]).tobytes()
            self._tables[directory] = num_columns, table
        return table

    def _import_batch(self, address: int) -> pa.RecordBatch:
        """Take over the record batch that the core exported at this address, through Arrow's C interface."""
        return pa.RecordBatch._import_from_c(address, self._schema)


def as_child(field: Field, index: int, type_: pa.DataType, *, is_exact: bool) -> Child | None:
    """Describe a batch's column so that the core can encode it directly, or return None if it cannot.

    `index` and `type_` are the column's position and type in the batch. Doubles qualify if `is_exact`.
    """
    leaves = leaves_of(field)
    leaf = leaves[0]
    if len(leaves) > 1 or not leaf.is_direct or leaf.is_map or leaf.labels:
        return None
    widths: list[Any] = []  # for each level, the width of its offsets, or ~size if its size is fixed
    if is_tensor(type_):
        if type_ != field.type or leaf.in_lists:
            return None
        widths, type_ = [~math.prod(type_.shape)], type_.value_type
    elif leaf.axes:
        if (
            len(leaf.shape) > 1
            or axes_of(type_)[0] != leaf.axes
            or pa.types.is_nested(axes_of(field.type)[1])
        ):
            return None
        for size in leaf.axes:
            widths.append(
                ~size if size != VARIABLE else {pa.ListType: 4, pa.LargeListType: 8}.get(type(type_))
            )
            if widths[-1] is None or is_tensor(type_):
                return None
            type_ = type_.value_type
    elif pa.types.is_nested(field.type):
        return None
    if type_.id in _OFFSET_WIDTHS and (
        type_.id == leaf.value_type.id or (leaf.value_type.id, type_.id) in _SAME_VALUES
    ):
        widths.append(_OFFSET_WIDTHS[type_.id])
    elif not (type_ == leaf.value_type and (_is_wire_number(type_) or (is_exact and type_ == pa.float64()))):
        return None
    return Child(
        index,
        leaf.key.encode(),
        KIND_NUMBERS[leaf.kind],
        tuple(widths),
        leaf.in_lists,
        field.nullable,
        type_ == pa.float64(),
    )


def _is_wire_number(type_: pa.DataType) -> bool:
    """Tell whether a type's values can go to the core unconverted, as float32 or as 64-bit integers."""
    if type_.id in (pa.lib.Type_INT64, pa.lib.Type_FLOAT):
        return True
    return pa.types.is_primitive(type_) and wire_kind(type_) == INT64 and type_.bit_width == 64
