"""Every row of the type table, in both directions."""

import random
import uuid
import warnings

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from arrow_tfr_registry.nesting import VARIABLE, axes_of
from oracle import context_of, example, load, parse, save, sequence_example
from random_tables import SCALARS, random_column, random_type


def has_encoding(type_, outer=()):
    axes, inner = axes_of(type_)
    if pa.types.is_struct(inner):
        return all(has_encoding(child.type, outer + axes) for child in inner)
    if pa.types.is_map(inner):
        return (
            not outer + axes
            and not pa.types.is_nested(axes_of(inner.item_type)[1])
            and has_encoding(inner.item_type)
        )
    return VARIABLE not in (outer + axes)[2:]


def has_container(type_):
    return pa.types.is_nested(axes_of(type_)[1])


@pytest.mark.filterwarnings("ignore:.*sequence=")
@pytest.mark.parametrize("seed", range(250))
def test_random_tables_come_back_equal_or_say_which_column_will_not(tmp_path, seed):
    rng = random.Random(seed)
    inner_nulls, rows = 0.1 * (seed % 5 == 0), rng.choice([0, 1, 9, 9, 70])
    types = {name: random_type(rng) for name in ("c", "a", "b")}
    table = pa.table(
        {name: random_column(rng, t, rows, 0.2 * (seed % 2), inner_nulls) for name, t in types.items()}
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", ".*null struct or map")
        try:
            tfr.write_table(table, tmp_path / "x", record_type="SequenceExample", float64="exact")
        except tfr.SchemaError as error:
            assert not has_encoding(types[error.column]) or (inner_nulls and "null inside" in str(error))
            assert not list(tmp_path.iterdir())
            return
    assert all(map(has_encoding, types.values()))
    back = tfr.read_table(tmp_path / "x")
    back.validate(full=True)
    assert back.schema.equals(table.schema)
    for name in types:
        if any(repr(name) in str(warning.message) for warning in caught):
            assert has_container(types[name])
            assert table[name].null_count or inner_nulls
        else:
            assert back[name].equals(table[name])
    if not caught:  # Through pandas, and through the training batches.
        tfr.read_tfrecord(tmp_path / "x").to_tfrecord(tmp_path / "y")
        assert list(map(parse, load(tmp_path / "y"))) == list(map(parse, load(tmp_path / "x")))
        assert len(list(tfr.iter_batches(tmp_path / "x", 4, shuffle=5))) == -(-rows // 4)


TENSOR = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12, dtype=np.int16).reshape(2, 2, 3))
LAYOUTS = {
    "float16": pa.array(np.array([1.5, 65504], np.float16)),
    "string_view": pa.array(["a" * 20, None], pa.string_view()),
    "binary_view": pa.array([[b"\xff" * 20], None], pa.list_(pa.binary_view(), 1)),
    "list_view": pa.ListViewArray.from_arrays([2, 0], [1, 3], [1, 2, 3]),
    "large_list_view": pa.array([[1], None], pa.large_list_view(pa.int8())),
    "dictionary": pa.DictionaryArray.from_arrays(
        pa.array([2, None], pa.int8()), ["z", "unused", "a"], ordered=True
    ),
    "dictionary of dates": pa.array([5, 5], pa.date32()).dictionary_encode(),
    "list of dictionary": pa.array([["a", "b"], ["a"]], pa.list_(pa.dictionary(pa.int32(), pa.string()))),
    "tensor": TENSOR,
    "tensor with a null": TENSOR.take([None, 1]),
    "list of tensors": pa.ListArray.from_arrays([0, 0, 2], TENSOR),
    "null": pa.nulls(2),
    "empty lists": pa.array([[], None]),
    "uuid": pa.array([uuid.UUID(int=5).bytes, None], pa.uuid()),
    "json": pa.array(['{"a": 1}', None], pa.json_()),
    "values under a null": pa.ListArray.from_arrays([0, 2, 3], [None, 2, 3], mask=pa.array([True, False])),
    "not null inside": pa.array([[1], []], pa.list_(pa.field("element", pa.int64(), nullable=False))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_physical_layout_is_ordinary_input(path, layout):
    table = pa.table({"x": LAYOUTS[layout]})
    tfr.write_table(table, path)
    assert tfr.read_table(path).equals(table)
    assert len(tfr.read_tfrecord(path)) == len(next(tfr.iter_batches(path, 2, shuffle=2))["x"]) == 2


def test_run_ends_are_written_as_their_values():
    assert tfr.decode(
        tfr.encode(pa.table({"x": pa.RunEndEncodedArray.from_arrays([2, 3], [7, 8])}))
    ).to_pydict() == {"x": [7, 7, 8]}


def test_structs_and_maps_are_flat_keys(path):
    table = pa.table(
        {
            "image": [{"size": {"w": 3}, "boxes": [{"x": 1, "tag": "a"}, {"x": 2, "tag": "b"}]}],
            "counts": pa.array([[("cat", 2**64 - 1)]], pa.map_(pa.string(), pa.uint64())),
        }
    )
    tfr.write_table(table, path, manifest=False)
    assert context_of(path) == [
        {"image/size/w": [3], "image/boxes/x": [1, 2], "image/boxes/tag": [b"a", b"b"], "counts/cat": [-1]}
    ]
    assert tfr.read_table(path, schema=table.schema).equals(table)
    assert tfr.read_table(path, types=dict(zip(table.column_names, table.schema.types))).equals(table)


def test_null_structs_and_maps_come_back_as_null(path):
    table = pa.table(
        {"s": [{"a": 1}, None], "m": pa.array([None, [("k", 1)]], pa.map_(pa.string(), pa.int64()))}
    )
    tfr.write_table(table, path)
    assert tfr.read_table(path).equals(table)
    assert tfr.read_table(path, columns=["s/a", "m/k"]).to_pydict() == {"s/a": [1, None], "m/k": [None, 1]}


def test_parallel_lists_must_be_as_long_as_each_other(path):
    save(path, [example({"s/a": [1, 2]}), example({"s/a": [1, 2], "s/b": [3]})])
    types = {"s": pa.list_(pa.struct({"a": pa.int64(), "b": pa.int64()}))}
    assert tfr.read_table(path, types=types, limit=1)["s"].to_pylist() == [
        [{"a": 1, "b": None}, {"a": 2, "b": None}]
    ]
    with pytest.raises(tfr.SchemaError, match="record 1.*lists of 1 and of 2"):
        tfr.read_table(path, types=types)


def test_shapes_apply_by_name_or_glob_to_foreign_files_and_flat_cells(path):
    save(
        path,
        [
            sequence_example(
                {"p/xyz": list(range(6)), "p/uv": [1, 2, 3], "m": [1, 2, 3, 4]}, {"s": [[1, 2, 3, 4]]}
            )
        ],
    )
    options = {"shapes": {"p/*": (-1, 3), "m": (2, 2), "s": (2, 2)}, "types": {"m": pa.int8()}}
    row = tfr.read_tfrecord(path, **options).iloc[0]
    assert {name: cell.shape for name, cell in row.items()} == {
        "m": (2, 2),
        "p/uv": (1, 3),
        "p/xyz": (2, 3),
        "s": (1, 2, 2),
    }
    assert row["m"].dtype == np.int8
    tfr.write_table(
        pa.table({"x": [[1, 2, 3, 4]], "y": [[[1, 2], [3, 4], [5, 6]]]}),
        path,
        shapes={"x": (2, 2), "y": (-1, 2)},
    )
    assert context_of(path) == [{"x": [1, 2, 3, 4], "y": [1, 2, 3, 4, 5, 6]}]
    assert [cell.shape for cell in tfr.read_tfrecord(path).iloc[0]] == [(2, 2), (3, 2)]
    for cell, shape in [([[1, 2, 3], [4]], (-1, 2)), ([1, 2, 3], (2, 2)), ([[1, 2], [3, 4], [5, 6]], (2, 3))]:
        with pytest.raises(tfr.SchemaError, match="row 0: 'y'"):
            tfr.encode(pa.table({"y": [cell]}), shapes={"y": shape})


def test_a_wrong_shape_says_what_would_fit(tmp_path):
    path = save(tmp_path / "train.tfrecord-00008-of-00150", [example({"roadgraph/xyz": [0.5] * 90_000})])
    tfr.Registry().register(
        "motion", tfr.Schema([tfr.Field("roadgraph/xyz", pa.fixed_shape_tensor(pa.float32(), [20_000, 3]))])
    )
    with pytest.raises(tfr.SchemaError) as caught:
        tfr.read_table(path, schema="motion")
    assert str(caught.value) == (
        f"{path.as_posix()}, record 0, offset 0: 'roadgraph/xyz' has 90000 values, but motion:1 expects "
        f"60000 "
        "(shape 20000 x 3). The data would fit shape (30000, 3)."
    )


@pytest.mark.parametrize("encoding", ["raw", "tensor"])
@pytest.mark.parametrize("element", [t for t in SCALARS if not pa.types.is_decimal(t)], ids=str)
def test_encodings_round_trip_in_every_shape(encoding, element):
    if encoding == "raw" and ("string" in str(element) or "binary" in str(element)):
        with pytest.raises(tfr.SchemaError, match="raw encoding cannot hold"):
            tfr.Field("x", element, encoding=encoding)
        return
    for type_, sequence in [
        (element, False),
        (pa.list_(element), False),
        (pa.list_(pa.list_(element, 2)), False),
        (pa.list_(pa.list_(element)), True),
    ]:
        schema = tfr.Schema([tfr.Field("x", type_, encoding=encoding, sequence=sequence)])
        table = pa.table({"x": random_column(random.Random(1), type_, 12)})
        assert tfr.decode(tfr.encode(table, schema=schema), schema=schema).equals(table)


def test_encodings_have_tensorflows_bytes():
    type_ = pa.fixed_shape_tensor(pa.int16(), [2, 2])
    schema = tfr.Schema([tfr.Field("r", type_, encoding="raw"), tfr.Field("t", type_, encoding="tensor")])
    tensor = bytes.fromhex("0805 1208 12020802 12020802 2208 0100020003000400")
    records = tfr.encode(pa.table({"r": [[1, 2, 3, 4]], "t": [[1, 2, 3, 4]]}), schema=schema)
    assert records.to_pylist() == [example(r=tensor[-8:], t=tensor).SerializeToString(deterministic=True)]
    for bad in (
        example(r=b"123"),
        example(r=b"12"),
        example(t=b"\xff"),
        example(t=b"\x08\x01" + tensor[2:]),
        example(t=tensor[:-9] + b"\x02ab"),
    ):
        with pytest.raises(tfr.SchemaError, match="record 1"):
            tfr.decode([records[0], bad], schema=schema)


def test_a_tensor_may_have_another_shape_in_every_row():
    schema = tfr.Schema([tfr.Field("image", "list<list<list<uint8>>>", encoding="tensor")])
    table = pa.table({"image": [[[[1], [2]]], None, [[[1, 2]], [[3, 4]]]]}, schema.to_arrow())
    assert tfr.decode(tfr.encode(table), schema=schema).equals(table)
    with pytest.raises(tfr.SchemaError, match="row 0.*different lengths"):
        tfr.encode(pa.table({"image": [[[[1], [2, 3]]]]}), schema=schema)


def test_only_shapes_gives_a_stored_tensor_other_axes(path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6).reshape(1, 2, 3))
    tfr.write_table(pa.table({"t": tensors}), path)
    with pytest.raises(tfr.IncompatibleSchemaError, match="'t'"):
        tfr.read_table(path, schema=pa.schema({"t": pa.fixed_shape_tensor(pa.int64(), [3, 2])}))
    assert tfr.read_table(path, schema=pa.schema({"t": pa.list_(pa.int64())}))["t"].to_pylist() == [
        [*range(6)]
    ]
    assert tfr.read_table(path, shapes={"t": (3, 2)})["t"].type.shape == [3, 2]
