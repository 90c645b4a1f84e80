"""Streams, other Arrow libraries, and batches for training."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr

TABLE = pa.table({"id": range(5), "name": ["a", None, "c", "d", "e"], "ids": [[1], [], [2, 3], None, [4]]})


def ids(source, **options):
    return [i for batch in tfr.iter_batches(source, 7, **options) for i in batch["id"].tolist()]


def test_a_reader_gives_batches_of_the_size_asked_across_files(tmp_path):
    tfr.write_table(TABLE, tmp_path / "x@3")
    batches = list(tfr.open_reader(tmp_path / "x@3", batch_size=3))
    assert list(map(len, batches)) == [3, 2]
    assert pa.Table.from_batches(batches).equals(TABLE)


def test_polars_and_duckdb_go_both_ways(path, tmp_path):
    polars, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    frame = polars.from_arrow(TABLE).with_columns(
        kind=polars.lit("k", polars.Categorical), box=polars.struct("id", "name")
    )
    tfr.write_table(frame, path)
    assert polars.DataFrame(tfr.open_reader(path)).to_dicts() == frame.to_dicts()
    relation = duckdb.from_arrow(tfr.open_reader(path)).project("id, name, ids, map {'k': id} AS m")
    tfr.write_table(relation, tmp_path / "again")
    assert tfr.read_table(tmp_path / "again").to_pydict() == TABLE.to_pydict() | {
        "m": [[("k", i)] for i in range(5)]
    }


def test_arrays_and_serialized_bytes_are_a_line_each(path):
    df = pd.DataFrame(
        {
            "id": [1, 2, 3],
            "n": pd.array([1, None, 3]),
            "m": [np.full((2, 2), i) for i in range(3)],
            "r": [[1], [], [2, 3]],
        }
    )
    df.to_tfrecord(path)
    (batch,) = tfr.iter_batches(path, 3)
    assert (type(batch["id"]), batch["id"].flags.writeable) == (np.ndarray, True)
    assert batch["n"].tolist() == [1, None, 3]
    assert batch["m"].tolist() == np.stack(df["m"]).tolist()
    assert (batch["r"].values.tolist(), batch["r"].offsets.tolist()) == ([1, 2, 3], [0, 1, 1, 3])
    assert batch["r"].to_padded(-1).tolist() == [[1, -1], [-1, -1], [2, 3]]
    assert list(tfr.read_records(path)) == tfr.encode(df).to_pylist()
    assert [len(batch["id"]) for batch in tfr.iter_batches(path, 2, drop_last=True)] == [2]


def test_nested_and_shaped_rows_pad(path):
    table = pa.table(
        {
            "ll": [[[1], [2, 3]], []],
            "xy": [[1, 2, 3, 4], [5, 6]],
            "s": [["a"], None],
            "f": pa.array([None, [1, 2]], pa.list_(pa.int8(), 2)),
        }
    )
    tfr.write_table(table, path, record_type="SequenceExample", shapes={"xy": (-1, 2)})
    (batch,) = tfr.iter_batches(path, 2)
    assert batch["ll"].to_padded().tolist() == [[[1, 0], [2, 3]], [[0, 0], [0, 0]]]
    assert batch["ll"][0][1].tolist() == [2, 3]
    assert batch["xy"].to_padded(length=3).tolist() == [[[1, 2], [3, 4], [0, 0]], [[5, 6], [0, 0], [0, 0]]]
    assert (batch["s"].to_padded().tolist(), batch["s"].mask.tolist()) == ([["a"], [""]], [False, True])
    assert batch["f"].tolist() == [[None, None], [1, 2]]
    with pytest.raises(ValueError, match="would cut"):
        batch["xy"].to_padded(length=1)


def test_a_shuffle_is_a_permutation_that_its_seed_fixes(tmp_path):
    tfr.write_table(pa.table({"id": range(400)}), tmp_path / "x@4")
    orders = [
        ids(tmp_path / "x@4", shuffle=30, seed=seed, threads=threads)
        for seed, threads in [(1, 1), (1, 2), (2, 1), (3, 1)]
    ]
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[0]) == list(range(400)) == ids(tmp_path / "x@4")
    assert len({order[0] // 100 for order in orders}) > 1
    assert np.mean(np.diff(orders[0]) == 1) < 0.1


@pytest.mark.parametrize(
    ("rows", "files", "workers"), [(5, 1, 2), (2, 1, 3), (100, 3, 2), (128, 4, 2), (9, 9, 4)]
)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_shards_are_disjoint_and_complete_whatever_their_seeds(tmp_path, rows, files, workers, suffix):
    source = tmp_path / f"x@{files}{suffix}"
    tfr.write_table(pa.table({"id": range(rows)}), source)
    shares = [ids(source, shard=(i, workers), shuffle=4) for i in range(workers)]
    assert sorted(i for share in shares for i in share) == list(range(rows))
    assert max(map(len, shares)) - min(map(len, shares)) <= 2
