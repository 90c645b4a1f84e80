"""Finds a TensorFlow Datasets folder and reads its schema, never importing a module that the folder names."""

import contextlib
import json
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import MissingFileError, SchemaError, TFRecordWarning, listing
from arrow_tfr_storage.filesystem import FileStore, join, relative

from .field import Field
from .tfds_features import current, fields_of

INFO, FEATURES = "dataset_info.json", "features.json"


def find_folder(store: FileStore, root: str) -> tuple[str, dict[str, Any]]:
    """Return the path and the parsed dataset_info.json of a TFDS folder.

    That is the folder at `root`, or else the only one below it.
    """
    with contextlib.suppress(NotADirectoryError):
        if (content := store.read_if_there(join(root, INFO))) is not None:
            with parsing(store, root, INFO):
                return root, {**json.loads(content)}
    under = (
        [f"/{relative(root, path)}" for path in store.files_under(root)] if store.can.lists_reliably else []
    )
    found = sorted(
        posixpath.dirname(path)[1:] for path in under if path.endswith(f"/{INFO}") and "/." not in path
    )
    if len(found) == 1:
        return find_folder(store, join(root, found[0]))
    hint = f" Name one of {listing(found)} under it." if found else ""
    raise MissingFileError(f"this is not a TFDS folder: it has no {INFO}.{hint}", path=store.url(root))


@contextlib.contextmanager
def parsing(store: FileStore, root: str, name: str) -> Iterator[None]:
    """Turn any failure to understand one of the folder's files into an error that names the file."""
    url = store.url(join(root, name))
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


def read_fields(store: FileStore, root: str, info: Mapping[str, Any]) -> tuple[list[Field], bool]:
    """Return the folder's fields, and whether they cover all its features. Warn if they do not."""

    def read_labels(name: str) -> list[str] | None:
        content = store.read_if_there(join(root, name))
        return None if content is None else list(filter(None, map(str.strip, content.decode().split("\n"))))

    content = store.read_if_there(join(root, FEATURES))
    fields: list[Field] = []
    problem = f"there is no {FEATURES}, so the columns are the raw keys"
    if content is not None or "features" in info:
        with parsing(store, root, FEATURES):
            fields, unknown = fields_of(
                current(json.loads(content) if content else info["features"]), read_labels
            )
        if not unknown:
            return fields, True
        problem = f"the class of {listing(unknown)} is unknown, so it reads as its raw keys"
    warnings.warn(f"{store.url(root)}: {problem}.", TFRecordWarning, stacklevel=3)
    return fields, False
