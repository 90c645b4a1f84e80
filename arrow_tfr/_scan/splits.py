"""Splits: parts of a scan that can be read in any process, in any order, and more than once."""

import dataclasses
import hashlib
import itertools
import operator
import pickle
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import TFRecordError

from .._dataset.embedded import with_embedded_schemas
from .._dataset.indexes import Indexes
from .._dataset.snapshot import DataFile, Snapshot
from .._filter.syntax import Filter
from .._io.compression import CODECS
from .._io.frames import sniff
from .._io.ranges import FileRange, renumber, split, split_at_restarts
from .conversion import Conversion, check_readable
from .options import ReadOptions
from .partitions import classify_files, folder_types
from .reader import read_batches
from .sampling import SAMPLE_FILES
from .skipping import Skipper

# The cost of opening a file, in bytes. It is added to each file's size, so that no split gets too many files.
_OPENING_COST = 1 << 17


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """One task's share of a scan: some whole files, or one range of a file."""

    pieces: Sequence[FileRange[DataFile]]
    conversion: Conversion
    options: ReadOptions
    is_checked: bool = False  # whether `narrowed` made it, in this process
    # Which of the original split's rows its pieces hold, if an engine's query has ruled some out.
    kept_rows: Sequence[range] | None = None

    @property
    def rows(self) -> int | None:
        """The number of its rows, if the manifests give that."""
        if self.conversion.predicate or self.options.limit is not None or self.options.frame_options.skip:
            return None
        counts = [
            piece.count if piece.file.entry and not piece.file.may_be_short else None for piece in self.pieces
        ]
        return None if None in counts else sum(filter(None, counts))

    def project(self, columns: Sequence[str]) -> "Split":
        """Return the same split with only these columns."""
        return dataclasses.replace(self, conversion=self.conversion.project(columns))

    def narrowed(self, query: Filter | None = None) -> "Split":
        """Check the files again, since they may have changed, and drop the blocks that a filter rules out.

        An engine's `query` drops only all the rows, or rows whose numbers are known, so that it can label
        those that are left as it would have.
        """
        conversion, options = self.conversion, self.options
        skipper, counts = Skipper.of(conversion, options, query), [piece.count for piece in self.pieces]
        keeps_numbers = query is None or not (conversion.predicate or None in counts)
        matches = skipper.classify([piece.file for piece in self.pieces])
        if query is not None:
            folders = folder_types([piece.file for piece in self.pieces])
            folders |= {name: conversion.fields[name].type for name in folders if name in conversion.fields}
            matches = np.minimum(
                matches, classify_files(query, [piece.file for piece in self.pieces], folders)
            )
        numbers = np.flatnonzero(matches if keeps_numbers else np.full(len(matches), matches.any())).tolist()
        pieces = self._checked([self.pieces[number] for number in numbers])
        parts = skipper.narrow(pieces)
        if not keeps_numbers:
            parts = Skipper.of(conversion, options).narrow(pieces) if any(parts) else []
        kept_rows = None
        if query is not None and keeps_numbers:
            firsts = list(itertools.accumulate(map(operator.index, counts), initial=0))  # type: ignore[arg-type]
            kept_rows = [
                _rows_of(part, piece, firsts[number])
                for number, piece, found in zip(numbers, pieces, parts)
                for part in found
            ]
        return Split([part for found in parts for part in found], conversion, options, True, kept_rows)

    def _checked(self, pieces: Sequence[FileRange[DataFile]]) -> list[FileRange[DataFile]]:
        """Compare the pieces' files with their manifests. One that matched when planning must still do so."""
        conversion, frame_options = self.conversion, self.options.frame_options
        files = [
            dataclasses.replace(p.file, checked=False, sidecar=None) if p.file.entry else p.file
            for p in pieces
        ]
        files = list(Snapshot(files).checked(frame_options).files)
        if conversion.rounded_predicate:
            files = with_embedded_schemas(files, frame_options)
        check_readable(conversion.fields, files, conversion.strictness, conversion.authority)
        return [piece._replace(file=file) for piece, file in zip(pieces, files)]

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the split's rows."""
        pieces = (self if self.is_checked else self.narrowed()).pieces
        guessed = [piece for piece in pieces if piece.first_record is None]
        try:
            yield from read_batches(pieces, self.conversion, self.options)
        except TFRecordError as error:
            raise (renumber(error, guessed[0], self.options.frame_options) if guessed else error) from None

    def fingerprint(self) -> str:
        """Return a hash of what the split reads.

        It includes file versions, so rewriting a file changes it.
        """
        facts = [
            (p.file.location, p.file.info, p.file.partition, p.file.chosen, p.start, p.stop)
            for p in self.pieces
        ]
        stores = list(dict.fromkeys(piece.file.store for piece in self.pieces))
        return hashlib.sha256(pickle.dumps((facts, stores))).hexdigest()


def _rows_of(part: FileRange, piece: FileRange, first: int) -> range:
    """Return the row numbers of a part of a piece, given the number of the piece's first row."""
    start = first + (part.first_record or 0) - (piece.first_record or 0)
    return range(start, start + (part.count or 0))


def cut(
    files: Sequence[DataFile], size: int | None, indexes: Indexes | None
) -> Iterator[list[FileRange[DataFile]]]:
    """Yield groups of file ranges of about `size` bytes, by grouping small files and splitting large ones.

    With a `size` of None, each file is a group of its own. Without `indexes`, no file is split.
    """
    if size is None:
        yield from ([FileRange(file)] for file in files)
        return
    group: list[FileRange[DataFile]] = []
    total = large_files = 0
    for file in files:
        cost = file.size + (_OPENING_COST if size > 64 * _OPENING_COST else 0)
        if group and total + cost > size:
            yield group
            group, total = [], 0
        if file.size > size and indexes and file.info.is_sized and not (file.chosen or file.expected_rows):
            large_files += 1
            if (file.entry and file.entry.blocks) or _may_be_plain(file, look=large_files <= SAMPLE_FILES):
                yield from ([piece] for piece in split(file, size))
                continue
            index = indexes.of(file) if indexes.cache.is_shared else indexes.stored(file)
            if index and index.restarts and index.rows:
                yield from ([piece] for piece in split_at_restarts(file, index, size))
                continue
        group.append(FileRange(file))
        total += cost
    if group:
        yield group


def _may_be_plain(file: DataFile, look: bool) -> bool:
    """Tell whether a file seems uncompressed, by its entry, its first bytes if `look`, or else its suffix."""
    if file.entry:
        return file.entry.compression is None
    if look:
        return sniff(file) is None
    return not any(file.path.endswith(codec.suffixes) for codec in CODECS.values())
