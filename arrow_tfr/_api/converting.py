"""From one table format to another, where one of them is TFRecord."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import CorruptRecordError, OptionError

from .._dataset.snapshot import Snapshot
from .._formats.dispatch import (
    TEXT,
    TFDS,
    TFRECORD,
    destination_format,
    open_input,
    source_format,
    write_output,
)
from .._formats.inputs import Input
from .._scan.files import tfds_splits
from .._scan.pipeline import report
from .._scan.plan import plan_scan
from .._write.copy import CopyPayload
from .._write.job import WriteJob
from .._write.result import WriteResult
from .._write.tables import TablePayload
from .keywords import DEFAULTS, Encoding, Reading, TfdsWriting, Typing, Writing
from .options import read_options, write_options
from .tfds import write_tfds

_TYPING = Typing.__annotations__.keys()
_WRITING = Writing.__annotations__.keys() - _TYPING
_READING = Reading.__annotations__.keys() - _TYPING - {"compression"}
_ONLY_WRITING = _WRITING - {"storage_options", "threads", "manifest"}
_CHANGING = {
    *Encoding.__annotations__,
    "columns",
    "filters",
    "partition_on",
    "include_path_column",
    "on_mismatch",
} - {"threads"}


def convert_source(
    source: list[str],
    destination: str,
    from_: str | None,
    to: str | None,
    given: Mapping[str, Any],
    advance: Callable[[int], None],
) -> WriteResult:
    """`given` has the options that were given, of any reader and writer. Each is honoured or refused."""

    def only(names: Iterable[str]) -> dict[str, Any]:
        return {name: given[name] for name in names if name in given}

    read_options(only({*_READING, *_TYPING}))  # A bad value is refused before any file is looked at.
    reads, writes = (
        TFRECORD
        if "split" in given and not from_
        else source_format(source, from_, given["storage_options"]),
        destination_format(destination, to),
    )
    _check_applies(given, reads, writes)
    typing, snapshot = only(_TYPING), Snapshot()
    as_tfds = only({*TfdsWriting.__annotations__, "name"} - (_TYPING if reads == TFRECORD else set()))
    is_whole = (reads, writes) == (TFRECORD, TFDS) and "split" not in given
    if splits := is_whole and tfds_splits(source, read_options(only(_READING))):
        chosen = {given["as_split"]: "all"} if given.get("as_split") else {name: name for name in splits}
        options = {
            name: read_options(only(_READING) | typing | {"split": part}) for name, part in chosen.items()
        }
        readers = {
            name: _counted(plan_scan(source, read).reader(), advance) for name, read in options.items()
        }
        return write_tfds(readers, destination, **as_tfds)
    with _other_formats_suggested(from_ is None):
        if reads != TFRECORD:
            read = read_options(only({*_READING, *_TYPING}))
            text = only(("encoding", "date_format"))
            reader = open_input(Input(source, reads, read, has_max_columns="max_columns" in given, **text))
        else:
            snapshot = read_options(only(_READING)).snapshot_of(source)
            write = write_options(only(_WRITING)).reading(snapshot)
            is_changed = (
                "limit" in given
                or any(only(_CHANGING).values())
                or any(file.partition for file in snapshot.files)
            )
            if writes == TFRECORD and not (
                is_changed or write.adds_to_data
            ):  # The records may hold anything.
                payload = CopyPayload(snapshot, read_options(only(_READING)), write, advance)
                result = WriteJob(destination, write, is_table=False).run(lambda _: payload)
                report(payload.damage)
                return result
            keeps_columns = not (given.get("columns") or given.get("include_path_column"))
            reading, typing = _share_out(typing, writes, keeps_columns=keeps_columns)
            plan = plan_scan(snapshot, read_options(only(_READING) | reading), infer="all")
            reader = plan.reader()
        counted = _counted(reader, advance)
        if writes == TFDS:
            split = re.fullmatch(r"\s*(?!all\s*$)([\w-]+)\s*(\[[^+]*)?", given.get("split", ""))
            name = given.get("as_split") or (split[1] if split else "train")
            return write_tfds({name: counted}, destination, **as_tfds)
        if writes != TFRECORD:
            return write_output(
                writes, counted, destination, given["storage_options"], "keep_formulas" in given
            )
        job = WriteJob(destination, write_options(only(_WRITING) | typing).reading(snapshot), is_table=True)
        return job.run(lambda settled: TablePayload(counted, settled))


def _counted(reader: pa.RecordBatchReader, advance: Callable[[int], None]) -> pa.RecordBatchReader:
    def batches() -> Iterator[pa.RecordBatch]:
        for batch in reader:
            advance(len(batch))
            yield batch

    return pa.RecordBatchReader.from_batches(reader.schema, batches())


def _check_applies(given: Mapping[str, Any], reads: str, writes: str) -> None:
    """An option that asks for what happens anyway, as --no-manifest does of Parquet, is honoured."""
    if TFRECORD not in (reads, writes) and writes != TFDS:
        raise OptionError(f"one side must be TFRecord, and this is {reads} to {writes}. See --from and --to.")
    limits = {
        **dict.fromkeys(_ONLY_WRITING, ("writing TFRecord", writes, writes == TFRECORD)),
        **dict.fromkeys(
            _ONLY_WRITING & TfdsWriting.__annotations__.keys(),
            ("writing TFRecord", writes, writes in (TFRECORD, TFDS)),
        ),
        **dict.fromkeys(("name", "as_split"), ("writing TFDS", writes, writes == TFDS)),
        **dict.fromkeys(
            ("on_corrupt", "max_record_size", "version", "split", "on_mismatch"),
            ("reading TFRecord", reads, reads == TFRECORD),
        ),
        "encoding": ("reading text", reads, reads in TEXT),
        "date_format": ("reading CSV", reads, reads == "csv"),
    }
    for name, (purpose, found, applies) in limits.items():
        is_default = name in ("on_corrupt", "max_record_size") and given.get(name) in (DEFAULTS[name], "1GiB")
        if name in given and not (applies or is_default):
            raise OptionError(f"--{name.replace('_', '-')} applies only to {purpose}, not {found}.")


@contextlib.contextmanager
def _other_formats_suggested(is_guessed: bool) -> Iterator[None]:
    try:
        yield
    except CorruptRecordError as error:
        if is_guessed and error.offset == 0:
            error.args = (f"{error.args[0]} If it has another format, name that with --from.",)
        raise


def _share_out(
    typing: dict[str, Any], writes: str, *, keeps_columns: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for reading TFRecord, and those for writing it again.

    Types are settled by the read, and travel with the batches. A record type says what to write, since
    the source's is in its content; and a schema is named again, for the manifest, where it is unchanged.
    """
    record_type = typing.get("record_type")
    is_raw = str(record_type).lower() == "raw"
    reading = typing | {"record_type": record_type if is_raw or writes != TFRECORD else None}
    is_unchanged = keeps_columns and not any(map(typing.get, ("types", "shapes", "dynamic", "encodings")))
    kept = ("record_type", "schema", "registry") if is_unchanged else ("record_type",)
    return reading, {name: value for name, value in typing.items() if name in kept}
