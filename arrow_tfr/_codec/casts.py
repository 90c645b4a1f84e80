"""Casting flat values between their own type, a field's type and the three types of the wire."""

import contextlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrow_tfr_registry.compatibility import widens
from arrow_tfr_registry.nesting import BYTES, counter_type, is_temporal, is_text, plain_type, wire_kind
from arrow_tfr_registry.type_text import format_type

from .exact import nearest_doubles
from .levels import Mismatch, first_failure, first_true, flat_view, plain

# By a float's width in bits, the magnitude from which neighbouring integers round to the same float.
_EXACT_INTEGERS = {16: 2**11, 32: 2**24, 64: 2**53}


def _convert_or_mismatch(
    values: pa.Array, convert: Callable[[pa.Array], pa.Array], to: pa.DataType, advice: str
) -> pa.Array:
    """Return `convert(values)`. If it fails, raise a Mismatch that shows the first value at fault."""
    try:
        return convert(values)
    except ValueError:
        index = first_failure(values, convert)
    value = values.slice(index, 1)
    with contextlib.suppress(ValueError, NotImplementedError):
        value = value.cast(pa.string()) if is_temporal(value.type) else value
    text = repr(value[0].as_py())
    shown = text if len(text) <= 60 else f"{text[:57]}..."
    expected = "UTF-8 text" if is_text(to) else format_type(to)
    raise Mismatch(index, f"holds {shown}", expected, advice)


def _cast_reversibly(values: pa.Array, to: pa.DataType) -> pa.Array:
    """Cast the values, and raise ValueError unless casting back gives the same ones."""
    source = values.type
    if pa.types.is_floating(source):
        values = values.cast(pa.float64())
        limit = _EXACT_INTEGERS[source.bit_width]
        if pa.types.is_integer(to) and pc.any(pc.greater_equal(pc.abs(values), float(limit))).as_py():
            raise ValueError
    result = values.cast(to)
    back = result.cast(values.type)
    differs = pc.not_equal(back, values)
    if pa.types.is_floating(source):
        differs = pc.and_not(differs, pc.and_(pc.is_nan(values), pc.is_nan(back)))
    if pc.any(differs).as_py():
        raise ValueError
    return result


def _family(type_: pa.DataType) -> str:
    """Return the name of a type's family, such as "number". Values are only ever cast within a family."""
    if wire_kind(type_) == BYTES:
        return "bytes"
    if pa.types.is_timestamp(type_) or pa.types.is_date(type_):
        return "instant" if getattr(type_, "tz", None) else "calendar"
    if is_temporal(type_):
        return "time" if pa.types.is_time(type_) else "duration"
    return "number" if wire_kind(type_) else str(type_)


def cast_losslessly(values: pa.Array, to: pa.DataType) -> pa.Array:
    """Cast values to the plain type `to`, and raise Mismatch if any would change.

    The one loss allowed is rounding float64 or decimals to float32. Text and bytes may come back in another
    of Arrow's layouts than `to`.
    """
    source = values.type
    if source == to:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), to)
    advice = "Convert the column, or change the field's type."
    if _family(source) == _family(to):
        if wire_kind(to) == BYTES:
            if widens(source, to):
                return values  # Any layout of bytes will do for the wire.
            checked = pa.large_string() if is_text(to) else to
            return _convert_or_mismatch(
                values, lambda part: part.cast(pa.large_binary()).cast(checked), to, advice
            )
        if pa.types.is_float32(to) and (pa.types.is_float64(source) or pa.types.is_decimal(source)):
            return to_float32(nearest_doubles(values))
        if pa.types.is_decimal(to) and pa.types.is_integer(source):
            values = values.cast(pa.decimal128(20, 0))
        with contextlib.suppress(pa.ArrowNotImplementedError):
            return _convert_or_mismatch(values, lambda part: _cast_reversibly(part, to), to, advice)
    first = first_true(values.is_valid().to_numpy(zero_copy_only=False)) or 0
    raise Mismatch(first, f"is {format_type(source)}", format_type(to), advice)


