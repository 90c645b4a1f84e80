"""inspect: what is in files that one knows nothing about."""

import collections
import dataclasses
import itertools
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
import typer

from arrow_tfr_registry.errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Claims, Leaf
from arrow_tfr_registry.nesting import BYTES, is_moment, is_variable_list, plain_type
from arrow_tfr_registry.schema import EXAMPLE, RAW, SEQUENCE_EXAMPLE
from arrow_tfr_registry.type_text import format_type

from .._options import ReadOptions
from .._read.scan import take_first
from .._warnings import warn_all
from ..convert.casts import from_wire
from ..convert.decoder import LIST_NAMES, Batch, Decoder, Feature, NotAnExampleError, Request
from ..convert.inference import Observations
from ..storage.files import DataFile
from ..storage.frames import Damage, Records, read_frames, sniff
from ..storage.sources import list_source
from ..storage.trust import confirm, spread_over
from . import _flags as flags
from ._output import (
    emit,
    emit_json,
    emit_table,
    jsonable,
    media_kind,
    plural,
    printable,
    progress,
    python_values,
    size_text,
)


@dataclasses.dataclass
class _Span:
    low: Any = None
    high: Any = None

    def add(self, values: pa.Array) -> None:
        low, high = pc.min_max(values).as_py().values()
        if low is not None and low == low:
            self.low = low if self.low is None else min(self.low, low)
            self.high = high if self.high is None else max(self.high, high)

    def pair(self) -> list[Any] | None:
        return None if self.low is None else [self.low, self.high]


@dataclasses.dataclass
class _Statistics:
    present: int = 0
    wire_size: int = 0
    steps: _Span = dataclasses.field(default_factory=_Span)
    lengths: _Span = dataclasses.field(default_factory=_Span)
    values: _Span = dataclasses.field(default_factory=_Span)  # of numbers, or the sizes of bytes
    example: bytes | None = None

    def add(self, feature: Feature, in_lists: bool) -> None:
        array = feature.array
        self.wire_size += feature.wire_size
        if feature.map_offsets is None:
            self.present += len(array) - array.null_count
        else:
            self.present += int((feature.map_offsets[1:] > feature.map_offsets[:-1]).sum())
        if in_lists:
            self.steps.add(pc.list_value_length(array))
            array = array.flatten()
        if feature.kind is None:
            return
        if is_variable_list(array.type):
            self.lengths.add(pc.list_value_length(array))
            array = array.flatten()
        else:
            self.lengths.add(pa.array([1]))
        self.values.add(pc.binary_length(array) if feature.kind == BYTES else array)
        if feature.kind == BYTES and not self.example and len(filled := array.drop_null()):
            self.example = filled[0].as_buffer()[:64].to_pybytes()


class _Survey:
    """One pass, which never stops at damage."""

    def __init__(self, files: list[DataFile], options: ReadOptions, request: Request) -> None:
        self.rows = self.payload_size = 0
        self.damage: list[Damage] = []
        self.sizes = _Span()
        self.seen = Observations(options.max_columns)
        self.features: dict[tuple[Any, ...], _Statistics] = collections.defaultdict(_Statistics)
        decoder = Decoder(request)
        chunks = self._chunks(files, options)
        if options.limit is not None:
            chunks = take_first(chunks, options.limit, lambda records, count: records.select(slice(count)))
        with progress("inspecting") as advance:
            for records in chunks:
                self.rows += len(records)
                self.payload_size += int((records.ends - records.starts).sum())
                self.sizes.add(pa.array(records.ends - records.starts))
                for batch in decoder.batches(records, records.positions):
                    self._add(batch)
                advance(len(records))

    def _chunks(self, files: Iterable[DataFile], options: ReadOptions) -> Iterator[Records]:
        for file in files:
            for unverified in read_frames(file, options.rules):
                records, _ = unverified.verified(skip=True)
                self.damage += records.damage
                yield records

    def _add(self, batch: Batch) -> None:
        self.seen.add(batch)
        for place, feature in (*batch.features.items(), *batch.maps.items()):
            self.features[place].add(feature, bool(place[1]))


def _survey(files: list[DataFile], options: ReadOptions) -> tuple[_Survey, str | None, list[str]]:
    """A column for each key if that can be; else a map for each kind; else raw records."""
    try:
        try:
            return _Survey(files, options, Request(discover=True)), None, []
        except NotAnExampleError:
            raise
        except SchemaError as error:
            return _Survey(files, options, Request(gather=True)), None, [str(error)]
    except NotAnExampleError as error:
        raw = Request(Field("record", pa.binary())._leaves, raw=True)
        return _Survey(files, options, raw), RAW, [str(error)]


def _describe(
    place: tuple[Any, ...],
    statistics: _Statistics,
    survey: _Survey,
    inferred: dict[Any, Field],
    stored: Leaf | None,
) -> dict[str, Any]:
    gathered = len(place) > 2
    field = inferred.get(place)
    span, is_bytes = statistics.values.pair(), statistics.example is not None
    if stored and stored.is_map:
        stored = dataclasses.replace(stored, is_map=False)
    if span and stored and not is_bytes and is_moment(type_ := plain_type(stored.value_type)):
        span = python_values(from_wire(pa.array(span), type_))
    is_text = field is not None and "string" in str(field.type)
    return {
        "name": f"(any {LIST_NAMES[place[2]]})" if gathered else field.name if field else place[0],
        "type": stored.describe() if stored else format_type(field.type) if field else "map",
        "feature_list": place[1],
        "presence": statistics.present / max(survey.rows, 1),
        "steps": statistics.steps.pair(),
        "lengths": statistics.lengths.pair(),
        "range": None if is_bytes else jsonable(span),
        "value_bytes": span if is_bytes else None,
        "example": (statistics.example or b"").decode(errors="ignore")
        if is_text
        else media_kind(statistics.example or b""),
        "share_of_bytes": statistics.wire_size / max(survey.payload_size, 1),
    }


