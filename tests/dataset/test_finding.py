"""Which files a source means."""

import io
import struct
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import CORPUS, example, frames, needs_corpus, save


def xs(source, **options):
    return tfr.read_table(source, **options)["x"].to_pylist()


@pytest.mark.parametrize("source", ["*.tfrecord", "**", "", "[0-9]*"])
def test_files_at_the_root_of_an_archive(tmp_path, source):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for i in range(12):
            archive.writestr(f"{i}.tfrecord", frames([example(x=i)]))
    url = f"zip://{source}::{tmp_path}/a.zip"
    assert xs(url) == xs(tfr.list_files(url)) == list(range(12))


@pytest.mark.parametrize("name", ["beam-temp-x/f", "sub/beam-temp-x/f", "f._COPYING_", "f.tfrecord.spec"])
def test_what_other_tools_have_not_finished_or_keep_beside_their_data_is_ignored(tmp_path, name):
    save(tmp_path / "data", [example(x=1)])
    assert xs(save(tmp_path / name, [example(x=2)])) == [2]
    assert xs(tmp_path) == xs(tmp_path / "*") == xs(tmp_path / "**") == [1]


def test_a_spec_file_is_data_if_we_wrote_it_or_a_glob_spells_it(tmp_path):
    save(tmp_path / "theirs.spec", [example(x=1)])
    tfr.write_records([{"x": 2}], tmp_path / "ours.spec")
    assert (xs(tmp_path), xs(tmp_path / "*"), xs(tmp_path / "*.spec")) == ([2], [2], [2, 1])


@needs_corpus
def test_a_spec_file_is_not_counted():
    assert tfr.count_records(CORPUS / "agents-antmaze") == 18


def test_an_underscore_hides_neither_a_hive_folder_nor_what_a_glob_spells(tmp_path):
    save(tmp_path / "hive/_c0=1/a", [example(x=1)])
    save(tmp_path / "hive/_c0=1/_temporary/a", [example(x=0)])
    assert (
        tfr.read_table(tmp_path / "hive").to_pydict()
        == tfr.read_table(tmp_path / "hive/*").to_pydict()
        == {"x": [1], "_c0": [1]}
    )
    save(tmp_path / "d/__x-train.tfrecord-00000-of-00001", [example(x=2)])
    assert xs(tmp_path / "d/__x-train.tfrecord-*") == xs(tmp_path / "*/__x*") == [2]
    for source in ("d", "d/*"):
        with pytest.raises(FileNotFoundError, match="Skipped '__x-train"):
            xs(tmp_path / source)


def test_documents_beside_data_are_passed_over_but_not_what_may_be_damaged(store):
    np.savez(archive := io.BytesIO(), a=[1])
    store.put("d/shard", frames([example(x=1)]))
    store.put("d/z.txt", frames([example(x=2)]))
    for name, content in {
        "LICENSE": b"MIT\n",
        "labels.txt": "é\n".encode(),
        "README.x.txt": b"#",
        "a.index.npz": archive.getvalue(),
    }.items():
        store.put(f"d/{name}", content)
    assert xs(f"{store.url}/d", **store.options) == xs(f"{store.url}/d/*", **store.options) == [1, 2]
    for name in ("other", "notes.txt"):
        store.put(f"{name}.d/{name}", b"\1" + frames([example(x=3)])[1:])
        with pytest.raises(tfr.CorruptRecordError, match=f"{name}.*glob"):
            xs(f"{store.url}/{name}.d", **store.options)


def hadoop(codec):
    data = frames([example(x=i) for i in range(99)])
    packed = pa.compress(data, codec, asbytes=True)
    return struct.pack(">II", len(data), len(packed)) + packed


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (hadoop("snappy"), "Hadoop's Snappy. Unpack"),
        (hadoop("lz4_raw"), "Hadoop's LZ4.*Unpack"),
        (pa.compress(b"x" * 99, "lz4", asbytes=True), "LZ4. Unpack"),
        (bytes.fromhex("83af70d10d884a3f00000000000000004000000000000000"), "ArrayRecord.*write_records"),
    ],
    ids=["snappy", "lz4", "lz4 frame", "array_record"],
)
def test_a_neighbouring_format_is_named_with_the_way_out(path, content, named):
    path.write_bytes(content)
    with pytest.raises(tfr.CorruptRecordError, match=named):
        xs(path)


def test_a_suffix_is_honoured_or_refused(tmp_path):
    tfr.write_records([b"a"], tmp_path / "x.deflate")
    assert zlib.decompress((tmp_path / "x.deflate").read_bytes()) == frames([b"a"])
    for name in ("x.zstd", "x.lzma", "x@2.ZSTD"):
        with pytest.raises(tfr.OptionError, match="Use .gz"):
            tfr.write_records([b"a"], tmp_path / name)


def test_sets_numbered_with_no_total_are_told_apart(tmp_path):
    for name in ("a/x-train.tfrecord-00000", "a/x-train.tfrecord-00001", "b/part-00000", "b/part-r-00001"):
        save(tmp_path / name, [example(x=1)])
    assert xs(tmp_path / "a") == xs(tmp_path / "b") == [1, 1]
    save(tmp_path / "a/x-test.tfrecord-00000", [example(x=1)])
    with pytest.warns(tfr.TFRecordWarning, match=r"several.*x-test.tfrecord-\*.*x-train.tfrecord-\*"):
        xs(tmp_path / "a")
    with pytest.raises(FileExistsError, match="more than one dataset"):
        tfr.write_records([b""], tmp_path / "a", mode="overwrite")


@pytest.mark.parametrize("name", ["citations-b.tfrecord", "authors", "data.txt"])
@pytest.mark.parametrize(
    "content", [b"version https://git-lfs.github.com/spec/v1\n", b"\x1f\x8b\x08\0damaged gzip"]
)
def test_what_may_stand_for_data_is_never_taken_for_a_document(tmp_path, name, content):
    save(tmp_path / "a", [example(x=1)])
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tfr.CorruptRecordError, match=name):
        xs(tmp_path)
