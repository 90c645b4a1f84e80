"""Inference, nulls, precision and record types."""

import decimal
import pickle

import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import context_of, example, load, parse, save, sequence_example


@pytest.mark.parametrize(
    ("values", "type_", "expected"),
    [
        ([4, None, 6], pa.int64(), [4, None, 6]),
        ([float, float], pa.list_(pa.float32()), [[], []]),
        ([[1.5], float, ...], pa.list_(pa.float32()), [[1.5], [], None]),
        ([b"\xff\xfe\x00\x80"], pa.binary(), [b"\xff\xfe\x00\x80"]),
        ([b"a\0b"], pa.binary(), [b"a\0b"]),
        ([b"\xc3", b"\xa9"], pa.binary(), [b"\xc3", b"\xa9"]),
        (["007", "", "é"], pa.string(), ["007", "", "é"]),
        ([None, None], pa.null(), [None, None]),
    ],
)
def test_a_column_is_inferred_from_all_its_features(path, values, type_, expected):
    column = tfr.read_table(save(path, [example() if v is ... else example(x=v) for v in values]))["x"]
    assert (column.type, column.to_pylist()) == (type_, expected)


def test_records_need_share_no_key_and_columns_are_sorted(path):
    table = tfr.read_table(save(path, [example(b=2), example(a=1)]))
    assert list(table.to_pydict().items()) == [("a", [None, 1]), ("b", [2, None])]


def test_inference_covers_every_file(tmp_path):
    save(tmp_path / "1", [example(ids=1, text="a", late=None)])
    save(tmp_path / "2", [example(ids=[1, 2, 3], text=b"\xff", late=0.5)])
    expected = {"ids": [[1], [1, 2, 3]], "late": [None, 0.5], "text": [b"a", b"\xff"]}
    assert (
        tfr.read_table(tmp_path).to_pydict() == expected == tfr.open_reader(tmp_path).read_all().to_pydict()
    )


@pytest.mark.parametrize("apart", [False, True])
def test_a_key_with_two_kinds_names_both_records(tmp_path, apart):
    save(tmp_path / "a", [example(), example(x=1), *([] if apart else [example(x=1.0)])])
    save(tmp_path / "b", [example(), example(), example(x=1.0)])
    with pytest.raises(tfr.SchemaError, match="record 2.*FloatList.*Int64List in record 1") as caught:
        tfr.read_table(tmp_path)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.column, copy.record, copy.path) == (
        str(caught.value),
        "x",
        2,
        (tmp_path / "ab"[apart]).as_posix(),
    )


@pytest.mark.parametrize(
    "late", [example(x=1, new=2), example(x=[1, 2]), example(x=1, pad=b"\xff", text=b"\xff")]
)
def test_a_stream_refuses_what_its_sample_did_not_foresee(path, late):
    save(path, [*[example(x=1, text="a", pad=bytes(100_000))] * 130, late])
    with pytest.raises(tfr.SchemaError, match='record 130.*sample.*infer="all"'):
        tfr.open_reader(path).read_all()
    assert tfr.read_table(path, limit=3).num_rows == 3
    assert tfr.open_reader(path, infer="all").read_all().equals(tfr.read_table(path))


def test_falsy_values_come_back_as_they_were(path):
    table = pa.table({"i": [0], "f": pa.array([0.0], pa.float32()), "b": [False], "s": [""], "t": ["007"]})
    tfr.write_table(table, path)
    assert context_of(path) == [{"i": [0], "f": [0.0], "b": [0], "s": [b""], "t": [b"007"]}]
    assert tfr.read_table(path).equals(table)


def test_moments_and_bools_are_integers_on_the_wire(path):
    table = pa.table({"t": pa.array([1_000_000] * 3, pa.timestamp("us", "UTC")), "b": [True, False, None]})
    tfr.write_table(table, path)
    assert context_of(path) == [
        {"t": [1_000_000], "b": [1]},
        {"t": [1_000_000], "b": [0]},
        {"t": [1_000_000]},
    ]
    assert tfr.read_table(path).equals(table)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([["a"], ["a", None, "b"]]),
        pa.array([[("k", 1)], [("k", None)]], pa.map_(pa.string(), pa.int64())),
        pa.array([[("k", 1)], [("k", 1), ("k", 2)]], pa.map_(pa.string(), pa.int64())),
        pa.array([[{"a": 1}], [{"a": None}]]),
        pa.array([[[1]], [[2, None]]]),
        pa.array([1.0, 1e300]),
    ],
    ids=str,
)
def test_what_has_no_encoding_names_its_column_and_row_and_leaves_no_file(tmp_path, column):
    table = pa.table({"ok": [[[1]], [[2]]], "bad": column})
    with pytest.raises(tfr.SchemaError, match="row 1: 'bad'") as caught:
        tfr.write_table(table, tmp_path / "x", record_type="SequenceExample")
    assert (caught.value.column, caught.value.record) == ("bad", 1)
    assert not list(tmp_path.iterdir())


