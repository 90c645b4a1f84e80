"""Skipping the files and blocks whose statistics rule out a filter."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from arrow_tfr_errors import SchemaError

from .._dataset.snapshot import DataFile
from .._dataset.statistics import stored_statistics, summary_of
from .._filter.predicate import Match, Predicate
from .._filter.syntax import Filter
from .._io.files import File
from .._io.frames import sniff
from .._io.ranges import FileRange
from .._io.statistics import Statistics
from .bounds import bounds_of
from .conversion import Conversion
from .options import ReadOptions


@dataclasses.dataclass(frozen=True)
class Skipper:
    """Judges files and blocks for one read.

    `predicates` are forms of one filter, and a verdict holds only if they agree. A file whose doubles were
    rounded needs a second form.
    """

    conversion: Conversion
    predicates: Sequence[Predicate]

    @classmethod
    def of(cls, conversion: Conversion, options: ReadOptions, query: Filter | None = None) -> "Skipper":
        """Return the skipper for a read's own filter or, if one is given, for an engine's `query`."""
        predicates = [conversion.predicate, conversion.rounded_predicate]
        if query is not None:
            predicates, types = [], {field.name: field.type for field in conversion.fields}
            with contextlib.suppress(SchemaError):  # The engine has other types, and judges for itself.
                predicates = [Predicate.bind(query, types, partial=True)]
        # Statistics describe the values as they were written, before any is skipped or read as null.
        is_sound = not (options.frame_options.skip or options.nulls_mismatches)
        return cls(conversion, [predicate for predicate in predicates if predicate and is_sound])

    def _classify(self, files: Sequence[tuple[File, Statistics]]) -> np.ndarray:
        """Return a Match for each block of these files."""
        counts = [len(statistics.records) - 1 for _, statistics in files]
        paths, fields = self.predicates[0].paths, self.conversion.fields
        bounds = {
            name: found for name, path in paths.items() if (found := bounds_of(name, path, fields, files))
        }
        exact, *others = (predicate.classify(bounds, sum(counts)) for predicate in self.predicates)
        for rounded in others:
            is_exact = np.repeat([file.is_exact for file, _ in files], counts)
            exact = np.where(is_exact | (exact == rounded), exact, Match.SOME)
        return exact

    def classify(self, files: Sequence[DataFile]) -> np.ndarray:
        """Return a Match for each file, judged by its manifest entry alone."""
        matches = np.full(len(files), Match.SOME)
        summaries = map(summary_of, files) if self.predicates else ()
        known = {number: (files[number], found) for number, found in enumerate(summaries) if found}
        if known:
            matches[list(known)] = self._classify(list(known.values()))
        return matches

    def prune(self, files: Sequence[DataFile]) -> list[DataFile]:
        """Return the files in which some row may pass the filter."""
        return list(itertools.compress(files, self.classify(files)))

    def narrow(self, pieces: Sequence[FileRange]) -> list[list[FileRange]]:
        """Return, for each range of a checked file, the parts of it that may hold a row which passes."""
        matches = self.classify([piece.file for piece in pieces])
        parts = [[piece] if match else [] for piece, match in zip(pieces, matches)]
        unsure = np.flatnonzero(matches == Match.SOME).tolist() if self.predicates else []
        for number, statistics in zip(unsure, stored_statistics([pieces[number].file for number in unsure])):
            if statistics:
                piece = pieces[number]
                parts[number] = _parts(
                    piece, statistics, self._classify([(piece.file, statistics)]) != Match.NONE
                )
        return parts

    def ranges(self, files: Sequence[File]) -> list[FileRange]:
        """Return the ranges of these files that may hold a row which passes."""
        pieces = list(map(FileRange, files))
        return list(itertools.chain.from_iterable(self.narrow(pieces))) if self.predicates else pieces


def _parts(piece: FileRange, statistics: Statistics, is_kept: np.ndarray) -> list[FileRange]:
    """Return the parts of a range that lie in the kept blocks of its file."""
    file, records, offsets = piece.file, statistics.records, statistics.offsets
    stop = math.inf if piece.stop is None else piece.stop
    is_compressed = bool(file.entry.compression if file.entry else sniff(file))
    can_seek = not is_compressed or bool(
        statistics.compressed_blocks and file.entry and piece.first_record is not None
    )
    is_inside = np.full(len(is_kept), True)
    if can_seek:
        is_inside = (np.array(offsets[1:]) > piece.start) & (np.array(offsets[:-1]) < stop)
    is_kept = is_kept & is_inside
    if not is_kept.any() and file.expected_rows is None:
        return []
    # Reading most of a file in parts would cost more than it saves.
    if not can_seek or file.chosen or file.expected_rows or is_kept.sum() > 0.8 * is_inside.sum():
        return [piece]
    parts = []
    for first, last in np.flatnonzero(np.diff(is_kept, prepend=False, append=False)).reshape(-1, 2).tolist():
        start, end = max(offsets[first], piece.start), min(offsets[last], stop)
        if piece.first_record is None:
            parts.append(FileRange(file, start, int(end), None))
            continue
        record = records[first] if start == offsets[first] else piece.first_record
        end_record = records[last] if end == offsets[last] else piece.first_record + (piece.rows or 0)
        marked = _with_marks(file, statistics, first, last) if is_compressed else file
        parts.append(FileRange(marked, start, int(end), record, end_record - record))
    return parts


def _with_marks(file: File, statistics: Statistics, *blocks: int) -> File:
    """Return a compressed file whose entry also says where these blocks begin, so that a read can seek."""
    assert file.entry
    marks = dict(zip(file.entry.offsets, file.entry.blocks))
    marks |= {(statistics.records[n], statistics.offsets[n]): statistics.compressed_blocks[n] for n in blocks}
    offsets, starts = zip(*sorted(marks.items()))
    return dataclasses.replace(file, entry=file.entry.replace(offsets=offsets, blocks=starts))
