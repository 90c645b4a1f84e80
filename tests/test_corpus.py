"""Files that other tools wrote, value for value as protobuf parses them."""

import csv

import dask.dataframe as dd
import pandas as pd
import pytest

import arrow_tfr as tfr
import arrow_tfr.dask
from oracle import CORPUS, assert_rows_match, frame_rows, load, needs_corpus, parse

pytestmark = [needs_corpus, pytest.mark.filterwarnings("ignore:.*shards are missing")]
FILES = (
    list(csv.DictReader((CORPUS / "SOURCES.tsv").read_text().splitlines(), delimiter="\t"))
    if CORPUS.is_dir()
    else []
)
DATA = {row["path"]: row for row in FILES if row["record_count"]}
EXAMPLES = {name: [name] for name, row in DATA.items() if row["record_kind"].endswith("Example")}
SETS = {
    "spotify-iris/part@3.tfrecords": "spotify-iris",
    "ydf-toy/toy.tfe-tfrecord@2": "ydf-toy",
    "tfx-taxi": "tfx-taxi",
    "tfds-bridge": "tfds-bridge",
}
SOURCES = EXAMPLES | {
    source: sorted(name for name in EXAMPLES if name.startswith(folder)) for source, folder in SETS.items()
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("library", ["pandas", "dask"])
def test_reading_and_writing_back_keep_values_and_layout(tmp_path, source, library):
    payloads = load(*(CORPUS / name for name in SOURCES[source]))
    if library == "pandas":
        df = pd.read_tfrecord(CORPUS / source)
        result = df.to_tfrecord(tmp_path / "out")
    else:
        ddf = arrow_tfr.dask.read_tfrecord(CORPUS / source, blocksize="40kB")
        df = dd.DataFrame.compute(ddf)
        result = ddf.to_tfrecord(tmp_path / "out", schema=tfr.infer_schema(CORPUS / source))
    assert_rows_match(frame_rows(df), payloads)
    assert list(map(parse, load(*result.files))) == list(map(parse, payloads))
    assert result.schema.record_type == DATA[SOURCES[source][0]]["record_kind"]


@pytest.mark.parametrize("name", sorted(DATA.keys() - EXAMPLES.keys()))
def test_other_messages_point_to_raw_mode(name):
    for read in (pd.read_tfrecord, dd.read_tfrecord):
        with pytest.raises(tfr.SchemaError, match='record_type="raw"'):
            read(CORPUS / name)
    assert pd.read_tfrecord(CORPUS / name, record_type="raw")["record"].tolist() == load(CORPUS / name)


@pytest.mark.parametrize("name", [row["path"] for row in FILES if "TFMD" in row["record_kind"]])
def test_each_tfmd_schema_imports_and_reads_its_data(name):
    pytest.importorskip("tensorflow_metadata")
    folder = (CORPUS / name).parent
    schema = tfr.Schema.from_tfmd(CORPUS / name)
    payloads = load(*sorted(CORPUS / data for data in EXAMPLES if data.startswith(folder.name)))
    assert_rows_match(tfr.read_table(folder, schema=schema).to_pylist(), payloads)
