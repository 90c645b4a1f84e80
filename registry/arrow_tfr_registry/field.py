"""Field: one column of a schema, and the settings that decide how it is stored in a record."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError, choose, near_matches

from .encodings import ENCODING_NAMES
from .layout import TFDS_ENCODING, Leaf, keys_of, lay_out
from .nesting import PLAINEST, VARIABLE, axes_of, is_text
from .rules import Rules
from .type_text import format_type, parse_type
from .value_json import values_from_json, values_to_json

_to_json = json.JSONEncoder(ensure_ascii=False).encode
_BARE_NAMES = {type_.id: format_type(type_) for type_ in (pa.int64(), pa.float32(), pa.string(), pa.binary())}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Field:
    """One column of a schema.

    Args:
        name: The column's name.
        type: Its Arrow type, or that type's text, such as "list<float32>".
        nullable: Whether a record may lack it.
        default: The value to read when a record lacks the key. A field with a default holds no nulls.
        aliases: Other keys that it had in older files.
        key: Its key in the records, if that differs from the name.
        sequence: Store it as a feature list, with one step for each element. A list of lists is stored
            that way even without this, unless its encoding provides another way.
        encoding: "raw" (little-endian bytes), "zlib" (those, compressed), "tensor" (a TensorProto), "exact"
            (raw for the float64 values in it, text for the decimals) or "ragged" (lists of lists in a plain
            Example). A struct may have one for each child, as in {"obs/depth": "zlib"}.
        dynamic: For a map, store each entry as a feature under its own key, with no prefix.
        labels: The class names of the integers from 0 up; -1 means no label. For a struct, a mapping from
            each child to its names.
        doc: A description of the column.
        range: The least and the greatest value that a write accepts; None leaves an end open.
        values: All the values that a write accepts.
        length: The least and the greatest length of a list, or of text or bytes that are not in a list.
        tfds: Its TFDS feature description, if that says more than its type, such as that it is an image.
        parse_as: The tensor that TensorFlow makes of a list, if not the usual one: "sparse", "padded", or
            "ragged" under the field's name.
        padding: What a "padded" tensor is filled with, if not zero or empty bytes.
        protobuf: The number and the wire type of its field in a protobuf message. `message=` sets it.

    Examples:
        >>> tfr.Field("age", "int32", nullable=False, range=(0, 120)).type
        DataType(int32)
    """

    name: str
    type: pa.DataType
    nullable: bool = True
    _: dataclasses.KW_ONLY
    default: Any = None
    aliases: Sequence[str] = ()
    key: str | None = None
    sequence: bool = False
    encoding: str | Mapping[str, str] | None = None
    dynamic: bool = False
    labels: Sequence[str] | Mapping[str, Sequence[str]] | None = None
    doc: str | None = None
    range: tuple[Any, Any] | None = None
    values: Sequence[Any] | None = None
    length: tuple[int | None, int | None] | None = None
    tfds: Mapping[str, Any] | None = None
    parse_as: str | None = None
    padding: float | str | None = None
    protobuf: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        normalize = functools.partial(object.__setattr__, self)
        if self._has_only_a_plain_type():  # A fast path, since most fields of a wide table are bare.
            vars(self).update(key=None, _rules=None, _is_bare=True, _leaves=lay_out(self))
            return
        if isinstance(self.type, str):
            normalize("type", parse_type(self.type))
        normalize("aliases", (self.aliases,) if isinstance(self.aliases, str) else tuple(self.aliases))
        if self.key == self.name:
            normalize("key", None)
        normalize("encoding", _checked_setting(self.encoding, encoding_named))
        normalize("labels", _checked_setting(self.labels, self._checked_labels))
        normalize("doc", self.doc or None)
        self._check_arguments()

        leaves = self._leaves
        if all(leaf.in_lists for leaf in leaves):
            normalize("sequence", True)
        if self.encoding == "exact" and len(used := {leaf.encoding for leaf in leaves}) == 1:
            normalize("encoding", {None: None, "raw": "raw", "text": "exact"}[used.pop()])
        if self.encoding == "ragged" and all(leaf.nesting is None for leaf in leaves):
            normalize("encoding", None)
        if self.default is not None:
            normalize("nullable", False)
            normalize("default", _nest(self._default[0].to_pylist(), self._default[1], tuple))
            del self.__dict__["_leaves"]  # The cached leaves were computed while it was still nullable.
        if self._rules:
            vars(self).update(self._rules.as_python())
            self._rules.check_default(self)

    def _checked_labels(self, labels: Any) -> tuple[str, ...] | None:
        """Return the labels as a tuple, or None if it is empty. Raise unless they are distinct strings."""
        names = (
            tuple(labels) if isinstance(labels, Iterable) and not isinstance(labels, str | Set) else (None,)
        )
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise SchemaError(
                f"field {self.name!r}: labels must be a list of different strings.", column=self.name
            )
        return tuple(map(str, names)) or None

    @functools.cached_property
    def _rules(self) -> Rules | None:
        """The field's `range`, `values` and `length`, ready to check data against, or None."""
        return None if self.range is self.values is self.length is None else Rules.of(self)

    @property
    def _format_version(self) -> int:
        """The oldest version of the schema JSON format that can express this field."""
        if self.parse_as or self.protobuf:
            return 3
        needs_version_2 = self.labels or self.doc or self.tfds or self._rules
        return 2 if needs_version_2 or self.encoding not in (None, "raw", "tensor", "exact") else 1

    @functools.cached_property
    def _is_bare(self) -> bool:
        """Whether it has only a name and a plain type. It is cached, so `__post_init__` must not read it."""
        return self._has_only_a_plain_type()

    def _has_only_a_plain_type(self) -> bool:
        """Tell whether it has only a name and the type int64, float32, string or binary."""
        return (
            type(self.name) is str
            and type(self.type) is pa.DataType
            and self.type.id in PLAINEST
            and self.key in (None, self.name)
            and self.nullable is True
            and self.sequence is self.dynamic is False
            and self.default is self.encoding is self.labels is self.doc is self.tfds is None
            and self.parse_as is self.padding is self.protobuf is None
            and self.range is self.values is self.length is None
            and type(self.aliases) is tuple
            and not self.aliases
        )

    def _check_arguments(self) -> None:
        """Raise SchemaError if a setting has the wrong type, or does not suit the field's type."""
        names = (self.name, *self.aliases, *([] if self.key is None else [self.key]))
        problem = None
        if not all(isinstance(name, str) for name in names):
            problem = "its name, key and aliases must be strings"
        elif not isinstance(self.type, pa.DataType):
            problem = f"its type must be an Arrow type such as pa.int64(), not {self.type!r}"
        elif not all(isinstance(flag, bool) for flag in (self.nullable, self.sequence, self.dynamic)):
            problem = "nullable, sequence and dynamic must be true or false"
        elif not isinstance(self.doc, str | None) or not isinstance(self.tfds, dict | None):
            problem = "its doc must be text, and its tfds an object"
        elif self.parse_as not in (None, "sparse", "padded", "ragged"):
            problem = 'parse_as must be "sparse", "padded" or "ragged"'
        elif self.padding is not None and not (
            self.parse_as == "padded" and isinstance(self.padding, float | int | str)
        ):
            problem = 'padding is a number or text, and needs parse_as="padded"'
        elif self.dynamic and (not pa.types.is_map(self.type) or self.aliases or self.key is not None):
            problem = f"it is {format_type(self.type)}, and only a map with no key or alias can be dynamic"
        elif len(set(keys_of(self))) <= len(self.aliases):
            problem = "an alias repeats its key or another alias"
        if problem:
            raise SchemaError(f"field {self.name!r}: {problem}.", column=str(self.name))

    @functools.cached_property
    def _leaves(self) -> tuple[Leaf, ...]:
        """The features that this field is stored as."""
        return lay_out(self)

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
        """A key for comparing defaults. It is equal for a default and its widened form, as "x" and [b"x"]."""
        if self.default is None:
            return None
        values = self._default[0]
        return repr(values_to_json(values.cast(pa.binary()) if is_text(values.type) else values))

    def _to_dict(self) -> dict[str, Any]:
        """Return the arguments that differ from their defaults, as plain JSON values."""
        result: dict[str, Any] = {"name": self.name, "type": format_type(self.type)}
        if self.default is not None:
            result["default"] = _nest(values_to_json(self._default[0]), self._default[1], list)
        elif not self.nullable:
            result["nullable"] = False
        if self.key is not None:
            result["key"] = self.key
        flags = {"sequence": self.sequence, "encoding": self.encoding, "dynamic": self.dynamic}
        labels = dict(self.labels) if isinstance(self.labels, Mapping) else list(self.labels or ())
        rules = self._rules.as_json() if self._rules else {}
        more = {
            "aliases": list(self.aliases),
            **flags,
            "doc": self.doc,
            **rules,
            "labels": labels,
            "tfds": self.tfds,
            "parse_as": self.parse_as,
            "padding": self.padding,
            "protobuf": self.protobuf,
        }
        return result | {name: value for name, value in more.items() if value}

    @functools.cached_property
    def _json(self) -> str:
        """The field as one line of JSON."""
        if self._is_bare:
            return f'{{"name": {_to_json(self.name)}, "type": "{_BARE_NAMES[self.type.id]}"}}'
        return _to_json(self._to_dict())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)

    def __reduce__(self) -> tuple[Any, ...]:
        return field_from_dict, (self._to_dict(),)

    def __repr__(self) -> str:
        name, type_, *rest = self._to_dict().items()
        return f"Field({', '.join([repr(name[1]), repr(type_[1]), *(f'{k}={v!r}' for k, v in rest)])})"


