"""TFDS folders, with no TFDS. tests/interop holds the values against TFDS itself."""

import json
import shutil
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import dask
from oracle import TFDS, TFDS_FOLDERS, example, frame_rows, frames, load, needs_tfds, parse, save

SPLITS = TFDS / "splits/small/1.0.0"


def edited(folder, name, change):
    document = json.loads((folder / name).read_text())
    change(document)
    (folder / name).write_text(json.dumps(document))
    return folder


@pytest.fixture
def copy(tmp_path):
    folder = shutil.copytree(SPLITS, tmp_path / "copy", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    return folder


@pytest.mark.parametrize("name", TFDS_FOLDERS)
def test_each_folder_reads_alike_everywhere_and_is_written_again_as_it_was(tmp_path, name):
    folder = TFDS_FOLDERS[name]
    df, schema = pd.read_tfrecord(folder, split="train"), tfr.Schema.from_tfds(folder)
    assert (
        tfr.infer_schema(folder, split="train")
        == schema
        == tfr.Registry().register("s", schema).schema
        == tfr.Registry().get("s").schema
    )
    assert len(df) == tfr.count_records(folder, split="train") == len(tfr.open_dataset(folder, split="train"))
    lazy = dd.read_tfrecord(folder, split="train")
    assert repr(frame_rows(lazy.compute())) == repr(frame_rows(df))
    for number, data in enumerate(
        (df, lazy if name == "episodes" else tfr.open_dataset(folder, split="train"))
    ):
        result = tfr.write_tfds(
            {"train": data}, tmp_path / str(number), name="d", schema=schema if data is lazy else None
        )
        assert result.schema == schema
        assert tfr.read_table(tmp_path / str(number), split="train").equals(
            tfr.read_table(folder, split="train")
        )
        if name not in ("tensors", "audio"):  # Their zlib streams may differ.
            assert list(map(parse, load(*result.files))) == list(
                map(parse, tfr.read_records(folder, split="train"))
            )


@needs_tfds
def test_the_types_of_each_kind_of_feature():
    def types(name):
        return {
            f["name"]: f["type"]
            for f in json.loads(tfr.Schema.from_tfds(TFDS_FOLDERS[name]).to_json())["fields"]
        }

    assert (
        types("episodes")["steps"]
        == "list<struct<is_last: bool, obs: struct<image: binary, state: list<float32, 2>>, reward: float32>>"
    )
    assert (
        types("tensors").items()
        >= {
            "fixed": "tensor<int32, 2, 3>",
            "strs": "list<binary, 2>",
            "var_mid": "list<list<int64>, 2>",
        }.items()
    )
    assert (types("scalars")["s"], types("scalars")["text"], types("video")["video"]) == (
        "binary",
        "string",
        "list<binary>",
    )
    assert tfr.read_table(TFDS_FOLDERS["optional"], split="train")["i"].to_pylist() == [0, None, 2]
    labelled = tfr.Schema.from_tfds(TFDS_FOLDERS["labels"])
    assert (len(labelled["label"].labels), len(labelled["meta"].labels["kind"]), labelled["anon"].labels) == (
        3,
        2,
        None,
    )


@needs_tfds
def test_every_slice_picks_tfdss_rows_from_just_its_shards():
    def shard(name):
        return SPLITS / f"splits-{name[:-1]}.tfrecord-0000{name[-1]}-of-00004"

    cases = json.loads((TFDS / "splits/slices.json").read_text()) | {
        "train[:0shard]": [],
        "train[7:5]": "ERR",
        "tarin": "ERR",
    }
    for expression, parts in cases.items():
        if isinstance(parts, str):
            with pytest.raises(tfr.OptionError, match=r"train \(101 rows\), test \(10 rows\)"):
                tfr.read_table(SPLITS, split=expression)
            continue
        expected = tfr.decode(
            [r for name, skip, take in parts for r in load(shard(name))[skip:][:take]],
            schema=tfr.Schema.from_tfds(SPLITS),
        )
        ds = tfr.open_dataset(SPLITS, split=expression)
        assert (
            tfr.read_table(SPLITS, split=expression).to_pylist()
            == ds.take(range(len(ds))).to_pylist()
            == expected.to_pylist()
        )
        assert tfr.list_files(SPLITS, split=expression) == [str(shard(name)) for name, _, _ in parts]
        assert tfr.count_records(SPLITS, split=expression) == len(expected)


@needs_tfds
def test_a_missing_or_short_shard_is_named(cli, copy):
    short = copy / "splits-train.tfrecord-00001-of-00004"
    short.write_bytes(frames(load(short)[:-1]))
    for read in (
        tfr.read_table,
        tfr.count_records,
        tfr.open_dataset,
        lambda *a, **k: dd.read_tfrecord(*a, **k).compute(),
    ):
        with pytest.raises(tfr.CorruptRecordError, match=f"{short.name}.*24 records.*says 25"):
            read(copy, split="train")
    for path in copy.glob("splits-test*"):
        path.unlink()
    with pytest.raises(FileNotFoundError, match="splits-test.tfrecord-00000"):
        tfr.read_table(copy, split="test")
    report = cli("verify", copy, status=1).out
    assert (
        short.name in report,
        "splits-test" in report,
        len(tfr.read_table(copy, split="train[2shard]")),
    ) == (True, True, 26)


@needs_tfds
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("dataset_info.json", lambda d: d.update(fileFormat="array_record"), "array_record, not TFRecord"),
        *(
            (
                "dataset_info.json",
                lambda d, t=template: d["splits"][0].update(filepathTemplate=t),
                "leaves the folder",
            )
            for template in ("../{SHARD_INDEX}", "/etc/{SHARD_INDEX}", "s3://b/{SHARD_INDEX}")
        ),
        ("dataset_info.json", lambda d: d.update(name="../x"), "leaves the folder"),
        ("dataset_info.json", lambda d: d["splits"][0].pop("shardLengths"), "shardLengths"),
        (
            "features.json",
            lambda d: d["featuresDict"]["features"]["id"]["tensor"].update(dtype="complex64"),
            "complex64",
        ),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(copy, name, change, message):
    with pytest.raises(tfr.SchemaError, match=f"{name}.*{message}"):
        tfr.read_table(edited(copy, name, change), split="train")


@needs_tfds
def test_an_unknown_class_is_never_imported_and_reads_as_its_raw_keys(copy):
    own = {"pythonClassName": "this.Custom", "jsonFeature": {"json": "{}"}}
    edited(copy, "features.json", lambda d: d["featuresDict"]["features"].update(label=own))
    with pytest.warns(tfr.TFRecordWarning, match="this.Custom.*raw keys"):
        assert (
            tfr.read_table(copy, split="test").to_pylist() == tfr.read_table(SPLITS, split="test").to_pylist()
        )
    assert "this" not in __import__("sys").modules
    (copy / "features.json").unlink()
    with pytest.warns(tfr.TFRecordWarning, match="no features.json"):
        assert tfr.read_table(copy, split="test").column_names == ["id", "label"]


@needs_tfds
def test_without_a_split_several_splits_are_an_error_and_the_commands_take_them_all(cli, tmp_path):
    with pytest.raises(tfr.OptionError, match="'train', 'test'.*split="):
        tfr.read_table(SPLITS)
    assert cli("count", SPLITS).out.strip() == "111"
    assert len(tfr.read_table(TFDS / "splits", split="test")) == 10
    assert "splits   train 101, test 10" in cli("inspect", SPLITS).out
    assert (
        f"({tfr.Schema.from_tfds(SPLITS)['label'].labels[0]})" in cli("head", SPLITS, "--split", "test").out
    )
    assert (
        cli("count", SPLITS, "--split", "train[:10%]").out,
        cli("schema", "register", "s", SPLITS).out,
    ) == ("10\n", "s:1\n")
    cli("convert", SPLITS, "small/2.0.0", "--split", "test[:4]", "--to", "tfds")
    assert tfr.read_table("small/2.0.0", split="test").equals(tfr.read_table(SPLITS, split="test[:4]"))
    assert json.loads(Path("small/2.0.0/dataset_info.json").read_text())["version"] == "2.0.0"


def png(color_type=2):
    return b"\x89PNG\r\n\x1a\n" + bytes(16) + bytes([8, color_type]) + bytes(8)


def classes(store, root):
    features = json.loads(store.fs.cat_file(f"{root}/features.json"))["featuresDict"]["features"]
    return {name: node["pythonClassName"].rpartition(".")[2] for name, node in features.items()}


def test_any_data_is_written_on_any_store_and_replaced_whole(store):
    def frame(*labels):
        return pd.DataFrame(
            {
                "y": pd.Categorical(labels),
                "image": png(),
                "blob": b"\xff",
                "r": [[[1], []]] * len(labels),
                "n": pd.array([None] * len(labels), "Int8"),
            }
        )

    url, options = f"{store.url}/cats/1.0.0", store.options
    items = iter([{"y": "cat", "image": png(0), "blob": png(), "r": [], "n": 1}])
    result = tfr.write_tfds(
        {"train": frame("dog", "dog", "ant"), "test": pa.Table.from_pandas(frame("cat")).to_reader()},
        url,
        max_rows_per_file=2,
        **options,
    )
    assert (result.schema["y"].labels, result.num_rows, len(result.files)) == (("ant", "dog", "cat"), 4, 3)
    assert classes(store, f"{store.root}/cats/1.0.0") == {
        "y": "ClassLabel",
        "image": "Image",
        "blob": "Tensor",
        "r": "Sequence",
        "n": "Tensor",
    }
    assert tfr.read_table(url, split="test", **options).to_pylist() == [
        {"blob": b"\xff", "image": png(), "n": None, "r": [[1], []], "y": 2}
    ]
    with pytest.raises(FileExistsError):
        tfr.write_tfds(frame("x"), url, **options)
    assert tfr.write_tfds(frame("x"), url, mode="ignore", **options).files == result.files
    tfr.write_tfds(items, url, mode="overwrite", types={"r": "list<int64>"}, **options)
    assert sorted(path.rpartition("/")[2] for path in store.fs.find(store.root)) == [
        "cats-train.tfrecord-00000-of-00001",
        "dataset_info.json",
        "features.json",
    ]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"t": pa.array([1], pa.timestamp("s"))}, {}, "'t' is timestamp.*TFDS cannot hold"),
        ({"m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))}, {}, "TFDS cannot hold"),
        ({"l": [[1], None]}, {}, "'l' has a null"),
        ({"y": pa.array([" a"]).dictionary_encode()}, {}, "label ' a'"),
        ({"x": [1]}, {"name": "my data"}, "name="),
        ({"x": [1]}, {"version": "1"}, "version="),
        ({"x": [1]}, {"mode": "append"}, "written whole"),
    ],
)
def test_what_tfds_cannot_hold_leaves_no_file(tmp_path, data, options, message):
    with pytest.raises(tfr.TFRecordError, match=message):
        tfr.write_tfds({"train": pa.table(data)}, tmp_path / "d", **options)
    assert list(tmp_path.iterdir()) == []


