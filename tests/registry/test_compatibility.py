import dataclasses
import random

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr import Field, Schema
from arrow_tfr_registry.evolution import COMPATIBILITY_MODES
from random_tables import random_column

pytestmark = pytest.mark.filterwarnings("ignore:after ")
ID = Field("id", "int64", nullable=False)


def verdict(old, new, mode="BACKWARD"):
    registry = tfr.Registry(f"memory://{random.SystemRandom().random()}")
    registry.set_compatibility("s", mode)
    registry.register("s", Schema(old))
    return registry.check("s", Schema(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([], [Field("x", "int8")]),
        ([], [Field("x", "int8", default=1)]),
        ([Field("x", "int8", nullable=False)], []),
        ([Field("town", "string")], [Field("city", "string", aliases=["town"])]),
        ([Field("x", "int32")], [Field("x", "int64")]),
        ([Field("x", "string")], [Field("x", "binary")]),
        ([Field("x", "int8", nullable=False)], [Field("x", "int8")]),
        ([Field("x", "int8")], [Field("x", "list<int8>")]),
        ([Field("x", "struct<a: int8>")], [Field("x", "struct<a: int16, b: string>")]),
    ],
)
def test_backward_compatible_changes(old, new):
    assert verdict([ID, *old], [ID, *new]) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (Field("y", "int8"), Field("x", "int8", nullable=False)),
        (Field("x", "int8"), Field("x", "int8", nullable=False)),
        (Field("x", "int64"), Field("x", "float32")),
        (Field("x", "int64"), Field("x", "int32")),
        (Field("x", "int64"), Field("x", "uint64")),
        (Field("x", "int64"), Field("x", "int64", encoding="raw")),
        (Field("x", "int32", encoding="raw"), Field("x", "int64", encoding="raw")),
        (Field("x", "int64"), Field("x", "int64", key="other")),
        (Field("x", "int64", default=1), Field("x", "int64", default=2)),
        (Field("x", "tensor<float32, 20000, 3>"), Field("x", "tensor<float32, 30000, 3>")),
        (Field("x", "tensor<float32, 2, 3>"), Field("x", "tensor<float32, 3, 2>")),
        (Field("x", "timestamp[ms]"), Field("x", "timestamp[us]")),
        (Field("x", "list<int8>"), Field("x", "list<int8>", sequence=True)),
        (Field("x", "int8"), Field("x", "struct<a: int8>")),
        (Field("x/a", "string"), Field("x", "map<string, int8>")),
    ],
    ids=repr,
)
def test_breaking_changes(old, new):
    (problem,) = verdict([old], [new])
    assert "'x'" in problem
    assert "version 1" in problem


def test_each_mode_checks_its_direction_and_its_versions(tmp_path):
    changes = {"widen": ("int16", "int32"), "narrow": ("int16", "int8")}
    accepted = {
        mode: [
            name for name, (a, b) in changes.items() if not verdict([Field("x", a)], [Field("x", b)], mode)
        ]
        for mode in COMPATIBILITY_MODES
    }
    assert list(accepted.values()) == [["widen"]] * 2 + [["narrow"]] * 2 + [[]] * 2 + [["widen", "narrow"]]

    registry = tfr.Registry(tmp_path)
    registry.register("s", Schema([ID, Field("x", "int64")]))
    registry.register("s", Schema([ID]))
    third = Schema([ID, Field("x", "string")])
    with pytest.raises(
        tfr.IncompatibleSchemaError, match="version 1: 'x' is written as int64 and read as string"
    ):
        registry.register("s", third)
    for mode in COMPATIBILITY_MODES:
        registry.set_compatibility("s", mode.lower())
        assert bool(registry.check("s", third)) == mode.endswith("TRANSITIVE")


