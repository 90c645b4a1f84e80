"""verify and repair."""

import dataclasses
from typing import Annotated, Any

import typer

from arrow_tfr_registry.errors import plural

from .._api.options import read_options, write_options
from .._upkeep import verify as upkeep
from . import _flags as flags
from ._output import emit, emit_json, emit_some, printable, progress, size_text
from ._schema_files import schema_option


def verify(
    source: flags.Source,
    schema: flags.SchemaRef = None,
    max_record_size: flags.MaxRecordSize = "1GiB",
    registry: flags.RegistryUrl = None,
    version: flags.Version = None,
    split: flags.Split = None,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Check that the data is whole.

    Covers every checksum, the manifest, missing shards, stray files and, if given, a schema.

    Example: arrow-tfr verify train.tfrecord@16 --schema clicks:3
    """
    options = {
        "on_corrupt": "skip",
        "max_record_size": max_record_size,
        **flags.finding(storage, version, split),
    }
    with progress("verifying") as advance:
        found = upkeep.verify(
            source, read_options(options | schema_option(schema, registry, storage)), advance
        )
    problems = found.problems
    if as_json:
        emit_json({"ok": not problems, **dataclasses.asdict(found)})
    else:
        emit_some(problems)
        verdict = plural(len(problems), "problem") if problems else "ok"
        fits = f", all fit {printable(schema)}" if schema and not problems else ""
        emit(
            f"{verdict}: {plural(found.rows, 'intact record')} in {plural(found.files, 'file')} "
            f"({found.files_with_manifest:,} with a manifest){fits}"
        )
    if problems:
        raise typer.Exit(1)


def repair(
    source: flags.Source,
    destination: Annotated[str, typer.Argument(metavar="DST", help="A file, a folder/ or name@N.")],
    mode: flags.Mode = None,
    compression: flags.Compression = None,
    max_record_size: flags.MaxRecordSize = "1GiB",
    version: flags.Version = None,
    split: flags.Split = None,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Copy every intact record, and say what was lost. DST is replaced only with --mode overwrite.

    Example: arrow-tfr repair broken.tfrecord mended.tfrecord
    """
    access = flags.finding(storage, version, split)
    read = read_options({"on_corrupt": "skip", "max_record_size": max_record_size, **access})
    write = write_options({"mode": mode or "error", "compression": compression or "infer", **access})
    with progress("repairing") as advance:
        result, damage, lost = upkeep.repair(source, destination, read, write, advance)
    if as_json:
        skipped: list[Any] = list(map(dataclasses.asdict, damage))
        emit_json({"rows": result.num_rows, "files": result.files, "skipped": skipped, "lost": lost})
        return
    emit_some([*map(str, damage), *lost])
    size = sum(skipped.size or 0 for skipped in damage)
    tails = sum(skipped.size is None for skipped in damage)
    losses = [size_text(size)] * bool(size) + [f"the rest of {plural(tails, 'file')}"] * bool(tails)
    summary = f"lost {' and '.join(losses)}" if losses else "some are lost" if lost else "nothing was lost"
    emit(f"copied {plural(result.num_rows, 'record')} to {printable(destination)}; {summary}")
