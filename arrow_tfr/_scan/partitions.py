"""Hive folders as columns: their types, their values, and which files they let a filter skip.

A folder gives its value to each record that has none of its own. So a folder describes every row of a file
only if the file's records lack the key, or are known to agree with it.
"""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError, TFRecordError
from arrow_tfr_registry.nesting import plain_type
from arrow_tfr_registry.type_text import format_type

from .._codec.decoder import Request
from .._codec.levels import first_failure
from .._codec.record_formats import decoder_for
from .._dataset.names import writer_of
from .._dataset.snapshot import DataFile
from .._filter.nodes import Bounds
from .._filter.predicate import Match, Predicate
from .._filter.syntax import Filter
from .._io.files import File
from .._io.frames import FrameOptions, Records, read_frames

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_SPARK_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{1,6})?")


def folder_values(name: str, texts: Sequence[str | None], type_: pa.DataType) -> pa.Array:
    """Parse the texts of some Hive folders as values of their column's plain type."""
    array, type_ = pa.array(texts, pa.string()), plain_type(type_)
    if array.null_count == len(array):
        return pa.nulls(len(array), type_)
    try:
        return array.cast(type_)
    except pa.ArrowInvalid:
        text = texts[first_failure(array, lambda part: part.cast(type_))]
    except pa.ArrowException:
        text = next(filter(None, texts), "")
    raise SchemaError(f"the folder {name}={text} is not a {format_type(type_)}.", column=name)


def folder_bounds(name: str, type_: pa.DataType, files: Sequence[File], is_known: Sequence[bool]) -> Bounds:
    """Return the bounds of a Hive column in each file, going by the folders where `is_known` allows."""
    texts = [file.partition[name] if known else None for file, known in zip(files, is_known)]
    return Bounds.of_constants(folder_values(name, texts, type_), np.array(is_known, bool))


def folder_types(files: Sequence[DataFile]) -> dict[str, pa.DataType]:
    """Return the type of each Hive column. A stored schema decides, and otherwise the folders' names do."""
    texts: dict[str, set[str | None]] = {}
    stored: dict[str, pa.DataType] = {}
    for file in files:
        for name, text in file.partition.items():
            texts.setdefault(name, set()).add(text)
            if file.description and file.description.schema and name in file.description.schema:
                stored[name] = file.description.schema[name].type
    return {name: stored.get(name) or _inferred_type(found - {None}) for name, found in texts.items()}


def _inferred_type(texts: Collection[Any]) -> pa.DataType:
    """Infer a Hive column's type from its folders' values without loss. For example, "007" stays text."""
    if all(map(_WHOLE_NUMBER.fullmatch, texts)):
        return pa.int64()
    if all(map(_SPARK_TIMESTAMP.fullmatch, texts)):
        with contextlib.suppress(pa.ArrowInvalid):
            return pa.array(texts).cast(pa.timestamp("us")).type
    return pa.string()


def _values_in_records(file: File, chunks: Iterable[Records]) -> Iterator[tuple[str, pa.Array]]:
    """Yield the values that a file's records hold under the names of its folders."""
    decoder = decoder_for(Request(keys=tuple((name, False) for name in file.partition)))
    for records in chunks:
        for batch in decoder.batches(records, records.positions):
            yield from (
                (name, feature.array) for (name, _), feature in batch.features.items() if feature.kind
            )


def records_match_folders(file: File) -> bool:
    """Read a whole file, and tell whether every record that has a folder's key has the folder's value."""
    if not file.partition:
        return True
    try:
        for name, values in _values_in_records(file, read_frames(file, FrameOptions())):
            distinct = values.drop_null().unique()
            if not distinct.equals(folder_values(name, [file.partition[name]], values.type)):
                return False
    except (SchemaError, pa.ArrowException):
        return False
    return True


def folders_are_exact(file: DataFile) -> bool | None:
    """Tell whether the file's records agree with the folders of its dataset. None means that no one knows."""
    if file.entry is None or file.sidecar:
        return None
    if file.entry.matches_folders is None and writer_of(file.entry.path):
        return True
    return file.entry.matches_folders


def _folder_holds_for_all_rows(file: DataFile, name: str) -> bool | None:
    """Tell whether the folder's value of a column holds for every row of the file. None means unknown."""
    if not (stored := file.description):
        return None
    if stored.schema is not None and name not in stored.schema and not stored.other_keys:
        return True
    return folders_are_exact(file) if name in stored.partition_on else None


def _keys_in_first_records(file: File) -> set[str]:
    """Return the folders' names that are also keys of the file's first records, unless we wrote the file."""
    if writer_of(file.path):
        return set()
    with contextlib.suppress(TFRecordError):  # The read itself reports it, if it needs this file.
        first = itertools.islice(read_frames(file, FrameOptions(), chunk_size=lambda: 1 << 16), 1)
        return {name for name, _ in _values_in_records(file, first)}
    return set()


def classify_files(
    filter_: Filter | None, files: Sequence[DataFile], types: Mapping[str, pa.DataType]
) -> np.ndarray:
    """Return a Match for each file, judged by its Hive folders, whose types are `types`.

    Another tool's records may hold values that disagree with their folders. So we read the start of one file,
    and skip files by a partition column only if its records lack that column, as Spark's and Hive's do.
    """
    if filter_ is None:
        return np.full(len(files), Match.ALL)
    exact = {
        name: [name in file.partition and _folder_holds_for_all_rows(file, name) for file in files]
        for name in filter_.columns
        if name in types
    }

    if not exact:
        return np.full(len(files), Match.SOME)

    def classify(ignored: Collection[str]) -> np.ndarray:
        """Classify the files, without trusting unverified folders for the columns in `ignored`."""
        bounds = {}
        for name, verdicts in exact.items():
            is_known = [name not in ignored if known is None else known for known in verdicts]
            if any(is_known):
                bounds[name] = folder_bounds(name, types[name], files, is_known)
        predicate = Predicate.bind(filter_, {name: types[name] for name in bounds}, partial=True)
        return predicate.classify(bounds, len(files))

    unverified = [number for number, verdicts in enumerate(zip(*exact.values())) if None in verdicts]
    if not unverified:
        return classify(())
    try:
        assumed = classify(())
    except SchemaError:  # The records may give the column another type than the folders' names suggest.
        if not (in_records := _keys_in_first_records(files[unverified[0]])):
            raise
    else:
        if not (assumed[unverified] == Match.NONE).any():
            return classify(exact)
        probed = next((number for number in unverified if assumed[number]), unverified[0])
        in_records = _keys_in_first_records(files[probed])
    return np.where(classify(in_records) == Match.NONE, Match.NONE, classify(exact))


def prune(
    filter_: Filter | None, files: Sequence[DataFile], types: Mapping[str, pa.DataType]
) -> list[DataFile]:
    """Return the files that may hold a row which passes the filter."""
    return list(itertools.compress(files, classify_files(filter_, files, types)))
