"""Arrow types as the text that schema files and the command line use: `list<float32>`."""

import json
import re

import pyarrow as pa

from arrow_tfr_errors import SchemaError

from .nesting import is_tensor

_SIMPLE = {
    "bool": pa.bool_(),
    "uuid": pa.uuid(),
    "json": pa.json_(),
    **{
        name: getattr(pa, name)()
        for name in (
            *("null", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
            *("float16", "float32", "float64", "date32", "date64"),
            *("string", "large_string", "string_view", "binary", "large_binary", "binary_view"),
        )
    },
}
_NAMES = {str(type_): name for name, type_ in _SIMPLE.items()}
_WITH_UNIT = {"timestamp": pa.timestamp, "duration": pa.duration, "time32": pa.time32, "time64": pa.time64}
_LISTS = {
    "list": (pa.ListType, pa.list_),
    "large_list": (pa.LargeListType, pa.large_list),
    "list_view": (pa.ListViewType, pa.list_view),
    "large_list_view": (pa.LargeListViewType, pa.large_list_view),
}
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\w+/.-]+|\S')


def format_type(type_: pa.DataType) -> str:
    """Return the text of a type. A type that no feature can hold is spelled as Arrow spells it."""
    if pa.types.is_timestamp(type_) and type_.tz:
        return f"timestamp[{type_.unit}, {_quote_if_needed(type_.tz)}]"
    if pa.types.is_map(type_):
        order = ", sorted" if type_.keys_sorted else ""
        return f"map<{format_type(type_.key_type)}, {_format_child(type_.item_field)}{order}>"
    if pa.types.is_fixed_size_list(type_):
        return f"list<{_format_child(type_.value_field)}, {type_.list_size}>"
    for name, (class_, _) in _LISTS.items():
        if isinstance(type_, class_):
            return f"{name}<{_format_child(type_.value_field)}>"
    if pa.types.is_struct(type_):
        children = ", ".join(f"{_quote_if_needed(child.name)}: {_format_child(child)}" for child in type_)
        return f"struct<{children}>"
    if pa.types.is_dictionary(type_):
        order = ", ordered" if type_.ordered else ""
        return f"dictionary<{format_type(type_.value_type)}, {format_type(type_.index_type)}{order}>"
    if is_tensor(type_):
        names = [f"{_quote_if_needed(name)}: " for name in type_.dim_names or ()] or [""] * len(type_.shape)
        axes = ", ".join(f"{name}{size}" for name, size in zip(names, type_.shape))
        return f"tensor<{format_type(type_.value_type)}, {axes}>"
    return _NAMES.get(str(type_), str(type_))


def _format_child(field: pa.Field) -> str:
    """Return the text of a nested field's type, followed by "not null" if it is required."""
    return format_type(field.type) + ("" if field.nullable else " not null")


def _quote_if_needed(text: str) -> str:
    """Return a name as one token, quoting it if it has special characters."""
    return text if re.fullmatch(r"[\w+/.-]+", text) else json.dumps(text, ensure_ascii=False)


def parse_type(text: str) -> pa.DataType:
    """Parse the text that `format_type` gives, in any letter case. Raise SchemaError if it is no type."""
    parser = _Parser(text)
    try:
        type_ = parser.type()
        if parser.tokens:
            raise ValueError(f"{parser.tokens[-1]!r} is left over")
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise SchemaError(
            f"{text!r} is not a type ({error}). Types look like int64, string, timestamp[us, UTC], "
            "list<float32>, list<float32, 3>, tensor<uint8, 28, 28>, map<string, int64> or struct<a: bool>."
        ) from None
    return type_


class _Parser:
    """A recursive descent parser for type text. `tokens` holds the unread tokens, with the next one last."""

    def __init__(self, text: str) -> None:
        self.tokens = _TOKEN.findall(text)[::-1]

    def word(self) -> str:
        """Consume the next token and return it, unquoted."""
        if not self.tokens:
            raise ValueError("it ends too soon")
        token = self.tokens.pop()
        return json.loads(token) if token.startswith('"') else token

    def skip(self, token: str) -> bool:
        """Consume the next token if it is `token`, and tell whether it was."""
        found = bool(self.tokens) and self.tokens[-1].lower() == token
        if found:
            self.tokens.pop()
        return found

    def expect(self, token: str) -> bool:
        """Consume `token` or raise ValueError. It returns True so that it can follow `and`."""
        if not self.skip(token):
            raise ValueError(f"expected {token!r}")
        return True

    def child(self, name: str) -> pa.Field:
        """Parse a type and an optional "not null" into a field with this name."""
        return pa.field(name, self.type(), nullable=not (self.skip("not") and self.expect("null")))

    def flag(self, name: str) -> bool:
        """Consume an optional ", name", and tell whether it was there."""
        return self.skip(",") and self.expect(name)

    def type(self) -> pa.DataType:
        """Parse one whole type."""
        name = self.word().lower()
        if name in _SIMPLE:
            return _SIMPLE[name]
        if name in _LISTS or name in ("map", "struct", "dictionary", "tensor"):
            self.expect("<")
            type_ = self.nested(name)
            self.expect(">")
            return type_
        if name in ("decimal32", "decimal64", "decimal128", "decimal256"):
            return getattr(pa, name)(*map(int, self.arguments("(", ")")))
        if name == "fixed_size_binary":
            return pa.binary(*map(int, self.arguments("[", "]")))
        if name in _WITH_UNIT:
            unit, *zone = self.arguments("[", "]")
            return _WITH_UNIT[name](unit.lower(), *zone)
        raise ValueError(f"{name!r} is unknown")

    def arguments(self, opening: str, closing: str) -> list[str]:
        """Parse comma-separated words between these brackets."""
        self.expect(opening)
        words = [self.word()]
        while self.skip(","):
            words.append(self.word())
        self.expect(closing)
        return words

    def nested(self, name: str) -> pa.DataType:
        """Parse what stands between the angle brackets of the nested type `name`."""
        if name in _LISTS:
            item = self.child("item")
            fixed = name == "list" and self.skip(",")
            return pa.list_(item, int(self.word())) if fixed else _LISTS[name][1](item)
        if name == "struct":
            children: list[pa.Field] = []
            while not children or self.skip(","):
                child_name = self.word()
                self.expect(":")
                children.append(self.child(child_name))
            return pa.struct(children)
        first = self.type()
        self.expect(",")
        if name == "map":
            return pa.map_(first, self.child("value"), keys_sorted=self.flag("sorted"))
        if name == "dictionary":
            return pa.dictionary(self.type(), first, ordered=self.flag("ordered"))
        names: list[str] = []
        shape: list[int] = []
        while not shape or self.skip(","):
            word = self.word()
            if self.skip(":"):
                names.append(word)
                word = self.word()
            shape.append(int(word))
        return pa.fixed_shape_tensor(first, shape, dim_names=names or None)
