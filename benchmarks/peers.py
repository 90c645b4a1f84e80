"""TensorFlow, tfx-bsl and a protobuf loop at each job. Runs in an environment that has them.

It serves the benchmark through timing.serve, so that the two sides can take turns.
"""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.coders import example_coder, sequence_example_coder

import workloads
from timing import serve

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


def tfx_batches(table):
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
    return pa.table(columns).to_batches(1024)


def tfx_records(table):
    batches = tfx_batches(table)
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


def is_sequence(table):
    return any(depth_and_dtype(field.type)[0] == 2 for field in table.schema)


def write_by_loop(path, table):
    write(path, (message.SerializeToString() for message in messages(table)))


def prepare(folder, name):
    """The file that both sides read, as protobuf writes it."""
    table, path = workloads.make(name), folder / f"{name}.tfrecord"
    write(path, map(shuffled, messages(table))) if name == "shuffled" else write_by_loop(path, table)
    return {}


def tf_data(source, parse, size, compression="", **options):
    records = tf.data.TFRecordDataset(source, compression, **({"buffer_size": 1 << 20} | options))
    return records.batch(size).map(parse, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def batch_rows(table):
    return max(1, min(4096, (4 << 20) * len(table) // table.nbytes))


def read(folder, name):
    table, path = workloads.make(name), str(folder / f"{name}.tfrecord")
    parse, size, is_steps = parser(table), batch_rows(table), is_sequence(table)

    def tfx_bsl():
        if is_steps:
            decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder("##SEQUENCE##")
        else:
            decoder = example_coder.ExamplesToRecordBatchDecoder()
        batches = tf.data.TFRecordDataset(path, buffer_size=1 << 20).batch(size).prefetch(2)
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda batch: decoder.DecodeBatch(batch.numpy().tolist()), batches))

    return {"tf.data": lambda: list(tf_data(path, parse, size)), "tfx-bsl": tfx_bsl}


def write_table(folder, name):
    table, path = workloads.make(name), folder / "out"
    peers = {"protobuf loop": lambda: write_by_loop(path, table)}
    if not is_sequence(table):
        records = tfx_records(table)
        peers["tfx-bsl"] = lambda: write(path, records())
    return peers


def small_batches(folder):
    batches = tf_data(str(folder / "clicks.tfrecord"), parser(workloads.make("clicks")), 32)
    return {"tf.data": lambda: sum(1 for _ in batches.as_numpy_iterator())}


def small_files(folder):
    paths, parse = sorted(map(str, (folder / "small").glob("part-*"))), parser(workloads.make("clicks"))
    ways = {"tf.data": {}, "tf.data, no buffer": {"buffer_size": None}}
    ways["tf.data, parallel reads"] = {"buffer_size": None, "num_parallel_reads": tf.data.AUTOTUNE}
    return {name: lambda o=options: list(tf_data(paths, parse, 4096, **o)) for name, options in ways.items()}


def dicts(folder):
    rows = workloads.as_dicts(workloads.make("clicks", workloads.DICT_ROWS))

    def serialized(row):
        message = tf.train.Example()
        features = message.features.feature
        for key, value in row.items():
            if type(value) is int:
                features[key].int64_list.value.append(value)
            else:
                features[key].bytes_list.value.append(value.encode())
        return message.SerializeToString()

    return {"protobuf loop": lambda: write(folder / "out", map(serialized, rows))}


def decode_one(folder):
    table = workloads.make("clicks", workloads.CALLS)
    records, schema = [message.SerializeToString() for message in messages(table)], schema_pb2.Schema()
    for field in table.schema:
        schema.feature.add(
            name=field.name, type=schema_pb2.BYTES if field.type == pa.string() else schema_pb2.INT
        )
    decoder = example_coder.ExamplesToRecordBatchDecoder(schema.SerializeToString())
    return {"tfx-bsl": lambda: sum(len(decoder.DecodeBatch([record])) for record in records)}


def encode_one(folder):
    (batch,) = tfx_batches(workloads.make("clicks", workloads.CALLS))
    rows, encoder = (
        [batch[i : i + 1] for i in range(len(batch))],
        example_coder.RecordBatchToExamplesEncoder(),
    )
    return {"tfx-bsl": lambda: sum(len(encoder.encode(row)) for row in rows)}


def tensors(folder):
    def parse(batch):
        blobs = tf.io.parse_example(batch, {"m": tf.io.FixedLenFeature([], tf.string)})["m"]
        return tf.map_fn(
            lambda blob: tf.io.parse_tensor(blob, tf.float32), blobs, fn_output_signature=tf.float32
        )

    return {"tf.data": lambda: list(tf_data(str(folder / "tensors.tfrecord"), parse, 4096))}


def gzip_read(folder):
    parse = parser(workloads.make("clicks"))
    return {"tf.data": lambda: list(tf_data(str(folder / "clicks.gz"), parse, 4096, "GZIP"))}


def gzip_write(folder):
    records = tfx_records(workloads.make("clicks"))
    return {"tfx-bsl": lambda: write(folder / "out", records(), "GZIP")}


if __name__ == "__main__":
    serve(globals(), Path(sys.argv[1]))
