"""Samples the start of each split's data, to find the one schema that all splits of a TFDS folder share."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_registry.nesting import axes_of
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.union import merge

from .._codec.levels import unwrap
from .._scan.memory import DecodePlan
from .._scan.options import ReadOptions
from .._write.items import ItemPayload, as_drawn
from .._write.job import WriteJob
from .._write.options import WriteOptions
from .._write.result import WriteResult
from .._write.tables import TablePayload, as_arrow, is_table
from .features import tfds_schema

_SAMPLE_ROWS = 1000


Writer = Callable[..., WriteResult]  # It takes a Destination, and WriteOptions as `options`.


class SplitData(NamedTuple):
    """A sample of one split's data, and a function that writes all of the data, including the sample."""

    samples: list[Any]  # tables or frames that show its types
    categories: dict[str, dict[Any, None]]  # each column's categories, as an ordered set
    write: Writer


def _table_writer(data: Any) -> Writer:
    """Return a function that writes a table to a destination."""
    return lambda place, options: WriteJob(place, options, is_table=True).run(
        functools.partial(TablePayload, data)
    )


def _item_writer(items: Iterable[Any]) -> Writer:
    """Return a function that writes dicts, messages or bytes to a destination."""
    return lambda place, options: WriteJob(place, options, is_table=False).run(
        functools.partial(ItemPayload, items)
    )


def _dask_writer(data: Any) -> Writer:
    """Return a function that writes a Dask collection to a destination."""
    from .._dask.write import write_collection

    return lambda place, options: write_collection(
        data, place, dataclasses.replace(options, threads=1), None, True
    )


def peek(data: Any, files: contextlib.ExitStack) -> SplitData:
    """Sample any data that a writer takes, without using it up. `files` closes any temporary file later."""
    if type(data).__module__.startswith("dask"):
        write = _dask_writer(data)
        if not hasattr(data, "dtypes"):
            return _split_data(
                [_table_of_items(list(data.take(_SAMPLE_ROWS, npartitions=-1, warn=False)))], write
            )
        return _split_data(_partition_heads(data), write)
    if not is_table(data):
        items = as_drawn(data)
        head = list(itertools.islice(items, _SAMPLE_ROWS))
        return _split_data([_table_of_items(head)], _item_writer(itertools.chain(head, items)))
    if type(data).__name__ == "DuckDBPyRelation":  # Its connection has one open result at a time.
        return _split_data([pa.table(data.limit(1))], _table_writer(data))
    if not isinstance(data, pd.DataFrame):
        data = as_arrow(data)
    if isinstance(data, pd.DataFrame | pa.Table):
        return _split_data([data], _table_writer(data))
    categories: dict[str, dict[Any, None]] = {}
    if any(pa.types.is_dictionary(axes_of(type_)[1]) for type_ in data.schema.types):
        # Even the last batch may bring a new category, so read the whole stream and spool it to a file.
        spool = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with pa.ipc.new_stream(spool, data.schema) as writer:
            for batch in data:
                _add_categories(categories, pa.Table.from_batches([batch]))
                writer.write_batch(batch)
        spool.seek(0)
        data = pa.ipc.open_stream(spool)
    batches = list(itertools.islice(data, 1))
    whole = pa.RecordBatchReader.from_batches(data.schema, itertools.chain(batches, data))
    return SplitData([pa.Table.from_batches(batches, data.schema)], categories, _table_writer(whole))


def _split_data(samples: list[Any], write: Writer) -> SplitData:
    """Build a SplitData whose categories are those of the first sample."""
    split = SplitData(samples, {}, write)
    _add_categories(split.categories, samples[0])
    return split


def _partition_heads(frame: Any) -> list[pd.DataFrame]:
    """Return the first rows of enough partitions of a Dask frame to show a value in every object column.

    Their categorical columns are given the categories of the whole frame.
    """
    heads: list[pd.DataFrame] = []
    untyped = [name for name, dtype in frame.dtypes.items() if dtype.type is np.object_]
    for head in filter(len, (part.head(_SAMPLE_ROWS) for part in frame.partitions)):
        before, untyped = untyped, [name for name in untyped if all(map(_is_blank, head[name]))]
        if not heads or before != untyped:
            heads.append(head)
        if not untyped:
            break
    heads = heads or [frame._meta.copy()]
    for name in (name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)):
        known = frame[name].cat.as_known().cat.categories
        for head in heads:
            head[name] = head[name].cat.set_categories(known)
    return heads


def _is_blank(cell: Any) -> bool:
    """Tell whether a cell shows no type: it is missing, or a list with nothing but such cells."""
    return all(map(_is_blank, cell)) if isinstance(cell, list | np.ndarray) else pd.isna(cell) is True


def _table_of_items(items: list[Any]) -> pd.DataFrame | pa.Table:
    """Return dicts as a pandas frame, or decode other items, such as serialized records, into a table."""
    if all(isinstance(item, Mapping) for item in items):
        return pd.DataFrame(
            {
                key: pd.Series([item.get(key) for item in items], dtype=object)
                for key in dict.fromkeys(itertools.chain(*items))
            }
        )
    return DecodePlan(ReadOptions()).decode(items)


def _add_categories(found: dict[str, dict[Any, None]], data: pd.DataFrame | pa.Table) -> None:
    """Add the categories of each categorical column of `data` to `found`, keeping their order."""
    if isinstance(data, pd.DataFrame):
        levels = [(name, data.index.get_level_values(n)) for n, name in enumerate(data.index.names)]
        for name, column in (*levels, *data.items()):
            if isinstance(column.dtype, pd.CategoricalDtype):
                found.setdefault(name, {}).update(dict.fromkeys(column.dtype.categories))
        return
    for name, column in zip(data.column_names, data.columns):
        if not pa.types.is_dictionary(axes_of(column.type)[1]):
            continue
        for chunk in column.chunks:
            while axes_of(chunk.type)[0]:
                chunk = unwrap(chunk)[1]
            found.setdefault(name, {}).update(dict.fromkeys(chunk.dictionary.drop_null().to_pylist()))


def common_schema_of(splits: Collection[SplitData], options: WriteOptions) -> Schema:
    """Return the schema, in TFDS's layout, that all the splits are written under."""
    spec = dataclasses.replace(options.spec, prefers_ragged=True, float64=None)
    samples = [sample for split in splits for sample in split.samples]
    filled = [sample for sample in samples if len(sample)] or samples
    schema = merge([TablePayload(sample, WriteOptions(spec)).schema for sample in filled], cast=True)
    categories = {
        name: list(dict.fromkeys(value for split in splits for value in split.categories.get(name, ())))
        for name in schema.names
    }
    return tfds_schema(schema, categories, options.spec.float64 == "exact")
