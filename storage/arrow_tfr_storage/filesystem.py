"""FileStore: the few filesystem operations that arrow-tfr needs, with the same behaviour on every store."""

import contextlib
import dataclasses
import datetime
import math
import os
import pathlib
import posixpath
import stat
import tempfile
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fsspec import AbstractFileSystem, get_filesystem_class
from fsspec.core import split_protocol, url_to_fs
from fsspec.implementations.local import LocalFileSystem

from arrow_tfr_errors import (
    ForbiddenError,
    MissingFileError,
    OptionError,
    StorageError,
    UnknownOutcomeError,
    redact,
)

from . import capabilities, local, system
from .capabilities import Publish, capabilities_of, is_forbidden
from .listing import Info, is_inside, local_files
from .threads import ordered_map

T = TypeVar("T")
R = TypeVar("R")
_CREATE_LOCK = threading.Lock()
_LISTING_RETRIES = 20
_CREATE_PAUSES = (0, 0.05, 0.3)  # seconds before each attempt


def locate(url: str | os.PathLike[str], options: Mapping[str, Any] | None) -> tuple["FileStore", str]:
    """Return the FileStore for `url` and the path within it. In a local path, `::` is taken literally."""
    url = os.fspath(url)
    if "://" not in url:
        return LOCAL, system.absolute(os.path.expanduser(url))
    links = url.split("::")
    position = next(i for i, link in enumerate(links) if "://" in link)
    protocol = split_protocol(links[position])[0] or "file"
    class_, given = get_filesystem_class(protocol), dict(options or {})
    if position:
        given[protocol] = capabilities.default_options(class_, given.get(protocol, {}))
    elif protocol not in given:
        given = capabilities.default_options(class_, given)
    fs, path = url_to_fs(url, **given)
    path = path.rstrip("/") or path
    store = FileStore(fs)
    before, after = "::".join([*links[:position], ""]), "::".join(["", *links[position + 1 :]])
    if class_._get_kwargs_from_urls(links[position]):  # The URL has a host that the path lacks.
        parts = urllib.parse.urlsplit(links[position])
        rest = links[position].partition(f"://{parts.netloc}")[2]
        skipped = max(len(path) - len(rest.rstrip("/")), 0)
        store.address = (f"{before}{parts.scheme}://{parts.netloc}", skipped, after)
    elif before or after:
        store.address = (before + ("" if "://" in path else f"{protocol}://"), 0, after)
    return store, path


def join(folder: str, name: str) -> str:
    """Join a folder and a name. The folder may be empty, as the root of an archive is."""
    return f"{folder}/{name}" if folder and folder != "/" else folder + name


def relative(folder: str, path: str) -> str:
    """Return the part of `path` below `folder`, which must contain it."""
    return path[len(folder) :].lstrip("/")


def _folders_above(path: str, count: int) -> list[str]:
    """Return a file's folder and those above it, any of which may have been made for it."""
    return [str(folder) for folder in pathlib.PurePosixPath(path).parents[:count]]


