import datetime
import glob
import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr_storage.filesystem import FileStore
from oracle import context_of, data_files, example, frames, load, save


def numbers(*values):
    return pa.table({"x": values})


def xs(store, name="", **options):
    return tfr.read_table(f"{store.url}/{name}", **store.options, **options)["x"].to_pylist()


def write(store, data, name="", **options):
    return tfr.write_table(data, f"{store.url}/{name}", **store.options, **options)


def pausing(table, action):
    """A stream during which something else happens."""

    def batches():
        yield from table.to_batches()
        action()

    return pa.RecordBatchReader.from_batches(table.schema, batches())


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("rows", "count"), [(10, 4), (2, 3), (0, 2), (30_000, 7)])
def test_a_shard_set_is_exactly_n_balanced_files_in_order(tmp_path, rows, count, streamed):
    table = pa.table({"x": pa.array(range(rows), pa.int64())})
    result = tfr.write_table(table.to_reader(997) if streamed else table, tmp_path / f"s@{count}.gz")
    assert (
        result.files
        == sorted(glob.glob(result.pattern))
        == [str(tmp_path / f"s-{i:05d}-of-{count:05d}.gz") for i in range(count)]
    )
    sizes = [len(load(file)) for file in result.files]
    assert max(sizes) - min(sizes) <= 1
    assert tfr.read_table(tmp_path / f"s@{count}.gz").equals(table)
    assert [path.name for path in (tmp_path / ".arrow_tfr").iterdir()] == [f"shards.s@{count}.gz.json"]


def test_limits_per_file(tmp_path):
    table = pa.table({"x": [b"." * size for size in (10, 10, 500, 10, 10, 10, 10)]})
    assert [len(load(f)) for f in tfr.write_table(table, tmp_path / "r", max_rows_per_file=3).files] == [
        3,
        3,
        1,
    ]
    result = tfr.write_table(table, tmp_path / "b", max_bytes_per_file=120, embed_schema=False)
    assert [len(load(file)) for file in result.files] == [2, 1, 3, 1]
    assert result.num_bytes == sum(path.stat().st_size for path in data_files(tmp_path / "b"))
    assert tfr.read_table(tmp_path / "b").equals(table)


def test_the_modes_of_a_folder(store):
    write(store, numbers(1))
    with pytest.raises(FileExistsError, match='mode="overwrite"'):
        write(store, numbers(2))
    assert write(store, numbers(3), mode="ignore").num_rows == 0
    result = write(store, numbers(4, 5), mode="APPEND")
    assert (xs(store), result.num_rows, result.files) == (
        [1, 4, 5],
        2,
        tfr.list_files(store.url, **store.options),
    )
    store.put("notes.txt", b"not ours")
    write(store, numbers(6), mode="overwrite", keep_history=False)
    with pytest.warns(tfr.TFRecordWarning, match="notes.txt.*no commit"):
        assert xs(store) == [6]
    assert len(store.data_files()) == 2
    assert len(store.fs.ls(f"{store.root}/.arrow_tfr")) == 3


def test_an_overwrite_replaces_the_shard_sets_of_its_name_alone(store):
    for name in ("train@2", "train@3", "test@2"):
        write(store, numbers(1, 2, 3), name)
    with pytest.raises(FileExistsError):
        write(store, numbers(4), "train@2")
    with pytest.raises(FileExistsError, match="more than one dataset"):
        write(store, numbers(4), mode="overwrite")
    with pytest.raises(ValueError, match="needs a dataset folder"):
        write(store, numbers(4), "train@2", mode="append")
    assert len(write(store, numbers(4), "train@2", mode="ignore").files) == 2
    write(store, numbers(4), "train@2", mode="overwrite")
    assert [xs(store, name) for name in ("train@2", "train-*", "test@2")] == [[4], [4], [1, 2, 3]]
    assert not [path for path in store.fs.find(store.root) if "@3" in path or "of-00003" in path]


def test_a_half_replaced_shard_set_is_an_error(store, monkeypatch):
    write(store, numbers(1, 2), "s@2")

    def rename(self, source, target, real=FileStore.rename, **options):
        if target.endswith(f"{store.root}/s-00001-of-00002"):
            raise TimeoutError
        real(self, source, target, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="unknown.*half replaced"):
        patch.setattr(FileStore, "rename", rename)
        write(store, numbers(3, 4), "s@2", mode="overwrite")
    for name in ("s@2", "s-*", ""):
        with pytest.raises(tfr.CorruptRecordError, match="half replaced"):
            xs(store, name)
    write(store, numbers(5, 6), "s@2", mode="overwrite")
    assert xs(store, "s@2") == [5, 6]
    assert len(store.fs.find(store.root)) == 3  # the shards and their manifest
    store.put("s-00001-of-00002", frames([example(x=9)]))
    with pytest.raises(tfr.CorruptRecordError, match="s-00001.*half replaced"):
        xs(store, "s@2")


