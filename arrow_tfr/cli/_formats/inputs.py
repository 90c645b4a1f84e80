"""The files of a source that is not TFRecord."""

import codecs
import dataclasses
import functools
import io
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.utils import infer_compression

from arrow_tfr_registry.errors import MissingFileError, OptionError, SchemaError, listing
from arrow_tfr_registry.filesystem import is_pipe, locate
from arrow_tfr_registry.nesting import plain_type

from ..._options import ReadOptions
from ..._read.filters import folder_types, folder_value
from ..._warnings import warn_all
from ...convert.levels import plain
from ...convert.planning import Wishes
from ...convert.tables import batch_of
from ...storage.files import DataFile
from ...storage.names import glob_base, in_natural_order, is_hidden, is_passed_over, partition_values
from ...storage.sources import files_matching, files_under, info_of, spooled

Batches = Iterable[tuple[DataFile, pa.RecordBatch]]


def expand(fs: AbstractFileSystem, path: str) -> tuple[list[DataFile], list[str]]:
    """The data files, and the `.json` files that were passed over beside them. Alone, those are the data."""
    info = info_of(fs, path)
    if info and info["type"] != "directory":
        return [DataFile(fs, path, 0)], []
    base = path if info else glob_base(path)
    found = files_under(fs, path) if info else files_matching(fs, path)
    names = [name for file in in_natural_order(found) if not is_hidden(name := file[len(base) + 1 :])]
    data = [name for name in names if not is_passed_over(name)]
    json = [name for name in names if name.lower().endswith(".json")]
    files = [DataFile(fs, f"{base}/{name}", 0, partition=partition_values(name)) for name in data or json]
    return files, json if data else []


def packing_of(path: str) -> str | None:
    """The suffix of a compressed file or an archive."""
    match = re.search(r"\.(gz|bz2|xz|zst|lz4|zip|zlib)$", path.lower())
    return match[0] if match else None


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
            others = [file.url for file in found if not re.search(r"\.[ct]sv(\.\w+)?$", file.path.lower())]
            if self.format == "csv" and 0 < len(others) < len(found):  # Any text would read as CSV.
                raise OptionError(f"{listing(others, 3)} is not named as CSV. Choose the files with a glob.")
            files += [spooled(file.path) if is_pipe(file.fs, file.path) else file for file in found]
        return files

    def lines(self, file: DataFile, longest: int = -1) -> Iterator[str]:
        """One that is longer than `longest` comes in pieces."""
        try:
            encoding = codecs.lookup(self.encoding or "utf-8").name
        except LookupError as error:
            raise OptionError(f"--encoding: {error}") from None
        if (packed := packing_of(file.path)) not in (None, ".gz", ".bz2", ".xz"):
            raise OptionError(f"{packed} files are not unpacked here. Unpack it first.", path=file.url)
        with file.open() as raw:
            try:
                stream = compr[infer_compression(file.path)](raw, mode="rb")
                with io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding) as text:
                    yield from iter(lambda: text.readline(longest), "")
            except UnicodeError as error:
                raise SchemaError(f"{error}. Name its encoding with --encoding.", path=file.url) from None
            except Exception as error:  # Each codec has its own.
                raise SchemaError(f"this cannot be read to its end: {error}", path=file.url) from None

    def reader(self, schema: pa.Schema, batches: Batches) -> pa.RecordBatchReader:
        """All the files' batches under one schema. A Hive folder's value fills the rows that have none."""
        for name, type_ in folder_types(self.files).items():
            stated = self.wishes.declared(name)
            field = pa.field(name, stated.type if stated else type_)
            if name not in schema.names:
                schema = schema.append(field)
            elif schema.field(name).type == pa.null():
                schema = schema.set(schema.get_field_index(name), field)

        def column(field: pa.Field, batch: pa.RecordBatch, file: DataFile) -> pa.Array:
            own = batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch))
            own = pa.nulls(len(batch), field.type) if own.type == pa.null() else own.cast(field.type)
            if field.name not in file.partition or not own.null_count:
                return own
            value = folder_value(field.name, file.partition[field.name], field.type).cast(
                plain_type(field.type)
            )
            return plain(own).fill_null(value[0]).cast(field.type)

        whole = (
            batch_of([column(field, batch, file) for field in schema], schema, len(batch))
            for file, batch in batches
        )
        return pa.RecordBatchReader.from_batches(schema, whole)
