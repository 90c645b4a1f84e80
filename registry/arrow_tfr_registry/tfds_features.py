"""Converts between TensorFlow Datasets' features.json and fields.

A *node* is the JSON of one feature, in the form that TFDS writes today. Its *kind* is the key that holds its
settings, such as "tensor" or "sequence", and its *content* is those settings.
"""

import copy
import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import SchemaError

from .field import Field
from .layout import Leaf, leaves_of
from .nesting import BYTES, MAX_DEPTH, VARIABLE, axes_of, is_text, plain_type, shaped, wire_kind
from .type_text import format_type, parse_type

FeatureNode = dict[str, Any]
_PACKAGE = "tensorflow_datasets.core.features."
_CLASSES = {  # for each feature class, its module in TFDS and the kind of its node
    "FeaturesDict": ("features_dict", "featuresDict"),
    "Tensor": ("tensor_feature", "tensor"),
    "Scalar": ("scalar", "tensor"),
    "Text": ("text_feature", "text"),
    "ClassLabel": ("class_label_feature", "classLabel"),
    "Image": ("image_feature", "image"),
    "LabeledImage": ("labeled_image", "image"),
    "Audio": ("audio_feature", "audio"),
    "Video": ("video_feature", "video"),
    "BBoxFeature": ("bounding_boxes", "boundingBox"),
    "Translation": ("translation_feature", "translation"),
    "TranslationVariableLanguages": ("translation_feature", "translation"),
    "Sequence": ("sequence_feature", "sequence"),
    "Dataset": ("dataset_feature", "sequence"),
}
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


def node_of(class_: str, **content: Any) -> FeatureNode:
    """Build the node for a TFDS feature class, such as "Tensor", with these settings."""
    module, key = _CLASSES[class_]
    return {"pythonClassName": f"{_PACKAGE}{module}.{class_}", key: content}


def shape_json(shape: Sequence[int]) -> FeatureNode:
    """Return a shape in the form that features.json uses."""
    return {"dimensions": list(map(str, shape))} if shape else {}


def content_of(node: FeatureNode) -> tuple[str | None, FeatureNode]:
    """Return a node's kind and content, or (None, {}) for a feature class that we do not know.

    A user's subclass of a known feature stores the same content, so it is recognized too.
    """
    key = next((key for _, key in _CLASSES.values() if key in node), None)
    return key, node[key] if key else {}


def current(document: FeatureNode) -> FeatureNode:
    """Return a features.json document in the current form, converting it from either older form."""
    if "type" not in document:
        return document
    class_, content = document["type"].rpartition(".")[2], document.get("content") or {}
    content = json.loads(content) if isinstance(content, str) else content
    if class_ not in _CLASSES or not document["type"].startswith("tensorflow_datasets."):
        return {"pythonClassName": document["type"], "jsonFeature": {}}
    if "proto_cls" in document:
        return node_of(class_, **content)
    if class_ == "FeaturesDict":
        return node_of(class_, features={name: current(child) for name, child in content.items()})
    if _CLASSES[class_][1] == "sequence":
        return node_of(
            class_, feature=current(content["feature"]), length=str(content.get("length") or VARIABLE)
        )
    content = {
        re.sub("_(.)", lambda m: m[1].upper(), key): value
        for key, value in content.items()
        if value is not None
    }
    if "shape" in content:
        content["shape"] = shape_json([VARIABLE if size is None else size for size in content["shape"]])
    if class_ == "TranslationVariableLanguages":
        content["variableLanguagesPerExample"] = True
    if class_ == "Audio":  # The older form left these settings to defaults, but the current one needs them.
        content = {"shape": shape_json([VARIABLE]), "dtype": "int64", **content}
        content["encoding"] = content.get("encoding", "none").upper()
    if class_ == "BBoxFeature":
        content |= {"shape": shape_json([4]), "dtype": "float32"}
    return node_of(class_, **({} if class_ == "Text" else content))


def _expanded_content(node: FeatureNode) -> tuple[str | None, FeatureNode]:
    """Return a node's kind and content, with translations and videos expanded to the features they store."""
    kind, content = content_of(node)
    if kind == "translation" and content.get("variableLanguagesPerExample"):
        pair = node_of("FeaturesDict", features=dict.fromkeys(("language", "translation"), node_of("Text")))
        return "sequence", {"feature": pair}
    if kind == "translation":
        return "featuresDict", {"features": dict.fromkeys(content["languages"], node_of("Text"))}
    return ("sequence", {"feature": node_of("Image")}) if kind == "video" else (kind, content)


def leaf_nodes(
    node: FeatureNode, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], FeatureNode]]:
    """Yield each innermost feature under a node, as the path of names that leads to it and its node."""
    kind, content = _expanded_content(node)
    if kind == "featuresDict":
        for name, child in content.get("features", {}).items():
            yield from leaf_nodes(child, (*path, name))
    elif kind == "sequence":
        yield from leaf_nodes(content["feature"], path)
    else:
        yield path, node


