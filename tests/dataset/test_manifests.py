"""A manifest is checked once, against a declared shape."""

import json

import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr

DEEP = "[" * 100_000 + "]" * 100_000
WRONG = [-1, 1.5, "\x1b[2J", [["a"]], {"a": [1]}, True]


def stored(tmp_path, name):
    df = pd.DataFrame(
        {"x": range(9000), "c": pd.Categorical(["a"] * 9000)}, index=pd.RangeIndex(9000, name="i")
    )
    df.to_tfrecord(f"{tmp_path}/{name}")
    (manifest,) = tmp_path.rglob("*.json")
    return manifest, json.loads(manifest.read_text())


def places(document):
    yield from ((document, key) for key in document if key != "format_version")
    yield from ((document["files"][0], key) for key in document["files"][0])
    yield from ((document["notes"], key) for key in ("index", "labels", "backends", "categories", "complete"))
    yield from [(document["notes"]["categories"], "c"), (document["files"][0]["offsets"][0], 0)]


@pytest.mark.parametrize("name", ["d/", "file"])
def test_any_wrong_value_is_our_error_and_names_the_manifest(tmp_path, name):
    manifest, document = stored(tmp_path, name)
    for holder, key in list(places(document)):
        right = holder.get(key, {}) if isinstance(holder, dict) else holder[key]
        for holder[key] in WRONG:
            if (key, holder[key]) in [
                ("path", WRONG[2]),
                ("keep_history", True),
                ("statistics", WRONG[2]),
                *((key, WRONG[4]) for key in ("notes", "labels", "categories")),
            ]:
                continue  # These can be.
            manifest.write_text(json.dumps(document))
            with pytest.raises(tfr.TFRecordError, match=f"{manifest.name}|'c'") as caught:
                pd.read_tfrecord(f"{tmp_path}/{name}")
            assert "\x1b" not in str(caught.value)
        holder[key] = right
    for text in (DEEP, "[]", "{", json.dumps(document).replace('"notes": {', f'"notes": {{"a": {DEEP},')):
        manifest.write_text(text)
        with pytest.raises(tfr.CorruptRecordError, match=f"{manifest.name}.*damaged"):
            tfr.count_records(f"{tmp_path}/{name}")


def test_unknown_keys_are_ignored_unless_they_are_required(tmp_path):
    manifest, document = stored(tmp_path, "d/")
    document["later"] = document["files"][0]["later"] = document["notes"]["later"] = {"a": 1}
    manifest.write_text(json.dumps(document))
    assert tfr.count_records(tmp_path / "d") == 9000
    manifest.write_text(json.dumps(document | {"requires": ["later"]}))
    for call in (tfr.count_records, lambda url: tfr.write_records([{"x": 1}], url, mode="overwrite")):
        with pytest.raises(tfr.SchemaError, match="'later'.*Upgrade"):
            call(tmp_path / "d")


def test_a_commit_that_is_missing_from_a_log_is_named(tmp_path):
    for _ in range(3):
        tfr.write_records([{"x": 1}], tmp_path, mode="append")
    (tmp_path / ".arrow_tfr/commit.000002.json").unlink()
    with pytest.raises(tfr.CorruptRecordError, match="commit.000002.json.*missing"):
        tfr.read_table(tmp_path)


def nested(wrap, value, depth=1000):
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("depth", [200, 1000])
@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"a": inner}], ids=["list", "dict"])
def test_cells_nested_past_the_limit_are_refused_by_their_column(path, wrap, depth):
    cell = nested(wrap, 1, depth)
    writes = [lambda: pd.DataFrame({"deep": pd.Series([cell], dtype=object)}).to_tfrecord(path)]
    if depth == 1000:
        writes += [
            lambda: tfr.write_records([{"deep": cell}], path),
            lambda: tfr.write_records(iter([{"deep": cell}]), path),
        ]
    for write in writes:
        with pytest.raises(tfr.SchemaError, match="'deep'"):
            write()


def test_types_and_json_nested_past_the_limit_are_refused(path):
    type_ = nested(lambda inner: pa.struct({"a": inner}), pa.int64())
    for call in (
        lambda: tfr.Field("deep", type_),
        lambda: tfr.write_table(pa.RecordBatchReader.from_batches(pa.schema({"deep": type_}), []), path),
    ):
        with pytest.raises(tfr.SchemaError, match="'deep' is nested"):
            call()
    with pytest.raises(tfr.SchemaError, match="not schema JSON"):
        tfr.Schema.from_json(DEEP)
