"""With default settings a call gives the right result or an error."""

import datetime
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import arrow_tfr.duckdb
import arrow_tfr.polars
from oracle import context_of, example, load, save


def xs(source, **options):
    return tfr.read_table(source, **options)["x"].to_pylist()


def append(path, *values, **options):
    return tfr.write_table(pa.table({"x": list(values)}), f"{path}/", mode="append", **options)


LAZY = {
    "dask": lambda path: dd.read_tfrecord(path).query("x > 0").repartition(npartitions=1),
    "delayed": lambda path: dd.from_delayed(dd.read_tfrecord(path).to_delayed()),
    "bag": lambda path: dd.read_tfrecord(path).to_bag(format="dict"),
    "polars": lambda path: arrow_tfr.polars.scan_tfrecord(path),
    "duckdb": lambda path: arrow_tfr.duckdb.read_tfrecord(path, duckdb.connect()).filter("x > 0"),
    "reader": tfr.open_reader,
}


@pytest.mark.parametrize("engine", LAZY)
def test_a_lazy_frame_cannot_undo_a_commit_that_came_in_between(tmp_path, engine):
    def overwrite(frame, **options):
        write = arrow_tfr.dask.to_tfrecord if hasattr(frame, "dask") else tfr.write_table
        write(frame, tmp_path, mode="overwrite", **options)

    append(tmp_path, 1, 2)
    overwrite(LAZY[engine](tmp_path))
    stale, forced = LAZY[engine](tmp_path), LAZY[engine](tmp_path)
    append(tmp_path, 3)
    with pytest.raises(tfr.ConflictError, match="if_version=3"):
        overwrite(stale)
    assert xs(tmp_path) == [1, 2, 3]
    overwrite(forced, if_version=3)
    assert xs(tmp_path) == [1, 2]


def test_rules_and_the_registered_schema_outlast_appends_and_overwrites(tmp_path):
    ruled, registry = tfr.Schema([tfr.Field("x", "int64", range=(0, 9))]), tfr.Registry()
    for name in "st":
        registry.register(name, ruled)
    append(tmp_path, 1, schema="s")
    wider = pa.schema({"x": pa.int64(), "y": pa.int64()})
    tfr.write_table(pa.table({"x": [2], "y": [1]}), tmp_path, mode="append", schema=wider)
    for options in ({"mode": "append"}, {"mode": "append", "schema": wider}, {"mode": "overwrite"}):
        with pytest.raises(tfr.SchemaError, match="range"):
            tfr.write_table(pa.table({"x": [10], "y": [1]}), tmp_path, **options)
    with pytest.raises(tfr.SchemaError, match="s:1.*t:1"):
        append(tmp_path, 1, schema="t")
    tfr.write_table(pa.table({"x": [3], "y": [1]}), tmp_path, mode="overwrite")
    assert tfr.history(tmp_path)["schema"].tolist() == ["s:1"] * 3
    assert xs(tmp_path, version=2) == [1, 2]
    tfr.write_table(pa.table({"x": [10]}), tmp_path, mode="overwrite", schema=pa.schema({"x": pa.int64()}))
    assert append(tmp_path, 11).version == 5


@pytest.mark.parametrize("name", ["d/", "d/s@3"])
def test_a_missing_file_that_a_glob_covers_is_an_error(tmp_path, name):
    limit = {"max_rows_per_file": 1} if name == "d/" else {}
    files = tfr.write_table(pa.table({"x": [1, 2, 3]}), f"{tmp_path}/{name}", **limit).files
    os.remove(files[2])
    for source in (tmp_path, tmp_path / "d", tmp_path / "d/*", tmp_path / "*"):
        with pytest.raises(tfr.MissingFileError):
            tfr.read_table(source)
    assert (
        xs(files[:2])
        == xs(tmp_path / ("d/*-0000[01]-of-*" if "@" in name else "d/part-*-00000-0000[01]-*"))
        == [1, 2]
    )


def test_a_tfds_folder_of_one_split_has_its_types(tmp_path):
    tfr.write_tfds(pa.table({"on": [True]}), tmp_path / "one")
    assert tfr.read_table(tmp_path / "one")["on"].type == pa.bool_()


@pytest.mark.parametrize("name", ["out.tfrecord", "out.parquet", "out.csv"])
def test_convert_replaces_a_file_only_when_told(cli, path, name):
    Path(name).write_text("old")
    assert "--mode overwrite" in cli("convert", save(path, [example(x=1)]), name, status=1).err
    assert Path(name).read_text() == "old"
    cli("convert", path, name, "--mode", "overwrite")
    assert Path(name).read_bytes() != b"old"


def test_an_unnamed_index_is_kept_unless_it_is_integers(path):
    for index in (["a", "b"], pd.to_datetime(["2026-01-01", "2026-01-02"]), [0.5, 1.5]):
        df = pd.DataFrame({"x": [1, 2]}, index=index)
        df.to_tfrecord(path, manifest=False)
        pd.testing.assert_frame_equal(pd.read_tfrecord(path), df)
    for written in (df.set_axis([7, 3]).to_tfrecord(path), df.to_tfrecord(path, index=False)):
        assert written.schema.names == ["x"]


