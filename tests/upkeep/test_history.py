"""Versions, restore, compact, delete and vacuum, as a pipeline's owner meets them."""

import datetime
import glob
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from oracle import data_files, example, load, save

FORMAT_1 = Path(__file__).parents[1] / "stored/format-1/dataset"


def rows(*values):
    return pa.table({"day": [f"d{value // 10}" for value in values], "x": list(values)})


def days(url, *appends, **options):
    for values in appends:
        result = tfr.write_table(rows(*values), f"{url}/", mode="append", partition_on="day", **options)
    return result


def xs(url, **options):
    return tfr.read_table(url, **options)["x"].to_pylist()


def test_a_week_on_any_store(store):
    url, options = store.url, store.options

    def checked(result, version, expected):
        assert (result.version, xs(url, **options)) == (version, expected)
        matched = store.fs.glob(fsspec.core.strip_protocol(result.pattern))
        assert sorted(matched) == sorted(map(fsspec.core.strip_protocol, result.files))
        assert len(store.fs.glob(f"{store.root}/**/*.tfrecord")) == len(result.files)
        return result

    checked(days(url, [1, 11], [2, 12], [3, 21], **options), 3, [1, 11, 2, 12, 3, 21])
    assert len(checked(tfr.compact(url, **options), 4, [1, 2, 3, 11, 12, 21]).files) == 3
    assert checked(tfr.delete_rows(url, [("x", "in", [2, 21])], **options), 5, [1, 3, 11, 12]).num_rows == 2
    assert checked(tfr.delete_rows(url, [("day", "==", "d0")], **options), 6, [11, 12]).num_rows == 2
    checked(tfr.restore(url, 5, **options), 7, [1, 3, 11, 12])
    history = tfr.history(url, **options)
    assert history.drop(columns=["time", "schema", "metadata", "tags"]).to_dict("list") == {
        "version": [1, 2, 3, 4, 5, 6, 7],
        "operation": ["append"] * 3 + ["compact", "delete", "delete", "restore"],
        "rows": [2, 4, 6, 6, 4, 2, 4],
        "files": [2, 4, 6, 3, 2, 1, 2],
        "readable": [True] * 7,
    }
    assert xs(url, version=2, **options) == xs(url, version=history["time"][1], **options) == [1, 11, 2, 12]
    assert tfr.vacuum(url, **options).files == []
    before = store.fs.find(store.root)
    planned = tfr.vacuum(url, "0s", dry_run=True, **options)
    assert (store.fs.find(store.root), len(planned.files)) == (before, 8)
    assert tfr.vacuum(url, "0s", **options) == planned
    after = tfr.history(url, **options)
    assert after["readable"].tolist() == [False] * 6 + [True]
    pd.testing.assert_frame_equal(after.iloc[:, :5], history.iloc[:, :5])
    with pytest.raises(FileNotFoundError, match="version 6 is gone"):
        xs(url, version=6, **options)
    checked(days(url, [4], **options), 8, [1, 3, 11, 12, 4])


def test_every_reader_takes_a_version_with_its_schema(cli, tmp_path):
    import arrow_tfr.dask

    days(tmp_path, [1, 2])
    tfr.write_table(
        pa.table({"y": [0.5]}),
        tmp_path,
        mode="overwrite",
        partition_on=[],
        keep_history=True,
        float64="exact",
    )
    time = tfr.history(tmp_path)["time"][0]
    for version in (
        1,
        "1",
        np.int64(1),
        time.to_pydatetime(),
        time.tz_convert("Asia/Tokyo").isoformat(),
        time.tz_localize(None),
    ):
        assert tfr.read_table(tmp_path, version=version).equals(rows(1, 2))
    assert tfr.open_dataset(tmp_path, version=1).version == 1
    assert (
        tfr.open_dataset(tmp_path, version=1)[1]["x"]
        == arrow_tfr.dask.read_tfrecord(tmp_path, version=1)["x"].max().compute()
        == 2
    )
    assert (
        tfr.count_records(tmp_path, version=1)
        == len(list(tfr.read_records(tmp_path, version=1)))
        == len(load(*tfr.list_files(tmp_path, version=1)))
    )
    assert cli("count", tmp_path, "--version", 1).out == "2\n"
    assert cli("head", tmp_path, "--version", 1, "--json").json == rows(1, 2).to_pylist()
    assert (
        cli("inspect", tmp_path, "--version", 1, "--json").json["rows"]
        == cli("verify", tmp_path, "--version", 1, "--json").json["rows"]
        == 2
    )
    assert (
        tfr.restore(tmp_path, time).schema
        == tfr.infer_schema(tmp_path, version=1)
        == tfr.infer_schema(tmp_path)
    )


