"""Every view gives the rows that a few lines of plain Python do, on every route."""

import io
import itertools
import pickle
import random
import re
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import frame_rows, python


def packed(rows, length, eos):
    tokens = [(n, token) for n, row in enumerate(rows) for token in row["ids"] + [eos] * (eos is not None)]
    for start in range(0, len(tokens), length):
        runs = [
            [token for _, token in run]
            for _, run in itertools.groupby(tokens[start : start + length], lambda t: t[0])
        ]
        columns = zip(
            *((token, n, place) for n, run in enumerate(runs, 1) for place, token in enumerate(run))
        )
        yield {
            name: [*values, *[0] * length][:length]
            for name, values in zip(["ids", "segment_ids", "positions"], columns)
        }


def windows(rows, size, stride, pad):
    for row in rows:
        steps = row["ids"]
        for start in range(0, len(steps) if pad else len(steps) - size + 1, stride):
            mask = {"ids_mask": [start + n < len(steps) for n in range(size)]} if pad else {}
            yield row | {"ids": (steps[start:] + steps[-1:] * size)[:size]} | mask


def random_view(chance, ds, rows):
    kind = chance.choice(["slice", "select", "subset", "shuffle", "pack", "windows"])
    if kind == "slice":
        part = (
            slice(chance.randint(0, 3), None, chance.choice([1, 2]))
            if chance.random() < 0.7
            else slice(None, None, -1)
        )
        return ds[part], rows[part]
    if kind in ("select", "subset"):
        numbers = chance.choices(range(len(rows)), k=len(rows))
        numbers = numbers if kind == "select" else sorted(set(numbers))
        return ds.select(numbers), [rows[n] for n in numbers]
    if kind == "shuffle":
        order = tfr._scan.selection.permuted(np.arange(len(rows)), len(rows), "shuffle", 3)
        return ds.shuffle(3), [rows[n] for n in order]
    if kind == "pack" or "ids_mask" in ds.schema:
        length, eos = chance.randint(1, 12), chance.choice([None, 99])
        return ds.pack("ids", length, eos), list(packed(rows, length, eos))
    arguments = chance.randint(1, 3), chance.randint(1, 3), chance.random() < 0.5
    return ds.windows("ids", *arguments), list(windows(rows, *arguments))


def plain(rows):
    return [{name: python(cell) for name, cell in row.items()} for row in rows]


@pytest.mark.parametrize("seed", range(40))
def test_views_compose_and_agree_on_every_route(tmp_path, seed):
    chance = random.Random(seed)
    rows = [{"n": n, "ids": chance.choices(range(1, 50), k=chance.choice([0, 1, 3, 9]))} for n in range(150)]
    tfr.write_table(
        pa.Table.from_pylist(rows),
        tmp_path / "d",
        max_rows_per_file=70,
        compression=chance.choice([None, "gzip"]),
    )
    ds = tfr.open_dataset(tmp_path / "d")
    for _ in range(chance.randint(1, 3)):
        ds, rows = random_view(chance, ds, rows)
    ds = pickle.loads(pickle.dumps(ds))
    assert tfr.count_records(ds) == len(ds) == len(rows)
    assert tfr.read_table(ds).to_pylist() == rows
    assert frame_rows(dd.read_tfrecord(ds, blocksize=3000).compute(scheduler="sync")) == rows
    tfr.write_table(ds, tmp_path / "copy@2")
    assert tfr.read_table(tmp_path / "copy@2").to_pylist() == rows
    if not rows:
        return
    numbers = chance.choices(range(len(rows)), k=5)
    assert plain(ds[n] for n in numbers) == [rows[n] for n in numbers]
    options = {"shuffle": chance.choice([False, "rows", "blocks"]), "columns": ["ids"], "pad_last": True}
    first = tfr.Loader(ds, 4, **options)
    batches = list(itertools.islice(first, chance.randrange(len(first))))
    for rank in range(2):
        (loader := tfr.Loader(ds, 3, rank=rank, world_size=2, **options)).load_state_dict(first.state_dict())
        batches += loader
    found = [batch["ids"][n].tolist() for batch in batches for n in np.flatnonzero(~batch["is_padding"])]
    assert sorted(found) == sorted(row["ids"] for row in rows)


