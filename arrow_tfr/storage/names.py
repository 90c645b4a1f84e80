"""What file names mean: shard sets, Hive folders, companions and order."""

import os
import re
import urllib.parse
from collections.abc import Collection, Iterable
from typing import NamedTuple

from arrow_tfr_registry.errors import SchemaError

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 255  # on common filesystems, to which a dataset may be copied from anywhere
_COMPANIONS = (
    *(".json", ".pbtxt", ".pb", ".idx", ".index", ".tfindex", ".crc", ".md5", ".sha256"),
    *(".md", ".yaml", ".yml", ".labels.txt", "_$folder$"),
)
_SPEC = re.compile(r"(.*)@(\d+)(\.[^/]*)?", re.DOTALL)
_SHARD = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(\.[^/]*)?", re.DOTALL)
_DIGITS = re.compile(r"[0-9]+")
_ZEROS = str.maketrans("123456789", "0" * 9)


class ShardSet(NamedTuple):
    """`stem@total.suffix`. The stem may be a whole path."""

    stem: str
    total: int
    suffix: str

    @classmethod
    def from_spec(cls, path: str) -> "ShardSet | None":
        match = _SPEC.fullmatch(path)
        return cls(match[1], int(match[2]), match[3] or "") if match else None

    @classmethod
    def containing(cls, path: str) -> "ShardSet | None":
        match = "-of-" in path and _SHARD.fullmatch(path)
        return cls(match[1], int(match[3]), match[4] or "") if match else None

    def shard(self, index: int) -> str:
        return f"{self.stem}-{index:05d}-of-{self.total:05d}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.stem}@{self.total}{self.suffix}"


def is_hidden(relative_path: str) -> bool:
    return relative_path.startswith((".", "_")) or "/." in relative_path or "/_" in relative_path


def is_passed_over(relative_path: str) -> bool:
    """Whether a folder or a glob ignores this file."""
    return is_hidden(relative_path) or relative_path.lower().endswith(_COMPANIONS)


def in_natural_order(paths: Collection[str]) -> list[str]:
    """part-2 before part-10. Names whose numbers are padded alike, as most are, sort as they stand."""
    forms = "\0".join(paths).translate(_ZEROS).split("\0")
    return sorted(paths, key=_natural_key if len(set(forms)) > 1 else None)


def _natural_key(path: str) -> str:
    """Each number gets its length put before it."""
    return _DIGITS.sub(lambda match: f"0{chr(48 + len(digits := match[0].lstrip('0')))}{digits}", path)


def partition_folder(values: Iterable[tuple[str, str | None]]) -> str:
    """`a=1/b=2/`, with all that could mean something in a path or a glob escaped."""

    def escape(text: str) -> str:
        text = urllib.parse.quote(text, safe="")
        return f"%{ord(text[0]):02X}{text[1:]}" if text.startswith(("_", ".")) else text

    path = ""
    for name, value in values:
        folder = f"{escape(name)}={NULL_PARTITION if value is None else escape(value)}"
        if len(folder) > _LONGEST_NAME:
            raise SchemaError(
                f"{name!r} holds {value!r:.40}, which gives a folder name of {len(folder):,} characters; "
                f"{_LONGEST_NAME} is the most. Partition on a shorter column.",
                column=name,
            )
        path += f"{folder}/"
    return path


def partition_values(relative_path: str) -> dict[str, str | None]:
    """The inverse of partition_folder, for the folders of a file's path."""
    if "=" not in relative_path:
        return {}
    pairs = (folder.partition("=") for folder in relative_path.split("/")[:-1])
    unquote = urllib.parse.unquote
    return {
        unquote(name): None if v == NULL_PARTITION else unquote(v) for name, sign, v in pairs if sign and name
    }


def glob_base(pattern: str) -> str:
    """The folder above its first wildcard."""
    return re.split(r"[*?[]", pattern)[0].rpartition("/")[0]


def escape_glob(path: str) -> str:
    """In the one way that TensorFlow, fsspec and Python's glob all understand."""
    return re.sub(r"[*?[]", r"[\g<0>]", path)


def pattern_for(relative_paths: list[str]) -> str:
    """A glob for files at one depth that matches nothing hidden and no `_SUCCESS`."""
    parts = []
    for names in zip(*(path.split("/") for path in relative_paths)):
        prefix = re.sub(r"(?<==).*|\d.*", "", os.path.commonprefix(names), flags=re.DOTALL)
        suffix = os.path.commonprefix([name[len(prefix) :][::-1] for name in names])[::-1]
        suffix = suffix[suffix.find(".") :] if "." in suffix and "=" not in prefix else ""
        parts.append(f"{escape_glob(prefix) or '[!._]'}*{escape_glob(suffix)}")
    return "/".join(parts)
