"""What a manifest keeps beside the schema: facts about the data as it was written."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError, listing
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.value_json import values_from_json

MAX_CATEGORIES = 10_000  # A column's categories are not stored if it has more, unless they are ordered.


@dataclasses.dataclass(frozen=True)
class TableMetadata:
    """The facts, beyond the schema, that are needed to restore a table. All are plain JSON.

    The lists hold column names, and the dicts are keyed by them.
    """

    index: list[str] = dataclasses.field(default_factory=list)  # the columns that form the pandas index
    labels: dict[str, Any] = dataclasses.field(default_factory=dict)  # pandas labels that were not strings
    # The pandas dtype_backend of each column that had one.
    backends: dict[str, Literal["numpy_nullable", "pyarrow"]] = dataclasses.field(default_factory=dict)
    dtypes: dict[str, str] = dataclasses.field(default_factory=dict)  # of pandas periods and intervals
    categories: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    complete: list[str] = dataclasses.field(default_factory=list)  # integer and bool columns with no null

    def __post_init__(self) -> None:
        if not all(map(_is_label, self.labels.values())):
            raise ValueError("labels cannot hold an object")

    def without(self, names: Collection[str], keeps_index: Collection[str] = ()) -> "TableMetadata":
        """Return the metadata with nothing on some columns. Those in `keeps_index` stay in the index."""
        kept: dict[str, Any] = {
            key: {n: v for n, v in value.items() if n not in names}
            if isinstance(value, dict)
            else [n for n in value if n not in names]
            for key, value in vars(self).items()
        }
        kept["index"] = [n for n in self.index if n not in names or n in keeps_index]
        return TableMetadata(**kept)

    def renamed(self, names: Mapping[str, str]) -> "TableMetadata":
        """Return the metadata for columns that have these new names, by their old ones."""
        changed: dict[str, Any] = {
            key: {names.get(n, n): v for n, v in value.items()}
            if isinstance(value, dict)
            else [names.get(n, n) for n in value]
            for key, value in vars(self).items()
        }
        changed["labels"] = {name: label for name, label in self.labels.items() if name not in names}
        return TableMetadata(**changed)

    def without_categories(self, gone: Mapping[str, Sequence[Any]]) -> "TableMetadata":
        """Return the metadata without some categories of some columns."""
        categories = dict(self.categories)
        for name, values in gone.items():
            texts = set(map(repr, values))
            if name in categories:
                categories[name] = [value for value in categories[name] if repr(value) not in texts]
        return dataclasses.replace(self, categories=categories)

    def to_json(self) -> dict[str, Any]:
        """Return the attributes that are not empty, as a dict for the manifest."""
        return {name: value for name, value in vars(self).items() if value}


def _is_label(value: Any) -> bool:
    """Tell whether a JSON value can be a column label: it has no object at any depth."""
    return all(map(_is_label, value)) if isinstance(value, list) else not isinstance(value, dict)


def category_arrays(metadata: TableMetadata, schema: Schema) -> dict[str, pa.Array]:
    """Return the stored categories of each of the schema's columns as an Arrow array."""
    arrays = {}
    for name, values in metadata.categories.items():
        try:
            if name in schema:
                arrays[name] = values_from_json(values, schema[name].type)
        except (ValueError, TypeError, KeyError, ArithmeticError, pa.ArrowException) as error:
            message = (
                f"the categories of {name!r} are not of its type ({error!r:.100}). State a plain type with "
                "types=."
            )
            raise SchemaError(message, column=name) from None
    return arrays


def merge_metadata(parts: Sequence[TableMetadata], schema: Schema) -> TableMetadata:
    """Combine the metadata of several parts of a table into that of the whole."""
    if not parts:
        return TableMetadata()
    first = parts[0]
    parts = [first, *(part for part in parts[1:] if part != first)]
    categories = {}
    for field in schema:
        lists = [part.categories[field.name] for part in parts if field.name in part.categories]
        if lists and pa.types.is_dictionary(field.type):
            merged = merge_categories(field.name, lists, field.type.ordered)
            if field.type.ordered or len(merged) <= MAX_CATEGORIES:
                categories[field.name] = merged
    for name in {name for part in parts for name in part.dtypes}:
        if len(found := {part.dtypes[name] for part in parts if name in part.dtypes}) > 1:
            message = f"{name!r} has the pandas dtypes {listing(sorted(found))} in its parts. Give it one."
            raise SchemaError(message, column=name)
    complete = set(first.complete).intersection(*(part.complete for part in parts))
    return TableMetadata(
        index=first.index if all(part.index == first.index for part in parts) else [],
        labels={name: label for part in parts for name, label in part.labels.items()},
        backends={name: backend for part in parts for name, backend in part.backends.items()},
        dtypes={name: dtype for part in reversed(parts) for name, dtype in part.dtypes.items()},
        categories=categories,
        complete=[name for name in first.complete if name in complete],
    )


def merge_categories(name: str, lists: Iterable[list[Any]], ordered: bool) -> list[Any]:
    """Return the union of a column's lists of categories. Raise if ordered ones disagree on the order."""
    lists = sorted(lists, key=len, reverse=True) if ordered else list(lists)
    merged = {repr(value): value for values in lists for value in values}
    if ordered:
        rank = {key: position for position, key in enumerate(merged)}
        for values in lists:
            positions = [rank[repr(value)] for value in values]
            if positions != sorted(positions):
                raise SchemaError(
                    f"{name!r} is an ordered categorical, and its parts order the categories differently. "
                    "Give them one list of categories, or state a plain type with types=.",
                    column=name,
                )
    return list(merged.values())


def with_room_for(schema: Schema, metadata: TableMetadata) -> Schema:
    """Return the schema with int32 dictionary indexes wherever the merged categories outgrow its own."""
    wider = {}
    for name, values in metadata.categories.items():
        type_ = schema[name].type
        if len(values) - 1 > np.iinfo(type_.index_type.to_pandas_dtype()).max:
            wider[name] = pa.dictionary(pa.int32(), type_.value_type, type_.ordered)
    fields = [dataclasses.replace(f, type=wider[f.name]) if f.name in wider else f for f in schema]
    return Schema(fields, record_type=schema.record_type) if wider else schema
