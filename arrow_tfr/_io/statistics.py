"""The least and greatest values of a file's scalar features, for each block of its records.

They are the wire's own values under the wire's own keys, so they stay true under any later schema.
docs/formats.md describes the stored form.
"""

import contextlib
from typing import Any

import crc32c
import msgspec

from arrow_tfr_errors import check_format_version

FORMAT_VERSION = 1
BYTES_KIND, FLOAT_KIND, INT64_KIND = 1, 2, 3
KEPT_BYTES = 32  # A longer bytes value is stored with one more byte than this, which shows that it was cut.


class ColumnBounds(msgspec.Struct, array_like=True):
    """One key's statistics, with an item for each block. `nulls` is None where nothing is known."""

    kind: int
    nulls: list[int | None]
    nans: list[int]
    low: list[Any]  # None where no value is a number
    high: list[Any]

    def merged(self) -> "ColumnBounds":
        """Return the statistics of all the blocks together."""
        nulls = None if None in self.nulls else sum(filter(None, self.nulls))
        lows, highs = ([end for end in ends if end is not None] for ends in (self.low, self.high))
        return ColumnBounds(
            self.kind, [nulls], [sum(self.nans)], [min(lows, default=None)], [max(highs, default=None)]
        )


class Statistics(msgspec.Struct, array_like=True):
    """The statistics of one file."""

    format_version: int
    file: tuple[int, int, int]  # its size, edge checksum and content checksum, as in an index
    records: list[int]  # the first record of each block, and then the total
    offsets: list[int]  # where each of those begins, in uncompressed bytes
    compressed_blocks: list[int]  # for each, where its compressed block begins, in a file that we compressed
    has_all_keys: bool  # whether every scalar feature of the file is in `columns`
    columns: dict[bytes, msgspec.Raw]  # a ColumnBounds for each key, which is parsed only if it is needed

    def column(self, key: str) -> ColumnBounds | None:
        """Return the statistics of a key, or None if it has none or they are malformed."""
        with contextlib.suppress(KeyError, msgspec.DecodeError):
            found = _COLUMN_DECODER.decode(self.columns[key.encode()])
            if (
                len(found.nulls)
                == len(found.nans)
                == len(found.low)
                == len(found.high)
                == len(self.records) - 1
            ):
                return found
        return None

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return body + crc32c.crc32c(body).to_bytes(4, "little")

    @classmethod
    def from_bytes(cls, content: bytes, url: str) -> "Statistics | None":
        """Parse stored statistics. Return None if they are damaged, and raise if their version is newer."""
        body = memoryview(content)[:-4]
        if crc32c.crc32c(body) != int.from_bytes(content[-4:], "little"):
            return None
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            version = msgspec.msgpack.decode(body, type=_Versioned).format_version
            check_format_version({"format_version": version}, FORMAT_VERSION, "file's statistics", url)
            found = _DECODER.decode(body)
            if len(found.records) == len(found.offsets) > 1:
                return found
        return None


class _Versioned(msgspec.Struct, array_like=True):
    format_version: int


_DECODER, _COLUMN_DECODER = msgspec.msgpack.Decoder(Statistics), msgspec.msgpack.Decoder(ColumnBounds)
