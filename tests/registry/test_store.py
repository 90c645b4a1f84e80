import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr import Field, Schema
from arrow_tfr_storage.filesystem import FileStore

FIRST = Schema([Field("id", "int64", nullable=False), Field("town", "string")])


def test_versions_on_every_filesystem(store):
    registry = tfr.Registry(store.url, **store.options)
    assert registry.names() == []
    second = Schema([*FIRST, Field("n", "int8")])
    assert [registry.register("clicks", schema).version for schema in (FIRST, second, FIRST)] == [1, 2, 1]
    assert (registry.names(), registry.versions("clicks")) == (["clicks"], [1, 2])
    assert (registry.get("clicks").schema, registry.get("clicks:1").schema) == (second, FIRST)
    assert registry.diff("clicks:1", "clicks") == [
        {"change": "added", "field": "n", "old": None, "new": {"name": "n", "type": "int8"}}
    ]
    for reference, message in [
        ("clikcs", "Did you mean 'clicks'"),
        ("clicks:3", "1 to 2"),
        ("clicks:0", "1 to 2"),
    ]:
        with pytest.raises(tfr.TFRecordError, match=message):
            registry.get(reference)


@pytest.mark.parametrize("name", ["../x", "a/b", "/abs", ".", "", "a:1", "a\n", "a*"])
def test_names_cannot_leave_the_folder(tmp_path, name):
    with pytest.raises(ValueError, match="not a schema name"):
        tfr.Registry(tmp_path / "registry").register(name, FIRST)
    assert not list(tmp_path.iterdir())


def test_data_opens_with_no_registry_at_hand(path, tmp_path):
    tfr.Registry(tmp_path / "r").register("s", FIRST)
    tfr.write_table(pa.table({"town": ["x"], "id": [1]}), path, schema="s:1", registry=tmp_path / "r")
    assert tfr.infer_schema(path) == FIRST
    assert json.loads(next((tmp_path / ".arrow_tfr").iterdir()).read_text())["registered"] == {
        "name": "s",
        "version": 1,
    }


def test_a_change_that_would_trip_tensorflow_warns():
    registry = tfr.Registry()
    registry.register("s", FIRST)
    with pytest.warns(tfr.TFRecordWarning, match="required 'id' is dropped.*'city' has the key 'town'"):
        registry.register("s", Schema([Field("city", "string", aliases=["town"])]))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("int64", "int32"), "edited"),
        (lambda text: text[:50], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 3', 1), "format version 3"),
        (None, "missing"),
    ],
)
def test_a_damaged_or_edited_entry_is_reported_by_its_file_name(tmp_path, edit, message):
    registry = tfr.Registry(tmp_path)
    registry.register("s", FIRST)
    registry.register("s", Schema([*FIRST, Field("n", "int8")]))
    entry = tmp_path / "s" / "000001.json"
    entry.write_bytes(entry.read_bytes().replace(b"\n", b"\r\n"))  # as git may
    assert registry.get("s:1").schema == FIRST
    entry.write_text(edit(entry.read_text())) if edit else entry.unlink()
    with pytest.raises(tfr.TFRecordError, match=f"000001.json.*{message}"):
        registry.get("s")


def test_a_writer_that_loses_its_number_checks_again(store, monkeypatch):
    registry = tfr.Registry(store.url, **store.options)
    registry.register("s", FIRST)
    real = FileStore.create

    def lose(*arguments):
        monkeypatch.setattr(FileStore, "create", real)
        registry.register("s", Schema([*FIRST, Field("x", "int64")]))
        return real(*arguments)

    monkeypatch.setattr(FileStore, "create", lose)
    with pytest.raises(tfr.IncompatibleSchemaError, match="version 2"):
        registry.register("s", Schema([*FIRST, Field("x", "string")]))
    assert registry.versions("s") == [1, 2]


RACER = """
import arrow_tfr as tfr
registry = tfr.Registry(url, **options)
registry.names()
for name, column in (("same", "x"), ("different", f"x{number}")):
    barrier.wait()
    results.append((name, column, registry.register(name, tfr.Schema([tfr.Field(column, "int64")])).version))
"""


def test_eight_processes_get_one_version_or_eight(shared_store):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(8, context) as pool:
        shared = {
            "url": shared_store.url,
            "options": shared_store.options,
            "barrier": manager.Barrier(8, timeout=120),
            "results": manager.list(),
        }
        list(pool.map(exec, [RACER] * 8, [shared | {"number": number} for number in range(8)]))
        results = list(shared["results"])
    registry = tfr.Registry(shared_store.url, **shared_store.options)
    assert (len(results), registry.versions("same"), registry.versions("different")) == (
        16,
        [1],
        list(range(1, 9)),
    )
    assert all(
        registry.get(f"{name}:{version}").schema.names == [column] for name, column, version in results
    )