def to_float32(doubles: pa.Array) -> pa.Array:
    """Round doubles to float32. Raise Mismatch for one that would become an infinity."""
    floats = doubles.cast(pa.float32(), safe=False)
    if np.isinf(flat_view(floats, np.float32)).any():
        index = pc.and_not(pc.is_inf(floats), pc.is_inf(doubles)).index(True).as_py()
        if index >= 0:
            advice = 'Pass float64="exact" to store it as bytes.'
            raise Mismatch(
                index, f"holds {doubles[index].as_py()}", "a value in the range of float32", advice
            )
    return floats


def check_rounded_decimals(floats: pa.Array, type_: pa.DataType) -> None:
    """Raise Mismatch if rounding has taken a decimal past the greatest value of its type."""
    _convert_or_mismatch(floats, lambda part: part.cast(type_), type_, 'Leave float64="float32" out.')


def to_int64(values: pa.Array) -> pa.Array:
    """Return integers, bools or temporal values as 64-bit integers. uint64 keeps its type and its bits."""
    if is_temporal(values.type):
        values = values.view(counter_type(values.type))
    return values if values.type.bit_width == 64 else values.cast(pa.int64())


def from_wire(values: pa.Array, type_: pa.DataType, categories: pa.Array | None = None) -> pa.Array:
    """Convert decoded values to the type that a field declares, or raise Mismatch.

    The values must be of that type's kind of feature. `categories` are the known ones of a dictionary type.
    """
    if values.type == type_:
        return values
    if pa.types.is_dictionary(type_):
        return _dictionary_encode(values, type_, categories)
    if isinstance(type_, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type_, from_wire(values, type_.storage_type))
    if values.null_count == len(values):
        return pa.nulls(len(values), type_)
    if pa.types.is_uint64(type_):
        return values.view(type_)
    if is_temporal(type_):
        return from_wire(values, counter_type(type_)).view(type_)
    advice = "Read it as binary." if is_text(type_) else "Declare a wider type."
    if pa.types.is_boolean(type_) or pa.types.is_float16(type_):
        return _convert_or_mismatch(values, lambda part: _cast_reversibly(part, type_), type_, advice)
    if pa.types.is_fixed_size_binary(type_):
        values = values.cast(pa.binary())
    return _convert_or_mismatch(values, lambda part: cast_for_export(part, type_), type_, advice)


def cast_for_export(values: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast values so that the result is safe to export through Arrow's C interface.

    Older pyarrow gives views of short values a null data buffer, and crashes when it exports that.
    """
    result = values.cast(type_)
    if type_ in (pa.string_view(), pa.binary_view()) and result.buffers()[-1] is None:
        return pa.Array.from_buffers(type_, len(result), result.buffers()[:-1], offset=result.offset)
    return result


def _dictionary_encode(values: pa.Array, type_: pa.DictionaryType, categories: pa.Array | None) -> pa.Array:
    """Dictionary-encode the values. The known `categories` come first and in their order, used or not."""
    encoded = pc.dictionary_encode(values) if len(values) > values.null_count else None
    used = from_wire(pa.nulls(0) if encoded is None else encoded.dictionary, plain_type(type_))
    indices = pa.nulls(len(values), pa.int32()) if encoded is None else encoded.indices
    if categories is not None:
        known = pc.unique(pa.concat_arrays([plain(categories), plain(used)]))
        indices, used = (
            pc.index_in(plain(used), value_set=known).take(indices),
            cast_for_export(known, used.type),
        )
    if len(used) - 1 > np.iinfo(type_.index_type.to_pandas_dtype()).max:
        raise Mismatch(0, f"has {len(used)} categories", format_type(type_), "Declare a wider index type.")
    return pa.DictionaryArray.from_arrays(indices.cast(type_.index_type), used, ordered=type_.ordered)
