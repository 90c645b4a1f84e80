import os
import shutil
import socket
import subprocess
import time
import urllib.request
import uuid

import fsspec
import pytest

from arrow_tfr_registry.filesystem import locate

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["PYTHONSAFEPATH"] = "1"  # Subprocesses are to import the installed package, not the checkout.


def pytest_addoption(parser):
    parser.addoption(
        "--require", default="", help="fail, not skip, where these are absent: minio,tensorflow,torch"
    )


@pytest.fixture(scope="session")
def require(request):
    def check(name, is_there):
        if not is_there:
            (pytest.fail if name in request.config.getoption("--require").split(",") else pytest.skip)(
                f"no {name}"
            )

    return check


@pytest.fixture(autouse=True)
def private_registry(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ARROW_TFR_REGISTRY", str(tmp_path_factory.mktemp("registry")))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.tfrecord"


@pytest.fixture(scope="session")
def minio(tmp_path_factory, require):
    """The storage_options of a real S3 server on loopback."""
    require("minio", shutil.which("minio"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    folder = tmp_path_factory.mktemp("minio")
    settings = {"MINIO_ROOT_USER": "dummy", "MINIO_ROOT_PASSWORD": "dummysecret"}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    command = [
        "minio",
        "server",
        folder / "data",
        "--address",
        address,
        "--certs-dir",
        folder / "certs",
        "--quiet",
    ]
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            for _ in range(300):
                try:
                    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                        f"http://{address}/minio/health/cluster"
                    )
                    break
                except OSError:
                    time.sleep(0.1)
            options = {"key": "dummy", "secret": "dummysecret", "endpoint_url": f"http://{address}"}
            options["client_kwargs"] = {"region_name": "us-east-1"}
            fsspec.filesystem("s3", **options).mkdir("bucket")
            yield options
        finally:
            server.terminate()


class Store:
    """A new folder on some filesystem."""

    def __init__(self, url, options=None):
        self.url = url
        self.options = {"storage_options": options}
        self.fs, self.root = locate(url, options)

    def data_files(self):
        return [path for path in self.fs.find(self.root) if "/." not in path]

    def put(self, name, content):
        self.fs.makedirs(f"{self.root}/{name}".rpartition("/")[0], exist_ok=True)
        self.fs.pipe_file(f"{self.root}/{name}", content)


def _store(request, tmp_path):
    if request.param == "local":
        return Store(str(tmp_path / "store"))
    options = request.getfixturevalue("minio") if request.param == "s3" else None
    return Store(f"{request.param}://bucket/{uuid.uuid4().hex}", options)


@pytest.fixture(params=["local", "memory", "s3"])
def store(request, tmp_path):
    return _store(request, tmp_path)


@pytest.fixture(params=["local", "s3"])
def shared_store(request, tmp_path):
    """One that other processes can reach."""
    return _store(request, tmp_path)
