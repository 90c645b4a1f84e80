"""The extension field: exact values, null containers and the embedded schema."""

import decimal
import math
import pickle
import random
import shutil
import struct
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from arrow_tfr._wire import extension
from oracle import example, frames, load, masked_crc, parse, save
from random_tables import random_column, random_type

ODD = [5e-324, -2.2e-308, 1e-40, -0.0, math.nan, math.inf, 0.1, 123456789.0, 123456790.0, 3.4e38, 0.5]
TYPED = pa.table(
    {
        "u": pa.array([2**63 + 5, 1, 2], pa.uint64()),
        "t": pa.array([1767225600123, 1, 2], pa.timestamp("ms")),
        "on": [True, False, None],
        "f": [123456789.0, 123456790.0, 0.1],
        "s": [{"a": 1}, None, {"a": None}],
    }
)


def copied(files, folder):
    folder.mkdir()
    return [shutil.copy(file, folder / f"renamed-{number}") for number, file in enumerate(files)]


def same(a, b):
    """Compare by `repr`, which tells -0.0 from 0.0 and takes NaN for NaN."""
    assert a.schema.equals(b.schema)
    assert repr(a.to_pylist()) == repr(b.to_pylist())


@pytest.mark.filterwarnings("ignore:.*not among its feature lists")
@pytest.mark.parametrize("seed", range(150))
def test_a_random_table_survives_in_its_data_files_alone(tmp_path, seed):
    chance, columns = random.Random(seed), {}
    rows = chance.randint(2, 12)
    for name in chance.sample("zabc", chance.randint(1, 4)):
        column = random_column(
            chance, random_type(chance), rows, chance.choice([0, 0.3, 1]), chance.choice([0, 0.2])
        )
        try:
            tfr.encode(pa.table({name: column}), record_type="SequenceExample")
        except tfr.SchemaError:  # It has no encoding, like a null inside a list.
            column = pa.array(chance.choices([*ODD, None], k=rows), pa.float64())
        columns[name] = column
    table, name = pa.table(columns), chance.choice(["f", "f.gz", "s@2", "d/"])
    result = tfr.write_table(table, f"{tmp_path}/{name}", record_type="SequenceExample")
    same(tfr.read_table(copied(result.files, tmp_path / "copy")), table)


@pytest.mark.parametrize("layout", ["scalar", "list", "steps", "map", "ragged", "tensor", "dicts"])
def test_every_bit_of_a_double_comes_back_and_other_tools_see_float32(path, layout):
    cells = {
        "scalar": lambda: pa.array(ODD),
        "map": lambda: pa.array([[("a", v), ("b", 0.5)] for v in ODD], pa.map_(pa.string(), pa.float64())),
        "steps": lambda: pa.array([[[v, 0.3], None, []] for v in ODD]),
        "ragged": lambda: pa.array([[[v, 0.3], []] for v in ODD]),
        "tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[[v, 0.7]] for v in ODD])),
    }.get(layout, lambda: pa.array([[v, 0.5, 0.3] for v in ODD]))()
    table = pa.table({"x": cells})
    options = {"steps": {"sequence": "x"}, "ragged": {"encodings": {"x": "ragged"}}}.get(layout, {})
    if layout == "dicts":
        tfr.write_records(table.to_pylist(), path, manifest=False)
    else:
        tfr.write_table(table, path, manifest=False, **options)
    same(tfr.read_table(path), table)
    assert list(map(parse, load(path))) == list(
        map(parse, tfr.encode(table, float64="float32", **options).to_pylist())
    )


@pytest.mark.parametrize(
    "type_", [pa.decimal128(9, 2), pa.decimal128(38, 0), pa.decimal128(38, 18), pa.decimal256(76, 40)]
)
def test_every_digit_of_a_decimal_comes_back(path, type_):
    chance, context = random.Random(0), decimal.Context(prec=99)
    counts = [10**type_.precision - 1, 0, 123456789, 15 * 10 ** max(type_.scale - 1, 0)]
    counts += [
        chance.randrange(-(10**digits), 10**digits) for digits in range(1, type_.precision) for _ in range(9)
    ]
    values = [context.scaleb(count, -type_.scale) for count in counts]
    table = pa.table({"d": pa.array([*values, None], type_)})
    table = table.append_column(
        "l", pa.array([[value, values[1]] for value in values] + [[]], pa.list_(type_))
    )
    tfr.write_table(table, path)
    assert tfr.read_table(path).equals(table)
    assert tfr.read_table(path, filters=[("d", "==", values[-1])]).equals(table.slice(len(values) - 1, 1))


def test_the_sizes_of_exact_doubles():
    def size(columns, **options):
        return len(frames(tfr.encode(pa.table(columns), **options).to_pylist()))

    values = np.random.default_rng(0).random(1000)
    for count in (1, 40):
        scalars = {f"f{n}": values for n in range(count)}
        assert size(scalars) <= 1.6 * size(scalars, float64="float32")
    assert size({"l": [values]}) - size({"l": [values]}, float64="float32") < 4 * 1000 + 20


