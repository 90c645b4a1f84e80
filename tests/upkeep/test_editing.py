"""Upserts, new and dropped columns, sorting, tags, safe retries and incremental reads."""

import datetime
import decimal
import glob
import random

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import example, load, parse, save

pytestmark = pytest.mark.filterwarnings("error::arrow_tfr.TFRecordWarning")


@pytest.fixture
def folder(tmp_path):
    table = pa.table({"id": range(6), "day": list("aabbcc"), "x": [n / 10 for n in range(6)]})
    tfr.write_table(table, tmp_path / "d", partition_on="day")
    return tmp_path / "d"


def rows(source, **options):
    return sorted(
        (tuple(row.values()) for row in tfr.read_table(source, **options).to_pylist()), key=lambda row: row[0]
    )


def frame(*items):
    return pd.DataFrame(items, columns=["id", "day", "x"])


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("engine", ["pandas", "dask"])
def test_an_upsert_replaces_moves_and_adds_rows_and_rewrites_only_their_files(folder, engine):
    before, df = tfr.list_files(folder), frame((0, "c", 7.1), (9, "a", 9.1))
    result = (df if engine == "pandas" else dd.from_pandas(df, 2)).to_tfrecord(
        folder, mode="upsert", on=["id"]
    )
    assert rows(folder) == [
        (0, "c", 7.1),
        (1, "a", 0.1),
        (2, "b", 0.2),
        (3, "b", 0.3),
        (4, "c", 0.4),
        (5, "c", 0.5),
        (9, "a", 9.1),
    ]
    assert (result.num_rows, result.version, set(before) - set(result.files)) == (2, 2, {before[0]})
    assert sorted(glob.glob(result.pattern)) == sorted(result.files)


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([2**63 + 1, 2**63 + 2, 5], pa.uint64()),
        pa.array(["é", "z" * 99, "z" * 98]).dictionary_encode(),
        pa.array([123456789.0, 123456790.0, 0.1]),
        pa.array([1, 2, 3], pa.timestamp("ns", "Europe/Oslo")),
        pa.array([datetime.date(2026, 1, n) for n in (1, 2, 3)]),
        pa.array([b"a\0", b"a", b""]),
        pa.array(map(decimal.Decimal, ["1.10", "1.11", "2.00"])),
    ],
    ids=lambda keys: str(keys.type),
)
def test_a_key_of_several_columns_and_any_type(tmp_path, keys):
    old = pa.table({"v": [0, 1, 2, 3, 4], "a": keys.take([0, 0, 1, 1, None]), "b": [1, 2, 1, 2, 1]})
    tfr.write_table(old, tmp_path, mode="append")
    new = pa.table({"v": [5, 6, 7], "a": keys.take([0, 1, 2]), "b": [2, 1, 1]})
    tfr.write_table(new, tmp_path, mode="upsert", on=["a", "b"])
    assert tfr.read_table(tmp_path)["v"].to_pylist() == [0, 3, 4, 5, 6, 7]


def test_an_upsert_makes_a_dataset_or_adopts_a_folder(tmp_path):
    pd.DataFrame({"id": [1]}).to_tfrecord(tmp_path / "new", mode="upsert", on="id")
    (tmp_path / "old").mkdir()
    save(tmp_path / "old/a.tfrecord", [example(id=1, x=1), example(id=2, x=2)])
    pd.DataFrame({"id": [2], "x": [5]}).to_tfrecord(tmp_path / "old", mode="upsert", on="id")
    assert (rows(tmp_path / "new"), rows(tmp_path / "old")) == ([(1,)], [(1, 1), (2, 5)])