def test_overwrites_keep_what_they_replace_unless_told_not_to(tmp_path):
    for number in range(1, 5):
        tfr.write_table(rows(number), tmp_path, mode="overwrite", keep_history=False if number == 2 else None)
    assert tfr.history(tmp_path)["readable"].tolist() == [False, True, True, True]
    assert (xs(tmp_path, version=3), len(data_files(tmp_path))) == ([3], 1)
    for action in (lambda: xs(tmp_path, version=1), lambda: tfr.restore(tmp_path, 1)):
        with pytest.raises(FileNotFoundError, match="files of version 1 are gone.*keep_history"):
            action()


def content(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_bad_input_changes_nothing(tmp_path):
    days(url := tmp_path / "d", [1], [2])
    tfr.write_table(rows(1), tmp_path / "s@2")
    before = content(tmp_path)
    for action, message in [
        (lambda: xs(url, version=3), "no version 3.*1 to 2"),
        (lambda: tfr.restore(url, 0), "version=0"),
        (lambda: tfr.restore(url, "01/02/2026"), "a time such as"),
        (lambda: xs(url, version=datetime.date(2001, 1, 1)), "did not exist"),
        (lambda: xs(tfr.open_dataset(url), version=1), "needs the path"),
        *((lambda f=f: tfr.delete_rows(url, f), "filter") for f in (None, [], [[]], [("x", "==", "a")])),
        (lambda: tfr.delete_rows(url, [("dya", "==", "d0")]), "Did you mean 'day'"),
        (lambda: tfr.delete_rows(url, [("day", "==", "d9"), ("y", "==", 1)]), "no column 'y'"),
        (lambda: tfr.compact(url, filters=[("x", "==", 1)]), "only by their folders"),
        *((lambda k=k: tfr.vacuum(url, k), "keep=") for k in (7, "7", "-1d", "1M", "soon")),
        (lambda: tfr.history(tmp_path / "none"), "no such"),
        (lambda: tfr.write_table(rows(1), tmp_path / "t@2", keep_history=True), "need a dataset folder"),
    ]:
        with pytest.raises(tfr.TFRecordError, match=message):
            action()
    for source in (tmp_path, tmp_path / "s@2", tmp_path / "s-00000-of-00002", url / "day=d0", f"{url}/*/*"):
        for call in (
            tfr.history,
            tfr.compact,
            tfr.vacuum,
            lambda s: tfr.restore(s, 1),
            lambda s: xs(s, version=1),
            lambda s: tfr.delete_rows(s, [("x", "==", 1)]),
        ):
            with pytest.raises(tfr.OptionError, match="not a dataset folder"):
                call(source)
    assert tfr.delete_rows(url, [("x", "==", 1)], dry_run=True).num_rows == 1
    assert (
        tfr.delete_rows(url, [("x", "==", 9)]).version == tfr.compact(url, max_bytes_per_file=10).version == 2
    )
    assert content(tmp_path) == before


def test_writing_back_what_was_read_never_drops_an_append(cli, tmp_path, monkeypatch):
    days(tmp_path, [1])
    ds = tfr.open_dataset(tmp_path)
    days(tmp_path, [2], if_version=1)
    for data, options in [(rows(1), {"if_version": 1}), (ds, {}), (ds[:1], {"mode": "overwrite_partitions"})]:
        with pytest.raises(tfr.ConflictError, match="at version 2 and not 1"):
            tfr.write_table(data, tmp_path, **{"mode": "overwrite", "partition_on": "day"} | options)

    def with_an_append():
        days(tmp_path, [3])
        yield {"day": "d0", "x": 9}

    with pytest.raises(tfr.ConflictError):
        tfr.write_records(with_an_append(), tmp_path, mode="append", if_version=2)
    from arrow_tfr._api import converting

    real = converting.plan_scan
    monkeypatch.setattr(converting, "plan_scan", lambda *a, **k: (days(tmp_path, [4]), real(*a, **k))[1])
    assert (
        "at version 4 and not 3"
        in cli("convert", tmp_path, tmp_path, "--mode", "overwrite", "--partition-on", "day", status=1).err
    )
    assert xs(tmp_path) == [1, 2, 3, 4]
    assert (
        tfr.write_table(
            tfr.open_dataset(tmp_path)[1:], tmp_path, mode="overwrite", partition_on="day"
        ).version
        == 5
    )


@pytest.mark.parametrize("scheduler", [None, "threads", "processes"])
def test_survivors_keep_their_bytes_and_only_files_with_matches_change(tmp_path, scheduler):
    records = [
        example(x=None if i == 3 else i, unknown=[0.5] * (i + 1)).SerializeToString() + b"\x7a\x01z"
        for i in range(9)
    ]
    for start in (0, 3, 6):
        tfr.write_records(
            records[start : start + 3], tmp_path, mode="append", compression="gzip" if start else None
        )
    before = tfr.list_files(tmp_path)
    result = tfr.delete_rows(tmp_path, [("x", "!=", 5), ("x", ">", 2), ("x", "<", 6)], scheduler=scheduler)
    assert ([a == b for a, b in zip(before, result.files)], result.num_rows) == ([True, False, True], 1)
    result = tfr.compact(tmp_path, scheduler=scheduler)
    assert (load(*result.files), len(result.files)) == (records[:4] + records[5:], 2)


def test_compaction_keeps_to_its_size_its_partitions_and_the_order(tmp_path):
    days(tmp_path, *([n, 10 + n] for n in range(5)))
    size = os.path.getsize(tfr.list_files(tmp_path)[0])
    result = tfr.compact(tmp_path, 2 * size, [("day", "==", "d0")])
    assert ([len(load(file)) for file in result.files if "day=d0" in file], len(result.files)) == (
        [2, 2, 1],
        8,
    )
    assert xs(tmp_path, filters=[("day", "==", "d0")]) == list(range(5))


def test_a_partition_is_dropped_unread(tmp_path):
    damaged = Path(days(tmp_path, [1, 11]).files[0])
    damaged.write_bytes(bytes(damaged.stat().st_size))
    assert (tfr.delete_rows(tmp_path, [("day", "<", "d1")]).num_rows, xs(tmp_path)) == (1, [11])
    tfr.delete_rows(tmp_path, [("day", "==", "d1")])
    assert tfr.read_table(tmp_path).equals(rows(1)[:0])


@pytest.mark.parametrize("partition", ["day", "user"])
@pytest.mark.parametrize("test", [("user", "==", "mallory"), ("id", "==", 7)])
def test_an_erased_user_is_in_no_file_and_no_name(tmp_path, partition, test):
    for day in range(10):
        users = ["mallory"] if day == 4 else ["ann", "mallory", "bob"]
        frame = pd.DataFrame(
            {
                "day": day,
                "id": [7 if user == "mallory" else 1 for user in users],
                "user": pd.Categorical(users),
                "mail": pd.Categorical([f"{user}@x" for user in users]),
                "size": pd.Categorical(["S"] * len(users), ["S", "M"], ordered=True),
            }
        )
        frame.to_tfrecord(tmp_path, mode="append", partition_on=partition)
    assert tfr.delete_rows(tmp_path, [test]).num_rows == 10
    frame[:1].assign(user=pd.Categorical(["ann"]), mail=pd.Categorical(["ann@x"])).to_tfrecord(
        tmp_path, mode="append"
    )
    tfr.vacuum(tmp_path, keep="0s")
    assert [
        path
        for path in tmp_path.rglob("*")
        if "mallory" in path.name or (path.is_file() and b"mallory" in path.read_bytes())
    ] == []
    left = pd.read_tfrecord(tmp_path)
    assert (len(left), list(left["user"].cat.categories), list(left["size"].cat.categories)) == (
        19,
        ["ann", "bob"],
        ["S", "M"],
    )


@pytest.mark.parametrize("shuffle", ["rows", "blocks"])
def test_readers_in_mid_read_go_on_through_a_compaction_and_a_delete(shared_store, shuffle, monkeypatch):
    monkeypatch.setattr("arrow_tfr._training.epochs._WINDOW_ROWS", 50)
    url, options = f"{shared_store.url}/", shared_store.options | {"threads": 1}
    table = pa.table({"x": range(600), "b": [os.urandom(30_000) for _ in range(600)]})
    tfr.write_table(table, url, max_rows_per_file=400, **options)
    expected = [batch["x"].tolist() for batch in tfr.Loader(url, 50, shuffle, **options)]
    batches, stream = iter(tfr.Loader(url, 50, shuffle, **options)), tfr.open_reader(url, **options)
    seen, first = list(itertools.islice(batches, 2)), next(stream)
    tfr.compact(url, **options)
    seen += itertools.islice(batches, 2)
    tfr.delete_rows(url, [("x", "<", 300)], **options)
    assert [batch["x"].tolist() for batch in (*seen, *batches)] == expected
    assert pa.Table.from_batches([first, *stream]).equals(table)


WRITER = """
import sys, arrow_tfr as tfr
def items():
    yield from ({"day": "d0", "x": 5} for _ in range(64))
    print(flush=True)
    sys.stdin.readline()
tfr.write_records(items(), sys.argv[1], mode="append", max_rows_per_file=40)
"""


def test_a_vacuum_takes_a_dead_writes_leavings_and_never_a_running_ones(tmp_path):
    tfr.write_table(rows(1), tmp_path)
    save(tmp_path / "copied-in", [example(x=0)])
    before = content(tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        assert tfr.vacuum(tmp_path, "0s").files == []
        writer.send_signal(signal.SIGKILL)
    assert (tfr.vacuum(tmp_path, "1h").files, len(tfr.vacuum(tmp_path, "0s").files), content(tmp_path)) == (
        [],
        2,
        before,
    )
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        tfr.vacuum(tmp_path, "0s")
    assert tfr.history(tmp_path)["rows"].tolist() == [1, 65]


def test_a_write_on_another_machine_is_dead_after_a_day_of_silence_and_then_cannot_commit(
    tmp_path, monkeypatch
):
    tfr.write_table(rows(1), tmp_path)
    monkeypatch.setattr("arrow_tfr._dataset.markers._machine", lambda: None)

    def items():
        yield from rows(*[5] * 64).to_pylist()
        assert tfr.vacuum(tmp_path, "0s").files == []
        for path in tmp_path.rglob("*"):
            os.utime(path, (0, 0))
        assert tfr.vacuum(tmp_path, "0s").files

    with pytest.raises((tfr.TFRecordError, FileNotFoundError)):
        tfr.write_records(items(), tmp_path, mode="append", max_rows_per_file=40)
    assert xs(tmp_path) == [1]


def test_a_vacuum_keeps_the_version_that_was_current_at_its_horizon(tmp_path):
    days(tmp_path, *([n] for n in range(7)))
    tfr.compact(tmp_path)
    days(tmp_path, [7], [8])
    tfr.delete_rows(tmp_path, [("x", "==", 0)])
    times = tfr.history(tmp_path)["time"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "arrow_tfr._dataset.versions.History.version_at",
            lambda self, time: int((times <= times[8]).sum()),
        )
        assert (result := tfr.vacuum(tmp_path, "1h")).oldest_version == 9
    assert (len(result.files), xs(tmp_path, version=9), xs(tmp_path, version=10)) == (
        7,
        list(range(8)),
        list(range(9)),
    )
    days(tmp_path, *[[9]] * 60)
    assert (xs(tmp_path), tfr.history(tmp_path)["readable"].idxmax()) == ([*range(1, 9), *[9] * 60], 8)


def test_format_1_has_a_history_and_can_be_compacted_and_vacuumed(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "d")
    whole = pd.read_tfrecord(folder)
    history = tfr.history(folder)
    assert history[["operation", "rows", "readable"]].values.tolist() == [
        ["write", 1, True],
        ["append", 2, True],
    ]
    assert history["time"].is_monotonic_increasing
    assert pd.read_tfrecord(folder, version=1).index.tolist() == [7]
    whole.to_tfrecord(folder, mode="append")
    assert (len(tfr.compact(folder).files), len(tfr.vacuum(folder, "0s").files)) == (2, 4)
    pd.testing.assert_frame_equal(pd.read_tfrecord(folder), whole.iloc[[0, 0, 1, 1]])
    assert tfr.history(folder)["operation"].tolist() == ["write", "append", "append", "compact"]


def test_the_error_for_a_file_removed_by_hand_names_a_way_back(cli, tmp_path):
    os.remove(days(folder := tmp_path / "it's", [1, 2, 11]).files[0])
    for action in (xs, tfr.compact, lambda url: days(url, [3])):
        with pytest.raises(FileNotFoundError, match="arrow-tfr recover") as caught:
            action(folder)
    command = shlex.split(str(caught.value).split("`")[1])[1:]
    assert "nothing was committed" in cli(*command, "--dry-run").out
    assert "lost 2 rows in 1 file; version 2 has the rest" in cli(*command).out
    assert (xs(folder), tfr.history(folder)["readable"].tolist()) == ([11], [False, True])


def test_the_commands(cli, tmp_path):
    days(tmp_path, [1], [2], [11])
    assert cli("compact", tmp_path).out == "compacted 2 rows; version 4 has 2 files\n"
    assert (
        cli("delete", tmp_path, "--filter", "x>=2", "--dry-run").out
        == "would delete 2 rows; version 4 has 2 files\n"
    )
    result = cli("delete", tmp_path, "--filter", "x>=2", "--json").json
    assert (result["rows"], glob.glob(result["pattern"])) == (2, result["files"])
    cli("delete", tmp_path, status=2)
    assert cli("restore", tmp_path, 3).out == "restored 3 rows; version 6 has 3 files\n"
    assert "would erase 5 files" in cli("vacuum", tmp_path, "--keep", "0s", "--dry-run").out
    assert cli("vacuum", tmp_path, "--keep", "0s", "--json").json["oldest_version"] == 6
    assert [row["readable"] for row in cli("history", tmp_path, "--json").json] == [False] * 5 + [True]
    assert "restore" in cli("history", tmp_path).out.splitlines()[-1]


@pytest.mark.parametrize("name", ["val", "_backup", ".old", "day=d9"])
def test_a_vacuum_leaves_another_dataset_in_a_subfolder_alone(tmp_path, name):
    days(tmp_path / "own", [1])
    days(tmp_path / "other", [2], [3])
    inner = shutil.copytree(tmp_path / "other", tmp_path / "own" / name)
    assert tfr.vacuum(tmp_path / "own", "0s").files == []
    assert xs(inner) == [2, 3]


@pytest.mark.parametrize(
    "type_", [pa.int64(), pa.uint8(), pa.string(), pa.dictionary(pa.int8(), pa.string())]
)
def test_a_folder_gives_its_value_to_each_record_that_lacks_the_key(tmp_path, type_):
    (tmp_path / "day=1").mkdir()
    save(tmp_path / "day=1/a.tfrecord", [example(x=1), example(x=2)])
    day = pa.array(["1"]).cast(type_)
    tfr.write_table(pa.table({"x": [3], "day": day}), tmp_path, mode="append", types={"day": type_})
    (value,) = day.to_pylist()
    for _ in range(2):
        assert tfr.read_table(tmp_path)["day"].to_pylist() == [value] * 3
        assert [row["day"] for row in tfr.open_dataset(tmp_path).__getitems__([2, 0])] == [value] * 2
        assert xs(tmp_path, filters=[("day", "==", value)]) == [1, 2, 3]
        tfr.compact(tmp_path)
    assert tfr.delete_rows(tmp_path, [("day", "==", value), ("x", "==", 2)]).num_rows == 1


@pytest.mark.filterwarnings("ignore:.*no commit of the dataset lists")
@pytest.mark.parametrize("keep", ["7d", "0s"])
def test_a_new_file_under_a_retired_name_is_not_taken_for_the_old(tmp_path, keep):
    save(tmp_path / "a.tfrecord", [example(x=1), example(x=2)])
    tfr.write_table(pa.table({"x": [3]}), tmp_path, mode="append")
    tfr.compact(tmp_path)
    save(tmp_path / "a.tfrecord", [example(x=7), example(x=8)])
    assert xs(tmp_path, version=1) == [1, 2, 3]
    tfr.vacuum(tmp_path, keep)
    assert xs(tmp_path / "a.tfrecord") == [7, 8]
    assert xs(tmp_path, version=1 if keep == "7d" else 2) == [1, 2, 3]


@pytest.mark.parametrize("source", ["day=d0", "*/*.tfrecord", ["day=d0", "day=d1"], "a file"])
def test_a_part_of_a_dataset_is_not_written_back_over_a_later_append(tmp_path, source):
    files = days(tmp_path, [1, 11]).files
    paths = [tmp_path / name for name in source] if isinstance(source, list) else tmp_path / source
    part = tfr.open_dataset(files[0] if source == "a file" else paths)
    days(tmp_path, [2])
    for mode in ("overwrite", "overwrite_partitions"):
        with pytest.raises(tfr.ConflictError):
            tfr.write_table(part, tmp_path, mode=mode, partition_on="day")
    assert xs(tmp_path) == [1, 11, 2]


@pytest.mark.parametrize("name", ["a.tfrecord", "a@2"])
def test_an_erased_category_leaves_the_manifests_from_before_the_log(tmp_path, name):
    df = pd.DataFrame({"user": pd.Categorical(["forget me", "b"])})
    df.to_tfrecord(tmp_path / name)
    df[1:].to_tfrecord(tmp_path, mode="append")
    tfr.delete_rows(tmp_path, [("user", "==", "forget me")])
    tfr.vacuum(tmp_path, "0s")
    assert not any(b"forget me" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert pd.read_tfrecord(tmp_path)["user"].tolist() == ["b", "b"]


def test_a_pattern_that_matches_more_than_the_data_warns(tmp_path, cli):
    for number in range(2):
        save(tmp_path / f"a-{number}", [example(x=number), example(x=9)])
    cli("index", tmp_path, "--dali")
    tfr.write_table(pa.table({"x": [3]}), tmp_path, mode="append")
    with pytest.warns(tfr.TFRecordWarning, match="also matches 'a-0.idx'"):
        result = tfr.delete_rows(tmp_path, [("x", "==", 0)])
    assert len(result.files) == 3
