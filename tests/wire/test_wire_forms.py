import random

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._wire import encode
from oracle import assert_rows_match, example, parse
from wire_forms import PADDING, Forms, compare_after_a_sound_record, compare_with_protobuf, field, reencode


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


@pytest.mark.parametrize(
    "features",
    [
        {"b": b"ab", "new": 1},
        {"f": 1.5},
        {"f": [1.5, 2.5]},
        {"i": 300},
        {"i_9_bytes_": -1},
        {"i": [1, 2**60]},
    ],
    ids=str,
)
def test_any_changed_byte_of_a_short_feature_reads_as_in_protobuf(features):
    sound = example(features).SerializeToString()
    for at, byte in enumerate(sound):
        for other in {0, 2, 10, 18, 26, 34, byte ^ 128, (byte + 1) % 256, (byte - 1) % 256}:
            payload = sound[:at] + bytes([other]) + sound[at + 1 :]
            compare_after_a_sound_record(payload, compare_with_protobuf(payload))


@pytest.mark.parametrize("types", [{}, {"m": pa.map_(pa.string(), pa.int64())}])
def test_a_tag_of_zero_is_refused_under_a_known_key(types):
    sound = example({"m/x": 1}).SerializeToString()
    opening = sound if types else example({"m/x": None}).SerializeToString()
    with pytest.raises(tfr.SchemaError, match="record 1.*raw"):
        tfr.decode([opening, sound.replace(b"\x1a", b"\0"), PADDING], types=types)


def test_long_keys_that_differ_only_in_the_middle_stay_apart():
    row = {f"eight___{i:09d}___eight": i for i in range(5000)}
    assert tfr.decode([example(row)] * 2).to_pylist() == [row] * 2


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_gaps_of_any_length_between_values(share):
    rng = np.random.default_rng(0)
    texts = np.array(["x" * size for size in range(20)])[rng.integers(0, 20, 9000)]
    columns = {"b": texts, "f": rng.random(9000, np.float32), "i": rng.integers(-9, 2**40, 9000)}
    table = pa.table(
        {name: pa.array(values, mask=rng.random(9000) > share) for name, values in columns.items()}
    )
    decoded = tfr.decode(
        [example({k: v for k, v in row.items() if v is not None}) for row in table.to_pylist()]
    )
    assert decoded.equals(table)
    assert set(decoded["b"].chunk(0).buffers()[2].to_pybytes()) == set(b"x\0")  # and no neighbour's bytes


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
