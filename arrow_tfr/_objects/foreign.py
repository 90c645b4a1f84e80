"""Other libraries' tables that are no Arrow streams, as streams. Neither library is imported here."""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.schema import LAYOUT_KEY, Schema


def _is(data: Any, module: str, *names: str) -> bool:
    return isinstance(data, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def is_foreign_table(data: Any) -> bool:
    return _is(data, "polars", "LazyFrame") or _is(data, "datasets", "Dataset", "IterableDataset")


def check_polars_types(data: Any) -> None:
    """Polars would hand over an Object as its address in memory, and Arrow has no wider integers."""
    for name, dtype in data.collect_schema().items() if _is(data, "polars", "DataFrame", "LazyFrame") else ():
        if re.search(r"\b(Object|U?Int128)\b(?!')", str(dtype)):
            raise SchemaError(f"{name!r} is Polars' {dtype}, which no feature holds. Cast it.", column=name)


def stream_of(data: Any) -> pa.RecordBatchReader:
    """Of a Polars LazyFrame, or a Hugging Face dataset with its label names."""
    if _is(data, "polars", "LazyFrame"):
        if tuple(map(int, sys.modules["polars"].__version__.split(".")[:2])) < (1, 38):
            raise OptionError(
                "older Polars ends a failed stream in silence. Upgrade to 1.38, or pass .collect()."
            )
        schema = pa.table(data.collect_schema().to_frame()).schema
        tables = map(pa.table, data.collect_batches(lazy=True))
    elif _is(data, "datasets", "Dataset") and data.format["type"] == "custom":
        raise OptionError("this dataset has a transform, which would not be written. Apply it with .map().")
    elif data.features is None:
        raise OptionError(
            "this dataset does not know its features. Give it those, or pass it to write_records()."
        )
    else:
        schema = data.features.arrow_schema
        labels = {name: dict(_labels(feature, "")) for name, feature in data.features.items()}
        named = [
            Field(n, schema.field(n).type, labels=found.get("", found), encoding="ragged")
            for n, found in labels.items()
            if found
        ]
        schema = schema.with_metadata({LAYOUT_KEY: Schema(named).to_json()})
        tables = data.with_format("arrow").iter(1000)
    return pa.RecordBatchReader.from_batches(
        schema, (batch for table in tables for batch in table.select(schema.names).cast(schema).to_batches())
    )


def _labels(feature: Any, path: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, Mapping):
        for name, child in feature.items():
            yield from _labels(child, f"{path}/{name}".removeprefix("/"))
    elif isinstance(feature, list) or hasattr(feature, "feature"):
        yield from _labels(feature[0] if isinstance(feature, list) else feature.feature, path)
    elif getattr(feature, "names", None):
        yield path, feature.names
