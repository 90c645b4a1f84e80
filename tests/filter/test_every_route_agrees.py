"""Every reader, view, engine and delete selects the rows that plain Python does."""

import datetime
import decimal
import functools
import math
import operator
import random
import shutil
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask

pytest.importorskip("duckdb")
pytest.importorskip("polars")
import arrow_tfr.duckdb
import arrow_tfr.polars

OSLO = zoneinfo.ZoneInfo("Europe/Oslo")
MIDNIGHT = pd.Timestamp("2026-01-02")
D = decimal.Decimal


def as_float32(value):
    return float(np.float32(value))


def in_oslo(value):
    moment = pd.Timestamp(value)
    return moment if moment.tzinfo else moment.tz_localize(OSLO)


# name: (type, the values that rows hold, other literals, what a literal means)
COLUMNS = {
    "i": (pa.int8(), [-128, -1, 0, 7, 127], [0.5, 7.0, 300, -300, math.inf], None),
    "u": (pa.uint64(), [0, 5, 2**63 + 5, 2**64 - 1], [-1, 2**63, 5.5], None),
    "f": (pa.float32(), [-0.0, 0.0, 0.1, 0.7, 1.1, math.nan, math.inf], [1, 0.3], as_float32),
    "r": (pa.float64(), [0.1, 0.7, 1.1, math.nan, -math.inf], [0.3, 0], None),
    "e": (pa.float64(), [0.1, 0.7, 123456789.0, 123456790.0], [as_float32(0.7), 123456789], None),
    "d": (pa.decimal128(9, 2), [D("-1.50"), D("0.10"), D("1234567.89")], [D("0.105"), 0, D(10**9)], None),
    "s": (pa.string(), ["", "a", "b/c", "é", "z" * 100, "z" * 99 + "y"], ["b", "z" * 99], None),
    "c": (pa.dictionary(pa.int8(), pa.string()), ["x", "y", "w"], ["v"], None),
    "b": (pa.bool_(), [False, True], [], None),
    "day": (
        pa.date32(),
        [datetime.date(2026, 1, day) for day in (1, 2, 3)],
        [datetime.date(2027, 1, 1)],
        None,
    ),
    "ns": (
        pa.timestamp("ns"),
        [MIDNIGHT + pd.Timedelta(n, "ns") for n in (0, 500, 1000)],
        ["2026-01-02"],
        pd.Timestamp,
    ),
    "tz": (
        pa.timestamp("s", "Europe/Oslo"),
        [in_oslo(MIDNIGHT + pd.Timedelta(hours=n)) for n in (-1, 0, 1)],
        [MIDNIGHT.tz_localize("UTC"), MIDNIGHT.to_pydatetime(), "2026-01-02", "2026-01-02T00:00:00.5+01:00"],
        in_oslo,
    ),
    "meta/ok": (pa.bool_(), [False, True], [], None),
    "meta/x": (pa.float32(), [0.1, 0.7], [0.5], as_float32),
}
COMPARE = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def random_table(chance, names, rows, first_id=0):
    columns = {name: chance.choices([*COLUMNS[name][1], None], k=rows) for name in names}
    arrays = {name: pa.array(values, COLUMNS[name][0], from_pandas=False) for name, values in columns.items()}
    children = {name[5:]: arrays.pop(name) for name in names if "/" in name}
    if children:
        arrays["meta"] = pa.StructArray.from_arrays(children.values(), list(children))
    return pa.table({"id": range(first_id, first_id + rows), **arrays})


def schema_for(table):
    fields = [tfr.Field(f.name, f.type, encoding="exact" if f.name == "e" else None) for f in table.schema]
    return tfr.Schema(fields)


def write_dataset(chance, folder):
    """Write a plain, a partitioned or an adopted dataset, and return the names that filters may test."""
    names = chance.sample(list(COLUMNS), 5)
    table = random_table(chance, names, 60)
    if chance.random() < 0.5 and (flat := [name for name in names if "/" not in name and name != "c"]):
        table = table.sort_by(flat[0])
    options = {"schema": schema_for(table), "max_rows_per_file": chance.choice([7, 100])}
    keys = [name for name in names if name in ("i", "u", "c", "b", "day", "ns", "tz")][:2]
    layout = chance.choice(["plain", "partitioned", "adopted"]) if keys else "plain"
    if layout == "adopted":  # One file lacks the folder's key, one contradicts it, and one is in no folder.
        keys = keys[:1]
        for number, has_key in enumerate([False, True, True]):
            part = random_table(chance, names, 10, 100 * (number + 1))
            scratch = folder.with_name(f"scratch{number}")
            one = part.set_column(part.schema.get_field_index(keys[0]), keys[0], part[keys[0]].take([0] * 10))
            (sample,) = tfr.write_table(one, scratch, partition_on=keys, schema=options["schema"]).files
            place = folder / (sample.split("/")[-2] if number < 2 else "") / f"{'abz'[number]}.tfrecord"
            place = place if number < 2 else folder / "zz"
            if not has_key:
                part = part.set_column(
                    part.schema.get_field_index(keys[0]), keys[0], pa.nulls(10, part[keys[0]].type)
                )
            tfr.write_table(part, place, schema=options["schema"])
    tfr.write_table(table, folder, mode="append", partition_on=keys if layout != "plain" else None, **options)
    return names


def random_test(chance, names):
    name = chance.choice(names)
    literals = COLUMNS[name][1] + COLUMNS[name][2]
    symbol = chance.choice([*COMPARE, "in", "not in"])
    if symbol in COMPARE:
        return name, symbol, chance.choice(literals)
    return name, symbol, chance.sample([*literals, None], chance.randint(0, 3))


