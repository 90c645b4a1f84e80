"""The steps of a parser that follows aliases and undoes encodings.

This module is not imported. `parser_code.py` copies what follows its imports into the code that it makes.
"""

import math
from typing import Any

import tensorflow as tf


def first_present(*choices: Any) -> Any:
    """Take each row from the first of these ragged tensors that has a value in it."""
    result = choices[0]
    for other in choices[1:]:
        rows = tf.range(result.nrows())
        result = tf.gather(
            tf.concat([result, other], 0), tf.where(result.row_lengths() > 0, rows, rows + result.nrows())
        )
    return result


def with_default(rows: Any, default: Any) -> Any:
    """Put a default into the empty rows of a ragged tensor."""
    cell = tf.reshape(tf.constant(default, rows.dtype), [1, -1, *rows.flat_values.shape[1:]])
    repeated = tf.repeat(cell, tf.cast(rows.nrows(), tf.int32), 0)
    return first_present(rows, tf.RaggedTensor.from_tensor(repeated, row_splits_dtype=rows.row_splits.dtype))


def numbers(data: Any, dtype: Any) -> Any:
    """Read bytes as little-endian numbers."""
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)
    values = tf.bitcast(tf.io.decode_raw(data, signed), dtype) if signed else tf.io.decode_raw(data, dtype)
    return tf.cast(values, tf.float32) if dtype == tf.bfloat16 else values


def each(read: Any, cells: Any, dtype: Any, shape: list[int]) -> Any:
    """Call `read` for each cell, and stack the results. They are ragged if `shape` has a -1."""
    if -1 not in shape:
        return tf.reshape(tf.map_fn(read, cells, fn_output_signature=dtype), [-1, *shape])
    rank = len(shape)

    def ragged(cell: Any) -> Any:
        tensor = tf.ensure_shape(read(cell), [None] * rank)
        return (
            tf.RaggedTensor.from_tensor(tensor, ragged_rank=rank - 1, row_splits_dtype=tf.int32)
            if rank > 1
            else tensor
        )

    return tf.map_fn(
        ragged, cells, fn_output_signature=tf.RaggedTensorSpec([None] * rank, dtype, rank - 1, tf.int32)
    )


def unpacked(rows: Any, encoding: str, dtype: Any, shape: list[int], shapes: Any = None) -> Any:
    """Turn each bytes value of a ragged tensor into the numbers that it encodes."""
    data = tf.io.decode_compressed(rows.flat_values, "ZLIB") if encoding == "zlib" else rows.flat_values
    if encoding == "text":
        cells = tf.strings.to_number(data, tf.float64)
    elif encoding == "tensor":
        cells = each(lambda cell: tf.io.parse_tensor(cell, dtype), data, dtype, shape)
    elif shape.count(-1) > 1 or -1 in shape[1:]:
        sizes = tf.repeat([shape], tf.size(data), 0) if shapes is None else shapes.flat_values
        cells = each(
            lambda cell: tf.reshape(numbers(cell[0], dtype), cell[1]),
            (data, sizes),
            tf.float32 if dtype == tf.bfloat16 else dtype,
            shape,
        )
    elif -1 in shape:
        values = tf.reshape(numbers(tf.strings.reduce_join(data), dtype), shape)
        cells = tf.RaggedTensor.from_row_lengths(
            values, tf.strings.length(data) // (dtype.size * math.prod(shape[1:]))
        )
    else:
        cells = tf.reshape(numbers(tf.strings.reduce_join(data), dtype), [-1, *shape])
    return rows.with_flat_values(cells)


def dense(rows: Any, shape: list[int], has_steps: bool) -> Any:
    """Give each row, or each step of it, a fixed shape. It fails if one is missing. Steps are padded."""
    if has_steps:
        return rows.with_values(dense(rows.values, shape, False)).to_tensor()
    return tf.reshape(rows.flat_values, [rows.nrows(), *shape])


def only_row(tensor: Any) -> Any:
    """Take the row out of a batch of one."""
    return (
        tf.sparse.reshape(tensor, tensor.dense_shape[1:])
        if isinstance(tensor, tf.SparseTensor)
        else tensor[0]
    )
