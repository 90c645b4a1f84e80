"""Converting from one table format to another, where one of them is TFRecord."""

import dataclasses
import functools
import os
import re
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import CorruptRecordError, OptionError, SchemaError
from arrow_tfr_registry.record_types import SEQUENCE_EXAMPLE, is_example
from arrow_tfr_registry.schema import layout_of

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
from .._options.declared import Layout, Reading, TfdsWriting, Types, Typing, Writing, options_in
from .._options.resolve import checked, read_options, write_options
from .._progress import Advance, reported
from .._scan.changes import resolve_source
from .._scan.options import ReadOptions
from .._scan.pipeline import report
from .._scan.plan import plan_scan
from .._tfds.folder import split_sizes
from .._write.copy import CopyPayload
from .._write.job import WriteJob
from .._write.options import ERROR
from .._write.result import WriteResult
from .._write.tables import TablePayload
from .dataset import open_dataset
from .tfds import write_tfds
from .writing import write_table

_TYPING = options_in(Typing).keys()
_READING = options_in(Reading).keys() - _TYPING - {"compression"}
_WRITING = options_in(Writing).keys() - _TYPING
# With any of these options, records must be decoded and encoded again, and cannot be copied as bytes.
_CHANGES_RECORDS = {
    *options_in(Layout),
    "columns",
    "filters",
    "partition_on",
    "include_path_column",
    "on_mismatch",
}


