"""What `help()` shows is complete, and its examples run."""

import doctest
import inspect

import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import arrow_tfr.duckdb
import arrow_tfr.polars

FUNCTIONS = [
    call
    for module in (tfr, tfr.dask, tfr.polars, tfr.duckdb)
    for name in module.__all__
    if inspect.isfunction(call := getattr(module, name))
]
CLASSES = [tfr.Dataset, tfr.Loader, tfr.Registry, tfr.Schema, tfr.Field]


def name_of(call):
    return f"{call.__module__}.{call.__name__}"


@pytest.mark.parametrize("call", FUNCTIONS, ids=name_of)
def test_a_call_explains_its_parameters_its_result_and_its_errors(call):
    for name in (*inspect.signature(call).parameters, "Returns", "Raises"):
        assert f"{name}:" in call.__doc__
    assert len(str(inspect.signature(call))) < 700


@pytest.mark.parametrize("call", FUNCTIONS + CLASSES, ids=name_of)
def test_the_example_runs(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"tfr": tfr, "arrow_tfr": arrow_tfr, "pa": pa, "pd": pd}
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(call.__doc__, names, "", "", 0))
    assert result.attempted and not result.failed


def test_help_groups_the_flags_and_shows_defaults(cli):
    text = cli("convert", "--help").out
    assert text.index("Writing:") < text.index("--partition-on") < text.index("Reading:")
    assert "Types and schemas:" in text and "[default: 10000]" in " ".join(text.split())
