"""Examples in random legal wire forms, and the comparison of our decoder with protobuf on any bytes."""

import struct

import pyarrow as pa
from google.protobuf.message import DecodeError

import arrow_tfr as tfr
from oracle import assert_rows_match, example, parse

KINDS = {"b": 1, "f": 2, "i": 3}
KEYS = [
    f"{kind}{rest}" for kind in KINDS for rest in ("", "é", "_9_bytes_", "_and more than sixteen bytes" * 6)
]
PRIMER = example({key: {"b": b"x", "f": 0.5, "i": 1}[key[0]] for key in KEYS}).SerializeToString()
PADDING = example(padding=bytes(150)).SerializeToString()  # The short path stays clear of the input's end.


def varint(value, padding=0):
    out = bytearray()
    while value > 127 or padding:
        padding -= value <= 127
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def field(number, body, padding=0):
    return varint(number << 3 | 2) + varint(len(body), padding) + body


class Forms:
    def __init__(self, random, oddness):
        self.random = random
        self.oddness = oddness

    def odd(self):
        return self.random.random() < self.oddness

    def field(self, number, body):
        return field(number, body, int(self.odd()))

    def unknown(self):
        group = varint(9 << 3 | 3) + b"\x08\x01" + varint(9 << 3 | 4)
        return (
            self.random.choice([b"\x78\x05", field(20, b"xyz"), b"\x7d1234", b"\x7912345678", group])
            * self.odd()
        )

    def values(self, kind):
        random = self.random
        count = random.choice([0, 1, 1, 1, 3, 90])
        if kind == 1:
            return b"".join(
                self.field(1, random.choice([b"", "é".encode(), random.randbytes(9), b"x" * 130]))
                for _ in range(min(count, 3))
            )
        bits = random.choice([[7], [7, 14, 21], [7, 28], [1, 35, 56, 57, 63, 64]])
        items = [
            struct.pack("<f", random.random())
            if kind == 2
            else varint(random.getrandbits(random.choice(bits)))
            for _ in range(count)
        ]
        if self.odd():
            return b"".join((b"\x0d" if kind == 2 else b"\x08") + item for item in items)
        return self.field(1, b"".join(items)) if items or self.odd() else b""

    def feature(self, kind):
        if self.random.random() < 0.1:
            return self.unknown()
        other = kind % 3 + 1
        parts = [self.field(other, self.values(other))] * self.odd()
        parts += [
            self.field(kind, self.values(kind) + self.unknown() + self.values(kind) * self.odd())
            for _ in range(1 + self.odd())
        ]
        return self.unknown() + b"".join(parts)

    def entry(self, key, in_lists, kind=None):
        kind = kind or KINDS[key[0]]

        def value():
            steps = (
                self.field(1, self.feature(kind)) + self.unknown() for _ in range(self.random.randint(0, 3))
            )
            return self.field(2, b"".join(steps) if in_lists else self.feature(kind))

        parts = [self.field(1, key.encode()), *(value() for _ in range(1 + self.odd() - self.odd()))]
        return self.field(1, b"".join(reversed(parts) if self.odd() else parts))

    def features(self, in_lists):
        keys = self.random.sample(KEYS, self.random.randint(1, 6))
        replaced = [self.entry(key, in_lists, self.random.randint(1, 3)) for key in keys if self.odd()]
        entries = replaced + [self.entry(key, in_lists) + self.unknown() for key in keys]
        cut = self.random.randint(0, len(entries)) if self.odd() else 0
        return b"".join(
            self.field(1 + in_lists, b"".join(part)) for part in (entries[:cut], entries[cut:]) if part
        )

    def record(self, is_sequence):
        parts = [self.features(False), self.unknown(), self.features(True) if is_sequence else b""]
        return b"".join(reversed(parts) if self.odd() else parts)


def _without_unknown_fields(payload):
    message = tfr.SequenceExample.FromString(payload)
    whole = message.SerializeToString(deterministic=True)
    message.DiscardUnknownFields()
    return len(whole) == len(message.SerializeToString(deterministic=True))


def compare_with_protobuf(payload):
    """For any bytes at all: the same values, or an error where protobuf has one or no table can hold them."""
    try:
        context, lists = parse(payload)
    except DecodeError:
        context = lists = None
    try:
        table = tfr.decode([payload], threads=1)
    except tfr.SchemaError as error:
        if context is not None and "raw" in str(error):
            # As another message, it must have no value, and have unknown fields or a message as a key.
            assert not any([*context.values(), *lists.values()])
            assert not _without_unknown_fields(payload) or any(key[:1] == "\n" for key in [*context, *lists])
        elif context is not None and _without_unknown_fields(payload):
            assert any(len({step[0] for step in steps if step}) > 1 for steps in lists.values())
        return None
    assert context is not None, "protobuf refuses these bytes"
    table.validate(full=True)
    # upb moves an entry that has an unknown field out of its map; other protobuf runtimes keep it, as we do.
    if _without_unknown_fields(payload):
        assert_rows_match(table.to_pylist() or [{}], [payload])
    return table


def compare_after_a_sound_record(payload, table):
    """The decoder has a shorter path for keys and kinds that it knows. `table` is the payload's, or None."""
    try:
        rows = tfr.decode([PRIMER, payload, PADDING], threads=1)
    except tfr.SchemaError as error:
        assert table is None or "has one kind" in str(error)
        return
    assert table is not None, "alone, these bytes are refused"
    rows.validate(full=True)
    if _without_unknown_fields(payload):
        assert_rows_match(rows.to_pylist(), [PRIMER, payload, PADDING])


def reencode(table):
    again = tfr.encode(table, threads=1)
    assert isinstance(again, pa.BinaryArray)
    assert_rows_match(table.to_pylist() or [{}], again.to_pylist())
