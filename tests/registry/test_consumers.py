"""Consumers and yanks, and schemas that come from classes."""

import concurrent.futures
import dataclasses
import datetime
import decimal
import enum
import json
import shutil
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr import Field, Schema

LABEL, PRICE = Field("label", "int64", False), Field("price", "float32")
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def registry():
    registry = tfr.Registry()
    registry.set_compatibility("c", "NONE")
    registry.register("c", Schema([LABEL, PRICE, Field("t", "timestamp[s]")]))
    return registry


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ([PRICE], "'label' would not be written"),
        ([LABEL], "'price' would not be written"),
        ([Field("label", "int64"), PRICE], "could be missing"),
        ([Field("label", "float32", False), PRICE], "written as float32 and parsed as int64"),
        ([Field("label", "list<int64>", False), PRICE], "written as list<int64>"),
        ([LABEL, Field("cost", "float32", aliases=["price"])], "keep key='price'"),
        ([LABEL, Field("price", "float32", default=1.0)], "not the parser's default"),
        ([LABEL, Field("price", "float32", encoding="raw")], "encoding raw"),
    ],
)
def test_a_version_that_breaks_a_consumer_is_refused_in_any_mode(registry, fields, problem):
    registry.add_consumer("c:1", "ranker", ["label", "price"])
    with pytest.raises(tfr.IncompatibleSchemaError, match=f"'ranker'.*{problem}"):
        registry.register("c", Schema(fields))
    assert (
        registry.check("c", Schema([Field("label", "int8", False), Field("cost", "float64", key="price")]))
        == []
    )
    registry.remove_consumer("c", "ranker")
    assert registry.consumers("c") == []


def test_writes_and_edits_check_a_consumer_that_came_later(registry, tmp_path):
    table, folder = pa.table({"label": [1]}), f"{tmp_path}/d/"
    registry.register("c", Schema([LABEL]))
    tfr.write_table(table, folder, schema="c:2")
    tfr.write_table(
        pa.table({"label": [1], "price": [0.5], "t": pa.array([1], pa.timestamp("s"))}),
        f"{tmp_path}/e/",
        schema="c:1",
    )
    registry.add_consumer("c:1", "ranker", "price")
    for action in (
        lambda: tfr.write_table(table, tmp_path / "f", schema="c:2"),
        lambda: tfr.write_table(table, folder, mode="append"),
        lambda: tfr.drop_columns(tmp_path / "e", "price"),
    ):
        with pytest.raises(tfr.IncompatibleSchemaError, match="'ranker'"):
            action()


def test_a_yanked_version_reads_takes_no_writes_and_blocks_no_correction(tmp_path):
    registry, table = tfr.Registry(), pa.table({"label": [1], "price": ["x"]})
    registry.register("c", Schema([LABEL]))
    registry.register("c", Schema([LABEL, Field("price", "string")]))
    tfr.write_table(table, folder := f"{tmp_path}/d/", schema="c")
    assert registry.check("c", Schema([LABEL, PRICE]))
    registry.yank("c:2", "a typo")
    assert (registry.get("c").version, registry.get("c:2").yanked) == (1, "a typo")
    assert tfr.read_table(folder, schema="c:2").to_pydict() == table.to_pydict()
    for options in ({"schema": "c:2"}, {}):
        with pytest.raises(tfr.SchemaError, match="yanked .'a typo'"):
            tfr.write_table(table, folder, mode="append", **options)
    assert registry.register("c", Schema([LABEL, PRICE])).version == 3


def test_bad_input_names_the_field_or_the_consumer(registry):
    registry.add_consumer("c", "ranker")
    for action, message in [
        (lambda: registry.add_consumer("c:2", "job"), "no version '2'"),
        (
            lambda: registry.add_consumer("c:1", "job", ["lable"]),
            "'lable' for the consumer 'job'. Did you mean",
        ),
        (lambda: registry.yank("c:1", "why"), "consumer 'ranker'"),
        (lambda: registry.yank("c", "why"), "version's number"),
        (lambda: registry.remove_consumer("c", "rankr"), "Did you mean 'ranker'"),
        (lambda: registry.consumers("d"), "no schema 'd'"),
    ]:
        with pytest.raises(tfr.TFRecordError, match=message):
            action()


def test_a_yank_and_a_consumer_that_race_never_both_succeed():
    registry = tfr.Registry()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for name in map("n{}".format, range(20)):
            registry.register(name, Schema([LABEL]))
            both = (
                pool.submit(registry.yank, f"{name}:1", "x"),
                pool.submit(registry.add_consumer, f"{name}:1", "j"),
            )
            assert sum(future.exception() is None for future in both) == 1


def test_released_registries_take_consumers_and_the_stored_ones_open(tmp_path):
    old = tfr.Registry(shutil.copytree(STORED / "format-1/registry", tmp_path / "r"))
    old.add_consumer("s:1", "job", ["id"])
    stored = tfr.Registry(STORED / "registry-2")
    assert old.consumers("s") == stored.consumers("s") == [{"name": "job", "version": 1, "columns": ["id"]}]
    assert (stored.get("s:2").yanked, stored.get("s").schema["l"].padding) == ("a typo", -1)