def label_file(path: Sequence[str]) -> str:
    """Return the name of the file in which TFDS keeps the labels of the feature at this path."""
    return "-".join(name.replace("/", ".") for name in path) + ".labels.txt"


@dataclasses.dataclass
class _ColumnWalker:
    """Works out the Arrow type of one column's node, and collects its encodings and nullability."""

    encodings: dict[str, str] = dataclasses.field(default_factory=dict)
    is_required: bool = False

    def type_of(self, node: FeatureNode, path: tuple[str, ...], lists: tuple[int, ...]) -> pa.DataType | None:
        """Return the Arrow type of the node at `path`, or None for a feature that we do not know.

        `lists` holds the lengths of the Sequences around the node.
        """
        kind, content = _expanded_content(node)
        if len(path) + len(lists) > MAX_DEPTH:
            raise ValueError("it is nested too deep")
        if kind == "featuresDict":
            types = {
                name: self.type_of(child, (*path, name), lists)
                for name, child in sorted(content.get("features", {}).items())
            }
            known = {name: type_ for name, type_ in types.items() if type_ is not None}
            return pa.struct(known) if known else None
        if kind == "sequence":
            size = VARIABLE if lists else int(content.get("length") or 0) or VARIABLE
            item = self.type_of(content["feature"], path, (*lists, size))
            return None if item is None else pa.list_(item, size)
        if kind is None:
            return None
        element, shape, packing = _cell_layout(kind, content)
        if encoding := _encoding(lists, shape, packing):
            self.encodings["/".join(path)] = encoding
        self.is_required = not (path or content.get("optional") or VARIABLE in (*lists, *shape))
        return shaped(element, shape)


def _cell_layout(kind: str, content: FeatureNode) -> tuple[pa.DataType, tuple[int, ...], str | None]:
    """Return the value type, the shape and the packing (such as "zlib", or None) of an innermost feature."""
    if kind in ("text", "classLabel", "image") or content.get("lazyDecode"):
        return {"text": pa.string(), "classLabel": pa.int64()}.get(kind, pa.binary()), (), None
    default = {"boundingBox": ["4"], "audio": ["-1"]}.get(kind, []) if "shape" not in content else []
    shape = tuple(map(int, content.get("shape", {}).get("dimensions", default)))
    packing = {"none": None, "bytes": "raw", "zlib": "zlib"}[(content.get("encoding") or "none").lower()]
    dtype = content.get("dtype") or {"boundingBox": "float32", "audio": "int64"}[kind]
    if dtype == "bfloat16":
        return pa.float32(), shape, packing and f"{packing}-bfloat16"
    if not (_NUMBERS.fullmatch(dtype) or dtype in ("string", "object", "str")):
        raise ValueError(f"no column holds the dtype {dtype}")
    return parse_type(dtype) if _NUMBERS.fullmatch(dtype) else pa.binary(), shape, packing


def _encoding(lists: tuple[int, ...], cell: tuple[int, ...], packing: str | None) -> str | None:
    """Return the simplest encoding that stores such a feature as TFDS does, or None if none is needed.

    `lists` holds the lengths of the Sequences around the feature, and `cell` is its own shape.
    """
    if packing:
        is_plain = not lists and VARIABLE not in cell[1:] and "-" not in packing
        return packing if is_plain else f"tfds-{len(lists)}-{packing}"
    if len(lists) > 1:
        return "ragged"
    return "tfds-0" if VARIABLE in (*lists, *cell)[1:] else None


def _field(name: str, node: FeatureNode, labels: Mapping[str, Sequence[str]]) -> Field | None:
    """Build the field for one column's node, or return None if we know none of its features."""
    walk = _ColumnWalker()
    if (type_ := walk.type_of(node, (), ())) is None:
        return None
    encoding: Any = walk.encodings.get("", walk.encodings)
    return Field(
        name,
        type_,
        not walk.is_required,
        encoding=encoding,
        labels=labels.get("", labels),
        doc=node.get("description"),
    )


def columns_of(root: FeatureNode) -> dict[str, FeatureNode]:
    """Return the node of each top-level column by name. A Sequence at the root is moved into each column."""
    kind, content = _expanded_content(root)
    if kind == "sequence":
        return {
            name: node_of("Sequence", **content | {"feature": node})
            for name, node in columns_of(content["feature"]).items()
        }
    if kind != "featuresDict":
        raise ValueError("its top level has no names")
    return dict(sorted(content.get("features", {}).items()))


