"""PySpark, on loopback."""

import datetime
import decimal
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import queries
from arrow_tfr._spark.options import parsed
from oracle import context_of, data_files, example, load, save
from servers import spark_session

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module")
def spark(framework):
    framework("pyspark")
    with spark_session("local[2, 2]") as session:
        yield session


def write(frame, path, mode="append", **options):
    frame.write.format("tfrecord").options(**options).mode(mode).save(str(path))


def read(spark, path, **options):
    return spark.read.format("tfrecord").options(**options).load(str(path))


def test_bad_options_and_types_fail_before_any_task(spark, tmp_path):
    frame = spark.range(1).selectExpr("id", "raise_error('a task ran') IS NULL AS x")
    for data, options, message in [
        (frame, {"recordType": "Exampel"}, "'Example', 'SequenceExample', 'ByteArray'"),
        (frame, {"partitionOnn": "id"}, "no option 'partitiononn'.*partition_on"),
        (frame, {"codec": "org.apache.hadoop.io.compress.BZip2Codec"}, "'gzip', 'zlib'"),
        (frame.selectExpr("array(map('a', x)) AS m"), {}, "a map in a list"),
        (frame.selectExpr("x", "parse_json('1') AS v"), {}, "'v' is variant"),
        (frame.selectExpr("array(array(x)) AS r"), {}, "SequenceExample.*ragged"),
    ]:
        with pytest.raises(Exception, match=message):
            write(data, tmp_path / "d", **options)
    with pytest.raises(Exception, match="needs .mode"):
        frame.write.format("tfrecord").option("mode", "overwrite").mode("append").save(str(tmp_path / "d"))
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(Exception, match="no option 'colums'.*columns"):
        read(spark, save(tmp_path / "f", [example(x=1)]), colums="x")


def test_nested_arrays_maps_and_sequences(spark, tmp_path):
    rows = [(1, [[1, 2], [3]], {"cat": 0.5}, [4, 5]), (2, [], {"dog": 1.5, "ant": 2.0}, [6])]
    frame = spark.createDataFrame(
        rows, "id long, r array<array<long>>, m map<string, float>, flat array<long>"
    )
    write(
        frame,
        tmp_path / "steps",
        recordType="SequenceExample",
        sequence="flat",
        dynamic="m",
        codec="org.apache.hadoop.io.compress.GzipCodec",
    )
    write(frame, tmp_path / "ragged", encodings="r=ragged", partition_on="id")
    for name in ("steps", "ragged"):
        assert sorted(map(tuple, read(spark, tmp_path / name).collect()), key=lambda row: row[0]) == rows
    assert context_of(tfr.list_files(tmp_path / "ragged")[0])[0]["r/ragged_row_lengths_0"] == [2, 1]
    first = next(tfr.read_examples(tmp_path / "steps"))
    steps = [list(step.int64_list.value) for step in first.feature_lists.feature_list["flat"].feature]
    assert (list(first.context.feature["cat"].float_list.value), steps) == ([0.5], [[4], [5]])


def test_options_as_text_schemas_and_bytes(spark, tmp_path):
    tfr.Registry(tmp_path / "r").register("s", pa.schema({"id": pa.int32(), "day": pa.string()}))
    frame = spark.range(0, 6, numPartitions=8).selectExpr("id", "concat('d', id % 2) AS day")
    write(frame, url := tmp_path / "d", schema="s", registry=str(tmp_path / "r"), partitionOn="day")
    write(frame.filter("id = 1"), url, "overwrite", partitionOverwriteMode="dynamic", keepHistory=True)
    assert tfr.history(url)[["rows", "schema"]].values.tolist() == [[6, "s:1"], [4, "s:1"]]
    chosen = read(spark, url, columns=["id"], filters="day==d1 and id>1", version=1)
    assert (chosen.dtypes, sorted(row.id for row in chosen.collect())) == ([("id", "int")], [3, 5])
    asked = spark.read.format("tfrecord").schema("id double, absent string").load(str(url))
    assert sorted(map(tuple, asked.collect())) == [(float(i), None) for i in (0, 1, 2, 4)]
    write(
        read(spark, url, recordType="ByteArray").select("byteArray"), tmp_path / "s@2", recordType="ByteArray"
    )
    assert load(*tfr.list_files(tmp_path / "s@2")) == list(tfr.read_records(url))
    write(spark.range(0).filter("false"), tmp_path / "none")
    assert read(spark, tmp_path / "none").dtypes == [("id", "bigint")]


