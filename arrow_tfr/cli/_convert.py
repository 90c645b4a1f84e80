"""The `convert` command."""

from typing import Annotated

import typer

from arrow_tfr_errors import plural, redact

from .._api.converting import convert_source
from .._options.declared import Counting, Limiting, Reading, Writing
from .._options.resolve import read_options
from . import _flags as flags
from ._flags import option
from ._output import emit, emit_json, printable, progress, size_text


@flags.with_options(Reading, Writing)
def convert(
    options: flags.Options,
    source: flags.Sources,
    destination: Annotated[
        str, typer.Argument(metavar="DST", help="A file; for TFRecord also a folder/ or name@N.")
    ],
    from_: Annotated[
        str | None,
        option(
            "tfrecord, parquet, arrow, jsonl or csv. The default follows the content and suffix.",
            "--from",
            metavar="FORMAT",
        ),
    ] = None,
    to: Annotated[
        str | None,
        option(
            "One of those formats, or tfds. The default follows the suffix, or is tfrecord.",
            "--to",
            metavar="FORMAT",
        ),
    ] = None,
    name: Annotated[
        str | None,
        option("The name of a TFDS dataset. The default is taken from DST.", "--name", metavar="NAME"),
    ] = None,
    as_split: Annotated[
        str | None,
        option(
            "The TFDS split to write. The default is that of --split, or train.", "--as-split", metavar="NAME"
        ),
    ] = None,
    encoding: flags.TextEncoding = None,
    date_format: flags.DateFormat = None,
    keep_formulas: Annotated[
        bool, option("In CSV output, leave text such as =1+1 unescaped.", "--keep-formulas")
    ] = False,
    shuffle: Annotated[
        int | None,
        typer.Option(help="Shuffle the rows with this seed.", metavar="SEED", min=0, show_default=False),
    ] = None,
    embed_files: Annotated[
        list[str] | None,
        option("Store the content of the files that this column's paths name.", metavar="COLUMN"),
    ] = None,
    allow_outside: Annotated[
        bool, option("Let --embed-files read paths and URLs outside the input's folder.", "--allow-outside")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Convert to or from Parquet, Arrow IPC, JSON Lines or CSV.

    Converting from TFRecord to TFRecord reshards or recompresses the files.

    Example: arrow-tfr convert clicks.parquet train.tfrecord@16.gz --schema clicks
    """
    own = {"name": name, "as_split": as_split, "encoding": encoding, "date_format": date_format}
    switches = {"keep_formulas": keep_formulas, "embed_files": embed_files, "allow_outside": allow_outside}
    given = options | {key: value for key, value in (own | switches).items() if value}
    given |= {} if shuffle is None else {"shuffle": shuffle}
    with progress("converting", source, read_options(flags.only(options, Counting, Limiting))) as advance:
        result = convert_source(source, destination, from_, to, given, advance)
    if as_json:
        counts = {"rows": result.num_rows, "bytes": result.num_bytes}
        emit_json(counts | {"files": result.files, "pattern": result.pattern, "warnings": result.warnings})
    else:
        amount = f"{plural(result.num_rows, 'row')}, {size_text(result.num_bytes)}"
        emit(f"wrote {amount}, to {printable(redact(destination))}")