def test_a_view_takes_filters_and_every_engine(path):
    pl = pytest.importorskip("polars")
    from arrow_tfr import polars

    tfr.write_table(pa.table({"n": range(9), "s": [[{"a": n}, {"a": -n}] for n in range(9)]}), path)
    view, filters = tfr.open_dataset(path).windows("s", 1), [("n", "==", 3)]
    expected = [{"n": 3, "s": [{"a": 3}]}, {"n": 3, "s": [{"a": -3}]}]
    assert frame_rows(pd.read_tfrecord(view, filters=filters)) == expected
    assert tfr.read_table(tfr.open_dataset(view, filters=filters)).to_pylist() == expected
    assert polars.scan_tfrecord(view).filter(pl.col("n") == 3).collect().to_dicts() == expected
    assert (
        tfr.profile(view).num_rows,
        sum(len(batch["n"]) for batch in tfr.iter_batches(view, 5, shard=(0, 2))),
    ) == (18, 9)


def test_whole_documents_are_packed_tightly(path):
    lengths = np.minimum(np.random.default_rng(0).lognormal(4, 1, 4000).astype(int), 511)
    documents = [[n + 1] * length for n, length in enumerate(lengths)]
    tfr.write_table(pa.table({"ids": documents, "mask": [[True] * n for n in lengths]}), path)
    table = tfr.read_table(tfr.open_dataset(path).pack(["ids", "mask"], 512, {"ids": -1}, keep_whole=True))
    ids, segments, mask = (np.array(table[name].to_pylist()) for name in ("ids", "segment_ids", "mask"))
    found = [row[own == n].tolist() for row, own in zip(ids, segments) for n in range(1, own.max() + 1)]
    assert sorted(found) == sorted([*document, -1] for document in documents)
    assert (segments > 0).mean() > 0.97 and (mask == (ids > 0)).all()


def test_lengths_are_scanned_once_and_a_view_pickles_small(path, monkeypatch):
    tfr.write_table(pa.table({"ids": [[1] * 70_000, *[[1, 2]] * 50_000]}), path)
    view = tfr.open_dataset(path).shuffle(1).pack("ids", 1000)
    monkeypatch.delattr("arrow_tfr._views.lengths.read_batches")
    assert len(pickle.loads(content := pickle.dumps(view))) == 170 and len(content) < 5000


def test_a_key_keeps_its_side_whatever_its_type_and_after_appends(tmp_path):
    def sides(ds, column):
        return [set(tfr.read_table(part)["user"].to_pylist()) for part in ds.split_by(column, [0.8, 0.2])]

    users = np.arange(4000) % 2000
    table = pa.table({"user": users, "narrow": users.astype(np.int16), "name": list(map(str, users))})
    tfr.write_table(table[:1000], tmp_path, mode="append")
    before = sides(tfr.open_dataset(tmp_path), "user")
    tfr.write_table(table[1000:], tmp_path, mode="append")
    train, test = sides(ds := tfr.open_dataset(tmp_path), "user")
    assert before[0] < train and before[1] < test and not train & test and 350 < len(test) < 450
    assert sides(ds[::-1], "narrow") == [train, test]
    assert 270 < len(sides(ds.split_by("user", [0.8, 0.2])[0], "user")[1]) < 370
    assert (sorted(test)[:4], sorted(sides(ds, "name")[1])[:4]) == ([0, 1, 5, 11], [2, 5, 6, 9])  # for good


def test_bad_input_names_the_row_and_the_column(path):
    table = pa.table(
        {"a": [[1], [1, 2]], "b": [[1], [1]], "null": [[1], None], "n": [1, None], "s": [["x"]] * 2}
    )
    tfr.write_table(table, path)
    ds = tfr.open_dataset(path)
    for action, message in [
        (lambda: ds.pack(["a", "b"], 4), "row 1: 'b' and 'a' differ"),
        (lambda: ds.pack("null", 4), "row 1: 'null' is null"),
        (lambda: ds.windows("null", 1), "row 1: 'null' is null"),
        (lambda: ds.pack("a", 2, eos=0, keep_whole=True), "row 1: 'a' takes 3"),
        (lambda: ds.pack("a", 2, eos=0.5), "eos=0.5"),
        (lambda: ds.pack("s", 2), "lists of numbers"),
        (lambda: ds.windows("n", 2), "'n' is int64, and not a list"),
        (lambda: ds.select([2]), "no row 2"),
        (lambda: ds.split_by("n", [0.5, 0.5]), "row 1: 'n' is null"),
        (lambda: tfr.read_table([ds.shuffle(), path]), "computed"),
    ]:
        with pytest.raises(tfr.TFRecordError, match=message):
            action()


