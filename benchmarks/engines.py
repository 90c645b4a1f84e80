"""clicks through Polars, DuckDB and Spark, and a TFDS folder of episodes beside TFDS."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow_datasets as tfds

import arrow_tfr as tfr
import arrow_tfr.duckdb
import arrow_tfr.polars
from servers import spark_session
from timing import against, run_with_folder, show
from workloads import make


def episodes(folder):
    assert tfds.core.utils.gcs_utils._is_gcs_disabled
    chance, lengths = np.random.default_rng(0), np.full(1000, 50)
    steps = lengths.sum()
    observation = {
        "image": pa.array(
            [b"\x89PNG\r\n\x1a\n" + bytes(16) + b"\x08\x02" + chance.bytes(1000) for _ in range(steps)]
        ),
        "state": pa.FixedSizeListArray.from_arrays(chance.standard_normal(steps * 16, np.float32), 16),
    }
    step = {
        "action": pa.FixedSizeListArray.from_arrays(chance.standard_normal(steps * 7, np.float32), 7),
        "is_last": pa.array(np.arange(steps) % 50 == 49),
        "observation": pa.table(observation).to_struct_array().chunk(0),
        "reward": chance.random(steps, np.float32),
    }
    column = pa.ListArray.from_arrays(
        np.append(0, lengths.cumsum()), pa.table(step).to_struct_array().chunk(0)
    )
    tfr.write_tfds(pa.table({"steps": column}), path := folder / "robot/1.0.0")
    builder, skip = (
        tfds.builder_from_directory(path),
        {"steps": {"observation": {"image": tfds.decode.SkipDecoding()}}},
    )
    rows = builder.as_dataset(split="train", decoders=skip)
    peers = {"TFDS, images not decoded": lambda: list(tfds.as_numpy(rows))}
    return [
        "1,000 episodes of 50 steps, from TFDS",
        *against(lambda: tfr.read_table(path, split="train"), peers),
    ]


def main(folder):
    table = make("clicks")
    tfr.write_table(table, path := folder / "clicks")
    pq.write_table(table, parquet := folder / "clicks.parquet", row_group_size=len(table) // 2)
    direct = {"`read_table`": lambda: tfr.read_table(path)}
    rows = [
        episodes(folder),
        ["Polars, `collect`", *against(lambda: pl.scan_tfrecord(path).collect(), direct)],
        [
            "DuckDB, `count` of each column",
            *against(
                lambda: tfr.duckdb.read_tfrecord(path).aggregate("count(COLUMNS(*))").fetchall(), direct
            ),
        ],
    ]
    with spark_session("local[2]") as spark:

        def scan(format_, source):
            return lambda: (
                spark.read.format(format_).load(str(source)).write.format("noop").mode("overwrite").save()
            )

        ours, peers = scan("tfrecord", path), {"Its own Parquet": scan("parquet", parquet)}
        against(ours, peers)  # for the JVM to warm up
        rows.append(["Spark, load and scan", *against(ours, peers)])
        tfr.write_table(pa.concat_tables([table] * 10), path)
        pq.write_table(pa.concat_tables([table] * 10), parquet, row_group_size=len(table))
        rows.append(["The same, 2 million rows", *against(ours, peers)])
    show(["Engines, ms", "arrow-tfr", "Beside", "Its time", "Ratio"], rows)


if __name__ == "__main__":
    run_with_folder(main)
