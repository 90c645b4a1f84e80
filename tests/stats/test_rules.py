"""Rules, on every way to write, and in the registry."""

import contextlib
import datetime
import json
import pickle
import random

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import CORPUS

AGE = tfr.Schema([tfr.Field("age", pa.int32(), range=(0, 120))])
WRITERS = {
    "table": lambda frame, to: tfr.write_table(pa.table(frame), to, schema=AGE, mode="append"),
    "inherited": lambda frame, to: frame.to_tfrecord(to, mode="append"),
    "dicts": lambda frame, to: tfr.write_records(frame.to_dict("records"), to, mode="append"),
    "bytes": lambda frame, to: tfr.write_records(tfr.encode(frame).to_pylist(), to, mode="append"),
    "dask": lambda frame, to: arrow_tfr.dask.to_tfrecord(dd.from_pandas(frame, 1), to, mode="append"),
    "encode": lambda frame, _: tfr.encode(pa.table(frame), schema=AGE),
}


@pytest.mark.parametrize("row", [3, 70_000])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_refusal_names_all_and_commits_nothing(tmp_path, writer, row):
    tfr.write_table(pa.table({"age": [0, 120, None]}), tmp_path, schema=AGE)
    with pytest.raises(tfr.SchemaError, match=rf"row {row}\b.*'age' holds 121.*range=\(0, 120\)"):
        WRITERS[writer](pd.DataFrame({"age": [5] * row + [121, -1]}), tmp_path)
    assert (tfr.count_records(tmp_path), len(tfr.history(tmp_path))) == (3, 1)


@pytest.mark.parametrize(
    ("type_", "rule", "good", "bad", "message"),
    [
        ("float64", {"range": (0, 0.1)}, 0.1, 0.2, "holds 0.2"),
        ("float32", {"range": (0, None)}, 1.0, float("nan"), "holds 'nan'"),
        ("float32", {"values": [0.0]}, -0.0, 1.0, "holds 1.0"),
        ("string", {"values": ["a"]}, "a", "b", "holds 'b'.*values="),
        ("string", {"length": (1, 2)}, "éé", "", "length of 0"),
        ("binary", {"length": (None, 2)}, b"ab", b"abc", "length of 3"),
        ("list<int64>", {"range": (0, 9)}, [0, 9, 9], [1, 10], "holds 10"),
        ("list<list<int64>>", {"length": (1, 1)}, [[1, 2]], [[1], [2]], "length of 2"),
        (
            "date32",
            {"range": ("2026-01-01", None)},
            datetime.date(2026, 1, 1),
            datetime.date(2025, 1, 1),
            "2025",
        ),
    ],
)
def test_each_rule_is_inclusive_and_passes_nulls(cli, tmp_path, type_, rule, good, bad, message):
    schema = tfr.Schema([tfr.Field("x", type_, **rule)])
    assert tfr.Schema.from_json(schema.to_json()) == schema
    table = pa.table({"x": pa.array([good, None, bad], schema["x"].type)})
    with pytest.raises(tfr.SchemaError, match=f"row 2.*{message}"):
        tfr.encode(table, schema=schema, float64="float32")
    (tmp_path / "s.json").write_text(schema.to_json())
    tfr.write_table(table[:2], tmp_path / "good", schema=schema, float64="float32")
    tfr.write_table(table, tmp_path / "bad", float64="float32", record_type=schema.record_type)
    cli("verify", "good", "--schema", "s.json")
    assert "row 2: 'x'" in cli("verify", "bad", "--schema", "s.json", status=1).out
    assert len(tfr.read_table(tmp_path / "bad", schema=schema)) == 3


@pytest.mark.parametrize("seed", range(60))
def test_the_first_breach_is_the_one_that_a_loop_finds(seed):
    chance = random.Random(seed)
    type_, name, make = chance.choice(
        [
            *((type_, "range", int) for type_ in ("int8", "uint16", "int64", "uint64", "float32")),
            ("list<int32>", "range", lambda n: [3, n]),
            ("list<int32>", "length", lambda n: [0] * n),
            ("large_string", "length", lambda n: chance.choice("aé😀") * n),
            ("binary", "length", bytes),
        ]
    )
    schema = tfr.Schema([tfr.Field("x", type_, **{name: (2, 9)})])
    sizes = chance.choices([None, 1, 2, 5, 9, 10], [9, 0.2, 9, 9, 9, 0.2], k=100)
    table = pa.table({"x": pa.array([n and make(n) for n in sizes], schema["x"].type)})[seed % 13 :]
    wrong = [row for row, n in enumerate(sizes[seed % 13 :]) if n in (1, 10)]
    with pytest.raises(tfr.SchemaError, match=f"row {wrong[0]}:") if wrong else contextlib.nullcontext():
        assert len(tfr.encode(table, schema=schema)) == len(table)


@pytest.mark.parametrize(
    ("type_", "rule"),
    [
        ("string", {"range": (0, 1)}),
        ("int64", {"length": (0, 1)}),
        ("int8", {"range": (0, 300)}),
        ("int64", {"range": (2, 1)}),
        ("int64", {"values": ["a"]}),
        ("string", {"values": "abc"}),
        ("int64", {"range": (1, 2), "default": 0}),
    ],
)
def test_a_rule_that_cannot_apply_is_refused(type_, rule):
    with pytest.raises(tfr.SchemaError, match="field 'x'"):
        tfr.Field("x", type_, **rule)


