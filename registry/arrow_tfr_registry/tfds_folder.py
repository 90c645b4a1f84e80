"""What a TensorFlow Datasets folder says of itself. No module that it names is ever imported."""

import contextlib
import dataclasses
import json
import posixpath
import re
import warnings
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from .errors import MissingFileError, SchemaError, TFRecordWarning, listing
from .field import Field
from .filesystem import FileStore, join, relative
from .tfds_features import current, fields_of

INFO, FEATURES = "dataset_info.json", "features.json"
TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclasses.dataclass(frozen=True)
class TfdsSplit:
    names: list[str]  # of its shards, from the folder
    lengths: list[int]
    payload_bytes: int | None


def shard_name(template: str, dataset: str, split: str, index: int, count: int) -> str:
    digits = max(5, len(str(count)))
    numbers = {"SHARD_INDEX": f"{index:0{digits}d}", "NUM_SHARDS": f"{count:0{digits}d}"}
    values = {"DATASET": dataset, "SPLIT": split, "FILEFORMAT": "tfrecord", **numbers}
    values["SHARD_X_OF_Y"] = "-of-".join(numbers.values())
    name = re.sub(r"\{(\w*)\}", lambda match: values[match[1]], template)
    if "\0" in name or "://" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise ValueError(f"the file name {name!r} leaves the folder")
    return name


@dataclasses.dataclass(frozen=True)
class TfdsFolder:
    store: FileStore
    root: str
    info: dict[str, Any]

    @classmethod
    def at(cls, store: FileStore, root: str) -> "TfdsFolder":
        """A folder above it will do, if that has one version of one config."""
        content = None
        with contextlib.suppress(NotADirectoryError):
            content = store.read_if_there(join(root, INFO))
        if content is None:
            under = store.files_under(root) if store.can.lists_reliably else ()
            found = sorted(posixpath.dirname(path) for path in under if posixpath.basename(path) == INFO)
            if len(found) == 1:
                return cls.at(store, found[0])
            hint = (
                f" Name one of {listing([relative(root, path) for path in found])} under it." if found else ""
            )
            raise MissingFileError(
                f"this is not a TFDS folder: it has no {INFO}.{hint}", path=store.url(root)
            )
        with cls(store, root, {})._parsing(INFO):
            return cls(store, root, {**json.loads(content)})

    @contextlib.contextmanager
    def _parsing(self, name: str) -> Iterator[None]:
        url = self.store.url(join(self.root, name))
        try:
            yield
        except SchemaError as error:
            error.path = error.path or url
            raise
        except (
            ValueError,
            TypeError,
            KeyError,
            AttributeError,
            OverflowError,
            RecursionError,
            pa.ArrowException,
        ) as error:
            reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise SchemaError(f"this cannot be read as TFDS's {name}: {reason}.", path=url) from None

    def splits(self) -> dict[str, TfdsSplit]:
        info, splits = self.info, {}
        with self._parsing(INFO):
            if "tfrecord" not in (
                format_ := info.get("fileFormat") or "tfrecord",
                *info.get("alternativeFileFormats", ()),
            ):
                raise SchemaError(
                    f"this dataset's files are {format_}, not TFRecord. Prepare it with "
                    "file_format='tfrecord'."
                )
            for split in info.get("splits", ()):
                lengths, template = (
                    list(map(int, split["shardLengths"])),
                    split.get("filepathTemplate") or TEMPLATE,
                )
                names = [
                    shard_name(template, info["name"], split["name"], i, len(lengths))
                    for i in range(len(lengths))
                ]
                if len(set(names)) < len(names) or min(lengths, default=0) < 0:
                    raise ValueError(
                        f"the shards of {split['name']!r} share a name, or have a negative length"
                    )
                splits[split["name"]] = TfdsSplit(names, lengths, int(split.get("numBytes") or 0) or None)
        return splits

    def fields(self) -> tuple[list[Field], bool]:
        """And whether the records have keys that they leave out, which warns."""
        content = self.store.read_if_there(join(self.root, FEATURES))
        fields: list[Field]
        if content is None and "features" not in self.info:
            fields, problem = [], f"there is no {FEATURES}, so the columns are the raw keys"
        else:
            with self._parsing(FEATURES):
                fields, unknown = fields_of(
                    current(json.loads(content) if content else self.info["features"]), self._labels
                )
            problem = f"the class of {listing(unknown)} is unknown, so it reads as its raw keys" * bool(
                unknown
            )
        if problem:
            warnings.warn(f"{self.store.url(self.root)}: {problem}.", TFRecordWarning, stacklevel=3)
        return fields, bool(problem)

    def _labels(self, name: str) -> list[str] | None:
        content = self.store.read_if_there(join(self.root, name))
        return None if content is None else list(filter(None, map(str.strip, content.decode().split("\n"))))
