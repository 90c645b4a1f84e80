"""The errors and warnings of arrow-tfr, and helpers that check options and word messages."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self


class TFRecordError(Exception):
    """The base of this package's errors. `path`, `record`, `offset` and `column` are None if unknown."""

    def __init__(
        self,
        message: str,
        *,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        column: str | None = None,
    ) -> None:
        super().__init__(message)
        self.path = path and redact(path)
        self.record = record
        self.offset = offset
        self.column = column
        self._noun = "record"

    def __str__(self) -> str:
        where = [] if self.path is None else [self.path]
        if self.record is not None:
            where.append(f"{self._noun} {self.record}")
        if self.offset is not None:
            where.append(f"offset {self.offset}")
        return f"{', '.join(where)}: {self.args[0]}" if where else str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args[:1], self.__dict__

    def _in_table(self, first_row: int = 0) -> Self:
        """Make the message say "row" instead of "record", add `first_row` to the number, and return self.

        This is for errors in a table that is being written.
        """
        self._noun = "row"
        if self.record is not None:
            self.record += first_row
        return self


class CorruptRecordError(TFRecordError):
    """Bad framing, a wrong checksum, a truncated file, or a file that is not TFRecord."""


class SchemaError(TFRecordError):
    """Data does not fit its schema or record type, or a schema is invalid."""


class IncompatibleSchemaError(SchemaError):
    """One schema cannot read another's data. `problems` lists every reason."""

    def __init__(self, message: str, *, problems: Sequence[str] = (), **where: Any) -> None:
        super().__init__("\n  - ".join([message, *problems]), **where)
        self.problems = list(problems)


class OptionError(TFRecordError, ValueError):
    """An argument that cannot be used."""


class MissingFileError(TFRecordError, FileNotFoundError):
    """A file or shard does not exist, or a pattern matches nothing."""


class ErasedVersionError(MissingFileError):
    """A vacuum has erased the version that was asked for."""


class DestinationExistsError(TFRecordError, FileExistsError):
    """The destination already holds data, and the write mode does not allow that."""


class ConflictError(DestinationExistsError):
    """Another write came first, so this one was not committed."""


class StorageError(TFRecordError, OSError):
    """A request to a store failed."""


class ForbiddenError(StorageError, PermissionError):
    """A store denied access."""


class UnknownOutcomeError(StorageError):
    """A write failed in such a way that it may have taken effect, or still may."""


class UnknownSchemaError(SchemaError, KeyError):
    """The registry has no such name or version."""


class TFRecordWarning(UserWarning):
    """The base of this package's warnings."""


class LossWarning(TFRecordWarning):
    """Values or rows were dropped or changed, although the caller did not ask for that."""


class PrecisionWarning(TFRecordWarning):
    """Values were rounded to float32."""


def near_matches(name: str, names: Iterable[str]) -> str:
    """Return a sentence that suggests close matches for `name`, or else lists some of `names`."""
    choices = sorted(set(names))
    matches = difflib.get_close_matches(name.lower(), {choice.lower() for choice in choices})
    close = [choice for match in matches for choice in choices if choice.lower() == match]
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"The choices are {listing(choices)}." if choices else "There are none."


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Return the first `limit` items quoted and joined by commas, followed by a count of the rest."""
    items = list(items)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + more


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "2,000 batches"."""
    if count != 1:
        noun += "es" if noun.endswith(("ch", "x")) else "s"
    return f"{count:,} {noun}"


def redact(url: str) -> str:
    """Return a URL without its password, and without an HTTP query, which may hold a signature."""
    if "://" not in url:
        return url
    url = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url)
    return re.sub(r"(https?://[^?]*)\?.*?(?=::|$)", r"\1", url, flags=re.DOTALL)


def flag(option: str, value: object) -> bool:
    """Return an option's value as a bool. Raise OptionError unless it equals True or False."""
    if value not in (True, False):
        raise OptionError(f"{option}={value!r} is not valid. Use True or False.")
    return bool(value)


def choose(option: str, value: object, valid: Sequence[str]) -> str:
    """Return the item of `valid` that equals `value` in any letter case. Raise OptionError if none does."""
    for candidate in valid:
        if isinstance(value, str) and value.lower() == candidate.lower():
            return candidate
    raise OptionError(f"{option}={value!r} is not valid. Use one of {', '.join(map(repr, valid))}.")


def check_format_version(document: Any, newest: int, what: str, path: str | None = None) -> None:
    """Check that this release can read a stored document, which messages call `what`.

    Raises SchemaError if its "format_version" is above `newest`, and KeyError or ValueError if that is
    missing or invalid.
    """
    version = document["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"format_version is {version!r}")
    if version > newest:
        raise SchemaError(
            f"this {what} has format version {version}, but this release reads up to {newest}. "
            "Upgrade arrow-tfr.",
            path=path,
        )
