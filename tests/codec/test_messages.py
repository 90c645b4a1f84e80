"""Ranking lists and any other protobuf message, against protobuf itself."""

import random
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import example, load, save

pytest.importorskip("ptars")
MESSAGES = Path(__file__).parents[3] / "shared/messages"
Proto = descriptor_pb2.FieldDescriptorProto
SCALARS = {
    **dict.fromkeys(["INT32", "SINT32", "SFIXED32"], (0, -(2**31), 7)),
    **dict.fromkeys(["INT64", "SINT64", "SFIXED64"], (0, -(2**63), 7)),
    **{"UINT32": (0, 2**32 - 1), "FIXED64": (0, 2**64 - 1), "UINT64": (0, 2**64 - 1), "BOOL": (False, True)},
    **{"FLOAT": (0, -0.0, 0.5), "DOUBLE": (0, -0.0, 0.1)},
    **{"STRING": ("", "é"), "BYTES": (b"", b"\xff"), "ENUM": (0, 3)},
}


def class_of(file, name):
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def random_class(chance):
    file = descriptor_pb2.FileDescriptorProto(name="a.proto", syntax=chance.choice(["proto2", "proto3"]))
    file.enum_type.add(name="E", value=[{"name": "A", "number": 0}, {"name": "B", "number": 3}])

    def typed(field, kinds=(*SCALARS, *["MESSAGE"] * 6)):
        field.type, field.label = (
            Proto.Type.Value(f"TYPE_{(kind := chance.choice(kinds))}"),
            Proto.LABEL_OPTIONAL,
        )
        if kind in ("ENUM", "MESSAGE"):
            field.type_name = ".E" if kind == "ENUM" else f".M{chance.randrange(3)}"

    for number in range(3):
        proto = file.message_type.add(name=f"M{number}", oneof_decl=[{"name": "choice"}])
        for place in range(1, 7):
            typed(field := proto.field.add(name=f"x{place}", number=place * 3 % 7))
            if place < 3:
                field.oneof_index = 0
            elif (form := chance.choice(["one", "one", "repeated", "map"])) != "one":
                field.label = Proto.LABEL_REPEATED
                if form == "map":
                    entry = proto.nested_type.add(name=f"X{place}Entry", options={"map_entry": True})
                    typed(entry.field.add(name="key", number=1), ["STRING", "STRING", "INT32", "BOOL"])
                    typed(entry.field.add(name="value", number=2))
                    field.type, field.type_name = Proto.TYPE_MESSAGE, f".M{number}.{entry.name}"
            elif file.syntax == "proto3" and chance.random() < 0.5:
                field.proto3_optional, field.oneof_index = True, len(proto.oneof_decl)
                proto.oneof_decl.add(name=f"_x{place}")
    return class_of(file, "M0")


def is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def fill(message, chance, depth=0):
    def scalar(field):
        return chance.choice(SCALARS[Proto.Type.Name(field.type)[5:]])

    for field in chance.sample(list(message.DESCRIPTOR.fields), 4 * (depth < 3)):
        cell = getattr(message, field.name)
        if is_map(field):
            key, value = field.message_type.fields
            fill(cell[scalar(key)], chance, depth + 1) if value.message_type else cell.update(
                {scalar(key): scalar(value)}
            )
        elif hasattr(cell, "extend"):
            for _ in range(2):
                fill(cell.add(), chance, depth + 1) if field.message_type else cell.append(scalar(field))
        elif field.message_type:
            cell.SetInParent()
            fill(cell, chance, depth + 1)
        else:
            setattr(message, field.name, scalar(field))
    return message


def holds(row, message):
    """Tell whether a row has a message's values. A recursive field is its serialized bytes."""

    def same(cell, value):
        if hasattr(value, "DESCRIPTOR"):
            return type(value).FromString(cell) == value if isinstance(cell, bytes) else holds(cell, value)
        return cell == value

    def same_field(field):
        cell, value = row[field.name], getattr(message, field.name)
        if is_map(field):
            return len(cell) == len(value) and all(same(item, value[key]) for key, item in cell)
        if hasattr(value, "extend"):
            return len(cell) == len(value) and all(map(same, cell, value))
        return cell is None if field.has_presence and not message.HasField(field.name) else same(cell, value)

    return all(map(same_field, message.DESCRIPTOR.fields))