def fails(batch):
    raise RuntimeError("mine")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda d: frame((1, "a", 0.0)).to_tfrecord(d, mode="upsert", on="ID"), "Did you mean 'id'"),
        (lambda d: frame((1, "a", 0.0)).to_tfrecord(d, mode="upsert"), "on="),
        (
            lambda d: frame((1, "a", 0.0), (1, "b", 0.0)).to_tfrecord(d, mode="upsert", on="id"),
            "'id': 1.*two rows",
        ),
        (
            lambda d: frame((None, "a", 0.0), (1, "b", 0.0)).to_tfrecord(d, mode="upsert", on="id"),
            "'id' is null",
        ),
        (
            lambda d: frame((1, "a", 0.0))[["id", "day"]].to_tfrecord(d, mode="upsert", on="id"),
            "erase their 'x'",
        ),
        (lambda d: tfr.add_columns(d, fails), "mine"),
        (lambda d: tfr.add_columns(d, lambda b: {"y": [1]}), "given 2 rows, and returned 1"),
        (lambda d: tfr.add_columns(d, lambda b: None), "must return"),
        (lambda d: tfr.add_columns(d, lambda b: {"day": b["day"]}), "folders"),
        (lambda d: tfr.add_columns(d, fails, columns=["idd"]), "Did you mean"),
        (lambda d: tfr.drop_columns(d, "day"), "folders"),
        (lambda d: tfr.drop_columns(d, "*"), "leave at least one"),
        (lambda d: tfr.compact(d, sort_by="nothing"), "sort_by= names 'nothing'"),
        (lambda d: tfr.untag(d, "none"), "no tag 'none'"),
        (lambda d: tfr.read_table(d, version="none"), "no tag 'none'"),
        *(
            (lambda d, name=name: tfr.tag(d, name), "neither a number")
            for name in ("7", "1.5", "2026-01-01", "a b", "")
        ),
        (lambda d: tfr.compact(d, metadata={"a": {1}}), "not JSON"),
        (lambda d: tfr.compact(d, metadata={"a": "x" * 20_000}), "16,384"),
        (lambda d: tfr.read_table(d, since_version=2), "no version 2"),
    ],
)
def test_bad_input_is_a_clear_error_that_changes_nothing(folder, action, message):
    before = sorted(folder.rglob("*"))
    with pytest.raises((tfr.TFRecordError, RuntimeError), match=message):
        action(folder)
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize("scheduler", [None, "threads"])
@pytest.mark.parametrize(
    "form", [dict, pa.table, lambda columns: pa.table(columns).to_pandas().set_axis([7, 3])]
)
def test_columns_are_added_and_replaced(folder, form, scheduler):
    tfr.add_columns(
        folder,
        lambda b: form({"y": pc.divide(b["x"], 3), "x": pc.cast(b["id"], pa.string())}),
        ["id", "x"],
        scheduler=scheduler,
    )
    assert rows(folder) == [(n, "aabbcc"[n], str(n), n / 10 / 3) for n in range(6)]
    assert tfr.count_records(folder, filters=[("y", "==", 0.1 / 3)]) == 1


def test_a_new_column_may_begin_with_nulls_and_hold_any_type(folder):
    def compute(batch):
        ids = batch["id"].to_pylist()
        return {
            "big": [None if n < 3 else 2**60 + n for n in ids],
            "vector": np.ones((len(ids), 2), np.float32),
            "s": [{"a": n} for n in ids],
        }

    tfr.add_columns(folder, compute)
    assert rows(folder, columns=["id", "big", "vector", "s"])[2:4] == [
        (2, None, [1, 1], {"a": 2}),
        (3, 2**60 + 3, [1, 1], {"a": 3}),
    ]


def test_features_that_the_schema_does_not_know_are_kept(tmp_path):
    save(tmp_path / "a.tfrecord", [example(id=1, secret="s", other=[1.5])])
    tfr.write_table(
        pa.table({"id": [2], "secret": ["t"]}),
        tmp_path,
        mode="append",
        schema=tfr.Schema([tfr.Field("id", "int64"), tfr.Field("secret", "string")]),
    )
    result = tfr.drop_columns(tmp_path, ["secret"])
    assert list(map(parse, load(*result.files))) == [
        parse(example(**row).SerializeToString()) for row in ({"id": 1, "other": [1.5]}, {"id": 2})
    ]


def test_dropped_columns_leave_no_trace_after_a_vacuum(tmp_path):
    kept = {"id": [1, 2], "near": [0.1, 0.7], "s": [None, {"a": 0.3}]}
    gone = {
        "private": pa.array(["PRIVATE-A", "PRIVATE-B"]).dictionary_encode(),
        "private_x": [0.123, 0.456],
        "private_l": [[[0.1], [0.2, 0.3]], []],
        "private_s": [None, {"a": 1.1}],
        "private_m": pa.array([{"k": 0.1}, None], pa.map_(pa.string(), pa.float64())),
    }
    tfr.write_table(pa.table(kept | gone), f"{tmp_path}/d/", record_type="SequenceExample")
    plain = tfr.write_table(pa.table(kept), f"{tmp_path}/plain/", record_type="SequenceExample")
    result = tfr.drop_columns(tmp_path / "d", "private*")
    tfr.vacuum(tmp_path / "d", "0s")
    assert tfr.read_table(tmp_path / "d").to_pydict() == kept
    assert b"private" not in stored_bytes(tmp_path / "d").lower()
    assert list(map(len, load(*result.files))) == list(map(len, load(*plain.files)))


