"""Converting Polars frames and Hugging Face datasets to Arrow.

Neither library is imported here.
"""

import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.schema import LAYOUT_KEY, Schema


def _is_instance(data: Any, module: str, *names: str) -> bool:
    """Tell whether `data` is an instance of one of a module's named classes, without importing the module."""
    return isinstance(data, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def is_foreign_table(data: Any) -> bool:
    """Tell whether `data` is a Polars frame or a Hugging Face dataset."""
    return _is_instance(data, "polars", "DataFrame", "LazyFrame") or _is_instance(
        data, "datasets", "Dataset", "IterableDataset"
    )


def _check_polars_types(frame: Any) -> None:
    """Raise SchemaError if a Polars frame has Object or 128-bit integer values.

    Polars would export an Object as its address in memory, and Arrow has no integers that wide.
    """
    for name, dtype in frame.collect_schema().items():
        if re.search(r"\b(Object|U?Int128)\b(?!')", str(dtype)):
            raise SchemaError(f"{name!r} is Polars' {dtype}, which no feature holds. Cast it.", column=name)


def from_foreign_table(data: Any) -> pa.Table | pa.RecordBatchReader:
    """Return a Polars frame, or a Hugging Face dataset with its label names, as an Arrow table or stream.

    Polars' `to_arrow` gives text as large_string. Its stream gives string_view, which Arrow cannot sort.
    """
    if _is_instance(data, "polars", "DataFrame"):
        _check_polars_types(data)
        return data.to_arrow()
    if _is_instance(data, "polars", "LazyFrame"):
        _check_polars_types(data)
        if tuple(map(int, sys.modules["polars"].__version__.split(".")[:2])) < (1, 38):
            raise OptionError(
                "older Polars ends a failed stream in silence. Upgrade to 1.38, or pass .collect()."
            )
        schema = data.collect_schema().to_frame().to_arrow().schema
        tables = (frame.to_arrow() for frame in data.collect_batches(lazy=True))
    elif _is_instance(data, "datasets", "Dataset") and data.format["type"] == "custom":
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
        # An Image or Audio feature may hold only the path of a file, whose bytes must go into the record.
        embed = importlib.import_module("datasets.table").embed_table_storage
        tables = (embed(table) for table in data.with_format("arrow").iter(1000))
    return pa.RecordBatchReader.from_batches(
        schema, (batch for table in tables for batch in table.select(schema.names).cast(schema).to_batches())
    )


def _labels(feature: Any, path: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the path and the names of each ClassLabel in a Hugging Face feature."""
    if isinstance(feature, Mapping):
        for name, child in feature.items():
            yield from _labels(child, f"{path}/{name}".removeprefix("/"))
    elif isinstance(feature, list) or hasattr(feature, "feature"):
        yield from _labels(feature[0] if isinstance(feature, list) else feature.feature, path)
    elif getattr(feature, "names", None):
        yield path, feature.names
