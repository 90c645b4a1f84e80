"""A write job as an engine with only `write` and `commit` drives it, each step on a pickled copy."""

import pickle

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._options.resolve import read_options, write_options
from arrow_tfr._scan.plan import plan_scan
from arrow_tfr._write.job import WriteJob
from arrow_tfr._write.tables import TablePayload
from oracle import data_files


def sent(value):
    return pickle.loads(pickle.dumps(value))


def begun(destination, **options):
    job = WriteJob(destination, write_options(options), is_table=True, in_tasks=True)
    job.begin()
    return job


def task(job, number, values):
    return sent(sent(job).write(TablePayload(pa.table({"x": values}), job.options), number))


@pytest.mark.parametrize("name", ["d", "s@3.gz"])
def test_the_commit_alone_conforms_the_tasks_and_cuts_the_shards(tmp_path, name):
    job = begun(tmp_path / name)
    task(job, 0, [9])  # an attempt that never reported back
    receipts = [task(job, 1, [2.5, 3.5]), task(job, 0, [1])]
    result = sent(job).commit(receipts)
    sent(job).abort()
    assert sorted(result.files) == list(map(str, data_files(tmp_path)))
    assert tfr.read_table(tmp_path / name)["x"].to_pylist() == [1.0, 2.5, 3.5]


def test_a_task_that_outlives_the_abort_leaves_no_row(tmp_path):
    job = begun(tmp_path)
    first = task(job, 0, [1])
    sent(job).abort()
    late = task(job, 1, [2])
    with pytest.raises(tfr.TFRecordError, match="Write again"):
        sent(job).commit([first, late])
    tfr.write_table(pa.table({"x": [3]}), tmp_path, mode="append")
    assert (tfr.read_table(tmp_path)["x"].to_pylist(), len(data_files(tmp_path))) == ([3], 1)


def test_a_job_stays_small_however_many_files_the_dataset_has(tmp_path):
    tfr.write_table(pa.table({"x": range(500)}), tmp_path, max_rows_per_file=1)
    assert len(pickle.dumps(begun(tmp_path, mode="append"))) < 3000


def test_splits_pickle_and_can_be_read_twice(tmp_path):
    tfr.write_table(
        table := pa.table({"x": range(50_000), "y": range(50_000)}), tmp_path, max_rows_per_file=20_000
    )
    splits = list(map(sent, plan_scan(tmp_path, read_options({})).splits(200_000)))
    assert len(splits) > 6
    for columns in (["x", "y"], ["y"]):
        batches = [batch for split in splits for batch in split.project(columns).batches()]
        assert pa.Table.from_batches(batches).equals(table.select(columns))
