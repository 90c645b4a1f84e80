"""Splits: parts of a scan that can be read in any process, in any order, and more than once."""

import dataclasses
import hashlib
import pickle
from collections.abc import Iterator, Sequence

import pyarrow as pa

from arrow_tfr_errors import TFRecordError

from .._dataset.embedded import with_embedded_schemas
from .._dataset.snapshot import DataFile, Snapshot
from .._io.compression import CODECS
from .._io.frames import sniff
from .._io.ranges import FileRange, renumber, split
from .conversion import Conversion, check_readable
from .options import ReadOptions
from .reader import read_batches
from .sampling import SAMPLE_FILES

# The cost of opening a file, in bytes. It is added to each file's size, so that no split gets too many files.
_OPENING_COST = 1 << 17


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """One task's share of a scan: some whole files, or one range of a file."""

    pieces: Sequence[FileRange[DataFile]]
    conversion: Conversion
    options: ReadOptions

    def project(self, columns: Sequence[str]) -> "Split":
        return dataclasses.replace(self, conversion=self.conversion.project(columns))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the split's rows. Its files are checked again first, since they may have changed."""
        conversion = self.conversion
        files = [
            dataclasses.replace(p.file, checked=p.file.checked and not p.file.entry) for p in self.pieces
        ]
        # A file that matched its manifest when the read was planned must still do so.
        files = [dataclasses.replace(f, sidecar=None) if f.entry else f for f in files]
        files = list(Snapshot(files).checked(self.options.frame_options).files)
        if conversion.rounded_predicate:
            files = with_embedded_schemas(files, self.options.frame_options)
        check_readable(conversion.fields, files, conversion.strictness, conversion.authority)
        pieces = [piece._replace(file=file) for piece, file in zip(self.pieces, files)]
        try:
            yield from read_batches(pieces, conversion, self.options)
        except TFRecordError as error:
            raise (renumber(error, pieces[0], self.options.frame_options) if pieces else error) from None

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


def cut(
    files: Sequence[DataFile], size: int | None, *, can_split: bool
) -> Iterator[list[FileRange[DataFile]]]:
    """Yield groups of file ranges of about `size` bytes, by grouping small files and splitting large ones.

    With a `size` of None, each file is a group of its own.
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
        if file.size > size and can_split and file.info.is_sized and not (file.chosen or file.expected_rows):
            large_files += 1
            if (file.entry and file.entry.blocks) or _may_be_plain(file, look=large_files <= SAMPLE_FILES):
                yield from ([piece] for piece in split(file, size))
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
