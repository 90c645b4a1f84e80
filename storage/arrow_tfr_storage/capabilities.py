"""What each kind of filesystem guarantees. No other module tells filesystems apart."""

import dataclasses
import enum
import functools
import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from arrow_tfr_errors import StorageError


class Publish(enum.Enum):
    """How a filesystem keeps a file from appearing under its name until it is complete."""

    RENAME = enum.auto()  # The file is written under a hidden name and then renamed.
    COMMIT = enum.auto()  # It streams to the store, which shows it at `commit` and never at `close`.
    CLOSE = enum.auto()  # Closing publishes it, even after an error, so it is sent only when complete.


class Read(enum.Enum):
    """How a read stays on one version of a file that is being replaced."""

    HANDLE = enum.auto()  # An open file keeps its old content.
    WHOLE = enum.auto()  # One request fetches the whole file.
    RANGES = enum.auto()  # Each range is a request, after which the file's version is checked again.


@dataclasses.dataclass(frozen=True)
class Capabilities:
    """What one kind of filesystem guarantees, and how to make requests to it."""

    publish: Publish
    read: Read
    exclusive_create: bool = False  # It can create a file only if none exists, in one atomic step.
    is_local: bool = False  # The os module works on its paths, and a failed call never takes effect later.
    # Its create checks and then writes. A lock makes that atomic, since only this process sees the files.
    create_needs_lock: bool = False
    has_folders: bool = True  # A folder has to be made before a file can be put in it.
    requests_at_once: int = 64
    lists_reliably: bool = True
    # What a listing raises if another thread adds or deletes a file meanwhile. It is then tried again.
    listing_races: tuple[type[Exception], ...] = ()
    recheck_seconds: float = 0  # how long a file is assumed unchanged, on stores where checks use a quota
    read_arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # for whole-file `cat_file`


_OBJECT_STORE = Capabilities(Publish.COMMIT, Read.RANGES, exclusive_create=True, has_folders=False)
_ONE_STREAM = Capabilities(Publish.CLOSE, Read.HANDLE, requests_at_once=1)

# The keys are class names, so that no client has to be imported. Subclasses inherit their base's entry.
_KNOWN = {
    "LocalFileSystem": Capabilities(Publish.RENAME, Read.HANDLE, True, is_local=True, requests_at_once=1),
    "MemoryFileSystem": Capabilities(
        Publish.CLOSE,
        Read.WHOLE,
        True,
        create_needs_lock=True,
        has_folders=False,
        listing_races=(KeyError, RuntimeError),
    ),
    "S3FileSystem": _OBJECT_STORE,
    "GCSFileSystem": _OBJECT_STORE,
    "AzureBlobFileSystem": dataclasses.replace(_OBJECT_STORE, publish=Publish.CLOSE),
    "HfFileSystem": Capabilities(
        Publish.CLOSE, Read.RANGES, has_folders=False, requests_at_once=8, recheck_seconds=60
    ),
    "HTTPFileSystem": Capabilities(Publish.CLOSE, Read.RANGES, has_folders=False, lists_reliably=False),
    "ArrowFSWrapper": Capabilities(Publish.RENAME, Read.HANDLE),
    "SMBFileSystem": _ONE_STREAM,  # Neither SMB's rename nor WebHDFS's replaces an existing file.
    "WebHDFS": Capabilities(Publish.CLOSE, Read.RANGES),
    "SFTPFileSystem": Capabilities(Publish.RENAME, Read.HANDLE, requests_at_once=1),
    "FTPFileSystem": Capabilities(Publish.RENAME, Read.RANGES, requests_at_once=1),
    "AbstractArchiveFileSystem": _ONE_STREAM,
    "CachingFileSystem": _ONE_STREAM,
}


def capabilities_of(class_: type[AbstractFileSystem]) -> Capabilities:
    """Return the capabilities of a filesystem class.

    An unknown class is trusted to rename or create exclusively only if it implements that itself.
    """
    known = next((_KNOWN[base.__name__] for base in class_.__mro__ if base.__name__ in _KNOWN), None)
    if known is None:
        renames = class_.mv is not AbstractFileSystem.mv
        return Capabilities(
            Publish.RENAME if renames else Publish.CLOSE,
            Read.RANGES,
            exclusive_create="mode" in _own_parameters(class_, "pipe_file"),
        )
    if _inherits_from(class_, "S3FileSystem") and "max_concurrency" in _own_parameters(class_, "cat_file"):
        # Without this, s3fs makes an extra request for the file's size.
        return dataclasses.replace(known, read_arguments={"max_concurrency": 1})
    return known


