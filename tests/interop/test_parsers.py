"""Real TensorFlow judges the consumer check, the exported parser and the import of parse specs."""

import dataclasses
import decimal
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr import Field, Schema
from arrow_tfr_registry.consumers import problems_parsing
from arrow_tfr_registry.parser_code import parsing_code
from oracle import example, sequence_example

CORPUS = Path(__file__).parents[3] / "shared/corpus"
# Each type has values that tell it from the others.
VALUES = {
    "int8": [1, -2],
    "int64": [3, 2**40],
    "uint64": [4, 2**63 + 1],
    "float32": [0.5, 1.5],
    "float64": [0.25, 2.5],
    "string": ["a", ""],
    "timestamp[s]": [1, 2],
    "timestamp[ms]": [1000, 2000],
}


def as_list(tensor):
    return tensor.to_list() if hasattr(tensor, "to_list") else tensor.numpy().tolist()


def random_field(chance):
    element, form = chance.choice(list(VALUES)), chance.choice(["{}", "{}", "list<{}>", "list<{}, 2>"])
    default = (
        VALUES[element][0]
        if form == "{}" and element in ("int64", "float32") and chance.random() < 0.4
        else None
    )
    encoding = "raw" if element in ("int8", "float32") and chance.random() < 0.2 else None
    return Field("x", form.format(element), chance.random() < 0.5, default=default, encoding=encoding)


def changed(field, chance):
    other = random_field(chance)
    return chance.choice(
        [
            other,
            other,
            dataclasses.replace(field, nullable=True, default=None),
            dataclasses.replace(field, nullable=False, default=None),
            dataclasses.replace(field, name="y", aliases=["x"]),
            dataclasses.replace(field, name="y", key="x"),
            dataclasses.replace(other, nullable=field.nullable, encoding=None),
            Field("unrelated", "int64"),
        ]
    )


def plain(cell, type_):
    """Return a cell's values as a flat list, with times in milliseconds."""
    values = cell if isinstance(cell, list) else [] if cell is None else [cell]
    scale = 1000 if "timestamp[s]" in str(type_) else 1
    return [
        (value * scale, "time")
        if "timestamp" in str(type_)
        else value.encode()
        if isinstance(value, str)
        else value
        for value in values
    ]


def parses_rightly(tf, old, new):
    element = new.type.value_type if new.type.num_fields else new.type
    a, b = VALUES.get(
        str(element).replace("double", "float64").replace("float", "float32").replace("3264", "64")
    )
    cells = (
        [a, b]
        if not new.type.num_fields
        else [[a, b]]
        if pa.types.is_fixed_size_list(new.type)
        else [[a], [a, b, b], []]
    )
    records = tfr.encode(pa.table({new.name: pa.array(cells, new.type)}), schema=Schema([new])).to_pylist()
    if new.nullable or new.default is not None:
        records, cells = [*records, b""], [*cells, old.default if new.nullable else new.default]
    try:
        parsed = as_list(Schema([old]).to_parser()(tf.constant(records))["x"])
    except (tf.errors.InvalidArgumentError, ValueError):
        return False
    found = [plain(row, old.type) for row in parsed]
    if "uint64" in str(old.type):
        found = [[value % 2**64 if value < -(2**62) else value for value in row] for row in found]
    return found == [plain(cell, new.type) for cell in cells]


def test_tensorflow_is_right_whenever_a_consumer_allows_the_change(tf, record_property):
    chance, accepted, harmless = random.Random(0), 0, 0
    for _ in range(600):
        old = random_field(chance)
        new = changed(old, chance)
        is_right = parses_rightly(tf, old, new)
        if not list(problems_parsing(Schema([old]), None, Schema([new]))):
            assert is_right, (old, new)
            accepted += 1
        else:
            harmless += is_right
    print(f"{accepted} of 600 were accepted, and {harmless} that were refused would have been harmless")
    assert accepted > 150 and harmless < 0.15 * accepted


