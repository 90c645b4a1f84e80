"""A Dataset against the table that was written."""

import datetime
import io
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import example, frames, save

ROWS = 3000


def table_of(rows=ROWS, most=1500):
    chance = np.random.default_rng(0)
    blobs = [b"\xff" + chance.bytes(size) for size in chance.integers(0, most, rows)]
    return pa.table({"id": range(rows), "part": np.arange(rows) * 3 // rows, "blob": blobs})


def ids(source, **options):
    return tfr.read_table(source, **options)["id"].to_pylist()


@pytest.mark.parametrize("name", ["f", "f.gz", "s@3.zlib", "d/"])
def test_any_rows_of_any_destination_on_any_store(store, name):
    table = table_of()
    tfr.write_table(
        table, url := f"{store.url}/{name}", partition_on="part" if name == "d/" else None, **store.options
    )
    ds = tfr.open_dataset(url, **store.options)
    rows = [*np.random.default_rng(1).integers(0, ROWS, 40).tolist(), 9, 2, 9, 0, ROWS - 1]
    assert (len(ds), ds.version, ds.files) == (
        ROWS,
        1 if name == "d/" else None,
        tfr.list_files(url, **store.options),
    )
    assert ds.take(rows).equals(table.take(rows))
    assert ds.take(range(ROWS)).equals(table)
    assert [ds[row] for row in rows[-6:]] == ds.__getitems__(rows[-6:]) == table.take(rows[-6:]).to_pylist()
    assert (ds[-1]["id"], ds.take([-2])["id"].to_pylist(), len(ds.take([]))) == (ROWS - 1, [ROWS - 2], 0)


def test_a_row_has_python_scalars_and_arrays_of_numbers(path):
    plain = {
        "i": [1, None],
        "f": pa.array([0.5, None], pa.float32()),
        "s": ["é", None],
        "v": [[1, 2], None],
        "w": [["a"], []],
    }
    others = {
        "day": [datetime.date(2026, 1, 2), None],
        "m": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3), np.float32)),
        "o": [{"a": [1]}, {"a": [2]}],
    }
    for columns in (plain, plain | others):
        tfr.write_table(pa.table(columns), path)
        ds = tfr.open_dataset(path)
        for first, second in ([ds[0], ds[1]], ds.__getitems__([0, 1]), list(ds)):
            assert [(type(first[name]), second[name]) for name in "ifsv"] == [
                (t, None) for t in (int, float, str, np.ndarray)
            ]
            assert (first["v"].tolist(), first["v"].flags.writeable, first["w"], second["w"]) == (
                [1, 2],
                True,
                ["a"],
                [],
            )
    assert (first["day"], first["m"].shape, first["o"]["a"].tolist()) == (
        datetime.date(2026, 1, 2),
        (2, 3),
        [1],
    )


def test_views_of_views_are_what_lists_would_be_for_every_reader(tmp_path):
    tfr.write_table(table_of(500, 10), url := tmp_path / "s@4")
    chance = np.random.default_rng(0)
    for _ in range(40):
        ds, expected = tfr.open_dataset(url), list(range(500))
        for _ in range(chance.integers(1, 4)):
            if chance.random() < 0.3:
                parts = ds.random_split([0.7, 0.3], seed=int(chance.integers(9)))
                found = [part.take(range(len(part)))["id"].to_pylist() for part in parts]
                assert (sorted(found[0] + found[1]), len(found[0])) == (
                    sorted(expected),
                    round(0.7 * len(ds)),
                )
                ds, expected = parts[0], [row for row in expected if row in found[0]]
            else:
                bounds = [
                    None if chance.random() < 0.5 else int(chance.integers(-400, 400)) for _ in range(2)
                ]
                part = slice(*bounds, int(chance.choice([1, 1, 2, 7, -1, -3])))
                ds, expected = ds[part], expected[part]
        ds = pickle.loads(pickle.dumps(ds))
        assert (
            ds.take(range(len(ds)))["id"].to_pylist() == ids(ds) == pa.table(ds)["id"].to_pylist() == expected
        )
        assert [ds[i]["id"] for i in range(len(ds))[:3]] == ids(ds, limit=3) == expected[:3]
        assert tfr.count_records(ds) == len(list(tfr.read_records(ds))) == len(expected)


