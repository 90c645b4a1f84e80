from collections.abc import Callable
from typing import Any

def split(
    data: Any, offsets: Any, mask: Any, dtype: int, width: int, rank: int, allocate: Callable[[int], Any]
) -> tuple[Any, Any, int] | None:
    """Parse tensors into int64 shapes, joined contents and their size, or None if any is irregular."""

def join(values: Any, shapes: Any, dtype: int, width: int, allocate: Callable[[int], Any]) -> tuple[Any, Any]:
    """Serialize a tensor for each row of `shapes`. Return their int64 boundaries and their bytes."""
