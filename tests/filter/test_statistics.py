"""Statistics let a query skip files and blocks, and never lose a row."""

import shutil

import crc32c
import dask.dataframe as dd
import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import servers
from oracle import data_files

ROWS = 40_000
SPAN = [("ts", ">=", 20_000), ("ts", "<", 20_400)]


def events(rows=ROWS, first=0):
    padding = np.random.default_rng(0).bytes(rows * 400)
    padding = pa.FixedSizeBinaryArray.from_buffers(pa.binary(400), rows, [None, pa.py_buffer(padding)])
    return pa.table({"ts": np.arange(first, first + rows), "padding": padding.cast(pa.binary())})


def times(source, filters=SPAN, **options):
    return tfr.read_table(source, filters=filters, **options)["ts"].to_pylist()


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_query_for_one_percent_fetches_little_on_every_engine(minio, compression):
    pl, _ = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    from arrow_tfr import duckdb as tfr_duckdb
    from arrow_tfr import polars as tfr_polars

    url = f"s3://bucket/statistics-{compression}"
    written = tfr.write_table(
        events(160_000), url, max_rows_per_file=80_000, compression=compression, storage_options=minio
    )
    with servers.proxied(minio) as (proxy, options):
        store = {"storage_options": options}
        frame = dd.read_tfrecord(url, **store)
        queries = {
            "pandas": lambda: pd.read_tfrecord(
                url, filters=[("ts", ">=", 20_000), ("ts", "<", 21_600)], **store
            ),
            "Dask": lambda: frame[(frame.ts >= 20_000) & (frame.ts < 21_600)].compute(),
            "Polars": lambda: (
                tfr_polars.scan_tfrecord(url, **store)
                .filter(pl.col("ts").is_between(20_000, 21_599))
                .collect()
            ),
            "DuckDB": lambda: (
                tfr_duckdb.read_tfrecord(url, **store).filter("ts BETWEEN 20000 AND 21599").df()
            ),
        }
        for engine, query in queries.items():
            proxy.sent = 0
            assert list(query()["ts"]) == list(range(20_000, 21_600))
            assert proxy.sent < 0.05 * written.num_bytes, engine
        proxy.requests.clear()
        assert len(dd.read_tfrecord(url, **store)) == 160_000
        assert not [request for request in proxy.requests if "part-" in request.path]


def test_statistics_stay_small_however_many_columns_there_are(tmp_path):
    table = pa.table({f"column{n}": np.arange(2000) for n in range(500)})
    written = tfr.write_table(table, tmp_path / "d", max_rows_per_file=1000)
    assert 0 < sum(path.stat().st_size for path in tmp_path.rglob("*.statistics")) < written.num_bytes / 100
    (manifest,) = tmp_path.rglob("*.json")
    assert all(
        len(entry["statistics"]) < 700 for entry in msgspec.json.decode(manifest.read_bytes())["files"]
    )


