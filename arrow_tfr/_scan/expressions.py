"""A `pyarrow.compute.Expression` as a filter's test, through Arrow's public calls alone."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.errors import SchemaError

from .._codec.levels import plain


def _evaluated(expression: pc.Expression, table: pa.Table) -> pa.ChunkedArray:
    import pyarrow.dataset

    return pyarrow.dataset.dataset(table).to_table(columns={"": expression}, use_threads=False).column(0)


@dataclasses.dataclass(frozen=True, eq=False)
class Where:
    """An expression does not say which columns it uses, so it is first `bound` to a schema."""

    expression: pc.Expression
    types: pa.Schema | None = None  # of those columns

    @property
    def columns(self) -> Sequence[str]:
        return () if self.types is None else self.types.names

    def bound(self, schema: pa.Schema) -> "Where":
        empty = pa.table([plain(pa.nulls(0, type_)) for type_ in schema.types], schema.names)

        def needed(names: list[str]) -> list[str]:
            """Those without which it cannot be evaluated, found by halving."""
            try:
                _evaluated(self.expression, empty.drop_columns(names))
            except pa.ArrowInvalid:
                return (
                    names
                    if len(names) < 2
                    else needed(names[: len(names) // 2]) + needed(names[len(names) // 2 :])
                )
            return []

        try:
            if (found := _evaluated(self.expression, empty).type) not in (pa.bool_(), pa.null()):
                raise pa.ArrowInvalid(f"it gives {found}, not true or false")
        except pa.ArrowException as error:
            reason = str(error).partition("\n")[0].partition(" in ")[0] if "No match" in str(error) else error
            raise SchemaError(
                f"the filter {str(self.expression)[:200]} does not fit the columns: {reason}."
            ) from None
        return Where(self.expression, empty.select(needed(schema.names) or schema.names[:1]).schema)

    def mask(self, columns: Mapping[str, pa.Array]) -> pa.Array | pa.Scalar:
        """Given some of its columns, as one row of a file's folders, it says whether any row can pass."""
        given = {name: plain(columns[name]) for name in self.columns if name in columns}
        assert self.types is not None
        if given and len(given) == len(self.types):
            table = pa.table(
                {name: column.cast(self.types.field(name).type) for name, column in given.items()}
            )
            return _evaluated(self.expression, table).combine_chunks().cast(pa.bool_())
        import pyarrow.dataset as ds

        facts = [
            pc.field(name).is_null()
            if values.null_count
            else pc.field(name) == values[0].cast(self.types.field(name).type)
            for name, values in given.items()
        ]
        known = functools.reduce(operator.and_, facts, pc.scalar(True))
        file = ds.FileSystemDataset.from_paths(
            ["never-opened"], self.types, ds.IpcFileFormat(), pa.fs.LocalFileSystem(), [known]
        )
        return pa.scalar(any(True for _ in file.get_fragments(self.expression)))