@dataclasses.dataclass
class _ConvertJob:
    """One run of `convert`.

    `given` has the reading and writing options that the user gave. `advance` is called with each number of
    rows done.
    """

    source: list[str]
    destination: str
    source_format: str
    destination_format: str
    given: Mapping[str, Any]
    advance: Advance

    def _given_in(self, *groups: Collection[str]) -> dict[str, Any]:
        """Return the given options whose names are in any of the groups."""
        return {name: value for name, value in self.given.items() if any(name in group for group in groups)}

    def check_options_apply(self) -> None:
        """Refuse any option that these two formats would leave without effect."""
        reads, writes = self.source_format, self.destination_format
        if TFRECORD not in (reads, writes) and writes != TFDS:
            raise OptionError(
                f"one side must be TFRecord, and this is {reads} to {writes}. See --from and --to."
            )
        only_writing = _WRITING - _READING
        # Each entry has some options, what they are for, the format in use, and the formats that allow them.
        limits = [
            (only_writing - options_in(TfdsWriting).keys(), "writing TFRecord", writes, [TFRECORD]),
            (only_writing - {"mode"}, "writing TFRecord", writes, [TFRECORD, TFDS]),
            ({"name", "as_split"}, "writing TFDS", writes, [TFDS]),
            ({"keep_formulas"}, "writing CSV", writes, ["csv"]),
            (
                {
                    "on_corrupt",
                    "max_record_size",
                    "version",
                    "since_version",
                    "split",
                    "on_mismatch",
                    "index_dir",
                },
                "reading TFRecord",
                reads,
                [TFRECORD],
            ),
            ({"infer", "max_columns"}, "reading TFRecord or text", reads, [TFRECORD, *TEXT]),
            ({"encoding"}, "reading text", reads, TEXT),
            ({"date_format"}, "reading CSV", reads, ["csv"]),
            ({"embed_files", "allow_outside"}, "reading another format", reads, [*TEXT, "parquet", "arrow"]),
        ]
        for names, purpose, found, formats in limits:
            if found not in formats and (name := min(self.given.keys() & names, default=None)):
                flag = "no-manifest" if name == "manifest" else name.replace("_", "-")
                raise OptionError(f"--{flag} applies only to {purpose}, not {found}.")

    def from_other_format(self) -> WriteResult:
        """Convert a CSV, JSON Lines, Parquet or Arrow IPC source."""
        read = read_options(self._given_in(_READING, _TYPING))
        reader = open_input(
            Input(
                self.source,
                self.source_format,
                read,
                **self._given_in({"encoding", "date_format", "embed_files", "allow_outside"}),
            )
        )
        return self._write(reader, self._given_in(_TYPING), Snapshot())

    def from_tfrecord(self) -> WriteResult:
        """Convert a TFRecord source. Records are copied as bytes if no option changes them."""
        read = read_options(self._given_in(_READING))
        if self.destination_format == TFDS and not read.split:
            splits = split_sizes(self.source, read.storage_options)
            if splits:
                return self._copy_splits(splits, read)
        snapshot = resolve_source(self.source, read.of_whole(self.source))
        write = write_options(self._given_in(_WRITING)).reading(snapshot)
        is_changed = (
            read.limit is not None
            or "shuffle" in self.given
            or any(self._given_in(_CHANGES_RECORDS).values())
        )
        if self.destination_format == TFRECORD and not (
            is_changed or write.adds_to_data or any(f.partition for f in snapshot.files)
        ):
            # Copy the records without decoding them, since they need not be Examples.
            payload = CopyPayload(snapshot, read, write, self.advance)
            result = WriteJob(self.destination, write, is_table=False).run(lambda _: payload)
            report(payload.damage)
            return result
        for_reading, for_writing = self._split_typing_options()
        plan = plan_scan(snapshot, read_options(self._given_in(_READING) | for_reading), infer="all")
        return self._write(plan.reader(), for_writing, snapshot)

    def _copy_splits(self, splits: Iterable[str], read: ReadOptions) -> WriteResult:
        """Merge TFDS folders into one, in which each split has the rows of all the folders that have it."""
        chosen = (
            {self.given["as_split"]: "all"} if "as_split" in self.given else {name: name for name in splits}
        )
        readers = {}
        for name, split in chosen.items():
            folders = [
                f for f in self.source if split in ("all", *(split_sizes(f, read.storage_options) or ()))
            ]
            options = read_options(self._given_in(_READING, _TYPING) | {"split": split})
            readers[name] = self._with_progress(plan_scan(folders, options).reader())
        return self._write_tfds(readers, {})

    def _split_typing_options(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Divide the typing options into those for reading TFRecord and those for writing the output.

        Column types are applied by the read, and the batches carry them to the write. A record type describes
        the output, since the source's is detected from its content. If no option changes the columns, the
        schema goes to the write too, so that the manifest can name it.
        """
        typing = self._given_in(_TYPING)
        for_reading = dict(typing)
        if self.destination_format == TFRECORD and is_example(checked(typing)["record_type"]):
            for_reading.pop("record_type", None)
        changes = self._given_in(
            {"columns", "include_path_column", "types", "shapes", "dynamic", "encodings"}
        )
        kept = ("record_type",) if changes else ("record_type", "schema", "registry")
        for_writing = self._given_in(kept, {"message", "descriptors"})
        return for_reading, for_writing if self.destination_format == TFRECORD else {}

    def _write(self, reader: pa.RecordBatchReader, typing: dict[str, Any], snapshot: Snapshot) -> WriteResult:
        """Write the batches in the destination's format. `snapshot` is the TFRecord source, or is empty."""
        counted, given = self._with_progress(reader), self.given
        if "shuffle" in given:
            drops = self.destination_format != TFRECORD or bool(given.get("drop_unknown_fields"))
            counted = _shuffled(counted, given["shuffle"], checked(given)["threads"], drops)
        if self.destination_format == TFDS:
            # By default, keep the name of the one split that was read, such as "test" from "test[:10%]".
            split = re.fullmatch(r"\s*(?!all\s*$)([\w-]+)\s*(\[[^+]*)?", given.get("split", ""))
            return self._write_tfds(
                {given.get("as_split") or (split[1] if split else "train"): counted}, typing
            )
        if self.destination_format != TFRECORD:
            storage_options = given.get("storage_options")
            return write_output(
                self.destination_format,
                counted,
                self.destination,
                storage_options,
                "keep_formulas" in given,
                given["mode"],
            )
        options = write_options(self._given_in(_WRITING) | typing).reading(snapshot)
        if self._given_in({"filters", "limit"}):
            options = dataclasses.replace(options, drops_unused_categories=True)
        return WriteJob(self.destination, options, is_table=True).run(
            functools.partial(TablePayload, counted)
        )

    def _write_tfds(
        self, splits: Mapping[str, pa.RecordBatchReader], typing: Mapping[str, Any]
    ) -> WriteResult:
        """Write the splits as a TFDS folder, with those of the user's options that apply to one."""
        options = self._given_in(_WRITING, {"name"}) | {
            n: v for n, v in typing.items() if n in options_in(Types)
        }
        return write_tfds(splits, self.destination, **options)

    def _with_progress(self, reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
        """Wrap a reader so that each batch that is read counts as progress."""
        return pa.RecordBatchReader.from_batches(reader.schema, reported(reader, self.advance))


def _shuffled(
    reader: pa.RecordBatchReader, seed: int, threads: int, drop_unknown_fields: bool
) -> pa.RecordBatchReader:
    """Return a stream's rows in the order of `Dataset.shuffle`. They pass through a temporary file."""

    def batches() -> Iterator[pa.RecordBatch]:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "rows.tfrecord")
            try:
                with warnings.catch_warnings(action="ignore"):  # The real write gives them.
                    write_table(
                        reader, path, threads=threads, drop_unknown_fields=drop_unknown_fields, **layout
                    )
            except SchemaError as error:
                error.path = None if (error.path or "").endswith(os.path.basename(path)) else error.path
                raise
            for batch in open_dataset(path, threads=threads).shuffle(seed)._plan.batches():
                yield batch.cast(reader.schema)

    layout: dict[str, Any] = {} if layout_of(reader.schema) else {"record_type": SEQUENCE_EXAMPLE}
    return pa.RecordBatchReader.from_batches(reader.schema, batches())


def convert_source(
    source: list[str],
    destination: str,
    from_: str | None,
    to: str | None,
    given: Mapping[str, Any],
    advance: Advance,
) -> WriteResult:
    """Convert a source to another format, and write it to `destination`.

    The formats `from_` and `to` are guessed if they are None. An option in `given` that does not apply to
    them is an error. `advance` is called with each number of rows done.
    """
    # Checking all the options here refuses a bad value before any file is opened.
    values = checked(given)
    storage_options, given = values["storage_options"], {**given, "mode": values["mode"] or ERROR}
    reads = TFRECORD if "split" in given and not from_ else source_format(source, from_, storage_options)
    conversion = _ConvertJob(source, destination, reads, destination_format(destination, to), given, advance)
    conversion.check_options_apply()
    try:
        return conversion.from_tfrecord() if reads == TFRECORD else conversion.from_other_format()
    except CorruptRecordError as error:
        if from_ is None and error.offset == 0:
            error.args = (f"{error.args[0]} If it has another format, name that with --from.",)
        raise
