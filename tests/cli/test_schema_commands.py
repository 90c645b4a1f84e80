from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf import descriptor_pb2

import arrow_tfr as tfr
from oracle import example, save


def test_a_schema_is_inferred_edited_checked_and_registered(cli, path):
    first = cli("schema", "infer", save(path, [example(id=1, town="Oslo")])).out
    Path("v1.json").write_text(first)
    Path("v2.json").write_text(
        first.replace('"name": "town"', '"name": "city", "aliases": ["town"]'), "utf-8-sig"
    )
    Path("bad.json").write_text(first.replace("int64", "float32"))
    assert (
        cli("schema", "register", "s", "v1.json").out == cli("schema", "register", "s", path).out == "s:1\n"
    )
    assert (
        "'id' is written as int64 and read as float32"
        in cli("schema", "check", "s", "bad.json", status=1).out
    )
    assert "version 1" in cli("schema", "register", "s", "bad.json", status=1).err
    assert cli("schema", "check", "s", "v2.json", "--json").json["compatible"]
    assert "knows no aliases" in cli("schema", "register", "s", "v2.json").err

    assert cli("schema", "list", "--json").json == [
        {"name": "s", "version": 2, "compatibility": "BACKWARD_TRANSITIVE", "consumers": [], "yanked": []}
    ]
    assert "renamed city" in cli("schema", "history", "s").out
    assert cli("schema", "diff", "s:1", "s").out == '- town: string\n+ city: string  aliases=["town"]\n'
    assert cli("schema", "export", "s:1").out == first
    assert cli("head", path, "--schema", "s", "--json").json == [{"id": 1, "city": "Oslo"}]
    assert (
        cli("schema", "compatibility", "s", "none").out == cli("schema", "compatibility", "s").out == "NONE\n"
    )
    cli("schema", "check", "s", "bad.json")
    cli("schema", "compatibility", "s", "sideways", status=2)


def test_a_schema_comes_from_parquet_and_goes_through_tfmd(cli):
    pytest.importorskip("tensorflow_metadata")
    pq.write_table(pa.table({"id": [1], "steps": [[1, 2]]}), "t.parquet")
    cli("schema", "register", "s", "t.parquet", "--sequence", "steps")
    Path("s.pbtxt").write_text(cli("schema", "export", "s", "--format", "TFMD").out)
    assert cli("schema", "register", "s", "s.pbtxt").out == "s:1\n"
    cli("convert", "t.parquet", "out", "--schema", "s")
    assert tfr.infer_schema("out") == tfr.Registry().get("s").schema


def test_an_empty_file_and_a_descriptor_set_are_not_schemas(cli):
    pytest.importorskip("tensorflow_metadata")
    Path("empty.pbtxt").touch()
    descriptors = descriptor_pb2.FileDescriptorSet()
    tfr.Example.DESCRIPTOR.file.CopyToProto(descriptors.file.add())
    Path("set.pb").write_bytes(descriptors.SerializeToString())
    assert "is empty" in cli("schema", "register", "k", "empty.pbtxt", status=1).err
    assert "not a TFMD schema" in cli("schema", "register", "k", "set.pb", status=1).err
