import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import context_of, example, frame_rows, load, parse, python, save, sequence_example


def objects(*cells):
    return pd.DataFrame({"x": pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)})


def round_trip(df, path, **options):
    df.to_tfrecord(path, **options)
    return pd.read_tfrecord(path)


FRAME = pd.DataFrame(
    {
        "z": np.array([1, 2, 3], np.int16),
        "big": pd.array([2**53 + 1, None, 0], "Int64"),
        "whole": pd.array([1, 2, 3], "UInt8"),
        "f": np.array([0.5, np.nan, np.inf], np.float32),
        "F": pd.array([0.5, None, 1], "Float64"),
        "flag": [True, False, True],
        "maybe": pd.array([True, None, False], "boolean"),
        "text": ["a", None, "é"],
        "string": pd.array(["a", None, ""], "string"),
        "bytes": [b"\xff", None, b""],
        "size": pd.Categorical(["L", None, "S"], ["S", "M", "L"], ordered=True),
        "code": pd.Categorical([30, 10, 30]),
        "at": pd.to_datetime(["2026-01-01 00:00:00.000000001", None, "2026-07-01 00:00:00.0"]).tz_localize(
            "Europe/Oslo"
        ),
        "gap": pd.to_timedelta([1, None, 3], "s"),
        "day": [datetime.date(2026, 1, 1), None, datetime.date(1, 1, 1)],
        "price": [decimal.Decimal("1.50"), None, decimal.Decimal("0.25")],
        "arrow": pd.array([1, None, 3], pd.ArrowDtype(pa.int32())),
        "arrow list": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int32()))),
    }
)


@pytest.mark.parametrize("rows", [3, 0])
def test_dtypes_and_column_order_come_back(path, rows):
    back = round_trip(FRAME[:rows], path)
    pd.testing.assert_frame_equal(back, FRAME[:rows], check_dtype=bool(rows))
    assert back["size"].dtype == FRAME["size"].dtype


def test_the_result_can_be_edited_and_saved_as_parquet(path, tmp_path):
    back = round_trip(FRAME.drop(columns="arrow list"), path)
    for name in back:
        back.loc[1, name] = back.loc[0, name]
    back.to_parquet(tmp_path / "x.parquet")
    assert pd.read_parquet(tmp_path / "x.parquet").loc[1, "big"] == 2**53 + 1


def test_integers_never_turn_into_floats(path):
    big = 2**53 + 1
    table = pa.table(
        {
            "n": [big, None],
            "s": [{"a": big}, {"a": None}],
            "f": pa.array([[big], None], pa.list_(pa.int64(), 1)),
            "steps": [[big, None], []],
        }
    )
    tfr.write_table(table, path, sequence="steps")
    for backend in (None, "numpy_nullable"):
        assert frame_rows(pd.read_tfrecord(path, dtype_backend=backend)) == table.to_pylist()


def test_dtype_backends(path):
    save(path, [example(i=1, f=0.5, s="a", l=[1, 2])])
    assert list(map(str, pd.read_tfrecord(path, dtype_backend="numpy_nullable").dtypes)) == [
        "Float32",
        "Int64",
        "object",
        "string",
    ]
    assert [
        dtype.pyarrow_dtype for dtype in pd.read_tfrecord(path, dtype_backend="pyarrow").dtypes
    ] == tfr.read_table(path).schema.types


