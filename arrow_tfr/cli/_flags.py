"""The flags that several commands share, and how their text becomes the library's options."""

from typing import Annotated, Any

import typer

from arrow_tfr_registry.store import Registry

from .._api.text import filters as filters
from .._api.text import names as names
from .._api.text import overrides as overrides
from .._api.text import storage_options


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Source = Annotated[
    list[str],
    typer.Argument(metavar="SRC...", help="Files, folders, globs or name@N; local, or any fsspec URL."),
]
Json = Annotated[bool, option("Print JSON.", "--json")]
Html = Annotated[str | None, option("Also write a report, as one page.", "--html", metavar="FILE")]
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


def finding(storage: list[str] | None, version: str | None, split: str | None) -> dict[str, Any]:
    return {"storage_options": storage_options(storage), "version": version, "split": split}


def registry_at(url: str | None, storage: list[str] | None) -> Registry:
    return Registry(url, storage_options=storage_options(storage))


def unchecked(**options: Any) -> dict[str, Any]:
    """Text as it was typed, for options whose types name their values: the library checks them."""
    return options
