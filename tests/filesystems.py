"""Filesystems with the habits that real ones have been seen to have."""

import io
import posixpath
import uuid

import fsspec
import pyarrow.fs
from fsspec.implementations.arrow import ArrowFSWrapper


class Wrapped(ArrowFSWrapper):
    """pyarrow's local filesystem behind the wrapper that HDFS goes through."""

    protocol = "wrapped"

    def __init__(self, **options):
        super().__init__(pyarrow.fs.LocalFileSystem(), **options)

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("wrapped://")


class Objects:
    """A bucket in a dict. Each method is one request."""

    def __init__(self):
        self.content = {}

    def listing(self, prefix):
        items = list(self.content.items())
        return {
            path: {"size": len(data), "ETag": tag} for path, (data, tag) in items if path.startswith(prefix)
        }

    def get(self, path):
        if path not in self.content:
            raise FileNotFoundError(path)
        return self.content[path][0]

    def put(self, path, data, exclusive=False):
        if exclusive and path in self.content:
            raise OSError(
                22, "At least one of the pre-conditions you specified did not hold"
            )  # as S3 says it
        self.content[path] = bytes(data), uuid.uuid4().hex

    def delete(self, path):
        self.content.pop(path, None)

    def copy(self, source, target):
        self.get(source)
        self.content[target] = self.content[source]


class Closing(fsspec.AbstractFileSystem):
    """An object store with no exclusive create, whose files are always published by closing."""

    protocol = "closing"
    objects = Objects()

    def request(self, method, *arguments):
        return getattr(self.objects, method)(*arguments)

    def _details(self, prefix):
        found = sorted(self.request("listing", prefix).items())
        return {path: {"name": path, "type": "file", **details} for path, details in found}

    def find(self, path, maxdepth=None, withdirs=False, detail=False):
        found = self._details(f"{self._strip_protocol(path)}/")
        for name in list(found) if withdirs else ():
            while len(name := posixpath.dirname(name)) > len(path):
                found[name] = {"name": name, "type": "directory", "size": 0}
        return found if detail else sorted(found)

    def ls(self, path, detail=True):
        path = self._strip_protocol(path)
        found = self.find(path, withdirs=True, detail=True)
        if not found:
            raise FileNotFoundError(path)
        return [item if detail else name for name, item in found.items() if posixpath.dirname(name) == path]

    def info(self, path):
        found = self._details(path := self._strip_protocol(path))
        if path not in found and not any(name.startswith(f"{path}/") for name in found):
            raise FileNotFoundError(path)
        return found.get(path, {"name": path, "type": "directory", "size": 0})

    def cat_file(self, path, start=None, end=None):
        return self.request("get", self._strip_protocol(path))[start:end]

    def rm_file(self, path):
        self.request("delete", path)

    def cp_file(self, source, target):
        self.request("copy", source, target)

    def _open(self, path, mode="rb", **_):
        class Upload(io.BytesIO):
            def close(file):
                if not file.closed:
                    self.request("put", path, file.getvalue())
                super().close()

        return io.BytesIO(self.cat_file(path)) if mode == "rb" else Upload()


for class_ in (Wrapped, Closing):
    fsspec.register_implementation(class_.protocol, class_, clobber=True)
