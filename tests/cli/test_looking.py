"""inspect, head, count, ls, verify and repair."""

import json
import re
import subprocess
import sys

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import CORPUS, example, frames, load, needs_corpus, save, sequence_example

JPEG = b"\xff\xd8\xff\xe0" + bytes(2000)
COMMANDS = ["inspect", "head", "count", "ls", "convert", "verify", "repair"]
SCHEMA_COMMANDS = ["infer", "register", "list", "show", "history", "diff", "check", "compatibility", "export"]


@pytest.mark.parametrize("command", [*COMMANDS, *(f"schema {name}" for name in SCHEMA_COMMANDS)])
def test_help_shows_an_example(cli, command):
    assert f"Example: arrow-tfr {command}" in cli(*command.split(), "--help").out


def test_inspect_describes_each_feature(cli, path):
    save(
        path,
        [sequence_example({"image": JPEG, "n": [i] * i or int}, {"s": [0.5] * i}) for i in range(3)]
        + [example(n=-4)],
        "gzip",
    )
    report = cli("inspect", path, "--json").json
    assert [report[key] for key in ("files", "compression", "record_type", "rows")] == [
        1,
        ["gzip"],
        "SequenceExample",
        4,
    ]
    image, n, s = report["features"]
    assert (image["type"], image["presence"], image["example"], image["share_of_bytes"] > 0.95) == (
        "binary",
        0.75,
        "JPEG",
        True,
    )
    assert (n["type"], n["lengths"], n["range"], s["steps"]) == ("list<int64>", [0, 2], [-4, 2], [0, 2])
    text = cli("inspect", path).out
    assert re.search(r"n +list<int64> +100% +0\.\.2 +-4\.\.2", text)
    assert max(map(len, text.splitlines())) <= 80


def test_inspect_shows_stored_types_and_copes_with_what_no_table_holds(cli, path):
    tfr.write_table(pa.table({"day": pa.array([1, 2], pa.date32())}), path)
    assert re.search(r"day +date32 .* 1970-01-02\.\.1970-01-03", cli("inspect", path).out)
    report = cli("inspect", save(path.with_name("kinds"), [example(x=1), example(x="a")]), "--json").json
    assert [feature["name"] for feature in report["features"]] == ["(any BytesList)", "(any Int64List)"]
    assert cli("inspect", save(path.with_name("raw"), [b"hello"]), "--json").json["record_type"] == "raw"


def test_head_shortens_lists_and_shows_bytes_by_size_and_kind(cli, path):
    save(
        path,
        [
            example(
                image=JPEG, png=b"\x89PNG\r\n\x1a\n", ids=list(range(500)), text="word " * 99, f=float("nan")
            )
        ]
        * 9,
    )
    text = cli("head", path, "-n", 2).out
    assert all(
        part in text for part in ("<JPEG, 2 kB>", "<PNG, 8 B>", "[0, 1, 2,", "... 500 in all]", "495 chars")
    )
    assert max(map(len, text.splitlines())) <= 80
    assert cli("head", path, "--json", "-c", "ids,f").json == [{"ids": list(range(500)), "f": "NaN"}] * 5


def test_names_and_values_inject_no_markup_or_control_codes(cli, path):
    evil = "[red]x\x1b[2J\x07\r\n\x9b\u202e:smile:"
    save(path, [example({evil: evil}), example({evil: "a"})])
    cli("schema", "register", "s", path)
    save(path.with_name("bad"), [example({evil: 1}), example({evil: "a"})])
    for command in (
        ["head", path],
        ["inspect", path],
        ["schema", "show", "s"],
        ["schema", "infer", path],
        ["schema", "export", "s", "--format", "tf"],
        ["head", "bad"],
    ):
        outcome = cli(*command, status=None)
        assert "[red]x" in outcome.out + outcome.err
        assert (outcome.out + outcome.err).replace("\n", "").isprintable()
    assert tfr.Schema.from_json(cli("schema", "infer", path).out).names == [evil]


