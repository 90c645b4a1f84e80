import dataclasses
import importlib.util
import json
import os
import shutil
import sys
import uuid
from pathlib import Path

import fsspec
import pytest

import filesystems  # noqa: F401 - registers their protocols
import servers
from arrow_tfr.cli import main

os.environ["HF_DATASETS_OFFLINE"] = "1"
os.environ["PYTHONSAFEPATH"] = "1"  # Subprocesses are to import the installed package, not the checkout.


def pytest_addoption(parser):
    parser.addoption(
        "--require", default="", help="fail, not skip, where these are absent: minio,gcs,frameworks"
    )


def pytest_collection_modifyitems(items):
    """Mark as slow the tests that need a server, and the files and tests that slow.txt lists."""
    listed = set(Path(__file__).with_name("slow.txt").read_text().splitlines())
    for item in items:
        file = item.path.relative_to(Path(__file__).parent).as_posix()
        if listed & {file, f"{file}::{item.originalname}"} or {"minio", "gcs"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def require(request):
    def check(name, is_there):
        if not is_there:
            (pytest.fail if name in request.config.getoption("--require").split(",") else pytest.skip)(
                f"no {name}"
            )

    return check


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ARROW_TFR_REGISTRY", str(tmp_path_factory.mktemp("registry")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.tfrecord"


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Makes statistics describe blocks of 32 to 64 kB, in files of any size."""
    monkeypatch.setattr("arrow_tfr._io.statistics_builder._LEAST_BLOCK", 1 << 15)
    monkeypatch.setattr("arrow_tfr._io.statistics_builder.SMALL", 0)


@pytest.fixture(scope="session")
def minio(tmp_path_factory, require):
    """The storage_options of a real S3 server on loopback."""
    require("minio", shutil.which("minio"))
    with servers.minio(tmp_path_factory.mktemp("minio")) as options:
        yield options


@pytest.fixture(scope="session")
def gcs(require):
    """The same of a GCS server."""
    require("gcs", shutil.which("fake-gcs-server") and importlib.util.find_spec("gcsfs"))
    with servers.gcs() as options:
        yield options


class Store:
    """A new folder on some filesystem."""

    def __init__(self, url, options=None):
        self.url = url
        self.options = {"storage_options": options}
        self.fs, self.root = fsspec.url_to_fs(url, use_listings_cache=False, **(options or {}))

    def data_files(self):
        return [path for path in self.fs.find(self.root) if "/." not in path]

    def put(self, name, content):
        self.fs.makedirs(f"{self.root}/{name}".rpartition("/")[0], exist_ok=True)
        self.fs.pipe_file(f"{self.root}/{name}", content)


def _store(request, tmp_path):
    kind = request.param
    if kind in ("local", "wrapped"):
        return Store(f"{'wrapped://' * (kind == 'wrapped')}{tmp_path}/store")
    options = request.getfixturevalue({"s3": "minio"}.get(kind, kind)) if kind in ("s3", "gcs") else None
    return Store(f"{kind}://bucket/{uuid.uuid4().hex}", options)


@pytest.fixture
def one_writer(monkeypatch):
    """Stands for single_writer=True on every call, which stores with no exclusive create need."""
    monkeypatch.setattr("arrow_tfr_storage.filesystem.FileStore.check_can_commit", lambda *_: None)


_GUARDED = ["local", "memory", "s3", "gcs"]


@pytest.fixture(params=[*_GUARDED, "wrapped", "closing"])
def store(request, tmp_path):
    if request.param not in _GUARDED:
        request.getfixturevalue("one_writer")
    return _store(request, tmp_path)


@pytest.fixture(params=_GUARDED)
def guarded_store(request, tmp_path):
    """One that has an exclusive create."""
    return _store(request, tmp_path)


@pytest.fixture(params=["local", "s3"])
def shared_store(request, tmp_path):
    """One that other processes can reach."""
    return _store(request, tmp_path)


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, at 80 columns, in an empty folder, and checks its exit status."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["arrow-tfr", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        outcome = Outcome(caught.value.code or 0, *capsys.readouterr())
        assert status is None or outcome.status == status, outcome
        return outcome

    return run
