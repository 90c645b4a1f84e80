"""Compacting, deleting and opening a dataset of 1,000 files."""

import shutil

import fsspec

import arrow_tfr as tfr
from timing import against, peak_of, run_with_folder, show
from workloads import make

FILES, ROWS = 1000, 200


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
    show(["Upkeep, ms", "arrow-tfr", "Beside", "Its time", "Ratio"], rows)
    fresh()
    before = set(tfr.list_files(work))
    changed = before - set(tfr.delete_rows(work, [("id", "==", 12_345)]).files)
    peak = peak_of(f"tfr.compact({str(work)!r})")
    show(
        ["Upkeep", "Measured"],
        [
            ["Files that a delete of one row rewrites", f"{len(changed)} of {FILES:,}"],
            ["Memory of that `compact`", f"{peak:.0f} MB"],
        ],
    )


if __name__ == "__main__":
    run_with_folder(main)
