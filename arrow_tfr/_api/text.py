"""Options as people type them, on a command line or for Spark."""

import json
import re
from typing import Any

from arrow_tfr_registry.errors import OptionError

_QUOTED = "(?:" + "|".join(f"{mark}(?:[^{mark}]|{mark}{mark})*{mark}" for mark in "'\"`") + ")"
_OPERATOR = "==|!=|<>|<=|>=|=|<|>| not in | in "
_BEFORE_TEST = rf"(?=(?:{_QUOTED}|[^\s=!<>]+)\s*(?:{_OPERATOR}))"


def names(values: list[str] | None) -> list[str] | None:
    return [name.strip() for value in values for name in value.split(",")] if values else None


def pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    for value in values or ():
        if "=" not in value:
            raise OptionError(f"{flag} takes NAME=VALUE, not {value!r}.")
    return {name.strip(): text.strip() for name, _, text in (value.partition("=") for value in values or ())}


def storage_options(values: list[str] | None) -> dict[str, Any]:
    """Only true, false and objects are taken as JSON: a key of digits stays text."""
    try:
        if values and values[0].lstrip().startswith("{"):
            return json.loads(values[0]) | storage_options(values[1:])
        return {
            key: json.loads(text)
            if text.startswith("{")
            else {"true": True, "false": False}.get(text.lower(), text)
            for key, text in pairs("storage_options=", values).items()
        }
    except json.JSONDecodeError as error:
        raise OptionError(f"storage_options= has invalid JSON: {error}") from None


def overrides(
    types: list[str] | None, shapes: list[str] | None, dynamic: list[str] | None, encodings: list[str] | None
) -> dict[str, Any]:
    sizes = {}
    for name, text in pairs("shapes=", shapes).items():
        if not re.fullmatch(r"[-\d\s,xX()\[\]]+", text):
            raise OptionError(f"shapes= takes sizes such as {name}=-1,3, not {text!r}.")
        sizes[name] = [int(size) for size in re.findall(r"-?\d+", text)]
    maps = {name: type_ or None for name, _, type_ in (value.partition("=") for value in dynamic or ())}
    return {
        "types": pairs("types=", types),
        "shapes": sizes,
        "dynamic": maps or None,
        "encodings": pairs("encodings=", encodings),
    }


def _unquoted(text: str) -> str:
    is_quoted = re.fullmatch(_QUOTED, text := text.strip())
    return text[1:-1].replace(2 * text[0], text[0]) if is_quoted else text


def _split(text: str, separator: str, follows: str = "") -> list[str]:
    """At each separator that is not within quotes, and has the pattern `follows` somewhere before it."""
    found = re.finditer(rf"(?<![^\s=<>(\[,;]){_QUOTED}|(?P<cut>{separator})", text, re.IGNORECASE)
    first = re.search(f"{follows}|$", text, re.IGNORECASE).start()  # type: ignore[union-attr]
    cuts = (match.span() for match in found if match["cut"] and match.start() >= first)
    edges = [0, *(edge for cut in cuts for edge in cut), len(text)]
    return [text[start:stop] for start, stop in zip(edges[::2], edges[1::2])]


def filters(values: list[str] | None, separator: str = r"\s+and\s+") -> list[tuple[str, str, Any]] | None:
    """Values stay text, which the library reads in the column's type. Quotes and brackets are as in SQL."""
    tests = []
    between = f"(?:{separator}){_BEFORE_TEST}"
    for value in (part for whole in values or () for part in _split(whole, between, _OPERATOR)):
        match = re.fullmatch(rf"\s*({_QUOTED}|.+?)\s*({_OPERATOR})\s*(.*?)\s*", value, re.IGNORECASE)
        if not match or len(_split(value, rf"\s+or\s+{_BEFORE_TEST}", _OPERATOR)) > 1:
            raise OptionError(
                f"filters= takes tests such as 'label==1' or 'city in Oslo,Bern', all of which must hold, "
                f"not {value!r}. Put quotes around a value that looks like a test."
            )
        column, operator, text = match.groups()
        operator = operator.strip().replace("<>", "!=")
        items = text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
        wanted = list(map(_unquoted, _split(items, ","))) if "in" in operator.lower() else _unquoted(text)
        tests.append((_unquoted(column), operator, wanted))
    return tests or None
