"""From what the user names to the data files that it means."""

import collections
import contextlib
import dataclasses
import itertools
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem

from arrow_tfr_registry.errors import MissingFileError, OptionError, TFRecordError, listing
from arrow_tfr_registry.filesystem import is_local, is_pipe, locate, url_of

from .files import DataFile, local_info, version_of
from .handles import Handle
from .manifest import FOLDER, Description, Index
from .names import ShardSet, glob_base, in_natural_order, is_hidden, is_passed_over, partition_values

Infos = Mapping[str, Mapping[str, Any]]
_HTTP_REFUSALS = (400, 401, 403, 405)


@dataclasses.dataclass
class Listing:
    files: list[DataFile] = dataclasses.field(default_factory=list)
    faults: list[str] = dataclasses.field(default_factory=list)  # stray files and incomplete sets
    remarks: list[str] = dataclasses.field(default_factory=list)
    empty: list[Description] = dataclasses.field(default_factory=list)  # of datasets with no files
    missing: list[str] = dataclasses.field(default_factory=list)  # errors, where those were put off

    @property
    def warnings(self) -> list[str]:
        return self.faults + self.remarks

    def extend(self, other: "Listing") -> None:
        for field in dataclasses.fields(self):
            getattr(self, field.name).extend(getattr(other, field.name))


def list_source(
    source: Any, storage_options: Mapping[str, Any] | None, *, allow_missing: bool = False
) -> Listing:
    """The files of a source, in reading order. Nothing is opened but manifests of datasets."""
    if hasattr(source, "read"):
        return _open_file(source, str(getattr(source, "name", "<file>")))
    if isinstance(source, str | os.PathLike):
        source = [source]
    if not isinstance(source, list | tuple):
        raise OptionError(
            f"a source is a path, a list of paths or an open binary file, not {type(source).__name__}. "
            "Serialized records go to decode()."
        )
    if not source:
        raise MissingFileError("the list of sources is empty.")
    result = Listing()
    finders: dict[int, _Finder] = {}
    for item in source:
        if isinstance(item, str | os.PathLike):
            if not os.fspath(item):
                raise MissingFileError("the path is empty.")
            fs, path = locate(item, storage_options)
            result.extend(finders.setdefault(id(fs), _Finder(fs)).find(path))
        else:
            result.extend(list_source(item, storage_options, allow_missing=allow_missing))
    if result.missing and not allow_missing:
        raise MissingFileError(result.missing[0])
    return result


def spooled(path: str) -> DataFile:
    """A local pipe, as a file that can be read again."""
    with open(path, "rb") as pipe:
        handle = Handle.of(pipe, path)
    return DataFile(None, path, handle.size, handle=handle)


def _open_file(file: BinaryIO, name: str) -> Listing:
    handle = Handle.of(file, name)
    if (place := handle.place()) is None:
        return Listing([DataFile(None, name, handle.size, handle=handle)])
    fs, path = place
    fs.invalidate_cache()  # The user's filesystem may remember a listing from before the manifest.
    result = _Finder(fs).one_file(path, {"size": handle.size})
    result.files[0].handle = handle
    return result


def files_under(fs: AbstractFileSystem, root: str) -> Infos:
    if is_local(fs) and os.path.isdir(root):
        return dict(_local_files(root, (os.path.realpath(root),)))
    return {path: info for path, info in fs.find(root, detail=True).items() if _is_file(path, info)}


def files_matching(fs: AbstractFileSystem, pattern: str) -> Infos:
    """A folder that matches stands for its files."""
    base, matches = glob_base(pattern), fs.glob(pattern, detail=True)
    infos = {path: info for path, info in matches.items() if _is_file(path, info)}
    for path, info in matches.items():
        if info["type"] == "directory" and path != base and not is_hidden(path[len(base) + 1 :]):
            infos.update(files_under(fs, path))
    return infos