def test_a_closed_pipe_is_no_error(path):
    tfr.write_table(pa.table({"x": range(200_000)}), path)
    command = [sys.executable, "-m", "arrow_tfr", "head", path, "-n", "200000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"x"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_exit_statuses_and_one_message_on_stderr(cli, path):
    save(path, [b"hello"])
    assert (cli("count", path).out, cli("verify", path, "--json").json["ok"]) == ("1\n", True)
    outcome = cli("head", path, status=1)
    assert (outcome.out, outcome.err.count("\n"), "--record-type raw" in outcome.err) == ("", 1, True)
    assert "no such file" in cli("count", "absent", status=1).err
    cli("head", path, "--record-type", "tfrecords", status=2)
    cli("head", "--no-such-flag", status=2)


def test_every_command_works_on_any_filesystem(cli, store):
    flags = ["--storage-option", json.dumps(store.options["storage_options"] or {})]
    data, registry = f"{store.url}/data", ["--registry", f"{store.url}/registry"]
    tfr.write_table(pa.table({"day": ["a", "b"], "x": [1, 2]}), data, partition_on="day", **store.options)
    assert cli("schema", "register", "s", data, *registry, *flags).out == "s:1\n"
    assert "ok: 2 intact records" in cli("verify", data, "--schema", "s", *registry, *flags).out
    assert [file["rows"] for file in cli("ls", data, "--filter", "day==b", "--json", *flags).json] == [1]
    assert cli("ls", data, *flags).out.split() == tfr.list_files(data, **store.options)
    for suffix in ("parquet", "jsonl", "arrow", "csv"):
        pytest.importorskip("duckdb")
        cli("convert", data, f"{store.url}/t.{suffix}", *flags)
        cli("convert", f"{store.url}/t.{suffix}", f"{store.url}/back", "--mode=overwrite", *flags)
        assert cli("head", f"{store.url}/back", "--json", *flags).json == [
            {"day": "a", "x": 1},
            {"day": "b", "x": 2},
        ]


def test_verify_finds_each_kind_of_fault(cli, tmp_path):
    first, second, third = tfr.write_table(pa.table({"x": range(6000)}), "d", max_rows_per_file=2000).files
    tfr.Registry().register("text", tfr.Schema([tfr.Field("x", "string")]))
    assert "'x' is written as int64" in cli("verify", "d", "--schema", "text", status=1).out
    data = bytearray((tmp_path / first).read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / first).write_bytes(data)
    save(tmp_path / second, load(second)[:-1])
    (tmp_path / third).rename("d/stray")
    problems = "\n".join(cli("verify", "d", "--json", status=1).json["problems"])
    assert all(
        part in problems for part in ("record 100", "rows 1999 and not 2000", "which is missing", "stray")
    )
    save(tmp_path / "s-00000-of-00002", [b"a"])
    assert "s-00001-of-00002" in cli("verify", "s@2", status=1).out


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_repair_copies_every_intact_record_and_says_what_was_lost(cli, path, compression):
    table = pa.table({"on": [True, False, True, False]})
    tfr.write_table(table, path, compression=compression)
    records = load(path)
    data = bytearray(frames(records)[:-3])
    data[len(frames(records[:1])) + 14] ^= 1
    path.write_bytes(pa.compress(data, compression, asbytes=True) if compression else data)
    report = cli("repair", path, "mended", "--json").json
    assert [skipped["record"] for skipped in report["skipped"]] == [1, 3]
    assert "lists 4 records, and 2 are left" in report["lost"][0]
    assert tfr.read_table("mended").equals(table.take([0, 2]))
    assert "--mode overwrite" in cli("repair", path, path, status=1).err


@needs_corpus
@pytest.mark.parametrize("file", sorted(p for p in CORPUS.rglob("*") if p.is_file()), ids=lambda p: p.name)
def test_every_file_of_the_corpus_gets_an_answer(cli, file):
    is_data = "record" in file.name
    for command in ("inspect", "head", "count", "verify"):
        outcome = cli(command, file, status=None)
        if is_data and "--record-type raw" not in outcome.err:
            assert (outcome.status, outcome.err) == (0, "")
        elif is_data and command == "head" and file.parent.name != "magenta-strings":  # Those are plain text.
            # Another message is shown by its field numbers.
            assert outcome.status == 0 and outcome.out.startswith("record 0\n")
        else:
            assert (
                outcome.status,
                "raw" in outcome.err or "not a TFRecord file" in outcome.out + outcome.err,
            ) == (1, True)


@pytest.mark.parametrize(
    ("test", "rows"),
    [
        ("s='rock'", [0]),
        ('s != "rock"', [1, 2, 3, 4]),
        ("s<>rock AND x<3", [1, 2]),
        ("`s` in ('rock', 'a,b')", [0, 2]),
        ("s not in [rock, it's]", [1, 2, 4]),
        ("s=rock and roll", [1]),
        ("s='it''s'", [3]),
        ("s=it's", [3]),
        ("s='a or x=1' and x>0", [4]),
        ("s=rock or x=1", None),
        ("p and q=2", [2]),
        ("p and q>2 and x<4", [3]),
    ],
)
def test_a_filter_may_be_typed_as_in_sql(cli, test, rows):
    texts = ["rock", "rock and roll", "a,b", "it's", "a or x=1"]
    tfr.write_table(pa.table({"s": texts, "x": range(5), "p and q": range(5)}), "f")
    outcome = cli("convert", "f", "out.tfrecord", "--filter", test, status=0 if rows else 2)
    assert tfr.read_table("out.tfrecord")["x"].to_pylist() == rows if rows else "must hold" in outcome.err


def test_raw_records_are_inspected_as_binary(cli):
    tfr.write_records([b"abc", b""], "f")
    (feature,) = json.loads(cli("inspect", "f", "--json").out)["features"]
    assert (feature["name"], feature["type"]) == ("record", "binary")
