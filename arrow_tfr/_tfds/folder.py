"""Reads the splits and shards that a TFDS folder lists."""

import dataclasses
import json
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import crc32c

from arrow_tfr_errors import CorruptRecordError, SchemaError
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.tfds_folder import INFO, find_folder, parsing, read_fields
from arrow_tfr_storage.filesystem import FileStore, join, locate
from arrow_tfr_storage.listing import Info

from .._dataset import manifest
from .._dataset.log import Log
from .._dataset.manifest import Description
from .._dataset.names import FOLDER
from .._io.entry import FileEntry
from .._io.frames import FOOTER, HEADER

TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
MANIFEST = "tfds.json"  # our manifest, which a write leaves in the hidden folder if it raced another
STAGED_NAMES = "shards.json"  # a file in a staging folder that maps each shard's name to its staged name
_LONGEST_PATH = 1024


@dataclasses.dataclass(frozen=True)
class TfdsSplit:
    """One split, as dataset_info.json describes it."""

    names: list[str]  # the paths of its shards, relative to the folder
    lengths: list[int]  # the number of records in each shard
    payload_bytes: int | None  # the size of all its records without their frames, if that is stated


def shard_name(template: str, dataset: str, split: str, index: int, count: int) -> str:
    """Fill in a TFDS file template. Raises ValueError if the name is too long or leaves the folder."""
    digits = max(5, len(str(count)))
    numbers = {"SHARD_INDEX": f"{index:0{digits}d}", "NUM_SHARDS": f"{count:0{digits}d}"}
    values = {"DATASET": dataset, "SPLIT": split, "FILEFORMAT": "tfrecord", **numbers}
    values["SHARD_X_OF_Y"] = "-of-".join(numbers.values())
    parts = re.split(r"\{(\w*)\}", template)
    parts[1::2] = [values[variable] for variable in parts[1::2]]
    if max(sum(map(len, parts)), len(template)) > _LONGEST_PATH:
        raise ValueError(f"its file names have more than {_LONGEST_PATH:,} characters")
    name = "".join(parts)
    if "\0" in name or "://" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise ValueError(f"the file name {name!r} leaves the folder")
    return name


@dataclasses.dataclass(frozen=True)
class TfdsFolder:
    """A TFDS folder and its metadata. While one of our writes is replacing it, this shows the new dataset."""

    store: FileStore
    root: str
    info: dict[str, Any]  # the content of dataset_info.json
    entries: Mapping[str, FileEntry]  # the entries of our manifest by file name; empty if there is none
    # While it is being replaced, the folder with the new metadata and the shards that are not yet moved.
    staging: str | None = None

    @classmethod
    def at(cls, store: FileStore, root: str) -> "TfdsFolder":
        """Open the TFDS folder at `root`, or the only one below it."""
        staging = _staging_of_move(store, root)
        try:
            entries = _checked_entries(store, staging or root, join(staging or join(root, FOLDER), MANIFEST))
            found, info = find_folder(store, staging or root)
        except (FileNotFoundError, CorruptRecordError):
            if _staging_of_move(store, root) == staging:
                raise
            return cls.at(store, root)  # A write has begun or ended meanwhile.
        return cls(store, root if staging else found, info, entries, staging)

    @property
    def has_splits(self) -> bool:
        """Whether its metadata lists TFDS splits. Hugging Face has a file of that name with other content."""
        splits = self.info.get("splits")
        return bool(splits and isinstance(splits, list) and all("shardLengths" in split for split in splits))

    def splits(self) -> dict[str, TfdsSplit]:
        """Return the splits by name. Raise SchemaError if they are malformed or not stored as TFRecord."""
        info, splits = self.info, {}
        with parsing(self.store, self.root, INFO):
            format_ = info.get("fileFormat") or "tfrecord"
            if "tfrecord" not in (format_, *info.get("alternativeFileFormats", ())):
                raise SchemaError(
                    f"this dataset's files are {format_}, not TFRecord. Prepare it with "
                    "file_format='tfrecord'."
                )
            for split in info.get("splits", ()):
                lengths = list(map(int, split["shardLengths"]))
                template, count = split.get("filepathTemplate") or TEMPLATE, len(lengths)
                names = [shard_name(template, info["name"], split["name"], i, count) for i in range(count)]
                if len(set(names)) < len(names) or min(lengths, default=0) < 0:
                    raise ValueError(
                        f"the shards of {split['name']!r} share a name, or have a negative length"
                    )
                splits[split["name"]] = TfdsSplit(names, lengths, int(split.get("numBytes") or 0) or None)
        return splits

    def description(self) -> Description:
        """Return the folder's schema. Keys outside it are inferred if it does not cover every feature."""
        fields, is_complete = read_fields(self.store, self.staging or self.root, self.info)
        return Description(Schema(fields), other_keys="ignored" if is_complete else "inferred")

    def locate_shards(self, names: Collection[str]) -> dict[str, tuple[str, Info]]:
        """Return the path and the Info of each of these shards that exists, by name."""
        store, paths = self.store, {name: join(self.root, name) for name in names}
        listed: dict[str, Info | None] = {}
        if self.staging:
            listed |= store.files_in(self.staging)
            staged = json.loads(store.read(join(self.staging, STAGED_NAMES)))
            paths |= {name: path for name in names if (path := join(self.staging, staged[name])) in listed}
        if store.can.lists_reliably:
            for parent in set(map(posixpath.dirname, paths.values())):
                listed |= store.files_in(parent)
        else:
            listed |= zip(paths.values(), store.map(store.info, list(paths.values())))
        return {name: (path, info) for name, path in paths.items() if (info := listed.get(path))}


