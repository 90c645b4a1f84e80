import decimal
import gzip
import json
import os
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import example, load, save


def test_json_lines_as_people_save_it(cli):
    rows = [{"z": "007", "day": "2026-01-01", "n": 1, "big": 2**53 + 1, "box": {"w": [1]}}] * 30_000 + [
        {"n": 2.5, "box": {"w": []}, "late": True}
    ]
    Path("in.ndjson").write_bytes(("\ufeff\r\n" + "\r\n\r\n".join(map(json.dumps, rows))).encode())
    cli("convert", "in.ndjson", "out")
    cli("convert", "out", "back.jsonl")
    back = list(map(json.loads, Path("back.jsonl").read_text().splitlines()))
    assert [{key: value for key, value in row.items() if value is not None} for row in back] == rows


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1}\n\n{"a": "x"}', "line 3: 'a'"),
        ('[{"a": 1},\n 2]', "line 2 is not an object"),
        ('{"a": 1}\n{"a": ', "line 2"),
        ('{"a": 1, "a": 2}', "'a' twice"),
        ('{"a": 1e400}', "line 1: 1e400 is too large"),
        ('{"a": 1.5}\n{"a": "NaN"}', "--types"),
    ],
)
def test_bad_json_lines_name_their_line(cli, text, cause):
    Path("in.jsonl").write_text(text)
    assert cause in cli("convert", "in.jsonl", "out", status=1).err


def test_json_lines_come_back_whole_under_their_schema(cli, path):
    price = pa.array([decimal.Decimal("19.99")], pa.decimal128(12, 2))
    table = pa.table(
        {
            "b": [[b"\xff\0"]],
            "s": [{"b": b"ab"}],
            "f": [float("inf")],
            "p": price,
            "t": pa.array([1], pa.timestamp("ms", "UTC")),
        }
    )
    tfr.Registry().register("s", tfr.write_table(table, path, float64="exact").schema)
    assert "base64" in cli("convert", path, "t.jsonl").err
    cli("convert", "t.jsonl", "back", "--schema", "s")
    assert tfr.read_table("back").equals(table)
    Path("n.jsonl").write_text('{"p": 19.99, "a": 1}\n{"a": "x"}')
    cli(
        "convert",
        "n.jsonl",
        "back",
        "--mode=overwrite",
        "--types",
        "p=decimal128(12,2)",
        "--types",
        "a=string",
        "--float64",
        "exact",
    )
    assert tfr.read_table("back").to_pydict() == {"p": [price[0].as_py(), None], "a": ["1", "x"]}


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    "array",
    [
        pa.array([86_399, None], pa.time32("s")),
        pa.array([1], pa.time64("ns")),
        pa.array([-90], pa.duration("ms")),
        pa.array([[1, 2], None, []], pa.list_(pa.timestamp("ns", "Europe/Oslo"))),
        pa.array([{"day": 3, "n": 0.5}], pa.struct({"day": pa.date32(), "n": pa.float32()})),
        pa.array([[("k", 7)]], pa.map_(pa.string(), pa.timestamp("s"))),
        pa.ExtensionArray.from_storage(pa.uuid(), pa.array([uuid.UUID(int=5).bytes], pa.binary(16))),
    ],
    ids=lambda array: str(array.type),
)
def test_what_json_spells_as_text_comes_back_at_any_depth(cli, path, array):
    tfr.Registry().register("s", tfr.write_table(pa.table({"c": array}), path).schema)
    cli("convert", path, "t.jsonl")
    assert cli("convert", "t.jsonl", "back", "--schema", "s").err == ""
    assert load("back") == load(path)


@pytest.mark.parametrize(
    ("type_", "text"),
    [("date32", "n/a"), ("timestamp[s]", "2026-01-01T00:00:00+01:00"), ("duration[ms]", "90 s")],
)
def test_text_that_is_no_such_time_names_its_line(cli, type_, text):
    put("t.jsonl", "{}\n" + json.dumps({"t": text}))
    assert (
        f"line 2: 't' holds '{text}'"
        in cli("convert", "t.jsonl", "out", "--types", f"t={type_}", status=1).err
    )


def test_decimals_keep_every_digit(cli):
    put("d.jsonl", '{"p": 12345678901234567.89}\n{"p": 0.123456789012345678}')
    cli("convert", "d.jsonl", "out", "--types", "p=decimal128(38,18)", "--float64", "exact")
    expected = [decimal.Decimal("12345678901234567.89"), decimal.Decimal("0.123456789012345678")]
    assert tfr.read_table("out")["p"].to_pylist() == expected


def test_base64_and_nan_are_never_taken_for_granted(cli, path):
    put("s.jsonl", '{"s": "Cash"}')
    assert "'s' is declared as binary" in cli("convert", "s.jsonl", "out", "--types", "s=binary").err
    err = cli("convert", save(path, [example(f=[1.5, float("nan")], s="NaN")]), "out.jl").err
    assert ("'f'" in err, "'s'" in err) == (True, False)


