"""Deleting rows: from the files that hold them, and from the categories that the manifests keep."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import CorruptRecordError, OptionError, listing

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
from .._scan.partitions import classify_files, folder_types
from .._write.categories import Categories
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
    _refuse_ambiguous_order(filter_, description)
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
        after = _without_categories(description, filter_, left, replaced, options.threads)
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


def _refuse_ambiguous_order(test: Filter, description: Description) -> None:
    """Raise if a test such as `<` picks other categories by their values than by a column's own order.

    A filter compares values, as for `read_parquet`, but a pandas mask follows the order of the categories.
    """
    for operand in test.operands if isinstance(test, Logical) else ():
        _refuse_ambiguous_order(operand, description)
    if not (isinstance(test, Condition) and test.operator[0] in "<>" and description.schema):
        return
    values = category_arrays(description.metadata, description.schema).get(test.column)
    if values is None or not description.schema[test.column].type.ordered:
        return

    def passing(operator: str) -> list[bool]:
        predicate = Predicate.bind(Condition(test.column, operator, test.value), {test.column: values.type})
        return predicate.mask({test.column: values}, len(values)).to_pylist()

    if True in (is_equal := passing("==")):
        places = Predicate.bind(
            Condition("place", test.operator, is_equal.index(True)), {"place": pa.int64()}
        )
        if places.mask({"place": pa.array(range(len(values)))}, len(values)).to_pylist() != passing(
            test.operator
        ):
            raise OptionError(
                f"this delete is ambiguous, because {test.column!r} orders its categories in another way "
                f"than their values sort. List the ones to delete, as in [({test.column!r}, 'in', [...])].",
                column=test.column,
            )


def _without_categories(
    description: Description,
    filter_: Filter,
    left: Sequence[DataFile],
    replaced: Sequence[DataFile],
    threads: int,
) -> Description | None:
    """Return the description without the categories that the delete removes, or None if it removes none.

    A category is removed if the delete removes its last row, or if the filter would match any row that had
    it. `left` has the rows that remain, and `replaced` the old files.
    """
    categories, matched = Categories(description, threads), {}
    for name, values in categories.values.items():
        bounds = {name: Bounds.of_constants(values, np.ones(len(values), bool))}
        predicate = Predicate.bind(filter_, {name: values.type}, partial=True)
        matched[name] = predicate.classify(bounds, len(values)) == Match.ALL
    emptied = categories.losing_last_row({name: ~mask for name, mask in matched.items()}, left, replaced)
    if gone := categories.chosen({name: mask | emptied[name] for name, mask in matched.items()}):
        return dataclasses.replace(description, metadata=description.metadata.without_categories(gone))
    return None
