"""The layout of a column: which features of a record hold its values.

A column flattens to *leaves*, one for each innermost value type. A scalar or a list has one leaf, and a
struct has those of all its children.
"""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from arrow_tfr_errors import SchemaError

from .encodings import ENCODINGS
from .nesting import (
    BYTES,
    INT64,
    PLAINEST,
    VARIABLE,
    axes_of,
    check_depth,
    is_tensor,
    is_text,
    plain_type,
    wire_kind,
)
from .type_text import format_type

# "tfds-N" is the layout that TFDS gives a Tensor inside N Sequences, optionally packed as raw or zlib bytes.
# It is used where no other encoding gives the same keys and values.
TFDS_ENCODING = re.compile(r"tfds-(\d{1,2})(?:-(raw|zlib)(-bfloat16)?)?")


@dataclasses.dataclass(unsafe_hash=True, slots=True)  # Never mutated, but frozen=True would triple its cost.
class Leaf:
    """The part of a column stored under one key, or for a map under all keys with the prefix `key`."""

    column: str
    key: str
    aliases: tuple[str, ...]
    is_map: bool
    steps: int | None  # the length of its feature list, or VARIABLE; None if it is not a feature list
    shape: tuple[int, ...]  # the shape of the values in one feature
    value_type: pa.DataType
    encoding: str | None  # "raw", "zlib", "tensor" or "text": each value on the wire is then bytes
    required: bool
    shared_axes: int  # how many outer axes it has in common with its siblings in a struct
    nesting: int | None = None  # in TFDS's layout, how many axes of `shape` are Sequences around each cell
    is_halved: bool = False  # Its float32 values are stored as bfloat16.
    labels: tuple[str, ...] | None = None

    @property
    def is_packed(self) -> bool:
        """Whether each cell is one bytes value."""
        return self.encoding is not None and ENCODINGS[self.encoding].is_packed

    @property
    def stores_shape(self) -> bool:
        """Whether each cell is stored with its own shape."""
        return self.encoding is not None and ENCODINGS[self.encoding].stores_shape

    @property
    def is_direct(self) -> bool:
        """Whether its values are stored flat under one key, with no encoding."""
        return self.encoding is None and self.nesting is None

    @property
    def form(self) -> str | None:
        """The full name of its encoding, including any TFDS layout, such as "ragged" or "tfds-1-zlib"."""
        if self.nesting is None:
            return self.encoding
        if self.nesting > 1 and not self.encoding:
            return "ragged"
        parts = [f"tfds-{self.nesting}"]
        if self.encoding:
            parts.append(self.encoding)
        if self.is_halved:
            parts.append("bfloat16")
        return "-".join(parts)

    @property
    def cell(self) -> tuple[int, ...]:
        """The shape of one cell: `shape` without the outer axes that are TFDS Sequences."""
        return self.shape[self.nesting or 0 :]

    @property
    def suffixes(self) -> list[list[str]]:
        """The suffixes of its keys: a group for its values, and another for cell shapes if those are stored.

        Each group has the suffix for the flat values, and then those for the row lengths, outermost first.
        """
        return _suffixes(self.nesting, self.cell)

    def base(self, key: str) -> str:
        """Return a feature key without the suffix that TFDS adds to the key of the flat values."""
        return key.removesuffix(self.suffixes[0][0])

    @property
    def all_keys(self) -> tuple[str, ...]:
        """Its key and aliases, together with the keys that hold their row lengths and shapes."""
        if self.nesting is None:
            return (self.key, *self.aliases)
        return tuple(
            self.base(key) + suffix for key in self.keys for group in self.suffixes for suffix in group
        )

    @property
    def in_lists(self) -> bool:
        """Whether it is stored in a SequenceExample's feature lists, and not in the context."""
        return self.steps is not None

    @property
    def keys(self) -> tuple[str, ...]:
        """The key that is written, followed by the keys that older files have."""
        return (self.key, *self.aliases)

    @property
    def kind(self) -> str:
        """The kind of its features: INT64, FLOAT or BYTES. An untyped leaf needs one too, and gets INT64."""
        return BYTES if self.encoding else wire_kind(self.value_type) or INT64

    @property
    def axes(self) -> tuple[int, ...]:
        """All its axes: the steps of its feature list, if it has one, and then the shape of one feature."""
        return self.shape if self.steps is None else (self.steps, *self.shape)

    @property
    def values_per_feature(self) -> int | None:
        """The number of values that each stored feature holds, or None if that varies."""
        shape = self.shape[: self.nesting or 0] if self.is_packed else self.shape
        return None if VARIABLE in shape or (self.nesting or 0) > 1 else math.prod(shape)

    @property
    def is_dynamic(self) -> bool:
        """Whether it is a map whose entries are stored under their own keys, with no prefix."""
        return self.is_map and self.key == ""

    @property
    def is_untyped(self) -> bool:
        """Whether its value type is null, as for a column that has held only nulls or empty lists."""
        return pa.types.is_null(self.value_type)

    def describe(self) -> str:
        """Return its type as text for messages, such as "list<float32, 3>"."""
        text = format_type(self.value_type)
        for size in reversed(self.axes):
            text = f"list<{text}>" if size == VARIABLE else f"list<{text}, {size}>"
        return f"map<string, {text}>" if self.is_map else text


