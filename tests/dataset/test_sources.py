import gzip
import io
import json
import os
import zlib

import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import data_files, example, frames, load, save, unframe


def xs(source, **options):
    return tfr.read_table(source, **options)["x"].to_pylist()


def test_every_form_of_source_on_every_filesystem(store):
    for name, value in {
        "d/part-10": 10,
        "d/part-2": 2,
        "s-00000-of-00002.tfr": 0,
        "s-00001-of-00002.tfr": 1,
    }.items():
        store.put(name, frames([example(x=value)]))
    for name in ("d/_SUCCESS", "d/.hidden", "d/info.json", "d/part-2.idx", "d/_tmp/part-3"):
        store.put(name, b"not data")
    for source, expected in [
        ("d", [2, 10]),
        ("d/", [2, 10]),
        ("d/*", [2, 10]),
        ("d/part-2", [2]),
        ("s@2.tfr", [0, 1]),
    ]:
        assert xs(f"{store.url}/{source}", **store.options) == expected
    assert xs([f"{store.url}/d/part-10", f"{store.url}/s@2.tfr"], **store.options) == [10, 0, 1]
    for source in ("nothing", "d/*.none", "s@3.tfr"):
        with pytest.raises(FileNotFoundError):
            xs(f"{store.url}/{source}", **store.options)


@pytest.mark.parametrize("name", ["a[1].t", "a*.t", "a?.t", "with space é"])
def test_a_literal_name_wins_over_its_meaning_as_a_glob(store, name):
    store.put("a1.t", frames([example(x=0)]))
    for value in (1, 2):
        tfr.write_table(pa.table({"x": [value]}), f"{store.url}/{name}", **store.options)
        tfr.write_table(pa.table({"x": [value]}), f"{store.url}/{name}.d/", mode="overwrite", **store.options)
    assert xs(f"{store.url}/{name}", **store.options) == xs(f"{store.url}/{name}.d", **store.options) == [2]
    assert xs(f"{store.url}/a1.t", **store.options) == [0]


@pytest.mark.parametrize("name", ["x@2", "a::b"])
def test_a_local_name_is_literal(tmp_path, name):
    assert xs(save(tmp_path / name, [example(x=1)])) == [1]


def test_open_files_are_read_from_where_they_are_and_written():
    data = frames([example(x=1)])
    stream = io.BytesIO(b"skip" + gzip.compress(data))
    stream.seek(4)
    assert tfr.open_reader(stream).read_all().to_pydict() == {"x": [1]}
    assert not stream.closed
    read_end, write_end = os.pipe()
    with open(write_end, "wb") as pipe:
        assert tfr.write_table(pa.table({"x": [1]}), pipe).num_bytes == len(data)
    with open(read_end, "rb") as pipe:
        assert xs(pipe) == [1]


def test_one_shard_reads_alone_and_its_set_names_what_is_missing(tmp_path):
    assert xs(save(tmp_path / "x.tfrecord-00008-of-00150", [example(x=8)])) == [8]
    with pytest.raises(FileNotFoundError, match="149 of 150 shards are missing: 'x.tfrecord-00000-of-00150'"):
        xs(tmp_path / "x.tfrecord@150")
    for source in (tmp_path, tmp_path / "x*"):
        with pytest.warns(tfr.TFRecordWarning, match="x.tfrecord@150: 149 of 150"):
            assert xs(source) == [8]


def test_a_folder_of_several_sets_lists_them(tmp_path):
    for name in ("train", "validation"):
        save(tmp_path / f"{name}-00000-of-00001", [example(x=1)])
    with pytest.warns(tfr.TFRecordWarning, match="train@1.*validation@1"):
        assert xs(tmp_path) == [1, 1]


def test_compression_is_found_from_each_files_content(tmp_path):
    save(tmp_path / "0.gz", [], "gzip")
    for i, compression in enumerate([None, "gzip", "zlib"], 1):
        save(tmp_path / f"{i}.gz", [example(x=i)], compression)
    (tmp_path / "4.gz").write_bytes(b"")
    assert xs(tmp_path) == tfr.open_reader(tmp_path).read_all()["x"].to_pylist() == [1, 2, 3]
    with pytest.raises(tfr.CorruptRecordError, match="3.gz.*is zlib"):
        xs(tmp_path / "3.gz", compression="GZIP")


def test_a_sample_looks_past_empty_files(tmp_path):
    for i in range(100):
        save(tmp_path / f"{i}", [example(x=i)] * (i == 1), "gzip")
    assert tfr.open_reader(tmp_path).read_all().to_pydict() == {"x": [1]}


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, lambda data: zlib.compress(data, 1, 9)])
def test_joined_members_are_all_read(path, compress):
    data = frames([example(x=1), example(x=2)])
    path.write_bytes(compress(b"") + compress(data[:20]) + compress(b"") + compress(data[20:]))
    assert xs(path) == [1, 2]
    for padding in (1, 30, 300_000):
        path.write_bytes(compress(data) + bytes(padding))
        assert xs(path) == [1, 2]
        path.write_bytes(compress(data) + bytes(padding) + compress(data))
        with pytest.raises(tfr.CorruptRecordError, match="run of zeros"):
            xs(path)


@pytest.mark.parametrize("size", [35_615, 40_056, 559_903])
def test_a_plain_file_may_begin_like_a_compressed_one(path, size):
    assert list(tfr.read_records(save(path, [bytes(size)]))) == [bytes(size)]


