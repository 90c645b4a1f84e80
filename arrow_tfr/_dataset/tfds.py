"""Splits of a TensorFlow Datasets folder, and slices of them, as snapshots."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from arrow_tfr_registry.errors import OptionError, listing, plural
from arrow_tfr_registry.filesystem import FileStore, join
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.tfds_folder import INFO, TfdsFolder, TfdsSplit

from .._io.chosen import Chosen
from .._io.frames import FOOTER, HEADER
from .manifest import Description
from .snapshot import DataFile, Snapshot

_BOUND = r"(-?\d[\d_]*(?:\.\d+)?)(%|shard)?"
_PART = re.compile(rf"([\w-]+)(?:\[(?:(?:{_BOUND})?:(?:{_BOUND})?|(-?\d+)shard)\])?")


def _rows(part: str, splits: Mapping[str, TfdsSplit]) -> Iterator[tuple[TfdsSplit, int, int]]:
    """Raises ValueError."""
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
        if abs(float(text)) > (100 if unit == "%" else size):
            raise ValueError(f"{text} is past its {'100%' if unit == '%' else plural(size, unit or 'row')}")
        number = round(float(text) * size / 100) if unit == "%" else int(text)
        return number + size if number < 0 else number

    start, stop = position(shard or first or "0"), size if last is None else position(last)
    if start > (stop := start + 1 if shard else stop) or stop > size:
        raise ValueError("it ends before it begins, or past the split")
    yield (
        (splits[name], sum(lengths[:start]), sum(lengths[:stop]))
        if unit == "shard"
        else (splits[name], start, stop)
    )


def snapshot_of_split(store: FileStore, root: str, expression: str) -> Snapshot:
    folder = TfdsFolder.at(store, root)
    splits, url = folder.splits(), store.url(folder.root)
    try:
        ranges = [found for part in re.sub(r"\s", "", expression).split("+") for found in _rows(part, splits)]
    except ValueError as error:
        known = ", ".join(f"{name} ({sum(split.lengths):,} rows)" for name, split in splits.items()) or "none"
        raise OptionError(
            f"split={expression!r} is not valid: {error}. The splits are {known}.", path=url
        ) from None
    fields, is_open = folder.fields()
    description = Description(Schema(fields), other_keys="inferred" if is_open else "ignored")
    paths = {name: join(folder.root, name) for split, _, _ in ranges for name in split.names}
    if store.can.lists_reliably:
        listed = {
            p: i
            for parent in set(map(posixpath.dirname, paths.values()))
            for p, i in store.files_in(parent).items()
        }
    else:
        listed = {
            path: info for path, info in zip(paths.values(), store.map(store.info, [*paths.values()])) if info
        }

    files, absent = [], []
    for split, start, stop in ranges:
        sizes = [listed[paths[name]].size for name in split.names if paths[name] in listed]
        expected = (split.payload_bytes or 0) + (HEADER + FOOTER) * sum(split.lengths)
        is_short = len(sizes) == len(split.names) and sum(sizes) < expected
        for name, rows in zip(split.names, split.lengths):
            low, high, start, stop = max(start, 0), min(stop, rows), start - rows, stop - rows
            if low < high and (info := listed.get(paths[name])):
                chosen = Chosen(low, high, high - low) if high - low < rows else None
                files.append(
                    DataFile(
                        store,
                        paths[name],
                        info,
                        checked=True,
                        chosen=chosen,
                        promised=rows,
                        description=description,
                        is_suspect=is_short,
                    )
                )
            elif low < high:
                absent.append(name)
    missing = [f"{url}: its {INFO} lists {listing(absent, 3)}, which is missing. Fetch that again."] * bool(
        absent
    )
    return Snapshot(files, empty=[] if files else [description], missing=missing)


def split_sizes(store: FileStore, root: str) -> dict[str, int] | None:
    """None unless this very folder is one of TFDS's."""
    if not (store.can.lists_reliably and INFO in store.names(root)):
        return None
    folder = TfdsFolder.at(store, root)
    is_ours = isinstance(splits := folder.info.get("splits"), list) and all(
        "shardLengths" in split for split in splits
    )
    return (
        {name: sum(split.lengths) for name, split in folder.splits().items()} if is_ours and splits else None
    )
