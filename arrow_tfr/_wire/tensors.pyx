"""TensorProtos of numbers in the one form that `tf.io.serialize_tensor` gives them:

    08 dtype  12 size (12 size [08 axis])*  [22 size content]
"""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t

from .buffer cimport new_block
from .cursor cimport Cursor, cursor_over, read_field, read_last_field, read_range, read_varint, remaining
from .machine cimport copy_bytes
from .varint cimport put_varint, varint_size


cdef enum:
    NUMBER = 0x08
    SHAPE = 0x12
    AXIS = 0x12
    CONTENT = 0x22


cdef inline bint read_number(Cursor* c, uint64_t* value) noexcept nogil:
    if c.at == c.end or c.at[0] != NUMBER:
        return False
    c.at += 1
    return read_varint(c, 5, value)


cdef inline bint read_tensor(
    Cursor c, uint64_t dtype, uint64_t width, size_t rank, int64_t* shape, Cursor* content
) noexcept nogil:
    """Read a tensor's shape and content. Return False for another form, or a tensor with no values."""
    cdef Cursor axes, axis
    cdef uint64_t value = 0, size = width
    cdef size_t i
    if not (read_number(&c, &value) and value == dtype and read_field(&c, SHAPE, &axes)):
        return False
    for i in range(rank):
        if not (read_field(&axes, AXIS, &axis) and read_number(&axis, &value) and axis.at == axis.end):
            return False
        shape[i] = value
        size *= value
        if not 0 < value <= INT32_MAX or size > INT32_MAX:
            return False
    return axes.at == axes.end and read_last_field(&c, CONTENT, content) and remaining(content) == size


def split(
    const uint8_t[::1] data, const int32_t[::1] offsets, const uint8_t[::1] mask, int dtype, int width,
    size_t rank, allocate,
):
    cdef Py_ssize_t i, count = offsets.shape[0] - 1
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), blob, content
    cdef int64_t* shapes = NULL
    cdef uint8_t* out = NULL
    cdef size_t axis, size = 0
    if count < 0 or (mask is not None and mask.shape[0] < count) or not 0 <= offsets[0] <= offsets[count]:
        raise ValueError("the offsets or the mask do not fit")
    cdef size_t room = offsets[count] - offsets[0]
    cdef bint has_mask = mask is not None, is_regular = True
    blocks = new_block(allocate, 8 * rank * count, &shapes), new_block(allocate, room, &out)
    with nogil:
        for i in range(count):
            if has_mask and not mask[i]:
                for axis in range(rank):
                    shapes[i * rank + axis] = 0
            elif (read_range(whole, offsets[i], offsets[i + 1], &blob)
                  and read_tensor(blob, dtype, width, rank, shapes + i * rank, &content)
                  and remaining(&content) <= room - size):
                copy_bytes(out + size, content.at, remaining(&content))
                size += remaining(&content)
            else:
                is_regular = False
                break
    return (*blocks, size) if is_regular else None


cdef inline size_t axis_size(uint64_t length) noexcept nogil:
    return 1 + varint_size(length) if length else 0


def join(const uint8_t[::1] values, const int64_t[:, ::1] shapes, uint8_t dtype, size_t width, allocate):
    cdef Py_ssize_t i, axis, count = shapes.shape[0], rank = shapes.shape[1]
    cdef Cursor rest = cursor_over(&values[0], values.shape[0]), content
    cdef int64_t* bounds = NULL
    cdef uint8_t* out = NULL
    cdef uint8_t* p
    cdef uint64_t size, axes
    cdef bint fits = True
    blocks = (new_block(allocate, 8 * (count + 1), &bounds),
              new_block(allocate, values.shape[0] + count * (26 + 13 * rank), &out))
    with nogil:
        bounds[0], p = 0, out
        for i in range(count):
            size, axes = width, 0
            for axis in range(rank):
                size *= shapes[i, axis]
                axes += 2 + axis_size(shapes[i, axis])
            if not read_range(rest, 0, size, &content):
                fits = False
                break
            rest.at = content.end
            p[0], p[1], p[2] = NUMBER, dtype, SHAPE
            p = put_varint(p + 3, axes)
            for axis in range(rank):
                p[0], p[1], p[2] = AXIS, axis_size(shapes[i, axis]), NUMBER
                p = put_varint(p + 3, shapes[i, axis]) if shapes[i, axis] else p + 2
            if size:
                p[0] = CONTENT
                p = put_varint(p + 1, size)
                copy_bytes(p, content.at, size)
                p += size
            bounds[i + 1] = p - out
    if not fits:
        raise ValueError("the shapes need more values than there are")
    return blocks
