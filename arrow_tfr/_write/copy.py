"""A payload that copies the records of other files, byte for byte."""

import collections
from collections.abc import Iterator

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.union import union

from .._codec.diagnostics import Diagnostics
from .._codec.inference import is_inferable
from .._codec.metadata import TableMetadata, merge_metadata
from .._codec.survey import Surveyor
from .._dataset.embedded import another_schema, header_for, with_embedded_schemas
from .._dataset.snapshot import Snapshot
from .._io.embedding import headers_in, without_headers
from .._io.frames import Damage
from .._io.writer import Block
from .._progress import Advance
from .._scan.options import ReadOptions
from .._scan.pipeline import verified_records
from .options import WriteOptions
from .payload import Content


class CopyPayload:
    """The records of a snapshot, copied without decoding.

    The copy has a schema only if every source file has a stored one. `advance` is called with the number of
    records in each chunk, to report progress. `damage` collects the corrupt parts that were skipped.
    """

    def __init__(
        self, snapshot: Snapshot, read: ReadOptions, options: WriteOptions, advance: Advance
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
        snapshot.emit_warnings()
        snapshot = snapshot.checked(read.frame_options)
        snapshot = snapshot.with_files(with_embedded_schemas(snapshot.files, read.frame_options))
        self._files = snapshot.files

        descriptions = [*snapshot.empty, *(file.description for file in self._files)]
        schemas = [d.schema for d in descriptions if d and d.schema is not None]
        self.schema = union(schemas) if schemas and len(schemas) == len(descriptions) else None
        parts = [description.metadata for description in snapshot.descriptions]
        self._metadata = TableMetadata() if self.schema is None else merge_metadata(parts, self.schema)
        self._headers = {
            is_exact: header_for(self.schema, self._metadata, is_exact=is_exact, embeds=options.embed_schema)
            for is_exact in (False, True)
        }
        self._other_keys = max(
            (description.other_keys or "" for description in snapshot.descriptions), default=""
        )
        if self.schema is None and not all(map(is_inferable, schemas)):
            raise SchemaError(
                "only some of these files have a stored schema, and a copy of them all would lose its types. "
                "Copy them apart, or give the schema."
            )

    def blocks(self) -> Iterator[Block]:
        surveyor = Surveyor(self.schema)
        for records in verified_records(self._files, self._read, on_damage=self.damage.extend):
            self._copied[records.positions.file.url] += len(records)
            self._advance(len(records))
            file = records.positions.file
            for index, header in headers_in(records) if file.header else ():
                if file.header and header.schema != file.header.schema:
                    raise another_schema(records.where(index))
            yield surveyor.surveyed(
                Block.of_payloads(*without_headers(records), header=self._headers[file.is_exact])
            )

    def content(self) -> Content:
        return Content(
            self.schema,
            Diagnostics(),
            self._metadata,
            other_keys=self._other_keys or None,
            header=self._headers[any(file.is_exact for file in self._files)],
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
