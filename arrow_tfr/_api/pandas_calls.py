"""`pd.read_tfrecord` and `DataFrame.to_tfrecord`."""

from typing import BinaryIO, Unpack

import pandas as pd

from arrow_tfr_errors import OptionError
from arrow_tfr_registry.schema import LAYOUT_KEY

from .._codec.messages import UNKNOWN_FIELDS, is_marked
from .._objects.to_frame import to_frame
from .._options.checks import backend_of, index_option
from .._options.declared import DtypeBackend, Path, Reading, Source, Writing
from .._options.resolve import read_options, write_options
from .._options.signatures import spelled_out
from .._scan.plan import read_whole
from .._write.job import WriteJob
from .._write.result import WriteResult
from .._write.tables import TablePayload


@spelled_out
def read_tfrecord(
    source: Source, *, dtype_backend: DtypeBackend | None = None, **options: Unpack[Reading]
) -> pd.DataFrame:
    """Read TFRecord files into a DataFrame. See `read_table` for the kinds of source.

    Dtypes follow `pd.read_parquet`, except that integers with nulls are Int64 and not floats, tensors keep
    their shape, and maps are dicts. The schema is saved in `df.attrs`, so that writing the frame back stores
    its columns in the same way.
    """
    backend = backend_of(dtype_backend)
    table, plan = read_whole(source, read_options(options), keep_index=True)
    df = to_frame(table, plan.conversion.metadata, backend)
    df.attrs[LAYOUT_KEY] = plan.schema.to_json()
    if is_marked(table):
        df.attrs[UNKNOWN_FIELDS] = True
    return df


@spelled_out
def to_tfrecord(
    df: pd.DataFrame, path: Path | BinaryIO, *, index: bool | None = None, **options: Unpack[Writing]
) -> WriteResult:
    """Write a DataFrame as TFRecord files. See `write_table` for the kinds of path.

    By default the index is written, unless it is unnamed and made of integers. `index` overrides that.
    """
    write, keep_index = write_options(options), index_option(index)
    if not isinstance(df, pd.DataFrame):
        raise OptionError(
            f"expected a pandas DataFrame, not {type(df).__name__}. Other tables go to write_table()."
        )
    return WriteJob(path, write, is_table=True).run(lambda settled: TablePayload(df, settled, keep_index))


# pandas has no entry point for formats, and an accessor would break `pd.DataFrame.to_tfrecord(df, ...)`.
pd.read_tfrecord = read_tfrecord
pd.DataFrame.to_tfrecord = to_tfrecord
