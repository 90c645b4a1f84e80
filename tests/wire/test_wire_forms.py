import random

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._wire import encode
from oracle import assert_rows_match, example, parse
from wire_forms import Forms, compare_with_protobuf, field, reencode


def entry(key, *values):
    return field(1, field(1, field(1, key) + b"".join(field(2, value) for value in values)))


def ints(*runs):
    return field(3, b"".join(runs))


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (entry(b"x", ints(b"\x08\x01\x08\x02")), {"x": [1, 2]}),
        (entry(b"x", ints(field(1, b""))), {"x": []}),
        (entry(b"x", ints(field(1, b"\x01\x02"), b"\x08\x03")), {"x": [1, 2, 3]}),
        (entry(b"x", ints(b"\x08\x01", field(1, b"\x02"))), {"x": [1, 2]}),
        (field(1, field(1, field(2, ints(b"\x08\x07")) + field(1, b"x"))), {"x": 7}),
        (field(1, field(1, field(2, ints(b"\x08\x07")))), {"": 7}),
        (entry(b"x"), {"x": None}),
        (entry(b"x", ints(b"\x08\x01"), ints(b"\x08\x02")), {"x": [1, 2]}),
        (
            entry(b"x", field(1, field(1, b"old")))
            + entry(b"y", ints(b"\x08\x02"))
            + entry(b"x", ints(b"\x08\x01")),
            {"x": 1, "y": 2},
        ),
        (entry(b"x", ints(b"\x08\x01") + ints(b"\x08\x02")), {"x": [1, 2]}),
        (entry(b"x", ints(b"\x08\x01") + field(1, field(1, b"last"))), {"x": "last"}),
        (b"\x78\x05" + entry(b"x", ints(b"\x08\x01")), {"x": 1}),
        (field(1, field(1, field(1, b"x") + b"\x78\x05" + field(2, ints(b"\x08\x01")))), {"x": 1}),
    ],
)
def test_each_legal_wire_form_reads_as_protobuf_defines_it(payload, expected):
    assert tfr.decode([payload]).to_pylist() == [expected]


@pytest.mark.parametrize(
    "payload",
    [
        entry(b"\xff", ints(b"\x08\x01")),
        entry(b"x", ints(field(1, b"\x80"))),
        entry(b"x", ints(field(1, b"\x80" * 10 + b"\x01"))),
        entry(b"x", ints(field(1, b"\x01" * 40 + b"\x80" * 10 + b"\x01" * 80))),
        entry(b"x", ints(field(1, b"\x80" * 200))),
        entry(b"x", field(2, field(1, b"12345"))),
        entry(b"x", ints(b"\x08\x01")) + b"\x4b" * 100_000 + b"\x4c" * 100_000,
        b"\x00\x00",
    ],
    ids=range(8),
)
def test_what_protobuf_refuses_is_refused(payload):
    assert compare_with_protobuf(payload) is None


@pytest.mark.parametrize("oddness", [0, 0.03, 0.3])
@pytest.mark.parametrize("seed", range(8))
def test_random_messages_in_random_forms_equal_protobufs_reading(seed, oddness):
    forms = Forms(random.Random(seed), oddness)
    payloads = [forms.record(is_sequence=seed % 2) for _ in range(60)]
    table = tfr.decode(payloads)
    table.validate(full=True)
    assert_rows_match(table.to_pylist(), payloads)
    assert list(map(parse, tfr.encode(table).to_pylist())) == list(map(parse, payloads))

    maps = {"b": pa.list_(pa.binary()), "f": pa.list_(pa.float32()), "i": pa.list_(pa.int64())}
    gathered = tfr.decode(payloads, columns=[], dynamic=maps).to_pylist()
    for row, payload in zip(gathered, payloads):
        assert dict(row["b"] + row["f"] + row["i"]) == {
            key: values for key, (_, values) in parse(payload)[0].items()
        }


@pytest.mark.parametrize("seed", range(4))
def test_mutated_messages_never_differ_from_protobuf(seed):
    rng = random.Random(seed)
    accepted = 0
    for _ in range(500):
        payload = bytearray(Forms(rng, 0.1).record(is_sequence=seed % 2))
        for _ in range(rng.randint(1, 2)):
            payload[rng.randrange(len(payload))] = rng.choice([0, 1, 10, 18, 26, 128, rng.randrange(256)])
        if (table := compare_with_protobuf(bytes(payload))) is not None:
            reencode(table)
            accepted += 1
    assert 50 < accepted < 480


def test_the_bytes_written_are_protobufs_own():
    values = [sign * (2**bits + step) for bits in range(63) for step in (-1, 0) for sign in (1, -1)]
    for row in [
        values,
        sorted(values),
        [1] * 100,
        list(range(0, 2**21, 9973)),
        *([value] for value in values),
    ]:
        features = {"a": row, "b": [1.5] * 40, "c" * 200: [b"", b"x" * 20_000]}
        table = pa.table({key: [value] for key, value in features.items()})
        assert tfr.encode(table).to_pylist() == [example(features).SerializeToString(deterministic=True)]


@pytest.mark.parametrize("offsets", [[0, 9], [1, 0], [-1, 0], [0]])
def test_the_encoder_refuses_offsets_outside_its_buffers(offsets):
    with pytest.raises(ValueError, match="offsets|outside"):
        encode.Source(1, b"x", 3, np.zeros(8, np.uint8), offsets=np.array(offsets))
