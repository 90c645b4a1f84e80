"""Periods and intervals, which pandas has and Arrow does not. The table's metadata names their dtypes."""

import contextlib
from typing import Any

import pandas as pd
import pyarrow as pa


def has_no_arrow_type(dtype: Any) -> bool:
    """Tell whether a dtype is one of periods or intervals, which Arrow holds only as extension types."""
    return isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype)


def categories_as_text(categories: pd.Index) -> pd.Index:
    """Return periods or intervals as the text that pandas prints, such as "2026-01" or "(0.5, 1.0]"."""
    return pd.Index(list(map(str, categories)), dtype=object)


def categories_from_text(texts: pd.Index, dtype: Any) -> pd.Index:
    """Undo `categories_as_text`."""
    if isinstance(dtype, pd.PeriodDtype):
        return pd.PeriodIndex([pd.Period(text.rpartition("/")[2], dtype.freq) for text in texts], dtype=dtype)
    ends = [[text[1:-1].split(", ")[side] for text in texts] for side in (0, 1)]
    if zone := getattr(dtype.subtype, "tz", None):
        left, right = (pd.to_datetime(end, utc=True, format="ISO8601").tz_convert(zone) for end in ends)
    else:
        left, right = (pd.Index(end, dtype=object).astype(dtype.subtype) for end in ends)
    return pd.IntervalIndex.from_arrays(left, right, dtype.closed, dtype=dtype)


def restored(column: pa.ChunkedArray, converted: Any, dtype_name: str) -> Any:
    """Return a column in its period or interval dtype, or as `converted` if it was read as another type."""
    with contextlib.suppress(TypeError, ValueError, IndexError, AttributeError):
        dtype = pd.api.types.pandas_dtype(dtype_name)
        if isinstance(converted, pd.Categorical):
            return converted.rename_categories(categories_from_text(converted.categories, dtype))
        if has_no_arrow_type(dtype) and column.type == pa.array(pd.array([], dtype)).storage.type:
            return dtype.__from_arrow__(pa.chunked_array([column.combine_chunks()]))
    return converted
