"""Filters in the forms, and on the columns, that used to give different answers."""

import datetime
import decimal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import dask
from oracle import example, save


def xs(source, filters=None, **options):
    return tfr.read_table(source, filters=filters, **options)["x"].to_pylist()


def test_a_delete_searches_an_adopted_file_that_is_in_no_folder(tmp_path):
    save(tmp_path / "day=1/a", [example(x=1)])
    save(tmp_path / "old", [example(x=2, day=2), example(x=3, day=3)])
    tfr.write_table(pa.table({"x": [4], "day": [4]}), tmp_path, mode="append")
    assert tfr.delete_rows(tmp_path, [("day", "==", 1)]).num_rows == 1
    assert xs(tmp_path) == [2, 3, 4]


@pytest.mark.parametrize("steps", [0, 1, 2], ids=["foreign", "adopted", "compacted"])
def test_a_record_that_contradicts_its_folder_keeps_its_own_value_on_every_route(tmp_path, steps):
    save(tmp_path / "day=1/a", [example(x=1, day=1), example(x=2, day=2)])
    if steps:
        tfr.write_table(pa.table({"x": [3], "day": [1]}), tmp_path, mode="append")
    if steps == 2:
        assert len(tfr.compact(tmp_path).files) == 1
    for day, expected in ((1, [1, 3][: 1 + bool(steps)]), (2, [2])):
        filters = [("day", "==", day)]
        assert xs(tmp_path, filters) == xs(tfr.open_dataset(tmp_path, filters=filters)) == expected
        assert tfr.count_records(tmp_path, filters=filters) == len(expected)
    if steps:
        assert (tfr.delete_rows(tmp_path, [("day", "==", 1)]).num_rows, xs(tmp_path)) == (2, [2])


@pytest.mark.parametrize("is_adopted", [False, True])
def test_folders_whose_records_lack_the_key_are_still_skipped(tmp_path, is_adopted):
    for day in (1, 2):
        save(tmp_path / f"day={day}/a", [example(x=day)])
    if is_adopted:
        tfr.write_table(pa.table({"x": [3], "day": [3]}), tmp_path, mode="append")
    (tmp_path / "day=1/a").write_bytes(b"damaged")
    assert xs(tmp_path, [("day", "==", 2)]) == [2]


def test_a_partition_column_needs_a_name(tmp_path):
    for write, data in ((tfr.write_table, pa.table({"": [1]})), (tfr.write_records, [{"": 1}])):
        with pytest.raises(tfr.SchemaError, match="empty name"):
            write(data, tmp_path, partition_on=[""])


@pytest.mark.parametrize(
    ("type_", "values", "literal"),
    [
        (pa.timestamp("ns"), [0, 500], pd.Timestamp(500)),
        (pa.duration("ns"), [0, 500], pd.Timedelta(500)),
        (pa.time64("ns"), [0, 500], pa.scalar(500, pa.time64("ns"))),
        (pa.time32("s"), [0, 3600], "01:00"),
        (pa.uint64(), [2**63 + 5, 5], 5),
        (pa.uint64(), [5, 2**63 + 5], str(2**63 + 5)),
        (pa.timestamp("us", "Europe/Oslo"), [1, 0], datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)),
        (pa.timestamp("s", "UTC"), [0, 86_400], "1970-01-02"),
        (pa.timestamp("s", "+05:30"), [0, -19_800], "1970-01-01"),
        (pa.decimal128(5, 2), [decimal.Decimal(1), decimal.Decimal("0.10")], 0.1),
        (pa.float16(), [1.0, 0.1], 0.1),
        (pa.binary(2), [b"ab", b"cd"], "cd"),
        (pa.string_view(), ["a", "2026-01-02"], datetime.date(2026, 1, 2)),
    ],
    ids=str,
)
def test_a_delete_takes_exactly_the_row_that_its_literal_names(tmp_path, type_, values, literal):
    column = pa.array(values).cast(type_) if type_ == pa.float16() else pa.array(values, type_)
    tfr.write_table(pa.table({"x": [0, 1], "v": column}), tmp_path)
    assert xs(tmp_path, [("v", "in", [literal])]) == [1]
    assert tfr.delete_rows(tmp_path, [("v", "==", literal)]).num_rows == 1
    assert xs(tmp_path) == [0]


@pytest.mark.parametrize(
    ("type_", "literal", "message"),
    [
        (pa.timestamp("s"), pd.Timestamp(0, tz="UTC"), "the column has none"),
        (pa.timestamp("s", "Europe/Oslo"), "2026-10-25 02:30", "the clocks change"),
        (pa.date32(), "01/02/2026", "isoformat"),
        (pa.int64(), "many", "not a number"),
    ],
)
def test_a_literal_with_no_single_meaning_is_refused(path, type_, literal, message):
    tfr.write_table(pa.table({"v": pa.array([0], type_)}), path)
    with pytest.raises(tfr.SchemaError, match=message):
        tfr.read_table(path, filters=[("v", "==", literal)])


@pytest.mark.parametrize("type_", [pa.float32(), pa.float64()])
def test_a_float_is_rounded_as_its_column_was_in_every_form(path, type_, cli):
    tfr.write_table(
        pa.table({"x": [0, 1, 2], "v": pa.array([0.1, 0.7, 1.1], type_)}), path, float64="float32"
    )
    beside_a_function = (pc.field("v") < 0.7) & (pc.field("x") + 1 > 0)
    for filters in (
        [("v", "<", 0.7)],
        pc.field("v") < 0.7,
        pc.scalar(0.7) > pc.field("v"),
        beside_a_function,
    ):
        assert xs(path, filters) == [0]
    assert cli("count", path, "--filter", "v<0.7").out == "1\n"