MATRICES = [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
CASES = [
    *(
        (type_, encoding, values)
        for encoding in (None, "raw", "zlib", "tensor")
        for type_, values in [
            ("int16", [-1, 2]),
            ("bool", [True, False]),
            ("list<uint32>", [[1, 2**31], [3]]),
            ("list<float32, 2>", [[0.5, 1], [2, 3]]),
            ("list<list<int8, 2>, 2>", MATRICES),
            ("list<list<int32, 2>>", [MATRICES[0], [[9, 9]]]),
        ]
    ),
    ("float64", "exact", [0.1, 123456789.0]),
    ("list<float64>", "exact", [[0.1], [0.2, 0.3]]),
    ("decimal128(9, 2)", "exact", [decimal.Decimal("1.25"), decimal.Decimal("-3.50")]),
    ("list<list<int64>>", "ragged", [[[1], [2, 3]], [[], [4]]]),
    ("list<list<int64>>", "tensor", [[[1, 2]], [[3], [4]]]),
    ("list<list<int64>>", None, [[[1], [2, 3]], [[4]]]),
    ("list<list<int64>>", "raw", [[[1], [2, 3]], [[4]]]),
    ("list<list<int16, 2>>", "tfds-1-zlib", [MATRICES[0], [[9, 9]]]),
    ("list<list<int16>>", "tfds-0-raw", [[[1, 2]], [[3], [4]]]),
]


@pytest.mark.parametrize("nullable", [False, True])
@pytest.mark.parametrize(("type_", "encoding", "values"), CASES, ids=lambda value: str(value)[:30])
def test_the_parser_follows_renames_and_undoes_every_encoding(
    tf, tmp_path, type_, encoding, values, nullable
):
    old = Schema([Field("w", type_, nullable, encoding=encoding)])
    new = Schema([Field("weight", type_, nullable, encoding=encoding, aliases=["w"])])
    for schema, value in zip((old, new), values):
        files = tfr.write_table(
            pa.table([pa.array([value], schema[0].type)], schema.names),
            tmp_path,
            schema=schema,
            mode="append",
        ).files
    expected = tfr.read_table(tmp_path)["weight"].to_pylist()
    if nullable and not new[0].type.num_fields:
        expected = [[value] for value in expected]
    exec(parsing_code(new), module := {})
    for parse in (new.to_parser(), tf.autograph.experimental.do_not_convert(module["parse"])):
        (parsed,) = tf.data.TFRecordDataset(files).batch(9).map(parse)
        assert as_list((parsed[1] if isinstance(parsed, tuple) else parsed)["weight"]) == expected


def test_a_default_is_used_only_where_no_key_is_there(tf):
    schema = Schema(
        [
            Field("weight", "float32", default=1.0, aliases=["w"]),
            Field("r", "int8", default=3, encoding="raw"),
        ]
    )
    records = [
        message.SerializeToString() for message in (example(w=5.0), example(weight=7.0, r=b"\x09"), example())
    ]
    parse = schema.to_parser()
    assert {name: as_list(value) for name, value in parse(records).items()} == {
        "weight": [5, 7, 1],
        "r": [3, 9, 3],
    }
    assert as_list(parse(records[0])["weight"]) == 5
    with pytest.raises(tfr.SchemaError, match="to_parser"):
        schema.to_feature_spec()
    assert list(schema.to_feature_spec(aliases=False)) == ["weight", "r"]


def assert_same_tensors(tf, records, *specs):
    schema = Schema.from_json(Schema.from_feature_spec(*specs).to_json())
    parse = (
        tf.io.parse_example if len(specs) == 1 else lambda *given: tf.io.parse_sequence_example(*given)[:2]
    )
    again = schema.to_feature_spec()
    expected = parse(records, *specs)
    for found in (parse(records, *(again if len(specs) > 1 else [again])), schema.to_parser()(records)):
        tf.nest.assert_same_structure(expected, found, expand_composites=True)
        for a, b in zip(*(tf.nest.flatten(side, expand_composites=True) for side in (expected, found))):
            np.testing.assert_array_equal(a, b)


def test_every_kind_of_entry_survives_the_round_trip(tf):
    io, ragged = tf.io, tf.io.RaggedFeature
    spec = {
        "a": io.FixedLenFeature([], tf.int64),
        "absent": io.FixedLenFeature([2, 2], tf.float32, default_value=[1, 2, 3, 4]),
        "text": io.FixedLenFeature([1], tf.string, default_value=["é"]),
        "b": io.VarLenFeature(tf.string),
        "c": io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True, default_value=-1),
        "other name": ragged(tf.float32, "d", partitions=[ragged.UniformRowLength(2)]),
        "e": ragged(tf.int64, "e/ragged_flat_values", [ragged.RowLengths("e/ragged_row_lengths_0")]),
    }
    full = {
        "a": 1,
        "b": ["x", "y"],
        "c": [1, 2],
        "d": [0.5, 1.5],
        "e/ragged_flat_values": [1, 2],
        "e/ragged_row_lengths_0": [2],
    }
    assert_same_tensors(tf, [example(row).SerializeToString() for row in (full, {"a": 2})], spec)
    lists = {
        "f": io.FixedLenSequenceFeature([], tf.int64),
        "g": io.FixedLenSequenceFeature([1], tf.int64, True),
        "h": io.VarLenFeature(tf.int64),
        "i": ragged(tf.int64),
    }
    steps = [{"f": [[1], [2]], "g": [[3]], "h": [[4, 5]], "i": [[6], [7, 8]]}, {"f": [[9]]}]
    assert_same_tensors(
        tf, [sequence_example({"a": 1}, row).SerializeToString() for row in steps], {"a": spec["a"]}, lists
    )
    for entry in (
        io.SparseFeature("i", "v", tf.int64, 9),
        ragged(tf.int64, partitions=[ragged.RowSplits("s")]),
    ):
        with pytest.raises(tfr.SchemaError, match="'odd' has no equivalent"):
            Schema.from_feature_spec({"odd": entry})


@pytest.mark.parametrize("name", ["tfx-taxi", "tfx-penguin", "ydf-toy", "spotify-iris", "datumaro-detection"])
def test_a_spec_for_another_tools_file_survives_the_round_trip(tf, name):
    if not (CORPUS / name).exists():
        pytest.skip("no corpus")
    path = next(
        path
        for path in sorted((CORPUS / name).rglob("*"))
        if "record" in path.name.lower() or path.suffix == ".gz"
    )
    records = list(tfr.read_records(path, limit=50))
    rows = [tf.train.Example.FromString(record).features.feature for record in records]
    dtypes, spec = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}, {}
    for key, feature in rows[0].items():
        if kind := feature.WhichOneof("kind"):
            sizes = {len(getattr(row[key], kind).value) if key in row else 0 for row in rows}
            spec[key] = (
                tf.io.FixedLenFeature([*sizes], dtypes[kind])
                if sizes == {1}
                else tf.io.VarLenFeature(dtypes[kind])
            )
    assert spec
    assert_same_tensors(tf, records, spec)
