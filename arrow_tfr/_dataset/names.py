"""File naming conventions: shard sets, Hive folders, hidden and companion files, and sort order."""

import collections
import fnmatch
import hashlib
import itertools
import os
import posixpath
import re
import urllib.parse
from collections.abc import Collection, Iterable
from typing import NamedTuple

from arrow_tfr_errors import SchemaError, listing

FOLDER = ".arrow_tfr"
INDEXES, STATISTICS, RETIRED = f"{FOLDER}/index", f"{FOLDER}/statistics", f"{FOLDER}/retired"
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
LONGEST_NAME = 255  # the limit of common filesystems, to which any dataset may later be copied
_COMPANIONS = (
    *(".json", ".pbtxt", ".pb", ".idx", ".index", ".tfindex", ".crc", ".md5", ".sha256"),
    *(".md", ".yaml", ".yml", ".labels.txt", "_$folder$", "._copying_"),
)
_DOCUMENTS = re.compile(
    r"(^|/)(licen[cs]e|readme|notice|copying|authors|changelog|citation)([-_][a-z]+)?(\.(rst|bib|cff))?$"
    r"|\.(txt|csv|tsv|np[yz]|log|html?|xml|pdf|png|jpe?g|py|sh|ipynb|toml|cfg|ini|vocab|names)$",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(.*/(?!part-)[^/]*)(?<!-of)-\d{5}(\.[^/]*)?", re.DOTALL)
_SPEC = re.compile(r"(.*)@(\d+)(\.[^/]*)?", re.DOTALL)
_SHARD = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(\.[^/]*)?", re.DOTALL)
_DIGITS = re.compile(r"[0-9]+")
_ZEROS = str.maketrans("123456789", "0" * 9)


class ShardSet(NamedTuple):
    """A set of files named like `stem-00000-of-00008.suffix`, written for short as `stem@8.suffix`.

    The stem may be a whole path.
    """

    stem: str
    total: int
    suffix: str

    @classmethod
    def from_spec(cls, path: str) -> "ShardSet | None":
        """Parse `stem@total.suffix`, or return None if the path has another form."""
        match = _SPEC.fullmatch(path)
        return cls(match[1], int(match[2]), match[3] or "") if match else None

    @classmethod
    def containing(cls, path: str) -> "ShardSet | None":
        """Return the set that a shard's path belongs to, or None if it is not named as a shard."""
        match = "-of-" in path and _SHARD.fullmatch(path)
        return cls(match[1], int(match[3]), match[4] or "") if match else None

    def shard(self, index: int) -> str:
        """Return the path of the shard with this number."""
        return f"{self.stem}-{index:05d}-of-{self.total:05d}{self.suffix}"

    def gap(self, present: Collection[str]) -> str | None:
        """Describe, for a message, the shards that are not among `present`.

        Return None if none is missing.
        """
        absent = (path for path in map(self.shard, range(self.total)) if path not in present)
        first = [posixpath.basename(path) for path in itertools.islice(absent, 3)]
        count = max(self.total - len(present), len(first))
        more = f" and {count - len(first):,} more" if count > len(first) else ""
        return f"{count:,} of {self.total:,} shards are missing: {listing(first)}{more}" if first else None

    def __str__(self) -> str:
        return f"{self.stem}@{self.total}{self.suffix}"


def is_hidden(relative_path: str, pattern: str = "") -> bool:
    """Tell whether a path has a hidden part: a name that starts with "." or "_", or a Beam temporary folder.

    A Hive folder such as `_a=1` is not hidden. Nor is a name that the glob `pattern` asks for by spelling out
    such a prefix. FOLDER is always hidden.
    """
    if not (
        relative_path.startswith((".", "_"))
        or any(map(relative_path.__contains__, ("/.", "/_", "beam-temp-")))
    ):
        return False
    names = relative_path.split("/")
    asked = [part for part in pattern.split("/") if part.startswith((".", "_", "beam-temp-"))]
    for depth, name in enumerate(names, 1):
        is_folder = depth < len(names)
        is_hive = is_folder and "=" in name
        hides = name.startswith(".") or (
            name.startswith(("_", "beam-temp-" if is_folder else "_")) and not is_hive
        )
        if name == FOLDER or (hides and not any(fnmatch.fnmatchcase(name, part) for part in asked)):
            return True
    return False


def is_ignored(relative_path: str, pattern: str = "") -> bool:
    """Tell whether a read of a folder or glob ignores this file because it is hidden or a companion.

    Companions, such as `.json` and `.idx` files, are recognized by their suffix.
    """
    return is_hidden(relative_path, pattern) or relative_path.lower().endswith(_COMPANIONS)


def is_named_as_spec(path: str) -> bool:
    """Tell whether this is a `.spec` file, which TF-Agents keeps beside its data.

    Such a file is valid TFRecord, but holds no rows.
    """
    return path.lower().endswith(".spec")


def has_non_tfrecord_name(path: str) -> bool:
    """Tell whether a name suggests a file that is not TFRecord, such as a README, a CSV file or an image."""
    return _DOCUMENTS.search(path) is not None


def is_named_as_data(path: str) -> bool:
    """Tell whether a name suggests a TFRecord file or a shard."""
    return re.search(r"record|\.tfr|-of-\d|^part-", posixpath.basename(path).lower()) is not None


def shard_sets(paths: Iterable[str]) -> dict[ShardSet, set[str]]:
    """Group the paths that are named as shards by their shard set."""
    sets = collections.defaultdict(set)
    for path in paths:
        if shards := ShardSet.containing(path):
            sets[shards].add(path)
    return sets


def distinct_sets(sets: Iterable[ShardSet]) -> list[ShardSet]:
    """Return the sets without duplicates. Sets of the same name in different Hive folders count as one."""
    by_name = {}
    for shards in sorted(sets):
        stem = _without_hive_folders(shards.stem)
        by_name[stem, shards.suffix, shards.total if stem == shards.stem else 0] = shards
    return list(by_name.values())


def numbered_sets(paths: Iterable[str]) -> list[str]:
    """Return a glob for each set of files that are numbered without a total, such as `train-00000`.

    Sets that differ only in their Hive folders count as one.
    """
    matches = (match for path in paths if (match := _NUMBERED.fullmatch(path)))
    globs = dict.fromkeys(f"{match[1]}-*{match[2] or ''}" for match in matches)
    return list({_without_hive_folders(glob): glob for glob in globs}.values())


def _without_hive_folders(path: str) -> str:
    """Remove the `key=value` folders from a path."""
    return re.sub(r"/[^/]*=[^/]*(?=/)", "", path)


def hive_parents(folder: str) -> list[str]:
    """Return the folders that could be the root of a dataset that contains `folder`, innermost first.

    They are the folder itself and its ancestors, up to the first one that is not a Hive folder.
    """
    folders = [folder]
    while "=" in posixpath.basename(folders[-1]):
        folders.append(posixpath.dirname(folders[-1]))
    return folders


def in_natural_order(paths: Collection[str]) -> list[str]:
    """Sort paths by the values of the numbers in them, so that part-2 comes before part-10.

    If all the paths differ only in their digits, as is usual, a plain sort gives that order faster.
    """
    forms = "\0".join(paths).translate(_ZEROS).split("\0")
    return sorted(paths, key=_natural_key if len(set(forms)) > 1 else None)


def _natural_key(path: str) -> str:
    """Return a sort key in which each number is prefixed with its length, so that numbers sort by value."""

    def with_length(match: re.Match[str]) -> str:
        digits = match[0].lstrip("0")
        return f"0{chr(48 + len(digits))}{digits}"

    return _DIGITS.sub(with_length, path)


def partition_folder(values: Iterable[tuple[str, str | None]]) -> str:
    """Return the Hive folder for these values, such as `a=1/b=2/`.

    Characters that have a meaning in a path or a glob are escaped.
    """

    def escape(text: str) -> str:
        text = urllib.parse.quote(text, safe="")
        return f"%{ord(text[0]):02X}{text[1:]}" if text.startswith(("_", ".")) else text

    path = ""
    for name, value in values:
        folder = f"{escape(name)}={NULL_PARTITION if value is None else escape(value)}"
        if len(folder) > LONGEST_NAME:
            raise SchemaError(
                f"{name!r} holds {value!r:.40}, which gives a folder name of {len(folder):,} characters; "
                f"{LONGEST_NAME} is the most. Partition on a shorter column.",
                column=name,
            )
        path += f"{folder}/"
    return path


def partition_values(relative_path: str) -> dict[str, str | None]:
    """Return the column values that the Hive folders in a file's path give. It inverts `partition_folder`."""
    if "=" not in relative_path:
        return {}
    pairs = (folder.partition("=") for folder in relative_path.split("/")[:-1])
    unquote = urllib.parse.unquote
    return {
        unquote(name): None if v == NULL_PARTITION else unquote(v) for name, sign, v in pairs if sign and name
    }


def index_name(name: str) -> str:
    """Return the path of a data file's index. Both paths are relative to the folder that holds FOLDER."""
    return f"{INDEXES}/{_flat_name(name)}.index"


def statistics_name(name: str) -> str:
    """Return the name of the file that holds a data file's statistics."""
    return f"{STATISTICS}/{_flat_name(name)}.statistics"


def companion_names(name: str) -> list[str]:
    """Return the paths of a data file's index and statistics, which come and go with it."""
    return [index_name(name), statistics_name(name)]


def with_companions(names: Iterable[str]) -> list[str]:
    """Return the names of these data files, each followed by those of its index and its statistics."""
    return [path for name in names for path in (name, *companion_names(name))]


def retired_name(name: str) -> str:
    """Return the relative path at which a replaced data file is kept for older versions.

    No glob for data files matches it.
    """
    return f"{RETIRED}/{_flat_name(name)}.old"


def _flat_name(name: str) -> str:
    """Return a unique file name for a relative path: a hash of it, and the end of its base name.

    The Hive folders are left out, because their names contain data values.
    """
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:16]
    return f"{digest}.{posixpath.basename(name)[-50:]}"


