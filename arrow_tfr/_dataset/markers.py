"""What the marker of a write in progress says: who runs it, and the oldest version that it reads."""

import contextlib
import dataclasses
import hashlib
import json
import os
from pathlib import Path


def _process(number: int) -> str | None:
    """Never the same for two, as a number alone can be. None if there is none, or the system does not say."""
    with contextlib.suppress(OSError):
        state, *rest = Path(f"/proc/{number}/stat").read_text().rpartition(")")[2].split()
        return None if state == "Z" else f"{number}.{rest[18]}"
    return None


def _machine() -> str | None:
    """Equal only where this user sees the same processes under the same numbers."""
    with contextlib.suppress(OSError):
        facts = (
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            os.readlink("/proc/self/ns/pid"),
            os.getuid(),
        )
        return (
            hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
            if os.readlink("/proc/self") == str(os.getpid())
            else None
        )
    return None


@dataclasses.dataclass(frozen=True)
class Marker:
    machine: str | None = None
    process: str | None = None
    reads: int | None = None

    @classmethod
    def of_this_process(cls, reads: int | None) -> "Marker":
        return cls(_machine(), _process(os.getpid()), reads)

    def to_bytes(self) -> bytes:
        return json.dumps({"format_version": 2, **dataclasses.asdict(self)}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Marker":
        """Format 1 has a sentence, which says neither."""
        with contextlib.suppress(ValueError, TypeError, KeyError):
            said = json.loads(content)
            return cls(said["machine"], said["process"], said["reads"] and int(said["reads"]))
        return cls()

    def is_running(self) -> bool | None:
        """None where that cannot be seen from here."""
        if not (self.machine and self.process and self.machine == _machine()):
            return None
        return _process(int(self.process.partition(".")[0])) == self.process
