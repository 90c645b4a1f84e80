"""Local paths and commits, which differ on Windows. `make test-platforms` runs these there too."""

import concurrent.futures
import os
import sys
import threading
import warnings

import pyarrow as pa
import pytest

import arrow_tfr as tfr

TABLE = pa.table(
    {"id": range(4), "key": ["a:b", "a:b", "c\\d*?", "c\\d*?"], "blob": [b"\r\n\x1a" * 9999] * 4}
)


def ids(source, **options):
    return tfr.read_table(source, **options)["id"].to_pylist()


@pytest.mark.parametrize("name", ["f", "f.gz", "s@2", "d" + os.sep])
def test_every_spelling_of_a_path_names_the_same_data(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    native = os.path.join(tmp_path, "sub dir", name)
    result = tfr.write_table(TABLE, native)
    assert (result.version is not None) == name.startswith("d")
    for source in (native, native.replace(os.sep, "/"), os.path.join(".", "sub dir", name), result.pattern):
        assert tfr.read_table(source).equals(TABLE)
        assert tfr.list_files(source) == result.files
    assert tfr.open_dataset(native)[3] == TABLE.to_pylist()[3]


def test_a_dataset_goes_through_its_life_while_a_reader_has_it_open(tmp_path):
    assert ids(tfr.write_table(TABLE, tmp_path, partition_on="key").pattern) == [0, 1, 2, 3]
    tfr.write_table(TABLE, tmp_path, mode="append")
    pinned = tfr.open_dataset(tmp_path)
    next(reader := iter(tfr.open_reader(tmp_path)))
    tfr.compact(tmp_path)
    tfr.delete_rows(tmp_path, [("id", "==", 0)])
    assert sorted(ids(tmp_path)) == [1, 1, 2, 2, 3, 3]
    assert pinned.take(range(8)).equals(pa.concat_tables([TABLE] * 2)) and sum(map(len, reader)) < 8
    tfr.write_table(TABLE, tmp_path, mode="overwrite", partition_on="key")
    tfr.vacuum(tmp_path, keep="0s")
    assert ids(tmp_path, filters=[("key", "==", "a:b")]) == [0, 1]
    assert len(list(tmp_path.rglob("*.tfrecord"))) == 2 and not list(tmp_path.rglob("*.old"))


def test_racing_appends_all_land(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: tfr.write_table(pa.table({"id": [n]}), tmp_path, mode="append"), range(12)))
    assert sorted(ids(tmp_path)) == list(range(12))


def test_replacing_a_file_waits_for_a_program_that_has_it_open(tmp_path):
    tfr.write_table(TABLE, tmp_path / "f")
    with open(tmp_path / "f", "rb") as held:
        threading.Timer(0.3, held.close).start()
        tfr.write_table(TABLE[:1], tmp_path / "f")
    assert ids(tmp_path / "f") == [0]


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows refuses to replace an open file")
def test_a_file_that_stays_open_is_left_whole(tmp_path):
    tfr.write_table(TABLE, tmp_path / "f")
    with open(tmp_path / "f", "rb"), pytest.raises(PermissionError, match="has this file open"):
        tfr.write_table(TABLE[:1], tmp_path / "f")
    assert tfr.read_table(tmp_path / "f").equals(TABLE) and not list(tmp_path.glob(".*.tmp"))


def test_deleting_rows_of_a_file_that_another_program_has_open(tmp_path):
    (file,) = tfr.write_table(TABLE, tmp_path).files
    with open(file, "rb"), warnings.catch_warnings(action="ignore"):  # Windows warns that the file stays.
        tfr.delete_rows(tmp_path, [("id", "<", 3)])
        assert ids(tmp_path) == [3]
    tfr.vacuum(tmp_path, keep="0s")
    assert ids(tmp_path) == [3] and not os.path.exists(file)
