"""Replacing a column of paths with the content of the files that they name."""

import collections
import dataclasses
import functools
import os
import pathlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import MissingFileError, SchemaError, near_matches, redact
from arrow_tfr_registry.nesting import is_text, plain_type
from arrow_tfr_storage.filesystem import LOCAL, locate

from .._dataset.snapshot import DataFile

_ROWS = 64  # Few rows are read at a time, since each may be large.


@dataclasses.dataclass(frozen=True)
class Embedding:
    """The columns of paths. Relative paths begin in the folder of the file that holds them."""

    columns: Sequence[str]
    allows_outside: bool
    storage_options: Mapping[str, Any] | None

    def schema(self, schema: pa.Schema) -> pa.Schema:
        """Return the schema with the columns of paths changed to binary. Raise if one is not text."""
        for name in self.columns:
            if name not in schema.names or not is_text(plain_type(schema.field(name).type)):
                advice = "" if name in schema.names else near_matches(name, schema.names)
                raise SchemaError(
                    f"--embed-files needs a column of paths, and {name!r} is not one. {advice}", column=name
                )
            schema = schema.set(schema.get_field_index(name), pa.field(name, pa.binary()))
        return schema

    def batches(
        self, batches: Iterable[tuple[DataFile, pa.RecordBatch]]
    ) -> Iterator[tuple[DataFile, pa.RecordBatch]]:
        """Yield the batches with each path replaced by its file's content."""
        done: collections.Counter[str] = collections.Counter()
        for file, batch in batches:
            for start in range(0, len(batch), _ROWS):
                part = batch[start : start + _ROWS]
                for name in set(self.columns) & set(part.schema.names):
                    cells = list(enumerate(part[name].to_pylist(), done[file.path]))
                    contents = (file.store or LOCAL).map(functools.partial(self._content, file, name), cells)
                    part = part.set_column(
                        part.schema.get_field_index(name), name, pa.array(contents, pa.binary())
                    )
                done[file.path] += len(part)
                yield file, part

    def _content(self, file: DataFile, name: str, cell: tuple[int, str | None]) -> bytes | None:
        """Read the file that one cell names. Raise if it is missing, or outside the input's folder."""
        row, text = cell
        if text is None:
            return None
        own, folder = file.store or LOCAL, posixpath.dirname(file.path) if file.store else os.getcwd()
        is_url = "://" in text
        path = posixpath.normpath(posixpath.join(folder, text))
        if is_url:
            is_inside = text.startswith(f"{own.location(folder)}/") and ".." not in text and "::" not in text
        elif own.is_local:
            is_inside = pathlib.Path(path).resolve().is_relative_to(pathlib.Path(folder).resolve())
        else:
            is_inside = path.startswith(f"{folder}/")
        where: dict[str, Any] = {"path": file.url, "record": row, "column": name}
        if not (is_inside or self.allows_outside):
            raise SchemaError(
                f"{name!r} names {redact(text)!r:.200}, which lies outside this file's folder. Pass "
                f"--allow-outside to read it.",
                **where,
            )._in_table()
        store, path = locate(text, self.storage_options) if is_url else (own, path)
        if not (info := store.info(path)) or info.is_folder or store.is_pipe(path):
            raise MissingFileError(
                f"{name!r} names {redact(text)!r:.200}, and there is no such file.", **where
            )._in_table()
        return store.read(path) if info.size else b""
