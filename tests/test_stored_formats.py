"""What was stored in each format version opens whole. Folders under stored/ are added, never changed."""

from pathlib import Path

import pandas as pd
import pytest

import arrow_tfr as tfr
from oracle import frame_rows

FORMAT_1 = Path(__file__).parent / "stored" / "format-1"


@pytest.mark.parametrize("name", ["file.tfrecord", "shards@2.gz", "dataset"])
def test_data_and_manifests_of_format_1(name):
    df = pd.read_tfrecord(FORMAT_1 / name)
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
