"""The loader on tables, packed tokens, windows, images and other tools' gzip, each beside its peer."""

import functools
import gzip
import io
import sys

import grain
import numpy as np
import pyarrow as pa
import tensorflow as tf
from PIL import Image, ImageFilter

import arrow_tfr as tfr
from timing import compare_cpu, run_with_folder
from workloads import make


def epoch(source, size=256, **options):
    return lambda: sum(1 for _ in tfr.Loader(source, size, threads=1, **options))


def read(source):
    return lambda: tfr.read_table(source, threads=1)


def tables(folder):
    tfr.write_table(make("clicks"), path := folder / "clicks")
    yield "A shuffled epoch of clicks", epoch(path, fill={"int*": 0, "cat*": ""}), "`read_table`", read(path)
    chance = np.random.default_rng(0)
    columns = {
        f"f{n}": pa.array(chance.random(20_000, np.float32), mask=chance.random(20_000) > 0.3)
        for n in range(1000)
    }
    tfr.write_table(pa.table(columns), wide := folder / "wide")
    yield (
        "1,000 sparse columns, with `stack=`",
        epoch(wide, fill={"*": 0.0}, stack={"x": "*"}),
        "`read_table`",
        read(wide),
    )


def compressed(folder):
    tfr.write_table(make("clicks"), plain := folder / "plain", manifest=False, embed_schema=False)
    (packed := folder / "other.gz").write_bytes(gzip.compress(plain.read_bytes(), 6))
    options = {"rank": 15, "world_size": 16, "shuffle": "blocks", "fill": {"int*": 0, "cat*": ""}}
    yield (
        "The last of 16 ranks on another tool's gzip",
        epoch(packed, **options),
        "Uncompressed",
        epoch(plain, **options),
    )


def packing(folder):
    chance = np.random.default_rng(0)
    lengths = np.clip(chance.lognormal(5.5, 1, 30_000).astype(int), 1, 2048)
    ids = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), chance.integers(0, 50_000, lengths.sum()))
    tfr.write_table(pa.table({"ids": ids}), path := folder / "documents")
    ds = tfr.open_dataset(path)
    yield "An epoch of packed tokens", epoch(ds.pack("ids", 2048), 32), "The unpacked loader", epoch(ds)
    whole = ds.pack("ids", 2048, keep_whole=True)
    useful = lengths.sum() / len(whole) / 2048
    yield (
        f"With `keep_whole`, {useful:.1%} of them useful",
        epoch(whole, 32),
        "The unpacked loader",
        epoch(ds),
    )
    rows = grain.MapDataset.source(ds[:3000]).shuffle(0).to_iter_dataset(grain.ReadOptions(0, 0))
    by_grain = grain.experimental.ConcatThenSplitIterDataset(rows, length_struct={"ids": 2048}).batch(32)
    yield (
        "3,000 documents, packed",
        lambda: epoch(ds[:3000].pack("ids", 2048), 32)(),
        "Grain's packing",
        lambda: sum(1 for _ in by_grain),
    )


def windows(folder):
    tfr.write_table(make("journeys"), path := folder / "journeys", record_type="SequenceExample")
    for size, stride in ((8, 8), (8, 1)):
        view = tfr.open_dataset(path, shapes={"state": (-1, 8)}, columns=["user", "state"]).windows(
            "state", size, stride
        )
        yield f"An epoch of windows of {size} steps, stride {stride}", epoch(view), "`read_table`", read(path)


def images(folder):
    def photo(seed):
        noise = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (375, 500, 3), np.uint8))
        noise.filter(ImageFilter.GaussianBlur(1)).save(file := io.BytesIO(), "JPEG", quality=90)
        return {"image": file.getvalue()}

    def crop(record, decodes_all):
        data = tf.io.parse_single_example(record, {"image": tf.io.FixedLenFeature([], tf.string)})["image"]
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        if decodes_all:
            image = tf.slice(tf.io.decode_jpeg(data, channels=3), begin, size)
        else:
            image = tf.io.decode_and_crop_jpeg(data, tf.concat([begin[:2], size[:2]], 0), channels=3)
        return tf.cast(tf.image.resize(image, (224, 224)), tf.uint8)

    tfr.write_records(list(map(photo, range(128))) * 4, path := folder / "photos")
    ours = epoch(path, 64, decode={"image": tfr.ImageSpec(crop="random")})
    for call, decodes_all in (("decode_jpeg", True), ("decode_and_crop_jpeg", False)):
        pipeline = tf.data.TFRecordDataset(str(path)).map(functools.partial(crop, decodes_all=decodes_all))
        peer = lambda batches=pipeline.batch(64): sum(1 for _ in batches)  # noqa: B008, E731
        yield "512 JPEGs to random crops of 224", ours, f"tf.data with `{call}`", peer


GROUPS = {group.__name__: group for group in (tables, compressed, packing, windows, images)}

if __name__ == "__main__":
    run_with_folder(
        lambda folder: compare_cpu(job for name in sys.argv[1:] or GROUPS for job in GROUPS[name](folder))
    )
