"""convert."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import pyarrow as pa
import typer

from arrow_tfr_registry.errors import CorruptRecordError, OptionError

from .._options import ReadOptions, WriteOptions, wishes_of
from .._read.scan import report
from .._readers import open_reader
from .._write.copy import CopyPayload
from .._write.result import WriteResult
from .._write.target import write
from .._writers import write_table
from ..storage.sources import list_source
from . import _flags as flags
from ._flags import option
from ._formats import TFRECORD, Input, destination_format, open_input, source_format, write_output
from ._output import counted, emit, emit_json, plural, printable, progress, size_text
from ._schema_files import schema_option


def convert(
    source: flags.Source,
    destination: Annotated[
        str, typer.Argument(metavar="DST", help="A file; for TFRecord also a folder/ or name@N.")
    ],
    from_: Annotated[
        str | None,
        option(
            "tfrecord, parquet, arrow, jsonl or csv. Default: by content and suffix.",
            "--from",
            metavar="FORMAT",
        ),
    ] = None,
    to: Annotated[
        str | None, option("Likewise. Default: by the suffix, else tfrecord.", "--to", metavar="FORMAT")
    ] = None,
    columns: flags.Columns = None,
    filters: flags.Filters = None,
    limit: Annotated[int | None, option("Only this many rows.", "--limit", "-n", metavar="N")] = None,
    schema: flags.SchemaRef = None,
    record_type: flags.RecordType = None,
    types: flags.Types = None,
    shapes: flags.Shapes = None,
    dynamic: flags.Dynamic = None,
    sequence: flags.Sequence = None,
    float64: flags.Float64 = None,
    infer: Annotated[str, option("all (the default) or sample.", "--infer", metavar="HOW")] = "all",
    include_path_column: Annotated[bool, option("Add the column 'path'.", "--include-path-column")] = False,
    on_corrupt: flags.OnCorrupt = "error",
    max_record_size: flags.MaxRecordSize = "1GiB",
    max_columns: Annotated[
        int, option("Refuse to infer more. Default: 10000.", "--max-columns", metavar="N")
    ] = 10_000,
    mode: flags.Mode = None,
    partition_on: Annotated[
        list[str] | None, option("Make Hive folders.", "--partition-on", metavar="A,B")
    ] = None,
    max_rows_per_file: Annotated[int | None, option("Start a new file after this many.", metavar="N")] = None,
    max_bytes_per_file: Annotated[str | None, option("Likewise, as in 256MB.", metavar="SIZE")] = None,
    compression: flags.Compression = None,
    compression_level: Annotated[
        int | None, option("0 to 9: slower and smaller than the default.", metavar="N")
    ] = None,
    no_manifest: Annotated[bool, option("Write data files alone.", "--no-manifest")] = False,
    encoding: flags.Encoding = None,
    date_format: flags.DateFormat = None,
    keep_formulas: Annotated[
        bool, option("In CSV output, leave text such as =1+1 unescaped.", "--keep-formulas")
    ] = False,
    threads: Annotated[int | None, option("Default: all cores.", metavar="N")] = None,
    registry: flags.RegistryUrl = None,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Convert to or from Parquet, Arrow IPC, JSON Lines or CSV.

    From TFRecord to TFRecord, it reshards or recompresses.

    Example: arrow-tfr convert clicks.parquet train.tfrecord@16.gz --schema clicks
    """
    access: dict[str, Any] = {"storage_options": flags.storage_options(storage), "threads": threads}
    typing = schema_option(schema, registry, storage) | flags.overrides(types, shapes, dynamic)
    typing["record_type"] = record_type
    rows: dict[str, Any] = {
        "columns": flags.names(columns),
        "filters": flags.filters(filters),
        "limit": limit,
    }
    framing: dict[str, Any] = {"on_corrupt": on_corrupt, "max_record_size": max_record_size}
    encoding_options: dict[str, Any] = {
        "sequence": flags.names(sequence),
        "float64": float64,
        "partition_on": flags.names(partition_on),
    }
    files: dict[str, Any] = {
        "mode": mode,
        "max_rows_per_file": max_rows_per_file,
        "max_bytes_per_file": max_bytes_per_file,
        "compression_level": compression_level,
    }
    placing: dict[str, Any] = {
        **files,
        **access,
        "compression": compression or "infer",
        "manifest": not no_manifest,
    }
    read_options = ReadOptions.of(**rows, **framing, infer=infer, **access)
    wishes = wishes_of(**typing)
    reads, writes = (
        source_format(source, from_, access["storage_options"]),
        destination_format(destination, to),
    )
    _check_formats(reads, writes, {**encoding_options, **files, "compression": compression})

    changes = [*typing.values(), *rows.values(), *encoding_options.values(), include_path_column, limit == 0]
    with progress("converting") as advance, _other_formats_suggested(from_ is None):
        result = None
        if reads == writes and not any(changes):
            result = _copy(source, destination, read_options, WriteOptions.of(**placing), advance)
        if result is None:
            if reads == TFRECORD:
                reading, typing = _share_out(
                    typing, writes, keeps_columns=not (columns or include_path_column)
                )
                reading |= {
                    "infer": infer,
                    "include_path_column": include_path_column,
                    "max_columns": max_columns,
                }
                reader = open_reader(source, **rows, **framing, **access, **reading)
            else:
                reader = open_input(Input(source, reads, read_options, wishes, encoding, date_format))
            reader = pa.RecordBatchReader.from_batches(reader.schema, counted(reader, advance))
            if writes == TFRECORD:
                result = write_table(reader, destination, **typing, **encoding_options, **placing)
            else:
                result = write_output(writes, reader, destination, access["storage_options"], keep_formulas)

    if as_json:
        emit_json(
            {
                "rows": result.num_rows,
                "bytes": result.num_bytes,
                "files": result.files,
                "pattern": result.pattern,
                "warnings": result.warnings,
            }
        )
    else:
        emit(
            f"wrote {plural(result.num_rows, 'row')}, {size_text(result.num_bytes)}, to "
            f"{printable(destination)}"
        )


