"""The `index` command."""

from typing import Annotated

from arrow_tfr_errors import plural

from .._options.declared import Locating, Threads
from .._options.resolve import read_options
from .._upkeep.indexing import store_indexes
from . import _flags as flags
from ._output import emit, emit_json, progress


@flags.with_options(Locating, Threads, "max_record_size")
def index(
    options: flags.Options,
    source: flags.Sources,
    dali: Annotated[
        bool, flags.option("Write FILE.idx beside each file, as DALI reads it.", "--dali")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Store an index and statistics for each file, so that random access and filters need no whole scan.

    Example: arrow-tfr index s3://bucket/train.tfrecord@1000
    """
    with progress("indexing", source, read_options(options)) as advance:
        rows, indexes = store_indexes(source, read_options(options), advance, dali=dali)
    stored = [url for url in indexes if url]
    if as_json:
        emit_json({"rows": rows, "files": len(indexes), "indexes": stored})
        return
    small = len(indexes) - len(stored)
    rest = f"; {small:,} too small to need one" if small else ""
    emit(f"{plural(rows, 'record')} in {plural(len(indexes), 'file')}: {plural(len(stored), 'index')}{rest}")
