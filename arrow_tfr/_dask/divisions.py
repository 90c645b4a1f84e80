"""The divisions of a frame whose index rises from each partition to the next."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.nesting import INT64, wire_kind
from arrow_tfr_storage.threads import available_cores, ordered_map

from .._dataset.statistics import summary_of
from .._scan.bounds import bounds_of
from .._scan.splits import Split

# The types whose least and greatest values Arrow can find, and pandas can compare with its index.
_CAN_DIVIDE = [
    getattr(pa.types, f"is_{name}")
    for name in [
        "boolean",
        "integer",
        "float32",
        "float64",
        "decimal",
        "timestamp",
        "date",
        "string",
        "large_string",
        "binary",
    ]
]


def _ends(split: Split, name: str) -> tuple[Any, Any] | None:
    """Return the least and the greatest value of a column in a split, or None if it has a null.

    Whole files are judged by their statistics. Only the column of any other split is read.
    """
    files = [(p.file, summary) for p in split.pieces if p.is_all and (summary := summary_of(p.file))]
    type_ = split.conversion.fields[name].type
    if len(files) == len(split.pieces) > 0 and not split.conversion.predicate and wire_kind(type_) == INT64:
        bounds = bounds_of(name, [name], split.conversion.fields, files)
        if bounds and not (bounds.has_nulls.any() or bounds.low.null_count):
            return pc.min(bounds.low), pc.max(bounds.high)
    values = pa.chunked_array([batch[name] for batch in split.project([name]).batches()], type_)
    if pc.any(values.is_null(nan_is_null=True)).as_py():
        return None
    return pc.min(values), pc.max(values)


def with_divisions(splits: Sequence[Split], name: str) -> tuple[Sequence[Split], tuple[Any, ...] | None]:
    """Return splits and their divisions by a column, or the same splits and None if it is not sorted.

    Neighbours that share a value are joined, and splits with no rows are left out.
    """
    fields = splits[0].conversion.fields
    if name not in fields or not any(test(fields[name].type) for test in _CAN_DIVIDE):
        return splits, None
    kept: list[Split] = []
    lows, high = [], None
    for split, ends in zip(splits, ordered_map(lambda split: _ends(split, name), splits, available_cores())):
        if ends is None or (high is not None and ends[0].is_valid and pc.less(ends[0], high).as_py()):
            return splits, None
        if not ends[0].is_valid:
            continue
        if high is not None and ends[0] == high:
            if not split.pieces:  # The splits of a view cannot be joined.
                return splits, None
            kept[-1] = dataclasses.replace(split, pieces=[*kept[-1].pieces, *split.pieces])
        else:
            kept.append(split)
            lows.append(ends[0])
        high = ends[1]
    return (kept, tuple(pa.array([*lows, high]).to_pandas())) if kept else (splits, None)
