"""Holding files against their manifest entries, before anything is read under them."""

import posixpath
from collections.abc import Sequence
from typing import TypeVar

from arrow_tfr_registry.errors import CorruptRecordError, listing

from . import manifest
from .files import DataFile
from .frames import ReadRules
from .survey import survey

T = TypeVar("T")


def spread_over(items: Sequence[T], count: int) -> list[T]:
    """At most `count` items at even steps, the first and last among them."""
    if len(items) <= count:
        return list(items)
    return [items[i * (len(items) - 1) // (count - 1)] for i in range(count)]


def attach(files: Sequence[DataFile], sidecars: set[str | None]) -> None:
    """Read these manifests, and give each of their files its entry."""
    loaded: dict[str, manifest.Manifest] = {}
    for file in files:
        if file.sidecar and file.sidecar in sidecars and not (file.description or file.confirmed):
            if file.sidecar not in loaded:
                loaded[file.sidecar] = manifest.load(file.fs, file.sidecar)
            file.description = loaded[file.sidecar].description
            file.entry = loaded[file.sidecar].by_path.get(posixpath.basename(file.path))


def confirm(files: Sequence[DataFile], rules: ReadRules, *, at_most: int | None = None) -> list[str]:
    """Check files against their entries, and return warnings. `at_most` bounds how many are opened.

    A file that differs loses its entry. It keeps the schema, unless all the files of a lone file's or a
    shard set's manifest differ: then some other program has replaced them.
    """
    open_files = [file for file in files if not file.confirmed and (file.sidecar or file.description)]
    chosen = open_files if at_most is None else spread_over(open_files, at_most)
    vouched_for = {file.sidecar for file in open_files if file.description}  # by others, in an earlier call
    attach(open_files, {file.sidecar for file in chosen})
    opened = set(map(id, chosen))

    differing: dict[str | None, list[DataFile]] = {}
    for file in open_files:
        if id(file) in opened or (file.entry and file.entry.bytes != file.size):
            if file.matches_entry():
                vouched_for.add(file.sidecar)
            else:
                differing.setdefault(file.sidecar, []).append(file)
                file.entry = None
            file.confirmed = True

    warnings = []
    for sidecar, changed in differing.items():
        replaced = sidecar is not None and sidecar not in vouched_for
        if sidecar and not replaced and not rules.skip:
            raise CorruptRecordError(
                "it differs from its manifest: it is damaged, or its shard set is half replaced, or it has "
                "changed since the read was planned. Read or write the "
                'set again, or pass on_corrupt="skip" to read what is there.',
                path=changed[0].url,
            )
        if replaced and rules.skip and survey(changed[0], "", rules)[1]:
            replaced = False  # Only damaged, so what is left of it keeps its types.
        for file in open_files if replaced else ():
            if file.sidecar == sidecar:
                file.description, file.entry, file.confirmed = None, None, True
        consequence = "types are inferred, not restored" if replaced else "rows may be missing or changed"
        warnings.append(
            f"{listing([file.url for file in changed], 3)}: size or checksum differs from the manifest, "
            f"so {consequence}. `arrow-tfr verify` tells more."
        )
    return warnings
