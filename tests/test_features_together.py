"""Places where two features meet, and one could undo what the other promises."""

import datetime
import decimal
import io
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.duration_pb2 import Duration

import arrow_tfr as tfr
import arrow_tfr.dask
import arrow_tfr.duckdb
import arrow_tfr.polars
from arrow_tfr._scan.options import ReadOptions
from arrow_tfr._upkeep.verify import verify
from arrow_tfr_storage.filesystem import FileStore

LABELS = pa.table({"id": [1], "label": [1]})


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def registered(registry):
    registry.register("c", tfr.Schema([tfr.Field("id", "int64"), tfr.Field("label", "int64")]))
    tfr.write_table(LABELS, "d/", schema="c", registry=registry)
    return registry


@pytest.mark.parametrize("change", [{"types": {"label": "float32"}}, {"encodings": {"label": "raw"}}])
def test_options_cannot_change_a_registered_schema_under_its_consumers(change):
    registry = registered(tfr.Registry())
    with pytest.raises(tfr.IncompatibleSchemaError, match="under c:1"):
        tfr.write_table(LABELS, "d", mode="overwrite", **change)
    registry.add_consumer("c:1", "ranker")
    with pytest.raises(tfr.IncompatibleSchemaError, match="ranker"):
        tfr.write_table(LABELS, "new/", schema="c", **change)
    assert tfr.write_table(LABELS, "d", mode="overwrite", types={"label": "int8"}).version == 2


def test_an_append_with_its_own_schema_is_held_against_the_consumers():
    (registry := tfr.Registry()).register(
        "c", tfr.Schema([tfr.Field(n, "int64", False) for n in ("id", "label")])
    )
    tfr.write_table(LABELS, "d/", schema="c")
    registry.add_consumer("c:1", "ranker")
    with pytest.raises(tfr.IncompatibleSchemaError, match="ranker"):
        tfr.write_table(LABELS.select(["id"]), "d", mode="append", schema=pa.schema({"id": "int64"}))


def test_changing_columns_needs_the_registry_that_knows_the_consumers():
    registry = registered(tfr.Registry("elsewhere"))
    with pytest.raises(tfr.UnknownSchemaError, match="registry="):
        tfr.drop_columns("d", ["label"])
    assert tfr.drop_columns("d", ["label"], registry=registry).schema.names == ["id"]


def test_rounded_doubles_stay_marked_as_rounded_beside_new_columns():
    tfr.write_table(pa.table({"x": [0.1, 0.2]}), "d/", float64="float32")
    with pytest.raises(tfr.SchemaError, match="'x' was stored rounded"):
        tfr.add_columns("d", lambda _: {"y": [0.5, 0.7]})
    tfr.add_columns("d", lambda _: {"y": np.float32([0.5, 0.7])})
    assert tfr.count_records("d", filters=[("x", "==", 0.1)]) == 1
    tfr.add_columns("d", lambda _: {"x": [0.3, 0.4]})
    assert tfr.read_table("d", filters=[("x", "==", 0.3)])["x"].to_pylist() == [0.3]


def test_a_new_column_cannot_take_the_key_of_a_dynamic_maps_entry():
    maps = pa.table({"m": pa.array([[("a", 1), ("b", 2)]], pa.map_(pa.string(), pa.int64()))})
    tfr.write_table(maps, "d/", dynamic="m")
    with pytest.raises(tfr.SchemaError, match="the map 'm' has entries under the key 'a'"):
        tfr.add_columns("d", lambda _: {"a": [50]})
    tfr.add_columns("d", lambda _: {"c": [50]})
    assert tfr.read_table("d").to_pylist() == [{"m": [("a", 1), ("b", 2)], "c": 50}]


def test_a_persisted_frame_does_not_overwrite_a_later_commit():
    tfr.write_table(LABELS, "d/")
    frame = dd.read_tfrecord("d").persist()
    tfr.write_table(LABELS, "d", mode="append")
    with pytest.raises(tfr.ConflictError):
        frame.assign(label=0).to_tfrecord("d", mode="overwrite")


