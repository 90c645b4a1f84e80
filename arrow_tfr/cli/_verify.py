"""The `verify` and `repair` commands."""

import dataclasses
from typing import Annotated, Any

import typer

from arrow_tfr_errors import plural

from .._options.declared import Locating, Threads
from .._options.resolve import read_options, write_options
from .._upkeep import verify as upkeep
from .._write.options import INFER
from . import _flags as flags
from ._output import emit, emit_json, emit_some, printable, progress, size_text


@flags.with_options(Locating, Threads, "schema", "registry", "max_record_size")
def verify(
    options: flags.Options,
    source: flags.Sources,
    as_json: flags.Json = False,
) -> None:
    """Check that the data is complete and undamaged.

    Covers every checksum, the manifest, missing shards, stray files and, if given, a schema.

    Example: arrow-tfr verify train.tfrecord@16 --schema clicks:3
    """
    read, schema = read_options(options | {"on_corrupt": "skip"}), options.get("schema")
    with progress("verifying", source, read) as advance:
        found = upkeep.verify(source, read, advance)
    problems = found.problems
    if as_json:
        emit_json({"ok": not problems, **dataclasses.asdict(found)})
    else:
        emit_some(problems)
        verdict = plural(len(problems), "problem") if problems else "ok"
        name = schema if isinstance(schema, str) else "the schema"
        fits = f", all fit {printable(name)}" if schema is not None and not problems else ""
        emit(
            f"{verdict}: {plural(found.rows, 'intact record')} in {plural(found.files, 'file')} "
            f"({found.files_with_manifest:,} with a manifest){fits}"
        )
    if problems:
        raise typer.Exit(1)


@flags.with_options(Locating, "mode", "compression", "max_record_size", "single_writer")
def repair(
    options: flags.Options,
    source: flags.Sources,
    destination: Annotated[str, typer.Argument(metavar="DST", help="A file, a folder/ or name@N.")],
    as_json: flags.Json = False,
) -> None:
    """Copy every intact record, and say what was lost. DST is replaced only with --mode overwrite.

    Example: arrow-tfr repair broken.tfrecord mended.tfrecord
    """
    read = read_options(options | {"on_corrupt": "skip", "compression": INFER})
    write = write_options({"mode": "error"} | options)
    with progress("repairing", source, read) as advance:
        result, damage, lost = upkeep.repair(source, destination, read, write, advance)
    if as_json:
        skipped: list[Any] = list(map(dataclasses.asdict, damage))
        emit_json({"rows": result.num_rows, "files": result.files, "skipped": skipped, "lost": lost})
        return
    emit_some([*map(str, damage), *lost])
    size = sum(skipped.size or 0 for skipped in damage)
    tails = sum(skipped.size is None for skipped in damage)
    losses = []
    if size:
        losses.append(size_text(size))
    if tails:
        losses.append(f"the rest of {plural(tails, 'file')}")
    if losses:
        summary = f"lost {' and '.join(losses)}"
    elif lost:
        summary = "some are lost"
    else:
        summary = "nothing was lost"
    emit(f"copied {plural(result.num_rows, 'record')} to {printable(destination)}; {summary}")