def _suffixes(nesting: int | None, cell: Sequence[int]) -> list[list[str]]:
    """Compute `Leaf.suffixes`. Cell shapes are stored when a cell has more than one variable axis."""
    if nesting is None:
        return [[""]]
    names = [""]
    if nesting > 1:
        names = ["/ragged_flat_values", *(f"/ragged_row_lengths_{i}" for i in range(nesting - 1))]
    return [
        [part + name for name in names]
        for part in (["/value", "/shape"] if cell.count(VARIABLE) > 1 else [""])
    ]


class Column(Protocol):
    """The attributes of a Field that decide its layout."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> pa.DataType: ...
    @property
    def nullable(self) -> bool: ...
    @property
    def key(self) -> str | None: ...
    @property
    def aliases(self) -> Sequence[str]: ...
    @property
    def sequence(self) -> bool: ...
    @property
    def encoding(self) -> str | Mapping[str, str] | None: ...
    @property
    def labels(self) -> Any: ...
    @property
    def dynamic(self) -> bool: ...
    @property
    def protobuf(self) -> Any: ...


class _HasLeaves(Protocol):
    @property
    def _leaves(self) -> Sequence[Leaf]: ...


def leaves_of(columns: _HasLeaves) -> Sequence[Leaf]:
    """Return the leaves of a Field or a Schema. They are private there, as they are not public API."""
    return columns._leaves


def keys_of(field: Column) -> tuple[str, ...]:
    """Return the field's own key, followed by its aliases."""
    return (field.name if field.key is None else field.key, *field.aliases)


def lay_out(field: Column) -> tuple[Leaf, ...]:
    """Return the field's leaves, in the order of its type. Raise SchemaError if a part cannot be stored."""
    # A fast path for plain scalars, which most fields of a wide table are.
    if field.type.id in PLAINEST and not (field.encoding or field.sequence or field.labels):
        key, *aliases = keys_of(field)
        return (Leaf(field.name, key, (*aliases,), False, None, (), field.type, None, not field.nullable, 0),)
    check_depth(field.name, field.type)
    if field.protobuf:
        return tuple(_message_leaves(field.name, field.name, field.type, ()))
    leaves = tuple(_walk(field, field.type, "", (), not field.nullable))
    paths = {leaf.base(leaf.key)[len(keys_of(field)[0]) + 1 :] for leaf in leaves}
    for name, setting in (("encoding", field.encoding), ("labels", field.labels)):
        if isinstance(setting, Mapping) and (unknown := setting.keys() - paths):
            raise _layout_error(
                field, f"its {name} names {min(unknown)!r}, which is no field at the bottom of it"
            )
    if field.sequence and not any(leaf.in_lists for leaf in leaves):
        raise _layout_error(field, "only a list or a tensor can be a sequence")
    return leaves