def writer_of(name: str) -> str | None:
    """Return the write id in the name of a part file, its index or a temporary file, or else None."""
    match = re.search(
        r"-\d{5,}-([0-9a-f]{12})[0-9a-f]{6}\.tfrecord|/\.([0-9a-f]{12})\.[0-9a-f]{16}\.tmp$", f"/{name}"
    )
    return match and (match[1] or match[2])


def glob_base(pattern: str) -> str:
    """Return the folder above a glob's first wildcard."""
    return re.split(r"[*?[]", pattern)[0].rpartition("/")[0]


def escape_glob(path: str) -> str:
    """Escape the wildcards in a path, in the one way that TensorFlow, fsspec and Python all understand."""
    return re.sub(r"[*?[]", r"[\g<0>]", path)


def pattern_for(relative_paths: list[str]) -> str:
    """Return a glob that matches these paths, but no hidden file or `_SUCCESS`.

    The paths must all have the same depth.
    """
    parts = []
    for names in zip(*(path.split("/") for path in relative_paths)):
        prefix = re.sub(r"(?<==).*|\d.*", "", os.path.commonprefix(names), flags=re.DOTALL)
        suffix = os.path.commonprefix([name[len(prefix) :][::-1] for name in names])[::-1]
        suffix = suffix[suffix.find(".") :] if "." in suffix and "=" not in prefix else ""
        parts.append(f"{escape_glob(prefix) or '[!._]'}*{escape_glob(suffix)}")
    return "/".join(parts)
