"""Snapshots: the files that a source had when it was resolved, and what their manifests say of them."""

import dataclasses
import posixpath
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

import crc32c

from arrow_tfr_errors import CorruptRecordError, LossWarning, listing
from arrow_tfr_storage.capabilities import without_selector
from arrow_tfr_storage.filesystem import FileStore, join
from arrow_tfr_storage.threads import ordered_map

from .._io.files import File, requests_at_once
from .._io.frames import FrameOptions
from .._io.survey import survey
from .._warnings import warn_all
from . import manifest
from .manifest import Description
from .names import RETIRED, retired_name

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, slots=True)
class DataFile(File):
    """A File together with what its manifest says of its schema."""

    description: Description | None = None
    # The path of its manifest, if it is a single file or a shard. That manifest is read only when needed.
    sidecar: str | None = None

    @property
    def is_known(self) -> bool:
        return self.description is not None

    @property
    def is_alone(self) -> bool:
        """Whether it was written singly, and not as a part of a dataset or a shard set."""
        return bool(self.sidecar and posixpath.basename(self.sidecar).startswith(f"{manifest.FILE}."))

    def moved(self) -> "DataFile | None":
        """Return this file at its place among the retired files, or None if it is not there."""
        if not (self.store and self.entry) or self.sidecar:
            return None
        path = join(root_of(self), retired_name(self.entry.path))
        info = self.store.info(path) if path != self.path else None
        return info and dataclasses.replace(self, path=path, info=info, start=None)


def root_of(file: File) -> str:
    """Return the folder whose `.arrow_tfr/` holds a file's manifest and index."""
    root, is_retired, _ = file.path.rpartition(f"/{RETIRED}/")
    name = file.entry.path if file.entry else posixpath.basename(file.path)
    return root if is_retired else file.path[: -len(name)].rstrip("/")


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """The files of a source at one moment, and the problems that were found while listing them."""

    files: Sequence[DataFile] = ()  # in reading order
    version: int | None = None  # set if the source is a single dataset folder
    empty: Sequence[Description] = ()  # the descriptions of datasets that have no files
    faults: Sequence[str] = ()  # warnings about files that no commit lists
    remarks: Sequence[str] = ()  # warnings that do not indicate a fault in the data
    missing: Sequence[str] = ()  # error messages about missing files, kept under `allow_missing`
    gaps: Sequence[str] = ()  # warnings about incomplete shard sets
    origins: Sequence[tuple[str, int]] = ()  # the location and version of each dataset in the source

    @classmethod
    def joined(cls, parts: Sequence["Snapshot"]) -> "Snapshot":
        """Concatenate snapshots. The result has a version only if there is a single part."""
        if len(parts) == 1:
            return parts[0]
        names = [field.name for field in dataclasses.fields(cls) if field.default is not None]
        return cls(**{name: [item for part in parts for item in getattr(part, name)] for name in names})  # type: ignore[arg-type]

    @property
    def descriptions(self) -> list[Description]:
        """The distinct descriptions in the manifests that have been read so far."""
        return list(
            dict.fromkeys([*self.empty, *(file.description for file in self.files if file.description)])
        )

    def emit_warnings(self) -> None:
        """Issue the warnings that were collected while listing."""
        warn_all([*self.faults, *map(LossWarning, self.gaps), *self.remarks])

    def with_files(self, files: Sequence[DataFile]) -> "Snapshot":
        return dataclasses.replace(self, files=files)

    def described(self, among: Iterable[int] | None = None) -> "Snapshot":
        """Return the snapshot with the sidecar manifests of its files, or of some, loaded but not checked."""
        wanted = self.files if among is None else [self.files[number] for number in among]
        return self.with_files(_with_sidecars(self.files, wanted))

    def checked(self, frame_options: FrameOptions, among: Collection[int] | None = None) -> "Snapshot":
        """Return the snapshot with its files, or those at some positions, compared with their entries.

        A file that differs is an error. Where damage is skipped, it loses its entry with a warning. A lone
        file that another program has replaced also loses its stored schema.
        """
        unchecked = [
            i for i, file in enumerate(self.files) if not file.checked and (file.sidecar or file.description)
        ]
        if not unchecked:
            return self
        chosen = set(unchecked if among is None else among).intersection(unchecked)
        files = _with_sidecars(self.files, [self.files[i] for i in chosen])
        to_check = [i for i in unchecked if i in chosen or _has_wrong_size(files[i])]
        threads = requests_at_once([files[i] for i in to_check if not files[i].bears_stamp])
        verdicts = ordered_map(DataFile.matches_entry, [files[i] for i in to_check], threads)
        replaced, damaged = [], []
        for i, matches in zip(to_check, verdicts):
            file = dataclasses.replace(files[i], checked=True)
            if not matches and _was_replaced(file, frame_options):
                replaced.append(file.url)
                file = dataclasses.replace(file, description=None)
            elif not matches:
                damaged.append(file.url)
            files[i] = file if matches else dataclasses.replace(file, entry=None)
        if damaged and not frame_options.skip:
            raise CorruptRecordError(
                "its size or checksum differs from the manifest: it is damaged or cut short, or its shard "
                "set is half replaced, or it has changed since the read was planned. Fetch or write it "
                'again, or pass on_corrupt="skip" to read what is there.',
                path=damaged[0],
            )
        for urls, consequence in (
            (damaged, "rows may be missing or changed"),
            (replaced, "types are inferred, not restored"),
        ):
            if urls:
                text = f"{listing(urls, 3)}: size or checksum differs from the manifest, so {consequence}."
                warn_all([LossWarning(f"{text} `arrow-tfr verify` tells more.")])
        return self.with_files(files)


