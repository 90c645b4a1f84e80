"""The public function that writes a TensorFlow Datasets (TFDS) folder."""

import contextlib
import dataclasses
import functools
import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any, Unpack

from arrow_tfr_errors import OptionError
from arrow_tfr_storage.filesystem import locate

from .._codec.planning import SchemaSpec
from .._io.frames import FrameOptions
from .._options.declared import Path, TfdsWriting
from .._options.resolve import write_options
from .._options.signatures import spelled_out
from .._scan.options import ReadOptions
from .._tfds.destination import TfdsDestination
from .._tfds.samples import common_schema_of, peek
from .._write.options import ERROR, IGNORE, OVERWRITE
from .._write.result import WriteResult

_VERSION = r"\d+\.\d+\.\d+"

_SHARD_BYTES = 256_000_000


@spelled_out
def write_tfds(
    splits: Any,
    path: Path,
    *,
    name: str | None = None,
    version: str | None = None,
    description: str | None = None,
    **options: Unpack[TfdsWriting],
) -> WriteResult:
    """Write a TFDS folder that `tfds.builder_from_directory` can load.

    Args:
        splits: A mapping from each split's name to data that `write_table` or `write_records` accepts. Data
            that is not in a mapping becomes the split "train".
        path: The folder, such as "cats/1.0.0".
        name: The dataset's name. The default is the last part of the path that is not a version.
        version: The dataset's version. The default is the end of the path if that is one, and else "1.0.0".
        description: A text about the dataset.

    Returns:
        A WriteResult with the files and the number of rows.

    Raises:
        SchemaError: A value cannot be stored, or breaks the schema. Nothing is written.
        DestinationExistsError: The destination holds data, and `mode` does not say what to do.

    Examples:
        >>> tfr.write_tfds({"train": pa.table({"id": [1, 2]})}, "cats/1.0.0").num_rows
        2
    """
    write = write_options(options)
    if not isinstance(path, str | os.PathLike) or write.mode not in (None, ERROR, OVERWRITE, IGNORE):
        raise OptionError(
            'a TFDS dataset is written whole, to a path, with mode="error", "overwrite" or "ignore".'
        )
    store, root = locate(path, write.storage_options)
    folders = root.split("/")
    path_version = folders.pop() if re.fullmatch(_VERSION, posixpath.basename(root)) else "1.0.0"
    info = {
        "name": folders[-1] if name is None else name,
        "version": path_version if version is None else version,
    }
    if description is not None:
        info["description"] = description
    splits = splits if isinstance(splits, Mapping) else {"train": splits}
    for option, value, pattern, form in (
        ("name", info["name"], r"[A-Za-z]\w*", "letters, digits and _, as in my_data"),
        ("version", info["version"], _VERSION, "three numbers, as in 1.0.0"),
        ("description", info.get("description", ""), r"(?s).*", "text"),
        *(
            ("a split's name", split, r"(?!all$)[\w-]+", "letters, digits, _ and -, and not all")
            for split in splits or [None]
        ),
    ):
        if not (isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII)):
            raise OptionError(f"{option}={value!r} is not valid in TFDS. Use {form}.")
    destination = TfdsDestination(store, root, write.mode, info)
    if destination.is_ignored:
        return destination.skipped_result()
    with contextlib.ExitStack() as files:
        peeked = {split: peek(data, files) for split, data in splits.items()}
        schema = common_schema_of(peeked.values(), write)
        spec = SchemaSpec(schema, float64=None if write.spec.float64 == "exact" else write.spec.float64)
        size = write.max_bytes_per_file or (None if write.max_rows_per_file else _SHARD_BYTES)
        settled = dataclasses.replace(
            write,
            spec=spec,
            mode=None,
            compression=None,
            max_bytes_per_file=size,
            embed_schema=False,
            single_writer=True,
        )
        writers = {split: functools.partial(data.write, options=settled) for split, data in peeked.items()}
        return destination.write(
            writers, schema, ReadOptions(write.spec, FrameOptions(2**62), threads=write.threads)
        )
