"""The share of each job that cannot run in parallel. It needs Linux, and a Python with a shared library."""

import ctypes
import functools
import os
import shutil
import statistics
import time

import arrow_tfr as tfr
from timing import run_with_folder, show
from workloads import make

CORES = 16


def serial_share(job, before):
    """Return the median share of a job's CPU time that is on the calling thread or holds the GIL."""
    parallel = ctypes.c_longlong.in_dll(ctypes.CDLL(os.environ["LD_PRELOAD"]), "parallel_nanoseconds")
    shares = []
    for _ in range(7):
        before()
        parallel.value, start = 0, time.process_time_ns()
        result = job()
        shares.append(1 - parallel.value / (time.process_time_ns() - start))
        del result
    return statistics.median(shares)


def main(folder):
    jobs, out = {}, folder / "out"
    for name in ("clicks", "tokens", "features", "images"):
        tfr.write_table(make(name), folder / name)
        jobs[f"`read_table` of {name}"] = functools.partial(tfr.read_table, folder / name, threads=2)
    for name in ("clicks", "images"):
        write = functools.partial(tfr.write_table, make(name), f"{out}/part@8", threads=2)
        jobs[f"`write_table` of {name} to 8 shards"] = write
    rows = []
    for name, job in jobs.items():
        share = serial_share(job, lambda: shutil.rmtree(out, ignore_errors=True))
        rows.append([name, f"{share:.0%}", f"{1 / (share + (1 - share) / CORES):.1f}"])
    show(["Job", "Serial share", f"Greatest speed-up on {CORES} cores"], rows)


if __name__ == "__main__":
    run_with_folder(main)
