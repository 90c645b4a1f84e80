"""Writing a TensorFlow Datasets folder.

Each split is first written as a hidden dataset, by whichever writer suits its data. Its files then take
TFDS's names, and dataset_info.json comes last, so that TFDS never sees a mixture.
"""

import contextlib
import dataclasses
import json
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_registry.errors import DestinationExistsError, SchemaError
from arrow_tfr_registry.field import Field
from arrow_tfr_registry.filesystem import FileStore, join, relative
from arrow_tfr_registry.layout import leaves_of
from arrow_tfr_registry.nesting import VARIABLE, axes_of, is_bytes, is_text, plain_type, shaped
from arrow_tfr_registry.schema import Schema
from arrow_tfr_registry.tfds_features import (
    Node,
    as_in_tfds,
    columns_of,
    content_of,
    label_file,
    leaf_nodes,
    node_of,
    remembered_node,
    shape_json,
)
from arrow_tfr_registry.tfds_folder import FEATURES, INFO, TEMPLATE, TfdsFolder, shard_name

from .._codec.flatten import Flattener
from .._dataset.folders import folder_contents
from .._dataset.names import FOLDER, escape_glob, index_name
from .._dataset.snapshot import DataFile, Snapshot
from .._io.frames import FOOTER, HEADER
from .._objects.images import image_form
from .._scan.options import ReadOptions
from .._scan.plan import plan_scan
from .._warnings import warn_all
from .._write.destination import new_write_id, refuse_existing
from .._write.options import IGNORE, OVERWRITE
from .._write.result import WriteResult


def tfds_schema(schema: Schema, categories: Mapping[str, Sequence[str]], is_exact: bool) -> Schema:
    """With TFDS's keys, and labels for categoricals of text. Refuses any type that TFDS cannot hold."""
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


class _Survey:
    """What only the values tell: which features are ever absent, and which bytes are images."""

    def __init__(self, schema: Schema, files: Sequence[DataFile], options: ReadOptions) -> None:
        self.nodes = {field.name: as_in_tfds(field, False)[1] for field in schema}
        self._forms: dict[tuple[str, int], set[Any]] = {}  # by column and leaf
        self.warnings: list[str] = []
        new = {
            field.name
            for field in schema
            if remembered_node(field) is None and options.spec.overrides.type_of(field.name) is None
        }
        complete = set.intersection(
            *({*file.description.metadata.complete} for file in files if file.description)
        )
        names = [f.name for f in schema if f.name not in complete and (f.nullable or f.name in new)]
        reading = ReadOptions(columns=tuple(names), rules=options.rules, threads=options.threads)
        for batch in plan_scan(Snapshot(files), reading).batches() if names else ():
            for name in names:
                self._add(schema[name], batch[name], name in new)
        for (name, number), forms in self._forms.items():
            if forms and None not in forms and len(dtypes := {dtype for _, dtype in forms}) == 1:
                channels = next(iter(forms))[0] if len(forms) == 1 else VARIABLE
                self._make_image(
                    schema[name],
                    number,
                    node_of("Image", shape=shape_json([VARIABLE, VARIABLE, channels]), dtype=dtypes.pop()),
                )

    def _add(self, field: Field, column: pa.Array, may_be_image: bool) -> None:
        parts, by_path = Flattener().parts(column, field.type), dict(leaf_nodes(self.nodes[field.name]))
        for number, (leaf, part, path) in enumerate(zip(leaves_of(field), parts, _paths(field.type))):
            node = by_path[path]
            if (part.levels[0].mask is not None) if part.levels else part.values.null_count:
                self._allow_nulls(field, leaf.axes, node)
            if may_be_image and is_bytes(plain_type(leaf.value_type)):
                forms = self._forms.setdefault((field.name, number), set())
                forms.update(
                    () if None in forms else (image_form(value or b"") for value in part.values.to_pylist())
                )

    def _allow_nulls(self, field: Field, axes: tuple[int, ...], node: Node) -> None:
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
            way_out = (
                "Fill it with -1, which is no label"
                if kind == "classLabel"
                else "Fill it, or drop those rows"
            )
            raise SchemaError(
                f"{field.name!r} has a null, which TFDS allows only in plain values of one size. {way_out}.",
                column=field.name,
            )

    def _make_image(self, field: Field, number: int, image: Node) -> None:
        node = dict(leaf_nodes(self.nodes[field.name]))[list(_paths(field.type))[number]]
        if not content_of(node)[1].get("shape"):
            node.pop("tensor")
            node |= image


