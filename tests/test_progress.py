"""`progress=` is told of every row once, and the command line shows how far it has come."""

import sys

import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr

ROWS = 600_000
TABLE = pa.table({"id": range(ROWS)})


@pytest.mark.parametrize(
    "call",
    [
        lambda **progress: tfr.write_table(TABLE, "out@4", **progress),
        lambda **progress: TABLE.to_pandas().to_tfrecord("out/", **progress),
        lambda **progress: tfr.write_records([b"x"] * ROWS, "out", **progress),
        lambda **progress: tfr.read_table("in", **progress),
        lambda **progress: pd.read_tfrecord("in", **progress),
        lambda **progress: tfr.profile("in", **progress),
    ],
)
@pytest.mark.parametrize("manifest", [True, False])
def test_every_row_is_reported_once(tmp_path, monkeypatch, call, manifest):
    monkeypatch.chdir(tmp_path)
    tfr.write_table(TABLE, "in", manifest=manifest)
    call(progress=(counts := []).append)
    assert sum(counts) == ROWS


@pytest.mark.parametrize("manifest", [True, False])
def test_a_terminal_shows_a_percentage_if_the_total_is_known(path, cli, monkeypatch, manifest):
    tfr.write_table(TABLE, path, manifest=manifest)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = cli("verify", path).err
    assert "600,000 records" in shown and ("100%" in shown and "left" in shown) == manifest
