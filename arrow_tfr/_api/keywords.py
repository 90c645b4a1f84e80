"""The options that many calls share, each typed once. docs/api.md describes them."""

import datetime
import functools
import inspect
import os
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, Literal, TypeAlias, TypedDict, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.store import Registry

from .._dataset.snapshot import Resolved

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Path | Resolved | Sequence[Path | Resolved] | BinaryIO
Names: TypeAlias = Sequence[str] | str
Test: TypeAlias = tuple[str, str, Any]
Filters: TypeAlias = Sequence[Test] | Sequence[Sequence[Test]] | pc.Expression
Compression: TypeAlias = Literal["infer", "gzip", "zlib"] | None
RecordType: TypeAlias = Literal["Example", "SequenceExample", "raw"]
DtypeBackend: TypeAlias = Literal["numpy_nullable", "pyarrow"]


class Threads(TypedDict, total=False):
    threads: int | None


class Storage(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None


class Finding(Storage, total=False):
    version: int | str | datetime.date | None
    split: str | None


class Typing(TypedDict, total=False):
    schema: Schema | pa.Schema | str | None
    registry: Registry | Path | None
    record_type: RecordType | None
    dynamic: str | Mapping[str, pa.DataType | str | None] | None
    types: Mapping[str, pa.DataType | str] | None
    shapes: Mapping[str, Sequence[int] | int] | None
    encodings: Mapping[str, str] | None


class Framing(Finding, total=False):
    on_corrupt: Literal["error", "skip"]
    max_record_size: int | str
    compression: Compression


class Counting(Framing, Threads, total=False):
    filters: Filters | None


class Decoding(Typing, Threads, total=False):
    columns: Names | None
    filters: Filters | None
    max_columns: int
    on_mismatch: Literal["error", "null"]


class Inferring(Decoding, Framing, total=False):
    infer: Literal["sample", "all"] | None


class Reading(Inferring, total=False):
    limit: int | None
    include_path_column: bool | str


class Laying(Typing, total=False):
    sequence: Names | None
    float64: Literal["warn", "float32", "exact"] | None


class Encoding(Laying, Threads, total=False):
    pass


class Writing(Encoding, Storage, total=False):
    mode: Literal["error", "overwrite", "append", "overwrite_partitions", "ignore"] | None
    partition_on: Names | None
    max_rows_per_file: int | None
    max_bytes_per_file: int | str | None
    manifest: bool
    compression: Compression
    compression_level: int | None
    if_version: int | None
    keep_history: bool


class TfdsWriting(Storage, Threads, total=False):
    schema: Schema | pa.Schema | str | None
    registry: Registry | Path | None
    types: Mapping[str, pa.DataType | str] | None
    shapes: Mapping[str, Sequence[int] | int] | None
    encodings: Mapping[str, str] | None
    float64: Literal["warn", "float32", "exact"] | None
    mode: Literal["error", "overwrite", "ignore"] | None
    max_rows_per_file: int | None
    max_bytes_per_file: int | str | None


class Upkeep(Storage, Threads, total=False):
    dry_run: bool
    progress: Callable[[int], None] | None


# Any other option is None unless it is given.
DEFAULTS: dict[str, Any] = {
    "on_corrupt": "error",
    "on_mismatch": "error",
    "max_record_size": 1 << 30,
    "max_columns": 10_000,
    "compression": "infer",
    "include_path_column": False,
    "manifest": True,
    "dry_run": False,
    "keep_history": False,
}

C = TypeVar("C", bound=Callable[..., Any])


def spelled_out(call: C) -> C:
    """For `**options: Unpack[...]`: `help` lists each option, and any other keyword is a TypeError."""
    signature = inspect.signature(call)
    *own, rest = signature.parameters.values()
    shared = typing.get_args(rest.annotation)[0].__annotations__
    known = frozenset([*shared, *(parameter.name for parameter in own)])

    @functools.wraps(call)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if not keywords.keys() <= known:
            raise TypeError(
                f"{call.__name__}() got an unexpected keyword argument {min(keywords.keys() - known)!r}"
            )
        return call(*arguments, **keywords)

    spelled = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=DEFAULTS.get(name), annotation=type_)
        for name, type_ in shared.items()
    )
    checked.__signature__ = signature.replace(parameters=[*own, *spelled])  # type: ignore[attr-defined]
    return typing.cast(C, checked)
