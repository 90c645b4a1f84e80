"""The public calls' options, validated once and carried as frozen dataclasses."""

import dataclasses
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO, TypeAlias

import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, choose
from arrow_tfr_registry.nesting import VARIABLE
from arrow_tfr_registry.schema import RECORD_TYPES, Schema, layout_of
from arrow_tfr_registry.store import Registry
from arrow_tfr_registry.type_text import parse_type

from ._parallel import available_cores
from .convert.overrides import Overrides
from .convert.planning import Wishes
from .storage.compression import COMPRESSIONS
from .storage.dataset import MODES
from .storage.frames import ReadRules

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Path | Sequence[Path] | BinaryIO
SchemaLike: TypeAlias = Schema | pa.Schema | str | None
RegistryLike: TypeAlias = Registry | Path | None
Dynamic: TypeAlias = str | Mapping[str, pa.DataType | str | None] | None
Types: TypeAlias = Mapping[str, pa.DataType | str] | None
Shapes: TypeAlias = Mapping[str, Sequence[int] | int] | None
Names: TypeAlias = Sequence[str] | str | None
Filters: TypeAlias = Sequence[Any] | None
StorageOptions: TypeAlias = Mapping[str, Any] | None

INFER = "infer"
GIB = 1 << 30


def whole_number(option: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{option}={value!r} is not valid. Use a whole number from {least} up.")
    return int(value)


def byte_size(option: str, value: Any) -> int:
    """A number of bytes, or text such as "128MB" or "1 GiB"."""
    if not isinstance(value, str):
        return whole_number(option, value)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", value.lower())
    if not match:
        raise OptionError(f'{option}={value!r} is not valid. Use a number of bytes, or text such as "128MB".')
    unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return whole_number(option, int(float(match[1]) * unit))


def flag(option: str, value: Any) -> bool:
    if value not in (True, False):
        raise OptionError(f"{option}={value!r} is not valid. Use True or False.")
    return bool(value)


def _names(option: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable):
        raise OptionError(f"{option}={value!r} is not valid. Use a list of column names.")
    names = (value,) if isinstance(value, str) else tuple(map(str, value))
    if len(set(names)) < len(names):
        raise OptionError(f"{option}= names {next(name for name in names if names.count(name) > 1)!r} twice.")
    return names


def _mapping(option: str, value: Any, example: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise OptionError(f"{option}={value!r} is not valid. Use a dict such as {example}.")
    return {str(name): item for name, item in (value or {}).items()}


def _type(option: str, name: str, value: Any) -> pa.DataType:
    if not isinstance(value, pa.DataType | str):
        raise OptionError(
            f"{option}= gives {name!r} the type {value!r}. Use an Arrow type such as pa.int64()."
        )
    return parse_type(value) if isinstance(value, str) else value


def _shape(name: str, value: Any) -> tuple[int, ...]:
    sizes = tuple(value) if isinstance(value, Iterable) else (value,)
    sizes = tuple(VARIABLE if size is None else size for size in sizes)
    if not all(
        isinstance(size, numbers.Integral) and int(size) >= (0 if i else VARIABLE)
        for i, size in enumerate(sizes)
    ):
        raise OptionError(
            f"shapes= gives {name!r} {value!r}. Use whole numbers, of which the first may be -1."
        )
    return tuple(map(int, sizes))


def _compression(value: Any) -> str | None:
    chosen = choose("compression", "none" if value in (None, "") else value, (INFER, *COMPRESSIONS, "none"))
    return None if chosen == "none" else chosen


def _threads(value: Any) -> int:
    return available_cores() if value is None else whole_number("threads", value)


def wishes_of(
    *,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    sequence: Names = None,
    float64: str | None = None,
    storage_options: StorageOptions = None,
) -> Wishes:
    """A schema's name is resolved here, so no task ever needs the registry."""
    record_type = None if record_type is None else choose("record_type", record_type, RECORD_TYPES)
    reference = None
    if isinstance(schema, str):
        if not isinstance(registry, Registry):
            registry = Registry(registry, storage_options=storage_options if registry else None)
        entry = registry.get(schema)
        schema, reference = entry.schema, str(entry)
    elif isinstance(schema, pa.Schema) and (layout := layout_of(schema)) and layout.to_arrow().equals(schema):
        schema = layout
    elif not isinstance(schema, Schema | pa.Schema | None):
        raise OptionError(
            f'schema= takes a Schema, a pyarrow.Schema or "name:version", not {type(schema).__name__}.'
        )

    maps = _mapping(
        "dynamic", {dynamic: None} if isinstance(dynamic, str) else dynamic, '{"num": pa.float32()}'
    )
    overrides = Overrides(
        {name: _type("types", name, v) for name, v in _mapping("types", types, '{"x": pa.int32()}').items()},
        {name: _shape(name, v) for name, v in _mapping("shapes", shapes, '{"xyz": (-1, 3)}').items()},
    )
    return Wishes(
        schema,
        reference,
        record_type,
        overrides,
        None
        if dynamic is None
        else {n: None if v is None else _type("dynamic", n, v) for n, v in maps.items()},
        () if sequence is None else _names("sequence", sequence),
        "warn" if float64 is None else choose("float64", float64, ("warn", "float32", "exact")),
    )


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    wishes: Wishes
    rules: ReadRules
    columns: tuple[str, ...] | None
    filters: Filters
    limit: int | None
    infer: str | None
    path_column: str | None
    max_columns: int
    storage_options: StorageOptions
    threads: int

    @classmethod
    def of(
        cls,
        *,
        columns: Names = None,
        filters: Filters = None,
        limit: int | None = None,
        infer: str | None = None,
        include_path_column: bool | str = False,
        on_corrupt: str = "error",
        max_record_size: int | str = GIB,
        max_columns: int = 10_000,
        compression: str | None = INFER,
        storage_options: StorageOptions = None,
        threads: int | None = None,
        **wishes: Any,
    ) -> "ReadOptions":
        compression = _compression(compression)
        named = isinstance(include_path_column, str)
        return cls(
            wishes_of(storage_options=storage_options, **wishes),
            ReadRules(
                byte_size("max_record_size", max_record_size),
                choose("on_corrupt", on_corrupt, ("error", "skip")) == "skip",
                None if compression == INFER else compression,
            ),
            None if columns is None else _names("columns", columns),
            filters,
            None if limit is None else whole_number("limit", limit, 0),
            None if infer is None else choose("infer", infer, ("sample", "all")),
            str(include_path_column)
            if named
            else "path"
            if flag("include_path_column", include_path_column)
            else None,
            whole_number("max_columns", max_columns),
            storage_options,
            _threads(threads),
        )


@dataclasses.dataclass(frozen=True)
class WriteOptions:
    wishes: Wishes
    compression: str | None
    level: int | None
    mode: str | None
    partition_on: tuple[str, ...]
    max_rows: int | None
    max_bytes: int | None
    manifest: bool
    storage_options: StorageOptions
    threads: int

    @classmethod
    def of(
        cls,
        *,
        compression: str | None = INFER,
        compression_level: int | None = None,
        mode: str | None = None,
        partition_on: Names = None,
        max_rows_per_file: int | None = None,
        max_bytes_per_file: int | str | None = None,
        manifest: bool = True,
        storage_options: StorageOptions = None,
        threads: int | None = None,
        **wishes: Any,
    ) -> "WriteOptions":
        if compression_level is not None and compression_level not in range(10):
            raise OptionError(f"compression_level={compression_level!r} is not valid. Use 0 to 9.")
        return cls(
            wishes_of(storage_options=storage_options, **wishes),
            _compression(compression),
            compression_level,
            None if mode is None else choose("mode", mode, MODES),
            () if partition_on is None else _names("partition_on", partition_on),
            None if max_rows_per_file is None else whole_number("max_rows_per_file", max_rows_per_file),
            None if max_bytes_per_file is None else byte_size("max_bytes_per_file", max_bytes_per_file),
            flag("manifest", manifest),
            storage_options,
            _threads(threads),
        )


def keywords(arguments: Mapping[str, Any], *own: str) -> dict[str, Any]:
    """A public call's `locals()`, less the arguments that it handles itself."""
    return {name: value for name, value in arguments.items() if name not in own}
