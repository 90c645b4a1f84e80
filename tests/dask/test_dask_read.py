import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from arrow_tfr._io.files import File
from oracle import example, frame_rows, frames, save


def raw(source, blocksize):
    return (
        dd.read_tfrecord(source, record_type="raw", blocksize=blocksize)
        .compute(scheduler="sync")["record"]
        .tolist()
    )


def test_every_block_size_gives_the_sequential_read(path):
    records = [bytes([i]) * size for i, size in enumerate([0, 30, 1, 0, 0, 70, 12, 5])]
    size = save(path, records).stat().st_size
    for blocksize in [*range(1, 40, 3), *range(40, size + 2, 7)]:
        assert raw(path, blocksize) == records
    assert dd.read_tfrecord(path, record_type="raw", blocksize=50).npartitions == 5


@pytest.mark.parametrize("blocksize", range(10, 330, 9))
def test_frames_inside_payloads_give_the_right_rows_or_a_clear_error(path, blocksize):
    records = [
        b"first",
        frames([b"inner one", b"", b"inner two"]),
        frames([frames([b"deep"])]) + b"x",
        b"last",
        frames([b"z"]),
    ]
    try:
        assert raw(save(path, records), blocksize) == records
    except tfr.CorruptRecordError as error:
        assert "blocksize=None" in str(error)
    assert raw(path, None) == records


def test_a_manifests_offsets_split_a_file_with_no_guessing(path):
    records = [frames([bytes([i % 256])] * 100) for i in range(1000)]
    tfr.write_records(records, path)
    assert dd.read_tfrecord(path, record_type="raw", blocksize="300kB").npartitions > 4
    assert raw(path, "300kB") == records