def test_a_table_that_needs_no_extension_has_none(path):
    table = pa.table({"a": [1, None], "b": pa.array([0.1, 2], pa.float32()), "c": ["x", ""]})
    tfr.write_table(table, path)
    assert load(path) == [
        tfr.Example.FromString(record).SerializeToString(deterministic=True) for record in load(path)
    ]
    assert b"\xc2\x3e" not in b"".join(load(path))


def test_a_correction_holds_only_for_the_values_that_it_was_made_for(path):
    tfr.write_table(pa.table({"a": [0.1] * 3, "b": [[0.3, 0.7]] * 3, "s": [None, None, {"x": 1}]}), path)
    messages = list(map(tfr.Example.FromString, load(path)))
    messages[0].features.feature["a"].float_list.value[0] = 0.2
    messages[0].features.feature["s/x"].int64_list.value.append(5)
    messages[1].features.feature["b"].float_list.value.append(1)
    del messages[2].features.feature["a"]
    records = [message.SerializeToString() for message in messages]
    rounded = np.float32([0.2, 0.3, 0.7]).tolist()
    assert tfr.decode(records, schema=tfr.infer_schema(path)).to_pydict() == {
        "a": [rounded[0], 0.1, None],
        "b": [[0.3, 0.7], [*rounded[1:], 1], [0.3, 0.7]],
        "s": [{"x": 5}, None, {"x": 1}],
    }
    assert struct.pack("f", 0.1) not in records[2] and struct.pack("d", 0.1)[3:] not in records[2]


def test_the_embedded_schema_survives_reordering_and_not_editing(tmp_path):
    tfr.write_table(TYPED, tmp_path / "a")
    messages = list(map(tfr.Example.FromString, load(tmp_path / "a")))
    assert tfr.read_table(save(tmp_path / "b", messages)).equals(TYPED)
    messages[0].features.feature["t"].int64_list.value[0] = 7
    assert tfr.read_table(save(tmp_path / "c", messages))["t"].to_pylist() == [7, 1, 2]


def test_keys_that_the_embedded_schema_lacks_are_inferred_and_another_schema_is_an_error(tmp_path, cli):
    tfr.write_table(TYPED, tmp_path / "a")
    tfr.write_table(pa.table({"t": pa.array([1], pa.timestamp("s"))}), tmp_path / "b")
    first, second, plain = load(tmp_path / "a"), load(tmp_path / "b"), [example(new=1).SerializeToString()]
    assert tfr.read_table(save(tmp_path / "c", first + plain + first)).column_names == [
        *TYPED.column_names,
        "new",
    ]
    for records in (first + second, plain + second):
        joined = save(tmp_path / "joined", records)
        for read in (
            tfr.read_table,
            lambda path: tfr.open_reader(path).read_all(),
            lambda path: tfr.open_dataset(path)[-1],
        ):
            with pytest.raises(tfr.SchemaError, match="another schema"):
                read(joined)
        assert "another schema" in cli("convert", joined, "out", status=1).err


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_copied_file_keeps_its_types_on_every_route(tmp_path, suffix):
    pl, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    from arrow_tfr.duckdb import read_tfrecord
    from arrow_tfr.polars import scan_tfrecord

    table = pa.concat_tables([TYPED] * 2000)
    (file,) = copied(tfr.write_table(table, tmp_path / f"a{suffix}").files, tmp_path / "copy")
    assert tfr.open_reader(file).read_all().equals(table)
    assert next(tfr.iter_batches(file, 3))["f"].tolist() == TYPED["f"].to_pylist()
    assert scan_tfrecord(file).filter(pl.col("f") == 123456789.0).collect()["u"].max() == 2**63 + 5
    assert read_tfrecord(file, duckdb.connect()).filter("s is null").max("f").fetchall() == [(123456790.0,)]
    frame = dd.read_tfrecord(file, blocksize=50_000).compute()
    assert (frame["f"].tolist(), frame["s"].tolist()) == (table["f"].to_pylist(), table["s"].to_pylist())
    assert pd.read_tfrecord(file)["t"].iloc[-3] == pd.Timestamp("2026-01-01 00:00:00.123")
    if not suffix:
        assert pickle.loads(pickle.dumps(tfr.open_dataset(file))).take([3, 4, 5]).equals(TYPED)
    for options in ({}, {"schema": TYPED.schema}):
        assert tfr.read_table(file, filters=[("f", "==", 123456789.0)], **options).num_rows == 2000


