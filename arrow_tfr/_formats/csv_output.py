"""Writing CSV."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arrow_tfr_errors import SchemaError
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
    with pyarrow.csv.CSVWriter(
        stream, header, write_options=pyarrow.csv.WriteOptions(delimiter="\t" if tabs else ",")
    ) as writer:
        for batch in batches:
            writer.write(
                pa.record_batch(
                    [escape_formulas(name, plain(batch[name])) for name in schema.names], schema=header
                )
            )
    warn_all(
        f"{name!r} has text that a spreadsheet would run as a formula, so a ' was put before it. "
        "--keep-formulas leaves it."
        for name in escaped
    )