@pytest.mark.parametrize("jitter", [0, 5])
@pytest.mark.parametrize("type_", [pa.int64(), pa.float64(), pa.string()])
def test_a_wide_table_keeps_the_statistics_of_its_ordered_column(tmp_path, type_, jitter):
    random = np.random.default_rng(0)
    columns = {f"noise{n}": random.integers(0, 1000, 4000) for n in range(100)}
    columns |= {f"constant{n}": np.zeros(4000, np.int64) for n in range(100)}
    columns |= {f"flag{n}": (random.random(4000) < 0.003).astype(np.int64) for n in range(100)}
    ts = pa.array(10_000 + np.arange(4000) + random.integers(0, jitter + 1, 4000)).cast(type_)
    table = pa.table(columns | {"ts": ts})
    tfr.write_table(table, path := tmp_path / "d")
    sevens = table.filter(pc.field("noise99") == 7)
    assert times(path, [("noise99", "==", 7)]) == sevens["ts"].to_pylist()

    with open(path, "r+b") as file:  # A read that does not skip the middle now fails.
        file.seek(path.stat().st_size // 2)
        file.write(bytes(100))
    late = ts[3900].as_py()
    assert times(path, [("ts", ">", late)]) == [time for time in ts.to_pylist() if time > late]


@pytest.mark.parametrize("type_", [pa.int64(), pa.float32(), pa.string()])
def test_small_wide_files_keep_the_statistics_of_their_ordered_column(tmp_path, type_):
    random = np.random.default_rng(0)
    noise = {f"noise{n}": random.integers(0, 1000, 300) for n in range(40)}
    ts = pa.array(1000 + np.arange(300)).cast(type_)
    tfr.write_table(pa.table(noise | {"ts": ts}), tmp_path / "d", max_rows_per_file=50)
    for path in data_files(tmp_path / "d")[:-1]:  # A read that opens any of these now fails.
        path.write_bytes(bytes(path.stat().st_size))
    assert times(tmp_path / "d", [("ts", ">", ts[297].as_py())]) == ts[298:].to_pylist()


def test_ordered_text_that_begins_with_nulls_has_statistics(tmp_path):
    ts = pa.array([None] * 5000 + [f"{n:05}" for n in range(5000, ROWS)])
    tfr.write_table(events().set_column(0, "ts", ts), path := tmp_path / "d")
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(100))
    assert times(path, [("ts", ">", "39998")]) == ["39999"]


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize("ordered", ["new", "old"])
def test_a_key_or_its_alias_with_no_statistics_loses_no_row(tmp_path, cli, ordered, is_copied):
    random = np.random.default_rng(0)
    columns = {f"noise{n}": random.integers(0, 1000, 8000) for n in range(40)}
    if ordered == "new":  # One row has only the alias, which is too rare to get statistics.
        columns["new"] = pa.array(np.arange(8000), mask=np.arange(8000) == 7000)
        columns["old"] = pa.array(np.full(8000, -1), mask=np.arange(8000) != 7000)
    else:  # Every row has both, and only the alias gets statistics.
        columns = {f"a{name}": values for name, values in columns.items()}
        columns["new"] = np.where(np.arange(8000) == 7000, -1, random.integers(0, 1000, 8000))
        columns["old"] = np.arange(8000)
    tfr.write_table(pa.table(columns), path := tmp_path / "other", manifest=False, embed_schema=False)
    if is_copied:
        tfr.write_records(tfr.read_records(path), path := tmp_path / "copy")
    cli("index", path)
    schema = tfr.Schema([tfr.Field("new", "int64", aliases=["old"])])
    assert tfr.read_table(path, schema=schema, filters=[("new", "<", 0)])["new"].to_pylist() == [-1]


def test_text_bounds_keep_their_final_zero_bytes(tmp_path):
    tfr.write_table(pa.table({"ts": [b"a", b"b\0\0"]}), tmp_path / "d")
    assert times(tmp_path / "d", [("ts", ">", b"b\0")]) == [b"b\0\0"]


