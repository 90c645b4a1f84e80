"""Deleting rows: from the files that hold them, and from the categories that the manifests keep."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.errors import CorruptRecordError, OptionError

from .._codec.levels import plain
from .._codec.metadata import category_arrays
from .._dataset.commits import Change
from .._dataset.manifest import Description
from .._dataset.snapshot import DataFile, Snapshot
from .._io.chosen import Chosen
from .._io.entry import Entry
from .._scan.conversion import Conversion
from .._scan.filters import Filter, folder_types
from .._scan.matching import Matcher
from .._scan.options import ReadOptions
from .._scan.plan import plan_scan, with_bound_filter
from .._scan.selection import set_bits
from .._write.result import WriteResult
from .._write.to_dataset import DELETE
from .rewrite import ANY_SIZE, Replacement, Rewrite, entry_of

_TASK_BYTES = 64 << 20
_Outcome = tuple[
    DataFile, Entry | None
]  # the file with its survivors chosen, and the new file that has those


def _without_matches(
    conversion: Conversion,
    dry_run: bool,
    destination: Replacement,
    files: list[DataFile],
    task: int,
    threads: int,
) -> list[_Outcome]:
    matcher, outcomes = Matcher(conversion, ReadOptions(rules=ANY_SIZE, threads=threads)), []
    for file in files:
        rows = entry_of(file).rows
        bits, count = np.zeros(rows // 8 + 1, np.uint8), 0
        for numbers in filter(len, matcher.numbers(file)):
            if numbers[-1] >= rows:
                raise file.changed()
            set_bits(bits, numbers)
            count += len(numbers)
        if count:
            left = dataclasses.replace(file, chosen=Chosen(0, rows, rows - count, (~bits).tobytes()))
            outcomes.append(
                (left, destination.copied([left], task, threads) if left.count and not dry_run else None)
            )
    return outcomes


def _tasks(files: Sequence[DataFile]) -> list[list[DataFile]]:
    tasks: dict[int, list[DataFile]] = {}
    total = 0
    for file in files:
        tasks.setdefault(total // _TASK_BYTES, []).append(file)
        total += file.size + (_TASK_BYTES >> (2 if file.is_remote else 8))
    return list(tasks.values())


def delete_rows(
    rewrite: Rewrite, options: ReadOptions, dry_run: bool, advance: Callable[[int], None]
) -> WriteResult:
    description = rewrite.state.description
    options = with_bound_filter(Snapshot(rewrite.files, empty=[description]), options)
    test = options.filter
    if not test.alternatives:
        raise OptionError(
            'deleting needs a filter, such as [("user", "==", 7)]. To remove all rows, overwrite.'
        )
    rewrite.check_whole()
    options = dataclasses.replace(options, columns=tuple(test.columns), rules=ANY_SIZE)
    settled, types = test.settled_by(description.partition_on), folder_types(rewrite.files)
    dropped = (
        {file.path: file for file in settled.prune(rewrite.files, types)} if settled.alternatives else {}
    )
    others = [file for file in rewrite.files if file.path not in dropped]
    searched = test.prune(others, types)
    conversion: Any = None
    if searched or description.schema:  # It also says what is wrong with the filter.
        scan = plan_scan(Snapshot(searched, empty=[description]), options, infer="all")
        searched, conversion = list(scan.snapshot.files), scan.conversion
        conversion.mask({field.name: pa.nulls(0, field.type) for field in conversion.fields})
    if changed := next((file for file in searched if not file.entry), None):
        raise CorruptRecordError(
            "this file differs from its manifest, so nothing was deleted.", path=changed.url
        )
    counts = [sum(file.count or 0 for file in dropped.values())]

    def plan() -> Any:
        outcomes: list[_Outcome] = []
        tasks = _tasks(searched)
        for files, found in zip(
            tasks, rewrite.each(functools.partial(_without_matches, conversion, dry_run), tasks)
        ):
            outcomes += found
            advance(sum(file.count or 0 for file in files))
        counts.extend(entry_of(file).rows - (file.count or 0) for file, _ in outcomes)
        if dry_run:
            return None
        thinned = {file.path: file for file, _ in outcomes}
        replaced = [file for file in rewrite.files if file.path in thinned or file.path in dropped]
        left = [thinned.get(file.path, file) for file in others]
        after = _without_categories(
            description, test, [file for file in left if file.count], replaced, options
        )
        if not replaced and after is description:
            return None
        change = Change(DELETE, after, (), [entry_of(file).path for file in replaced], is_placed=True)
        return change, [entry for _, entry in outcomes if entry], after is not description

    result = plan() or rewrite.unchanged() if dry_run else rewrite.run(plan)
    return dataclasses.replace(result, num_rows=sum(counts))


def _without_categories(
    description: Description,
    test: Filter,
    left: Sequence[DataFile],
    replaced: Sequence[DataFile],
    options: ReadOptions,
) -> Description:
    """A category goes with its last row, or where the filter names it. Those that were never used stay."""
    metadata = description.metadata
    known = category_arrays(metadata, description.schema) if description.schema else {}
    gone = {}
    for name, values in known.items():
        settled = test.settled_by([name])
        gone[name] = (
            settled.mask({name: values}).fill_null(False).to_numpy(False)
            if settled.alternatives
            else np.zeros(len(values), bool)
        )
    unused = _absent({name: ~mask for name, mask in gone.items()}, known, left, options) if replaced else {}
    never_used = {name: np.zeros_like(mask) for name, mask in unused.items()}
    with contextlib.suppress(CorruptRecordError):  # A partition may be dropped just because it is damaged.
        never_used = _absent(unused, known, replaced, options)
    for name, mask in unused.items():
        gone[name] = gone[name] | (mask & ~never_used[name])
    if not any(mask.any() for mask in gone.values()):
        return description
    kept = {
        name: [v for v, goes in zip(metadata.categories[name], mask) if not goes]
        for name, mask in gone.items()
    }
    return dataclasses.replace(description, metadata=dataclasses.replace(metadata, categories=kept))


def _absent(
    among: dict[str, np.ndarray], known: dict[str, pa.Array], files: Sequence[DataFile], options: ReadOptions
) -> dict[str, np.ndarray]:
    """Which of these categories no row has. The reading ends once all have been seen."""
    among = dict(among)
    for file in files:
        for name in among.keys() & file.partition.keys():  # Its folder tells.
            value = pa.array([file.partition[name]], pa.string()).cast(known[name].type)
            among[name] = among[name] & ~pc.is_in(known[name], value).to_numpy(False)
    names = tuple(
        name for name, mask in among.items() if mask.any() and files and name not in files[0].partition
    )
    if names:
        reading = dataclasses.replace(options, columns=names, filter=Filter())
        for batch in plan_scan(Snapshot(files), reading, lazily=True).batches():
            for name in names:
                among[name] = among[name] & ~pc.is_in(known[name], plain(batch[name].unique())).to_numpy(
                    False
                )
            if not any(among[name].any() for name in names):
                break
    return among
