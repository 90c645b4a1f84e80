from collections.abc import Callable
from typing import Any

def copy_flat(item: dict[Any, Any]) -> dict[Any, Any] | None:
    """A deep copy of a dict of plain scalars and lists of those."""

class Group:
    values: list[Any]
    first_rows: dict[str, int]  # by key
    def add(self, row: int, key: str, value: Any) -> int: ...
    def buffers(self) -> tuple[bytes, bytes, bytes]:
        """The int64 rows, the int64 boundaries of the keys, and the keys."""

def group_values(
    items: list[Any],
    array_types: tuple[type, ...],
    place: Callable[[int, str, Any], Group | None],
    fall_back: Callable[[int, Any], None],
) -> None:
    """`place` adds a value to its group. Later plain values of the same type go there without a call.

    An item that is no flat dict goes to `fall_back`.
    """

def gather_arrays(cells: list[Any], array_type: type) -> tuple[Any, bytes, bytes] | None:
    """Of short arrays of one axis and one dtype: that, their int64 boundaries in bytes, and their bytes."""

def texts(data: Any, offsets: Any, nulls: Any, is_text: bool, out: Any) -> None:
    """Fills an object array with str or bytes, and with 0 where `nulls` is set."""

def cut_masked(
    data: Any, mask: Any, bounds: Any, slices: list[slice], bare: type, class_: type, state: dict[str, Any]
) -> list[Any]:
    """Each slice of `data`. One that has nulls is made as a `bare` array and turned into `class_`."""
