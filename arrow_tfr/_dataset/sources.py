"""Resolving a source, such as a path, glob, shard set or open file, into a snapshot."""

import dataclasses
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from arrow_tfr_errors import ForbiddenError, MissingFileError, OptionError, TFRecordError, listing
from arrow_tfr_registry.tfds_folder import INFO
from arrow_tfr_storage.capabilities import without_selector
from arrow_tfr_storage.filesystem import FileStore, join, locate, relative
from arrow_tfr_storage.listing import Info
from arrow_tfr_storage.threads import ordered_map

from .._io.handles import Handle
from .._tfds.folder import split_names
from .._tfds.snapshot import snapshot_of_only_split, snapshot_of_split
from .folders import Contents, Logs, covers, folder_contents, glob_contents, recovery
from .log import PENDING, Log
from .manifest import SHARDS
from .names import FOLDER, RETIRED, ShardSet, distinct_sets, glob_base, numbered_sets, shard_sets
from .snapshot import DataFile, Resolved, Snapshot
from .versions import Version, retired_file, snapshot_at

_NO_MANIFEST = "its folder may not be listed, so its manifest cannot be looked for and types are inferred."


def take_snapshot(
    source: Any,
    storage_options: Mapping[str, Any] | None,
    *,
    version: Version | None = None,
    split: str | None = None,
    allow_missing: bool = False,
) -> Snapshot:
    """Resolve a source, or a list of sources, into a snapshot of its files.

    Data files are not opened, except those named like documents. Missing files raise MissingFileError, unless
    `allow_missing` is set, which lists them in the snapshot's `missing` instead.
    """
    if isinstance(source, Snapshot):
        return source
    items = _flattened(source)
    stores: dict[Any, Logs] = {}

    def place(item: Any) -> tuple[Logs, str] | None:
        if hasattr(item, "read") or isinstance(item, Resolved):
            return None
        store, path = locate(item, storage_options)
        return stores.setdefault((id(store.data_fs), store.address), Logs(store)), path

    def resolve(pair: tuple[Any, tuple[Logs, str] | None]) -> Snapshot:
        item, found = pair
        if split is not None:
            if found is None or version is not None:
                raise OptionError("split= needs the path of a TFDS folder, and no version=.")
            return snapshot_of_split(found[0].store, found[1], split)
        if version is not None:
            if found is None:
                raise OptionError(
                    "version= needs the path of a dataset folder, not a Dataset or an open file."
                )
            return snapshot_at(found[0].store, found[1], version)
        if isinstance(item, Resolved):
            return item._snapshot
        return _snapshot_of_open_file(item) if found is None else _snapshot_of_path(*found)

    pairs = [(item, place(item)) for item in items]
    threads = min(found[0].store.can.requests_at_once if found else 1 for _, found in pairs)
    first = resolve(pairs[0])  # Resolved first, so that the others can reuse its cached log.
    snapshot = Snapshot.joined([first, *ordered_map(resolve, pairs[1:], threads)])
    if snapshot.missing and not allow_missing:
        raise MissingFileError(snapshot.missing[0])
    return snapshot


def _flattened(source: Any) -> list[Any]:
    """Validate a source, and return it as a flat list of single sources."""
    if isinstance(source, str | os.PathLike):
        if not os.fspath(source):
            raise MissingFileError("the path is empty.")
    elif isinstance(source, list | tuple):
        if not source:
            raise MissingFileError("the list of sources is empty.")
        return [item for part in source for item in _flattened(part)]
    elif not (hasattr(source, "read") or isinstance(source, Resolved)):
        raise OptionError(
            "a source is a path, a Dataset, a list of those or an open binary file, not "
            f"{type(source).__name__}. Serialized records go to decode()."
        )
    return [source]


def spooled(path: str) -> DataFile:
    """Copy a local pipe to a temporary file, so that it can be read more than once."""
    with open(path, "rb") as pipe:
        handle = Handle.of(pipe, path)
    return DataFile(None, path, Info(handle.size), handle=handle)


