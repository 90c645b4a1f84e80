"""Manifests: what was written, kept as JSON in `.arrow_tfr/` beside the data."""

import dataclasses
import functools
import hashlib
import json
import posixpath
import re
from typing import Any, NamedTuple

import crc32c
from fsspec import AbstractFileSystem

from arrow_tfr_registry.errors import CorruptRecordError, SchemaError, check_format_version
from arrow_tfr_registry.filesystem import names_in, url_of
from arrow_tfr_registry.schema import Schema

from .names import ShardSet

FORMAT_VERSION = 1
FOLDER = ".arrow_tfr"
EDGE = 4096
FILE, SHARDS, COMMIT = "file", "shards", "commit"  # what a manifest describes; its name begins with this
PENDING = "pending"  # marks a write that has begun and not ended
_COMMIT_NAME = re.compile(r"commit\.(\d+)\.json")


class Entry(NamedTuple):
    """One data file. `offsets` are (record, byte offset) pairs, in an uncompressed one."""

    path: str  # relative to the folder that holds FOLDER
    rows: int
    bytes: int
    crc32c: int
    edges_crc32c: int
    compression: str | None
    offsets: tuple[tuple[int, int], ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Entry":
        fields["offsets"] = tuple((int(a), int(b)) for a, b in fields["offsets"]) if fields["offsets"] else ()
        entry = cls(**fields)
        if entry.path.startswith("/") or "/../" in f"/{entry.path}/":  # An overwrite deletes these paths.
            raise ValueError(f"{entry.path!r} lies outside the folder")
        if not type(entry.rows) is type(entry.bytes) is int:
            raise ValueError(f"the counts of {entry.path!r} are not integers")
        return entry


def edges_checksum(head: bytes, tail: bytes) -> int:
    """Of a file's first and last EDGE bytes: enough to notice that it was replaced."""
    return crc32c.crc32c(head + tail)


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    """What a manifest says of all its files."""

    schema: Schema | None = None  # None for records of unknown content
    reference: str | None = None  # the schema's "name:version" in a registry
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    partition_on: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Manifest:
    description: Description
    entries: tuple[Entry, ...]
    write_id: str | None = None

    @functools.cached_property
    def by_path(self) -> dict[str, Entry]:
        return {entry.path: entry for entry in self.entries}

    def to_bytes(self) -> bytes:
        about = self.description
        name, _, version = (about.reference or "").partition(":")
        head = {
            "format_version": FORMAT_VERSION,
            "write_id": self.write_id,
            "registered": {"name": name, "version": int(version)} if name else None,
            "schema": None if about.schema is None else about.schema._to_dict(),
            "notes": about.notes,
            "partition_on": about.partition_on,
        }
        lines = "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
        files = ",\n".join(json.dumps(entry._asdict()) for entry in self.entries)
        return f'{{\n{lines}"files": [\n{files}\n]\n}}\n'.encode()


def load(fs: AbstractFileSystem, path: str) -> Manifest:
    content = fs.cat_file(path)
    try:
        document = json.loads(content)
        check_format_version(document, FORMAT_VERSION, "manifest")
        registered, schema = document["registered"], document["schema"]
        description = Description(
            None if schema is None else Schema.from_json(json.dumps(schema)),
            registered and f"{registered['name']}:{registered['version']}",
            dict(document["notes"]),
            tuple(document["partition_on"]),
        )
        return Manifest(description, tuple(map(Entry.from_json, document["files"])), document["write_id"])
    except SchemaError as error:
        error.path = url_of(fs, path)
        raise
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise CorruptRecordError(
            f"this manifest is damaged ({error!r}). Restore it, or remove its folder to read the data "
            "with inferred types.",
            path=url_of(fs, path),
        ) from None


def name_of(kind: str, subject: str | ShardSet, extension: str = ".json") -> str:
    """The name in FOLDER of the manifest, or marker, of a file or a shard set."""
    name = posixpath.basename(str(subject))
    encoded = name.encode(errors="surrogateescape")
    return f"{kind}.{name if len(encoded) <= 200 else hashlib.sha256(encoded).hexdigest()}{extension}"


def path_of(kind: str, subject: str | ShardSet, extension: str = ".json") -> str:
    return posixpath.join(posixpath.dirname(str(subject)), FOLDER, name_of(kind, subject, extension))


class Index:
    """One folder's FOLDER as listed at one moment."""

    def __init__(self, fs: AbstractFileSystem, root: str) -> None:
        self.fs = fs
        self.root = root
        self.names = set(names_in(fs, posixpath.join(root, FOLDER)))
        numbers = (_COMMIT_NAME.fullmatch(name) for name in self.names)
        self.newest = max((int(match[1]) for match in numbers if match), default=0)
        self.pending = [name.partition(".")[2] for name in self.names if name.startswith(f"{PENDING}.")]

    def path(self, name: str) -> str:
        return posixpath.join(self.root, FOLDER, name)

    def commit_path(self, number: int) -> str:
        return self.path(f"{COMMIT}.{number:06d}.json")

    @functools.cached_property
    def commit(self) -> Manifest | None:
        """The newest commit, which alone says what a dataset holds."""
        return load(self.fs, self.commit_path(self.newest)) if self.newest else None

    def is_pending(self, path: str) -> bool:
        return any(write_id in path for write_id in self.pending)

    def sidecar_of(self, path: str) -> str | None:
        """The manifest of a file written alone, or as a shard."""
        if not self.names:
            return None
        if (name := name_of(FILE, path)) in self.names:
            return self.path(name)
        shards = ShardSet.containing(path)
        if shards and name_of(PENDING, shards, "") in self.names:
            raise CorruptRecordError(
                "this shard set is half replaced: a write to it is under way or has died. Wait for it, or "
                'write the set again with mode="overwrite".',
                path=url_of(self.fs, str(shards)),
            )
        return self.path(name) if shards and (name := name_of(SHARDS, shards)) in self.names else None
