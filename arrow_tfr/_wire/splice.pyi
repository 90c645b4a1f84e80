from collections.abc import Callable, Iterable
from typing import Any

class Splicer:
    def __init__(
        self,
        keys: Iterable[bytes] | None,
        is_dropped: Callable[[bytes, bool, int], bool],
        is_null_dropped: Callable[[bytes], bool],
    ) -> None: ...
    def splice(
        self, data: Any, starts: Any, ends: Any, added: Any, added_starts: Any, added_ends: Any, bounds: Any
    ) -> bytes | int: ...
