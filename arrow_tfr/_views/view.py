"""What all computed views share, and the view that only changes the order of rows."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.field import Field
from arrow_tfr_registry.record_types import ELWC, EXAMPLES
from arrow_tfr_registry.schema import Schema

from .._codec.tables import table_of
from .._scan.conversion import Conversion
from .._scan.plan import ScanPlan
from .._scan.rows import Picks, Rows
from .._scan.selection import Selection, permuted


@dataclasses.dataclass(frozen=True, eq=False)
class View(Rows):
    """Rows that are computed from the selected rows of a `base`.

    A *position* is a place in that selection.
    """

    base: Rows
    selection: Selection
    _: dataclasses.KW_ONLY
    columns: tuple[str, ...] | None = None  # None for all of them
    # What is costly to compute. Copies with other columns or types share it, and a pickle leaves it out.
    memo: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | {"memo": {}}

    @property
    def plan(self) -> ScanPlan:  # type: ignore[override]
        return self.base.plan

    @abc.abstractmethod
    def _fields(self) -> list[Field]:
        """Return all the fields that the base's columns give."""

    @abc.abstractmethod
    def _inputs(self, names: Sequence[str]) -> Sequence[str]:
        """Return the base's columns that these columns are computed from."""

    def rows_before(self, positions: np.ndarray) -> np.ndarray:
        """Return about how many rows come from the positions before each of these."""
        return (positions * (self.total / max(len(self.selection), 1))).astype(np.int64)

    @functools.cached_property
    def conversion(self) -> Conversion:
        base, fields = self.base.conversion, {field.name: field for field in self._fields()}
        names = tuple(fields) if self.columns is None else self.columns
        changed = [
            field.name for field in base.schema if field.name not in names or fields[field.name] != field
        ]
        is_ranking = base.schema.record_type == ELWC and (EXAMPLES not in changed or EXAMPLES not in names)
        record_type = base.schema.record_type if is_ranking or not changed else None
        return Conversion(
            Schema(map(fields.__getitem__, names), record_type=record_type),
            names,
            metadata=base.metadata.without(changed),
        )

    @property
    def prefers_runs(self) -> bool:
        return self.base.prefers_runs

    def with_columns(self, names: Sequence[str]) -> Self:
        return dataclasses.replace(
            self, base=self.base.with_columns(self._inputs(names)), columns=tuple(names)
        )

    def with_types(self, change: Callable[[pa.DataType], pa.DataType]) -> Self:
        return dataclasses.replace(self, base=self.base.with_types(change))

    def emit_warnings(self) -> None:
        self.base.emit_warnings()

    def _table_of(self, columns: Mapping[str, Any], rows: int) -> pa.Table:
        """Build the view's table from computed columns, keeping those that are wanted."""
        return table_of(
            [columns[name] for name in self.conversion.columns], self.conversion.schema.to_arrow(), rows
        )

    def _decoded(self, numbers: np.ndarray, positions: np.ndarray) -> "Decoded":
        """Return the picks of these rows, which are computed from the base's rows at `positions`.

        Those are distinct and in ascending order.
        """
        table = self.base.take(self.selection.at(positions))
        return Decoded(
            numbers, positions, {name: table[name].combine_chunks() for name in table.column_names}
        )


@dataclasses.dataclass(frozen=True)
class Decoded:
    """Rows of a view, with the base's columns at the positions that they need.

    Those are decoded only once.
    """

    numbers: np.ndarray
    positions: np.ndarray
    columns: Mapping[str, pa.Array]
    firsts: np.ndarray | None = None  # the view's first row from each position, if it needs those

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: np.ndarray) -> "Decoded":
        return dataclasses.replace(self, numbers=self.numbers[chosen])

    def where(self, index: int) -> dict[str, Any]:
        """Return the number of one of these rows, as keyword arguments for an error."""
        return {"record": int(self.numbers[index])}


@dataclasses.dataclass(frozen=True, eq=False)
class Reordered(View):
    """The rows at the positions in `order`, or all the rows permuted by a seed."""

    order: np.ndarray | int

    def base_rows(self, numbers: np.ndarray) -> np.ndarray:
        """Return the base's row number for each of these rows."""
        if isinstance(self.order, int):
            return self.selection.at(permuted(numbers, self.total, "shuffle", self.order))
        return self.selection.at(self.order[numbers])

    def _fields(self) -> list[Field]:
        return list(self.base.conversion.schema)

    def _inputs(self, names: Sequence[str]) -> Sequence[str]:
        return names

    @property
    def total(self) -> int:
        return len(self.selection if isinstance(self.order, int) else self.order)

    @functools.cached_property
    def fingerprint(self) -> str:
        order = (
            self.order if isinstance(self.order, int) else hashlib.sha256(self.order.tobytes()).hexdigest()
        )
        return f"{self.base.fingerprint} {self.selection} ordered by {order}"

    @property
    def row_bytes(self) -> float:
        return self.base.decoded_bytes

    def pick(self, numbers: np.ndarray) -> Picks:
        return self.base.pick(self.base_rows(numbers))

    def table(self, picks: Picks) -> pa.Table:
        return self.base.table(picks)
