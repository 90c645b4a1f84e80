"""Upkeep that races itself, writers and readers, and fails anywhere, against a model of each version."""

import dataclasses
import itertools
import json
import random
import re

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrow_tfr as tfr
from arrow_tfr._dataset import operations
from simulation import FAULTS, NETWORK, Actor, Dropped, RealObjects, World, at_random, in_turn, simulating

KINDS = ["append", "compact", "delete", "restore", "vacuum", "overwrite", "read"]
EDITS = ["upsert", "once", "add", "drop", "sort", "tag"]


def write(url, values, mode, y=0, **options):
    """Each row is (x, y). The column z is only there to be dropped."""
    table = pa.table({"p": [x % 2 for x in values], "x": values, "y": [y] * len(values)})
    schema = tfr.Schema.from_arrow(table.schema.append(pa.field("z", pa.int64())))
    table = table.append_column("z", pa.nulls(len(table), pa.int64()))
    return tfr.write_table(
        table, f"{url}/d/", mode=mode, schema=schema, partition_on="p", threads=1, **options
    )


def read(url, version=None):
    return sorted(
        zip(*tfr.read_table(f"{url}/d", version=version, columns=["x", "y"], threads=1).to_pydict().values())
    )


def rows(values, y=0):
    return [(x, y) for x in values]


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
            "upsert": lambda: write(url, [1, 99], "upsert", self.number, on="x"),
            "once": lambda: write(url, [77], "append", idempotency_key="load"),
            "add": lambda: tfr.add_columns(f"{url}/d", lambda b: {"y": pc.add(b["y"], 100)}, threads=1),
            "drop": lambda: tfr.drop_columns(f"{url}/d", "z*", threads=1),
            "sort": lambda: tfr.compact(f"{url}/d", sort_by="x", threads=1),
            "tag": lambda: tfr.tag(f"{url}/d", f"tag{self.number}", 2),
        }.get(self.kind, lambda: write(url, self.values, self.kind))()

    def after(self, versions):
        last = versions[-1]
        return {
            "append": last + rows(self.values),
            "overwrite": rows(self.values),
            "delete": [row for row in last if row[0] not in (self.number, 5)],
            "restore": versions[2],
            "upsert": [row for row in last if row[0] not in (1, 99)] + rows([1, 99], self.number),
            "once": last + rows([77] * all(x != 77 for x, _ in last)),
            "add": [(x, y + 100) for x, y in last],
        }.get(self.kind, last)


def play(kinds, choose, faults=(), seed=0, objects=None):
    world = World(seed, objects)
    write(world.url, [1, 2, 3, 6], "append")
    write(world.url, [4, 5], "append")
    tfr.delete_rows(f"{world.url}/d", [("x", "==", 6)], threads=1)
    versions = list(map(rows, [[], [1, 2, 3, 6], [1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5]]))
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
            is_erased = (
                "vacuum" in kinds and kind in ("read", "restore", "tag") and "gone" in str(actor.error)
            )
            is_erased |= kind == "drop" and kinds.count("drop") > 1 and "no column" in str(actor.error)
            assert is_erased or (
                isinstance(actor.error, tfr.ConflictError)
                and kind not in ("append", "vacuum", "upsert", "once")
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
    tags = [f"tag{actor.action.number}" for actor in committers if actor.action.kind == "tag"]
    assert all(read(world.url, name) == versions[2] for name in tags), story
    if not (tags or any(actor.suffered for actor in actors)):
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


@pytest.mark.parametrize("edit", EDITS)
def test_every_single_point_of_interleaving_with_an_edit(edit):
    for other in dict.fromkeys([edit, "upsert", "compact", "delete", "vacuum"]):
        every_interleaving(edit, other)
    for other in ("compact", "vacuum"):
        every_interleaving(other, edit)


@pytest.mark.parametrize("kind", ["compact", "delete", "restore", "vacuum", *EDITS])
def test_every_single_point_of_failure(kind):
    for fault, (follower, landing) in zip(
        FAULTS, itertools.cycle([("compact", []), ("vacuum", []), ("restore", [(NETWORK, None)])])
    ):
        for point in itertools.count():
            if not play([kind, follower], in_turn((0, None), *landing), [{point: fault}])[0].suffered:
                break


def random_schedule(seed, objects=None):
    chance = random.Random(seed)
    kinds = chance.choices(KINDS + EDITS, k=3)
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


def test_it_catches_an_upsert_that_leaves_a_key_twice(monkeypatch):
    monkeypatch.setattr(operations.Upsert, "conflicts", lambda *_: False)
    with pytest.raises(AssertionError):
        every_interleaving("upsert", "upsert")