def _message_leaves(column: str, key: str, type_: pa.DataType, outer: tuple[int, ...]) -> Iterator[Leaf]:
    """Yield the leaves of a protobuf message's field. They lie in no feature, so any nesting will do."""
    axes, inner = axes_of(type_)
    if pa.types.is_map(inner):
        yield from _message_leaves(column, key, inner.item_type, (*outer, *axes, VARIABLE))
    elif pa.types.is_struct(inner):
        for child in inner:
            yield from _message_leaves(column, f"{key}/{child.name}", child.type, outer + axes)
    else:
        yield Leaf(column, key, (), False, None, outer + axes, inner, None, False, 0)


def _walk(
    field: Column, type_: pa.DataType, path: str, outer: tuple[int, ...], required: bool
) -> Iterator[Leaf]:
    """Yield the leaves of `type_`, which is the part of the field at `path`, such as "/a/b".

    `outer` holds the axes of the lists around that part.
    """
    axes, inner = axes_of(type_)
    if is_tensor(type_) and type_.permutation and list(type_.permutation) != sorted(type_.permutation):
        raise _layout_error(field, "a permuted tensor is not row-major. Copy it in C order")
    if pa.types.is_struct(inner):
        if inner.num_fields == 0:
            raise _layout_error(field, "a struct with no fields has no feature. Drop the column")
        for child in inner:
            child_path = f"{path}/{child.name}"
            child_required = required and (not child.nullable or bool(outer + axes))
            yield from _walk(field, child.type, child_path, outer + axes, child_required)
    elif pa.types.is_map(inner):
        axes_in_map, item = axes_of(inner.item_type)
        if outer + axes or pa.types.is_nested(item):
            raise _layout_error(field, "a map in a list, or of structs or maps, has no encoding. Flatten it")
        if not is_text(inner.key_type):
            raise _layout_error(field, "a map's keys become feature names. Cast them to strings")
        yield _leaf(field, f"{path}/", axes_in_map, item, is_map=True, required=False, shared_axes=0)
    else:
        yield _leaf(field, path, outer + axes, inner, is_map=False, required=required, shared_axes=len(outer))


