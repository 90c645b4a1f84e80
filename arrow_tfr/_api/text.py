"""Options as people type them, on a command line or for Spark."""

import json
import re
from typing import Any

from arrow_tfr_registry.errors import OptionError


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


def filters(values: list[str] | None) -> list[tuple[str, str, Any]] | None:
    """Values stay text, which the library reads in the column's type."""
    tests = []
    for value in values or ():
        match = re.fullmatch(r"\s*(.+?)\s*(==|!=|<=|>=|=|<|>| not in | in )\s*(.*?)\s*", value, re.IGNORECASE)
        if not match:
            raise OptionError(
                f"filters= takes a test such as 'label==1' or 'city in Oslo,Bern', not {value!r}."
            )
        column, operator, text = match.groups()
        tests.append((column, operator.strip(), names([text]) if "in" in operator.lower() else text))
    return tests or None
