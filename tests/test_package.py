import inspect
import subprocess
import sys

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
    assert not loaded_by("import arrow_tfr.cli") & {"dask", "tensorflow", "duckdb", "google.protobuf"}
    assert "arrow_tfr" not in loaded_by(
        "import arrow_tfr_registry.store, arrow_tfr_registry.feature_spec, arrow_tfr_registry.union"
    )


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
    for other in others:
        assert options.items() <= inspect.signature(other).parameters.items()