@pytest.mark.parametrize(
    "read",
    [
        lambda **options: tfr.open_dataset(**options).shuffle(0),
        arrow_tfr.polars.scan_tfrecord,
        arrow_tfr.duckdb.read_tfrecord,
    ],
)
@pytest.mark.filterwarnings("ignore::arrow_tfr.LossWarning")
def test_no_lazy_source_writes_messages_back_without_their_unknown_fields(read):
    tfr.write_records([Duration(seconds=3).SerializeToString() + b"\x4a\x04KEEP"], "in")
    with pytest.raises(tfr.SchemaError, match="drop_unknown_fields"):
        tfr.write_table(read(source="in", message=Duration), "out", message=Duration)
    written = tfr.write_table(
        read(source="in", message=Duration), "out", message=Duration, drop_unknown_fields=True
    )
    assert written.num_rows == 1


@pytest.mark.parametrize("mode", [{"mode": "upsert", "on": "id"}, {"mode": "overwrite_partitions"}])
def test_a_category_goes_with_its_last_row_when_that_is_replaced(tmp_path, mode):
    names = pd.Categorical(["SECRET", "kept", "kept"], ["unused", "SECRET", "kept"])
    pd.DataFrame({"id": [1, 2, 3], "p": list("aab"), "name": names}).to_tfrecord("d", partition_on="p")
    pd.DataFrame({"id": [1, 2], "p": "a", "name": pd.Categorical(["anon"] * 2)}).to_tfrecord("d", **mode)
    tfr.vacuum("d", keep="0s")
    assert list(pd.read_tfrecord("d")["name"].cat.categories) == ["unused", "kept", "anon"]
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_delete_by_order_is_refused_where_categories_and_values_sort_differently():
    order = ["lo", "mid", "hi"]
    pd.DataFrame(
        {"c": pd.Categorical(order, order, True), "n": pd.Categorical([1, 2, 3], ordered=True)}
    ).to_tfrecord("d/")
    with pytest.raises(tfr.OptionError, match="ambiguous"):
        tfr.delete_rows("d", [("c", "<", "mid")])
    assert tfr.delete_rows("d", [("n", "<", 2)]).num_rows == 1


def test_a_part_splits_in_its_shares_however_it_is_reopened_and_whole_floats_split_as_integers():
    tfr.write_table(pa.table({"user": range(2000), "float": np.arange(2000.0)}), "d")
    train, as_floats = (tfr.open_dataset("d").split_by(name, [0.8, 0.2])[0] for name in ("user", "float"))
    assert tfr.read_table(train) == tfr.read_table(as_floats)
    sizes = [
        list(map(len, part.split_by("user", [0.8, 0.2])))
        for part in (train, train[:], tfr.open_dataset(train, columns="user"), tfr.open_dataset([train]))
    ]
    assert sizes == [sizes[0]] * 4 and 250 < sizes[0][1] < 400


def test_a_null_that_a_message_or_a_ranking_list_cannot_hold_is_refused():
    with pytest.raises(tfr.SchemaError, match="'seconds' is null"):
        tfr.write_table(pa.table({"seconds": [None, 1], "nanos": [1, 1]}), "m", message=Duration)
    with pytest.raises(tfr.SchemaError, match="'examples' is null"):
        tfr.write_table(pa.table({"examples": [[{"a": 1}], None]}), "e", record_type="ELWC")
    with pytest.raises(tfr.SchemaError, match="'nanos'"):
        tfr.write_table(pa.table({"seconds": [1], "nanos": [2**40]}), "m", message=Duration)