class Fields(Protocol):
    """The interface of a Schema, for modules that cannot import schema.py because it imports them."""

    @property
    def record_type(self) -> str: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def _leaves(self) -> Sequence[Leaf]: ...
    def __getitem__(self, name: str) -> Field: ...
    def __iter__(self) -> Iterator[Field]: ...
    def __contains__(self, name: object) -> bool: ...


def encoding_named(text: Any) -> str:
    """Return the canonical spelling of an encoding's name. Raise OptionError if there is no such encoding."""
    is_tfds = isinstance(text, str) and TFDS_ENCODING.fullmatch(text)
    return text if is_tfds else choose("encoding", text, ENCODING_NAMES)


def _checked_setting(setting: Any, check: Callable[[Any], Any]) -> Any:
    """Apply `check` to a setting, or to each of its values if it is a mapping from a struct's children."""
    if not isinstance(setting, Mapping):
        return None if setting is None else check(setting)
    return {child: check(setting[child]) for child in sorted(setting, key=str)} or None


def _nest(values: list[Any], shape: tuple[int, ...], container: type) -> Any:
    """Arrange flat values in nested lists or tuples of this shape. An empty shape gives the one value."""
    if not shape:
        return values[0]
    size = len(values) // max(shape[0], 1)
    return container(_nest(values[i * size : (i + 1) * size], shape[1:], container) for i in range(shape[0]))


def field_from_dict(arguments: dict[str, Any]) -> Field:
    """Build a Field from its JSON form. Raise SchemaError if that has an unknown property."""
    known = [field.name for field in dataclasses.fields(Field)]
    if absent := [name for name in ("name", "type") if name not in arguments]:
        raise SchemaError(f"the field {arguments!r:.100} has no {absent[0]!r}.")
    for name in arguments:
        if name not in known:
            raise SchemaError(
                f"field {arguments.get('name')!r} has the unknown property {name!r}. "
                f"{near_matches(name, known)}"
            )
    return Field(**arguments)
