"""The marker of a write in progress, which says who runs it and the oldest version that it reads."""

import contextlib
import hashlib
import os
from typing import Annotated

import msgspec


def _machine() -> str | None:
    """Return an id for this boot, PID namespace and user, or None if they cannot be determined.

    Two processes with the same id see the same processes under the same PIDs.
    """
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            with open("/proc/sys/kernel/random/boot_id") as boot:
                facts = boot.read(), os.readlink("/proc/self/ns/pid"), os.getuid()
            return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    return None


def _process_id(pid: int) -> str | None:
    """Return an id made of a process's PID and start time, or None if it is not running.

    The start time distinguishes it from a later process that reuses the PID.
    """
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        # The start time is counted from boot, so that changing the clock does not change the id.
        if process.status() != psutil.STATUS_ZOMBIE:
            return f"{pid}.{round(100 * (process.create_time() - psutil.boot_time()))}"
    return None


class PendingWrite(msgspec.Struct, frozen=True):
    """The content of a `pending` marker, by which a vacuum can tell whether the write is still running."""

    machine: str | None = None
    process: Annotated[str, msgspec.Meta(pattern=r"^\d{1,9}\.")] | None = None
    reads: int | None = None  # the oldest version of the dataset that the write reads
    erases: int = 0  # A vacuum's own marker says that it may erase any version before this.

    @classmethod
    def of_this_process(cls, reads: int | None, erases: int = 0) -> "PendingWrite":
        """Describe a write that this process runs, so that a vacuum can tell whether it still lives."""
        return cls(_machine(), _process_id(os.getpid()), reads, erases)

    def to_bytes(self) -> bytes:
        return msgspec.json.encode({"format_version": 2, **msgspec.structs.asdict(self)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "PendingWrite":
        """Parse a marker. One of format 1 holds a sentence, and says nothing of its write."""
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(content, type=cls)
        return cls()

    def is_running(self) -> bool | None:
        """Tell whether the write's process is alive. None means that this cannot be seen from here."""
        if not (self.machine and self.process and self.machine == _machine()):
            return None
        return _process_id(int(self.process.partition(".")[0])) == self.process
