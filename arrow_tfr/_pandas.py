"""`pd.read_tfrecord` and `DataFrame.to_tfrecord`."""

from typing import Any, BinaryIO

import pandas as pd

from arrow_tfr_registry.errors import OptionError, choose
from arrow_tfr_registry.schema import LAYOUT_KEY

from ._options import (
    GIB,
    INFER,
    Dynamic,
    Filters,
    Names,
    Path,
    ReadOptions,
    RegistryLike,
    SchemaLike,
    Shapes,
    Source,
    StorageOptions,
    Types,
    WriteOptions,
    flag,
    keywords,
)
from ._read.scan import Scan
from ._write.result import WriteResult
from ._write.tables import TablePayload
from ._write.target import write
from .convert.to_frame import to_frame


def backend_of(dtype_backend: Any) -> str | None:
    if dtype_backend is None or dtype_backend is pd.api.extensions.no_default:
        return None
    return choose("dtype_backend", dtype_backend, ("numpy_nullable", "pyarrow"))


def read_tfrecord(
    source: Source,
    *,
    dtype_backend: str | None = None,
    columns: Names = None,
    filters: Filters = None,
    limit: int | None = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    infer: str | None = None,
    include_path_column: bool | str = False,
    on_corrupt: str = "error",
    max_record_size: int | str = GIB,
    max_columns: int = 10_000,
    compression: str | None = INFER,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Read TFRecord files into a frame; see `read_table`.

    Dtypes follow `pd.read_parquet`, except that integers with nulls are Int64 and not floats, tensors
    keep their shape, and maps are dicts. `df.attrs` gets the layout, so that writing back keeps it.
    """
    options = ReadOptions.of(**keywords(locals(), "source", "dtype_backend"))
    backend = backend_of(dtype_backend)
    table, plan = Scan(source, options, keep_index=True).table()
    df = to_frame(table, plan.notes, backend)
    df.attrs[LAYOUT_KEY] = plan.schema.to_json()
    return df


def to_tfrecord(
    df: pd.DataFrame,
    path: Path | BinaryIO,
    *,
    index: bool | None = None,
    schema: SchemaLike = None,
    registry: RegistryLike = None,
    record_type: str | None = None,
    dynamic: Dynamic = None,
    types: Types = None,
    shapes: Shapes = None,
    sequence: Names = None,
    float64: str | None = None,
    mode: str | None = None,
    partition_on: Names = None,
    max_rows_per_file: int | None = None,
    max_bytes_per_file: int | str | None = None,
    manifest: bool = True,
    compression: str | None = INFER,
    compression_level: int | None = None,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> WriteResult:
    """Write a frame; see `write_table`. By default a named index is kept and an unnamed one dropped."""
    options = WriteOptions.of(**keywords(locals(), "df", "path", "index"))
    if not isinstance(df, pd.DataFrame):
        raise OptionError(
            f"expected a pandas DataFrame, not {type(df).__name__}. Other tables go to write_table()."
        )
    keep = None if index is None else flag("index", index)
    return write(path, options, lambda settled: TablePayload(df, settled, keep), is_table=True)


# pandas has no entry point for formats, and an accessor would break `pd.DataFrame.to_tfrecord(df, ...)`.
pd.read_tfrecord = read_tfrecord
pd.DataFrame.to_tfrecord = to_tfrecord
