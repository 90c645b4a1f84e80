"""Lists of lists in a plain Example, packed cells, and values that are not of their declared kind."""

import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr_registry.parser_code import parsing_code
from oracle import context_of, example, frame_rows, save, sequence_example

RAGGED = {"encodings": {"r": "ragged"}}


@pytest.mark.parametrize("writer", ["table", "frame", "dicts"])
def test_the_keys_are_those_of_tfds_and_read_back_with_or_without_a_manifest(path, writer):
    rows = [{"r": [[[1, 2], []], [], [[3]]]}, {"r": []}, {"r": None}, {"r": [[]]}]
    write = {
        "table": lambda **o: tfr.write_table(pa.Table.from_pylist(rows), path, **o),
        "frame": lambda **o: pd.DataFrame(rows).to_tfrecord(path, **o),
    }
    write = write.get(writer, lambda **o: tfr.write_records(rows, path, **o))
    with pytest.raises(tfr.SchemaError, match="encodings={'r': \"ragged\"}"):
        write()
    assert write(**RAGGED).schema.record_type == "Example"
    first, empty, null, _ = context_of(path)
    assert first == {
        "r/ragged_flat_values": [1, 2, 3],
        "r/ragged_row_lengths_0": [2, 0, 1],
        "r/ragged_row_lengths_1": [2, 0, 1],
    }
    assert (empty, null) == ({key: [] for key in first}, {})
    assert frame_rows(df := pd.read_tfrecord(path)) == rows
    assert df.to_tfrecord(path, manifest=False).schema["r"].encoding == "ragged"
    for options in ({}, {"columns": ["r"]}, {"types": {"r": "list<list<list<int8>>>"}}):
        assert tfr.read_table(path, **RAGGED, **options).to_pylist() == rows


@pytest.mark.parametrize(
    ("type_", "encoding", "cells"),
    [
        ("list<list<string>, 2>", "ragged", [[["a"], []], None]),
        ("list<list<tensor<float32, 1, 2>>>", "ragged", [[[[1, 2]], []]]),
        (
            "list<struct<a: list<int64>, b: bool>>",
            "ragged",
            [[{"a": [1], "b": True}, {"a": [], "b": False}], []],
        ),
        ("list<list<int16, 2>>", "zlib", [[[1, 2], [3, 4]], [], None]),
        ("float64", "zlib", [0.1, None]),
        ("list<list<int64>, 2>", "tfds-0", [[[1, 2], [3, 4]], [[], []], None]),
        ("list<list<uint8>>", "tfds-0-zlib", [[[1], [2]], None, [[3, 4]]]),
        ("list<list<list<int8>>>", "tfds-1-raw", [[[[1], [2]], [[3, 4]]], [], None]),
        ("list<list<list<list<int8>>>>", "tfds-2-raw", [[[[[1], [2]]], [], [[[3, 4]], [[5]]]]]),
        ("list<float32>", "tfds-1-raw-bfloat16", [[0.5, -3.0]]),
    ],
)
def test_each_form_comes_back_as_it_went(path, type_, encoding, cells):
    schema = tfr.Schema([tfr.Field("r", type_, encoding=encoding)])
    table = pa.table(
        {
            "r": pa.array(
                cells,
                tfr.Field(
                    "r", type_.replace("tensor<float32, 1, 2>", "list<float32, 2>"), encoding=encoding
                ).type,
            )
        }
    )
    tfr.write_table(table, path, schema=schema)
    assert tfr.read_table(path)["r"].to_pylist() == cells
    assert '"format_version": 2' in schema.to_json()
    content = path.read_bytes()
    pd.read_tfrecord(path).to_tfrecord(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([2, 2], "do not add up"), ([4, -1], "row length -1"), (None, "do not add up"), ([1.5], "not integers")],
)
def test_row_lengths_that_do_not_fit_are_named(path, lengths, message):
    good = {"r/ragged_flat_values": [1, 2, 3], "r/ragged_row_lengths_0": [3]}
    save(path, [example(good)] * (lengths != [1.5]) + [example(good | {"r/ragged_row_lengths_0": lengths})])
    with pytest.raises(tfr.SchemaError, match=message) as caught:
        tfr.read_table(path, types={"r": "list<list<int64>>"}, **RAGGED)
    assert (caught.value.record, caught.value.column) == (int(lengths != [1.5]), "r")


def test_a_zlib_value_is_whole_and_within_the_record_limit(path):
    options = {"types": {"z": "list<uint8>"}, "encodings": {"z": "zlib"}}
    packed = zlib.compress(bytes(10**6))
    assert len(tfr.read_table(save(path, [example(z=packed)]), **options)["z"][0]) == 10**6
    with pytest.raises(tfr.SchemaError, match="inflates past max_record_size=10,000"):
        tfr.read_table(path, max_record_size=10_000, **options)
    for wrong in (packed[:-5], packed + b"x", b"plain"):
        with pytest.raises(tfr.SchemaError, match="zlib"):
            tfr.read_table(save(path, [example(z=wrong)]), **options)


