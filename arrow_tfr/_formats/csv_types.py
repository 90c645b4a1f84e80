"""Inferring the type of a CSV column: the first parser that accepts every cell without loss decides it."""

import dataclasses
import datetime
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.nesting import BYTES, is_temporal, plain_type, wire_kind
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import first_failure
from .._warnings import warn_all
from .csv_output import needs_escape
from .jsonl_values import parsed_as

_WHOLE = r"-?(0|[1-9]\d{0,14})"  # no leading zero, and no more digits than a float64 keeps
_NUMBER = rf"({_WHOLE}(\.\d*)?|-?\.\d+)([eE][-+]?\d+)?|(?i:-?inf(inity)?|nan)"
_MISSING = pa.array(["", "na", "n/a", "#n/a", "null"])
_MISSING_AMONG_FLOATS = pa.array([*_MISSING.to_pylist(), "none", "-"])  # if the user has stated the type
_MISSING_IF_STATED = pa.array([*_MISSING_AMONG_FLOATS.to_pylist(), "nan"])
_DATES = (
    *(pattern.replace("/", mark) for mark in "/.-" for pattern in ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d")),
    *("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)


@dataclasses.dataclass(frozen=True)
class _Parser:
    """One way to parse text as a type. `read` raises ValueError unless it accepts every cell.

    If several parsers accept a column, the first is used. But those in the same `rival_group`, such as
    day-first and month-first dates, must give the same values, or the column is ambiguous.
    """

    name: str
    type: pa.DataType
    convert: Callable[[pa.Array], pa.Array]
    pattern: str | None = None  # which every cell must match
    rival_group: str | None = None

    def read(self, cells: pa.Array) -> pa.Array:
        """Convert text cells to this parser's type. Raise ValueError if one does not fit."""
        if self.pattern and not _all_match(cells, self.pattern):
            raise ValueError
        return self.convert(cells)

    def may_accept(self, cell: str) -> bool:
        """Tell quickly whether one cell has this parser's pattern. Most parsers fail on the first cell."""
        return not self.pattern or re.fullmatch(self.pattern, cell) is not None

    def accepts(self, chunks: Iterable[pa.Array]) -> bool:
        """Tell whether all the cells fit this parser's type."""
        try:
            for cells in chunks:
                self.read(cells)
        except (ValueError, NotImplementedError):
            return False
        return True


def _all_match(cells: pa.Array, pattern: str) -> bool:
    """Tell whether every cell matches a pattern. One search of all the cells is quicker than one of each."""
    cells = cells.drop_null()
    if pc.max(pc.count_substring(cells, "\n")).as_py() != 0:
        return not len(cells)
    lines = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), "\n")
    return pc.match_substring_regex(lines, f"^(?:{pattern})(?:\n(?:{pattern}))*$")[0].as_py()


def _numbers_among(cells: pa.Array) -> pa.Array:
    """Return the cells that look like numbers."""
    return cells.filter(pc.match_substring_regex(cells, r"^[-+]?[\d.]+([eE][-+]?\d+)?$"))


def _casting(
    name: str, type_: pa.DataType, pattern: str, drop: str = "", point: str = ".", rivals: str | None = None
) -> _Parser:
    """Return a parser that casts cells, after removing what matches `drop`. `point` is the decimal point."""

    def convert(cells: pa.Array) -> pa.Array:
        cells = pc.replace_substring_regex(cells, drop, "") if drop else cells
        return (cells if point == "." else pc.replace_substring(cells, point, ".")).cast(type_)

    return _Parser(name, type_, convert, pattern, rivals)


def _floats(type_: pa.DataType, cells: pa.Array) -> pa.Array:
    """Parse float32 or float64. Raise ValueError if a number would become infinite, or zero as a double."""
    values = cells.cast(type_)
    is_zero = pc.and_(pc.equal(values, 0), type_ == pa.float64())
    extremes = cells.filter(pc.or_(pc.is_inf(values), is_zero))
    if pc.any(pc.match_substring_regex(extremes, "^[^eE]*[1-9]")).as_py():
        raise ValueError
    return values


def _date_parser(pattern: str) -> _Parser:
    """Return a parser of the dates or timestamps that match a strptime pattern."""
    type_ = pa.timestamp("us", "UTC" if "%z" in pattern else None) if "%M" in pattern else pa.date32()

    def read(cells: pa.Array) -> pa.Array:
        encoded = cells.dictionary_encode()
        moments = [datetime.datetime.strptime(text.as_py(), pattern) for text in encoded.dictionary]
        return pa.array(moments, type_).take(encoded.indices)

    # strptime is slow to reject a cell, so the pattern's punctuation is looked for first.
    marks = map(re.escape, re.sub(r"%.|[\s\w]|[^!-~]", "", pattern))
    return _Parser(pattern, type_, read, "".join(f"[^{mark}\n]*{mark}" for mark in marks) + ".*", "date")


@functools.cache
def _parsers(delimiter: str, date_format: str | None) -> list[_Parser]:
    """Return the parsers to try, in order of preference. The delimiter decides what a comma can mean."""
    iso, times = (
        r"\d{4}-\d\d-\d\d",
        (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")),
    )
    parsers = [
        _casting("integers", pa.int64(), r"-?(0|[1-9]\d*)"),
        _Parser("numbers", pa.float64(), functools.partial(_floats, pa.float64()), _NUMBER),
        _casting("bools", pa.bool_(), "(?i:true|false)"),
        _casting("dates", pa.date32(), iso),
        *(_casting("times", type_, f"{iso}.*") for type_ in times),
    ]
    if delimiter != ";":
        grouped = rf"{_WHOLE}|-?[1-9]\d{{0,2}}(,\d{{3}}){{1,4}}"
        for type_, pattern in ((pa.int64(), grouped), (pa.float64(), rf"({grouped})(\.\d+)?")):
            parsers.append(_casting("commas between thousands", type_, pattern, ",", rivals="comma"))
    if delimiter != ",":
        gap = "[. \u00a0\u202f]"
        pattern = rf"({_WHOLE}|-?[1-9]\d{{0,2}}({gap}\d{{3}}){{1,4}})(,\d+)?"
        parsers.append(_casting("a decimal comma", pa.float64(), pattern, gap, ",", "comma"))
    usual = [date + time for date in _DATES for time in ("", " %H:%M", " %H:%M:%S")]
    date_parsers = list(map(_date_parser, [date_format] if date_format else usual))
    return date_parsers + parsers if date_format else parsers + date_parsers


class TextColumn:
    """One CSV column. Call `settle` for its type, and then `convert`.

    `stated` is the type that the user declared, if any. Each of `chunks` loads some cells, as a batch.
    """

    def __init__(
        self,
        name: str,
        path: str,
        stated: pa.DataType | None,
        delimiter: str,
        date_format: str | None,
        chunks: Sequence[Callable[[], pa.RecordBatch]],
    ) -> None:
        self._chunks = chunks
        self._name = name
        self._path = path
        self._stated = None if stated is None else plain_type(stated)
        self._parser: _Parser | None = None
        self._parsers = _parsers(delimiter, date_format)
        if self._stated is not None and wire_kind(self._stated) == BYTES:
            self._parsers = []
        elif self._stated is not None:
            parse = _floats if self._stated in (pa.float32(), pa.float64()) else parsed_as
            own = _Parser(format_type(self._stated), self._stated, functools.partial(parse, self._stated))
            formatted = [
                r for r in self._parsers if r.rival_group and is_temporal(r.type) == is_temporal(self._stated)
            ]
            self._parsers = (
                [*formatted, own] if date_format and is_temporal(self._stated) else [own, *formatted]
            )

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        """Strip whitespace, and make empty cells and markers such as "NA" null. Text keeps its cells."""
        if pc.all(pc.ascii_is_decimal(cells)).as_py():
            return cells
        cells = pc.utf8_trim_whitespace(cells)
        markers = _MISSING
        if self._stated is not None:
            markers = _MISSING_AMONG_FLOATS if pa.types.is_floating(self._stated) else _MISSING_IF_STATED
        is_missing = pc.is_in(pc.ascii_lower(cells), markers)
        return pc.if_else(is_missing, None, cells) if is_missing.true_count else cells

    def _filled(self, rows: int | None = None) -> Iterator[pa.Array]:
        """Yield the trimmed cells that are not missing, from the first `rows` rows of each chunk."""
        return filter(len, (self._trimmed(load()[0][:rows]).drop_null() for load in self._chunks))

    def settle(self) -> pa.DataType:
        """Return the column's type, which is text if no parser accepts it. Raise if it is ambiguous."""
        sample = next(self._filled(100), None) or next(self._filled(), None)
        if sample is None and self._stated is None:  # Its cells are all empty, or all such as "NA".
            return pa.string()
        first = None if sample is None else sample[0].as_py()
        candidates = (
            p for p in self._parsers if first is None or (p.may_accept(first) and p.accepts([sample]))
        )
        self._parser = next((parser for parser in candidates if parser.accepts(self._filled())), None)
        if self._parser is None:
            if self._stated is None:
                self._warn_if_mostly_numbers()
            elif self._parsers:
                raise self._misfit(
                    next(cells for cells in self._filled() if not self._parsers[0].accepts([cells]))
                )
            return pa.string()
        for rival in candidates if self._parser.rival_group else ():
            if rival.rival_group == self._parser.rival_group and rival.accepts(self._filled()):
                self._check_agreement(self._parser, rival)
        return self._parser.type

    def _misfit(self, cells: pa.Array) -> SchemaError:
        """Return the error for the first of these cells that is not of the stated type."""
        try:
            cell = cells[first_failure(cells, self._parsers[0].read)].as_py()
        except NotImplementedError:
            cell = cells[0].as_py()
        return SchemaError(
            f"{self._name!r} holds {cell!r:.60}, which is no {format_type(self._stated)}. Mend it, or "
            "state another type.",
            path=self._path,
            column=self._name,
        )

    def _warn_if_mostly_numbers(self) -> None:
        """Warn if a column is read as text although most of its cells are numbers."""
        sample = pa.chunked_array(self._filled(200), pa.string())
        if len(sample) >= 100 and 4 * len(_numbers_among(sample)) < len(sample):
            return
        numbers, others, example, has_fractions = 0, 0, None, False
        for cells in self._filled():
            found = _numbers_among(cells)
            numbers, others = numbers + len(found), others + len(cells) - len(found)
            has_fractions = has_fractions or not _all_match(found, r"[-+]?\d+")
            if example is None and len(found) < len(cells):
                example = cells[pc.is_in(cells, found).index(False).as_py()].as_py()
        if numbers > others > 0:
            advice = f"--types '{self._name}={'float64' if has_fractions else 'int64'}'"
            text = (
                f"{self._name!r} is mostly numbers, and stays text because of cells such as {example!r:.40}."
            )
            warn_all([f"{text} Mend those, or state {advice}, which reads none and - as null."])

    def _check_agreement(self, first: _Parser, second: _Parser) -> None:
        """Raise if two parsers give different values for a cell."""
        for cells in self._filled():
            if (row := pc.not_equal(first.read(cells), second.read(cells)).index(True).as_py()) >= 0:
                is_date = first.rival_group == "date"
                fix = (
                    "Say which with --date-format" if is_date else "Save it without separators for thousands"
                )
                raise SchemaError(
                    f"{self._name!r} is ambiguous: {cells[row].as_py()!r} can be read with {first.name} or "
                    f"with {second.name}. {fix}, or keep it as text with --types '{self._name}=string'.",
                    path=self._path,
                    column=self._name,
                )

    def convert(self, cells: pa.Array) -> pa.Array:
        """Parse cells as the type that `settle` returned."""
        return self._parser.convert(self._trimmed(cells)) if self._parser else unescaped(cells)


def unescaped(cells: pa.Array) -> pa.Array:
    """Remove the ' that our own CSV output, and spreadsheets, put before text that looks like a formula."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.if_else(
        needs_escape(pc.utf8_slice_codeunits(cells, 1)), pc.replace_substring_regex(cells, "^'", ""), cells
    )
