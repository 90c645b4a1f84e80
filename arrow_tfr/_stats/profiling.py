"""Profiling: one pass over typed rows, which produces a profile's JSON document."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.compatibility import is_plain_number
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Leaf, leaves_of
from arrow_tfr_registry.nesting import (
    BYTES,
    axes_of,
    counter_type,
    is_temporal,
    is_text,
    plain_type,
    wire_kind,
)
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type
from arrow_tfr_storage.threads import ordered_map

from .._codec.flatten import Flattener, Part
from .._codec.levels import plain
from .._codec.tables import batch_of, by_size
from .._objects.python_values import python_values
from .._progress import ignore, reported
from .._scan.plan import ScanPlan
from .._scan.splits import Split
from .drift import integer_categories
from .features import Advance
from .tallies import Numbers, Tally

FORMAT_VERSION = 1
SAMPLE_ROWS = 8
MAX_ELEMENTS = 10_000  # A longer vector gets no figures for each element.
_SPLIT_SIZE = 32 << 20  # Fixed, so that the results do not depend on threads or on a scheduler.
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def _leaf_names(name: str, type_: pa.DataType) -> list[str]:
    """Return a name for each leaf of a column. The fields of a struct are named "parent/child"."""
    inner = axes_of(type_)[1]
    if pa.types.is_struct(inner):
        return [leaf for child in inner for leaf in _leaf_names(f"{name}/{child.name}", child.type)]
    return _leaf_names(name, inner.item_type) if pa.types.is_map(inner) else [name]


class _Column:
    """The running statistics of one leaf: its nulls, size, list lengths and values."""

    def __init__(self, name: str, leaf: Leaf) -> None:
        self.name, self.leaf, self.type = name, leaf, plain_type(leaf.value_type)
        self.nulls = self.size = 0
        self.lengths = Numbers()
        is_category = pa.types.is_dictionary(leaf.value_type) and not is_temporal(self.type)
        labels = ("false", "true") if self.type == pa.bool_() else leaf.labels
        self.values = Tally(labels or (() if is_category else None))

    def add(self, parts: list[Part]) -> None:
        """Add the values and list lengths of some batches to this column's statistics."""
        values = parts[0].values if len(parts) == 1 else pa.concat_arrays([part.values for part in parts])
        self.size += values.nbytes
        self.values.add(values)
        if not parts[0].levels:
            self.nulls += values.null_count
            return
        lengths = np.concatenate([part.levels[0].lengths[part.levels[0].present] for part in parts])
        self.nulls += sum(len(part.levels[0]) for part in parts) - len(lengths)
        self.lengths.add(lengths)

    def merge(self, other: "_Column") -> None:
        """Add the statistics of other rows of the same column."""
        self.nulls, self.size = self.nulls + other.nulls, self.size + other.size
        self.lengths.merge(other.lengths)
        self.values.merge(other.values)

    def summary(self) -> dict[str, Any]:
        """Return the column's entry in the profile document."""
        type_, span = self.type, self.values.numbers.span()
        found: dict[str, Any] = {"ends": [str(end) for end in span] if span else None}
        if pa.types.is_null(type_):
            kind = "null"
        elif wire_kind(type_) == BYTES:
            kind, found["ends"] = "text" if is_text(type_) else "bytes", self.values.ends or None
        elif is_temporal(type_):
            kind = "time"
            found["seconds"] = _SECONDS.get(
                getattr(type_, "unit", ""), 86400.0 if type_ == pa.date32() else 1e-3
            )
            found["ends"] = span and python_values(pa.array(span, counter_type(type_)).cast(type_))
        else:
            kind = "number" if self.values.labels is None else "label"
        summary = self.values.summary()
        if kind == "number" and not summary["top"]:
            summary["top"] = integer_categories(summary)
        return {
            "name": self.name,
            "key": self.leaf.key,
            **({"in_lists": True} if self.leaf.in_lists else {}),
            "type": self.leaf.describe() if self.lengths.count else format_type(self.leaf.value_type),
            "kind": kind,
            "nulls": self.nulls,
            "bytes": self.size,
            "lengths": self.lengths.summary() if self.lengths.count else None,
            **found,
            **summary,
        }


def _elements_of(column: _Column) -> list[_Column]:
    """Return a column such as "action[0]" for each element, if a leaf's innermost axis has a fixed size."""
    leaf = column.leaf
    size = leaf.axes[-1] if leaf.axes and is_plain_number(leaf.value_type) else 0
    scalar = dataclasses.replace(leaf, steps=None, shape=(), nesting=None)
    return [
        _Column(f"{column.name}[{n}]", dataclasses.replace(scalar, key=f"{leaf.key}[{n}]"))
        for n in range(size if size <= MAX_ELEMENTS else 0)
    ]


