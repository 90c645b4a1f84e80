"""Other tools' shards get random access, a real shuffle and indexes that ranks share."""

import concurrent.futures
import gzip
import itertools
import json
import os
import shutil
import zlib
from pathlib import Path

import dask.dataframe as dd
import fsspec
import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import example, frames, save
from servers import proxied

ROWS = 3000
STORED = Path(__file__).parents[1] / "stored"


def records(first=0, rows=ROWS):
    """Each has 2 kB of text that compresses to about half."""
    chance = np.random.default_rng(first)
    return [example(id=first + n, text=chance.bytes(1000).hex()) for n in range(rows)]


@pytest.fixture(scope="module")
def content():
    return frames(records())


def ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


PACKINGS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "stored blocks": lambda data: gzip.compress(data, 0),
    "members": lambda data: b"".join(
        gzip.compress(data[n : n + 700_001], 1) for n in range(0, len(data), 700_001)
    ),
    "padded": lambda data: gzip.compress(data, 1) + bytes(512),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_compressed_file_has_random_access_and_dask_splits(path, content, packing):
    path.write_bytes(PACKINGS[packing](content))
    rows = np.random.default_rng(0).permutation(ROWS)[:40].tolist()
    for _ in range(2):  # The second time, the index comes from the cache.
        ds = tfr.open_dataset(path)
        assert [ds[row]["id"] for row in rows] == ds.take(rows)["id"].to_pylist() == rows
    frame = dd.read_tfrecord(path, blocksize="1MB")
    assert frame["id"].compute().tolist() == list(range(ROWS)) and frame.npartitions > 2
    (cached,) = Path(os.environ["XDG_CACHE_HOME"]).glob("arrow-tfr/index/*")
    assert cached.stat().st_mode & 0o077 == 0 or os.name == "nt"


@pytest.mark.parametrize("used", range(8))
def test_inflating_can_begin_at_any_bit(used):
    packer = zlib.compressobj(wbits=-15)
    stream = packer.compress(b"abc" * 99) + packer.flush()
    shifted = (int.from_bytes(stream, "little") << used).to_bytes(len(stream) + 1, "little")
    prefix = tfr._io.compression._aligned(shifted[:1], used)
    assert zlib.decompressobj(-15).decompress(prefix + shifted[1:]) == b"abc" * 99


@pytest.mark.parametrize("writer", ["ours", "theirs"])
def test_the_order_does_not_depend_on_an_index(tmp_path, content, cli, writer):
    (tmp_path / "in").write_bytes(gzip.compress(content, 1))
    source = tmp_path / "in"
    if writer == "ours":
        tfr.write_table(tfr.read_table(source), f"{tmp_path}/d/", compression="gzip")
        source = tmp_path / "d"
    cli("index", source)
    before = ids(tfr.Loader(source, 100))
    (folder,) = (path for path in tmp_path.rglob("index") if path.parent.name == ".arrow_tfr")
    shutil.rmtree(folder)
    assert ids(tfr.Loader(source, 100)) == before and sorted(before) == list(range(ROWS))


def test_a_state_of_format_1_finishes_its_epoch_in_its_own_order(tmp_path):
    """The fixture has the states and the batches that release 0.1 gave for these files."""
    for number in range(2):
        packer = zlib.compressobj(0, wbits=31)
        same_bytes = [
            example(id=1000 * number + n, text="x" * 2000).SerializeToString(deterministic=True)
            for n in range(1000)
        ]
        (tmp_path / f"f{number}").write_bytes(packer.compress(frames(same_bytes)) + packer.flush())
    for case in json.loads((STORED / "loader-1.json").read_text()):
        loader = tfr.Loader([tmp_path / "f0", tmp_path / "f1"], 25, **case["options"])
        loader.load_state_dict(case["state"])
        assert zlib.crc32(str(ids(loader)).encode()) == case["rest"]


def test_the_walk_settles_the_types(tmp_path):
    save(tmp_path / "f", [*records(rows=5000), example(id=[1, 2], late=0.5)])
    for _ in range(2):
        schema = tfr.open_dataset(tmp_path / "f").schema
        assert schema == tfr.infer_schema(tmp_path / "f") and schema["id"].type == pa.list_(pa.int64())


def test_an_index_dir_survives_what_may_befall_it(tmp_path, content):
    def last(**options):
        return tfr.open_dataset(tmp_path / "f", **{"index_dir": tmp_path / "indexes"} | options)[-1]["id"]

    (tmp_path / "f").write_bytes(gzip.compress(content, 1))
    with pytest.warns(tfr.TFRecordWarning, match="cannot be written"):
        assert last(index_dir=tmp_path / "f/x") == ROWS - 1
    assert last() == ROWS - 1
    (index,) = (tmp_path / "indexes").iterdir()
    other, dead = (
        index.read_bytes(),
        tfr._dataset.markers.PendingWrite(tfr._dataset.markers._machine(), "1.0"),
    )
    index.unlink()
    Path(f"{index}.claim").write_bytes(dead.to_bytes())
    assert last() == ROWS - 1
    (tmp_path / "f").write_bytes(gzip.compress(frames(records(5, 900)), 1))
    assert last() == 904
    for path in (tmp_path / "indexes").iterdir():
        path.write_bytes(other)
    assert last() == 904


@pytest.mark.parametrize("packing", [bytes, lambda data: gzip.compress(data, 1)], ids=["plain", "gzip"])
def test_eight_ranks_fetch_the_data_about_once_to_index_it_and_once_an_epoch(minio, packing):
    store = fsspec.filesystem("s3", **minio)
    url, size = f"s3://bucket/{os.urandom(4).hex()}", 0
    for number in range(8):
        store.pipe_file(f"{url}/data/part-{number}", data := packing(frames(records(4000 * number, 4000))))
        size += len(data)
    with proxied(minio) as (proxy, options), concurrent.futures.ThreadPoolExecutor(8) as pool:
        options = {"world_size": 8, "index_dir": f"{url}/indexes", "storage_options": options}
        loaders = list(pool.map(lambda rank: tfr.Loader(f"{url}/data", 50, rank=rank, **options), range(8)))
        indexing, proxy.sent = proxy.sent, 0
        assert sorted(itertools.chain(*map(ids, loaders))) == list(range(32_000))
        print(indexing / size, proxy.sent / size)
        assert indexing < 1.3 * size and proxy.sent < 1.3 * size


def test_a_cache_fetches_only_the_files_that_are_read(minio, tmp_path):
    tfr.write_table(tfr.decode(records()), "s3://bucket/cached/s@8", storage_options=minio)
    options = {"s3": minio, "simplecache": {"cache_storage": str(tmp_path)}}
    assert tfr.open_dataset("simplecache::s3://bucket/cached/s@8", storage_options=options)[0]["id"] == 0
    assert len(list(tmp_path.iterdir())) == 1