@pytest.mark.parametrize(
    ("table", "kind"),
    [
        (pa.table({"seconds": [1, 3], "nanos": [1, 1]}), {"message": Duration}),
        (pa.table({"seconds": [1, 3], "examples": [[{"a": 1}, {"a": 2}]] * 2}), {"record_type": "ELWC"}),
    ],
)
def test_other_records_are_filtered_and_come_back_from_dask_as_what_they_were(table, kind):
    tfr.write_table(table, "d/", **kind)
    assert not tfr.read_table("d", filters=[("seconds", "==", 2)])
    dd.read_tfrecord("d").to_tfrecord("copy")
    assert list(tfr.read_records("copy")) == list(tfr.read_records("d"))


def test_windows_over_a_ranking_list_and_examples_of_a_view():
    tfr.write_table(
        pa.table({"q": [7], "examples": [[{"a": 1}, {"a": 2}, {"a": 3}]]}), "d", record_type="ELWC"
    )
    assert tfr.read_table(tfr.open_dataset("d").windows("examples", 2))["examples"].to_pylist() == [
        [{"a": 1}, {"a": 2}],
        [{"a": 2}, {"a": 3}],
    ]
    tfr.write_table(pa.table({"id": [1, 2]}), "ids")
    examples = tfr.read_examples(tfr.open_dataset("ids").select([1, 0]))
    assert [each.features.feature["id"].int64_list.value[0] for each in examples] == [2, 1]


def test_a_shard_write_whose_staging_folder_a_rival_clears_has_a_conflict(monkeypatch):
    put = FileStore.put

    def overtaken(store, path, content):
        if not path.endswith("/moving"):
            return put(store, path, content)
        monkeypatch.setattr(FileStore, "put", put)
        tfr.write_table(LABELS, "s@2")
        raise FileNotFoundError(path)  # The rival has removed the temporary file.

    monkeypatch.setattr(FileStore, "put", overtaken)
    with pytest.raises(tfr.ConflictError):
        tfr.write_table(LABELS.select(["id"]), "s@2")
    assert tfr.read_table("s@2").to_pydict() == LABELS.to_pydict()


def test_columns_of_ranking_lists_are_added_replaced_and_dropped():
    examples = [[{"doc": 1, "score": 0.1}, {"doc": 2, "score": 0.2}], [], [{"doc": 3, "score": 0.3}]]
    rows = {"email": ["a@x", None, "c@x"], "n": [1, 2, None], "examples": examples}
    tfr.write_table(pa.table(rows), "d/", record_type="ELWC")

    tfr.add_columns(
        "d", lambda batch: {"size": [len(own) / 10 for own in batch[0].to_pylist()]}, ["examples"]
    )
    tfr.drop_columns("d", ["email"])
    expected = {"n": rows["n"], "examples": examples, "size": [0.2, 0.0, 0.1]}
    assert tfr.read_table("d").to_pydict() == expected
    assert not any(b"@x" in record for record in tfr.read_records("d"))

    tfr.add_columns("d", lambda batch: {"examples": [own[:1] for own in batch[0].to_pylist()]}, ["examples"])
    assert tfr.read_table("d").to_pydict() == expected | {"examples": [own[:1] for own in examples]}
    assert tfr.count_records("d", filters=[("size", "==", 0.1)]) == 1
    tfr.drop_columns("d", ["examples"])
    assert tfr.read_table("d").to_pydict() == {"n": rows["n"], "size": expected["size"]}


def test_fields_of_messages_are_replaced_and_dropped():
    def stored():
        return [Duration.FromString(record) for record in tfr.read_records("d")]

    tfr.write_table(pa.table({"seconds": [1, 0, 3], "nanos": [5, 6, 0]}), "d/", message=Duration)
    tfr.add_columns("d", lambda batch: {"seconds": batch["nanos"]})
    assert stored() == [Duration(seconds=5, nanos=5), Duration(seconds=6, nanos=6), Duration()]
    with pytest.raises(tfr.SchemaError, match="has no field 'hours'"):
        tfr.add_columns("d", lambda batch: {"hours": batch["nanos"]})
    tfr.drop_columns("d", ["nanos"])
    assert stored() == [Duration(seconds=5), Duration(seconds=6), Duration()]
    assert tfr.read_table("d", filters=[("seconds", ">", 5)]).to_pydict() == {"seconds": [6]}


