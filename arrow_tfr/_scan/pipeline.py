"""The one route from files to results: frames are read, and then verified and processed on threads."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from arrow_tfr_registry.parallel import ordered_map

from .._io.files import File, fetched_ahead
from .._io.frames import CHUNK, Damage, Records
from .._io.ranges import Piece, read_piece
from .._warnings import warn_all
from .options import ReadOptions

T = TypeVar("T")
Select = Callable[[Iterable[Records]], Iterable[Records]]


def report(damage: Sequence[Damage]) -> None:
    if damage:
        shown = sorted(damage, key=lambda skipped: (skipped.path, skipped.offset))[:10]
        more = f"; and {len(damage) - 10:,} more, which `arrow-tfr verify` counts" if len(damage) > 10 else ""
        warn_all(["; ".join(map(str, shown)) + more])


def take_first(parts: Iterable[Any], rows: int | None) -> Iterator[Any]:
    """Of records or batches. It stops as soon as it has enough, so that damage further on is never met."""
    if rows is None:
        yield from parts
        return
    for part in parts if rows else ():
        yield part if len(part) <= rows else part[:rows]
        rows -= len(part)
        if rows <= 0:
            return


@dataclasses.dataclass
class _Work:
    """What became of one chunk of frames. Rows before an error are delivered before it is raised."""

    results: Iterable[Any]
    damage: Sequence[Damage] = ()
    error: Exception | None = None


def map_records(
    pieces: Sequence[Piece],
    process: Callable[[Records], Iterable[T]],
    options: ReadOptions,
    *,
    chunk_size: Callable[[], int] = lambda: CHUNK,
    select: Select | None = None,
    keeps_all: bool = False,
    on_damage: Callable[[Sequence[Damage]], None] = report,
) -> Iterator[T]:
    """The results of `process` for all the intact records, in order.

    `select` may thin the records out first. A caller that `keeps_all` results lets threads run further ahead.
    """
    ended = threading.Event()

    def chunks(some: Iterable[Piece]) -> Iterator[Records]:
        return (records for piece in some for records in read_piece(piece, options.rules, chunk_size))

    def work(unverified: Records) -> list[_Work]:
        records, error = unverified.verified(options.rules.skip)
        results = iter(process(records))
        # Sparse records can be thousands of times larger as columns, so later batches wait for their turn.
        ready = list(results if keeps_all else itertools.islice(results, 1))
        return [_Work(itertools.chain(ready, results), records.damage, error)]

    def work_through(piece: Piece) -> list[_Work]:
        works: list[_Work] = []
        for records in chunks([piece]):
            works += work(records)
            if ended.is_set() or works[-1].error:
                break
        return works

    files = [piece.file for piece in pieces]
    fetched = fetched_ahead(files, sparingly=options.limit is not None)
    ahead = (piece._replace(file=file) for piece, file in zip(pieces, fetched))
    is_tiny = sum(file.size for file in files) < len(files) << 17  # Threads would only queue for the GIL.
    threads = 1 if is_tiny else options.threads
    if keeps_all and select is None and _go_round(files, threads):
        done = ordered_map(work_through, ahead, threads)
    else:
        done = ordered_map(work, select(chunks(ahead)) if select else chunks(ahead), threads)
    with contextlib.closing(done):
        try:
            for finished in itertools.chain.from_iterable(done):
                on_damage(finished.damage)
                yield from finished.results
                if finished.error:
                    raise finished.error
        finally:
            ended.set()


def _go_round(files: Sequence[File], threads: int) -> bool:
    """Whether each thread can take whole files, which makes inflating parallel too."""
    sizes = [file.size for file in files]
    can_share = all(
        file.store and (file.store.is_local or file.store.can.requests_at_once > 1) for file in files
    )
    return (
        can_share
        and not any(file.handle for file in files)
        and max(sizes, default=0) * threads <= 1.5 * sum(sizes)
    )


def verified_records(files: Iterable[File], options: ReadOptions, **more: Any) -> Iterator[Records]:
    """Up to the limit, with nothing decoded."""
    chunks = map_records(
        list(map(Piece, files)), lambda records: [records], dataclasses.replace(options, threads=1), **more
    )
    return take_first(chunks, options.limit)