def test_a_delete_by_not_in_must_say_what_becomes_of_nulls(tmp_path):
    append(tmp_path, 1, 2, None)
    with pytest.raises(tfr.OptionError, match=r"ambiguous.*add None.*'in', \[None\]"):
        tfr.delete_rows(tmp_path, [("x", "not in", [1])])
    assert tfr.delete_rows(tmp_path, [("x", "not in", [1, None])], dry_run=True).num_rows == 1
    assert tfr.delete_rows(tmp_path, [[("x", "not in", [1])], [("x", "in", [None])]]).num_rows == 2
    assert tfr.delete_rows(tmp_path, [("x", "not in", [5])]).num_rows == 1


def test_data_and_its_commit_are_synced_before_anything_is_erased(tmp_path, monkeypatch):
    (old,) = append(tmp_path, 1).files
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, os.path.exists(old))))
    (new,) = tfr.write_table(pa.table({"x": [2]}), tmp_path, mode="overwrite", keep_history=False).files
    tfr.Registry(tmp_path / "_r").register("s", pa.schema({"x": pa.int64()}))
    order = [
        synced.index((os.stat(tmp_path / name).st_ino, True))
        for name in (new, ".arrow_tfr/commit.000002.json", ".arrow_tfr")
    ]
    assert order == sorted(order)
    assert (os.stat(tmp_path / "_r/s/000001.json").st_ino, False) in synced


def test_the_files_of_an_old_version_keep_their_types(tmp_path):
    table = pa.table({"t": pa.array([1, 2], pa.timestamp("s"))})
    tfr.write_table(table, tmp_path, max_rows_per_file=1, embed_schema=False)
    tfr.compact(tmp_path)
    assert tfr.read_table(tfr.list_files(tmp_path, version=1)).equals(table)


@pytest.mark.parametrize("read", [pd.read_tfrecord, dd.read_tfrecord])
def test_nan_in_a_column_with_no_nulls_stays_a_value(tmp_path, read):
    result = read(save(tmp_path / "a", [example(x=np.nan, y=1.0), example(x=1.0)])).to_tfrecord(
        f"{tmp_path}/b/"
    )
    first, second = context_of(*result.files)
    assert (sorted(first), sorted(second)) == (["x", "y"], ["x"])


def test_an_append_changes_neither_the_order_of_categories_nor_dtypes(tmp_path):
    sizes = ["low", "mid", "high"]
    pd.DataFrame({"c": pd.Categorical(sizes, sizes, ordered=True), "x": [1, 2, 3]}).to_tfrecord(tmp_path)
    before = pd.read_tfrecord(tmp_path).dtypes
    tfr.delete_rows(tmp_path, [("c", "==", "mid")])
    pd.DataFrame({"c": ["mid"], "x": pd.array([2], "int64[pyarrow]")}).to_tfrecord(tmp_path, mode="append")
    assert pd.read_tfrecord(tmp_path).dtypes.equals(before)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([None, None], categories=["a"]),
        pd.cut([1.5, 9], [0, 2.25, 5, 10]),
        pd.cut([1, 9], [0, 2, 10], right=False),
        pd.cut(pd.to_datetime(["2026-01-02", "2026-03-01"]), pd.to_datetime(["2026-01-01", "2026-02-01"])),
        pd.PeriodIndex(["2026-01", None], freq="M"),
        pd.Categorical(pd.period_range("2026-01-01", periods=2, freq="W")),
        pd.interval_range(0, 2),
    ],
    ids=lambda column: str(column.dtype),
)
def test_pandas_own_dtypes_come_back(path, column):
    df = pd.DataFrame({"x": column})
    df.to_tfrecord(path)
    pd.testing.assert_frame_equal(pd.read_tfrecord(path), df)
    pd.testing.assert_frame_equal(dd.read_tfrecord(path).compute(), df)
    pd.DataFrame({"x": pd.Categorical([None])}).to_tfrecord(path)
    assert pd.read_tfrecord(path)["x"].cat.codes.tolist() == [-1]


def test_a_selection_names_only_the_categories_in_use(cli, path):
    pd.DataFrame({"user": pd.Categorical(["alice", "bob"])}).to_tfrecord(path)
    cli("convert", path, "out/a", "--filter", "user=bob")
    tfr.write_table(tfr.open_dataset(path)[1:], "out/b")
    assert not [file for file in Path("out").rglob("*") if file.is_file() and b"alice" in file.read_bytes()]


def test_a_vacuum_leaves_the_files_of_another_dataset(tmp_path):
    append(tmp_path / "a", 1)
    moved = shutil.move(*append(tmp_path / "b", 2).files, tmp_path / "a")
    assert (tfr.vacuum(tmp_path / "a", "0s").files, xs(moved)) == ([], [2])


