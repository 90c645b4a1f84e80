"""A write to one file, which is replaced in one step."""

import contextlib
import posixpath
from collections.abc import Callable, Iterable

from fsspec import AbstractFileSystem

from arrow_tfr_registry.errors import OptionError
from arrow_tfr_registry.filesystem import is_pipe, url_of

from . import manifest
from .dataset import APPEND, ERROR, OVERWRITE_PARTITIONS, refuse_existing
from .manifest import FILE, Description, Manifest
from .sink import Block, Draft, Packing, remove, write_file


def check_replaceable(fs: AbstractFileSystem, path: str, mode: str | None) -> None:
    """For a path that exists."""
    url = url_of(fs, path)
    if is_pipe(fs, path):
        raise OptionError(
            "this is a device or a pipe, not a file. Open it with 'wb' and pass that.", path=url
        )
    if mode == ERROR:
        raise refuse_existing(url, "file", '"overwrite" or "ignore"')
    if mode in (APPEND, OVERWRITE_PARTITIONS):
        raise OptionError(
            f"mode={mode!r} needs a dataset folder, and this is one file. End a path in '/'.", path=url
        )


def write_single(
    fs: AbstractFileSystem,
    path: str,
    blocks: Iterable[Block],
    packing: Packing,
    describe: Callable[[], Description],
    with_manifest: bool,
) -> Manifest:
    """`describe` is asked after the last block. Both files are complete before either is published."""
    sidecar = manifest.path_of(FILE, path)
    with contextlib.ExitStack() as on_failure:
        data, entry = write_file(fs, path, posixpath.basename(path), blocks, packing)
        on_failure.callback(data.discard)
        result = Manifest(describe(), (entry,))
        if with_manifest:
            notes = Draft(fs, sidecar)
            on_failure.callback(notes.discard)
            notes.file.write(result.to_bytes())
            notes.file.close()
        data.publish()
        notes.publish() if with_manifest else remove(fs, [sidecar])
        on_failure.pop_all()
    return result
