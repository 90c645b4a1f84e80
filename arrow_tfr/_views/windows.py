"""Windows: some consecutive steps of a list column, together with the other columns of their row."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.field import Field

from .._codec.levels import unwrap
from .lengths import RunningTotal, distinct, lengths_at, list_field
from .view import Decoded, View


@dataclasses.dataclass(frozen=True, eq=False)
class Windows(View):
    """Rows of `size` steps of one column. A window begins at every `stride`-th step."""

    column: str
    size: int
    stride: int
    pad: bool

    @property
    def _mask_name(self) -> str:
        return f"{self.column}_mask"

    @property
    def _counts(self) -> RunningTotal:
        """The windows of each position."""
        if "counts" not in self.memo:
            lengths, least, stride = (
                lengths_at(self.base, self.selection, self.column),
                1 if self.pad else self.size,
                self.stride,
            )
            self.memo["counts"] = RunningTotal(
                lambda at: np.maximum((lengths(at) - least) // stride + 1, 0), len(self.selection)
            )
        return self.memo["counts"]

    def _fields(self) -> list[Field]:
        schema = self.base.conversion.schema
        steps = list_field(schema, self.column)
        if self.pad and self._mask_name in schema:
            raise SchemaError(
                f"there already is a column {self._mask_name!r}. Leave it out with columns=.",
                column=self._mask_name,
            )
        window = dataclasses.replace(
            steps,
            type=pa.list_(steps.type.value_field, self.size),
            default=None,
            length=None,
            tfds=None,
            parse_as=None,
            padding=None,
        )
        mask = Field(self._mask_name, pa.list_(pa.bool_(), self.size), False)
        return [*(window if field is steps else field for field in schema), *[mask] * self.pad]

    def _inputs(self, names: Sequence[str]) -> Sequence[str]:
        return [name for name in self.base.conversion.columns if name in names or name == self.column]

    @property
    def total(self) -> int:
        return self._counts.total

    @property
    def fingerprint(self) -> str:
        settings = self.column, self.size, self.stride, self.pad
        return f"{self.base.fingerprint} {self.selection} windows {settings}"

    @property
    def prefers_runs(self) -> bool:
        return True

    @property
    def row_bytes(self) -> float:
        return self.base.decoded_bytes * len(self.selection) / max(self.total, 1)

    @property
    def decoded_bytes(self) -> float:
        return min(self.row_bytes * max(self.size / self.stride, 1), self.base.decoded_bytes * self.size)

    def rows_before(self, positions: np.ndarray) -> np.ndarray:
        return self._counts.start_of(positions)

    def pick(self, numbers: np.ndarray) -> Decoded:
        positions = distinct(self._counts.locate(np.sort(numbers))[0])  # A search in order is much faster.
        return dataclasses.replace(self._decoded(numbers, positions), firsts=self._counts.start_of(positions))

    def table(self, picks: Decoded) -> pa.Table:
        assert picks.firsts is not None
        rows, episodes = picks.firsts.searchsorted(picks.numbers, "right") - 1, picks.columns[self.column]
        windows = picks.numbers - picks.firsts[rows]
        (level,), steps = unwrap(episodes)
        places = (level.offsets[rows] + windows * self.stride)[:, None] + np.arange(self.size)
        lasts = level.offsets[rows + 1, None] - 1
        columns = {name: column.take(rows) for name, column in picks.columns.items() if name != self.column}
        window_type = pa.list_(episodes.type.value_field, self.size)
        columns[self.column] = pa.FixedSizeListArray.from_arrays(
            steps.take((np.minimum(places, lasts) if self.pad else places).ravel()), type=window_type
        )
        if self.pad:
            columns[self._mask_name] = pa.FixedSizeListArray.from_arrays((places <= lasts).ravel(), self.size)
        return self._table_of(columns, len(picks))