def _paths(type_: pa.DataType, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if not pa.types.is_struct(inner := axes_of(type_)[1]):
        yield path
    for child in inner if pa.types.is_struct(inner) else ():
        yield from _paths(child.type, (*path, child.name))


def _features(schema: Schema, nodes: dict[str, Node]) -> dict[str, str]:
    """features.json and the label files, by name."""
    texts: dict[str, str] = {}
    for field in schema:
        by_path = dict(leaf_nodes(nodes[field.name]))
        for leaf, path in zip(leaves_of(field), _paths(field.type)):
            if labels := by_path[path].pop("labels", leaf.labels):
                if "classLabel" in by_path[path]:
                    by_path[path]["classLabel"]["numClasses"] = str(len(labels))
                text = "".join(f"{label}\n" for label in labels)
                if texts.setdefault(name := label_file((field.name, *path)), text) != text:
                    raise SchemaError(
                        f"two columns would keep their labels in {name}. Rename one.", column=field.name
                    )
    top = (schema[0].tfds or {}).get("top")
    root = top if top and columns_of(top) == nodes else node_of("FeaturesDict", features=nodes)
    return texts | {FEATURES: json.dumps(root, indent=2, sort_keys=True)}


class TfdsOutput:
    """Making one looks at the folder, and changes nothing."""

    def __init__(self, store: FileStore, root: str, mode: str | None) -> None:
        self._store, self._root = store, root
        self._staging = join(root, f"{FOLDER}/staging.{new_write_id()}")
        info = store.info(root)
        if info and not info.is_folder:
            raise DestinationExistsError("this is a file, and TFDS needs a folder.", path=store.url(root))
        self._is_new = info is None
        self._old = [
            path
            for path in (relative(root, path) for path in store.files_under(root))
            if not path.startswith(".")
        ]
        self.is_ignored = INFO in self._old and mode == IGNORE
        if self._old and mode not in (OVERWRITE, IGNORE):
            raise refuse_existing(store.url(root), "folder", '"overwrite" or "ignore"')
        self._shards = (
            [name for split in TfdsFolder.at(store, root).splits().values() for name in split.names]
            if INFO in self._old
            else []
        )
        if self._old and not {INFO, FEATURES} & set(self._old):
            raise DestinationExistsError(
                "this folder holds something else than a TFDS dataset. Write elsewhere.", path=store.url(root)
            )

    def result(
        self,
        names: Sequence[str],
        dataset: str,
        rows: int = 0,
        size: int = 0,
        schema: Schema | None = None,
        warnings: Sequence[str] = (),
    ) -> WriteResult:
        pattern = self._store.location(join(escape_glob(self._root), f"{dataset}-*.tfrecord-*"))
        return WriteResult(
            [self._store.location(join(self._root, name)) for name in names],
            rows,
            size,
            schema,
            list(warnings),
            pattern,
        )

    def ignored(self, dataset: str) -> WriteResult:
        return self.result(self._shards, dataset)

    def write(
        self,
        writers: Mapping[str, Callable[[str], WriteResult]],
        schema: Schema,
        info: dict[str, Any],
        options: ReadOptions,
    ) -> WriteResult:
        """Each writer is given the URL of a new dataset folder."""
        store, root = self._store, self._root
        try:
            folders = {split: join(self._staging, split) for split in writers}
            warnings = []
            for split, write in writers.items():
                try:
                    warnings += write(store.location(folders[split] + "/")).warnings
                except SchemaError as error:
                    if FOLDER in (error.path or FOLDER):
                        error.path = f"{store.url(root)}, split {split!r}"
                    raise
            staged = {split: folder_contents(store, folder).files for split, folder in folders.items()}
            survey = _Survey(schema, [file for files in staged.values() for file in files], options)
            texts = _features(schema, survey.nodes)
            warn_all(survey.warnings)
            moves, splits = {}, []
            for split, files in staged.items():
                entries = [file.entry for file in files if file.entry]
                for number, entry in enumerate(entries):
                    moves[shard_name(TEMPLATE, info["name"], split, number, len(entries))] = (
                        folders[split],
                        entry,
                    )
                size = sum(entry.bytes - (HEADER + FOOTER) * entry.rows for entry in entries)
                lengths = [str(entry.rows) for entry in entries]
                splits.append(
                    {
                        "name": split,
                        "shardLengths": lengths,
                        "numBytes": str(size),
                        "filepathTemplate": TEMPLATE,
                    }
                )

            store.remove([join(root, INFO)])
            store.put(
                join(root, FEATURES), b"{}"
            )  # After a crash from here on, an overwrite knows the folder.
            stale = [
                name
                for name in self._old
                if name.endswith(".labels.txt") or name in self._shards or ".tfrecord-" in name
            ]
            store.remove(join(root, path) for name in stale for path in (name, index_name(name)))
            store.map(lambda name: self._place(name, *moves[name]), list(moves))
            store.map(lambda name: store.put(join(root, name), texts[name].encode()), list(texts))
            store.put(
                join(root, INFO),
                json.dumps(info | {"fileFormat": "tfrecord", "splits": splits}, indent=2).encode(),
            )
        finally:
            with contextlib.suppress(Exception):
                self._clear()
        rows, size = (sum(getattr(entry, name) for _, entry in moves.values()) for name in ("rows", "bytes"))
        stored = Schema(TfdsFolder.at(store, root).fields()[0])
        return self.result(
            list(moves), info["name"], rows, size, stored, [*dict.fromkeys(warnings), *survey.warnings]
        )

    def _place(self, name: str, folder: str, entry: Any) -> None:
        self._store.move(join(folder, entry.path), join(self._root, name))
        if self._store.info(index := join(folder, index_name(entry.path))):
            self._store.make_parent(target := join(self._root, index_name(name)))
            self._store.move(index, target)

    def _clear(self) -> None:
        store = self._store
        store.remove(store.files_under(self._staging))
        if store.can.has_folders and store.info(self._staging):
            store.fs.rm(self._staging, recursive=True)
        store.remove_empty_folders(self._root, [FOLDER])
        store.remove_empty_folders(
            posixpath.dirname(self._root), [posixpath.basename(self._root)] * self._is_new
        )
