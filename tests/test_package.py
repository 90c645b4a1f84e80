import ast
import graphlib
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import arrow_tfr as tfr
import arrow_tfr.dask


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_imports_point_one_way_and_leave_heavy_libraries_alone():
    assert not loaded_by("import arrow_tfr.cli") & {
        "dask",
        "tensorflow",
        "duckdb",
        "google.protobuf",
        "torch",
        "polars",
        "pyspark",
        "grain",
    }
    assert "arrow_tfr" not in loaded_by(
        "import arrow_tfr_registry.store, arrow_tfr_registry.feature_spec, arrow_tfr_registry.union"
    )


PACKAGES = ["arrow_tfr_errors", "arrow_tfr_storage", "arrow_tfr_registry", "arrow_tfr"]
LAYERS = [
    "_wire",
    "_warnings",
    "_progress",
    "_messages",
    "_io",
    "_codec",
    "_objects",
    "_filter",
    "_dataset",
    "_scan",
    "_views",
    "_write",
]
LAYERS += ["_dask", "_tfds", "_formats", "_upkeep", "_stats", "_training", "_options", "_api", "_spark"]
TFDS_AS_A_SOURCE = ("arrow_tfr._tfds.folder", "arrow_tfr._tfds.snapshot")  # These belong with `_dataset`.


def imports():
    """For each module of both packages, the modules that it imports anywhere in its text."""
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): path
        for root in (Path(importlib.import_module(package).__file__).parent for package in PACKAGES)
        for path in root.rglob("*.py")
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = ".".join(
                    [*name.split(".")[: -node.level] * bool(node.level), *filter(None, [node.module])]
                )
                for alias in node.names:
                    known = (f"{base}.{alias.name}", base, f"{base}.__init__")
                    graph[name].update([module for module in known if module in paths][:1])
    return graph


def test_no_imports_go_in_a_circle_and_all_point_down():
    graph = imports()
    assert "arrow_tfr._scan.plan" in graph["arrow_tfr.dask"]
    graphlib.TopologicalSorter(graph).prepare()

    def height(module):
        package, part = module.split(".")[:2]
        part = "_dataset" if module in TFDS_AS_A_SOURCE else part
        return PACKAGES.index(package), LAYERS.index(part) if part in LAYERS else len(LAYERS)

    assert [(a, b) for a, others in graph.items() for b in others if height(b) > height(a)] == []


@pytest.mark.parametrize(
    ("model", "others"),
    [
        (
            tfr.read_table,
            [tfr.open_reader, tfr.read_tfrecord, tfr.iter_batches, arrow_tfr.dask.read_tfrecord],
        ),
        (tfr.write_table, [tfr.write_records, tfr.to_tfrecord, arrow_tfr.dask.to_tfrecord]),
    ],
)
def test_calls_of_one_direction_spell_out_the_same_options(model, others):
    options = {name: p for name, p in inspect.signature(model).parameters.items() if p.kind == p.KEYWORD_ONLY}
    del options["progress"]  # Only the calls that do all their work at once, in this process, take it.
    for other in others:
        assert options.items() <= inspect.signature(other).parameters.items()
