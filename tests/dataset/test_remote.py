"""Servers of other kinds, and how many requests a read takes."""

import contextlib
import datetime
import functools
import http.server
import json
import logging
import os
import re
import subprocess
import sys
import threading
import traceback
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import servers
from filesystems import Closing
from oracle import example, frames

TIMES = pa.table({"t": [datetime.datetime(2026, 1, day) for day in (1, 2)], "k": [1, 2]})


def blobs(value, rows=300):
    return pa.table({"x": [value] * rows, "blob": [np.random.default_rng(value).bytes(100_000)] * rows})


@contextlib.contextmanager
def web(folder, *, lists=True, sizes=True, ranges=True, secret=None, hidden=None):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_header(self, name, value):
            if sizes or name != "Content-Length":
                super().send_header(name, value)

        def list_directory(self, path):
            return super().list_directory(path) if lists else self.send_error(404)

        def send_head(self):
            if secret and not self.path.endswith(secret):
                return self.send_error(403)
            if hidden and "/." in self.path:
                return self.send_error(hidden)
            wanted = ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
            if not (wanted and os.path.isfile(path := self.translate_path(self.path))):
                return super().send_head()
            with open(path, "rb") as file:
                file.seek(int(wanted[1]))
                part = file.read(int(wanted[2]) + 1 - int(wanted[1]))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {wanted[1]}-{wanted[2]}/{os.path.getsize(path)}")
            self.end_headers()
            self.wfile.write(part)

    Handler.__init__ = functools.partialmethod(
        http.server.SimpleHTTPRequestHandler.__init__, directory=folder
    )
    with servers.http_server(Handler) as url:
        yield url


@pytest.mark.parametrize("lacks", ["nothing", "lists", "sizes", "ranges"])
def test_http_sources_read_with_their_types(tmp_path, lacks):
    tfr.write_table(TIMES, tmp_path / "a/one")
    tfr.write_table(TIMES, tmp_path / "a/s@2.gz")
    tfr.write_table(big := blobs(1, 40), tmp_path / "big")
    for _ in range(3):
        parts = tfr.write_table(TIMES, tmp_path / "d", mode="append", partition_on="k").files
    with web(tmp_path, **({} if lacks == "nothing" else {lacks: False})) as url:
        for source in ["a/one", "a/s@2.gz", *(["a/s-*", "a/o*"] if lacks != "lists" else [])]:
            assert tfr.read_table(f"{url}/{source}").equals(TIMES)
        assert tfr.read_table([part.replace(str(tmp_path), url) for part in parts[-2:]]).equals(TIMES)
        assert tfr.open_reader(f"{url}/big").read_all().equals(big)
        with pytest.raises(FileNotFoundError):
            tfr.read_table(f"{url}/a/none")


def test_a_signature_is_never_shown_and_a_refusal_is_called_that(tmp_path):
    tfr.write_table(TIMES, tmp_path / "one")
    (tmp_path / "cut").write_bytes(frames([example(x=1)])[:-1])
    with web(tmp_path, secret="sig=SECRET") as url:
        with pytest.warns(tfr.TFRecordWarning, match="types are inferred") as caught:
            assert tfr.count_records(f"{url}/one?sig=SECRET") == 2
        assert "SECRET" not in str(caught[0].message)
        for source, message in [
            ("one?SECRET", "forbidden"),
            ("none?sig=SECRET", "no such"),
            ("cut?sig=SECRET", "truncated"),
        ]:
            with (
                pytest.raises(tfr.TFRecordError, match=message) as error,
                pytest.warns() if "cut" in source else contextlib.nullcontext(),
            ):
                tfr.read_table(f"{url}/{source}")
            assert "SECRET" not in "".join(traceback.format_exception(error.value, limit=0))
    with web(tmp_path) as url:
        assert tfr.read_table(f"{url}/one?download=true").equals(TIMES)


@pytest.mark.parametrize("status", [400, 403, 405])
@pytest.mark.parametrize("source", ["s@2", "s-*"])
def test_a_server_that_keeps_its_manifests_back_gives_a_warning(tmp_path, status, source):
    tfr.write_table(TIMES, tmp_path / "s@2")
    with web(tmp_path, hidden=status) as url, pytest.warns(tfr.TFRecordWarning, match="types are inferred"):
        assert tfr.read_table(f"{url}/{source}")["k"].to_pylist() == [1, 2]


