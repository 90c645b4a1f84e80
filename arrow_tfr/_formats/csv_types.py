"""Inferring the type of a CSV column: the first parser that accepts every cell without loss decides it."""

import dataclasses
import datetime
import functools
import itertools
import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.nesting import BYTES, is_temporal, plain_type, wire_kind
from arrow_tfr_registry.type_text import format_type

from .._codec.levels import first_failure
from .._warnings import warn_all
from .csv_output import needs_escape

_WHOLE = r"-?(0|[1-9]\d{0,14})"  # no leading zero, and no more digits than a float64 keeps
_NUMBER = rf"({_WHOLE}(\.\d*)?|-?\.\d+)([eE][-+]?\d+)?|(?i:-?inf(inity)?|nan)"
_MISSING = pa.array(["", "na", "n/a", "#n/a", "null"])
_MISSING_IF_STATED = pa.array([*_MISSING.to_pylist(), "none", "nan", "-"])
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
    read: Callable[[pa.Array], pa.Array]
    rival_group: str | None = None


def _regex_cast(
    pattern: str, type_: pa.DataType, drop: str = "", point: str = "."
) -> Callable[[pa.Array], pa.Array]:
    """Return a function that casts cells to `type_` if they all match `pattern`.

    It first removes whatever matches `drop`, and reads `point` as the decimal point.
    """

    def read(cells: pa.Array) -> pa.Array:
        if not pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py():
            raise ValueError
        cells = pc.replace_substring_regex(cells, drop, "") if drop else cells
        return (cells if point == "." else pc.replace_substring(cells, point, ".")).cast(type_)

    return read


def _date_parser(pattern: str) -> _Parser:
    """Return a parser of the dates or timestamps that match a strptime pattern."""
    type_ = pa.timestamp("us", "UTC" if "%z" in pattern else None) if "%M" in pattern else pa.date32()

    marks = set(re.sub(r"%.|[\s\w]", "", pattern))

    def read(cells: pa.Array) -> pa.Array:
        # strptime is slow to reject a cell, so first check that the pattern's punctuation is there.
        if len(cells) and not marks.issubset(cells[0].as_py() or marks):
            raise ValueError
        encoded = cells.dictionary_encode()
        moments = [datetime.datetime.strptime(text.as_py(), pattern) for text in encoded.dictionary]
        return pa.array(moments, type_).take(encoded.indices)

    return _Parser(pattern, type_, read, "date")


@functools.cache
def _parsers(delimiter: str, date_format: str | None) -> list[_Parser]:
    """Return the parsers to try, in order of preference. The delimiter decides what a comma can mean."""
    iso = r"\d{4}-\d\d-\d\d"
    parsers = [
        _Parser("integers", pa.int64(), _regex_cast(r"-?(0|[1-9]\d*)", pa.int64())),
        _Parser("numbers", pa.float64(), _regex_cast(_NUMBER, pa.float64())),
        _Parser("bools", pa.bool_(), _regex_cast("(?i:true|false)", pa.bool_())),
        _Parser("dates", pa.date32(), _regex_cast(iso, pa.date32())),
        *(
            _Parser("times", type_, _regex_cast(f"{iso}.*", type_))
            for type_ in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))
        ),
    ]
    if delimiter != ";":
        grouped = rf"{_WHOLE}|-?[1-9]\d{{0,2}}(,\d{{3}}){{1,4}}"
        parsers += [
            _Parser("commas between thousands", pa.int64(), _regex_cast(grouped, pa.int64(), ","), "comma"),
            _Parser(
                "commas between thousands",
                pa.float64(),
                _regex_cast(rf"({grouped})(\.\d+)?", pa.float64(), ","),
                "comma",
            ),
        ]
    if delimiter != ",":
        gap = r"[. \x{a0}\x{202f}]"
        pattern = rf"({_WHOLE}|-?[1-9]\d{{0,2}}({gap}\d{{3}}){{1,4}})(,\d+)?"
        parsers.append(
            _Parser("a decimal comma", pa.float64(), _regex_cast(pattern, pa.float64(), gap, ","), "comma")
        )
    patterns = (
        [date_format]
        if date_format
        else [date + time for date in _DATES for time in ("", " %H:%M", " %H:%M:%S")]
    )
    date_parsers = list(map(_date_parser, patterns))
    return date_parsers + parsers if date_format else parsers + date_parsers


