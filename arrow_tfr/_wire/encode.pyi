from collections.abc import Callable
from typing import Any

class RecordTooLong(Exception): ...

class Source:
    def __init__(
        self,
        rows: int,
        key: bytes,
        kind: int,
        values: Any,
        *,
        value_offsets: Any = None,
        offsets: Any = None,
        mask: Any = None,
        list_offsets: Any = None,
        list_mask: Any = None,
        map_offsets: Any = None,
        key_offsets: Any = None,
        key_bytes: Any = None,
    ) -> None:
        """The levels of column.Decoded, with int64 offsets and masks of a byte each (1 is present).

        Offsets and masks must not change while the Source lives.
        """

def encode(
    sources: list[Source], rows: int, sequence_example: bool, framed: bool, allocate: Callable[[int], Any]
) -> tuple[Any, Any]:
    """The records end to end, and their int64 boundaries."""
