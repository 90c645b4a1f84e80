"""A source, resolved once: which files it means, and what their manifests say of them."""

import dataclasses
import posixpath
from collections.abc import Collection, Sequence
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
    description: Description | None = None
    sidecar: str | None = None  # its manifest, if that is a file's or a shard set's; read only when needed

    @property
    def is_known(self) -> bool:
        return self.description is not None

    def moved(self) -> "DataFile | None":
        if not (self.store and self.entry) or self.sidecar:
            return None
        path = join(root_of(self), retired_name(self.entry.path))
        info = self.store.info(path) if path != self.path else None
        return info and dataclasses.replace(self, path=path, info=info, start=None)


def root_of(file: File) -> str:
    """The folder that has its manifest and its index."""
    root, is_retired, _ = file.path.rpartition(f"/{RETIRED}/")
    name = file.entry.path if file.entry else posixpath.basename(file.path)
    return root if is_retired else file.path[: -len(name)].rstrip("/")


@dataclasses.dataclass(frozen=True)
class Snapshot:
    files: Sequence[DataFile] = ()  # in reading order
    version: int | None = None  # where the source is one dataset folder
    empty: Sequence[Description] = ()  # of datasets that have no files
    faults: Sequence[str] = ()  # stray files
    remarks: Sequence[str] = ()
    missing: Sequence[str] = ()  # errors, for callers that put those off
    gaps: Sequence[str] = ()  # incomplete shard sets
    origins: Sequence[tuple[str, int]] = ()  # the dataset folders that its files are of, and their versions

    @classmethod
    def joined(cls, parts: Sequence["Snapshot"]) -> "Snapshot":
        if len(parts) == 1:
            return parts[0]
        names = [field.name for field in dataclasses.fields(cls) if field.default is not None]
        return cls(**{name: [item for part in parts for item in getattr(part, name)] for name in names})  # type: ignore[arg-type]

    @property
    def descriptions(self) -> list[Description]:
        """Those that have been read, each once."""
        return list(
            dict.fromkeys([*self.empty, *(file.description for file in self.files if file.description)])
        )

    def warn(self) -> None:
        warn_all([*self.faults, *map(LossWarning, self.gaps), *self.remarks])

    def with_files(self, files: Sequence[DataFile]) -> "Snapshot":
        return dataclasses.replace(self, files=files)

    def described(self) -> "Snapshot":
        """With every manifest read, and nothing held against it."""
        return self.with_files(_with_sidecars(self.files, self.files))

    def checked(self, frame_options: FrameOptions, among: Collection[int] | None = None) -> "Snapshot":
        """Return the snapshot with its files, or those at some positions, compared with their entries.

        A file that differs is an error. Where damage is skipped, it loses its entry with a warning. A lone
        file that another program has replaced also loses its stored schema.
        """
        due = [
            i for i, file in enumerate(self.files) if not file.checked and (file.sidecar or file.description)
        ]
        if not due:
            return self
        chosen = set(due if among is None else among).intersection(due)
        files = _with_sidecars(self.files, [self.files[i] for i in chosen])
        opened = [i for i in due if i in chosen or _has_wrong_size(files[i])]
        threads = requests_at_once([files[i] for i in opened if not files[i].bears_stamp])
        verdicts = ordered_map(DataFile.matches_entry, [files[i] for i in opened], threads)
        replaced, damaged = [], []
        for i, matches in zip(opened, verdicts):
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
                "set "
                "is half replaced, or it has changed since the read was planned. Fetch or write it again, or "
                'pass on_corrupt="skip" to read what is there.',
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
    """A source that has its snapshot already."""

    @property
    def _snapshot(self) -> Snapshot:
        raise NotImplementedError


def _has_wrong_size(file: DataFile) -> bool:
    return file.entry is not None and file.info.is_sized and file.entry.bytes != file.size


def _was_replaced(file: DataFile, frame_options: FrameOptions) -> bool:
    """Tell whether a file that differs from its entry is a lone file that was written anew, and not
    damaged.
    """
    entry = file.entry
    if not (file.sidecar and posixpath.basename(file.sidecar).startswith(f"{manifest.FILE}.")):
        return False
    if entry and file.size < entry.bytes and not (entry.compression and file.size):
        size, checksum = entry.lead or (0, 0)  # An older manifest has none, and then any start is the same.
        with file.open(size) as stream:
            if not file.size or crc32c.crc32c(stream.read(size)) == checksum:
                return False
    return not (frame_options.skip and survey(file, "", frame_options)[1])


def _with_sidecars(files: Sequence[DataFile], wanted: Sequence[DataFile]) -> list[DataFile]:
    """The manifests of `wanted` are read, and all the files that they have get their entries."""

    def lacks(file: DataFile) -> bool:
        return bool(file.sidecar and not (file.description or file.checked))

    stores: dict[tuple[FileStore, str], None] = dict.fromkeys(
        (file.store, file.sidecar) for file in wanted if lacks(file) and file.store and file.sidecar
    )
    threads = min(requests_at_once(wanted), len(stores)) or 1
    loaded = dict(zip(stores, ordered_map(lambda place: manifest.load(*place), stores, threads)))

    def described(file: DataFile) -> DataFile:
        if not (
            file.store and file.sidecar and lacks(file) and (found := loaded.get((file.store, file.sidecar)))
        ):
            return file
        name = posixpath.basename(without_selector(file.store.fs, file.path))
        return dataclasses.replace(file, description=found.description, entry=found.by_path.get(name))

    return list(map(described, files) if loaded else files)


def spread_over(items: Sequence[T], count: int) -> list[T]:
    """At most `count` items at even steps, the first and last among them."""
    if len(items) <= count:
        return list(items)
    return [items[i * (len(items) - 1) // (count - 1)] for i in range(count)]
