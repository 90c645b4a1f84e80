"""The fuzzer's target: any bytes as a payload under valid checksums, and as a file, against protobuf."""

import contextlib
import io
import random
import sys
import zlib
from pathlib import Path

import atheris
import numpy as np
import pyarrow as pa

import arrow_tfr as tfr
from arrow_tfr._wire import framing
from oracle import assert_rows_match, frames
from wire_forms import Forms, compare_after_a_sound_record, compare_with_protobuf, reencode

# Arrow's pool pads its blocks, which would hide a step past their end from the sanitizer.
pa.allocate_buffer = lambda size: pa.py_buffer(np.empty(size, np.uint8))
MAPS = {"\0b": "list<binary>", "\0f": "list<float32>", "\0i": "list<int64>"}


def check(payload):
    exact = np.frombuffer(payload, np.uint8).copy()
    framing.walk(exact, 1 << 30)
    framing.find_header(exact, 0)
    table = compare_with_protobuf(payload)
    compare_after_a_sound_record(payload, table)
    if table is None:
        return
    # Repeats meet known keys and kinds, and so take the decoder's short path.
    file = frames([payload] * 3 + [b""] * 10)
    turn = zlib.crc32(payload) % 4
    if turn == 0:
        reencode(table)
    elif turn == 1:
        with contextlib.suppress(tfr.SchemaError):  # A key may be one of the maps' own names.
            tfr.read_table(io.BytesIO(file), dynamic=MAPS, threads=1).validate(full=True)
    else:
        rows = tfr.read_table(io.BytesIO(file), threads=1)
        assert repr(rows[:3].to_pylist()) == repr(table.to_pylist() * 3)
        assert_rows_match(rows[3:].to_pylist() or [{}] * 10, [b""] * 10)


def seed(folder):
    for number in range(300):
        record = Forms(random.Random(number), number % 3 * 0.1).record(is_sequence=number % 2)
        (folder / f"seed-{number}").write_bytes(record)


if __name__ == "__main__":
    seed(Path(sys.argv[1]))
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
