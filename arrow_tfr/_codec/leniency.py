"""Reading features of another kind as a declared type, and reading values that do not fit as nulls."""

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
    """How a read treats values that differ from their declared type."""

    columns: frozenset[str] = frozenset()  # the columns that may be converted from another kind
    # The declared types of keys that have no field yet.
    stated: Overrides = dataclasses.field(default_factory=Overrides)
    nulls: bool = False  # whether values that do not fit are read as null, instead of raising


def mismatch_warnings(*parts: Mapping[str, int]) -> list[str]:
    """Add up counts, by column, of values that were read as null, and return a warning if there are any."""
    counts = sum(map(collections.Counter, filter(None, parts)), collections.Counter[str]())
    found = ", ".join(f"{count:,} in {name!r}" for name, count in sorted(counts.items())[:50] if count)
    return [f"values that do not fit their declared type were read as null: {found}."] if found else []


def cast_numbers(array: pa.Array, to: pa.DataType) -> tuple[pa.Array, np.ndarray]:
    """Convert decoded integers to floats or the reverse, keeping any lists around them.

    Return the new array, and the indexes of the rows in which a value changed.
    """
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
    """Return the indexes of the rows that hold a value at any depth, or a negative one if `negative`."""
    rows = np.arange(len(array))
    while axes_of(array.type)[0]:
        rows, array = rows[pc.list_parent_indices(array).to_numpy()], array.flatten()
    matches = pc.less(array, 0).fill_null(False) if negative else array.is_valid()
    return np.unique(rows[matches.to_numpy(False)])


def without(array: pa.Array, rows: np.ndarray) -> pa.Array:
    """Return the array with the given rows set to null."""
    mask = np.zeros(len(array), bool)
    mask[rows] = True
    return array.take(pa.array(np.arange(len(array)), mask=mask))


def misfits(attempt: Callable[[int, int], object], start: int, stop: int) -> list[int]:
    """Return the rows from `start` to `stop` that make `attempt(start, stop)` raise Mismatch."""
    if start == stop:
        return []
    try:
        attempt(start, stop)
    except Mismatch as mismatch:
        row = start + mismatch.index
    else:
        return []
    middle = (row + 1 + stop) // 2  # Halving avoids quadratic work where most rows mismatch.
    return [
        *misfits(attempt, start, row),
        row,
        *misfits(attempt, row + 1, middle),
        *misfits(attempt, middle, stop),
    ]


@dataclasses.dataclass
class Conformed:
    """A copy of some records, rewritten so that each of certain keys has a single kind.

    The rewriting is done record by record, with protobuf.
    """

    data: bytes
    starts: np.ndarray
    ends: np.ndarray
    where: Callable[[int], dict[str, Any]]
    misfits: dict[str, list[int]]  # by key, the indexes of the records that it was removed from
    found: dict[str, str]  # by key, a description of the first value that did not fit

    @classmethod
    def of(cls, records: Any, first: int, kinds: Mapping[str, str], unsigned: Collection[str]) -> "Conformed":
        """Rewrite the records from index `first` on, to give each key in `kinds` its kind.

        A key that cannot be converted exactly is removed from its record. Keys in `unsigned` may not be
        negative.
        """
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
            except DecodeError:  # The record is left as it is, for the core to report.
                message = SequenceExample()
            for key, kind in kinds.items():
                for holder in (message.context.feature, message.feature_lists.feature_list):
                    features = getattr(holder[key], "feature", [holder[key]]) if key in holder else ()
                    if of_other_kinds := [
                        f for f in features if f.WhichOneof("kind") not in (None, f"{kind}_list")
                    ]:
                        failures = [
                            _convert_feature(feature, kind, key in unsigned) for feature in of_other_kinds
                        ]
                        if bad := next(filter(None, failures), None):
                            del holder[key]
                            lost[key].append(row)
                            found.setdefault(key, bad)
                        payload = message.SerializeToString()
            payloads.append(payload)
        bounds = np.cumsum([0, *map(len, payloads)])
        return cls(b"".join(payloads), bounds[:-1], bounds[1:], records.where, lost, found)


def _convert_feature(feature: Any, kind: str, is_unsigned: bool) -> str | None:
    """Convert a protobuf Feature to `kind` in place and return None.

    If a value would change, leave the feature alone and return a phrase for the error, such as "holds 1.5".
    """
    name = feature.WhichOneof("kind")
    values = list(getattr(feature, name).value)
    if values and BYTES in (kind, name.removesuffix("_list")):
        return f"is a {name.title().replace('_', '')}"
    for value in values:
        if kind == INT64:
            is_exact = value.is_integer() and abs(value) < 2**63 and not (is_unsigned and value < 0)
        else:
            is_exact = struct.unpack("f", struct.pack("f", value))[0] == value
        if not is_exact:
            return f"holds {value!r}"
    target = getattr(feature, f"{kind}_list")
    target.SetInParent()
    target.value.extend(map(int if kind == INT64 else float, values))
    return None