def test_an_object_reads_the_same_however_far_apart_its_keys_are(cli):
    for name, filler in (("near", ""), ("far", json.dumps({"pad": "." * 3_000_000}))):
        put(f"{name}.jsonl", f'{{"o": {{"x": 1}}}}\n{{"o": {{"y": 2}}}}\n{filler}\n{{"o": {{"z": "s"}}}}')
        cli("convert", f"{name}.jsonl", name)
        assert tfr.read_table(name)["o"][-1].as_py() == {"x": None, "y": None, "z": "s"}


@pytest.mark.parametrize(("suffix", "text"), [("json", '{"a": 1}'), ("jsonl", '{"a": 1}'), ("csv", "a\n1")])
@pytest.mark.parametrize("source", ["in", "in/*/*", "in/day=*"])
def test_a_folder_of_text_files_has_its_hive_columns(cli, suffix, text, source):
    pytest.importorskip("duckdb")
    for name in (f"day=1/part-0.{suffix}", f"day=2/part-0.{suffix}", "day=2/_SUCCESS"):
        put(f"in/{name}", text)
    assert cli("convert", source, "out").err == ""
    assert tfr.read_table("out").to_pydict() == {"a": [1, 1], "day": [1, 2]}


def test_json_files_beside_the_data_are_companions(cli):
    put("m/a.jsonl", '{"a": 1}')
    put("m/b.json", '{"a": 2}')
    assert "skipped 'b.json'" in cli("convert", "m", "out").err
    put("t/info.json", "{}")
    save(Path("t/train.tfrecord"), [example(a=3)])
    cli("convert", "t/*", "out", "--mode=overwrite")
    assert tfr.read_table("out").to_pydict() == {"a": [3]}


def test_a_pipe_is_read_and_a_cut_gzip_file_is_named(cli):
    read_end, write_end = os.pipe()
    with open(read_end, "rb"):
        with open(write_end, "wb") as pipe:
            pipe.write(b'{"a": 1}')
        cli("convert", f"/dev/fd/{read_end}", "out", "--from", "jsonl")
    assert tfr.read_table("out").to_pydict() == {"a": [1]}
    Path("cut.jsonl.gz").write_bytes(gzip.compress(b'{"a": 1}\n' * 1000)[:-20])
    assert (
        "cut.jsonl.gz: this cannot be read to its end" in cli("convert", "cut.jsonl.gz", "out", status=1).err
    )


def test_names_that_cannot_be_served_say_what_can(cli, path):
    save(path, [example(a=1)])
    assert "Use .gz" in cli("convert", path, "out.jsonl.zst", status=2).err
    assert "standard output" in cli("convert", path, "-", "--to", "jsonl", status=2).err
    put("lines.txt", '{"a": 1}\n' * 3)
    assert "--from" in cli("convert", "lines.txt", "out.parquet", status=1).err
    for packed in ("zip", "zst"):
        put(f"in.jsonl.{packed}", "")
        assert "Unpack it first" in cli("convert", f"in.jsonl.{packed}", "out", status=2).err


def test_a_folders_value_fills_each_row_that_has_none(cli):
    put("k/day=1/a.jsonl", '{"x": 1, "day": 7}\n{"x": 2}')
    put("k/day=1/b.jsonl", '{"x": 3}')
    cli("convert", "k", "out")
    assert tfr.read_table("out").to_pydict() == {"x": [1, 2, 3], "day": [7, 1, 1]}
    cli("convert", "k", "out", "--mode=overwrite", "--columns", "x")
    assert tfr.read_table("out").to_pydict() == {"x": [1, 2, 3]}


def test_output_is_spelled_as_pythons_json_spells_it(cli):
    chance = np.random.default_rng(0)
    floats = [
        *(chance.standard_normal(60) * 10.0 ** np.arange(-30, 30)),
        0.0,
        -0.0,
        1e15,
        1e16,
        1e-4,
        3.0,
        None,
    ]
    texts = (["plain", 'a "b"', "\\", "é\n\x00\x7f", "", None] * 12)[: len(floats)]
    table = pa.table(
        {
            "f": floats,
            'a"b': texts,
            "l": [[f or 1.0, 0.5] for f in floats],
            "g": pa.array(floats, pa.float32()),
        }
    )
    tfr.write_table(table, "in.tfrecord")
    cli("convert", "in.tfrecord", "out.jsonl")
    expected = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())
    assert Path("out.jsonl").read_bytes().decode() == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"a": 1.5, "a": 2.5}', "line 201: it has the key 'a' twice"),
        ('{"a": 1.5}{"a": 2.5}', "line 201 is not valid JSON"),
        ('{"a": Inf}', "line 201 is not valid JSON"),
        ('{"a": 9007199254740993}', "line 201"),
    ],
)
def test_a_fault_after_many_plain_lines_is_found(cli, line, message):
    Path("in.jsonl").write_text('{"a": 0.5}\n' * 200 + line + "\n")
    assert message in cli("convert", "in.jsonl", "out.tfrecord", status=1).err