def test_the_new_encodings_and_labels_take_part_in_evolution():
    def schema(type_="list<list<int32>>", **more):
        return tfr.Schema([tfr.Field("r", type_, **more)])

    registry = tfr.Registry()
    registry.register("s", schema(encoding="ragged"))
    assert registry.check("s", schema("list<list<int64>>", encoding="ragged")) == []
    assert all(
        registry.check("s", other)
        for other in (schema(), schema("list<list<list<int32>>>", encoding="ragged"))
    )
    registry.register("z", schema("int8", encoding="zlib"))
    assert "encoding zlib" in registry.check("z", schema("int8", encoding="raw"))[0]
    registry.register("l", schema("int64", labels=["a", "b"]))
    assert [
        bool(registry.check("l", schema("int64", labels=list(names)))) for names in ("abc", "ba", "a")
    ] == [False, True, True]
    assert "RowLengths('r/ragged_row_lengths_0')" in parsing_code(schema(encoding="ragged"))


def test_labels_take_names_or_their_numbers(path):
    schema = tfr.Schema([tfr.Field("y", "int64", labels=["cat", "dog"])])
    pd.DataFrame({"y": pd.Categorical(["dog", None, "cat"])}).to_tfrecord(path, schema=schema)
    assert pd.read_tfrecord(path)["y"].tolist() == [1, -1, 0]
    assert pd.read_tfrecord(path).to_tfrecord(path).schema == schema
    for wrong in ("cow", 2, -2):
        with pytest.raises(tfr.SchemaError, match="row 0.*2 labels"):
            tfr.write_table(pa.table({"y": [wrong]}), path, schema=schema)
    for arguments in (
        {"type": "string", "labels": ["a"]},
        {"type": "int8", "labels": ["a", "a"]},
        {"type": "struct<a: int8>", "labels": {"b": ["x"]}},
    ):
        with pytest.raises(tfr.SchemaError, match="labels"):
            tfr.Field("y", **arguments)


def declared(how, type_):
    field = tfr.Field("v", type_)
    return {
        "types": {"types": {"v": type_}},
        "schema": {"schema": tfr.Schema([field])},
        "arrow": {"schema": pa.schema({"v": field.type})},
    }[how]


@pytest.mark.parametrize("how", ["types", "schema", "arrow"])
@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize(
    ("type_", "values", "expected"),
    [
        ("float32", [1, 0.5], [1.0, 0.5]),
        ("float64", [0.5, 1], [0.5, 1.0]),
        ("int32", [2.0, 3], [2, 3]),
        ("bool", [1.0, 0.0], [True, False]),
        ("list<int64>", [[1], [2.0, 1e10]], [[1], [2, 10**10]]),
        ("float32", [0.25, b""], [0.25, None]),
        ("float32", [0.25, 2**24 + 1], [0.25, None]),
        ("int64", [1, 0.5], [1, None]),
        ("int64", [1.0, float("nan")], [1, None]),
        ("uint64", [1.0, -1.0], [1, None]),
        ("int8", [1, 300], [1, None]),
        ("int64", [1, [1, 2]], [1, None]),
        ("string", [b"a", b"\xff"], ["a", None]),
        ("string", [b"a", 1], ["a", None]),
        ("list<int64, 2>", [[1, 2], [1, 2, 3]], [[1, 2], None]),
    ],
)
def test_a_declared_type_reads_across_kinds_and_a_mismatch_is_an_error_or_a_counted_null(
    tmp_path, how, files, type_, values, expected
):
    records = [example(v=value) for value in values]
    for number in range(files):
        save(tmp_path / f"f{number}", records[number::files])
    options = declared(how, type_)
    if None not in expected:
        assert (
            tfr.read_table(tmp_path, **options)["v"].to_pylist()
            == tfr.decode(records, **options)["v"].to_pylist()
            == expected
        )
        return
    with pytest.raises(tfr.SchemaError, match="'v'") as caught:
        tfr.read_table(tmp_path, **options)
    assert (caught.value.path, caught.value.record) == ((tmp_path / f"f{files - 1}").as_posix(), 2 - files)
    for read in (
        tfr.read_table,
        lambda *a, **k: tfr.open_reader(*a, **k).read_all(),
        lambda *a, **k: tfr.open_dataset(*a, **k).take([0, 1]),
    ):
        with pytest.warns(tfr.TFRecordWarning, match="null: 1 in 'v'") as warned:
            assert read(tmp_path, on_mismatch="null", **options)["v"].to_pylist() == expected
        assert len(warned) == 1