@pytest.fixture
def ftp(tmp_path):
    authorizers, handlers, ftp_servers, loops = (
        pytest.importorskip(f"pyftpdlib.{name}") for name in ("authorizers", "handlers", "servers", "ioloop")
    )
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    users = authorizers.DummyAuthorizer()
    users.add_user("user", "SECRET", str(tmp_path), perm="elradfmw")
    handler = type("Handler", (handlers.FTPHandler,), {"authorizer": users})
    server = ftp_servers.FTPServer(("127.0.0.1", 0), handler, ioloop=loops.IOLoop())
    ended = threading.Event()

    def serve():
        while not ended.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield f"ftp://user:SECRET@127.0.0.1:{server.address[1]}/store", None
    ended.set()
    thread.join()


@pytest.fixture
def sftp(tmp_path):
    pytest.importorskip("paramiko")
    from sftp_server import serving

    with serving() as port:
        yield (
            f"sftp://user:SECRET@127.0.0.1:{port}{tmp_path}/store",
            {"look_for_keys": False, "allow_agent": False},
        )


@pytest.mark.usefixtures("one_writer")
@pytest.mark.parametrize("kind", ["ftp", "sftp"])
def test_servers_with_one_connection(request, kind):
    url, options = request.getfixturevalue(kind)
    options = {"storage_options": options}
    for name in ("file", "s@2", "d/"):
        for table in (blobs(1, 30), TIMES):
            result = tfr.write_table(table, f"{url}/{name}", mode="overwrite", **options)
            assert tfr.read_table(f"{url}/{name}", **options).equals(table)
        assert result.files == tfr.list_files(f"{url}/{name}", **options)
        assert tfr.read_table(result.files, **options).equals(TIMES)
    assert tfr.write_table(TIMES, f"{url}/d", mode="append", **options).num_rows == 2
    assert tfr.count_records(f"{url}/d/part-*", **options) == 4
    assert tfr.Registry(f"{url}/r", **options).register("s", TIMES.schema).version == 1
    with pytest.raises(FileNotFoundError, match="user@127") as caught:
        tfr.read_table(f"{url}/none", **options)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("status", [401, 403])
def test_a_gcs_object_that_can_be_read_but_not_listed(gcs, status):
    url = f"gcs://bucket/{uuid.uuid4().hex}/x"
    tfr.write_table(pa.table({"x": [1]}), url, storage_options=gcs)
    tfr.write_table(pa.table({"x": [1]}), f"{url}@2", storage_options=gcs)
    with servers.proxied(gcs) as (proxy, through):
        proxy.fault = lambda request: status if re.search(r"/o/?\?", request.path) else None
        for source in (url, f"{url}@2"):
            with pytest.warns(tfr.TFRecordWarning, match="may not be listed"):
                assert tfr.read_table(source, storage_options=through)["x"].to_pylist() == [1]
        with pytest.raises(PermissionError, match="forbidden"):
            tfr.read_table(f"{url}*", storage_options=through)


@pytest.mark.parametrize("embed_schema", [True, False])
def test_small_files_with_no_manifest_are_fetched_once(minio, embed_schema):
    url, table = f"s3://bucket/{uuid.uuid4().hex}", pa.table({"x": pa.array(range(40), pa.int8())})
    bare = {"manifest": False, "embed_schema": embed_schema}
    tfr.write_table(table, url, max_rows_per_file=2, storage_options=minio, **bare)
    with servers.proxied(minio) as (proxy, through):
        read = tfr.read_table(url, storage_options=through)
        assert read["x"].equals(table["x"].cast(pa.int8() if embed_schema else pa.int64()))
        assert len([request for request in proxy.requests if "part-" in request.path]) == 20


def test_a_gcs_generation_reads_with_its_types(gcs):
    tfr.write_table(TIMES, url := f"gcs://bucket/{uuid.uuid4().hex}/x", storage_options=gcs)
    generation = fsspec.filesystem("gcs", **gcs).info(url)["generation"]
    assert tfr.read_table(
        tfr.list_files(f"{url}#{generation}", storage_options=gcs), storage_options=gcs
    ).equals(TIMES)