class FileStore:
    """A wrapper around an fsspec filesystem.

    Paths are never taken as globs, and listings are never cached. A store can be pickled, or inherited by a
    forked child.
    """

    def __init__(self, fs: AbstractFileSystem) -> None:
        self._fs, self._owner = fs, os.getpid()
        # How to make a path into a URL: a prefix, how many of the path's characters to skip, and a suffix.
        self.address: tuple[str, int, str] | None = None
        self.can = capabilities_of(type(self.fs))
        if isinstance(inner := getattr(self.fs, "fs", None), AbstractFileSystem):  # `fs` is a wrapper.
            self.can = dataclasses.replace(self.can, requests_at_once=FileStore(inner).can.requests_at_once)
        self.is_local = self.can.is_local
        self._confirmed: dict[tuple[str, Info], float] = {}  # when each file was last seen unchanged

    def __reduce__(self) -> tuple[Any, ...]:
        return FileStore, (self._fs,), {"address": self.address}

    @property
    def data_fs(self) -> AbstractFileSystem:
        """The filesystem as the user gave it, including any caching wrapper. It is for reading data."""
        if self._owner != os.getpid():  # After a fork, make a new client: the connections are the parent's.
            make, arguments, *_ = self._fs.__reduce__()
            self._fs, self._owner = make(*arguments), os.getpid()
        return self._fs

    @property
    def fs(self) -> AbstractFileSystem:
        """The filesystem without any caching wrapper."""
        fs = self.data_fs
        while capabilities.is_cache(fs):
            fs = fs.fs
        return fs

    @property
    def takes_parallel_requests(self) -> bool:
        """Whether several threads may read or write here at once."""
        return self.is_local or self.can.requests_at_once > 1

    def location(self, path: str) -> str:
        """Return a URL or local path that opens `path`. It may contain secrets, so messages use `url`."""
        if self.address:
            return self.address[0] + path[self.address[1] :] + self.address[2]
        return path if self.is_local else self.fs.unstrip_protocol(path)

    def url(self, path: str) -> str:
        """Return the URL of `path` for use in messages, with no password or signature."""
        return redact(self.location(path))

    def map(self, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Call `request` on each item, as many at once as the store allows, and return the results in order.

        If one fails, this waits for the running requests before it raises.
        """
        return list(ordered_map(request, items, min(self.can.requests_at_once, len(items)) or 1, waits=True))

    @contextlib.contextmanager
    def errors(self, path: str) -> Iterator[None]:
        """Translate the errors of a remote request for `path`.

        Denied access becomes ForbiddenError on every store. If the path holds a secret, any other error is
        replaced by one that does not show it.
        """
        try:
            yield
        except Exception as error:
            if self.is_local or isinstance(error, ForbiddenError):
                raise
            if is_forbidden(error):
                message = "access is forbidden. Check the credentials in storage_options, or the signature."
                raise ForbiddenError(message, path=self.url(path)) from None
            if redact(path) == path:
                raise
            class_ = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
            text = f"the request failed: {type(error).__name__} {getattr(error, 'status', '')}"
            raise class_(f"{text.rstrip()}.", path=self.url(path)) from None

    def _list(self, method: str, path: str, **arguments: Any) -> Any:
        """Call one of the filesystem's listing methods, bypassing its cache of listings."""
        fs = self.fs
        fs.invalidate_cache()
        with self.errors(path):
            for _ in range(_LISTING_RETRIES if self.can.listing_races else 0):
                with contextlib.suppress(*self.can.listing_races):
                    return getattr(fs, method)(path, **arguments)
            return getattr(fs, method)(path, **arguments)

    def info(self, path: str) -> Info | None:
        """Return the Info of a file or folder, or None if it does not exist."""
        try:
            if not self.is_local:
                return Info.of(self._list("info", path))
            status = system.status(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Info(0, is_folder=True) if stat.S_ISDIR(status.st_mode) else Info.of_local(status)

    def is_unchanged(self, path: str, info: Info, *, afresh: bool = False) -> bool:
        """Tell whether a file still matches `info`. A recent answer may be reused, unless `afresh` is set."""
        now = time.monotonic()
        if not afresh and now - self._confirmed.get((path, info), -math.inf) < self.can.recheck_seconds:
            return True
        if self.info(path) != info:
            return False
        if self.can.recheck_seconds:
            self._confirmed[path, info] = now
        return True

    def is_pipe(self, path: str) -> bool:
        """Tell whether a path is a pipe or a device, such as /dev/stdin. It must exist and be no folder."""
        return self.is_local and not os.path.isfile(path)

    def names(self, folder: str) -> list[str]:
        """Return the sorted names of a folder's files and subfolders, or none if it does not exist."""
        try:
            if self.is_local:
                return sorted(os.listdir(folder))
            paths = (path.rstrip("/") for path in self._list("ls", folder, detail=False))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(posixpath.basename(path) for path in paths if path != folder)

    def files_in(self, folder: str) -> dict[str, Info]:
        """Return the Info of each file directly in a folder, by path."""
        try:
            return self._files({item["name"]: item for item in self._list("ls", folder, detail=True)})
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def files_under(self, folder: str) -> dict[str, Info]:
        """Return the Info of each file at any depth under a folder, by path."""
        if self.is_local:
            return dict(local_files(folder, (os.path.realpath(folder),)))
        return self._files(self._list("find", folder, detail=True))

    def matches(self, pattern: str) -> tuple[dict[str, Info], list[str]]:
        """Return the files that a glob matches, with their Info, and the folders that it matches."""
        found = self._list("glob", pattern, detail=True)
        return self._files(found), [path for path, item in found.items() if item["type"] == "directory"]

    def _files(self, listing: Mapping[str, Mapping[str, Any]]) -> dict[str, Info]:
        """Return the Info of each file in an fsspec listing, leaving out folders."""
        infos = {path: info for path, item in listing.items() if not (info := Info.of(item)).is_folder}
        # Some files are looked up again: an HTTP listing has only names, and fsspec gives the times of local
        # files in another form than `info` does.
        again = [path for path in infos if self.is_local or listing[path].get("size") is None]
        return infos | {path: info for path, info in zip(again, self.map(self.info, again)) if info}

    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        """Return the content of a file, or its bytes from `start` to `stop`."""
        if self.is_local:
            return local.read(path, start or 0, stop)
        with self.errors(path):
            if start is None:
                return self.fs.cat_file(path, **self.can.read_arguments)
            if self.can.read == capabilities.Read.HANDLE and self.can.lists_reliably:
                with self.fs.open(path, "rb") as file:  # `cat_file` may open a stream that cannot seek.
                    file.seek(start)
                    return file.read(-1 if stop is None else stop - start)
            return self.fs.cat_file(path, start=start, end=stop)

    def read_if_there(self, path: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        try:
            return self.read(path)
        except FileNotFoundError:
            return None

    def make_parent(self, path: str) -> None:
        """Create the folder that is to hold `path`, on a store that has folders."""
        if self.can.has_folders and (folder := posixpath.dirname(path)):
            self.fs.invalidate_cache()
            self.fs.makedirs(folder, exist_ok=True)

    def sync(self, paths: Iterable[str]) -> None:
        """Wait until these local files and folders are on the disk. A remote store has done that already."""
        for path in paths if self.is_local else ():
            with contextlib.suppress(FileNotFoundError, PermissionError):  # It is gone, or not ours to read.
                system.sync(path)

    def put(self, path: str, content: bytes) -> None:
        """Write a small file atomically, replacing any that exists."""
        self._write(path, content, exclusive=False)

    def create(self, path: str, content: bytes) -> bool:
        """Create a file atomically and durably. Return False if it already exists with other content.

        A create that raised an error may have taken effect, or still may, and S3 reports a lost race as a
        plain OSError. So the file is read back after any failure. If it is not there, the same create is sent
        again. Raises UnknownOutcomeError if that never settles it.
        """
        for pause in _CREATE_PAUSES:
            time.sleep(pause)
            try:
                self._write(path, content, exclusive=True)
                return True
            except Exception as error:
                failure = error
            try:
                return self.read(path) == content
            except Exception as error:
                if (
                    isinstance(error, FileNotFoundError | ForbiddenError)
                    and not pause
                    and self.is_definite_failure(failure)
                ):
                    raise failure from None
        raise UnknownOutcomeError(
            f"writing this file failed ({failure!r}), and it could not be read back. The outcome is unknown: "
            "it may exist, or still appear, so nothing was deleted. Look before you try again.",
            path=self.url(path),
        ) from failure

    def is_definite_failure(self, failure: BaseException) -> bool:
        """Tell whether a request that raised `failure` is certain not to take effect later."""
        return self.is_local or isinstance(failure, ForbiddenError | NotImplementedError)

    def _write(self, path: str, content: bytes, *, exclusive: bool) -> None:
        """Write a whole file in the store's atomic way. With `exclusive`, fail if the file exists."""
        self.make_parent(path)
        can = self.can
        with self.errors(path):
            if exclusive and not can.exclusive_create and self.info(path):
                raise FileExistsError(path)
            if exclusive and can.exclusive_create and not self.is_local:
                with _CREATE_LOCK if can.create_needs_lock else contextlib.nullcontext():
                    self.fs.pipe_file(path, content, mode="create")
            elif can.publish != Publish.RENAME:
                self.fs.pipe_file(path, content)
            else:
                temporary = local.temporary_beside(path)
                try:
                    with (open if self.is_local else self.fs.open)(temporary, "wb") as file:
                        file.write(content)
                    self.sync([temporary] if exclusive else [])
                    self.rename(temporary, path, exclusive=exclusive)
                    self.sync(_folders_above(path, 3) if exclusive else [])
                except BaseException:
                    with contextlib.suppress(Exception):
                        self.remove([temporary])
                    raise
        self.evict_from_cache(path)

    def rename(self, source: str, target: str, *, exclusive: bool = False) -> None:
        """Rename a file: in one step if the store can, and otherwise by copying and deleting.

        `exclusive` raises FileExistsError if the target exists, but only on a store that renames in one step.
        """
        if self.is_local:
            (local.link if exclusive else local.replace)(source, target)
            return
        with self.errors(target):
            if self.can.publish == Publish.RENAME:
                if exclusive and self.info(target):
                    raise FileExistsError(target)
                self.fs.mv(source, target)
            else:
                self._copy_remote(source, target)
                self.remove([source])
        self.evict_from_cache(target)

    def move(self, source: str, target: str) -> None:
        """Rename a file, keeping its own permissions and not the target's. The target's folder must exist."""
        if self.is_local:
            system.once_closed(os.replace, source, target)
        else:
            self.rename(source, target)

    def copy(self, source: str, target: str) -> None:
        """Copy a file to a new name. The file must never change, because a local copy may be a hard link."""
        self.make_parent(target)
        with contextlib.suppress(OSError):
            if self.is_local:
                return os.link(source, target)
        with self.errors(target):
            self._copy_remote(source, target)

    def _copy_remote(self, source: str, target: str) -> None:
        """Copy a file within the store. If the store cannot do that itself, go through a local file."""
        try:
            self.fs.cp_file(source, target)
        except NotImplementedError:  # A zonal GCS bucket cannot copy, so download the file and upload it.
            with tempfile.TemporaryDirectory() as folder:
                self.fs.get_file(source, f"{folder}/copy")
                self.fs.put_file(f"{folder}/copy", target)
        capabilities.wait_for_copy(self.fs, target)

    def abort_uploads(self, folder: str, is_orphan: Callable[[str], bool]) -> None:
        """Abort the unfinished uploads that `is_orphan` picks by their paths within `folder`."""
        with self.errors(folder):
            for path, abort in capabilities.unfinished_uploads(self.fs, folder):
                if is_orphan(relative(folder, path)):
                    with contextlib.suppress(FileNotFoundError):
                        abort()

    def modified(self, path: str) -> datetime.datetime | None:
        """Return when a file was last modified, or None if it is missing or the store does not say."""
        with contextlib.suppress(FileNotFoundError, NotImplementedError), self.errors(path):
            time = self.fs.modified(path)
            return time if time.tzinfo else time.replace(tzinfo=datetime.UTC)
        return None

    def remove(self, paths: Iterable[str]) -> None:
        """Delete these files, ignoring missing ones. Paths are literal, not globs as in `fs.rm`."""

        def remove_one(path: str) -> None:
            try:
                with self.errors(path):
                    self.fs.rm_file(path)
            except FileNotFoundError:
                pass
            except Exception:  # It may be gone anyway: FTP has no FileNotFoundError, and replies get lost.
                if self.info(path):
                    raise

        self.map(remove_one, list(paths))

    def remove_empty_folders(self, root: str, folders: Iterable[str]) -> None:
        """Remove these folders, which are relative to `root`, and their parents below it, if they are empty.

        This does nothing on a remote store.
        """
        if not self.is_local:
            return
        for folder in sorted(set(folders), reverse=True):
            with contextlib.suppress(OSError):
                while folder:
                    os.rmdir(join(root, folder))
                    folder = posixpath.dirname(folder)

    def prune(self, root: str, hidden: str, *, itself: bool) -> None:
        """Remove the empty local folders that a failed first write has made under `root`.

        Those are the partition folders, any folder named `hidden`, and `root` too if `itself` is true.

        """
        if not self.is_local:
            return
        for folder, _, _ in os.walk(root, topdown=False):
            if (
                "=" in folder[len(root) :]
                or posixpath.basename(folder) == hidden
                or (itself and folder == root)
            ):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)

    def links_out(self, root: str, name: str) -> bool:
        """Tell whether a symbolic link puts the folder of the file `name` outside `root`."""
        if not self.is_local or "/" not in name:
            return False
        return not is_inside(system.real(join(root, posixpath.dirname(name))), system.real(root))

    def evict_from_cache(self, path: str) -> None:
        """Drop a file that was replaced from the user's cache."""
        if capabilities.is_cache(fs := self.data_fs):
            cached = fs._check_file(path)
            if isinstance(cached, str):  # simplecache keeps no metadata, which pop_from_cache needs.
                os.unlink(cached)
            else:
                fs.pop_from_cache(path)

    def check_can_commit(self, path: str, single_writer: bool) -> None:
        """Raise unless racing commits are safe on this store, or the user has said that there are none."""
        if not (self.can.exclusive_create or single_writer):
            raise OptionError(
                f"{type(self.fs).__name__} has no exclusive create, so two writers at once can lose a "
                "commit. If only one ever writes at a time, pass single_writer=True.",
                path=self.url(path),
            )


LOCAL = FileStore(LocalFileSystem())