def payload_bytes(entries: Iterable[FileEntry]) -> int:
    """Return the size of the records without their frames, which is what TFDS calls numBytes."""
    return sum(entry.bytes - (HEADER + FOOTER) * entry.rows for entry in entries)


def _checked_entries(store: FileStore, folder: str, path: str) -> Mapping[str, FileEntry]:
    """Return the entries of our manifest at `path`, or none if there is no manifest.

    Raises CorruptRecordError if a metadata file in `folder` does not match its checksum in the manifest.
    """
    if not (store.can.lists_reliably and store.info(path)):
        return {}
    entries = manifest.load(store, path).by_path
    for name in (name for name in entries if name.endswith((".json", ".labels.txt"))):
        if crc32c.crc32c(store.read_if_there(join(folder, name)) or b"") != entries[name].crc32c:
            raise CorruptRecordError(
                f"this TFDS folder is half replaced: two writes raced, and {name} is not the winner's. Write "
                'it again with mode="overwrite". If you changed that file yourself, remove '
                f"{FOLDER}/{MANIFEST}.",
                path=store.url(folder),
            )
    return entries


def _staging_of_move(store: FileStore, root: str) -> str | None:
    """Return the staging folder of a write that is moving its files into `root`, or None."""
    return Log(store, root).staging_of_move(join(root, INFO)) if store.can.lists_reliably else None


def split_sizes(source: Any, storage_options: Mapping[str, Any] | None) -> dict[str, int] | None:
    """Return the row count of each split, or None unless the source is a TFDS folder or a list of them."""
    sizes: dict[str, int] = {}
    for item in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(item, str | os.PathLike):
            return None
        store, root = locate(item, storage_options)
        if not (store.can.lists_reliably and (info := store.info(root)) and info.is_folder):
            return None
        if not (INFO in store.names(root) or _staging_of_move(store, root)):
            return None
        if not (folder := TfdsFolder.at(store, root)).has_splits:
            return None
        sizes |= {name: sizes.get(name, 0) + sum(split.lengths) for name, split in folder.splits().items()}
    return sizes or None


def split_names(store: FileStore, root: str) -> list[str]:
    """Return the splits of a folder that has a dataset_info.json, or none if that is not from TFDS."""
    try:
        folder = TfdsFolder.at(store, root)
    except SchemaError:
        return []
    return list(folder.splits()) if folder.has_splits else []


def whole_split(source: Any, storage_options: Mapping[str, Any] | None) -> str | None:
    """Return the `split` with which to read all of a source: "all" for TFDS folders, and otherwise None."""
    return "all" if split_sizes(source, storage_options) else None
