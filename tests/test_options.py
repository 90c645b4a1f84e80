"""Every option is honoured or refused, on every call that takes it."""

import contextlib
import inspect
import io
import sys
import warnings
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from arrow_tfr._options.declared import OPTIONS
from arrow_tfr.cli import main

FRAME = pd.DataFrame({"x": [1, 2], "l": [[1, 2], [3, 4]], "f": [0.1, 0.2], "m": [{"a": 1}, {"b": 2}]})
CALLS = {
    **{
        call: lambda path: (path,)
        for call in (tfr.read_table, tfr.open_reader, tfr.read_tfrecord, tfr.read_records)
    },
    **{
        call: lambda path: (path,)
        for call in (tfr.read_examples, tfr.count_records, tfr.infer_schema, tfr.list_files)
    },
    **{call: lambda path: (path,) for call in (arrow_tfr.dask.read_tfrecord, tfr.open_dataset, tfr.profile)},
    tfr.drift: lambda path: (path, path),
    tfr.Loader: lambda path: (path, 1),
    tfr.iter_batches: lambda path: (path, 2),
    tfr.decode: lambda path: (list(tfr.read_records(path)),),
    **{call: lambda path: (FRAME,) for call in (tfr.encode, tfr.schema_of)},
    **{call: lambda path: (FRAME, f"{path}.out") for call in (tfr.write_table, tfr.to_tfrecord)},
    tfr.write_records: lambda path: ([{"x": 1}], f"{path}.out"),
    arrow_tfr.dask.to_tfrecord: lambda path: (dd.from_pandas(FRAME[["x"]], 1), f"{path}.out"),
}


def options_of(call):
    return [name for name, p in inspect.signature(call).parameters.items() if p.kind == p.KEYWORD_ONLY]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: f"{call.__module__}.{call.__name__}")
def test_a_value_that_means_nothing_is_refused_for_each_option(path, call):
    tfr.write_records([{"x": 1}], path)
    arguments = CALLS[call](path)
    for name in set(options_of(call)) - {"scheduler"}:  # Dask judges that.
        with pytest.raises(tfr.OptionError, match=name):
            call(*arguments, **{name: 1.5})
    for name in ("drop_last", "manifest", "compute", *["index"] * (call is not arrow_tfr.dask.read_tfrecord)):
        with pytest.raises(
            tfr.OptionError if name in inspect.signature(call).parameters else TypeError, match=name
        ):
            call(*arguments, **{name: "no"})
    assert not Path(f"{path}.out").exists()


WRITE_OPTIONS = {
    "types": {"x": "int8"},
    "shapes": {"l": (2, 1)},
    "sequence": "l",
    "dynamic": "m",
    "record_type": "SequenceExample",
    "float64": "exact",
    "partition_on": "x",
    "max_rows_per_file": 1,
    "max_bytes_per_file": 10,
    "compression": "gzip",
    "compression_level": 9,
}


def outcome(action, folder):
    """All that a user could see of it."""
    folder.mkdir()
    with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
        try:
            result = action()
        except tfr.TFRecordError:
            return "refused"
    files = sorted(
        path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.parent.name[0] != "."
    )
    return result, files


@pytest.mark.parametrize("destination", ["file", "s@2", "d/", "an open file"])
@pytest.mark.parametrize("name", WRITE_OPTIONS)
def test_each_write_option_changes_what_is_written_or_is_refused(tmp_path, destination, name):
    def write(**options):
        file = io.BytesIO()
        return FRAME.to_tfrecord(
            file if " " in destination else destination, **options
        ).schema, file.getvalue()

    assert outcome(lambda: write(**{name: WRITE_OPTIONS[name]}), tmp_path / "a") != outcome(
        write, tmp_path / "b"
    )


FLAGS = [
    *(
        "--columns x",
        "--filter x>1",
        "--limit 1",
        "--types x=string",
        "--include-path-column",
        "--max-columns 1",
    ),
    *(
        "--max-record-size 1",
        "--record-type raw",
        "--encoding utf-16",
        "--mode overwrite",
        "--partition-on x",
    ),
    *("--max-rows-per-file 1", "--max-bytes-per-file 1", "--compression gzip", "--compression-level 1"),
    *("--no-manifest", "--date-format %d|%m|%Y", "--keep-formulas"),
]


@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.parametrize(
    "formats",
    [
        "jsonl tfrecord",
        "csv tfrecord",
        "parquet tfrecord",
        "tfrecord csv",
        "tfrecord parquet",
        "tfrecord tfrecord",
    ],
)
def test_each_flag_of_convert_changes_its_result_or_is_refused(tmp_path, monkeypatch, flag, formats):
    table = pa.table({"x": [1, 2], "s": ["=1", "b"], "d": ["13|01|2026", "14|01|2026"]})
    source, destination = (tmp_path / f"in.{formats.split()[0]}", f"out.{formats.split()[1]}")
    {
        ".jsonl": lambda: table.to_pandas().to_json(source, orient="records", lines=True),
        ".csv": lambda: table.to_pandas().to_csv(source, index=False),
        ".parquet": lambda: pq.write_table(table, source),
        ".tfrecord": lambda: tfr.write_table(table, source, manifest=False, embed_schema=False),
    }[source.suffix]()

    def convert(*flags):
        Path(destination).touch() if "--mode" in flag else None
        monkeypatch.setattr(sys, "argv", ["arrow-tfr", "convert", str(source), destination, *flags])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, Path(".arrow_tfr").exists()

    plain = outcome(convert, tmp_path / "a")
    assert plain[0][0] == ("--mode" in flag)
    is_copy = formats == "tfrecord tfrecord" and flag in ("--max-columns 1", "--record-type raw")
    if not is_copy:  # That infers no columns, and takes records as bytes.
        assert outcome(lambda: convert(*flag.split()), tmp_path / "b") != plain


def test_the_limit_on_inferred_columns_spares_formats_that_have_types(tmp_path, cli):
    pq.write_table(pa.table({f"c{number}": [number] for number in range(10_001)}), "wide.parquet")
    cli("convert", "wide.parquet", "wide.tfrecord")
    assert tfr.write_records(tfr.read_records("wide.tfrecord"), "copy", float64="float32").num_rows == 1
    assert tfr.read_table("copy", columns=["c10000"]).to_pydict() == {"c10000": [10_000]}


@pytest.mark.parametrize("flag", ["--infer sample", "--on-corrupt error", "--max-record-size 1GiB"])
def test_convert_refuses_a_flag_that_would_have_no_effect(cli, flag):
    pq.write_table(pa.table({"x": [1]}), "in.parquet")
    assert (
        f"{flag.split()[0]} applies only to reading"
        in cli("convert", "in.parquet", "out", *flag.split(), status=2).err
    )


def test_docstrings_flags_and_the_manual_agree_with_each_declaration(cli):
    manual = (Path(__file__).parents[1] / "docs/api.md").read_text()
    usage = " ".join((cli("convert", "--help").out + cli("compact", "--help").out).split())
    docstrings = " ".join(
        " ".join(call.__doc__ for call in (tfr.read_table, tfr.write_table, tfr.compact)).split()
    )
    for name, option in OPTIONS.items():
        assert f"`{name}`" in manual
        assert f"{name}: {option.description}" in docstrings.replace("- ", "-")
        assert option.syntax is None or f"{name.replace('_', '-')} " in usage.replace(",", " ")
