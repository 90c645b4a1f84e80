"""Combining a file listing with the logs of the datasets in it. Every read and write does that here.

Only the log says which files a dataset holds. A commit's files are written before the commit, and deleted
only after a later one. So if a listing lacks some of them, it is taken again, until it has them or the log is
the same before and after it.

A folder with no commit holds whatever its listing shows. Its log is read after the listing, so that it shows
any write whose files the listing saw.
"""

import dataclasses
import functools
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping

from fsspec.utils import glob_translate

from arrow_tfr_storage.filesystem import FileStore, join, relative
from arrow_tfr_storage.listing import Info

from .._io import compression
from .._io.frames import begins_with_frame
from .log import Log, State
from .names import (
    FOLDER,
    glob_base,
    has_non_tfrecord_name,
    hive_parents,
    in_natural_order,
    is_hidden,
    is_ignored,
    is_named_as_spec,
    partition_values,
)
from .snapshot import DataFile


class Logs(dict[str, Log]):
    """A cache of logs by folder. Each log is listed when it is first asked for."""

    def __init__(self, store: FileStore) -> None:
        self.store = store

    def __missing__(self, folder: str) -> Log:
        return self.setdefault(folder, Log(self.store, folder))

    def list_all(self, folders: set[str]) -> None:
        """Load the logs of these folders, and their newest states, concurrently."""
        self.store.map(lambda folder: self[folder].state, sorted(folders))

    def dataset_of(self, path: str, among: set[str] | None = None) -> Log | None:
        """Return the log of the dataset that holds `path`, directly or in a Hive folder, or None.

        If `among` is given, only those folders are searched for a log.
        """
        folders = hive_parents(posixpath.dirname(path))
        logs = (self[folder] for folder in folders if among is None or folder in among)
        return next((log for log in logs if log.newest or log.is_uncommitted(path)), None)

    def file(self, path: str, info: Info, base: str, dataset: Log | None, *, alone: bool = True) -> DataFile:
        """Return the DataFile for a path, with its entry in `dataset` or else the path of its sidecar.

        Hive folders below `base` become its partition values. `alone=False` skips the search for a sidecar,
        which is the manifest of a single file or a shard set.
        """
        partition = partition_values(path[len(base) :])
        state = dataset and dataset.state
        if dataset and state:
            name = relative(dataset.root, path)
            if entry := state.entries.get(name):
                partition |= partition_values(name)
                return DataFile(self.store, path, info, partition, entry, description=state.description)
        sidecar = self[posixpath.dirname(path)].sidecar_of(path) if alone else None
        return DataFile(self.store, path, info, partition, sidecar=sidecar)


@dataclasses.dataclass
class Contents:
    """The files under a folder, or matching a glob, classified as data or as one of the kinds below."""

    logs: Logs
    paths: Mapping[str, Info]
    state: State | None = None  # if the folder itself is a dataset
    files: list[DataFile] = dataclasses.field(default_factory=list)
    # Files in a dataset's folder that its newest version does not list.
    untracked: list[str] = dataclasses.field(default_factory=list)
    # Files of a dataset's first write, which has not committed.
    unfinished: list[str] = dataclasses.field(default_factory=list)
    ignored: list[str] = dataclasses.field(default_factory=list)  # hidden files, companions and documents
    # Files that a commit lists but the listing lacks, by dataset folder.
    missing: dict[str, list[str]] = dataclasses.field(default_factory=dict)


def recovery(store: FileStore, root: str) -> str:
    """Return the shell command that recovers a dataset with missing files."""
    return f"arrow-tfr recover {shlex.quote(store.url(root))}"


def folder_contents(store: FileStore, root: str, *, for_writing: bool = False) -> Contents:
    """List a folder and classify its files.

    `for_writing` skips the manifests of single files and shard sets. A write does not need them, and must not
    fail on a half-replaced shard set.
    """

    def classify(paths: Mapping[str, Info], logs: Logs) -> Contents:
        if state := logs[root].state:
            return _classify_dataset(root, state, Contents(logs, paths, state))
        with_log = {path.partition(f"/{FOLDER}/")[0] for path in paths if f"/{FOLDER}/" in path}
        with_log.update(hive_parents(root))
        prefix = join(root, "")
        return _classify_mixed(
            root, "", with_log, lambda path: path.startswith(prefix), Contents(logs, paths), for_writing
        )

    return _list_consistently(store, lambda: store.files_under(root), classify)


def glob_contents(store: FileStore, pattern: str) -> Contents:
    """List and classify the files that match a glob. A matching folder contributes all its files."""
    base, is_wanted = glob_base(pattern), functools.partial(covers, pattern)

    def classify(paths: Mapping[str, Info], logs: Logs) -> Contents:
        return _classify_mixed(base, relative(base, pattern), None, is_wanted, Contents(logs, paths), False)

    return _list_consistently(store, lambda: files_matching(store, pattern), classify)


