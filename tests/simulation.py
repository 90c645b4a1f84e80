"""Writers that take turns, one request at a time, on a store that fails, loses and delays requests.

A schedule is fixed by whom it lets go next and by which requests it breaks, so any failure can be replayed.
"""

import contextlib
import dataclasses
import itertools
import random
import secrets
import threading
import uuid
import warnings
from typing import Any, ClassVar

import fsspec
import pytest

from arrow_tfr._write import swap
from arrow_tfr_storage import capabilities, filesystem
from filesystems import Closing, Objects

# What can become of a request. Each of the last three leaves it on its way, to land at any later turn.
FAULTS = ("fail", "lose", "outage", "delay", "interrupt", "delay, then outage")
NETWORK = -1  # whose turn it is when a delayed request lands


class Dropped(Exception):
    """As botocore's and gcsfs's errors, it is no OSError."""


class Simulated(Closing):
    protocol = "sim"
    running: ClassVar[Any] = None

    def request(self, method, *arguments):
        return Simulated.running.request(method, arguments)

    def cp_file(self, source, target):
        """A copy that has read its source lands even if that is then deleted."""
        self.request("put", target, self.request("get", source))

    def pipe_file(self, path, value, mode="overwrite"):
        self.request("put", path, value, mode == "create")


fsspec.register_implementation("sim", Simulated, clobber=True)


class RealObjects:
    """The requests of Objects, made of a server."""

    def __init__(self, fs):
        self.fs = fs

    def listing(self, prefix):
        found = self.fs.find(prefix.rpartition("/")[0], detail=True)
        return {
            path: details
            for path, details in found.items()
            if path.startswith(prefix) and details["type"] == "file"
        }

    def get(self, path):
        return self.fs.cat_file(path)

    def put(self, path, data, exclusive=False):
        self.fs.pipe_file(path, data, mode="create" if exclusive else "overwrite")

    def delete(self, path):
        self.fs.rm_file(path)


@contextlib.contextmanager
def simulating():
    """Requests go one at a time and with no pauses, and each step warns without failing."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        one_by_one = dataclasses.replace(capabilities.capabilities_of(Simulated), requests_at_once=1)
        patch.setitem(capabilities._KNOWN, "Simulated", one_by_one)
        patch.setattr(filesystem, "_CREATE_PAUSES", (0, 1e-9, 1e-9))
        patch.setattr(swap, "_PAUSES", (0, 0, 0, 0))
        patch.setattr(secrets, "token_hex", lambda size: Simulated.running.chance.randbytes(size).hex())
        warnings.simplefilter("ignore")
        yield


@dataclasses.dataclass
class Actor:
    action: Any
    faults: dict  # by the number of its request
    requests: int = 0
    result: Any = None
    error: BaseException | None = None
    began: int | None = None
    ended: int | None = None
    suffered: list = dataclasses.field(default_factory=list)
    turn: Any = dataclasses.field(default_factory=lambda: threading.Semaphore(0))

    @property
    def is_unsure(self):
        """It did not say that it had surely failed, nor that it had succeeded."""
        return self.error is not None and (
            isinstance(self.error, KeyboardInterrupt) or "is unknown" in str(self.error)
        )


class World:
    def __init__(self, seed=0, objects=None):
        self.chance = random.Random(seed)  # for the ids of writes, which break ties
        self.objects = objects or Objects()
        self.url = f"sim://bucket/{uuid.uuid4().hex}"
        self.trace = []
        self._actors = {}
        self._in_flight = []
        self._paused = threading.Semaphore(0)
        Simulated.running = self

    def request(self, method, arguments):
        effect = getattr(self.objects, method)
        if (actor := self._actors.get(threading.get_ident())) is None:
            return effect(*arguments)
        self._paused.release()
        actor.turn.acquire()
        is_cut_off = any("outage" in fault for fault in actor.suffered)
        fault = "fail" if is_cut_off else actor.faults.get(actor.requests)
        actor.requests += 1
        actor.began = len(self.trace) if actor.began is None else actor.began
        self.trace.append(f"{actor.action}: {method} {arguments[0].rpartition('/')[2]} {fault or ''}")
        if fault is None:
            return effect(*arguments)
        actor.suffered.append(fault)
        if fault not in ("fail", "outage"):
            self._in_flight.append((effect, arguments))
        if fault == "lose":
            self._land(-1)
        raise KeyboardInterrupt if fault == "interrupt" else Dropped

    def _land(self, index=0):
        effect, arguments = self._in_flight.pop(index)
        self.trace.append(f"lands: {effect.__name__} {arguments[0].rpartition('/')[2]}")
        with contextlib.suppress(OSError):
            effect(*arguments)

    def _act(self, actor):
        self._actors[threading.get_ident()] = actor
        try:
            actor.result = actor.action(self.url)
        except BaseException as error:
            actor.error = error
        actor.ended = len(self.trace)
        del self._actors[threading.get_ident()]
        self._paused.release()

    def run(self, actors, choose):
        """`choose` picks among the numbers of those who wait, and NETWORK. What is left lands at the end."""
        for actor in actors:
            threading.Thread(target=self._act, args=(actor,), daemon=True).start()
            self._paused.acquire()
        while waiting := [number for number, actor in enumerate(actors) if actor.ended is None]:
            if (number := choose(waiting + [NETWORK] * bool(self._in_flight))) == NETWORK:
                self._land()
            else:
                actors[number].turn.release()
                self._paused.acquire()
        while self._in_flight:
            self._land()


def in_turn(*turns):
    """Each (number, requests) in order, where None is all that it has. Then the lowest number that waits."""
    turns = [[number, count] for number, count in turns]

    def choose(waiting):
        while turns and (turns[0][0] not in waiting or turns[0][1] == 0):
            turns.pop(0)
        if not turns:
            return waiting[0]
        turns[0][1] = turns[0][1] and turns[0][1] - 1
        return turns[0][0]

    return choose


def at_random(chance):
    """Runs of one actor, as well as close interleavings."""
    last, stickiness = [None], chance.choice([0, 0.6, 0.9])

    def choose(waiting):
        if last[0] not in waiting or chance.random() >= stickiness:
            last[0] = chance.choice(waiting)
        return last[0]

    return choose


def serial_orders(actors):
    """Each order of the actors that succeeded, with any of those that do not know, that time allows."""
    sure = [actor for actor in actors if actor.error is None]
    unsure = [actor for actor in actors if actor.is_unsure]
    for count in range(len(unsure) + 1):
        for some in itertools.combinations(unsure, count):
            for order in itertools.permutations([*sure, *some]):
                if not any(
                    b.error is None and b.ended <= a.began for a, b in itertools.combinations(order, 2)
                ):
                    yield order