def test_a_dataset_is_a_source_with_its_options_and_takes_more(tmp_path):
    df = table_of(90, 10).to_pandas().set_index("id")
    df.to_tfrecord(tmp_path, partition_on="part")
    pd.testing.assert_frame_equal(
        pd.read_tfrecord(tfr.open_dataset(tmp_path)[10:], columns=["part"]), df[10:][["part"]]
    )
    ds = tfr.open_dataset(
        tmp_path, columns=["id"], types={"id": "int8"}, filters=[("part", "<", 2), ("id", ">", 9)], limit=40
    )
    assert (ds[0], len(ds), tfr.infer_schema(ds)) == ({"id": 10}, 40, ds.schema)
    assert dd.read_tfrecord(ds, blocksize=None).compute()["id"].to_dict() == {i: 30 + i for i in range(20)}
    assert next(tfr.iter_batches(ds, 2))["id"].dtype == np.int8
    assert (
        ids(ds, filters=[("id", ">", 47)]) == ids(tfr.open_dataset(ds, filters=[("id", ">", 47)])) == [48, 49]
    )
    assert tfr.read_table(ds[:1], types={"id": "int16"}).equals(pa.table({"id": pa.array([10], "int16")}))
    assert ids([ds[:1], ds[-1:]]) == [10, 49]
    with pytest.raises(tfr.SchemaError, match="no column 'blob'"):
        tfr.read_table(ds, columns=["blob"])
    with pytest.raises(tfr.OptionError, match="different options"):
        tfr.read_table([ds, tmp_path])


def test_folders_paths_and_kinds_follow_each_rows_own_file(tmp_path):
    save(tmp_path / "k=a/f", [example(id=0, v=[1]), example(id=1, v=[1, 2])])
    save(tmp_path / "k=b/f", [example(id=2, v=float)])
    options = {
        "schema": pa.schema({"id": "int64", "k": "string", "v": pa.list_(pa.int64())}),
    }
    options["schema"] = tfr.Schema(options["schema"])
    ds = tfr.open_dataset(tmp_path, include_path_column=True, **options)
    assert ds.take([2, 0, 2]).equals(
        tfr.read_table(tmp_path, include_path_column=True, **options).take([2, 0, 2])
    )
    assert tfr.open_dataset(tmp_path, columns=["id", "k"])[2] == {"id": 2, "k": "b"}


def last_id(ds):
    return ds[-1]["id"]


def test_it_is_pinned_small_and_safe_in_threads_and_forks(tmp_path):
    tfr.write_table(pa.table({"id": range(200_000)}), tmp_path)
    ds = tfr.open_dataset(tmp_path)
    train, _ = ds.random_split([0.9, 0.1])
    assert repr(train) == repr(tfr.open_dataset(tmp_path).random_split([0.9, 0.1])[0]) != repr(ds[:180_000])
    tfr.write_table(pa.table({"id": [-1]}), tmp_path, mode="append")
    assert len(ids(ds)) == len(ds) == 200_000
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: ds[i]["id"], range(0, 200_000, 97))) == list(range(0, 200_000, 97))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(last_id, [train]) == last_id(train)
    assert len(pickle.dumps(train)) < 5000


def test_bad_input_is_named(path):
    tfr.write_table(table_of(10), path)
    ds = tfr.open_dataset(path)
    for action in (lambda: ds[10], lambda: ds[-11], lambda: ds.take([0, 10]), lambda: ds[:0][0]):
        with pytest.raises(IndexError, match="there is no row"):
            action()
    with pytest.raises(TypeError, match="take"):
        ds["id"]
    for action in (lambda: ds.take([0.5]), lambda: ds.take([True]), lambda: ds.random_split([0.5, 0.4])):
        with pytest.raises(tfr.OptionError):
            action()
    tfr.write_table(table_of(11), path)
    with pytest.raises(tfr.TFRecordError, match="has changed"):
        ds[0]


def test_a_damaged_record_is_an_error_or_is_left_out(path):
    records = [example(id=1000 + i, pad=b"p" * 50).SerializeToString() for i in range(2000)]
    content, size = bytearray(frames(records)), len(frames(records[:1]))
    content[700 * size + 30] ^= 1
    path.write_bytes(content)
    ds = tfr.open_dataset(path, schema=pa.schema({"id": pa.int64()}))
    with pytest.raises(tfr.CorruptRecordError, match="checksum") as caught:
        ds[700]
    assert (caught.value.record, caught.value.offset, ds[701]) == (700, 700 * size, {"id": 1701})
    content[900 * size + 1] ^= 1
    with pytest.warns(tfr.TFRecordWarning, match="skipped"):
        ds = tfr.open_dataset(io.BytesIO(content), on_corrupt="skip")
    assert ds.take(range(len(ds)))["id"].to_pylist() == [
        i for i in range(1000, 3000) if i not in (1700, 1900)
    ]
