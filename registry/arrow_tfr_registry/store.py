"""The registry, which keeps a numbered log of immutable JSON files for each schema name.

New versions and changes of compatibility mode share the log. A writer reads the log, checks its change
against it, and creates the next numbered file exclusively. If another writer has taken that number, it reads
and checks again, so no change is ever checked against an outdated log.
"""

import dataclasses
import datetime
import hashlib
import json
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import (
    IncompatibleSchemaError,
    OptionError,
    SchemaError,
    TFRecordWarning,
    UnknownSchemaError,
    check_format_version,
    choose,
    flag,
    near_matches,
)
from arrow_tfr_storage.filesystem import locate

from .evolution import COMPATIBILITY_MODES, DEFAULT_MODE, differences, parser_hazards, problems_evolving
from .schema import Schema

FORMAT_VERSION = 1
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_LOG_FILE = re.compile(r"\d{6}\.json")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One version of a named schema. `created` is an ISO 8601 time in UTC."""

    name: str
    version: int
    schema: Schema
    created: str

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


@dataclasses.dataclass
class _Log:
    """The state of one name after replaying its log. `length` counts files, including changes of mode."""

    entries: list[Entry] = dataclasses.field(default_factory=list)
    mode: str = DEFAULT_MODE
    length: int = 0

    def find(self, schema: Schema) -> Entry | None:
        return next((entry for entry in self.entries if entry.schema == schema), None)

    def problems(self, schema: Schema) -> list[str]:
        """Return the reasons why the current mode forbids `schema` as the next version."""
        return problems_evolving(schema, {entry.version: entry.schema for entry in self.entries}, self.mode)


def default_url() -> str:
    """Return $ARROW_TFR_REGISTRY, or else arrow-tfr/registry in the user's data folder."""
    data_folder = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.environ.get("ARROW_TFR_REGISTRY") or f"{data_folder}/arrow-tfr/registry"