def _leaf(
    field: Column,
    path: str,
    axes: tuple[int, ...],
    value_type: pa.DataType,
    *,
    is_map: bool,
    required: bool,
    shared_axes: int,
) -> Leaf:
    """Build the leaf for one innermost value type, resolving its encoding, labels and keys."""
    plain = plain_type(value_type)
    values = value_type.value_type if pa.types.is_dictionary(value_type) else value_type
    is_unknown_extension = isinstance(values, pa.BaseExtensionType) and values not in (pa.uuid(), pa.json_())
    if (
        is_unknown_extension
        or pa.types.is_run_end_encoded(value_type)
        or not (wire_kind(plain) or pa.types.is_null(value_type))
    ):
        raise _layout_error(
            field, f"no feature holds {format_type(value_type)}. Cast it to numbers or strings"
        )

    labels: Any
    encoding, labels = (
        setting.get(path[1:]) if isinstance(setting, Mapping) else setting
        for setting in (field.encoding, field.labels)
    )
    if labels and (is_map or not pa.types.is_integer(value_type)):
        raise _layout_error(field, "labels name integers. In a struct, give them as {'child': [...]}")
    nesting, is_halved = None, False
    if encoding == "ragged":
        depth = max((axis + 1 for axis, size in enumerate(axes) if size == VARIABLE), default=0)
        encoding, nesting = None, depth if depth > 1 else None
    elif encoding and (match := TFDS_ENCODING.fullmatch(encoding)):
        nesting, encoding, is_halved = int(match[1]), match[2], bool(match[3])
    if encoding == "exact":
        if pa.types.is_float64(plain):
            encoding = "raw"
        elif pa.types.is_decimal(plain):
            encoding = "text"
        else:
            encoding = None
    elif encoding and not ENCODINGS[encoding].can_hold(plain):
        raise _layout_error(field, f"the {encoding} encoding cannot hold {format_type(value_type)}")

    key = "" if field.dynamic else keys_of(field)[0] + path
    aliases = tuple(alias + path for alias in field.aliases)
    if nesting is not None:
        variable_cell_axes = axes[nesting:].count(VARIABLE)
        if is_map or field.sequence:
            raise _layout_error(
                field, "ragged keys are for a list in a plain Example, not for a map or a feature list"
            )
        if (
            nesting > len(axes)
            or (variable_cell_axes > (nesting == 0) and not encoding)
            or 0 in axes[nesting:]
            or (is_halved and plain != pa.float32())
        ):
            raise _layout_error(field, f"the encoding {field.encoding} does not fit that")
        suffix = _suffixes(nesting, axes[nesting:])[0][0]
        aliases = tuple(alias + suffix for alias in aliases)
        return Leaf(
            field.name,
            key + suffix,
            aliases,
            False,
            None,
            axes,
            value_type,
            encoding,
            required,
            shared_axes,
            nesting,
            is_halved,
            labels,
        )

    # The number of values in a feature determines only one variable axis, the first, so a second one needs
    # a feature list. The tensor encoding stores the size of every axis.
    stores_shape = encoding is not None and ENCODINGS[encoding].stores_shape
    ragged_inside = VARIABLE in axes[1:] and not stores_shape
    steps, shape = (axes[0], axes[1:]) if axes and (field.sequence or ragged_inside) else (None, axes)
    if not stores_shape and (VARIABLE in shape[1:] or (shape[:1] == (VARIABLE,) and 0 in shape)):
        raise _layout_error(
            field,
            "a feature list holds two ragged axes and this has more. "
            f'Pass encodings={{{field.name!r}: "ragged"}}, state the inner sizes with shapes=, or use '
            "encoding='tensor'",
        )
    return Leaf(
        field.name,
        key,
        aliases,
        is_map,
        steps,
        shape,
        value_type,
        encoding,
        required,
        shared_axes,
        labels=labels,
    )


def _layout_error(field: Column, reason: str) -> SchemaError:
    """Return the error for a field that cannot be stored for this reason."""
    return SchemaError(f"{field.name!r} is {format_type(field.type)}, but {reason}.", column=field.name)


def check_keys(leaves: Sequence[Leaf]) -> None:
    """Raise SchemaError if two leaves use the same key, since a reader could not tell them apart."""
    owners: dict[tuple[object, ...], Leaf] = {}
    for leaf in leaves:
        # Dynamic maps in the context share the unprefixed keys, and are told apart by kind.
        by_kind = leaf.kind if leaf.is_dynamic and not leaf.in_lists else None
        for key in leaf.all_keys:
            other = owners.setdefault((key, leaf.in_lists, leaf.is_map, by_kind), leaf)
            if other is not leaf:
                what = f"all other {leaf.kind} features" if leaf.is_dynamic else f"the key {key!r}"
                raise SchemaError(
                    f"{other.column!r} and {leaf.column!r} would both use {what}. Rename one of them.",
                    column=leaf.column,
                )


class Claims:
    """An index of the leaf that each key belongs to.

    It follows the readers' rule: a leaf with exactly that key wins, and otherwise the map with the longest
    matching prefix.
    """

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.exact = {
            (key, leaf.in_lists): leaf for leaf in leaves if not leaf.is_map for key in leaf.all_keys
        }
        maps = [(key, leaf) for leaf in leaves if leaf.is_map for key in leaf.keys]
        self.prefixes = sorted(maps, key=lambda pair: -len(pair[0]))

    def owner(self, key: str, in_lists: bool, kind: str | None = None) -> Leaf | None:
        """Return the leaf that a key belongs to, or None. Among dynamic maps, prefer the one of `kind`."""
        if (key, in_lists) in self.exact:
            return self.exact[key, in_lists]
        found = [
            leaf for prefix, leaf in self.prefixes if leaf.in_lists == in_lists and key.startswith(prefix)
        ]
        if found and found[0].is_dynamic:
            return next((leaf for leaf in found if leaf.kind == kind), found[0])
        return found[0] if found else None
