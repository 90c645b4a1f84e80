"""`pd.read_tfrecord` and `DataFrame.to_tfrecord`."""

from typing import BinaryIO, Unpack

import pandas as pd

from arrow_tfr_errors import OptionError
from arrow_tfr_registry.schema import LAYOUT_KEY

from .._codec.messages import UNKNOWN_FIELDS, is_marked
from .._objects.to_frame import to_frame
from .._options.checks import backend_of, index_option
from .._options.declared import (
    DtypeBackend,
    Path,
    ReadingWithProgress,
    Source,
    WritingWithProgress,
)
from .._options.resolve import progress_of, read_options, write_options
from .._options.signatures import spelled_out
from .._scan.plan import read_whole
from .._write.job import WriteJob
from .._write.result import WriteResult
from .._write.tables import TablePayload


@spelled_out
def read_tfrecord(
    source: Source, *, dtype_backend: DtypeBackend | None = None, **options: Unpack[ReadingWithProgress]
) -> pd.DataFrame:
    """Read TFRecord files into a pandas DataFrame.

    Dtypes follow `pd.read_parquet`, except that integers with nulls are Int64 and not floats, tensors keep
    their shape, and maps are dicts. The schema is saved in `df.attrs`, so that writing the frame back stores
    its columns in the same way.

    Args:
        source: A file, a folder, a glob, a set of N shards as `name@N`, a list of those, a Dataset, or an
            open binary file. A path may be any fsspec URL.
        dtype_backend: "numpy_nullable" or "pyarrow", as for `pd.read_parquet`.

    Returns:
        A DataFrame with a row for each record.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> pd.read_tfrecord("ids.tfrecord", limit=2)["id"].tolist()
        [1, 2]
    """
    backend = backend_of(dtype_backend)
    table, plan = read_whole(source, read_options(options), progress_of(options), keep_index=True)
    df = to_frame(table, plan.conversion.metadata, backend)
    df.attrs[LAYOUT_KEY] = plan.schema.to_json()
    if is_marked(table):
        df.attrs[UNKNOWN_FIELDS] = True
    return df


@spelled_out
def to_tfrecord(
    df: pd.DataFrame,
    path: Path | BinaryIO,
    *,
    index: bool | None = None,
    **options: Unpack[WritingWithProgress],
) -> WriteResult:
    """Write a pandas DataFrame as TFRecord files.

    Args:
        df: The frame.
        path: One file, `name@N` for N shards, or a dataset folder, whose path ends in "/".
        index: Whether to write a pandas index as columns. By default it is written unless it is unnamed and
            made of integers.

    Returns:
        A WriteResult with the files and the number of rows.

    Raises:
        SchemaError: A value cannot be stored, or breaks the schema. Nothing is written.
        DestinationExistsError: The destination holds data, and `mode` does not say what to do.
        ConflictError: Another write came first. Nothing is written.

    Examples:
        >>> pd.DataFrame({"id": [1, 2]}).to_tfrecord("events/", mode="append").version
        1
    """
    write, keep_index = write_options(options), index_option(index)
    if not isinstance(df, pd.DataFrame):
        raise OptionError(
            f"expected a pandas DataFrame, not {type(df).__name__}. Other tables go to write_table()."
        )
    return WriteJob(path, write, is_table=True).run(
        lambda settled: TablePayload(df, settled, keep_index), progress_of(options)
    )


# pandas has no entry point for formats, and an accessor would break `pd.DataFrame.to_tfrecord(df, ...)`.
pd.read_tfrecord = read_tfrecord
pd.DataFrame.to_tfrecord = to_tfrecord
