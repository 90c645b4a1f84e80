"""Each row once, equal steps, and an exact resume."""

import collections
import itertools
import json
import pickle
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr._training import epochs, orders
from oracle import example, save
from servers import proxied


def numbered(path, rows, start=0, **options):
    tfr.write_table(pa.table({"id": np.arange(start, start + rows)}), path, **options)
    return path


def ids(batches):
    return [batch["id"][~batch["is_padding"] if "is_padding" in batch else ...].tolist() for batch in batches]


def flat(batches):
    return [row for batch in batches for row in batch]


def ranks(source, size, world, state=None, **options):
    loaders = [tfr.Loader(source, size, rank=rank, world_size=world, **options) for rank in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
        loader.set_epoch(state["epoch"])
    return loaders


@pytest.mark.parametrize("seed", range(120))
def test_each_row_once_in_equal_steps_across_any_stops_and_world_sizes(tmp_path, monkeypatch, seed):
    chance = np.random.default_rng(seed)
    monkeypatch.setattr(epochs, "_WINDOW_ROWS", int(chance.choice([7, 40, 1000])))
    monkeypatch.setattr(orders, "_FINE", int(chance.choice([0, 1 << 20])))
    monkeypatch.setattr(orders, "SMALL", 0)
    shuffle, drop_last, total = [False, "rows", "blocks"][seed % 3], bool(seed // 3 % 2), 0
    for number, rows in enumerate([40, *chance.integers(0, 90, chance.integers(4)).tolist()]):
        if chance.random() < 0.5:
            numbered(tmp_path / f"f{number}{chance.choice(['', '.gz'])}", rows, total)
        else:
            packing = chance.choice([None, "gzip"])
            save(tmp_path / f"f{number}", [example(id=total + i) for i in range(rows)], packing)
        total += rows
    ds, expected = tfr.open_dataset(tmp_path), range(total)
    ds, expected = (ds[3::2], expected[3::2]) if seed % 5 == 0 else (ds, expected)
    options = {"shuffle": shuffle, "drop_last": drop_last, "seed": seed, "threads": 1 + seed % 2}
    options["pad_last"] = not drop_last and seed % 4 == 0
    seen, state = [], None
    for is_last in (False, False, True):
        world, size = int(chance.integers(1, 5)), int(chance.integers(2, 5))

        whole = list(map(ids, ranks(ds, size, world, state, **options)))
        assert len(set(map(len, whole))) == 1
        least = size if drop_last else int(len(expected) - len(seen) >= world and not options["pad_last"])
        assert all(least <= len(batch) <= size for batch in flat(whole))
        stop = len(whole[0]) if is_last else int(chance.integers(len(whole[0]) + 1))
        loaders = ranks(ds, size, world, state, **options)
        assert state or len(loaders[0]) == len(whole[0])
        seen += flat(flat(ids(itertools.islice(loader, stop)) for loader in loaders))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        assert list(map(ids, ranks(ds, size, world, state, **options))) == [own[stop:] for own in whole]
    assert len(set(seen)) == len(seen)
    assert set(seen) <= set(expected)
    assert len(expected) - len(seen) < (world * size if drop_last else 1)


def test_a_step_of_all_ranks_has_the_same_rows_for_any_world_size(path):
    numbered(path, 2047)
    steps = [list(map(flat, zip(*map(ids, ranks(path, 128 // world, world))))) for world in (1, 2, 4)]
    assert steps[0] == steps[1] == steps[2]
    assert [len(list(loader)) for loader in ranks(path, 32, 4, drop_last=True)] == [15] * 4
    assert flat(ids(tfr.Loader(path, 100, shuffle=False))) == list(range(2047))


def test_orders_stay_as_saved_states_know_them(path):
    numbered(path, 1000)
    assert [ids(tfr.Loader(path, 5, shuffle=how))[0] for how in ("rows", "blocks")] == [
        [908, 707, 663, 374, 995],
        [762, 787, 163, 448, 631],
    ]


def test_a_permutation_sends_each_row_anywhere_alike(path):
    loader = tfr.Loader(numbered(path, 6), 6, threads=1)
    counts = np.zeros((6, 6))
    for epoch in range(1200):
        loader.set_epoch(epoch)
        counts[range(6), ids(loader)[0]] += 1
    assert 150 < counts.min() < counts.max() < 250


@pytest.mark.parametrize("shuffle", ["rows", "blocks"])
def test_label_sorted_shards_give_each_rank_all_labels_early_and_other_rows_each_epoch(tmp_path, shuffle):
    tfr.write_table(pa.table({"id": range(80_000), "label": np.arange(80_000) // 8000}), tmp_path / "s@8")
    loader, firsts = tfr.Loader(tmp_path / "s@8", 1000, shuffle=shuffle, rank=0, world_size=4), []
    for epoch in range(3):
        loader.set_epoch(epoch)
        batches = list(loader)
        assert np.abs(np.bincount(batches[0]["label"]) / 1000 - 0.1).max() < 0.04
        firsts.append(set(flat(ids(batches))))
    assert len(firsts[0] & firsts[1]) < 0.4 * len(firsts[0])


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_blocks_fetch_each_byte_about_once_across_ranks(minio, suffix):
    chance, url = np.random.default_rng(0), f"s3://bucket/blocks{suffix}/s@4{suffix}"
    table = pa.table({"id": range(12_000), "b": [chance.bytes(2000) for _ in range(12_000)]})
    size = tfr.write_table(table, url, storage_options=minio).num_bytes
    with proxied(minio) as (proxy, options):
        loaders = ranks(url, 64, 4, storage_options=options)
        assert sorted(flat(flat(map(ids, loaders)))) == list(range(12_000))
    assert size <= proxy.sent < 1.15 * size
    assert (loaders[0].shuffle, sum(request.method == "GET" for request in proxy.requests) < 400) == (
        "blocks",
        True,
    )


def test_an_epoch_is_fixed_by_its_number_and_a_state_resumes_once(path):
    loader = tfr.Loader(numbered(path, 20), 4)
    first = ids(loader)
    at_end = loader.state_dict()
    loader.set_epoch(0)
    assert ids(pickle.loads(pickle.dumps(loader))) == first != ids(tfr.Loader(path, 4, seed=1))
    loader.set_epoch(3)
    third = ids(loader)
    next(iter(loader))
    resumed = tfr.Loader(path, 4)
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(resumed.epoch)
    assert (ids(resumed), ids(resumed), third != first) == (third[1:], third, True)
    resumed.load_state_dict(at_end)
    assert ids(resumed) == []
    resumed.load_state_dict(at_end)
    resumed.set_epoch(3)
    assert ids(resumed) == third


def test_a_state_from_other_data_or_options_is_refused(tmp_path):
    state = tfr.Loader(numbered(tmp_path, 20), 4).state_dict()
    pinned = tfr.open_dataset(tmp_path)
    for options, message in [
        ({"seed": 1}, "seed=0"),
        ({"shuffle": False}, "shuffle='rows'"),
        ({"limit": 9}, "other data"),
    ]:
        with pytest.raises(tfr.OptionError, match=message):
            tfr.Loader(tmp_path, 4, **options).load_state_dict(state)
    for broken in ({}, state | {"legs": [[1, 4, False, 6]]}, state | {"format_version": 3}):
        with pytest.raises(tfr.TFRecordError, match="state"):
            tfr.Loader(tmp_path, 4).load_state_dict(broken)
    numbered(tmp_path, 20, 20, mode="append")
    with pytest.raises(tfr.OptionError, match="version=1"):
        tfr.Loader(tmp_path, 4).load_state_dict(state)
    tfr.Loader(pinned, 4).load_state_dict(state)
    halves = [tfr.iter_batches(pinned, 4, shard=(i, 2)) for i in range(2)]
    assert sorted(flat(flat(map(ids, halves)))) == list(range(20))


@pytest.mark.parametrize("shuffle", [False, "rows", "blocks"])
def test_weights_hold_throughout_and_a_source_that_runs_out_begins_again(tmp_path, shuffle):
    sources = [numbered(tmp_path / "a", 900), numbered(tmp_path / "b", 100, 1000)]
    loader = tfr.Loader(sources, 100, shuffle=shuffle, weights=[7, 3])
    batches = ids(loader)
    assert all(abs(sum(row >= 1000 for row in batch) - 30) <= 15 * (shuffle == "blocks") for batch in batches)
    counts = collections.Counter(flat(batches))
    assert ({counts[row] for row in range(1000, 1100)}, len(counts), len(batches)) == ({3}, 800, 10)
    loader.set_epoch(0)
    head = ids(itertools.islice(loader, 3))
    rest = map(ids, ranks(sources, 7, 3, loader.state_dict(), shuffle=shuffle, weights=[0.7, 0.3]))
    assert collections.Counter(flat(head) + flat(flat(rest))) == counts


def test_a_column_has_one_type_in_every_batch(path):
    table = pa.table(
        {
            "age": [1, None],
            "cat_a": [None, "x"],
            "v": [None, [1]],
            "xy": pa.array([[1, 2], None], pa.list_(pa.float32(), 2)),
            "o": [{"k": None}, {"k": True}],
            "steps": [[[1], None], [[2]]],
        }
    )
    tfr.write_table(table, path, record_type="SequenceExample")
    fill = {"age": -1, "cat_*": "", "v": [], "xy": 9, "o/k": False, "steps": [7]}
    (batch,) = tfr.Loader(path, 2, shuffle=False, fill=fill)
    dense = [batch["age"], batch["cat_a"], batch["xy"], batch["o"]["k"], batch["steps"].values.values]
    assert [array.tolist() for array in dense] == [
        [1, -1],
        ["", "x"],
        [[1, 2], [9, 9]],
        [False, True],
        [1, 7, 2],
    ]
    assert ({type(array) for array in dense}, batch["v"].mask, batch["v"].lengths.tolist()) == (
        {np.ndarray},
        None,
        [0, 1],
    )
    for name in fill:
        with pytest.raises(tfr.SchemaError, match=f"{name.strip('*')}.*fill=") as caught:
            list(tfr.Loader(path, 2, fill={key: value for key, value in fill.items() if key != name}))
        assert (caught.value.path, caught.value.record) == (str(path), int(name in ("age", "xy")))
    for wrong in ({"age": 0.5}, {"agee": 0}, {"v": ["a"]}, {"cat_a": 1}):
        with pytest.raises(tfr.OptionError, match="fill="):
            tfr.Loader(path, 2, fill=wrong)


def test_what_cannot_be_loaded_is_refused_at_once(tmp_path):
    three = numbered(tmp_path / "three", 3)
    for source, options, message in [
        (numbered(tmp_path / "none", 0), {}, "no rows"),
        (three, {"world_size": 4}, "3 rows.*4 ranks.*pad_last"),
        (three, {"world_size": 2}, "drop_last"),
        (three, {"world_size": 4, "drop_last": True}, "drop them all"),
        (three, {"rank": 1}, "rank"),
        (three, {"shuffle": 1000}, "shuffle"),
        ([three], {"weights": [1, 1]}, "weights"),
        ([three], {"weights": [-1]}, "weights"),
        (three, {"stack": {"m": "x*"}}, "matches no column"),
        (three, {"pad_last": True, "drop_last": True}, "Choose one"),
    ]:
        with pytest.raises(tfr.TFRecordError, match=message):
            tfr.Loader(source, 1, **options)


@pytest.mark.parametrize("shuffle", ["rows", "blocks"])
def test_errors_reach_the_loop_and_no_thread_outlives_it(path, shuffle):
    before = set(threading.enumerate())
    loader = tfr.Loader(
        numbered(path, 50_000, threads=1), 100, shuffle=shuffle, threads=3, transform=lambda b: b["id"].size
    )
    for size in loader:
        assert (size, set(threading.enumerate()) > before) == (100, True)
        break
    with pytest.raises(ZeroDivisionError):
        list(tfr.Loader(path, 100, shuffle=shuffle, transform=lambda _: 1 / 0))
    content = bytearray(path.read_bytes())
    content[content.index(example(id=25_000).SerializeToString()) + 3] ^= 1
    path.write_bytes(content)
    with pytest.raises(tfr.CorruptRecordError, match="record 25000"):
        list(tfr.Loader(path, 100, shuffle=shuffle))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("size", "weights", "ranks"), [(8, [15, 1], 2), (1, [1, 1], 2), (2, [7, 1], 4)])
def test_each_rank_has_the_sources_in_their_shares(tmp_path, size, weights, ranks):
    sources = [numbered(tmp_path / "a", 2000), numbered(tmp_path / "b", 2000, 2000)]
    for rank in range(ranks):
        rows = np.array(flat(ids(tfr.Loader(sources, size, weights=weights, rank=rank, world_size=ranks))))
        assert (rows >= 2000).mean() == pytest.approx(weights[1] / sum(weights), rel=0.05)


def test_an_iterator_that_is_not_used_leaves_a_loaded_state(path):
    loader = tfr.Loader(numbered(path, 10), 2)
    whole = ids(loader)
    loader.set_epoch(0)
    list(itertools.islice(loader, 2))
    loader.load_state_dict(loader.state_dict())
    iter(loader)
    assert ids(loader) == whole[2:]


@pytest.mark.parametrize("nat", [pd.NaT, np.datetime64("NaT", "s")])
def test_times_are_filled_with_nat_in_a_plain_array(path, nat):
    tfr.write_table(pa.table({"t": pa.array([1, None], pa.timestamp("ms", "UTC")), "n": [1, None]}), path)
    (batch,) = tfr.Loader(path, 2, False, fill={"t": nat, "n": 0})
    assert (type(batch["t"]), np.isnat(batch["t"]).tolist()) == (np.ndarray, [False, True])
    for value in (nat, pd.NA, float("nan")):
        with pytest.raises(tfr.OptionError, match="which is no int64"):
            tfr.Loader(path, 2, fill={"n": value})


def test_a_value_that_python_cannot_hold_names_its_column_and_the_way_out(path):
    tfr.write_table(pa.table({"t": pa.array([1001], pa.time64("ns"))}), path)
    for read in (
        tfr.open_dataset,
        lambda p, **o: tfr.Loader(p, 1, **o),
        lambda p, **o: tfr.iter_batches(p, 1, **o),
    ):
        with pytest.raises(tfr.SchemaError, match=r"'t' has a value.*types="):
            next(iter(read(path)))
        assert next(iter(read(path, types={"t": "int64"})))["t"] == 1001


def test_each_loop_is_a_new_epoch_until_set_epoch_is_called(path):
    loader, chosen = tfr.Loader(numbered(path, 20), 4), tfr.Loader(path, 4)
    epochs = [(chosen.set_epoch(epoch), ids(chosen))[1] for epoch in range(3)]
    next(iter(loader))
    assert [ids(loader), ids(loader), ids(chosen)] == epochs
    resumed = tfr.Loader(path, 4)
    resumed.load_state_dict(loader.state_dict())
    assert (ids(resumed), resumed.epoch) == (epochs[2], 2)
    plain, shared = tfr.Loader(path, 4, False, world_size=2), tfr.Loader(path, 4, world_size=2)
    assert ids(plain) == ids(plain) != ids(shared)
    with pytest.raises(tfr.OptionError, match="set_epoch"):
        ids(shared)


@pytest.mark.parametrize("shuffle", [False, "rows", "blocks"])
def test_padding_gives_one_shape_for_any_rows_on_any_ranks(path, shuffle):
    batches = flat(ranks(numbered(path, 9), 2, 8, pad_last=True, shuffle=shuffle))
    assert ({len(batch["id"]) for batch in batches}, sorted(flat(ids(batches)))) == ({2}, list(range(9)))
    tfr.write_records([{"is_padding": 1}], path)
    with pytest.raises(tfr.OptionError, match="'is_padding'"):
        tfr.Loader(path, 2, pad_last=True)


def test_the_last_two_rows_of_an_epoch_resume_on_four_ranks(path):
    before = ranks(numbered(path, 66), 32, 2)
    seen = flat(flat(ids(itertools.islice(loader, 1)) for loader in before))
    after = list(map(ids, ranks(path, 32, 4, before[0].state_dict())))
    assert (sorted(seen + flat(flat(after))), set(map(len, after))) == (list(range(66)), {1})


@pytest.mark.parametrize("shuffle", [False, "rows", "blocks"])
def test_a_source_keeps_its_place_from_one_epoch_to_the_next(tmp_path, shuffle):
    sources, seen = [numbered(tmp_path / "a", 900), numbered(tmp_path / "b", 100, 1000)], []
    options = {"shuffle": shuffle, "weights": [45, 55], "epoch_size": 500}
    for epoch in range(4):
        first = tfr.Loader(sources, 30, **options)
        first.set_epoch(epoch)
        seen += flat(ids(itertools.islice(first, 5))) + flat(
            flat(map(ids, ranks(sources, 7, 3, first.state_dict(), **options)))
        )
    assert collections.Counter(seen) == dict.fromkeys(range(900), 1) | dict.fromkeys(range(1000, 1100), 11)


def test_weighted_sources_must_agree_on_their_labels(tmp_path):
    for name, labels in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        tfr.write_records(
            [{"y": 0}], tmp_path / name, schema=tfr.Schema([tfr.Field("y", "int64", labels=labels)])
        )
    with pytest.raises(tfr.IncompatibleSchemaError, match="label 0"):
        tfr.Loader([tmp_path / "a", tmp_path / "b"], 1, weights=[1, 1])


def test_stacked_columns_become_one_matrix(path):
    tfr.write_table(pa.table({"I1": [1, None], "I2": pa.array([3, 4], pa.int8()), "f": [0.5, 1.5]}), path)
    (batch,) = tfr.Loader(path, 2, False, stack={"dense": "I*"}, fill={"I*": -1})
    assert {name: array.tolist() for name, array in batch.items()} == {
        "f": [0.5, 1.5],
        "dense": [[1, 3], [-1, 4]],
    }
    with pytest.raises(tfr.SchemaError, match="record 1.*'I1' is null"):
        list(tfr.Loader(path, 2, False, stack={"dense": "I*"}))
    with pytest.raises(tfr.OptionError, match="'f' is float64"):
        tfr.Loader(path, 2, stack={"all": "*"})


@pytest.mark.parametrize("type_", ["int16", "int32", "int64", "uint64", "float32", "float64"])
def test_a_stacked_matrix_has_each_columns_values_and_its_own_fill(path, type_):
    chance = np.random.default_rng(0)
    values, is_null = chance.integers(0, 1000, (300, 9)).astype(type_), chance.random((300, 9)) < 0.3
    is_null[:, 4] = False
    tfr.write_table(pa.table({f"c{n}": pa.array(values[:, n], mask=is_null[:, n]) for n in range(9)}), path)
    batches = tfr.Loader(path, 70, False, stack={"m": "c*"}, fill={f"c{n}": n for n in range(9) if n != 4})
    matrix = np.concatenate([batch["m"] for batch in batches])
    assert matrix.dtype == type_ and (matrix == np.where(is_null, np.arange(9), values)).all()


def test_a_random_transform_draws_the_same_numbers_after_a_resume(path):
    def loader():
        return tfr.Loader(path, 1, transform=lambda _: np.random.random())

    numbered(path, 4)
    whole, first, second = list(loader()), loader(), loader()
    head = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert head + list(second) == whole and len(set(whole)) == 4


def test_a_script_may_end_in_the_middle_of_a_loop(path):
    code = "import sys, arrow_tfr as t; next(it := iter(t.Loader(sys.argv[1], 9, sys.argv[2], threads=2)))"
    for shuffle in ("rows", "blocks"):
        assert (
            subprocess.run(
                [sys.executable, "-c", code, numbered(path, 50_000), shuffle], capture_output=True
            ).stderr
            == b""
        )


def test_padding_a_ragged_column_truncates_only_if_asked_and_checks_its_fill():
    rows = tfr.Ragged(np.array([1, 2, 3, 4], np.uint16), np.array([0, 3, 4]))
    assert rows.to_padded(9, 2, truncate=True).tolist() == [[1, 2], [4, 9]]
    for arguments, message in (((0, 2), "truncate"), ((np.int64(-100),), "does not fit")):
        with pytest.raises(ValueError, match=message):
            rows.to_padded(*arguments)


@pytest.mark.parametrize("sets_epoch", [True, False])
@pytest.mark.parametrize("shuffle", [True, False])
def test_resuming_after_an_epochs_last_batch_trains_no_extra_epoch(path, sets_epoch, shuffle):
    tfr.write_table(pa.table({"id": range(50)}), path)
    saved, loader = tfr.Loader(path, 8, shuffle), tfr.Loader(path, 8, shuffle)
    *_, state = (saved.state_dict() for _ in saved)
    loader.load_state_dict(state)
    steps = []
    for epoch in range(loader.epoch, 3):
        if sets_epoch:
            loader.set_epoch(epoch)
        steps.append(sum(1 for _ in loader))
    assert steps == [7, 7]
