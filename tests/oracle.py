"""What the tests compare against: protobuf for messages, the crc32c package for frames, and plain Python."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path

import crc32c
import numpy as np
import pandas as pd
import pytest

from arrow_tfr import Example, SequenceExample

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of other tools' files is absent")
LISTS = {int: "int64_list", float: "float_list", bytes: "bytes_list", str: "bytes_list"}


def masked_crc(data):
    crc = crc32c.crc32c(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def header(size):
    length = struct.pack("<Q", size)
    return length + struct.pack("<I", masked_crc(length))


def frames(records):
    payloads = [r if isinstance(r, bytes) else r.SerializeToString() for r in records]
    return b"".join(header(len(p)) + p + struct.pack("<I", masked_crc(p)) for p in payloads)


def save(path, records, compression=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        {None: bytes, "gzip": gzip.compress, "zlib": zlib.compress}[compression](frames(records))
    )
    return path


def unframe(data):
    if data and data[:12] != header(int.from_bytes(data[:8], "little")):
        data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else zlib.decompress(data)
    payloads, position = [], 0
    while position < len(data):
        size = int.from_bytes(data[position : position + 8], "little")
        payloads.append(data[position + 12 : position + 12 + size])
        assert data[position : position + 16 + size] == frames(payloads[-1:])
        position += 16 + size
    return payloads


def load(*paths):
    return [payload for path in paths for payload in unframe(Path(path).read_bytes())]


def _fill(feature, value):
    """None has no kind, and a bare type is an empty list of that kind."""
    if value is None:
        feature.SetInParent()
    elif isinstance(value, type):
        getattr(feature, LISTS[value]).SetInParent()
    else:
        values = value if isinstance(value, list) else [value]
        getattr(feature, LISTS[type(values[0])]).value.extend(
            v.encode() if isinstance(v, str) else v for v in values
        )


def example(features=(), **more):
    message = Example()
    for key, value in dict(features, **more).items():
        _fill(message.features.feature[key], value)
    return message


def sequence_example(context, lists):
    message = SequenceExample()
    for key, value in context.items():
        _fill(message.context.feature[key], value)
    for key, steps in lists.items():
        message.feature_lists.feature_list[key].SetInParent()
        for step in steps:
            _fill(message.feature_lists.feature_list[key].feature.add(), step)
    return message


def _values(feature):
    kind = feature.WhichOneof("kind")
    return kind and (kind, [_comparable(value) for value in getattr(feature, kind).value])


def _comparable(value):
    if isinstance(value, str):
        return value.encode()
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def parse(payload):
    """(context, feature lists), with each feature as (kind, values). Features with no kind are left out."""
    message = SequenceExample.FromString(payload)
    context = {
        key: values for key, feature in message.context.feature.items() if (values := _values(feature))
    }
    return context, {
        key: list(map(_values, steps.feature)) for key, steps in message.feature_lists.feature_list.items()
    }


def context_of(path):
    return [{key: values for key, (_, values) in parse(payload)[0].items()} for payload in load(path)]


def _is_null(cell):
    return cell is None or cell is pd.NA


def _as_feature(cell):
    return None if _is_null(cell) else [_comparable(v) for v in (cell if isinstance(cell, list) else [cell])]


def assert_rows_match(rows, payloads):
    """Each row, as a dict of cells, holds just what protobuf finds in its record."""
    assert len(rows) == len(payloads)
    for row, payload in zip(rows, payloads):
        context, lists = parse(payload)
        row = {name: cell for name, cell in row.items() if not _is_null(cell)}
        for key, steps in lists.items():
            cell = row.pop(f"feature_lists/{key}" if f"feature_lists/{key}" in row else key)
            assert list(map(_as_feature, cell)) == [step and step[1] for step in steps]
        assert {name: _as_feature(cell) for name, cell in row.items()} == {
            k: v for k, (_, v) in context.items()
        }


def python(cell):
    """A pandas cell as plain lists, dicts and scalars."""
    if isinstance(cell, np.ndarray):
        return list(map(python, cell)) if cell.dtype == object else cell.tolist()
    if isinstance(cell, dict):
        return {key: python(value) for key, value in cell.items()}
    return cell.item() if isinstance(cell, np.generic) else cell


def frame_rows(df):
    columns = {
        name: [None if null else python(cell) for cell, null in zip(df[name], df[name].isna())] for name in df
    }
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def data_files(folder):
    return sorted(p for p in Path(folder).rglob("*") if p.is_file() and ".arrow_tfr" not in p.parts)


TFDS = CORPUS.parent / "tfds"
needs_tfds = pytest.mark.skipif(not TFDS.is_dir(), reason="the TFDS fixtures are absent")
TFDS_FOLDERS = {
    path.parts[len(CORPUS.parent.parts) + 1]: path.parent
    for path in sorted([*TFDS.glob("**/dataset_info.json"), *CORPUS.glob("**/dataset_info.json")])
}


def with_process(batch):
    """A transform, in a module that a spawned worker can import."""
    return batch | {"process": os.getpid()}
