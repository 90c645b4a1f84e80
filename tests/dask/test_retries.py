"""Tasks that run again after a failure, or after a success that was never reported."""

import contextlib
import re
import threading

import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import dask
from arrow_tfr._dask import write as dask_write
from arrow_tfr._write.job import WriteJob
from arrow_tfr._write.to_dataset import DatasetDestination
from arrow_tfr_storage.filesystem import FileStore


def numbers(start, stop):
    return dd.from_pandas(pd.DataFrame({"x": range(start, stop)}), 2)


def run_twice(monkeypatch, owner, name):
    real = getattr(owner, name)

    def twice(*arguments):
        with contextlib.suppress(OSError):
            real(*arguments)
        return real(*arguments)

    monkeypatch.setattr(owner, name, twice)


def fail_once(monkeypatch, owner, name, call):
    real, calls = getattr(owner, name), []

    def failing(*arguments, **options):
        is_preparing = {"put": r"/part-|/staging.*-of-", "rename": r"/staging\.|/pending\."}.get(name)
        if not (is_preparing and re.search(is_preparing, arguments[1 + (name == "rename")])):
            calls.append(arguments)
            if len(calls) == call:
                raise TimeoutError("no answer")
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize(
    ("name", "manifest", "failure", "lands"),
    [
        ("d", True, None, True),
        ("d", False, None, True),
        ("d", True, (DatasetDestination, "_operation", 1), False),
        ("d", False, (DatasetDestination, "_operation", 1), False),
        ("s@2", True, None, True),
        ("s@2", True, (FileStore, "put", 1), False),
        ("s@2", False, (FileStore, "put", 2), False),
        ("s@2", True, (FileStore, "rename", 2), True),
        ("s@2", True, (FileStore, "rename", 3), True),
        ("s@2", False, (FileStore, "rename", 1), True),
    ],
)
def test_a_commit_run_again_leaves_the_new_data_or_fails_with_the_old(
    store, monkeypatch, name, manifest, failure, lands
):
    url, options = f"{store.url}/{name}", {"manifest": manifest, **store.options}
    numbers(0, 4).to_tfrecord(url, **options)
    run_twice(monkeypatch, WriteJob, "commit")
    if failure:
        fail_once(monkeypatch, *failure)
    write = numbers(10, 14).to_tfrecord(url, mode="overwrite", compute=False, **options)
    with contextlib.nullcontext() if lands else pytest.raises(tfr.TFRecordError, match="Write again"):
        write.compute(scheduler="sync")
    assert tfr.read_table(url, **store.options)["x"].to_pylist() == [10 * lands + x for x in range(4)]
    assert len(store.data_files()) == 2
    assert not [path for path in store.fs.find(store.root) if "staging" in path or "pending" in path]


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_move_that_is_slow_is_not_taken_for_another_writer(monkeypatch, is_answered):
    url, real, moves = f"memory://slow-{is_answered}/s@2", FileStore.rename, []
    numbers(0, 4).to_tfrecord(url)
    both, retried = threading.Barrier(2, timeout=60), threading.Event()

    def rename(store, source, target):
        if "-of-" in source and source.endswith("00002") and "/staging." not in target:
            moves.append((source, target))
            if len(moves) <= 2:
                both.wait()
                if "-00000-of" in source or not is_answered:
                    raise TimeoutError("no answer")
                assert not retried.wait(0.3), "the commit was tried again with a move in flight"
            elif not is_answered and "-00001-of" in source:
                real(store, source, target)  # That of the first attempt lands just before.
            else:
                retried.set()
        real(store, source, target)

    monkeypatch.setattr(FileStore, "rename", rename)
    run_twice(monkeypatch, WriteJob, "commit")
    write = numbers(10, 14).to_tfrecord(url, mode="overwrite", compute=False)
    if is_answered:
        write.compute(scheduler="sync")
        assert (tfr.read_table(url)["x"].to_pylist(), len(moves)) == ([10, 11, 12, 13], 3)
    else:
        with pytest.raises(tfr.TFRecordError, match="outcome is unknown"):
            write.compute(scheduler="sync")
        with pytest.raises(tfr.TFRecordError, match="half replaced"):
            tfr.read_table(url)


class Progress:
    """Not an iterator, and still good for one pass only."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        yield from self.items


def one_dict_refilled(values):
    row = {}
    for row["x"] in values:
        yield row


@pytest.mark.parametrize("wrap", [iter, Progress])
def test_a_bag_of_generators_gives_every_row_to_each_write_and_each_retry(tmp_path, monkeypatch, wrap):
    run_twice(monkeypatch, dask_write, "_write_partition")
    bag = db.from_sequence(range(6), npartitions=2).map_partitions(lambda part: wrap(one_dict_refilled(part)))
    dask.compute([bag.to_tfrecord(tmp_path / name, compute=False) for name in "ab"], scheduler="sync")
    assert [tfr.read_table(tmp_path / name)["x"].to_pylist() for name in "ab"] == [list(range(6))] * 2