def test_an_overwrite_leaves_other_data_alone(tmp_path):
    save(tmp_path / "precious", [example(x=1)])
    with pytest.raises(FileExistsError, match="something else"):
        tfr.write_tfds(pa.table({"x": [1]}), tmp_path, name="d", mode="overwrite")


def labelled(path, *names):
    tfr.write_tfds(pd.DataFrame({"l": pd.Categorical(names)}), path)
    return path


@pytest.mark.parametrize("read", [tfr.read_table, pd.read_tfrecord, tfr.open_dataset])
def test_numbers_are_not_written_under_labels_that_mean_something_else(tmp_path, read):
    a, b, more = (
        read(labelled(tmp_path / "_".join(names), *names), split="train")
        for names in (["cat", "dog"], ["ant", "cat"], ["cat", "dog", "eel"])
    )
    write = pd.DataFrame.to_tfrecord if read is pd.read_tfrecord else tfr.write_table
    write(a, f"{tmp_path}/d/")
    with pytest.raises(tfr.SchemaError, match=r"label 0 for 'ant'.*for 'cat'"):
        write(b, tmp_path / "d", mode="append")
    with pytest.raises(tfr.SchemaError, match=r"both, split 'test': 'l' has the label 0 for 'ant'"):
        tfr.write_tfds({"train": a, "test": b}, tmp_path / "both")
    write(b, tmp_path / "d", mode="append", types={"l": "int64"})
    assert tfr.write_tfds({"train": a, "test": more}, tmp_path / "both").schema["l"].labels[-1] == "eel"


