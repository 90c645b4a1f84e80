"""A scan cut into parts that can be read anywhere, in any order, and more than once."""

import collections
import contextlib
import dataclasses
import hashlib
import pickle
from collections.abc import Iterator, Sequence

import pyarrow as pa

from arrow_tfr_registry.errors import TFRecordError

from .._codec.decoder import Decoder
from .._codec.leniency import mismatch_warnings
from .._dataset.snapshot import DataFile, Snapshot
from .._io import compression
from .._io.frames import Records, sniff
from .._io.ranges import Piece, renumber, split
from .._warnings import warn_all
from .conversion import Conversion, check_readable
from .options import ReadOptions
from .pipeline import Pipeline, Result, Select, take_first
from .sampling import SAMPLE_FILES

_OPENING_COST = 1 << 17  # A file counts for this much more than its size, so no split gets too many.


def read_batches(
    pieces: Sequence[Piece],
    conversion: Conversion,
    options: ReadOptions,
    *,
    select: Select | None = None,
    keeps_all: bool = False,
    least_chunk: int = 0,
) -> Iterator[pa.RecordBatch]:
    """The rows of the pieces, up to the limit."""
    decoder = Decoder(conversion.request)

    def convert(records: Records) -> Iterator[Result[tuple[pa.RecordBatch, dict[str, int]]]]:
        for batch in decoder.batches(records, records.positions):
            converted = conversion.convert(batch, records.positions.file)
            yield Result((converted, batch.nulled), batch.rows, decoder.size_of(batch))

    def delivered() -> Iterator[pa.RecordBatch]:
        nulled: collections.Counter[str] = collections.Counter()
        batches = (nulled.update(counts) or batch for batch, counts in pipeline.run(pieces))
        with contextlib.suppress(GeneratorExit):
            yield from take_first(batches, options.limit)
        warn_all(mismatch_warnings(nulled))

    if options.limit is not None and not (select or conversion.filter.alternatives or options.rules.skip):
        select = lambda chunks: take_first(chunks, options.limit)  # noqa: E731
    pipeline = Pipeline(
        convert,
        options,
        lambda: max(decoder.chunk_size(), least_chunk),
        select,
        keeps_all,
        not conversion.path_column,
    )
    return delivered()


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Some whole files, or one range of a file."""

    pieces: Sequence[Piece[DataFile]]
    conversion: Conversion
    options: ReadOptions

    def project(self, columns: Sequence[str]) -> "Split":
        return dataclasses.replace(self, conversion=self.conversion.project(columns))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Its files may have changed since planning, so they are held against their entries again."""
        conversion = self.conversion
        files = [
            dataclasses.replace(p.file, checked=p.file.checked and not p.file.entry) for p in self.pieces
        ]
        files = list(Snapshot(files).checked(self.options.rules).files)
        check_readable(conversion.fields, files, conversion.strictness, conversion.authority)
        pieces = [piece._replace(file=file) for piece, file in zip(self.pieces, files)]
        try:
            yield from read_batches(pieces, conversion, self.options)
        except TFRecordError as error:
            raise (renumber(error, pieces[0], self.options.rules) if pieces else error) from None

    def fingerprint(self) -> str:
        """Of what it reads, with each file's version, so that a rewritten file never passes for the old."""
        facts = [
            (p.file.location, p.file.info, p.file.partition, p.file.chosen, p.start, p.stop)
            for p in self.pieces
        ]
        stores = list(dict.fromkeys(piece.file.store for piece in self.pieces))
        return hashlib.sha256(pickle.dumps((facts, stores))).hexdigest()


def cut(files: Sequence[DataFile], size: int | None, *, can_split: bool) -> Iterator[list[Piece[DataFile]]]:
    """Small files are grouped and large ones split, to about `size` bytes. None leaves each file alone."""
    if size is None:
        yield from ([Piece(file)] for file in files)
        return
    group: list[Piece[DataFile]] = []
    total = looked_into = 0
    for file in files:
        cost = file.size + (_OPENING_COST if size > 64 * _OPENING_COST else 0)
        if group and total + cost > size:
            yield group
            group, total = [], 0
        if file.size > size and can_split and file.info.is_sized and not (file.chosen or file.promised):
            looked_into += 1
            if (file.entry and file.entry.blocks) or _may_be_plain(file, look=looked_into <= SAMPLE_FILES):
                yield from ([piece] for piece in split(file, size))
                continue
        group.append(Piece(file))
        total += cost
    if group:
        yield group


def _may_be_plain(file: DataFile, look: bool) -> bool:
    if file.entry:
        return file.entry.compression is None
    return (
        sniff(file) is None
        if look
        else not file.path.endswith(tuple(filter(None, compression.SUFFIXES.values())))
    )