@pytest.mark.parametrize("seed", range(30))
def test_random_messages_read_as_protobuf_does_and_are_written_back_equal(tmp_path, seed):
    class_ = random_class(chance := random.Random(seed))
    messages = [fill(class_(), chance) for _ in range(12)]
    table = tfr.read_table(
        save(tmp_path / "in", [message.SerializeToString() for message in messages]), message=class_
    )
    assert all(map(holds, table.to_pylist(), messages)) and len(table) == 12
    tfr.write_table(table, tmp_path / "out", message=class_.DESCRIPTOR)
    assert list(map(class_.FromString, load(tmp_path / "out"))) == messages
    assert (
        tfr.read_table(tmp_path / "out", columns=["x5", "x2"]).to_pylist()
        == table.select(["x5", "x2"]).to_pylist()
    )
    files = dd.read_tfrecord(tmp_path / "out").to_tfrecord(tmp_path / "dask", message=class_).files
    pd.read_tfrecord(tmp_path / "out").to_tfrecord(tmp_path / "pandas")
    assert list(map(class_.FromString, load(*files, tmp_path / "pandas"))) == messages * 2


@pytest.mark.parametrize("seed", range(30))
def test_joined_messages_merge_as_in_protobuf_whichever_columns_are_read(tmp_path, seed):
    class_ = random_class(chance := random.Random(seed))
    records = [b"".join(fill(class_(), chance).SerializeToString() for _ in range(2)) for _ in range(12)]
    table = tfr.read_table(path := save(tmp_path / "in", records), message=class_)
    assert all(map(holds, table.to_pylist(), map(class_.FromString, records))) and len(table) == 12
    assert (
        tfr.read_table(path, message=class_, columns=["x1"]).to_pylist() == table.select(["x1"]).to_pylist()
    )
    whole = tfr.open_dataset(path, message=class_)
    assert tfr.read_table(whole, columns=["x2"]).to_pylist() == table.select(["x2"]).to_pylist()


def message_class(syntax, fields):
    text = f"""name: "m.proto" syntax: "{syntax}" message_type {{name: "M" {fields}}}"""
    return class_of(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()), "M")


TREE = message_class(
    "proto3",
    """field {name: "x" number: 1 type: TYPE_FLOAT}
    field {name: "kid" number: 2 type: TYPE_MESSAGE type_name: ".M"}
    field {name: "tokens" number: 3 type: TYPE_SINT32 label: LABEL_REPEATED}
    field {name: "names" number: 4 type: TYPE_MESSAGE type_name: ".M.NamesEntry" label: LABEL_REPEATED}
    nested_type {
      name: "NamesEntry" options {map_entry: true}
      field {name: "key" number: 1 type: TYPE_INT32} field {name: "value" number: 2 type: TYPE_STRING}
    }""",
)


def test_plain_floats_keep_their_bits_through_pandas(tmp_path):
    records = [TREE(x=x).SerializeToString() for x in (0.0, -0.0, float("nan"), 1.5)]
    pd.read_tfrecord(save(tmp_path / "in", records), message=TREE).to_tfrecord(tmp_path / "out", message=TREE)
    assert load(tmp_path / "out") == records


def test_a_message_that_protobuf_would_not_parse_is_not_written(tmp_path):
    table = tfr.decode([b"", b""], message=TREE).set_column(1, "kid", pa.array([None, b"\xff\xff"]))
    with pytest.raises(tfr.SchemaError, match="row 1.*'kid'.*a serialized message"):
        tfr.write_table(table, tmp_path / "out", message=TREE)
    strict = message_class("proto2", 'field {name: "id" number: 1 type: TYPE_INT64 label: LABEL_REQUIRED}')
    with pytest.raises(tfr.SchemaError, match="row 1.*'id'.*required"):
        tfr.write_table(pa.table({"id": [1, None]}), tmp_path / "out", message=strict)


def test_messages_go_through_windows_the_loader_json_and_inspect(tmp_path, cli):
    tfr.write_records(
        [TREE(tokens=[1, 2, 3], names={-1: "a"})], path := tmp_path / "in.tfrecord", message=TREE
    )
    tfr.write_table(tfr.open_dataset(path, columns=["tokens"]).windows("tokens", 2), tmp_path / "windows")
    assert tfr.read_table(tmp_path / "windows")["tokens"].to_pylist() == [[1, 2], [2, 3]]
    assert [batch["names"].tolist() for batch in tfr.Loader(path, 1, columns=["names"])] == [[{-1: "a"}]]
    report = cli("inspect", path, "--json").json
    assert report["record_type"] == "message" and "'tokens'" in report["notes"][0]
    (schema := tmp_path / "schema.json").write_text(tfr.infer_schema(path).to_json())
    cli("convert", path, tmp_path / "rows.jsonl")
    cli("convert", tmp_path / "rows.jsonl", tmp_path / "back.tfrecord", "--schema", schema)
    assert load(tmp_path / "back.tfrecord") == load(path)