def test_replacing_one_member_of_a_oneof_cannot_clear_another():
    source = descriptor_pb2.FileDescriptorProto(name="choice.proto", syntax="proto3")
    message = source.message_type.add(name="Choice", oneof_decl=[{"name": "kind"}])
    for number, name in enumerate("ab", 1):
        message.field.add(name=name, number=number, type="TYPE_INT64", oneof_index=0)
    choice = descriptor_pool.DescriptorPool().AddSerializedFile(source.SerializeToString())
    table = pa.table({"a": [1, None], "b": [None, 2]})
    tfr.write_table(table, "d/", message=choice.message_types_by_name["Choice"])
    with pytest.raises(tfr.SchemaError, match="'b' is in the oneof 'kind'"):
        tfr.add_columns("d", lambda batch: {"a": [7, 7]})
    tfr.add_columns("d", lambda batch: {"a": batch["b"], "b": batch["a"]})
    assert tfr.read_table("d").to_pydict() == {"a": [None, 2], "b": [1, None]}


def test_verify_finds_files_of_two_schemas_that_were_joined():
    files = []
    for type_ in ("int8", "int8", "timestamp[s]"):
        tfr.write_table(pa.table({"x": pa.array([1], type_)}), file := io.BytesIO())
        files.append(file.getvalue())
    Path("same").write_bytes(files[0] + files[1])
    Path("mixed").write_bytes(files[0] + files[2])
    same, mixed = (verify(name, ReadOptions(), lambda _: None).problems for name in ("same", "mixed"))
    assert not same and "record 1" in mixed[0] and "another schema" in mixed[0]


@pytest.mark.parametrize("form", ["table", "dicts", "dask"])
def test_an_upsert_under_a_narrower_schema_erases_no_column(form):
    tfr.write_table(before := pa.table({"id": [1], "x": [1], "email": ["a"]}), "d/")
    new = pd.DataFrame({"id": [1], "x": [2]})
    options = {"mode": "upsert", "on": ["id"], "schema": tfr.schema_of(new)}
    with pytest.raises(tfr.SchemaError, match="erase their 'email'"):
        if form == "dicts":
            tfr.write_records(new.to_dict("records"), "d/", **options)
        else:
            (dd.from_pandas(new) if form == "dask" else new).to_tfrecord("d/", **options)
    assert tfr.read_table("d") == before


def test_an_upsert_does_not_erase_a_column_that_was_added_while_it_ran():
    tfr.write_table(LABELS, "d/")

    def batches():
        tfr.add_columns("d", lambda batch: {"email": ["a"]})
        yield from LABELS.to_batches()

    with pytest.raises(tfr.SchemaError, match="erase their 'email'"):
        tfr.write_table(
            pa.RecordBatchReader.from_batches(LABELS.schema, batches()), "d/", mode="upsert", on="id"
        )
    assert tfr.read_table("d")["email"].to_pylist() == ["a"]


@pytest.mark.filterwarnings("ignore:.*knows no aliases")
@pytest.mark.parametrize("rename", [{"key": "town"}, {"aliases": ["town"]}])
def test_a_writer_of_an_older_version_does_not_undo_a_rename(rename):
    registry, id_ = tfr.Registry(), tfr.Field("id", "int64")
    registry.register("c", tfr.Schema([id_, tfr.Field("town", "string")]))
    registry.register("c", tfr.Schema([id_, tfr.Field("city", "string", **rename)]))
    tfr.write_table(pa.table({"id": [1], "city": ["Bern"]}), "d/", schema="c:2")
    tfr.write_table(pa.table({"id": [2], "town": ["Oslo"]}), "d/", schema="c:1", mode="append")
    tfr.write_table(pa.table({"id": [1], "town": ["Rome"]}), "d/", schema="c:1", mode="upsert", on="id")
    tfr.write_table(pa.table({"id": [3], "city": ["Riga"]}), "d/", mode="append")
    assert tfr.read_table("d").to_pydict() == {"id": [2, 1, 3], "city": ["Oslo", "Rome", "Riga"]}