def test_kinds_mix_in_steps_and_over_many_chunks_but_never_under_an_inferred_type(path):
    save(path, [sequence_example({}, {"v": [1, 0.5]})])
    assert tfr.read_table(path, schema=tfr.Schema([tfr.Field("v", "list<float32>", sequence=True)]))[
        "v"
    ].to_pylist() == [[1, 0.5]]
    save(path, [example(v=[i, float(i), b"x"][i % 3], pad=b"p" * 500) for i in range(9000)])
    with pytest.warns(tfr.TFRecordWarning, match="3,000 in 'v'"):
        assert tfr.read_table(path, types={"v": "int16"}, on_mismatch="null")["v"].to_pylist() == [
            None if i % 3 == 2 else i for i in range(9000)
        ]
    with pytest.raises(tfr.SchemaError, match="one kind: declare it with types="):
        tfr.read_table(path)


def test_bytes_that_hold_numbers_point_to_encodings(cli, path):
    save(path, [example(v=np.float32([1, 2, 3]).tobytes())])
    with pytest.raises(tfr.SchemaError, match="encodings={'v': \"raw\"}"):
        tfr.read_table(path, types={"v": "list<float32>"})
    assert cli("head", path, "--types", "v=list<float32>", "--encodings", "v=raw", "--json").json == [
        {"v": [1, 2, 3]}
    ]
    tfr.write_records([{"m": np.ones((2, 3), np.float32)}], path, encodings={"m": "tensor"}, manifest=False)
    assert cli("inspect", path, "--json").json["features"][0]["example"] == "TensorProto"


@pytest.mark.parametrize("manifest", [True, False])
def test_a_field_that_nearly_has_a_keys_name_warns(cli, path, manifest):
    tfr.write_records([{"landcover": 1, "x1": 1, "elevation_m": 2}], path, manifest=manifest)
    for name in ("Landcover", "land_cover", "elevaton_m"):
        with pytest.warns(tfr.TFRecordWarning, match=f"{name}.*key='(landcover|elevation_m)'"):
            tfr.read_table(path, schema=tfr.Schema([tfr.Field(name, "int64")]))
    tfr.read_table(path, schema=tfr.Schema([tfr.Field("x11", "int64"), tfr.Field("other", "int64")]))
    tfr.Registry().register("s", pa.schema({"Landcover": pa.int64()}))
    assert "key='landcover'" in cli("verify", path, "--schema", "s").err


def test_dicts_are_flat_unless_a_schema_keeps_their_nesting(path):
    rows = [{"m": [{"r": "u"}], "meta": {"a": 1}}]
    tfr.write_records(rows, path)
    assert tfr.read_table(path).to_pylist() == [{"m/r": ["u"], "meta/a": 1}]
    tfr.write_records(rows, path, schema=pa.Table.from_pylist(rows).schema)
    assert tfr.read_table(path).to_pylist() == rows


def test_tensors_of_different_shapes_come_back_as_arrays(path):
    arrays = [np.arange(36, dtype=np.uint8).reshape(3, 4, 3), np.ones((5, 6, 3), np.uint8)]
    pd.DataFrame({"a": [*arrays, None]}).to_tfrecord(
        path, encodings={"a": "tensor"}, types={"a": "list<list<list<uint8, 3>>>"}
    )
    for cells in (list(pd.read_tfrecord(path)["a"]), [row["a"] for row in tfr.open_dataset(path)]):
        assert [(cell.shape, cell.dtype, cell.tolist()) for cell in cells[:2]] == [
            (a.shape, a.dtype, a.tolist()) for a in arrays
        ]
        assert cells[2] is None


def test_a_negative_float_among_integers_is_no_uint64(path):
    save(path, [example(v=1), example(v=-1.0), example(v=2.0)])
    with pytest.raises(tfr.SchemaError, match=r"holds -1\.0"):
        tfr.read_table(path, types={"v": "uint64"})
    with pytest.warns(tfr.TFRecordWarning, match="1 in 'v'"):
        assert tfr.read_table(path, types={"v": "uint64"}, on_mismatch="null")["v"].to_pylist() == [
            1,
            None,
            2,
        ]


@pytest.mark.parametrize("manifest", [True, False])
def test_an_arrow_schema_that_misspells_a_key_warns(path, manifest):
    tfr.write_table(pa.table({"x": [1], "s": ["a"]}), path, manifest=manifest)
    with pytest.warns(tfr.TFRecordWarning, match="the data has 'x'"):
        tfr.read_table(path, schema=pa.schema({"X": pa.int64(), "s": pa.string()}))
