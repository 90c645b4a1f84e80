"""verify and repair."""

import dataclasses
from typing import Annotated, Any

import typer

from arrow_tfr_registry.errors import TFRecordError

from .._options import ReadOptions, WriteOptions
from .._parallel import ordered_map
from .._read.scan import Scan
from .._write.copy import CopyPayload
from .._write.target import write
from ..storage.files import DataFile
from ..storage.frames import ReadRules
from ..storage.sources import list_source
from ..storage.survey import survey
from ..storage.trust import attach
from . import _flags as flags
from ._output import counted, emit, emit_json, plural, printable, progress, size_text
from ._schema_files import schema_option

_SHOWN = 20


def _check(file: DataFile, rules: ReadRules) -> tuple[int, list[str]]:
    try:
        found, damage = survey(file, "", rules)
    except TFRecordError as error:
        return 0, [str(error)]
    problems = [f"{d.path}, record {d.record}, offset {d.offset}: {d.reason}" for d in damage]
    differences = [
        f"{name} {getattr(found, name)} and not {getattr(file.entry, name)}"
        for name in ("rows", "bytes", "crc32c")
        if file.entry and getattr(found, name) != getattr(file.entry, name)
    ]
    if differences:
        problems.append(f"{file.url}: differs from its manifest, with {', '.join(differences)}")
    return found.rows, problems


def verify(
    source: flags.Source,
    schema: flags.SchemaRef = None,
    max_record_size: flags.MaxRecordSize = "1GiB",
    registry: flags.RegistryUrl = None,
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Check that the data is whole.

    Covers every checksum, the manifest, missing shards, stray files and, if given, a schema.

    Example: arrow-tfr verify train.tfrecord@16 --schema clicks:3
    """
    storage_options = flags.storage_options(storage)
    options = ReadOptions.of(
        on_corrupt="skip",
        max_record_size=max_record_size,
        storage_options=storage_options,
        **schema_option(schema, registry, storage),
    )
    listing = list_source(source, storage_options, allow_missing=True)
    attach(listing.files, {file.sidecar for file in listing.files})
    problems, rows = listing.missing + listing.faults, 0
    with progress("verifying") as advance:
        for intact, found in ordered_map(
            lambda file: _check(file, options.rules), listing.files, options.threads
        ):
            rows += intact
            problems += found
            advance(intact)
        if schema and not problems:
            try:
                scan = Scan(source, options)
                for _ in scan.batches(scan.plan()):
                    pass
            except TFRecordError as error:
                problems.append(str(error))

    described = sum(file.entry is not None for file in listing.files)
    if as_json:
        emit_json(
            {
                "ok": not problems,
                "files": len(listing.files),
                "rows": rows,
                "files_with_manifest": described,
                "problems": problems,
            }
        )
    else:
        _emit_some(problems)
        verdict = plural(len(problems), "problem") if problems else "ok"
        fits = f", all fit {printable(schema)}" if schema and not problems else ""
        emit(
            f"{verdict}: {plural(rows, 'intact record')} in {plural(len(listing.files), 'file')} "
            f"({described:,} with a manifest){fits}"
        )
    if problems:
        raise typer.Exit(1)


def _emit_some(lines: list[str]) -> None:
    for line in lines[:_SHOWN]:
        emit(printable(line))
    if len(lines) > _SHOWN:
        emit(f"... and {len(lines) - _SHOWN:,} more, which --json lists")


def repair(
    source: flags.Source,
    destination: Annotated[str, typer.Argument(metavar="DST", help="A file, a folder/ or name@N.")],
    mode: flags.Mode = None,
    compression: flags.Compression = None,
    max_record_size: flags.MaxRecordSize = "1GiB",
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Copy every intact record, and say what was lost. DST is replaced only with --mode overwrite.

    Example: arrow-tfr repair broken.tfrecord mended.tfrecord
    """
    storage_options = flags.storage_options(storage)
    rules = ReadOptions.of(on_corrupt="skip", max_record_size=max_record_size).rules
    options = WriteOptions.of(
        mode=mode or "error", compression=compression or "infer", storage_options=storage_options
    )
    listing = list_source(source, storage_options, allow_missing=True)
    with progress("repairing") as advance:
        payload = CopyPayload(listing, rules, options, lambda chunks: counted(chunks, advance))
        result = write(destination, options, lambda _: payload, is_table=False)

    damage = sorted(payload.damage, key=lambda skipped: (skipped.path, skipped.offset))
    lost = listing.missing + payload.shortfalls()
    if as_json:
        skipped: list[Any] = list(map(dataclasses.asdict, damage))
        emit_json({"rows": result.num_rows, "files": result.files, "skipped": skipped, "lost": lost})
        return
    _emit_some([*map(str, damage), *lost])
    size = sum(skipped.size or 0 for skipped in damage)
    tails = sum(skipped.size is None for skipped in damage)
    losses = [size_text(size)] * bool(size) + [f"the rest of {plural(tails, 'compressed file')}"] * bool(
        tails
    )
    summary = f"lost {' and '.join(losses)}" if losses else "some are lost" if lost else "nothing was lost"
    emit(f"copied {plural(result.num_rows, 'record')} to {printable(destination)}; {summary}")
