"""Parsing options that are given as text, on the command line or to Spark."""

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

from arrow_tfr_errors import OptionError

_QUOTED = "(?:" + "|".join(f"{mark}(?:[^{mark}]|{mark}{mark})*{mark}" for mark in "'\"`") + ")"
_OPERATOR = "==|!=|<>|<=|>=|=|<|>| not in | in "
# A lookahead for the start of a filter test: a column name and then an operator.
_BEFORE_TEST = rf"(?=(?:{_QUOTED}|[^\s=!<>]+)\s*(?:{_OPERATOR}))"


@dataclasses.dataclass(frozen=True)
class Syntax:
    """How an option is written as text.

    Attributes:
        metavar: The placeholder for its value in `--help`.
        parse: Takes the option's name and the texts given for it, and returns its value.
        repeats: Whether its flag may be given more than once.
        separator: A regular expression that splits Spark's single string into several texts.
    """

    metavar: str
    parse: Callable[[str, list[str]], Any] = lambda _, texts: texts[-1]
    repeats: bool = False
    separator: str | None = None


def _number(option: str, texts: list[str]) -> int | str:
    """Parse the last text as an integer. Other text is returned unchanged, for the check to refuse."""
    return int(texts[-1]) if re.fullmatch(r"\s*-?\d+\s*", texts[-1]) else texts[-1]


def _boolean(text: str) -> bool | str:
    """Parse "true" or "false", in any letter case. Other text is returned unchanged."""
    return {"true": True, "false": False}.get(text.lower(), text)


def _names(option: str, texts: list[str]) -> list[str]:
    """Parse comma-separated names."""
    return [name.strip() for text in texts if text for name in text.split(",")]


def _pairs(option: str, texts: list[str]) -> dict[str, str]:
    """Parse one NAME=VALUE pair from each text."""
    for text in texts:
        if "=" not in text:
            raise OptionError(f"{option}= takes NAME=VALUE, not {text!r}.")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}


def _settings(option: str, texts: list[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs, of which the first may instead be a JSON object.

    Only the values true, false and JSON objects are converted. Digits stay text.
    """
    try:
        if texts and texts[0].lstrip().startswith("{"):
            return json.loads(texts[0]) | _settings(option, texts[1:])
        pairs = _pairs(option, texts).items()
        return {key: json.loads(text) if text.startswith("{") else _boolean(text) for key, text in pairs}
    except json.JSONDecodeError as error:
        raise OptionError(f"{option}= has invalid JSON: {error}") from None


def _shapes(option: str, texts: list[str]) -> dict[str, list[int]]:
    """Parse NAME=SHAPE pairs, where a shape looks like "-1,3" or "28x28"."""
    sizes = {}
    for name, text in _pairs(option, texts).items():
        if not re.fullmatch(r"[-\d\s,xX()\[\]]+", text):
            raise OptionError(f"{option}= takes sizes such as {name}=-1,3, not {text!r}.")
        sizes[name] = [int(size) for size in re.findall(r"-?\d+", text)]
    return sizes


def _maps(option: str, texts: list[str]) -> dict[str, str | None]:
    """Parse map columns, each given as NAME or NAME=TYPE."""
    untyped = _names(option, [text for text in texts if "=" not in text])
    return {**dict.fromkeys(untyped), **_pairs(option, [text for text in texts if "=" in text])}


def _unquoted(text: str) -> str:
    """Strip whitespace and any surrounding quotes. As in SQL, a doubled quote inside stands for one."""
    text = text.strip()
    is_quoted = re.fullmatch(_QUOTED, text)
    return text[1:-1].replace(2 * text[0], text[0]) if is_quoted else text


def _split_outside_quotes(text: str, separator: str, after: str = "") -> list[str]:
    """Split text at each match of the pattern `separator` that is not within quotes.

    Separators before the first match of the pattern `after` are ignored.
    """
    found = re.finditer(rf"(?<![^\s=<>(\[,;]){_QUOTED}|(?P<cut>{separator})", text, re.IGNORECASE)
    first = re.search(f"{after}|$", text, re.IGNORECASE).start()  # type: ignore[union-attr]
    cuts = (match.span() for match in found if match["cut"] and match.start() >= first)
    edges = [0, *(edge for cut in cuts for edge in cut), len(text)]
    return [text[start:stop] for start, stop in zip(edges[::2], edges[1::2])]


def filters(values: list[str] | None, separator: str = r"\s+and\s+") -> list[tuple[str, str, Any]] | None:
    """Parse tests such as "label==1" into (column, operator, value) filters, all of which must hold.

    Quotes and brackets work as in SQL. Values stay text, and the predicate later converts each to the type of
    its column.
    """
    tests = []
    between = f"(?:{separator}){_BEFORE_TEST}"
    for value in (
        part for whole in values or () for part in _split_outside_quotes(whole, between, _OPERATOR)
    ):
        match = re.fullmatch(rf"\s*({_QUOTED}|.+?)\s*({_OPERATOR})\s*(.*?)\s*", value, re.IGNORECASE)
        if not match or len(_split_outside_quotes(value, rf"\s+or\s+{_BEFORE_TEST}", _OPERATOR)) > 1:
            raise OptionError(
                f"filters= takes tests such as 'label==1' or 'city in Oslo,Bern', all of which must hold, "
                f"not {value!r}. Put quotes around a value that looks like a test."
            )
        column, operator, text = match.groups()
        operator = operator.strip().replace("<>", "!=")
        items = text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
        wanted = (
            list(map(_unquoted, _split_outside_quotes(items, ",")))
            if "in" in operator.lower()
            else _unquoted(text)
        )
        tests.append((_unquoted(column), operator, wanted))
    return tests or None


# A comma or semicolon separates pairs only if NAME= follows, since types and shapes contain commas too.
_BETWEEN_PAIRS = r"\s*[;,]\s*(?=[^=,;<>]+=)"
SWITCH = Syntax("", lambda _, texts: _boolean(texts[-1]))
NUMBER = Syntax("N", _number)
SIZE = Syntax("SIZE")
CHOICE = Syntax("HOW")
NAMES = Syntax("A,B", _names, repeats=True)
PAIRS = Syntax("NAME=VALUE", _pairs, True, _BETWEEN_PAIRS)
SHAPES = Syntax("NAME=SHAPE", _shapes, True, _BETWEEN_PAIRS)
MAPS = Syntax("NAME[=TYPE]", _maps, True, _BETWEEN_PAIRS)
SETTINGS = Syntax("KEY=VALUE", _settings, True, _BETWEEN_PAIRS)
FILTERS = Syntax("TEST", lambda _, texts: filters(texts), repeats=True)
