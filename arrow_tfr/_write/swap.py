"""Replacing a set of files whose names are fixed, such as a shard set or a TFDS folder.

That cannot be done in one step. The new files are first written in a hidden staging folder. A marker leads
readers to that folder, where a file named MOVING tells them that the set is half replaced.

Markers also put concurrent writers in order, without a lock that a dead writer could keep. Each writer:

1. stores a marker with a higher number than any that it sees;
2. waits while a write with a lower number is moving its files;
3. creates its own MOVING file, and withdraws if it then finds a marker with a higher number.

So no two writes move files at once. If the wait times out, an overwrite takes over by deleting what the other
write has staged. Any other write raises a conflict.
"""

import contextlib
import dataclasses
import posixpath
import re
import time
from collections.abc import Callable, Collection

from arrow_tfr_errors import ConflictError, UnknownOutcomeError
from arrow_tfr_storage.filesystem import FileStore, join
from arrow_tfr_storage.listing import Info

from .._dataset import manifest
from .._dataset.log import MOVING, PENDING, Log, marker_owner
from .._dataset.names import FOLDER, companion_names
from .._dataset.operations import conflict_error
from .destination import CommittedFiles, new_write_id

_PAUSES = (0, 0.01, 0.03, 0.1, 0.3, 0.5, 1, 1)  # seconds, while another write is moving its files