def test_an_append_is_held_against_the_stored_schema(store):
    write(store, pa.table({"x": pa.array([1], pa.int8()), "later": [None]}), compression="gzip")
    for bad in ({"x": ["a"], "later": [None]}, {"x": [300], "later": [None]}, {"x": [1], "new": [1]}):
        with pytest.raises(tfr.SchemaError, match="dataset's schema"):
            write(store, pa.table(bad), mode="append")
    with pytest.raises(tfr.IncompatibleSchemaError):
        write(store, pa.table({"x": ["a"]}), mode="append", schema=pa.schema({"x": pa.string()}))
    assert write(store, pa.table({"x": [2], "later": ["a"]}), mode="append").pattern.endswith(
        "part-*.tfrecord.gz"
    )
    write(
        store,
        pa.table({"x": [300], "new": [1]}),
        mode="append",
        schema=pa.schema({"x": pa.int32(), "new": pa.bool_()}),
    )
    expected = {"x": [1, 2, 300], "later": [None, "a", None], "new": [None, None, True]}
    assert tfr.read_table(store.url, **store.options).to_pydict() == expected
    assert len(store.data_files()) == 3


@pytest.mark.parametrize("manifest", [True, False])
def test_a_first_append_adopts_a_foreign_folder(store, manifest):
    store.put("old-1", frames([example(x=1.5)]))
    with pytest.warns(tfr.PrecisionWarning):
        result = write(store, numbers(0.1), mode="append", manifest=manifest)
    assert xs(store) == [1.5, pytest.approx(0.1)]
    assert len(result.files) == tfr.count_records(store.url, **store.options) == 2


def test_partitions_are_escaped_kept_in_the_records_and_pruned(tmp_path):
    keys = ["a/b", "..", "", None, "007", "x=y *", "__HIVE_DEFAULT_PARTITION__", "é"]
    table = pa.table(
        {
            "k": keys * 2,
            "day": [datetime.date(2026, 1, 1)] * 8 + [datetime.date(2026, 1, 2)] * 8,
            "x": range(16),
        }
    )
    result = tfr.write_table(table, tmp_path, partition_on=["day", "k"])
    assert sorted(glob.glob(result.pattern)) == sorted(result.files) == sorted(map(str, data_files(tmp_path)))
    assert {len(Path(file).relative_to(tmp_path).parts) for file in result.files} == {3}
    assert context_of(*(tmp_path / "day=2026-01-02/k=007").iterdir()) == [
        {"k": [b"007"], "day": [20455], "x": [12]}
    ]
    assert tfr.read_table(tmp_path).sort_by("x").equals(table)
    assert tfr.read_table(tmp_path / "day=2026-01-02").sort_by("x").equals(table[8:])

    for file in (tmp_path / "day=2026-01-01").rglob("part-*"):
        file.write_bytes(b"never opened")
    for day, (x, key) in itertools.product(["2026-01-02", datetime.date(2026, 1, 2)], enumerate(keys, 8)):
        filters = [("day", "==", day), ("k", "in", [key])]
        assert tfr.read_table(tmp_path, filters=filters, columns=["x"]).to_pydict() == {"x": [x]}
        assert len(tfr.list_files(tmp_path, filters=filters)) == 1


def test_a_value_too_long_for_a_folder_name_is_refused_by_its_column(tmp_path):
    assert tfr.write_table(pa.table({"k": ["x" * 253]}), tmp_path / "a", partition_on="k").num_rows == 1
    with pytest.raises(tfr.SchemaError, match="'k'.*260 characters"):
        tfr.write_table(pa.table({"k": ["a", "é" * 43]}), tmp_path / "b", partition_on="k")
    assert not (tmp_path / "b").exists()


def test_foreign_hive_folders_are_columns_and_filters_go_on_to_rows(tmp_path):
    for x, folder in enumerate(["n=2/zip=007", "n=10/zip=1", "n=__HIVE_DEFAULT_PARTITION__/zip=1"]):
        save(tmp_path / folder / "data", [example(x=x), example(x=x + 10)])
    assert tfr.read_table(tmp_path, filters=[("x", "<", 10)]).to_pydict() == {
        "x": [0, 1, 2],
        "n": [2, 10, None],
        "zip": ["007", "1", "1"],
    }
    either = [[("n", ">", 2), ("x", "not in", [1])], [("x", "=", 0)]]
    assert tfr.read_table(tmp_path / "*/*/data", filters=either, columns=["x"]).to_pydict() == {"x": [0, 11]}
    assert tfr.read_table(tmp_path, filters=[("n", "==", 5)]).shape == (0, 3)