def test_a_stream_has_the_categories_of_all_its_batches(tmp_path):
    batches = [pa.record_batch({"l": pa.array([name]).dictionary_encode()}) for name in "bab"]
    result = tfr.write_tfds(pa.RecordBatchReader.from_batches(batches[0].schema, batches), tmp_path / "t")
    assert result.schema["l"].labels == ("b", "a")
    assert tfr.read_table(tmp_path / "t", split="train")["l"].to_pylist() == [0, 1, 0]


def test_a_dask_column_may_show_its_type_late(tmp_path):
    df = pd.DataFrame({"v": [[], [], [1.5], [2.5, 3.5]], "l": pd.Categorical(list("aabc"))})
    with dask.config.set({"dataframe.convert-string": False}):
        tfr.write_tfds(dd.from_pandas(df, 2), tmp_path / "t")
    assert tfr.read_table(tmp_path / "t", split="train").to_pydict() == {
        "v": list(df["v"]),
        "l": [0, 0, 1, 2],
    }


def test_a_short_shard_is_reported_where_damage_is_skipped(tmp_path, cli):
    (shard,) = tfr.write_tfds(pa.table({"x": [1, 2, 3]}), folder := tmp_path / "t").files
    save(Path(shard), load(Path(shard))[:2])
    for read in (tfr.read_table, tfr.open_dataset):
        with pytest.warns(tfr.TFRecordWarning, match="has 2 records, and dataset_info.json says 3"):
            assert len(read(folder, split="train", on_corrupt="skip")) == 2
    assert "lost the rest of 1 file" in cli("repair", folder, "out", "--split", "train").out


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_plain_write_to_a_tfds_folder_warns(tmp_path, mode):
    tfr.write_tfds(pa.table({"x": [1]}), tmp_path / "t")
    with pytest.warns(tfr.TFRecordWarning, match="write_tfds"):
        tfr.write_table(pa.table({"x": [2]}), tmp_path / "t", mode=mode)


