"""Profiles, against NumPy and pandas."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._stats import profiling


def rows_of(profile):
    return {row["column"]: row for row in profile.to_table().to_pylist()}


def of_table(path, data, **options):
    tfr.write_table(pa.table(data), path, **options)
    return tfr.profile(path)


@pytest.mark.parametrize("parts", [1, 70])
@pytest.mark.parametrize("seed", range(4))
def test_figures_are_within_their_bounds_whole_and_merged(tmp_path, monkeypatch, seed, parts):
    random = np.random.default_rng(seed)
    n = int(random.choice([3000, 20_000, 90_000]))
    frame = pd.DataFrame(
        {
            "normal": random.normal(1e6, 3, n).astype("f4"),
            "rising": np.sort(random.exponential(1, n)).astype("f4"),
            "skewed": random.zipf(1.3, n).clip(max=10**12),
            "id": random.integers(-(2**62), 2**62, n),
            "holes": pd.Series(random.integers(0, 5000, n), dtype="Int64").mask(random.random(n) < 0.3),
            "word": [f"w{k}" for k in random.zipf(1.2, n)],
        }
    )
    frame.to_tfrecord(tmp_path / "d", max_rows_per_file=n // parts + 1)
    monkeypatch.setattr(profiling, "_SPLIT_SIZE", 1 << 30 if parts == 1 else 1 << 14)
    found = rows_of(profile := tfr.profile(tmp_path / "d"))
    for name, column in frame.items():
        row, values = found[name], column.dropna()
        assert (row["count"], row["nulls"]) == (len(values), n - len(values))
        assert row["distinct"] == pytest.approx(values.nunique(), rel=0.03)
        assert (row["min_text"], row["max_text"]) == (
            str(values.min().item() if name != "word" else values.min()),
            str(values.max().item() if name != "word" else values.max()),
        )
        if name != "word":
            values = np.sort(values.to_numpy("f8"))
            assert (row["mean"], row["std"]) == pytest.approx((values.mean(), values.std(ddof=1)), rel=1e-9)
            for key, share in {"p1": 0.01, "p25": 0.25, "median": 0.5, "p75": 0.75, "p99": 0.99}.items():
                below, upto = (
                    np.searchsorted(values, row[key], side) / len(values) for side in ("left", "right")
                )
                assert below - 0.01 <= share <= upto + 0.01
    exact = frame["word"].value_counts()
    for word, count in json.loads(profile.to_json())["columns"][-1]["top"]:
        assert 0 <= exact[word] - count <= n / 1025
    assert found["word"]["top"] == exact.index[0]
    assert (
        profile == tfr.profile(tmp_path / "d", threads=1) == tfr.profile(tmp_path / "d", scheduler="threads")
    )
    assert profile == tfr.Profile.from_json(profile.to_json())


def test_parts_come_back_from_other_processes(path):
    assert of_table(path, {"x": [1, 2, 4]}) == tfr.profile(path, scheduler="processes")


def test_every_leaf_has_a_row(path):
    day = datetime.date(2026, 1, 2)
    found = rows_of(
        of_table(
            path,
            {
                "box": [{"tags": ["a", "bb"], "x": 1}, {"tags": None, "x": 3}],
                "steps": [[[1], [2, 6]], [[3]]],
                "map": pa.array([{"a": 1.0}, {"b": 2.0}], pa.map_(pa.string(), pa.float32())),
                "day": [day, None],
                "flag": [True, True],
                "kind": pa.array(["u", "v"]).dictionary_encode(),
                "view": pa.array(["u", "v"], pa.string_view()),
                "blob": [b"\xff" * 500, b""],
                "big": pa.array([2**64 - 1, 0], pa.uint64()),
            },
            record_type="SequenceExample",
        )
    )
    assert list(found) == ["box/tags", "box/x", "steps", "map", "day", "flag", "kind", "view", "blob", "big"]
    assert [found[name]["mean"] for name in ("box/x", "steps", "map", "flag")] == [2, 3, 1.5, 1]
    assert [found["box/tags"][key] for key in ("count", "nulls", "mean_length")] == [2, 1, 2]
    assert (found["day"]["min_text"], found["big"]["max_text"]) == ("2026-01-02", str(2**64 - 1))
    assert (found["flag"]["top"], found["kind"]["distinct"], found["blob"]["mean_length"]) == ("true", 2, 250)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], {"count": 0, "nulls": 0, "min": None, "distinct": 0}),
        ([None, None], {"count": 0, "nulls": 2, "mean": None}),
        ([2.5], {"mean": 2.5, "median": 2.5, "std": None}),
        ([np.nan, np.nan], {"count": 2, "nans": 2, "min": None, "distinct": 1}),
        ([-np.inf, 1, 3, np.nan, np.inf], {"min": -np.inf, "max": np.inf, "mean": 2, "infinities": 2}),
        ([0.0, -0.0], {"distinct": 1, "std": 0}),
        ([1e308, -1e308, 1e308], {"max": 1e308, "median": 1e308}),
    ],
)
def test_odd_columns_have_a_profile(path, values, expected):
    profile = of_table(
        path, {"x": pa.array(values, pa.float64()), "none": pa.nulls(len(values))}, float64="exact"
    )
    assert {key: rows_of(profile)["x"][key] for key in expected} == expected
    assert tfr.Profile.from_json(profile.to_json()) == profile
    assert "Drift in 0 of 2" in profile.to_html(baseline=profile) or not values


def test_read_options_and_views_choose_the_rows(path):
    of_table(path, {"x": range(100), "y": range(100)})
    assert rows_of(tfr.profile(path, filters=[("x", "<", 10)], columns=["y"]))["y"]["mean"] == 4.5
    assert rows_of(tfr.profile(path, limit=3))["x"]["max"] == 2
    assert rows_of(tfr.profile(tfr.open_dataset(path)[90:]))["x"]["min"] == 90
    with open(path, "rb") as file:
        assert tfr.profile(file).num_rows == 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2}', "Upgrade"),
        ("[]", "not a profile"),
        ('{"format_version": 1, "columns": [{}]}', "missing"),
    ],
)
def test_other_json_is_refused(text, message):
    with pytest.raises(tfr.SchemaError, match=message):
        tfr.Profile.from_json(text)


def test_the_pinned_profile_and_schema_open(path):
    stored = Path(__file__).parents[1] / "stored"
    schema = tfr.Schema.from_json((stored / "schema-2.json").read_text())
    assert (schema["age"].range, schema["age"].doc, schema["label"].labels) == (
        (0, 120),
        "Years",
        ("cat", "dog"),
    )
    assert (schema["city"].values, schema["boxes"].length, schema["boxes"].encoding) == (
        ("Oslo", "Rome"),
        (0, 9),
        "ragged",
    )
    profile = tfr.Profile.from_json((stored / "profile-1.json").read_text())
    assert (profile.num_rows, rows_of(profile)["age"]["mean"], rows_of(profile)["label"]["top"]) == (
        200,
        35,
        "cat",
    )
    rows = {"age": [30, 40] * 100, "city": ["Oslo"] * 200, "label": [0, 1] * 100, "boxes": [[[1.0]]] * 200}
    assert tfr.drift(profile, of_table(path, rows, schema=schema)).query("drifted")["column"].tolist() == [
        "city"
    ]


def test_as_tfmd_statistics(path):
    statistics = pytest.importorskip("tensorflow_metadata.proto.v0.statistics_pb2")
    data = {"x": [0, 2, 4, None], "s": ["a", "a", "b", "c"], "b": [b"\xff"] * 4, "f": [[1.0, np.nan]] * 4}
    wire = of_table(path, data).to_tfmd().SerializeToString()
    (dataset,) = statistics.DatasetFeatureStatisticsList.FromString(wire).datasets
    x, s, b, f = dataset.features
    assert (dataset.num_examples, list(x.path.step), x.num_stats.common_stats.num_missing) == (4, ["x"], 1)
    assert (x.num_stats.median, x.num_stats.std_dev) == pytest.approx((2, np.std([0, 2, 4])))
    assert sum(bucket.sample_count for bucket in x.num_stats.histograms[0].buckets) == 3
    assert (s.string_stats.top_values[0].value, s.string_stats.unique, b.bytes_stats.max_num_bytes) == (
        "a",
        3,
        1,
    )
    assert (f.type, f.num_stats.histograms[0].num_nan, f.num_stats.common_stats.max_num_values) == (
        f.FLOAT,
        4,
        2,
    )


def test_inspect_and_count_take_a_filter(cli, tmp_path):
    tfr.write_table(pa.table({"x": range(10), "day": [1] * 5 + [2] * 5}), tmp_path / "d", partition_on="day")
    assert [cli("count", "d", "--filter", test).out for test in ("x>=3", "day=2", "x>99")] == [
        "7\n",
        "5\n",
        "0\n",
    ]
    report = json.loads(cli("inspect", "d", "--filter", "x>=3", "--json").out)
    (x,) = (feature for feature in report["features"] if feature["name"] == "x")
    assert (report["rows"], x["mean"], x["quantiles"]["0.5"], x["distinct"], x["range"]) == (
        7,
        6,
        6,
        7,
        [3, 9],
    )
    assert "median" in cli("inspect", "d").out
    report = json.loads(cli("inspect", "d", "--filter", "x>99", "--json").out)
    assert (report["rows"], report["files"], report["schema"]) == (0, 2, "stored")


def test_a_scheduler_that_dask_does_not_know_is_refused_before_any_work(tmp_path):
    tfr.write_table(pa.table({"x": [1, 2]}), tmp_path / "d", max_rows_per_file=1)
    for call in (tfr.profile, tfr.compact, lambda path, **how: tfr.delete_rows(path, [("x", "=", 1)], **how)):
        with pytest.raises(tfr.OptionError, match="scheduler='thread' is not valid"):
            call(tmp_path / "d", scheduler="thread")
    assert len(tfr.history(tmp_path / "d")) == 1


def test_a_report_is_not_saved_onto_a_folder(tmp_path):
    with pytest.raises(tfr.TFRecordError, match="is a folder"):
        of_table(tmp_path / "a", {"x": [1]}).to_html(tmp_path)
