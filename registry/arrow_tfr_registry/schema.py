"""Field and Schema: the columns of a table, and how each lies in a record."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .errors import SchemaError, check_format_version, choose, listing, near_matches
from .layout import ENCODINGS, Leaf, check_keys, leaves_of
from .nesting import VARIABLE, axes_of, is_bytes, is_text, plain_type
from .type_text import format_type, parse_type
from .value_json import values_from_json, values_to_json

FORMAT_VERSION = 1
EXAMPLE, SEQUENCE_EXAMPLE, RAW = RECORD_TYPES = ("Example", "SequenceExample", "raw")
LAYOUT_KEY = "arrow_tfr"  # in Arrow metadata and in DataFrame.attrs; its value is the schema's JSON


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Field:
    """One column.

    Args:
        name: The column's name.
        type: Its Arrow type, or that type's text, such as "list<float32>".
        nullable: Whether a record may lack it.
        default: What an absent key reads as. A field with a default holds no nulls.
        aliases: Other keys that it had in older files.
        key: Its key in the records, where that is not the name.
        sequence: Store it as a feature list, one step for each element. A list of lists always is.
        encoding: "raw" (little-endian bytes), "tensor" (a TensorProto), or "exact" (raw for the
            float64 values in it, text for the decimals).
        dynamic: For a map: its entries are features under their bare keys.
    """

    name: str
    type: pa.DataType
    nullable: bool = True
    _: dataclasses.KW_ONLY
    default: Any = None
    aliases: Sequence[str] = ()
    key: str | None = None
    sequence: bool = False
    encoding: str | None = None
    dynamic: bool = False

    def __post_init__(self) -> None:
        normalize = functools.partial(object.__setattr__, self)
        if isinstance(self.type, str):
            normalize("type", parse_type(self.type))
        normalize("aliases", (self.aliases,) if isinstance(self.aliases, str) else tuple(self.aliases))
        if self.key == self.name:
            normalize("key", None)
        if self.encoding is not None:
            normalize("encoding", choose("encoding", self.encoding, ENCODINGS))
        self._check_arguments()

        leaves = self._leaves
        if all(leaf.in_lists for leaf in leaves):
            normalize("sequence", True)
        if self.encoding == "exact" and len(used := {leaf.encoding for leaf in leaves}) == 1:
            normalize("encoding", {None: None, "raw": "raw", "text": "exact"}[used.pop()])
        if self.default is not None:
            normalize("nullable", False)
            normalize("default", _nest(self._default[0].to_pylist(), self._default[1], tuple))
            del self.__dict__["_leaves"]  # They were worked out for a nullable field.

    def _check_arguments(self) -> None:
        words = (self.name, *self.aliases, *([] if self.key is None else [self.key]))
        problem = None
        if not all(isinstance(word, str) for word in words):
            problem = "its name, key and aliases must be strings"
        elif not isinstance(self.type, pa.DataType):
            problem = f"its type must be an Arrow type such as pa.int64(), not {self.type!r}"
        elif not all(isinstance(flag, bool) for flag in (self.nullable, self.sequence, self.dynamic)):
            problem = "nullable, sequence and dynamic must be true or false"
        elif self.dynamic and (not pa.types.is_map(self.type) or self.aliases or self.key is not None):
            problem = f"it is {format_type(self.type)}, and only a map with no key or alias can be dynamic"
        elif len(set(self._keys)) <= len(self.aliases):
            problem = "an alias repeats its key or another alias"
        if problem:
            raise SchemaError(f"field {self.name!r}: {problem}.", column=str(self.name))

    @property
    def _keys(self) -> tuple[str, ...]:
        """Its own key, and then its aliases."""
        return (self.name if self.key is None else self.key, *self.aliases)

    @functools.cached_property
    def _leaves(self) -> tuple[Leaf, ...]:
        return leaves_of(self)

    @functools.cached_property
    def _default(self) -> tuple[pa.Array, tuple[int, ...]]:
        """The default's flat values, and its shape."""
        axes, element = axes_of(self.type)
        try:
            if pa.types.is_nested(element) or self.sequence:
                raise ValueError("structs, maps and sequences take none")
            cells = np.array(self.default, dtype=object)
            if cells.ndim != len(axes) or any(a not in (VARIABLE, n) for a, n in zip(axes, cells.shape)):
                raise ValueError(f"its shape is {cells.shape}")
            return values_from_json(cells.ravel().tolist(), element), cells.shape
        except (ValueError, TypeError, KeyError, ArithmeticError, pa.ArrowException) as error:
            raise SchemaError(
                f"field {self.name!r}: {self.default!r} is no default for {format_type(self.type)}: {error}.",
                column=self.name,
            ) from None

    @property
    def _default_values(self) -> str | None:
        """Equal for a default and its widened form, such as "x" and [b"x"]."""
        if self.default is None:
            return None
        values = self._default[0]
        return repr(values_to_json(values.cast(pa.binary()) if is_text(values.type) else values))

    def _to_dict(self) -> dict[str, Any]:
        """The arguments that differ from their defaults, as plain JSON."""
        result: dict[str, Any] = {"name": self.name, "type": format_type(self.type)}
        if self.default is not None:
            result["default"] = _nest(values_to_json(self._default[0]), self._default[1], list)
        elif not self.nullable:
            result["nullable"] = False
        if self.key is not None:
            result["key"] = self.key
        flags = {"sequence": self.sequence, "encoding": self.encoding, "dynamic": self.dynamic}
        return result | {k: v for k, v in {"aliases": list(self.aliases), **flags}.items() if v}

    @functools.cached_property
    def _json(self) -> str:
        return json.dumps(self._to_dict(), ensure_ascii=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)

    def __reduce__(self) -> tuple[Any, ...]:
        return _field_from_dict, (self._to_dict(),)

    def __repr__(self) -> str:
        name, type_, *rest = self._to_dict().items()
        return f"Field({', '.join([repr(name[1]), repr(type_[1]), *(f'{k}={v!r}' for k, v in rest)])})"


