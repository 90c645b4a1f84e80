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


# name: (generator, rows, the least ratios to the fastest peer that are aimed for, reading and writing)
WORKLOADS = {
    "clicks": (clicks, 200_000, 10, 10),
    "shuffled": (clicks, 100_000, 8, None),
    "tokens": (tokens, 60_000, 4, 4),
    "embeddings": (embeddings, 50_000, 4, 3),
    "images": (images, 2_000, 3, 1.5),
    "journeys": (journeys, 40_000, 4, 50),
    "wide": (wide, 3_000, 1, 1),
    "sparse": (sparse, 50_000, 1, 1),
    "tiny": (tiny, 1_000_000, 1, 1),
}


def make(name, rows=None):
    generator, default_rows, *_ = WORKLOADS[name]
    return pa.table(generator(np.random.default_rng(0), rows or default_rows))
