"""Reading CSV. DuckDB finds the dialect and splits the cells, all as text; csv_types.py gives them types.

DuckDB's own guesses at the header, at comments and at types are not used: they can drop rows, and they
read the country NO as false.
"""

import functools
import itertools
import os
import re
import statistics
import tempfile
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError, listing, plural

from .._dataset.snapshot import DataFile
from .._io.spill import Spill
from .._warnings import warn_all
from .csv_types import TextColumn, unescaped
from .inputs import Input

try:
    import duckdb
except ImportError as error:
    raise ImportError("reading CSV needs the csv extra: pip install duckdb") from error

# The quote is fixed. If DuckDB guesses, it may pick the apostrophe and join the rows between two of them.
_OPTIONS = (
    "header=false, comment='', quote='\"', parallel=false, max_line_size=16000000, buffer_size=32000000"
)
_NO_NULLS = "\x01no cell is null\x01"  # As the null string, it makes only a short row's missing cells null.
_SPARE_COLUMNS = 8  # These let a row with too many cells be read, so that the error can give its number.
_NUMBER = re.compile(r"-?[\d.,]+")


class _CsvFile:
    """One CSV file, read from a temporary UTF-8 copy.

    Using a copy also keeps DuckDB from treating the file's name as a glob or a URL.
    """

    def __init__(self, file: DataFile, source: Input, database: duckdb.DuckDBPyConnection) -> None:
        self.url, self._database = file.url, database
        self._folder = tempfile.TemporaryDirectory()
        self._copy = os.path.join(self._folder.name, "copy.csv")
        self._has_empty_quotes = self._has_escapes = False
        with open(self._copy, "w", encoding="utf-8", newline="") as copy:
            for number, text in enumerate(source.texts(file, 1 << 20)):
                self._has_empty_quotes |= '""' in text or text.endswith('"')
                self._has_escapes |= "\\" in text
                # Check the number of columns before DuckDB sees the file, because its memory grows with it.
                for line in text.split("\n", 100)[:100] if number < 2 else ():
                    if len(line) > source.options.max_columns:
                        unquoted = re.sub(r'"[^"]*("|$)', "", line)
                        source.check_width(max(map(unquoted.count, ",;\t|")) + 1, file)
                copy.write(text)
        top = self._sniff(lambda width: source.check_width(width, file))
        self._first_data_row, header = self._find_header(top)
        if len(header) == 1 and self._has_blank_row():
            warn_all([f'{self.url}: skipped its blank lines. In a file of one column, write a null as "".'])
        self._has_space_after_delimiter = all(name.startswith(" ") for name in header[1:])
        self._column_indexes = {
            name.strip(): index
            for index, name in enumerate(unescaped(pa.array(header)).to_pylist())
            if name.strip()
        }
        if len(self._column_indexes) < sum(bool(name.strip()) for name in header):
            raise SchemaError(
                f"two columns have one name in the header {listing(header, 20)}. Rename one.", path=self.url
            )

    def _sniff(self, check_width: Callable[[int], None]) -> list[list[str | None]]:
        """Detect the dialect that most rows have, and return the first rows as it splits them."""
        rows = 20_480 if self._has_escapes else 2048
        options = f"{_OPTIONS}, all_varchar=true, ignore_errors=true, sample_size={rows}"
        query = f"SELECT Delimiter, Escape, len(Columns) FROM sniff_csv(?, {options})"
        try:
            self._database.execute("SET memory_limit = '64GB'")  # The limit on columns bounds a sniff.
            self.delimiter, escape, width = self._database.execute(query, [self._copy]).fetchone()
        except duckdb.Error as error:
            raise self._unreadable(error) from None
        check_width(width)
        self._width = width + _SPARE_COLUMNS
        self._dialect = [self.delimiter, "\\" if escape == "\\" else '"']
        first = itertools.islice(self._cells(_NO_NULLS, "LIMIT 100"), 1)
        return [list(row.values()) for batch in first for row in batch[:100].to_pylist()]

    def _has_blank_row(self) -> bool:
        """Tell whether an empty line lies between two rows. DuckDB skips those without a word."""
        quotes, follows_blank = 0, False
        with open(self._copy, "rb") as copy:
            for line in itertools.dropwhile(b"\n".__eq__, copy):
                if follows_blank and line != b"\n":
                    return True
                quotes += line.count(b'"')
                follows_blank = line == b"\n" and quotes % 2 == 0
        return False

    def _unreadable(self, error: Exception) -> SchemaError:
        """Return our error for a file that DuckDB could not parse."""
        reason = " ".join(str(error).replace(self._copy, self.url).splitlines()[:3])
        return SchemaError(
            f"this cannot be read as CSV. Is a quote left open, or does it need --encoding? {reason}",
            path=self.url,
        )

    def _cells(self, null: str, limit: str = "") -> Iterator[pa.RecordBatch]:
        """Yield all rows, header included, as batches of text. Unquoted cells equal to `null` are null."""
        # Values are written as literals, because DuckDB does not stream a query that has parameters.
        texts = (self._copy, *self._dialect, null)
        path, delimiter, escape, null = ("'" + text.replace("'", "''") + "'" for text in texts)
        columns = ", ".join(f"column{index}: 'VARCHAR'" for index in range(self._width))
        query = (
            f"FROM read_csv({path}, {_OPTIONS}, skip=0, null_padding=true, auto_detect=false, "
            f"delim={delimiter}, escape={escape}, columns={{{columns}}}, nullstr={null}, "
            f"allow_quoted_nulls=false) {limit}"
        )
        try:
            # DuckDB keeps what it has read until it nears its memory limit.
            # It also sets aside room for 2,048 cells of each column, several times over.
            queries = 2 if self._has_empty_quotes else 1  # `_rows` then runs two side by side.
            connection = self._database.cursor()
            connection.execute(f"SET memory_limit = '{queries * (256 + self._width // 8)}MB'")
            yield from connection.sql(query).to_arrow_reader(max(min(16_384, (1 << 20) // self._width), 100))
        except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
            raise self._unreadable(error) from None

    def _find_header(self, top: list[list[str | None]]) -> tuple[int, list[str]]:
        """Find the header among the first rows. Return the index of the row after it, and its cells.

        The header is the first row that has about as many filled cells as the fullest row of the usual width.
        """
        filled = [[cell.strip() for cell in row if cell and cell.strip()] for row in top]
        if not any(filled):
            raise SchemaError("this file is empty.", path=self.url)
        widths = [sum(cell is not None for cell in row) if cells else 0 for row, cells in zip(top, filled)]
        width = statistics.mode([count for count in widths if count > 1] or [1])
        most = max(len(cells) for cells, count in zip(filled, widths) if count == width)
        for index in range(len(top)):
            row, cells = top[index], filled[index]
            numbers = list(filter(_NUMBER.fullmatch, cells))
            is_nearly_full = 2 * len(cells) > most or (len(cells) == most - 1 and not row[0])
            if cells and (len(cells) >= most or (is_nearly_full and not numbers and None not in row[:width])):
                break
        steps = (
            {int(b) - int(a) for a, b in itertools.pairwise(numbers)}
            if all(map(str.isdecimal, numbers))
            else None
        )
        if numbers and steps != {1}:  # Consecutive integers, such as 0, 1, 2 or years, can be column names.
            raise SchemaError(
                f"row {index + 1} ({listing(cells)}) looks like data. Put a header with a name for each "
                "column above it.",
                path=self.url,
            )
        if above := [cells[0] for cells in filled[:index] if cells]:
            warn_all([f"{self.url}: skipped the rows above the header, which begin {listing(above, 3)}."])
        return index + 1, [cell for cell in row if cell is not None]

    def _rows(self) -> Iterator[tuple[int, pa.RecordBatch, pa.RecordBatch | None]]:
        """Yield the cells below the header, each batch with the number of its first row in the file.

        A cell is null only if its row is too short. The third item has the same rows with null for unquoted
        empty cells too. It is None if the file has no quoted empty cell.
        """
        done, nullable = 0, self._cells("") if self._has_empty_quotes else itertools.repeat(None)
        for batch, with_nulls in zip(self._cells(_NO_NULLS), nullable):
            skipped = min(max(self._first_data_row - done, 0), len(batch))
            yield done + skipped + 1, batch[skipped:], with_nulls and with_nulls[skipped:]
            done += len(batch)

    def _check(self, first: int, rows: pa.RecordBatch, is_filled: pa.Array) -> None:
        """Raise for a row with too few or too many cells. `first` is the number of the first of the rows."""
        is_short = pc.and_(is_filled, rows[max(self._column_indexes.values())].is_null())
        if (row := is_short.index(True).as_py()) >= 0:
            raise SchemaError(
                f"row {first + row}, which begins {rows[0][row].as_py()!r:.40}, has fewer cells than the "
                "header. Mend or remove it.",
                path=self.url,
            )
        for index in sorted(set(range(self._width)) - set(self._column_indexes.values())):
            if (row := _has_text(rows[index]).index(True).as_py()) < 0:
                continue
            if index:
                raise SchemaError(
                    f"row {first + row} has {rows[index][row].as_py()!r:.40} in column {index + 1}, which "
                    "the header does not name. Name it, or quote cells that hold the separator.",
                    path=self.url,
                )
            # The first column may have values but no name, because pandas writes its index that way.
            self._column_indexes = {"column0": 0, **self._column_indexes}

    def _checked_rows(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows that are not blank, with null for each unquoted empty cell."""
        blank = 0
        for first, rows, with_nulls in self._rows():
            is_filled = pa.repeat(False, len(rows))
            for cells in rows.columns:
                if is_filled.false_count:
                    is_filled = pc.or_(is_filled, _has_text(cells))
            self._check(first, rows, is_filled)
            if with_nulls is None:
                # Older pyarrow's if_else makes wrong offsets from a slice, so a slice is copied first.
                unsliced = (pa.concat_arrays([cells]) if cells.offset else cells for cells in rows.columns)
                columns = [
                    pc.if_else(pc.equal(cells, ""), None, cells) if cells.null_count < len(cells) else cells
                    for cells in unsliced
                ]
            else:
                columns = with_nulls.columns
                is_quoted = (pc.equal(cells, "").fill_null(False) for cells in columns)
                is_filled = functools.reduce(pc.or_, is_quoted, is_filled)
            rows = pa.record_batch([cells.cast(pa.string()) for cells in columns], rows.schema.names)
            blank += is_filled.false_count
            yield rows.filter(is_filled) if is_filled.false_count else rows
        if blank:
            warn_all([f"{self.url}: skipped {plural(blank, 'row')} with no value in any cell."])

    def batches(self, spill: Spill) -> list[dict[str, Callable[[], pa.RecordBatch]]]:
        """Put the cells into a spill. Return, for each batch, a function that loads each named column."""
        stored = []
        for rows in self._checked_rows():
            columns = {index: rows.select([index]) for index in {0, *self._column_indexes.values()}}
            for index in filter(None, columns) if self._has_space_after_delimiter else ():
                columns[index] = pa.record_batch({"": pc.replace_substring_regex(rows[index], "^ ", "")})
            stored.append({index: spill.put(column) for index, column in columns.items()})
        return [{name: loads[index] for name, index in self._column_indexes.items()} for loads in stored]


def _has_text(cells: pa.Array) -> pa.Array:
    """Return a mask of the cells that hold more than whitespace."""
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False)


def read(source: Input) -> pa.RecordBatchReader:
    """Stream CSV files. All their cells are first split and checked, so that each column gets one type."""
    spill = Spill()
    with duckdb.connect(config={"threads": 1, "temp_directory": ""}) as database:
        tables = ((file, _CsvFile(file, source, database)) for file in source.files)
        stored = [(file, table, loads) for file, table in tables for loads in table.batches(spill)]
    columns: dict[str, TextColumn] = {}
    for _, table, loads in stored:
        for name in loads:
            if name not in columns:
                stated = source.spec.declared(name)
                chunks = [others[name] for *_, others in stored if name in others]
                columns[name] = TextColumn(
                    name, table.url, stated and stated.type, table.delimiter, source.date_format, chunks
                )
    schema = pa.schema({name: column.settle() for name, column in columns.items()})
    batches = (
        (file, pa.record_batch({name: columns[name].convert(load()[0]) for name, load in loads.items()}))
        for file, _, loads in stored
    )
    return source.reader(schema, batches)
