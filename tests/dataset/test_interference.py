"""Reads and writes that are repeated, interleaved, forked, or overtaken by another write."""

import datetime
import gzip
import io
import json
import os
import subprocess
import sys

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import arrow_tfr as tfr
from oracle import context_of


def numbers(start, stop):
    return pa.table({"x": np.arange(start, stop)})


def moments(unit):
    return pa.table({"t": pa.array([datetime.datetime(2026, 1, 1)], pa.timestamp(unit))})


def refilled(form):
    message, row, values, buffer = tfr.Example(), {}, [0], bytearray()
    array, objects = np.zeros(1, np.int64), pd.Series([0], dtype=object)
    for i in range(3):
        message.features.feature["p/x"].int64_list.value[:] = [i]
        buffer[:] = message.SerializeToString()
        row["p/x"] = array[0] = objects[0] = values[0] = i
        yield {
            "message": message,
            "buffer": buffer,
            "dict": row,
            "array": {"p/x": array},
            "objects": {"p/x": objects},
            "nested": {"p": {"x": values}},
        }[form]


@pytest.mark.parametrize("form", ["message", "buffer", "dict", "array", "objects", "nested"])
def test_a_generator_may_fill_one_object_again_and_again(path, form):
    tfr.write_records(refilled(form), path)
    assert context_of(path) == [{"p/x": [0]}, {"p/x": [1]}, {"p/x": [2]}]


@pytest.mark.parametrize("changed", [moments("ms"), pa.concat_tables([moments("us")] * 2)])
def test_a_stream_refuses_a_file_that_was_replaced_since_it_was_opened(store, changed):
    url = f"{store.url}/t"
    tfr.write_table(moments("us"), url, **store.options)
    same, stale = (tfr.open_reader(url, **store.options) for _ in range(2))
    tfr.write_table(moments("us"), url, **store.options)
    assert same.read_all().equals(moments("us"))
    tfr.write_table(changed, url, **store.options)
    with pytest.raises(tfr.TFRecordError, match="changed since"):
        stale.read_all()


def test_a_file_cut_between_records_during_a_read_is_an_error(path):
    tfr.write_records([bytes(2**20 - 16)] * 12, path, manifest=False)
    records = tfr.read_records(path)
    next(records)
    os.truncate(path, 8 << 20)
    with pytest.raises(tfr.TFRecordError, match="changed since"):
        list(records)


@pytest.mark.parametrize(
    "reopen",
    [
        io.BytesIO,
        lambda data: io.BytesIO(gzip.compress(data)),
        lambda data: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(data))),
    ],
    ids=["plain", "gzip", "inflated"],
)
def test_an_open_file_serves_any_number_of_reads_even_at_once(reopen):
    tfr.write_table(table := numbers(2**21, 2**21 + 300_000), buffer := io.BytesIO())
    with pytest.raises(tfr.TFRecordError, match=r"seek\(0\)"):
        tfr.read_table(buffer)
    file = reopen(buffer.getvalue())
    assert tfr.count_records(file) == len(table)
    assert tfr.read_table([file, file], schema=tfr.infer_schema(file))["x"].equals(
        pa.concat_tables([table] * 2)["x"]
    )
    readers = [tfr.open_reader(file, batch_size=50_000, threads=1) for _ in range(2)]
    for batches in zip(*zip(*readers)):
        assert pa.Table.from_batches(batches).equals(table)


def test_a_read_never_moves_an_open_file(path):
    tfr.write_table(numbers(0, 5), path)
    with open(path, "rb") as file:
        records = tfr.read_records(file)
        next(records)
        assert file.tell() == 0
        file.seek(7)
        del records
        assert file.tell() == 7


def test_an_open_file_has_the_types_of_its_manifest(shared_store):
    options = shared_store.options["storage_options"] or {}
    fs, root = fsspec.url_to_fs(shared_store.url, **options)  # with its cache of listings
    for name in "ab":
        tfr.write_table(moments("ms"), f"{shared_store.url}/{name}", **shared_store.options)
        with fs.open(f"{root}/{name}") as file:
            assert tfr.read_table(file).equals(moments("ms"))
            with pytest.raises(tfr.IncompatibleSchemaError):
                tfr.read_table(file, schema=moments("us").schema)


