"""Each engine answers on our source as on its own table, and reads no more than it must."""

import datetime
import decimal
import random
import uuid
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrow_tfr as tfr
import arrow_tfr.duckdb
import arrow_tfr.polars
import queries
from oracle import example, save


@pytest.fixture(scope="module", params=[True, False], ids=["ours", "no manifest"])
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    result = tfr.write_table(queries.table(), folder, partition_on=["day", "kind"], manifest=request.param)
    return folder, {} if request.param else {"schema": result.schema}


def test_polars_on_random_queries(source):
    folder, options = source
    ours, own = pl.scan_tfrecord(folder, **options), pl.DataFrame(tfr.read_table(folder, **options)).lazy()
    assert repr(pl.read_tfrecord(folder, **options).rows()) == repr(own.collect().rows())
    for seed in range(150):
        chance = random.Random(seed)
        test = queries.as_expression(queries.predicate(chance), pl.col, pl.Expr.is_in)
        columns, rows = queries.projection(chance), chance.choice([0, 5, 100])
        query = chance.choice(
            [
                lambda f: f.filter(test).select(columns),  # noqa: B023
                lambda f: f.head(rows).filter(test).select(columns),  # noqa: B023
                lambda f: f.filter(test).head(rows).select(columns),  # noqa: B023
                lambda f: f.filter(test).select(pl.len()),  # noqa: B023
            ]
        )
        assert repr(query(ours).collect().rows()) == repr(query(own).collect().rows()), seed


def test_duckdb_on_random_queries(source):
    folder, options = source
    connection = duckdb.connect()
    tfr.duckdb.read_tfrecord(folder, connection, **options).create_view("ours")
    connection.from_arrow(tfr.read_table(folder, **options)).create("own")
    for seed in range(150):
        chance = random.Random(seed)
        test, columns = queries.as_sql(queries.predicate(chance)), ", ".join(queries.projection(chance))
        query = chance.choice(
            [
                f"SELECT {columns} FROM {{0}} WHERE {test} ORDER BY id LIMIT {chance.choice([5, 1000])}",
                f"SELECT count(*) FROM {{0}} WHERE {test}",
                f"SELECT count(*), sum(b.id) FROM (FROM {{0}} WHERE {test}) a JOIN {{0}} b ON "
                f"a.{chance.choice(['n', 'f', 'day'])} IS NOT NULL AND a.id = b.id + 1",
            ]
        )
        assert repr(connection.sql(query.format("ours")).fetchall()) == repr(
            connection.sql(query.format("own")).fetchall()
        ), query


def test_an_expression_filters_as_arrow_does_on_every_reader(source):
    folder, options = source
    whole = tfr.read_table(folder, **options)
    for seed in range(60):
        chance = random.Random(seed)
        test = queries.as_expression(queries.predicate(chance), pc.field, pc.Expression.isin)
        expected = whole.filter(test).select(["id"]).to_pylist()
        assert tfr.read_table(folder, filters=test, columns=["id"], **options).to_pylist() == expected, test
        assert len(tfr.open_dataset(folder, filters=test, **options)) == len(expected)
    assert tfr.decode(
        list(tfr.read_records(folder)), filters=pc.field("id") == 3, columns=["v"]
    ).to_pylist() == [{"v": []}]
    assert len(tfr.list_files(folder, filters=pc.field("kind") == "a")) == 4
    for wrong in (pc.field("nope") == 1, pc.field("s") > 1, pc.field("n") + 1):
        with pytest.raises(tfr.SchemaError, match="no column 'nope'|compares 's'|does not fit"):
            tfr.read_table(folder, filters=wrong, **options)


def test_an_expression_deletes_rows_and_whole_partitions(tmp_path):
    tfr.write_table(table := queries.table(), tmp_path, partition_on="kind")
    test = (pc.field("kind") == "a") | (pc.field("n") > 0)
    assert (
        tfr.delete_rows(tmp_path, test).num_rows
        == len(table.filter(test))
        == len(table) - tfr.count_records(tmp_path)
    )


def test_an_excluded_partition_is_never_opened_and_an_unselected_column_never_decoded(tmp_path):
    schema = tfr.Schema(pa.schema({"day": pa.string(), "x": pa.int64(), "trap": pa.int64()}))
    for day in "ab":
        save(tmp_path / f"day={day}/f", [example(x=i, trap=b"no number") for i in range(3)])
    frame, logs = pl.scan_tfrecord(tmp_path, schema=schema), tfr.duckdb.read_tfrecord(tmp_path, schema=schema)
    Path(tmp_path / "day=b/f").unlink()
    assert frame.filter((pl.col("x") > 0) & (pl.col("day") == "a")).select("x").collect()["x"].to_list() == [
        1,
        2,
    ]
    assert frame.head(2).select("x").collect().height == 2
    assert duckdb.sql("SELECT x FROM logs WHERE day = 'a' AND x > 0").fetchall() == [(1,), (2,)]
    assert (
        tfr.read_table(
            tmp_path, schema=schema, columns=["x"], filters=(pc.field("day") == "a") & (pc.field("x") > 1)
        ).num_rows
        == 1
    )
    for action, message in [
        (lambda: frame.select("x").collect(), "has gone"),
        (lambda: frame.filter(pl.col("day") == "a").collect(), "'trap' is a BytesList"),
        (lambda: logs.select("x").fetchall(), "has gone"),
        (lambda: logs.filter("day = 'a'").fetchall(), "'trap' is a BytesList"),
    ]:
        with pytest.raises(Exception, match=message):
            action()


