"""What every write returns."""

import dataclasses

from arrow_tfr_errors import plural, redact
from arrow_tfr_registry.schema import Schema


@dataclasses.dataclass(frozen=True)
class WriteResult:
    """What a write did.

    Attributes:
        files: The data files that the destination now holds, in order. After an append, the older ones too.
        num_rows: How many records this write added.
        num_bytes: The size of the files that it added.
        schema: The destination's schema; None for records whose content is not known.
        warnings: The text of each warning that it raised.
        pattern: A glob for TensorFlow that matches data files only.
        version: The dataset folder's version after the write; None for any other destination.
    """

    files: list[str]
    num_rows: int
    num_bytes: int
    schema: Schema | None
    warnings: list[str]
    pattern: str
    version: int | None = None

    def __repr__(self) -> str:
        counts = f"num_rows={self.num_rows}, num_bytes={self.num_bytes}"
        counts += f", version={self.version}" if self.version else ""
        files, warnings = plural(len(self.files), "file"), plural(len(self.warnings), "warning")
        return f"WriteResult({counts}, {files}, {warnings}, pattern={redact(self.pattern)!r})"