def _inherits_from(class_: type, name: str) -> bool:
    """Tell whether the class, or one of its bases, has this name."""
    return any(base.__name__ == name for base in class_.__mro__)


def _own_parameters(class_: type[AbstractFileSystem], method: str) -> Mapping[str, Any]:
    """Return the parameters of a filesystem's method, or none if it inherits that method from fsspec.

    The inherited ones cannot be trusted: fsspec's `pipe_file` takes mode="create", but it checks and then
    writes, which is not atomic.
    """
    function = getattr(class_, f"_{method}" if class_.async_impl else method)
    is_inherited = function.__module__ in ("fsspec.spec", "fsspec.asyn")
    return {} if is_inherited else inspect.signature(function).parameters


def default_options(class_: type[AbstractFileSystem], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the storage options for a new client: the user's, with our defaults filled in."""
    options = dict(given)
    if class_.async_impl:  # A cached listing hides what others have written, even from reads of one key.
        options.setdefault("use_listings_cache", False)
    if _inherits_from(class_, "S3FileSystem"):  # botocore's default is only 10 connections.
        pool = {"max_pool_connections": capabilities_of(class_).requests_at_once}
        options["config_kwargs"] = pool | (options.get("config_kwargs") or {})
    return options


def is_cache(fs: AbstractFileSystem) -> bool:
    """Tell whether this is one of fsspec's caching wrappers.

    Such a wrapper drops mode="create" and serves old content, so it is used only for reading data.
    """
    return _inherits_from(type(fs), "CachingFileSystem")


def can_hold_back(fs: AbstractFileSystem, path: str) -> bool:
    """Tell whether an upload to this path is sure to stay hidden until it is committed.

    A zonal GCS bucket shows a file as it is written. A user may have no right to ask which kind a bucket is.
    """
    if not _inherits_from(type(fs), "GCSFileSystem"):
        return True
    try:
        return fs.info(path.partition("/")[0]).get("storageClass") not in (None, "RAPID")
    except Exception:
        return False


def wait_for_copy(fs: AbstractFileSystem, target: str) -> None:
    """Wait until a copy to `target` is complete. This is for Azure, whose client only starts a copy."""
    if not _inherits_from(type(fs), "AzureBlobFileSystem"):
        return

    async def status() -> str | None:
        async with fs.service_client.get_blob_client(*fs.split_path(target)[:2]) as blob:
            return (await blob.get_blob_properties()).copy.status

    pause = 0.05
    while (found := sync(fs.loop, status)) == "pending":
        time.sleep(pause)
        pause = min(2 * pause, 2)
    if found not in (None, "success"):
        raise StorageError(f"a copy to this file ended as {found!r}.", path=fs.unstrip_protocol(target))


def unfinished_uploads(fs: AbstractFileSystem, folder: str) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield the path of each multipart upload under an S3 folder, and a call that aborts it."""
    if not _inherits_from(type(fs), "S3FileSystem"):
        return
    bucket, _, prefix = f"{folder}/".partition("/")
    for asked in dict.fromkeys([prefix, ""]):  # MinIO takes only a whole key as the prefix, or none.
        page: dict[str, Any] = {"IsTruncated": True}
        while page.get("IsTruncated"):
            markers = {
                name: page[f"Next{name}"] for name in ("KeyMarker", "UploadIdMarker") if f"Next{name}" in page
            }
            page = fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=asked, **markers)
            for upload in page.get("Uploads", ()):
                if upload["Key"].startswith(prefix):
                    names = {"Bucket": bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
                    abort = functools.partial(fs.call_s3, "abort_multipart_upload", **names)
                    yield f"{bucket}/{upload['Key']}", abort
        if page.get("Uploads"):
            return


def without_selector(fs: AbstractFileSystem, path: str) -> str:
    """Return the path without its HTTP query or GCS generation number."""
    if _inherits_from(type(fs), "HTTPFileSystem"):
        return path.partition("?")[0]
    name, mark, generation = path.rpartition("#")
    return name if mark and generation.isdecimal() and _inherits_from(type(fs), "GCSFileSystem") else path


def is_forbidden(error: BaseException | None) -> bool:
    """Tell whether an error means that access was denied.

    Each client reports that in its own way. fsspec's HTTP client gives it as the cause of a
    FileNotFoundError.
    """
    if error is None:
        return False
    status = (
        getattr(error, "status", None) or getattr(error, "status_code", None) or getattr(error, "code", None)
    )
    if isinstance(error, PermissionError) or status in (401, 403):
        return True
    if type(error) is FileNotFoundError:
        return is_forbidden(error.__cause__)
    return type(error) is OSError and str(error).startswith("Forbidden")
