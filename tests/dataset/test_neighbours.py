"""A write never harms what lies beside it, and a read never loses rows to it."""

import datetime
import gzip
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import data_files, example, load, save


def write(destination, mode=None, partition_on=None, **columns):
    return tfr.write_table(pa.table(columns), destination, mode=mode, partition_on=partition_on)


def test_an_overwrite_removes_only_tfrecord_files(tmp_path):
    others = {
        "labels.csv.gz": gzip.compress(b"a,b\n" * 9),
        "DONE": b"",
        "cities": b"HK,Hong Kong\n" * 3,
        "formula": b"x^2 + y^2 = z^2",
    }
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    save(tmp_path / "old", [example(x=1)], "gzip")
    save(tmp_path / "empty.tfrecord", [])
    result = write(tmp_path, "overwrite", x=[2])
    assert {path.name for path in data_files(tmp_path)} == {*others, Path(*result.files).name}


@pytest.mark.parametrize("link", ["_latest", "a", "z"])
def test_a_link_to_a_sibling_folder_neither_hides_nor_doubles_it(tmp_path, link):
    save(tmp_path / "d/v2/a", [example(x=2)])
    save(tmp_path / "outside/a", [example(x=3)])
    (tmp_path / "d" / link).symlink_to("v2")
    (tmp_path / "d/v3").symlink_to("../outside")
    (tmp_path / "outside/loop").symlink_to("../d")
    assert tfr.read_table(tmp_path / "d")["x"].to_pylist() == [2, 3]


def test_an_overwrite_does_not_reach_through_a_link_or_into_other_datasets(tmp_path):
    save(tmp_path / "outside/a", [example(x=1)])
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/day=1").symlink_to("../outside")
    write(f"{tmp_path}/nested/day=1/", x=[1])
    write(tmp_path / "mixed/train@2", x=[1])
    write(tmp_path / "mixed/validation", x=[1])
    write(tmp_path / "parent", partition_on="day", day=[1], x=[1])
    before = data_files(tmp_path)
    for folder in ("linked", "nested", "mixed", "parent/day=1"):
        with pytest.raises(FileExistsError, match="more than one dataset|partition of the dataset"):
            write(tmp_path / folder, "overwrite", x=[2])
    assert data_files(tmp_path) == before
    assert tfr.read_table(tmp_path / "nested").to_pydict() == {"x": [1], "day": [1]}


def test_partitions_are_overwritten_by_value_and_only_where_there_are_some(tmp_path):
    save(tmp_path / "months/month=01/a", [example(x=1, month=1)])
    write(tmp_path / "months", "overwrite_partitions", x=[2], month=[1])
    assert tfr.read_table(tmp_path / "months")["x"].to_pylist() == [2]
    write(f"{tmp_path}/flat/", x=[1])
    with pytest.raises(ValueError, match="no partitions"):
        write(tmp_path / "flat", "overwrite_partitions", x=[2])


def test_an_append_may_state_the_type_of_foreign_folders(tmp_path):
    save(tmp_path / "day=2026-01-01/a", [example(x=1)])
    days = [datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)]
    tfr.write_table(
        pa.table({"x": [2], "day": days[1:]}), tmp_path, mode="append", types={"day": pa.date32()}
    )
    assert tfr.read_table(tmp_path).to_pydict() == {"x": [1, 2], "day": days}


@pytest.mark.parametrize(("name", "manifest"), [("s@2", True), ("d/", False)])
def test_a_delayed_write_does_not_replace_what_came_in_between(tmp_path, name, manifest):
    job = dd.from_pandas(pd.DataFrame({"x": [1, 2]}), 2).to_tfrecord(
        f"{tmp_path}/{name}", compute=False, manifest=manifest
    )
    write(f"{tmp_path}/{name}", x=[9, 9])
    with pytest.raises(FileExistsError):
        job.compute()
    assert tfr.read_table(f"{tmp_path}/{name}")["x"].to_pylist() == [9, 9]


def test_a_dask_frame_notices_files_that_changed_after_it_was_planned(tmp_path):
    write(tmp_path / "t", t=pa.array([1], pa.timestamp("s")))
    (part,) = write(f"{tmp_path}/d/", x=[1, 2]).files
    lone, dataset = (arrow_tfr.dask.read_tfrecord(tmp_path / name) for name in "td")
    write(tmp_path / "t", t=pa.array([1000], pa.timestamp("ms")))
    save(Path(part), load(part)[:1])
    with pytest.raises(tfr.CorruptRecordError, match="changed since"):
        lone.compute()
    with pytest.raises(tfr.CorruptRecordError, match="differs from the manifest"):
        dataset.compute()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:5], lambda data: bytes(len(data)), lambda data: b"\1" + data[1:]]
)
def test_a_part_with_no_intact_frame_is_skipped_like_any_damage(tmp_path, damage):
    first = Path(tfr.write_table(pa.table({"x": [1, 2]}), tmp_path, max_rows_per_file=1).files[0])
    first.write_bytes(damage(first.read_bytes()))
    with pytest.warns(tfr.TFRecordWarning):
        assert tfr.read_table(tmp_path, on_corrupt="skip")["x"].to_pylist() == [2]
