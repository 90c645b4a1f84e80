"""The files of a source that is not TFRecord."""

import codecs
import dataclasses
import functools
import io
import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression

from arrow_tfr_errors import MissingFileError, OptionError, SchemaError, listing, redact
from arrow_tfr_storage.filesystem import FileStore, locate, relative

from .._codec.levels import plain
from .._codec.overrides import is_glob
from .._codec.planning import SchemaSpec
from .._codec.tables import batch_of
from .._dataset.folders import files_matching
from .._dataset.names import glob_base, in_natural_order, is_hidden, is_ignored, partition_values
from .._dataset.snapshot import DataFile
from .._dataset.sources import spooled
from .._scan.options import ReadOptions
from .._scan.partitions import folder_types, folder_values
from .._warnings import warn_all
from .embedding import Embedding

Batches = Iterable[tuple[DataFile, pa.RecordBatch]]


def expand(store: FileStore, path: str) -> tuple[list[DataFile], list[str]]:
    """Return the data files that a path, a folder or a glob names, and the `.json` files that were skipped.

    `.json` files count as data only if there are no other data files.
    """
    info = store.info(path)
    if info and not info.is_folder:
        return [DataFile(store, path, info)], []
    base = path if info else glob_base(path)
    pattern = "" if info else relative(base, path)
    found = store.files_under(path) if info else files_matching(store, path)
    names = {
        name: file for file in in_natural_order(found) if not is_hidden(name := relative(base, file), pattern)
    }
    data = [name for name in names if not is_ignored(name, pattern)]
    json = [name for name in names if name.lower().endswith(".json")]
    files = [
        DataFile(store, names[name], found[names[name]], partition_values(name)) for name in data or json
    ]
    return files, json if data else []


def packing_of(path: str) -> str | None:
    """Return the suffix of a compressed file or an archive, such as ".gz", or None for other files."""
    match = re.search(r"\.(gz|bz2|xz|zst|lz4|zip|zlib)$", path.lower())
    return match[0] if match else None


@dataclasses.dataclass(frozen=True)
class Input:
    """A source in a format other than TFRecord, with the options for reading it."""

    sources: list[str]
    format: str
    options: ReadOptions
    encoding: str | None = None
    date_format: str | None = None
    embed_files: Sequence[str] = ()
    allow_outside: bool = False

    @property
    def spec(self) -> SchemaSpec:
        """The schema options, which declare the types that text is to be parsed as."""
        return self.options.spec

    @functools.cached_property
    def wanted(self) -> set[str] | None:
        """The columns that must be read, or None where that is not known without reading them all."""
        columns, filter_ = self.options.columns, self.options.filters
        if columns is None or any(map(is_glob, columns)):
            return None
        tested = filter_.columns if filter_ else ()
        return {*columns, *tested, *(name.partition("/")[0] for name in tested)}

    def check_width(self, count: int, file: DataFile) -> None:
        """Raise if a file has more columns than `max_columns` allows."""
        if count > self.options.max_columns:
            raise SchemaError(
                f"it has more than {self.options.max_columns:,} columns. Raise --max-columns.", path=file.url
            )

    @functools.cached_property
    def files(self) -> list[DataFile]:
        """The data files of all the sources. A pipe is copied first, so that it can be read twice."""
        files = []
        for source in self.sources:
            found, ignored = expand(*locate(source, self.options.storage_options))
            if not found:
                raise MissingFileError("no such file, or nothing matches.", path=source)
            if ignored and self.format == "jsonl":
                warn_all([f"{redact(source)}: skipped {listing(ignored, 3)}. Name it too, if it is data."])
            others = [file.url for file in found if not re.search(r"\.[ct]sv(\.\w+)?$", file.path.lower())]
            if self.format == "csv" and 0 < len(others) < len(found):  # Any text would read as CSV.
                raise OptionError(f"{listing(others, 3)} is not named as CSV. Choose the files with a glob.")
            files += [
                spooled(file.path) if file.store and file.store.is_pipe(file.path) else file for file in found
            ]
        return files

    def texts(self, file: DataFile, size: int | None = None) -> Iterator[str]:
        """Yield a file's text, decompressed and decoded, by lines or in pieces of `size` characters."""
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
                    yield from text if size is None else iter(lambda: text.read(size), "")
            except UnicodeError as error:
                raise SchemaError(f"{error}. Name its encoding with --encoding.", path=file.url) from None
            except Exception as error:  # Each decompressor has its own error types.
                raise SchemaError(f"this cannot be read to its end: {error}", path=file.url) from None

    def reader(self, schema: pa.Schema, batches: Batches) -> pa.RecordBatchReader:
        """Return a reader of the files' batches, cast to `schema`, with the partition and path columns added.

        Where a file's own partition column is null or absent, it gets the value of the file's Hive folder.
        """
        if self.embed_files:
            if self.options.filters and (both := set(self.embed_files) & set(self.options.filters.columns)):
                raise OptionError(
                    f"--filter cannot test {listing(both)}, whose paths --embed-files replaces."
                )
            embedding = Embedding(self.embed_files, self.allow_outside, self.options.storage_options)
            schema, batches = embedding.schema(schema), embedding.batches(batches)
        for name, type_ in folder_types(self.files).items():
            stated = self.spec.declared(name)
            field = pa.field(name, stated.type if stated else type_)
            if name not in schema.names:
                schema = schema.append(field)
            elif schema.field(name).type == pa.null():
                schema = schema.set(schema.get_field_index(name), field)

        if (path_column := self.options.path_column) in schema.names:
            raise OptionError(
                f"the data has a column {path_column!r}, which --include-path-column would add."
            )
        schema = schema.append(pa.field(path_column, pa.string())) if path_column else schema

        def column(field: pa.Field, batch: pa.RecordBatch, file: DataFile) -> pa.Array:
            if field.name == path_column:
                return pa.repeat(file.url, len(batch))
            own = batch[field.name] if batch.schema.get_field_index(field.name) >= 0 else pa.nulls(len(batch))
            own = pa.nulls(len(batch), field.type) if own.type == pa.null() else own.cast(field.type)
            if field.name not in file.partition or not own.null_count:
                return own
            value = folder_values(field.name, [file.partition[field.name]], field.type)
            return plain(own).fill_null(value[0]).cast(field.type)

        whole = (
            batch_of([column(field, batch, file) for field in schema], schema, len(batch))
            for file, batch in batches
        )
        return pa.RecordBatchReader.from_batches(schema, whole)
