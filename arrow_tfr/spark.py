"""TFRecord for PySpark 4. `register(spark)` adds the format "tfrecord".

The reader does not implement `pushFilters`, because Spark would reuse a reader that was given one query's
filters for the next query too.
"""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.datasource import (
    DataSource,
    DataSourceArrowWriter,
    DataSourceReader,
    InputPartition,
    WriterCommitMessage,
)
from pyspark.sql.types import StructType

from arrow_tfr_errors import (
    LossWarning,
    OptionError,
    PrecisionWarning,
    SchemaError,
    TFRecordWarning,
    choose,
)
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.record_types import RAW
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.store import Registry, default_url
from arrow_tfr_storage.filesystem import locate

from ._dataset.log import Log
from ._dataset.manifest import Manifest
from ._objects.retyping import in_schema
from ._options.checks import byte_size
from ._options.declared import Reading, Writing, options_in
from ._options.resolve import read_options, write_options
from ._scan.plan import ScanPlan, plan_scan
from ._scan.splits import Split
from ._spark.options import parsed
from ._spark.types import as_spark_sends, from_spark, to_spark
from ._write.destination import new_write_id
from ._write.job import WriteJob
from ._write.options import APPEND, OVERWRITE, OVERWRITE_PARTITIONS
from ._write.receipts import Receipt
from ._write.tables import TablePayload

__all__ = ["register"]
_BLOCK_SIZE = 128 << 20
_READ_OPTIONS = (*options_in(Reading), "blocksize")


@contextlib.contextmanager
def _handling_losses(on_loss: str) -> Iterator[None]:
    """Turn warnings about lost data or precision into SchemaErrors, if `on_loss` is "error".

    A data source runs outside the user's process, so its warnings would reach only a log.
    """
    with warnings.catch_warnings(action="always", category=TFRecordWarning):
        if on_loss == "error":
            for category in (LossWarning, PrecisionWarning):
                warnings.simplefilter("error", category)
        try:
            yield
        except TFRecordWarning as loss:
            raise SchemaError(
                f'{loss} Spark cannot show a warning, so this is an error; the option onLoss="warn" logs it '
                "instead."
            ) from None


