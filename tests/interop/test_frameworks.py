"""The loader under Lightning, Accelerate, Keras and JAX."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from servers import free_port


@pytest.fixture
def data(tmp_path):
    table = pa.table(
        {"id": range(30), "v": pa.array([[0.5] * (n % 4) for n in range(30)], pa.list_(pa.float32()))}
    )
    tfr.write_table(table, tmp_path / "data")
    return tmp_path / "data"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", ["lightning", "accelerate"])
def test_ranks_get_disjoint_rows_in_new_orders_and_resume_exactly(framework, data, name):
    framework(name)

    def run(label):
        command = [sys.executable, Path(__file__).with_name("framework_runs.py"), name, data.parent, label]
        settings = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
        places = (
            [{}] if name == "lightning" else [{"RANK": n, "LOCAL_RANK": n, "WORLD_SIZE": "2"} for n in "01"]
        )
        processes = [
            subprocess.Popen(command, env=os.environ | settings | place, cwd=data.parent) for place in places
        ]
        assert not any([process.wait() for process in processes])  # noqa: C419 - All must be waited for.
        return [
            list(map(json.loads, (data.parent / f"{label}-{n}.jsonl").read_text().splitlines())) for n in "01"
        ]

    whole = run("whole")
    epochs = [
        [row for rank in whole for number, rows in rank if number == epoch for row in rows]
        for epoch in range(3)
    ]
    assert all(sorted(epoch) == list(range(30)) for epoch in epochs) and len(set(map(tuple, epochs))) == 3
    for step in (6, 8):  # in the middle of an epoch, and at its end
        assert run(str(step)) == [rank[step:] for rank in whole]


def test_keras_trains_on_a_new_order_in_each_epoch(tf, framework, data):
    keras, seen = framework("keras"), []

    def pair(batch):
        seen.append(batch["id"].tolist())
        return batch["v"].to_padded(length=3), batch["v"].lengths.astype(np.float32)

    dataset = tfr.Loader(data, 8, transform=pair).to_tf_dataset()
    assert (len(dataset), dataset.element_spec[0].shape.as_list()) == (4, [None, 3])
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = model.fit(dataset, epochs=3, verbose=0).history["loss"]
    epochs = [sum(seen[start:][:4], []) for start in (-12, -8, -4)]  # noqa: RUF017
    assert losses[-1] < losses[0] and len(set(map(tuple, epochs))) == 3
    assert all(sorted(epoch) == list(range(30)) for epoch in epochs)
    (batch,) = tfr.Loader(data, 30, False).to_tf_dataset()
    assert batch["v"].to_list() == tfr.read_table(data)["v"].to_pylist()


def test_a_jitted_step_compiles_once_for_a_padded_epoch(framework, data):
    jax, traces = framework("jax"), []

    @jax.jit
    def step(batch):
        traces.append(1)
        return (batch["id"] * ~batch["is_padding"]).sum()

    assert (
        sum(step(jax.device_put(batch)) for batch in tfr.Loader(data, 8, pad_last=True, columns=["id"]))
        == 435
    )
    assert len(traces) == 1
    assert isinstance(jax.device_put(next(iter(tfr.Loader(data, 8))))["v"].values, jax.Array)


def test_a_torch_transform_resumes_with_the_same_numbers_on_any_workers(torch, data):
    def loader(workers):
        return tfr.torch.Loader(data, 8, transform=lambda _: torch.rand(1), num_workers=workers)

    first, second = loader(0), loader(0)
    head = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert head + list(second) == list(loader(1))


def test_windows_over_an_rlds_folder_equal_those_of_tfds(tfds):
    info = next((Path(__file__).parents[3] / "shared/corpus/tfds-bridge").rglob("dataset_info.json"), None)
    if info is None:
        pytest.skip("no corpus")
    files = sorted(map(str, info.parent.glob("*-train.tfrecord*")))
    features, expected = tfds.builder_from_directory(info.parent).info.features, []
    for record in tfr.read_records(files):
        actions = [step["action"].numpy().tolist() for step in features.deserialize_example(record)["steps"]]
        expected += [actions[start : start + 4] for start in range(0, len(actions) - 3, 2)]
    windows = tfr.open_dataset(files, schema=tfr.Schema.from_tfds(info.parent)).windows("steps", 4, 2)
    assert [
        [step["action"] for step in row] for row in tfr.read_table(windows)["steps"].to_pylist()
    ] == expected
    assert next(iter(tfr.Loader(windows, 2, columns=["steps"])))["steps"]["action"].shape[:2] == (2, 4)


def test_the_language_model_example_resumes_exactly(torch, tmp_path):
    def run(folder, *stop):
        command = [
            sys.executable,
            Path(__file__).parents[2] / "examples/language_model.py",
            tmp_path / folder,
            *stop,
        ]
        return subprocess.check_output(command, text=True).splitlines()

    whole = run("whole")
    assert run("stopped", "--steps", "25") + run("stopped") == whole
    assert float(whole[-1].split()[-1]) < 0.7 * float(whole[0].split()[-1])
