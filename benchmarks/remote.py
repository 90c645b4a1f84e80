"""Times reads of 200 small files on MinIO, with 50 ms added to every request, beside Parquet's."""

import tempfile
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

import arrow_tfr as tfr
import servers
from slow_link import slow_link
from timing import best_of
from workloads import make

DELAY, FILES, ROWS = 0.05, 200, 30


def main():
    table = make("clicks", FILES * ROWS)
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.minio(Path(folder)) as direct,
        slow_link(direct, DELAY) as (slow, counts),
    ):
        tfr.write_table(table, "s3://bucket/dataset", max_rows_per_file=ROWS, storage_options=direct)
        tfr.write_table(table, f"s3://bucket/shards/s@{FILES}", storage_options=direct)
        bare = {"max_rows_per_file": ROWS, "manifest": False, "storage_options": direct}
        tfr.write_table(table, "s3://bucket/bare", **bare)
        tfr.write_table(table, "s3://bucket/other", embed_schema=False, **bare)
        sizes = {"max_rows_per_file": ROWS, "max_rows_per_group": ROWS}
        ds.write_dataset(
            table, "bucket/parquet", format="parquet", filesystem=fsspec.filesystem("s3", **direct), **sizes
        )

        def ours(url):
            return [
                lambda: tfr.count_records(url, storage_options=slow),
                lambda: len(tfr.read_table(url, limit=1, storage_options=slow)),
                lambda: len(tfr.read_table(url, storage_options=slow)),
            ]

        pa.set_io_thread_count(64)  # as many requests at once as ours
        native = pyarrow.fs.S3FileSystem(
            access_key=slow["key"],
            secret_key=slow["secret"],
            region="us-east-1",
            endpoint_override=slow["endpoint_url"],
        )

        def parquet():
            return ds.dataset("bucket/parquet", filesystem=native)

        jobs = {
            "A dataset": ours("s3://bucket/dataset"),
            "A shard set": ours(f"s3://bucket/shards/s@{FILES}"),
            "Our files with no manifest": ours("s3://bucket/bare"),
            "Another tool's files": ours("s3://bucket/other"),
            "Parquet, by `pyarrow.dataset`": [
                lambda: parquet().count_rows(),
                lambda: len(parquet().head(1)),
                lambda: len(parquet().to_table(fragment_readahead=64)),
            ],
        }
        print("| Round trips of time (requests) | Count | First row | All rows |\n| --- | --- | --- | --- |")
        for name, calls in jobs.items():
            cells = []
            for call, expected in zip(calls, (len(table), 1, len(table))):
                before = counts[0]
                assert call() == expected
                requests = counts[0] - before
                cells.append(f"{best_of(call, runs=3) / DELAY:.0f} ({requests})")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
