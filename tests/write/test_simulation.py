"""Racing and failing writers, held against a model of what each write means."""

import contextlib
import dataclasses
import itertools
import random

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._dataset import commits, folders
from arrow_tfr._write.destination import CommittedFiles
from oracle import example, frames, parse, unframe
from simulation import (
    FAULTS,
    NETWORK,
    Actor,
    Dropped,
    Simulated,
    World,
    at_random,
    in_turn,
    serial_orders,
    simulating,
)

MODES = {
    "d/": ["error", "ignore", "append", "overwrite", "overwrite_partitions"],
    "s@2": ["error", "ignore", "overwrite"],
    "f": ["error", "ignore", "overwrite"],
    "tfds": ["error", "ignore", "overwrite"],
}
STARTS = {
    "d/": ["nothing", "ours", "foreign", "seven commits"],
    "s@2": ["nothing", "ours"],
    "f": ["nothing", "ours"],
    "tfds": ["nothing", "ours"],
}
SCENES = [(name, start) for name in MODES for start in STARTS[name]]


@dataclasses.dataclass
class Write:
    name: str
    mode: str
    number: int

    @property
    def rows(self):
        """(partition, value). Neighbours share a partition."""
        return [(self.number + i, 10 * self.number + i) for i in range(2)]

    def __call__(self, url):
        table = pa.table(dict(zip("px", zip(*self.rows))))
        if self.name == "tfds":  # Its labels differ from write to write, so a mixture of two would show.
            table = table.append_column("label", pa.array([str(self.number)] * 2).dictionary_encode())
            return tfr.write_tfds(table, f"{url}/tfds", mode=self.mode, max_rows_per_file=1, threads=1)
        partitions = ["p"] if self.name == "d/" else None
        return tfr.write_table(
            table, f"{url}/{self.name}", mode=self.mode, partition_on=partitions, threads=1
        )

    def applied_to(self, rows, result):
        """None where it cannot have come at this point."""
        if self.mode == "ignore" and result and not result.num_rows:
            return rows  # It yields also to a write that is still under way.
        if self.mode in ("error", "ignore") and rows:
            return None
        written = {partition for partition, _ in self.rows}
        kept = {"append": rows, "overwrite_partitions": [row for row in rows if row[0] not in written]}
        return kept.get(self.mode, []) + self.rows


def set_up(world, name, start):
    if start == "foreign":
        for p in (1, 9):
            world.objects.put(f"{world.url[6:]}/d/p={p}/old", frames([example(p=p, x=-p)]))
        return [(1, -1), (9, -9)]
    writes = [Write(name, "append" if name == "d/" else "error", 0)] * {"nothing": 0, "ours": 1}.get(start, 7)
    for write in writes:
        write(world.url)
    return [row for write in writes for row in write.rows]


