"""Deleting rows: from the files that hold them, and from the categories that the manifests keep."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import CorruptRecordError, OptionError, listing

from .._codec.levels import plain
from .._codec.metadata import category_arrays
from .._dataset.manifest import Description
from .._dataset.operations import Operation, ReplaceFiles
from .._dataset.snapshot import DataFile, Snapshot
from .._filter.literals import is_missing
from .._filter.nodes import Bounds
from .._filter.predicate import Match, Predicate
from .._filter.syntax import Condition, Filter, Logical
from .._progress import Advance
from .._scan.files import count_rows, plan_filter
from .._scan.options import ReadOptions
from .._scan.partitions import classify_files, folder_types, folder_values, folders_are_exact
from .._scan.plan import plan_scan
from .._write.result import WriteResult
from .._write.rewrite import ANY_SIZE, FilteredFile, Rewrite, RewriteTask, entry_of
from .tags import with_tag_warning

_TASK_BYTES = 64 << 20


def _group_into_tasks(files: Sequence[DataFile]) -> list[list[DataFile]]:
    """Divide the files into tasks of about `_TASK_BYTES`. Each file adds a fixed cost, more so if remote."""
    tasks: dict[int, list[DataFile]] = {}
    total = 0
    for file in files:
        tasks.setdefault(total // _TASK_BYTES, []).append(file)
        total += file.size + (_TASK_BYTES >> (2 if file.is_remote else 8))
    return list(tasks.values())


def delete_rows(rewrite: Rewrite, options: ReadOptions, dry_run: bool, advance: Advance) -> WriteResult:
    """Delete the rows that pass the options' filter. A file in which all rows pass is dropped unread."""
    if options.filters is None:
        raise OptionError(
            'deleting needs a filter, such as [("user", "==", 7)]. To remove all rows, overwrite.'
        )
    rewrite.check_whole()
    description, filter_ = rewrite.state.description, options.filters
    options = dataclasses.replace(options, frame_options=ANY_SIZE)
    matches = classify_files(filter_, rewrite.files, folder_types(rewrite.files))
    dropped = {file.path: file for file in itertools.compress(rewrite.files, matches == Match.ALL)}
    searched = list(itertools.compress(rewrite.files, matches == Match.SOME))
    conversion: Any = None
    if searched or description.schema:  # Planning also raises if the filter is invalid.
        plan = plan_filter(Snapshot(searched, empty=[description]), options)
        is_whole, conversion = plan.classify() == Match.ALL, plan.conversion
        dropped |= {file.path: file for file in itertools.compress(plan.snapshot.files, is_whole)}
        searched = list(itertools.compress(plan.snapshot.files, ~is_whole))
    if changed := next((file for file in searched if not file.entry), None):
        raise CorruptRecordError(
            "this file differs from its manifest, so nothing was deleted.", path=changed.url
        )
    _refuse_ambiguous_nulls(Snapshot([*searched, *dropped.values()], empty=[description]), options)
    filtered: dict[str, FilteredFile] = {}

    def search() -> None:
        tasks, work = (
            _group_into_tasks(searched),
            functools.partial(RewriteTask.without_matches, conversion=conversion, dry_run=dry_run),
        )
        for files, found in zip(tasks, rewrite.map(work, tasks)):
            filtered.update((result.file.path, result) for result in found)
            advance(sum(file.count or 0 for file in files))

    def prepare() -> Operation | None:
        search()
        replaced = [file for file in rewrite.files if file.path in filtered or file.path in dropped]
        left = [
            filtered[f.path].file if f.path in filtered else f for f in rewrite.files if f.path not in dropped
        ]
        after = _without_categories(description, filter_, [f for f in left if f.count], replaced, options)
        if not replaced and after is None:
            return None
        files = [result.replacement for result in filtered.values() if result.replacement]
        removed = [entry_of(file).path for file in replaced]
        return ReplaceFiles(name="delete", files=files, removed=removed, description=after)

    if dry_run:
        search()
    result = rewrite.unchanged() if dry_run else rewrite.run(prepare)
    deleted = sum(entry_of(file).rows for file in dropped.values())
    deleted += sum(entry_of(file).rows - (file.count or 0) for file, _ in filtered.values())
    result = dataclasses.replace(result, num_rows=deleted)
    return with_tag_warning(result, rewrite, "rows", lambda snapshot: count_rows(snapshot, options) > 0)


