"""The files of a source that is not TFRecord."""

import codecs
import dataclasses
import functools
import io
import os
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.utils import infer_compression

from arrow_tfr_registry.errors import MissingFileError, OptionError, SchemaError, listing
from arrow_tfr_registry.filesystem import is_local, locate

from ..._options import ReadOptions
from ..._read.filters import folder_types, folder_value
from ..._warnings import warn_all
from ...convert.planning import Wishes
from ...convert.tables import batch_of
from ...storage.files import DataFile
from ...storage.names import in_natural_order, is_hidden, is_passed_over, partition_values
from ...storage.sources import files_under, info_of, spooled

Batches = Iterable[tuple[DataFile, pa.RecordBatch]]


def expand(fs: AbstractFileSystem, path: str) -> tuple[list[DataFile], list[str]]:
    """The data files, and the `.json` files that were passed over beside them. Alone, those are the data."""
    info = info_of(fs, path)
    if info and info["type"] != "directory":
        return [DataFile(fs, path, 0)], []
    base = path if info else re.split(r"[*?[]", path)[0].rpartition("/")[0]
    if info:
        found = list(files_under(fs, path))
    else:
        matches = fs.glob(path, detail=True) if re.search(r"[*?[]", path) else {}
        found = [file for file, details in matches.items() if details["type"] != "directory"]
    names = [name for file in in_natural_order(found) if not is_hidden(name := file[len(base) + 1 :])]
    data = [name for name in names if not is_passed_over(name)]
    json = [name for name in names if name.lower().endswith(".json")]
    files = [DataFile(fs, f"{base}/{name}", 0, partition=partition_values(name)) for name in data or json]
    return files, json if data else []


def is_pipe(file: DataFile) -> bool:
    return is_local(file.fs) and not os.path.isfile(file.path)


@dataclasses.dataclass(frozen=True)
class Input:
    sources: list[str]
    format: str
    options: ReadOptions
    wishes: Wishes  # for the types that text is to be read as
    encoding: str | None = None
    date_format: str | None = None

    @functools.cached_property
    def files(self) -> list[DataFile]:
        files = []
        for source in self.sources:
            found, passed_over = expand(*locate(source, self.options.storage_options))
            if not found:
                raise MissingFileError("no such file, or nothing matches.", path=source)
            if passed_over and self.format == "jsonl":
                warn_all([f"{source}: passed over {listing(passed_over, 3)}. Name it too, if it is data."])
            files += [spooled(file.path) if is_pipe(file) else file for file in found]
        return files

    def lines(self, file: DataFile, longest: int = -1) -> Iterator[str]:
        """One that is longer than `longest` comes in pieces."""
        try:
            encoding = codecs.lookup(self.encoding or "utf-8").name
        except LookupError as error:
            raise OptionError(f"--encoding: {error}") from None
        with file.open() as raw:
            try:
                stream = compr[infer_compression(file.path)](raw, mode="rb")
                text = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
                try:
                    yield from iter(lambda: text.readline(longest), "")
                finally:
                    text.detach()  # A pipe's copy is read again.
            except UnicodeError as error:
                raise SchemaError(f"{error}. Name its encoding with --encoding.", path=file.url) from None
            except Exception as error:  # Each codec has its own.
                raise SchemaError(f"this cannot be read to its end: {error}", path=file.url) from None

    def reader(self, schema: pa.Schema, batches: Batches) -> pa.RecordBatchReader:
        """The batches of all the files under one schema, with the columns of their Hive folders."""
        for name, type_ in folder_types(self.files).items():
            if name not in schema.names:
                stated = self.wishes.declared(name)
                schema = schema.append(pa.field(name, stated.type if stated else type_))

        def column(field: pa.Field, batch: pa.RecordBatch, file: DataFile) -> pa.Array:
            own = batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch), field.type)
            if field.name not in file.partition or own.null_count < len(own):
                return own.cast(field.type)
            value = folder_value(field.name, file.partition[field.name], field.type)
            return value.take(np.zeros(len(batch), np.int32)).cast(field.type)

        whole = (
            batch_of([column(field, batch, file) for field in schema], schema, len(batch))
            for file, batch in batches
        )
        return pa.RecordBatchReader.from_batches(schema, whole)
