"""The options of a write, once they have been validated."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from arrow_tfr_errors import OptionError

from .._codec.planning import SchemaSpec
from .._dataset.snapshot import Snapshot

INFER = "infer"
MODES = ("error", "overwrite", "append", "overwrite_partitions", "upsert", "ignore")
ERROR, OVERWRITE, APPEND, OVERWRITE_PARTITIONS, UPSERT, IGNORE = MODES


@dataclasses.dataclass(frozen=True)
class WriteOptions:
    """The validated options of one write."""

    spec: SchemaSpec = dataclasses.field(default_factory=SchemaSpec)
    compression: str | None = INFER
    compression_level: int | None = None
    mode: str | None = None
    partition_on: tuple[str, ...] | None = None  # None where the user has not said
    max_rows_per_file: int | None = None
    max_bytes_per_file: int | None = None
    manifest: bool = True
    storage_options: Mapping[str, Any] | None = None
    threads: int = 1
    if_version: int | None = None
    keep_history: bool | None = None  # None where the user has not said
    on: tuple[str, ...] | None = None
    metadata: dict[str, Any] | None = None
    idempotency_key: str | None = None  # as its digest
    embed_schema: bool = True
    single_writer: bool = False
    # Refuse an overwrite that would drop partitions which it does not write.
    guards_partitions: bool = False
    # The rows are a selection, so the categories that they do not use may be private.
    drops_unused_categories: bool = False
    file_mode: int | None = None  # the permissions of new local files, if not the default ones

    session: str | None = None  # the id of the Spark session that writes
    origins: tuple[tuple[str, int], ...] = ()  # the dataset folders and versions that the rows were read from

    def __post_init__(self) -> None:
        if (self.mode == UPSERT) != bool(self.on):
            raise OptionError('mode="upsert" and on= go together, as in mode="upsert", on=["id"].')

    @property
    def needs_folder(self) -> bool:
        """Whether any option is set that only a dataset folder supports."""
        return bool(self.partitions or self.max_rows_per_file or self.max_bytes_per_file or self.needs_log)

    @property
    def needs_log(self) -> bool:
        """Whether any option is set that needs a commit log."""
        return any(
            [self.keep_history, self.on, self.metadata, self.idempotency_key, self.if_version is not None]
        )

    def reading(self, snapshot: Snapshot) -> "WriteOptions":
        """Return a copy that records which dataset versions the rows are read from."""
        is_selection = any(file.chosen for file in snapshot.files)
        return dataclasses.replace(
            self, origins=tuple(set(snapshot.origins)), drops_unused_categories=is_selection
        )

    @property
    def partitions(self) -> tuple[str, ...]:
        """The names of the partition columns, if any."""
        return self.partition_on or ()

    @property
    def adds_to_data(self) -> bool:
        """Whether the mode keeps existing data and adds to it."""
        return self.mode in (APPEND, OVERWRITE_PARTITIONS, UPSERT)
