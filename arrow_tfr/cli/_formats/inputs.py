"""The files of a source that is not TFRecord."""

import codecs
import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import TextIO

from fsspec import AbstractFileSystem

from arrow_tfr_registry.errors import MissingFileError, OptionError, SchemaError
from arrow_tfr_registry.filesystem import locate

from ..._options import ReadOptions
from ...convert.planning import Wishes
from ...storage.files import DataFile
from ...storage.names import in_natural_order, is_passed_over, partition_values
from ...storage.sources import files_under, info_of


def expand(fs: AbstractFileSystem, path: str) -> list[str]:
    info = info_of(fs, path)
    if info and info["type"] != "directory":
        return [path]
    if info:
        found = [file for file in files_under(fs, path) if not is_passed_over(file[len(path) + 1 :])]
    else:
        matches = fs.glob(path, detail=True) if re.search(r"[*?[]", path) else {}
        found = [
            file
            for file, details in matches.items()
            if details["type"] != "directory" and not re.search(r"/[._][^/]*$", file)
        ]
    return in_natural_order(found)


@dataclasses.dataclass(frozen=True)
class Input:
    sources: list[str]
    options: ReadOptions
    wishes: Wishes  # for the types that text is to be read as
    encoding: str | None = None
    date_format: str | None = None

    @contextlib.contextmanager
    def open_text(self, file: DataFile) -> Iterator[TextIO]:
        assert file.fs is not None
        try:
            encoding = codecs.lookup(self.encoding or "utf-8").name
        except LookupError as error:
            raise OptionError(f"--encoding: {error}") from None
        with file.fs.open(
            file.path, "rt", compression="infer", encoding="utf-8-sig" if encoding == "utf-8" else encoding
        ) as text:
            try:
                yield text
            except UnicodeError as error:
                raise SchemaError(f"{error}. Name its encoding with --encoding.", path=file.url) from None

    def files(self) -> list[DataFile]:
        files = []
        for source in self.sources:
            fs, path = locate(source, self.options.storage_options)
            if not (found := expand(fs, path)):
                raise MissingFileError("no such file, or nothing matches.", path=source)
            base = (
                path
                if found == [path]
                else re.split(r"[*?[]", path)[0].rpartition("/")[0]
                if not fs.isdir(path)
                else path
            )
            files += [DataFile(fs, file, 0, partition=partition_values(file[len(base) :])) for file in found]
        return files
