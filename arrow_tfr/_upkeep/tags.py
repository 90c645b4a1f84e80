"""Tags: names for versions, which keep those versions readable."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence

from arrow_tfr_errors import ConflictError, OptionError, TFRecordError, listing

from .._dataset.log import PENDING, Log
from .._dataset.markers import PendingWrite
from .._dataset.operations import Operation, SetTags
from .._dataset.snapshot import Snapshot
from .._dataset.versions import Version, number_of, snapshot_at
from .._warnings import warn_without_failing
from .._write.result import WriteResult
from .._write.rewrite import Rewrite

MAX_TAGS = 10_000


def tag(rewrite: Rewrite, name: str, version: Version | None) -> WriteResult:
    """Commit a new tag for a version, which by default is the newest."""
    store, root = rewrite.store, rewrite.root
    log = Log(store, root)
    number, tags = number_of(log, version or rewrite.state.version), log.tags
    if name in tags:
        raise OptionError(
            f"the tag {name!r} already names version {tags[name]}. Untag it first, or choose another name.",
            path=store.url(root),
        )
    if len(tags) >= MAX_TAGS:
        raise OptionError(
            f"this dataset has {MAX_TAGS:,} tags, which is the limit. Untag some.", path=store.url(root)
        )

    def prepare() -> Operation:
        # Our own marker is stored by now. So a vacuum either has seen it, or has a marker that is seen here.
        for write_id in (owner for kind, owner, _ in Log(store, root).markers if kind == PENDING):
            marker = PendingWrite.from_bytes(store.read_if_there(log.path(f"{PENDING}.{write_id}")) or b"")
            if marker.erases > number and marker.is_running() is not False:
                raise ConflictError(
                    f"a running vacuum may erase version {number}. Tag it once that has ended.",
                    path=store.url(root),
                )
        snapshot_at(store, root, number)  # This raises if its files are gone.
        return SetTags(name="tag", tags={**tags, name: number})

    return rewrite.run(prepare, number)


def untag(rewrite: Rewrite, name: str) -> WriteResult:
    """Commit the removal of a tag."""
    log = Log(rewrite.store, rewrite.root)
    number_of(log, name)  # This raises if there is no such tag.
    tags = {other: version for other, version in log.tags.items() if other != name}
    return rewrite.run(lambda: SetTags(name="untag", tags=tags))


def with_tag_warning(
    result: WriteResult, rewrite: Rewrite, what: str, holds: Callable[[Snapshot], bool]
) -> WriteResult:
    """Warn of the tags that still hold what was deleted, and return the result with that warning."""

    @functools.cache
    def is_held(version: int) -> bool:
        with contextlib.suppress(TFRecordError):  # That version lacks the column, or its files.
            return holds(snapshot_at(rewrite.store, rewrite.root, version))
        return False

    tags = Log(rewrite.store, rewrite.root).tags if rewrite.state.tags_at else {}
    warnings = held_warning(
        rewrite.store.url(rewrite.root), [name for name in tags if is_held(tags[name])], what
    )
    return dataclasses.replace(result, warnings=[*result.warnings, *warnings])


def held_warning(url: str, tags: Sequence[str], what: str) -> list[str]:
    """Warn that these tags, if there are any, hold deleted "rows" or "columns". Return the warnings."""
    held = f"the deleted {what} stay readable under the tag {listing(tags, 50)}"
    warnings = [f"{url}: {held}. To erase them, untag and vacuum."] if tags else []
    warn_without_failing(warnings)
    return warnings