@pytest.mark.parametrize("days", [365, -365])
def test_a_wrong_clock_does_not_change_what_a_vacuum_takes_for_old(tmp_path, monkeypatch, days):
    class Wrong(datetime.datetime):
        @classmethod
        def now(cls, zone):
            return datetime.datetime.now(zone) + datetime.timedelta(days)

    append(tmp_path, 1)
    with monkeypatch.context() as patch:
        clock = types.SimpleNamespace(datetime=Wrong, UTC=datetime.UTC, timedelta=datetime.timedelta)
        patch.setattr("arrow_tfr._dataset.commits.datetime", clock)
        append(tmp_path, 2)
    tfr.delete_rows(tmp_path, [("x", "==", 1)])
    assert xs(tmp_path, version=datetime.datetime.now(datetime.UTC)) == [2]
    assert tfr.vacuum(tmp_path, "1h").oldest_version == 1
    assert tfr.vacuum(tmp_path, datetime.timedelta(microseconds=1)).oldest_version == 3


def test_a_rewritten_file_is_as_private_as_its_source(tmp_path):
    os.chmod(*append(tmp_path, 1, 2).files, 0o600)
    append(tmp_path, 3)
    for result in (lambda: tfr.delete_rows(tmp_path, [("x", "==", 1)]), lambda: tfr.compact(tmp_path)):
        assert os.stat(result().files[0]).st_mode & 0o777 == 0o600


def test_repair_keeps_the_columns_of_hive_folders(cli, tmp_path):
    (tmp_path / "in/day=7").mkdir(parents=True)
    file = save(tmp_path / "in/day=7/a", [example(x=1), example(x=2)])
    file.write_bytes(file.read_bytes()[:-1])
    assert cli("repair", "in", "out", "--json").json["skipped"][0]["record"] == 1
    assert (tfr.read_table("out").to_pylist(), len(load("out"))) == ([{"x": 1, "day": 7}], 1)


def test_csv_markers_for_missing_numbers_and_escaped_text(cli):
    Path("in.csv").write_text("n,country,phone\nNA,NA,+47 22 33\nn/a,NO,'=1\n3,SE,'tis\n")
    cli("convert", "in.csv", "a")
    assert tfr.read_table("a").to_pydict() == {
        "n": [None, None, 3],
        "country": ["NA", "NO", "SE"],
        "phone": ["+47 22 33", "=1", "'tis"],
    }
    table = pa.table({"=name": ["+47 22 33", "'=1", "''+1", "'tis", "-1"]})
    tfr.write_table(table, "b")
    cli("convert", "b", "b.csv")
    cli("convert", "b.csv", "c")
    assert tfr.read_table("c").equals(table)


def test_a_json_array_of_objects_gives_its_rows(cli):
    Path("in.json").write_text('[\n {"x": 1},\n {\n"x": 2}\n]\n')
    cli("convert", "in.json", "a")
    assert xs("a") == [1, 2]


@pytest.mark.parametrize("backend", [None, "pyarrow"])
def test_nested_dask_columns_map_and_go_to_parquet(tmp_path, backend):
    tfr.write_table(pa.table({"meta": [{"n": 1}, {"n": 2}], "l": [[1], [2, 3]]}), tmp_path / "a")
    ddf = dd.read_tfrecord(tmp_path / "a", dtype_backend=backend)
    assert ddf.meta.map(lambda cell: cell["n"], meta=("n", "int64")).sum().compute() == 3
    ddf.to_parquet(tmp_path / "p", **({} if backend else {"schema": None}))
    code = "import sys, pandas; df = pandas.read_parquet(sys.argv[1]); print(df.meta[1], df.l[1])"
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path / "p"], text=True) == "{'n': 2} [2 3]\n"
    )


def test_integers_with_few_values_drift_as_categories(tmp_path):
    for name, ones in (("a", 50), ("b", 300)):
        tfr.write_table(pa.table({"label": [1] * ones + [0] * (1000 - ones)}), tmp_path / name)
    worst = tfr.drift(tmp_path / "a", tmp_path / "b").iloc[0]
    assert (worst["measure"], worst["value"], worst["drifted"]) == ("l_infinity", pytest.approx(0.25), True)
    assert tfr.profile(tmp_path / "a").to_table()["top"].to_pylist() == ["0"]


def test_errors_name_the_element_and_keep_their_class(tmp_path):
    with pytest.raises(tfr.SchemaError, match=r"row 1: 'x' has a null inside a list, at \[2\]"):
        tfr.encode(pa.table({"x": [[1], [1, 2, None]]}))
    (file,) = append(tmp_path / "d", 1).files
    dataset = tfr.open_dataset(tmp_path / "d")
    os.remove(file)
    with pytest.raises(tfr.MissingFileError, match="has gone"):
        tfr.write_table(dataset, tmp_path / "out")