def _without_nulls(filter_: Filter, names: set[str]) -> Filter:
    """Return the filter as SQL reads it, where `not in` never passes a null. Add its columns to `names`."""
    test = filter_.operands[0] if isinstance(filter_, Logical) and filter_.operator == "not" else filter_
    operator = "not in" if test is filter_ else "in"
    if isinstance(test, Condition) and test.operator == operator and not any(map(is_missing, test.value)):
        names.add(test.column)
        return Condition(test.column, "not in", (*test.value, None))
    if isinstance(filter_, Logical) and filter_.operator != "not":
        return Logical(filter_.operator, tuple(_without_nulls(part, names) for part in filter_.operands))
    return filter_


def _refuse_ambiguous_nulls(snapshot: Snapshot, options: ReadOptions) -> None:
    """Raise if a `not in` test would delete a row for its null, which pandas and SQL disagree about."""
    assert options.filters
    names: set[str] = set()
    as_in_sql = _without_nulls(options.filters, names)
    if not (names and snapshot.files):
        return
    has_null = Logical("or", tuple(Condition(name, "in", (None,)) for name in names))

    def count(filter_: Filter) -> int:
        return count_rows(snapshot, dataclasses.replace(options, filters=Logical("and", (filter_, has_null))))

    if (with_nulls := count(options.filters)) and with_nulls > count(as_in_sql):
        name = min(names)
        raise OptionError(
            f"this delete is ambiguous, because `not in` meets a null in {listing(sorted(names))}. To keep "
            f"those rows, add None to the list. To delete them too, add the alternative [({name!r}, 'in', "
            f"[None])].",
            column=name,
        )


def _without_categories(
    description: Description,
    filter_: Filter,
    left: Sequence[DataFile],
    replaced: Sequence[DataFile],
    options: ReadOptions,
) -> Description | None:
    """Return the description without the categories that the delete removes, or None if it removes none.

    A category is removed if the delete removes its last row, or if the filter would match any row that had
    it. Other unused categories stay, and so do ordered ones, since a later append needs their order. `left`
    has the rows that remain, and `replaced` the old files.
    """
    metadata = description.metadata
    known = category_arrays(metadata, description.schema) if description.schema else {}
    known = {
        n: values
        for n, values in known.items()
        if description.schema and not description.schema[n].type.ordered
    }
    gone = {}
    for name, values in known.items():
        bounds = {name: Bounds.of_constants(values, np.ones(len(values), bool))}
        predicate = Predicate.bind(filter_, {name: values.type}, partial=True)
        gone[name] = predicate.classify(bounds, len(values)) == Match.ALL
    unused = (
        _unused_categories({name: ~mask for name, mask in gone.items()}, known, left, options)
        if replaced
        else {}
    )
    never_used = {name: np.zeros_like(mask) for name, mask in unused.items()}
    with contextlib.suppress(CorruptRecordError):  # The user may be deleting a damaged partition.
        never_used = _unused_categories(unused, known, replaced, options)
    for name, mask in unused.items():
        gone[name] = gone[name] | (mask & ~never_used[name])
    if not any(mask.any() for mask in gone.values()):
        return None
    kept = {
        name: [v for v, goes in zip(metadata.categories[name], mask) if not goes]
        for name, mask in gone.items()
    }
    return dataclasses.replace(
        description, metadata=dataclasses.replace(metadata, categories=metadata.categories | kept)
    )


def _unused_categories(
    candidates: dict[str, np.ndarray],
    known: dict[str, pa.Array],
    files: Sequence[DataFile],
    options: ReadOptions,
) -> dict[str, np.ndarray]:
    """Return, for each column, a mask of the candidate categories that no row of these files has.

    `candidates` has a mask over each column's `known` categories. Reading stops once all have been seen.
    """
    candidates = dict(candidates)
    in_folders = [
        name for name in candidates if all(name in f.partition and folders_are_exact(f) for f in files)
    ]
    for name in in_folders:
        values = folder_values(name, [file.partition[name] for file in files], known[name].type)
        candidates[name] = candidates[name] & ~pc.is_in(known[name], values).to_numpy(False)
    names = tuple(name for name, mask in candidates.items() if mask.any() and name not in in_folders)
    if names:
        reading = dataclasses.replace(options, columns=names, filters=None)
        for batch in plan_scan(Snapshot(files), reading, lazily=True).batches():
            for name in names:
                is_used = pc.is_in(known[name], plain(batch[name].unique())).to_numpy(False)
                candidates[name] = candidates[name] & ~is_used
            if not any(candidates[name].any() for name in names):
                break
    return candidates
