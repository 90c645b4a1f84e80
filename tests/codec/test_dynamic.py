"""Keys that are not known in advance, and records one by one."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import context_of, example, load, parse, save, sequence_example

ROWS = [{"a": 1, "b": 2}, {"c": 3}]
WRITERS = {
    "dicts": lambda path: tfr.write_records(iter(ROWS), path),
    "messages": lambda path: tfr.write_records(map(example, ROWS), path),
    "map": lambda path: tfr.write_table(
        pa.table({"m": pa.array(ROWS, pa.map_(pa.string(), pa.int64()))}), path, dynamic="m"
    ),
    "frame": lambda path: pd.DataFrame({"m": ROWS}).to_tfrecord(path, dynamic="m"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_rows_with_keys_of_their_own_come_back_wide_or_as_a_map(path, writer):
    WRITERS[writer](path)
    assert context_of(path) == [{"a": [1], "b": [2]}, {"c": [3]}]
    wide = {"a": [1, None], "b": [2, None], "c": [None, 3]}
    assert (
        tfr.read_table(path, dynamic={}).to_pydict()
        == wide
        == tfr.read_table(path, columns=list("abc")).to_pydict()
    )
    for name in ("m", "other"):
        assert pd.read_tfrecord(path, dynamic=name).to_dict("list") == {name: ROWS}
    assert pd.read_tfrecord(path, columns=["a"], dynamic="m")["m"].tolist() == [{"b": 2}, {"c": 3}]


def test_each_kind_needs_its_map(path):
    save(path, [example(id=1, w=0.5, tag="x", gone=None), example(id=2, v=1.5)])
    with pytest.raises(tfr.SchemaError, match="'rest' would gather features of several kinds.*dynamic={"):
        tfr.read_table(path, columns=["id"], dynamic="rest")
    with pytest.raises(tfr.SchemaError, match="'tag' is a BytesList, and no dynamic map"):
        tfr.read_table(path, columns=["id"], dynamic={"num": pa.float32()})
    df = pd.read_tfrecord(path, columns=["id"], dynamic={"num": pa.float32(), "txt": pa.string()})
    assert df.to_dict("list") == {"id": [1, 2], "num": [{"w": 0.5}, {"v": 1.5}], "txt": [{"tag": "x"}, {}]}
    df.to_tfrecord(path)
    assert context_of(path) == [{"id": [1], "w": [0.5], "tag": [b"x"]}, {"id": [2], "v": [1.5]}]
    assert pd.read_tfrecord(path, columns=["num"])["num"].tolist() == df["num"].tolist()
    with pytest.raises(tfr.SchemaError, match="row 1.*the key 'v'"):
        df.assign(txt=[{}, {"v": "clash"}]).to_tfrecord(path)


def test_a_schema_claims_its_keys_even_where_columns_leaves_them_out(path):
    save(path, [example(id=1, label=2, other=3)])
    schema = tfr.Schema([tfr.Field("id", pa.int64()), tfr.Field("label", pa.int64())])
    assert tfr.read_table(path, schema=schema, columns=["id"], dynamic="m").to_pylist() == [
        {"id": 1, "m": [("other", 3)]}
    ]


def test_too_many_keys_for_columns_point_to_dynamic(path):
    tfr.write_records(({f"k{i}": i} for i in range(10_001)), path)
    with pytest.raises(tfr.SchemaError, match="more than 10,000 different keys.*dynamic="):
        tfr.read_table(path)
    assert tfr.read_table(path, dynamic="m")["m"][10_000].as_py() == [("k10000", 10_000)]


def test_dicts_keep_their_types(path):
    day = datetime.date(2026, 1, 1)
    items = [
        {"on": True, "ids": [], "day": day, "box": {"w": 1}, "none": None},
        {"ids": (1, 2), "m": np.eye(2, dtype=np.int8), "f": 0.1},
    ]
    tfr.write_records([*items, {"half": 0.5}], path)
    table = tfr.read_table(path)
    assert table.to_pylist()[0] == dict.fromkeys(table.column_names) | {
        "on": True,
        "ids": [],
        "day": day,
        "box/w": 1,
    }
    assert pd.read_tfrecord(path)["m"][1].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("second", ["text", 2.5, [[1]], [1, None], {1, 2}], ids=repr)
def test_dicts_that_give_a_key_two_kinds_or_no_encoding_leave_no_file(tmp_path, second):
    with pytest.raises(tfr.SchemaError, match="'x'") as caught:
        tfr.write_records([*[{"w": [1], "x": 1}] * 100, {"w": [2], "x": second}], tmp_path / "x")
    assert (caught.value.record, caught.value.column) == (100, "x")
    assert not list(tmp_path.iterdir())


def test_dicts_take_the_write_options(path):
    tfr.write_records(
        [{"n": 1, "s": [1, 2], "ll": [[1], [2, 3]]}, {"n": 2.5}],
        path,
        sequence="s",
        types={"n": pa.float32()},
    )
    assert parse(load(path)[0]) == parse(
        sequence_example({"n": 1.0}, {"s": [1, 2], "ll": [1, [2, 3]]}).SerializeToString()
    )


def test_items_are_held_against_a_given_schema(path):
    schema = tfr.Schema([tfr.Field("x", pa.int8()), tfr.Field("w", pa.float32(), default=1.0)])
    assert tfr.write_records([{"x": 1}, example(x=2)], path, schema=schema).schema == schema
    assert tfr.read_table(path).to_pydict() == {"x": [1, 2], "w": [1.0, 1.0]}
    for bad in ({"x": 300}, {"y": 1}, example(x=300), example(y=1), b"junk", 5):
        with pytest.raises(tfr.SchemaError, match="row 1"):
            tfr.write_records([{"x": 1}, bad], path, schema=schema)


def test_messages_are_read_in_the_type_of_their_file_and_pickle(tmp_path):
    messages = [example(a=1), sequence_example({"a": 1}, {"s": [2]})]
    read = list(tfr.read_examples([save(tmp_path / f"{i}", [message]) for i, message in enumerate(messages)]))
    assert read == messages == pickle.loads(pickle.dumps(read))


def test_options_amend_the_schema_that_is_stored_for_dicts(path):
    moment = datetime.datetime(2020, 1, 1)
    schema = pa.schema({"t": pa.timestamp("us"), "s": pa.list_(pa.int64()), "f": pa.float64()})
    item = {"t": moment, "s": [1, 2], "f": 0.1}
    tfr.write_records(
        [item], path, schema=schema, types={"t": pa.timestamp("ms")}, sequence="s", float64="exact"
    )
    assert tfr.read_table(path).to_pylist() == [item]
    assert parse(*load(path))[0]["t"] == ("int64_list", [1577836800000])


def test_appended_dicts_follow_the_datasets_layout_or_add_keys_to_a_bare_one(tmp_path):
    schema = tfr.Schema([tfr.Field("m", "map<string, int64>"), tfr.Field("x", "int64", key="k")])
    tfr.write_records([{"m": {"b": 1}, "x": 1}], f"{tmp_path}/a/", schema=schema)
    result = tfr.write_records([{"m": {"b": 2}, "x": 3}], tmp_path / "a", mode="append")
    assert (result.schema, context_of(result.files[1])) == (schema, [{"m/b": [2], "k": [3]}])
    for item in ROWS:
        tfr.write_records([item], f"{tmp_path}/b/", mode="append")
    assert tfr.read_table(tmp_path / "b").column_names == ["a", "b", "c"]


def test_one_keys_type_does_not_leak_into_another(path):
    first = {
        "a": -1,
        "b": 2**63,
        "img": np.ones((2, 3), np.int8),
        "box": np.ones((5, 3), np.int8),
        "l": [{"w": 1}, {"w": 2}],
    }
    schema = tfr.write_records([first, *[{"b": 5}] * 100], path).schema
    assert [field._to_dict()["type"] for field in schema] == [
        "int64",
        "uint64",
        "tensor<int8, 5, 3>",
        "tensor<int8, 2, 3>",
        "list<int64>",
    ]
    for items in (
        [{"x": 2**63}, {"x": -1}],
        [{"x": -1}, {"x": 2**63}],
        [{"x": np.ones((2, 3))}, {"x": np.ones((3, 2))}],
    ):
        with pytest.raises(tfr.SchemaError, match="'x'"):
            tfr.write_records(items, path, record_type="SequenceExample")


def test_empty_sequences_in_dicts_take_their_keys_kind(path):
    items = [{"s": [], "ll": [[]]}, {"s": [1.5], "ll": [["a"]]}]
    tfr.write_records(items, path, sequence="s")
    assert tfr.read_table(path).to_pylist() == items


def test_options_for_dicts_are_never_ignored(path):
    for options in ({"types": {"lable": pa.int8()}}, {"sequence": "lable"}):
        with pytest.raises(tfr.SchemaError, match="Did you mean 'label'"):
            tfr.write_records([{"label": [1]}], path, **options)
    with pytest.warns(tfr.TFRecordWarning, match="'label'.*sequence="):
        tfr.write_records([{"label": [1]}], path, record_type="SequenceExample")
    with pytest.warns(tfr.TFRecordWarning, match="'on' will read back in the wire's own types"):
        tfr.write_records([{"on": True}, b""], path)
    tfr.write_records([{"m": {"a": 1}}, {"m": {"a": 0.5}}], path, dynamic={"m": pa.float32()})
    assert context_of(path) == [{"a": [1.0]}, {"a": [0.5]}]
