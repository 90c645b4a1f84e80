"""Where indexes come from, and that a wrong one is found out."""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._dataset import indexes
from oracle import example, frames, load, save

RECORDS = [example(id=i, pad=b"p" * (i % 90)) for i in range(3000)]


@pytest.fixture
def walks(monkeypatch):
    seen, real = [], indexes._walked
    monkeypatch.setattr(indexes, "_walked", lambda file, rules: seen.append(file.path) or real(file, rules))
    return seen


def some_ids(source):
    return tfr.open_dataset(source).take([2999, 0, 1500])["id"].to_pylist()


def index_files(folder):
    return list(folder.glob(".arrow_tfr/index/*"))


@pytest.mark.parametrize("size", [0, 100, 1000, 5000])
@pytest.mark.parametrize("name", ["f", "f.gz", "s@2", "d/"])
def test_our_writes_store_indexes_of_under_two_percent_and_replace_them(tmp_path, walks, name, size):
    rows = 600_000 // (size + 10)
    table = pa.table({"id": range(rows), "b": [os.urandom(size) for _ in range(rows)]})
    folder = tmp_path / name if name == "d/" else tmp_path
    for mode in ("error", "overwrite"):
        result = tfr.write_table(table, f"{tmp_path}/{name}", mode=mode, keep_history=False)
        assert len(index_files(folder)) == len(result.files)
    assert sum(path.stat().st_size for path in index_files(folder)) <= 0.02 * result.num_bytes
    assert (tfr.open_dataset(tmp_path / name)[rows - 1]["id"], walks) == (rows - 1, [])
    tfr.write_table(table[:2], f"{tmp_path}/{name}", mode="overwrite", keep_history=False)
    assert index_files(folder) == []


def test_another_tools_file_is_walked_once_and_nothing_is_written_beside_it(path, walks):
    save(path, RECORDS)
    assert some_ids(path) == some_ids(path) == [2999, 0, 1500]
    assert (len(walks), os.listdir(path.parent)) == (1, [path.name])
    save(path, RECORDS[::-1])
    assert some_ids(path) == [0, 2999, 1499]


def test_a_cache_that_is_damaged_or_cannot_be_written_only_costs_a_walk(path, monkeypatch):
    some_ids(save(path, RECORDS))
    (cached,) = Path(os.environ["XDG_CACHE_HOME"]).glob("arrow-tfr/index/*")
    cached.write_bytes(cached.read_bytes()[:-9])
    assert some_ids(path) == [2999, 0, 1500]
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    assert some_ids(path) == [2999, 0, 1500]


@pytest.mark.parametrize("flags", [[], ["--dali"]])
def test_the_command_stores_indexes_that_readers_use_until_they_are_stale(cli, path, walks, flags):
    save(path, RECORDS)
    assert "3,000 records in 1 file: 1 index" in cli("index", path, *flags).out
    walks.clear()
    assert (some_ids(path), walks) == ([2999, 0, 1500], [])
    if flags:
        lines = [tuple(map(int, line.split(" "))) for line in Path(f"{path}.idx").read_text().splitlines()]
        assert [path.read_bytes()[start:][:size] for start, size in lines] == [
            frames([r]) for r in load(path)
        ]
    for records, expected in [
        (RECORDS[::-1], [0, 2999, 1499]),
        ([*RECORDS[1:], example(id=7)], [7, 1, 1501]),
    ]:
        os.utime(save(path, records), (2**32, 2**32))
        with pytest.warns(tfr.TFRecordWarning, match="stale"):
            assert some_ids(path) == expected


def test_a_stale_idx_that_looks_new_gives_an_error_and_no_row(cli, path):
    cli("index", save(path, RECORDS), "--dali")
    os.utime(save(path, RECORDS[::-1]), (1, 1))
    with pytest.raises(tfr.CorruptRecordError, match="idx is stale"):
        some_ids(path)


def test_a_damaged_index_warns_and_a_newer_one_is_refused(path, monkeypatch):
    tfr.write_records(RECORDS, path)
    (index,) = index_files(path.parent)
    content = bytearray(index.read_bytes())
    content[200] ^= 1
    index.write_bytes(content)
    with pytest.warns(tfr.TFRecordWarning, match="does not match its checksum"):
        assert some_ids(path) == [2999, 0, 1500]
    index.write_bytes(content[:8] + b"\3" + content[9:])
    with pytest.raises(tfr.SchemaError, match="format version 3"):
        some_ids(path)


def test_indexes_serve_a_copy_and_are_thinned_to_a_budget(tmp_path, walks, monkeypatch):
    tfr.write_records(RECORDS, f"{tmp_path}/a/")
    monkeypatch.setattr("arrow_tfr._scan.options._MOST_MARKS", 5)
    ds = tfr.open_dataset(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    assert (ds.take(range(3000))["id"].to_pylist(), walks) == (list(range(3000)), [])
    assert len(ds._rows.index(0).marks) <= 7
