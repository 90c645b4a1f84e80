"""The options of a read, once they have been validated."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from .._codec.planning import SchemaSpec
from .._dataset.index_cache import IndexCache
from .._dataset.indexes import Indexes
from .._dataset.versions import Version
from .._filter.syntax import Filter
from .._io.files import File
from .._io.frames import FrameOptions
from .._tfds.folder import whole_split

_MOST_MARKS = 12 << 20  # the limit on index marks in memory for all files together, at 16 bytes each


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The validated options of a read."""

    spec: SchemaSpec = dataclasses.field(default_factory=SchemaSpec)
    frame_options: FrameOptions = dataclasses.field(default_factory=FrameOptions)
    columns: tuple[str, ...] | None = None
    filters: Filter | None = None
    limit: int | None = None
    infer: str | None = None
    path_column: str | None = None
    max_columns: int = 10_000
    storage_options: Mapping[str, Any] | None = None
    threads: int = 1
    version: Version | None = None
    since_version: Version | None = None
    split: str | None = None
    index_dir: str | None = None
    nulls_mismatches: bool = False  # whether a value that does not fit its type is read as null

    def indexes_for(self, files: Sequence[File]) -> Indexes:
        """Return an empty collection of indexes for these files."""
        cache = IndexCache.at(self.index_dir, self.storage_options)
        return Indexes(
            self.frame_options, cache, self.threads, _MOST_MARKS / (sum(file.size for file in files) or 1)
        )

    def of_whole(self, source: Any) -> "ReadOptions":
        """Return the options for a command that describes or copies a source, so with every TFDS split."""
        if self.split or self.version or self.since_version is not None:
            return self
        return dataclasses.replace(self, split=whole_split(source, self.storage_options))

    @property
    def settles_types(self) -> bool:
        """Whether any option other than the choice of columns can affect the schema."""
        return (
            self.spec != SchemaSpec()
            or self.since_version is not None
            or bool(self.infer or self.path_column or self.version or self.split or self.nulls_mismatches)
        )

    @property
    def chooses(self) -> bool:
        """Whether the options ask for anything but all the rows and columns, read in the default way."""
        narrows = self.columns is not None or self.limit is not None or self.filters is not None
        return narrows or self.settles_types or self.frame_options != FrameOptions()

    def over(self, earlier: "ReadOptions") -> "ReadOptions":
        """Return these options, with those that they leave unset taken from the earlier ones."""
        unset = ReadOptions()
        names = [
            name
            for name in ("frame_options", "columns", "path_column", "nulls_mismatches", "index_dir")
            if getattr(self, name) == getattr(unset, name)
        ]
        unchanged = {name: getattr(earlier, name) for name in names}
        return dataclasses.replace(self, spec=self.spec.over(earlier.spec), **unchanged)
