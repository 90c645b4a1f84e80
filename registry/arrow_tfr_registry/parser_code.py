"""Python code for a TensorFlow parser that gives a schema's columns, whatever their keys and encodings.

Keys and defaults are in the code only as literals, so a schema cannot inject any.
"""

import importlib.resources
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .feature_spec import entries_of, is_dense, literal, name_of, parsed_leaves, ragged_entries, wire_default
from .field import Field, Fields
from .layout import Leaf
from .nesting import BYTES, VARIABLE, counter_type, plain_type, wire_kind
from .record_types import EXAMPLE


def _dtype(leaf: Leaf) -> str:
    """Return the code for the TensorFlow dtype of a leaf's values."""
    type_ = counter_type(plain_type(leaf.value_type))
    if leaf.is_halved or wire_kind(type_) == BYTES:
        return "tf.bfloat16" if leaf.is_halved else "tf.string"
    return "tf.float64" if pa.types.is_decimal(type_) else f"tf.{np.dtype(type_.to_pandas_dtype()).name}"


def _tensor(leaf: Leaf, field: Field, source: str) -> tuple[dict[str, str], str]:
    """Return a leaf's entries in the spec, and the expression for its tensor.

    `source` names the parsed dict.
    """
    if not (leaf.aliases or leaf.encoding):
        entries = entries_of(leaf, field)
        return entries, f"{source}[{next(iter(entries))!a}]"
    choices = [ragged_entries(leaf, key) for key in leaf.keys]
    parts = [", ".join(f"{source}[{name!a}]" for name in names) for names in zip(*choices)]
    rows, *shapes = (f"first_present({part})" if leaf.aliases else part for part in parts)
    if field.default is not None:
        rows = f"with_default({rows}, {literal(wire_default(field))})"
    if leaf.encoding:
        rows = (
            f"unpacked({', '.join([rows, repr(leaf.encoding), _dtype(leaf), str(list(leaf.cell)), *shapes])})"
        )
    axis = 1 + leaf.in_lists
    if is_dense(leaf) and VARIABLE not in leaf.shape:
        rows = f"dense({rows}, {list(leaf.shape)}, {leaf.in_lists})"
    elif leaf.is_packed and leaf.cell and not leaf.nesting:  # Each feature has one cell or none.
        rows += f".merge_dims({axis}, {axis + 1})"
    elif field.parse_as == "sparse":
        rows += ".to_sparse()"
    elif field.parse_as == "padded":
        rows += (
            ".merge_dims(1, 2).to_tensor()"
            if leaf.in_lists and not leaf.shape
            else f".to_tensor({literal(field.padding)})"
        )
    return {name: code for entries in choices for name, code in entries.items()}, rows


def _dict(items: Mapping[str, str], indent: str = "") -> str:
    """Return the code of a dict with one entry on each line."""
    return "{\n" + "".join(f"{indent}    {name!a}: {code},\n" for name, code in items.items()) + f"{indent}}}"


def parsing_code(schema: Fields, required: bool | Sequence[str] = False) -> str:
    """Return the source of a Python module that has the parse spec and a `parse(batch)` function."""
    specs: tuple[dict[str, str], ...] = ({}, {})
    tensors: tuple[dict[str, str], ...] = ({}, {})
    sources = ["features"] if schema.record_type == EXAMPLE else ["context", "sequence"]
    for leaf, field in parsed_leaves(schema, required):
        entries, tensors[leaf.in_lists][name_of(leaf, field)] = _tensor(leaf, field, sources[leaf.in_lists])
        specs[leaf.in_lists].update(entries)
    call = (
        "tf.io.parse_example(batch, FEATURES)"
        if len(sources) == 1
        else "tf.io.parse_sequence_example(batch, CONTEXT, SEQUENCE)[:2]"
    )
    head, body = "import tensorflow as tf\n", f"    return {call}\n"
    if any(
        code != f"{source}[{name!a}]"
        for source, place in zip(sources, tensors)
        for name, code in place.items()
    ):
        steps = (importlib.resources.files(__package__) / "parser_steps.py").read_text("utf-8")
        head = steps[steps.index("import math") :] + "\n"
        body = (
            "    batch = tf.convert_to_tensor(batch, tf.string)\n"
            "    if batch.shape.rank == 0:\n"
            "        return tf.nest.map_structure(only_row, parse(batch[None]))\n"
            f"    {', '.join(sources)} = {call}\n"
            f"    return {', '.join(_dict(place, '    ') for place in tensors[: len(sources)])}\n"
        )
    constants = "".join(f"{source.upper()} = {_dict(spec)}\n" for source, spec in zip(sources, specs))
    docstring = '"""Use as tf.data.TFRecordDataset(files).batch(256).map(parse)."""'
    return f"{head}\n{constants}\n\ndef parse(batch):\n    {docstring}\n{body}"


def parser(schema: Fields, required: bool | Sequence[str]) -> Callable[[Any], Any]:
    """Return the `parse` function of `parsing_code`."""
    module: dict[str, Any] = {"__name__": __name__}
    exec(parsing_code(schema, required), module)
    return module["tf"].autograph.experimental.do_not_convert(module["parse"])
