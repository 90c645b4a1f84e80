"""Commits under real races, and on real servers behind a proxy that breaks requests."""

import asyncio
import errno
import json
import multiprocessing
import os
import shutil
import signal
import threading
import uuid
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import servers
from arrow_tfr._io import upload
from arrow_tfr_storage import filesystem
from oracle import data_files, example


def numbers(*values):
    return pa.table({"x": values})


def xs(url, **options):
    return sorted(tfr.read_table(url, **options)["x"].to_pylist())


def test_four_processes_append_to_new_folders_and_then_again(tmp_path):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(4, context) as pool:
        script = """
import pyarrow as pa, arrow_tfr as tfr
for n in range(60):
    barrier.wait()
    tfr.write_table(pa.table({"x": [value]}), f"{folder}/{n // 2}/", mode="append")
"""
        barrier = manager.Barrier(4, timeout=60)
        for done in [
            pool.submit(exec, script, {"folder": tmp_path, "value": i, "barrier": barrier}) for i in range(4)
        ]:
            done.result()
    assert [xs(tmp_path / str(number)) for number in range(30)] == [[0, 0, 1, 1, 2, 2, 3, 3]] * 30


def race(*writes):
    """Each has looked at its destination before any goes on. Returns the errors."""
    barrier = threading.Barrier(len(writes), timeout=60)

    def run(write):
        def batches():
            barrier.wait()
            yield from write[0].to_batches()

        tfr.write_table(pa.RecordBatchReader.from_batches(write[0].schema, batches()), write[1], **write[2])

    with ThreadPoolExecutor(len(writes)) as pool:
        return [future.exception() for future in [pool.submit(run, write) for write in writes]]