def _nest(values: list[Any], shape: tuple[int, ...], container: type) -> Any:
    if not shape:
        return values[0]
    size = len(values) // max(shape[0], 1)
    return container(_nest(values[i * size : (i + 1) * size], shape[1:], container) for i in range(shape[0]))


def _field_from_dict(arguments: dict[str, Any]) -> Field:
    known = [field.name for field in dataclasses.fields(Field)]
    for name in arguments:
        if name not in known:
            raise SchemaError(
                f"field {arguments.get('name')!r} has the unknown property {name!r}. "
                f"{near_matches(name, known)}"
            )
    return Field(**arguments)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Schema:
    """An immutable list of fields, and the type of the records that hold them.

    `record_type` is "SequenceExample" if a field is a sequence and else "Example", unless given.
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
        if record_type is None:
            record_type = SEQUENCE_EXAMPLE if sequences else EXAMPLE
        record_type = choose("record_type", record_type, RECORD_TYPES)
        if record_type == EXAMPLE and sequences:
            raise SchemaError(
                f"{listing(sequences)}: a list of lists, or a sequence, does not fit in an Example. Pass "
                f'record_type="SequenceExample", or, if all inner lists have one size, '
                f"shapes={{{sequences[0]!r}: (-1, size)}}.",
                column=sequences[0],
            )
        if record_type == RAW and not (len(fields) == 1 and is_bytes(plain_type(fields[0].type))):
            found = listing(f"{field.name}: {format_type(field.type)}" for field in fields)
            raise SchemaError(f'record_type="raw" needs exactly one binary column, but there is {found}.')
        object.__setattr__(self, "record_type", record_type)

    @functools.cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @functools.cached_property
    def _leaves(self) -> list[Leaf]:
        return [leaf for field in self.fields for leaf in field._leaves]

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def field(self, name: str) -> Field:
        """The field of this name; KeyError if there is none."""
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
        return json.loads(self._json)

    @functools.cached_property
    def _json(self) -> str:
        fields = ",\n".join(f"    {field._json}" for field in self.fields)
        return (
            f'{{\n  "format_version": {FORMAT_VERSION},\n  "record_type": "{self.record_type}",\n'
            f'  "fields": [\n{fields}\n  ]\n}}\n'
        )

    def to_json(self) -> str:
        """JSON with a line for each field, so that it reads and diffs well."""
        return self._json

    @classmethod
    def from_json(cls, text: str | bytes) -> "Schema":
        """The schema in this JSON text. A missing "format_version" means 1."""
        return _parse(text)

    def to_arrow(self) -> pa.Schema:
        """The Arrow schema of tables read under this one. Its metadata carries all the rest."""
        return self._arrow

    @functools.cached_property
    def _arrow(self) -> pa.Schema:
        fields = [pa.field(field.name, field.type, field.nullable) for field in self.fields]
        return pa.schema(fields, metadata={LAYOUT_KEY: self._json})

    @classmethod
    def from_arrow(cls, schema: pa.Schema, *, record_type: str | None = None) -> "Schema":
        """A field for each Arrow field. Those unchanged since `to_arrow` keep their keys and layout."""
        layout = layout_of(schema) or Schema([])
        fields = [
            layout[f.name] if f.name in layout and layout.to_arrow().field(f.name) == f else f for f in schema
        ]
        if record_type is None and layout.record_type != EXAMPLE and layout.names == schema.names:
            record_type = layout.record_type
        return cls(fields, record_type=record_type)

    def to_tfmd(self) -> Any:
        """A TensorFlow Metadata `Schema` message for the features. Needs the `tfmd` extra."""
        from .tfmd import to_tfmd

        return to_tfmd(self)

    @classmethod
    def from_tfmd(cls, schema: Any) -> "Schema":
        """Import a TensorFlow Metadata schema: the message, its text, its bytes, or a file's path."""
        from .tfmd import from_tfmd

        return from_tfmd(schema)

    def to_feature_spec(self, required: bool | Sequence[str] = False) -> Any:
        """The spec for `tf.io.parse_example`, or the (context, sequence) pair for a SequenceExample.

        `required` is True, or names the nullable fields, to treat as always present. Imports TensorFlow.
        """
        from .feature_spec import feature_spec

        return feature_spec(self, required)


@functools.lru_cache(maxsize=64)
def _parse(text: str | bytes) -> Schema:
    try:
        document = {"format_version": 1, "record_type": None, **json.loads(text)}
        check_format_version(document, FORMAT_VERSION, "schema")
        if unknown := document.keys() - {"format_version", "record_type", "fields"}:
            raise ValueError(f"{listing(sorted(unknown))} is not a property of a schema")
        return Schema(map(_field_from_dict, document["fields"]), record_type=document["record_type"])
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SchemaError(
            f"this is not schema JSON: {reason}. It looks like "
            f'{{"fields": [{{"name": "x", "type": "int64"}}]}}'
        ) from None


def layout_of(schema: pa.Schema) -> Schema | None:
    """The schema that our reader left on a table, if any."""
    text = (schema.metadata or {}).get(LAYOUT_KEY.encode())
    return None if text is None else _parse(text)
