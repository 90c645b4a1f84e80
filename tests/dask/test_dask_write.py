import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import dask
from oracle import context_of, data_files, example, frame_rows, load, parse


def of_partitions(*columns):
    frames = [
        pd.DataFrame({"x": pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)})
        for cells in columns
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            lambda i: frames[i], range(len(frames)), meta=frames[0][:0], enforce_metadata=False
        )


@pytest.mark.parametrize(
    ("partitions", "type_"),
    [
        ([[None], [5], []], "int64"),
        ([[[]], [[1.5]], [None]], "list<float64>"),
        ([[[]], [["a"]]], "list<string>"),
        ([[np.ones((1, 2), np.int8)], [np.ones((3, 2), np.int8)]], "list<list<int8, 2>>"),
        ([[{"a": 1}], [{"b": 2}, {"c": 3}]], "map<string, int64>"),
        ([[2**63], [1]], "uint64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("name", ["out", "out@2"])
def test_all_partitions_get_one_schema(tmp_path, partitions, type_, name):
    ddf = of_partitions(*partitions)
    result = ddf.to_tfrecord(tmp_path / name)
    assert result.schema == tfr.Schema([tfr.Field("x", type_)])
    assert sorted(result.files) == list(map(str, data_files(tmp_path)))
    assert all(tfr.infer_schema(file) == result.schema for file in result.files)
    assert frame_rows(pd.read_tfrecord(tmp_path / name)) == frame_rows(ddf.compute())
    kinds = {kind for payload in load(*result.files) for kind, _ in parse(payload)[0].values()}
    assert len(kinds) == 1


def test_integer_partitions_among_float_ones_become_floats(tmp_path):
    result = of_partitions([1], [2.5]).to_tfrecord(tmp_path)
    assert [parse(payload)[0]["x"] for payload in load(*result.files)] == [
        ("float_list", [1.0]),
        ("float_list", [2.5]),
    ]


@pytest.mark.parametrize(
    "partitions", [[[1], ["a"]], [[1], [[2]]], [[2**63], [-1]], [[[1]], [[None]]], [[[[1], [2, 3]]]]], ids=str
)
def test_partitions_that_do_not_fit_leave_nothing(tmp_path, partitions):
    # On threads, a task that is still running removes its own files a moment after the error.
    with pytest.raises(tfr.SchemaError, match="'x'"), dask.config.set(scheduler="sync"):
        of_partitions(*partitions).to_tfrecord(tmp_path / "out")
    assert data_files(tmp_path) == []


def test_cells_that_dask_has_turned_into_text_are_noticed(tmp_path):
    ddf = dd.from_pandas(pd.DataFrame({"x": [np.arange(2000)] * 2}), 2)
    with pytest.raises(tfr.SchemaError, match="'x'.*dataframe.convert-string"):
        ddf.to_tfrecord(tmp_path / "a")
    for type_ in (pa.list_(pa.int64()), pa.list_(pa.string())):
        with pytest.raises(tfr.SchemaError, match="'x'.*dataframe.convert-string"):
            ddf.to_tfrecord(tmp_path / "b", schema=pa.schema({"x": type_}))
    assert not ddf.to_tfrecord(tmp_path / "c", types={"x": pa.string()}).warnings


def test_a_file_for_each_partition_with_rows_or_exactly_n_shards(tmp_path):
    ddf = dd.from_pandas(pd.DataFrame({"x": range(100)}), 5)
    ddf = ddf[(ddf["x"] < 20) | (ddf["x"] >= 69)]
    expected = [*range(20), *range(69, 100)]
    assert [len(load(file)) for file in ddf.to_tfrecord(tmp_path / "d.gz").files] == [20, 11, 20]
    assert [len(load(file)) for file in ddf.to_tfrecord(tmp_path / "s@4").files] == [13, 13, 13, 12]
    assert (
        pd.read_tfrecord(tmp_path / "d.gz")["x"].tolist()
        == pd.read_tfrecord(tmp_path / "s@4")["x"].tolist()
        == expected
    )
    assert ddf[ddf["x"] < 0].to_tfrecord(tmp_path / "e").num_rows == 0
    assert pd.read_tfrecord(tmp_path / "e").dtypes.to_dict() == {"x": np.int64}


def test_a_delayed_write_does_nothing_until_computed_and_lands_once(tmp_path):
    ddf = dd.from_pandas(pd.DataFrame({"x": range(4)}), 2)
    jobs = [arrow_tfr.dask.to_tfrecord(ddf, tmp_path / "out", compute=False, mode="append") for _ in range(2)]
    assert not list(tmp_path.iterdir())
    assert [result.num_rows for result in dask.compute(*jobs)] == [4, 4]
    jobs[0].compute()
    assert sorted(pd.read_tfrecord(tmp_path / "out")["x"]) == sorted([*range(4)] * 2)
    assert len(data_files(tmp_path)) == 4


def test_categories_are_gathered_from_all_partitions(tmp_path):
    ddf = dd.from_pandas(pd.DataFrame({"c": [f"c{i}" for i in range(200)]}), 2).astype("category")
    ddf.to_tfrecord(tmp_path)
    assert dd.read_tfrecord(tmp_path, blocksize=None)["c"].cat.known
    assert pd.read_tfrecord(tmp_path)["c"].tolist() == [f"c{i}" for i in range(200)]


@pytest.mark.parametrize(
    "convert",
    [dict, example, lambda row: example(row).SerializeToString()],
    ids=["dicts", "messages", "bytes"],
)
def test_bags_are_written_in_one_pass_with_no_schema(tmp_path, convert):
    rows = [{"a": 1, "b": 2}, {"c": 3}]
    result = db.from_sequence([*rows, None], npartitions=3).filter(bool).map(convert).to_tfrecord(tmp_path)
    assert [row for file in result.files for row in context_of(file)] == [{"a": [1], "b": [2]}, {"c": [3]}]
    assert dd.read_tfrecord(tmp_path, dynamic="m")["m"].compute().tolist() == rows
    assert pd.read_tfrecord(tmp_path).columns.tolist() == ["a", "b", "c"]


def test_bag_partitions_that_give_a_key_two_kinds_fail_before_the_commit(tmp_path):
    with pytest.raises(tfr.SchemaError, match="'a'"):
        db.from_sequence([{"a": 1}, {"a": "x"}], npartitions=2).to_tfrecord(tmp_path / "out")
    assert data_files(tmp_path) == []
