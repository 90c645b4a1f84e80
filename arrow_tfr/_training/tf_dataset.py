"""Wrapping NumPy batches as a `tf.data.Dataset`. Only `Loader.to_tf_dataset` imports this."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._objects.arrays import times_as_integers
from .._objects.ragged import Ragged


def _for_tensorflow(value: Any) -> Any:
    """Convert a batch, or a part of one. Ragged rows become a RaggedTensor, and times become int64."""
    if isinstance(value, Ragged):
        return tf.RaggedTensor.from_row_splits(
            _for_tensorflow(value.values), np.asarray(value.offsets, np.int64), validate=False
        )
    if isinstance(value, dict):
        return {name: _for_tensorflow(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_for_tensorflow, value))
    value = times_as_integers(value) if isinstance(value, np.ndarray) else value
    return tf.convert_to_tensor(
        value, tf.string if getattr(value, "dtype", None) is np.dtype(object) else None
    )


def as_tf_dataset(
    batches: Callable[[], Iterator[Any]], samples: Sequence[Any], has_one_size: bool, length: int | None
) -> Any:
    """Return a dataset of what `batches` yields. An axis is fixed if all the `samples` agree on it."""

    def spec_of(*tensors: Any) -> Any:
        first, *others = (tf.type_spec_from_value(tensor) for tensor in tensors)
        spec = first.most_specific_common_supertype(others)
        shape = spec.shape if has_one_size or not spec.shape.rank else [None, *spec.shape[1:]]
        if isinstance(spec, tf.RaggedTensorSpec):
            return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank)
        return tf.TensorSpec(shape, spec.dtype)

    signature = tf.nest.map_structure(spec_of, *map(_for_tensorflow, samples))
    dataset = tf.data.Dataset.from_generator(
        lambda: map(_for_tensorflow, batches()), output_signature=signature
    )
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # The loader's state would run ahead.
    dataset = dataset.with_options(options)
    return dataset if length is None else dataset.apply(tf.data.experimental.assert_cardinality(length))