def test_the_schema_belongs_to_the_file_and_each_rewrite_gives_its_own(tmp_path, cli):
    dataset = f"{tmp_path}/d/"
    files = tfr.write_table(TYPED, dataset, max_rows_per_file=2).files
    records = tfr.encode(TYPED).to_pylist()
    assert (
        list(tfr.read_records(files))
        == tfr.read_table(files, record_type="raw")["record"].to_pylist()
        == records
    )
    assert [len(message.SerializeToString()) for message in tfr.read_examples(files)] == list(
        map(len, records)
    )
    cli("convert", dataset, "shards@2")
    cli("repair", dataset, "repaired")
    outputs = [tfr.compact(dataset).files, sorted(tmp_path.glob("shards-*")), ["repaired"]]
    outputs.append(dd.read_tfrecord(files[0].rpartition("/")[0]).to_tfrecord(tmp_path / "dask@2").files)
    for number, output in enumerate(outputs):
        assert all(Path(file).read_bytes().count(b'"schema"') == 1 for file in output)
        assert tfr.read_table(copied(output, tmp_path / str(number))).to_pylist() == TYPED.to_pylist()
    left = tfr.delete_rows(dataset, [("f", "==", 123456789.0)]).files
    assert tfr.read_table(copied(left, tmp_path / "left")).equals(TYPED[1:])


def test_embed_schema_false_and_raw_records_leave_it_out(path):
    tfr.write_table(TYPED, path, embed_schema=False)
    assert load(path) == tfr.encode(TYPED).to_pylist()
    tfr.write_table(pa.table({"r": [b"abc"]}), path, record_type="raw")
    assert load(path) == [b"abc"]


def test_a_key_that_dicts_show_late_is_typed_or_refused(path, monkeypatch):
    items = [{"a": 1}] * 100 + [{"on": True, "u": 2**63}]
    tfr.write_records(iter(items), path, manifest=False)
    assert tfr.read_table(path).to_pylist()[-1] == {"a": None, "on": True, "u": 2**63}
    monkeypatch.setattr("arrow_tfr._write.items._HELD_BYTES", 0)
    tfr.write_records(iter(items), path, manifest=False)
    with pytest.raises(tfr.SchemaError, match="'u' is written as uint64"):
        tfr.read_table(path)
    assert tfr.read_table(path, types={"u": "uint64"})["u"][-1].as_py() == 2**63


def test_a_literal_is_rounded_only_for_rounded_files_and_compaction_keeps_them_apart(tmp_path):
    for float64 in ("float32", "float32", None, None):
        tfr.write_table(
            pa.table({"id": [123456789.0, 123456792.0]}), tmp_path, mode="append", float64=float64
        )
    tfr.write_table(pa.table({"id": [123456792.0]}), tmp_path, mode="append")
    for _ in range(2):
        assert tfr.count_records(tmp_path, filters=[("id", "==", 123456789.0)]) == 4 + 2
        assert len(tfr.compact(tmp_path).files) == 2


def section(version, kind, content):
    body = bytes([version, kind]) + content
    body += struct.pack("<I", masked_crc(body) ^ 0x52465461)
    return b"\xc2\x3e" + bytes([len(body)]) + body


def test_a_foreign_damaged_or_newer_field_never_gives_a_wrong_value():
    (record,) = tfr.encode(pa.table({"x": [0.1]})).to_pylist()
    plain, rounded = example(x=0.1).SerializeToString(), float(np.float32(0.1))
    correction = record[len(plain) + 5 : -4]
    assert record == plain + section(1, 1, correction)
    for position in range(len(plain) + 3, len(record)):
        damaged = record[:position] + bytes([record[position] ^ 1]) + record[position + 1 :]
        assert tfr.decode([damaged])["x"].to_pylist() == [rounded]
    for other in (b"\xc2\x3e\x03abc", b"\xc0\x3e\x01", section(1, 9, b"?"), section(1, 2, b'["x",{}]')):
        assert tfr.decode([plain + other])["x"].to_pylist() == [rounded]
        assert tfr.decode([other + record + other])["x"].to_pylist() == [0.1]
    too_far = section(1, 1, correction[:5] + b"\xff\xff\xff\x7f")
    assert tfr.decode([plain + too_far])["x"].to_pylist() == [rounded]
    with pytest.raises(tfr.SchemaError, match="newer format version"):
        tfr.decode([plain + section(2, 1, correction)])


@pytest.mark.parametrize(
    "text",
    [b"{", b'{"schema":null,"notes":{}}', b"[" * 100_000, b'{"schema":{"format_version":9},"notes":{}}'],
    ids=len,
)
def test_an_embedded_schema_that_cannot_be_used_is_a_clear_error(path, text):
    record = example(x=1).SerializeToString()
    save(path, [record + extension.section(3, extension.features_checksum(record) + b"\0" + text)])
    with warnings.catch_warnings(), pytest.raises(tfr.SchemaError, match="embedded in this file"):
        tfr.read_table(path)
