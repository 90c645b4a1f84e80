"""Telling the caller's `progress=` function how many rows are done."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeAlias, TypeVar

Advance: TypeAlias = Callable[[int], None]
Part = TypeVar("Part", bound=Sized)


def ignore(rows: int) -> None:
    """Stand in for a `progress=` function that was not given."""


def one_at_a_time(progress: Advance) -> Advance:
    """Wrap a function so that threads take turns to call it."""
    lock = threading.Lock()

    def advance(rows: int) -> None:
        with lock:
            progress(rows)

    return advance


def reported(parts: Iterable[Part], advance: Advance) -> Iterator[Part]:
    """Yield each part, after passing its number of rows to `advance`."""
    for part in parts:
        advance(len(part))
        yield part