def evaluate(test, row):
    """Return True, False or None, as SQL does."""
    name, symbol, literal = test
    value = functools.reduce(lambda parent, child: parent and parent[child], name.split("/"), row)
    meaning = COLUMNS[name][3] or (lambda literal: literal)
    if symbol in COMPARE:
        return None if value is None else COMPARE[symbol](value, meaning(literal))
    members = [member if member is None else meaning(member) for member in literal]
    is_in = any(member == value or (member != member and value != value) for member in members)
    return is_in == (symbol == "in")


def as_expression(test):
    """Return the test as an Arrow expression, or None if Arrow cannot hold its literals."""
    name, symbol, literal = test
    field = pc.field(*name.split("/"))

    def scalar(value):
        if isinstance(value, pd.Timestamp):
            return pa.scalar(value, pa.timestamp("ns", value.tzinfo and "UTC"))
        return pa.scalar(value, pa.uint64() if isinstance(value, int) and value >= 2**63 else None)

    if symbol in COMPARE:
        return COMPARE[symbol](field, scalar(literal))
    if len({scalar(value).type for value in literal if value is not None}) > 1:
        return None
    type_ = next((scalar(value).type for value in literal if value is not None), pa.null())
    found = field.isin(pa.array(literal, type_, from_pandas=False))
    return found if symbol == "in" else ~found


def ids_by_every_route(folder, filters, blocksize=500):
    dataset = tfr.open_dataset(folder)
    options = {"filters": filters, "columns": ["id"]}
    return {
        "read_table": tfr.read_table(folder, filters=filters)["id"].to_pylist(),
        "open_reader": tfr.open_reader(folder, **options).read_all()["id"].to_pylist(),
        "open_dataset": [row["id"] for row in tfr.open_dataset(folder, **options)],
        "a view": tfr.read_table(dataset, **options)["id"].to_pylist(),
        "Dask": tfr.dask.read_tfrecord(folder, blocksize=blocksize, **options)["id"]
        .compute(scheduler="sync")
        .tolist(),
        "Polars": tfr.polars.scan_tfrecord(folder, **options).collect()["id"].to_list(),
        "DuckDB": [id_ for (id_,) in tfr.duckdb.read_tfrecord(folder, **options).fetchall()],
    }


@pytest.mark.parametrize("seed", range(24))
def test_every_route_selects_the_rows_that_python_does(tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "data"
    names = write_dataset(chance, folder)
    rows = tfr.read_table(folder).to_pylist()
    for attempt in range(5):
        groups = [
            [random_test(chance, names) for _ in range(chance.randint(1, 2))]
            for _ in range(chance.randint(1, 2))
        ]
        results = [[[evaluate(test, row) for test in group] for group in groups] for row in rows]
        forms = [(groups, [any(map(all, result)) for result in results])]
        expressions = [list(map(as_expression, group)) for group in groups]
        if all(expression is not None for group in expressions for expression in group):
            whole = functools.reduce(
                operator.or_, (functools.reduce(operator.and_, group) for group in expressions)
            )
            forms += [
                (whole, forms[0][1]),
                (~whole, [all(False in group for group in result) for result in results]),
            ]
        for number, (filters, passes) in enumerate(forms):
            expected = [row["id"] for row, has_passed in zip(rows, passes) if has_passed]
            assert tfr.count_records(folder, filters=filters) == len(expected), filters
            if number != attempt % len(forms):
                continue
            for route, ids in ids_by_every_route(folder, filters).items():
                assert ids == expected, (route, filters)
            copy = shutil.copytree(folder, tmp_path / f"copy{attempt}")
            try:
                assert tfr.delete_rows(copy, filters).num_rows == len(expected), filters
            except tfr.OptionError as error:
                assert "ambiguous" in str(error)
                assert (
                    any(symbol == "not in" for group in groups for _, symbol, _ in group)
                    or filters is not groups
                )
                continue
            left = [row for row in rows if row["id"] not in expected]
            assert repr(tfr.read_table(copy).to_pylist()) == repr(left), filters


@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("seed", range(16))
def test_statistics_of_many_files_and_blocks_change_no_result(tmp_path, cli, seed):
    chance, folder = random.Random(seed), tmp_path / "data"
    names = chance.sample(list(COLUMNS), 5)
    table = random_table(chance, names, 600)
    if seed % 4:
        table = table.sort_by([(name, "ascending") for name in names if "/" not in name and name != "c"])
    table = table.append_column("padding", pa.repeat(bytes(4000), 600))
    options = {
        "max_rows_per_file": 200,
        "compression": "gzip" if seed % 3 == 0 else None,
        "compression_level": 0 if seed % 3 == 0 else None,
    }
    tfr.write_table(table, folder, schema=schema_for(table), **options)
    if seed % 5 == 1:  # They are now another tool's files.
        files = shutil.copytree(folder, tmp_path / "plain", ignore=shutil.ignore_patterns(".*"))
        cli("index", folder := files)
    assert list(folder.rglob("*.statistics"))
    rows = table.drop_columns("padding").to_pylist()
    for _ in range(6):
        tests = [random_test(chance, names) for _ in range(chance.randint(1, 2))]
        expected = [row["id"] for row in rows if all(evaluate(test, row) for test in tests)]
        assert tfr.count_records(folder, filters=tests) == len(expected), tests
        assert tfr.read_table(folder, filters=tests, columns=["id"])["id"].to_pylist() == expected, tests
    for route, ids in ids_by_every_route(folder, tests, blocksize=300_000).items():
        assert ids == expected, (route, tests)
