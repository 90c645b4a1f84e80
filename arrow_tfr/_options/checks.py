"""Validation of the option values that users give.

Most checks take an option's name and value. They return the value in its normal form, or raise OptionError.
"""

import contextlib
import datetime
import functools
import hashlib
import json
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import humanfriendly
import numpy as np
import pandas as pd
import pyarrow as pa

from arrow_tfr_errors import OptionError, choose, flag
from arrow_tfr_registry.field import encoding_named
from arrow_tfr_registry.nesting import VARIABLE
from arrow_tfr_registry.schema import Schema, layout_of
from arrow_tfr_registry.store import Registry
from arrow_tfr_registry.type_text import parse_type

from .._dataset.versions import Version
from .._io.compression import CODECS
from .._write.options import INFER

_TAG = re.compile(r"(?![\d._eETZW-]+$)\w[\w.-]{0,199}|[eETZW][\w.-]{0,199}", re.ASCII)
_MAX_METADATA = 16_384


def invalid(option: str, value: Any, advice: str) -> OptionError:
    """Return the error for a bad option value. `advice` completes the sentence "Use ..."."""
    return OptionError(f"{option}={value!r:.200} is not valid. Use {advice}.")


def whole_number(option: str, value: Any, least: int = 1) -> int:
    """Accept an integer that is at least `least`. Booleans are refused."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise invalid(option, value, f"a whole number from {least} up")
    return int(value)


def from_zero(option: str, value: Any) -> int:
    """Accept an integer that is 0 or more."""
    return whole_number(option, value, 0)


def one_of(*valid: str) -> Callable[[str, Any], str]:
    """Return a check that accepts any of the given strings, in any letter case."""
    return functools.partial(choose, valid=valid)


def function(option: str, value: Any) -> Callable[..., Any]:
    """Accept any callable."""
    if not callable(value):
        raise invalid(option, value, "a function")
    return value


def byte_size(option: str, value: Any) -> int:
    """Accept a number of bytes, or text such as "128MB" or "1 GiB"."""
    if isinstance(value, str):
        from dask.utils import parse_bytes

        try:
            value = parse_bytes(value) if value.strip()[:1].isdigit() else int(value)
        except (ValueError, OverflowError):
            raise invalid(option, value, 'a number of bytes, or text such as "128MB"') from None
    return whole_number(option, value)


def version_of(option: str, value: Any, least: int = 1) -> Version:
    """Accept a dataset version, as a number, a time or a tag. A time with no zone is taken to be in UTC."""
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if not isinstance(value, str | datetime.date | np.datetime64):
        return whole_number(option, value, least)
    with contextlib.suppress(ValueError):  # Text must be in ISO format, since 01/02/2026 is ambiguous.
        time = pd.Timestamp(
            datetime.datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        )
        if time is not pd.NaT:
            return (time if time.tzinfo else time.tz_localize("UTC")).to_pydatetime(warn=False)
    if isinstance(value, str) and _TAG.fullmatch(value):
        return value
    raise invalid(option, value, 'a number, a tag, or a time such as "2026-01-31 18:00"')


def tag_name(option: str, value: Any) -> str:
    """Accept a name for a version, which cannot be taken for a number or a time."""
    if not (isinstance(value, str) and _TAG.fullmatch(value) and version_of(option, value) == value):
        raise invalid(
            option,
            value,
            "up to 200 letters, digits, '_', '-' and '.' that look like neither a number nor a time",
        )
    return value


def metadata(option: str, value: Any) -> dict[str, Any]:
    """Accept a small dict of JSON values."""
    try:
        text = json.dumps(dict(value), allow_nan=False) if isinstance(value, Mapping) else None
    except (TypeError, ValueError, RecursionError) as error:
        raise OptionError(f"{option}= is not JSON: {error}.") from None
    if text is None or len(text) > _MAX_METADATA:
        raise invalid(option, value, f"a dict that takes at most {_MAX_METADATA:,} characters as JSON")
    return json.loads(text)


def key_digest(option: str, value: Any) -> str:
    """Accept an idempotency key, and return the digest that is stored in its place."""
    if not (isinstance(value, str) and value):
        raise invalid(option, value, 'text such as "load-2026-01-03"')
    return hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()[:24]


def duration(option: str, value: Any) -> datetime.timedelta:
    """Accept a timedelta, or text such as "7d".

    A number other than 0 needs a unit. The unit "M" is refused, since it could mean minutes or months.
    """
    span, text = value, str(value).strip()
    if not isinstance(value, datetime.timedelta) and (text == "0" or re.fullmatch(r"\d.*[a-zA-LN-Z]", text)):
        with contextlib.suppress(humanfriendly.InvalidTimespan, OverflowError):
            span = datetime.timedelta(
                seconds=humanfriendly.parse_timespan(re.sub(r"hrs?$", "h", text.lower()))
            )
    if not (isinstance(span, datetime.timedelta) and span >= datetime.timedelta()):
        raise invalid(option, value, 'a timedelta, or text such as "7d", "12h" or "0s"')
    return span


def scheduler_of(value: Any) -> Any:
    """Accept None, or anything that Dask takes as a scheduler."""
    if value is not None:
        from dask.base import get_scheduler

        try:
            get_scheduler(scheduler=value)
        except (ValueError, RuntimeError):
            advice = 'Use "threads", "processes", or a Dask client'
            raise OptionError(f"scheduler={value!r} is not valid. {advice}.") from None
    return value


def column_names(option: str, value: Any) -> tuple[str, ...]:
    """Accept one column name, or several distinct ones, and return them as a tuple."""
    if not isinstance(value, Iterable):
        raise OptionError(f"{option}={value!r} is not valid. Use a list of column names.")
    names = (value,) if isinstance(value, str) else tuple(map(str, value))
    if len(set(names)) < len(names):
        raise OptionError(f"{option}= names {next(name for name in names if names.count(name) > 1)!r} twice.")
    return names


def mapping(option: str, value: Any, example: str = '{"anon": True}') -> Mapping[str, Any]:
    """Accept a mapping or None, and return a dict with string keys. `example` is shown in the error."""
    if not isinstance(value, Mapping | None):
        raise OptionError(f"{option}={value!r} is not valid. Use a dict such as {example}.")
    return {str(name): item for name, item in (value or {}).items()}


def _arrow_type(option: str, name: str, value: Any) -> pa.DataType:
    """Accept an Arrow type, or its text, as the type of the column `name`."""
    if not isinstance(value, pa.DataType | str):
        raise OptionError(
            f"{option}= gives {name!r} the type {value!r}. Use an Arrow type such as pa.int64()."
        )
    return parse_type(value) if isinstance(value, str) else value


def _shape(name: str, value: Any) -> tuple[int, ...]:
    """Accept a size or a sequence of sizes as a column's shape. The first may be -1 or None for variable."""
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


