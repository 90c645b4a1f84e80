"""Writing CSV."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arrow_tfr_errors import LossWarning, SchemaError
from arrow_tfr_registry.nesting import axes_of, is_bytes, is_text, plain_type
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import plain
from .._warnings import warn_all


def needs_escape(texts: pa.Array) -> pa.Array:
    """Tell whether a spreadsheet would run each text as a formula, or it looks like the escape of one."""
    return pc.and_not(
        pc.match_substring_regex(texts, r"^'*[=+\-@\t\r]"), pc.match_substring_regex(texts, r"^[+-]?[0-9.]*$")
    )


def write(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    stream: Any,
    format_: str,
    *,
    tabs: bool,
    keep_formulas: bool,
) -> None:
    """Write batches as CSV, or with `tabs` as TSV. Lists, nested types and bytes are refused."""
    for field in schema:
        if axes_of(field.type)[0] or pa.types.is_nested(field.type) or is_bytes(plain_type(field.type)):
            raise SchemaError(
                f"{field.name!r} is {format_type(field.type)}, which CSV cannot hold. Convert to JSON Lines "
                "or Parquet, or choose other columns with --columns.",
                column=field.name,
            )
    escaped: dict[str, None] = {}

    def escape_formulas(name: str, array: pa.Array) -> pa.Array:
        """Put a ' before text that a spreadsheet would run as a formula, unless `keep_formulas` is set."""
        if keep_formulas or not is_text(array.type):
            return array
        risky = needs_escape(array)
        if not pc.any(risky).as_py():
            return array
        escaped[name] = None
        return pc.if_else(risky, pc.utf8_replace_slice(array, 0, 0, "'"), array)

    names = [escape_formulas(name, pa.array([name]))[0].as_py() for name in schema.names]
    header = pa.schema(zip(names, (plain(pa.nulls(0, field.type)).type for field in schema)))
    options = pyarrow.csv.WriteOptions(delimiter="\t" if tabs else ",")
    pyarrow.csv.write_csv(header.empty_table(), stream, options)
    options.include_header, has_null_text = False, False
    for batch in batches:
        columns = [escape_formulas(name, plain(batch[name])) for name in schema.names]
        if len(columns) == 1 and columns[0].null_count:  # Readers skip a blank line, so a null is written "".
            has_null_text |= is_text(columns[0].type)
            columns = [columns[0].cast(pa.large_string()).fill_null("")]
        pyarrow.csv.write_csv(pa.record_batch(columns, names), stream, options)
    if has_null_text:
        warn_all([LossWarning(f"{names[0]!r} is the only column, so its nulls were written as empty text.")])
    warn_all(
        f"{name!r} has text that a spreadsheet would run as a formula, so a ' was put before it. "
        "--keep-formulas leaves it."
        for name in escaped
    )
