"""PyTorch and Grain take our Dataset, and our loader feeds real workers and ranks."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import context_of, with_process

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


@pytest.fixture
def source(path):
    tfr.write_table(pa.table({"id": range(100), "v": [[i, i] for i in range(100)]}), path)
    return path


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def test_columns_become_tensors_and_lists(torch, path):
    table = pa.table(
        {
            "t": pa.array([1, 2], pa.timestamp("s", "UTC")),
            "at": pa.array([1, 2], pa.time32("s")),
            "label": [None, 3],
            "s": ["a", "b"],
            "v": [[1], [2, 3]],
            "w": [["x", "y"], []],
            "o": [{"b": True}, {"b": False}],
        }
    )
    tfr.write_table(table, path)
    (batch,) = tfr.torch.Loader(path, 2, shuffle=False, fill={"label": -1}, num_workers=1)
    assert (batch["t"].dtype, batch["t"].tolist(), batch["label"].tolist()) == (torch.int64, [1, 2], [-1, 3])
    assert (batch["s"], batch["o"]["b"].dtype, batch["w"].to_padded()) == (
        ["a", "b"],
        torch.bool,
        [["x", "y"], ["", ""]],
    )
    assert torch.equal(batch["v"].to("cpu").to_padded(), torch.tensor([[1, 0], [2, 3]]))
    assert torch.equal(batch["at"], torch.tensor([10**6, 2 * 10**6]))
    assert torch.equal(batch["v"].lengths, torch.tensor([1, 2]))


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.parametrize("shuffle", ["rows", "blocks"])
def test_workers_change_neither_the_order_nor_the_state(torch, source, context, shuffle):
    options = {"shuffle": shuffle, "transform": with_process}
    expected = ids(tfr.Loader(source, 8, shuffle=shuffle))
    loader = tfr.torch.Loader(source, 8, num_workers=2, multiprocessing_context=context, **options)
    head = list(itertools.islice(loader, 5))
    assert len({batch["process"] for batch in head} - {os.getpid()}) == 2
    resumed = tfr.torch.Loader(source, 8, **options)
    resumed.load_state_dict(loader.state_dict())
    assert ids(head) + ids(resumed) == expected


def test_errors_reach_the_loop_and_nothing_outlives_it(torch, source):
    before = set(threading.enumerate()), multiprocessing.active_children()
    for _ in tfr.torch.Loader(source, 4, num_workers=2):
        break
    with pytest.raises(ZeroDivisionError) as caught:
        list(tfr.torch.Loader(source, 4, num_workers=2, transform=lambda _: 1 / 0))
    tfr.write_table(pa.table({"id": [1, None]}), source)
    with pytest.raises(tfr.SchemaError, match="fill") as other:
        list(tfr.torch.Loader(source, 1, num_workers=1))
    for thread in set(threading.enumerate()) - before[0]:  # PyTorch does not wait for its queues' own.
        assert thread.name == "QueueFeederThread"
        thread.join(10)
    assert (set(threading.enumerate()), multiprocessing.active_children()) == before, (caught, other)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_dataloader_takes_a_dataset(torch, source, context):
    ds = tfr.open_dataset(source)
    batches = list(
        torch.utils.data.DataLoader(ds, 8, shuffle=True, num_workers=1, multiprocessing_context=context)
    )
    assert sorted(torch.cat([batch["v"] for batch in batches]).tolist()) == [[i, i] for i in range(100)]


def test_grain_takes_a_dataset_and_resumes_on_one_opened_anew(framework, source):
    grain = framework("grain")

    def iterator():
        sampler = grain.samplers.IndexSampler(100, grain.sharding.NoSharding(), True, num_epochs=1, seed=0)
        return iter(grain.DataLoader(data_source=tfr.open_dataset(source), sampler=sampler))

    first, second = iterator(), iterator()
    head = [next(first)["id"] for _ in range(30)]
    second.set_state(first.get_state())
    assert sorted(head + [row["id"] for row in second]) == list(range(100))
    assert grain.MapDataset.source(tfr.open_dataset(source)).batch(4)[1]["v"].shape == (4, 2)


def test_tensors_are_written_as_arrays_are(torch, tmp_path):
    def rows(make):
        return [
            {"n": make(i), "m": make([[i, 2], [3, 4]]), "f": make([0.5] * i), "o": {"l": [make([1])[0]]}}
            for i in (1, 2)
        ]

    def tensor(value):
        made = torch.tensor(value)
        return made.requires_grad_() if made.is_floating_point() else made

    def array(value):
        return torch.tensor(value).numpy()

    for write in (
        lambda r, path: tfr.write_records(iter(r), path),
        lambda r, path: pd.DataFrame(r).to_tfrecord(path),
    ):
        results = [write(rows(make), tmp_path / make.__name__) for make in (tensor, array)]
        assert results[0].schema == results[1].schema
        assert context_of(tmp_path / "tensor") == context_of(tmp_path / "array")
    tfr.write_records([{"h": torch.ones(2, dtype=torch.bfloat16)}], tmp_path / "half")
    assert np.array_equal(tfr.open_dataset(tmp_path / "half")[0]["h"], [1, 1])


def test_two_ranks_that_are_killed_in_mid_epoch_end_with_the_same_weights(torch, tmp_path):
    def run(folder, steps=None):
        command = [sys.executable, EXAMPLE, tmp_path / folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
            try:
                lines = list(itertools.islice(process.stdout, steps))
                assert steps or process.wait() == 0
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return lines, torch.load(tmp_path / folder / "checkpoint.pt")

    lines, whole = run("whole")
    _, stopped = run("stopped", 20)
    assert (len(lines), stopped["loader"]["epoch"], stopped["loader"]["legs"][0][:3]) == (
        48,
        1,
        [2, 32, False],
    )
    rest, resumed = run("stopped")
    assert rest == lines[16 + stopped["loader"]["legs"][0][3] :]
    assert all(torch.equal(whole["model"][name], weights) for name, weights in resumed["model"].items())
    assert float(lines[-1].split()[-1]) < 0.7 * float(lines[0].split()[-1])
