"""Counting a source's rows, choosing its files and detecting their compression."""

import contextlib
import dataclasses
import itertools
import os
import warnings
from collections.abc import Sequence
from typing import Any

from arrow_tfr_errors import OptionError, TFRecordError
from arrow_tfr_storage.threads import ordered_map

from .._dataset.snapshot import DataFile, Snapshot
from .._filter.predicate import Match, Predicate
from .._io.files import requests_at_once
from .._io.frames import sniff
from .._io.ranges import FileRange
from .changes import resolve_source
from .matching import Matcher
from .options import ReadOptions
from .partitions import folder_bounds, folder_types
from .pipeline import Pipeline, Result
from .plan import ScanPlan, open_snapshot, plan_scan
from .reader import read_batches
from .skipping import Skipper


def plan_filter(source: Any, options: ReadOptions) -> ScanPlan:
    """Plan a scan that decodes only the columns which the filter tests."""
    return plan_scan(source, dataclasses.replace(options, columns=()), infer="all")


def matching_records(source: Any, options: ReadOptions) -> Snapshot:
    """Return a snapshot of just the records that pass the filter, for a caller that needs no schema."""
    plan = plan_filter(source, options)
    return plan.snapshot.with_files(
        list(map(Matcher(plan.conversion, plan.options).passing, plan.snapshot.files))
    )


def count_rows(source: Any, options: ReadOptions) -> int:
    """Count the rows that pass the filter.

    If a whole file passes, its manifest's count is used if possible.
    """
    if options.filters is None:
        files, passing = open_snapshot(source, options).files, 0
    else:
        plan = plan_filter(source, options)
        is_whole = plan.classify() == Match.ALL
        files = list(itertools.compress(plan.snapshot.files, is_whole))
        others = Skipper.of(plan.conversion, plan.options).ranges(
            list(itertools.compress(plan.snapshot.files, ~is_whole))
        )
        passing = sum(map(len, read_batches(others, plan.conversion, plan.options)))
    is_known = [not (options.frame_options.skip or file.count is None or file.may_be_short) for file in files]
    pipeline = Pipeline(
        lambda records: [Result(len(records), len(records))], options, lambda: 1 << 20, keeps_all=True
    )
    counted = pipeline.run([FileRange(file) for file, known in zip(files, is_known) if not known])
    return passing + sum(counted) + sum(file.count or 0 for file in itertools.compress(files, is_known))


def choose_files(source: Any, options: ReadOptions) -> Snapshot:
    """Return the files whose Hive folders pass the filter, which may test nothing else."""
    snapshot = resolve_source(source, options)
    snapshot.emit_warnings()
    if options.filters is None or not snapshot.files:
        return snapshot
    folders = folder_types(snapshot.files)
    for name in options.filters.columns or [str(options.filters)]:
        if name not in folders:
            raise OptionError(
                f"files can be chosen only by their folders, and {name!r} is not one of {list(folders)}."
            )
    files = snapshot.files
    bounds = {
        name: folder_bounds(name, folders[name], files, [name in f.partition for f in files])
        for name in options.filters.columns
    }
    matches = Predicate.bind(options.filters, folders).classify(bounds, len(files))
    return snapshot.with_files(list(itertools.compress(files, matches)))


def compressions_of(files: Sequence[DataFile]) -> list[str | None]:
    """Return the compression of each file. Only files without a manifest entry are opened."""
    threads = requests_at_once([file for file in files if not file.entry])
    return list(
        ordered_map(lambda file: file.entry.compression if file.entry else sniff(file), files, threads)
    )


def known_rows(sources: Sequence[str], options: ReadOptions) -> int | None:
    """Return the number of rows that a read will give if the manifests tell it, and else None.

    This raises and warns of nothing, since the read itself will.
    """
    is_pipe = any(os.path.exists(s) and not (os.path.isfile(s) or os.path.isdir(s)) for s in sources)
    if is_pipe or options.filters is not None:
        return None
    with contextlib.suppress(TFRecordError, OSError), warnings.catch_warnings(action="ignore"):
        snapshot = resolve_source(sources, options.of_whole(sources))
        # Each single file has a manifest of its own, and fetching many would delay the work.
        counts = [file.count for file in snapshot.described(range(len(snapshot.files))[:32]).files]
        if None not in counts:
            total = sum(filter(None, counts))
            return total if options.limit is None else min(total, options.limit)
    return None