@pytest.mark.parametrize("edit", ["delete", "upsert", "overwrite_partitions", "compact"])
def test_categories_of_string_views_can_be_edited(edit):
    views = pa.DictionaryArray.from_arrays([0, 1], pa.array(["b", "a"], pa.string_view()))
    tfr.write_table(table := pa.table({"id": [1, 2], "c": views}), "d/", partition_on=["id"])
    if edit == "delete":
        tfr.delete_rows("d", [("c", "==", "b")])
    elif edit == "compact":
        tfr.compact("d", sort_by=["c"])
    else:
        tfr.write_table(table[:1], "d/", mode=edit, on="id" if edit == "upsert" else None)
    assert sorted(pd.read_tfrecord("d")["c"]) == (["a"] if edit == "delete" else ["a", "b"])


@pytest.mark.parametrize("is_lazy", [False, True])
def test_text_that_polars_wrote_can_be_sorted_by_arrow_and_pandas(is_lazy):
    frame = pl.DataFrame(
        {"s": ["b", "a"], "c": pl.Series(["y", "x"], dtype=pl.Categorical), "l": [["q"], []]}
    )
    tfr.write_table(frame.lazy() if is_lazy else frame, "d/")
    assert tfr.read_table("d").sort_by("s").to_pylist() == frame.sort("s").to_dicts()
    assert pd.read_tfrecord("d", dtype_backend="pyarrow").sort_values("s")["s"].tolist() == ["a", "b"]


def test_polars_appends_to_text_that_is_stored_as_views():
    tfr.write_table(pa.table({"s": pa.array(["a"], pa.string_view())}), "d/")
    tfr.write_table(pl.DataFrame({"s": ["b"]}), "d/", mode="append")
    tfr.write_table(pl.DataFrame({"s": ["c"]}), "e/")
    assert tfr.read_table(["d", "e"])["s"].to_pylist() == ["a", "b", "c"]


@pytest.mark.parametrize("wrap", [lambda values: {"c": values}, lambda values: values.to_frame("c")])
def test_new_columns_whose_index_is_out_of_order_are_refused(wrap):
    tfr.write_table(pa.table({"p": [30, 10, 20]}), "d/")
    with pytest.raises(tfr.SchemaError, match="sort_index"):
        tfr.add_columns("d", lambda batch: wrap(batch.to_pandas()["p"].sort_values()))
    tfr.add_columns("d", lambda batch: wrap(batch.to_pandas()["p"].sort_values().sort_index()))
    assert tfr.read_table("d")["c"].to_pylist() == [30, 10, 20]


def test_a_new_column_that_changes_its_type_names_the_file_and_the_cause():
    tfr.write_table(pa.table({"p": [1, 2]}), "d/", max_rows_per_file=1)
    with pytest.raises(tfr.SchemaError, match="1.5.*first values") as caught:
        tfr.add_columns("d", lambda batch: {"z": [1 if batch["p"][0].as_py() == 1 else 1.5]})
    assert caught.value.path.endswith(Path(tfr.list_files("d")[1]).name)


@pytest.mark.parametrize(
    "values", [[1, None, 3], [None, 0.1], [True, None], [datetime.date(2026, 1, 2), None]]
)
def test_one_column_with_nulls_keeps_its_rows_through_csv(cli, values):
    tfr.write_table(table := pa.table({"x": values}), "a.tfrecord")
    cli("convert", "a.tfrecord", "a.csv")
    assert not cli("convert", "a.csv", "b.tfrecord").err
    assert tfr.read_table("b.tfrecord") == table


