"""The records of other files, byte for byte, as a payload."""

import collections
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from arrow_tfr_registry.errors import OptionError
from arrow_tfr_registry.union import union

from .._options import WriteOptions
from .._warnings import warn_all
from .._wire import framing
from ..convert.findings import Findings
from ..convert.notes import Notes, merge_notes
from ..storage.dataset import APPEND, OVERWRITE_PARTITIONS
from ..storage.frames import Damage, ReadRules, Records, read_frames
from ..storage.sink import Block
from ..storage.sources import Listing
from ..storage.trust import attach, confirm
from .content import Content


class CopyPayload:
    """Their schema comes along if all of the files have one. `watch` sees the records go by."""

    rows: int | None = None

    def __init__(
        self,
        listing: Listing,
        rules: ReadRules,
        options: WriteOptions,
        watch: Callable[[Iterable[Records]], Iterable[Records]],
    ) -> None:
        if options.mode in (APPEND, OVERWRITE_PARTITIONS):
            raise OptionError(
                f"records copied as bytes are not held against a schema, which mode={options.mode!r} needs."
            )
        self.damage: list[Damage] = []
        self._files = listing.files
        self._rules = rules
        self._watch = watch
        self._copied: collections.Counter[str] = collections.Counter()
        attach(self._files, {file.sidecar for file in self._files})
        self._promised = {file.url: file.entry.rows for file in self._files if file.entry}
        warn_all(listing.warnings + confirm(self._files, rules))

        descriptions = [*listing.empty, *(file.description for file in self._files)]
        schemas = [d.schema for d in descriptions if d and d.schema is not None]
        self.schema = union(schemas) if schemas and len(schemas) == len(descriptions) else None
        self._notes = [Notes.from_json(d.notes) for d in dict.fromkeys(descriptions) if d]
        if schemas and self.schema is None:
            warn_all(
                [
                    "only some of these files have a stored schema, so the copy has none and its types "
                    "will be inferred."
                ]
            )
        if self.schema is None and any(file.partition for file in self._files):
            warn_all(
                ["the values in the Hive folders' names are not in the records, so the copy lacks them."]
            )

    def blocks(self) -> Iterator[Block]:
        for records in self._watch(self._intact()):
            frames, bounds = framing.frame(records.data, records.starts, records.ends, pa.allocate_buffer)
            yield Block(frames, np.frombuffer(bounds, np.int64))

    def _intact(self) -> Iterator[Records]:
        for file in self._files:
            for unverified in read_frames(file, self._rules):
                records, error = unverified.verified(self._rules.skip)
                if error:
                    raise error
                self.damage += records.damage
                self._copied[file.url] += len(records)
                yield records

    def content(self) -> Content:
        return Content(
            self.schema, Findings(), Notes() if self.schema is None else merge_notes(self._notes, self.schema)
        )

    def shortfalls(self) -> list[str]:
        """What the manifests know to be gone, even where no damage shows."""
        return [
            f"{url}: its manifest lists {rows:,} records, and {self._copied[url]:,} are left"
            for url, rows in self._promised.items()
            if self._copied[url] < rows
        ]