def observed(world, name):
    try:
        table = tfr.read_table(f"{world.url}/{name}", threads=1, split="train" if name == "tfds" else None)
    except tfr.TFRecordError as error:
        if (
            "half replaced" in str(error)
            or "dataset_info.json says" in str(error)
            or "shards are missing" in str(error)
        ):
            return None
        if any(text in str(error) for text in ("no such", "no data file", "unfinished", "not a TFDS folder")):
            return []
        raise AssertionError(f"it does not read: {error}") from error
    if name == "tfds":
        assert tfr.Schema.from_arrow(table.schema)["label"].labels == (str(table["x"][0].as_py() // 10),)
    return sorted(zip(table["p"].to_pylist(), table["x"].to_pylist()))


def check(world, name, before, actors):
    story = "\n".join([*world.trace, *(f"{a.action}: {a.error!r}" for a in actors)])
    for actor in actors:
        expected = (Dropped, KeyboardInterrupt, tfr.TFRecordError)
        assert actor.error is None or isinstance(actor.error, expected), story
        if actor.action.mode == "append" and not actor.suffered:
            assert actor.error is None or "has gone" in str(actor.error), f"an append did not land\n{story}"
    rows = observed(world, name)
    if rows is None:
        # A TFDS folder reads whole unless one write's copy lands after another write has taken over.
        assert name == "s@2" or (name == "tfds" and sum(a.action.mode == "overwrite" for a in actors)), story
        assert any(actor.is_unsure for actor in actors), f"it is half replaced, and no one said so\n{story}"
        return
    outcomes = []
    for order in serial_orders(actors):
        state = before
        for actor in order:
            state = None if state is None else actor.action.applied_to(state, actor.result)
        outcomes += [] if state is None else [sorted(state)]
    assert rows in outcomes, f"{rows} is none of {outcomes}\n{story}"

    stored = [path for path in world.objects.listing(f"{world.url[6:]}/") if "/." not in path]
    stored = [path for path in stored if not path.endswith((".json", ".txt"))]
    values = {parse(record)[0]["x"][1][0] for path in stored for record in unframe(world.objects.get(path))}
    for actor in actors:
        could_tidy = not actor.suffered or (
            actor.suffered in (["fail"], ["lose"]) and not isinstance(actor.error, FileExistsError)
        )
        if actor.error and not actor.is_unsure and could_tidy:
            assert not values & {x for _, x in actor.action.rows}, f"a sure failure left files\n{story}"


def play(name, start, modes, choose, faults=(), seed=0):
    world = World(seed)
    before = set_up(world, name, start)
    faults = itertools.chain(faults, itertools.repeat({}))
    actors = [
        Actor(Write(name, mode, number), own) for (number, mode), own in zip(enumerate(modes, 1), faults)
    ]
    world.run(actors, choose)
    check(world, name, before, actors)
    return actors


def every_interleaving(name, start):
    """One writer stops before each of its requests in turn, and another runs whole."""
    for modes in itertools.product(MODES[name], repeat=2):
        for point in itertools.count(1):
            first, _ = actors = play(name, start, modes, in_turn((0, point), (1, None)))
            if start == "nothing" and modes == ("error", "error"):
                assert sum(actor.error is None for actor in actors) == 1
            if first.requests <= point:
                break


def every_failure(name, start, faults=FAULTS):
    """Each request of a writer meets each fault. What is delayed lands before the next writer, or after."""
    follower = "append" if name == "d/" else "ignore"
    for mode, fault in itertools.product(MODES[name], faults):
        for landing in [[], [(NETWORK, None)]][: 1 if fault in FAULTS[:3] else 2]:
            for point in itertools.count():
                first, _ = play(name, start, [mode, follower], in_turn((0, None), *landing), [{point: fault}])
                assert name != "tfds" or observed(Simulated.running, name), (mode, fault, point)
                if not first.suffered:
                    break


@pytest.fixture(autouse=True)
def simulation():
    with simulating():
        yield


@pytest.mark.parametrize(("name", "start"), [scene for scene in SCENES if scene[1] != "seven commits"])
def test_every_single_point_of_interleaving(name, start):
    every_interleaving(name, start)


@pytest.mark.parametrize(("name", "start"), SCENES)
def test_every_single_point_of_failure(name, start):
    every_failure(name, start, FAULTS if start != "seven commits" else ["lose", "outage"])


@pytest.mark.parametrize("block", range(8))
def test_random_schedules_of_two_or_three_writers(block):
    for seed in range(250 * block, 250 * (block + 1)):
        chance = random.Random(seed)
        name, start = chance.choice(SCENES)
        modes = chance.choices(MODES[name], k=chance.choice([2, 3]))
        faults = [
            {chance.randrange(25): chance.choice(FAULTS) for _ in range(chance.choice([0, 0, 1, 2]))}
            for _ in modes
        ]
        play(name, start, modes, at_random(chance), faults, seed)


def test_it_catches_a_listing_that_is_joined_with_a_later_commit(monkeypatch):
    monkeypatch.setattr(
        folders,
        "_list_consistently",
        lambda store, list_files, sort_out: sort_out(list_files(), folders.Logs(store)),
    )
    with pytest.raises(AssertionError, match="is none of"):
        for point in range(1, 9):
            play("d/", "nothing", ["append", "append"], in_turn((0, point), (1, None)))


def test_it_catches_files_that_are_deleted_while_their_commit_is_on_its_way(monkeypatch):
    real = commits.Committer.may_land

    def has_landed(self, log, version):
        log.markers = []
        return real(self, log, version)

    monkeypatch.setattr(commits.Committer, "may_land", has_landed)
    with pytest.raises(AssertionError, match="does not read|did not land"):
        every_failure("d/", "ours", ["interrupt"])


def test_it_catches_a_clean_up_that_makes_a_commit_look_failed(monkeypatch):
    monkeypatch.setattr(CommittedFiles, "despite_failure", lambda *_: contextlib.nullcontext())
    with pytest.raises(AssertionError, match="is none of"):
        every_failure("d/", "ours", ["outage"])
