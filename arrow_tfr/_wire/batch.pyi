from collections.abc import Callable
from enum import IntEnum
from typing import Any

class Trait(IntEnum):
    """What a column is like. Bits 1 to 3 are 1 << kind."""

    SEEN = 1
    LIST = 16
    BINARY = 32  # not UTF-8, or with a NUL
    CORRECTED = 64  # The extension field has made doubles of some of its floats.

class Form(IntEnum):
    """What a field wants of a column. These bits are added to its kind."""

    WANTS_TEXT = 4
    WANTS_LIST = 8
    WANTS_STEPS = 16
    WANTS_VALUES = 32

class Decoded:
    """One column of one batch. From the outside in: [map] [feature list] slots [offsets] values.

    Buffers are None where the column has no such level. Offsets are int32; validity is a bitmap.
    """

    in_lists: bool
    kind: int  # 0 where no feature had one
    kind_row: int  # the first row with a kind
    wire_size: int

    map_offsets: Any  # rows to entries
    key_offsets: Any
    key_bytes: Any
    num_entries: int  # keys in the maps, or else rows that have the feature list

    list_validity: Any
    list_offsets: Any  # rows, or a map's entries, to slots

    num_slots: int
    num_cells: int  # slots that are not null
    validity: Any
    offsets: Any  # slots to values; None where every cell has one value, which then lies at its slot

    num_values: int
    width: int  # of integers in under 8 bytes each, that size, negative if they are signed; otherwise 0
    values: Any
    value_offsets: Any
    doubles: Any  # `values` with their corrections applied; None if there are none
    rests: Any  # for each value, the rest of its decimal as text, padded with NUL to one size
    is_utf8: bool
    has_nul: bool

class Columns:
    """A decoded batch. Its columns are numbered as the decoder's: its keys, its prefixes, then new ones."""

    rows: int
    num_seen: int
    traits: bytes  # by index; 0 for a column that the batch does not have
    def column(self, index: int) -> Decoded: ...
    def kind_row(self, index: int) -> int: ...
    def first_row(self, wanted: bytes, names: list[str], from_buffer: Any) -> dict[str, Any] | None:
        """Return a batch of one row as Python values, or None unless `export` would take all its columns."""

    def export(
        self, wanted: bytes, take: Callable[[int], Any], allocate: Callable[[int], Any]
    ) -> tuple[Any, list[int], int]:
        """Hand the batch to `take` as the address of an ArrowArray, a struct, which `take` may move.

        `wanted` has three int32 for each child: its column, one that must be absent if that is, and its
        Form. Returns what `take` did, the children that are null in place of a column that does not fit
        or has blocks of its own, and the number of columns that were used.
        """
