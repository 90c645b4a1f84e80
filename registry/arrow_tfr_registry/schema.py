"""Schema: the fields of a table, and their JSON and Arrow forms."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from arrow_tfr_errors import SchemaError, check_format_version, choose, flag, listing
from arrow_tfr_storage.filesystem import locate

from .field import Field, field_from_dict
from .layout import Leaf, check_keys
from .nesting import is_bytes, is_variable_list, plain_type
from .record_types import ELWC, EXAMPLE, EXAMPLES, MESSAGE, RAW, RECORD_TYPES, SEQUENCE_EXAMPLE, has_features
from .tfds_folder import find_folder, read_fields
from .type_text import format_type

FORMAT_VERSION = 3  # A schema is written in the oldest version that can express it.
LAYOUT_KEY = "arrow_tfr"  # in Arrow metadata and in DataFrame.attrs; its value is the schema's JSON


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Schema:
    """An immutable list of fields, and the type of the records that hold them.

    Args:
        fields: `Field` or `pyarrow.Field` objects, in the order of the columns.
        record_type: "Example", "SequenceExample", "ELWC" or "raw". The default is "SequenceExample" if any
            field is a sequence, and "Example" otherwise.

    Raises:
        SchemaError: Two fields have the same name or key, or a field does not fit the record type.

    Examples:
        >>> tfr.Schema([tfr.Field("id", "int64"), tfr.Field("steps", "list<list<float32>>")]).record_type
        'SequenceExample'
    """

    fields: tuple[Field, ...]
    record_type: str

    def __init__(self, fields: Iterable[Field | pa.Field], *, record_type: str | None = None) -> None:
        fields = tuple(Field(f.name, f.type, f.nullable) if isinstance(f, pa.Field) else f for f in fields)
        if not all(isinstance(field, Field) for field in fields):
            raise SchemaError("a schema is made of Field objects: Schema([Field('x', pa.int64())]).")
        object.__setattr__(self, "fields", fields)
        if len(self._by_name) < len(fields):
            name = next(field.name for field in fields if self._by_name[field.name] is not field)
            raise SchemaError(f"two columns are named {name!r}. Rename one of them.", column=name)
        check_keys(self._leaves)

        sequences = list(dict.fromkeys(leaf.column for leaf in self._leaves if leaf.in_lists))
        if record_type is None and fields and all(field.protobuf for field in fields):
            record_type = MESSAGE
        if record_type is None:
            record_type = SEQUENCE_EXAMPLE if sequences else EXAMPLE
        record_type = choose("record_type", record_type, list(RECORD_TYPES))
        if sequences and has_features(record_type) and not RECORD_TYPES[record_type].has_feature_lists:
            raise SchemaError(
                f"{listing(sequences)}: a list of lists, or a sequence, does not fit in an Example. Pass "
                f'record_type="SequenceExample" or encodings={{{sequences[0]!r}: "ragged"}}, or, if all '
                f"inner lists have one size, shapes={{{sequences[0]!r}: (-1, size)}}.",
                column=sequences[0],
            )
        if record_type == RAW and not (len(fields) == 1 and is_bytes(plain_type(fields[0].type))):
            found = listing(f"{field.name}: {format_type(field.type)}" for field in fields)
            raise SchemaError(f'record_type="raw" needs exactly one binary column, but there is {found}.')
        if record_type == MESSAGE and not all(field.protobuf for field in fields):
            raise SchemaError('record_type="message" needs the message\'s fields. Pass message= instead.')
        if record_type == ELWC:
            _check_ranking_list(self._by_name.get(EXAMPLES), sequences)
        object.__setattr__(self, "record_type", record_type)

    @functools.cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @functools.cached_property
    def _leaves(self) -> list[Leaf]:
        """The features that all the fields are stored as."""
        return [leaf for field in self.fields for leaf in field._leaves]

    @functools.cached_property
    def _with_rules(self) -> list[Field]:
        """The fields that have a `range`, `values` or `length` rule."""
        return [field for field in self.fields if field._rules]

    @property
    def names(self) -> list[str]:
        """The names of the fields, in order."""
        return list(self._by_name)

    def field(self, name: str) -> Field:
        """Look up a field. `schema[name]` does the same.

        Args:
            name: The field's name.

        Returns:
            The `Field`.

        Raises:
            KeyError: There is no such field.

        Examples:
            >>> tfr.Schema([tfr.Field("id", "int64")]).field("id").nullable
            True
        """
        return self._by_name[name]

    def __getitem__(self, name: str | int) -> Field:
        return self.fields[name] if isinstance(name, int) else self.field(name)

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __repr__(self) -> str:
        fields = "".join(f"    {field!r},\n" for field in self.fields)
        return f"Schema([\n{fields}], record_type={self.record_type!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _parse, (self._json,)

    def _to_dict(self) -> dict[str, Any]:
        """Return the schema's JSON as a dict."""
        return json.loads(self._json)

    @functools.cached_property
    def _json(self) -> str:
        """The schema's JSON, in the oldest format version that can express it."""
        fields = ",\n".join(f"    {field._json}" for field in self.fields)
        least = 3 if self.record_type in (ELWC, MESSAGE) else 1
        version = max(least, *(field._format_version for field in self.fields), 1)
        return (
            f'{{\n  "format_version": {version},\n  "record_type": "{self.record_type}",\n'
            f'  "fields": [\n{fields}\n  ]\n}}\n'
        )

    def to_json(self) -> str:
        """Give the schema as JSON, for a file under version control.

        Returns:
            Text with one line for each field, so that it reads and diffs well.

        Examples:
            >>> print(tfr.Schema([tfr.Field("id", "int64")]).to_json().splitlines()[4].strip())
            {"name": "id", "type": "int64"}
        """
        return self._json

    @classmethod
    def from_json(cls, text: str | bytes) -> "Schema":
        """Parse a schema from JSON.

        Args:
            text: What `to_json` returned, or the like. Only "fields" is required.

        Returns:
            A `Schema`.

        Raises:
            SchemaError: The text is not a valid schema, or is of a newer format version.

        Examples:
            >>> tfr.Schema.from_json('{"fields": [{"name": "id", "type": "int64"}]}').names
            ['id']
        """
        return _parse(text)

    def to_arrow(self) -> pa.Schema:
        """Give the Arrow schema of the tables that are read under this schema.

        Returns:
            A `pyarrow.Schema`. Its metadata has what Arrow cannot express, such as keys and encodings.

        Examples:
            >>> tfr.Schema([tfr.Field("id", "int64")]).to_arrow().types
            [DataType(int64)]
        """
        return self._arrow

    @functools.cached_property
    def _arrow(self) -> pa.Schema:
        fields = [pa.field(field.name, field.type, field.nullable) for field in self.fields]
        return pa.schema(fields, metadata={LAYOUT_KEY: self._json})

    @classmethod
    def from_arrow(cls, schema: pa.Schema, *, record_type: str | None = None) -> "Schema":
        """Build a schema with one field for each Arrow field.

        Args:
            schema: A `pyarrow.Schema`. Fields that are unchanged since `to_arrow` keep their keys and other
                settings.
            record_type: As for `Schema`.

        Returns:
            A `Schema`.

        Raises:
            SchemaError: A field has a type that cannot be stored.

        Examples:
            >>> tfr.Schema.from_arrow(pa.schema({"id": "int64"})).names
            ['id']
        """
        layout = layout_of(schema) or Schema([])
        fields = [
            layout[f.name] if f.name in layout and layout.to_arrow().field(f.name) == f else f for f in schema
        ]
        if record_type is None and layout.record_type != EXAMPLE and layout.names == schema.names:
            record_type = layout.record_type
        return cls(fields, record_type=record_type)

    def to_tfmd(self) -> Any:
        """Convert the schema for TFX. This needs the `tfmd` extra.

        Returns:
            A TensorFlow Metadata `Schema` message that describes the features.

        Examples:
            >>> tfr.Schema([tfr.Field("id", "int64")]).to_tfmd().feature[0].name
            'id'
        """
        from .tfmd import to_tfmd

        return to_tfmd(self)

    @classmethod
    def from_tfmd(cls, schema: Any, *, rules: bool = True) -> "Schema":
        """Import a TensorFlow Metadata schema, as TFX makes. This needs the `tfmd` extra.

        Args:
            schema: The message, its text, its bytes, or a path or URL.
            rules: Pass False to leave out its domains and its bounds on list lengths.

        Returns:
            A `Schema`.

        Raises:
            SchemaError: It is not a TensorFlow Metadata schema.

        Examples:
            >>> tfr.Schema.from_tfmd('feature { name: "ids" type: INT }')["ids"].type
            ListType(list<item: int64>)
        """
        from .tfmd import from_tfmd

        fields, record_type = from_tfmd(schema)
        if not flag("rules", rules):
            fields = [dataclasses.replace(field, range=None, values=None, length=None) for field in fields]
        return cls(fields, record_type=record_type)

    @classmethod
    def from_tfds(cls, folder: Any, *, storage_options: Mapping[str, Any] | None = None) -> "Schema":
        """Read the schema of a TensorFlow Datasets folder from its features.json and its label files.

        Args:
            folder: The folder, or its URL.
            storage_options: Options for the fsspec filesystem, such as credentials.

        Returns:
            A `Schema`.

        Raises:
            TFRecordError: The folder is not one of TensorFlow Datasets, or its description is damaged.

        Examples:
            >>> _ = tfr.write_tfds({"train": pa.table({"id": [1, 2]})}, "data/ids/1.0.0")
            >>> tfr.Schema.from_tfds("data/ids/1.0.0").names
            ['id']
        """
        store, path = locate(folder, storage_options)
        return cls(read_fields(store, *find_folder(store, path))[0])

    @classmethod
    def from_feature_spec(
        cls, spec: Mapping[str, Any], sequence_spec: Mapping[str, Any] | None = None
    ) -> "Schema":
        """Build a schema from a `tf.io` parse spec. This does not import TensorFlow.

        Args:
            spec: The features of an Example, or the context of a SequenceExample, by key. They may be
                `FixedLenFeature`, `VarLenFeature`, `RaggedFeature` and `FixedLenSequenceFeature`.
            sequence_spec: The feature lists of a SequenceExample.

        Returns:
            A `Schema` with a field for each entry.

        Raises:
            SchemaError: An entry has no equivalent.

        Examples:
            >>> import tensorflow as tf
            >>> tfr.Schema.from_feature_spec({"id": tf.io.FixedLenFeature([], tf.int64)})["id"].nullable
            False
        """
        from .spec_import import fields_of_spec

        fields = [*fields_of_spec(spec, in_lists=False), *fields_of_spec(sequence_spec or {}, in_lists=True)]
        return cls(fields, record_type=EXAMPLE if sequence_spec is None else SEQUENCE_EXAMPLE)

    @classmethod
    def from_class(cls, class_: type) -> "Schema":
        """Build a schema from the annotations of a dataclass, a `TypedDict` or a pydantic model.

        A field is required unless it is optional or has a default. `Annotated[int, pa.int8()]` chooses
        an Arrow type, and `Annotated[int, "text"]` describes the field.

        Args:
            class_: The class.

        Returns:
            A `Schema` with a field for each attribute.

        Raises:
            SchemaError: An annotation has no equivalent.

        Examples:
            >>> import dataclasses
            >>> @dataclasses.dataclass
            ... class Click:
            ...     user: int
            ...     page: str | None
            >>> [field.nullable for field in tfr.Schema.from_class(Click)]
            [False, True]
        """
        from .class_import import fields_of_class

        return cls(fields_of_class(class_))

    def to_feature_spec(self, required: bool | Sequence[str] = False, *, aliases: bool = True) -> Any:
        """Give the spec that TensorFlow parses these records with. This imports TensorFlow.

        Args:
            required: Nullable fields to treat as always present, or True for all of them.
            aliases: Pass False to leave out the keys that fields had in older files.

        Returns:
            A dict for `tf.io.parse_example` or, for a SequenceExample, a (context, sequence) pair of dicts.

        Raises:
            SchemaError: A field has aliases, which a spec cannot follow. `to_parser` can.

        Examples:
            >>> type(tfr.Schema([tfr.Field("id", "int64")]).to_feature_spec(True)["id"]).__name__
            'FixedLenFeature'
        """
        from .feature_spec import feature_spec

        return feature_spec(self, required, flag("aliases", aliases))

    def to_parser(self, required: bool | Sequence[str] = False) -> Callable[[Any], Any]:
        """Make a TensorFlow function that parses records, follows aliases and undoes encodings.

        This imports TensorFlow.

        Args:
            required: Nullable fields to treat as always present, or True for all of them.

        Returns:
            A function from serialized records to a dict of tensors by column name. For a SequenceExample it
            returns one dict for the context and one for the feature lists.

        Examples:
            >>> parse = tfr.Schema([tfr.Field("id", "int64", False, aliases=["uid"])]).to_parser()
            >>> parse(tfr.encode(pa.table({"uid": [7]})).to_pylist())["id"].numpy().tolist()
            [7]
        """
        from .parser_code import parser

        return parser(self, required)