def test_overwriting_partitions_leaves_the_others_untouched(store):
    write(store, pa.table({"day": ["A", "B"], "x": [1, 2]}), partition_on="day")
    day_a = [path for path in store.data_files() if "day=A" in path]
    write(store, pa.table({"day": ["B", "C"], "x": [3, 4]}), partition_on="day", mode="overwrite_partitions")
    assert (xs(store), store.data_files()[:1], len(store.data_files())) == ([1, 3, 4], day_a, 3)
    with pytest.raises(ValueError, match="partition_on=.'day'"):
        write(store, pa.table({"day": ["B"], "x": [3]}), partition_on="x", mode="append")


def test_more_partitions_than_open_files_still_gives_a_file_each(tmp_path):
    result = tfr.write_table(pa.table({"k": list(range(150)) * 3}).to_reader(100), tmp_path, partition_on="k")
    assert (len(result.files), tfr.count_records(tmp_path)) == (150, 450)


@pytest.mark.parametrize("partition_on", [None, "x"])
def test_an_empty_dataset_keeps_its_schema(store, partition_on):
    write(store, numbers(1)[:0], partition_on=partition_on)
    assert tfr.read_table(store.url, **store.options).equals(numbers(1)[:0])


def test_readers_see_the_old_data_or_the_new_and_a_first_write_as_unfinished(store):
    def look():
        with pytest.raises(tfr.TFRecordError, match="unfinished"):
            xs(store)

    write(store, pausing(numbers(1, 2), look), max_rows_per_file=1)
    seen = []

    def look_again():
        deadline = time.monotonic() + 20
        while len(store.data_files()) == 2 and time.monotonic() < deadline:  # Uploads go on beside the write.
            time.sleep(0.05)
        seen.append(xs(store))

    with pytest.warns(tfr.TFRecordWarning, match="no commit"):
        big = pa.table({"x": range(1_000_000)})
        write(
            store,
            pausing(big, look_again),
            mode="overwrite",
            max_rows_per_file=200_000,
            threads=1,
        )
    assert seen == [[1, 2]]


@pytest.mark.parametrize("first", [True, False])
def test_racing_appends_neither_lose_nor_double_rows(guarded_store, first):
    store = guarded_store
    if not first:
        write(store, numbers(-1))
    barrier = threading.Barrier(6, timeout=60)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: write(store, pausing(numbers(i), barrier.wait), mode="append"), range(6)))
    assert sorted(xs(store)) == list(range(first - 1, 6))


@pytest.mark.parametrize("mode", ["overwrite", "overwrite_partitions"])
def test_an_overwrite_that_loses_a_race_fails_and_removes_its_own_files(store, mode):
    write(store, numbers(1), partition_on="x")
    with pytest.raises(tfr.TFRecordError, match="another write committed"):
        write(store, pausing(numbers(2, 2), lambda: write(store, numbers(2), mode="append")), mode=mode)
    assert (xs(store), len(store.data_files())) == ([1, 2], 2)


def test_an_append_follows_an_overwrite_that_won(store):
    write(store, numbers(1))
    write(store, pausing(numbers(3), lambda: write(store, numbers(2), mode="overwrite")), mode="append")
    assert xs(store) == [2, 3]


def test_a_count_comes_from_the_manifest_and_a_missing_file_is_an_error(tmp_path):
    first, second = map(
        Path, tfr.write_table(pa.table({"x": range(4000)}), tmp_path, max_rows_per_file=2000).files
    )
    data = bytearray(first.read_bytes())
    data[len(data) // 2] ^= 1  # Only a full pass would see this.
    first.write_bytes(data)
    assert tfr.count_records(tmp_path) == 4000
    second.unlink()
    with pytest.raises(FileNotFoundError, match=second.name):
        tfr.count_records(tmp_path)


def test_no_listing_is_served_from_a_cache(shared_store):
    write(shared_store, numbers(1))
    assert xs(shared_store) == [1]
    other_client = {
        "storage_options": {**(shared_store.options["storage_options"] or {}), "skip_instance_cache": True}
    }
    tfr.write_table(numbers(2), shared_store.url, mode="overwrite", **other_client)
    assert xs(shared_store) == [2]


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("name", ["file", "s@2", "d/"])
def test_the_bytes_of_a_write_of_no_rows_are_counted(tmp_path, name, manifest):
    table = pa.table({"x": [1]})[:0]
    result = tfr.write_table(table, f"{tmp_path}/{name}", compression="gzip", manifest=manifest)
    assert result.num_bytes == sum(map(os.path.getsize, result.files)) > 0