def inspect(
    source: flags.Source,
    limit: Annotated[
        int | None, flags.option("Look at only this many records.", "--limit", "-n", metavar="N")
    ] = None,
    max_record_size: flags.MaxRecordSize = "1GiB",
    storage: flags.Storage = None,
    as_json: flags.Json = False,
) -> None:
    """Describe files that you know nothing about.

    Shows each feature's type, presence, lengths, range and share of the bytes.

    Example: arrow-tfr inspect mystery.tfrecord
    """
    options = ReadOptions.of(limit=limit, on_corrupt="skip", max_record_size=max_record_size)
    listing = list_source(source, flags.storage_options(storage))
    files = listing.files
    warn_all(listing.warnings + confirm(files, options.rules))
    survey, record_type, notes = _survey(files, options)

    descriptions = [*listing.empty, *(file.description for file in files if file.description)]
    schemas = {description.schema for description in descriptions}
    stored = schemas.pop() if len(schemas) == 1 and len(descriptions) >= len(files) else None
    claims = Claims(stored._leaves if stored else [])
    inferred = {(field._leaves[0].key, field.sequence): field for field in survey.seen.fields()}
    features = [
        _describe(place, statistics, survey, inferred, claims.owner(*place) if len(place) == 2 else None)
        for place, statistics in sorted(survey.features.items())
    ]
    report = {
        "files": len(files),
        "bytes": sum(file.size for file in files),
        "compression": sorted(
            {(f.entry.compression if f.entry else sniff(f)) or "none" for f in spread_over(files, 1000)}
        ),
        "record_type": record_type or (SEQUENCE_EXAMPLE if survey.seen.is_sequence_example else EXAMPLE),
        "rows": survey.rows,
        "complete": limit is None or survey.rows < limit,
        "record_bytes": survey.sizes.pair(),
        "schema": "inferred" if stored is None else descriptions[0].reference or "stored",
        "damaged": len(survey.damage),
        "notes": notes + [str(damage) for damage in survey.damage[:5]],
        "features": features,
    }
    emit_json(report) if as_json else _print(report)
    if survey.damage:
        raise typer.Exit(1)


def _between(pair: list[Any] | None, show: Any = "{:,}".format) -> str:
    return (
        "" if pair is None else show(pair[0]) if pair[0] == pair[1] else f"{show(pair[0])}..{show(pair[1])}"
    )


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _values(feature: dict[str, Any]) -> str:
    if feature["value_bytes"] is None:
        return _between(
            feature["range"], lambda value: f"{value:.3g}" if isinstance(value, float) else str(value)
        )
    low, high = feature["value_bytes"]
    sizes = (
        f"{_between([low, high], str)} B"
        if high < 1000
        else _between([low, high], lambda n: size_text(n).replace(" ", ""))
    )
    example = feature["example"] or ""
    return f"{sizes} {example if len(example) <= 12 else example[:9] + '...'}"


def _grouped(rows: list[Any]) -> Iterator[tuple[str, ...]]:
    """Long names such as steps/observation/image, under a heading for their common start."""
    if all(len(row[0]) <= 24 for row in rows):
        yield from rows
        return
    for parent, group in itertools.groupby(
        sorted(rows, key=lambda row: row[0].rpartition("/")), lambda row: "".join(row[0].rpartition("/")[:2])
    ):
        yield from [(parent,)] if parent else []
        yield from (("  " * bool(parent) + name.removeprefix(parent), *rest) for name, *rest in group)


def _print(report: dict[str, Any]) -> None:
    records = f"{'' if report['complete'] else 'the first '}{report['rows']:,}"
    each = f", {_between(report['record_bytes'], size_text)} each" if report["rows"] else ""
    emit(
        f"files    {report['files']:,}, {size_text(report['bytes'])}, compression "
        f"{' and '.join(report['compression']) or 'none'}\n"
        f"records  {records} {report['record_type']}{each}\n"
        f"schema   {printable(report['schema'])}, {plural(len(report['features']), 'feature')}"
    )
    if report["damaged"]:
        emit(f"damage   {plural(report['damaged'], 'place')}; see `arrow-tfr verify` and `arrow-tfr repair`")
    width = shutil.get_terminal_size().columns
    for note in report["notes"]:
        emit(
            textwrap.fill(
                f"note     {printable(note)}", width, subsequent_indent=" " * 9, break_long_words=False
            )
        )
    for in_lists, title in ((False, "feature"), (True, "feature list")):
        rows = [
            (
                f["name"],
                f["type"],
                _percent(f["presence"]),
                " x ".join(filter(None, map(_between, (f["steps"], f["lengths"])))),
                _values(f),
                _percent(f["share_of_bytes"]),
            )
            for f in report["features"]
            if f["feature_list"] == in_lists
        ]
        if rows:
            emit("")
            emit_table(
                [title, "type", "in", "steps x length" if in_lists else "length", "values", "bytes"],
                _grouped(rows),
                right=["in", "bytes"],
            )
