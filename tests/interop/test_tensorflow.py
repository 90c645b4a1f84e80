"""Real TensorFlow parses what we write, and we read what it writes."""

import datetime
import decimal
import random
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from arrow_tfr_registry.nesting import axes_of
from arrow_tfr_registry.parser_code import parsing_code
from oracle import example, save
from random_tables import random_column, random_type


def parse(tf, path, spec):
    batch = next(iter(tf.data.TFRecordDataset(str(path)).batch(1000)))
    if not isinstance(spec, tuple):
        return {key: as_list(value) for key, value in tf.io.parse_example(batch, spec).items()}
    context, lists, lengths = tf.io.parse_sequence_example(batch, *spec)
    parsed = {key: as_list(value) for key, value in (context | lists).items()}
    # Dense feature lists are padded to the longest in the batch.
    return parsed | {
        key: [row[:n] for row, n in zip(parsed[key], as_list(counts))] for key, counts in lengths.items()
    }


def as_list(tensor):
    return tensor.to_list() if hasattr(tensor, "to_list") else tensor.numpy().tolist()


def flat(value):
    return (
        [item for part in value for item in flat(part)]
        if isinstance(value, list)
        else []
        if value is None
        else [value]
    )


def pick(cell, path):
    if isinstance(cell, list):
        return [pick(item, path) for item in cell]
    return pick(cell[path[0]], path[1:]) if path and cell is not None else cell


def on_the_wire(type_):
    """What TensorFlow should find, by Arrow's own casts."""
    if pa.types.is_temporal(type_):
        return lambda value: pa.scalar(value, type_).value
    if pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return lambda value: float(np.float32(float(value)))
    if pa.types.is_uint64(type_):
        return lambda value: value - 2**64 * (value >= 2**63)
    return lambda value: value.encode() if isinstance(value, str) else value


@pytest.mark.filterwarnings("ignore::arrow_tfr.TFRecordWarning")
@pytest.mark.parametrize("record_type", ["Example", "SequenceExample"])
@pytest.mark.parametrize("seed", range(40))
def test_the_exported_spec_parses_random_tables_to_the_same_values(tf, path, record_type, seed):
    rng = random.Random(seed)
    while True:
        fields = [pa.field(name, random_type(rng), rng.random() < 0.5) for name in "abc"]
        table = pa.table(
            [random_column(rng, f.type, 7, 0.3 * f.nullable) for f in fields], schema=pa.schema(fields)
        )
        sequence = [
            f.name for f in fields if record_type != "Example" and axes_of(f.type)[0] and rng.random() < 0.5
        ]
        try:
            schema = tfr.write_table(table, path, record_type=record_type, sequence=sequence).schema
        except tfr.SchemaError:
            continue
        if not any(leaf.is_map for leaf in schema._leaves):
            break
    parsed = parse(tf, path, schema.to_feature_spec())
    assert sorted(parsed) == sorted(leaf.key for leaf in schema._leaves)
    for leaf in schema._leaves:
        convert = on_the_wire(leaf.value_type)
        for cell, found in zip(table[leaf.column].to_pylist(), parsed[leaf.key], strict=True):
            cell = pick(cell, leaf.key.split("/")[1:])
            expected = [
                [convert(v) for v in flat(step)] for step in ((cell or []) if leaf.in_lists else [cell])
            ]
            assert [flat(step) for step in (found if leaf.in_lists else [found])] == expected


def test_the_spec_has_dense_features_where_it_can_and_its_code_runs_as_printed(tf, path):
    hostile = "k'\"\n)]} import os"
    defaults = {
        "bool": True,
        "float32": float("inf"),
        "string": "é",
        "date32": datetime.date(1970, 1, 3),
        "decimal128(3, 1)": decimal.Decimal("1.5"),
    }
    schema = tfr.Schema(
        [
            tfr.Field(hostile, "tensor<int8, 2, 1>", nullable=False),
            tfr.Field("xy", "list<list<int8, 2>>"),
            tfr.Field("n", "int8"),
            *(tfr.Field(type_, type_, default=default) for type_, default in defaults.items()),
        ]
    )
    save(path, [example({hostile: [1, 2], "xy": [1, 2, 3, 4], "n": 5})])
    expected = {hostile: [[[1], [2]]], "xy": [[[1, 2], [3, 4]]], "n": [[5]]}
    expected |= {type_: [value] for type_, value in zip(defaults, [1, float("inf"), "é".encode(), 2, 1.5])}
    assert parse(tf, path, schema.to_feature_spec()) == expected
    assert parse(tf, path, schema.to_feature_spec(required=["n"])) == expected | {"n": [5]}
    exec(parsing_code(schema), module := {})
    (batch,) = tf.data.TFRecordDataset(str(path)).batch(2).map(module["parse"])
    assert {key: as_list(value) for key, value in batch.items()} == expected