@pytest.mark.parametrize("fault", ["missing", "empty", "flipped", "another file's"])
def test_statistics_that_cannot_be_trusted_are_not_used(tmp_path, fault):
    tfr.write_table(events(), folder := tmp_path / "d", max_rows_per_file=30_000)
    first, second = sorted(folder.rglob("*.statistics"))
    content = bytearray(first.read_bytes())
    content[len(content) // 2] ^= 1
    first.write_bytes({"flipped": content, "another file's": second.read_bytes()}.get(fault, b""))
    if fault == "missing":
        first.unlink()
    assert times(folder) == list(range(20_000, 20_400))


def test_statistics_of_a_file_that_another_tool_replaced_are_not_used(tmp_path, cli):
    options = {"manifest": False, "embed_schema": False}
    tfr.write_table(events(first=100_000), path := tmp_path / "a/data.tfrecord", **options)
    cli("index", path)
    assert times(path) == []
    tfr.write_table(events(first=17_000), other := tmp_path / "b/data.tfrecord", **options)
    shutil.copy(other, path)
    assert times(path) == list(range(20_000, 20_400))


def test_statistics_of_a_newer_format_are_refused(tmp_path):
    tfr.write_table(events(), folder := tmp_path / "d/", max_rows_per_file=ROWS)
    (stored,) = folder.rglob("*.statistics")
    body = msgspec.msgpack.encode([2, "anything"])
    stored.write_bytes(body + crc32c.crc32c(body).to_bytes(4, "little"))
    with pytest.raises(tfr.TFRecordError, match="newer"):
        times(folder)


def test_columns_that_were_renamed_widened_or_given_a_default(tmp_path):
    old = pa.table({"a": pa.array([1, 2, None, None], pa.int8()), "id": range(4)})
    tfr.write_table(old, folder := tmp_path / "d", max_rows_per_file=2)
    schema = tfr.Schema(
        [
            tfr.Field("b", "int64", aliases=["a"], default=500),
            tfr.Field("id", "int64"),
            tfr.Field("c", "int64", default=7),
        ]
    )

    def ids(*test):
        return tfr.read_table(folder, schema=schema, filters=[test])["id"].to_pylist()

    assert (ids("b", "==", 2), ids("b", ">", 300), ids("c", "==", 7), ids("c", "!=", 7)) == (
        [1],
        [2, 3],
        [0, 1, 2, 3],
        [],
    )


def test_a_delete_opens_only_the_files_that_may_match_and_a_vacuum_erases_their_statistics(tmp_path):
    names = pa.array([f"user{n:06d}" for n in range(ROWS)])
    tfr.write_table(events().append_column("name", names), folder := tmp_path / "d", max_rows_per_file=10_000)
    with open(data_files(folder)[2], "r+b") as file:
        file.seek(1_000_000)
        file.write(b"damage that a read would report")
    assert tfr.delete_rows(folder, [("name", "==", "user000000")]).num_rows == 1
    tfr.vacuum(folder, keep="0s")
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"user000001" in stored and b"user000000" not in stored


def test_dask_filters_keep_the_rules_and_the_row_labels_of_pandas(tmp_path):
    df = pd.DataFrame(
        {
            "x": pd.array([1, 5, 5, None, 7, 9], "Int64"),
            "f": [0.1, 0.1, np.nan, 0.1, 0.7, 0.7],
            "s": list("aabbcc"),
        }
    )
    df.to_tfrecord(tmp_path / "d", max_rows_per_file=2)
    frame = dd.read_tfrecord(tmp_path / "d", blocksize=None)
    whole = frame.compute()
    for test in (
        lambda d: d.x != 5,
        lambda d: d.f != 0.1,
        lambda d: d.f == 0.7,
        lambda d: d.s.isin(["a", "c"]) & d.x.between(5, 7),
        lambda d: (d.x > 8) | (d.s == "a"),
        lambda d: d.x > d.x.mean(),
        lambda d: ~(d.s == "b"),
    ):
        pd.testing.assert_frame_equal(frame[test(frame)].compute(), whole[test(whole)])
        assert len(frame[test(frame)]) == len(whole[test(whole)])
    assert (len(frame), len(frame.partitions[1:]), len(frame.head(1))) == (6, 4, 1)


def test_dask_knows_the_divisions_of_sorted_data_only(tmp_path):
    tfr.write_table(events(300), tmp_path / "sorted", max_rows_per_file=100)
    tfr.write_table(events(300).take(np.arange(300)[::-1]), tmp_path / "not", max_rows_per_file=100)
    options = {"index": "ts", "calculate_divisions": True, "blocksize": None}
    frame = dd.read_tfrecord(tmp_path / "sorted", **options)
    assert frame.divisions == (0, 100, 200, 299)
    assert frame.loc[99:100].compute().index.tolist() == [99, 100]
    assert not dd.read_tfrecord(tmp_path / "not", **options).known_divisions


def test_an_argument_of_parquet_names_ours(tmp_path):
    with pytest.raises(TypeError, match="partition_on"):
        pd.DataFrame({"x": [1]}).to_tfrecord(tmp_path / "d", partition_cols=["x"])
