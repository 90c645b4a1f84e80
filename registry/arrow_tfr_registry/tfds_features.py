"""TensorFlow Datasets' features.json, to and from fields.

A *node* is one feature, in its current JSON form.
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
_CLASSES = {  # the module and class that we write, and the key of the content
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
    module, key = _CLASSES[class_]
    return {"pythonClassName": f"{_PACKAGE}{module}.{class_}", key: content}


def shape_json(shape: Sequence[int]) -> FeatureNode:
    return {"dimensions": list(map(str, shape))} if shape else {}


def content_of(node: FeatureNode) -> tuple[str | None, FeatureNode]:
    """A user's subclass of a feature that we know stores the same content. Any other has no kind."""
    key = next((key for _, key in _CLASSES.values() if key in node), None)
    return key, node[key] if key else {}


def current(document: FeatureNode) -> FeatureNode:
    """From either of the older forms too."""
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
    if class_ == "Audio":  # TFDS needs these in the current form, and took them as defaults in the older one.
        content = {"shape": shape_json([VARIABLE]), "dtype": "int64", **content}
        content["encoding"] = content.get("encoding", "none").upper()
    if class_ == "BBoxFeature":
        content |= {"shape": shape_json([4]), "dtype": "float32"}
    return node_of(class_, **({} if class_ == "Text" else content))


def _children(node: FeatureNode) -> tuple[str | None, FeatureNode]:
    """As content_of, with what only stands for other features spelled as those."""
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
    """With the names that lead to each."""
    kind, content = _children(node)
    if kind == "featuresDict":
        for name, child in content.get("features", {}).items():
            yield from leaf_nodes(child, (*path, name))
    else:
        yield from leaf_nodes(content["feature"], path) if kind == "sequence" else [(path, node)]


def label_file(path: Sequence[str]) -> str:
    return "-".join(name.replace("/", ".") for name in path) + ".labels.txt"


@dataclasses.dataclass
class _Walk:
    """Through one column's node."""

    encodings: dict[str, str] = dataclasses.field(default_factory=dict)
    is_required: bool = False

    def type_of(self, node: FeatureNode, path: tuple[str, ...], lists: tuple[int, ...]) -> pa.DataType | None:
        """None for a feature that we do not know."""
        kind, content = _children(node)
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
        element, shape, packing = _cell(kind, content)
        if encoding := _encoding(lists, shape, packing):
            self.encodings["/".join(path)] = encoding
        self.is_required = not (path or content.get("optional") or VARIABLE in (*lists, *shape))
        return shaped(element, shape)


def _cell(kind: str, content: FeatureNode) -> tuple[pa.DataType, tuple[int, ...], str | None]:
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
    """The plainest that gives TFDS's keys."""
    if packing:
        is_plain = not lists and VARIABLE not in cell[1:] and "-" not in packing
        return packing if is_plain else f"tfds-{len(lists)}-{packing}"
    if len(lists) > 1:
        return "ragged"
    return "tfds-0" if VARIABLE in (*lists, *cell)[1:] else None


def _field(name: str, node: FeatureNode, labels: Mapping[str, Sequence[str]]) -> Field | None:
    walk = _Walk()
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
    kind, content = _children(root)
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
    """And the features whose class we do not know."""
    fields, unknown = [], []
    for name, node in columns_of(root := copy.deepcopy(root)).items():
        labels = {}
        for path, leaf in leaf_nodes(node, (name,)):
            kind, content = content_of(leaf)
            if kind is None:
                unknown.append(f"{'/'.join(path)} ({leaf.get('pythonClassName')})")
            elif (kind == "classLabel" or "label" in content) and (names := read_labels(label_file(path))):
                if kind == "classLabel":
                    labels["/".join(path[1:])] = names
                else:  # of the pixels of an image
                    leaf["labels"] = names
        if field := _field(name, node, labels):
            kept = (
                {"top": root} if "featuresDict" not in root else None if node == derived_node(field) else node
            )
            fields.append(dataclasses.replace(field, tfds=json.loads(json.dumps(kept, sort_keys=True))))
    return fields, unknown


def remembered_node(field: Field) -> FeatureNode | None:
    """What the field was in the folder that it is from, if it is still that."""
    kept: Any = field.tfds
    if not kept:
        return None
    try:
        node = copy.deepcopy(columns_of(kept["top"])[field.name] if "top" in kept else kept)
        again = _field(field.name, node, {})
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    is_same = again and (again.type, again.encoding) == (field.type, field.encoding)
    return node if is_same and all(content_of(leaf)[0] for _, leaf in leaf_nodes(node)) else None


def derived_node(field: Field, is_exact: bool = False) -> FeatureNode:
    """Raises SchemaError for what TFDS cannot hold."""
    node = _derived(field, field.type, iter(leaves_of(field)), 0, is_exact)
    return node | {"description": field.doc} if field.doc else node


def _derived(
    field: Field, type_: pa.DataType, leaves: Iterator[Leaf], depth: int, is_exact: bool
) -> FeatureNode:
    axes, inner = axes_of(type_)
    if pa.types.is_struct(inner):
        children = {
            child.name: _derived(field, child.type, leaves, depth + len(axes), is_exact) for child in inner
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
    if is_packed and leaf.is_packed:  # What was one value on the wire stays one.
        lists = max((leaf.nesting or leaf.in_lists) - depth, 0)
    packing = "none" if not is_packed else "zlib" if leaf.encoding == "zlib" else "bytes"
    return _in_sequences(
        axes[:lists], node_of("Tensor", shape=shape_json(axes[lists:]), dtype=dtype, encoding=packing)
    )


def _in_sequences(axes: Sequence[int], node: FeatureNode) -> FeatureNode:
    for axis, size in reversed(list(enumerate(axes))):  # TFDS cannot read an inner one of fixed length.
        node = node_of("Sequence", feature=node, length=str(VARIABLE if axis else size))
    return node


def as_in_tfds(field: Field, is_exact: bool) -> tuple[Field, FeatureNode]:
    """The field with TFDS's keys for its values, and its node."""
    node = remembered_node(field) or derived_node(field, is_exact)
    own = _field(field.name, node, {})
    assert own
    return dataclasses.replace(field, key=None, aliases=(), sequence=False, encoding=own.encoding), node