def test_types_that_spark_lacks_lose_nothing_or_are_refused(spark, tmp_path):
    table = pa.table(
        {
            "u8": pa.array([255], pa.uint8()),
            "u64": pa.array([2**64 - 1], pa.uint64()),
            "h": pa.array(np.float16([0.5])),
            "m": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4, dtype=np.uint16).reshape(1, 2, 2)),
            "c": pa.array(["x"]).dictionary_encode(),
            "t": pa.array([1000], pa.timestamp("ns")),
            "z": pa.array([1], pa.timestamp("s", "Asia/Tokyo")),
        }
    )
    tfr.write_table(table, f"{tmp_path}/d/")
    frame = read(spark, tmp_path / "d")
    assert tuple(frame.first())[:6] == (
        255,
        decimal.Decimal(2**64 - 1),
        0.5,
        [[0, 1], [2, 3]],
        "x",
        datetime.datetime(1970, 1, 1, 0, 0, 0, 1),
    )
    write(frame, tmp_path / "d")
    assert tfr.read_table(tmp_path / "d").to_pylist() == table.to_pylist() * 2
    tfr.write_table(pa.table({"t": pa.array([1001], pa.timestamp("ns"))}), tmp_path / "fine")
    with pytest.raises(Exception, match="'t' is timestamp.*would change"):
        read(spark, tmp_path / "fine").collect()


def test_a_broken_rule_commits_nothing(spark, tmp_path):
    schema = tfr.Schema([tfr.Field("id", "int64", range=(0, 8))]).to_json()
    write(spark.range(9), tmp_path, schema=schema)
    with pytest.raises(Exception, match=r"'id' holds 9, against the rule range=\(0, 8\)"):
        write(spark.range(10), tmp_path)
    assert tfr.count_records(tmp_path) == 9


def test_lost_values_do_not_pass_unseen(spark, tmp_path):
    frame = spark.createDataFrame([(0.1,)], "x double")
    write(frame, tmp_path / "d")
    files = tfr.write_table(pa.table({"x": pa.array([1], pa.float32())}), f"{tmp_path}/e/").files
    with pytest.raises(Exception, match="float32.*onLoss"):
        write(frame, tmp_path / "e")
    assert len(data_files(tmp_path / "e")) == len(files)
    write(frame, tmp_path / "e", onLoss="warn")
    assert [tfr.read_table(tmp_path / name)["x"][-1].as_py() for name in "de"] == [
        0.1,
        float(np.float32(0.1)),
    ]
    save(tmp_path / "part/s-00000-of-00002", [example(x=1)])
    with pytest.raises(Exception, match="shards are missing"):
        read(spark, tmp_path / "part")


def test_a_retried_task_and_one_that_outlives_an_abort_neither_lose_nor_double_a_row(spark, tmp_path):
    def fails_once(batches):
        from pyspark import TaskContext

        yield from batches
        assert TaskContext.get().attemptNumber()

    write(
        spark.range(0, 50_000, numPartitions=2).mapInArrow(fails_once, "id long"),
        url := tmp_path / "d",
        maxRowsPerFile=3000,
    )
    assert tfr.read_table(url)["id"].to_pylist() == list(range(50_000))
    before = data_files(url)
    assert sorted(map(str, before)) == sorted(tfr.list_files(url))

    # Spark cannot be made to leave a task running, so this one is run here, as its executor would.
    source = type("Source", (tfr.spark._Source,), {"folder": "", "registry": ""})({"path": str(url)})
    writer = source.writer(spark.range(1).schema, True)

    def outlives():
        yield pa.record_batch({"id": [-1]})
        writer.abort([None])
        yield pa.record_batch({"id": [-2]})

    writer._job.write(writer._payload(outlives()))
    with pytest.raises(Exception, match="always"):
        write(
            spark.range(0, 9, numPartitions=2).selectExpr("if(id = 8, raise_error('always'), id) AS id"),
            url,
            "overwrite",
        )
    assert (tfr.count_records(url), data_files(url)) == (50_000, before)


def test_random_queries_answer_as_on_its_own_table(spark, tmp_path):
    tfr.write_table(queries.table(), tmp_path, partition_on=["day", "kind"])
    read(spark, tmp_path).createOrReplaceTempView("ours")
    spark.createDataFrame(queries.table()).createOrReplaceTempView("own")
    for seed in range(25):
        chance = random.Random(seed)
        test, columns = queries.as_sql(queries.predicate(chance)), ", ".join(queries.projection(chance))
        query = f"SELECT {columns} FROM {{}} WHERE {test} ORDER BY id LIMIT {chance.choice([5, 1000])}"
        assert repr(spark.sql(query.format("ours")).collect()) == repr(
            spark.sql(query.format("own")).collect()
        )
    assert spark.table("ours").count() == 300


