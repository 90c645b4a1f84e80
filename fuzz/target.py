"""The fuzzer's target: any bytes as a payload under valid checksums, and as a file, against protobuf."""

import contextlib
import decimal
import io
import random
import sys
import tempfile
import zlib
from pathlib import Path

import atheris
import numpy as np
import pyarrow as pa

import arrow_tfr as tfr
from arrow_tfr._codec import decoder
from arrow_tfr._wire import crc, extension, framing, nesting, objects, pieces, rows, splice, tensors
from arrow_tfr_registry.tensor_proto import serialize_tensor
from oracle import assert_rows_match, frames, sequence_example
from wire_forms import Forms, compare_after_a_sound_record, compare_with_protobuf, reencode

# Arrow's pool pads its blocks, which would hide a step past their end from the sanitizer.
pa.allocate_buffer = lambda size: pa.py_buffer(np.empty(size, np.uint8))
MAPS = {"\0b": "list<binary>", "\0f": "list<float32>", "\0i": "list<int64>"}


@contextlib.contextmanager
def on_disk(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        yield file


def check_picking(payload, turn):
    """Under marks that may be wrong, a record is picked as it is or not at all."""
    data = np.frombuffer(frames([payload, b"", payload]), np.uint8).copy()
    marks = np.array([(0, 0), (3 - (turn & 1), len(data) - (turn & 2) * (turn >> 24))], np.int64)
    numbers, spans, found = np.array([0, 2]), np.zeros(2, np.int64), np.zeros((3, 2), np.int64)
    out = np.empty(max(rows.room(marks, numbers, spans), 0), np.uint8)
    status = rows.pick(-1, data, 0, marks, numbers, spans, 1 << 30, out, 0, found, 0)[0]
    assert status or [out[start:end].tobytes() for start, end in found[:2].T] == [payload] * 2
    with on_disk(data) as file:
        assert rows.payload_of(file.fileno(), marks, 2, 1 << 30) == (None if status else payload)


def check_search(exact):
    """Any marks give a span among them, and rising ones give the right one."""
    marks = exact[: len(exact) // 16 * 16].view(np.int64).reshape(-1, 2).copy()
    if len(marks) < 2:
        return
    number, span = marks[len(marks) // 2, 1:].copy(), np.zeros(1, np.int64)
    marks[:, 1] = 0
    rows.room(marks, number, span)
    assert 0 <= span[0] < len(marks) - 1
    marks[:, 0].sort()
    rows.room(marks, number, span)
    assert span[0] == np.clip(np.searchsorted(marks[:, 0], number[0], "right") - 1, 0, len(marks) - 2)


def check_cells(payload):
    """Short values and long ones take different ways into Python objects."""
    values = [payload, payload * 64, b"", payload * 9]
    cells, offsets = np.empty(len(values), object), np.cumsum([0, *map(len, values)])
    objects.texts(np.frombuffer(b"".join(values), np.uint8).copy(), offsets, None, 0, False, cells)
    assert cells.tolist() == values


SOUND = tfr.encode(
    pa.table(
        {
            "a": [0.1],
            "b": [[1e-40, 0.3]],
            "c": [[[0.7], None]],
            "d": [decimal.Decimal("1" * 30)],
            "s": [{"x": None}],
        }
    ),
    sequence="c",
)[0].as_py()
FEATURES = tfr.SequenceExample.FromString(SOUND)
FEATURES.DiscardUnknownFields()
PLAIN = FEATURES.SerializeToString()
CORRECTIONS = SOUND[len(PLAIN) + 5 : -4]
ROUNDED = tfr.decode([PLAIN])
WIDE = {"a": "float64", "b": "list<float64>", "d": "decimal128(30, 0)", "s": "struct<x: int64>"}


def check_extension(payload, turn):
    """Whatever a section holds under a valid checksum, each value still rounds to the record's float."""
    kept = turn >> 4 & 127  # A sound start, and a sound end, lead the fuzzer past the checks of the values.
    mixed = CORRECTIONS[:kept] + payload + CORRECTIONS[kept + len(payload) :]
    record = PLAIN + extension.section(1, mixed) + extension.section(turn & 3, payload)
    assert tfr.decode([record]).cast(ROUNDED.schema, safe=False).equals(ROUNDED)
    with contextlib.suppress(tfr.SchemaError):
        tfr.decode([record], types=WIDE).validate(full=True)
    extension.features_checksum(payload)
    extension.find_schemas(payload, np.array([0]), np.array([len(payload)]))
    embedded = PLAIN + extension.section(3, extension.features_checksum(PLAIN) + payload)
    with contextlib.suppress(tfr.SchemaError):
        tfr.read_table(io.BytesIO(frames([embedded])), threads=1)


def check_projection(payload, table):
    """Reading one column skims four records at a time, and must give what reading them all does."""
    file = frames([payload] * 9 + [b""] * 20)
    for name in table.column_names[:1] + table.column_names[-1:]:
        if not any(mark in name for mark in "*?["):
            read = tfr.read_table(io.BytesIO(file), columns=[name], threads=1)
            assert repr(read[name][:9].to_pylist()) == repr(table[name].to_pylist() * 9)


def check_splicing(exact, table):
    """Removing no feature and adding none leaves an Example's values as they are."""
    whole, bounds = np.array([0, len(exact)]), np.zeros(2, np.int64)
    splicer = splice.Splicer([], lambda *_: False, lambda _: False)
    spliced = splicer.splice(exact, whole[:1], whole[1:], b"", whole[:1], whole[:1], bounds)
    if table is not None:
        assert repr(tfr.decode([bytes(spliced)[: bounds[1]]]).to_pylist()) == repr(table.to_pylist())
    nesting.find_examples(exact, whole[:1], whole[1:], np.empty((3, 1), np.int64))
    assert nesting.without_fields(exact, whole[:1], whole[1:], whole[:0], bounds) in (0, exact.tobytes())


def check_pieces(exact):
    """Any starts, sizes and places are copied within their arrays, or refused."""
    numbers = exact[: len(exact) // 6 * 6].view(np.int16).astype(np.int64).reshape(3, -1) >> 6
    with contextlib.suppress(ValueError):
        pieces.copy_pieces(exact, numbers[0], numbers[1], np.empty(200, np.uint8), numbers[2])
    with contextlib.suppress(ValueError):
        pieces.number_pieces(numbers[2], numbers[1], 7, *np.empty((2, 200), np.int32))


def check(payload):
    exact = np.frombuffer(payload, np.uint8).copy()
    framing.walk(exact, 1 << 30)
    framing.find_header(exact, 0)
    framing.scan(exact, 0, len(exact), 1 << 30)
    turn = zlib.crc32(payload)
    decoder.SHARES_BLOCKS = bool(turn & 16)  # Shared blocks cross to Arrow at once, and hide their ends.
    crc.use_hardware(bool(turn & 96), 512 if turn & 32 else 256)
    tensors.split(exact, np.array([0, len(exact)], np.int32), None, 1, 4, turn >> 8 & 3, pa.allocate_buffer)
    check_picking(payload, turn)
    check_search(exact)
    check_cells(payload)
    check_extension(payload, turn)
    table = compare_with_protobuf(payload)
    compare_after_a_sound_record(payload, table)
    check_splicing(exact, table)
    check_pieces(exact)
    if table is None:
        return
    check_projection(payload, table)
    # Repeats meet known keys and kinds, and so take the decoder's short path.
    file = frames([payload] * 3 + [b""] * 10)
    if (turn := turn % 4) == 0:
        reencode(table)
    elif turn == 1:
        with contextlib.suppress(tfr.SchemaError):  # A key may be one of the maps' own names.
            tfr.read_table(io.BytesIO(file), dynamic=MAPS, threads=1).validate(full=True)
    else:
        read = tfr.read_table(io.BytesIO(file), threads=1)
        assert repr(read[:3].to_pylist()) == repr(table.to_pylist() * 3)
        assert_rows_match(read[3:].to_pylist() or [{}] * 10, [b""] * 10)
        if turn == 2:
            row = tfr.open_dataset(io.BytesIO(file), threads=1)[2]
            assert list(row) == read.column_names
            with on_disk(file) as local:  # The second row of a local file takes the path for one record.
                dataset = tfr.open_dataset(local.name, threads=1)
                assert repr(dataset[0]) == repr(dataset[1]) == repr(row)
            assert sum(1 for _ in tfr.iter_batches(io.BytesIO(file), 2, threads=1)) == 7


def seed(folder):
    for number in range(300):
        record = Forms(random.Random(number), number % 3 * 0.1).record(is_sequence=number % 2)
        (folder / f"seed-{number}").write_bytes(record)
    chance = np.random.default_rng(0)
    for bits in range(7, 64, 7):  # Long runs reach the vector loops; many steps and long keys, their own.
        numbers = chance.integers(0, 1 << bits, 150).tolist()
        steps = {"s": [[number] for number in numbers[:20]], "f": [[0.5] * bits] * 4}
        record = sequence_example({"k" * 2 * bits: numbers[0], "run": numbers}, steps)
        (folder / f"run-{bits}").write_bytes(record.SerializeToString())
    (folder / "corrections").write_bytes(CORRECTIONS)
    (folder / "nulls").write_bytes(b'["s",0,1]')
    (folder / "schema").write_bytes(b'\0{"schema":{"fields":[{"name":"a","type":"float64"}]},"notes":{}}')
    (folder / "tensor").write_bytes(serialize_tensor(pa.array([0.5] * 6, pa.float32()), (2, 3)))


if __name__ == "__main__":
    seed(Path(sys.argv[1]))
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
