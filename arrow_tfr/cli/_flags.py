"""The flags that several commands share, and how their text becomes the library's options."""

import json
import re
from typing import Annotated, Any

import typer

from arrow_tfr_registry.errors import OptionError
from arrow_tfr_registry.store import Registry


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Source = Annotated[
    list[str],
    typer.Argument(metavar="SRC...", help="Files, folders, globs or name@N; local, or any fsspec URL."),
]
Json = Annotated[bool, option("Print JSON.", "--json")]
Storage = Annotated[
    list[str] | None,
    option(
        "An fsspec option; repeat it, or give one JSON object.",
        "--storage-option",
        "--storage-options",
        metavar="KEY=VALUE",
    ),
]
RegistryUrl = Annotated[
    str | None,
    option(
        "The registry's folder. Default: $ARROW_TFR_REGISTRY, else your data folder.",
        "--registry",
        metavar="URL",
    ),
]
SchemaRef = Annotated[str | None, option("NAME, NAME:VERSION, or a schema file.", "--schema", metavar="REF")]
Columns = Annotated[list[str] | None, option("Only these columns.", "--columns", "-c", metavar="A,B")]
RecordType = Annotated[
    str | None, option("Example, SequenceExample or raw.", "--record-type", metavar="TYPE")
]
Types = Annotated[
    list[str] | None,
    option("A column's type, as in 'bbox/*=list<float32>'.", "--types", "--type", metavar="NAME=TYPE"),
]
Shapes = Annotated[
    list[str] | None, option("A column's shape, as in xyz=-1,3.", "--shapes", "--shape", metavar="NAME=SHAPE")
]
Dynamic = Annotated[
    list[str] | None, option("The map column of the bare keys.", "--dynamic", metavar="NAME[=TYPE]")
]
Sequence = Annotated[
    list[str] | None, option("Write these lists as feature lists.", "--sequence", metavar="A,B")
]
Float64 = Annotated[
    str | None, option("float32 accepts rounding; exact keeps every bit.", "--float64", metavar="HOW")
]
OnCorrupt = Annotated[str, option("error (the default) or skip.", "--on-corrupt", metavar="HOW")]
MaxRecordSize = Annotated[
    str, option("Refuse larger records. Default: 1GiB.", "--max-record-size", metavar="SIZE")
]
Filters = Annotated[
    list[str] | None,
    option("Keep rows that pass, as in 'day>=2026-01-01'.", "--filters", "--filter", metavar="TEST"),
]
Version = Annotated[
    str | None, option("Of a dataset folder: a number, or a time in UTC.", "--version", metavar="WHEN")
]
Split = Annotated[str | None, option("Of a TFDS folder, as in 'train[:10%]'.", "--split", metavar="SPLIT")]
Encodings = Annotated[
    list[str] | None, option("A column's encoding, as in boxes=ragged.", "--encodings", metavar="NAME=HOW")
]
OnMismatch = Annotated[
    str | None,
    option("null reads values that misfit their declared type as null.", "--on-mismatch", metavar="HOW"),
]
Mode = Annotated[
    str | None, option("overwrite, append, overwrite_partitions, ignore or error.", "--mode", metavar="MODE")
]
Compression = Annotated[
    str | None, option("gzip, zlib or none. Default: by the suffix.", "--compression", metavar="HOW")
]
Encoding = Annotated[
    str | None, option("Of CSV or JSON Lines input. Default: UTF-8.", "--encoding", metavar="NAME")
]
DateFormat = Annotated[
    str | None, option("Of dates in CSV input, as in %d/%m/%Y.", "--date-format", metavar="FORMAT")
]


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
            for key, text in pairs("--storage-option", values).items()
        }
    except json.JSONDecodeError as error:
        raise OptionError(f"--storage-option has invalid JSON: {error}") from None


def finding(storage: list[str] | None, version: str | None, split: str | None) -> dict[str, Any]:
    return {"storage_options": storage_options(storage), "version": version, "split": split}


def registry_at(url: str | None, storage: list[str] | None) -> Registry:
    return Registry(url, storage_options=storage_options(storage))


def overrides(
    types: list[str] | None, shapes: list[str] | None, dynamic: list[str] | None, encodings: list[str] | None
) -> dict[str, Any]:
    sizes = {}
    for name, text in pairs("--shapes", shapes).items():
        if not re.fullmatch(r"[-\d\s,xX()\[\]]+", text):
            raise OptionError(f"--shapes takes sizes such as {name}=-1,3, not {text!r}.")
        sizes[name] = [int(size) for size in re.findall(r"-?\d+", text)]
    maps = {name: type_ or None for name, _, type_ in (value.partition("=") for value in dynamic or ())}
    return {
        "types": pairs("--types", types),
        "shapes": sizes,
        "dynamic": maps or None,
        "encodings": pairs("--encodings", encodings),
    }


def filters(values: list[str] | None) -> list[tuple[str, str, Any]] | None:
    """Values stay text, which the library reads in the column's type."""
    tests = []
    for value in values or ():
        match = re.fullmatch(r"\s*(.+?)\s*(==|!=|<=|>=|=|<|>| not in | in )\s*(.*?)\s*", value, re.IGNORECASE)
        if not match:
            raise OptionError(
                f"--filter takes a test such as 'label==1' or 'city in Oslo,Bern', not {value!r}."
            )
        column, operator, text = match.groups()
        tests.append((column, operator.strip(), names([text]) if "in" in operator.lower() else text))
    return tests or None


def unchecked(**options: Any) -> dict[str, Any]:
    """Text as it was typed, for options whose types name their values: the library checks them."""
    return options
