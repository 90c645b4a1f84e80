"""The registry, which keeps a numbered log of immutable JSON files for each schema name.

Versions, compatibility modes, consumers and yanks share the log. A writer reads the log, checks its change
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
from collections.abc import Mapping, Sequence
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
    listing,
    near_matches,
)
from arrow_tfr_storage.filesystem import locate

from .consumers import problems_parsing
from .evolution import COMPATIBILITY_MODES, DEFAULT_MODE, differences, parser_hazards, problems_evolving
from .schema import Schema

FORMAT_VERSION = 2  # Only consumers and yanks need version 2. Other entries are written as version 1.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_LOG_FILE = re.compile(r"\d{6}\.json")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One version of a named schema. As text it is its reference, such as "clicks:3".

    Attributes:
        name: The name that it is registered under.
        version: Its number under that name, from 1.
        schema: The schema.
        created: When it was registered, as an ISO 8601 time in UTC.
        yanked: The reason why it was withdrawn, or None.
    """

    name: str
    version: int
    schema: Schema
    created: str
    yanked: str | None = None

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


@dataclasses.dataclass
class _Log:
    """The state of one name after replaying its log. `length` counts files of every kind."""

    entries: list[Entry] = dataclasses.field(default_factory=list)
    consumers: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    mode: str = DEFAULT_MODE
    length: int = 0

    @property
    def current(self) -> list[Entry]:
        """The versions that have not been yanked."""
        return [entry for entry in self.entries if entry.yanked is None]

    def find(self, schema: Schema) -> Entry | None:
        """Return the version that has an equal schema and is not yanked, or None."""
        return next((entry for entry in self.current if entry.schema == schema), None)

    def problems(self, schema: Schema) -> list[str]:
        """Return the reasons why the mode or a consumer forbids `schema` as the next version."""
        history = {entry.version: entry.schema for entry in self.current}
        return problems_evolving(schema, history, self.mode) + self.consumer_problems(
            schema, len(self.entries) + 1
        )

    def consumer_problems(self, schema: Schema, version: int) -> list[str]:
        """Return the reasons why a consumer would misread files that are written as this version."""
        return [
            f"the consumer {name!r}, which parses version {job['version']}: {problem}"
            for name, job in self.consumers.items()
            for problem in problems_parsing(
                self.entries[job["version"] - 1].schema,
                job["columns"],
                schema,
                writer_is_older=version < job["version"],
            )
        ]

    def warn(self, schema: Schema) -> None:
        """Warn of what would trouble a TensorFlow parser of the newest version, if `schema` followed it."""
        if self.current and (hazards := parser_hazards(schema, self.current[-1].schema)):
            warnings.warn(f"after {self.current[-1]}, {'; '.join(hazards)}.", TFRecordWarning, stacklevel=3)


def default_url() -> str:
    """Return $ARROW_TFR_REGISTRY, or else arrow-tfr/registry in the user's data folder."""
    data_folder = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.environ.get("ARROW_TFR_REGISTRY") or f"{data_folder}/arrow-tfr/registry"