def test_a_file_whose_folder_cannot_be_listed_reads_with_a_warning(minio):
    options = {"storage_options": minio}
    owner = fsspec.filesystem("s3", **minio)
    owner.mkdir("public")
    rule = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": "arn:aws:s3:::public/*",
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    owner.call_s3("put_bucket_policy", Bucket="public", Policy=policy)
    tfr.write_table(numbers(0, 3), "s3://public/d/x", **options)
    stranger = {"anon": True, "endpoint_url": minio["endpoint_url"]}
    for source, access in [
        ("s3://public/d/x", stranger),
        (fsspec.filesystem("s3", **stranger).open("public/d/x"), None),
    ]:
        with pytest.warns(tfr.TFRecordWarning, match="manifest cannot be looked for"):
            assert tfr.read_table(source, storage_options=access).equals(numbers(0, 3))
    assert tfr.read_table(f"{minio['endpoint_url']}/public/d/x").equals(numbers(0, 3))
    tfr.write_table(numbers(0, 3), "s3://bucket/private", **options)
    with pytest.warns(tfr.TFRecordWarning, match="private: its folder may not be listed"):
        assert tfr.read_table(owner.url("bucket/private")).equals(numbers(0, 3))


def test_a_unit_taken_from_a_neighbour_is_refused(tmp_path):
    tfr.write_table(moments("ms"), tmp_path / "a")
    tfr.write_table(moments("ms"), tmp_path / "b", manifest=False, embed_schema=False)
    with pytest.raises(tfr.SchemaError, match="/b: .*'t'.*types="):
        tfr.read_table(tmp_path)
    assert tfr.read_table(tmp_path, types={"t": pa.timestamp("ms")})["t"].unique() == moments("ms")[
        "t"
    ].chunk(0)


@pytest.mark.parametrize("group", [[], iter([("x", "==", 1)])])
def test_a_group_of_filters_that_would_pass_every_row_is_refused(path, group):
    tfr.write_table(numbers(0, 3), path)
    with pytest.raises(ValueError, match="not valid"):
        tfr.read_table(path, filters=[[("x", "==", 0)], group])


def run(code, *arguments):
    command = [sys.executable, "-c", f"import os, sys, arrow_tfr as tfr\n{code}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.splitlines()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_begun_read_fails_in_a_forked_child_and_goes_on_in_the_parent(path, threads):
    tfr.write_table(numbers(0, 1_000_000), path)
    code = """
batches = tfr.iter_batches(sys.argv[1], 1000, threads=int(sys.argv[2]))
next(batches)
if os.fork() == 0:
    try:
        list(batches)
    except tfr.TFRecordError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(sum(len(batch["x"]) for batch in batches))
"""
    child, parent = run(code, path, threads)
    assert ("before a fork" in child, parent) == (True, "999000")


def test_reads_and_writes_work_while_python_exits(tmp_path):
    code = """
import atexit, pyarrow as pa
table = pa.table({"x": range(200_000)})
atexit.register(lambda: print(tfr.read_table(sys.argv[1], threads=2).equals(table)))
atexit.register(tfr.write_table, table, sys.argv[1], threads=2)
"""
    assert run(code, tmp_path / "x.gz") == ["True"]


@pytest.mark.parametrize(
    "error", [KeyError("gone"), RuntimeError("dictionary changed size during iteration")]
)
def test_a_listing_in_memory_that_another_thread_disturbs_is_tried_again(monkeypatch, tmp_path, error):
    tfr.write_table(table := pa.table({"x": [1]}), url := f"memory://{tmp_path.name}/")
    failures = {name: [error] for name in ("ls", "find", "info")}

    def disturbed(name, real):
        def method(*arguments, **keywords):
            if failures[name]:
                raise failures[name].pop()
            return real(*arguments, **keywords)

        return method

    for name in failures:
        monkeypatch.setattr(MemoryFileSystem, name, disturbed(name, getattr(MemoryFileSystem, name)))
    tfr.write_table(table, url, mode="append")
    assert tfr.read_table(url)["x"].to_pylist() == [1, 1] and not failures["ls"]