def test_what_a_csv_of_one_column_cannot_tell_apart_is_said(cli):
    tfr.write_table(pa.table({"x": ["a", None]}), "a.tfrecord")
    assert "nulls were written as empty text" in cli("convert", "a.tfrecord", "a.csv").err
    Path("b.csv").write_bytes(b"x\r\n1\r\n\r\n3\r\n")
    assert "skipped its blank lines" in cli("convert", "b.csv", "b.tfrecord").err
    Path("c.csv").write_bytes(b'x\n"one\n\ntwo"\nthree\n\n')
    assert not cli("convert", "c.csv", "c.tfrecord").err


@pytest.mark.parametrize(
    ("plain", "typed"),
    [
        (pa.array([-1]), pa.array([5], pa.uint64())),
        (pa.array([1.25], pa.float32()), [decimal.Decimal("1.5")]),
    ],
)
def test_a_copied_file_does_not_take_the_type_of_its_neighbour(plain, typed):
    tfr.write_table(pa.table({"k": plain}), "f/a.tfrecord", manifest=False)
    tfr.write_table(pa.table({"k": typed}), "f/b.tfrecord", manifest=False)
    with pytest.raises(tfr.SchemaError, match="a.tfrecord.*'k'.*confirm"):
        tfr.read_table("f")


@pytest.mark.parametrize("mode", ["upsert", "overwrite_partitions"])
@pytest.mark.parametrize("new", [["kept"], pd.Categorical(["kept"], ["SECRET", "kept"])])
def test_a_replaced_category_is_erased_however_the_new_rows_are_typed(mode, new):
    old = pd.DataFrame({"id": [1, 1, 2], "n": [1, 2, 3], "e": pd.Categorical(["SECRET", "kept", "other"])})
    old.to_tfrecord("d/", partition_on=["id"])
    rows = pd.DataFrame({"id": [1], "n": [4], "e": new})
    rows.to_tfrecord("d/", mode=mode, on="id" if mode == "upsert" else None)
    tfr.vacuum("d", keep="0s")
    assert pd.read_tfrecord("d")["e"].cat.categories.tolist() == ["kept", "other"]
    assert not [file for file in Path("d").rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]


def test_an_adopted_file_stays_exact():
    tfr.write_table(pa.table({"x": [0.1]}), "g/a.tfrecord", manifest=False)
    tfr.write_table(pa.table({"x": [0.2]}), "g/", mode="append")
    tfr.add_columns("g", lambda batch: {"y": [0.3] * len(batch)})
    assert len(tfr.compact("g").files) == 1
    assert tfr.read_table("g").to_pydict() == {"x": [0.1, 0.2], "y": [0.3, 0.3]}


def test_a_new_column_of_float32_does_not_round_later_doubles():
    tfr.write_table(pa.table({"p": [1, 2]}), "d/", max_rows_per_file=1)
    with pytest.raises(tfr.SchemaError, match="'z' holds doubles"):
        tfr.add_columns(
            "d", lambda batch: {"z": np.full(1, 0.1, "f4" if batch["p"][0].as_py() == 1 else "f8")}
        )


def test_dask_divisions_hold_for_files_whose_rows_are_not_sorted():
    tfr.write_table(pa.table({"k": [3, 1, 2, 6, 4, 5], "v": range(6)}), "u/", max_rows_per_file=3)
    ddf = dd.read_tfrecord("u", index="k", calculate_divisions=True, blocksize=None)
    assert ddf.divisions == (1, 4, 6)
    assert ddf.loc[2:4].compute()["v"].to_dict() == {2: 2, 3: 0, 4: 4}
    assert ddf.head(1).index.tolist() == [1]


def test_a_dask_index_that_cannot_be_divided_has_unknown_divisions():
    tfr.write_table(pa.table({"k": pa.array([1, 2], pa.duration("s")), "v": [1, 2]}), "u/")
    ddf = dd.read_tfrecord("u", index="k", calculate_divisions=True)
    assert not ddf.known_divisions and ddf["v"].compute().tolist() == [1, 2]