def fields_of(
    root: FeatureNode, read_labels: Callable[[str], list[str] | None]
) -> tuple[list[Field], list[str]]:
    """Return the fields for a features.json document, and the names of features whose class is unknown.

    `read_labels` takes a file name, and returns the labels in that file or None if it is missing.
    """
    fields, unknown = [], []
    root = copy.deepcopy(root)
    for name, node in columns_of(root).items():
        labels = {}
        for path, leaf in leaf_nodes(node, (name,)):
            kind, content = content_of(leaf)
            if kind is None:
                unknown.append(f"{'/'.join(path)} ({leaf.get('pythonClassName')})")
            elif (kind == "classLabel" or "label" in content) and (names := read_labels(label_file(path))):
                if kind == "classLabel":
                    labels["/".join(path[1:])] = names
                else:  # These labels name the pixel values of an image.
                    leaf["labels"] = names
        if field := _field(name, node, labels):
            # The field keeps whatever could not be rebuilt from its type.
            kept: FeatureNode | None = None
            if "featuresDict" not in root:
                kept = {"top": root}
            elif node != derived_node(field):
                kept = node
            fields.append(dataclasses.replace(field, tfds=json.loads(json.dumps(kept, sort_keys=True))))
    return fields, unknown


def remembered_node(field: Field) -> FeatureNode | None:
    """Return the node that the field had in the TFDS folder it was read from.

    Return None if the field kept no node, if its type or encoding has changed since, or if the node has a
    feature that we do not know.
    """
    kept: Any = field.tfds
    if not kept:
        return None
    try:
        node = copy.deepcopy(columns_of(kept["top"])[field.name] if "top" in kept else kept)
        rebuilt = _field(field.name, node, {})
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    is_same = rebuilt and (rebuilt.type, rebuilt.encoding) == (field.type, field.encoding)
    return node if is_same and all(content_of(leaf)[0] for _, leaf in leaf_nodes(node)) else None


def derived_node(field: Field, is_exact: bool = False) -> FeatureNode:
    """Build a node from the field's type. Raise SchemaError if TFDS cannot hold that type.

    With `is_exact`, float64 values are stored as bytes so that they are not rounded.
    """
    node = _derive_node(field, field.type, iter(leaves_of(field)), 0, is_exact)
    return node | {"description": field.doc} if field.doc else node


def _derive_node(
    field: Field, type_: pa.DataType, leaves: Iterator[Leaf], depth: int, is_exact: bool
) -> FeatureNode:
    """Build the node for `type_`, which is a part of the field's type inside `depth` list axes.

    It consumes one item of `leaves` for each innermost type.
    """
    axes, inner = axes_of(type_)
    if pa.types.is_struct(inner):
        children = {
            child.name: _derive_node(field, child.type, leaves, depth + len(axes), is_exact)
            for child in inner
        }
        return _in_sequences(axes, node_of("FeaturesDict", features=children))
    leaf, plain = next(leaves), plain_type(inner)
    if not (_NUMBERS.fullmatch(format_type(plain)) or wire_kind(plain) == BYTES) or inner in (
        pa.uuid(),
        pa.json_(),
    ):
        advice = (
            "Make a column of each key" if leaf.is_map else "Convert it to numbers or text, or leave it out"
        )
        raise SchemaError(
            f"{field.name!r} is {format_type(field.type)}, which TFDS cannot hold. {advice}.",
            column=field.name,
        )
    if leaf.labels or is_text(plain):
        return _in_sequences(
            axes, node_of("ClassLabel", numClasses=str(len(leaf.labels))) if leaf.labels else node_of("Text")
        )
    dtype = "string" if wire_kind(plain) == BYTES else format_type(plain)
    is_packed = (leaf.is_packed or (is_exact and dtype == "float64")) and dtype != "string"
    lists = max((axis + 1 for axis, size in enumerate(axes) if size == VARIABLE), default=0)
    if is_packed and leaf.is_packed:  # A cell that was packed into one bytes value stays one Tensor.
        lists = max((leaf.nesting or leaf.in_lists) - depth, 0)
    packing = "none"
    if is_packed:
        packing = "zlib" if leaf.encoding == "zlib" else "bytes"
    return _in_sequences(
        axes[:lists], node_of("Tensor", shape=shape_json(axes[lists:]), dtype=dtype, encoding=packing)
    )


def _in_sequences(axes: Sequence[int], node: FeatureNode) -> FeatureNode:
    """Wrap a node in one Sequence for each axis."""
    # Only the outermost keeps its length, because TFDS cannot read an inner Sequence of fixed length.
    for axis, size in reversed(list(enumerate(axes))):
        node = node_of("Sequence", feature=node, length=str(VARIABLE if axis else size))
    return node


def as_in_tfds(field: Field, is_exact: bool) -> tuple[Field, FeatureNode]:
    """Return the field with the keys and encoding that TFDS would store it under, and its node."""
    node = remembered_node(field) or derived_node(field, is_exact)
    own = _field(field.name, node, {})
    assert own
    return dataclasses.replace(field, key=None, aliases=(), sequence=False, encoding=own.encoding), node