def test_a_profile_has_figures_for_each_element(path):
    actions = np.random.default_rng(0).normal([0, 10], [1, 3], (500, 2))
    tfr.write_table(pa.table({"action": pa.FixedSizeListArray.from_arrays(actions.ravel(), 2)}), path)
    figures = (
        tfr.profile(path, per_element=True)
        .to_table()
        .to_pandas()
        .set_index("column")
        .loc[["action[0]", "action[1]"], ["mean", "std"]]
    )
    np.testing.assert_allclose(figures.to_numpy(float).T, [actions.mean(0), actions.std(0, ddof=1)])


def picture(mode, format_, size=(64, 48)):
    image = pytest.importorskip("PIL.Image").new("RGB", size, (200, 40, 40))
    image.paste((40, 40, 200), (0, 0, size[0] // 2, size[1]))
    image.convert(mode, palette=1).save(file := io.BytesIO(), format_)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "format_"),
    [("RGB", "JPEG"), ("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("LA", "PNG")],
)
def test_every_kind_of_image_comes_out_as_rgb(path, mode, format_):
    pytest.importorskip("cv2")
    tfr.write_records([{"image": (data := picture(mode, format_))}], path)
    (batch,) = tfr.Loader(path, 1, decode={"image": tfr.ImageSpec((12, 12))})
    expected = (
        pytest.importorskip("PIL.Image")
        .open(io.BytesIO(data))
        .convert("RGB")
        .crop((8, 0, 56, 48))
        .resize((12, 12), 4)
    )
    assert (
        batch["image"].dtype == np.uint8 and np.median(abs(batch["image"][0] - np.array(expected, int))) < 4
    )


def test_random_crops_follow_from_the_seed_the_epoch_and_the_row(path):
    pytest.importorskip("cv2")
    tfr.write_records([{"n": n, "image": picture("RGB", "PNG")} for n in range(8)], path)

    def crops(size, epoch):
        (loader := tfr.Loader(path, size, decode={"image": tfr.ImageSpec((8, 8), "random", True)})).set_epoch(
            epoch
        )
        return {n: image.tobytes() for batch in loader for n, image in zip(batch["n"], batch["image"])}

    assert crops(2, 0) == crops(3, 0) != crops(2, 1) and len(set(crops(2, 0).values())) > 4


def test_a_damaged_or_huge_image_names_its_record(path):
    pytest.importorskip("cv2")
    png, jpeg = picture("RGB", "PNG"), picture("RGB", "JPEG", (640, 480))
    huge = png[:16] + (20_000).to_bytes(4) * 2 + png[24:]
    for data, message in (
        (b"\xfftext", "neither"),
        (png[:60], "damaged"),
        (jpeg[:3000], "damaged"),
        (huge, "limit"),
    ):
        tfr.write_records([{"image": png}, {"image": data}], path)
        with pytest.raises(tfr.SchemaError, match=f"record 1.*'image'.*{message}"):
            list(tfr.Loader(path, 2, decode={"image": tfr.ImageSpec()}))


def test_convert_shuffles_and_embeds_files(cli):
    Path("in/images").mkdir(parents=True)
    Path("secret").write_bytes(b"secret")
    for n in range(20):
        Path(f"in/images/{n}").write_bytes(bytes([n]))
    Path("in/a.csv").write_text("n,image\n" + "".join(f"{n},images/{n}\n" for n in range(20)))
    cli("convert", "in/a.csv", "plain", "--embed-files", "image")
    cli("convert", "in/a.csv", "mixed@2", "--embed-files", "image", "--shuffle", 0)
    assert tfr.read_table("plain").to_pylist() == [{"n": n, "image": bytes([n])} for n in range(20)]
    assert (
        tfr.read_table("mixed@2")
        == tfr.read_table(tfr.open_dataset("plain").shuffle(0))
        != tfr.read_table("plain")
    )
    for text, message in (
        ("../secret", "outside"),
        ("memory://x", "outside"),
        ("images/none", "no such file"),
    ):
        Path("in/a.csv").write_text(f"n,image\n0,images/0\n1,{text}\n")
        assert re.search(
            f"row 1: 'image'.*{message}",
            cli("convert", "in/a.csv", "out", "--embed-files", "image", status=1).err,
        )
    Path("in/a.csv").write_text("n,image\n1,../secret\n")
    cli("convert", "in/a.csv", "out", "--embed-files", "image", "--allow-outside")
    assert tfr.read_table("out")["image"].to_pylist() == [b"secret"]