@pytest.mark.filterwarnings("ignore:.*sequence=")
@pytest.mark.parametrize("sequence", [[], ["label"]])
def test_the_spec_reads_a_flat_list_in_either_place(tf, path, sequence):
    schema = (
        pd.DataFrame({"seqlen": [3], "label": [[1, 1, 1]]})
        .to_tfrecord(path, record_type="SequenceExample", sequence=sequence)
        .schema
    )
    assert parse(tf, path, schema.to_feature_spec(required=True)) == {"seqlen": [3], "label": [[1, 1, 1]]}
    exec(parsing_code(schema), module := {})
    context, lists = module["parse"](list(tfr.read_records(path)))
    assert ("label" in lists, "label" in context) == (bool(sequence), not sequence)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "float64"]
)
def test_encodings_are_tensorflows_own(tf, dtype):
    values = np.array([[1, 0, 1], [0, 1, 1]]).astype(dtype)
    type_ = pa.list_(pa.list_(pa.from_numpy_dtype(values.dtype), 3), 2)
    schema = tfr.Schema([tfr.Field(name, type_, encoding=name) for name in ("raw", "tensor")])
    (record,) = tfr.encode(pd.DataFrame({"raw": [values], "tensor": [values]}), schema=schema).to_pylist()
    blobs = tf.io.parse_single_example(record, schema.to_feature_spec(required=True))
    assert blobs["tensor"].numpy() == tf.io.serialize_tensor(values).numpy()
    assert np.frombuffer(blobs["raw"].numpy(), dtype).tolist() == values.ravel().tolist()
    filled = tf.make_tensor_proto(values[0, 0], shape=[2, 3]).SerializeToString()
    assert tfr.decode([example(tensor=filled)], schema=schema)["tensor"].to_pylist() == [[[1] * 3] * 2]


def test_a_tensor_that_lists_large_unsigned_values_keeps_them(tf):
    tensor = tf.make_tensor_proto(0, tf.uint64, shape=[2])
    tensor.uint64_val[:] = [1, 2**63 + 1]
    schema = tfr.Schema([tfr.Field("x", "list<uint64>", encoding="tensor")])
    assert tfr.decode([example(x=tensor.SerializeToString())], schema=schema)["x"].to_pylist() == [
        [1, 2**63 + 1]
    ]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_files_go_both_ways_in_each_compression(tf, path, tmp_path, compression):
    rng = random.Random(0)
    messages = [
        tf.train.Example(
            features={
                "feature": {
                    "x": {"int64_list": {"value": [i]}},
                    "b": {"bytes_list": {"value": [rng.randbytes(3000)]}},
                }
            }
        )
        for i in range(1000)
    ]
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for message in messages:
            writer.write(message.SerializeToString())
    table = tfr.read_table(path)
    assert table["x"].to_pylist() == list(range(1000))
    tfr.write_table(table, tmp_path / "table", compression=compression)
    tfr.write_records(messages, tmp_path / "messages", compression=compression)
    for name in ("table", "messages"):
        records = tf.data.TFRecordDataset(str(tmp_path / name), compression).as_numpy_iterator()
        assert [tf.train.Example.FromString(record).features for record in records] == [
            m.features for m in messages
        ]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("one.tfrecord", {}),
        ("s@3.gz", {}),
        ("odd [1]*?/", {"max_rows_per_file": 4}),
        ("hive", {"partition_on": ["a", "b"]}),
        ("plain/", {"manifest": False}),
    ],
)
@pytest.mark.parametrize("library", ["pandas", "dask"])
def test_tensorflow_finds_every_layout_through_the_pattern(tf, tmp_path, name, options, library):
    df = pd.DataFrame({"x": range(12), "a": [0, 1] * 6, "b": ["u/v", "*", "w"] * 4})
    result = (df if library == "pandas" else dd.from_pandas(df, 2)).to_tfrecord(
        f"{tmp_path}/{name}", **options
    )
    assert sorted(tf.io.gfile.glob(result.pattern)) == sorted(result.files)
    dataset = tf.data.TFRecordDataset(
        tf.data.Dataset.list_files(result.pattern), "GZIP" if name.endswith("gz") else ""
    )
    spec = result.schema.to_feature_spec(required=True)
    assert sorted(int(tf.io.parse_single_example(record, spec)["x"]) for record in dataset) == list(range(12))


def test_the_pattern_of_an_adopted_folder_covers_old_and_new_files_only(tf, tmp_path):
    save(tmp_path / "old", [example(x=1)])
    (tmp_path / "_SUCCESS").touch()
    result = tfr.write_table(pa.table({"x": [2]}), tmp_path, mode="append")
    assert sorted(tf.io.gfile.glob(result.pattern)) == sorted(result.files)


@pytest.mark.parametrize(
    "order",
    [
        "import tensorflow as tf, arrow_tfr as tfr; tfr.Example",
        "import arrow_tfr as tfr; tfr.Example; import tensorflow as tf",
    ],
)
def test_tensorflow_may_be_imported_before_or_after(tf, order):
    check = "data = tfr.encode(__import__('pyarrow').table({'x': [7]}))[0].as_py()\n"
    check += (
        "assert {m.FromString(data).SerializeToString() for m in (tfr.Example, tf.train.Example)} == {data}"
    )
    subprocess.run([sys.executable, "-c", f"{order}\n{check}"], check=True, capture_output=True)


def test_an_event_file_reads_as_a_table(tf, tmp_path):
    from tensorflow.core.util.event_pb2 import Event

    writer = tf.summary.create_file_writer(str(tmp_path))
    with writer.as_default():
        for step in (1, 2):
            tf.summary.write("loss", tf.constant(0.5), step=step)
    writer.close()
    first, *rows = tfr.read_table(tmp_path, message=Event).to_pylist()
    assert first["file_version"].startswith("brain.Event")
    assert [(row["step"], row["summary"]["value"][0]["tag"]) for row in rows] == [(1, "loss"), (2, "loss")]
