"""Chooses the TFDS features for the data that is written, and makes the files that describe them."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import VARIABLE, axes_of, is_bytes, is_text, plain_type, shaped
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.tfds_features import (
    FeatureNode,
    as_in_tfds,
    columns_of,
    content_of,
    label_file,
    leaf_nodes,
    node_of,
    remembered_node,
    shape_json,
)
from arrow_tfr_registry.tfds_folder import FEATURES

from .._codec.flatten import Flattener
from .._dataset.names import LONGEST_NAME
from .._dataset.snapshot import DataFile, Snapshot
from .._objects.images import image_header
from .._scan.options import ReadOptions
from .._scan.plan import plan_scan


def tfds_schema(schema: Schema, categories: Mapping[str, Sequence[str]], is_exact: bool) -> Schema:
    """Return the schema in TFDS's layout. Raise SchemaError for a type or label that TFDS cannot hold.

    A categorical column of text becomes integers, with its `categories` as labels. With `is_exact`, float64
    values are stored as bytes so that they are not rounded.
    """
    fields = []
    for field in schema:
        axes, inner = axes_of(field.type)
        if pa.types.is_dictionary(inner):
            labels = categories.get(field.name) if is_text(plain_type(inner)) else None
            field = dataclasses.replace(
                field,
                type=shaped(pa.int64() if labels else plain_type(inner), axes),
                labels=labels,
                values=None,
                length=None,
                default=None,
            )
        for name in (name for leaf in leaves_of(field) for name in leaf.labels or ()):
            if not name or name != name.strip() or len(name.splitlines()) > 1:
                message = (
                    f"{field.name!r} has the label {name!r}, and TFDS keeps one on each line, stripped. "
                    "Rename it."
                )
                raise SchemaError(message, column=field.name)
        fields.append(as_in_tfds(field, is_exact)[0])
    if not fields:
        raise SchemaError("there are no columns, and TFDS needs one.")
    return Schema(fields, record_type="Example")


class FeatureSurvey:
    """Reads the written shards back, to learn which features have nulls and which hold images.

    Only the values can tell that. The result is `nodes`, the features.json node of each column, and
    `warnings`.
    """

    def __init__(self, schema: Schema, files: Sequence[DataFile], options: ReadOptions) -> None:
        self.nodes = {field.name: as_in_tfds(field, False)[1] for field in schema}
        # The channels and dtypes seen so far, by column and leaf number. None stands for a non-image.
        self._image_forms: dict[tuple[str, int], set[Any]] = {}
        self.warnings: list[str] = []
        may_be_images = {
            field.name
            for field in schema
            if remembered_node(field) is None and options.spec.overrides.type_of(field.name) is None
        }
        complete = set.intersection(
            *({*file.description.metadata.complete} for file in files if file.description)
        )
        names = [f.name for f in schema if f.name not in complete and (f.nullable or f.name in may_be_images)]
        reading = ReadOptions(
            columns=tuple(names), frame_options=options.frame_options, threads=options.threads
        )
        if names:
            for batch in plan_scan(Snapshot(files), reading).batches():
                for name in names:
                    self._inspect(schema[name], batch[name], name in may_be_images)
        for (name, number), forms in self._image_forms.items():
            if None in forms:
                continue
            dtypes = {dtype for _, dtype in forms}
            if len(dtypes) == 1:
                channels = next(iter(forms))[0] if len(forms) == 1 else VARIABLE
                self._make_image(
                    schema[name],
                    number,
                    node_of("Image", shape=shape_json([VARIABLE, VARIABLE, channels]), dtype=dtypes.pop()),
                )

    def _inspect(self, field: Field, column: pa.Array, may_be_image: bool) -> None:
        """Inspect one batch of a column for nulls and, if `may_be_image`, for image headers."""
        parts, by_path = Flattener().parts(column, field.type), dict(leaf_nodes(self.nodes[field.name]))
        for number, (leaf, part, path) in enumerate(zip(leaves_of(field), parts, _leaf_paths(field.type))):
            node = by_path[path]
            if (part.levels[0].mask is not None) if part.levels else part.values.null_count:
                self._allow_nulls(field, leaf.axes, node)
            if may_be_image and is_bytes(plain_type(leaf.value_type)):
                forms = self._image_forms.setdefault((field.name, number), set())
                if None not in forms:
                    headers = (image_header(value or b"") for value in part.values.to_pylist())
                    forms.update(header and header[:2] for header in headers)

    def _allow_nulls(self, field: Field, axes: tuple[int, ...], node: FeatureNode) -> None:
        """Change `node` in place into an optional Tensor. Raise SchemaError if TFDS allows no null there."""
        kind, content = content_of(node)
        is_in_sequence = len(axes) != len(content.get("shape", {}).get("dimensions", ()))
        if kind == "text" and not axes:
            self.warnings.append(
                f"{field.name!r} has nulls, so it is an optional string Tensor and not a Text, and reads "
                "back as bytes."
            )
            node.pop("text")
            node |= node_of("Tensor", shape={}, dtype="string", encoding="none", optional=True)
        elif (
            kind == "tensor"
            and not is_in_sequence
            and VARIABLE not in axes
            and content.get("encoding", "none") == "none"
        ):
            content["optional"] = True
        else:
            advice = (
                "Fill it with -1, which is no label"
                if kind == "classLabel"
                else "Fill it, or drop those rows"
            )
            raise SchemaError(
                f"{field.name!r} has a null, which TFDS allows only in plain values of one size. {advice}.",
                column=field.name,
            )

    def _make_image(self, field: Field, number: int, image: FeatureNode) -> None:
        """Change the node of the field's leaf `number` in place into `image`, unless it has a shape."""
        node = dict(leaf_nodes(self.nodes[field.name]))[list(_leaf_paths(field.type))[number]]
        if not content_of(node)[1].get("shape"):
            node.pop("tensor")
            node |= image


def _leaf_paths(type_: pa.DataType, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of struct children's names that leads to each leaf of a type."""
    inner = axes_of(type_)[1]
    if not pa.types.is_struct(inner):
        yield path
        return
    for child in inner:
        yield from _leaf_paths(child.type, (*path, child.name))


def feature_files(schema: Schema, nodes: dict[str, FeatureNode]) -> dict[str, str]:
    """Return the text of features.json and of each label file, by file name."""
    texts: dict[str, str] = {}
    for field in schema:
        by_path = dict(leaf_nodes(nodes[field.name]))
        for leaf, path in zip(leaves_of(field), _leaf_paths(field.type)):
            if labels := by_path[path].pop("labels", leaf.labels):
                if "classLabel" in by_path[path]:
                    by_path[path]["classLabel"]["numClasses"] = str(len(labels))
                text = "".join(f"{label}\n" for label in labels)
                name = label_file((field.name, *path))
                if len(name.encode()) > LONGEST_NAME:
                    message = f"{field.name!r:.60} is too long a name for the file of its labels. Shorten it."
                    raise SchemaError(message, column=field.name)
                if texts.setdefault(name, text) != text:
                    raise SchemaError(
                        f"two columns would keep their labels in {name}. Rename one.", column=field.name
                    )
    top = (schema[0].tfds or {}).get("top")
    root = top if top and columns_of(top) == nodes else node_of("FeaturesDict", features=nodes)
    return texts | {FEATURES: json.dumps(root, indent=2, sort_keys=True)}