def test_the_commands(registry, cli):
    Path("drop.json").write_text(Schema([PRICE]).to_json())
    assert "required 'label' is dropped" in cli("schema", "check", "c", "drop.json").err
    assert cli("schema", "check", "c", "drop.json", "--strict", "--json", status=1).json["warnings"]
    cli("schema", "check", "new", "drop.json", "--strict", status=1)
    cli("schema", "register", "c", "drop.json")
    cli("schema", "yank", "c:2", "too soon")
    cli("schema", "add-consumer", "c:1", "ranker", "--columns", "label")
    assert "'ranker'" in cli("schema", "check", "c", "drop.json", status=1).out
    jobs = [{"name": "ranker", "version": 1, "columns": ["label"]}]
    assert (
        cli("schema", "consumers", "c", "--json").json
        == cli("schema", "show", "c", "--json").json["consumers"]
        == jobs
    )
    assert [(row["consumers"], row["yanked"]) for row in cli("schema", "history", "c", "--json").json] == [
        (jobs, None),
        ([], "too soon"),
    ]
    for command in (["show", "c:2"], ["history", "c"], ["list"]):
        assert "ranker" in (text := cli("schema", *command).out) and "yanked" in text
    assert "no consumers" in cli("schema", "remove-consumer", "c", "ranker").out


@pytest.mark.parametrize(
    "command", ["check c s.json", "list", "history c", "show c", "consumers c", "compatibility c"]
)
def test_a_misspelt_registry_is_an_error(cli, command):
    Path("s.json").write_text(Schema([PRICE]).to_json())
    assert "no such registry" in cli("schema", *command.split(), "--registry", "typo", status=1).err


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("s.avsc", [{"name": "x", "type": "long"}], "Avro"),
        ("s.json", [{"type": "int64"}], "has no 'name'"),
        ("s.json", [{"name": "", "type": "int64"}], "empty name"),
    ],
)
def test_a_file_that_is_no_schema_names_the_cause(cli, name, fields, message):
    Path(name).write_text(json.dumps({"fields": fields}))
    assert message in cli("schema", "register", "c", name, status=None).err


def test_tfmd_statistics_have_the_paths_of_the_tfmd_schema(path):
    pytest.importorskip("tensorflow_metadata")
    schema = tfr.write_table(pa.table({"a": [1], "s": [[[1]]]}), path, record_type="SequenceExample").schema
    step = schema.to_tfmd().feature[1]
    paths = [list(feature.path.step) for feature in tfr.profile(path).to_tfmd().datasets[0].features]
    assert paths == [["a"], [step.name, step.struct_domain.feature[0].name]]


class Colour(enum.Enum):
    RED, BLUE = "red", "blue"


class Place(TypedDict):
    lat: float
    name: NotRequired[str]


@dataclasses.dataclass
class Click:
    id: Annotated[int, pa.int32(), "Who clicked"]
    at: datetime.datetime
    place: Place | None
    counts: dict[str, int]
    size: tuple[float, float]
    kind: Literal[1, 2, None]
    colour: Colour = Colour.RED
    tags: list[str] = dataclasses.field(default_factory=list, metadata={"description": "Any tags"})


CLICK = Schema(
    [
        Field("id", "int32", False, doc="Who clicked"),
        Field("at", "timestamp[us]", False),
        Field("place", "struct<lat: float64 not null, name: string>"),
        Field("counts", "map<string, int64>", False),
        Field("size", "list<float64, 2>", False),
        Field("kind", "int64", values=[1, 2]),
        Field("colour", "string", default="red", values=["red", "blue"]),
        Field("tags", "list<string>", default=[], doc="Any tags"),
    ]
)


def test_a_dataclass_and_a_pydantic_model_give_a_schema_that_holds_their_rows(path):
    pydantic = pytest.importorskip("pydantic")

    class Model(pydantic.BaseModel):
        id: Annotated[int, pa.int32()] = pydantic.Field(description="Who clicked")
        at: datetime.datetime
        colour: Colour = Colour.RED
        tags: list[str] = pydantic.Field(default_factory=list, description="Any tags")

    assert Schema.from_class(Click) == CLICK
    assert Schema.from_class(Model) == Schema(CLICK[name] for name in Model.model_fields)
    row = dataclasses.asdict(Click(1, datetime.datetime(2026, 1, 1), None, {"a": 1}, [0.1, 2], None, "blue"))
    tfr.write_records([row], path, schema=CLICK)
    assert tfr.read_table(path).to_pylist(maps_as_pydicts="strict") == [row]


@dataclasses.dataclass
class Node:
    children: list["Node"]


@pytest.mark.parametrize(
    "annotation", [int | str, decimal.Decimal, dict[int, str], tuple[int, str], list, Node, object]
)
def test_an_annotation_with_no_equivalent_names_its_field(annotation):
    with pytest.raises(tfr.SchemaError, match="'odd' has no equivalent"):
        Schema.from_class(dataclasses.make_dataclass("Row", [("odd", annotation)]))


def test_the_command_line_takes_a_class(cli):
    Path("my_rows.py").write_text("import typing\nclass Row(typing.TypedDict):\n    label: int\n")
    cli("schema", "register", "c", "--object", "my_rows:Row")
    assert tfr.Registry().get("c").schema == Schema([LABEL])
    assert "cannot be imported" in cli("schema", "infer", "--object", "my_rows:Other", status=2).err