class _Reader(DataSourceReader):
    """Reads one split of a scan plan in each Spark task."""

    def __init__(
        self, source: "_Source", schema: StructType, splits: Sequence[Split], version: int | None
    ) -> None:
        self._source, self._schema, self._splits, self._version = source, schema, splits, version

    def __reduce__(self) -> tuple[Any, ...]:
        # The splits are not pickled, since each task gets its own in its partition.
        return _Reader, (self._source, self._schema, (), self._version)

    def partitions(self) -> list[InputPartition]:
        return [InputPartition((split, n, len(self._splits))) for n, split in enumerate(self._splits)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        schema = as_spark_sends(self._schema)
        with _handling_losses(self._source.on_loss):
            for split in self._with_own_writes(*partition.value):
                yield from (in_schema(batch, schema) for batch in split.batches() if len(batch))

    def _with_own_writes(self, planned: Split, number: int, count: int) -> list[Split]:
        """Return the splits for task `number` of `count`, allowing for this session's later commits.

        Spark plans a view once, and REFRESH TABLE does not reach a Python source. So each task also reads its
        share of the files appended since. If files were removed or there is a limit, it reads its share of a
        new plan instead.
        """
        commits = self._source.own_commits_since(self._version) if self._version else []
        if not commits:
            return [planned]
        plan = self._source.plan(self._schema, version=(self._version or 0) + len(commits))
        if plan.options.limit is not None or any(commit.removed or not commit.origin for commit in commits):
            return plan.splits(_BLOCK_SIZE)[number::count]
        added = {entry.path for commit in commits for entry in commit.files}
        files = [file for file in plan.snapshot.files if file.entry and file.entry.path in added]
        appended = dataclasses.replace(plan, snapshot=plan.snapshot.with_files(files))
        return [planned, *appended.splits(_BLOCK_SIZE)[number::count]]


@dataclasses.dataclass
class _Message(WriterCommitMessage):
    """What a write task sends to the driver. It has no receipt if the write is ignored."""

    receipt: Receipt | None


class _Writer(DataSourceArrowWriter):
    """Maps the steps of Spark's write onto a WriteJob."""

    def __init__(self, job: WriteJob, schema: pa.Schema, on_loss: str) -> None:
        self._job, self._schema, self._on_loss = job, schema, on_loss
        if not job.is_ignored:
            job.check(self._payload(iter(())).schema)
            job.begin(commits_here=False)

    def _payload(self, batches: Iterator[pa.RecordBatch]) -> TablePayload:
        """Convert Spark's batches to the write's schema, and wrap them for the write job to encode."""
        converted = (in_schema(batch, self._schema) for batch in batches)
        return TablePayload(pa.RecordBatchReader.from_batches(self._schema, converted), self._job.options)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Message:
        from pyspark import TaskContext

        task: Any = TaskContext.get()
        return _Message(
            None if self._job.is_ignored else self._job.write(self._payload(iterator), task.partitionId())
        )

    def commit(self, messages: list[Any]) -> None:
        if not self._job.is_ignored:
            with _handling_losses(self._on_loss):
                self._job.commit(
                    [message.receipt for message in messages] or [self._job.write(self._payload(iter(())))]
                )

    def abort(self, messages: list[Any]) -> None:
        self._job.abort()


def _stored_types(paths: list[str], given: dict[str, Any]) -> dict[tuple[str, str], pa.Field]:
    """Return the source's own fields, keyed by their name and their type after a round trip through Spark."""
    fields = {}
    with contextlib.suppress(SchemaError), warnings.catch_warnings(action="ignore"):
        schema = plan_scan(paths, read_options(given | {"columns": None}), lazily=True).schema.to_arrow()
        for field in schema:
            with contextlib.suppress(SchemaError):
                fields[field.name, str(from_spark(to_spark(pa.schema([field]))).types[0])] = field
    return fields


class _Source(DataSource):
    """The Spark data source. `register` makes a subclass whose attributes hold the session's settings."""

    format_name: str
    session: str | None = None  # an id for this registration, which the session's commits carry
    # `register` captures these four in the user's process, since the source runs in another.
    folder: str
    registry: str
    parallelism: int
    overwrite_mode: str
    _plan: ScanPlan | None = None

    @classmethod
    def name(cls) -> str:
        return cls.format_name

    def _options(self, *known: str) -> tuple[list[str], dict[str, Any], str]:
        """Return the paths, the parsed options and the value of onLoss. `known` names the valid options."""
        paths, given = parsed(self.options, [*known, "on_loss"], self.folder)
        given.setdefault("threads", 1)
        if isinstance(given.get("schema"), str) and "registry" not in given:
            given["registry"] = Registry(self.registry)
        return paths, given, choose("onLoss", given.pop("on_loss", "error"), ("error", "warn"))

    @property
    def on_loss(self) -> str:
        """The value of the option that says whether a loss of values is an error or a warning."""
        return self._options(*_READ_OPTIONS)[2]

    def own_commits_since(self, version: int) -> list[Manifest]:
        """Return the dataset's commits after a version, up to the last one that this session made."""
        paths, given, _ = self._options(*_READ_OPTIONS)
        log = Log(*locate(paths[0], given.get("storage_options")))
        commits = log.commits(range(version + 1, log.newest + 1))
        return commits[: max((n for n, c in enumerate(commits, 1) if c.session == self.session), default=0)]

    def plan(self, asked: StructType | None, **overrides: Any) -> ScanPlan:
        """Plan the read. `asked` is Spark's schema, which selects columns and overrides types that differ."""
        paths, given, on_loss = self._options(*_READ_OPTIONS)
        given |= overrides
        if given.get("record_type") == RAW:
            given.setdefault(
                "schema",
                Schema([Field(asked.names[0] if asked else "byteArray", pa.binary())], record_type=RAW),
            )
        with _handling_losses(on_loss):
            if asked is None:
                return plan_scan(paths, read_options(given), lazily=True)
            given["columns"] = [name for name in asked.names if name not in (given.get("dynamic") or ())]
            declared = from_spark(asked)
            with contextlib.suppress(SchemaError):
                plan = plan_scan(paths, read_options(given), lazily=True)
                plan = dataclasses.replace(plan, conversion=plan.conversion.project(asked.names))
                if from_spark(to_spark(plan.schema.to_arrow())) == declared:
                    return plan
            stored = _stored_types(paths, given)
            declared = pa.schema(stored.get((field.name, str(field.type)), field) for field in declared)
            plan = plan_scan(paths, read_options({"schema": declared} | given), lazily=True)
        return dataclasses.replace(plan, conversion=plan.conversion.project(asked.names))

    def schema(self) -> StructType:
        self._plan = self.plan(None)
        return to_spark(self._plan.schema.to_arrow())

    def reader(self, schema: StructType) -> _Reader:
        _, given, _ = self._options(*_READ_OPTIONS)
        plan, self._plan = self._plan or self.plan(schema), None
        bytes_per_task = sum(file.size for file in plan.snapshot.files) // self.parallelism + (1 << 20)
        size = byte_size("blocksize", given.get("blocksize", min(max(bytes_per_task, 4 << 20), _BLOCK_SIZE)))
        return _Reader(
            self,
            schema,
            plan.splits(size),
            None if given.keys() & {"version", "since_version"} else plan.snapshot.version,
        )

    def writer(self, schema: StructType, overwrite: bool) -> _Writer:
        """Plan a write on the driver, and return the writer that Spark sends to its tasks."""
        paths, given, on_loss = self._options(*options_in(Writing), "partition_overwrite_mode")
        default_how = self.overwrite_mode if given.get("partition_on") else "static"
        # The session's mode was captured by `register`, and may have changed since.
        is_guessed = "partition_overwrite_mode" not in given
        how = choose(
            "partitionOverwriteMode",
            given.pop("partition_overwrite_mode", default_how),
            ("static", "dynamic"),
        )
        if not overwrite:
            mode = APPEND
        elif how == "dynamic":
            mode = OVERWRITE_PARTITIONS
        else:
            mode = OVERWRITE
        options = dataclasses.replace(
            write_options({"mode": mode} | given), session=self.session, guards_partitions=is_guessed
        )
        if overwrite != (options.mode in (OVERWRITE, OVERWRITE_PARTITIONS)):
            raise OptionError(
                f'the option mode={options.mode!r} needs .mode("{APPEND if overwrite else OVERWRITE}").'
            )
        return _Writer(WriteJob(paths[0], options, is_table=True, in_tasks=True), from_spark(schema), on_loss)


def register(spark: SparkSession, name: str = "tfrecord") -> None:
    """Let a Spark session read and write TFRecord files. arrow-tfr must be installed on the executors too.

    Args:
        spark: The session.
        name: The name of the format. Choose another where spark-tfrecord's JAR is loaded, since Spark prefers
            that for "tfrecord".

    Examples:
        >>> import pyspark.sql, arrow_tfr.spark
        >>> spark = pyspark.sql.SparkSession.builder.master("local[1]").getOrCreate()
        >>> arrow_tfr.spark.register(spark)
        >>> spark.range(3).write.format("tfrecord").mode("append").save("ids")
        >>> spark.read.format("tfrecord").load("ids").count()
        3
    """
    context = getattr(spark, "_sc", None)  # Spark Connect has none.
    settings = {
        "format_name": name,
        "session": new_write_id(),
        "folder": os.getcwd(),
        "registry": default_url(),
        "parallelism": context.defaultParallelism if context else 8,
        "overwrite_mode": spark.conf.get("spark.sql.sources.partitionOverwriteMode", "static"),
    }
    spark.dataSource.register(type("TFRecordSource", (_Source,), settings))
