"""Writing to one file, which is replaced atomically, or to the user's open file, which is not."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from arrow_tfr_errors import OptionError
from arrow_tfr_storage.filesystem import FileStore, join

from .._dataset import manifest
from .._dataset.manifest import FILE, Description, Manifest
from .._dataset.names import companion_names, escape_glob
from .._dataset.operations import conflict_error
from .._io.entry import FileEntry
from .._io.upload import Upload
from .._io.writer import Block, Companions, CompressionSettings, write_blocks
from .destination import CommittedFiles, Destination, refuse_existing
from .options import ERROR, IGNORE, WriteOptions


def refuse_pipe(store: FileStore, path: str) -> None:
    """Raise if an existing path is a device or a pipe."""
    if store.is_pipe(path):
        raise OptionError(
            "this is a device or a pipe, not a file. Open it with 'wb' and pass that.", path=path
        )


class FileDestination(Destination):
    """A single file. Both the file and its manifest are complete before either is published."""

    def __init__(self, store: FileStore, path: str, options: WriteOptions, *, exists: bool) -> None:
        self.url, self.options, self.holds_data = store.url(path), options, exists
        self._store, self._path = store, path
        self._uploads: list[Upload] = []
        self._companions: Companions = None, None
        if exists:
            refuse_pipe(store, path)
        if exists and options.mode == ERROR:
            raise refuse_existing(self.url, "file", '"overwrite" or "ignore"')
        if exists and options.adds_to_data:
            raise OptionError(
                f"mode={options.mode!r} needs a dataset folder, and this is one file. End a path in '/'.",
                path=self.url,
            )

    def _upload(self, path: str, *, exclusive: bool = False) -> Upload:
        """Start an upload that `abort` will discard. An `exclusive` one cannot replace an existing file."""
        self._uploads.append(Upload(self._store, path, exclusive=exclusive))
        return self._uploads[-1]

    def write(self, blocks: Iterable[Block], task: int, packing: CompressionSettings) -> list[FileEntry]:
        must_be_new = self.options.mode in (ERROR, IGNORE) or self.options.adds_to_data
        upload = self._upload(self._path, exclusive=must_be_new)
        entry, self._companions = write_blocks(
            upload, posixpath.basename(self._path), blocks, packing, is_alone=True
        )
        upload.close()
        return [entry]

    def commit(self, entries: Sequence[FileEntry], description: Description) -> CommittedFiles:
        sidecar = manifest.path_of(FILE, self._path)
        if self.options.manifest:
            self._upload(sidecar).write(
                Manifest(write_id=None, files=tuple(entries), description=description).to_bytes()
            )
            self._uploads[-1].close()
        try:
            self._uploads[0].publish()
        except FileExistsError:
            raise conflict_error(self.url) from None
        committed = self.existing_files()
        committed.description = description
        with committed.despite_failure(
            str(self.url), "its manifest is not up to date. Write it again for its types"
        ):
            try:
                if self.options.manifest:
                    self._uploads[1].publish()
                else:
                    self._store.remove([sidecar])
            except Exception:
                self.abort(None)
                self._store.remove([sidecar])  # The old manifest might be taken to describe the new file.
                raise
        with committed.despite_failure(str(self.url), "its index is not up to date. Run `arrow-tfr index`"):
            for name, content in zip(companion_names(entries[0].path), self._companions):
                path = join(posixpath.dirname(self._path), name)
                if content and self.options.manifest:
                    self._store.put(path, content)
                elif self.holds_data:
                    self._store.remove([path])
        return committed

    def abort(self, error: BaseException | None) -> None:
        for upload in self._uploads:
            upload.discard()

    def existing_files(self) -> CommittedFiles:
        return CommittedFiles(
            [self._store.location(self._path)], self._store.location(escape_glob(self._path))
        )


class StreamDestination(Destination):
    """A file that the user has opened. It gets no manifest, and an abort cannot undo what was written."""

    def __init__(self, file: Any, options: WriteOptions) -> None:
        if options.needs_folder or options.mode:
            raise OptionError(
                "mode, partition_on, max_*_per_file, if_version and keep_history need a path, not an open "
                "file."
            )
        self.url, self.options, self._file = None, options, file

    def write(self, blocks: Iterable[Block], task: int, packing: CompressionSettings) -> list[FileEntry]:
        return [write_blocks(self._file, "", blocks, packing)[0]]

    def commit(self, entries: Sequence[FileEntry], description: Description) -> CommittedFiles:
        return CommittedFiles([], "", description)

    def abort(self, error: BaseException | None) -> None:
        pass

    def existing_files(self) -> CommittedFiles:
        return CommittedFiles([], "")
