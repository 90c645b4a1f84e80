"""The options of a read, once they have been validated."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from .._codec.planning import SchemaSpec
from .._io.frames import ReadRules
from .filters import Filter


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    spec: SchemaSpec = dataclasses.field(default_factory=SchemaSpec)
    rules: ReadRules = dataclasses.field(default_factory=ReadRules)
    columns: tuple[str, ...] | None = None
    filter: Filter = dataclasses.field(default_factory=Filter)
    limit: int | None = None
    infer: str | None = None
    path_column: str | None = None
    max_columns: int = 10_000
    storage_options: Mapping[str, Any] | None = None
    threads: int = 1