def test_rows_are_counted_across_batches(path):
    table = pa.table({"x": [[1]] * 400_000 + [[None]]})
    with pytest.raises(tfr.SchemaError, match="row 400000"):
        tfr.write_table(table, path)


def test_two_columns_cannot_share_a_key():
    with pytest.raises(tfr.SchemaError, match="'a' and 'a/b' would both use the key 'a/b'"):
        tfr.encode(pa.table({"a": [{"b": 1}], "a/b": [2]}))
    table = pa.table({"label": [1, 2], "m": pa.array([[], [("label", 3)]], pa.map_(pa.string(), pa.int64()))})
    with pytest.raises(tfr.SchemaError, match="row 1: 'm' would write the key 'label'"):
        tfr.encode(table, dynamic="m")


def test_doubles_are_rounded_only_on_request(path):
    table = pa.table(
        {"big": [16777217.0], "fits": [0.5], "d": [decimal.Decimal("123456789.01")], "l": [[0.1]]}
    )
    tfr.write_table(table, path)
    assert (tfr.read_table(path), context_of(path)[0]["big"]) == (table, [16777216.0])
    assert not tfr.write_table(table, path, float64="FLOAT32").warnings
    assert tfr.read_table(path)["big"].to_pylist() == [16777216.0]
    assert not tfr.write_table(table.select(["big"]), path, schema=pa.schema({"big": pa.float32()})).warnings
    tfr.write_table(table, path, float64="exact")
    assert tfr.read_table(path).equals(table)
    assert context_of(path)[0]["big"] == [bytes.fromhex("0000001000007041")]
    assert context_of(path)[0]["d"] == [b"123456789.01"]


@pytest.mark.parametrize(
    ("value", "type_", "message"),
    [
        (b"\xff\xfe\x00\x80", pa.string(), "UTF-8"),
        ([1, 2], pa.int64(), "2 values"),
        (300, pa.int8(), "300"),
        (2, pa.bool_(), "holds 2"),
        (1.5, pa.int64(), "holds 1.5"),
        (0.1, pa.float16(), "float16"),
    ],
)
def test_data_that_does_not_fit_a_declared_type_is_located(path, value, type_, message):
    save(path, [example(), example(x=value)])
    for options in (
        {"schema": tfr.Schema([tfr.Field("x", type_)])},
        {"schema": pa.schema({"x": type_})},
        {"types": {"x": type_}},
    ):
        with pytest.raises(tfr.SchemaError, match=f"record 1.*'x'.*{message}"):
            tfr.read_table(path, **options)


def test_an_empty_list_is_null_under_a_scalar_field_and_other_keys_are_ignored(path):
    save(path, [example(x=int, other=1), example(x=5, other="two kinds")])
    assert tfr.read_table(path, schema=pa.schema({"x": pa.int32(), "y": pa.string()})).to_pydict() == {
        "x": [None, 5],
        "y": [None, None],
    }


@pytest.mark.parametrize(
    ("column", "type_", "expected"),
    [
        ([1.0, None], pa.int32(), [1, None]),
        ([1, 0], pa.bool_(), [True, False]),
        ([b"a"], pa.string(), ["a"]),
        ([3], pa.list_(pa.int8()), [[3]]),
        ([3], pa.decimal128(5, 2), [decimal.Decimal("3.00")]),
        (pa.array([2], pa.duration("s")), pa.duration("ms"), [pd.Timedelta(seconds=2)]),
        ([1.5], pa.int64(), None),
        ([2.0**53], pa.int64(), None),
        ([-1], pa.uint64(), None),
        ([2**24 + 1], pa.float32(), None),
        (["7"], pa.int64(), None),
        ([7], pa.string(), None),
        ([7], pa.timestamp("s"), None),
        ([[1]], pa.int64(), None),
        (pa.array([1500], pa.timestamp("ms")), pa.timestamp("s"), None),
        (pa.array([1], pa.timestamp("s")), pa.timestamp("s", "UTC"), None),
        ([{"a": 1, "extra": 2}], pa.struct({"a": pa.int64()}), None),
    ],
)
def test_writing_under_a_schema_casts_only_where_nothing_is_lost(path, column, type_, expected):
    schema = tfr.Schema([tfr.Field("x", type_)])
    if expected is None:
        with pytest.raises(tfr.SchemaError, match="row 0: 'x'"):
            tfr.write_table(pa.table({"x": column}), path, schema=schema)
    else:
        tfr.write_table(pa.table({"x": column}), path, schema=schema)
        assert tfr.read_table(path)["x"].to_pylist() == expected


