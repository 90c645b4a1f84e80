"""Times each job in turns with its fastest peer, and prints Markdown tables."""

import argparse
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import crc32c
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import arrow_tfr as tfr
import workloads
from chart import draw
from timing import Peers, median_of, ms, show
from workloads import WORKLOADS, make


def source(peers, folder, name):
    if not (path := folder / f"{name}.tfrecord").exists():
        peers.ask("prepare", name)
        os.sync()  # It is not to be flushed on anyone's time.
    return path


def clear(folder):
    """Remove the last output, with its manifest, index and statistics."""
    for path in [folder / "out", *folder.glob(".arrow_tfr/**/*.out.*")]:
        path.unlink(missing_ok=True)


def copy_and_checksum(path, out=None):
    """The floor: each byte goes once between the page cache and a buffer, and is summed once."""
    size, step = path.stat().st_size, 1 << 19
    cores = 1 if out else os.cpu_count()

    def half(index):
        buffer = memoryview(bytearray(step))
        with open(out or path, "wb" if out else "rb", buffering=0) as file:
            for start in range(index * step, size, cores * step):
                crc32c.crc32c(
                    buffer[: file.write(buffer) if out else os.preadv(file.fileno(), [buffer], start)]
                )

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(half, range(cores)))


def whole_table(peers, folder, name):
    table, path, out = make(name), source(peers, folder, name), folder / "out"
    options = {"record_type": "SequenceExample"} if name == "journeys" else {}
    read = tfr.read_table(path)
    expected = table.select(read.column_names)
    if name == "journeys":  # Steps of one value read as scalars.
        ids = table["id"].chunk(0)
        expected = expected.set_column(0, "id", pa.ListArray.from_arrays(ids.offsets, ids.values.values))
    assert read.equals(expected), f"{name} was misread"

    def fresh(action):
        return median_of(action, lambda: clear(folder))

    found = {"read": peers.against(lambda: tfr.read_table(path), ["read", name])}
    found["read floor"] = median_of(lambda: copy_and_checksum(path))
    found["to_pandas"], found["read pandas"] = (
        median_of(read.to_pandas),
        median_of(lambda: pd.read_tfrecord(path)),
    )
    found["write Parquet"] = fresh(lambda: pq.write_table(table, out))
    found["read Parquet"] = median_of(lambda: pq.read_table(out))
    if name != "shuffled":
        df = pd.read_tfrecord(path)
        found["write"] = peers.against(
            lambda: tfr.write_table(table, out, **options), ["write_table", name], lambda: clear(folder)
        )
        found["write floor"], found["write pandas"] = (
            fresh(lambda: copy_and_checksum(path, out)),
            fresh(lambda: df.to_tfrecord(out)),
        )
    return found


def small_batches(folder):
    """`iter_batches(32)` of clicks"""
    return lambda: sum(1 for _ in tfr.iter_batches(folder / "clicks.tfrecord", 32))


def small_files(folder):
    """2,000 files of 30 clicks rows"""
    table = make("clicks", workloads.SMALL_FILES * workloads.SMALL_ROWS)
    shutil.rmtree(folder / "small", ignore_errors=True)
    as_other_tools_write = {"manifest": False, "embed_schema": False}
    tfr.write_table(table, folder / "small", max_rows_per_file=workloads.SMALL_ROWS, **as_other_tools_write)
    assert tfr.read_table(folder / "small").select(table.column_names).equals(table)
    return lambda: tfr.read_table(folder / "small")


def dicts(folder):
    """`write_records` of 20,000 clicks dicts"""
    rows = workloads.as_dicts(make("clicks", workloads.DICT_ROWS))
    return lambda: tfr.write_records(rows, folder / "out")


def decode_one(folder):
    """`decode` of one clicks record, 1,000 times"""
    table = make("clicks", workloads.CALLS)
    records, schema = tfr.encode(table).to_pylist(), tfr.schema_of(table)
    return lambda: sum(len(tfr.decode([record], schema=schema)) for record in records)


