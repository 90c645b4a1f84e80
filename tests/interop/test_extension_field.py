"""Other tools see the same keys and values in a file with the extension field as in one without."""

import decimal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr

TABLE = pa.table(
    {
        "x": [0.1, 123456789.0],
        "l": [[1e-40, 0.3], [0.7, 2.0]],
        "d": [decimal.Decimal("1234567.89"), decimal.Decimal("0.01")],
        "u": pa.array([2**63 + 5, 1], pa.uint64()),
        "s": [None, {"a": 1}],
    }
)


def both(tmp_path, **options):
    tfr.write_table(TABLE, tmp_path / "exact", **options)
    tfr.write_table(TABLE, tmp_path / "rounded", float64="float32", embed_schema=False, **options)
    return str(tmp_path / "exact"), str(tmp_path / "rounded")


@pytest.mark.parametrize("sequence", [None, "l"])
def test_tensorflows_parsers(tf, tmp_path, sequence):
    def parsed(path):
        spec, (records,) = tfr.infer_schema(path).to_feature_spec(), tf.data.TFRecordDataset(path).batch(9)
        found = (
            tf.io.parse_sequence_example(records, *spec)[:2]
            if sequence
            else [tf.io.parse_example(records, spec)]
        )
        return {key: value.to_list() for part in found for key, value in part.items()}

    exact, rounded = map(parsed, both(tmp_path, sequence=sequence))
    assert exact == rounded and exact["x"] == [[np.float32(0.1)], [123456792.0]]


def test_the_tfrecord_package(tf, tmp_path):
    """It runs in a process of its own, because its messages clash with TensorFlow's."""
    code = "import sys, tfrecord; print(next(tfrecord.tfrecord_loader(sys.argv[1], None))['l'].tolist())"
    exact, rounded = (
        subprocess.check_output([sys.executable, "-c", code, path], text=True) for path in both(tmp_path)
    )
    assert exact == rounded == f"{np.float32([1e-40, 0.3]).tolist()}\n"


def test_tfds(tfds, tmp_path):
    tfr.write_tfds(TABLE.select(["x", "l"]), tmp_path / "data/1.0.0")
    dataset = tfds.builder_from_directory(str(tmp_path / "data/1.0.0")).as_dataset(split="train")
    assert [float(row["x"]) for row in dataset] == np.float32([0.1, 123456789.0]).tolist()
    assert tfr.read_table(tmp_path / "data/1.0.0")["x"].to_pylist() == [0.1, 123456789.0]