@pytest.mark.parametrize("name", ["s@3", "d/", "file"])
def test_of_first_writes_that_race_exactly_one_is_taken(guarded_store, name):
    for attempt in range(5):
        url, options = f"{guarded_store.url}/{attempt}/{name}", {"mode": "error", **guarded_store.options}
        errors = race(*((numbers(i, i, i), url, options) for i in range(2)))
        assert sorted(type(error).__name__ for error in errors) == ["ConflictError", "NoneType"]
        assert xs(url, **guarded_store.options) == [errors.index(None)] * 3


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_writes_go_round_a_cache_and_reads_see_them(minio, tmp_path, cache):
    url = f"{cache}::s3://bucket/{uuid.uuid4().hex}"
    options = {"storage_options": {"s3": minio, cache: {"cache_storage": str(tmp_path)}}}
    assert race(*((numbers(i), f"{url}/d/", {"mode": "append", **options}) for i in range(6))) == [None] * 6
    assert xs(f"{url}/d", **options) == list(range(6))
    for value in (1, 2):
        tfr.write_table(numbers(value), f"{url}/file", **options)
        assert xs(f"{url}/file", **options) == [value]
    assert xs(tfr.list_files(f"{url}/d", **options), **options) == list(range(6))


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS, errno.ENOTSUP])
def test_a_mount_with_no_hard_links(tmp_path, monkeypatch, code):
    def link(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", link)
    assert race(*((numbers(i), f"{tmp_path}/d/", {"mode": "append"}) for i in range(6))) == [None] * 6
    assert xs(tmp_path / "d") == list(range(6))
    assert tfr.Registry(tmp_path / "r").register("s", numbers(1).schema).version == 1
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_store_with_no_exclusive_create_needs_the_promise_of_a_single_writer(tmp_path, cli):
    for url in (f"closing://bucket/{uuid.uuid4().hex}", f"wrapped://{tmp_path}"):
        for change in (
            lambda url, **promise: tfr.write_table(
                numbers(1, 2), f"{url}/d/", max_rows_per_file=1, **promise
            ),
            lambda url, **promise: tfr.compact(f"{url}/d", **promise),
            lambda url, **promise: tfr.delete_rows(f"{url}/d", [("x", "==", 1)], **promise),
            lambda url, **promise: tfr.Registry(f"{url}/r", **promise).register("s", numbers(1).schema),
        ):
            with pytest.raises(tfr.OptionError, match="single_writer=True"):
                change(url)
            change(url, single_writer=True)
        cli("restore", f"{url}/d", 1, "--single-writer")
        assert tfr.history(f"{url}/d")["rows"].tolist() == [2, 2, 1, 2]
        tfr.write_table(numbers(1), f"{url}/file")


@pytest.fixture(params=["s3", "gcs"])
def faulty(request, monkeypatch):
    """A proxy, a URL, and options that lead through it. The clients do not wait to try again."""
    options = request.getfixturevalue("minio" if request.param == "s3" else "gcs")
    if request.param == "s3":
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
        options = options | {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    else:
        monkeypatch.setattr("gcsfs.retry.asyncio", type("Hasty", (), vars(asyncio) | {"sleep": no_sleep}))
    monkeypatch.setattr(filesystem, "_CREATE_PAUSES", (0, 1e-9))
    with servers.proxied(options) as (proxy, through):
        yield proxy, f"{request.param}://bucket/{uuid.uuid4().hex}/", {"storage_options": through}


async def no_sleep(_):
    pass


def is_commit(request):
    return request.method in ("PUT", "POST") and b"commit.0" in request.path.encode() + request.body[:400]


@pytest.mark.parametrize(("mode", "new"), [("append", [1, 2]), ("overwrite", [2])])
def test_a_commit_whose_reply_is_lost_is_a_success(faulty, mode, new):
    proxy, url, options = faulty
    tfr.write_table(numbers(1), url, **options)
    proxy.fault = lambda request: "lose" if is_commit(request) else None
    assert len(tfr.write_table(numbers(2), url, mode=mode, **options).files) == len(new)
    assert xs(url, **options) == new


@pytest.mark.filterwarnings("ignore:.*no commit of the dataset lists")
@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_commit_that_lands_after_its_write_gave_up_finds_its_files(faulty, is_interrupted):
    proxy, url, options = faulty
    tfr.write_table(numbers(1), url, **options)
    interrupts = [signal.SIGINT] * is_interrupted

    def hold(request):
        if is_commit(request) and interrupts:
            signal.pthread_kill(threading.main_thread().ident, interrupts.pop())
        return "hold" if is_commit(request) else None

    proxy.fault = hold
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt if is_interrupted else OSError, match="outcome is unknown"):
            tfr.write_table(numbers(2), url, mode="overwrite", **options)
    finally:
        signal.signal(signal.SIGINT, before)
    assert xs(url, **options) == [1]
    proxy.release()
    assert xs(url, **options) == [2]


@pytest.mark.parametrize("fault", ["hold", 503])
@pytest.mark.parametrize("warnings_fail", [False, True])
def test_a_clean_up_that_fails_is_a_success_with_a_warning(faulty, recwarn, fault, warnings_fail):
    proxy, url, options = faulty
    tfr.write_table(numbers(1), url, **options)
    proxy.requests.clear()
    proxy.fault = lambda request: fault if any(map(is_commit, proxy.requests[:-1])) else None
    if warnings_fail:
        warnings.simplefilter("error", tfr.TFRecordWarning)
    result = tfr.write_table(numbers(2), url, mode="append", **options)
    assert "the write succeeded" in result.warnings[0] == str(recwarn.pop(tfr.TFRecordWarning).message)
    proxy.fault = lambda request: None
    assert xs(url, **options) == [1, 2]


def large(seed):
    return pa.table({"x": [seed], "blob": [np.random.default_rng(seed).bytes(6 << 20)]})


def test_an_upload_whose_last_reply_is_lost_is_a_success(minio, monkeypatch):
    monkeypatch.setattr(upload, "_ONE_REQUEST", 1 << 20)
    with servers.proxied(minio) as (proxy, through):
        url, options = f"s3://bucket/{uuid.uuid4().hex}", {"storage_options": through}
        tfr.write_table(large(1), url, **options)
        faults = ["lose"]
        proxy.fault = lambda request: (
            faults.pop() if faults and request.method == "POST" and "uploadId" in request.path else None
        )
        tfr.write_table(large(2), url, **options)
        assert (faults, xs(url, **options)) == ([], [2])

        proxy.requests.clear()
        tfr.write_table(pa.table({"x": range(50)}), f"{url}.d", max_rows_per_file=1, **options)
        assert [request.method for request in proxy.requests if "/part-" in request.path] == ["PUT"] * 50


@pytest.mark.parametrize("name", ["x", "x/", "x@2"])
def test_a_large_write_that_fails_leaves_the_old_data_and_one_that_does_not_replaces_it(
    store, monkeypatch, name
):
    monkeypatch.setattr(upload, "_ONE_REQUEST", 1 << 20)
    url, options = f"{store.url}/{name}", {"mode": "overwrite", "threads": 1, **store.options}
    tfr.write_table(large(1), url, **options)
    files = store.fs.find(store.root)

    def batches():
        yield from (large(2).to_batches() * 3)
        raise KeyError

    with pytest.raises(KeyError):
        tfr.write_table(pa.RecordBatchReader.from_batches(large(2).schema, batches()), url, **options)
    assert (store.fs.find(store.root), xs(url, **store.options)) == (files, [1])
    tfr.write_table(large(3), url, **options)
    assert tfr.read_table(url, **store.options).equals(large(3))
    assert not store.fs.transaction.files


@pytest.mark.usefixtures("one_writer")
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_overwrite_deletes_nothing_behind_a_link(tmp_path, is_wrapped):
    (file,) = tfr.write_table(numbers(1), f"{tmp_path}/d/").files
    (tmp_path / "outside").mkdir()
    shutil.copy(file, tmp_path / "outside/notes.txt")
    (tmp_path / "d/link").symlink_to("../outside")
    commit = tmp_path / "d/.arrow_tfr/commit.000001.json"
    commit.write_text(commit.read_text().replace(os.path.basename(file), "link/notes.txt"))
    if is_wrapped:
        tfr.write_table(numbers(2), f"dir://d::file://{tmp_path}", mode="overwrite")
    else:
        with pytest.warns(tfr.TFRecordWarning, match="link/notes.txt.*leads out"):
            tfr.write_table(numbers(2), tmp_path / "d", mode="overwrite")
    assert (tmp_path / "outside/notes.txt").exists()


@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
def test_an_append_inherits_from_a_dataset_with_no_rows(tmp_path, mode):
    schema = pa.schema({"day": pa.string(), "x": pa.int8()})
    tfr.write_table(schema.empty_table(), tmp_path, partition_on="day")
    result = tfr.write_table(pa.table({"day": ["a"], "x": [1]}), tmp_path, mode=mode)
    assert ("/day=a/" in result.files[0], tfr.read_table(tmp_path).schema.types) == (True, schema.types)


def test_a_dataset_whose_files_were_all_removed_begins_anew(tmp_path):
    os.unlink(*tfr.write_table(pa.table({"old": ["a"]}), tmp_path).files)
    tfr.write_table(numbers(1), tmp_path, mode="append")
    assert tfr.read_table(tmp_path).equals(numbers(1))


def test_records_added_as_bytes_keep_the_stored_schema_and_are_held_against_it(tmp_path):
    table = pa.table({"t": pa.array([1], pa.timestamp("s"))})
    schema = tfr.write_table(table, tmp_path).schema
    options = {"mode": "append", "schema": schema, "record_type": "raw"}
    tfr.write_records(tfr.encode(table).to_pylist(), tmp_path, **options)
    with pytest.raises(tfr.SchemaError, match="'t'"):
        tfr.write_records([example(t="text")], tmp_path, **options)
    assert tfr.read_table(tmp_path).equals(pa.concat_tables([table] * 2))


def test_an_overwrite_names_the_partitioning_that_it_drops(tmp_path):
    df = pd.DataFrame({"day": ["a"], "x": [1]})
    df.to_tfrecord(tmp_path, partition_on="day")
    before = data_files(tmp_path)
    with pytest.raises(tfr.TFRecordWarning, match=r"partition_on=\['day'\]"):  # as an error, which stops it
        df.to_tfrecord(tmp_path, mode="overwrite")
    assert data_files(tmp_path) == before
    assert not df.to_tfrecord(tmp_path, mode="overwrite", partition_on=[]).warnings


def test_a_log_grows_with_its_changes_and_opens_in_a_few_reads(tmp_path, monkeypatch):
    sizes = []
    for number in range(400):
        tfr.write_table(numbers(number), tmp_path, mode="append")
        sizes.append(
            sum(path.stat().st_size for path in (tmp_path / ".arrow_tfr").iterdir())
            if number in (39, 399)
            else 0
        )
    assert sizes[399] <= 20 * sizes[39]
    assert len(json.loads((tmp_path / ".arrow_tfr/commit.000400.json").read_text())["files"]) == 1

    reads, real = [], filesystem.FileStore.read
    monkeypatch.setattr(filesystem.FileStore, "read", lambda *arguments: reads.append(1) or real(*arguments))
    assert tfr.read_table(tmp_path)["x"].to_pylist() == list(range(400))
    assert len(reads) <= 10
    copy = shutil.copytree(
        tmp_path, tmp_path.with_name("bare"), ignore=shutil.ignore_patterns("checkpoint.*")
    )
    assert tfr.read_table(copy)["x"].to_pylist() == list(range(400))


def test_checkpoints_follow_replacements(tmp_path):
    chance, expected = np.random.default_rng(0), {}
    for number in range(70):
        day = int(chance.integers(4))
        mode = "overwrite" if number == 3 else chance.choice(["append", "overwrite_partitions"])
        tfr.write_table(pa.table({"day": [day], "x": [number]}), tmp_path, mode=str(mode), partition_on="day")
        expected = {
            x: d for x, d in expected.items() if mode == "append" or (mode != "overwrite" and d != day)
        }
        expected[number] = day
        assert tfr.read_table(tmp_path)["x"].to_pylist() == list(expected)


def test_a_result_shows_in_one_line(tmp_path):
    result = tfr.write_table(pa.table({"x": range(240)}), tmp_path, max_rows_per_file=1)
    assert repr(result).startswith(
        f"WriteResult(num_rows=240, num_bytes={result.num_bytes}, version=1, 240 files, 0 warnings"
    )
    assert len(repr(result)) < 120 + len(str(tmp_path))


@pytest.mark.parametrize("bytes_first", [True, False])
def test_bytes_and_a_table_that_race_to_a_new_folder_are_not_mixed_unchecked(tmp_path, bytes_first):
    table = pa.table({"t": pa.array([1], pa.timestamp("s"))})

    def items():
        yield example(other=1) if bytes_first else {"t": np.datetime64(1, "s")}
        tfr.write_table(table, tmp_path) if bytes_first else tfr.write_records([example(other=1)], tmp_path)

    with pytest.raises(tfr.ConflictError):
        tfr.write_records(items(), tmp_path, mode="append")
    assert tfr.read_table(tmp_path).column_names == ["t" if bytes_first else "other"]


def test_a_dataset_with_no_columns_takes_those_of_its_first_rows(tmp_path):
    tfr.write_records([], tmp_path, partition_on="x")
    assert "/x=1/" in tfr.write_table(numbers(1), tmp_path, mode="append").files[0]
    assert tfr.read_table(tmp_path).equals(numbers(1))


def test_what_a_manifest_could_not_give_back_is_refused_or_kept(tmp_path):
    df = pd.DataFrame([[1]], columns=pd.Index([("a", ("b", 1))], tupleize_cols=False))
    df.to_tfrecord(tmp_path / "labels")
    assert list(pd.read_tfrecord(tmp_path / "labels")) == list(df)

    with pytest.raises(tfr.OptionError, match="need dicts"):
        tfr.write_records([b""], tmp_path / "bytes", types={"x": "int8"})
    assert data_files(tmp_path) == [tmp_path / "labels"]
