"""Registers a schema, writes a dataset through Dask, and reads it back in pandas."""

import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

import arrow_tfr as tfr
import arrow_tfr.dask

rows = 100_000
random = np.random.default_rng(0)
clicks = pd.DataFrame(
    {
        "day": random.choice(["2026-01-01", "2026-01-02"], rows),
        "label": random.random(rows) < 0.1,
        "city": random.choice(["Oslo", "Bern", "Lima"], rows),
        "price": random.integers(1, 400, rows) / 4,
    }
)
schema = tfr.Schema(
    [
        tfr.Field("day", pa.string(), nullable=False),
        tfr.Field("label", pa.bool_(), nullable=False),
        tfr.Field("city", pa.string()),
        tfr.Field("price", pa.float32()),
    ]
)

with tempfile.TemporaryDirectory() as folder:
    registry = tfr.Registry(f"{folder}/schemas")
    print("Registered", registry.register("clicks", schema))

    frame = dd.from_pandas(clicks, npartitions=4)
    result = arrow_tfr.dask.to_tfrecord(
        frame, f"{folder}/clicks", schema="clicks:1", registry=registry, partition_on=["day"]
    )
    print(
        f"Dask wrote {result.num_rows:,} rows in {len(result.files)} files, which TensorFlow finds as "
        f"{result.pattern}"
    )

    df = pd.read_tfrecord(f"{folder}/clicks", filters=[("day", "==", "2026-01-02")])
    print(f"pandas read {len(df):,} rows of one day:\n{df.head()}")
    assert df["price"].tolist() == clicks.loc[clicks["day"] == "2026-01-02", "price"].tolist()
