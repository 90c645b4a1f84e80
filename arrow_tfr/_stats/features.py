"""The report of `inspect`: statistics of each feature in files whose content is unknown."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_errors import SchemaError, listing
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import Claims, Leaf, leaves_of
from arrow_tfr_registry.nesting import BYTES, is_temporal, is_variable_list, plain_type
from arrow_tfr_registry.record_types import EXAMPLE, RAW, SEQUENCE_EXAMPLE, is_example
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.type_text import format_type

from .._codec.batches import Batch, Feature
from .._codec.casts import from_wire
from .._codec.decoder import LIST_NAMES, NotAnExampleError, Request
from .._codec.inference import Observations
from .._codec.record_formats import RECORD_FORMATS, decoder_for
from .._dataset.embedded import with_embedded_schemas
from .._dataset.snapshot import DataFile, spread_over
from .._io.frames import Damage
from .._objects.python_values import jsonable, media_kind, python_values
from .._progress import Advance
from .._scan.changes import resolve_source
from .._scan.files import compressions_of, matching_records
from .._scan.options import ReadOptions
from .._scan.pipeline import verified_records
from .._scan.plan import open_snapshot
from .._tfds.folder import split_sizes
from .._warnings import warn_all
from .tallies import SHARES, Numbers, Tally

_RAW_REQUEST = Request(tuple(leaves_of(RECORD_FORMATS[RAW].fixed_schema or Schema([]))), record_type=RAW)


@dataclasses.dataclass
class _Statistics:
    """The running statistics of one feature key."""

    present: int = 0
    wire_size: int = 0
    steps: Numbers = dataclasses.field(default_factory=Numbers)
    lengths: Numbers = dataclasses.field(default_factory=Numbers)
    values: Tally = dataclasses.field(default_factory=Tally)
    example: bytes | None = None

    def add(self, feature: Feature, in_lists: bool) -> None:
        """Add one batch's values. `in_lists` says that the key is among a SequenceExample's feature lists."""
        array = feature.array
        self.wire_size += feature.wire_size
        if feature.map_offsets is None:
            self.present += len(array) - array.null_count
        else:
            self.present += int((feature.map_offsets[1:] > feature.map_offsets[:-1]).sum())
        if in_lists:
            self.steps.add(pc.list_value_length(array).drop_null().to_numpy())
            array = array.flatten()
        if feature.kind is None:
            return
        if is_variable_list(array.type):
            self.lengths.add(pc.list_value_length(array).drop_null().to_numpy())
            array = array.flatten()
        else:
            self.lengths.add(np.ones(1, np.int32))
        self.values.add(array.cast(pa.large_binary()) if feature.kind == BYTES else array)
        if feature.kind == BYTES and not self.example and len(filled := array.drop_null()):
            self.example = filled[0].as_buffer()[:64].to_pybytes()


class _Survey:
    """The statistics of all records and features, gathered in one pass that skips over damage."""

    def __init__(
        self, files: Sequence[DataFile], options: ReadOptions, request: Request, advance: Advance
    ) -> None:
        self.rows = self.payload_size = 0
        self.damage: list[Damage] = []
        self.sizes = Numbers()
        self.seen = Observations(options.max_columns)
        self.features: dict[tuple[Any, ...], _Statistics] = collections.defaultdict(_Statistics)
        decoder = decoder_for(request)
        for records in verified_records(files, options, on_damage=self.damage.extend):
            self.rows += len(records)
            self.payload_size += int((records.ends - records.starts).sum())
            self.sizes.add(records.ends - records.starts)
            for batch in decoder.batches(records, records.positions):
                self._add(batch)
            advance(len(records))

    def _add(self, batch: Batch) -> None:
        """Count the features of one decoded batch."""
        self.seen.add(dataclasses.replace(batch, headers=()))
        for place, feature in (*batch.features.items(), *batch.maps.items()):
            self.features[place].add(feature, bool(place[1]))


def _survey(
    files: Sequence[DataFile], options: ReadOptions, advance: Advance
) -> tuple[_Survey, str | None, list[str]]:
    """Survey the files, and return the survey, the record type if it is raw, and notes for the report.

    Each key gets its own column if possible. Failing that, the keys are gathered in one map for each kind.
    Records that are not Examples are surveyed as raw bytes.
    """
    try:
        try:
            return _Survey(files, options, Request(discover=True), advance), None, []
        except NotAnExampleError:
            raise
        except SchemaError as error:
            return _Survey(files, options, Request(gather=True), advance), None, [str(error)]
    except NotAnExampleError as error:
        return _Survey(files, options, _RAW_REQUEST, advance), RAW, [str(error)]


def _describe(
    place: tuple[Any, ...],
    statistics: _Statistics,
    survey: _Survey,
    inferred: dict[Any, Field],
    stored: Leaf | None,
) -> dict[str, Any]:
    """Return one feature's entry in the report.

    `place` is (key, is a feature list), followed by the kind for a map of gathered keys. `stored` is the
    feature's leaf in the stored schema, if there is one.
    """
    gathered = len(place) > 2
    field = inferred.get(place)
    span, is_bytes = statistics.values.numbers.span(), statistics.example is not None
    summary, is_number = statistics.values.summary(), not is_bytes
    if stored and stored.is_map:
        stored = dataclasses.replace(stored, is_map=False)
    if span and stored and not is_bytes and is_temporal(type_ := plain_type(stored.value_type)):
        span, is_number = python_values(from_wire(pa.array(span), type_)), False
    is_text = field is not None and "string" in str(field.type)
    name, type_text = (field.name, format_type(field.type)) if field else (place[0], "map")
    if gathered:
        name = f"(any {LIST_NAMES[place[2]]})"
    if stored:
        type_text = stored.describe()
    numbers = summary["numbers"] if is_number else {}
    example = statistics.example or b""
    return {
        "name": name,
        "type": type_text,
        "feature_list": place[1],
        "presence": statistics.present / max(survey.rows, 1),
        "steps": statistics.steps.span(),
        "lengths": statistics.lengths.span(),
        "range": None if is_bytes else jsonable(span),
        "mean": numbers.get("mean"),
        "std": numbers.get("std"),
        "quantiles": dict(zip(map(str, SHARES), numbers.get("quantiles", []))) or None,
        "distinct": summary["distinct"],
        "value_bytes": span if is_bytes else None,
        "example": example.decode(errors="ignore") if is_text else media_kind(example),
        "share_of_bytes": statistics.wire_size / max(survey.payload_size, 1),
    }


def inspect_source(source: Any, options: ReadOptions, advance: Advance) -> dict[str, Any]:
    """Return a report on a source's files and features, as JSON values.

    `advance` is called with the number of records in each chunk, to report progress.
    """
    splits = split_sizes(source, options.storage_options)
    if splits and options.split is None:
        whole = resolve_source(source, dataclasses.replace(options, split="all"), allow_missing=True)
        warn_all(whole.missing)
        source = dataclasses.replace(whole, missing=())
    everything = dataclasses.replace(options, limit=None)
    snapshot = matching_records(source, everything) if options.filters else open_snapshot(source, everything)
    files = with_embedded_schemas(snapshot.files, options.frame_options)
    descriptions = [*snapshot.empty, *(file.description for file in files if file.description)]
    schemas = {description.schema for description in descriptions}
    stored = schemas.pop() if len(schemas) == 1 and len(descriptions) >= len(files) else None
    record_type: str | None
    if stored and not is_example(stored.record_type):
        survey, record_type = _Survey(files, options, _RAW_REQUEST, advance), stored.record_type
        notes = [f"Its columns are {listing(stored.names, 50)}. `head` and --html show their values."]
    else:
        survey, record_type, notes = _survey(files, options, advance)
    claims = Claims(leaves_of(stored) if stored and not record_type else [])
    inferred = {(leaves_of(field)[0].key, field.sequence): field for field in survey.seen.fields()}
    inferred |= {
        (field.name, False): field
        for field in RECORD_FORMATS[RAW if record_type else None].fixed_schema or ()
    }
    features = [
        _describe(place, statistics, survey, inferred, claims.owner(*place) if len(place) == 2 else None)
        for place, statistics in sorted(survey.features.items())
    ]
    return {
        "files": len(files),
        "bytes": sum(file.size for file in files),
        "compression": sorted({name or "none" for name in compressions_of(spread_over(files, 1000))}),
        "record_type": record_type or (SEQUENCE_EXAMPLE if survey.seen.is_sequence_example else EXAMPLE),
        "rows": survey.rows,
        "splits": splits,
        "complete": options.limit is None or survey.rows < options.limit,
        "record_bytes": survey.sizes.span(),
        "schema": "inferred" if stored is None else descriptions[0].reference or "stored",
        "damaged": len(survey.damage),
        "notes": notes + [str(damage) for damage in survey.damage[:5]],
        "features": features,
    }
