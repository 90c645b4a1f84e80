"""Every route to a file's rows gives the same ones, on every store."""

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import example, save

SIZES = {"empty": (0, 0), "tiny": (3, 10), "large": (600, 4000)}  # rows, and bytes in each


def rows_of(batches):
    return [row for batch in batches for row in zip(batch["n"].tolist(), list(batch["blob"]))]


@pytest.mark.parametrize("writer", ["ours", "another tool's"])
@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
@pytest.mark.parametrize("size", SIZES)
def test_every_route_gives_the_same_rows(guarded_store, tmp_path, size, compression, writer):
    (count, width), random = SIZES[size], np.random.default_rng(0)
    expected = [(n, b"\xff" + random.bytes(width)) for n in range(count)]
    types = pa.schema({"n": pa.int64(), "blob": pa.binary()})
    url, options = f"{guarded_store.url}/file", guarded_store.options
    if writer == "ours":
        table = pa.Table.from_pylist([{"n": n, "blob": blob} for n, blob in expected], types)
        tfr.write_table(table, url, compression=compression, **options)
    else:
        save(tmp_path / "file", [example(n=n, blob=blob) for n, blob in expected], compression)
        guarded_store.put("file", (tmp_path / "file").read_bytes())
        options = options | {"schema": types}
    dataset = tfr.open_dataset(url, **options)
    routes = {
        "whole": rows_of([tfr.read_tfrecord(url, **options)]),
        "stream": rows_of(batch.to_pandas() for batch in tfr.open_reader(url, batch_size=100, **options)),
        "splits": rows_of(
            [tfr.dask.read_tfrecord(url, blocksize="500kB", **options).compute(scheduler="sync")]
        ),
        "iter_batches": rows_of(tfr.iter_batches(url, 64, **options)),
        "iteration": [(row["n"], row["blob"]) for row in dataset],
    }
    if count:
        routes["loader"] = rows_of(tfr.Loader(url, 64, shuffle=False, **options))
        routes["shuffled loader"] = sorted(rows_of(tfr.Loader(url, 64, **options)))
    if count and (writer == "ours" or not compression):
        routes["take"] = rows_of([dataset.take(range(count)[::-1]).to_pandas()])[::-1]
        assert [(dataset[n]["n"], dataset[n]["blob"]) for n in (0, -1)] == [expected[0], expected[-1]]
    assert [name for name, rows in routes.items() if rows != expected] == []
    assert len(dataset) == tfr.count_records(url, **guarded_store.options) == count
