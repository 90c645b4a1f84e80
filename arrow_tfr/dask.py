"""TFRecord for Dask. Importing this adds `dd.read_tfrecord`, `ddf.to_tfrecord` and `bag.to_tfrecord`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Unpack

import dask.bag as db
import dask.dataframe as dd

from arrow_tfr_errors import OptionError, flag

from ._dask.read import read_frame, with_index
from ._dask.write import write_collection
from ._options.checks import backend_of, byte_size, column_names, index_option
from ._options.declared import DtypeBackend, Names, Path, Reading, Source, Writing
from ._options.resolve import read_options, write_options
from ._options.signatures import spelled_out
from ._scan.plan import plan_scan

__all__ = ["read_tfrecord", "to_tfrecord"]


def _with_default_threads(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the options with `threads` defaulting to 1, since Dask runs tasks in parallel itself."""
    return {**options, "threads": 1} if options.get("threads") is None else options


@spelled_out
def read_tfrecord(
    source: Source,
    *,
    blocksize: int | str | None = "128MiB",
    dtype_backend: DtypeBackend | None = None,
    index: Names | Literal[False] | None = None,
    calculate_divisions: bool = False,
    **options: Unpack[Reading],
) -> dd.DataFrame:
    """Read TFRecord files into a Dask frame.

    Only the columns that a computation uses are decoded. With no schema given or stored, types are inferred
    from a sample.

    Args:
        source: Anything that `arrow_tfr.read_table` reads.
        blocksize: Large files are split, and small files grouped, into partitions of about this many bytes.
            None gives each file its own partition.
        dtype_backend: "numpy_nullable" or "pyarrow", as for `pd.read_parquet`.
        index: The column to make the index. The default is the index that was stored, and False means none.
        calculate_divisions: Find the partitions' bounds on the index from the stored statistics, if it is
            sorted.

    Returns:
        A lazy `dask.dataframe.DataFrame`.

    Raises:
        MissingFileError: The source does not exist.
        CorruptRecordError: A file is damaged, or is not TFRecord.
        SchemaError: A record does not fit its types, or a column does not exist.

    Examples:
        >>> _ = tfr.write_table(pa.table({"id": [1, 2, 3]}), "ids.tfrecord")
        >>> int(arrow_tfr.dask.read_tfrecord("ids.tfrecord")["id"].sum().compute())
        6
    """
    size = None if blocksize is None else byte_size("blocksize", blocksize)
    backend = backend_of(dtype_backend)
    read = read_options(_with_default_threads(options))
    names = () if index is None or index is False else column_names("index", index)
    if read.columns is not None:
        read = dataclasses.replace(read, columns=tuple(dict.fromkeys([*names, *read.columns])))
    plan = plan_scan(source, read, keep_index=index is None, lazily=True)
    plan = plan if index is None else with_index(plan, names)
    return read_frame(plan, size, backend, flag("calculate_divisions", calculate_divisions))


@spelled_out
def to_tfrecord(
    data: dd.DataFrame | db.Bag,
    path: Path,
    *,
    compute: bool = True,
    index: bool | None = None,
    **options: Unpack[Writing],
) -> Any:
    """Write a Dask collection as TFRecord files, in one commit.

    Args:
        data: A Dask frame, or a bag of dicts, messages or bytes.
        path: A dataset folder, or `name@N` for N shards.
        compute: Pass False to get the write as a task that has not run yet.
        index: Whether to write a pandas index as columns. By default it is written unless it is unnamed and
            made of integers.

    Returns:
        A WriteResult or, with `compute=False`, a Delayed of one.

    Raises:
        SchemaError: A value cannot be stored, or breaks the schema. Nothing is written.
        DestinationExistsError: The destination holds data, and `mode` does not say what to do.
        ConflictError: Another write came first. Nothing is written.

    Examples:
        >>> import dask.dataframe as dd
        >>> dd.from_dict({"id": [1, 2, 3]}, npartitions=2).to_tfrecord("ids/").num_rows
        3
    """
    write = write_options(_with_default_threads(options))
    if not isinstance(data, dd.DataFrame | db.Bag):
        raise OptionError(f"expected a Dask DataFrame or Bag, not {type(data).__name__}.")
    return write_collection(data, path, write, index_option(index), flag("compute", compute))


dd.read_tfrecord = read_tfrecord
dd.DataFrame.to_tfrecord = to_tfrecord
db.Bag.to_tfrecord = to_tfrecord
