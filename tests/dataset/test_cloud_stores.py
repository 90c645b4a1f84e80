"""What is particular to Azure, GCS, S3 and the Hugging Face Hub."""

import json
import subprocess
import sys
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import stand_ins
from oracle import frames


def numbers(*values):
    return pa.table({"x": values})


def large(megabytes):
    random = np.random.default_rng(0)
    return pa.table({"blob": [random.bytes(1 << 20) for _ in range(megabytes)]})


@pytest.fixture
def azure():
    pytest.importorskip("adlfs")
    with stand_ins.azure() as (server, options):
        yield server, {"storage_options": options}


def go_through_the_upkeep(url, options):
    """Run everything that copies or moves a file."""
    tfr.write_table(numbers(1, 2, 3), f"{url}/s@2", **options)
    assert tfr.read_table(f"{url}/s@2", **options) == numbers(1, 2, 3)
    tfr.write_tfds(numbers(1), f"{url}/t", **options)
    assert tfr.read_table(f"{url}/t", split="train", **options)["x"].to_pylist() == [1]
    for x in (1, 2):
        tfr.write_table(numbers(x), f"{url}/d/", mode="append", **options)
    tfr.compact(f"{url}/d", **options)
    tfr.delete_rows(f"{url}/d", [("x", "==", 1)], **options)
    assert tfr.read_table(f"{url}/d", version=2, **options) == numbers(1, 2)
    tfr.restore(f"{url}/d", 2, **options)
    assert tfr.read_table(f"{url}/d", **options) == numbers(1, 2)


def test_azure_copies_are_waited_for(azure):
    go_through_the_upkeep("az://bucket/data", azure[1])


def test_a_copy_that_fails_on_azure_keeps_its_source_and_is_an_error(azure):
    server, options = azure
    server.copies_fail = True
    with pytest.raises(OSError, match="ended as 'failed'"):
        tfr.write_table(numbers(1, 2), "az://bucket/s@2", **options)
    assert sum("staging" in name and "-of-" in name for name in server.blobs) == 2


def test_a_large_file_on_azure_reads_in_ranges_and_a_refusal_is_our_error(azure):
    server, options = azure
    tfr.write_table(table := large(10), "az://bucket/d/", **options)
    assert tfr.read_table("az://bucket/d", **options) == table
    assert tfr.open_dataset("az://bucket/d", **options).take([7]) == table[7:8]
    server.is_forbidden = True
    for call in (tfr.read_table, lambda url, **options: tfr.write_table(table, url, **options)):
        with pytest.raises(PermissionError, match="forbidden") as caught:
            call("az://bucket/d", **options)
        assert isinstance(caught.value, tfr.TFRecordError)


def test_a_large_gcs_write_needs_no_right_to_the_bucket_itself(gcs, monkeypatch):
    class_ = fsspec.get_filesystem_class("gcs")
    real = class_._info

    async def info(self, path, *arguments, **options):
        if "/" not in self._strip_protocol(path).rstrip("/"):
            raise OSError("Forbidden: b/bucket")
        return await real(self, path, *arguments, **options)

    monkeypatch.setattr(class_, "_info", info)
    url, options = f"gcs://bucket/{uuid.uuid4().hex}/f", gcs | {"skip_instance_cache": True}
    tfr.write_table(table := large(9), url, storage_options=options)
    assert tfr.read_table(url, storage_options=options) == table


def test_a_gcs_bucket_that_cannot_copy_still_takes_shards_and_upkeep(gcs, monkeypatch):
    async def refuse(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr(fsspec.get_filesystem_class("gcs"), "_cp_file", refuse)
    go_through_the_upkeep(
        f"gcs://bucket/{uuid.uuid4().hex}", {"storage_options": gcs | {"skip_instance_cache": True}}
    )


def test_reading_a_file_from_the_hub_takes_a_few_api_calls():
    pytest.importorskip("huggingface_hub")
    records = [bytes([n]) * (1 << 20) for n in range(100)]
    with stand_ins.hub("data.tfrecord", frames(records)) as (calls, options):
        assert (
            list(tfr.read_records("hf://datasets/user/data/data.tfrecord", storage_options=options))
            == records
        )
    assert len(calls) <= 12


KILLED = """
import os, sys, json, arrow_tfr as tfr
def records():
    yield from (os.urandom(1 << 20) for _ in range(200))
    os._exit(9)
tfr.write_records(records(), sys.argv[1], mode="append", storage_options=json.loads(sys.argv[2]))
"""


def test_a_vacuum_aborts_the_s3_upload_of_a_killed_write(minio):
    def uploads():
        found = fsspec.filesystem("s3", **minio).call_s3("list_multipart_uploads", Bucket="bucket")
        return [upload for upload in found.get("Uploads", ()) if upload["Key"].startswith(folder)]

    url = f"s3://bucket/{(folder := uuid.uuid4().hex)}/"
    tfr.write_records([b"first"], url, storage_options=minio)
    assert subprocess.run([sys.executable, "-c", KILLED, url, json.dumps(minio)]).returncode == 9
    assert len(uploads()) == 1
    tfr.vacuum(url, keep="0s", storage_options=minio)
    assert uploads() == []
