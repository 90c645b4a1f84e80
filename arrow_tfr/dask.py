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
    """Read TFRecord files into a Dask frame; see `arrow_tfr.read_table`.

    Large uncompressed files are split, and small files grouped, into partitions of about `blocksize`
    bytes; None gives each file its own. Only the columns that a computation uses are decoded. With no
    schema given or stored, types are inferred from a sample. Each task uses one thread by default.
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
    """Write a Dask frame, or a bag of dicts, messages or bytes, as a dataset folder or as `name@N`.

    Returns a WriteResult or, with compute=False, a Delayed of one. See `arrow_tfr.write_table`.
    """
    write = write_options(_with_default_threads(options))
    if not isinstance(data, dd.DataFrame | db.Bag):
        raise OptionError(f"expected a Dask DataFrame or Bag, not {type(data).__name__}.")
    return write_collection(data, path, write, index_option(index), flag("compute", compute))


dd.read_tfrecord = read_tfrecord
dd.DataFrame.to_tfrecord = to_tfrecord
db.Bag.to_tfrecord = to_tfrecord
