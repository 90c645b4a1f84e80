import dataclasses
import datetime
import decimal
import json
import pickle
import random

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr_registry.type_text import format_type, parse_type
from oracle import example, save
from random_tables import random_type

SCHEMA = tfr.Schema(
    [
        tfr.Field("label", pa.int64(), nullable=False),
        tfr.Field("city", pa.string(), aliases=["town"]),
        tfr.Field("zip", pa.string(), key="postcode"),
        tfr.Field("weight", pa.float32(), default=0.1),
        tfr.Field("items", pa.list_(pa.int64()), sequence=True),
        tfr.Field("pixels", pa.fixed_shape_tensor(pa.uint8(), [2, 2]), encoding="raw"),
        tfr.Field("rest", pa.map_(pa.string(), pa.float32()), dynamic=True),
    ]
)
STORED = """{
  "format_version": 1,
  "record_type": "SequenceExample",
  "fields": [
    {"name": "label", "type": "int64", "nullable": false},
    {"name": "city", "type": "string", "aliases": ["town"]},
    {"name": "zip", "type": "string", "key": "postcode"},
    {"name": "weight", "type": "float32", "default": 0.1},
    {"name": "items", "type": "list<int64>", "sequence": true},
    {"name": "pixels", "type": "tensor<uint8, 2, 2>", "encoding": "raw"},
    {"name": "rest", "type": "map<string, float32>", "dynamic": true}
  ]
}
"""


def test_a_schema_survives_json_arrow_and_pickle_and_is_immutable():
    assert SCHEMA.to_json() == STORED
    assert (
        tfr.Schema.from_json(STORED)
        == tfr.Schema.from_arrow(SCHEMA.to_arrow())
        == pickle.loads(pickle.dumps(SCHEMA))
        == SCHEMA
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        SCHEMA["label"].nullable = True


def test_every_type_survives_its_text():
    odd = [
        pa.struct({'a "b", <c>': pa.int8(), "": pa.bool_()}),
        pa.timestamp("s", "+01:00"),
        pa.dictionary(pa.int8(), pa.string(), True),
    ]
    for type_ in [
        *odd,
        pa.fixed_shape_tensor(pa.int8(), [1, 2], dim_names=["h", "w"]),
        *(random_type(random.Random(i)) for i in range(300)),
    ]:
        assert parse_type(format_type(type_)) == type_
    assert parse_type(" List < FLOAT32,3 >") == pa.list_(pa.float32(), 3)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"type": "flaot32"}, "'flaot32' is unknown"),
        ({"nulable": False}, "Did you mean 'nullable'"),
        ({"nullable": "false"}, "true or false"),
        ({"default": 1.5}, "no default"),
        ({"default": "1"}, "no default"),
        ({"sequence": True}, "only a list"),
        ({"aliases": ["x"]}, "repeats"),
        ({"type": "list<list<list<int8>>>"}, "two ragged axes"),
    ],
)
def test_a_slip_in_edited_json_is_named(field, message):
    with pytest.raises(tfr.SchemaError, match=message):
        tfr.Schema.from_json(json.dumps({"fields": [{"name": "x", "type": "int64", **field}]}))


@pytest.mark.parametrize(
    ("type_", "default"),
    [
        ("int8", 0),
        ("bool", False),
        ("string", ""),
        ("binary", b"\xff"),
        ("float32", float("inf")),
        ("date32", datetime.date(2026, 1, 1)),
        ("timestamp[us, Europe/Oslo]", datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)),
        ("duration[s]", datetime.timedelta(days=1)),
        ("decimal128(4, 2)", decimal.Decimal("1.50")),
        ("list<int64>", []),
        ("list<list<int64, 1>, 2>", [[1], [2]]),
    ],
)
def test_a_default_fills_an_absent_key(path, type_, default):
    schema = tfr.Schema.from_json(tfr.Schema([tfr.Field("x", type_, default=default)]).to_json())
    table = tfr.read_table(save(path, [example(), example(x=None)]), schema=schema)
    assert (table["x"].to_pylist(), table.field("x").nullable) == ([default] * 2, False)


def test_keys_and_aliases_are_resolved_in_each_record(path):
    save(
        path,
        [
            example(label=1, town="Oslo", postcode="007"),
            example(label=2, city="Bern", town="old", weight=2.0),
            example(town=str),
        ],
    )
    table = tfr.read_table(path, schema=SCHEMA, limit=2, columns=["city", "zip"])
    assert table.to_pydict() == {"city": ["Oslo", "Bern"], "zip": ["007", None]}
    with pytest.raises(tfr.SchemaError, match="record 2.*'label' has no value"):
        tfr.read_table(path, schema=SCHEMA)


def test_tfmd_keeps_kinds_shapes_presence_and_sequences():
    text_format = pytest.importorskip("google.protobuf.text_format")
    pytest.importorskip("tensorflow_metadata")
    schema = tfr.Schema(
        [
            tfr.Field("id", "int64", nullable=False),
            tfr.Field("name", "string"),
            tfr.Field("blob", "list<binary>"),
            tfr.Field("m", "tensor<float32, 2, 3>", nullable=False),
            tfr.Field("v", "list<float32, 3>"),
            tfr.Field("steps", "list<int64>", sequence=True),
            tfr.Field("ragged", "list<list<float32>>"),
        ]
    )
    message = schema.to_tfmd()
    assert [feature.name for feature in message.feature[-1].struct_domain.feature] == ["steps", "ragged"]
    assert [feature.name for feature in message.feature if feature.HasField("shape")] == ["id", "m"]
    for form in (message, message.SerializeToString(), text_format.MessageToString(message)):
        assert tfr.Schema.from_tfmd(form) == schema
    present = 'feature { name: "x" type: INT presence { min_fraction: 1 } %s }'
    assert [
        tfr.Schema.from_tfmd(present % rest)["x"].nullable
        for rest in ("", "shape {}", "value_count { min: 1 }")
    ] == [True, False, False]