@pytest.mark.parametrize(
    ("cells", "type_"),
    [
        ([[1, 2], (3,), np.array([4]), None, []], "list<int64>"),
        ([np.array([1, 2]), np.array([]), np.array([3], np.int8)], "list<int64>"),
        ([np.array([1, 2], ">i4"), np.arange(6, dtype=np.int32)[::2]], "list<int32>"),
        ([np.ones(2, np.float32), np.ones(1)], "list<float64>"),
        ([np.array(["a", "bc"]), np.array(["d"], object)], "list<string>"),
        ([np.array([True]), np.array([], bool)], "list<bool>"),
        (
            [np.eye(2, dtype=np.float32), None, np.arange(4, dtype=np.float32).reshape(2, 2).T],
            "tensor<float32, 2, 2>",
        ),
        (
            [np.ones((2, 3), np.uint8), np.ones((0, 3), np.uint8), np.ones((1, 3), np.uint8)],
            "list<list<uint8, 3>>",
        ),
        ([np.array(5), 6, np.int8(7)], "int64"),
        ([2**63, 1], "uint64"),
        ([b"a\0", bytearray(b"\xff")], "binary"),
        ([{"a": 1, "b": "x"}, {"a": 2, "b": None}], "struct<a: int64, b: string>"),
        ([{"a": 1}, {"b": 2**53 + 1}, {}], "map<string, int64>"),
        ([[{"a": 1}], []], "list<struct<a: int64>>"),
        ([pd.Timestamp(1, tz="UTC"), None], "timestamp[ns, UTC]"),
        ([[], []], "list<null>"),
        ([None, None], "null"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_object_cells_keep_their_values_and_shapes(path, cells, type_):
    df = objects(*cells)
    assert tfr.schema_of(df) == tfr.Schema([tfr.Field("x", type_)])
    expected = [list(cell) if isinstance(cell, tuple) else python(cell) for cell in cells]
    assert [row["x"] for row in frame_rows(round_trip(df, path))] == expected


def test_a_matrix_is_its_values_in_row_order(path):
    assert round_trip(objects(np.array([[1, 2], [3, 4]], order="F")), path)["x"][0].shape == (2, 2)
    assert context_of(path) == [{"x": [1, 2, 3, 4]}]


def test_nan_is_null_as_a_cell_and_a_value_inside_one(path):
    df = pd.DataFrame({"f": [np.nan, 1], "l": [[np.nan], np.nan], "a": [np.array([np.nan]), pd.NA]})
    df.to_tfrecord(path)
    assert context_of(path) == [{"l": ["nan"], "a": ["nan"]}, {"f": [1.0]}]
    df[["f"]].to_tfrecord(path, schema=tfr.Schema([tfr.Field("f", pa.float32(), nullable=False)]))
    assert context_of(path) == [{"f": ["nan"]}, {"f": [1.0]}]


@pytest.mark.parametrize(
    "cells",
    [
        ["a", None, b"b"],
        [1, 2, [3]],
        [[1], [], ["a"]],
        [1, None, "2"],
        [1, 2, True],
        [None, None, {1, 2}],
        [{"a": 1}, {"a": 2}, {1: 2}],
        [{"a": 1}, {"a": 2}, {"a": "x"}],
        [1, 2, 2**64],
        [1, -1, 2**63],
        [0.5, 1, 2**53 + 1],
        [None, None, np.array([1j])],
        [np.ones(1), np.ones(1), np.ma.array([1.0], mask=[True])],
        [datetime.datetime(2026, 1, 1), None, datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)],
    ],
    ids=repr,
)
def test_mixed_or_unusable_cells_name_their_column_and_row(path, cells):
    with pytest.raises(tfr.SchemaError, match="row [12]: 'x'") as caught:
        objects(*cells).to_tfrecord(path)
    assert caught.value.record == (1 if -1 in cells[1:2] and isinstance(cells[1], int) else 2)


@pytest.mark.parametrize("cells", [[1, 2.5], [[1], [2.5]], [np.array([1]), np.array([2.5])]], ids=repr)
def test_integers_among_floats_become_floats(path, cells):
    objects(*cells).to_tfrecord(path)
    assert context_of(path) == [{"x": [1.0]}, {"x": [2.5]}]


@pytest.mark.parametrize(
    ("cell", "type_"), [([1.5], "list<int64>"), (1e300, "float32"), ({"a": 1, "b": 2}, "struct<a: int64>")]
)
def test_a_stated_type_never_cuts_a_cell(path, cell, type_):
    with pytest.raises(tfr.SchemaError, match="'x'"):
        objects(cell).to_tfrecord(path, types={"x": type_})


def test_dtypes_with_no_feature_are_named(path):
    with pytest.raises(tfr.SchemaError, match="'x'"):
        pd.DataFrame({"x": [1j]}).to_tfrecord(path)


def test_a_named_index_comes_back_and_an_unnamed_one_only_if_asked(path):
    df = pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": [3, 4]}, index=[7, 5])
    pd.testing.assert_frame_equal(round_trip(df, path), df.reset_index(drop=True))
    pd.testing.assert_frame_equal(round_trip(df, path, index=True), df)
    named = df.set_index(["b", "a"])
    pd.testing.assert_frame_equal(round_trip(named, path), named)
    pd.testing.assert_frame_equal(pd.read_tfrecord(path, columns=["c"]), named)
    assert tfr.read_table(path).column_names == ["b", "a", "c"]
    assert list(round_trip(named, path, index=False).reset_index()) == ["index", "c"]


@pytest.mark.parametrize("labels", [[0, 1], [("a", 1), ("a", 2)], ["a", 2.5]], ids=repr)
def test_labels_that_are_not_strings_come_back(path, labels):
    df = pd.DataFrame([[1, 2]], columns=pd.Index(labels))
    pd.testing.assert_frame_equal(round_trip(df, path), df)


def test_labels_that_collide_are_refused(path):
    with pytest.raises(tfr.SchemaError, match="two columns are named '1'"):
        pd.DataFrame([[1, 2]], columns=[1, "1"]).to_tfrecord(path)


def test_a_frame_with_no_columns_keeps_its_rows(path):
    assert round_trip(pd.DataFrame(index=range(3)), path).shape == (3, 0)
    assert pd.DataFrame.to_tfrecord(pd.DataFrame(), path).num_rows == len(pd.read_tfrecord(path)) == 0


def test_what_is_read_edited_and_written_back_suits_the_same_parser(path, tmp_path):
    save(path, [sequence_example({"n": i, "flat": [1, 2]}, {"steps": [1, 2, 3][:i]}) for i in range(3)])
    df = pd.read_tfrecord(path)
    df[df["n"] > 0].to_tfrecord(tmp_path / "out")
    assert list(map(parse, load(tmp_path / "out"))) == list(map(parse, load(path)[1:]))

    df["steps"] = df["steps"].map(len)
    with pytest.raises(tfr.SchemaError, match="'steps' was read as list<int64> and is now int64.*types="):
        df.to_tfrecord(tmp_path / "out")
    with pytest.warns(tfr.TFRecordWarning, match="'renamed'.*sequence="):
        pd.read_tfrecord(path).rename(columns={"steps": "renamed"}).to_tfrecord(tmp_path / "out")
    df.to_tfrecord(tmp_path / "out", types={"steps": pa.int64()})
    assert context_of(tmp_path / "out")[2]["steps"] == [2]


def test_an_edit_that_changes_the_wire_warns_until_it_is_confirmed(path, tmp_path):
    schema = tfr.Schema(
        [
            tfr.Field("n", "int64"),
            tfr.Field("t", "timestamp[ms]"),
            tfr.Field("e", "list<uint8>", encoding="raw"),
        ]
    )
    tfr.write_table(pa.table({"n": [1, 2], "t": [1, 2], "e": [[1], [2]]}, schema.to_arrow()), path)
    df = pd.read_tfrecord(path)
    edited = df.assign(
        n=df["n"].where(df["n"] > 1), t=df["t"].dt.as_unit("us"), e=df["e"].map(lambda e: e.astype(int) * 200)
    )
    with pytest.warns(tfr.TFRecordWarning, match="^'e', 'n', 't' will not lie"):
        edited.to_tfrecord(tmp_path / "out")
    assert (
        edited.assign(e=df["e"])
        .to_tfrecord(tmp_path / "out", types={field.name: field.type for field in schema})
        .schema
        == schema
    )
    assert df.to_tfrecord(tmp_path / "out", shapes={"e": (1, 1)}).schema["e"].encoding == "raw"


def test_zoned_categories_and_an_index_that_is_also_a_column(path):
    df = pd.DataFrame(
        {
            "c": pd.Categorical(pd.to_datetime(["2020-01-01 12:00", None]).tz_localize("Asia/Tokyo")),
            "f": [0.5, np.nan],
        }
    )
    pd.testing.assert_frame_equal(round_trip(df.set_index("f", drop=False), path), df)


def test_nan_inside_a_dict_is_a_value_among_floats(path):
    objects({"f": np.nan, "s": np.nan}, {"f": 0.5, "s": "a"}).to_tfrecord(path)
    assert context_of(path) == [{"x/f": ["nan"]}, {"x/f": [0.5], "x/s": [b"a"]}]


@pytest.mark.parametrize(
    "cell",
    [np.array([["a", "b"], ["c", "d"]]), np.ma.array([[1, 2], [3, 4]]), np.matrix([[1, 2], [3, 4]])],
    ids=lambda c: type(c).__name__,
)
def test_any_array_of_two_axes_is_one_feature(path, cell):
    assert round_trip(objects(cell), path)["x"][0].tolist() == cell.tolist()


@pytest.mark.parametrize(
    "cell", [np.longdouble(1), np.timedelta64(1500, "ps"), np.array([1], "timedelta64[M]")], ids=repr
)
def test_values_that_arrow_cannot_hold_name_their_column(path, cell):
    with pytest.raises(tfr.SchemaError, match="'x'"):
        objects(cell).to_tfrecord(path)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1001], pa.time64("ns")),
        pa.array([[1001]], pa.list_(pa.time64("ns"))),
        pa.array([2**30], pa.date32()),
    ],
    ids=lambda c: str(c.type),
)
def test_values_that_python_cannot_hold_point_to_the_arrow_backend(path, column):
    tfr.write_table(pa.table({"x": column}), path)
    with pytest.raises(tfr.SchemaError, match="'x'.*dtype_backend"):
        pd.read_tfrecord(path)
