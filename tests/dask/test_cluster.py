"""A real cluster of worker processes on loopback."""

import os
import signal
import subprocess
import sys

import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import dask
from arrow_tfr._dask import write as dask_write
from arrow_tfr._io.upload import Upload
from oracle import example, frame_rows, frames

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        # Or else a worker that is restarting 15 s after an earlier kill is closed for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def numbers(start, stop):
    return dd.from_pandas(pd.DataFrame({"x": range(start, stop)}), 4)


def assert_holds(store, expected):
    """Each row once, with no warning and no file to spare."""
    assert sorted(tfr.read_table(store.url, **store.options)["x"].to_pylist()) == list(expected)
    assert len(store.data_files()) == len(tfr.list_files(store.url, **store.options))


def test_bytes_lists_and_dicts_survive_compute_shuffle_and_merge(client, tmp_path):
    rows = range(12)
    table = pa.table(
        {
            "id": rows,
            "blob": [bytes([255, i]) for i in rows],
            "ids": [None if i == 3 else [2**53 + 1] * (i % 3) for i in rows],
            "map": pa.array(
                [{f"k{i}": 2**53 + 1} if i % 4 else {} for i in rows], pa.map_(pa.string(), pa.int64())
            ),
            "struct": [{"a": None if i % 2 else 2**53 + 1, "b": [str(i)]} for i in rows],
            "matrix": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(48.0).reshape(12, 2, 2)),
            "steps": [[[i], [i, i]] for i in rows],
        }
    )
    tfr.write_table(table, tmp_path / "x@3", record_type="SequenceExample")
    expected = frame_rows(pd.read_tfrecord(tmp_path / "x@3"))
    ddf = dd.read_tfrecord(tmp_path / "x@3", blocksize=None)
    merged = ddf.merge(dd.from_pandas(pd.DataFrame({"id": rows}), 3), on="id", broadcast=False)
    for result in (ddf, ddf.shuffle("id"), merged, ddf.set_index("id").reset_index()):
        assert frame_rows(result.compute().sort_values("id")) == expected
    merged.to_tfrecord(tmp_path / "again", record_type="SequenceExample")
    assert tfr.read_table(tmp_path / "again").sort_by("id").equals(table)


def test_a_rewritten_file_is_never_served_from_an_old_key(client, shared_store):
    persisted = []
    for value in (1, 2):
        shared_store.put("x", frames([example(x=value)]))
        persisted.append(dd.read_tfrecord(f"{shared_store.url}/x", **shared_store.options).persist())
        assert persisted[-1]["x"].compute().tolist() == [value]


def test_workers_need_no_registry_and_their_warnings_reach_the_client(client, tmp_path):
    registry = tfr.Registry("memory://only-on-the-client")
    registry.register("s", tfr.Schema([tfr.Field("x", pa.float64()), tfr.Field("y", pa.int64())]))
    with pytest.warns(tfr.TFRecordWarning, match="'y'") as caught:
        result = (numbers(0, 8) / 10).to_tfrecord(tmp_path / "a", schema="s", registry=registry)
    assert len(result.warnings) == len([w for w in caught if w.category is tfr.TFRecordWarning]) == 1
    assert len(dd.read_tfrecord(tmp_path / "a", schema="s:1", registry=registry)) == 8
    with pytest.warns(tfr.TFRecordWarning, match="'y'"):
        numbers(0, 8).to_tfrecord(tmp_path / "b", schema="s", registry=registry, compute=False).compute()


def generated(start, stop):
    """A bag whose partitions are generators: they can be read only once, and cannot leave their worker."""
    return db.from_sequence(range(start, stop), npartitions=4).map_partitions(
        lambda part: ({"x": x} for x in part)
    )


@pytest.mark.parametrize("collection", [numbers, generated])
def test_a_worker_killed_in_mid_write(client, shared_store, tmp_path, collection):
    def arm(flag=tmp_path / "killed"):
        real = Upload.publish

        def publish(upload):
            # The third partition has published a file, and has another open.
            if "-00002-00001-" in upload.path and not flag.exists():
                flag.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            real(upload)

        Upload.publish = publish

    client.run(arm)
    collection(0, 400).to_tfrecord(shared_store.url, max_rows_per_file=40, **shared_store.options)
    assert (tmp_path / "killed").exists()
    assert_holds(shared_store, range(400))
    client.wait_for_workers(2)


@pytest.mark.parametrize("collection", [numbers, generated])
@pytest.mark.parametrize("compute", [True, False])
def test_a_task_run_twice(client, shared_store, monkeypatch, compute, collection):
    def twice(*arguments, real=dask_write._write_partition):
        real(*arguments)
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(dask_write, "_write_partition", lambda *arguments: twice(*arguments))
        result = collection(0, 20).to_tfrecord(shared_store.url, compute=compute, **shared_store.options)
        assert (result if compute else result.compute()).num_rows == 20
    assert_holds(shared_store, range(20))


def test_two_racing_appends(client, shared_store):
    numbers(0, 10).to_tfrecord(shared_store.url, **shared_store.options)
    dask.compute(
        *(
            numbers(n, n + 10).to_tfrecord(
                shared_store.url, mode="append", compute=False, **shared_store.options
            )
            for n in (10, 20)
        )
    )
    assert_holds(shared_store, range(30))


def test_a_job_that_overwrites_its_own_input(client, shared_store):
    for i in range(3):
        shared_store.put(f"foreign-{i}", frames([example(x=i)]))
    for step in (1, 2):
        ddf = dd.read_tfrecord(shared_store.url, blocksize=None, **shared_store.options)
        (ddf + 10).to_tfrecord(shared_store.url, mode="overwrite", **shared_store.options)
        assert_holds(shared_store, range(10 * step, 10 * step + 3))


def test_a_killed_client_leaves_the_old_data_or_an_unfinished_write(client, shared_store):
    code = f"""
import os, signal, dask.dataframe as dd, distributed, pandas as pd, arrow_tfr.dask
from arrow_tfr._write.job import WriteJob
WriteJob.commit = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
with distributed.Client({client.scheduler.address!r}):
    ddf = dd.from_pandas(pd.DataFrame({{"x": range(100, 108)}}), 4)
    ddf.to_tfrecord({shared_store.url!r}, mode="overwrite", **{shared_store.options!r})
"""

    def die():
        assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL

    die()
    assert len(shared_store.data_files()) == 4
    with pytest.raises(tfr.TFRecordError, match="unfinished"):
        tfr.read_table(shared_store.url, **shared_store.options)
    numbers(0, 8).to_tfrecord(shared_store.url, **shared_store.options)
    die()
    with pytest.warns(tfr.TFRecordWarning, match="no commit"):
        assert tfr.read_table(shared_store.url, **shared_store.options)["x"].to_pylist() == list(range(8))
