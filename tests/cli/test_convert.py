import csv
import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrow_tfr as tfr
from oracle import example, load, parse, save, sequence_example


@pytest.mark.parametrize("suffix", ["parquet", "ARROW"])
def test_a_trip_through_a_columnar_format_keeps_types_and_layout(cli, path, suffix):
    table = pa.table(
        {
            "t": pa.array([1, None], pa.timestamp("ms")),
            "c": pa.array(["a", "b"]).dictionary_encode(),
            "s": [[1, 2], []],
        }
    )
    tfr.write_table(table, path, sequence="s")
    cli("convert", path, f"t.{suffix}")
    Path(f"t.{suffix}").rename("no suffix")
    assert cli("convert", "no suffix", "back.gz", "--json").json["rows"] == 2
    assert load("back.gz") == load(path)
    assert tfr.read_table("back.gz").equals(table)


def test_the_librarys_options_are_flags(cli):
    pq.write_to_dataset(
        pa.table({"zip": ["007", "010"], "x": [0.1, 0.2], "l": [[1, 2], [3, 4]], "unused": [1, 2]}),
        "in",
        ["zip"],
    )
    options = [
        "-c",
        "zip,x,l",
        "--float64",
        "exact",
        "--shapes",
        "l=1x2",
        "--partition-on",
        "zip",
        "--filter",
        "x>0.15",
    ]
    cli("convert", "in", "out", *options)
    assert "--mode overwrite" in cli("convert", "in", "out", *options, status=1).err
    assert cli("head", "out", "--json").json == [{"zip": "010", "x": 0.2, "l": [[3, 4]]}]
    assert (
        "applies only to writing TFRecord"
        in cli("convert", "out", "x.parquet", "--mode", "append", status=2).err
    )


def test_resharding_copies_records_as_they_are(cli, path):
    records = [b"not an example", example(x=1).SerializeToString(), b""]
    result = cli("convert", save(path, records), "s@2.gz", "--json").json
    assert (load(*result["files"]), len(result["files"])) == (records, 2)
    save(path, [sequence_example({"a": 1, "b": 2}, {"s": [3]})])
    cli("convert", path, "fewer", "--columns", "a,s")
    assert parse(*load("fewer")) == parse(sequence_example({"a": 1}, {"s": [3]}).SerializeToString())


def test_a_failed_conversion_leaves_the_destination_whole(cli, path):
    Path("out.csv").write_text("old")
    assert (
        "'l' is list<int64>"
        in cli("convert", save(path, [example(l=[1, 2])]), "out.csv", "--mode", "overwrite", status=1).err
    )
    assert Path("out.csv").read_text() == "old"


