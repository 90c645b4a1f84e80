"""Small stand-ins for Azure Blob Storage and the Hugging Face Hub, against which their real clients run."""

import base64
import contextlib
import email.utils
import hashlib
import http.server
import json
import re
import urllib.parse
import uuid
from xml.sax.saxutils import escape

from servers import http_server


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def answer_range(self, content, asked, headers=()):
        if not asked:
            return self.answer(200, content, headers)
        first, _, last = asked.removeprefix("bytes=").partition("-")
        part = content[int(first) : int(last) + 1 if last else None]
        span = {"Content-Range": f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"}
        self.answer(206 if part else 416, part, dict(headers) | span)


class Azure:
    """One container, "bucket". A copy stays pending until it has been asked about `copy_polls` times."""

    def __init__(self):
        self.blobs, self._blocks, self._copies = {}, {}, {}
        self.copy_polls, self.copies_fail, self.is_forbidden = 2, False, False

    def handle(self, client):
        url = urllib.parse.urlsplit(client.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        name = urllib.parse.unquote(url.path).removeprefix("/account/bucket").lstrip("/")
        body = client.rfile.read(int(client.headers["Content-Length"] or 0))
        if self.is_forbidden:
            return client.answer(403, headers={"x-ms-error-code": "AuthorizationPermissionMismatch"})
        if query.get("comp") == "list":
            return client.answer(200, self._listing(query).encode(), {"Content-Type": "application/xml"})
        if not name:
            return client.answer(200, headers=self._headers("container"))
        if client.command == "PUT":
            return self._put(client, name, query, body)
        status = self._poll(name)
        if name not in self.blobs:
            return client.answer(404, headers={"x-ms-error-code": "BlobNotFound"})
        if client.command == "DELETE":
            del self.blobs[name]
            return client.answer(202)
        content, tag = self.blobs[name]
        client.answer_range(content, client.headers["x-ms-range"], self._headers(tag) | status)

    def _put(self, client, name, query, body):
        if query.get("comp") == "block":
            self._blocks[name, query["blockid"]] = body
            return client.answer(201)
        if client.headers["If-None-Match"] == "*" and name in self.blobs:
            return client.answer(409, headers={"x-ms-error-code": "BlobAlreadyExists"})
        if query.get("comp") == "blocklist":
            body = b"".join(self._blocks[name, id_] for id_ in re.findall(r"<Latest>(.*?)<", body.decode()))
        self.blobs[name] = body, uuid.uuid4().hex
        headers = self._headers(self.blobs[name][1])
        if source := client.headers["x-ms-copy-source"]:
            self._copies[name] = [urllib.parse.unquote(source).partition("/bucket/")[2], self.copy_polls]
            return client.answer(202, headers=headers | {"x-ms-copy-status": "pending", "x-ms-copy-id": "1"})
        client.answer(201, headers=headers)

    def _poll(self, name):
        if name not in self._copies:
            return {}
        self._copies[name][1] -= 1
        if self._copies[name][1] > 0:
            return {"x-ms-copy-status": "pending"}
        source, _ = self._copies.pop(name)
        if self.copies_fail or source not in self.blobs:
            return {"x-ms-copy-status": "failed"}
        self.blobs[name] = self.blobs[source][0], uuid.uuid4().hex
        return {"x-ms-copy-status": "success"}

    def _headers(self, tag):
        now = email.utils.formatdate(usegmt=True)
        return {
            "ETag": f'"{tag}"',
            "Last-Modified": now,
            "x-ms-creation-time": now,
            "x-ms-blob-type": "BlockBlob",
        }

    def _listing(self, query):
        prefix, items = query.get("prefix", ""), {}
        for name, (content, tag) in sorted(self.blobs.items()):
            folder, is_nested, _ = name.removeprefix(prefix).partition("/")
            if name.startswith(prefix) and is_nested and query.get("delimiter"):
                items[folder] = f"<BlobPrefix><Name>{escape(prefix + folder)}/</Name></BlobPrefix>"
            elif name.startswith(prefix):
                items[name] = (
                    f"<Blob><Name>{escape(name)}</Name><Properties><Etag>{tag}</Etag><BlobType>BlockBlob</BlobType>"
                    f"<Last-Modified>{email.utils.formatdate(usegmt=True)}</Last-Modified>"
                    f"<Content-Length>{len(content)}</Content-Length></Properties><Metadata/></Blob>"
                )
        blobs = "".join(items.values())
        return (
            "<EnumerationResults "
            f'ContainerName="bucket"><Blobs>{blobs}</Blobs><NextMarker/></EnumerationResults>'
        )


@contextlib.contextmanager
def azure():
    """Yield the stand-in, and the storage_options that lead adlfs to it."""
    server = Azure()

    class Handler(_Handler):
        do_GET = do_HEAD = do_PUT = do_DELETE = lambda self: server.handle(self)

    with http_server(Handler) as url:
        key = base64.b64encode(b"dummy").decode()
        settings = (
            f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={key};BlobEndpoint={url}/account"
        )
        yield server, {"connection_string": settings}


@contextlib.contextmanager
def hub(name, content):
    """Serve one file of the dataset repository "user/data".

    Yield the API calls so far, and storage_options.
    """
    calls = []
    listed = {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}

    class Handler(_Handler):
        def do_GET(self):
            body = urllib.parse.unquote(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode())
            path = urllib.parse.urlsplit(self.path).path
            if "/resolve/" in path:
                return self.answer_range(content, self.headers["Range"])
            calls.append(path)
            if "/paths-info/" in path:
                found = [listed] * (name in body and ".arrow_tfr" not in body)
            elif "/tree/main/" in path:
                return self.answer(404, headers={"X-Error-Code": "EntryNotFound"})
            else:
                found = [listed] if "/tree/" in path else {"id": "user/data", "sha": "0" * 40}
            self.answer(200, json.dumps(found).encode(), {"Content-Type": "application/json"})

        do_POST = do_GET

    with http_server(Handler) as url:
        yield calls, {"endpoint": url, "token": False}
