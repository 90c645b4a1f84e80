"""Finding the categories that go with the rows which an operation removes.

A manifest lists the categories of each categorical column. They are values from the data, so they must not
outlive the last row that had them. Ordered categories stay, because a later append needs their order.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import CorruptRecordError

from .._codec.levels import plain
from .._codec.metadata import category_arrays
from .._dataset.manifest import Description
from .._dataset.operations import Append, combine
from .._dataset.snapshot import DataFile, Snapshot
from .._scan.options import ReadOptions
from .._scan.partitions import folder_values, folders_are_exact
from .._scan.plan import plan_scan
from .rewrite import ANY_SIZE
from .transaction import Transaction

Masks = dict[str, np.ndarray]  # for each column, a flag for each of its categories
A = TypeVar("A", bound=Append)


class Categories:
    """The stored categories of a dataset's unordered categorical columns, as Arrow arrays in `values`."""

    def __init__(self, description: Description, threads: int) -> None:
        self._stored, schema = description.metadata.categories, description.schema
        self._options = ReadOptions(frame_options=ANY_SIZE, threads=threads)
        arrays = category_arrays(description.metadata, schema) if schema else {}
        self.values: Mapping[str, pa.Array] = {
            name: plain(values) for name, values in arrays.items() if schema and not schema[name].type.ordered
        }

    def chosen(self, masks: Masks) -> dict[str, list[Any]]:
        """Return the categories that the masks choose, as a manifest has them. Other columns are left out."""
        return {
            name: list(itertools.compress(self._stored[name], mask))
            for name, mask in masks.items()
            if mask.any()
        }

    def losing_last_row(
        self, candidates: Masks, left: Sequence[DataFile], replaced: Sequence[DataFile]
    ) -> Masks:
        """Return the candidates that some row of the `replaced` files has, and none of the rows `left`."""
        with contextlib.suppress(CorruptRecordError):  # The user may be removing a damaged partition.
            never_used = self._unused(candidates, replaced)
            candidates = {name: mask & ~never_used[name] for name, mask in candidates.items()}
        return self._unused(candidates, [file for file in left if file.count])

    def _unused(self, candidates: Masks, files: Sequence[DataFile]) -> Masks:
        """Return the candidates that no row of these files has. Reading stops once all have been seen."""
        unused, names = dict(candidates), []

        def note(name: str, values: pa.Array) -> None:
            unused[name] = unused[name] & ~pc.is_in(self.values[name], values).to_numpy(False)

        for name, mask in candidates.items():
            if all(name in file.partition and folders_are_exact(file) for file in files):
                note(name, folder_values(name, [f.partition[name] for f in files], self.values[name].type))
            elif mask.any():
                names.append(name)
        if names:
            options = dataclasses.replace(self._options, columns=tuple(names))
            for batch in plan_scan(Snapshot(files), options, lazily=True).batches():
                for name in names:
                    note(name, plain(batch[name].unique()))
                if not any(unused[name].any() for name in names):
                    break
        return unused


def forgetting_categories(
    operation: A,
    transaction: Transaction,
    left: Sequence[DataFile],
    replaced: Sequence[DataFile],
    threads: int,
) -> A:
    """Return an operation that also removes the categories whose last rows it replaces.

    `left` has the old rows that stay. The rows of the operation's own files count too.
    """
    if not (operation.stored and replaced):
        return operation
    description = combine(operation.stored, operation.description)
    categories = Categories(description, threads)
    candidates = {name: np.ones(len(values), bool) for name, values in categories.values.items()}
    new = [transaction.data_file(entry, description) for entry in operation.files]
    # The files are read under the combined description, since the operation may rename a column.
    left, replaced = (
        [dataclasses.replace(f, description=description) for f in files] for files in (left, replaced)
    )
    gone = categories.losing_last_row(candidates, [*new, *left], replaced)
    return dataclasses.replace(operation, forgotten=categories.chosen(gone))