def covers(pattern: str, path: str) -> bool:
    """Tell whether a glob matches a path, or a folder that holds it."""
    base, matcher = glob_base(pattern), _glob_regex(pattern)
    while len(path) > len(base) and not matcher.match(path):
        path = posixpath.dirname(path)
    return len(path) > len(base)


@functools.lru_cache(maxsize=4)
def _glob_regex(pattern: str) -> re.Pattern[str]:
    """Compile a glob to a regular expression."""
    return re.compile(glob_translate(pattern))


def files_matching(store: FileStore, pattern: str) -> dict[str, Info]:
    """Return the files that match a glob, and those under the visible folders that match it."""
    base = glob_base(pattern)
    files, folders = store.matches(pattern)
    visible = [
        path
        for path in folders
        if path != base and not is_hidden(f"{relative(base, path)}/", relative(base, pattern))
    ]
    for found in store.map(store.files_under, visible):
        files |= found
    return files


def _list_consistently(
    store: FileStore,
    list_files: Callable[[], Mapping[str, Info]],
    classify: Callable[[Mapping[str, Info], Logs], Contents],
) -> Contents:
    """List and classify files, repeating until no missing file can be due to a concurrent commit."""
    before: dict[str, Log] = {}  # read before the listing
    while True:
        logs = Logs(store)
        logs.update(before)
        contents = classify(list_files(), logs)
        after = {root: Log(store, root) for root in contents.missing}
        if all(root in before and before[root].newest == log.newest for root, log in after.items()):
            return contents
        before = {root: log for root, log in (logs | after).items() if log.newest}


def _classify_dataset(root: str, state: State, contents: Contents) -> Contents:
    """Fill in `contents` for a folder that is itself a dataset, and return it."""
    store, rest = contents.logs.store, dict(contents.paths)
    prefix, description = join(root, ""), state.description
    for name, entry in state.entries.items():
        if info := rest.pop(path := prefix + name, None):
            contents.files.append(
                DataFile(store, path, info, partition_values(name), entry, description=description)
            )
        else:
            contents.missing.setdefault(root, []).append(path)
    contents.untracked = [path for path in rest if not is_ignored(path[len(prefix) :])]
    return contents


def _classify_mixed(
    base: str,
    pattern: str,
    with_log: set[str] | None,
    is_wanted: Callable[[str], bool],
    contents: Contents,
    for_writing: bool,
) -> Contents:
    """Fill in `contents` for a listing that may mix loose files with datasets, and return it.

    `with_log` has every folder that may have a log, or is None if that is not known. `is_wanted` tells
    whether the listing should have included a path.
    """
    logs, paths, prefix_length = contents.logs, contents.paths, len(join(base, ""))
    visible: list[str] = []
    for path in paths:
        (contents.ignored if is_ignored(path[prefix_length:], pattern) else visible).append(path)
    if with_log is None:
        with_log = {up for folder in set(map(posixpath.dirname, visible)) for up in hive_parents(folder)}
    logs.list_all(with_log)
    lists_reliably = logs.store.can.lists_reliably
    with_log = {folder for folder in with_log if logs[folder].names or not lists_reliably}

    def look_up(path: str) -> tuple[DataFile, Log | None]:
        if not with_log:
            return DataFile(logs.store, path, paths[path], partition_values(path[prefix_length:])), None
        dataset = logs.dataset_of(path, with_log)
        alone = not for_writing and posixpath.dirname(path) in with_log
        return logs.file(path, paths[path], base, dataset, alone=alone), dataset

    ordered = in_natural_order(visible)
    for file, dataset in map(look_up, ordered) if lists_reliably else logs.store.map(look_up, ordered):
        if dataset is None or file.entry or (file.sidecar and pattern):
            contents.files.append(file)
        else:
            (contents.untracked if dataset.newest else contents.unfinished).append(file.path)
    _pass_over_documents(contents, pattern)

    for log in (logs[folder] for folder in sorted(with_log)):
        listed = (join(log.root, name) for name in (log.state.entries if log.state else ()))
        if gone := [path for path in listed if path not in paths and is_wanted(path)]:
            contents.missing[log.root] = gone
    return contents


def _pass_over_documents(contents: Contents, pattern: str) -> None:
    """Move TF-Agents specs and documents from `contents.files` to `contents.ignored`.

    A document must look like one by both its name and its content. Anything else may be damaged data.
    """

    def is_document(file: DataFile) -> bool:
        with file.open(512) as stream:
            head = stream.read(512)
        return compression.is_document(head) and not begins_with_frame(file)

    foreign = [file for file in contents.files if not (file.entry or file.sidecar)]
    named = [file for file in foreign if has_non_tfrecord_name(file.path)]
    documents = {
        file.path for file, verdict in zip(named, contents.logs.store.map(is_document, named)) if verdict
    }
    if not is_named_as_spec(pattern):
        documents.update(file.path for file in foreign if is_named_as_spec(file.path))
    contents.ignored += sorted(documents)
    contents.files = [file for file in contents.files if file.path not in documents]
