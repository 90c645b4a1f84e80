"""The loader and random access, beside Grain on ArrayRecord and the `tfrecord` package."""

import functools
import itertools
import subprocess
import sys

import grain
import numpy as np
import pyarrow as pa
import tfrecord
from array_record.python.array_record_module import ArrayRecordWriter

import arrow_tfr as tfr
import servers
from timing import against, median_of, ms, peak_of, run_with_folder, show
from workloads import make

BATCH = 256
KINDS = {
    "tokens": {"ids": "int", "mask": "int"},
    "embeddings": {"embedding": "float"},
    "images": {"image": "byte", "label": "int", "name": "byte"},
    "tiny": {"x": "int"},
}


def prepared(folder, name, rows=None):
    """Our file, its `.idx`, and Grain's source over the same records."""
    tfr.write_table(make(name, rows), path := folder / name)
    subprocess.run(
        [sys.executable, "-m", "arrow_tfr", "index", "--dali", path], check=True, capture_output=True
    )
    writer = ArrayRecordWriter(f"{path}.array_record", "group_size:1,uncompressed")
    for record in tfr.read_records(path):
        writer.write(record)
    writer.close()
    return path, grain.sources.ArrayRecordDataSource(f"{path}.array_record")


def parsed(kinds, record):
    features = tfr.Example.FromString(record).features.feature
    return {
        key: features[key].bytes_list.value[0]
        if kind == "byte"
        else np.array(features[key].int64_list.value, np.int64)
        if kind == "int"
        else np.array(features[key].float_list.value, np.float32)
        for key, kind in kinds.items()
    }


def batched(rows):
    """Numbers end to end, as in a Ragged; bytes in a list."""
    while group := list(itertools.islice(rows, BATCH)):
        columns = {key: [row[key] for row in group] for key in group[0]}
        yield {
            key: cells if type(cells[0]) is bytes else np.concatenate(cells) for key, cells in columns.items()
        }


def loading(folder, name):
    (path, source), kinds = prepared(folder, name), KINDS[name]

    def by_grain(threads):
        rows = grain.MapDataset.source(source).shuffle(0).map(functools.partial(parsed, kinds))
        return batched(iter(rows.to_iter_dataset(grain.ReadOptions(threads, 500 * bool(threads)))))

    def by_tfrecord():
        rows = tfrecord.reader.tfrecord_loader(str(path), f"{path}.idx", kinds)
        return batched(tfrecord.iterator_utils.shuffle_iterator(rows, 1024))

    peers = {"Grain": lambda: by_grain(0), "Grain, 2 threads": lambda: by_grain(2), "`tfrecord`": by_tfrecord}
    drained = {peer: lambda make=make: sum(1 for _ in make()) for peer, make in peers.items()}
    return [f"`Loader`, {name}", *against(lambda: sum(1 for _ in tfr.Loader(path, BATCH, "rows")), drained)]


def one_row(folder):
    path, source = prepared(folder, "tiny", 100_000)
    ds, rows = tfr.open_dataset(path), np.random.default_rng(0).integers(0, 100_000, 10_000).tolist()
    peers = {"Grain's source": lambda: [parsed(KINDS["tiny"], source[row]) for row in rows]}
    return ["`ds[i]`, 10,000 tiny rows", *against(lambda: [ds[row] for row in rows], peers)]


def fetched(folder):
    with servers.minio(folder) as direct, servers.proxied(direct) as (proxy, options):
        for name in ("s@8", "s@8.gz"):
            size = tfr.write_table(
                make("embeddings"), url := f"s3://bucket/{name}", storage_options=direct
            ).num_bytes
            proxy.sent = 0
            for rank in range(4):
                sum(1 for _ in tfr.Loader(url, BATCH, rank=rank, world_size=4, storage_options=options))
            yield [
                f'"blocks" on S3, four ranks, `{name}`: bytes fetched',
                f"{proxy.sent / size:.2f} of the data",
            ]


def at_scale(folder):
    schema = pa.schema({"x": pa.int64()})
    parts = (pa.record_batch([np.arange(start, start + 10**6)], schema) for start in range(0, 10**8, 10**6))
    tfr.write_table(
        pa.RecordBatchReader.from_batches(schema, parts), path := folder / "many", max_bytes_per_file="256MB"
    )
    for shuffle in ("rows", "blocks"):

        def start(share, shuffle=shuffle):
            loader = tfr.Loader(path, BATCH, shuffle)
            steps = int(share * len(loader))
            loader.load_state_dict(loader.state_dict() | {"legs": [[1, BATCH, False, steps]] * bool(steps)})
            return next(iter(loader))

        times = [ms(median_of(lambda share=share: start(share))) for share in (0, 0.9)]
        yield [
            f'"{shuffle}", 100 million rows: first batch at 0% and at 90%',
            f"{times[0]} and {times[1]} ms",
        ]
        code = f"for _ in zip(range(20_000), tfr.Loader({str(path)!r}, {BATCH}, {shuffle!r})): pass"
        yield [f'"{shuffle}", 100 million rows: memory over 20,000 batches', f"{peak_of(code):.0f} MB"]


def mixing(folder):
    """The mean total variation distance of the first 20 batches' labels from their true shares."""
    table = make("embeddings", 200_000).append_column("label", [np.arange(200_000) // 20_000])
    tfr.write_table(table, path := folder / "sorted@8")
    for shuffle in ("rows", "blocks"):
        batches = itertools.islice(tfr.Loader(path, BATCH, shuffle, columns=["label"]), 20)
        distance = np.mean(
            [np.abs(np.bincount(b["label"], minlength=10) / BATCH - 0.1).sum() / 2 for b in batches]
        )
        yield [f'"{shuffle}", 620 MB sorted by 10 labels: distance from their true shares', f"{distance:.3f}"]


def main(folder):
    rows = [*(loading(folder, name) for name in ("tokens", "embeddings", "images")), one_row(folder)]
    show(["Training, ms", "arrow-tfr", "Fastest peer", "Its time", "Ratio"], rows)
    show(["Loader", "Measured"], [*fetched(folder), *mixing(folder), *at_scale(folder)])


if __name__ == "__main__":
    run_with_folder(main)