def test_text_stays_text_in_a_spreadsheet(cli, path):
    save(path, [example(t=text) for text in ("=1+1", "-5", "@x", "007")])
    assert "'t' has text that a spreadsheet would run" in cli("convert", path, "out.csv").err
    assert [row["t"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == [
        "'=1+1",
        "-5",
        "'@x",
        "007",
    ]
    assert cli("convert", path, "kept.csv", "--keep-formulas").err == ""


ROWS = [
    {
        "id": 1,
        "zip": "007",
        "name": "Zoë",
        "price": 1234.5,
        "day": datetime.date(2026, 2, 1),
        "ok": True,
        "country": "NO",
    },
    {
        "id": 2,
        "zip": "123",
        "name": "b",
        "price": None,
        "day": datetime.date(2026, 2, 13),
        "ok": False,
        "country": "NO",
    },
]
CLEAN = (
    "id,zip,name,price,day,ok,country\n1,007,Zoë,1234.5,2026-02-01,true,NO\n2,123,b,,2026-02-13,false,NO\n"
)
SAVED = {
    "clean": CLEAN,
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("true", "TRUE"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and a decimal comma": CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaces": CLEAN.replace(",", ", "),
    "empty rows": "\n" + CLEAN.replace("NO\n", "NO\n,,,,,,\n\n  \n"),
    "a title": "Report\n\n# made by: me\n" + CLEAN,
    "a padded title": "Report,,,,,,\n,,,,,,\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "day first": CLEAN.replace("2026-02-01", "01.02.2026").replace("2026-02-13", "13.02.2026"),
    "month first": CLEAN.replace("2026-02-01", "2/1/2026").replace("2026-02-13", "2/13/2026"),
}


def from_csv(cli, text, *flags, encoding="utf-8", status=0):
    pytest.importorskip("duckdb")
    Path("in [1]'s.CSV").write_bytes(text.encode(encoding))
    outcome = cli("convert", "in [1]'s.CSV", "out", "--mode=overwrite", *flags, status=status)
    return outcome.err if status else tfr.read_table("out").to_pylist()


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_people_save_it_gives_the_same_table(cli, form):
    assert from_csv(cli, SAVED[form]) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_a_flag(cli, encoding):
    assert "--encoding" in from_csv(cli, CLEAN, encoding=encoding, status=1)
    assert from_csv(cli, CLEAN, "--encoding", encoding, encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("d\n01/02/2026\n", "--date-format"),
        ("a\tb\nx\t1,234\n", "ambiguous"),
        ("1,2.5\n3,4.5\n", "looks like data"),
        ("a,b\n1,2\n3\n", "row 3"),
        ("a,b\nx,y\nx,y,z\n", "row 3"),
        ("a,a\n1,2\n", "one name"),
        ("", "empty"),
    ],
)
def test_csv_that_is_ambiguous_names_the_cause(cli, text, cause):
    assert cause in from_csv(cli, text, status=1)


def test_csv_values_are_never_changed_to_fit_a_type(cli):
    text = "big,phone,late,e,n\n" + '12345678901234567890,+47,1,"",1\n' * 30_000 + "1,+1,007,,NA\n"
    rows = from_csv(cli, text, "--types", "n=int8")
    assert rows[0] == {"big": "12345678901234567890", "phone": "+47", "late": "1", "e": "", "n": 1}
    assert rows[-1] == {"big": "1", "phone": "+1", "late": "007", "e": None, "n": None}
    assert from_csv(cli, "d,id\n01/02/2026,5\n", "--date-format", "%d/%m/%Y", "--types", "id=string") == [
        {"d": datetime.date(2026, 2, 1), "id": "5"}
    ]


def test_other_text_beside_csv_files_is_not_read_as_csv(cli):
    pytest.importorskip("duckdb")
    Path("in").mkdir()
    for name in ("a.csv", "notes.txt"):
        Path("in", name).write_text("x\n1\n")
    assert "notes.txt" in cli("convert", "in", "out", status=2).err
    assert cli("convert", "in/*.csv", "out", "--json").json["rows"] == 1


def test_apostrophes_are_no_quotes_and_dropped_rows_are_counted(cli):
    titles = ["'Til Tuesday", "Jaws", "Breakin'", "'hello'"]
    rows = from_csv(cli, "id,title\n" + "".join(f"1,{title}\n" for title in titles))
    assert [row["title"] for row in rows] == titles
    Path("gaps.csv").write_text('a,b\n1,x\n,\n,""\n')
    assert "skipped 1 row with no value" in cli("convert", "gaps.csv", "gaps").err
    assert tfr.read_table("gaps").to_pydict() == {"a": [1, None], "b": ["x", ""]}
    Path("ids.csv").write_text("id\n16777217\n123456789\nNA\n")
    cli("convert", "ids.csv", "ids.tfrecord")
    assert tfr.read_table("ids.tfrecord")["id"].to_pylist() == [16777217, 123456789, None]


def test_a_filter_rounds_its_value_as_the_column_was_rounded(cli, path):
    tfr.write_table(pa.table({"id": [1, 2, 3], "v": [0.1, 0.7, 1.1]}), path, float64="float32")
    for test, ids in [("v>=0.7", [2, 3]), ("v in 0.1,0.7", [1, 2]), ("id>1.5", [2, 3])]:
        assert [row["id"] for row in cli("head", path, "--filter", test, "--json").json] == ids
    assert tfr.read_table(path, filters=[("v", "==", 0.1)]).num_rows == 1


def test_a_suffix_of_another_format_is_not_given_tfrecord(cli, path):
    assert "cannot be written" in cli("convert", save(path, []), "out.xlsx", status=2).err


def test_a_csv_reads_up_to_the_column_limit(cli, tmp_path):
    pytest.importorskip("duckdb")
    rows = [[f"c{i}" for i in range(4000)], *[map(str, range(4000)) for _ in range(3)]]
    (tmp_path / "wide.csv").write_text("".join(f"{','.join(row)}\n" for row in rows))
    cli("convert", "wide.csv", "out")
    assert tfr.read_table("out").to_pylist() == [{f"c{i}": i for i in range(4000)}] * 3
    assert "--max-columns" in cli("convert", "wide.csv", "out", "--max-columns", 3999, status=1).err


@pytest.mark.parametrize("depth", [200, 900, 5000])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"a":', "}")])
def test_json_nested_past_the_limit_is_refused(cli, tmp_path, depth, brackets):
    (tmp_path / "in.jsonl").write_text(f'{{"deep": {brackets[0] * depth}1{brackets[1] * depth}}}')
    error = cli("convert", "in.jsonl", "out", status=1).err
    assert "'deep' is nested" in error or "in.jsonl: line 1" in error