def test_tightening_is_a_breaking_change(cli, tmp_path):
    registry = tfr.Registry(tmp_path / "r")
    wider, tighter = (
        tfr.Schema([tfr.Field("age", pa.int32(), range=(0, top), doc="Years")]) for top in (150, 99)
    )
    registry.register("people", AGE)
    registry.register("people", wider)
    with pytest.raises(tfr.IncompatibleSchemaError, match=r"range=\(0, 150\).*range=\(0, 99\)"):
        registry.register("people", tighter)
    changes = cli("schema", "diff", "people:1", "people:2", "--registry", "r").out
    assert "150" in changes
    assert "Years" in changes


@pytest.mark.parametrize("name", ["d.tfrecord", "d.jsonl"])
def test_strict_inference_proposes_what_it_saw(cli, tmp_path, name):
    rows = [
        {
            "xyz": [0.1, 2.0, n / 1],
            "tags": [1] * (1 + n % 2),
            "city": "ab"[n % 2],
            "id": f"u{n}",
            "n": n or None,
        }
        for n in range(20)
    ]
    (tmp_path / "d.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tfr.write_records(rows, tmp_path / "d.tfrecord", manifest=False, float64="float32")
    assert pa.types.is_list(tfr.Schema.from_json(cli("schema", "infer", name).out)["xyz"].type)
    (tmp_path / "s.json").write_text(text := cli("schema", "infer", name, "--strict").out)
    schema = tfr.Schema.from_json(text)
    assert (schema["xyz"].type.list_size, schema["xyz"].nullable, schema["tags"].length) == (3, False, (1, 2))
    assert (schema["city"].values, schema["id"].values) == (("a", "b"), None)
    assert (schema["n"].range, schema["n"].nullable) == ((1, 19), True)
    cli("verify", "d.tfrecord", "--schema", "s.json")


def test_rules_go_to_tfmd_and_back():
    pytest.importorskip("tensorflow_metadata")
    schema = tfr.Schema(
        [
            tfr.Field("age", "int64", range=(0, 120), doc="Years"),
            tfr.Field("scores", "list<float32>", range=(None, 0.1), length=(1, 5)),
            tfr.Field("city", "string", values=["Oslo"]),
            tfr.Field("free", "string"),
        ]
    )
    age, scores, city, free = (message := schema.to_tfmd()).feature
    assert (age.int_domain.max, scores.value_count.max, list(city.string_domain.value)) == (120, 5, ["Oslo"])
    assert free.WhichOneof("domain_info") is None  # TFDV takes an empty domain to allow nothing.
    assert tfr.Schema.from_tfmd(message) == schema


@pytest.mark.parametrize(
    ("more", "group", "expected"),
    [
        ("", "", {"nullable": False}),
        ("deprecated: true", "", {"nullable": True}),
        ("lifecycle_stage: DEPRECATED", "", {"nullable": True}),
        ('not_in_environment: "SERVING"', "", {"nullable": True}),
        ("from_the_future { a: 1 }", "", {"nullable": False}),
        ('domain: "d"', 'int_domain { name: "d" min: 1 }', {"range": (1, None)}),
        ("int_domain { min: 1 } distribution_constraints { min_domain_mass: 0.9 }", "", {"range": None}),
        (
            "",
            'tensor_representation_group { key: "" value { tensor_representation { key: "x" value { '
            'dense_tensor { column_name: "x" default_value { int_value: 7 } } } } } }',
            {"default": 7},
        ),
    ],
)
def test_tfmd_as_tfx_writes_it(tmp_path, more, group, expected):
    pytest.importorskip("tensorflow_metadata")
    text = f'feature {{ name: "x" type: INT presence {{ min_fraction: 1 }} shape {{}} {more} }} {group}'
    (tmp_path / "s.pbtxt").write_text(text)
    field = tfr.Schema.from_tfmd((tmp_path / "s.pbtxt").as_uri())["x"]
    assert {name: getattr(field, name) for name in expected} == expected


def test_a_schema_from_tfmd_gets_the_same_verdict_as_any_equal_schema(tmp_path):
    pytest.importorskip("tensorflow_metadata")
    text = 'feature { name: "s" type: BYTES string_domain { value: "a" value: "b" } value_count { min: 1 } }'
    registry, imported = tfr.Registry(tmp_path), tfr.Schema.from_tfmd(text)
    bare = registry.register("s", tfr.Schema.from_tfmd(text, rules=False))
    assert bare.schema == tfr.Schema([tfr.Field("s", "list<string>")])
    assert registry.check("s", imported) == registry.check("s", pickle.loads(pickle.dumps(imported))) != []


def test_the_taxi_schema_has_its_domains():
    pytest.importorskip("tensorflow_metadata")
    if not (found := sorted(CORPUS.glob("tfx-taxi/**/schema.pbtxt"))):
        pytest.skip("no corpus")
    field = tfr.Schema.from_tfmd(found[0])["payment_type"]
    assert (field.type, "Cash" in field.values, "Credit Card" in field.values) == (pa.string(), True, True)
