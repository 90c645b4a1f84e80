"""Times TensorFlow, tfx-bsl and a protobuf loop on one workload. Runs in an environment that has them.

Usage: peers.py FOLDER NAME. Reads NAME.arrow, leaves NAME.tfrecord as protobuf wrote it, and prints JSON.
"""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from tfx_bsl.coders import example_coder, sequence_example_coder

from timing import best_of

DTYPES = {pa.int64(): tf.int64, pa.float32(): tf.float32, pa.string(): tf.string, pa.binary(): tf.string}
LISTS = {tf.int64: "int64_list", tf.float32: "float_list", tf.string: "bytes_list"}


def depth_and_dtype(type_):
    depth = 0
    while pa.types.is_list(type_):
        depth, type_ = depth + 1, type_.value_type
    return depth, DTYPES[type_]


def messages(table):
    columns = [(field.name, *depth_and_dtype(field.type)) for field in table.schema]
    is_sequence = any(depth == 2 for _, depth, _ in columns)
    table = table.cast(
        pa.schema([f.with_type(pa.binary()) if f.type == pa.string() else f for f in table.schema])
    )
    for batch in table.to_batches(1024):
        for row in zip(*batch.to_pydict().values()):
            message = tf.train.SequenceExample() if is_sequence else tf.train.Example()
            features = (message.context if is_sequence else message.features).feature
            for (name, depth, dtype), value in zip(columns, row):
                if depth == 2:
                    steps = message.feature_lists.feature_list[name].feature
                    for step in value:
                        getattr(steps.add(), LISTS[dtype]).value.extend(step)
                elif value is not None:
                    getattr(features[name], LISTS[dtype]).value.extend(value if depth else [value])
            yield message


def shuffled(message):
    entries = [
        tf.train.Features(feature={k: v}).SerializeToString() for k, v in message.features.feature.items()
    ]
    random.shuffle(entries)
    body = b"".join(entries)
    return b"\n" + bytes([len(body) & 127 | 128, len(body) >> 7]) + body


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)


def tfx_records(table):
    """tfx-bsl takes only list columns. They are made before the clock starts."""
    columns = {}
    for name, column in zip(table.column_names, table.combine_chunks().columns):
        column = column.chunk(0).cast(pa.binary() if column.type == pa.string() else column.type)
        if not pa.types.is_list(column.type):
            offsets = pa.concat_arrays(
                [pa.array([0], pa.int32()), pc.cumulative_sum(column.is_valid().cast(pa.int32()))]
            )
            column = pa.ListArray.from_arrays(offsets, column.drop_null(), mask=column.is_null())
        columns[name] = column
    batches = pa.table(columns).to_batches(1024)
    encoder = example_coder.RecordBatchToExamplesEncoder()
    return lambda: (record for batch in batches for record in encoder.encode(batch))


def parser(table):
    """With the fastest spec that the data allows."""
    context, lists = {}, {}
    for name, column in zip(table.column_names, table.columns):
        depth, dtype = depth_and_dtype(column.type)
        if depth == 2:
            lists[name] = tf.io.FixedLenSequenceFeature([len(column[0][0])], dtype)
        elif depth == 0:
            context[name] = tf.io.FixedLenFeature([], dtype, "" if dtype == tf.string else 0)
        elif len(pc.list_value_length(column).unique()) == 1:
            context[name] = tf.io.FixedLenFeature([len(column[0])], dtype)
        else:
            context[name] = tf.io.RaggedFeature(dtype)
    if lists:
        return lambda batch: tf.io.parse_sequence_example(batch, context, lists)
    return lambda batch: tf.io.parse_example(batch, context)


def main(folder, name):
    table = pa.ipc.open_file(folder / f"{name}.arrow").read_all()
    path, scratch = folder / f"{name}.tfrecord", folder / "peer.tfrecord"
    is_sequence = any(depth_and_dtype(field.type)[0] == 2 for field in table.schema)
    times = {}

    def clear():
        scratch.unlink(missing_ok=True)

    if name == "shuffled":
        write(path, map(shuffled, messages(table)))
    else:
        times["write protobuf loop"] = best_of(
            lambda: write(scratch, (m.SerializeToString() for m in messages(table))), clear
        )
        scratch.rename(path)
        if not is_sequence:
            records = tfx_records(table)
            times["write tfx-bsl"] = best_of(lambda: write(scratch, records()), clear)

    def batches(path, compression=""):
        size = max(1, min(4096, (4 << 20) * len(table) // table.nbytes))
        return tf.data.TFRecordDataset(str(path), compression, buffer_size=1 << 20).batch(size)

    def tf_data(*source):
        return list(
            batches(*source).map(parser_, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
        )

    def tfx_bsl():
        if is_sequence:
            decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder("##SEQUENCE##")
        else:
            decoder = example_coder.ExamplesToRecordBatchDecoder()
        with ThreadPoolExecutor() as pool:
            return list(
                pool.map(lambda batch: decoder.DecodeBatch(batch.numpy().tolist()), batches(path).prefetch(2))
            )

    parser_ = parser(table)
    times["read tf.data"] = best_of(lambda: tf_data(path))
    times["read tfx-bsl"] = best_of(tfx_bsl)
    if name == "clicks":
        zipped = folder / "clicks.tfrecord.gz"
        times["gzip write"] = best_of(lambda: write(zipped, records(), "GZIP"))
        times["gzip read"] = best_of(lambda: tf_data(zipped, "GZIP"))
    clear()
    print(json.dumps(times))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