def backend_of(dtype_backend: Any) -> str | None:
    """Accept a pandas `dtype_backend`. Return None for the default."""
    if dtype_backend is None or dtype_backend is pd.api.extensions.no_default:
        return None
    return choose("dtype_backend", dtype_backend, ("numpy_nullable", "pyarrow"))


def index_option(index: Any) -> bool | None:
    """Accept True, False or None for the `index` option."""
    return None if index is None else flag("index", index)


def split_expression(option: str, value: Any) -> str:
    """Accept non-blank text as a TFDS split. It is parsed later."""
    if not (isinstance(value, str) and value.strip()):
        raise invalid(option, value, 'text such as "train" or "train[:10%]"')
    return value


def compression(option: str, value: Any) -> str | None:
    """Accept a codec's name or "infer". Return None for no compression."""
    chosen = choose(option, "none" if value in (None, "") else value, (INFER, *CODECS, "none"))
    return None if chosen == "none" else chosen


def precision(option: str, value: Any) -> str | None:
    """Accept a way to store doubles. "warn" means the default, which has no loss to warn of."""
    chosen = choose(option, value, ("float32", "exact", "warn"))
    return None if chosen == "warn" else chosen


def compression_level(option: str, value: Any) -> int:
    """Check a zlib compression level."""
    if value not in range(10):
        raise invalid(option, value, "0 to 9")
    return int(value)


def path_column(option: str, value: Any) -> str | None:
    """Accept `include_path_column`, and return the name of the column to add, or None."""
    if isinstance(value, str):
        return value
    return "path" if flag(option, value) else None


def schema(option: str, value: Any) -> Schema | pa.Schema | str:
    """Accept a schema or its registered name. The Arrow form of one of our schemas becomes that schema."""
    if isinstance(value, pa.Schema) and (layout := layout_of(value)) and layout.to_arrow().equals(value):
        return layout
    if not isinstance(value, Schema | pa.Schema | str):
        raise OptionError(
            f'schema= takes a Schema, a pyarrow.Schema or "name:version", not {type(value).__name__}.'
        )
    return value


def folder(option: str, value: Any) -> str:
    """Check a path or a URL, and return it as text."""
    if not (isinstance(value, str | os.PathLike) and os.fspath(value)):
        raise invalid(option, value, "a path or a URL")
    return os.fspath(value)


def message(option: str, value: Any) -> Any:
    """Accept a protobuf message's class, descriptor or name. Return its descriptor or its name."""
    value = getattr(value, "DESCRIPTOR", value)
    if not (isinstance(value, str) or hasattr(value, "fields_by_name")):
        raise invalid(option, value, "a protobuf message's class, descriptor or name")
    return value


def registry(option: str, value: Any) -> Registry | str | os.PathLike[str]:
    """Accept a Registry, or its folder or URL."""
    if not isinstance(value, Registry | str | os.PathLike):
        raise invalid(option, value, "a Registry, or its folder or URL")
    return value


def types(option: str, value: Any) -> dict[str, pa.DataType]:
    """Accept a mapping from column names or globs to Arrow types or their text."""
    return {
        name: _arrow_type(option, name, item)
        for name, item in mapping(option, value, '{"x": pa.int32()}').items()
    }


def shapes(option: str, value: Any) -> dict[str, tuple[int, ...]]:
    """Accept a mapping from column names or globs to shapes."""
    return {name: _shape(name, item) for name, item in mapping(option, value, '{"xyz": (-1, 3)}').items()}


def encodings(option: str, value: Any) -> dict[str, str]:
    """Accept a mapping from column names or globs to the names of encodings."""
    return {
        name: encoding_named(item) for name, item in mapping(option, value, '{"boxes": "ragged"}').items()
    }


def dynamic_maps(option: str, value: Any) -> dict[str, pa.DataType | None]:
    """Accept a map column's name, or a mapping from such names to their value types (None to infer)."""
    maps = mapping(option, {value: None} if isinstance(value, str) else value, '{"num": pa.float32()}')
    return {name: None if item is None else _arrow_type(option, name, item) for name, item in maps.items()}