class TextColumn:
    """One CSV column. Pass all its cells to `observe`, call `settle` for its type, and then `convert`.

    `stated` is the type that the user declared, if any.
    """

    def __init__(
        self, name: str, path: str, stated: pa.DataType | None, delimiter: str, date_format: str | None
    ) -> None:
        self._name = name
        self._path = path
        self._stated = None if stated is None else plain_type(stated)
        self._parsers = _parsers(delimiter, date_format)
        if self._stated is not None and wire_kind(self._stated) == BYTES:
            self._parsers = []
        elif self._stated is not None:
            own = _Parser(format_type(self._stated), self._stated, lambda cells: cells.cast(self._stated))
            formatted = [
                r for r in self._parsers if r.rival_group and is_temporal(r.type) == is_temporal(self._stated)
            ]
            self._parsers = (
                [*formatted, own] if date_format and is_temporal(self._stated) else [own, *formatted]
            )
        self._disagreements: dict[tuple[_Parser, _Parser], str] = {}
        self._cells = self._numbers = self._integers = 0
        self._first_non_number: str | None = None  # kept as an example for the warning

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        """Strip whitespace, and make empty cells and markers such as "NA" null. Text keeps its cells."""
        cells = pc.utf8_trim_whitespace(cells)
        markers = _MISSING if self._stated is None else _MISSING_IF_STATED
        return pc.if_else(pc.is_in(pc.ascii_lower(cells), markers), None, cells)

    def observe(self, cells: pa.Array) -> None:
        """Drop the parsers that reject any of these cells, and note where rival parsers disagree."""
        cells = self._trimmed(cells).drop_null()
        is_number = pc.match_substring_regex(cells, r"^[-+]?[\d.]+([eE][-+]?\d+)?$")
        self._cells += len(cells)
        self._numbers += is_number.true_count
        self._integers += pc.match_substring_regex(cells, r"^[-+]?\d+$").true_count
        if self._first_non_number is None and is_number.false_count:
            self._first_non_number = cells[is_number.index(False).as_py()].as_py()

        results = {}
        for parser in self._parsers:
            try:
                parser.read(cells[:1])
                results[parser] = parser.read(cells)
            except (ValueError, NotImplementedError):
                continue
        if self._parsers and not results and self._stated is not None:
            try:
                cell = cells[first_failure(cells, self._parsers[0].read)].as_py()
            except NotImplementedError:
                cell = cells[0].as_py()
            message = (
                f"{self._name!r} holds {cell!r:.60}, which is no {format_type(self._stated)}. Mend it, or "
                "state another type."
            )
            raise SchemaError(message, path=self._path, column=self._name)
        self._parsers = list(results)
        if not len(cells):
            return
        for first, second in itertools.combinations(results, 2):
            if first.rival_group and first.rival_group == second.rival_group:
                row = pc.not_equal(results[first], results[second]).index(True).as_py()
                if row >= 0:
                    self._disagreements.setdefault((first, second), cells[row].as_py())

    def settle(self) -> pa.DataType:
        """Return the column's type, which is text if no parser is left. Raise if it is ambiguous."""
        if not self._cells and self._stated is None:  # Its cells are all empty, or all such as "NA".
            self._parsers = []
        if not self._parsers:
            if (
                self._stated is None
                and self._first_non_number is not None
                and 2 * self._numbers > self._cells
            ):
                type_ = "int64" if self._integers == self._numbers else "float64"
                warn_all(
                    [
                        f"{self._name!r} is mostly numbers, and stays text because of cells such as "
                        f"{self._first_non_number!r:.40}. Mend those, or state --types "
                        f"'{self._name}={type_}', which "
                        "reads none and - as null."
                    ]
                )
            return pa.string()
        first = self._parsers[0]
        for second in self._parsers:
            if cell := self._disagreements.get((first, second)):
                fix = (
                    "Say which with --date-format"
                    if first.rival_group == "date"
                    else "Save it without separators for thousands"
                )
                raise SchemaError(
                    f"{self._name!r} is ambiguous: {cell!r} can be read with {first.name} or with "
                    f"{second.name}. {fix}, or keep it as text with --types '{self._name}=string'.",
                    path=self._path,
                    column=self._name,
                )
        return first.type

    def convert(self, cells: pa.Array) -> pa.Array:
        """Parse cells as the type that `settle` returned."""
        return self._parsers[0].read(self._trimmed(cells)) if self._parsers else unescaped(cells)


def unescaped(cells: pa.Array) -> pa.Array:
    """Remove the ' that our own CSV output, and spreadsheets, put before text that looks like a formula."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.if_else(
        needs_escape(pc.utf8_slice_codeunits(cells, 1)), pc.replace_substring_regex(cells, "^'", ""), cells
    )
