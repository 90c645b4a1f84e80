"""Records as protobuf messages."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from arrow_tfr_errors import OptionError, SchemaError
from arrow_tfr_registry.record_types import EXAMPLE, is_example

from .._codec.decoder import Request
from .._codec.record_formats import decoder_for
from .._io.frames import Records
from .._messages import Example, SequenceExample


def message_class(record_type: str | None) -> Any:
    """Return the protobuf class of Examples or of SequenceExamples. Raise for any other type of record."""
    if not is_example(record_type):
        raise OptionError(f"{record_type} records are not Examples. Use read_records().")
    return Example if record_type == EXAMPLE else SequenceExample


def as_messages(chunks: Iterable[Records], record_type: str | None) -> Iterator[Any]:
    """Yield each record as an Example or a SequenceExample message.

    Without a `record_type`, a file gives SequenceExamples from the first chunk that contains one.
    """
    # Our decoder validates the records and detects their type, because protobuf alone would accept most
    # messages of other types.
    decoder = decoder_for(Request(record_type=record_type))
    sequence_files: set[str] = set()
    for records in chunks:
        file = records.positions.file
        if any([batch.is_sequence_example for batch in decoder.batches(records, records.positions)]):  # noqa: C419 - all are checked
            sequence_files.add(file.path)
        is_sequence = file.path in sequence_files if record_type is None else record_type != EXAMPLE
        for index, payload in enumerate(records.payloads()):
            try:
                yield (SequenceExample if is_sequence else Example).FromString(payload)
            except DecodeError as error:
                raise SchemaError(
                    f"{error}. Use read_records() for its bytes.", **records.where(index)
                ) from None
