"""TFRecord for PySpark 4. `register(spark)` adds the format "tfrecord".

It has no `pushFilters`: Spark uses a reader that was given one query's filters for the next query too.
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

from ._objects.retyping import in_schema
from ._options.checks import byte_size
from ._options.declared import Reading, Writing
from ._options.resolve import read_options, write_options
from ._scan.plan import ScanPlan, plan_scan
from ._spark.options import parsed
from ._spark.types import as_spark_sends, from_spark, to_spark
from ._write.job import WriteJob
from ._write.options import APPEND, OVERWRITE, OVERWRITE_PARTITIONS
from ._write.receipts import Receipt
from ._write.tables import TablePayload

__all__ = ["register"]


@contextlib.contextmanager
def _losses(on_loss: str) -> Iterator[None]:
    """All this runs in other processes than the user's, whose warnings reach only a log."""
    with warnings.catch_warnings(action="always", category=TFRecordWarning):
        for category in (LossWarning, PrecisionWarning) if on_loss == "error" else ():
            warnings.simplefilter("error", category)
        try:
            yield
        except TFRecordWarning as loss:
            raise SchemaError(
                f'{loss} Spark cannot show a warning, so this is an error; the option onLoss="warn" logs it '
                "instead."
            ) from None


class _Reader(DataSourceReader):
    def __init__(self, splits: Sequence[Any], schema: pa.Schema, on_loss: str) -> None:
        self._splits, self._schema, self._on_loss = splits, schema, on_loss

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, ((), self._schema, self._on_loss)  # Each task gets its own split.

    def partitions(self) -> list[InputPartition]:
        return list(map(InputPartition, self._splits))

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        with _losses(self._on_loss):
            yield from (in_schema(batch, self._schema) for batch in partition.value.batches() if len(batch))


@dataclasses.dataclass
class _Message(WriterCommitMessage):
    receipt: Receipt | None


class _Writer(DataSourceArrowWriter):
    def __init__(self, job: WriteJob, schema: pa.Schema, on_loss: str) -> None:
        self._job, self._schema, self._on_loss = job, schema, on_loss
        if not job.is_ignored:
            job.check(self._payload(iter(())).schema)
            job.begin(commits_here=False)

    def _payload(self, batches: Iterator[pa.RecordBatch]) -> TablePayload:
        own = (in_schema(batch, self._schema) for batch in batches)
        return TablePayload(pa.RecordBatchReader.from_batches(self._schema, own), self._job.options)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Message:
        from pyspark import TaskContext

        task: Any = TaskContext.get()
        return _Message(
            None if self._job.is_ignored else self._job.write(self._payload(iterator), task.partitionId())
        )

    def commit(self, messages: list[Any]) -> None:
        if not self._job.is_ignored:
            with _losses(self._on_loss):
                self._job.commit(
                    [message.receipt for message in messages] or [self._job.write(self._payload(iter(())))]
                )

    def abort(self, messages: list[Any]) -> None:
        self._job.abort()


def _stored_types(paths: list[str], given: dict[str, Any]) -> dict[tuple[str, str], pa.Field]:
    """The source's own fields, by their names and the types that they have in Spark."""
    fields = {}
    with contextlib.suppress(SchemaError), warnings.catch_warnings(action="ignore"):
        schema = plan_scan(paths, read_options(given | {"columns": None}), lazily=True).schema.to_arrow()
        for field in schema:
            with contextlib.suppress(SchemaError):
                fields[field.name, str(from_spark(to_spark(pa.schema([field]))).types[0])] = field
    return fields


class _Source(DataSource):
    format_name: str
    folder: str  # These four are as they were in the user's process.
    registry: str
    parallelism: int
    overwrite_mode: str
    _plan: ScanPlan | None = None

    @classmethod
    def name(cls) -> str:
        return cls.format_name

    def _options(self, *known: str) -> tuple[list[str], dict[str, Any], str]:
        paths, given = parsed(self.options, [*known, "on_loss"], self.folder)
        given.setdefault("threads", 1)
        if isinstance(given.get("schema"), str) and "registry" not in given:
            given["registry"] = Registry(self.registry)
        return paths, given, choose("onLoss", given.pop("on_loss", "error"), ("error", "warn"))

    def _planned(self, asked: StructType | None) -> ScanPlan:
        """A schema that is asked for chooses columns, and declares the types that differ from ours."""
        paths, given, on_loss = self._options(*Reading.__annotations__, "blocksize")
        if str(given.get("record_type")).lower() == RAW:
            given.setdefault(
                "schema",
                Schema([Field(asked.names[0] if asked else "byteArray", pa.binary())], record_type=RAW),
            )
        with _losses(on_loss):
            if asked is None:
                return plan_scan(paths, read_options(given), lazily=True)
            given["columns"] = [name for name in asked.names if name not in (given.get("dynamic") or ())]
            declared = from_spark(asked)
            with contextlib.suppress(SchemaError):
                plan = plan_scan(paths, read_options(given), lazily=True)
                plan = dataclasses.replace(plan, conversion=plan.conversion.project(asked.names))
                if from_spark(to_spark(plan.schema.to_arrow())) == declared:
                    return plan
            own = _stored_types(paths, given)
            declared = pa.schema(own.get((field.name, str(field.type)), field) for field in declared)
            plan = plan_scan(paths, read_options({"schema": declared} | given), lazily=True)
        return dataclasses.replace(plan, conversion=plan.conversion.project(asked.names))

    def schema(self) -> StructType:
        self._plan = self._planned(None)
        return to_spark(self._plan.schema.to_arrow())

    def reader(self, schema: StructType) -> _Reader:
        _, given, on_loss = self._options(*Reading.__annotations__, "blocksize")
        plan, self._plan = self._plan or self._planned(schema), None
        share = sum(file.size for file in plan.snapshot.files) // self.parallelism + (1 << 20)
        size = byte_size("blocksize", given.get("blocksize", min(max(share, 4 << 20), 128 << 20)))
        return _Reader(plan.splits(size), as_spark_sends(schema), on_loss)

    def writer(self, schema: StructType, overwrite: bool) -> _Writer:
        paths, given, on_loss = self._options(*Writing.__annotations__, "partition_overwrite_mode")
        usual = self.overwrite_mode if given.get("partition_on") else "static"
        how = choose(
            "partitionOverwriteMode", given.pop("partition_overwrite_mode", usual), ("static", "dynamic")
        )
        mode = APPEND if not overwrite else OVERWRITE_PARTITIONS if how == "dynamic" else OVERWRITE
        options = write_options({"mode": mode} | given)
        if overwrite != (options.mode in (OVERWRITE, OVERWRITE_PARTITIONS)):
            raise OptionError(
                f'the option mode={options.mode!r} needs .mode("{APPEND if overwrite else OVERWRITE}").'
            )
        return _Writer(WriteJob(paths[0], options, is_table=True, in_tasks=True), from_spark(schema), on_loss)


def register(spark: SparkSession, name: str = "tfrecord") -> None:
    """Let this session read and write the format `name`. arrow-tfr must be installed on the executors too.

    Give another name where spark-tfrecord's JAR is loaded, since Spark prefers that.
    """
    context = getattr(spark, "_sc", None)  # Spark Connect has none.
    settings = {
        "format_name": name,
        "folder": os.getcwd(),
        "registry": default_url(),
        "parallelism": context.defaultParallelism if context else 8,
        "overwrite_mode": spark.conf.get("spark.sql.sources.partitionOverwriteMode", "static"),
    }
    spark.dataSource.register(type("TFRecordSource", (_Source,), settings))
