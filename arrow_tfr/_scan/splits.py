"""A scan cut into parts that can be read anywhere, in any order, and more than once."""

import dataclasses
import hashlib
import pickle
from collections.abc import Iterator, Sequence

import pyarrow as pa

from arrow_tfr_errors import TFRecordError

from .._dataset.snapshot import DataFile, Snapshot
from .._io.compression import CODECS
from .._io.frames import sniff
from .._io.ranges import FileRange, renumber, split
from .conversion import Conversion, check_readable
from .options import ReadOptions
from .reader import read_batches
from .sampling import SAMPLE_FILES

_OPENING_COST = 1 << 17  # A file counts for this much more than its size, so no split gets too many.


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Some whole files, or one range of a file."""

    pieces: Sequence[FileRange[DataFile]]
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
        files = list(Snapshot(files).checked(self.options.frame_options).files)
        check_readable(conversion.fields, files, conversion.strictness, conversion.authority)
        pieces = [piece._replace(file=file) for piece, file in zip(self.pieces, files)]
        try:
            yield from read_batches(pieces, conversion, self.options)
        except TFRecordError as error:
            raise (renumber(error, pieces[0], self.options.frame_options) if pieces else error) from None

    def fingerprint(self) -> str:
        """Of what it reads, with each file's version, so that a rewritten file never passes for the old."""
        facts = [
            (p.file.location, p.file.info, p.file.partition, p.file.chosen, p.start, p.stop)
            for p in self.pieces
        ]
        stores = list(dict.fromkeys(piece.file.store for piece in self.pieces))
        return hashlib.sha256(pickle.dumps((facts, stores))).hexdigest()


def cut(
    files: Sequence[DataFile], size: int | None, *, can_split: bool
) -> Iterator[list[FileRange[DataFile]]]:
    """Small files are grouped and large ones split, to about `size` bytes. None leaves each file alone."""
    if size is None:
        yield from ([FileRange(file)] for file in files)
        return
    group: list[FileRange[DataFile]] = []
    total = looked_into = 0
    for file in files:
        cost = file.size + (_OPENING_COST if size > 64 * _OPENING_COST else 0)
        if group and total + cost > size:
            yield group
            group, total = [], 0
        if file.size > size and can_split and file.info.is_sized and not (file.chosen or file.expected_rows):
            looked_into += 1
            if (file.entry and file.entry.blocks) or _may_be_plain(file, look=looked_into <= SAMPLE_FILES):
                yield from ([piece] for piece in split(file, size))
                continue
        group.append(FileRange(file))
        total += cost
    if group:
        yield group


def _may_be_plain(file: DataFile, look: bool) -> bool:
    if file.entry:
        return file.entry.compression is None
    if look:
        return sniff(file) is None
    return not any(file.path.endswith(codec.suffixes) for codec in CODECS.values())