def test_float16_is_a_key_for_upserts_and_sorting():
    halves = pa.array(np.array([2, 1], np.float16))
    tfr.write_table(pa.table({"k": halves, "v": [0, 0]}), "d/")
    tfr.write_table(pa.table({"k": halves[:1], "v": [7]}), "d/", mode="upsert", on="k")
    tfr.compact("d", sort_by=["k", "v"])
    assert tfr.read_table("d")["v"].to_pylist() == [0, 7]


def test_our_csv_reads_back_under_its_schema(cli):
    columns = {"d": pa.array([-1, None], pa.duration("ns")), "t": pa.array([1, None], pa.time64("ns"))}
    tfr.write_table(table := pa.table(columns | {"f": [float("nan"), None], "id": [1, 2]}), "a.tfrecord")
    Path("schema.json").write_text(tfr.infer_schema("a.tfrecord").to_json())
    cli("convert", "a.tfrecord", "a.csv")
    cli("convert", "a.csv", "b.tfrecord", "--schema", "schema.json")
    assert list(tfr.read_records("b.tfrecord")) == tfr.encode(table).to_pylist()


@pytest.mark.parametrize(
    ("cell", "value"), [("1e400", "1e400"), ("1e-400", "1e-400"), ("0e999", 0), ("5e-324", 5e-324)]
)
def test_a_number_in_csv_that_no_double_holds_stays_text(cli, cell, value):
    Path("q.csv").write_text(f"k\n{cell}\n")
    cli("convert", "q.csv", "q.tfrecord")
    assert tfr.read_table("q.tfrecord")["k"].to_pylist() == [value]


def test_the_records_of_a_dataset_lack_the_columns_that_it_left_out():
    tfr.write_table(pa.table({"id": [1], "email": ["secret"]}), "a.tfrecord")
    ids = tfr.open_dataset("a.tfrecord", columns=["id"])
    for source in (ids, [ids]):
        assert tfr.decode(tfr.read_records(source)).to_pylist() == [{"id": 1}]
    assert list(next(tfr.read_examples(ids)).features.feature) == ["id"]


def test_options_that_would_undo_each_other_are_refused(cli):
    Path("in.csv").write_text("p\nin.csv\n")
    assert (
        "'p'"
        in cli("convert", "in.csv", "a.tfrecord", "--embed-files", "p", "--filter", "p=in.csv", status=2).err
    )
    tfr.write_table(LABELS, "d/")
    with pytest.raises(tfr.OptionError, match="is_padding"):
        tfr.Loader("d", 1, stack={"is_padding": ["id"]}, pad_last=True)


@pytest.mark.parametrize("type_", ["float32", "float64"])
def test_a_number_in_csv_does_not_overflow_its_declared_type(cli, type_):
    Path("q.csv").write_text("k\ninf\n1e400\n")
    assert "'1e400'" in cli("convert", "q.csv", "q.tfrecord", "--types", f"k={type_}", status=1).err


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_renamed_keys_and_categories_hold_for_writers_of_either_version(order):
    registry, grade = tfr.Registry(), pa.dictionary(pa.int8(), pa.string(), ordered=True)
    old = {"id": pa.int64(), "c": grade, "u": pa.dictionary(pa.int8(), pa.string())}
    registry.register("s", tfr.Schema([tfr.Field(name, type_) for name, type_ in old.items()]))
    registry.register("s", tfr.Schema([tfr.Field(n.upper(), type_, key=n) for n, type_ in old.items()]))
    for version, grades, word in zip(order, (["lo", "hi"], ["lo", "mid", "hi"]), ("old", "new")):
        df = pd.DataFrame({"id": [1], "c": pd.Categorical(["lo"], grades, True), "u": pd.Categorical([word])})
        df = df.rename(columns=str.upper) if version == 2 else df
        df.to_tfrecord("d/", schema=f"s:{version}", mode="upsert", on=df.columns[0])
    read = pd.read_tfrecord("d")
    assert read.to_dict("list") == {"ID": [1], "C": ["lo"], "U": ["new"]}
    assert [read[name].cat.categories.tolist() for name in "CU"] == [["lo", "mid", "hi"], ["new"]]
