"""Small inputs that claim to be huge are refused or handled quickly, in little memory."""

import json
import struct
import subprocess
import sys
import zlib

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import example, header, save


def within_a_gigabyte(code, folder):
    """Run code in a new process, and return its error message or its output."""
    script = (
        f"import arrow_tfr as tfr, pyarrow as pa\ntry:\n    {code}\nexcept tfr.TFRecordError as error:\n    "
        "print(error)\n"
        "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    text, _, kilobytes = done.stdout.strip().rpartition("\n")
    assert int(kilobytes) < 1 << 20
    return text


def zeros(gigabytes, start=b""):
    """Return a zlib stream that inflates to so many zeros, less its end."""
    stream = zlib.compressobj()
    head = stream.compress(start) + stream.flush(zlib.Z_FULL_FLUSH)
    return head + (stream.compress(bytes(1 << 24)) + stream.flush(zlib.Z_FULL_FLUSH)) * 64 * gigabytes


def png_of(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = zlib.compress(bytes((width + 1) * height), 1)
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def test_a_zlib_cell_inflates_no_further_than_its_declared_shape(tmp_path):
    save(tmp_path / "f", [example(m=zeros(3))])
    code = 'tfr.read_table("f", types={"m": "tensor<uint8, 2, 2>"}, encodings={"m": "zlib"})'
    assert "inflates to more than 4 bytes" in within_a_gigabyte(code, tmp_path)


def test_adoption_keeps_to_the_largest_record_size(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.tfrecord").write_bytes(zeros(3, header(3 << 30)))
    assert "max_record_size" in within_a_gigabyte(
        'tfr.write_records([{"x": 1}], "d", mode="append")', tmp_path
    )


def test_a_tfds_file_template_cannot_make_huge_names(tmp_path):
    split = {
        "name": "train",
        "shardLengths": [1] * 1000,
        "filepathTemplate": "{DATASET}" * 2000 + "{SHARD_INDEX}",
    }
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "n" * 1000, "splits": [split]}))
    assert "more than 1,024 characters" in within_a_gigabyte('tfr.read_table(".", split="train")', tmp_path)


@pytest.mark.parametrize(("size", "columns"), [(700_000_000, 1), (10_000_000, 70)])
def test_huge_optional_tensors_that_a_record_lacks_are_not_filled_with_nulls(tmp_path, size, columns):
    tfr.write_tfds(pa.table({"x": [1]}), folder := tmp_path / "t")
    features = json.loads((folder / "features.json").read_text())
    tensor = {"shape": {"dimensions": [str(size)]}, "dtype": "float32", "optional": True}
    features["featuresDict"]["features"] |= {f"t{n}": {"tensor": tensor} for n in range(columns)}
    (folder / "features.json").write_text(json.dumps(features))
    assert "over the limit" in within_a_gigabyte('tfr.read_table("t", split="train")', tmp_path)


def test_a_csv_with_too_many_columns_is_refused_before_it_is_parsed(tmp_path):
    pytest.importorskip("duckdb")
    (tmp_path / "a.csv").write_text("".join(",".join(f"{c}{n}" for n in range(100_000)) + "\n" for c in "c1"))
    code = (
        'from arrow_tfr._api.converting import convert_source; convert_source(["a.csv"], "b", None, None, '
        "{}, id)"
    )
    assert "more than 10,000 columns" in within_a_gigabyte(code, tmp_path)


def test_pictures_in_a_report_or_a_notebook_share_a_budget_of_pixels(tmp_path):
    pytest.importorskip("PIL")
    tfr.write_table(pa.table({"image": [png_of(1, 49_000_000)]}), tmp_path / "thin")
    tfr.write_table(pa.table({"images": [[png_of(7000, 7000)] * 4] * 5}), tmp_path / "many")
    assert "1 x 49000000 is too large" in within_a_gigabyte('print(tfr.profile("thin").to_html())', tmp_path)
    assert within_a_gigabyte('print(tfr.open_dataset("many")._repr_html_())', tmp_path).count("<img") == 1
