"""Joining a listing with the logs of the datasets in it. Every read and every write does that here.

The log alone says what a dataset holds. A commit's files exist before it does, and go only after a later
one. So a listing that lacks some of them is taken again, until it has them or the log has stood still
around it. A folder with no commit is its listing, and its log is read afterwards, which shows any write
whose files the listing saw.
"""

import dataclasses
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
    hive_parents,
    in_natural_order,
    is_hidden,
    is_named_as_document,
    is_named_as_spec,
    is_passed_over,
    partition_values,
)
from .snapshot import DataFile


class Logs(dict[str, Log]):
    """By folder, each listed when it is first asked for."""

    def __init__(self, store: FileStore) -> None:
        self.store = store

    def __missing__(self, folder: str) -> Log:
        return self.setdefault(folder, Log(self.store, folder))

    def list_all(self, folders: set[str]) -> None:
        self.store.map(lambda folder: self[folder].state, sorted(folders))

    def dataset_of(self, path: str, among: set[str] | None = None) -> Log | None:
        """That whose folder, or Hive folder, holds `path`. Only the folders `among` can have a log."""
        folders = hive_parents(posixpath.dirname(path))
        logs = (self[folder] for folder in folders if among is None or folder in among)
        return next((log for log in logs if log.newest or log.is_uncommitted(path)), None)

    def file(self, path: str, info: Info, base: str, dataset: Log | None, *, alone: bool = True) -> DataFile:
        """Its folders below `base` are columns. `alone` is False where it cannot have its own manifest."""
        partition = partition_values(path[len(base) :])
        state = dataset and dataset.state
        if dataset and state and (entry := state.entries.get(name := relative(dataset.root, path))):
            partition |= partition_values(name)
            return DataFile(self.store, path, info, partition, entry, description=state.description)
        sidecar = self[posixpath.dirname(path)].sidecar_of(path) if alone else None
        return DataFile(self.store, path, info, partition, sidecar=sidecar)


@dataclasses.dataclass
class Contents:
    """All that lies under a folder, or matches a glob, sorted out."""

    logs: Logs
    paths: Mapping[str, Info]
    state: State | None = None  # if the folder itself is a dataset
    files: list[DataFile] = dataclasses.field(default_factory=list)
    strays: list[str] = dataclasses.field(default_factory=list)  # in a dataset, but not of it
    unfinished: list[str] = dataclasses.field(default_factory=list)  # of a first write
    passed_over: list[str] = dataclasses.field(default_factory=list)
    missing: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by dataset


def recovery(store: FileStore, root: str) -> str:
    """The command for a dataset some of whose files are missing."""
    return f"arrow-tfr recover {shlex.quote(store.url(root))}"


def folder_contents(store: FileStore, root: str, *, for_writing: bool = False) -> Contents:
    """A write has no need of the manifests of lone files and shard sets, nor minds one half replaced."""

    def sort_out(paths: Mapping[str, Info], logs: Logs) -> Contents:
        if state := logs[root].state:
            return _of_dataset(root, state, Contents(logs, paths, state))
        with_log = {path.partition(f"/{FOLDER}/")[0] for path in paths if f"/{FOLDER}/" in path}
        with_log.update(hive_parents(root))
        prefix = join(root, "")
        return _of_mixture(
            root, "", with_log, lambda path: path.startswith(prefix), Contents(logs, paths), for_writing
        )

    return _settled(store, lambda: store.files_under(root), sort_out)


def glob_contents(store: FileStore, pattern: str) -> Contents:
    """A folder that matches stands for its files."""
    base = glob_base(pattern)
    matcher = re.compile(glob_translate(pattern))

    def is_wanted(path: str) -> bool:
        while len(path) > len(base) and not matcher.match(path):
            path = posixpath.dirname(path)
        return len(path) > len(base)

    def sort_out(paths: Mapping[str, Info], logs: Logs) -> Contents:
        return _of_mixture(base, relative(base, pattern), None, is_wanted, Contents(logs, paths), False)

    return _settled(store, lambda: files_matching(store, pattern), sort_out)


