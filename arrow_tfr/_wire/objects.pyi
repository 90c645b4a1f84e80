from collections.abc import Callable
from typing import Any

def copy_flat(item: dict[Any, Any]) -> dict[Any, Any] | None:
    """Copy a dict of plain scalars and lists of those. Return None for any other dict."""

class Group:
    values: list[Any]
    first_rows: dict[str, int]  # by key
    def add(self, row: int, key: str, value: Any) -> int: ...
    def buffers(self) -> tuple[bytes, bytes, bytes]:
        """Return the int64 rows, the int64 boundaries of the keys, and the keys."""

def group_values(
    items: list[Any],
    array_types: tuple[type, ...],
    place: Callable[[int, str, Any], Group | None],
    fall_back: Callable[[int, Any], None],
) -> None:
    """Sort the values of flat dicts into groups by type, and give any other item to `fall_back`.

    `place` adds a value to its group. Later plain values of the same type go there without a call.
    """

def gather_arrays(cells: list[Any], array_type: type) -> tuple[Any, bytes, bytes] | None:
    """Join short 1-D arrays of one dtype. Return the dtype, their int64 byte boundaries and their bytes."""

def texts(data: Any, offsets: Any, present: Any, fill: Any, is_text: bool, out: Any) -> None:
    """Fill an object array with str or bytes, and with `fill` where `present` is not set."""

def cut_masked(
    data: Any, mask: Any, bounds: Any, slices: list[slice], bare: type, class_: type, state: dict[str, Any]
) -> list[Any]:
    """Cut `data` into slices. One that has nulls is made as a `bare` array and turned into `class_`."""
