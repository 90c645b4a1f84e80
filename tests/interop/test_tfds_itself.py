"""Against TensorFlow Datasets, on local folders."""

import io
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import dask
from arrow_tfr_registry.parser_code import parsing_code
from oracle import TFDS_FOLDERS, frame_rows


def plain(value, tf):
    if isinstance(value, dict):
        return {key: plain(item, tf) for key, item in value.items()}
    if isinstance(value, tf.data.Dataset):
        return [plain(step, tf) for step in value]
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    return np.asarray(tf.cast(value, tf.float32) if value.dtype == tf.bfloat16 else value).tolist()


def loaded(tfds, tf, folder, decodes=False):
    """Its features, and its rows with images and lazy audio as they are stored."""
    builder = tfds.builder_from_directory(folder)

    def decoders(feature):
        if isinstance(feature, tfds.features.Image | tfds.features.Video) or getattr(
            feature, "_lazy_decode", False
        ):
            return tfds.decode.SkipDecoding()
        if isinstance(feature, tfds.features.Sequence):
            return decoders(feature.feature)
        return (
            {key: found for key, child in feature.items() if (found := decoders(child))}
            if isinstance(feature, tfds.features.FeaturesDict)
            else None
        )

    config = tfds.ReadConfig(interleave_cycle_length=1)
    rows = builder.as_dataset(
        split="train",
        decoders=None if decodes else decoders(builder.info.features) or None,
        read_config=config,
    )
    return builder.info.features, [plain(row, tf) for row in rows]


def assert_same(ours, theirs):
    """TFDS gives a Sequence of dicts as a dict of lists, text as bytes, and an absent value as the least."""
    if isinstance(theirs, dict):
        assert isinstance(ours, list) or ours.keys() == theirs.keys()
        for key, item in theirs.items():
            assert_same([row[key] for row in ours] if isinstance(ours, list) else ours[key], item)
    elif isinstance(ours, dict):  # The loader gives a dict of lists, and TFDS a Dataset of dicts.
        for key, item in ours.items():
            assert_same(item, [row[key] for row in theirs])
    elif isinstance(theirs, list) and ours is not None:
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif ours is None:
        assert np.ravel(theirs)[0] in (b"", False) or np.ravel(theirs)[0] <= -128
    else:
        assert (ours.encode() if isinstance(ours, str) else ours) == theirs


def row_of(batch):
    if isinstance(batch, dict):
        return {key: row_of(value) for key, value in batch.items()}
    return listed(batch)[0]


def listed(value):
    return [listed(value[i]) for i in range(len(value))] if isinstance(value, tfr.Ragged) else value.tolist()


@pytest.mark.parametrize("name", TFDS_FOLDERS)
def test_each_folder_reads_as_in_tfds_and_loads_there_when_written_again(tfds, tf, tmp_path, name):
    folder = TFDS_FOLDERS[name]
    features, expected = loaded(tfds, tf, folder)
    df = pd.read_tfrecord(folder, split="train")
    assert_same(frame_rows(df), expected)
    assert_same(frame_rows(dd.read_tfrecord(folder, split="train").compute()), expected)
    if name != "optional":
        assert_same([row_of(batch) for batch in tfr.Loader(folder, 1, False, split="train")], expected)
    tfr.write_tfds({"train": df}, tmp_path, name="again")
    again, rows = loaded(tfds, tf, tmp_path)
    assert (again.to_json(), rows) == (features.to_json(), expected)
    assert repr(again) == repr(features)


@pytest.mark.parametrize("kind", ["pandas", "dask"])
def test_a_plain_frame_loads(tfds, tf, framework, tmp_path, kind):
    def image(value, format_):
        framework("PIL.Image").fromarray(np.full((4, 6, 3), value, np.uint8)).save(
            file := io.BytesIO(), format_
        )
        return file.getvalue()

    df = pd.DataFrame(
        {
            "label": pd.Categorical(["dog", "cat", None, "dog"]),
            "image": [image(10 * i, ["PNG", "JPEG"][i % 2]) for i in range(4)],
            "boxes": [[[1, 2], [3]], [], [[]], [[4]]],
            "m": list(np.arange(16, dtype=np.float32).reshape(4, 2, 2)),
            "exact": [0.1, 0.2, 0.3, 0.4],
            "text": list("abcé"),
        }
    )
    with dask.config.set({"dataframe.convert-string": False}):
        tfr.write_tfds(
            {"train": dd.from_pandas(df, 2) if kind == "dask" else df},
            tmp_path / "pets/1.2.3",
            float64="exact",
        )
    features, rows = loaded(tfds, tf, tmp_path / "pets/1.2.3", decodes=True)
    assert (features["label"].names, [row.pop("label") for row in rows]) == (["cat", "dog"], [1, 0, -1, 1])
    assert np.abs(np.array([row.pop("image") for row in rows]).mean((1, 2, 3)) - [0, 10, 20, 30]).max() < 1
    assert_same(frame_rows(df.drop(columns=["label", "image"])), rows)


@pytest.mark.parametrize("seed", range(20))
def test_our_spec_parses_ragged_columns(tf, seed):
    chance = np.random.default_rng(seed)
    element, make = [
        ("int64", int),
        ("float32", float),
        ("binary", lambda n: b"%d" % n),
        ("list<int64, 2>", lambda n: [int(n), 1]),
    ][seed % 4]

    def nested(depth):
        return [nested(depth - 1) for _ in range(chance.integers(4))] if depth else make(chance.integers(99))

    schema = tfr.Schema(
        [tfr.Field(f"r{d}", "list<" * d + element + ">" * d, encoding="ragged") for d in (2, 3)]
    )
    table = pa.Table.from_pylist([{"r2": nested(2), "r3": nested(3)} for _ in range(12)], schema.to_arrow())
    records = tfr.encode(table, schema=schema).to_pylist()
    exec(parsing_code(schema), module := {})
    for parsed in (tf.io.parse_example(records, schema.to_feature_spec()), module["parse"](records)):
        assert {name: value.to_list() for name, value in parsed.items()} == table.to_pydict()


def test_an_audio_feature_of_the_older_form_loads_when_written_back(tfds, tmp_path):
    tfr.write_tfds(pa.table({"sound": [[1, 2, 3]]}), old := tmp_path / "old")
    prefix = "tensorflow_datasets.core.features."
    content = {"file_format": None, "shape": [None], "dtype": "int64", "sample_rate": 8000}
    audio = {"type": f"{prefix}audio_feature.Audio", "content": content}
    (old / "features.json").write_text(
        json.dumps({"type": f"{prefix}features_dict.FeaturesDict", "content": {"sound": audio}})
    )
    tfr.write_tfds(tfr.read_table(old, split="train"), tmp_path / "new")
    builder = tfds.builder_from_directory(str(tmp_path / "new"))
    assert builder.info.features["sound"].sample_rate == 8000
    assert [row["sound"].numpy().tolist() for row in builder.as_dataset(split="train")] == [[1, 2, 3]]