def test_shuffling_messages_with_unknown_fields_needs_the_flag_and_no_more(tmp_path, cli):
    old = message_class("proto3", 'field {name: "x" number: 1 type: TYPE_FLOAT}')
    tfr.write_records(
        [TREE(x=1, tokens=[1]).SerializeToString()], path := tmp_path / "in.tfrecord", message=old
    )
    arguments = "convert", path, tmp_path / "out.tfrecord", "--shuffle", "1"
    assert "rows.tfrecord" not in cli(*arguments, status=1).err
    cli(*arguments, "--drop-unknown-fields")
    assert load(tmp_path / "out.tfrecord") == [old(x=1).SerializeToString()]


FILE = text_format.Parse(
    """name: "a.proto" package: "p" syntax: "proto2"
    enum_type {name: "Kind" value {name: "CAR" number: 1}}
    message_type {
      name: "Track"
      field {name: "id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL}
      field {name: "kind" number: 2 type: TYPE_ENUM type_name: ".p.Kind" label: LABEL_OPTIONAL}
      field {name: "a" number: 3 type: TYPE_INT32 label: LABEL_OPTIONAL oneof_index: 0}
      field {name: "b" number: 4 type: TYPE_INT32 label: LABEL_OPTIONAL oneof_index: 0}
      oneof_decl {name: "one"}
    }""",
    descriptor_pb2.FileDescriptorProto(),
)
Track = class_of(FILE, "p.Track")


def test_a_dataset_of_messages_takes_filters_edits_and_the_loader(tmp_path):
    tfr.write_table(
        pa.table({"id": range(6), "kind": [9] * 6, "a": [1] * 6, "b": pa.nulls(6)}),
        tmp_path,
        message=Track,
        max_rows_per_file=2,
    )
    tfr.delete_rows(tmp_path, [("id", "==", 0)])
    pd.DataFrame({"id": [1], "kind": [1], "a": [2], "b": [None]}).to_tfrecord(
        tmp_path, mode="upsert", on="id"
    )
    tfr.compact(tmp_path, sort_by="id")
    assert tfr.read_table(tmp_path, filters=[("id", "<", 3)], columns=["kind", "a"]).to_pydict() == {
        "kind": [1, 9],
        "a": [2, 1],
    }
    assert next(iter(tfr.Loader(tmp_path, 9, False, columns=["id"])))["id"].tolist() == [1, 2, 3, 4, 5]
    assert (tfr.open_dataset(tmp_path)[0]["a"], tfr.profile(tmp_path).num_rows) == (2, 5)


def test_unknown_fields_warn_and_are_not_lost_without_consent(path, tmp_path):
    save(path, [b"\x08\x01", b"\x08\x02\x48\x01"])
    with pytest.warns(tfr.LossWarning, match="descriptor lacks"):
        table, df = tfr.read_table(path, message=Track), pd.read_tfrecord(path, message=Track)
        for write in (
            lambda: tfr.write_table(table, tmp_path / "out"),
            lambda: df[df.id > 0].to_tfrecord(tmp_path / "out", message=Track),
            lambda: tfr.write_table(tfr.open_reader(path, message=Track), tmp_path / "out", message=Track),
            lambda: dd.read_tfrecord(path, message=Track).to_tfrecord(tmp_path / "d", message=Track),
        ):
            with pytest.raises(tfr.SchemaError, match="drop_unknown_fields=True"):
                write()
    assert tfr.write_table(table, tmp_path / "out", drop_unknown_fields=True).num_rows == 2


def test_bad_input_names_the_record_or_the_cause(path, cli):
    Path("set.pb").write_bytes(descriptor_pb2.FileDescriptorSet(file=[FILE]).SerializeToString())
    save(path, [b"\x08\x01", b"\x08"])
    assert (
        cli("head", path, "-n", 1, "--message", "p.Track", "--descriptors", "set.pb", "--json").json[0]["id"]
        == 1
    )
    for options, message in [
        ({"message": "p.Trak", "descriptors": "set.pb"}, "It has 'p.Track'"),
        ({"message": "p.Track", "descriptors": path}, "not a whole descriptor set"),
        ({"message": Track}, "record 1.*not a message of this type"),
        ({}, 'message=.*"ELWC".*"raw"'),
    ]:
        with pytest.raises(tfr.SchemaError, match=message):
            tfr.read_table(path, **options)
    assert "record 0\n  1: 1" in cli("head", path).out and "1: 1" in cli("inspect", path).out
    with pytest.raises(tfr.SchemaError, match="another type"):
        tfr.read_table(save(path, [example(x=1)]), message=Track)
    with pytest.raises(tfr.SchemaError, match="row 1.*'a' and 'b'.*oneof 'one'"):
        tfr.write_table(
            pa.table({"id": [1, 2], "kind": [1, 1], "a": [1, 1], "b": [None, 1]}), path, message=Track
        )