class Registry:
    """Versioned schemas in a folder on any fsspec filesystem.

    `url` defaults to $ARROW_TFR_REGISTRY, or else to arrow-tfr/registry in the user's data folder.
    On a store that has no exclusive create, changes need `single_writer=True`.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        single_writer: bool = False,
    ) -> None:
        self._single_writer = flag("single_writer", single_writer)
        self._store, self._root = locate(url or default_url(), storage_options)
        self.url = self._store.url(self._root)

    def __repr__(self) -> str:
        return f"Registry({self.url!r})"

    def register(self, name: str, schema: Schema | pa.Schema) -> Entry:
        """Add `schema` as the next version of `name` and return its entry.

        If an equal schema is already registered under that name, its entry is returned instead. Raises
        IncompatibleSchemaError, with every problem, if the name's compatibility mode forbids the change.
        """
        schema = _as_schema(schema)
        while True:
            log = self._read(name)
            if known := log.find(schema):
                return known
            if problems := log.problems(schema):
                raise IncompatibleSchemaError(
                    f"this schema cannot follow {log.entries[-1]} under {log.mode}. "
                    "Change it, or register it under a new name.",
                    problems=problems,
                    path=self.url,
                )
            entry = Entry(name, len(log.entries) + 1, schema, _now())
            if self._append(
                name, log, {"version": entry.version, "created": entry.created, "schema": schema._to_dict()}
            ):
                break
        if log.entries and (hazards := parser_hazards(schema, log.entries[-1].schema)):
            warnings.warn(f"{entry} is registered, but {'; '.join(hazards)}.", TFRecordWarning, stacklevel=2)
        return entry

    def check(self, name: str, schema: Schema | pa.Schema) -> list[str]:
        """Return the problems for which `register` would refuse `schema`, or an empty list if none."""
        log = self._read(name)
        schema = _as_schema(schema)
        return [] if log.find(schema) else log.problems(schema)

    def get(self, reference: str) -> Entry:
        """Return the entry for a reference like "name:3", or the newest one for "name" or "name:latest"."""
        name, colon, version = reference.partition(":")
        entries = self.history(name)
        if not colon or version.lower() == "latest":
            return entries[-1]
        if not version.isdecimal() or not 1 <= int(version) <= len(entries):
            raise UnknownSchemaError(
                f"{name!r} has no version {version!r}. Its versions are 1 to {len(entries)}.", path=self.url
            )
        return entries[int(version) - 1]

    def history(self, name: str) -> list[Entry]:
        """Return every version of `name`, oldest first."""
        if entries := self._read(name).entries:
            return entries
        raise UnknownSchemaError(
            f"this registry has no schema {name!r}. {near_matches(name, set(self._folders()) - {name})} "
            "Register it, or name another registry.",
            path=self.url,
        )

    def versions(self, name: str) -> list[int]:
        """Return the version numbers of `name`, in order."""
        return [entry.version for entry in self.history(name)]

    def names(self) -> list[str]:
        """Return every name that has a version, sorted."""
        return [name for name in self._folders() if self._read(name).entries]

    def diff(self, old: str, new: str) -> list[dict[str, object]]:
        """Return the changes between two references, as dicts with "change", "field", "old" and "new"."""
        return differences(self.get(old).schema, self.get(new).schema)

    def get_compatibility(self, name: str) -> str:
        """Return the compatibility mode that the next version of `name` will be checked under."""
        return self._read(name).mode

    def set_compatibility(self, name: str, mode: str) -> None:
        """Set the compatibility mode for later versions of `name`.

        The modes are those of Confluent's Schema Registry: BACKWARD, FORWARD, FULL, each of those with the
        suffix _TRANSITIVE, and NONE.
        """
        mode = choose("mode", mode, COMPATIBILITY_MODES)
        while (log := self._read(name)).mode != mode:
            self._append(name, log, {"compatibility": mode, "created": _now()})

    def _folders(self) -> list[str]:
        return [name for name in self._store.names(self._root) if _NAME.fullmatch(name)]

    def _path(self, name: str, number: int) -> str:
        return f"{self._root}/{name}/{number:06d}.json"

    def _append(self, name: str, log: _Log, change: dict[str, Any]) -> bool:
        """Write `change` as the next file of the log. Return False if another writer took that number."""
        document = {"format_version": FORMAT_VERSION, "name": name, **change}
        text = json.dumps({**document, "sha256": _fingerprint(document)}, indent=2, ensure_ascii=False)
        self._store.check_can_commit(self._root, self._single_writer)
        return self._store.create(self._path(name, log.length + 1), f"{text}\n".encode())

    def _read(self, name: str) -> _Log:
        """Read and replay the log of `name`. A name that was never used has an empty log."""
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise OptionError(
                f"{name!r} is not a schema name. Use letters, digits, '_', '-' and '.', and begin with a "
                "letter or digit. To use a schema file, pass Schema.from_json(its text)."
            )
        numbers = [
            int(file[:6]) for file in self._store.names(f"{self._root}/{name}") if _LOG_FILE.fullmatch(file)
        ]
        log = _Log(length=max(numbers, default=0))
        paths = [self._path(name, number) for number in range(1, log.length + 1)]
        for path, content in zip(paths, self._store.map(self._store.read_if_there, paths)):
            try:
                _replay(log, name, json.loads(content or b""))
            except SchemaError as error:
                error.path = self._store.url(path)
                raise
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                reason = "it is missing" if content is None else repr(error)
                raise SchemaError(
                    f"this registry entry is damaged or was edited ({reason}). Entries never change: "
                    "restore the file, and register changes as a new version.",
                    path=self._store.url(path),
                ) from None
        return log


def _replay(log: _Log, name: str, document: dict[str, Any]) -> None:
    """Validate one file of a log, and apply its change to `log`."""
    check_format_version(document, FORMAT_VERSION, "registry entry")
    if document.pop("sha256") != _fingerprint(document):
        raise ValueError("it does not match its checksum")
    if document["name"] != name:
        raise ValueError(f"it belongs to {document['name']}")
    if "compatibility" in document:
        log.mode = choose("compatibility", document["compatibility"], COMPATIBILITY_MODES)
    elif document["version"] != len(log.entries) + 1:
        raise ValueError(f"version {document['version']} is out of order")
    else:
        schema = Schema.from_json(json.dumps(document["schema"]))
        log.entries.append(Entry(name, document["version"], schema, document["created"]))


def _fingerprint(document: dict[str, Any]) -> str:
    """Return a SHA-256 of the JSON content and not of the file's bytes, so git may change line endings."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def _as_schema(schema: Schema | pa.Schema) -> Schema:
    if isinstance(schema, pa.Schema):
        return Schema.from_arrow(schema)
    if not isinstance(schema, Schema):
        raise OptionError(f"expected a Schema, not {type(schema).__name__}. For data, pass schema_of(data).")
    return schema
