"""A Dask frame or bag into a dataset or a shard set.

Each partition is written in one pass, under the schema that its own values give. One task then finds the
schema that holds them all, and a partition whose records would differ under it (integers where others
have floats, empty lists of the wrong kind) is written again from its own files.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

import dask
from arrow_tfr_registry.compatibility import widens
from arrow_tfr_registry.errors import SchemaError
from arrow_tfr_registry.layout import Claims, Leaf
from arrow_tfr_registry.nesting import axes_of, plain_type
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.union import merge

from .._options import Path, ReadOptions, WriteOptions
from .._read.plan import Plan
from .._read.scan import decode_pieces
from .._write.content import Content, Payload
from .._write.items import ItemPayload, as_drawn
from .._write.result import WriteResult
from .._write.tables import TablePayload
from .._write.target import Target, packing_for
from ..convert.dicts import KeyTypes
from ..convert.findings import Findings
from ..convert.notes import merge_notes
from ..convert.planning import Wishes
from ..storage.files import DataFile
from ..storage.manifest import Entry
from ..storage.parts import PartWriter
from ..storage.ranges import Piece
from ..storage.shards import ShardWrite

_CONTAINER_TEXT = re.compile(r"\[.*\]|\{('.*)?\}|\(.*,.*\)", re.DOTALL)


@dataclasses.dataclass
class _Written:
    entries: list[Entry]
    content: Content


class _Job:
    """What every task needs. No dataclass: Dask would take that apart."""

    def __init__(self, target: Target, index: bool | None) -> None:
        self.parts: PartWriter = target.part_writer()
        self.index = index
        self.options = target.options
        if isinstance(target.write, ShardWrite):  # These files are only staged, to be cut into shards.
            self.options = dataclasses.replace(self.options, compression=None)

    def write(self, payload: Payload, task: int) -> _Written:
        with packing_for(self.options) as packing:
            return _Written(self.parts.write(payload.blocks(), task, packing), payload.content())


def _held(items: Iterable[Any]) -> list[Any]:
    """A bag's partition may be a generator, which a retried task finds used up and no worker can send.

    As the last step of the bag itself, this is fused with the task that makes the generator.
    """
    return list(as_drawn(items))


def _write_partition(job: _Job, data: Any, task: int, _begun: None) -> _Written:
    try:
        if not isinstance(data, pd.DataFrame):
            return job.write(ItemPayload(data, job.options), task)
        data = data.copy(deep=False)
        data.attrs = {}  # Which partitions keep a layout is an accident of the operations that made them.
        findings = Findings()
        _check_for_dask_text(data, job.options.wishes, findings)
        return job.write(TablePayload(data, job.options, job.index, findings), task)
    except SchemaError as error:
        error.args = (f"{error.args[0]} (This is partition {task}.)",)
        raise


def _check_for_dask_text(df: pd.DataFrame, wishes: Wishes, findings: Findings) -> None:
    """By default Dask turns object columns into strings, so [0, 1, 2] arrives as "[0, 1, 2]"."""
    for label, column in df.items():
        if not isinstance(column.dtype, pd.StringDtype):
            continue
        sample = column.head(1000).dropna().head(20)
        if not len(sample) or not all(map(_CONTAINER_TEXT.fullmatch, sample)):
            continue
        name = str(label)
        declared = wishes.declared(name)
        nested = declared is not None and (axes_of(declared.type)[0] or pa.types.is_nested(declared.type))
        if nested or name in (*wishes.sequence, *(wishes.dynamic or ())) or wishes.overrides.shape_of(name):
            lost = Findings({("dask text", name)})
            raise SchemaError(str(lost.warnings()[0]), column=name)
        if declared is None:
            findings.add("dask text", name)


def _common_schema(written: list[_Written]) -> Schema | None:
    """Empty partitions have no say, unless all are: their dtypes are often only guesses."""
    filled = [part for part in written if part.entries] or written
    schemas = [part.content.schema for part in filled]
    return None if None in schemas else merge(list(dict.fromkeys(schemas)), cast=True)  # type: ignore[arg-type]


def _conform(job: _Job, part: _Written, schema: Schema | None, task: int) -> _Written:
    own = part.content.schema
    if own is None or schema is None or own == schema or not part.entries:
        return part
    claims = Claims(schema._leaves)
    differing = [
        leaf
        for leaf in own._leaves
        if not _same_on_the_wire(leaf, claims.owner(leaf.key, leaf.in_lists, leaf.kind))
    ]
    if not differing:
        return part

    findings = part.content.findings
    findings.add(
        "mixed numbers",
        *(
            leaf.column
            for leaf in differing
            if pa.types.is_integer(leaf.value_type) and _is_float(schema, leaf.column)
        ),
    )
    files = [DataFile(job.parts.fs, f"{job.parts.root}/{entry.path}", entry.bytes) for entry in part.entries]
    plan = Plan(own, tuple(own.names), notes=part.content.notes)
    batches = decode_pieces(plan, map(Piece, files), ReadOptions.of(threads=1, max_record_size=2**62))
    wishes = Wishes(schema, float64="float32" if job.options.wishes.float64 == "float32" else "warn")
    reader = pa.RecordBatchReader.from_batches(own.to_arrow(), batches)
    again = job.write(TablePayload(reader, dataclasses.replace(job.options, wishes=wishes)), task)
    findings.add("rounded", *(column for loss, column in again.content.findings.losses if loss == "rounded"))
    return _Written(again.entries, part.content)


def _same_on_the_wire(own: Leaf, common: Leaf | None) -> bool:
    if own.is_untyped and not own.axes:  # Nothing was written.
        return True
    if common is None or (common.kind, common.encoding) != (own.kind, own.encoding):
        return False
    if own.is_untyped or own.value_type == common.value_type:
        return True
    return not own.encoding and widens(plain_type(own.value_type), plain_type(common.value_type))


def _is_float(schema: Schema, column: str) -> bool:
    return any(pa.types.is_floating(leaf.value_type) for leaf in schema[column]._leaves)


def _total(written: list[_Written], wishes: Wishes) -> Content:
    findings = Findings()
    for part in written:
        findings.update(part.content.findings)
    filled = [part.content for part in written if part.entries] or [part.content for part in written]
    if all(content.keys is not None for content in filled):
        keys = KeyTypes()
        keys.negative.update(*(content.keys.negative for content in filled if content.keys))
        for key, type_ in itertools.chain.from_iterable((content.keys or {}).items() for content in filled):
            if keys.get(key) != type_ and (key not in keys or not pa.types.is_null(type_)):
                keys.add(key, type_, wishes)
        return Content(
            None if any(content.schema is None for content in filled) else keys.schema(wishes),
            findings,
            keys=keys,
        )
    schema = _common_schema(written)
    if schema is None:
        return Content(None, findings)
    return Content(schema, findings, merge_notes([content.notes for content in filled], schema))


def _staged(written: list[_Written]) -> list[Entry]:
    return [entry for part in written for entry in part.entries]


def _cut_shard(holder: "_Committer", staged: list[Entry], index: int) -> Entry:
    write = holder.target.write
    assert isinstance(write, ShardWrite)
    start, end = write.bounds(sum(entry.rows for entry in staged))[index : index + 2]
    with packing_for(holder.target.options) as packing:
        return write.write_shard(index, write.staged_rows(staged, start, end), packing)


class _Committer:
    def __init__(self, target: Target) -> None:
        self.target = target

    def begin(self) -> None:
        self.target.begin()

    def commit(self, written: list[_Written], shards: list[Entry] | None) -> WriteResult:
        with self.target.undone_on_error():
            content = _total(written, self.target.options.wishes)
            return self.target.commit(_staged(written) if shards is None else shards, content)


def write_collection(data: Any, path: Path, options: WriteOptions, index: bool | None, compute: bool) -> Any:
    is_frame = isinstance(data, dd.DataFrame)
    target = Target.plan(path, options, is_table=is_frame, in_parts=True)
    if target.is_ignored:
        return target.ignored() if compute else dask.delayed(target.ignored)()
    wishes = target.options.wishes
    if isinstance(wishes.schema, Schema):
        target.check_schema(wishes.schema)

    task = functools.partial(dask.delayed, pure=False)
    committer = _Committer(target)
    job = task(_Job(target, index), traverse=False)
    begun = None if compute else task(committer.begin)()
    write = task(_write_partition)
    partitions = (data if is_frame else data.map_partitions(_held)).to_delayed()
    written = [write(job, partition, number, begun) for number, partition in enumerate(partitions)]
    if is_frame and (wishes.schema is None or wishes.inherited) and len(written) > 1:
        schema, conform = task(_common_schema)(written), task(_conform)
        written = [conform(job, part, schema, number) for number, part in enumerate(written)]
    shards = None
    if isinstance(target.write, ShardWrite):
        staged, holder = task(_staged)(written), task(committer, traverse=False)
        shards = [task(_cut_shard)(holder, staged, number) for number in range(target.write.shards.total)]
    if not compute:
        return task(committer.commit)(written, shards)

    # The client commits, so that nothing can land after it has given the write up and removed its files.
    with target.undone_on_error():
        target.begin()
        results = dask.compute(written, shards)
    return committer.commit(*results)