def files_matching(store: FileStore, pattern: str) -> dict[str, Info]:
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


def _settled(
    store: FileStore,
    list_files: Callable[[], Mapping[str, Info]],
    sort_out: Callable[[Mapping[str, Info], Logs], Contents],
) -> Contents:
    before: dict[str, Log] = {}  # read before the listing
    while True:
        logs = Logs(store)
        logs.update(before)
        contents = sort_out(list_files(), logs)
        after = {root: Log(store, root) for root in contents.missing}
        if all(root in before and before[root].newest == log.newest for root, log in after.items()):
            return contents
        before = {root: log for root, log in (logs | after).items() if log.newest}


def _of_dataset(root: str, state: State, contents: Contents) -> Contents:
    store, rest = contents.logs.store, dict(contents.paths)
    prefix, description = join(root, ""), state.description
    for name, entry in state.entries.items():
        if info := rest.pop(path := prefix + name, None):
            contents.files.append(
                DataFile(store, path, info, partition_values(name), entry, description=description)
            )
        else:
            contents.missing.setdefault(root, []).append(path)
    contents.strays = [path for path in rest if not is_passed_over(path[len(prefix) :])]
    return contents


def _of_mixture(
    base: str,
    pattern: str,
    with_log: set[str] | None,
    is_wanted: Callable[[str], bool],
    contents: Contents,
    for_writing: bool,
) -> Contents:
    """Loose files, and datasets or parts of them. `with_log` has every folder that may have a log."""
    logs, paths, skip = contents.logs, contents.paths, len(join(base, ""))
    visible: list[str] = []
    for path in paths:
        (contents.passed_over if is_passed_over(path[skip:], pattern) else visible).append(path)
    if with_log is None:
        with_log = {up for folder in set(map(posixpath.dirname, visible)) for up in hive_parents(folder)}
    logs.list_all(with_log)
    is_sure = logs.store.can.lists_reliably
    with_log = {folder for folder in with_log if logs[folder].names or not is_sure}

    def look_up(path: str) -> tuple[DataFile, Log | None]:
        if not with_log:
            return DataFile(logs.store, path, paths[path], partition_values(path[skip:])), None
        dataset = logs.dataset_of(path, with_log)
        alone = not for_writing and posixpath.dirname(path) in with_log
        return logs.file(path, paths[path], base, dataset, alone=alone), dataset

    ordered = in_natural_order(visible)
    for file, dataset in map(look_up, ordered) if is_sure else logs.store.map(look_up, ordered):
        if dataset is None or file.entry or (file.sidecar and pattern):
            contents.files.append(file)
        else:
            (contents.strays if dataset.newest else contents.unfinished).append(file.path)
    _pass_over_documents(contents, pattern)

    for log in (logs[folder] for folder in sorted(with_log)):
        listed = (join(log.root, name) for name in (log.state.entries if log.state else ()))
        if gone := [path for path in listed if path not in paths and is_wanted(path)]:
            contents.missing[log.root] = gone
    return contents


def _pass_over_documents(contents: Contents, pattern: str) -> None:
    """Specs, and those that are named as documents and plainly are. Anything else may be damaged data."""

    def is_document(file: DataFile) -> bool:
        with file.open(512) as stream:
            head = stream.read(512)
        return compression.is_document(head) and not begins_with_frame(file)

    foreign = [file for file in contents.files if not (file.entry or file.sidecar)]
    named = [file for file in foreign if is_named_as_document(file.path)]
    documents = {
        file.path for file, verdict in zip(named, contents.logs.store.map(is_document, named)) if verdict
    }
    if not is_named_as_spec(pattern):
        documents.update(file.path for file in foreign if is_named_as_spec(file.path))
    contents.passed_over += sorted(documents)
    contents.files = [file for file in contents.files if file.path not in documents]
