"""Drift is found where it is, and nowhere else."""

import json
import warnings

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr


def sample(seed, n, shift=0.0, newcomers=0.0, nulls=0.05):
    random = np.random.default_rng(seed)
    return pa.table(
        {
            "row": np.arange(n) + seed * n,
            "id": random.integers(0, 2**62, n),
            "uuid": [random.bytes(8).hex() for _ in range(n)],
            "score": np.where(random.random(n) < 0.2, np.nan, random.normal(shift, 1, n)).astype("f4"),
            "count": random.zipf(1.5, n).clip(max=10**9),
            "clicked": random.random(n) < 0.5,
            "city": np.where(random.random(n) < newcomers, "new", random.choice(list("abc"), n)),
            "age": pa.array(random.integers(0, 90, n), mask=random.random(n) < nulls),
        }
    )


@pytest.fixture
def profile(path):
    def of(table, **options):
        tfr.write_table(table, path, **options)
        return tfr.profile(path)

    return of


def drifted(*arguments, **options):
    return {(row.column, row.measure) for row in tfr.drift(*arguments, **options).itertuples() if row.drifted}


def test_samples_of_one_distribution_have_not_drifted(profile):
    pairs = (
        (profile(sample(2 * n, 1000)), profile(sample(2 * n + 1, 1000 + n % 3 * 1500))) for n in range(100)
    )
    assert sum(bool(drifted(*pair)) for pair in pairs) <= 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"shift": 1.15}, ("score", "jensen_shannon")),
        ({"newcomers": 0.2}, ("city", "l_infinity")),
        ({"nulls": 0.25}, ("age", "null_share")),
    ],
)
def test_a_change_is_found_and_nothing_else(profile, seed, change, found):
    assert drifted(profile(sample(seed, 1000)), profile(sample(seed + 50, 1000, **change))) == {found}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("draw", ["normal", "uniform", "exponential", "poisson"])
def test_a_shift_of_one_standard_deviation_is_found(profile, seed, draw):
    before, after = getattr(np.random.default_rng(seed), draw)(size=(2, 1000))
    tables = (pa.table({"x": x.astype("f4")}) for x in (before, after + before.std()))
    assert drifted(*map(profile, tables)) == {("x", "jensen_shannon")}


def test_the_measures_are_as_defined(profile):
    before = profile(
        pa.table(
            {
                "n": [0.0] * 500 + [1.0] * 500,
                "s": ["a"] * 500 + ["b"] * 500,
                "gone": [1] * 1000,
                "t": [1] * 1000,
            }
        )
    )
    after = profile(
        pa.table(
            {
                "n": [0.0] * 900 + [1.0] * 100,
                "s": ["a"] * 600 + [None] * 400,
                "new": [1] * 1000,
                "t": ["1"] * 1000,
            }
        )
    )
    entropy = lambda *shares: -sum(share * np.log2(share) for share in shares)  # noqa: E731
    found = tfr.drift(before, after)
    assert list(found) == ["column", "measure", "value", "drifted"]
    assert {
        (row.column, row.measure): row.value for row in found.itertuples() if row.drifted
    } == pytest.approx(
        {
            ("n", "jensen_shannon"): entropy(0.7, 0.3) - (1 + entropy(0.9, 0.1)) / 2,
            ("s", "l_infinity"): 0.5,
            ("s", "null_share"): 0.4,
            ("gone", "presence"): 1,
            ("new", "presence"): 1,
            ("t", "type"): 1,
        }
    )
    assert drifted(before, after, 0.45, columns=["s", "n"]) == {("s", "l_infinity")}
    with pytest.raises(tfr.OptionError, match="from 0 to 1"):
        tfr.drift(before, after, 10)


@pytest.mark.parametrize("rows", [1, 20])
def test_a_small_sample_is_said_to_be_so(profile, rows):
    with pytest.warns(tfr.TFRecordWarning, match="too small to judge"):
        assert not drifted(profile(sample(0, 1000)), profile(sample(1, 20)[:rows]))


def test_data_that_never_came_has_drifted(profile):
    with pytest.warns(tfr.TFRecordWarning, match="0 rows"):
        assert ("age", "presence") in drifted(profile(sample(0, 1000)), profile(sample(1, 20)[:0]))


def test_a_filter_on_both_sides_hides_nothing(tmp_path):
    for name, first in (("a", 0), ("b", 60)):
        tfr.write_table(pa.table({"age": np.arange(500) % 50 + first}), tmp_path / name)
    assert drifted(tmp_path / "a", tmp_path / "b", filters=[("age", ">=", 0)]) == {("age", "jensen_shannon")}


def test_views_that_were_filtered_apart_do_not_drift_by_that_column(tmp_path):
    table = pa.table({"day": np.arange(1000) % 2, "age": np.arange(1000) % 2 * 60 + np.arange(1000) % 50})
    tfr.write_table(table, path := tmp_path / "a")
    first, second = (tfr.open_dataset(path, filters=[("day", "==", day)])[:400] for day in (0, 1))
    assert drifted(first, second) == drifted(first, second, limit=300) == {("age", "jensen_shannon")}


def test_a_column_or_a_baseline_that_is_not_one(profile):
    saved = profile(sample(0, 100))
    with pytest.raises(tfr.SchemaError, match="no column 'agee'.*'age'"):
        tfr.drift(saved, saved, columns=["city", "agee"])
    with pytest.raises(tfr.OptionError, match="Use a Profile"):
        saved.to_html(baseline="old.json")


def test_a_gap_that_chance_explains_is_named(profile):
    sides = (profile(pa.table({"s": ["a"] * n + ["b"] * (200 - n)})) for n in (100, 125))
    with pytest.warns(tfr.TFRecordWarning, match="too small to judge 's'"):
        assert not drifted(*sides)


def test_the_command(cli, tmp_path):
    for day, change in enumerate([{}, {}, {"shift": 2}]):
        table = sample(day, 1000, **change).append_column("day", [[day] * 1000])
        tfr.write_table(table, tmp_path / "d", partition_on="day", mode="append")
    with warnings.catch_warnings(action="error"):
        assert cli("drift", "d", "d", "--filter-a", "day=0", "--filter-b", "day=1").out.startswith("0 of 9")
    cli("inspect", "d", "--version", "1", "--save-profile", "trained.json")
    result = cli("drift", "trained.json", "d", "--filter-b", "day=2", "--json", "--html", "r.html", status=1)
    assert [m["column"] for m in json.loads(result.out)["measures"] if m["drifted"]] == ["score"]
    assert "Drift in 1 of 9" in (tmp_path / "r.html").read_text()
    assert "0 of 9" in cli("drift", "trained.json", "d", "--version-b", "1").out
    assert "saved profile" in cli("drift", "trained.json", "d", "--filter", "day=1", status=2).err
    assert "no such profile" in cli("drift", "other.json", "d", status=1).err
