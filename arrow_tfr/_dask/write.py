"""Writing a Dask frame or bag as the tasks of a write job."""

import dataclasses
import functools
import re
from collections.abc import Iterable
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

import dask
from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.nesting import axes_of
from arrow_tfr_registry.record_types import ELWC, EXAMPLES, MESSAGE
from arrow_tfr_registry.schema import LAYOUT_KEY, Schema

from .._codec.messages import UNKNOWN_FIELDS
from .._codec.planning import SchemaSpec
from .._objects.from_frame import NAN_KEY
from .._write.items import ItemPayload, as_drawn
from .._write.job import WriteJob
from .._write.options import WriteOptions
from .._write.receipts import Receipt, common_schema
from .._write.tables import TablePayload
from .read import origins_of

_CONTAINER_TEXT = re.compile(r"\[.*\]|\{('.*)?\}|\(.*,.*\)", re.DOTALL)


def _materialize(items: Iterable[Any]) -> list[Any]:
    """Return a bag's partition as a list.

    A partition may be a generator, which no worker can send and a retried task would find used up. This runs
    as the last step of the bag itself, so that Dask fuses it with the task that makes the generator.
    """
    return list(as_drawn(items))


def _write_partition(job: WriteJob, data: Any, task: int, index: bool | None, _begun: None) -> Receipt:
    """Write one partition and return its receipt. `_begun` only makes the task wait for `WriteJob.begin`."""
    try:
        if not isinstance(data, pd.DataFrame):
            return job.write(ItemPayload(data, job.options), task)
        data = data.copy(deep=False)
        # Ignore the layout in `attrs`, since only some of Dask's operations keep it.
        data.attrs = {name: data.attrs[name] for name in (NAN_KEY, UNKNOWN_FIELDS) if name in data.attrs}
        _refuse_dask_text(data, job.options.spec)
        return job.write(TablePayload(data, job.options, index), task)
    except SchemaError as error:
        error.args = (f"{error.args[0]} (This is partition {task}.)",)
        raise


def _refuse_dask_text(df: pd.DataFrame, spec: SchemaSpec) -> None:
    """Raise for a string column that looks like lists or dicts that Dask turned into text.

    By default Dask turns object columns into strings, so [0, 1, 2] arrives as "[0, 1, 2]". The user can
    confirm such text by declaring its type.
    """
    for label, column in df.items():
        if not isinstance(column.dtype, pd.StringDtype):
            continue
        sample = column.head(1000).dropna().head(20)
        if not len(sample) or not all(map(_CONTAINER_TEXT.fullmatch, sample)):
            continue
        name = str(label)
        declared = spec.declared(name)
        nested = declared is not None and (axes_of(declared.type)[0] or pa.types.is_nested(declared.type))
        if nested or declared is None or name in spec.sequence or spec.overrides.shape_of(name):
            raise SchemaError(
                f"{name!r} looks like lists or dicts that Dask has turned into text. Build the frame under "
                "dask.config.set({'dataframe.convert-string': False}), or confirm the text with types=.",
                column=name,
            )


def _as_read(layout: Schema, names: list[Any], options: WriteOptions) -> WriteOptions:
    """Return options that write ranking lists or messages back as what they were, and not as Examples."""
    if layout.record_type == ELWC and EXAMPLES in names:
        return dataclasses.replace(options, spec=dataclasses.replace(options.spec, record_type=ELWC))
    if layout.record_type == MESSAGE and names == layout.names:
        return dataclasses.replace(options, spec=dataclasses.replace(options.spec, schema=layout))
    return options


def write_collection(data: Any, path: Any, options: WriteOptions, index: bool | None, compute: bool) -> Any:
    """Write a Dask frame or bag and return the WriteResult or, unless `compute`, a Delayed of it."""
    is_frame = isinstance(data, dd.DataFrame)
    partitions = (data if is_frame else data.map_partitions(_materialize)).to_delayed()
    attrs = data._meta.attrs if is_frame else {}
    options = dataclasses.replace(options, origins=tuple(origins_of(partitions[0].dask, attrs)))
    if LAYOUT_KEY in attrs and options.spec.schema is None and options.spec.record_type is None:
        options = _as_read(Schema.from_json(attrs[LAYOUT_KEY]), list(data.columns), options)
    job = WriteJob(path, options, is_table=is_frame, in_tasks=True)
    if job.is_ignored:
        return job.skipped_result() if compute else dask.delayed(job.skipped_result)()
    spec = job.options.spec
    job.check(spec.schema if isinstance(spec.schema, Schema) else None)

    task = functools.partial(dask.delayed, pure=False)
    shared = task(job, traverse=False)  # so that the graph holds it once
    begun = None if compute else task(WriteJob.begin)(shared, commits_here=False)
    write, conform, finish = map(task, (_write_partition, WriteJob.conform, WriteJob.finish))
    receipts = [write(shared, partition, number, index, begun) for number, partition in enumerate(partitions)]
    if is_frame and (spec.schema is None or spec.inherited) and len(receipts) > 1:
        schema = task(common_schema)(receipts)
        receipts = [conform(shared, receipt, schema) for receipt in receipts]
    staged = task(WriteJob.staged)(shared, receipts) if job.steps else None
    finished = [finish(shared, staged, step) for step in range(job.steps)]
    if not compute:
        return task(WriteJob.commit)(shared, receipts, finished)

    # The client commits, so that nothing can land after it has given the write up and removed its files.
    with job.aborted_on_error():
        job.begin()
        results = dask.compute(receipts, finished)
    return job.commit(*results)
