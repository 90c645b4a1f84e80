"""What `help()` shows is complete, and its examples run."""

import importlib.util
import inspect
import re
import subprocess
import sys

import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
import arrow_tfr.duckdb
import arrow_tfr.polars
from docstring_examples import examples_pass

FUNCTIONS = [
    call
    for module in (tfr, tfr.dask, tfr.polars, tfr.duckdb)
    for name in module.__all__
    if inspect.isfunction(call := getattr(module, name))
]
CLASSES = [
    tfr.Dataset,
    tfr.Loader,
    tfr.Registry,
    tfr.Schema,
    tfr.Field,
    tfr.Profile,
    tfr.Ragged,
    tfr.ImageSpec,
]
METHODS = [
    method
    for class_ in CLASSES
    for name, method in inspect.getmembers(class_, inspect.isroutine)
    # Only PyTorch calls pin_memory, and it needs a GPU.
    if not name.startswith("_") and name != "pin_memory"
]
# The calls whose examples need a package that `make test` does not install.
NEED_FRAMEWORKS = {
    "tensorflow": [
        "Loader.to_tf_dataset",
        "Schema.from_feature_spec",
        "Schema.to_feature_spec",
        "Schema.to_parser",
    ],
    "torch": ["Ragged.to", "torch.Loader"],
    "pyspark": ["spark.register"],
}
PLAIN = [
    call
    for call in FUNCTIONS + CLASSES + METHODS
    if not any(call.__qualname__ in names for names in NEED_FRAMEWORKS.values())
]


def name_of(call):
    return f"{call.__module__}.{call.__qualname__}"


@pytest.mark.parametrize("call", FUNCTIONS, ids=name_of)
def test_a_function_explains_its_parameters_its_result_and_its_errors(call):
    for name in (*inspect.signature(call).parameters, "Returns", "Raises"):
        assert f"{name}:" in call.__doc__
    assert len(str(inspect.signature(call))) < 700


@pytest.mark.parametrize("method", METHODS, ids=name_of)
def test_a_method_explains_its_parameters_and_its_result(method):
    signature = inspect.signature(method)
    explained = set(re.findall(r"(\w+):\s", method.__doc__))
    assert signature.parameters.keys() - {"self"} <= explained
    assert ("Returns" in explained) == (signature.return_annotation is not None)


@pytest.mark.parametrize("call", PLAIN, ids=name_of)
def test_the_example_runs(call, tmp_path, monkeypatch):
    if "tfmd" in call.__name__:
        pytest.importorskip("tensorflow_metadata")
    monkeypatch.chdir(tmp_path)
    assert examples_pass(call)


@pytest.mark.parametrize("package", NEED_FRAMEWORKS)
def test_the_examples_run_with_frameworks(package, tmp_path, require):
    require("frameworks", importlib.util.find_spec(package))
    command = [sys.executable, inspect.getfile(examples_pass), *NEED_FRAMEWORKS[package]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_help_groups_the_flags_and_shows_defaults(cli):
    text = cli("convert", "--help").out
    assert text.index("Writing:") < text.index("--partition-on") < text.index("Reading:")
    assert "Types and schemas:" in text and "[default: 10000]" in " ".join(text.split())
