"""Functions that inspect and build Arrow types, shared by layout, conversion and evolution."""

from collections.abc import Sequence

import pyarrow as pa

from arrow_tfr_errors import SchemaError

VARIABLE = -1  # an axis whose length differs from row to row

MAX_DEPTH = 128  # Python's recursion limit is reached at a few times this depth.

INT64, FLOAT, BYTES = "int64", "float", "bytes"  # the kinds of feature
# The kind of feature for each Arrow type that is stored without conversion, by type id.
PLAINEST = {pa.int64().id: INT64, pa.float32().id: FLOAT, pa.string().id: BYTES, pa.binary().id: BYTES}


def check_depth(name: str, type_: pa.DataType) -> None:
    """Raise SchemaError if the type of the column `name` is nested more than MAX_DEPTH levels deep."""
    level = [type_]
    for _ in range(MAX_DEPTH + 1):
        level = [outer.field(i).type for outer in level for i in range(outer.num_fields)]
        if not level:
            return
    raise too_deep(name)


def too_deep(name: str) -> SchemaError:
    """Return the error for a column that is nested too deep."""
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
    """Return the sizes of a type's outer list and tensor axes, and the type inside them.

    For example, list<list<int64, 3>> gives ((VARIABLE, 3), int64).
    """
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
    """Return the innermost value types of a type, one for each leaf."""
    inner = axes_of(type_)[1]
    if pa.types.is_struct(inner):
        return [element for child in inner for element in element_types(child.type)]
    return element_types(inner.item_type) if pa.types.is_map(inner) else [inner]


def shaped(element: pa.DataType, shape: Sequence[int]) -> pa.DataType:
    """Return the type of a cell that holds `element` values in this shape.

    Numbers with two or more axes, all fixed, become a tensor. Other shapes become nested lists.
    """
    if len(shape) > 1 and VARIABLE not in shape and wire_kind(element) in (INT64, FLOAT):
        return pa.fixed_shape_tensor(element, list(shape))
    for size in reversed(shape):
        element = pa.list_(element, size)
    return element


def plain_type(type_: pa.DataType) -> pa.DataType:
    """Return a value's type without the dictionary, run-end or extension type around it."""
    if type(type_) is pa.DataType:
        return type_
    if pa.types.is_dictionary(type_) or pa.types.is_run_end_encoded(type_):
        return plain_type(type_.value_type)
    if isinstance(type_, pa.BaseExtensionType) and not is_tensor(type_):
        return plain_type(type_.storage_type)
    return type_


def wire_kind(type_: pa.DataType) -> str | None:
    """Return the kind of feature (INT64, FLOAT or BYTES) that holds this type, or None if none does."""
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
    """Tell whether this is a date, time, timestamp or duration, each of which is an integer with a unit."""
    return pa.types.is_temporal(type_) and not pa.types.is_interval(type_)


def counter_type(type_: pa.DataType) -> pa.DataType:
    """Return the integer type that underlies a temporal type. Return any other type unchanged."""
    if is_temporal(type_):
        return pa.int32() if type_.bit_width == 32 else pa.int64()
    return type_
