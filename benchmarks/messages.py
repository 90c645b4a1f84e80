"""Reading ranking lists and nested protobuf messages, each beside the general way to do that."""

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

import arrow_tfr as tfr
from timing import compare_cpu, run_with_folder

NAME = tfr.Example.DESCRIPTOR.full_name
ADDED = f"""
message_type {{ name: "Ranking"
  field {{ name: "examples" number: 1 type: TYPE_MESSAGE type_name: ".{NAME}" label: LABEL_REPEATED }}
  field {{ name: "context" number: 2 type: TYPE_MESSAGE type_name: ".{NAME}" label: LABEL_OPTIONAL }} }}
message_type {{ name: "State"
  field {{ name: "x" number: 1 type: TYPE_DOUBLE label: LABEL_OPTIONAL }}
  field {{ name: "y" number: 2 type: TYPE_DOUBLE label: LABEL_OPTIONAL }}
  field {{ name: "valid" number: 3 type: TYPE_BOOL label: LABEL_OPTIONAL }} }}
message_type {{ name: "Track"
  field {{ name: "id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }}
  field {{ name: "states" number: 2 type: TYPE_MESSAGE type_name: "State" label: LABEL_REPEATED }} }}
"""


def message_class(name):
    tfr.Example.DESCRIPTOR.file.CopyToProto(file := descriptor_pb2.FileDescriptorProto())
    (pool := descriptor_pool.DescriptorPool()).Add(text_format.Merge(ADDED, file))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{file.package}.{name}".lstrip(".")))


def structs(rows, size, columns):
    items = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * size, items)


def jobs(folder):
    chance, rows, ranking, track = (
        np.random.default_rng(0),
        2000,
        message_class("Ranking"),
        message_class("Track"),
    )
    features = {f"f{n}": pa.array(chance.random(20 * rows, np.float32)) for n in range(20)}
    queries = pa.table({"query": range(rows), "examples": structs(rows, 20, features)})
    tfr.write_table(queries, lists := folder / "lists", record_type="ELWC", manifest=False)
    yield (
        "2,000 ranking lists of 20 documents with 20 features",
        lambda: tfr.read_table(lists, record_type="ELWC", threads=1),
        "Our reader of any message",
        lambda: tfr.read_table(lists, message=ranking, threads=1),
    )

    x = pa.array(chance.random(100 * rows))
    states = structs(rows, 100, {"x": x, "y": x, "valid": pa.array(np.ones(len(x), bool))})
    tfr.write_table(
        pa.table({"id": range(rows), "states": states}), tracks := folder / "tracks", message=track
    )

    def loop():
        return pa.Table.from_pylist(
            [
                {"id": each.id, "states": [{"x": s.x, "y": s.y, "valid": s.valid} for s in each.states]}
                for each in map(track.FromString, tfr.read_records(tracks))
            ]
        )

    assert loop().to_pylist() == tfr.read_table(tracks).to_pylist()
    yield "2,000 tracks of 100 states", lambda: tfr.read_table(tracks, threads=1), "A protobuf loop", loop


if __name__ == "__main__":
    run_with_folder(lambda folder: compare_cpu(jobs(folder)))