@pytest.mark.parametrize(
    ("content", "looks"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS"),
        (b"PAR1\x15\x04\x15\x10\x15\x14L\x15", "Parquet"),
        (b"a,b\n", "text"),
    ],
)
@pytest.mark.parametrize("on_corrupt", ["error", "skip"])
def test_another_kind_of_file_is_named_as_that(tmp_path, content, looks, on_corrupt):
    (tmp_path / "stranger").write_bytes(content)
    with pytest.raises(tfr.CorruptRecordError, match=f"stranger.*not a TFRecord file.*{looks}"):
        xs(tmp_path, on_corrupt=on_corrupt)


@pytest.mark.parametrize("suffix", ["", ".gz", ".zlib"])
def test_one_table_always_gives_the_same_bytes_in_one_member(tmp_path, suffix):
    table = pa.table({"x": range(150_000), "s": [f"row {i % 977}" for i in range(150_000)]})
    tfr.write_table(table, tmp_path / f"a{suffix}", threads=1)
    tfr.write_table(table.to_reader(max_chunksize=7001), tmp_path / f"b{suffix}", threads=3)
    data = (tmp_path / f"a{suffix}").read_bytes()
    assert data == (tmp_path / f"b{suffix}").read_bytes()
    if suffix:
        member = zlib.decompressobj(31 if suffix == ".gz" else 15)
        assert unframe(member.decompress(data))[1:] == tfr.encode(table).to_pylist()[1:]
        assert (member.eof, member.unused_data) == (True, b"")
        assert tfr.write_table(table, tmp_path / f"c{suffix}", compression_level=6).num_bytes < len(data)


@pytest.mark.parametrize("name", ["x", "x/", "x@2"])
def test_a_failing_input_leaves_the_old_data_whole(store, name):
    def batches():
        yield pa.record_batch({"x": range(300_000)})
        raise KeyError("the input failed")

    url = f"{store.url}/{name}"
    for before in (None, [1, 2]):
        files = (
            tfr.write_table(pa.table({"x": before}), url, **store.options) and store.fs.find(store.root)
            if before
            else []
        )
        with pytest.raises(KeyError, match="the input failed"):
            tfr.write_table(
                pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches()),
                url,
                mode="overwrite",
                **store.options,
            )
        assert store.fs.find(store.root) == files
    assert xs(url, **store.options) == [1, 2]


@pytest.mark.parametrize("name", ["x", "x/", "x@2"])
def test_a_stream_may_be_written_over_its_own_source(store, name):
    url = f"{store.url}/{name}"
    tfr.write_table(pa.table({"x": range(9)}), url, **store.options)
    tfr.write_table(
        tfr.open_reader(url, filters=[("x", ">", 4)], **store.options), url, mode="overwrite", **store.options
    )
    assert xs(url, **store.options) == [5, 6, 7, 8]


def test_types_come_back_for_a_shard_or_a_glob_and_not_for_a_replaced_file(tmp_path):
    table = pa.table({"z": [True, False], "a": pa.array([1, 2], pa.int8())})
    files = tfr.write_table(table, tmp_path / "x@2").files
    assert tfr.read_table(files[1]).equals(table[1:])
    assert tfr.read_table(tmp_path / "x-*").equals(table)

    tfr.write_table(table, tmp_path / "one")
    save(tmp_path / "one", [example(y=7, b=8)] * 2)  # of the very same size
    with pytest.warns(tfr.TFRecordWarning, match="one'.*differs from the manifest"):
        assert tfr.read_table(tmp_path / "one").to_pydict() == {"b": [8, 8], "y": [7, 7]}
    tfr.write_table(table, tmp_path / "one", manifest=False, embed_schema=False)
    assert tfr.infer_schema(tmp_path / "one").to_arrow().types == [pa.int64()] * 2


def test_a_manifest_tells_of_a_file_cut_between_records(path):
    tfr.write_table(pa.table({"x": [1, 2]}), path)
    save(path, load(path)[:1])
    with pytest.raises(tfr.CorruptRecordError, match="differs from the manifest"):
        tfr.count_records(path)
    with pytest.warns(tfr.LossWarning, match="differs from the manifest"):
        assert tfr.count_records(path, on_corrupt="skip") == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=3), "format version 3.*Upgrade"),
        (lambda m: m["schema"].update(format_version=4), "format version 4.*Upgrade"),
        (lambda m: m.pop("files"), "damaged"),
        (lambda m: m["files"][0].update(path="../outside"), "outside the folder"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused_by_name(tmp_path, edit, message):
    tfr.write_table(pa.table({"x": [1]}), tmp_path)
    (manifest,) = (tmp_path / ".arrow_tfr").iterdir()
    edit(document := json.loads(manifest.read_text()))
    manifest.write_text(json.dumps(document))
    with pytest.raises(tfr.TFRecordError, match=f"{manifest.name}.*{message}"):
        xs(tmp_path)
    with pytest.raises(tfr.TFRecordError, match=message):
        tfr.write_table(pa.table({"x": [1]}), tmp_path, mode="overwrite")
    assert len(data_files(tmp_path)) == 1


def test_limit_stops_before_damage_and_the_path_column_names_each_file(tmp_path):
    first, second = save(tmp_path / "a", [example(x=1)]), tmp_path / "b"
    second.write_bytes(frames([example(x=2), example(x=3)])[:-1])
    df = pd.read_tfrecord(tmp_path, limit=2, include_path_column=True)
    assert df.to_dict("list") == {"x": [1, 2], "path": [str(first), str(second)]}
    assert tfr.read_table(tmp_path, limit=0).schema.names == ["x"]
