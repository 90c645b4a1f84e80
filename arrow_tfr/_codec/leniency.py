"""Reading a declared type from features of another kind, and values that do not fit as nulls."""

import collections
import dataclasses
import struct
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.nesting import BYTES, INT64, axes_of

from .levels import Level, Mismatch, unwrap, wrap
from .overrides import Overrides

NULL_ADVICE = 'Declare the type that it has, or pass on_mismatch="null".'


@dataclasses.dataclass(frozen=True)
class Leniency:
    columns: frozenset[str] = frozenset()  # that it applies to
    stated: Overrides = dataclasses.field(
        default_factory=Overrides
    )  # the types of keys that are no fields yet
    nulls: bool = False


def mismatch_warnings(*parts: Mapping[str, int]) -> list[str]:
    counts = sum(map(collections.Counter, filter(None, parts)), collections.Counter[str]())
    found = ", ".join(f"{count:,} in {name!r}" for name, count in sorted(counts.items())[:50] if count)
    return [f"values that do not fit their declared type were read as null: {found}."] if found else []


def across(array: pa.Array, to: pa.DataType) -> tuple[pa.Array, np.ndarray]:
    """Decoded numbers as the other kind, int64 or a float, and the rows in which any would change."""
    levels: list[Level] = []
    values, type_ = array, to
    while axes_of(values.type)[0]:
        (level,), values = unwrap(values)
        levels, type_ = [*levels, level], pa.list_(type_)
    before = values.fill_null(0).to_numpy()
    with np.errstate(invalid="ignore"):
        after = before.astype(to.to_pandas_dtype())
        wide = before if before.dtype.kind == "f" else after
        changed = (after.astype(before.dtype) != before) | (wide >= 2.0**63)
    rows = np.flatnonzero(changed)
    for level in reversed(levels):
        rows = np.searchsorted(level.offsets, rows, "right") - 1
    converted = pa.array(after, mask=values.is_null().to_numpy(False) if values.null_count else None)
    return wrap(type_, levels, converted), np.unique(rows)


def rows_with_values(array: pa.Array, *, negative: bool = False) -> np.ndarray:
    rows = np.arange(len(array))
    while axes_of(array.type)[0]:
        rows, array = rows[pc.list_parent_indices(array).to_numpy()], array.flatten()
    return np.unique(
        rows[(pc.less(array, 0).fill_null(False) if negative else array.is_valid()).to_numpy(False)]
    )


def without(array: pa.Array, rows: np.ndarray) -> pa.Array:
    """With nulls in those rows."""
    mask = np.zeros(len(array), bool)
    mask[rows] = True
    return array.take(pa.array(np.arange(len(array)), mask=mask))


def misfits(attempt: Callable[[int, int], object], start: int, stop: int) -> list[int]:
    """The rows for which `attempt`, given a range of them, raises Mismatch."""
    if start == stop:
        return []
    try:
        attempt(start, stop)
    except Mismatch as mismatch:
        row = start + mismatch.index
    else:
        return []
    middle = (row + 1 + stop) // 2  # Halving keeps the work in proportion where most rows mismatch.
    return [
        *misfits(attempt, start, row),
        row,
        *misfits(attempt, row + 1, middle),
        *misfits(attempt, middle, stop),
    ]


@dataclasses.dataclass
class Conformed:
    """Records in which some keys were given one kind. That is done record by record, by protobuf."""

    data: bytes
    starts: np.ndarray
    ends: np.ndarray
    where: Callable[[int], dict[str, Any]]
    misfits: dict[str, list[int]]  # by key, the records that have lost it
    found: dict[str, str]  # and what the first of them held

    @classmethod
    def of(cls, records: Any, first: int, kinds: Mapping[str, str], unsigned: Collection[str]) -> "Conformed":
        from google.protobuf.message import DecodeError

        from .._messages import SequenceExample

        found: dict[str, str] = {}
        lost, payloads = collections.defaultdict(list), [b""] * first
        for row, (start, end) in enumerate(
            zip(records.starts[first:].tolist(), records.ends[first:].tolist()), first
        ):
            payload = bytes(records.data[start:end])
            try:
                message = SequenceExample.FromString(payload)
            except DecodeError:  # The core says what it is.
                message = SequenceExample()
            for key, kind in kinds.items():
                for holder in (message.context.feature, message.feature_lists.feature_list):
                    features = getattr(holder[key], "feature", [holder[key]]) if key in holder else ()
                    if others := [f for f in features if f.WhichOneof("kind") not in (None, f"{kind}_list")]:
                        if bad := next(
                            filter(None, [_convert(feature, kind, key in unsigned) for feature in others]),
                            None,
                        ):
                            del holder[key]
                            lost[key].append(row)
                            found.setdefault(key, bad)
                        payload = message.SerializeToString()
            payloads.append(payload)
        bounds = np.cumsum([0, *map(len, payloads)])
        return cls(b"".join(payloads), bounds[:-1], bounds[1:], records.where, lost, found)


def _convert(feature: Any, kind: str, is_unsigned: bool) -> str | None:
    """In place. Else it says what the feature holds."""
    name = feature.WhichOneof("kind")
    values = list(getattr(feature, name).value)
    if values and BYTES in (kind, name.removesuffix("_list")):
        return f"is a {name.title().replace('_', '')}"
    for value in values:
        if not (
            value.is_integer() and abs(value) < 2**63 and not (is_unsigned and value < 0)
            if kind == INT64
            else struct.unpack("f", struct.pack("f", value))[0] == value
        ):
            return f"holds {value!r}"
    target = getattr(feature, f"{kind}_list")
    target.SetInParent()
    target.value.extend(map(int if kind == INT64 else float, values))
    return None