def test_rules_and_the_registered_schema_hold_after_an_edit(tmp_path):
    fields = [tfr.Field("id", "int64", False), tfr.Field("p", "float32", range=(0, 1))]
    tfr.Registry().register("s", tfr.Schema(fields))
    tfr.write_table(pa.table({"id": [1], "p": [0.5]}), folder := f"{tmp_path}/d/", schema="s")
    for action, message in [
        (lambda: tfr.add_columns(folder, lambda b: {"p": [2.0]}), "'p'"),
        (lambda: tfr.add_columns(folder, lambda b: {"new": [2]}), "s:1, which has no 'new'"),
        (lambda: tfr.drop_columns(folder, "id"), "s:1 requires 'id'"),
        (lambda: tfr.write_table(pa.table({"id": [1], "p": [2.0]}), folder, mode="upsert", on="id"), "'p'"),
    ]:
        with pytest.raises(tfr.SchemaError, match=message):
            action()
    tfr.Registry().register("s", tfr.Schema([*fields, tfr.Field("new", "int8")]))
    assert (
        tfr.add_columns(folder, lambda b: {"new": [2]}, schema="s:2").schema
        == tfr.Registry().get("s:2").schema
    )
    assert list(tfr.history(folder)["schema"]) == ["s:1", "s:2"]


def test_sorting_merges_many_runs_and_keeps_ties_in_order(tmp_path, monkeypatch):
    for name, size in (("_RUN_BYTES", 20_000), ("_SLICE_BYTES", 2000), ("_MERGE_BYTES", 7000)):
        monkeypatch.setattr(f"arrow_tfr._upkeep.sorting.{name}", size)
    monkeypatch.setattr("arrow_tfr._io.spill._IN_MEMORY", 0)
    chance = random.Random(0)
    table = pa.table(
        {
            "p": chance.choices([1, 2], k=3000),
            "user": chance.choices(["a", "b", "c", None], k=3000),
            "t": chance.choices([0.1, 0.2, np.nan], k=3000),
            "n": range(3000),
        }
    )
    for start in range(0, 3000, 500):
        tfr.write_table(table[start : start + 500], tmp_path, partition_on="p", mode="append")
    assert len(tfr.compact(tmp_path, "50kB", sort_by=["user", "t"]).files) > 2
    assert (
        tfr.read_table(tmp_path)["n"]
        == table.sort_by([(name, "ascending") for name in ("p", "user", "t")])["n"]
    )


def test_a_tag_survives_everything_until_it_is_removed(folder):
    first = rows(folder)
    tfr.tag(folder, "model-7", metadata={"job": 1})
    with pytest.raises(tfr.OptionError, match="already names version 1"):
        tfr.tag(folder, "model-7")
    with pytest.warns(tfr.TFRecordWarning, match="'model-7'"):
        assert "model-7" in tfr.delete_rows(folder, [("id", "==", 0)]).warnings[0]
    frame((8, "a", 0.5)).to_tfrecord(folder, mode="overwrite", partition_on="day", keep_history=False)
    tfr.restore(folder, "model-7")
    frame((8, "a", 0.5)).to_tfrecord(folder, mode="overwrite", partition_on="day")
    with pytest.warns(tfr.TFRecordWarning, match="'model-7'"):
        assert tfr.vacuum(folder, "0s").tags == ["model-7"]
    assert rows(folder, version="model-7") == first
    history = tfr.history(folder)
    assert (list(history.tags[:2]), list(history.metadata[:2])) == ([["model-7"], []], [None, {"job": 1}])
    assert list(history.readable) == [True, False, False, False, False, True]
    assert b'"requires": ["exact_values", "tags"]' in max(folder.rglob("commit.*")).read_bytes()
    tfr.untag(folder, "model-7")
    tfr.vacuum(folder, "0s")
    assert not list(folder.rglob("*.old")) and not tfr.history(folder).readable[0]


