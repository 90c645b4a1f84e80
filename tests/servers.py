"""Real servers on loopback, and a proxy that breaks requests on their way to one."""

import collections
import contextlib
import http.client
import http.server
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request

import fsspec

# Else the clients would look for credentials, and more, on the network. gcsfs reads these on import.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ |= {
    "GCSFS_NO_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "NO_GCE_CHECK": "true",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def _running(command, health, settings=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | (settings or {}), **quiet) as server:
        try:
            for _ in range(300):
                try:
                    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(health)
                    break
                except OSError:
                    time.sleep(0.1)
            yield
        finally:
            server.terminate()


@contextlib.contextmanager
def minio(folder):
    """Yields the storage_options of a server that has the bucket "bucket"."""
    address = f"127.0.0.1:{free_port()}"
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
    with _running(command, f"http://{address}/minio/health/cluster", settings):
        options = {"key": "dummy", "secret": "dummysecret", "endpoint_url": f"http://{address}"}
        options["client_kwargs"] = {"region_name": "us-east-1"}
        fsspec.filesystem("s3", **options).mkdir("bucket")
        yield options


@contextlib.contextmanager
def gcs():
    """The same of fake-gcs-server."""
    address = f"127.0.0.1:{(port := free_port())}"
    command = [
        "fake-gcs-server",
        "-scheme",
        "http",
        "-host",
        "127.0.0.1",
        "-port",
        str(port),
        "-backend",
        "memory",
    ]
    command += ["-external-url", f"http://{address}", "-public-host", address]
    with _running(command, f"http://{address}/storage/v1/b"):
        options = {"token": "anon", "endpoint_url": f"http://{address}", "project": "test"}
        fsspec.filesystem("gcs", **options).mkdir("bucket")
        yield options


@contextlib.contextmanager
def http_server(handler):
    """Yields its URL."""

    class Quiet(handler):
        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *_):
            """Clients hang up on answers that they do not want."""

    with Server(("127.0.0.1", 0), Quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


Request = collections.namedtuple("Request", "method path body headers")


class Proxy:
    """`fault(request)` says what becomes of each request.

    None passes it on, and a number answers with that status. "lose" passes it on and hangs up; "hold" hangs
    up and keeps it for `release`.
    """

    def __init__(self, upstream):
        self.fault = lambda request: None
        self.requests = []
        self.sent = 0  # bytes in the bodies of its answers
        self._upstream = upstream.removeprefix("http://")
        self._held = []

    def release(self):
        while self._held:
            self._pass_on(*self._held.pop(0))

    def _pass_on(self, *request):
        with contextlib.closing(http.client.HTTPConnection(self._upstream)) as connection:
            connection.request(*request)
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()

    def handle(self, client):
        headers = {name: value for name, value in client.headers.items() if name.lower() != "expect"}
        request = Request(
            client.command,
            client.path,
            client.rfile.read(int(client.headers["Content-Length"] or 0)),
            headers,
        )
        self.requests.append(request)
        fault = self.fault(request)
        if fault in ("lose", "hold"):
            self._pass_on(*request) if fault == "lose" else self._held.append(request)
            client.close_connection = True
            return
        status, headers, body = (fault, [], b"") if fault else self._pass_on(*request)
        client.send_response_only(status)
        headers = {name.title(): value for name, value in headers if name.lower() != "transfer-encoding"}
        for name, value in ({"Content-Length": len(body)} | headers).items():
            client.send_header(name, value)
        client.end_headers()
        self.sent += len(body)
        client.wfile.write(body)


@contextlib.contextmanager
def proxied(options):
    """Yields a Proxy, and storage_options that lead through it."""
    proxy = Proxy(options["endpoint_url"])

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = lambda self: proxy.handle(self)

    with http_server(Handler) as url:
        yield proxy, options | {"endpoint_url": url}


@contextlib.contextmanager
def spark_session(master, name="tfrecord"):
    """With our format registered, and nothing that listens beyond loopback."""
    import pyspark

    import arrow_tfr.spark

    home = os.path.dirname(pyspark.__file__)
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        PYSPARK_PYTHON=sys.executable,
        SPARK_HOME=home,
    )
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.shuffle.partitions": 2,
    }
    settings |= {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False}
    with tempfile.TemporaryDirectory() as folder:
        settings["spark.sql.warehouse.dir"] = folder
        with pyspark.sql.SparkSession.builder.master(master).config(map=settings).getOrCreate() as session:
            arrow_tfr.spark.register(session, name)
            yield session
