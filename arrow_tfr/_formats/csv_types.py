"""The type of a column of text: the first reading that takes every cell and changes none."""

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

_WHOLE = r"-?(0|[1-9]\d{0,14})"  # no leading zero, and no more digits than a float64 keeps
_NUMBER = rf"({_WHOLE}(\.\d*)?|-?\.\d+)([eE][-+]?\d+)?|(?i:-?inf(inity)?|nan)"
_MISSING = pa.array(["na", "n/a", "#n/a", "null", "none", "nan", "-"])
_DATES = (
    *(pattern.replace("/", mark) for mark in "/.-" for pattern in ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d")),
    *("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)


@dataclasses.dataclass(frozen=True)
class _Reading:
    """`read` raises ValueError unless it takes all the cells. Rivals must agree; others go by order."""

    name: str
    type: pa.DataType
    read: Callable[[pa.Array], pa.Array]
    rivals: str | None = None


def _matching(
    pattern: str, type_: pa.DataType, drop: str = "", point: str = "."
) -> Callable[[pa.Array], pa.Array]:
    def read(cells: pa.Array) -> pa.Array:
        if not pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py():
            raise ValueError
        cells = pc.replace_substring_regex(cells, drop, "") if drop else cells
        return (cells if point == "." else pc.replace_substring(cells, point, ".")).cast(type_)

    return read


def _dated(pattern: str) -> _Reading:
    type_ = pa.timestamp("us", "UTC" if "%z" in pattern else None) if "%M" in pattern else pa.date32()

    marks = set(re.sub(r"%.|[\s\w]", "", pattern))

    def read(cells: pa.Array) -> pa.Array:
        if len(cells) and not marks.issubset(cells[0].as_py() or marks):  # strptime is slow to say so.
            raise ValueError
        encoded = cells.dictionary_encode()
        moments = [datetime.datetime.strptime(text.as_py(), pattern) for text in encoded.dictionary]
        return pa.array(moments, type_).take(encoded.indices)

    return _Reading(pattern, type_, read, "date")


@functools.cache
def _readings(delimiter: str, date_format: str | None) -> list[_Reading]:
    iso = r"\d{4}-\d\d-\d\d"
    readings = [
        _Reading("integers", pa.int64(), _matching(r"-?(0|[1-9]\d*)", pa.int64())),
        _Reading("numbers", pa.float64(), _matching(_NUMBER, pa.float64())),
        _Reading("bools", pa.bool_(), _matching("(?i:true|false)", pa.bool_())),
        _Reading("dates", pa.date32(), _matching(iso, pa.date32())),
        *(
            _Reading("times", type_, _matching(f"{iso}.*", type_))
            for type_ in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))
        ),
    ]
    if delimiter != ";":
        grouped = rf"{_WHOLE}|-?[1-9]\d{{0,2}}(,\d{{3}}){{1,4}}"
        readings += [
            _Reading("commas between thousands", pa.int64(), _matching(grouped, pa.int64(), ","), "comma"),
            _Reading(
                "commas between thousands",
                pa.float64(),
                _matching(rf"({grouped})(\.\d+)?", pa.float64(), ","),
                "comma",
            ),
        ]
    if delimiter != ",":
        gap = r"[. \x{a0}\x{202f}]"
        pattern = rf"({_WHOLE}|-?[1-9]\d{{0,2}}({gap}\d{{3}}){{1,4}})(,\d+)?"
        readings.append(
            _Reading("a decimal comma", pa.float64(), _matching(pattern, pa.float64(), gap, ","), "comma")
        )
    patterns = (
        [date_format]
        if date_format
        else [date + time for date in _DATES for time in ("", " %H:%M", " %H:%M:%S")]
    )
    dated = list(map(_dated, patterns))
    return dated + readings if date_format else readings + dated


class TextColumn:
    """Is shown every cell, and then converts them."""

    def __init__(
        self, name: str, path: str, stated: pa.DataType | None, delimiter: str, date_format: str | None
    ) -> None:
        self._name = name
        self._path = path
        self._stated = None if stated is None else plain_type(stated)
        self._readings = _readings(delimiter, date_format)
        if self._stated is not None and wire_kind(self._stated) == BYTES:
            self._readings = []
        elif self._stated is not None:
            own = _Reading(format_type(self._stated), self._stated, lambda cells: cells.cast(self._stated))
            spelled = [
                r for r in self._readings if r.rivals and is_temporal(r.type) == is_temporal(self._stated)
            ]
            self._readings = [*spelled, own] if date_format and is_temporal(self._stated) else [own, *spelled]
        self._disagreements: dict[tuple[_Reading, _Reading], str] = {}
        self._cells = self._numbers = self._integers = 0
        self._odd: str | None = None  # the first cell that is no number

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        cells = pc.utf8_trim_whitespace(cells)
        missing = pc.equal(cells, "")
        if self._stated is not None:
            missing = pc.or_(missing, pc.is_in(pc.utf8_lower(cells), _MISSING))
        return pc.if_else(missing, None, cells)

    def observe(self, cells: pa.Array) -> None:
        cells = self._trimmed(cells).drop_null()
        is_number = pc.match_substring_regex(cells, r"^[-+]?[\d.]+([eE][-+]?\d+)?$")
        self._cells += len(cells)
        self._numbers += is_number.true_count
        self._integers += pc.match_substring_regex(cells, r"^[-+]?\d+$").true_count
        if self._odd is None and is_number.false_count:
            self._odd = cells[is_number.index(False).as_py()].as_py()

        results = {}
        for reading in self._readings:
            try:
                reading.read(cells[:1])
                results[reading] = reading.read(cells)
            except (ValueError, NotImplementedError):
                continue
        if self._readings and not results and self._stated is not None:
            try:
                cell = cells[first_failure(cells, self._readings[0].read)].as_py()
            except NotImplementedError:
                cell = cells[0].as_py()
            message = (
                f"{self._name!r} holds {cell!r:.60}, which is no {format_type(self._stated)}. Mend it, or "
                "state another type."
            )
            raise SchemaError(message, path=self._path, column=self._name)
        self._readings = list(results)
        for first, second in itertools.combinations(results if len(cells) else (), 2):
            if first.rivals and first.rivals == second.rivals:
                row = pc.not_equal(results[first], results[second]).index(True).as_py()
                if row >= 0:
                    self._disagreements.setdefault((first, second), cells[row].as_py())

    def settle(self) -> pa.DataType:
        if not self._cells and self._stated is None:
            self._readings = []
        if not self._readings:
            if self._stated is None and self._odd is not None and 2 * self._numbers > self._cells:
                type_ = "int64" if self._integers == self._numbers else "float64"
                warn_all(
                    [
                        f"{self._name!r} is mostly numbers, and stays text because of cells such as "
                        f"{self._odd!r:.40}. Mend those, or state --types '{self._name}={type_}', which "
                        "reads NA and n/a as null."
                    ]
                )
            return pa.string()
        first = self._readings[0]
        for second in self._readings:
            if cell := self._disagreements.get((first, second)):
                fix = (
                    "Say which with --date-format"
                    if first.rivals == "date"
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
        return self._readings[0].read(self._trimmed(cells)) if self._readings else cells