def _snapshot_of_open_file(file: BinaryIO) -> Snapshot:
    """Return the snapshot of an open file, with its manifest if the file has a path."""
    name = str(getattr(file, "name", "<file>"))
    handle = Handle.of(file, name)
    if (place := handle.place()) is None:
        return Snapshot([DataFile(None, name, Info(handle.size), handle=handle)])
    snapshot = _snapshot_of_files(Logs(place[0]), {place[1]: Info(handle.size)})
    return snapshot.with_files([dataclasses.replace(snapshot.files[0], handle=handle)])


def _snapshot_of_path(logs: Logs, path: str) -> Snapshot:
    """Return the snapshot of a path, which may name a file, a pipe, a folder, a shard set or a glob."""
    store = logs.store
    shards = ShardSet.from_spec(path)
    is_glob = re.search(r"[*?[]", without_selector(store.fs, path))
    try:
        info = store.info(path)
    except ForbiddenError:  # Without permission to list, a store reports a missing path as forbidden.
        if not (shards or is_glob):
            raise
        info = None
    if info is None:
        if shards:
            return _snapshot_of_shards(logs, shards)
        if is_glob:
            return snapshot_of(glob_contents(store, path), glob_base(path), path)
        raise MissingFileError("there is no such file or folder.", path=store.url(path))
    if info.is_folder:
        contents = folder_contents(store, path)
        is_tfds = not contents.state and join(path, INFO) in contents.paths
        if is_tfds and (splits := split_names(store, path)):
            return snapshot_of_only_split(store, path, splits)
        return snapshot_of(contents, path)
    return Snapshot([spooled(path)]) if store.is_pipe(path) else _snapshot_of_files(logs, {path: info})


def _snapshot_of_files(logs: Logs, infos: Mapping[str, Info]) -> Snapshot:
    """Return the snapshot of files that were named explicitly, and look for their manifests.

    Permission to read a file may not include listing its folder. The files then have no manifest, and the
    snapshot has a warning.
    """
    store = logs.store
    datasets: set[Log | None] = set()

    def look_up(path: str) -> DataFile:
        if retired := look_up_retired(path):
            return retired
        plain = without_selector(store.fs, path)
        datasets.add(dataset := logs.dataset_of(plain))
        file = logs.file(plain, infos[path], plain, dataset)
        is_signed = plain != path and not store.can.lists_reliably
        if not (file.entry or file.sidecar) and (is_signed or logs[posixpath.dirname(plain)].is_doubtful):
            raise ForbiddenError("")
        return file if plain == path else dataclasses.replace(file, path=path)

    def look_up_retired(path: str) -> DataFile | None:
        root, is_retired, _ = path.rpartition(f"/{RETIRED}/")
        return retired_file(logs[root], path, infos[path]) if is_retired and logs[root].newest else None

    try:
        files = list(map(look_up, infos)) if store.can.lists_reliably else store.map(look_up, list(infos))
        return Snapshot(files, origins=_origins(datasets))
    except ForbiddenError:
        files = [DataFile(store, path, info) for path, info in infos.items()]
    return Snapshot(files, remarks=[f"{files[0].url}: {_NO_MANIFEST}"])


def _origins(logs: Iterable[Log | None]) -> list[tuple[str, int]]:
    """Return the location and newest version of each log that has a commit."""
    return [(log.store.location(log.root), log.newest) for log in logs if log and log.newest]


def _snapshot_of_shards(logs: Logs, shards: ShardSet) -> Snapshot:
    """Return the snapshot of a shard set. Raise if it has no shards, and record the gap if it lacks some."""
    store = logs.store
    try:
        found = store.files_in(posixpath.dirname(shards.stem)) if store.can.lists_reliably else None
    except ForbiddenError:
        found = None
    if found is None:  # The names are known, so each can be asked for.
        names = list(map(shards.shard, range(shards.total))) if store.info(shards.shard(0)) else []
        found = {path: info for path, info in zip(names, store.map(store.info, names)) if info}
    infos = {path: found[path] for path in sorted(found) if ShardSet.containing(path) == shards}
    url = store.url(str(shards))
    if not infos:
        others = sorted(map(str, shard_sets(map(posixpath.basename, found))))
        hint = f" The folder has {listing(others)}." if others else ""
        first = posixpath.basename(shards.shard(0))
        raise MissingFileError(f"there is no such shard set: {first!r} is missing.{hint}", path=url)
    gap = shards.gap(infos)
    missing = [f"{url}: {gap}. Name the files that are there to read those alone."]
    return dataclasses.replace(_snapshot_of_files(logs, infos), missing=missing if gap else [])


