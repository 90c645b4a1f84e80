"""Times reads and writes beside the peers and Parquet, in one run, and prints Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import arrow_tfr as tfr
from chart import draw
from timing import best_of
from workloads import WORKLOADS, make


def run_peers(python, folder, name, table):
    with pa.ipc.new_file(folder / f"{name}.arrow", table.schema) as writer:
        writer.write_table(table)
    command = [python, Path(__file__).with_name("peers.py"), folder, name]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    )
    if result.returncode:
        sys.exit(result.stderr)
    os.sync()  # Their files are not to be flushed on our time.
    return json.loads(result.stdout.splitlines()[-1])


def run_ours(folder, name, table):
    path, out, parquet = folder / f"{name}.tfrecord", folder / "ours.tfrecord", folder / "ours.parquet"
    options = {"record_type": "SequenceExample"} if name == "journeys" else {}

    def clear():
        out.unlink(missing_ok=True)

    read = tfr.read_table(path)
    expected = table.select(read.column_names)
    if name == "journeys":  # Steps of one value read as scalars.
        ids = table["id"].chunk(0)
        expected = expected.set_column(0, "id", pa.ListArray.from_arrays(ids.offsets, ids.values.values))
    assert read.equals(expected), f"{name} was misread"

    times = {
        "read": best_of(lambda: tfr.read_table(path)),
        "to_pandas": best_of(read.to_pandas),
        "read pandas": best_of(lambda: pd.read_tfrecord(path)),
        "write": best_of(lambda: tfr.write_table(table, out, **options), clear),
    }
    df = pd.read_tfrecord(path)
    times["write pandas"] = best_of(lambda: df.to_tfrecord(out), clear)
    times["write Parquet"] = best_of(
        lambda: pq.write_table(table, parquet), lambda: parquet.unlink(missing_ok=True)
    )
    times["read Parquet"] = best_of(lambda: pq.read_table(parquet))
    if name == "clicks":
        zipped = folder / "clicks.tfrecord.gz"
        times["two columns"] = best_of(lambda: tfr.read_table(path, columns=["label", "cat7"]))
        times["gzip read"] = best_of(lambda: tfr.read_table(zipped))
        times["gzip write"] = best_of(lambda: tfr.write_table(table, out, compression="gzip"), clear)
        times["gzip size"] = out.stat().st_size / zipped.stat().st_size
    return times


def show(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def ms(seconds):
    return "-" if seconds is None else f"{seconds * 1000:,.0f}"


def fastest(peers, direction):
    return min((time for key, time in peers.items() if key.startswith(direction)), default=None)


def report(results):
    ratios = {}
    for direction, others, target in (
        ("read", ["tf.data", "tfx-bsl"], 2),
        ("write", ["tfx-bsl", "protobuf loop"], 3),
    ):
        rows = []
        for name, (ours, peers) in results.items():
            if peer := fastest(peers, direction):
                ratio = ratios[name, direction] = peer / ours[direction]
                aim = WORKLOADS[name][target]
                times = [
                    ours[direction],
                    *(peers.get(f"{direction} {other}") for other in others),
                    ours[f"{direction} Parquet"],
                ]
                rows.append(
                    [
                        name,
                        *map(ms, times),
                        f"{ratio:.1f}",
                        f"{aim}{'' if ratio >= aim else ' (missed)'}",
                        f"{times[-1] / times[0]:.1f}",
                    ]
                )
        show(
            [
                f"{direction.title()}, ms",
                "arrow-tfr",
                *others,
                "Parquet",
                "x fastest peer",
                "Aim",
                "x Parquet",
            ],
            rows,
        )

    rows = []
    for name, (ours, peers) in results.items():
        peer = fastest(peers, "write")
        share = ours["read pandas"] / (ours["read"] + ours["to_pandas"])
        rows.append(
            [
                name,
                ms(ours["read pandas"]),
                f"{share:.2f}",
                ms(ours["write pandas"]),
                f"{peer / ours['write pandas']:.1f}" if peer else "-",
            ]
        )
    show(
        ["pandas, ms", "read", "/ (Arrow + to_pandas), aim 1.5 at most", "write", "x fastest peer, aim 1"],
        rows,
    )

    if "clicks" in results:
        ours, peers = results["clicks"]
        show(
            ["clicks", "ms", "Ratio", "Aim"],
            [
                [
                    "2 of 40 columns / all",
                    ms(ours["two columns"]),
                    f"{ours['two columns'] / ours['read']:.2f}",
                    "0.6 at most",
                ],
                [
                    "gzip read, x tf.data",
                    ms(ours["gzip read"]),
                    f"{peers['gzip read'] / ours['gzip read']:.1f}",
                    2,
                ],
                [
                    "gzip write, x tfx-bsl and TensorFlow",
                    ms(ours["gzip write"]),
                    f"{peers['gzip write'] / ours['gzip write']:.1f}",
                    5,
                ],
                ["gzip size / TensorFlow's", "-", f"{ours['gzip size']:.2f}", "1.35 at most"],
            ],
        )
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python", help="a Python that has tensorflow-cpu and tfx-bsl")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--chart", type=Path, help="also draw the ratios into this SVG file")
    arguments = parser.parse_args()
    results = {}
    for name in arguments.workloads:
        print(f"timing {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            table = make(name)
            peers = run_peers(arguments.peers_python, Path(folder), name, table)
            results[name] = run_ours(Path(folder), name, table), peers
    ratios = report(results)
    if arguments.chart:
        arguments.chart.write_text(draw(ratios))


if __name__ == "__main__":
    main()
