"""Verifying that stored data is intact, and copying the intact records out of damaged data."""

import collections
import dataclasses
import functools
import warnings
from typing import Any

from arrow_tfr_errors import SchemaError, TFRecordError, TFRecordWarning
from arrow_tfr_storage.threads import ordered_map

from .._codec.checking import check_rules
from .._dataset.embedded import another_schema
from .._dataset.names import writer_of
from .._dataset.snapshot import DataFile
from .._io.embedding import headers_in
from .._io.files import requests_at_once
from .._io.frames import Damage, Records
from .._io.survey import survey
from .._progress import Advance
from .._scan.changes import resolve_source
from .._scan.options import ReadOptions
from .._scan.plan import ScanPlan, plan_scan
from .._write.copy import CopyPayload
from .._write.job import WriteJob
from .._write.options import WriteOptions
from .._write.result import WriteResult
from .._write.tables import TablePayload


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What `verify` found."""

    files: int
    rows: int  # counts only the intact ones
    files_with_manifest: int
    problems: list[str]


def _check_file(file: DataFile, options: ReadOptions) -> tuple[int, list[str]]:
    """Read a whole file, and return its number of intact records and a message for each problem."""
    schemas: dict[bytes, dict[str, Any]] = {}  # where each embedded schema first occurs

    def note_schemas(records: Records) -> None:
        for index, header in headers_in(records):
            if header.schema and not header.amends:
                schemas.setdefault(header.schema, records.where(index))

    try:
        found, damage = survey(file, "", options.frame_options, note_schemas)
    except TFRecordError as error:
        return 0, [str(error)]
    problems = [f"{d.path}, record {d.record}, offset {d.offset}: {d.reason}" for d in damage]
    if options.spec.schema is None and not (file.entry or damage):
        problems += [str(another_schema(where)) for where in schemas.values() if where["offset"]]
    differences = [
        f"{name} {getattr(found, name)} and not {getattr(file.entry, name)}"
        for name in ("rows", "bytes", "crc32c")
        if file.entry and getattr(found, name) != getattr(file.entry, name)
    ]
    if differences:
        problems.append(f"{file.url}: differs from its manifest, with {', '.join(differences)}")
    if file.expected_rows not in (None, found.rows + len(damage)):
        problems.append(str(file.miscounted(found.rows)))
    return found.rows, problems


def _first_violations(plan: ScanPlan) -> list[str]:
    """Return a message for the first violation of each field's rules, with its row in the whole source."""
    fields, found, first = plan.schema._with_rules, {}, 0
    for batch in plan.batches():
        for field in (field for field in fields if field.name not in found):
            try:
                check_rules([field], batch, plan.conversion.authority)
            except SchemaError as error:
                found[field.name] = str(error._in_table(first))
        first += len(batch)
    return list(found.values())


def verify(source: Any, options: ReadOptions, advance: Advance) -> Verdict:
    """Check every record's checksums, and every file against its manifest.

    If the options have a schema and nothing is damaged, also check the data against its types and rules.
    """
    snapshot = resolve_source(source, options.of_whole(source), allow_missing=True)
    files = snapshot.described().files
    problems, rows = [*snapshot.missing, *snapshot.faults, *snapshot.gaps], 0
    is_all_local = not any(file.is_remote for file in files)
    threads = options.threads if is_all_local else min(requests_at_once(files), 16)
    for intact, found in ordered_map(lambda file: _check_file(file, options), files, threads):
        rows += intact
        problems += found
        advance(intact)
    if options.spec.schema is not None and not problems:
        try:
            plan = plan_scan(snapshot, options)
            problems += _first_violations(plan)
        except TFRecordError as error:
            problems.append(str(error))
    return Verdict(len(files), rows, sum(file.entry is not None for file in files), problems)


def repair(
    source: Any, destination: Any, read: ReadOptions, write: WriteOptions, advance: Advance
) -> tuple[WriteResult, list[Damage], list[str]]:
    """Copy a source's intact records to a destination.

    Return the write's result, the damage that was skipped, and messages about the files and records that the
    manifests list but that are missing.
    """
    snapshot = resolve_source(source, read.of_whole(source), allow_missing=True)
    payload = CopyPayload(snapshot, read, write, advance)
    if any(file.partition and not (file.entry and writer_of(file.path)) for file in snapshot.files):
        # The folders' values must get into the records, so those are decoded. A first pass finds the damage.
        collections.deque(payload.blocks(), maxlen=0)
        with warnings.catch_warnings(action="ignore", category=TFRecordWarning):
            reader = plan_scan(snapshot, read, infer="all").reader()
            result = WriteJob(destination, write, is_table=True).run(functools.partial(TablePayload, reader))
    else:
        result = WriteJob(destination, write, is_table=False).run(lambda _: payload)
    damage = sorted(payload.damage, key=lambda skipped: (skipped.path, skipped.offset))
    return result, damage, [*snapshot.missing, *payload.shortfalls()]
