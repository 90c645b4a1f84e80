"""Manifests: what was written, as JSON in `.arrow_tfr/` beside the data. docs/formats.md has the keys.

A file's manifest, a shard set's, a commit and a checkpoint all have this one shape.
"""

import dataclasses
import datetime
import functools
import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
import pyarrow as pa

from arrow_tfr_errors import CorruptRecordError, SchemaError, check_format_version, listing
from arrow_tfr_registry.schema import Schema
from arrow_tfr_storage.filesystem import FileStore, join

from .._codec.metadata import TableMetadata
from .._io.compression import CODECS
from .._io.entry import Count, FileEntry
from .names import FOLDER, ShardSet

FORMAT_VERSION = 2
FILE, SHARDS = "file", "shards"  # what a manifest outside a log describes; its name begins with this
# What a dataset can list under "requires". A release that does not know one of them refuses the dataset.
EXACT_VALUES, TAGS = "exact_values", "tags"
_UNDERSTOOD = frozenset([EXACT_VALUES, TAGS])
MAX_KEYS = 10_000  # how many idempotency keys a dataset remembers


_Word = Annotated[str, msgspec.Meta(pattern=r"^[\w.-]{1,200}\Z")]


class _Registered(msgspec.Struct):
    name: _Word
    version: Count


class _DescriptionKeys(msgspec.Struct):
    registered: _Registered | None
    schema: dict[str, Any] | None
    notes: TableMetadata
    partition_on: tuple[str, ...]
    other_keys: Literal["ignored", "inferred"] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    """The part of a manifest that applies to all its files: the schema, table metadata and partitioning."""

    schema: Schema | None = None  # None for records of unknown content
    reference: str | None = None  # the schema's "name:version" in a registry
    metadata: TableMetadata = dataclasses.field(default_factory=TableMetadata)
    partition_on: tuple[str, ...] = ()
    # What to do with keys that the schema lacks: "ignored", "inferred", or None to raise an error.
    other_keys: str | None = None

    @functools.cached_property
    def as_json(self) -> dict[str, Any]:
        """Return the keys that describe the data in a manifest."""
        name, _, version = (self.reference or "").partition(":")
        return {
            "registered": {"name": name, "version": int(version)} if name else None,
            "schema": None if self.schema is None else json.loads(self.schema.to_json()),
            "notes": self.metadata.to_json(),
            "partition_on": list(self.partition_on),
        } | ({"other_keys": self.other_keys} if self.other_keys else {})

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Description":
        """Validate and parse the keys of a manifest that describe the data."""
        keys = msgspec.convert(document, _DescriptionKeys)
        schema = None if keys.schema is None else Schema.from_json(json.dumps(keys.schema))
        if unknown := set(keys.notes.index) - set(schema.names if schema else ()):
            raise ValueError(f"its index {listing(unknown)} is no column")
        reference = f"{keys.registered.name}:{keys.registered.version}" if keys.registered else None
        return cls(schema, reference, keys.notes, keys.partition_on, keys.other_keys)


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True, dict=True, kw_only=True):
    """A list of files. In a log it is a change: `files` are added, and `removed` are taken away."""

    write_id: _Word | None
    requires: tuple[str, ...] = ()
    time: Annotated[datetime.datetime, msgspec.Meta(tz=True)] | None = None
    operation: _Word | None = None

    session: _Word | None = None  # the Spark session that made the commit, whose views then show it
    origin: Count | None = None  # the newest version that began from nothing; None where this one does
    totals: tuple[Count, Count] | None = None  # the rows and the files of the dataset afterwards
    metadata: dict[str, Any] | None = None  # the user's own
    keys: tuple[_Word, ...] = ()  # the digests of the idempotency keys that it adds, oldest first
    written: Count | None = None  # how many rows it wrote that were not copied from other files
    on: tuple[str, ...] = ()  # the key columns of an upsert
    tags: dict[_Word, Count] | None = None  # all the dataset's tags, if it changes any
    tags_at: Count = 0  # the newest commit that has `tags`, unless there are none
    keep_history: bool = False
    erased: bool = False  # A vacuum has left only what `history` shows.
    removed: tuple[str, ...] = ()
    files: tuple[FileEntry, ...]
    description: Description | None = None  # In a log, None leaves the earlier one in force.

    @functools.cached_property
    def by_path(self) -> dict[str, FileEntry]:
        """The entries of the files, by their relative paths."""
        return {entry.path: entry for entry in self.files}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some attributes changed."""
        return msgspec.structs.replace(self, **changes)

    def to_bytes(self) -> bytes:
        """Return JSON with a line for each key and each file, so that it reads and diffs well."""
        keys = {"format_version": FORMAT_VERSION, **msgspec.to_builtins(self.replace(description=None))}
        files = ",\n".join(map(json.dumps, keys.pop("files")))
        keys |= self.description.as_json if self.description else {}
        lines = "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in keys.items())
        return f'{{\n{lines}"files": [\n{files}\n]\n}}\n'.encode()


def _validate(manifest: Manifest) -> None:
    """Raise ValueError if a manifest has the right types but invalid values, such as an unsafe path."""
    if len(manifest.by_path) < len(manifest.files):
        raise ValueError("it lists a file twice")
    # An overwrite deletes these paths, so they must stay inside the folder.
    for path in (*manifest.by_path, *manifest.removed):
        if "\0" in path or not {"", ".", "..", FOLDER}.isdisjoint(path.split("/")):
            raise ValueError(f"{path!r:.60} lies outside the folder's data")
    for entry in manifest.files:
        if entry.compression not in (None, *CODECS):
            raise ValueError(f"compression cannot be {entry.compression!r:.60}")
        if entry.offsets or entry.blocks:
            ends = [entry.rows, 2**63 if entry.compression else entry.bytes]
            is_rising = all(list(run) == sorted(set(run)) for run in zip((0, 0), *entry.offsets, ends))
            if not is_rising or len(entry.blocks) != len(entry.offsets) * bool(entry.compression):
                raise ValueError(f"the offsets of {entry.path!r} do not fit it")


@functools.lru_cache(maxsize=2)  # A caller may open the files of a shard set one by one.
def parse(content: bytes, url: str) -> Manifest:
    """Parse and validate a manifest. Keys that this release does not know are ignored unless required."""
    try:
        document = json.loads(content)
        check_format_version(document, FORMAT_VERSION, "manifest")
        if unknown := set(msgspec.convert(document.get("requires", []), list[str])) - _UNDERSTOOD:
            raise SchemaError(
                f"this manifest needs {listing(sorted(unknown))} to be understood. Upgrade arrow-tfr."
            )
        is_described = "schema" in document or not document.get("origin")
        description = Description.from_json(document) if is_described else None
        manifest = msgspec.convert(document | {"description": None}, Manifest).replace(
            description=description
        )
        if document["format_version"] == 1:
            manifest = manifest.replace(files=tuple(placed_from(0, manifest.files)))
        _validate(manifest)
        return manifest
    except SchemaError as error:
        error.path = url
        raise
    except (
        msgspec.DecodeError,
        ValueError,
        TypeError,
        KeyError,
        ArithmeticError,
        RecursionError,
        pa.ArrowException,
    ) as error:
        raise damaged(f"{error!r:.200}" if content else "it is empty", url) from None


def placed_from(first: int, entries: Iterable[FileEntry]) -> Iterator[FileEntry]:
    """Give the entries consecutive places in a dataset's order."""
    return (entry.replace(place=place) for place, entry in enumerate(entries, first))


def damaged(reason: str, url: str) -> CorruptRecordError:
    """Return the error for a manifest that cannot be used."""
    return CorruptRecordError(
        f"this manifest is damaged ({reason}). Restore it, or remove its folder to read the data with "
        "inferred types.",
        path=url,
    )


def load(store: FileStore, path: str) -> Manifest:
    """Read and parse the manifest at `path`."""
    return parse(store.read(path), store.url(path))


def name_of(kind: str, subject: str | ShardSet, extension: str = ".json") -> str:
    """Return the file name, within FOLDER, of the manifest or marker of a file or a shard set."""
    name = posixpath.basename(str(subject))
    encoded = name.encode(errors="surrogateescape")
    return f"{kind}.{name if len(encoded) <= 200 else hashlib.sha256(encoded).hexdigest()}{extension}"


def path_of(kind: str, subject: str | ShardSet, extension: str = ".json") -> str:
    """Return the full path of the manifest or marker of a file or a shard set."""
    return join(join(posixpath.dirname(str(subject)), FOLDER), name_of(kind, subject, extension))