class Registry:
    """Versioned schemas in a folder on any fsspec filesystem.

    A *reference* names one version, as in "clicks:3". A bare name, or "clicks:latest", means the newest.

    Args:
        url: The folder or its URL. The default is $ARROW_TFR_REGISTRY, or else arrow-tfr/registry in the
            user's data folder.
        storage_options: Options for the fsspec filesystem, such as credentials.
        single_writer: Promise that nobody else writes meanwhile. A store with no exclusive create, such as
            SFTP, needs that.

    Examples:
        >>> registry = tfr.Registry("schemas")
        >>> registry.register("clicks", tfr.Schema([tfr.Field("id", "int64")])).version
        1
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

    def exists(self) -> bool:
        """Tell whether the registry's folder exists. The first change creates it.

        Returns:
            True if it exists.

        Examples:
            >>> tfr.Registry("schemas").exists()
            False
        """
        return self._store.info(self._root) is not None

    def register(self, name: str, schema: Schema | pa.Schema) -> Entry:
        """Add a schema as the next version of a name.

        Args:
            name: Letters, digits, "_", "-" and ".".
            schema: A `Schema` or a `pyarrow.Schema`.

        Returns:
            The new `Entry`. If an equal schema is already registered under that name, its entry is returned.

        Raises:
            IncompatibleSchemaError: The compatibility mode or a consumer forbids it. It lists every problem.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> print(registry.register("clicks", pa.schema({"id": "int32"})))
            clicks:1
            >>> print(registry.register("clicks", pa.schema({"id": "int64"})))
            clicks:2
        """
        schema = _as_schema(schema)
        while True:
            log = self._read(name)
            if known := log.find(schema):
                return known
            if problems := log.problems(schema):
                raise IncompatibleSchemaError(
                    f"this schema cannot follow {log.current[-1]} under {log.mode}. Change it, or "
                    f"register it under a new name.",
                    problems=problems,
                    path=self.url,
                )
            log.warn(schema)
            entry = Entry(name, len(log.entries) + 1, schema, _now())
            if self._append(
                name, log, {"version": entry.version, "created": entry.created, "schema": schema._to_dict()}
            ):
                return entry

    def check(self, name: str, schema: Schema | pa.Schema) -> list[str]:
        """Find out whether `register` would accept a schema, and give the same warnings. Nothing is changed.

        Args:
            name: The name that it would be registered under.
            schema: A `Schema` or a `pyarrow.Schema`.

        Returns:
            A sentence for each problem. The list is empty if the schema would be accepted.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "int64"}))
            >>> len(registry.check("clicks", pa.schema({"id": "string"})))
            1
        """
        log, schema = self._read(name), _as_schema(schema)
        if log.find(schema):
            return []
        if not (problems := log.problems(schema)):
            log.warn(schema)
        return problems

    def get(self, reference: str) -> Entry:
        """Look up one version.

        Args:
            reference: Such as "clicks:3", or "clicks" for the newest version that was not yanked.

        Returns:
            Its `Entry`.

        Raises:
            UnknownSchemaError: There is no such name or version.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "int64"}))
            >>> registry.get("clicks").schema.names
            ['id']
        """
        return self._entry(self._read(reference.partition(":")[0]), reference)

    def _entry(self, log: _Log, reference: str) -> Entry:
        """Return the version that a reference names in a log. Raise UnknownSchemaError if there is none."""
        name, colon, version = reference.partition(":")
        entries = log.entries or self.history(name)
        if not colon or version.lower() == "latest":
            if not log.current:
                raise UnknownSchemaError(
                    f"every version of {name!r} is yanked. Register a new one.", path=self.url
                )
            return log.current[-1]
        if not version.isdecimal() or not 1 <= int(version) <= len(entries):
            raise UnknownSchemaError(
                f"{name!r} has no version {version!r}. Its versions are 1 to {len(entries)}.", path=self.url
            )
        return entries[int(version) - 1]

    def add_consumer(self, reference: str, consumer: str, columns: Sequence[str] | str | None = None) -> None:
        """Record that a job parses records with one version's TensorFlow spec.

        From then on, versions and writes that the job would misread or fail on are refused.

        Args:
            reference: The version, such as "clicks:3".
            consumer: The job's name. It replaces any consumer of that name.
            columns: The columns that it parses. The default is all of them.

        Raises:
            UnknownSchemaError: There is no such name or version.
            SchemaError: The version was yanked, or lacks one of the columns.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", tfr.Schema([tfr.Field("label", "int64", nullable=False)]))
            >>> registry.add_consumer("clicks:1", "ranker")
            >>> "ranker" in registry.check("clicks", pa.schema({"id": "int64"}))[0]
            True
        """
        if not (isinstance(consumer, str) and _NAME.fullmatch(consumer)):
            raise OptionError(
                f"{consumer!r} is not a consumer's name. Use letters, digits, '_', '-' and '.'."
            )
        names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        while True:
            entry = self._entry(log := self._read(reference.partition(":")[0]), reference)
            self._refuse_yanked(entry, f"the consumer {consumer!r}")
            if name := next((name for name in names or () if name not in entry.schema), None):
                raise SchemaError(
                    f"{entry} has no column {name!r} for the consumer {consumer!r}. "
                    f"{near_matches(name, entry.schema.names)}",
                    column=name,
                )
            job = {"name": consumer, "version": entry.version, "columns": names}
            if log.consumers.get(consumer) == job or self._append(
                entry.name, log, {"consumer": job, "created": _now()}
            ):
                return

    def remove_consumer(self, name: str, consumer: str) -> None:
        """Forget a consumer, so that it no longer holds back changes.

        Args:
            name: The schema's name.
            consumer: The job's name.

        Raises:
            UnknownSchemaError: There is no such consumer.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "int64"}))
            >>> registry.add_consumer("clicks", "ranker")
            >>> registry.remove_consumer("clicks", "ranker")
        """
        while True:
            log = self._read(name.partition(":")[0])
            if consumer not in log.consumers:
                raise UnknownSchemaError(
                    f"{name!r} has no consumer {consumer!r}. {near_matches(consumer, log.consumers)}",
                    path=self.url,
                )
            if self._append(name.partition(":")[0], log, {"removed_consumer": consumer, "created": _now()}):
                return

    def consumers(self, name: str) -> list[dict[str, Any]]:
        """List the jobs that read a name's data.

        Args:
            name: The schema's name.

        Returns:
            A dict for each, with its "name", its "version" and its "columns", which is None for all of them.

        Raises:
            UnknownSchemaError: There is no such name.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "int64"}))
            >>> registry.add_consumer("clicks", "ranker")
            >>> registry.consumers("clicks")
            [{'name': 'ranker', 'version': 1, 'columns': None}]
        """
        log = self._read(name)
        return list(log.consumers.values()) if log.entries or self.history(name) else []

    def yank(self, reference: str, reason: str) -> None:
        """Withdraw a version that was a mistake. Its data still reads.

        It is no longer the latest, takes no new writes, and is left out of compatibility checks.

        Args:
            reference: The version with its number, such as "clicks:2".
            reason: Why it is withdrawn. Errors and listings show this.

        Raises:
            UnknownSchemaError: There is no such name or version.
            SchemaError: The version has consumers.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "string"}))
            >>> registry.yank("clicks:1", "The id is a number.")
            >>> print(registry.register("clicks", pa.schema({"id": "int64"})))
            clicks:2
        """
        name, _, version = reference.partition(":")
        if not (version.isdecimal() and isinstance(reason, str) and reason.strip()):
            raise OptionError(
                'yank needs a version\'s number and a reason, as in yank("clicks:2", "wrong type").'
            )
        while (entry := self._entry(log := self._read(name), reference)).yanked is None:
            if jobs := [job["name"] for job in log.consumers.values() if job["version"] == entry.version]:
                raise SchemaError(
                    f"{entry} has the consumer {listing(jobs)}. Move that to another version, or remove it.",
                    path=self.url,
                )
            self._append(name, log, {"yanked": entry.version, "reason": reason, "created": _now()})

    def _refuse_yanked(self, entry: Entry, what: str) -> None:
        """Raise if a version was yanked. `what` names the thing that needs it, such as "a write"."""
        if entry.yanked is not None:
            raise SchemaError(
                f"{entry} was yanked ({entry.yanked!r}), so {what} needs another version.", path=self.url
            )

    def _check_write(self, reference: str, schema: Schema | None = None) -> None:
        """Raise if a version is yanked, or a consumer would misread its files. `schema` may amend it."""
        entry = self._entry(log := self._read(reference.partition(":")[0]), reference)
        self._refuse_yanked(entry, "a write")
        if problems := log.consumer_problems(schema or entry.schema, entry.version):
            raise IncompatibleSchemaError(
                f"this write under {entry} would break a job that reads it.", problems=problems, path=self.url
            )

    def history(self, name: str) -> list[Entry]:
        """List every version of a name, the yanked ones too.

        Args:
            name: The schema's name.

        Returns:
            An `Entry` for each version, oldest first.

        Raises:
            UnknownSchemaError: There is no such name.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "int64"}))
            >>> [str(entry) for entry in registry.history("clicks")]
            ['clicks:1']
        """
        if entries := self._read(name).entries:
            return entries
        raise UnknownSchemaError(
            f"this registry has no schema {name!r}. {near_matches(name, set(self._folders()) - {name})} "
            "Register it, or name another registry.",
            path=self.url,
        )

    def versions(self, name: str) -> list[int]:
        """List the version numbers of a name.

        Args:
            name: The schema's name.

        Returns:
            The numbers, in order.

        Raises:
            UnknownSchemaError: There is no such name.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "int64"}))
            >>> registry.versions("clicks")
            [1]
        """
        return [entry.version for entry in self.history(name)]

    def names(self) -> list[str]:
        """List the names that have a version.

        Returns:
            The names, sorted.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "int64"}))
            >>> registry.names()
            ['clicks']
        """
        return [name for name in self._folders() if self._read(name).entries]

    def diff(self, old: str, new: str) -> list[dict[str, object]]:
        """Compare two versions.

        Args:
            old: A reference, such as "clicks:1".
            new: Another reference.

        Returns:
            A dict for each change, with the keys "change", "field", "old" and "new".

        Raises:
            UnknownSchemaError: There is no such name or version.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> _ = registry.register("clicks", pa.schema({"id": "int32"}))
            >>> _ = registry.register("clicks", pa.schema({"id": "int64"}))
            >>> [found["change"] for found in registry.diff("clicks:1", "clicks:2")]
            ['changed']
        """
        return differences(self.get(old).schema, self.get(new).schema)

    def get_compatibility(self, name: str) -> str:
        """Look up the compatibility mode that the next version of a name will be checked under.

        Args:
            name: The schema's name.

        Returns:
            The mode. See `set_compatibility`.

        Examples:
            >>> tfr.Registry("schemas").get_compatibility("clicks")
            'BACKWARD_TRANSITIVE'
        """
        return self._read(name).mode

    def set_compatibility(self, name: str, mode: str) -> None:
        """Set the compatibility mode for the later versions of a name.

        Args:
            name: The schema's name.
            mode: BACKWARD lets a new version read the data of the one before it, FORWARD lets that one read
                the new data, and FULL asks for both. With the suffix _TRANSITIVE, each holds for all earlier
                versions. NONE allows any change.

        Raises:
            OptionError: There is no such mode.

        Examples:
            >>> registry = tfr.Registry("schemas")
            >>> registry.set_compatibility("clicks", "FULL")
            >>> registry.get_compatibility("clicks")
            'FULL'
        """
        mode = choose("mode", mode, COMPATIBILITY_MODES)
        while (log := self._read(name)).mode != mode:
            self._append(name, log, {"compatibility": mode, "created": _now()})

    def _folders(self) -> list[str]:
        """Return the names of the registry's folders that could be schema names."""
        return [name for name in self._store.names(self._root) if _NAME.fullmatch(name)]

    def _path(self, name: str, number: int) -> str:
        """Return the path of a numbered file in a name's log."""
        return f"{self._root}/{name}/{number:06d}.json"

    def _append(self, name: str, log: _Log, change: dict[str, Any]) -> bool:
        """Write `change` as the next file of the log. Return False if another writer took that number."""
        is_old_kind = "schema" in change or "compatibility" in change
        document = {"format_version": 1 if is_old_kind else FORMAT_VERSION, "name": name, **change}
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
            except (ValueError, TypeError, LookupError, RecursionError) as error:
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
    elif "consumer" in document:
        log.consumers[document["consumer"]["name"]] = document["consumer"]
    elif "removed_consumer" in document:
        del log.consumers[document["removed_consumer"]]
    elif "yanked" in document:
        place = document["yanked"] - 1
        log.entries[place] = dataclasses.replace(log.entries[place], yanked=document["reason"])
    elif document["version"] != len(log.entries) + 1:
        raise ValueError(f"version {document['version']} is out of order")
    else:
        schema = Schema.from_json(json.dumps(document["schema"]))
        log.entries.append(Entry(name, document["version"], schema, document["created"]))


def _fingerprint(document: dict[str, Any]) -> str:
    """Return a SHA-256 of the JSON content and not of the file's bytes, so git may change line endings."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _now() -> str:
    """Return the present time as ISO 8601 text in UTC."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def _as_schema(schema: Schema | pa.Schema) -> Schema:
    """Convert an Arrow schema to a Schema. Raise for anything else that cannot be registered."""
    if isinstance(schema, pa.Schema):
        schema = Schema.from_arrow(schema)
    if not isinstance(schema, Schema):
        raise OptionError(f"expected a Schema, not {type(schema).__name__}. For data, pass schema_of(data).")
    if "" in schema:
        raise SchemaError(f"field {schema.names.index('') + 1} has an empty name. Give it one.")
    return schema
