"""A thread pool, and a parallel `map` that keeps its order and uses bounded memory."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from arrow_tfr_errors import TFRecordError

T = TypeVar("T")
R = TypeVar("R")


def available_cores() -> int:
    """Return the number of cores that this process may use, within its affinity and its container's quota."""
    import loky

    return loky.cpu_count()


class _Pool(ThreadPoolExecutor):
    def submit(self, function: Callable[..., R], /, *arguments: Any, **keywords: Any) -> Future[R]:
        """Queue a call, or run it on this thread if no other thread can be started.

        That happens at a limit on threads, and once the main thread has ended, as in `atexit`.
        """
        future: Future[R] = Future()
        claim = threading.Lock()  # A call may stay queued although its thread failed to start.

        def run_once() -> None:
            if claim.acquire(blocking=False) and future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **keywords))
                except BaseException as error:
                    future.set_exception(error)

        try:
            super().submit(run_once).add_done_callback(lambda queued: queued.cancelled() and future.cancel())
        except RuntimeError:
            run_once()
        return future


@contextlib.contextmanager
def thread_pool(threads: int, *, waits: bool = False) -> Iterator[Executor]:
    """Provide a thread pool that cancels its queued calls on exit.

    The exit waits for running calls only if `waits` is true, and never after Ctrl-C.
    """
    pool, owner = _Pool(threads, "arrow-tfr"), os.getpid()
    try:
        yield pool
    except KeyboardInterrupt:
        waits = False
        raise
    finally:
        if os.getpid() == owner:  # A forked child may have inherited the pool's locks while they were held.
            # The garbage collector can run this on a pool thread, which must not wait for itself.
            is_pool_thread = threading.current_thread().name.startswith("arrow-tfr")
            pool.shutdown(wait=waits and not is_pool_thread, cancel_futures=True)


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], threads: int, *, waits: bool = False
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item, computing the results on threads.

    The caller's thread draws the items, a few ahead of the results. Results and errors come in the order that
    they would have without threads. `waits` is as in `thread_pool`.
    """
    owner = os.getpid()
    results = (
        (function(item) for item in items) if threads == 1 else _map_on_pool(function, items, threads, waits)
    )
    with contextlib.closing(results):
        for result in results:
            yield result
            del result
            if os.getpid() != owner:  # A forked child has no pool threads, and shares its parent's files.
                raise TFRecordError(
                    "this read was begun in another process, before a fork. Begin it in the process that "
                    "uses it."
                )


def _map_on_pool(
    function: Callable[[T], R], items: Iterable[T], threads: int, waits: bool
) -> Generator[R, None, None]:
    """Yield the results in order, while keeping about one call in flight for each thread."""
    pending: collections.deque[Future[R]] = collections.deque()
    source = iter(items)
    with thread_pool(threads, waits=waits) as pool:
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