@dataclasses.dataclass
class Swap:
    """One write's replacement of a set of files. `subject` is a path in their folder that names the set."""

    store: FileStore
    subject: str
    url: str
    write_id: str = dataclasses.field(default_factory=new_write_id)

    @property
    def root(self) -> str:
        """The folder that holds the files which are replaced."""
        return posixpath.dirname(self.subject)

    @property
    def staging(self) -> str:
        """The hidden folder that this write's files are staged in."""
        return self._staging_of(self.write_id)

    def _staging_of(self, write_id: str) -> str:
        """Return the folder in which a write keeps its files until it commits."""
        return join(self.root, f"{FOLDER}/staging.{write_id}")

    def staged(self) -> dict[str, Info]:
        """List the staged files by name."""
        return {posixpath.basename(path): info for path, info in self.store.files_in(self.staging).items()}

    def _markers(self) -> list[str]:
        """List the paths of the set's markers, from the lowest number to the highest."""
        log = Log(self.store, self.root)
        return [log.path(name) for name in log.swap_markers(self.subject)]

    def has_rival(self) -> bool:
        """Tell whether another write has a marker for this set."""
        return any(marker_owner(marker) != self.write_id for marker in self._markers())

    def markers_if_highest(self) -> list[str]:
        """Return the set's markers if ours is the highest, and raise a conflict otherwise."""
        markers = self._markers()
        if not markers or marker_owner(markers[-1]) != self.write_id:
            raise conflict_error(self.url)
        return markers

    def _is_still_highest(self, markers: list[str]) -> bool:
        """Tell whether no other write has created a later marker than the last of these."""
        return self._markers()[-1:] == markers[-1:]

    def take_turn(self, overwrites: bool, holds_data: Callable[[], object]) -> list[str]:
        """Store our marker, wait for writes with lower numbers, and return the markers.

        Readers see no change yet. Unless the write `overwrites`, it is a conflict if another write is still
        moving files, or if `holds_data()` is true.
        """
        numbers = [int(marker.split(".")[-2]) for marker in self._markers() if marker_owner(marker)]
        suffix = f".{max(numbers, default=0) + 1:06d}.{self.write_id}"
        self.store.put(
            manifest.path_of(PENDING, self.subject, suffix), b"A write to this set takes its turn.\n"
        )
        for pause in _PAUSES:
            time.sleep(pause)
            markers = self.markers_if_highest()
            owners = filter(None, map(marker_owner, markers[:-1]))
            is_busy = any(self.store.info(join(self._staging_of(owner), MOVING)) for owner in owners)
            if not is_busy:
                break
        if not overwrites and (is_busy or holds_data()):
            raise conflict_error(self.url)
        return markers

    def move(self, markers: list[str], move_files: Callable[[], None], *, can_withdraw: bool = True) -> None:
        """Call `move_files` while readers are told that the set is half replaced.

        `can_withdraw` is False when an earlier attempt has already moved some files.
        """
        try:
            self._move(markers, move_files, can_withdraw)
        except ConflictError:
            raise
        except Exception as error:
            raise UnknownOutcomeError(
                f"moving the files into place failed ({error!r}). The outcome is unknown: they may be half "
                "replaced, and then other tools cannot read them until they are written again with "
                'mode="overwrite".',
                path=self.url,
            ) from error

    def _move(self, markers: list[str], move_files: Callable[[], None], can_withdraw: bool) -> None:
        """Move the staged files into place, after taking over from the writes that hold earlier markers.

        With `can_withdraw`, raise ConflictError instead if a later write has begun.
        """
        store, moving, lower = self.store, join(self.staging, MOVING), markers[:-1]
        try:
            store.put(moving, b"The set is half replaced.\n")
        except FileNotFoundError:  # A later write is clearing our staging folder.
            if not can_withdraw or self._is_still_highest(markers):
                raise
        if can_withdraw and not self._is_still_highest(markers):
            store.remove([moving])
            raise conflict_error(self.url)
        for marker in lower:
            owner = marker_owner(marker) or repr(store.read_if_there(marker))
            for write_id in re.findall(r"[0-9a-f]{12}", owner)[-1:]:
                self._clear_staging(write_id)
        try:
            move_files()
        except FileNotFoundError:
            if store.info(moving):
                if self._is_still_highest(markers):  # A move of an earlier attempt may have landed late.
                    raise
                store.remove([moving])  # An overwrite is taking over, and will complete the set.
                raise conflict_error(self.url) from None
        if not store.info(moving):
            # An overwrite has cleared our staging folder. One of our files may have landed on top of its own.
            raise TimeoutError("an overwrite took this write for dead")
        store.remove([*(marker for marker in lower if not marker_owner(marker)), moving])

    def finish(self, markers: list[str], committed: CommittedFiles) -> None:
        """Remove the markers and the staging folder after a successful move. A failure is only a warning."""
        with committed.despite_failure(self.url, "hidden files of it remain"):
            self.store.remove(markers)
            self._clear_staging(self.write_id)

    def abort(self) -> None:
        """Remove the staged files, unless the old ones are already being replaced with them."""
        own = [marker for marker in self._markers() if marker_owner(marker) == self.write_id]
        if not (own and self.store.info(join(self.staging, MOVING))):
            self.store.remove(own)
            self._clear_staging(self.write_id)

    def _clear_staging(self, write_id: str) -> None:
        """Delete a write's staging folder and all that is in it."""
        staging = self._staging_of(write_id)
        self.store.remove(self.store.files_under(staging))
        if self.store.can.has_folders:
            with contextlib.suppress(Exception):
                self.store.fs.rmdir(staging)
        self.store.remove_empty_folders(self.root, [FOLDER])

    def place_companions(self, source: str, name: str, staged: Collection[str], replaces: bool) -> None:
        """Move the companions of the staged file `source` into place, for the data file `name`.

        `staged` lists the staging folder. If the file `replaces` another, that one's other companions go.
        """
        for staged_name, companion in zip(staged_companions(source), companion_names(name)):
            path = join(self.root, companion)
            if staged_name in staged:
                self.store.make_parent(path)
                self.store.rename(join(self.staging, staged_name), path)
            elif replaces:
                self.store.remove([path])


def staged_companions(name: str) -> list[str]:
    """Return the names that a data file's index and statistics have while they are staged."""
    return list(map(posixpath.basename, companion_names(name)))