def test_a_refusal_lists_every_problem_with_both_types():
    registry = tfr.Registry()
    registry.register("s", Schema([Field("a", "int64"), Field("b", "string")]))
    with pytest.raises(
        tfr.IncompatibleSchemaError, match="(?s)'a'.*int64.*float32.*'b'.*string.*int8"
    ) as caught:
        registry.register("s", Schema([Field("a", "float32"), Field("b", "int8")]))
    assert (len(caught.value.problems), registry.versions("s")) == (2, [1])


def test_a_rename_is_not_forward_compatible():
    assert (
        "'city'"
        in verdict([Field("town", "string")], [Field("city", "string", aliases=["town"])], "FORWARD")[0]
    )


TYPES = [
    "int8",
    "int64",
    "uint8",
    "uint64",
    "bool",
    "string",
    "binary",
    "float32",
    "timestamp[ms, UTC]",
    "timestamp[us, UTC]",
]
SHAPES = ["{}"] * 5 + [
    "list<{}>",
    "list<{}>",
    "list<{}, 2>",
    "list<list<{}>>",
    "map<string, {}>",
    "struct<a: {}>",
]


def mutate(rng, field, parts):
    element, shape = parts
    element, shape = rng.choice([(rng.choice(TYPES), shape), (element, rng.choice(SHAPES)), parts, parts])
    change = rng.choice(
        [{}] * 4
        + [
            {"nullable": True},
            {"nullable": False},
            {"default": 1},
            {"sequence": True},
            {"encoding": "raw"},
            {"dynamic": True},
        ]
        + [
            {"name": field.name + "2", "aliases": [field.name]},
            {"name": field.name + "2", "key": field.name},
            {"key": "k"},
        ]
    )
    return dataclasses.replace(field, type=shape.format(element), **change), (element, shape)


def random_pair(rng):
    """Two schemas, and which column of the first became which of the second."""
    while True:
        old, new, became = [ID], [ID], {"id": "id"}
        try:
            for name in rng.sample(["a", "b", "c"], 2):
                before, parts = mutate(rng, Field(name, "int8"), (rng.choice(TYPES), rng.choice(SHAPES)))
                after, _ = mutate(rng, before, parts)
                fate = rng.choice(["kept"] * 3 + ["dropped", "added"])
                old += [before] * (fate != "added")
                new += [after] * (fate != "dropped")
                became |= {before.name: after.name} if fate == "kept" else {}
            return Schema(old), Schema(new), became
        except tfr.SchemaError:
            continue


def same(written, read):
    """But for widening: a value may come back in a list, or as bytes."""
    if isinstance(read, dict) and not isinstance(written, dict):
        return False
    if isinstance(written, dict):
        return isinstance(read, dict) and all(same(value, read[key]) for key, value in written.items())
    if isinstance(read, list | tuple):
        written = written if isinstance(written, list | tuple) else [written]
        return len(written) == len(read) and all(map(same, written, read))
    return written == read or (isinstance(written, str) and written.encode() == read)


@pytest.mark.filterwarnings("ignore:.*null struct or map")
@pytest.mark.parametrize("mode", ["BACKWARD", "FORWARD"])
def test_a_verdict_of_compatible_is_a_promise_that_the_data_reads_right(tmp_path, mode):
    kept = 0
    for seed in range(700):
        rng = random.Random(seed)
        old, new, became = random_pair(rng)
        if old == new or verdict(old.fields, new.fields, mode):
            continue
        writer, reader, source = (
            (old, new, {b: a for a, b in became.items()}) if mode == "BACKWARD" else (new, old, became)
        )
        table = pa.table(
            {
                f.name: random_column(
                    rng,
                    f.type,
                    8,
                    0.2 * (f.nullable and not pa.types.is_map(f.type) and not pa.types.is_struct(f.type)),
                )
                for f in writer
            }
        )
        try:
            tfr.write_table(table, tmp_path / "x", schema=writer, manifest=seed % 2 == 0)
        except tfr.SchemaError as error:
            assert "key" in str(error)  # A dynamic map's random keys met another column.
            continue
        read = tfr.read_table(tmp_path / "x", schema=reader)
        kept += 1
        for field in reader:
            if field.name in source:
                assert same(table[source[field.name]].to_pylist(), read[field.name].to_pylist()), (
                    seed,
                    writer,
                    reader,
                )
            else:
                assert all(
                    cell in (field.default, [], {"a": None}) for cell in read[field.name].to_pylist()
                ), (seed, writer, reader)
    assert kept > 100


