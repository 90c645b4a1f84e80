"""What was stored in each format version opens whole. Folders under stored/ are added, never changed."""

import decimal
import json
import os
import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest

import arrow_tfr as tfr
from oracle import frame_rows

STORED = Path(__file__).parent / "stored"
FORMAT_1 = STORED / "format-1"


@pytest.mark.parametrize("name", ["file.tfrecord", "shards@2.gz", "dataset"])
@pytest.mark.parametrize("version", [1, 2])
def test_data_and_manifests(version, name):
    df = pd.read_tfrecord(STORED / f"format-{version}" / name)
    assert frame_rows(df.reset_index()) == [
        {"id": 7, "day": "a", "size": "L", "f": 0.1, "n": 1, "steps": [1, 2]},
        {"id": 8, "day": "b", "size": "S", "f": None, "n": 2, "steps": []},
    ]
    assert (df.index.name, str(df["n"].dtype), list(df["size"].cat.categories)) == (
        "id",
        "Int8",
        ["S", "M", "L"],
    )


def test_a_registry_of_format_1():
    registry = tfr.Registry(FORMAT_1 / "registry")
    assert (registry.versions("s"), registry.get_compatibility("s")) == ([1], "FULL")
    assert registry.get("s").schema == tfr.infer_schema(FORMAT_1 / "file.tfrecord")


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_dataset_takes_new_commits_in_place(tmp_path, version):
    folder = shutil.copytree(STORED / f"format-{version}" / "dataset", tmp_path / "d")
    before = pd.read_tfrecord(folder)
    for _ in range(9):
        before.to_tfrecord(folder, mode="append")
    pd.testing.assert_frame_equal(pd.read_tfrecord(folder), pd.concat([before] * 10))
    before[:1].to_tfrecord(folder, mode="overwrite_partitions")
    assert pd.read_tfrecord(folder).index.tolist() == [8] * 10 + [7]


def test_a_registry_of_format_1_takes_a_new_version(tmp_path):
    registry = tfr.Registry(shutil.copytree(FORMAT_1 / "registry", tmp_path / "r"))
    assert (
        registry.register("s", tfr.Schema([*registry.get("s").schema, tfr.Field("new", "bool")])).version == 2
    )


def test_a_shard_set_that_format_1_left_half_replaced_is_refused_and_can_be_written_again(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "d")
    df = pd.read_tfrecord(folder / "shards@2.gz")
    (folder / ".arrow_tfr/pending.shards@2.gz").write_text("... replaced by the write 0123456789ab.")
    with pytest.raises(tfr.CorruptRecordError, match="half replaced"):
        pd.read_tfrecord(folder / "shards@2.gz")
    df.to_tfrecord(folder / "shards@2.gz", mode="overwrite")
    pd.testing.assert_frame_equal(pd.read_tfrecord(folder / "shards@2.gz"), df)


def test_schemas_and_messages_that_the_first_release_pickled():
    class WithoutErrors(pickle.Unpickler):
        """A pickle is not a stored format, and the errors have moved to a package of their own."""

        def find_class(self, module, name):
            return super().find_class(module.replace("arrow_tfr_registry.errors", "arrow_tfr_errors"), name)

    with open(STORED / "pickles-1/objects.pickle", "rb") as file:
        objects = WithoutErrors(file).load()
    assert objects["schema"] == objects["result"].schema == tfr.infer_schema(FORMAT_1 / "file.tfrecord")
    assert objects["field"] == objects["schema"]["size"]
    assert objects["example"].features.feature["x"].int64_list.value == [7]


def test_an_index_of_format_1_is_used(monkeypatch):
    monkeypatch.delattr("arrow_tfr._dataset.indexes._walked")
    assert tfr.open_dataset(STORED / "index-1/data.tfrecord").take([69, 3])["n"].to_pylist() == [69, 3]


def test_an_extension_field_of_version_1():
    df = pd.read_tfrecord(STORED / "extension-1/data.tfrecord")
    assert frame_rows(df.reset_index()) == [
        {
            "id": 2**63 + 5,
            "x": 0.1,
            "l": [5e-324, 0.5],
            "d": decimal.Decimal("1" * 30),
            "s": None,
            "m": {"k": 0.3},
        },
        {"id": 1, "x": 123456789.0, "l": [], "d": decimal.Decimal("1234567"), "s": {"a": None}, "m": None},
    ]
    assert df.index.name == "id"


def test_statistics_of_format_1_are_used():
    """The second file is damaged, and so is the second half of the first. Only statistics avoid them."""
    folder = STORED / "statistics-1"
    assert tfr.read_table(folder, filters=[("n", "<", 2), ("s", "<=", "001")])["f"].to_pylist() == [0, 0.1]
    with pytest.raises(tfr.CorruptRecordError):
        tfr.read_table(folder, filters=[("n", "<", 20)])


def test_an_index_of_format_2_is_used(tmp_path, monkeypatch):
    monkeypatch.delattr("arrow_tfr._dataset.indexes._walked")
    folder = shutil.copytree(STORED / "index-2", tmp_path / "d")
    os.utime(folder / "data.gz", (1e9, 1e9))  # An index that is older than its file is not trusted.
    assert tfr.open_dataset(folder / "data.gz").take([999, 3])["n"].to_pylist() == [999, 3]


def test_a_loader_state_of_format_2():
    stored = json.loads((STORED / "loader-2.json").read_text())
    loader = tfr.Loader(
        STORED / "index-1/data.tfrecord", 8, rank=1, world_size=2, pad_last=True, columns=["n"]
    )
    loader.load_state_dict(stored["state"])
    assert [n for batch in loader for n in batch["n"]] == stored["rest"]


def test_the_schemas_of_ranking_lists_and_messages():
    assert tfr.read_table(STORED / "schema-3/ranking.tfrecord").to_pylist() == [
        {"q": 1, "examples": [{"doc": 2}]}
    ]
    pytest.importorskip("ptars")
    assert tfr.read_table(STORED / "schema-3/message.tfrecord").to_pylist() == [{"seconds": 3, "nanos": 5}]
