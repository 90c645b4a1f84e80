"""A profile as TensorFlow Metadata's statistics, which TFDV's tools display."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from arrow_tfr_registry.record_types import SEQUENCE_STEP

try:
    from tensorflow_metadata.proto.v0 import statistics_pb2
except ImportError as error:
    raise ImportError("TFMD statistics need the tfmd extra: pip install tensorflow-metadata") from error


def to_tfmd(profile: Mapping[str, Any]) -> Any:
    """Convert a profile document to a `DatasetFeatureStatisticsList` message."""
    result = statistics_pb2.DatasetFeatureStatisticsList()
    dataset = result.datasets.add(num_examples=profile["rows"])
    for column in profile["columns"]:
        feature, numbers = dataset.features.add(), column["numbers"]
        feature.path.step.extend([*[SEQUENCE_STEP] * ("in_lists" in column), column["key"] or column["name"]])
        if column["kind"] == "text":
            feature.type, stats = feature.STRING, feature.string_stats
            stats.unique, stats.avg_length = column["distinct"], numbers.get("mean", 0)
            for rank, (value, count) in enumerate(column["top"]):
                stats.rank_histogram.buckets.add(
                    low_rank=rank, high_rank=rank, label=value, sample_count=count
                )
            for value, count in column["top"][:20]:
                stats.top_values.add(value=value, frequency=count)
        elif column["kind"] == "bytes":
            feature.type, stats = feature.BYTES, feature.bytes_stats
            stats.unique, stats.avg_num_bytes = column["distinct"], numbers.get("mean", 0)
            stats.min_num_bytes, stats.max_num_bytes = numbers.get("low", 0), numbers.get("high", 0)
        else:
            is_float = type(numbers.get("low")) is float or any(numbers["odd"])
            feature.type, stats = feature.FLOAT if is_float else feature.INT, feature.num_stats
            _describe_numbers(stats, numbers)
        common, lengths = stats.common_stats, column["lengths"] or {"low": 1, "high": 1}
        common.num_missing, common.num_non_missing = column["nulls"], profile["rows"] - column["nulls"]
        common.min_num_values, common.max_num_values = lengths["low"], lengths["high"]
        common.tot_num_values = column["count"]
        common.avg_num_values = column["count"] / max(common.num_non_missing, 1)
    return result


def _describe_numbers(stats: Any, numbers: Mapping[str, Any]) -> None:
    """Fill in a `NumericStatistics` message from a column's summary of numbers."""
    histogram = stats.histograms.add(num_nan=numbers["odd"][2])
    if count := numbers["finite"]:
        stats.min, stats.max, stats.mean = numbers["low"], numbers["high"], numbers["mean"]
        stats.median = numbers["quantiles"][2]
        # TFDV divides by n, not n - 1.
        stats.std_dev = (numbers["std"] or 0) * math.sqrt((count - 1) / count)
        values, weights = np.array(numbers["points"])
        stats.num_zeros = round(weights[values == 0].sum())
        edges = np.linspace(stats.min / 2, stats.max / 2, 11) * 2
        counts = np.bincount(np.searchsorted(edges[1:-1], values, "right"), weights, 10)
        for low, high, inside in zip(edges, edges[1:], counts):
            histogram.buckets.add(low_value=low, high_value=high, sample_count=inside)
