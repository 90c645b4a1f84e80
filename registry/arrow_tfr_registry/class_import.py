"""Importing the fields of a dataclass, a TypedDict or a pydantic model. pydantic itself is not imported."""

import collections.abc
import dataclasses
import datetime
import enum
import types
import typing
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrow_tfr_errors import SchemaError

from .field import Field
from .nesting import VARIABLE, axes_of

_TYPES: dict[Any, pa.DataType] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    datetime.datetime: pa.timestamp("us"),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
    uuid.UUID: pa.uuid(),
}
_PYDANTIC_TIMES = {"AwareDatetime": pa.timestamp("us", "UTC"), "NaiveDatetime": pa.timestamp("us")}


class _Member(NamedTuple):
    """One field of a class."""

    name: str
    annotation: Any
    default: Any = None
    doc: str | None = None


class _Typed(NamedTuple):
    """What an annotation says."""

    type: pa.DataType
    nullable: bool = False
    values: list[Any] | None = None
    doc: str | None = None


def _members(class_: Any) -> list[_Member] | None:
    """Return the fields of a class, or None if it is of no kind that has any."""
    if not isinstance(class_, type):
        return None
    if hasattr(class_, "model_fields"):
        return [
            _Member(
                name,
                typing.Annotated[info.annotation, None, *info.metadata],
                []
                if info.default_factory is list
                else None
                if info.is_required() or info.default_factory
                else info.default,
                info.description,
            )
            for name, info in class_.model_fields.items()
        ]
    if not (dataclasses.is_dataclass(class_) or hasattr(class_, "__optional_keys__")):
        return None
    hints = typing.get_type_hints(class_, include_extras=True)
    if dataclasses.is_dataclass(class_):
        return [
            _Member(
                f.name,
                hints[f.name],
                [] if f.default_factory is list else None if f.default is dataclasses.MISSING else f.default,
                f.metadata.get("description") or f.metadata.get("doc"),
            )
            for f in dataclasses.fields(class_)
        ]
    optional: Any = getattr(class_, "__optional_keys__")  # noqa: B009
    return [
        _Member(
            name,
            typing.NotRequired[hint]
            if name in optional and typing.get_origin(hint) is not typing.Required
            else hint,
        )
        for name, hint in hints.items()
    ]


def _typed(annotation: Any, outer: tuple[type, ...]) -> _Typed:
    """Translate an annotation. `outer` has the classes that it lies within."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        stated = next((_Typed(note) for note in arguments[1:] if isinstance(note, pa.DataType)), None)
        inner = (
            stated._replace(nullable=type(None) in typing.get_args(arguments[0]))
            if stated
            else _typed(arguments[0], outer)
        )
        return inner._replace(doc=next((note for note in arguments[1:] if isinstance(note, str)), inner.doc))
    if origin in (typing.Required, typing.NotRequired):
        inner = _typed(arguments[0], outer)
        return inner._replace(nullable=inner.nullable or origin is typing.NotRequired)
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        return _typed(arguments[arguments[0] is type(None)], outer)._replace(nullable=True)
    if origin is typing.Literal or isinstance(annotation, enum.EnumType):
        values = [_plain(value) for value in arguments or annotation if value is not None]
        if len(kinds := set(map(type, values))) == 1:
            return _Typed(_typed(kinds.pop(), outer).type, None in arguments, values)
    elif isinstance(origin, type) and arguments:
        return _container(origin, arguments, outer)
    elif hasattr(annotation, "__supertype__"):
        return _typed(annotation.__supertype__, outer)
    elif annotation in outer:
        raise ValueError(f"{annotation.__name__} contains itself")
    elif (members := _members(annotation)) is not None:
        children = ((member.name, _typed(member.annotation, (*outer, annotation))) for member in members)
        return _Typed(pa.struct(pa.field(name, child.type, child.nullable) for name, child in children))
    elif known := _TYPES.get(annotation) or _PYDANTIC_TIMES.get(getattr(annotation, "__name__", "")):
        return _Typed(known)
    elif isinstance(annotation, type) and issubclass(annotation, np.integer | np.floating | np.bool_):
        return _Typed(pa.from_numpy_dtype(annotation))
    raise ValueError(f"{annotation!r} names no single Arrow type")


def _container(origin: type, arguments: tuple[Any, ...], outer: tuple[type, ...]) -> _Typed:
    """Return the Arrow type of a list, set, tuple or dict annotation."""
    if issubclass(origin, collections.abc.Mapping) and arguments[0] is str:
        return _Typed(pa.map_(pa.string(), _typed(arguments[1], outer).type))
    size = len(arguments) if origin is tuple and ... not in arguments else VARIABLE
    if (
        not issubclass(origin, collections.abc.Sequence | collections.abc.Set)
        or len(set(arguments) - {...}) > 1
    ):
        raise ValueError("only a list or a tuple of one type, or a dict with str keys, fits in a record")
    inner = _typed(arguments[0], outer)
    return _Typed(pa.list_(inner.type, size), values=inner.values)


def _plain(value: Any) -> Any:
    """Replace the enum members in a default with their values."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.value if isinstance(value, enum.Enum) else value


def fields_of_class(class_: type) -> Iterator[Field]:
    """Yield a schema field for each member of a dataclass, a TypedDict or a pydantic model.

    An optional member loses its default, since that would hide nulls. So does a nested one.
    """
    try:
        members = _members(class_)
    except NameError as error:
        raise SchemaError(f"the annotations of {class_.__name__} cannot be resolved: {error}.") from None
    if members is None:
        raise SchemaError(f"expected a dataclass, a TypedDict or a pydantic model, not {class_!r:.60}.")
    for name, annotation, default, doc in members:
        try:
            typed = _typed(annotation, (class_,))
        except (ValueError, TypeError, NameError) as error:
            advice = "State one, as in Annotated[Decimal, pa.decimal128(10, 2)]."
            raise SchemaError(
                f"the field {name!r} has no equivalent in a schema: {error}. {advice}", column=name
            ) from None
        axes, element = axes_of(typed.type)
        takes_default = not (typed.nullable or pa.types.is_nested(element) or VARIABLE in axes[1:])
        yield Field(
            name,
            typed.type,
            typed.nullable,
            default=_plain(default) if takes_default else None,
            doc=doc or typed.doc,
            values=typed.values,
        )
