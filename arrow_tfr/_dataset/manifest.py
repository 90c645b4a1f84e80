"""Manifests: what was written, as JSON in `.arrow_tfr/` beside the data. docs/formats.md has the keys.

A file's manifest, a shard set's, a commit and a checkpoint all have this one shape.
"""

import dataclasses
import functools
import hashlib
import json
import posixpath
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import CorruptRecordError, SchemaError, check_format_version, listing
from arrow_tfr_registry.filesystem import FileStore, join
from arrow_tfr_registry.schema import Schema

from .._codec.metadata import TableMetadata
from .._io.entry import Entry
from . import shape
from .names import FOLDER, ShardSet

FORMAT_VERSION = 2
FILE, SHARDS = "file", "shards"  # what a manifest outside a log describes; its name begins with this
_UNDERSTOOD: frozenset[str] = frozenset()  # of the keys that later releases add and list under "requires"


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    """What a manifest says of all its files."""

    schema: Schema | None = None  # None for records of unknown content
    reference: str | None = None  # the schema's "name:version" in a registry
    metadata: TableMetadata = dataclasses.field(default_factory=TableMetadata)
    partition_on: tuple[str, ...] = ()
    other_keys: str | None = None  # "ignored" or "inferred", where a TFDS folder may have more than `schema`

    @functools.cached_property
    def as_json(self) -> dict[str, Any]:
        name, _, version = (self.reference or "").partition(":")
        return {
            "registered": {"name": name, "version": int(version)} if name else None,
            "schema": None if self.schema is None else json.loads(self.schema.to_json()),
            "notes": self.metadata.to_json(),
            "partition_on": list(self.partition_on),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Description":
        shape.check(document, shape.DESCRIPTION)
        registered = document["registered"]
        schema = None if document["schema"] is None else Schema.from_json(json.dumps(document["schema"]))
        metadata = TableMetadata.from_json(document["notes"])
        if unknown := set(metadata.index) - set(schema.names if schema else ()):
            raise ValueError(f"its index {listing(unknown)} is no column")
        reference = registered and f"{registered['name']}:{registered['version']}"
        return cls(schema, reference, metadata, tuple(document["partition_on"]))


@dataclasses.dataclass(frozen=True)
class Manifest:
    """In a log it is a change: `files` come, `removed` go, and a `description` replaces the last."""

    description: Description | None
    files: tuple[Entry, ...]
    write_id: str | None = None
    removed: tuple[str, ...] = ()
    origin: int | None = None  # the newest version that began from nothing; None where this one does
    time: str | None = None
    operation: str | None = None
    totals: tuple[int, int] | None = None  # the rows and the files of the dataset afterwards
    keep_history: bool = False
    erased: bool = False  # A vacuum has left only what `history` shows.

    @functools.cached_property
    def by_path(self) -> dict[str, Entry]:
        return {entry.path: entry for entry in self.files}

    def to_bytes(self) -> bytes:
        """A line for each file, so that it reads and diffs well."""
        head = {"format_version": FORMAT_VERSION, "write_id": self.write_id}
        head |= {name: value for name in _COMMIT_KEYS if (value := getattr(self, name))}
        head |= self.description.as_json if self.description else {}
        lines = "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
        files = ",\n".join(json.dumps(_entry_json(entry)) for entry in self.files)
        return f'{{\n{lines}"files": [\n{files}\n]\n}}\n'.encode()


_COMMIT_KEYS = ("time", "operation", "origin", "totals", "keep_history", "erased", "removed")


def _entry_json(entry: Entry) -> dict[str, Any]:
    return {
        key: value for key, value in zip(Entry._fields, entry) if value or key not in Entry._field_defaults
    }


def _entry(fields: dict[str, Any], place: int) -> Entry:
    shape.check(fields, shape.ENTRY)
    entry = Entry(
        fields["path"],
        fields["rows"],
        fields["bytes"],
        fields["crc32c"],
        fields["edges_crc32c"],
        fields["compression"],
        tuple(map(tuple, fields.get("offsets", ()))),
        tuple(fields.get("blocks", ())),
        fields.get("stamp"),
        fields.get("place", place),
        fields.get("inflated", 0),
    )
    if entry.offsets or entry.blocks:
        ends = [entry.rows, 2**63 if entry.compression else entry.bytes]
        is_rising = all(list(run) == sorted(set(run)) for run in zip((0, 0), *entry.offsets, ends))
        if not is_rising or len(entry.blocks) != len(entry.offsets) * bool(entry.compression):
            raise ValueError(f"the offsets of {entry.path!r} do not fit it")
    return entry


@functools.lru_cache(maxsize=2)  # for a call for each file of a shard set
def parse(content: bytes, url: str) -> Manifest:
    """Whatever is taken from a manifest has been checked here."""
    try:
        document = json.loads(content)
        check_format_version(document, FORMAT_VERSION, "manifest")
        shape.check(document, shape.MANIFEST)
        if unknown := set(document.get("requires", ())) - _UNDERSTOOD:
            raise SchemaError(
                f"this manifest needs {listing(sorted(unknown))} to be understood. Upgrade arrow-tfr."
            )
        is_first_format = document["format_version"] == 1
        is_described = "schema" in document or not document.get("origin")
        manifest = Manifest(
            Description.from_json(document) if is_described else None,
            tuple(_entry(fields, place * is_first_format) for place, fields in enumerate(document["files"])),
            document["write_id"],
            tuple(document.get("removed", ())),
            document.get("origin") or None,
            document.get("time"),
            document.get("operation"),
            tuple(document.get("totals", ())) or None,
            document.get("keep_history", False),
            document.get("erased", False),
        )
        if len(manifest.by_path) < len(manifest.files):
            raise ValueError("it lists a file twice")
        return manifest
    except SchemaError as error:
        error.path = url
        raise
    except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError, pa.ArrowException) as error:
        raise damaged(f"{error!r:.200}" if content else "it is empty", url) from None


def damaged(reason: str, url: str) -> CorruptRecordError:
    return CorruptRecordError(
        f"this manifest is damaged ({reason}). Restore it, or remove its folder to read the data with "
        "inferred types.",
        path=url,
    )


def load(store: FileStore, path: str) -> Manifest:
    return parse(store.read(path), store.url(path))


def name_of(kind: str, subject: str | ShardSet, extension: str = ".json") -> str:
    """The name in FOLDER of the manifest, or marker, of a file or a shard set."""
    name = posixpath.basename(str(subject))
    encoded = name.encode(errors="surrogateescape")
    return f"{kind}.{name if len(encoded) <= 200 else hashlib.sha256(encoded).hexdigest()}{extension}"


def path_of(kind: str, subject: str | ShardSet, extension: str = ".json") -> str:
    return join(join(posixpath.dirname(str(subject)), FOLDER), name_of(kind, subject, extension))
