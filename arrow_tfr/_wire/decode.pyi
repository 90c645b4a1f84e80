from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

from .batch import Columns

class Status(IntEnum):
    OK = 0
    IRREGULAR = 1
    TWO_KINDS = 2
    TOO_MANY_COLUMNS = 3
    TOO_LONG = 4
    NO_MEMORY = 5
    NEWER_EXTENSION = 6

class Target(IntEnum):
    SKIP = -1
    NEW_COLUMN = -2
    BY_KIND = -3
    NEW_LIST = -4

class DecodeFailure(Exception):
    """A record cannot be decoded. The arguments are the status and the row.

    For TWO_KINDS, the key, its kind, its earlier kind and the earlier row follow.
    """

class Decoder:
    def __init__(
        self,
        keys: Iterable[tuple[bytes, bool, Target]],
        prefixes: Iterable[tuple[bytes, bool, Target, bool]],
        max_new_columns: int,
    ) -> None:
        """`keys` are (key, in feature lists, target). Any other key follows the first of `prefixes`
        that it starts with, or is skipped. Their fourth item makes NEW_COLUMN one map for all such
        keys, instead of a column each. BY_KIND adds three maps: bytes, float, int64.
        """

    @property
    def num_keys(self) -> int: ...
    def narrow(self, key: bytes, in_lists: bool, width: int) -> None:
        """Decode a key's lists of integers to `width` bytes each, negative for signed, as long as all fit."""
    def places(self, first: int) -> list[tuple[str, bool] | None]:
        """Return each column's key from `first` on, and whether it is a feature list. A map has None."""

    def decode(
        self,
        data: Any,
        starts: Any,
        ends: Any,
        first: int,
        max_rows: int,
        max_slots: int,
        allocate: Callable[[int], Any],
        shares_blocks: bool,
    ) -> tuple[Columns, bool, int, dict[tuple[int, bytes], list[int]]]:
        """Decode records from `first` on, until they end or rows x columns passes `max_slots`.

        Returns also whether any is a SequenceExample, the first row with a feature list (or -1), and the rows
        that have each section of the extension field other than corrections, by its kind and content.
        """

    def decode_one(
        self, payload: bytes, known_columns: int, allocate: Callable[[int], Any]
    ) -> Columns | None:
        """Decode one Example. Return None if it fails, has feature lists or notes, or brings a new column."""
