"""Resolving a source with a read's options, and finding the rows that were written since a version."""

import dataclasses
import os
from typing import Any

import numpy as np

from arrow_tfr_errors import ErasedVersionError, OptionError
from arrow_tfr_storage.filesystem import locate

from .._dataset.log import Log, State
from .._dataset.manifest import Manifest
from .._dataset.snapshot import DataFile, Snapshot
from .._dataset.sources import take_snapshot
from .._dataset.versions import log_of, number_of, snapshot_with
from .._io.entry import FileEntry
from .._io.subset import RecordSubset
from .keys import KeySet
from .matching import Matcher
from .options import ReadOptions

_WRITES_ROWS, _KEEPS_ROWS = ("append", "upsert"), ("compact", "tag", "untag")


def resolve_source(source: Any, options: ReadOptions, *, allow_missing: bool = False) -> Snapshot:
    """Return the snapshot of a source, for the version, the split or the changes that the options name."""
    if options.since_version is None or isinstance(source, Snapshot):
        return take_snapshot(
            source,
            options.storage_options,
            version=options.version,
            split=options.split,
            allow_missing=allow_missing,
        )
    paths = source if isinstance(source, list | tuple) else [source]
    if len(paths) != 1 or not isinstance(paths[0], str | os.PathLike) or options.split:
        raise OptionError("since_version= needs the path of one dataset folder.")
    log = log_of(*locate(paths[0], options.storage_options))
    state = log.state_at(number_of(log, options.version or log.newest))
    return _written_since(log, number_of(log, options.since_version), state, options.threads)


def _written_since(log: Log, since: int, state: State, threads: int) -> Snapshot:
    """Return the rows that later appends and upserts wrote, and that `state` still has.

    They are read from the files that first held them, so a compaction makes no difference.
    """
    url = log.store.url(log.root)
    if since > state.version:
        raise OptionError(
            f"since_version={since} is later than version {state.version}, which is read.", path=url
        )
    versions = range(since + 1, state.version + 1)
    commits = dict(zip(versions, log.commits(versions)))
    entries = [
        entry for version, commit in commits.items() for entry in _written_by(commit, version, state, url)
    ]
    snapshot = snapshot_with(log, state, entries, f"the commits after version {since}")
    files = {file.path: file for file in snapshot.files}
    for version, commit in commits.items():
        own = [file for file in snapshot.files if file.entry and file.entry.written == version]
        earlier = [
            file
            for file in files.values()
            if file.entry and file.entry.written < version and file.entry.path not in state.entries
        ]
        if commit.on and own and earlier:
            keys = KeySet(own, state.description, commit.on, threads)
            matcher = Matcher(keys.conversion, keys.options)
            files |= {file.path: _without_matches(file, matcher) for file in keys.may_hold(earlier)}
    return snapshot.with_files(list(files.values()))


def _without_matches(file: DataFile, matcher: Matcher) -> DataFile:
    """Return a file whose chosen rows no longer include those that match."""
    left = matcher.passing(dataclasses.replace(file, chosen=None), is_inverted=True)
    if not (file.chosen and left.chosen):
        return left if left.chosen else file
    bits = np.bitwise_and(*(np.frombuffer(each.bits or b"", np.uint8) for each in (file.chosen, left.chosen)))
    count = int(np.unpackbits(bits, count=left.chosen.stop, bitorder="little").sum())
    return dataclasses.replace(file, chosen=RecordSubset(0, left.chosen.stop, count, bits.tobytes()))


def _written_by(commit: Manifest, version: int, state: State, url: str) -> list[FileEntry]:
    """Return the files of new rows that a commit wrote. Raise if it changed rows in any other way."""
    if commit.operation in _KEEPS_ROWS:
        return []
    if version > 1 and commit.operation not in _WRITES_ROWS:
        raise OptionError(
            f"version {version} is {commit.operation or 'write'!r}, which changed rows in a way that "
            f"since_version cannot show. Read the whole dataset, and go on from "
            f"since_version={state.version}.",
            path=url,
        )
    is_of_release_0_1 = commit.written is None and (commit.origin or version == 1) and not commit.erased
    if is_of_release_0_1:
        return [entry.replace(written=version) for entry in commit.files]
    entries = [
        entry
        for entry in (state.entries.values() if commit.erased else commit.files)
        if entry.written == version
    ]
    if sum(entry.rows for entry in entries) != commit.written:
        raise ErasedVersionError(
            f"since_version= needs the files that version {version} wrote, which were replaced and then "
            f"erased by a vacuum. Read the whole dataset, and go on from since_version={state.version}.",
            path=url,
        )
    return entries
