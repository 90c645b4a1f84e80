"""The public calls' options, validated once and carried as frozen dataclasses."""

import datetime
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_registry.errors import OptionError, choose, flag
from arrow_tfr_registry.field import encoding_named
from arrow_tfr_registry.layout import RECORD_TYPES
from arrow_tfr_registry.nesting import VARIABLE
from arrow_tfr_registry.parallel import available_cores
from arrow_tfr_registry.schema import Schema, layout_of
from arrow_tfr_registry.store import Registry
from arrow_tfr_registry.type_text import parse_type

from .._codec.overrides import Overrides
from .._codec.planning import SchemaSpec
from .._dataset.versions import Version
from .._io.compression import COMPRESSIONS
from .._io.frames import ReadRules
from .._scan.filters import Filter
from .._scan.options import ReadOptions
from .._write.options import INFER, MODES, WriteOptions
from .keywords import DEFAULTS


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


def version_of(option: str, value: Any) -> Version:
    """A number, or a time, which is in UTC unless it has a zone."""
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if not isinstance(value, str | datetime.date | np.datetime64):
        return whole_number(option, value)
    try:  # Only ISO text, since 01/02/2026 has two readings.
        time = pd.Timestamp(
            datetime.datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        )
        if time is not pd.NaT:
            return (time if time.tzinfo else time.tz_localize("UTC")).to_pydatetime(warn=False)
    except ValueError:
        pass
    raise OptionError(f'{option}={value!r} is not valid. Use a number, or a time such as "2026-01-31 18:00".')


def duration(option: str, value: Any) -> datetime.timedelta:
    if isinstance(value, datetime.timedelta) and value >= datetime.timedelta():
        return value
    units = {"seconds": "s|secs?", "minutes": "m|mins?", "hours": "h|hrs?", "days": "d", "weeks": "w"}
    for unit, short in units.items():
        if match := re.fullmatch(
            rf"\s*(\d{{1,7}}(?:\.\d+)?)\s*({short}|{unit}?)\s*|(0)", str(value), re.IGNORECASE
        ):
            if match[2] == "M":  # It may mean months.
                break
            return datetime.timedelta(**{unit: float(match[1] or 0)})
    raise OptionError(
        f'{option}={value!r} is not valid. Use a timedelta, or text such as "7d", "12h" or "0s".'
    )


def scheduler_of(value: Any) -> Any:
    if value is not None:
        from dask.base import get_scheduler

        try:
            get_scheduler(scheduler=value)
        except (ValueError, RuntimeError):
            advice = 'Use "threads", "processes", or a Dask client'
            raise OptionError(f"scheduler={value!r} is not valid. {advice}.") from None
    return value


def _names(option: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable):
        raise OptionError(f"{option}={value!r} is not valid. Use a list of column names.")
    names = (value,) if isinstance(value, str) else tuple(map(str, value))
    if len(set(names)) < len(names):
        raise OptionError(f"{option}= names {next(name for name in names if names.count(name) > 1)!r} twice.")
    return names


def mapping(option: str, value: Any, example: str) -> Mapping[str, Any]:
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


