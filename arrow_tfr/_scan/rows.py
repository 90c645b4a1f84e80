"""The interface of numbered rows, which the files of a source and the views of them share."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from .conversion import Conversion
from .plan import ScanPlan


class Picks(Protocol):
    """Rows that have been fetched, and that `Rows.table` turns into a table."""

    def __len__(self) -> int: ...
    def __getitem__(self, chosen: np.ndarray) -> "Picks": ...
    def where(self, index: int) -> dict[str, Any]:
        """Return the location of one row, as keyword arguments for an error."""


class Rows(abc.ABC):
    """Rows that can be read by their numbers, in two steps: fetching and decoding. Threads may share them."""

    plan: ScanPlan  # of the files that the rows come from

    @property
    @abc.abstractmethod
    def conversion(self) -> Conversion:
        """The columns of the rows."""

    @property
    @abc.abstractmethod
    def total(self) -> int:
        """The number of rows."""

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Text that is equal only for the same rows of the same data."""

    @property
    @abc.abstractmethod
    def prefers_runs(self) -> bool:
        """Whether rows cost much less when they are fetched together with their neighbours."""

    @property
    @abc.abstractmethod
    def row_bytes(self) -> float:
        """The estimated memory of a row that has been fetched together with its neighbours."""

    @property
    def decoded_bytes(self) -> float:
        """The estimated memory of a row in a table."""
        return self.row_bytes

    @abc.abstractmethod
    def pick(self, numbers: np.ndarray) -> Picks:
        """Fetch at least one row, in the given order. Rows may repeat."""

    @abc.abstractmethod
    def table(self, picks: Any) -> pa.Table:
        """Decode the rows that `pick` fetched, or some of those."""

    @abc.abstractmethod
    def with_columns(self, names: Sequence[str]) -> Self:
        """Return the same rows with only these columns."""

    @abc.abstractmethod
    def with_types(self, change: Callable[[pa.DataType], pa.DataType]) -> Self:
        """Return the same rows with `change` applied to each type, for another layout of the same values."""

    @abc.abstractmethod
    def emit_warnings(self) -> None:
        """Warn of the values that were read as null since the last call."""

    def take(self, numbers: np.ndarray) -> pa.Table:
        """Fetch and decode the rows with these numbers."""
        return self.table(self.pick(numbers)) if len(numbers) else self.conversion.empty_table()
