"""convert."""

from typing import Annotated

import typer

from arrow_tfr_registry.errors import plural, redact

from .._api.converting import convert_source
from . import _flags as flags
from ._flags import option
from ._output import emit, emit_json, printable, progress, size_text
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
        str | None,
        option(
            "One of those of --from, or tfds. Default: by the suffix, else tfrecord.",
            "--to",
            metavar="FORMAT",
        ),
    ] = None,
    columns: flags.Columns = None,
    filters: flags.Filters = None,
    limit: Annotated[int | None, option("Only this many rows.", "--limit", "-n", metavar="N")] = None,
    schema: flags.SchemaRef = None,
    record_type: flags.RecordType = None,
    types: flags.Types = None,
    shapes: flags.Shapes = None,
    dynamic: flags.Dynamic = None,
    encodings: flags.Encodings = None,
    sequence: flags.Sequence = None,
    float64: flags.Float64 = None,
    infer: Annotated[str | None, option("all (the default) or sample.", "--infer", metavar="HOW")] = None,
    include_path_column: Annotated[bool, option("Add the column 'path'.", "--include-path-column")] = False,
    on_corrupt: flags.OnCorrupt = "error",
    on_mismatch: flags.OnMismatch = None,
    max_record_size: flags.MaxRecordSize = "1GiB",
    max_columns: Annotated[
        int | None, option("Refuse to infer more. Default: 10000.", "--max-columns", metavar="N")
    ] = None,
    mode: flags.Mode = None,
    partition_on: Annotated[
        list[str] | None, option("Make Hive folders.", "--partition-on", metavar="A,B")
    ] = None,
    max_rows_per_file: Annotated[int | None, option("Start a new file after this many.", metavar="N")] = None,
    max_bytes_per_file: Annotated[
        str | None, option("Start a new file at this size, as in 256MB.", metavar="SIZE")
    ] = None,
    compression: flags.Compression = None,
    compression_level: Annotated[
        int | None, option("0 to 9: slower and smaller than the default.", metavar="N")
    ] = None,
    no_manifest: Annotated[bool, option("Write data files alone.", "--no-manifest")] = False,
    if_version: Annotated[int | None, option("Commit only if DST is at this version.", metavar="N")] = None,
    keep_history: Annotated[
        bool, option("From now on, overwrites keep old versions.", "--keep-history")
    ] = False,
    name: Annotated[
        str | None, option("For tfds: the dataset's name. Default: from DST.", "--name", metavar="NAME")
    ] = None,
    as_split: Annotated[
        str | None,
        option(
            "For tfds: the split to write. Default: that of --split, or train.", "--as-split", metavar="NAME"
        ),
    ] = None,
    encoding: flags.Encoding = None,
    date_format: flags.DateFormat = None,
    keep_formulas: Annotated[
        bool, option("In CSV output, leave text such as =1+1 unescaped.", "--keep-formulas")
    ] = False,
    threads: Annotated[int | None, option("Default: all cores.", metavar="N")] = None,
    registry: flags.RegistryUrl = None,
    version: flags.Version = None,
    split: flags.Split = None,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Convert to or from Parquet, Arrow IPC, JSON Lines or CSV.

    From TFRecord to TFRecord, it reshards or recompresses.

    Example: arrow-tfr convert clicks.parquet train.tfrecord@16.gz --schema clicks
    """
    keywords = {
        **schema_option(schema, registry, storage),
        **flags.overrides(types, shapes, dynamic, encodings),
        "record_type": record_type,
        "columns": flags.names(columns),
        "filters": flags.filters(filters),
        "limit": limit,
        "infer": infer,
        "include_path_column": include_path_column,
        "on_corrupt": on_corrupt,
        "max_record_size": max_record_size,
        "max_columns": max_columns,
        "sequence": flags.names(sequence),
        "float64": float64,
        "partition_on": flags.names(partition_on),
        "mode": mode,
        "on_mismatch": on_mismatch,
        "if_version": if_version,
        "keep_history": keep_history or None,
        "name": name,
        "as_split": as_split,
        "max_rows_per_file": max_rows_per_file,
        "max_bytes_per_file": max_bytes_per_file,
        "compression": compression,
        "compression_level": compression_level,
        "manifest": False if no_manifest else None,
        "encoding": encoding,
        "date_format": date_format,
        "keep_formulas": keep_formulas or None,
        **flags.finding(storage, version, split),
        "threads": threads,
    }
    given = {name: value for name, value in keywords.items() if value is not None}
    with progress("converting") as advance:
        result = convert_source(source, destination, from_, to, given, advance)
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
            f"{printable(redact(destination))}"
        )