def _check_ranking_list(examples: Field | None, sequences: Sequence[str]) -> None:
    """Raise unless the fields fit an ExampleListWithContext. `sequences` names those with feature lists."""
    if others := [name for name in sequences if name != EXAMPLES]:
        raise SchemaError(
            f"{listing(others)}: the context is an Example, which holds no list of lists.", column=others[0]
        )
    if examples is not None and not pa.types.is_null(examples.type):
        item = examples.type.value_type if is_variable_list(examples.type) else None
        if item is None or not (pa.types.is_struct(item) or pa.types.is_null(item)):
            raise SchemaError(
                f"{EXAMPLES!r} is {format_type(examples.type)}, and must be a list of structs.",
                column=EXAMPLES,
            )


@functools.lru_cache(maxsize=64)
def _parse(text: str | bytes) -> Schema:
    """Parse schema JSON. Raise SchemaError if it is invalid."""
    try:
        document = {"format_version": 1, "record_type": None, **json.loads(text)}
        check_format_version(document, FORMAT_VERSION, "schema")
        if unknown := document.keys() - {"format_version", "record_type", "fields"}:
            raise ValueError(f"{listing(sorted(unknown))} is not a property of a schema")
        return Schema(map(field_from_dict, document["fields"]), record_type=document["record_type"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SchemaError(
            f"this is not schema JSON: {reason}. It looks like "
            f'{{"fields": [{{"name": "x", "type": "int64"}}]}}'
        ) from None


def layout_of(schema: pa.Schema) -> Schema | None:
    """Return the Schema that `to_arrow` stored in an Arrow schema's metadata, or None if there is none."""
    text = (schema.metadata or {}).get(LAYOUT_KEY.encode())
    return None if text is None else _parse(text)
