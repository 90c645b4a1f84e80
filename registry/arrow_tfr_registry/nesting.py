"""Questions about Arrow types that layout, conversion and evolution all ask."""

from collections.abc import Sequence

import pyarrow as pa

from arrow_tfr_errors import SchemaError

VARIABLE = -1  # an axis whose length differs from row to row

MAX_DEPTH = 128  # Python's own stack gives out at a few times this.

INT64, FLOAT, BYTES = "int64", "float", "bytes"  # the kinds of feature
PLAINEST = {pa.int64().id: INT64, pa.float32().id: FLOAT, pa.string().id: BYTES, pa.binary().id: BYTES}


def check_depth(name: str, type_: pa.DataType) -> None:
    level = [type_]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [outer.field(i).type for outer in level for i in range(outer.num_fields)]):
            return
    raise too_deep(name)


def too_deep(name: str) -> SchemaError:
    return SchemaError(f"{name!r} is nested more than {MAX_DEPTH} deep. Flatten it.", column=name)


def is_tensor(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.FixedShapeTensorType)


def is_variable_list(type_: pa.DataType) -> bool:
    return isinstance(
        type_, (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
    ) and not pa.types.is_map(type_)


def is_text(type_: pa.DataType) -> bool:
    return pa.types.is_string(type_) or pa.types.is_large_string(type_) or pa.types.is_string_view(type_)


def is_bytes(type_: pa.DataType) -> bool:
    return (
        pa.types.is_binary(type_)
        or pa.types.is_large_binary(type_)
        or pa.types.is_binary_view(type_)
        or pa.types.is_fixed_size_binary(type_)
    )


def axes_of(type_: pa.DataType) -> tuple[tuple[int, ...], pa.DataType]:
    """The list and tensor axes at the outside of a type, and what lies under them."""
    axes: list[int] = []
    while type(type_) is not pa.DataType:
        if is_tensor(type_):
            axes += type_.shape
        elif pa.types.is_fixed_size_list(type_):
            axes.append(type_.list_size)
        elif is_variable_list(type_):
            axes.append(VARIABLE)
        else:
            break
        type_ = type_.value_type
    return tuple(axes), type_


def element_types(type_: pa.DataType) -> list[pa.DataType]:
    """The value types at the bottom of a type, one for each leaf."""
    inner = axes_of(type_)[1]
    if pa.types.is_struct(inner):
        return [element for child in inner for element in element_types(child.type)]
    return element_types(inner.item_type) if pa.types.is_map(inner) else [inner]


def shaped(element: pa.DataType, shape: Sequence[int]) -> pa.DataType:
    """The type of a cell with this shape."""
    if len(shape) > 1 and VARIABLE not in shape and wire_kind(element) in (INT64, FLOAT):
        return pa.fixed_shape_tensor(element, list(shape))
    for size in reversed(shape):
        element = pa.list_(element, size)
    return element


def plain_type(type_: pa.DataType) -> pa.DataType:
    """A value's type without the dictionary, run-end or extension type around it."""
    if type(type_) is pa.DataType:
        return type_
    if pa.types.is_dictionary(type_) or pa.types.is_run_end_encoded(type_):
        return plain_type(type_.value_type)
    if isinstance(type_, pa.BaseExtensionType) and not is_tensor(type_):
        return plain_type(type_.storage_type)
    return type_


def wire_kind(type_: pa.DataType) -> str | None:
    """The kind of feature that holds values of this type; None if there is none."""
    if kind := PLAINEST.get(type_.id):
        return kind
    type_ = plain_type(type_)
    if pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return FLOAT
    if is_text(type_) or is_bytes(type_):
        return BYTES
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_) or is_temporal(type_):
        return INT64
    return None


def is_temporal(type_: pa.DataType) -> bool:
    """A date, time, timestamp or duration: an integer with a unit."""
    return pa.types.is_temporal(type_) and not pa.types.is_interval(type_)


def counter_type(type_: pa.DataType) -> pa.DataType:
    """The integer that a moment is stored as; any other type as it is."""
    if is_temporal(type_):
        return pa.int32() if type_.bit_width == 32 else pa.int64()
    return type_