def test_converting_a_tfds_folder_keeps_its_splits_and_features(cli):
    df = pd.DataFrame({"l": pd.Categorical(["a", "b"]), "o": [{"b": True}, {"b": False}]})
    schema = tfr.write_tfds({"train": df, "test": df[:1]}, "t").schema
    cli("convert", "t", "again", "--to", "tfds")
    cli("convert", "t", "joined", "--to", "tfds", "--as-split", "both")
    assert tfr.Schema.from_tfds("again") == tfr.Schema.from_tfds("joined") == schema
    assert (tfr.count_records("again", split="test"), tfr.count_records("joined", split="both")) == (1, 3)


def test_a_failed_overwrite_leaves_the_old_dataset_whole(tmp_path):
    tfr.write_tfds(pa.table({"x": [1]}), tmp_path, name="n")
    with pytest.raises(tfr.SchemaError, match="too long a name"):
        tfr.write_tfds(pd.DataFrame({"c" * 264: pd.Categorical(["a"])}), tmp_path, name="n", mode="overwrite")
    assert tfr.read_table(tmp_path, split="train").to_pydict() == {"x": [1]}
    assert not (tmp_path / ".arrow_tfr").exists()


def test_converting_several_folders_keeps_their_features_and_splits(cli):
    episodes = pa.table({"steps": [[{"a": 1}, {"a": 2}]], "y": pa.array(["cat"]).dictionary_encode()})
    schema = tfr.write_tfds({"train": episodes}, "a").schema
    tfr.write_tfds({"test": episodes, "train": episodes}, "b")
    cli("convert", "a", "b", "out", "--to", "tfds")
    assert tfr.Schema.from_tfds("out") == schema
    assert [tfr.count_records("out", split=split) for split in ("train", "test")] == [2, 1]


@pytest.mark.filterwarnings("ignore:.*raw keys")
@pytest.mark.parametrize("feature", ["custom", "undeclared", "no features.json"])
@pytest.mark.parametrize("copy", ["copy", "copy/", "copy@2"])
def test_a_copy_of_a_split_reads_as_the_split_does(cli, feature, copy):
    tfr.write_tfds(pa.table({"x": [1, 2], "y": [3, 4]}), "t")
    document = json.loads((path := Path("t/features.json")).read_text())
    document["featuresDict"]["features"]["y"] = {"pythonClassName": "my.Feature", "jsonFeature": {}}
    if feature == "undeclared":
        del document["featuresDict"]["features"]["y"]
    path.unlink() if feature == "no features.json" else path.write_text(json.dumps(document))
    cli("convert", "t", copy, "--split", "train")
    assert tfr.read_table(copy).to_pydict() == tfr.read_table("t", split="train").to_pydict()


def test_a_negative_percent_counts_from_the_end_even_where_it_rounds_to_no_row(tmp_path):
    tfr.write_tfds(pa.table({"x": range(30)}), tmp_path, name="n")
    counts = [
        tfr.count_records(tmp_path, split=f"train[{part}]") for part in ("-1%:", "99%:", ":-1%", "-10%:")
    ]
    assert counts == [0, 0, 30, 3]
