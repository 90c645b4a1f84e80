"""Checks whether a job that parses with one schema's TensorFlow spec gets the right values from another's."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from .feature_spec import is_dense
from .field import Field
from .layout import Claims, Leaf, leaves_of
from .nesting import BYTES, VARIABLE, is_temporal, plain_type, wire_kind
from .record_types import EXAMPLE, SEQUENCE_EXAMPLE
from .schema import Schema


def problems_parsing(
    parser: Schema, columns: Sequence[str] | None, writer: Schema, *, writer_is_older: bool = False
) -> Iterator[str]:
    """Yield each reason why the spec of some of `parser`'s columns would misread or fail on `writer`'s files.

    An older writer may lack an optional column, since the job's own version allows for such files.
    """
    claims = Claims(leaves_of(writer))
    for leaf in leaves_of(parser):
        if leaf.is_map or (columns is not None and leaf.column not in columns):
            continue
        written = next(filter(None, (claims.exact.get((key, leaf.in_lists)) for key in leaf.keys)), None)
        if written and written.key != leaf.key:
            advice = f"To rename it, keep key={leaf.base(leaf.key)!r}"
            yield f"{leaf.column!r} would be written under the key {written.key!r}. {advice}"
        elif written and (
            parser.record_type == writer.record_type
            or {parser.record_type, writer.record_type} == {EXAMPLE, SEQUENCE_EXAMPLE}
        ):
            if problem := _problem(leaf, parser[leaf.column], written, writer[written.column]):
                yield f"{leaf.column!r} {problem}"
        elif (
            not writer_is_older
            or (leaf.required and parser[leaf.column].default is None)
            or claims.owner(leaf.key, leaf.in_lists)
        ):
            yield f"{leaf.column!r} would not be written"


def _problem(read: Leaf, read_field: Field, written: Leaf, written_field: Field) -> str | None:
    """Return the rest of a sentence on why one leaf's spec does not suit another leaf under the same key."""
    if not (written.is_untyped and not written.axes) and not (
        _has_same_values(read, written) and _fits_shape(read, written)
    ):
        forms = (
            f"{leaf.describe()}{f' with the encoding {leaf.form}' if leaf.form else ''}"
            for leaf in (written, read)
        )
        return "would be written as {} and parsed as {}".format(*forms)
    for number, (before, after) in enumerate(zip(read.labels or (), written.labels or ())):
        if before != after:
            return f"would have the label {number} for {after!r}, and not for {before!r}"
    if written_field.default is not None and written_field._default_values != read_field._default_values:
        return f"could be left out to mean {written_field.default!r}, which is not the parser's default"
    if is_dense(read) and not written.required and read_field.default is None:
        return "could be missing, and is parsed as required"
    return None


def _has_same_values(read: Leaf, written: Leaf) -> bool:
    """Tell whether the numbers or bytes in a feature mean the same for both leaves."""
    to, source = plain_type(read.value_type), plain_type(written.value_type)
    if (read.kind, read.form, read.nesting) != (written.kind, written.form, written.nesting):
        return False
    if is_temporal(to) or is_temporal(source):
        return (to.id, getattr(to, "unit", None)) == (source.id, getattr(source, "unit", None))
    if read.is_packed and wire_kind(to) != BYTES:
        return to == source
    return pa.types.is_uint64(to) or not pa.types.is_uint64(source)


def _fits_shape(read: Leaf, written: Leaf) -> bool:
    """Tell whether a parser that expects one leaf's shape can parse values of the other's."""
    is_open = read.shape[:1] == (VARIABLE,) and not (
        read.nesting or (read.stores_shape and not written.shape)
    )
    return read.shape == written.shape or (is_open and read.shape[1:] == written.shape[1:])