def _local_files(folder: str, roots: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    """As fsspec would list them, in a third of its time, and through links that lead out of `roots`."""
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                real = os.path.realpath(entry) if entry.is_symlink() else None
                if real is None:
                    yield from _local_files(entry.path, roots)
                elif all(os.path.commonpath([real, root]) not in (real, root) for root in roots):
                    yield from _local_files(entry.path, (*roots, real))
                continue
            try:
                status = entry.stat()
            except FileNotFoundError:  # A broken link is to fail when it is opened, not to be left out.
                if entry.is_symlink():
                    yield entry.path, {"size": 1}
                continue
            yield entry.path, local_info(status)


def _is_file(path: str, info: Mapping[str, Any]) -> bool:
    return info["type"] != "directory" and not path.endswith("/")


def info_of(fs: AbstractFileSystem, path: str) -> Mapping[str, Any] | None:
    try:
        return fs.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


class _Finder:
    def __init__(self, fs: AbstractFileSystem) -> None:
        self.fs = fs
        self._indexes: dict[str, Index] = {}

    def find(self, path: str) -> Listing:
        info = info_of(self.fs, path)
        if info is None:
            if shards := ShardSet.from_spec(path):
                return self._shards(shards)
            if re.search(r"[*?[]", path):
                return self._glob(path)
            raise MissingFileError("there is no such file or folder.", path=url_of(self.fs, path))
        if info["type"] == "directory":
            return self._folder(path)
        if is_pipe(self.fs, path):
            return Listing([spooled(path)])
        return self.one_file(path, info)

    def one_file(self, path: str, info: Mapping[str, Any]) -> Listing:
        """The right to read one object may not allow a listing. The file is then read alone."""
        try:
            return Listing([self._file(path, info, path, self._dataset_of(path))])
        except Exception as error:
            if not (isinstance(error, PermissionError) or getattr(error, "status", None) in _HTTP_REFUSALS):
                raise
        file = DataFile(self.fs, path, info["size"], version_of(info))
        remark = "its folder may not be listed, so its manifest cannot be looked for and types are inferred."
        return Listing([file], remarks=[f"{file.url.partition('?')[0]}: {remark}"])  # without a signature

    def _index(self, folder: str) -> Index:
        if folder not in self._indexes:
            self._indexes[folder] = Index(self.fs, folder)
        return self._indexes[folder]

    def _dataset_of(self, path: str, indexed: set[str] | None = None) -> Index | None:
        """The dataset whose folder, or Hive folder, holds `path`. `indexed` spares listings."""
        folder = posixpath.dirname(path)
        while True:
            if indexed is None or folder in indexed:
                index = self._index(folder)
                if index.newest or index.is_pending(path):
                    return index
            if "=" not in posixpath.basename(folder):
                return None
            folder = posixpath.dirname(folder)

    def _file(
        self,
        path: str,
        info: Mapping[str, Any],
        base: str,
        dataset: Index | None,
        indexed: set[str] | None = None,
    ) -> DataFile:
        file = DataFile(self.fs, path, info["size"], version_of(info), partition_values(path[len(base) :]))
        if (
            dataset
            and dataset.commit
            and (relative := path[len(dataset.root) :].lstrip("/")) in dataset.commit.by_path
        ):
            file.entry, file.description = dataset.commit.by_path[relative], dataset.commit.description
            file.partition = {**file.partition, **partition_values(relative)}
        elif indexed is None or (indexed and posixpath.dirname(path) in indexed):
            file.sidecar = self._index(posixpath.dirname(path)).sidecar_of(path)
        return file

    def _shards(self, shards: ShardSet) -> Listing:
        folder = posixpath.dirname(shards.stem)
        found = self.fs.ls(folder, detail=True) if info_of(self.fs, folder) else []
        infos = {info["name"]: info for info in found if ShardSet.containing(info["name"]) == shards}
        url = url_of(self.fs, str(shards))
        if not infos:
            others = sorted(
                {str(s) for info in found if (s := ShardSet.containing(posixpath.basename(info["name"])))}
            )
            hint = f" The folder has {listing(others)}." if others else ""
            raise MissingFileError(
                f"there is no such shard set: {shards.shard(0)!r} is missing.{hint}", path=url
            )
        result = Listing(
            [self._file(path, infos[path], path, self._dataset_of(path)) for path in sorted(infos)]
        )
        if gap := _missing_shards(shards, set(infos)):
            result.missing.append(
                f"{url}: {gap}. Name the files that are there, or use a glob, to read those alone."
            )
        return result

    def _glob(self, pattern: str) -> Listing:
        base = glob_base(pattern)
        result = self._sort_out(base, files_matching(self.fs, pattern), None, pattern)
        _note_shard_sets(self.fs, result, several=False)
        return result

    def _folder(self, root: str) -> Listing:
        for _ in range(3):  # A commit between the two listings can name files that the first did not see.
            infos = files_under(self.fs, root)
            self._indexes.clear()
            indexed = {path.partition(f"/{FOLDER}/")[0] for path in infos if f"/{FOLDER}/" in path}
            parent = root
            indexed.add(root)
            while "=" in posixpath.basename(parent):
                indexed.add(parent := posixpath.dirname(parent))
            result = self._sort_out(root, infos, indexed, root)
            if not result.missing:
                break
        _note_shard_sets(self.fs, result, several=True)
        return result

    def _sort_out(self, base: str, infos: Infos, indexed: set[str] | None, source: str) -> Listing:
        """The data files among `infos`: in a dataset, only those of its newest commit."""
        result = Listing()
        prefix = base.rstrip("/") + "/"
        strays: list[str] = []
        unfinished: list[str] = []
        whole = self._index(base).commit if indexed else None
        if whole:  # The manifest has the order, too.
            rest = dict(infos)
            for entry in whole.entries:
                if info := rest.pop(path := prefix + entry.path, None):
                    partition = partition_values(entry.path)
                    result.files.append(
                        DataFile(
                            self.fs, path, info["size"], version_of(info), partition, entry, whole.description
                        )
                    )
            strays = [url_of(self.fs, path) for path in rest if not is_passed_over(path[len(prefix) :])]
            result.empty += [] if whole.entries else [whole.description]
        else:
            has_indexes = indexed is None or any(self._index(folder).names for folder in indexed)
            for path in in_natural_order([path for path in infos if not is_passed_over(path[len(prefix) :])]):
                dataset = self._dataset_of(path, indexed) if has_indexes else None
                file = self._file(path, infos[path], base, dataset, indexed if has_indexes else set())
                if dataset is None or file.entry or (file.sidecar and indexed is None):
                    result.files.append(file)
                else:
                    (strays if dataset.newest else unfinished).append(file.url)

        for index in map(self._index, [base] if whole else sorted(indexed or ())):
            listed = (
                f"{index.root}/{entry.path}" for entry in (index.commit.entries if index.commit else ())
            )
            if gone := [
                path[len(prefix) :] for path in listed if path not in infos and path.startswith(prefix)
            ]:
                result.missing.append(
                    f"{url_of(self.fs, base)}: its manifest lists {listing(gone, 3)}, which is missing. "
                    "Restore that, or use a glob to read the files that are there."
                )

        url = url_of(self.fs, source)
        if not (result.files or result.empty or result.missing):
            if unfinished or (indexed and any("@" not in write for write in self._index(base).pending)):
                raise TFRecordError(
                    "the first write to this dataset is unfinished: it is still running, or died before its "
                    "commit. Wait for it, or write again.",
                    path=url,
                )
            raise MissingFileError("no data file is there." if indexed else "no data file matches.", path=url)
        if strays or unfinished:
            result.faults.append(
                f"{url}: left out {listing(strays + unfinished, 3)}, which no commit of the dataset lists: "
                "from a write that is running or died, or copied in. Remove such files, or read them by "
                "name."
            )
        return result


def _missing_shards(shards: ShardSet, present: set[str]) -> str | None:
    absent = (path for path in map(shards.shard, range(shards.total)) if path not in present)
    first = [posixpath.basename(path) for path in itertools.islice(absent, 3)]
    count = max(shards.total - len(present), len(first))
    more = f" and {count - len(first):,} more" if count > len(first) else ""
    return f"{count:,} of {shards.total:,} shards are missing: {listing(first)}{more}" if first else None


def shard_sets(paths: list[str]) -> dict[ShardSet, set[str]]:
    sets = collections.defaultdict(set)
    for path in paths:
        if shards := ShardSet.containing(path):
            sets[shards].add(path)
    return sets


def distinct_sets(sets: Mapping[ShardSet, Any]) -> list[ShardSet]:
    """One for each set, counting those of one name in the Hive folders of a dataset as one."""
    by_name = {}
    for shards in sorted(sets):
        stem = re.sub(r"/[^/]*=[^/]*(?=/)", "", shards.stem)
        by_name[stem, shards.suffix, shards.total if stem == shards.stem else 0] = shards
    return list(by_name.values())


def _note_shard_sets(fs: AbstractFileSystem, result: Listing, *, several: bool) -> None:
    sets = shard_sets([file.path for file in result.files if file.entry is None])
    result.faults += [
        f"{url_of(fs, str(shards))}: {gap}."
        for shards, paths in sets.items()
        if len(paths) < shards.total and (gap := _missing_shards(shards, paths))
    ]
    if several and len(distinct := distinct_sets(sets)) > 1:
        specs = listing([url_of(fs, str(shards)) for shards in distinct], 50)
        result.remarks.append(
            f"reading several shard sets as one table: {specs}. Name one of them to read it alone."
        )