class Profiler:
    """The running statistics of rows under one schema. `sample` has the first few rows."""

    def __init__(self, schema: Schema, per_element: bool = False) -> None:
        """Start with no rows. `per_element` also profiles each element of fixed-size lists of numbers."""
        self.schema, self.rows = schema, 0
        self.sample: list[pa.RecordBatch] = []
        self._columns = [
            list(map(_Column, _leaf_names(field.name, field.type), leaves_of(field))) for field in schema
        ]
        self._elements = {
            column.name: _elements_of(column)
            for columns in self._columns
            for column in columns
            if per_element
        }

    def _all_columns(self) -> list[_Column]:
        """The leaf columns, each followed by its elements if those are profiled too."""
        return [
            each
            for columns in self._columns
            for column in columns
            for each in (column, *self._elements.get(column.name, ()))
        ]

    def run(self, batches: Iterable[pa.RecordBatch]) -> "Profiler":
        """Add these batches to the statistics, and return self."""
        for group in by_size(batches, _SPLIT_SIZE):
            self.rows += sum(map(len, group))
            self._add_to_sample(_copied(batch[:SAMPLE_ROWS]) for batch in group)
            for field, columns in zip(self.schema, self._columns):
                for column, *parts in zip(columns, *(_parts(field, batch) for batch in group)):
                    column.add(parts)
                    if elements := self._elements.get(column.name):
                        values = pa.concat_arrays([part.values for part in parts]).to_numpy(
                            zero_copy_only=False
                        )
                        for element, own in zip(elements, values.reshape(-1, len(elements)).T):
                            element.add([Part([], pa.array(own))])
        return self

    def _add_to_sample(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Add rows to the sample until it has `SAMPLE_ROWS`."""
        batches = iter(batches)
        while room := SAMPLE_ROWS - sum(map(len, self.sample)):
            batch = next(batches, None)
            if batch is None:
                break
            self.sample.append(batch[:room])

    def merge(self, other: "Profiler") -> "Profiler":
        """Add the statistics of rows that follow ours, and return self."""
        self.rows += other.rows
        self._add_to_sample(other.sample)
        for column, more in zip(self._all_columns(), other._all_columns()):
            column.merge(more)
        return self

    def document(self, filtered: dict[str, list[str]] | None = None) -> dict[str, Any]:
        """Return the profile as JSON values. `filtered` has the text of the filter's tests, by column."""
        return {
            "format_version": FORMAT_VERSION,
            "rows": self.rows,
            "filtered": filtered or {},
            "columns": [column.summary() for column in self._all_columns()],
        }


def _copied(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Copy a slice of a batch, so that it does not keep the whole batch in memory."""
    return batch_of([pa.concat_arrays([column]) for column in batch.columns], batch.schema, len(batch))


def _parts(field: Field, batch: pa.RecordBatch) -> Iterator[Part]:
    """Flatten a field's column into one part for each leaf."""
    return Flattener().parts(plain(batch[field.name]), field.type)


def _profile_split(split: Split, per_element: bool) -> Profiler:
    """Profile one split of the source on one thread, as a Dask task."""
    single_threaded = dataclasses.replace(split, options=dataclasses.replace(split.options, threads=1))
    return Profiler(split.conversion.schema, per_element).run(single_threaded.batches())


def profile_plan(
    plan: ScanPlan,
    scheduler: Any = None,
    advance: Advance = ignore,
    per_element: bool = False,
) -> Profiler:
    """Profile all the rows of a scan plan, on threads or on a Dask scheduler."""
    if scheduler is None and any(file.handle for file in plan.snapshot.files):
        return Profiler(plan.schema, per_element).run(reported(plan.batches(), advance))
    splits = plan.splits(_SPLIT_SIZE)
    total = Profiler(plan.schema, per_element)
    for part in (
        ordered_map(
            functools.partial(_profile_split, per_element=per_element),
            splits,
            plan.options.threads,
            waits=True,
        )
        if scheduler is None
        else _profile_on_dask(splits, scheduler, per_element)
    ):
        advance(part.rows)
        total.merge(part)
    return total


def _profile_on_dask(splits: list[Split], scheduler: Any, per_element: bool) -> Iterator[Profiler]:
    """Profile the splits as Dask tasks, and yield the results in order."""
    import dask

    tasks = [
        dask.delayed(_profile_split, pure=False)(dask.delayed(split, traverse=False), per_element)
        for split in splits
    ]
    for start in range(0, len(tasks), 256):  # This limits how many results are in memory at once.
        yield from dask.compute(*tasks[start : start + 256], scheduler=scheduler)