def test_our_own_filter_and_limit_come_before_the_engines(tmp_path):
    tfr.write_table(pa.table({"p": [0, 0, 1, 1], "x": range(4)}), tmp_path, partition_on="p")
    options = {"filters": [("x", ">", 0)], "limit": 2}
    assert pl.scan_tfrecord(tmp_path, **options).filter(pl.col("p") == 1).collect().rows() == [(1, 2)]
    assert tfr.duckdb.read_tfrecord(tmp_path, **options).filter("p = 1").fetchall() == [(1, 2)]


def test_types_that_an_engine_lacks_keep_their_values(path):
    table = pa.table(
        {
            "h": pa.array(np.float16([0.5])),
            "m": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4, dtype=np.uint8).reshape(1, 2, 2)),
            "c": pa.array(["x"]).dictionary_encode(),
            "u": pa.array([2**64 - 1], pa.uint64()),
            "d": [decimal.Decimal("1.50")],
            "t": pa.array([1], pa.timestamp("s")),
            "i": pa.array([uuid.UUID(int=1).bytes], pa.binary(16)).cast(pa.uuid()),
            "o": [{"l": [1]}],
        }
    )
    tfr.write_table(table, path, encodings={"h": "raw"})
    expected = [
        0.5,
        [[0, 1], [2, 3]],
        "x",
        2**64 - 1,
        decimal.Decimal("1.5"),
        datetime.datetime(1970, 1, 1, 0, 0, 1),
    ]
    assert list(pl.scan_tfrecord(path).collect().row(0)) == [*expected, uuid.UUID(int=1).bytes, {"l": [1]}]
    assert list(tfr.duckdb.read_tfrecord(path).fetchall()[0]) == [
        0.5,
        ((0, 1), (2, 3)),
        *expected[2:],
        uuid.UUID(int=1),
        {"l": [1]},
    ]


def test_a_lazy_frame_is_written_as_a_stream_and_its_failure_commits_nothing(tmp_path):
    frame = pl.LazyFrame(
        {"x": range(300_000), "c": pl.Series(["a", "b", "c"] * 100_000, dtype=pl.Categorical)}
    )
    tfr.write_table(frame.filter(pl.col("x") % 2 == 0), tmp_path)
    tfr.write_table(pl.scan_tfrecord(tmp_path).with_columns(pl.col("x") + 1), tmp_path, mode="overwrite")
    with pytest.raises(pl.exceptions.InvalidOperationError):
        tfr.write_table(frame.with_columns(pl.col("x").cast(pl.Int8)), tmp_path, mode="overwrite")
    assert (
        pl.read_tfrecord(tmp_path).rows()
        == frame.filter(pl.col("x") % 2 == 0).with_columns(pl.col("x") + 1).collect().rows()
    )


@pytest.mark.parametrize(
    "column", [pl.Series([{"a": 1}], dtype=pl.Object), pl.Series([[1]], dtype=pl.List(pl.Int128))]
)
def test_polars_types_that_arrow_lacks_are_refused(path, column):
    frame = pl.DataFrame({"o": [{"Object": 1}], "x": column})
    for data in (frame, frame.lazy()):
        with pytest.raises(tfr.SchemaError, match="'x' is Polars'"):
            tfr.write_table(data, path)


def test_relations_of_one_connection_are_written_as_splits(tmp_path):
    splits = {"train": duckdb.sql("SELECT 1 a FROM range(3)"), "test": duckdb.sql("SELECT 2 a")}
    tfr.write_tfds(splits, tmp_path / "t")
    assert tfr.read_table(tmp_path / "t", split="train+test")["a"].to_pylist() == [1, 1, 1, 2]


def test_a_decimal_past_its_own_precision_is_refused(path):
    with pytest.raises(tfr.SchemaError, match="row 1: 'h' has too many digits"):
        tfr.write_table(duckdb.sql(f"SELECT unnest([1, {2**127 - 1}]::HUGEINT[]) h"), path, float64="exact")


@pytest.mark.parametrize("zone", ["+05:30", "-03:00", "+00:45", "Asia/Kolkata"])
def test_time_zones_and_wide_decimals_reach_both_engines(path, zone):
    columns = {"t": pa.array([86_400], pa.timestamp("s", zone))}
    for number, type_ in enumerate([pa.decimal256(20, 2), pa.decimal64(10, 2), pa.decimal256(50, 2)]):
        columns[f"d{number}"] = pa.array([decimal.Decimal("12345678.25")], type_)
    tfr.write_table(pa.table(columns), path, float64="exact")
    expected = (
        datetime.datetime(1970, 1, 2, tzinfo=datetime.UTC),
        *[decimal.Decimal("12345678.25")] * 2,
        "12345678.25",
    )
    assert pl.read_tfrecord(path).rows() == pl.scan_tfrecord(path).collect().rows() == [expected]
    assert tuple(pa.table(tfr.duckdb.read_tfrecord(path)).to_pylist()[0].values()) == expected


def test_duckdb_takes_the_column_names_that_arrow_datasets_reserve(path):
    tfr.write_table(pa.table({"__filename": ["a", "b"], "__batch_index": [1, 2]}), path)
    assert tfr.duckdb.read_tfrecord(path).filter("__filename = 'b'").fetchall() == [("b", 2)]
