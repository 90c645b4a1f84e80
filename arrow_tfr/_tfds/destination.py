"""Writing a TFDS folder. Each split is a write job into a staging folder, and one swap commits them all."""

import contextlib
import dataclasses
import json
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import crc32c

from arrow_tfr_errors import ConflictError, CorruptRecordError, DestinationExistsError, OptionError
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.tfds_folder import FEATURES, INFO, read_fields
from arrow_tfr_storage.filesystem import FileStore, join, relative
from arrow_tfr_storage.listing import Info

from .._dataset.log import Log
from .._dataset.manifest import Description, Manifest
from .._dataset.names import FOLDER, LONGEST_NAME, escape_glob, with_companions
from .._dataset.snapshot import DataFile
from .._io.entry import FileEntry
from .._io.writer import Block, CompressionSettings
from .._scan.options import ReadOptions
from .._warnings import warn_all
from .._write.destination import (
    CommittedFiles,
    Destination,
    files_removed,
    new_write_id,
    refuse_existing,
    result_of,
)
from .._write.options import IGNORE, OVERWRITE
from .._write.parts import NewFiles, PartWriter
from .._write.result import WriteResult
from .._write.swap import Swap, staged_companions
from .features import FeatureSurvey, feature_files
from .folder import MANIFEST, STAGED_NAMES, TEMPLATE, TfdsFolder, payload_bytes, shard_name


class SplitDestination(Destination):
    """The destination of one split, which writes shards into the staging folder.

    Its `commit` only records them in `files`. TfdsDestination then publishes all the splits together.
    """

    def __init__(self, swap: Swap, split: str) -> None:
        self.url, self._swap, self._prefix = f"{swap.url}, split {split!r}", swap, new_write_id()
        self.files: list[DataFile] = []

    def write(
        self, blocks: Iterable[Block] | None, task: int, packing: CompressionSettings
    ) -> list[FileEntry]:
        with NewFiles.under(self._swap.store, self._swap.staging, staged_companions) as files:
            PartWriter(files, f"part-{task:05d}", self._prefix, packing, self.options).write(blocks)
        return files.entries

    def written_file(self, entry: FileEntry) -> DataFile:
        return DataFile(self._swap.store, join(self._swap.staging, entry.path), Info(entry.bytes))

    def commit(self, entries: Sequence[FileEntry], description: Description) -> CommittedFiles:
        with CompressionSettings.of(None, None, 1) as packing:
            entries = entries or self.write(None, 0, packing)
        self.files = [
            dataclasses.replace(self.written_file(entry), entry=entry, checked=True, description=description)
            for entry in entries
        ]
        return CommittedFiles([], "", description)

    def abort(self, error: BaseException | None) -> None:
        """Do nothing, because TfdsDestination removes the whole staging folder after a failure."""

    def existing_files(self) -> CommittedFiles:
        return CommittedFiles([], "")