def test_an_idempotency_key_is_remembered_until_its_commit_is_undone(folder, monkeypatch):
    def load(key, **options):
        return (
            frame((7, "a", 0.5))
            .to_tfrecord(folder, idempotency_key=key, **{"mode": "append"} | options)
            .num_rows
        )

    assert [load(f"load-{n}") for n in range(10)] == [1] * 10
    assert max(path.stat().st_size for path in folder.rglob("commit.00001*")) < 1200
    tfr.compact(folder)
    tfr.restore(folder, 3)
    tfr.vacuum(folder, "0s")
    assert [load("load-0"), load("load-1"), load("load-2"), load("load-2")] == [0, 0, 1, 0]
    anew = {"mode": "overwrite", "partition_on": "day"}
    assert [load("all", **anew), load("load-0"), load("all", **anew), len(rows(folder))] == [1, 1, 0, 2]


@pytest.mark.parametrize("seed", range(4))
def test_since_version_gives_each_later_row_once_as_it_is_now(tmp_path, seed):
    chance, versions, table = random.Random(seed), [{}], {}
    for version in range(1, 11):
        kind = chance.choice(["append", "upsert", "upsert", "compact", "sort"]) if table else "append"
        ids = (
            [100 + version, 200 + version]
            if kind == "append"
            else chance.sample([*table, version], min(len(table), 3))
        )
        if kind in ("append", "upsert"):
            tfr.write_table(
                pa.table({"id": ids, "v": [version] * len(ids)}),
                tmp_path,
                mode=kind,
                on="id" if kind == "upsert" else None,
            )
            table = table | dict.fromkeys(ids, version)
        elif tfr.compact(tmp_path, sort_by="id" if kind == "sort" else None).version < version:
            tfr.tag(tmp_path, f"v{version}")
        versions.append(table)
    for version in (5, 10):
        for since in range(version + 1):
            expected = sorted((id_, v) for id_, v in versions[version].items() if v > since)
            assert rows(tmp_path, since_version=since, version=version) == expected
    expected = sorted(id_ for id_, v in table.items() if v > 2)
    assert (
        tfr.count_records(tmp_path, since_version=2)
        == len(dd.read_tfrecord(tmp_path, since_version=2))
        == len(expected)
    )
    assert sorted(row["id"] for row in tfr.open_dataset(tmp_path, since_version=2)) == expected


def test_since_version_names_what_it_cannot_show(folder):
    for n in (7, 8):
        frame((n, "a", 0.5)).to_tfrecord(folder, mode="append")
    tfr.vacuum(folder, "0s")
    assert [row[0] for row in rows(folder, since_version=1)] == [7, 8]
    tfr.compact(folder)
    tfr.vacuum(folder, "0s")
    with pytest.raises(tfr.ErasedVersionError, match="since_version= needs the files that version 2 wrote"):
        rows(folder, since_version=1)
    tfr.delete_rows(folder, [("id", "==", 0)])
    with pytest.raises(tfr.OptionError, match="version 5 is 'delete'"):
        rows(folder, since_version=4)


def test_the_commands(folder, cli, tmp_path):
    (tmp_path / "late.csv").write_text("id,day,x\n1,a,0.9\n")
    (tmp_path / "my_features.py").write_text("def twice(batch): return {'y': batch['id'].to_numpy() * 2}")
    for _ in range(2):
        cli(
            "convert",
            "late.csv",
            folder,
            "--mode",
            "upsert",
            "--on",
            "id",
            "--idempotency-key",
            "k",
            "--metadata",
            "job=7",
        )
    assert cli("head", folder, "--since-version", 1, "--json").json == [{"id": 1, "day": "a", "x": 0.9}]
    cli("add-columns", folder, "my_features:twice", "--columns", "id")
    cli("drop-columns", folder, "x")
    cli("compact", folder, "--sort-by", "y")
    cli("tag", folder, "model-7", "--version", 2)
    assert 'version 2: tag model-7, {"job": "7"}' in cli("history", folder).out
    cli("untag", folder, "model-7")
    assert rows(folder) == [(n, "aabbcc"[n], 2 * n) for n in range(6)]
    assert "cannot be imported" in cli("add-columns", folder, "nowhere:f", status=2).err
