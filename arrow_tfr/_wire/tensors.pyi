from collections.abc import Callable
from typing import Any

def split(
    data: Any, offsets: Any, mask: Any, dtype: int, width: int, rank: int, allocate: Callable[[int], Any]
) -> tuple[Any, Any, int] | None:
    """The int64 shapes, the contents end to end, and their size. None if any tensor has another form."""

def join(values: Any, shapes: Any, dtype: int, width: int, allocate: Callable[[int], Any]) -> tuple[Any, Any]:
    """A tensor for each row of `shapes`, from the values' bytes: their int64 boundaries, and their bytes."""
