"""The schema that a file carries in the extension field of its first record, as bytes.

It belongs to the file and not to the row, so whatever copies records takes it out and adds its own.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._wire import extension
from .._wire.extension import Section

_EXACT, _AMENDS = 1, 2


@dataclasses.dataclass(frozen=True)
class FileHeader:
    """What a file says of itself. `_dataset/embedded.py` makes and parses the JSON."""

    schema: bytes = b""  # as JSON; empty if the file needs none
    is_exact: bool = False  # whether it has doubles or decimals, and they were written without rounding
    amends: bool = False  # The writer met new keys after the first record, and this describes them too.

    def section_for(self, record: Any) -> bytes:
        """Return the field that embeds this header in a record. It is empty if that is not an Example."""
        if (checksum := extension.features_checksum(record)) is None:
            return b""
        flags = _EXACT * self.is_exact | _AMENDS * self.amends
        return extension.section(Section.SCHEMA, checksum + bytes([flags]) + self.schema)

    def is_repeated_by(self, content: bytes) -> bool:
        """Tell whether the content of a schema section has this schema after its checksum and flags."""
        return bool(self.schema) and content[4:] == self.schema

    @classmethod
    def of_section(cls, content: bytes, record: Any) -> "FileHeader | None":
        """Parse the content of a record's schema section. Return None if the features have been changed."""
        if len(content) < 4 or content[:3] != extension.features_checksum(record):
            return None
        return cls(content[4:], bool(content[3] & _EXACT), bool(content[3] & _AMENDS))


NO_HEADER = FileHeader()


def headers_in(records: Any) -> Iterator[tuple[int, FileHeader]]:
    """Yield the index and the header of each record that carries a valid one."""
    data, starts, ends = records.data, records.starts, records.ends
    for index, _, _, content in extension.find_schemas(data, starts, ends):
        if header := FileHeader.of_section(content, data[starts[index] : ends[index]]):
            yield index, header


def without_headers(records: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the buffer, starts and ends of some records after taking out their schema sections."""
    data, starts, ends = records.data, records.starts, records.ends
    for index, start, end, _ in reversed(extension.find_schemas(data, starts, ends)):
        ends = np.array(ends) if ends is records.ends else ends
        if end < ends[index]:  # Other fields follow, and must move up.
            data = memoryview(bytearray(data)) if data is records.data else data
            data[start : start + ends[index] - end] = bytes(data[end : ends[index]])
        ends[index] -= end - start
    return data, starts, ends