@pytest.mark.parametrize("position", [2, 14, -1], ids=["header", "payload", "truncated"])
def test_damage_in_a_split_file_is_found_and_numbered_from_its_start(path, position):
    records = [example(x=i, pad=b"." * 20) for i in range(20)]
    data, offset = bytearray(frames(records)), len(frames(records[:15]))
    data[offset + position] ^= position > 0
    path.write_bytes(data if position > 0 else data[: offset + 5])
    for blocksize in (offset // 3, offset, 97):
        with pytest.raises(tfr.CorruptRecordError) as caught:
            dd.read_tfrecord(path, blocksize=blocksize).compute()
        assert (caught.value.record, caught.value.offset) == (15, offset)
    with pytest.warns(tfr.TFRecordWarning, match="record 15"):
        assert len(dd.read_tfrecord(path, blocksize=97, on_corrupt="skip")) == (19 if position > 0 else 15)


def test_small_files_share_a_partition_and_a_compressed_file_is_never_split(tmp_path):
    for i in range(40):
        save(tmp_path / f"{i}", [example(x=i, pad=np.random.default_rng(i).bytes(200))] * 2, "gzip")
    for blocksize, partitions in [("1MB", 1), (None, 40), (100, 48 + 8)]:
        ddf = dd.read_tfrecord(tmp_path, blocksize=blocksize)
        assert (
            ddf.npartitions == partitions
        )  # Planning looks into 32 files. The other 8 get empty ranges too.
        assert ddf["x"].compute().tolist() == sorted([*range(40)] * 2)


@pytest.mark.parametrize("writer", ["foreign", "one by one", "dataset"])
def test_planning_opens_a_bounded_number_of_files(tmp_path, monkeypatch, writer):
    if writer == "dataset":
        tfr.write_table(pa.table({"x": range(300)}), tmp_path, max_rows_per_file=1)
    for i in range(300 * (writer != "dataset")):
        tfr.write_table(pa.table({"x": [i]}), tmp_path / f"{i}", manifest=writer != "foreign")
    opened, real = set(), File.open
    with monkeypatch.context() as patch:
        patch.setattr(
            File, "open", lambda file, *rest, **more: opened.add(file.path) or real(file, *rest, **more)
        )
        ddf = dd.read_tfrecord(tmp_path)
    assert len(opened) <= 32
    assert ddf["x"].compute().tolist() == list(range(300))


def test_a_file_that_planning_did_not_open_is_still_held_against_the_schema(tmp_path):
    for i in range(100):
        tfr.write_table(
            pa.table({"t": pa.array([i], pa.timestamp("us" if i == 1 else "ms"))}), tmp_path / f"{i}"
        )
    with pytest.raises(tfr.IncompatibleSchemaError, match="'t'"):
        dd.read_tfrecord(tmp_path).compute()


def test_only_the_columns_in_use_are_decoded(tmp_path):
    save(tmp_path / "x", [example(a=1, b=2, bad="not a number")] * 3)
    ddf = dd.read_tfrecord(tmp_path, schema=pa.schema(dict.fromkeys(["a", "b", "bad"], pa.int64())))
    assert ddf[ddf["b"] > 1]["a"].sum().compute() == 3
    assert ddf[["b", "a"]].compute().columns.tolist() == ["b", "a"]
    assert ddf[[]].compute().shape == (3, 0)
    with pytest.raises(tfr.SchemaError, match="'bad'"):
        ddf.compute()


def test_a_projection_does_not_change_what_a_map_gathers(path):
    save(path, [example(label=1, k=2)])
    assert dd.read_tfrecord(path, columns=["label"], dynamic="m")["m"].compute().tolist() == [{"k": 2}]


@pytest.mark.parametrize("backend", [None, "numpy_nullable", "pyarrow"])
@pytest.mark.parametrize("manifest", [True, False])
def test_every_partition_has_the_metas_dtypes(tmp_path, backend, manifest):
    values = {"n": 2**53 + 1, "b": True, "s": "a", "y": b"\xff", "l": [1, 2], "f": 0.5, "d": {"k": 1}}
    table = pa.Table.from_pylist([values, dict.fromkeys(values) | {"d": {"k": None}}])
    table = table.append_column("id", [[1, 2]]).append_column("c", [pa.array(["u", "v"]).dictionary_encode()])
    tfr.write_table(table, tmp_path / "x@3", manifest=manifest, embed_schema=False)
    ddf = dd.read_tfrecord(tmp_path, blocksize=None, dtype_backend=backend, include_path_column=True)
    assert [part.compute().dtypes.to_dict() for part in ddf.partitions] == [ddf.dtypes.to_dict()] * 3
    assert frame_rows(ddf.compute()) == frame_rows(
        pd.read_tfrecord(tmp_path, dtype_backend=backend, include_path_column=True)
    )
    assert backend or str(ddf.dtypes["id"]) == ("int64" if manifest else "Int64")


def test_filters_limit_labels_and_a_named_index(tmp_path):
    df = pd.DataFrame({0: [1, 2, 3], "day": list("aab")}, index=pd.Index([7, 8, 9], name="id"))
    df.to_tfrecord(tmp_path, partition_on="day")
    pd.testing.assert_frame_equal(arrow_tfr.dask.read_tfrecord(tmp_path).compute(), df)
    pd.testing.assert_series_equal(
        dd.read_tfrecord(tmp_path, filters=[("day", "==", "b")])[0].compute(), df[0][2:]
    )
    assert len(dd.read_tfrecord(tmp_path, filters=[("day", "==", "z")])) == 0
    assert len(dd.read_tfrecord(tmp_path, limit=1, blocksize=None)) == 1


def test_one_file_read_alone_and_through_its_hive_folder_gets_two_keys(tmp_path):
    file = save(tmp_path / "day=1" / "data", [example(x=0)])
    schema = pa.schema({"x": pa.int64(), "day": pa.int64()})
    alone, whole = (dd.read_tfrecord(source, schema=schema) for source in (file, tmp_path))
    assert (alone["day"].count().compute(), whole["day"].compute().tolist()) == (0, [1])
