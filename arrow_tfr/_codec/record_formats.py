"""The table of record formats, which says how each type of record is decoded and encoded."""

import dataclasses

import pyarrow as pa

from arrow_tfr_registry.field import Field
from arrow_tfr_registry.record_types import ELWC, EXAMPLE, MESSAGE, RAW, SEQUENCE_EXAMPLE
from arrow_tfr_registry.schema import Schema

from .decoder import Decoder, FeatureDecoder, Request
from .encoder import Encoder, FeatureEncoder
from .messages import MessageDecoder, MessageEncoder, MessageSplicer
from .ranking import RankingDecoder, RankingEncoder, RankingSplicer
from .raw import RawDecoder, RawEncoder
from .splicing import FeatureSplicer, Splicer


@dataclasses.dataclass(frozen=True)
class RecordFormat:
    """The classes that decode, encode and edit one type of record."""

    decoder: type[Decoder]
    encoder: type[Encoder]
    splicer: type[Splicer] | None  # None if its records have no columns to change
    fixed_schema: Schema | None = None  # the columns of a format that has no features to infer them from


_FEATURES = RecordFormat(FeatureDecoder, FeatureEncoder, FeatureSplicer)
RECORD_FORMATS: dict[str | None, RecordFormat] = {
    None: _FEATURES,
    EXAMPLE: _FEATURES,
    SEQUENCE_EXAMPLE: _FEATURES,
    ELWC: RecordFormat(RankingDecoder, RankingEncoder, RankingSplicer),
    MESSAGE: RecordFormat(MessageDecoder, MessageEncoder, MessageSplicer),
    RAW: RecordFormat(RawDecoder, RawEncoder, None, Schema([Field("record", pa.binary())], record_type=RAW)),
}


def decoder_for(request: Request) -> Decoder:
    """Create a decoder for the request's type of record."""
    return RECORD_FORMATS[request.record_type].decoder(request)


def stored_schema(schema: Schema | None) -> Schema | None:
    """Return the schema to keep in a manifest, or None for a format with a fixed schema, such as raw."""
    return None if schema is None or RECORD_FORMATS[schema.record_type].fixed_schema else schema
