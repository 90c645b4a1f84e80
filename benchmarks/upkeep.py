"""Compacting, deleting, opening, upserting, adding a column and sorting."""

import functools
import shutil

import deltalake
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import arrow_tfr as tfr
from timing import against, peak_of, run_with_folder, show
from workloads import make

FILES, ROWS = 1000, 200


def edits(folder):
    """Return the rows of the table for an upsert and a new column."""
    chance, size = np.random.default_rng(0), 5_000_000
    table = pa.table(
        {
            "id": np.arange(size),
            "label": chance.integers(0, 2, size),
            **{f"x{n}": chance.random(size, np.float32) for n in range(4)},
        }
    )
    tfr.write_table(table, ours := folder / "sorted", max_rows_per_file=size // 20)
    for start in range(0, size, size // 20):
        deltalake.write_deltalake(folder / "delta", table[start : start + size // 20], mode="append")

    def merge(rows):
        merger = deltalake.DeltaTable(folder / "delta").merge(
            rows, "t.id = s.id", source_alias="s", target_alias="t"
        )
        merger.when_matched_update_all().when_not_matched_insert_all().execute()

    rows = []
    for name, keys in {
        "in one file": 3_000_000 + chance.choice(100_000, 1000, False),
        "in every file": chance.choice(size, 1000, False),
    }.items():
        late = table.take(keys)

        def restore():
            tfr.restore(ours, 1)
            if (delta := deltalake.DeltaTable(folder / "delta")).version() > 19:
                delta.restore(19)

        upsert = functools.partial(tfr.write_table, late, ours, mode="upsert", on="id")
        rows.append(
            [
                f"Upsert of 1,000 rows into 5 million, {name}",
                *against(upsert, {"deltalake's `merge`": functools.partial(merge, late)}, restore),
            ]
        )
    tfr.write_table(make("clicks"), clicks := folder / "clicks", max_rows_per_file=20_000)
    add = functools.partial(
        tfr.add_columns, clicks, lambda batch: {"new": pc.add(batch["int0"], 1)}, ["int0"]
    )
    rows.append(
        [
            "Adding a column to clicks",
            *against(add, {"`compact`": lambda: tfr.compact(clicks)}, lambda: tfr.restore(clicks, 1)),
        ]
    )
    return rows


def sorting_peak(folder):
    batches = make("clicks").to_batches() * 34
    written = tfr.write_table(
        pa.RecordBatchReader.from_batches(batches[0].schema, batches),
        large := folder / "large",
        max_bytes_per_file="256MB",
    )
    peak = peak_of(f"tfr.compact({str(large)!r}, sort_by=['cat0', 'int0'])")
    return [f"Memory of `compact(sort_by=)` on {written.num_bytes / 1e9:.1f} GB", f"{peak:.0f} MB"]


def main(folder):
    table = make("clicks", FILES * ROWS)
    table = table.append_column("id", [range(len(table))])
    tfr.write_table(table, whole := folder / "whole", max_rows_per_file=ROWS)
    for start in range(0, len(table), ROWS):
        tfr.write_table(table.slice(start, ROWS), commits := f"{folder}/commits/", mode="append")
    work, files, local = folder / "work", tfr.list_files(whole), fsspec.filesystem("file")

    def fresh():
        shutil.rmtree(work, ignore_errors=True)
        shutil.rmtree(folder / "copy", ignore_errors=True)
        (folder / "copy").mkdir()
        shutil.copytree(whole, work)

    def opened(path):
        tfr.open_dataset(path)
        tfr._dataset.log._RECENT.clear()  # as in a new process

    copying = {"`fs.copy` of the files": lambda: local.copy(files, f"{folder}/copy/")}
    rows = [
        ["`compact` of 1,000 files of 150 kB", *against(lambda: tfr.compact(work), copying, fresh)],
        [
            "`open_dataset` of 1,000 commits",
            *against(lambda: opened(commits), {"The same files in one": lambda: opened(whole)}),
        ],
    ]
    show(["Upkeep, ms", "arrow-tfr", "Beside", "Its time", "Ratio"], rows + edits(folder))
    fresh()
    before = set(tfr.list_files(work))
    changed = before - set(tfr.delete_rows(work, [("id", "==", 12_345)]).files)
    peak = peak_of(f"tfr.compact({str(work)!r})")
    show(
        ["Upkeep", "Measured"],
        [
            ["Files that a delete of one row rewrites", f"{len(changed)} of {FILES:,}"],
            ["Memory of that `compact`", f"{peak:.0f} MB"],
            sorting_peak(folder),
        ],
    )


if __name__ == "__main__":
    run_with_folder(main)