class TfdsDestination:
    """A TFDS folder to write. The constructor inspects it, and raises if the mode forbids the write."""

    def __init__(self, store: FileStore, root: str, mode: str | None, info: Mapping[str, Any]) -> None:
        self._store, self._root, self._mode, self._info = store, root, mode, info
        self.url = store.url(root)
        self._swap = Swap(store, join(root, INFO), self.url)
        found = store.info(root)
        if found and not found.is_folder:
            raise DestinationExistsError("this is a file, and TFDS needs a folder.", path=self.url)
        self._is_new = found is None
        existing_files = self._visible_files()
        is_moving = Log(store, root).staging_of_move(self._swap.subject) is not None
        self.is_ignored = mode == IGNORE and (INFO in existing_files or is_moving)
        if (existing_files or is_moving) and mode not in (OVERWRITE, IGNORE):
            raise refuse_existing(self.url, "folder", '"overwrite" or "ignore"')
        if existing_files and not (is_moving or INFO in existing_files or FEATURES in existing_files):
            raise DestinationExistsError(
                "this folder holds something else, not a TFDS dataset. Write elsewhere.", path=self.url
            )
        self._old_shards = self._existing_shards() if INFO in existing_files or is_moving else []

    def _visible_files(self) -> set[str]:
        """Return the folder's files as relative paths, leaving out those that begin with a dot."""
        names = (relative(self._root, path) for path in self._store.files_under(self._root))
        return {name for name in names if not name.startswith(".")}

    def _existing_shards(self) -> list[str]:
        """Return the names of the existing dataset's shards, or none if its metadata is unreadable."""
        # A folder that is half replaced can still be overwritten.
        with contextlib.suppress(CorruptRecordError, FileNotFoundError):
            splits = TfdsFolder.at(self._store, self._root).splits()
            return [name for split in splits.values() for name in split.names]
        return []

    def _describe_shards(self, shards: Iterable[str]) -> CommittedFiles:
        """Return the locations of these shard files, and a glob that matches all the splits."""
        pattern = self._store.location(join(escape_glob(self._root), f"{self._info['name']}-*.tfrecord-*"))
        return CommittedFiles([self._store.location(join(self._root, name)) for name in shards], pattern)

    def skipped_result(self) -> WriteResult:
        """Return the result of a write that mode="ignore" has skipped."""
        return result_of(self._describe_shards(self._old_shards), [])

    def write(
        self,
        writers: Mapping[str, Callable[[Destination], WriteResult]],
        schema: Schema,
        options: ReadOptions,
    ) -> WriteResult:
        """Run each split's writer, and commit the folder. `options` are for reading the shards back."""
        try:
            splits = {name: SplitDestination(self._swap, name) for name in writers}
            warnings = [text for name, write in writers.items() for text in write(splits[name]).warnings]
            survey = FeatureSurvey(
                schema, [file for split in splits.values() for file in split.files], options
            )
            texts = feature_files(schema, survey.nodes)
            warn_all(survey.warnings)
            return self._commit(splits, texts, [*dict.fromkeys(warnings), *survey.warnings])
        except BaseException as error:
            with contextlib.suppress(Exception):
                self._swap.abort()
                if self._is_new:
                    self._store.remove_empty_folders(
                        posixpath.dirname(self._root), [posixpath.basename(self._root)]
                    )
            if isinstance(error, ConflictError) and self._mode == IGNORE:
                return self.skipped_result()
            raise

    def _commit(
        self, splits: Mapping[str, SplitDestination], texts: dict[str, str], warnings: list[str]
    ) -> WriteResult:
        """Stage the metadata files, and then move the shards and the metadata into place.

        `texts` holds the content of features.json and of the label files, by file name.
        """
        store, swap = self._store, self._swap
        staged = swap.staged()
        sources: dict[str, str] = {}  # the staged name of each shard
        entries, split_infos = [], []
        for split, destination in splits.items():
            own = [file.entry for file in destination.files if file.entry]
            for number, entry in enumerate(own):
                if entry.path not in staged:
                    raise files_removed(self.url)
                name = shard_name(TEMPLATE, self._info["name"], split, number, len(own))
                sources[name] = entry.path
                entries.append(entry.replace(path=name, stamp=staged[entry.path].stamp))
            lengths, size = [str(entry.rows) for entry in own], str(payload_bytes(own))
            split_infos.append(
                {"name": split, "shardLengths": lengths, "numBytes": size, "filepathTemplate": TEMPLATE}
            )
        name = max(sources, key=len)
        if len(name) > LONGEST_NAME:
            raise OptionError(
                f"the shard {name!r:.60} would have too long a name. Shorten the dataset's or split's."
            )
        info = json.dumps({**self._info, "fileFormat": "tfrecord", "splits": split_infos}, indent=2)
        contents = {name: text.encode() for name, text in (texts | {INFO: info}).items()}
        documents = [FileEntry(n, 0, len(data), crc32c.crc32c(data), 0, None) for n, data in contents.items()]
        manifest = Manifest(write_id=swap.write_id, files=(*entries, *documents), description=Description())
        hidden = {MANIFEST: manifest.to_bytes(), STAGED_NAMES: json.dumps(sources).encode()}
        store.map(
            lambda item: store.put(join(swap.staging, item[0]), item[1]), [*(contents | hidden).items()]
        )

        def publish(name: str, folder: str = self._root) -> None:
            """Copy a small file out of the staging folder. This fails once another write has taken over."""
            store.put(join(folder, name), store.read(join(swap.staging, name)))

        committed = self._describe_shards(sources)
        committed.description = Description(Schema(read_fields(store, swap.staging, {})[0]))

        def move_files() -> None:
            """Replace the old dataset's files with the staged ones.

            dataset_info.json is removed first and written last, so that TFDS never sees a mixture.
            """
            existing_files, had_manifest = (
                self._visible_files(),
                store.info(join(self._root, f"{FOLDER}/{MANIFEST}")),
            )
            # If our staged files are gone, another write has taken over, and the listed files may be its own.
            if not store.info(join(swap.staging, INFO)):
                raise FileNotFoundError
            store.remove([join(self._root, INFO)] if INFO in existing_files else [])
            old = existing_files - sources.keys() - contents.keys()
            stale = [
                n for n in old if n.endswith(".labels.txt") or ".tfrecord-" in n or n in self._old_shards
            ]
            store.remove(join(self._root, name) for name in with_companions(stale))
            # After a race, an earlier write's copy may still land. The manifest lets readers notice that.
            if len(markers) > 1:
                publish(MANIFEST, join(self._root, FOLDER))
            elif had_manifest:
                store.remove([join(self._root, f"{FOLDER}/{MANIFEST}")])
            store.map(
                lambda name: store.move(join(swap.staging, sources[name]), join(self._root, name)), [*sources]
            )
            store.map(publish, list(texts))
            publish(INFO)

        markers = swap.take_turn(self._mode == OVERWRITE, lambda: store.info(join(self._root, INFO)))
        swap.move(markers, move_files)
        with committed.despite_failure(self.url, "its indexes are not up to date. Run `arrow-tfr index`"):
            store.map(
                lambda name: swap.place_companions(sources[name], name, staged, name in self._old_shards),
                [*sources],
            )
        swap.finish(markers, committed)
        return result_of(committed, entries, warnings)
