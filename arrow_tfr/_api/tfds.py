"""`write_tfds`."""

import dataclasses
import functools
import importlib
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

import pandas as pd
import pyarrow as pa

from arrow_tfr_registry.errors import OptionError
from arrow_tfr_registry.filesystem import locate
from arrow_tfr_registry.nesting import axes_of
from arrow_tfr_registry.union import merge

from .._codec.levels import unwrap
from .._formats.tfds_output import TfdsOutput, tfds_schema
from .._io.frames import ReadRules
from .._scan.memory import serialize_if_message
from .._scan.options import ReadOptions
from .._write.items import as_drawn
from .._write.options import ERROR, IGNORE, OVERWRITE
from .._write.result import WriteResult
from .._write.tables import TablePayload, as_arrow, is_table
from .keywords import Path, TfdsWriting, spelled_out
from .options import write_options
from .reading import decode
from .writing import write_records, write_table

_SAMPLE = 1000
_VERSION = r"\d+\.\d+\.\d+"


def _peeked(data: Any) -> tuple[Any, Callable[..., WriteResult]]:
    """A table or frame that shows its types, and the writer of all of it."""
    if type(data).__module__.startswith("dask"):
        write = functools.partial(importlib.import_module("arrow_tfr.dask").to_tfrecord, data)
        if not hasattr(data, "dtypes"):
            return _of_items(list(data.take(_SAMPLE, npartitions=-1, warn=False))), write
        heads = (part.head(_SAMPLE) for part in data.partitions)
        sample = next(filter(len, heads), data._meta)
        for name in (name for name, dtype in data.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)):
            sample[name] = sample[name].cat.set_categories(data[name].cat.as_known().cat.categories)
        return sample, write
    if not is_table(data):
        items = as_drawn(data)
        head = list(itertools.islice(items, _SAMPLE))
        return _of_items(head), functools.partial(write_records, itertools.chain(head, items))
    if not isinstance(data, pd.DataFrame) and isinstance(data := as_arrow(data), pa.RecordBatchReader):
        batches = list(itertools.islice(data, 1))
        whole = pa.RecordBatchReader.from_batches(data.schema, itertools.chain(batches, data))
        return pa.Table.from_batches(batches, data.schema), functools.partial(write_table, whole)
    return data, functools.partial(write_table, data)


def _of_items(items: list[Any]) -> Any:
    if all(isinstance(item, Mapping) for item in items):
        return pd.DataFrame(
            {
                key: pd.Series([item.get(key) for item in items], dtype=object)
                for key in dict.fromkeys(itertools.chain(*items))
            }
        )
    return decode(list(map(serialize_if_message, items)))


def _categories(samples: Iterable[Any], name: str) -> list[Any]:
    found: list[Any] = []
    for sample in samples:
        if isinstance(sample, pd.DataFrame):
            column = sample.index.get_level_values(name) if name in sample.index.names else sample.get(name)
            chunks = (
                [pa.DictionaryArray.from_arrays(pa.array([], pa.int32()), pa.array(column.dtype.categories))]
                if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype)
                else []
            )
        else:
            chunks = sample[name].chunks if name in sample.column_names else []
        for chunk in chunks:
            while axes_of(chunk.type)[0]:
                chunk = unwrap(chunk)[1]
            found += chunk.dictionary.drop_null().to_pylist() if pa.types.is_dictionary(chunk.type) else []
    return list(dict.fromkeys(found))


@spelled_out
def write_tfds(
    splits: Any,
    path: Path,
    *,
    name: str | None = None,
    version: str | None = None,
    description: str | None = None,
    **options: Unpack[TfdsWriting],
) -> WriteResult:
    """Write a folder that `tfds.builder_from_directory` loads. `splits` maps names to what any writer takes.

    A path such as "cats/1.0.0" gives `name` and `version`. Any other gives its last part and "1.0.0".
    """
    write = write_options(options)
    if not isinstance(path, str | os.PathLike) or write.mode not in (None, ERROR, OVERWRITE, IGNORE):
        raise OptionError(
            'a TFDS dataset is written whole, to a path, with mode="error", "overwrite" or "ignore".'
        )
    store, root = locate(path, write.storage_options)
    folders = root.split("/")
    own = folders.pop() if re.fullmatch(_VERSION, posixpath.basename(root)) else "1.0.0"
    info = {"name": folders[-1] if name is None else name, "version": own if version is None else version}
    info |= {} if description is None else {"description": description}
    splits = splits if isinstance(splits, Mapping) else {"train": splits}
    for option, value, pattern, form in (
        ("name", info["name"], r"[A-Za-z]\w*", "letters, digits and _, as in my_data"),
        ("version", info["version"], _VERSION, "three numbers, as in 1.0.0"),
        ("description", info.get("description", ""), r"(?s).*", "text"),
        *(
            ("a split's name", split, r"(?!all$)[\w-]+", "letters, digits, _ and -, and not all")
            for split in splits or [None]
        ),
    ):
        if not (isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII)):
            raise OptionError(f"{option}={value!r} is not valid in TFDS. Use {form}.")
    output = TfdsOutput(store, root, write.mode)
    if output.is_ignored:
        return output.ignored(info["name"])

    peeked = {split: _peeked(data) for split, data in splits.items()}
    samples = [sample for sample, _ in peeked.values()]
    given: dict[str, Any] = dict(options)
    for key in ("registry", "types", "shapes", "encodings"):  # They go into the schema.
        given.pop(key, None)
    is_exact = write.spec.float64 == "exact"
    planning = dataclasses.replace(
        write, spec=dataclasses.replace(write.spec, prefers_ragged=True, float64="warn")
    )
    schema = merge(
        [TablePayload(sample, planning).schema for sample in [*filter(len, samples)] or samples], cast=True
    )
    categorical = (field.name for field in schema if pa.types.is_dictionary(axes_of(field.type)[1]))
    schema = tfds_schema(schema, {column: _categories(samples, column) for column in categorical}, is_exact)
    given |= {"schema": schema, "mode": None, "float64": None if is_exact else given.get("float64")}
    given |= {} if write.max_rows or write.max_bytes else {"max_bytes_per_file": "256MB"}
    writers = {split: functools.partial(writer, **given) for split, (_, writer) in peeked.items()}
    return output.write(
        writers, schema, info, ReadOptions(write.spec, ReadRules(2**62), threads=write.threads)
    )