def encode_one(folder):
    """`encode` of one clicks row, 1,000 times"""
    table = make("clicks", workloads.CALLS)
    rows, schema = [table.to_batches()[0][i : i + 1] for i in range(len(table))], tfr.schema_of(table)
    return lambda: sum(len(tfr.encode(row, schema=schema)) for row in rows)


def tensors(folder):
    """200,000 matrices of 8 x 8 in the `"tensor"` encoding"""
    table = pa.table({"m": pa.FixedShapeTensorArray.from_numpy_ndarray(workloads.matrices())})
    schema = tfr.Schema([tfr.Field("m", "tensor<float32, 8, 8>", encoding="tensor")])
    tfr.write_table(table, path := folder / "tensors.tfrecord", schema=schema)
    assert tfr.read_table(path)["m"].combine_chunks().storage.equals(table["m"].chunk(0).storage)
    return lambda: tfr.read_table(path)


def gzip_read(folder):
    """Reading clicks from one gzip file that we wrote"""
    tfr.write_table(make("clicks"), folder / "clicks.gz")
    return lambda: tfr.read_table(folder / "clicks.gz")


def gzip_write(folder):
    """Writing that file"""
    table = make("clicks")
    return lambda: tfr.write_table(table, folder / "out", compression="gzip")


JOBS = {
    job.__name__: job
    for job in (small_batches, small_files, dicts, decode_one, encode_one, tensors, gzip_read, gzip_write)
}


def against_peer(found):
    ours, peer, theirs, ratio = found
    return [ms(ours), peer, ms(theirs), f"{ratio:.1f}"]


def report(tables, jobs):
    for way in ("read", "write"):
        rows = [
            [
                name,
                *against_peer(found[way]),
                ms(found[f"{way} floor"]),
                ms(found[f"{way} Parquet"]),
                ms(found[f"{way} pandas"]),
            ]
            + [ms(found["to_pandas"])] * (way == "read")
            for name, found in tables.items()
            if way in found
        ]
        header = [
            f"{way.title()}, ms",
            "arrow-tfr",
            "Fastest peer",
            "Its time",
            "Ratio",
            "Floor",
            "Parquet",
            "Ours with pandas",
        ]
        show(header + ["Arrow's `to_pandas` alone"] * (way == "read"), rows)
    rows = [[JOBS[name].__doc__, *against_peer(found)] for name, found in jobs.items()]
    show(["Job, ms", "arrow-tfr", "Fastest peer", "Its time", "Ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python", help="a Python that has tensorflow and tfx-bsl")
    parser.add_argument("names", nargs="*", default=[*WORKLOADS, *JOBS], help="workloads and jobs")
    parser.add_argument("--chart", type=Path, help="also draw the ratios into this SVG file")
    parser.add_argument("--keep", type=Path, help="a folder in which the input files stay for the next run")
    arguments = parser.parse_args()
    tables, jobs = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        with Peers(arguments.peers_python, Path(__file__).with_name("peers.py"), folder) as peers:
            for name in arguments.names:
                if name in JOBS:
                    source(peers, folder, "clicks")
                    jobs[name] = peers.against(JOBS[name](folder), [name], lambda: clear(folder))
                else:
                    tables[name] = whole_table(peers, folder, name)
                print(name, (tables | jobs)[name], file=sys.stderr)
    report(tables, jobs)
    if arguments.chart:
        ratios = {
            (name, way): found[way][3]
            for name, found in tables.items()
            for way in ("read", "write")
            if way in found
        }
        for name, found in jobs.items():
            ratios[
                name.replace("_", " "), "write" if name in ("dicts", "encode_one", "gzip_write") else "read"
            ] = found[3]
        arguments.chart.write_text(draw(ratios))


if __name__ == "__main__":
    main()
