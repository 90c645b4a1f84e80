"""Upkeep that races itself, writers and readers, and fails anywhere, against a model of each version."""

import dataclasses
import itertools
import json
import random
import re

import fsspec
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._dataset import operations
from simulation import FAULTS, NETWORK, Actor, Dropped, RealObjects, World, at_random, in_turn, simulating

KINDS = ["append", "compact", "delete", "restore", "vacuum", "overwrite", "read"]


def write(url, values, mode):
    table = pa.table({"p": [value % 2 for value in values], "x": values})
    return tfr.write_table(table, f"{url}/d/", mode=mode, partition_on="p", keep_history=True, threads=1)


def read(url, version=None):
    return sorted(tfr.read_table(f"{url}/d", version=version, threads=1)["x"].to_pylist())


@dataclasses.dataclass
class Step:
    kind: str
    number: int

    @property
    def values(self):
        return [10 * self.number, 10 * self.number + 1]

    def __call__(self, url):
        return {
            "compact": lambda: tfr.compact(f"{url}/d", threads=1),
            "delete": lambda: tfr.delete_rows(f"{url}/d", [("x", "in", [self.number, 5])], threads=1),
            "restore": lambda: tfr.restore(f"{url}/d", 2),
            "vacuum": lambda: tfr.vacuum(f"{url}/d", "0s"),
            "read": lambda: read(url),
        }.get(self.kind, lambda: write(url, self.values, self.kind))()

    def after(self, versions):
        return {
            "append": versions[-1] + self.values,
            "overwrite": self.values,
            "compact": versions[-1],
            "delete": [x for x in versions[-1] if x not in (self.number, 5)],
            "restore": versions[2],
        }[self.kind]


def play(kinds, choose, faults=(), seed=0, objects=None):
    world = World(seed, objects)
    write(world.url, [1, 2, 3, 6], "append")
    write(world.url, [4, 5], "append")
    tfr.delete_rows(f"{world.url}/d", [("x", "==", 6)], threads=1)
    versions = [[], [1, 2, 3, 6], [1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5]]
    faults = itertools.chain(faults, itertools.repeat({}))
    actors = [Actor(Step(kind, number), own) for (number, kind), own in zip(enumerate(kinds, 1), faults)]
    world.run(actors, choose)

    story = "\n".join([*world.trace, *(f"{a.action}: {a.error!r}" for a in actors)])
    owners = {
        id_: actors[int(number) - 1] for number, id_ in re.findall(r"number=(\d)\): put pending.(\w+)", story)
    }
    commits = sorted(path for path in world.objects.listing(f"{world.url[6:]}/") if "/commit." in path)
    committers = [owners[json.loads(world.objects.get(path))["write_id"]] for path in commits[3:]]
    for actor in committers:
        assert actor.is_unsure if actor.error else actor.result.version == len(versions), story
        versions.append(sorted(actor.action.after(versions)))
    assert len(set(map(id, committers))) == len(committers), story
    assert read(world.url) == versions[-1], story

    for actor in actors:
        kind = actor.action.kind
        assert actor.error is None or isinstance(
            actor.error, Dropped | KeyboardInterrupt | tfr.TFRecordError
        ), story
        if actor.error and not actor.suffered:
            is_erased = "vacuum" in kinds and kind in ("read", "restore") and "gone" in str(actor.error)
            assert is_erased or (
                isinstance(actor.error, tfr.ConflictError) and kind not in ("append", "vacuum")
            ), story
        elif not actor.error and kind == "read":
            assert actor.result in versions[3:], story
        elif not actor.error and kind != "vacuum" and not any(actor is other for other in committers):
            assert (
                sorted(actor.action.after(versions[: actor.result.version + 1]))
                == versions[actor.result.version]
            ), story
    for version, is_readable in enumerate(tfr.history(f"{world.url}/d")["readable"], 1):
        assert read(world.url, version) == versions[version] if is_readable else "vacuum" in kinds, story

    result = tfr.vacuum(f"{world.url}/d", "0s")
    assert read(world.url) == versions[-1], story
    if not any(actor.suffered for actor in actors):
        stored = [path for path in world.objects.listing(f"{world.url[6:]}/") if not path.endswith(".json")]
        assert sorted(f"sim://{path}" for path in stored) == sorted(tfr.list_files(f"{world.url}/d")), story
        assert result.oldest_version == len(versions) - 1
    return actors


@pytest.fixture(autouse=True)
def simulation():
    with simulating():
        yield


def every_interleaving(first, second):
    for point in itertools.count(1):
        if play([first, second], in_turn((0, point), (1, None)))[0].requests <= point:
            break


@pytest.mark.parametrize("first", KINDS)
def test_every_single_point_of_interleaving(first):
    for second in KINDS[:-1]:
        every_interleaving(first, second)


@pytest.mark.parametrize("kind", ["compact", "delete", "restore", "vacuum"])
def test_every_single_point_of_failure(kind):
    for fault, (follower, landing) in zip(
        FAULTS, itertools.cycle([("compact", []), ("vacuum", []), ("restore", [(NETWORK, None)])])
    ):
        for point in itertools.count():
            if not play([kind, follower], in_turn((0, None), *landing), [{point: fault}])[0].suffered:
                break


def random_schedule(seed, objects=None):
    chance = random.Random(seed)
    kinds = chance.choices(KINDS, k=3)
    faults = [
        {chance.randrange(45): chance.choice(FAULTS) for _ in range(chance.choice([0, 0, 1]))} for _ in kinds
    ]
    play(kinds, at_random(chance), faults, seed, objects)


@pytest.mark.parametrize("block", range(4))
def test_random_schedules(block):
    for seed in range(100 * block, 100 * (block + 1)):
        random_schedule(seed)


@pytest.mark.parametrize("server", ["minio", "gcs"])
def test_random_schedules_on_a_server(request, server):
    options = request.getfixturevalue(server)
    fs = fsspec.filesystem({"minio": "s3"}.get(server, server), use_listings_cache=False, **options)
    for seed in range(6):
        random_schedule(seed, RealObjects(fs))


def test_it_catches_a_compaction_that_brings_deleted_rows_back(monkeypatch):
    monkeypatch.setattr(operations.ReplaceFiles, "conflicts", lambda *_: False)
    with pytest.raises(AssertionError):
        every_interleaving("compact", "delete")