@pytest.mark.parametrize("manifest", [True, False])
def test_a_file_replaced_in_mid_read_gives_one_version_or_an_error(store, manifest):
    url, options = f"{store.url}/x", store.options
    tfr.write_table(blobs(1, 700), url, manifest=manifest, **options)
    reader = tfr.open_reader(url, columns=["x"], threads=1, **options)
    seen = set(next(reader)["x"].to_pylist())
    tfr.write_table(blobs(2, 700), url, manifest=manifest, **options)
    try:
        for batch in reader:
            seen.update(batch["x"].to_pylist())
    except tfr.TFRecordError as error:
        assert "has changed" in str(error)
    assert seen == {1}


def test_a_registry_and_a_read_go_on_in_a_forked_child(minio):
    code = """
import json, os, sys, pyarrow as pa, arrow_tfr as tfr
url, options = sys.argv[1], json.loads(sys.argv[2])
registry = tfr.Registry(url, storage_options=options)
registry.register("s", pa.schema({"x": pa.int64()}))
tfr.write_table(pa.table({"x": [7]}), f"{url}.x", storage_options=options)
reader = tfr.open_reader(f"{url}.x", storage_options=options)
if os.fork() == 0:
    print(registry.get("s"), reader.read_all()["x"][0], flush=True)
    os._exit(0)
os.wait()
"""
    command = [sys.executable, "-c", code, f"s3://bucket/{uuid.uuid4().hex}", json.dumps(minio)]
    assert subprocess.run(command, capture_output=True, text=True, timeout=60).stdout == "s:1 7\n"


@pytest.fixture
def requests(monkeypatch):
    """Those made of closing://, in order."""
    made, real = [], Closing.request
    monkeypatch.setattr(
        Closing, "request", lambda *arguments: made.append(arguments[1:3]) or real(*arguments)
    )
    return made


@pytest.mark.usefixtures("one_writer")
@pytest.mark.parametrize("name", ["d/", "s@200"])
def test_nothing_opens_a_file_that_it_will_not_read(requests, name):
    url = f"closing://bucket/{uuid.uuid4().hex}/{name}"
    files = tfr.write_table(
        pa.table({"x": range(200)}), url, max_rows_per_file=1 if name == "d/" else None
    ).files
    for call, opened in [
        (tfr.count_records, 0),
        (functools.partial(tfr.read_table, limit=1), 1),
        (tfr.read_table, 200),
    ]:
        requests.clear()
        call(url)
        data = [path for method, path in requests if method == "get" and "/." not in path]
        assert (len(data), len(requests) - opened < 10) == (opened, True)
    Closing.objects.put(files[7].removeprefix("closing://"), frames([example(x=99)]))  # of the same size
    with pytest.raises(tfr.CorruptRecordError):
        tfr.count_records(url)


@pytest.mark.usefixtures("one_writer")
@pytest.mark.parametrize("job", ["read", "sample", "count", "write", "overwrite", "large"])
def test_requests_overlap(monkeypatch, job):
    url, table = (
        f"closing://bucket/{uuid.uuid4().hex}",
        blobs(1, 700) if job == "large" else pa.table({"x": range(40)}),
    )
    options = {"max_rows_per_file": 1000 if job == "large" else 1, "manifest": False, "mode": "overwrite"}
    tfr.write_table(table, url, **options)
    method, real = {"write": "put", "overwrite": "delete"}.get(job, "get"), Closing.request
    met, waiting = threading.Event(), []

    def request(*arguments):
        if arguments[1] == method and not met.is_set():
            waiting.append(1)
            met.set() if len(waiting) >= 3 else met.wait(0.2)
            waiting.pop()
        return real(*arguments)

    monkeypatch.setattr(Closing, "request", request)
    calls = {
        "read": tfr.read_table,
        "large": tfr.read_table,
        "sample": tfr.open_reader,
        "count": tfr.count_records,
    }
    calls.get(job, lambda url, **more: tfr.write_table(table, url, **options, **more))(url, threads=1)
    assert met.is_set()
