"""How time and memory grow: long files, a column past 2 GiB, a Dask cluster, and many small shards.

Needs about 20 GB of disk and 10 GB of memory. Memory is each process's peak resident size, on Linux.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import arrow_tfr as tfr
from timing import best_of
from workloads import make

CLICKS_IN_5_GB = 34  # copies of the workload, as TFRecord


def show(what, measured):
    print(f"| {what} | {measured} |", flush=True)


def peak_mb():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 // 10**6


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def growth(folder):
    times = []
    for rows in (200_000, 2_000_000):
        table, path = make("clicks", rows), folder / "clicks"
        write = best_of(
            lambda t=table, p=path: tfr.write_table(t, p, manifest=False),
            lambda p=path: p.unlink(missing_ok=True),
        )
        os.sync()
        times.append((write, best_of(lambda p=path: tfr.read_table(p))))
    show(
        "Ten times the clicks rows: time to write, to read",
        ", ".join(f"x{b / a:.1f}" for a, b in zip(*times)),
    )


def _write_stream(path, name, copies):
    table = make(name, 20_000)
    batches = (batch for _ in range(copies) for batch in make(name, 20_000).to_batches())
    return tfr.write_table(
        pa.RecordBatchReader.from_batches(table.schema, batches), path, manifest=False
    ).num_bytes, peak_mb()


def _read_stream(path):
    return sum(map(len, tfr.open_reader(path))), peak_mb()


def _read_whole(path):
    return tfr.read_table(path).nbytes // 10**6, peak_mb()


def memory(folder):
    size, peak = in_new_process(_write_stream, folder / "long", "clicks", 10 * CLICKS_IN_5_GB)
    show(f"Streamed write of {size / 1e9:.1f} GB", f"{peak} MB")
    rows, peak = in_new_process(_read_stream, folder / "long")
    assert rows == 200_000 * CLICKS_IN_5_GB
    show("`open_reader` over it", f"{peak} MB")
    result, peak = in_new_process(_read_whole, folder / "long")
    show(f"`read_table` of it, a result of {result:,} MB", f"{peak:,} MB")


def big_column(folder):
    rows, size = 2_600, 1_000_000
    data = np.random.default_rng(0).bytes(rows * size)
    column = pa.Array.from_buffers(
        pa.large_binary(), rows, [None, pa.py_buffer(np.arange(rows + 1) * size), pa.py_buffer(data)]
    )
    tfr.write_table(pa.table({"x": column}), folder / "big", manifest=False)
    same = tfr.read_table(folder / "big")["x"].cast(pa.large_binary()).equals(pa.chunked_array([column]))
    show(
        f"One column of {rows * size / 2**30:.1f} GiB, written and read",
        "equal" if same else "DIFFERENT",
    )


def cluster(folder):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    import arrow_tfr.dask

    table = make("clicks")
    (folder / "parquet").mkdir()
    pq.write_table(table, folder / "parquet/0.parquet")
    for i in range(1, CLICKS_IN_5_GB):
        shutil.copy(folder / "parquet/0.parquet", folder / f"parquet/{i}.parquet")
    expected = (
        table.group_by("label").aggregate([("int0", "sum")]).sort_by("label")["int0_sum"].to_numpy()
        * CLICKS_IN_5_GB
    )

    def job():
        frame = dd.read_parquet(folder / "parquet", dtype_backend="numpy_nullable")
        result = arrow_tfr.dask.to_tfrecord(frame, folder / "out")
        sums = dd.read_tfrecord(folder / "out").groupby("label")["int0"].sum().compute()
        assert sums.sort_index().tolist() == expected.tolist()
        sizes.append(result.num_bytes)

    def clear():
        shutil.rmtree(folder / "out", ignore_errors=True)
        os.sync()

    seconds, sizes = {}, []
    for workers in (1, 2):
        # Arrow's own threads would let one worker use every core.
        options = {"threads_per_worker": 1, "memory_limit": "1.5GB", "env": {"OMP_NUM_THREADS": "1"}}
        with (
            LocalCluster(
                n_workers=workers, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
            ) as local,
            Client(local) as client,
        ):
            before = client.run(os.getpid)
            seconds[workers] = best_of(job, clear, runs=3, seconds=60)
            assert client.run(os.getpid) == before, "a worker was restarted"
            peak = max(client.run(peak_mb).values())
        show(
            f"Dask, Parquet to {sizes[0] / 1e9:.1f} GB of TFRecord to a group-by, in a cluster of {workers}",
            f"{seconds[workers]:.1f} s, {peak:,} MB each",
        )
    show("Two workers against one", f"x{seconds[1] / seconds[2]:.2f}")


def planning(folder):
    import fsspec

    import arrow_tfr.dask

    record = tfr.encode(make("clicks", 10))
    tfr.write_records(record.to_pylist(), folder / "one", manifest=False)
    (folder / "foreign").mkdir()
    for i in range(10_000):
        shutil.copy(folder / "one", folder / f"foreign/train-{i:05d}-of-10000")
    tfr.write_table(make("clicks", 100_000), folder / "dataset", max_rows_per_file=10)
    for name in ("foreign", "dataset"):
        listing = best_of(lambda n=name: fsspec.filesystem("file").find(folder / n, detail=True))
        planned = best_of(lambda n=name: arrow_tfr.dask.read_tfrecord(folder / n))
        show(
            f"Planning 10,000 small shards ({name})",
            f"{planned * 1000:.0f} ms, x{planned / listing:.1f} fsspec's listing",
        )
    size = sum(path.stat().st_size for path in (folder / "dataset/.arrow_tfr").glob("*.json"))
    show("Their manifest", f"{size // 10_000} bytes a file")


def start_up(_):
    def run(*arguments):
        return best_of(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True))

    extra = run("-m", "arrow_tfr", "--help") - run("-c", "import pandas, pyarrow, fsspec")
    show("`arrow-tfr --help`, beyond importing pandas, pyarrow and fsspec", f"{extra:.2f} s")


def interrupt(folder):
    table = make("clicks")
    tfr.write_table(table, folder / "clicks")
    worst = 0
    for call in (
        "tfr.read_table([path] * 100)",
        "tfr.write_table(pa.concat_tables([tfr.read_table(path)] * 100), path + '.gz')",
    ):
        code = f"import sys, pyarrow as pa, arrow_tfr as tfr; path = sys.argv[1]; print(flush=True); {call}"
        with subprocess.Popen(
            [sys.executable, "-c", code, folder / "clicks"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            process.stdout.readline()
            time.sleep(1.5)
            start = time.perf_counter()
            process.send_signal(2)
            assert process.wait() == -2
            worst = max(worst, time.perf_counter() - start)
    show("Ctrl-C to exit, in a long read or write", f"{worst:.2f} s")


def main():
    parts = {
        part.__name__: part for part in (growth, memory, big_column, cluster, planning, start_up, interrupt)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    names = parser.parse_args().parts
    show("What", "Measured")
    show("---", "---")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
