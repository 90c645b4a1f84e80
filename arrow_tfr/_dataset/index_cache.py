"""Where indexes that were built for a read are kept: in `index_dir`, or else in the user's cache folder."""

import contextlib
import dataclasses
import datetime
import hashlib
import json
import os
import posixpath
import secrets
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from arrow_tfr_errors import StorageError
from arrow_tfr_storage.filesystem import FileStore, join, locate

from .._io.files import File
from .._io.index import SMALL
from .._io.upload import Upload
from .._warnings import warn_all
from .markers import PendingWrite

_PATIENCE = 30  # seconds to wait for another machine's claim, and one more for each 5 MB of the file


@dataclasses.dataclass(frozen=True)
class IndexCache:
    """A folder of indexes, named by what identifies their data files. It may be shared."""

    store: FileStore
    root: str
    is_shared: bool

    @classmethod
    def at(cls, index_dir: str | None, storage_options: Mapping[str, Any] | None) -> "IndexCache":
        """Return the cache in `index_dir` or, if that is None, the user's private one."""
        if index_dir is not None:
            return cls(*locate(index_dir, storage_options), True)
        folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return cls(*locate(os.path.join(folder, "arrow-tfr", "index"), None), False)

    def path_of(self, file: File, kind: str) -> str | None:
        """Return the path of one kind of index of a file, or None if the file has no version to key on."""
        if not (file.store and file.info.version) or file.size < SMALL:
            return None
        identity: tuple[Any, ...] = file.location, file.info.version
        if self.is_shared:  # Other machines may reach the file by another path.
            version = file.info.version[0] if file.is_local else file.info.version
            identity = posixpath.basename(file.path), file.info.stamp or (version, file.edges())
        return join(self.root, hashlib.sha256(ascii((kind, file.size, identity)).encode()).hexdigest())

    def put(self, path: str, content: bytes, file: File) -> None:
        """Store an index. A failure is harmless, so it gives at most a warning."""
        try:
            if not self.is_shared:  # Restart points hold row data.
                os.makedirs(self.root, 0o700, exist_ok=True)
                os.chmod(self.root, 0o700)
            put_like(self.store, path, content, file, 0o777 if self.is_shared else 0o600)
        except (OSError, StorageError) as error:
            if self.is_shared:
                warn_all(
                    [
                        f"{self.store.url(self.root)}: index_dir cannot be written "
                        f"({type(error).__name__}), so each process indexes the files for itself."
                    ]
                )

    @contextlib.contextmanager
    def claim(self, path: str, file: File) -> Iterator[bool]:
        """Yield whether this process is to build an index, which is so unless another is building it now."""
        claim, own = (
            f"{path}.claim",
            json.dumps(
                json.loads(PendingWrite.of_this_process(None).to_bytes()) | {"id": secrets.token_hex(6)}
            ).encode(),
        )
        is_mine = True
        with contextlib.suppress(OSError, StorageError):
            if self.is_shared and not self.store.create(claim, own):
                is_running = PendingWrite.from_bytes(self.store.read(claim)).is_running()
                began, timeout = self.store.modified(claim), datetime.timedelta(seconds=timeout_for(file))
                is_mine = (
                    is_running is False or not began or datetime.datetime.now(datetime.UTC) - began > timeout
                )
        try:
            yield is_mine
        finally:
            if is_mine and self.is_shared:
                with contextlib.suppress(OSError, StorageError):
                    self.store.remove([claim])


def timeout_for(file: File) -> float:
    """Return how many seconds to wait for another process to index a file."""
    return _PATIENCE + file.size / 5e6


def put_like(store: FileStore, path: str, content: bytes, file: File, most: int = 0o777) -> None:
    """Store an index of a file. A local one gets at most that file's permissions, and at most `most`."""
    mode = most & (stat.S_IMODE(os.stat(file.path).st_mode) | 0o600 if file.is_local else 0o666)
    upload = Upload(store, path, mode=mode if store.is_local else None)
    try:
        upload.write(content)
        upload.publish()
    except BaseException:
        upload.discard()
        raise