def test_files_of_several_versions_read_as_one_table(tmp_path):
    registry = tfr.Registry()
    registry.register("s", Schema([Field("n", "int32", nullable=False), Field("town", "string")]))
    registry.register(
        "s",
        Schema(
            [
                Field("n", "list<int64>"),
                Field("city", "string", aliases=["town"]),
                Field("w", "float32", default=1),
            ]
        ),
    )
    tfr.write_table(pa.table({"n": [1], "town": ["Oslo"]}), tmp_path / "2-old", schema="s:1")
    tfr.write_table(pa.table({"n": [[2, 3]], "city": ["Bern"], "w": [2.0]}), tmp_path / "1-new", schema="s")
    expected = {"n": [[2, 3], [1]], "city": ["Bern", "Oslo"], "w": [2.0, 1.0]}
    assert (
        tfr.read_table(tmp_path, schema="s:2").to_pydict() == tfr.read_table(tmp_path).to_pydict() == expected
    )
    with pytest.raises(tfr.IncompatibleSchemaError, match="(?s)1-new.*s:2.*'town'"):
        tfr.read_table(tmp_path, schema="s:1")


@pytest.mark.parametrize(
    ("stored", "asked"),
    [("timestamp[ms]", "timestamp[us]"), ("uint64", "int64"), ("int8", "uint64"), ("date32", "duration[s]")],
)
def test_a_stored_type_is_never_misread_as_another(tmp_path, stored, asked):
    for name, type_ in (("a", stored), ("b", asked)):
        schema = Schema([ID, Field("x", type_)])
        tfr.write_table(pa.table({"id": [1], "x": [1]}, schema.to_arrow()), tmp_path / name)
    for options in (
        {"schema": schema},
        {"schema": pa.schema(list(schema.to_arrow()))},
        {"types": {"x": asked}},
    ):
        with pytest.raises(tfr.IncompatibleSchemaError, match="'x'"):
            tfr.read_table(tmp_path / "a", **options)
    with pytest.raises(tfr.IncompatibleSchemaError, match="'x'"):
        tfr.read_table(tmp_path)
    assert tfr.read_table(tmp_path, columns=["id"]).num_rows == 2


def test_a_renamed_field_may_not_drop_its_alias_while_old_files_need_it():
    registry = tfr.Registry()
    registry.register("s", Schema([Field("town", "string")]))
    registry.register("s", Schema([Field("city", "string", aliases=["town"])]))
    (problem,) = registry.check("s", Schema([Field("city", "string")]))
    assert "version 1: 'city' is written under the key 'town'" in problem


def test_a_field_may_not_take_anothers_key():
    old = [Field("a", "int64"), Field("b", "int64")]
    assert verdict(old, [Field("a", "int64", key="b")]) == [
        "reading the data of version 1: 'a' would read the values of 'b' and not its own"
    ]


@pytest.mark.parametrize(
    ("old", "new"), [(("string", "x"), ("binary", b"x")), (("int8", 1), ("list<int64>", [1]))]
)
def test_a_default_widens_with_its_field(tmp_path, old, new):
    schemas = [Schema([ID, Field("x", type_, default=default)]) for type_, default in (old, new)]
    assert verdict(*schemas) == []
    for number, schema in enumerate(schemas):
        tfr.write_table(pa.table({"id": [number]}), tmp_path / f"{number}", schema=schema)
    assert tfr.read_table(tmp_path)["x"].to_pylist() == [new[1]] * 2
