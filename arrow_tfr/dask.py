"""TFRecord for Dask. Importing this adds `dd.read_tfrecord`, `ddf.to_tfrecord` and `bag.to_tfrecord`."""

from typing import Any

import dask.bag as db
import dask.dataframe as dd

from arrow_tfr_registry.errors import OptionError

from ._dask.read import read_frame
from ._dask.write import write_collection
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
    byte_size,
    flag,
    keywords,
)
from ._pandas import backend_of

__all__ = ["read_tfrecord", "to_tfrecord"]


def read_tfrecord(
    source: Source,
    *,
    blocksize: int | str | None = "128MiB",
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
) -> dd.DataFrame:
    """Read TFRecord files into a Dask frame; see `arrow_tfr.read_table`.

    Large uncompressed files are split, and small files grouped, into partitions of about `blocksize`
    bytes; None gives each file its own. Only the columns that a computation uses are decoded. With no
    schema given or stored, types are inferred from a sample. Each task uses one thread by default.
    """
    threads = 1 if threads is None else threads
    arguments = keywords(locals(), "source", "blocksize", "dtype_backend")
    size = None if blocksize is None else byte_size("blocksize", blocksize)
    return read_frame(
        source,
        ReadOptions.of(**arguments),
        size,
        backend_of(dtype_backend),
    )


def to_tfrecord(
    data: dd.DataFrame | db.Bag,
    path: Path,
    *,
    compute: bool = True,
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
) -> Any:
    """Write a Dask frame, or a bag of dicts, messages or bytes, as a dataset folder or as `name@N`.

    Returns a WriteResult or, with compute=False, a Delayed of one. See `arrow_tfr.write_table`.
    """
    threads = 1 if threads is None else threads
    arguments = keywords(locals(), "data", "path", "compute", "index")
    options = WriteOptions.of(**arguments)
    if not isinstance(data, dd.DataFrame | db.Bag):
        raise OptionError(f"expected a Dask DataFrame or Bag, not {type(data).__name__}.")
    return write_collection(
        data, path, options, None if index is None else flag("index", index), flag("compute", compute)
    )


dd.read_tfrecord = read_tfrecord
dd.DataFrame.to_tfrecord = to_tfrecord
db.Bag.to_tfrecord = to_tfrecord
