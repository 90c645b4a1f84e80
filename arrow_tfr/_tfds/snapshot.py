"""Makes a snapshot of the splits of a TensorFlow Datasets folder, or of slices of them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from arrow_tfr_errors import OptionError, listing, plural
from arrow_tfr_registry.tfds_folder import INFO
from arrow_tfr_storage.filesystem import FileStore

from .._dataset.snapshot import DataFile, Snapshot
from .._io.frames import FOOTER, HEADER
from .._io.subset import RecordSubset
from .folder import TfdsFolder, TfdsSplit

_BOUND = r"(-?\d[\d_]*(?:\.\d+)?)(%|shard)?"
_PART = re.compile(rf"([\w-]+)(?:\[(?:(?:{_BOUND})?:(?:{_BOUND})?|(-?\d+)shard)\])?")


def _row_ranges(part: str, splits: Mapping[str, TfdsSplit]) -> Iterator[tuple[TfdsSplit, int, int]]:
    """Yield (split, start row, stop row) for one term of a split expression, such as "train[:10%]".

    The term "all" yields every split. Raises ValueError, with the reason, if the term is invalid.
    """
    if part == "all":
        yield from ((split, 0, sum(split.lengths)) for split in splits.values())
        return
    if not (match := _PART.fullmatch(part)):
        raise ValueError(
            'use a form such as "train[:10%]", "train[100:200]", "train[3shard]" or "train+test"'
        )
    name, first, first_unit, last, last_unit, shard = match.groups()
    if name not in splits:
        raise ValueError("all takes no slice" if name == "all" else f"there is no split {name!r}")
    if first_unit and last_unit and first_unit != last_unit:
        raise ValueError("its two ends have different units")
    lengths, unit = splits[name].lengths, "shard" if shard else first_unit or last_unit
    size = len(lengths) if unit == "shard" else sum(lengths)

    def position(text: str) -> int:
        """Convert one bound of the slice into a row or shard number. A negative one counts from the end."""
        if abs(float(text)) > (100 if unit == "%" else size):
            raise ValueError(f"{text} is past its {'100%' if unit == '%' else plural(size, unit or 'row')}")
        number = round(float(text) * size / 100) if unit == "%" else int(text)
        return number + size if float(text) < 0 else number

    start, stop = position(shard or first or "0"), size if last is None else position(last)
    if shard:
        stop = start + 1
    if start > stop or stop > size:
        raise ValueError("it ends before it begins, or past the split")
    if unit == "shard":
        start, stop = sum(lengths[:start]), sum(lengths[:stop])
    yield splits[name], start, stop


def snapshot_of_split(store: FileStore, root: str, expression: str) -> Snapshot:
    """Return a snapshot of the rows that a split expression such as "train[:10%]+test" selects."""
    folder = TfdsFolder.at(store, root)
    splits, url = folder.splits(), store.url(folder.root)
    try:
        ranges = [
            found for part in re.sub(r"\s", "", expression).split("+") for found in _row_ranges(part, splits)
        ]
    except ValueError as error:
        known = ", ".join(f"{name} ({sum(split.lengths):,} rows)" for name, split in splits.items()) or "none"
        raise OptionError(
            f"split={expression!r} is not valid: {error}. The splits are {known}.", path=url
        ) from None
    description, entries = folder.description(), folder.entries
    shards = folder.locate_shards({name for split, _, _ in ranges for name in split.names})
    files, absent = [], []
    for split, start, stop in ranges:
        sizes = [shards[name][1].size for name in split.names if name in shards]
        expected = (split.payload_bytes or 0) + (HEADER + FOOTER) * sum(split.lengths)
        is_short = len(sizes) == len(split.names) and sum(sizes) < expected
        for name, rows in zip(split.names, split.lengths):
            low, high = max(start, 0), min(stop, rows)  # the rows to read from this shard
            start, stop = start - rows, stop - rows  # now counted from the start of the next shard
            if low < high and name not in shards:
                absent.append(name)
            elif low < high:
                file = DataFile(
                    store,
                    *shards[name],
                    entry=entries.get(name),
                    checked=name not in entries,
                    chosen=RecordSubset(low, high, high - low) if high - low < rows else None,
                    expected_rows=rows,
                    may_be_short=is_short,
                    description=description,
                )
                files.append(file)
    missing = f"{url}: its {INFO} lists {listing(absent, 3)}, which is missing. Fetch that again."
    return Snapshot(files, empty=[] if files else [description], missing=[missing] if absent else [])


def snapshot_of_only_split(store: FileStore, root: str, splits: Sequence[str]) -> Snapshot:
    """Return the snapshot of a folder that was read without `split`.

    With several splits, that is an error.
    """
    if len(splits) > 1:
        raise OptionError(
            f'this TFDS folder has the splits {listing(splits)}. Choose with split=, which may be "all".',
            path=store.url(root),
        )
    return snapshot_of_split(store, root, "all")
