"""Hostile input and failing machines, each in a process of its own."""

import cProfile
import os
import pstats
import signal
import subprocess
import sys
import threading
import time
import zlib

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._options.resolve import read_options, write_options
from arrow_tfr_storage.threads import ordered_map
from oracle import data_files, example, header, save
from wire_forms import field

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")


def run(code, *arguments, limit=("RLIMIT_AS", 2 << 30)):
    start = (
        f"import resource, sys; resource.setrlimit(resource.{limit[0]}, ({limit[1]},) * 2); import "
        "arrow_tfr as tfr\n"
    )
    return subprocess.run(
        [sys.executable, "-c", start + code, *arguments], capture_output=True, text=True, timeout=120
    )


def bomb(path, claimed):
    stream = zlib.compressobj(wbits=31)
    opening = stream.compress(header(claimed)) + stream.flush(zlib.Z_FULL_FLUSH)
    zeros = stream.compress(bytes(1 << 24)) + stream.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(opening + zeros * 256)


HOSTILE = {
    "a huge length": (lambda path: path.write_bytes(header(2**30 - 1) + bytes(99)), "truncated"),
    "a bomb past the limit": (lambda path: bomb(path, 2**32), "max_record_size"),
    "a bomb within the limit": (lambda path: bomb(path, 2**30 - 1), "checksum|no memory"),
    "nested groups": (lambda path: save(path, [b"\x4b" * 5_000_000]), "raw"),
    "a million keys": (
        lambda path: save(
            path, [field(1, b"".join(field(1, field(1, b"%d" % i) + b"\x12\0") for i in range(10**6)))]
        ),
        "dynamic=",
    ),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_hostile_files_are_refused_under_a_2_gb_cap(path, case):
    make, message = HOSTILE[case]
    make(path)
    result = run(
        "try: tfr.read_table(sys.argv[1], threads=2)\nexcept tfr.TFRecordError as error: print(error)", path
    )
    assert result.returncode == 0, result.stderr
    assert any(word in result.stdout for word in message.split("|"))


def test_a_hundred_thousand_keys_go_out_and_come_back_as_a_map_in_under_1_gb(path):
    code = """
import numpy as np, pyarrow as pa, pytest
codes = (np.arange(200_000)[:, None] * 7 + np.arange(20) * 4999) % 100_000
keys = pa.array([f"feature_{i}" for i in range(100_000)]).take(codes.ravel())
table = pa.table({"m": pa.MapArray.from_arrays(np.arange(200_001) * 20, keys, np.arange(4_000_000))})
tfr.write_table(table, sys.argv[1], dynamic="m", manifest=False, embed_schema=False, threads=2)
assert tfr.read_table(sys.argv[1], dynamic="m", threads=2).equals(table)
with pytest.raises(tfr.SchemaError, match="dynamic="):
    tfr.read_table(sys.argv[1], threads=2)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    result = run(code, path, limit=("RLIMIT_CORE", 0))
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) * 1024 < 10**9


@pytest.mark.parametrize("name", ["x", "x.gz", "x/", "x@2"])
def test_a_full_disk_leaves_the_old_data_whole(tmp_path, name):
    destination = f"{tmp_path}/{name}"
    tfr.write_table(pa.table({"x": [1, 2]}), destination)
    before = sorted(tmp_path.rglob("*"))
    code = (
        "import pyarrow as pa; tfr.write_table(pa.table({'x': range(500_000)}), sys.argv[1], "
        "mode='overwrite')"
    )
    assert "File too large" in run(code, destination, limit=("RLIMIT_FSIZE", 100_000)).stderr
    assert tfr.read_table(destination).to_pydict() == {"x": [1, 2]}
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "call",
    [
        "tfr.read_table([sys.argv[1]] * 3000, filters=[('x', '<', 0)], schema=table.schema)",
        "tfr.write_table(pa.concat_tables([table] * 3000), sys.argv[1] + '.gz')",
    ],
)
def test_ctrl_c_stops_a_call_that_would_take_minutes(path, call):
    tfr.write_table(pa.table({"x": np.arange(1_000_000)}), path, manifest=False)
    code = (
        "import sys, signal, pyarrow as pa, arrow_tfr as tfr; table = tfr.read_table(sys.argv[1]); "
        f"signal.signal(signal.SIGALRM, signal.default_int_handler); signal.setitimer(0, 0.5); {call}"
    )
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, timeout=30)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")
    assert data_files(path.parent) == [path]


def test_sparse_records_stream_in_batches_of_bounded_size(path):
    save(path, [example({f"k{i % 2000}": i}) for i in range(12_000)])
    sizes = [batch.nbytes for batch in tfr.open_reader(path)]
    assert len(sizes) > 1
    assert max(sizes) < 80 << 20


PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
CLI = "from arrow_tfr.cli import main\ntry: main()\nexcept SystemExit as end: assert not end.code\n"


def peak_mb(code, *arguments):
    result = run(f"{code}\n{PEAK}", *arguments, limit=("RLIMIT_CORE", 0))
    assert result.returncode == 0, result.stderr
    return int(result.stdout.splitlines()[-1]) * 1024 / 10**6


@pytest.mark.parametrize("how", ["open_reader", "iter_batches", "convert"])
def test_a_stream_of_sparse_rows_is_bounded_by_their_size_as_columns(path, how):
    """All of these rows are one chunk of the file, and 1.4 GB as columns."""
    save(path, [example({f"k{i % 3000}": i}) for i in range(60_000)])
    if how == "convert":
        assert peak_mb(CLI, "convert", path, path.with_suffix(".parquet")) < 500
    else:
        assert peak_mb(f"for _ in tfr.{how}(sys.argv[1], batch_size=2000, threads=2): pass", path) < 500


def test_an_absent_fixed_shape_is_bounded_too(path):
    save(path, [example(x=1)] * 20_000)
    schema = (
        "tfr.Schema([tfr.Field('v', 'list<float32, 10000>'), tfr.Field('w', 'list<int8, 9000>', default=[0] "
        "* 9000)])"
    )
    assert peak_mb(f"for _ in tfr.open_reader(sys.argv[1], schema={schema}, threads=2): pass", path) < 500


@pytest.mark.parametrize(
    "value",
    [lambda size: b"\xff" * size, lambda size: "a" * size, lambda size: np.zeros(size // 4, np.float32)],
)
def test_head_takes_about_twice_a_large_record(path, value):
    tfr.write_records([{"x": value(4)}], path, manifest=False)
    least = peak_mb(CLI, "head", path)
    tfr.write_records([{"x": value(200_000_000)}], path, manifest=False)
    assert peak_mb(CLI, "head", path) - least < 2.3 * 200


def python_calls(action):
    """A measure of work that no load on the machine changes."""
    profile = cProfile.Profile()
    profile.runcall(action)
    return pstats.Stats(profile).total_calls


def test_a_read_of_one_file_does_not_pay_for_all_of_its_dataset(tmp_path):
    calls = []
    for count in (10, 1000):
        files = tfr.write_table(
            pa.table({"x": range(count)}), tmp_path / f"{count}", max_rows_per_file=1
        ).files
        tfr.read_table(files[0])
        calls.append(python_calls(lambda file=files[1]: tfr.read_table(file)))
    assert calls[1] < 1.1 * calls[0]


def test_threads_keep_within_the_cores_that_the_process_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert read_options({}).threads == write_options({}).threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_task_runs_once_when_no_thread_can_be_started(monkeypatch):
    def start_only_the_first(thread):
        if started:
            raise RuntimeError("can't start new thread")
        started.append(real(thread))

    started, runs, real = [], [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", start_only_the_first)
    results = ordered_map(lambda n: (time.sleep(0.01), runs.append(n), n)[2], range(20), 4, waits=True)
    assert list(results) == sorted(runs) == list(range(20))