@pytest.fixture(scope="module")
def ranking_class():
    tfr.Example.DESCRIPTOR.file.CopyToProto(file := descriptor_pb2.FileDescriptorProto())
    proto, name = file.message_type.add(name="List"), f".{tfr.Example.DESCRIPTOR.full_name}"
    proto.field.add(
        name="examples", number=1, type=Proto.TYPE_MESSAGE, type_name=name, label=Proto.LABEL_REPEATED
    )
    proto.field.add(
        name="context", number=2, type=Proto.TYPE_MESSAGE, type_name=name, label=Proto.LABEL_OPTIONAL
    )
    return class_of(file, f"{file.package}.List".lstrip("."))


@pytest.mark.parametrize("name", ["train_elwc.tfrecord", "tfrbert_elwc_train.tfrecord"])
def test_real_ranking_lists_read_and_are_written_back_equal(tmp_path, ranking_class, name):
    if not (path := MESSAGES / name).exists():
        pytest.skip("no real ranking files")
    messages = list(map(ranking_class.FromString, load(path)))
    with pytest.raises(tfr.SchemaError, match="ELWC"):
        tfr.read_table(path)

    def values(features):
        return {
            key: list(getattr(feature, feature.WhichOneof("kind")).value)
            for key, feature in features.feature.items()
        }

    def cells(row):
        lists = {
            key: cell if isinstance(cell, list) else [cell] for key, cell in row.items() if cell is not None
        }
        return {key: [v.encode() if isinstance(v, str) else v for v in cell] for key, cell in lists.items()}

    for row, message in zip(tfr.read_table(path, record_type="ELWC").to_pylist(), messages, strict=True):
        assert list(map(cells, row.pop("examples"))) == [values(each.features) for each in message.examples]
        assert cells(row) == values(message.context.features)
    pd.read_tfrecord(path, record_type="ELWC").to_tfrecord(tmp_path / "pandas")
    files = (
        dd.read_tfrecord(path, record_type="ELWC").to_tfrecord(tmp_path / "dask", record_type="ELWC").files
    )
    assert list(map(ranking_class.FromString, load(tmp_path / "pandas", *files))) == messages * 2


def test_ranking_lists_keep_their_types_and_rules_and_take_every_reader(tmp_path):
    rows = [
        {"q": n, "examples": [{"score": 0.1, "ids": [1, n]}, {"score": None, "ids": [3]}][:n]}
        for n in range(3)
    ]
    schema = tfr.Schema(
        [
            tfr.Field("q", "int8", range=(0, 5)),
            tfr.Field("examples", "list<struct<score: float64, ids: list<int16>>>"),
        ],
        record_type="ELWC",
    )
    tfr.Registry().register("ranks", schema)
    tfr.write_records(rows, f"{tmp_path}/d/", schema="ranks")
    tfr.write_table(pa.Table.from_pylist(rows), tmp_path / "d", mode="append")
    tfr.compact(tmp_path / "d")
    assert tfr.read_table(tmp_path / "d").to_pylist() == rows * 2
    assert (
        tfr.read_table(tmp_path / "d", filters=[("q", "==", 2)], columns=["examples"]).to_pylist()
        == [{"examples": rows[2]["examples"]}] * 2
    )
    assert next(iter(tfr.Loader(tmp_path / "d", 3, False, fill={"examples/score": 0.0})))["examples"][
        "score"
    ].lengths.tolist() == [0, 1, 2]
    assert tfr.open_dataset(tmp_path / "d")[1]["examples"][0]["score"] == 0.1
    with pytest.raises(tfr.SchemaError, match="'q'"):
        tfr.write_records([{"q": 9, "examples": []}], tmp_path / "d", mode="append")


def test_a_prediction_log_is_not_taken_for_an_example(path):
    model = b"\x0a\x01m\x12\x02\x08\x07\x1a\x01s"
    save(path, [b"\x0a" + bytes([len(model) + 2, 0x0A, len(model)]) + model + b"\x32\x02\x0a\x00"])
    with pytest.raises(tfr.SchemaError, match="message="):
        tfr.read_table(path)
