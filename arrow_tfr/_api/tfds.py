"""`write_tfds`."""

import contextlib
import dataclasses
import functools
import importlib
import itertools
import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np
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


class _Split(NamedTuple):
    samples: list[Any]  # tables or frames that show its types
    categories: dict[str, dict[Any, None]]  # by column, in their order
    write: Callable[..., WriteResult]


def _peeked(data: Any, files: contextlib.ExitStack) -> _Split:
    if type(data).__module__.startswith("dask"):
        write = functools.partial(importlib.import_module("arrow_tfr.dask").to_tfrecord, data)
        if not hasattr(data, "dtypes"):
            return _split([_of_items(list(data.take(_SAMPLE, npartitions=-1, warn=False)))], write)
        return _split(_heads(data), write)
    if not is_table(data):
        items = as_drawn(data)
        head = list(itertools.islice(items, _SAMPLE))
        return _split([_of_items(head)], functools.partial(write_records, itertools.chain(head, items)))
    if type(data).__name__ == "DuckDBPyRelation":  # Its connection has one open result at a time.
        return _split([pa.table(data.limit(1))], functools.partial(write_table, data))
    if isinstance(data, pd.DataFrame) or isinstance(data := as_arrow(data), pa.Table):
        return _split([data], functools.partial(write_table, data))
    categories: dict[str, dict[Any, None]] = {}
    if any(pa.types.is_dictionary(axes_of(type_)[1]) for type_ in data.schema.types):
        # Its last batch may bring a new category.
        spool = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with pa.ipc.new_stream(spool, data.schema) as writer:
            for batch in data:
                _add_categories(categories, pa.Table.from_batches([batch]))
                writer.write_batch(batch)
        spool.seek(0)
        data = pa.ipc.open_stream(spool)
    batches = list(itertools.islice(data, 1))
    whole = pa.RecordBatchReader.from_batches(data.schema, itertools.chain(batches, data))
    return _Split(
        [pa.Table.from_batches(batches, data.schema)], categories, functools.partial(write_table, whole)
    )


def _split(samples: list[Any], write: Callable[..., WriteResult]) -> _Split:
    split = _Split(samples, {}, write)
    _add_categories(split.categories, samples[0])
    return split


def _heads(frame: Any) -> list[pd.DataFrame]:
    """Of a Dask frame's partitions, until each column of objects has shown a value."""
    heads: list[pd.DataFrame] = []
    untyped = [name for name, dtype in frame.dtypes.items() if dtype.type is np.object_]
    for head in filter(len, (part.head(_SAMPLE) for part in frame.partitions)):
        before, untyped = untyped, [name for name in untyped if all(map(_is_blank, head[name]))]
        heads += [head] if not heads or before != untyped else []
        if not untyped:
            break
    heads = heads or [frame._meta.copy()]
    for name in (name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)):
        known = frame[name].cat.as_known().cat.categories
        for head in heads:
            head[name] = head[name].cat.set_categories(known)
    return heads


def _is_blank(cell: Any) -> bool:
    return all(map(_is_blank, cell)) if isinstance(cell, list | np.ndarray) else pd.isna(cell) is True


def _of_items(items: list[Any]) -> Any:
    if all(isinstance(item, Mapping) for item in items):
        return pd.DataFrame(
            {
                key: pd.Series([item.get(key) for item in items], dtype=object)
                for key in dict.fromkeys(itertools.chain(*items))
            }
        )
    return decode(list(map(serialize_if_message, items)))


def _add_categories(found: dict[str, dict[Any, None]], data: pd.DataFrame | pa.Table) -> None:
    if isinstance(data, pd.DataFrame):
        levels = [(name, data.index.get_level_values(n)) for n, name in enumerate(data.index.names)]
        for name, column in (*levels, *data.items()):
            if isinstance(column.dtype, pd.CategoricalDtype):
                found.setdefault(name, {}).update(dict.fromkeys(column.dtype.categories))
        return
    for name, column in zip(data.column_names, data.columns):
        for chunk in column.chunks if pa.types.is_dictionary(axes_of(column.type)[1]) else ():
            while axes_of(chunk.type)[0]:
                chunk = unwrap(chunk)[1]
            found.setdefault(name, {}).update(dict.fromkeys(chunk.dictionary.drop_null().to_pylist()))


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

    with contextlib.ExitStack() as files:
        return _write(output, {split: _peeked(data, files) for split, data in splits.items()}, info, options)


def _write(
    output: TfdsOutput, splits: Mapping[str, _Split], info: dict[str, Any], options: Mapping[str, Any]
) -> WriteResult:
    write, samples = write_options(options), [sample for split in splits.values() for sample in split.samples]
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
    categories = {
        name: list(
            dict.fromkeys(value for split in splits.values() for value in split.categories.get(name, ()))
        )
        for name in schema.names
    }
    schema = tfds_schema(schema, categories, is_exact)
    given |= {"schema": schema, "mode": None, "float64": None if is_exact else given.get("float64")}
    given |= {} if write.max_rows or write.max_bytes else {"max_bytes_per_file": "256MB"}
    writers = {name: functools.partial(split.write, **given) for name, split in splits.items()}
    return output.write(
        writers, schema, info, ReadOptions(write.spec, ReadRules(2**62), threads=write.threads)
    )