@contextlib.contextmanager
def _other_formats_suggested(is_guessed: bool) -> Iterator[None]:
    try:
        yield
    except CorruptRecordError as error:
        if is_guessed and error.offset == 0:
            error.args = (f"{error.args[0]} If it has another format, name that with --from.",)
        raise


def _check_formats(reads: str, writes: str, write_options: dict[str, Any]) -> None:
    if TFRECORD not in (reads, writes):
        raise OptionError(f"one side must be TFRecord, and this is {reads} to {writes}. See --from and --to.")
    for name, value in write_options.items():
        if writes != TFRECORD and value is not None:
            raise OptionError(f"--{name.replace('_', '-')} applies only to writing TFRecord, not {writes}.")


def _share_out(
    typing: dict[str, Any], writes: str, *, keeps_columns: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for reading TFRecord, and those for writing it again.

    Types are settled by the read, and travel with the batches. A record type says what to write, since
    the source's is in its content; and a schema is named again, for the manifest, where it is unchanged.
    """
    record_type = typing["record_type"]
    is_raw = str(record_type).lower() == "raw"
    reading = typing | {"record_type": record_type if is_raw or writes != TFRECORD else None}
    is_unchanged = keeps_columns and not (typing["types"] or typing["shapes"] or typing["dynamic"])
    kept = ("record_type", "schema", "registry") if is_unchanged else ("record_type",)
    return reading, {name: value for name, value in typing.items() if name in kept}


def _copy(
    source: list[str],
    destination: str,
    read: ReadOptions,
    options: WriteOptions,
    advance: Callable[[int], None],
) -> WriteResult | None:
    """Records as they are, whatever they hold. None where they have to be decoded after all."""
    listing = list_source(source, read.storage_options)
    if options.mode in ("append", "overwrite_partitions") or any(file.partition for file in listing.files):
        return None
    payload = CopyPayload(listing, read.rules, options, lambda chunks: counted(chunks, advance))
    result = write(destination, options, lambda _: payload, is_table=False)
    report(payload.damage)
    return result
