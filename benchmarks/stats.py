"""Profiles beside DuckDB's SUMMARIZE, their memory, and what rules cost a write."""

import dataclasses

import duckdb
import pyarrow as pa

import arrow_tfr as tfr
from timing import against, peak_of, run_with_folder, show
from workloads import make


def main(folder):
    table = make("clicks")
    plain = tfr.write_table(table, path := folder / "clicks").schema

    def summarize():
        return duckdb.from_arrow(tfr.read_table(path)).query("t", "SUMMARIZE t").fetchall()

    def ruled(field):
        rule = {"range": (-(2**62), 2**62)} if pa.types.is_integer(field.type) else {"length": (1, 8)}
        return dataclasses.replace(field, **rule)

    def write(schema):
        return lambda: tfr.write_table(table, folder / "out", schema=schema)

    def clear():
        (folder / "out").unlink(missing_ok=True)

    rows = [
        [
            "`profile` of clicks",
            *against(lambda: tfr.profile(path), {"`read_table` and DuckDB's `SUMMARIZE`": summarize}),
        ],
        [
            "Writing clicks with a rule on all 40 columns",
            *against(write(tfr.Schema(map(ruled, plain))), {"With none": write(plain)}, clear),
        ],
    ]
    show(["Values, ms", "arrow-tfr", "Beside", "Its time", "Ratio"], rows)
    size = tfr.write_table(pa.concat_tables([table] * 34), path).num_bytes
    peak = peak_of(f"tfr.profile({str(path)!r})")
    show(["Values", "Measured"], [[f"Memory of a `profile` of {size / 1e9:.1f} GB", f"{peak:.0f} MB"]])


if __name__ == "__main__":
    run_with_folder(main)
