"""A payload that copies the records of other files, byte for byte."""

import collections
from collections.abc import Callable, Iterator

from arrow_tfr_errors import OptionError
from arrow_tfr_registry.union import union

from .._codec.diagnostics import Diagnostics
from .._codec.encoder import frame_payloads
from .._codec.metadata import TableMetadata, merge_metadata
from .._dataset.snapshot import Snapshot
from .._io.frames import Damage
from .._io.writer import Block
from .._scan.options import ReadOptions
from .._scan.pipeline import verified_records
from .._warnings import warn_all
from .options import WriteOptions
from .payload import Content


class CopyPayload:
    """The records of a snapshot, copied without decoding.

    The copy has a schema only if every source file has a stored one. `advance` is called with the number of
    records in each chunk, to report progress. `damage` collects the corrupt parts that were skipped.
    """

    rows: int | None = None

    def __init__(
        self, snapshot: Snapshot, read: ReadOptions, options: WriteOptions, advance: Callable[[int], None]
    ) -> None:
        if options.adds_to_data:
            raise OptionError(
                f"records copied as bytes are not held against a schema, which mode={options.mode!r} needs."
            )
        self.damage: list[Damage] = []
        self._read = read
        self._advance = advance
        self._copied: collections.Counter[str] = collections.Counter()
        self._expected_rows = {file.url: file.entry.rows for file in snapshot.described().files if file.entry}
        snapshot.warn()
        snapshot = snapshot.checked(read.frame_options)
        self._files = snapshot.files

        descriptions = [*snapshot.empty, *(file.description for file in self._files)]
        schemas = [d.schema for d in descriptions if d and d.schema is not None]
        self.schema = union(schemas) if schemas and len(schemas) == len(descriptions) else None
        self._metadata = [description.metadata for description in snapshot.descriptions]
        self._other_keys = max(
            (description.other_keys or "" for description in snapshot.descriptions), default=""
        )
        if schemas and self.schema is None:
            warn_all(
                [
                    "only some of these files have a stored schema, so the copy has none and its types will "
                    "be inferred."
                ]
            )
        if self.schema is None and any(file.partition for file in self._files):
            warn_all(
                ["the values in the Hive folders' names are not in the records, so the copy lacks them."]
            )

    def blocks(self) -> Iterator[Block]:
        for records in verified_records(self._files, self._read, on_damage=self.damage.extend):
            self._copied[records.positions.file.url] += len(records)
            self._advance(len(records))
            yield Block(*frame_payloads(records.data, records.starts, records.ends))

    def content(self) -> Content:
        return Content(
            self.schema,
            Diagnostics(),
            TableMetadata() if self.schema is None else merge_metadata(self._metadata, self.schema),
            other_keys=self._other_keys or None,
        )

    def shortfalls(self) -> list[str]:
        """Return a message for each file that gave fewer records than its manifest lists.

        This finds lost records even where the file shows no damage.
        """
        return [
            f"{url}: its manifest lists {rows:,} records, and {self._copied[url]:,} are left"
            for url, rows in self._expected_rows.items()
            if self._copied[url] < rows
        ]
