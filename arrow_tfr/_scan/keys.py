"""The keys of an upsert, and finding the rows that have them."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError, listing, near_matches
from arrow_tfr_registry.nesting import counter_type, is_tensor, plain_type
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import first_true, plain
from .._dataset.manifest import Description
from .._dataset.snapshot import DataFile
from .._filter.syntax import Condition, Function, Logical
from .._io.files import File
from .._io.frames import FrameOptions
from .._io.ranges import FileRange
from .conversion import Conversion
from .options import ReadOptions
from .partitions import folder_types, prune
from .reader import read_batches
from .skipping import Skipper

# Statistics are compared with each distinct value up to this many, or else with their range.
_MOST_LISTED = 20_000


def check_key_columns(schema: Schema | None, names: Sequence[str], option: str = "on") -> None:
    """Raise unless each name is a column of single values."""
    for name in names:
        if schema is None or name not in schema:
            advice = near_matches(name, schema.names if schema else ())
            raise SchemaError(f"{option}= names {name!r}, which is not a column. {advice}", column=name)
        if plain_type(schema[name].type).num_fields or is_tensor(schema[name].type):
            raise SchemaError(
                f"{name!r} is {format_type(schema[name].type)}, and cannot be a key.", column=name
            )


def _values(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return a key column as NumPy values, with times as integers."""
    return column.cast(counter_type(column.type)).to_numpy(zero_copy_only=False)


def as_key(column: pa.Array) -> pa.Array:
    """Return a column's values in a type that Arrow and pandas can sort and hash."""
    values = plain(column)
    return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values


class KeySet:
    """The set of keys in some files. A key is a row's values in the columns `on`.

    The constructor raises if a key is null or repeated.
    """

    def __init__(
        self, files: Sequence[File], description: Description, on: Sequence[str], threads: int
    ) -> None:
        check_key_columns(description.schema, on)
        assert description.schema
        self._on, self.options = tuple(on), ReadOptions(frame_options=FrameOptions(2**62), threads=threads)
        self._conversion = Conversion(description.schema, self._on, metadata=description.metadata).project(on)
        batches = [
            self._conversion.empty_batch(),
            *read_batches(list(map(FileRange, files)), self._conversion, self.options),
        ]
        self._keys = pa.table(
            {name: pa.chunked_array([as_key(batch[name]) for batch in batches]) for name in on}
        )
        # For each column, its distinct values and the distinct combinations of the columns up to it.
        self._steps: list[tuple[pd.Index, pd.Index]] = []
        codes = np.zeros(len(self._keys), np.int64)
        for name, column in zip(on, self._keys.columns):
            if pc.any(column.is_null(nan_is_null=True)).as_py():
                raise SchemaError(f"{name!r} is null in a row to upsert, and a key cannot be.", column=name)
            own, values = pd.factorize(_values(column))
            codes, combinations = pd.factorize(codes * len(values) + own)
            self._steps.append((pd.Index(values, dtype=values.dtype), pd.Index(combinations)))
        if (row := first_true(codes != np.arange(len(codes)))) is not None:
            raise SchemaError(
                f"the key {self._keys[row : row + 1].to_pylist()[0]!r:.200} is in two rows to upsert. "
                f"Keep one of them.",
                column=on[0],
            )
        # pandas builds its hash tables on first use, which threads must not race.
        self._contains(self._keys[:1])

    def _contains(self, table: pa.Table) -> pa.Array:
        """Return a mask of the table's rows whose keys are in this set."""
        codes = np.zeros(len(table), np.int64)
        for name, (values, combinations) in zip(self._on, self._steps):
            column, own = as_key(table[name].combine_chunks()), np.full(len(table), -1)
            known = _values(column.drop_null())
            own[_values(column.is_valid())] = values.get_indexer(pd.Index(known, dtype=known.dtype))
            codes = combinations.get_indexer(np.where((own < 0) | (codes < 0), -1, codes * len(values) + own))
        return pa.array(codes >= 0)

    def _pruning_conditions(self, name: str) -> list[Condition]:
        """Return conditions on one key column that let statistics skip files.

        They list its values if there are few, and otherwise give its minimum and its maximum.
        """
        values = self._keys[name].unique()
        if len(values) <= _MOST_LISTED:
            return [Condition(name, "in", tuple(values))]
        return [Condition(name, ">=", pc.min(values)), Condition(name, "<=", pc.max(values))]

    @functools.cached_property
    def conversion(self) -> Conversion:
        """A read of the rows that have one of the keys. Its bounds let statistics rule out most files."""
        bounds = (test for name in self._on for test in self._pruning_conditions(name))
        return self._conversion.filtered(
            Logical("and", (*bounds, Function(self._on, self._contains, "the keys")))
        )

    def may_hold(self, files: Sequence[DataFile]) -> list[DataFile]:
        """Return the files that neither their folders nor their statistics rule out."""
        assert self.conversion.predicate
        folders = {
            name: self.conversion.fields[name].type for name in folder_types(files) if name in self._on
        }
        files = Skipper.of(self.conversion, self.options).prune(
            prune(self.conversion.predicate.filter, files, folders)
        )
        if self.conversion.rounded_predicate and not all(file.is_exact for file in files):
            raise SchemaError(
                f"the key {listing(self._on)} has doubles that were stored rounded, so it cannot tell "
                f"rows apart. Use another key."
            )
        return files
