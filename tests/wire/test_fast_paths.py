"""Each fast path of the core, at the sizes where it gives way to the general one, against protobuf."""

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._wire import crc
from oracle import example, parse, sequence_example


@pytest.fixture(params=[512, 256, 0], ids=["avx512", "avx2", "portable"], autouse=True)
def instructions(request):
    crc.use_hardware(bool(request.param), request.param)
    yield
    crc.use_hardware(True)


def assert_both_ways(table, messages, **options):
    for message in messages:  # We write the empty map too.
        getattr(message, message.DESCRIPTOR.fields[0].name).SetInParent()
    records = [message.SerializeToString(deterministic=True) for message in messages]
    ours = tfr.encode(table, **options).to_pylist()
    assert list(map(parse, ours)) == list(map(parse, records))
    assert list(map(len, ours)) == list(map(len, records))
    assert tfr.decode(records, schema=tfr.schema_of(table, **options)).to_pylist() == table.to_pylist()


@pytest.mark.parametrize("bits", [1, 7, 8, 14, 21, 28, 35, 49, 56, 57, 64])
def test_runs_of_varints_of_every_length(bits):
    chance = np.random.default_rng(bits)
    lists = []
    for length in [*range(1, 20), 63, 64, 65, 127, 128, 129, 500]:
        values = chance.integers(0, 1 << bits, length, np.uint64)
        lists += [values, values >> chance.integers(0, bits, length, np.uint64)]
    lists = [values.view(np.int64).tolist() for values in lists]
    assert_both_ways(pa.table({"x": lists}), [example(x=values) for values in lists])


@pytest.mark.parametrize("key_size", [0, 1, 8, 9, 16, 17, 32, 33, 40, 41, 64, 65, *range(106, 121), 127, 128])
def test_scalars_under_keys_of_every_size(key_size):
    numbers = [None, 0, 127, 128, 2**49, 2**56 - 1, 2**56, -1, None] * 15
    texts = [None if n % 5 == 0 else "é" * (n % 2) + "t" * (n % 12) for n in range(len(numbers))]
    floats = [None if n % 3 == 0 else n / 2 for n in range(len(numbers))]
    for values in (pa.array(numbers), pa.array(texts), pa.array(floats, pa.float32())):
        key = "k" * key_size
        messages = [example({} if value is None else {key: value}) for value in values.to_pylist()]
        assert_both_ways(pa.table({key: values}), messages)


@pytest.mark.parametrize("size", [17, 24, 25, 40, 41, 48, 64, 65, 100])
def test_long_keys_that_differ_in_any_one_byte_are_told_apart(size):
    keys = sorted("k" * i + "x" + "k" * (size - i - 1) for i in range(size))
    rows = [{key: 100 * row + i for i, key in enumerate(keys)} for row in range(4)]
    assert_both_ways(pa.Table.from_pylist(rows), list(map(example, rows)))


def test_steps_of_every_size():
    integers = [[[2 ** (7 * n) - 1] for n in range(9)] + [[-1], [1] * 123, [1] * 124, None, [300, 2]]] * 3
    floats = [[[0.5] * n for n in range(1, 35)]] * 3
    table = pa.table({"f": pa.array(floats, pa.list_(pa.list_(pa.float32()))), "i": integers})
    messages = [sequence_example({}, row) for row in table.to_pylist()]
    assert_both_ways(table, messages, record_type="SequenceExample")


@pytest.mark.parametrize("type_", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_lists_of_narrow_integers_keep_their_values_and_refuse_what_does_not_fit(type_):
    limits, chance = np.iinfo(type_), np.random.default_rng(0)
    lists = [chance.integers(limits.min, limits.max, n, endpoint=True).tolist() for n in (0, 1, 7, 64, 300)]
    lists += [[1] * 200, [limits.min, limits.max]]
    types = {"x": f"list<{type_}>"}
    records = [example(x=values).SerializeToString() for values in lists[1:]]
    assert tfr.decode(records, types=types)["x"].to_pylist() == lists[1:]
    for wrong in (limits.min - 1, limits.max + 1):
        with pytest.raises(tfr.SchemaError, match=str(wrong)):
            tfr.decode([*records, example(x=[1] * 100 + [wrong]).SerializeToString()], types=types)


@pytest.mark.parametrize("seed", range(20))
def test_a_few_columns_are_found_among_entries_of_any_size_and_order(seed):
    chance = np.random.default_rng(seed)
    keys = [
        f"{'k' * chance.choice([1, 5, 30, 130], p=[0.4, 0.4, 0.19, 0.01])}{n}" for n in range(60 + 30 * seed)
    ]
    wanted, rows, records = chance.choice(keys, 3, False).tolist(), [], []
    for _ in range(41):
        present = chance.permutation(keys)[
            : chance.choice([0, 2, len(keys) // 2, len(keys)], p=[0.05, 0.05, 0.4, 0.5])
        ]
        row = {
            key: chance.integers(99, size=chance.choice([1, 3, 200], p=[0.7, 0.29, 0.01])).tolist()
            for key in present
        }
        record = example(**row).SerializeToString()
        # Protobuf merges messages that are joined, and the last value of a key counts.
        if chance.random() < 0.2:
            row[wanted[0]] = [7]
            record += example(**{wanted[0]: [7]}).SerializeToString()
        rows.append({key: row.get(key) for key in wanted})
        records.append(record)
    assert tfr.decode(records, columns=wanted, types=dict.fromkeys(wanted, "list<int64>")).to_pylist() == rows


def test_the_empty_key_is_found_among_others():
    records = [example(**{"": [n], "other": [0], "x" * 30: [1]}).SerializeToString() for n in range(40)]
    assert tfr.decode(records, columns=[""])[""].to_pylist() == list(range(40))