class Resolved:
    """The base class of sources that already have a snapshot, such as a Dataset."""

    @property
    def _snapshot(self) -> Snapshot:
        """The files that this source was resolved to."""
        raise NotImplementedError


def _has_wrong_size(file: DataFile) -> bool:
    """Tell whether a file's size differs from what its manifest says."""
    return file.entry is not None and file.info.is_sized and file.entry.bytes != file.size


def _was_replaced(file: DataFile, frame_options: FrameOptions) -> bool:
    """Tell whether a mismatch is due to a single file having been rewritten, rather than to damage."""
    entry = file.entry
    if not file.is_alone:
        return False
    if entry and file.size < entry.bytes and not (entry.compression and file.size):
        # Older manifests have no `lead`. Any shorter file then counts as truncated.
        size, checksum = entry.lead or (0, 0)
        with file.open(size) as stream:
            if not file.size or crc32c.crc32c(stream.read(size)) == checksum:
                return False
    return not (frame_options.skip and survey(dataclasses.replace(file, entry=None), "", frame_options)[1])


def _with_sidecars(files: Sequence[DataFile], wanted: Sequence[DataFile]) -> list[DataFile]:
    """Load the sidecar manifests of `wanted`, and return `files` with what those say of them."""

    def needs_sidecar(file: DataFile) -> bool:
        return bool(file.sidecar and not (file.description or file.checked))

    sidecars: dict[tuple[FileStore, str], None] = dict.fromkeys(
        (file.store, file.sidecar) for file in wanted if needs_sidecar(file) and file.store and file.sidecar
    )
    threads = min(requests_at_once(wanted), len(sidecars)) or 1
    loaded = dict(zip(sidecars, ordered_map(lambda place: manifest.load(*place), sidecars, threads)))

    def described(file: DataFile) -> DataFile:
        if not (file.store and file.sidecar and needs_sidecar(file)):
            return file
        found = loaded.get((file.store, file.sidecar))
        if not found:
            return file
        name = posixpath.basename(without_selector(file.store.fs, file.path))
        return dataclasses.replace(file, description=found.description, entry=found.by_path.get(name))

    return list(map(described, files) if loaded else files)


def spread_over(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` evenly spaced items, including the first and the last."""
    if len(items) <= count:
        return list(items)
    return [items[i * (len(items) - 1) // (count - 1)] for i in range(count)]