def snapshot_of(contents: Contents, base: str, pattern: str | None = None) -> Snapshot:
    """Return the snapshot of the folder `base`, or of the glob `pattern` under it, with all its warnings."""
    store, state = contents.logs.store, contents.state
    url = store.url(pattern or base)
    missing = [
        f"{url}: its manifest lists {listing([relative(base, path) for path in gone], 3)}, which is missing. "
        f"Put that back, or commit what is left with `{recovery(store, root)}`."
        for root, gone in contents.missing.items()
    ]
    missing += _missing_shards(contents, pattern)
    if not (contents.files or state or missing):
        raise _no_data_error(contents, base, pattern)
    faults = []
    gaps, remarks = _shard_set_warnings(store, [f for f in contents.files if f.entry is None])
    if left_out := [store.url(path) for path in contents.untracked + contents.unfinished]:
        faults.append(
            f"{url}: left out {listing(left_out, 3)}, which no commit of the dataset lists: from a write "
            "that is running or died, or copied in. Remove such files, or read them by name.",
        )
    if remarks and any(path.endswith(f"/{INFO}") for path in contents.paths):
        remarks[0] += ' It holds a TFDS folder: pass split="train", or "all", which also gives its types.'
    remarks = [] if pattern else remarks
    was_refused = any(log.is_doubtful for log in contents.logs.values())
    if was_refused and any(not (file.entry or file.sidecar) for file in contents.files):
        remarks.append(f"{url}: {_NO_MANIFEST}")
    empty = [state.description] if state and not state.entries else []
    version = state.version if state else None
    return Snapshot(
        contents.files, version, empty, faults, remarks, missing, gaps, _origins(contents.logs.values())
    )


def _no_data_error(contents: Contents, base: str, pattern: str | None) -> TFRecordError:
    """Return the error for a folder or glob that has no data files."""
    url = contents.logs.store.url(pattern or base)
    if contents.unfinished or (
        not pattern and any(kind == PENDING for kind, *_ in contents.logs[base].markers)
    ):
        return TFRecordError(
            "the first write to this dataset is unfinished: it is still running, or died before its commit. "
            "Wait for it, or write again.",
            path=url,
        )
    names = sorted(
        relative(base, path) for path in contents.ignored + contents.untracked if f"{FOLDER}/" not in path
    )
    hint = f" Skipped {listing(names, 5)}: name a file to read it anyway." if names else ""
    return MissingFileError(f"no data file {'matches' if pattern else 'is there'}.{hint}", path=url)


def _has_shard_manifest(file: DataFile) -> bool:
    """Tell whether a file belongs to a shard set that has a manifest."""
    return bool(file.sidecar and posixpath.basename(file.sidecar).startswith(f"{SHARDS}."))


def _missing_shards(contents: Contents, pattern: str | None) -> list[str]:
    """Return a message for each of our shard sets that lacks a shard which the folder or glob would cover."""
    messages = []
    for shards, present in shard_sets(f.path for f in contents.files if _has_shard_manifest(f)).items():
        if len(present) < shards.total:
            uncovered = (
                path
                for path in map(shards.shard, range(shards.total))
                if pattern and not covers(pattern, path)
            )
            if gap := shards.gap({*present, *uncovered}):
                url = contents.logs.store.url(str(shards))
                messages.append(f"{url}: {gap}. Name the files that are there to read those alone.")
    return messages


def _shard_set_warnings(store: FileStore, files: list[DataFile]) -> tuple[list[str], list[str]]:
    """Return the warnings about other tools' incomplete shard sets, and about reading several sets as one."""
    paths = [file.path for file in files]
    sets = shard_sets(paths)
    gaps = [
        f"{store.url(str(shards))}: {gap}."
        for shards, present in shard_sets(f.path for f in files if not _has_shard_manifest(f)).items()
        if len(present) < shards.total and (gap := shards.gap(present))
    ]
    distinct = [store.url(name) for name in (*map(str, distinct_sets(sets)), *numbered_sets(paths))]
    remark = (
        f"reading several shard sets as one table: {listing(distinct, 50)}. Name one of them to read it "
        "alone."
    )
    return gaps, [remark] if len(distinct) > 1 else []