@pytest.mark.parametrize("as_filter", [lambda ids: pc.field("x").isin(ids), lambda ids: [("x", "in", ids)]])
def test_dask_reads_with_similar_long_lists_stay_apart(path, as_filter):
    tfr.write_table(pa.table({"x": range(500)}), path)
    lists = list(range(500)), [*range(50), *range(450, 500)]
    frames = [tfr.dask.read_tfrecord(path, filters=as_filter(ids)) for ids in lists]
    assert list(map(len, dask.compute(*frames))) == [500, 100]


def test_children_of_structs_and_entries_of_maps_can_be_tested(path):
    meta = [{"ok": True, "in": {"n": 1}}, {"ok": False, "in": {"n": 2}}]
    tags = pa.array([{"a": 1}, {"b": 2}], pa.map_(pa.string(), pa.int64()))
    tfr.write_table(table := pa.table({"x": [0, 1], "meta": meta, "tags": tags}), path)
    for filters in (
        [("meta/ok", "==", True)],
        [("meta/in/n", "<", 2)],
        pc.field("meta", "ok"),
        [("tags/a", "==", 1)],
    ):
        assert tfr.read_table(path, filters=filters).equals(table[:1])
        assert xs(path, filters, columns=["x"]) == xs(tfr.open_dataset(path), filters) == [0]


@pytest.mark.parametrize("manifest", [True, False])
def test_columns_takes_globs_and_prefers_a_name(path, manifest, cli):
    tfr.write_table(pa.table({"I1": [1], "I2": [2], "a[0]": [3], "a0": [4]}), path, manifest=manifest)
    for source in (path, tfr.open_dataset(path)):
        assert tfr.read_table(source, columns=["a[0]", "I*"]).column_names == ["a[0]", "I1", "I2"]
    assert tfr.decode(list(tfr.read_records(path)), columns="I?").column_names == ["I1", "I2"]
    with pytest.raises(tfr.SchemaError, match=r"no column 'J\*'"):
        tfr.read_table(path, columns=["J*"])


def test_an_expression_works_with_columns_and_dynamic_as_tuples_do(path):
    tfr.write_records([{"x": 1, "cat": 0.5}, {"x": 2, "dog": 1.5}], path)
    options = {"columns": ["x"], "dynamic": "rest"}
    for read, source in ((tfr.read_table, path), (tfr.decode, list(tfr.read_records(path)))):
        assert read(source, filters=pc.field("x") == 2, **options).to_pylist() == [
            {"x": 2, "rest": [("dog", 1.5)]}
        ]


def test_a_position_in_an_expression_counts_the_columns_of_the_source(path):
    tfr.write_table(
        pa.table({"a": [1, 2], "b": [2, 1], "x": [0, 1], "f": pa.array([0.5, 0.7], pa.float32())}), path
    )
    assert xs(path, pc.field(1) > 1, columns=["x"]) == xs(tfr.open_dataset(path), pc.field(1) > 1) == [0]
    with pytest.raises(tfr.OptionError, match="'f' by its name"):
        xs(path, pc.field(3) < 0.7)


def test_a_long_list_is_not_hashed_again_for_each_file(tmp_path, monkeypatch):
    tfr.write_table(pa.table({"x": range(400)}), tmp_path, max_rows_per_file=10)
    hashed, real = [], pc.is_in
    monkeypatch.setattr(
        pc, "is_in", lambda values, members: (hashed.append(len(members)), real(values, members))[1]
    )
    assert tfr.delete_rows(tmp_path, [("x", "in", list(range(0, 20_000, 2)))]).num_rows == 200
    assert sum(hashed) <= 4 * 400


def test_sparks_timestamp_folders_are_compared_as_times(tmp_path):
    for x, day in enumerate(["01 23%3A00%3A00.5", "02 00%3A00%3A00", "03 00%3A00%3A00"]):
        save(tmp_path / f"t=2026-01-{day}/a", [example(x=x)])
    for literal in ("2026-01-02T00:00:00", "2026-01-02", datetime.datetime(2026, 1, 2)):
        assert xs(tmp_path, [("t", ">=", literal)]) == [1, 2]
        assert len(tfr.list_files(tmp_path, filters=[("t", "==", literal)])) == 1


def test_the_types_of_a_read_add_to_those_of_its_dataset(path):
    save(path, [example(x=1, t=5, v=[1, 2])])
    dataset = tfr.open_dataset(path, types={"t": "timestamp[s]", "x": "int16"}, shapes={"v": 2})
    types = tfr.read_table(dataset, types={"x": "int8"}).schema.types
    assert types == [pa.timestamp("s"), pa.list_(pa.int64(), 2), pa.int8()]


@pytest.mark.parametrize("third", [300, 1.5, "text", [1, 2]])
@pytest.mark.parametrize("filters", [None, [("y", ">", 0)]])
def test_a_limit_stops_before_a_record_that_does_not_fit(path, third, filters):
    save(path, [example(x=x, y=1) for x in (1, 2, third)])
    assert xs(path, filters, limit=2, types={"x": "int8"}) == [1, 2]
    with pytest.raises(tfr.SchemaError, match="record 2"):
        xs(path, filters, limit=3, types={"x": "int8"})