def test_writing_under_a_schema_accounts_for_every_column(path):
    schema = tfr.Schema(
        [
            tfr.Field("a", pa.int64(), nullable=False),
            tfr.Field("b", pa.string()),
            tfr.Field("w", pa.float32(), default=1.0),
        ]
    )
    with pytest.warns(tfr.TFRecordWarning, match="'b', which the data lacks"):
        tfr.write_table(pa.table({"a": [1]}), path, schema=schema)
    assert context_of(path) == [{"a": [1], "w": [1.0]}]
    for columns, name in [
        ({"a": [1], "c": [1]}, "c"),
        ({"b": ["x"]}, "a"),
        ({"a": [None]}, "a"),
        ({"a": [1], "w": [None]}, "w"),
    ]:
        with pytest.raises(tfr.SchemaError) as caught:
            tfr.write_table(pa.table(columns), path, schema=schema)
        assert caught.value.column == name


def test_a_wrong_option_lists_the_valid_ones(path):
    with pytest.raises(ValueError, match="'tfrecords' is not valid.*'Example', 'SequenceExample'.*'raw'"):
        pd.DataFrame({"x": [1]}).to_tfrecord(path, record_type="tfrecords")
    for option in (
        "compression",
        "on_corrupt",
        "infer",
        "dtype_backend",
        "threads",
        "limit",
        "filters",
        "shapes",
    ):
        with pytest.raises(ValueError, match=option):
            pd.read_tfrecord(save(path, []), **{option: "nonsense"})


@pytest.mark.parametrize("stored", [False, True])
def test_a_misspelt_column_gets_a_suggestion(path, stored):
    tfr.write_table(pa.table({"label": [1], "other": [2]}), path, manifest=stored)
    for options in (
        {"columns": ["lable"]},
        {"types": {"lable": pa.int8()}},
        {"filters": [("lable", "=", 1)]},
    ):
        with pytest.raises(tfr.SchemaError, match="'lable'.*Did you mean 'label'"):
            tfr.read_table(path, **options)


def test_a_list_of_lists_is_refused_as_an_example_before_any_file_exists(tmp_path):
    with pytest.raises(tfr.SchemaError, match="""'x'.*record_type="SequenceExample".*shapes="""):
        pd.DataFrame({"x": [[[1], [2, 3]]]}).to_tfrecord(f"{tmp_path}/out/")
    assert not list(tmp_path.iterdir())


def test_flat_lists_stay_in_the_context_with_a_warning_unless_named(path):
    df = pd.DataFrame({"seqlen": [3], "label": [[1, 1, 1]]})
    with pytest.warns(tfr.TFRecordWarning, match="'label'.*sequence="):
        df.to_tfrecord(path, record_type="sequenceexample")
    assert context_of(path) == [{"seqlen": [3], "label": [1, 1, 1]}]
    df.to_tfrecord(path, sequence=["label"])
    assert parse(*load(path)) == parse(
        sequence_example({"seqlen": 3}, {"label": [1, 1, 1]}).SerializeToString()
    )


@pytest.mark.parametrize("stored", [False, True])
def test_feature_lists_are_never_read_as_an_example(path, stored):
    tfr.write_table(pa.table({"a": [1], "s": [[1, 2]]}), path, sequence="s", manifest=stored)
    for options in ({}, {"columns": ["a"]}):
        with pytest.raises(tfr.SchemaError, match="feature list"):
            tfr.read_table(path, record_type="Example", **options)
    with pytest.raises(tfr.SchemaError, match="feature list"):
        tfr.read_table(path, schema=tfr.Schema([tfr.Field("s", pa.list_(pa.int64()))]))
    assert tfr.read_table(path, schema=pa.schema({"s": pa.list_(pa.int8())}))["s"].to_pylist() == [[1, 2]]


def test_a_key_in_both_places_keeps_both_and_is_written_back(path, tmp_path):
    save(
        path,
        [
            sequence_example({"x": 1}, {"x": [2, None], "y": []}),
            sequence_example({}, {"y": [[1.0, 2.0], float]}),
        ],
    )
    table = tfr.read_table(path)
    assert table.to_pydict() == {
        "feature_lists/x": [[2, None], None],
        "x": [1, None],
        "y": [[], [[1.0, 2.0], []]],
    }
    assert tfr.read_table(path, columns=["feature_lists/x", "x"]).equals(
        table.select(["feature_lists/x", "x"])
    )
    tfr.write_table(table, tmp_path / "again")
    assert list(map(parse, load(tmp_path / "again"))) == list(map(parse, load(path)))


def test_raw_mode_is_exactly_the_payloads(path):
    tfr.write_table(pa.table({"record": [b"ab", b""]}), path, record_type="raw")
    assert load(path) == [b"ab", b""]
    assert tfr.read_table(path, record_type="RAW").to_pydict() == {"record": [b"ab", b""]}


@pytest.mark.parametrize("payload", [b"hello world", b"\x08\x01\x1a\x03abc", b"\x0a\x02\x10\x05"])
def test_another_message_points_to_raw_mode(path, payload):
    save(path, [payload])
    assert tfr.count_records(path) == 1
    for read in (tfr.read_table, tfr.open_reader, tfr.infer_schema, lambda p: list(tfr.read_examples(p))):
        with pytest.raises(tfr.SchemaError, match='record 0.*record_type="raw"'):
            read(path)
