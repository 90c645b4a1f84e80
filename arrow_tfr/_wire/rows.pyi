from enum import IntEnum
from typing import Any

class Picked(IntEnum):
    ALL = 0
    MISPLACED = 1
    DAMAGED = 2
    TOO_LARGE = 3
    UNREADABLE = 4

def mark(bounds: Any, record: int, base: int, shift: int) -> bytes: ...
def room(marks: Any, numbers: Any, spans: Any) -> int: ...
def pick(
    descriptor: int,
    data: Any,
    base: int,
    marks: Any,
    numbers: Any,
    spans: Any,
    max_size: int,
    out: Any,
    used: int,
    found: Any,
    first: int,
) -> tuple[Picked, int, int, int]:
    """Read records from an open file or, if `descriptor` is -1, from `data`, which begins at `base`.

    From column `first` on, `found` gets each payload's start and end in `out`, and its frame's offset.
    Returns how it ended, how much of `out` is now used, and the index and offset at which it failed.
    """

def payload_of(descriptor: int, marks: Any, number: int, max_size: int) -> bytes | None:
    """Read and verify one record. Return None if anything is wrong; `pick` can then say what."""

def fill(descriptor: int, buffer: memoryview, start: int) -> bool: ...