CLUSTER = """
import sys
from servers import spark_session
with spark_session("local-cluster[2, 1, 1024]", "records") as spark:
    spark.range(0, 400_000, numPartitions=3).write.format("records").mode("append").save(sys.argv[1])
    frame = spark.read.format("records").option("blocksize", "1MB").load(sys.argv[1])
    print(frame.rdd.getNumPartitions() > 3, frame.selectExpr("sum(id)", "count(*)").first()[:])
"""


@pytest.mark.timeout(400)
def test_on_executors_of_their_own(framework, tmp_path):
    framework("pyspark")
    paths = os.pathsep.join(filter(None, [str(Path(queries.__file__).parent), os.environ.get("PYTHONPATH")]))
    settings = os.environ | {"PYTHONPATH": paths, "SPARK_WORKER_DIR": str(tmp_path / "work")}
    result = subprocess.run(
        [sys.executable, "-c", CLUSTER, "d"], env=settings, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == f"True ({sum(range(400_000))}, 400000)\n", result.stderr[-3000:]


def test_a_schema_declares_only_the_types_that_differ(spark, path):
    columns = {"t": pa.array([1], pa.timestamp("ms")), "u": pa.array([2**63], pa.uint64()), "x": [3]}
    tfr.write_table(pa.table(columns), path)
    reader = spark.read.format("tfrecord")
    (row,) = (
        reader.schema("t timestamp_ntz, u decimal(20, 0), x int, absent string").load(str(path)).collect()
    )
    assert tuple(row) == (datetime.datetime(1970, 1, 1, 0, 0, 0, 1000), 2**63, 3, None)
    with pytest.raises(Exception, match="the data has 'x'"):
        reader.schema("X long").load(str(path)).collect()


def test_the_session_may_ask_for_dynamic_overwrites(spark, tmp_path):
    from arrow_tfr.spark import register

    spark.conf.set(setting := "spark.sql.sources.partitionOverwriteMode", "DYNAMIC")
    register(spark, "dynamic-tfrecord")
    spark.conf.unset(setting)
    for query in ("SELECT * FROM VALUES (1, 1), (2, 2) t(x, day)", "SELECT 9 x, 1 day"):
        writer = spark.sql(query).write.format("dynamic-tfrecord").mode("overwrite")
        writer.option("partition_on", "day").save(str(tmp_path / "d"))
    assert sorted(tfr.read_table(tmp_path / "d")["x"].to_pylist()) == [2, 9]


def test_a_view_shows_its_own_inserts_and_a_frame_keeps_its_version_for_other_writers(spark, tmp_path):
    def xs(frame):
        return sorted(row.x for row in frame.collect())

    tfr.write_table(pa.table({"x": [1]}), tmp_path)
    spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW own USING tfrecord OPTIONS (path '{tmp_path}')")
    assert xs(spark.table("own")) == [1]
    spark.sql("INSERT INTO own VALUES (2), (3)")
    spark.sql("REFRESH TABLE own")
    assert xs(spark.table("own")) == [1, 2, 3]
    spark.sql("INSERT OVERWRITE own VALUES (4)")
    assert xs(spark.table("own")) == [4]
    frame = read(spark, tmp_path)
    tfr.write_table(pa.table({"x": [5]}), tmp_path, mode="append")
    assert xs(frame) == [4]


def test_a_hadoop_url_is_never_taken_for_a_local_folder(spark):
    with pytest.raises(Exception, match="no filesystem for nostore:"):
        write(spark.range(1), "nostore:/mnt/out")
    assert parsed({"path": "dbfs:/mnt/out"}, [], "/here")[0] == ["dbfs:///mnt/out"]


def test_a_frame_is_written_as_ranking_lists(spark, tmp_path):
    frame = spark.range(1, 2).selectExpr("id", "array(named_struct('doc', id + 1)) AS examples")
    write(frame, tmp_path / "d", recordType="ELWC")
    document, context = (example(**features).SerializeToString() for features in ({"doc": 2}, {"id": 1}))
    (record,) = load(*data_files(tmp_path / "d"))
    assert (
        bytes([0x0A, len(document)]) + document in record and bytes([0x12, len(context)]) + context in record
    )
    assert read(spark, tmp_path / "d").collect() == frame.collect()
