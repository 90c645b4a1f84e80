from collections.abc import Callable
from typing import Any

class RecordTooLong(Exception): ...

class Source:
    """One column to encode, given as buffers."""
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
        doubles: Any = None,
        rests: Any = None,
    ) -> None:
        """The levels of batch.Decoded, with int64 offsets and masks of a byte each (1 is present).

        With `doubles`, the records get corrections. `rests` has a row of bytes for each. Offsets and masks
        must not change while the Source lives.
        """

class Child:
    """One column to encode that is a child of the exported batch."""
    def __init__(
        self,
        index: int,
        key: bytes,
        kind: int,
        widths: tuple[int, ...],
        in_lists: bool,
        nullable: bool,
        is_double: bool = False,
    ) -> None:
        """`widths` are those of each list's offsets, or ~size for a fixed one, and last of bytes values."""

class Suffixes:
    """Bytes to append to each row's record: whole fields, end to end, and their int64 offsets."""

    def __init__(self, data: Any, offsets: Any) -> None: ...

class BoundColumns:
    """The inputs of one batch with their buffers, which stay valid as long as this lives."""

    def __init__(self, inputs: list[Source], rows: int) -> None: ...
    def scalar_keys(self) -> list[tuple[bytes, int]]:
        """Return the key and the kind of each scalar column."""
    def fold(self, zones: Any, places: Any, rows: Any) -> None:
        """Add some rising rows of each scalar column to the zone at its place."""

def encode(
    inputs: list[Source | Child],
    rows: int,
    sequence_example: bool,
    framed: bool,
    allocate: Callable[[int], Any],
    export: Callable[[int], Any] | None = None,
    suffixes: Suffixes | None = None,
) -> tuple[Any, Any, list[int], BoundColumns] | None:
    """Encode rows. Return the records, their int64 boundaries, the children with nulls, and the columns.

    `export` puts a validated batch, of the types that the children describe, into the ArrowArray at an
    address. The result is None if a child has a null where it may not.
    """
