"""Selective reads, conversions of text and exact doubles, each as CPU time on one thread over its peer's."""

import contextlib
import io
import shutil
import sys
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

import arrow_tfr as tfr
from arrow_tfr._io.statistics_builder import StatisticsBuilder
from arrow_tfr.cli import main as command
from timing import compare_cpu, run_with_folder
from workloads import events, make


def convert(source, destination):
    arguments = ["arrow-tfr", "convert", str(source), str(destination), "--mode=overwrite", "--threads=1"]
    with mock.patch.object(sys, "argv", arguments), contextlib.redirect_stdout(io.StringIO()):
        try:
            command()
        except SystemExit as stop:
            assert not stop.code


def read(path, **options):
    return lambda: tfr.read_table(path, threads=1, **options)


def write(table, path, **options):
    return lambda: tfr.write_table(table, path, threads=1, **options)


def selective(folder):
    table = events(200_000)
    tfr.write_table(table, ours := folder / "events", max_rows_per_file=50_000)
    tfr.write_table(table, foreign := folder / "other/events.tfrecord", embed_schema=False, manifest=False)
    shutil.rmtree(folder / "other/.arrow_tfr", ignore_errors=True)
    pq.write_table(table, parquet := folder / "events.parquet", row_group_size=16_384)
    span = [("ts", ">=", table["ts"][100_000].as_py()), ("ts", "<", table["ts"][102_000].as_py())]
    one = [("id", "==", table["id"][123_456].as_py())]
    for job, path, filters in [
        ("1% of `ts`, from our dataset", ours, span),
        ("One `id`, from another tool's file", foreign, one),
    ]:
        peer = lambda filters=filters: pq.read_table(parquet, filters=filters, use_threads=False)  # noqa: E731
        assert read(path, filters=filters)()["id"] == peer()["id"]
        yield job, read(path, filters=filters), "Parquet, same filter", peer
    count = lambda: tfr.count_records(foreign, threads=1)  # noqa: E731
    yield "2 columns of that file", read(foreign, columns=["int3", "cat7"]), "`count_records`", count


def narrow(folder):
    tfr.write_table(make("tokens"), path := folder / "tokens.tfrecord", manifest=False)
    types = {"ids": "list<int32>", "mask": "list<int8>"}
    yield "Tokens as int32 and int8", read(path, types=types), "As int64", read(path)


def text(folder):
    tfr.write_table(table := make("clicks", 50_000), source := folder / "clicks.tfrecord")
    pyarrow.csv.write_csv(table, csv := folder / "clicks.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    convert(source, lines := folder / "clicks.jsonl")
    out, peer = folder / "out.tfrecord", "pyarrow's reader and our writer"
    yield (
        "`convert` of 50,000 clicks from CSV",
        lambda: convert(csv, out),
        peer,
        lambda: write(pyarrow.csv.read_csv(csv, pyarrow.csv.ReadOptions(use_threads=False)), out)(),
    )
    yield (
        "The same from JSON Lines",
        lambda: convert(lines, out),
        peer,
        lambda: write(pyarrow.json.read_json(lines, pyarrow.json.ReadOptions(use_threads=False)), out)(),
    )
    connection = duckdb.connect(config={"threads": 1})

    def copy():
        connection.register("rows", read(source)())
        connection.execute(f"COPY rows TO '{folder}/out.json'")

    yield "The same to JSON Lines", lambda: convert(source, lines), "Our reader and DuckDB's `COPY`", copy


def statistics(folder):
    job = write(events(200_000), folder / "out.tfrecord")

    def without():
        with mock.patch.object(StatisticsBuilder, "add", lambda *_: None):
            job()

    yield "Writing events", job, "With no statistics", without


def doubles(folder):
    chance = np.random.default_rng(0)
    lists = pa.FixedSizeListArray.from_arrays(chance.random(20_000 * 256), 256).cast(pa.list_(pa.float64()))
    tables = {
        "20 columns of doubles": pa.table({f"x{n}": chance.random(200_000) for n in range(20)}),
        "lists of 256 doubles": pa.table({"x": lists}),
    }
    exact, rounded = folder / "exact.tfrecord", folder / "rounded.tfrecord"
    for name, table in tables.items():
        yield f"Writing {name}", write(table, exact), "As float32", write(table, rounded, float64="float32")
        growth = exact.stat().st_size / rounded.stat().st_size
        yield f"Reading them, from {growth:.2f} times the bytes", read(exact), "As float32", read(rounded)


GROUPS = {group.__name__: group for group in (selective, narrow, text, statistics, doubles)}


if __name__ == "__main__":
    run_with_folder(
        lambda folder: compare_cpu(job for name in sys.argv[1:] or GROUPS for job in GROUPS[name](folder))
    )
