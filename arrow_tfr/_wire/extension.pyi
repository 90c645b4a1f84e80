from enum import IntEnum
from typing import Any

class Section(IntEnum):
    CORRECTIONS = 1
    NULLS = 2
    SCHEMA = 3

def section(kind: Section, content: bytes) -> bytes: ...
def find_schemas(data: Any, starts: Any, ends: Any) -> list[tuple[int, int, int, bytes]]: ...
def features_checksum(record: Any) -> bytes | None: ...
