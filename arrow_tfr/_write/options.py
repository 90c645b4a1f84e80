"""The options of a write, once they have been validated."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from .._codec.planning import SchemaSpec

INFER = "infer"
MODES = ("error", "overwrite", "append", "overwrite_partitions", "ignore")
ERROR, OVERWRITE, APPEND, OVERWRITE_PARTITIONS, IGNORE = MODES


@dataclasses.dataclass(frozen=True)
class WriteOptions:
    spec: SchemaSpec = dataclasses.field(default_factory=SchemaSpec)
    compression: str | None = INFER
    level: int | None = None
    mode: str | None = None
    partition_on: tuple[str, ...] | None = None  # None where the user has not said
    max_rows: int | None = None
    max_bytes: int | None = None
    manifest: bool = True
    storage_options: Mapping[str, Any] | None = None
    threads: int = 1

    @property
    def partitions(self) -> tuple[str, ...]:
        return self.partition_on or ()

    @property
    def adds_to_data(self) -> bool:
        return self.mode in (APPEND, OVERWRITE_PARTITIONS)
