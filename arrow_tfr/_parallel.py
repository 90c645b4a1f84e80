"""Threads: an ordered map in bounded memory."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """`map` on threads. Items are drawn by the caller's thread, a few ahead.

    Results and errors come in the order that they would have without threads.
    """
    if threads == 1:
        yield from map(function, items)
        return
    pending: collections.deque[Future[R]] = collections.deque()
    source = iter(items)
    pool = ThreadPoolExecutor(threads, "arrow-tfr")
    try:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception:
                yield from (future.result() for future in pending)
                raise
            pending.append(pool.submit(function, item))
            del item
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