def _split(option: str, value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise OptionError(f'{option}={value!r} is not valid. Use text such as "train" or "train[:10%]".')
    return value


def _compression(value: Any) -> str | None:
    chosen = choose("compression", "none" if value in (None, "") else value, (INFER, *COMPRESSIONS, "none"))
    return None if chosen == "none" else chosen


def _threads(value: Any) -> int:
    return available_cores() if value is None else whole_number("threads", value)


def backend_of(dtype_backend: Any) -> str | None:
    if dtype_backend is None or dtype_backend is pd.api.extensions.no_default:
        return None
    return choose("dtype_backend", dtype_backend, ("numpy_nullable", "pyarrow"))


class _Given(dict[str, Any]):
    """The keywords of a call."""

    def __missing__(self, name: str) -> Any:
        return DEFAULTS.get(name)

    def optional(self, name: str, check: Any, *arguments: Any) -> Any:
        return None if (value := self[name]) is None else check(name, value, *arguments)


def spec_of(keywords: Mapping[str, Any]) -> SchemaSpec:
    """A schema's name is resolved here, so no task ever needs the registry."""
    given = _Given(keywords)
    schema, registry, dynamic = given["schema"], given["registry"], given["dynamic"]
    record_type, reference = given.optional("record_type", choose, RECORD_TYPES), None
    if not isinstance(registry, Registry | str | os.PathLike | None):
        raise OptionError(f"registry={registry!r} is not valid. Use a Registry, or its folder or URL.")
    if isinstance(schema, str):
        if not isinstance(registry, Registry):
            registry = Registry(registry, storage_options=given["storage_options"] if registry else None)
        entry = registry.get(schema)
        schema, reference = entry.schema, str(entry)
    elif isinstance(schema, pa.Schema) and (layout := layout_of(schema)) and layout.to_arrow().equals(schema):
        schema = layout
    elif not isinstance(schema, Schema | pa.Schema | None):
        raise OptionError(
            f'schema= takes a Schema, a pyarrow.Schema or "name:version", not {type(schema).__name__}.'
        )

    maps = mapping(
        "dynamic", {dynamic: None} if isinstance(dynamic, str) else dynamic, '{"num": pa.float32()}'
    )
    types = mapping("types", given["types"], '{"x": pa.int32()}')
    shapes = mapping("shapes", given["shapes"], '{"xyz": (-1, 3)}')
    return SchemaSpec(
        schema,
        reference,
        record_type,
        Overrides(
            {n: _type("types", n, v) for n, v in types.items()},
            {n: _shape(n, v) for n, v in shapes.items()},
            {
                n: encoding_named(v)
                for n, v in mapping("encodings", given["encodings"], '{"boxes": "ragged"}').items()
            },
        ),
        None
        if dynamic is None
        else {n: None if v is None else _type("dynamic", n, v) for n, v in maps.items()},
        given.optional("sequence", _names) or (),
        given.optional("float64", choose, ("warn", "float32", "exact")) or "warn",
    )


def read_options(keywords: Mapping[str, Any]) -> ReadOptions:
    given = _Given(keywords)
    compression, path_column = _compression(given["compression"]), given["include_path_column"]
    if not isinstance(path_column, str):
        path_column = "path" if flag("include_path_column", path_column) else None
    return ReadOptions(
        spec_of(given),
        ReadRules(
            byte_size("max_record_size", given["max_record_size"]),
            choose("on_corrupt", given["on_corrupt"], ("error", "skip")) == "skip",
            None if compression == INFER else compression,
        ),
        given.optional("columns", _names),
        Filter.of(given["filters"]),
        given.optional("limit", whole_number, 0),
        given.optional("infer", choose, ("sample", "all")),
        path_column,
        whole_number("max_columns", given["max_columns"]),
        mapping("storage_options", given["storage_options"], '{"anon": True}'),
        _threads(given["threads"]),
        given.optional("version", version_of),
        given.optional("split", _split),
        choose("on_mismatch", given["on_mismatch"], ("error", "null")) == "null",
    )


def write_options(keywords: Mapping[str, Any]) -> WriteOptions:
    given = _Given(keywords)
    level = given["compression_level"]
    if level is not None and level not in range(10):
        raise OptionError(f"compression_level={level!r} is not valid. Use 0 to 9.")
    return WriteOptions(
        spec_of(given),
        _compression(given["compression"]),
        level,
        given.optional("mode", choose, MODES),
        given.optional("partition_on", _names),
        given.optional("max_rows_per_file", whole_number),
        given.optional("max_bytes_per_file", byte_size),
        flag("manifest", given["manifest"]),
        mapping("storage_options", given["storage_options"], '{"anon": True}'),
        _threads(given["threads"]),
        given.optional("if_version", whole_number, 0),
        flag("keep_history", given["keep_history"]),
    )


def index_option(index: Any) -> bool | None:
    return None if index is None else flag("index", index)
