"""What a write notices about its columns, and the warnings that it gives as a result."""

import dataclasses

from arrow_tfr_errors import PrecisionWarning, TFRecordWarning, listing

# The warning's class and text for each kind of loss. "{}" stands for all the columns concerned.
_LOSSES = {
    "rounded": (
        PrecisionWarning,
        '{} changed when rounded to float32, which is its type in the dataset. Pass float64="float32" to '
        "accept this, or widen it to float64 with types=.",
    ),
    "missing": (
        TFRecordWarning,
        "the schema has {}, which the data lacks and which will read as null. Add a column of nulls to "
        "confirm.",
    ),
    "unset": (TFRecordWarning, "the message has {}, which the data lacks and which will not be set."),
    "extension": (
        TFRecordWarning,
        "{}: this extension type is written, and will come back, as its storage type. State that with "
        "types=.",
    ),
    "label": (TFRecordWarning, "the column label {} will come back as a string. Rename it."),
    "no feature list": (
        TFRecordWarning,
        "{} will be in the context of the SequenceExample, not among its feature lists. "
        "Name them in sequence= for one step per element.",
    ),
    "untyped empty": (
        TFRecordWarning,
        "{}: an empty list came before any value had shown its kind, and will read as null. State it with "
        "types=.",
    ),
    "changed layout": (
        TFRecordWarning,
        "{} will not lie in the records as it did when it was read (another kind, unit, width or key), so "
        "a parser of the old files may not suit the new. Confirm its type, or restore it, with types=.",
    ),
    "unstored": (
        TFRecordWarning,
        "no schema can be stored for dicts with over 10,000 keys, or mixed with serialized records, so {} "
        "will read back in the wire's own types. Pass a schema, with a dynamic map for the rest.",
    ),
}


@dataclasses.dataclass
class Diagnostics:
    """The losses and the nulls that a write has found in its columns. Threads may share an instance."""

    losses: set[tuple[str, str]] = dataclasses.field(default_factory=set)  # (kind of loss, column)
    with_nulls: set[str] = dataclasses.field(default_factory=set)  # the columns that had a null

    def add(self, loss: str, *columns: str) -> None:
        """Record that the columns suffer a loss, which is named by a key of `_LOSSES`."""
        self.losses.update((loss, column) for column in columns)

    def update(self, other: "Diagnostics") -> None:
        """Add what another part of the same write has found."""
        self.losses |= other.losses
        self.with_nulls |= other.with_nulls

    def warnings(self) -> list[Warning]:
        """Return one warning for each kind of loss, which lists the columns concerned."""
        return [
            category(text.format(listing(columns, 50)))
            for loss, (category, text) in _LOSSES.items()
            if (columns := sorted(column for kind, column in self.losses if kind == loss))
        ]
