"""The quick routes through files and calls give what the careful ones do."""

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import example, frames, save


def test_a_range_that_begins_among_frames_inside_a_payload(path):
    inner = frames([example(x=-1)] * 9000)
    save(path, [example(x=i, blob=inner) for i in range(30)])
    assert tfr.read_table(path, threads=4)["x"].to_pylist() == list(range(30))


@pytest.mark.parametrize("record", [0, 2345, 5999])
def test_damage_in_any_range_is_named_by_its_record_after_the_rows_before_it(path, record):
    records = [example(x=1000 + i, pad=b"p" * 1000).SerializeToString() for i in range(6000)]
    content = bytearray(frames(records))
    content[(offset := len(frames(records[:record]))) + 500] ^= 1
    path.write_bytes(content)
    seen = []
    with pytest.raises(tfr.CorruptRecordError) as caught:
        for batch in tfr.open_reader(path, schema=pa.schema({"x": pa.int64()}), threads=3):
            seen += batch["x"].to_pylist()
    assert (caught.value.record, caught.value.offset, seen) == (
        record,
        offset,
        list(range(1000, 1000 + record)),
    )


def test_small_files_that_are_read_as_one_keep_their_own_errors_and_kinds(tmp_path):
    for number in range(40):
        save(
            tmp_path / f"p-{number}",
            [example(x=number, v=float if number % 2 else [number])] * 2,
            [None, "gzip"][number % 3 == 0],
        )
    schema = tfr.Schema(pa.schema({"x": pa.int64(), "v": pa.list_(pa.int64())}))
    expected = [{"x": n, "v": [] if n % 2 else [n]} for n in range(40) for _ in range(2)]
    assert tfr.read_table(tmp_path, schema=schema).to_pylist() == expected
    save(tmp_path / "p-17", [example(x=1), example(x=[1, 2])])
    with pytest.raises(tfr.SchemaError) as caught:
        tfr.read_table(tmp_path, schema=schema)
    assert (caught.value.path, caught.value.record) == (str(tmp_path / "p-17"), 1)


def test_a_frame_cannot_begin_in_one_small_file_and_end_in_the_next(tmp_path):
    whole = frames([example(blob=frames([example(x=1)]))])
    (tmp_path / "a").write_bytes(whole[: (cut := whole.index(frames([example(x=1)])))])
    (tmp_path / "b").write_bytes(whole[cut:])
    with pytest.raises(tfr.CorruptRecordError, match="truncated"):
        tfr.read_table(tmp_path)


@pytest.mark.parametrize("suffix", [".gz", ".zlib"])
def test_our_compressed_files_split_across_threads_and_tasks(tmp_path, suffix):
    chance = np.random.default_rng(0)
    table = pa.table({"x": range(3000), "b": [chance.bytes(size) for size in chance.integers(0, 4000, 3000)]})
    tfr.write_table(table, path := tmp_path / f"f{suffix}")
    assert tfr.read_table(path, threads=4).equals(table)
    frame = dd.read_tfrecord(path, blocksize="1.5MB")
    assert frame.npartitions > 3
    assert frame["x"].compute().tolist() == list(range(3000))


def test_a_kept_plan_never_serves_other_options():
    records = [example(x=1, y=2).SerializeToString()]
    for _ in range(2):
        for type_ in (pa.int8(), pa.bool_(), pa.timestamp("s"), pa.timestamp("ms")):
            types = {"x": type_}
            assert tfr.decode(records, schema=tfr.Schema([tfr.Field("x", type_)])).schema.types == [type_]
            assert tfr.decode(records, types=types)["x"].type == type_
            types["x"] = pa.int16()
            assert tfr.decode(records, types=types)["x"].type == pa.int16()
        for name in "xy":
            assert tfr.decode(records, columns=[name]).column_names == [name]
            assert tfr.encode(pa.table({name: [1]})).to_pylist() == [example({name: 1}).SerializeToString()]
        assert tfr.encode(pa.table({"x": [0.1]})) != tfr.encode(pa.table({"x": [0.1]}), float64="float32")
        assert tfr.encode(pa.table({"x": [0.5]})).to_pylist() == [example(x=0.5).SerializeToString()]


def test_a_registered_name_is_looked_up_on_each_call():
    records = [example(x=1).SerializeToString()]
    for type_ in (pa.int8(), pa.int64()):
        tfr.Registry().register("s", pa.schema({"x": type_}))
        assert tfr.decode(records, schema="s").schema.types == [type_]


def described(value):
    if isinstance(value, dict):
        return {name: described(item) for name, item in value.items()}
    if isinstance(value, tfr.Ragged):
        return described(value.values), value.offsets.tolist(), value.mask is not None and value.mask.tolist()
    return type(value), value.dtype, value.tolist(), value.flags.writeable


@pytest.mark.parametrize("size", [1, 3, 32])
def test_batches_cut_from_a_chunk_equal_those_converted_alone(tmp_path, size):
    def sometimes(value, every):
        return [None if i % every == 0 else value(i) for i in range(100)]

    table = pa.table(
        {
            "i": sometimes(int, 41),
            "s": sometimes(lambda i: "é" * (i > 90) + str(i), 37),
            "b": sometimes(lambda i: bytes([200, i]), 5),
            "l": sometimes(lambda i: [str(i)] * (i % 3), 43),
            "f": pa.array(sometimes(lambda i: [i, 1], 47), pa.list_(pa.float32(), 2)),
            "t": pa.array(sometimes(int, 53), pa.timestamp("s")),
        }
    )
    tfr.write_table(table, tmp_path / "all")
    for number, batch in enumerate(tfr.iter_batches(tmp_path / "all", size)):
        tfr.write_table(table.slice(number * size, size), tmp_path / "one")
        assert described(batch) == described(next(tfr.iter_batches(tmp_path / "one", size)))
        assert batch["s"].tolist() == table["s"].slice(number * size, size).to_pylist()
