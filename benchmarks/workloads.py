"""The tables that are timed, each from a fixed seed."""

import numpy as np
import pyarrow as pa


def _lists(lengths, values):
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)


def _words(random, rows, missing):
    vocabulary = pa.array([f"{n:08x}" for n in random.integers(0, 2**32, 10_000)])
    return vocabulary.take(pa.array(random.integers(0, 10_000, rows), mask=missing))


def clicks(random, rows):
    columns = {"label": random.integers(0, 2, rows)}
    for i in range(13):
        counts = random.lognormal(3, 2, rows).astype(np.int64)
        columns[f"int{i}"] = pa.array(counts, mask=random.random(rows) < 0.1)
    for i in range(26):
        columns[f"cat{i}"] = _words(random, rows, random.random(rows) < 0.1)
    return columns


def tokens(random, rows):
    lengths = random.integers(64, 1025, rows)
    total = lengths.sum()
    return {
        "ids": _lists(lengths, random.integers(0, 50_000, total)),
        "mask": _lists(lengths, np.ones(total, np.int64)),
    }


def embeddings(random, rows):
    return {"embedding": _lists(np.full(rows, 768), random.standard_normal(rows * 768, np.float32))}


def images(random, rows):
    return {
        "image": pa.array([random.bytes(size) for size in random.integers(50_000, 150_001, rows)]),
        "label": random.integers(0, 1000, rows),
        "name": [f"image_{i:07d}.jpg" for i in range(rows)],
    }


def journeys(random, rows):
    lengths = random.integers(10, 91, rows)
    steps = lengths.sum()
    return {
        "user": np.arange(rows),
        "id": _lists(lengths, _lists(np.ones(steps, int), random.integers(0, 1_000_000, steps))),
        "state": _lists(lengths, _lists(np.full(steps, 8), random.standard_normal(steps * 8, np.float32))),
    }


def wide(random, rows):
    return {f"feature_{i:04d}": random.standard_normal(rows, np.float32) for i in range(2000)}


def sparse(random, rows):
    return {
        f"feature_{i:04d}": pa.array(random.integers(0, 1000, rows), mask=random.random(rows) > 0.02)
        for i in range(500)
    }


def tiny(random, rows):
    return {"x": random.integers(0, 1000, rows)}


def features(random, rows):
    columns = {}
    for i in range(1200):
        missing = random.random(rows) < 0.6
        numbers = random.integers(0, 1000, rows) if i % 3 else random.standard_normal(rows, np.float32)
        name = f"user_profile/{('clicks', 'views', 'purchases')[i % 3]}/window_{i % 30}d/bucket_{i:04d}"
        columns[name] = _words(random, rows, missing) if i % 10 == 0 else pa.array(numbers, mask=missing)
    return columns


# name: (generator, rows)
WORKLOADS = {
    "clicks": (clicks, 200_000),
    "shuffled": (clicks, 100_000),
    "tokens": (tokens, 60_000),
    "embeddings": (embeddings, 50_000),
    "images": (images, 2_000),
    "journeys": (journeys, 40_000),
    "wide": (wide, 3_000),
    "features": (features, 5_000),
    "sparse": (sparse, 50_000),
    "tiny": (tiny, 1_000_000),
}


def make(name, rows=None):
    generator, default_rows = WORKLOADS[name]
    return pa.table(generator(np.random.default_rng(0), rows or default_rows))


def as_dicts(table):
    return [{key: value for key, value in row.items() if value is not None} for row in table.to_pylist()]


def matrices():
    return np.random.default_rng(0).standard_normal((200_000, 8, 8), np.float32)


DICT_ROWS, SMALL_FILES, SMALL_ROWS, CALLS = 20_000, 2_000, 30, 1_000


def events(rows):
    """Clicks with a random `id` and a rising `ts`."""
    random = np.random.default_rng(1)
    ids, times = random.integers(0, 2**62, rows), 1_700_000_000_000 + random.integers(1, 1000, rows).cumsum()
    return make("clicks", rows).append_column("id", pa.array(ids)).append_column("ts", pa.array(times))
