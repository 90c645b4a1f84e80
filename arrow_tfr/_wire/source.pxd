# One column as the encoder takes it, and filling that in from an Arrow array.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from .arrow cimport ArrowArray
from .machine cimport store64
from .tags cimport BYTES, FLOAT


# An absent offsets array means one child each; an absent mask, that all are present.
cdef struct Column:
    int kind
    bint in_lists
    const uint8_t* key  # all of it, or what stands before a map's keys
    size_t key_size
    const int64_t* map_offsets  # rows to entries
    const int64_t* key_offsets
    const uint8_t* key_bytes
    const uint8_t* list_mask
    const int64_t* list_offsets  # entries to slots
    const uint8_t* mask
    const int64_t* offsets  # slots to values
    const int64_t* value_offsets
    const uint8_t* values
    const double* doubles  # the values before they were rounded, if the record is to restore them
    const uint8_t* rests  # for each value, `rest_size` bytes with the rest of its decimal
    size_t rest_size
    size_t num_slots
    bint is_short  # It is a scalar, and all its entries have under 128 bytes.
    uint32_t* payloads  # for each slot, the size of its packed run or of its bytes fields


# Which child of a batch a column is, and how that is laid out.
cdef struct Layout:
    int64_t child  # -1 for a column that has its own buffers
    int depth  # how many lists lie around its values
    int64_t widths[3]  # of each list's offsets, and last of the values'; for a fixed size, ~size
    bint nullable
    bint is_double


cdef inline int64_t first(const int64_t* offsets, int64_t i) noexcept nogil:
    return i if offsets == NULL else offsets[i]


cdef inline bint present(const uint8_t* mask, int64_t i) noexcept nogil:
    return mask == NULL or mask[i]


cdef inline bint round_doubles(const double* doubles, int64_t count, float* out) noexcept nogil:
    """Round doubles to floats. Return False if one is finite and too large for that."""
    cdef int64_t i
    cdef int overflows = 0
    for i in range(count):
        out[i] = <float>doubles[i]
        overflows |= (out[i] - out[i] != 0) & (doubles[i] - doubles[i] == 0)
    return not overflows


cdef inline int64_t offset_at(const ArrowArray* array, int64_t width, int64_t i) noexcept nogil:
    if width < 0:
        return ~width * i
    return (<const int32_t*>array.buffers[1])[i] if width == 4 else (<const int64_t*>array.buffers[1])[i]


cdef inline bint copy_offsets(
    const ArrowArray* array, int64_t width, int64_t start, int64_t count, int64_t* out
) noexcept nogil:
    """Copy offsets as int64 that count from 0. Return False unless they rise."""
    cdef int64_t i, bad = 0, base = offset_at(array, width, start)
    cdef const int32_t* narrow = <const int32_t*>array.buffers[1] + start if width == 4 else NULL
    if width == 4:
        for i in range(count + 1):
            out[i] = narrow[i] - base
    else:
        for i in range(count + 1):
            out[i] = <uint64_t>offset_at(array, width, start + i) - <uint64_t>base
    for i in range(count):
        bad |= out[i + 1] | <int64_t>(<uint64_t>out[i + 1] - <uint64_t>out[i])
    return bad >= 0


cdef inline bint copy_validity(
    const uint8_t* bits, int64_t start, int64_t count, uint8_t* out
) noexcept nogil:
    """Copy a validity bitmap as a byte for each bit. Return whether any value is null."""
    cdef int64_t i = 0
    cdef uint8_t common = 255
    while i < count:
        if (start + i) & 7 == 0 and count - i >= 8:
            common &= bits[(start + i) >> 3]
            store64(out + i, bits[(start + i) >> 3] * 0x0101010101010101ULL & 0x8040201008040201ULL)
            i += 8
        else:
            out[i] = bits[(start + i) >> 3] >> ((start + i) & 7) & 1
            common &= 255 if out[i] else 0
            i += 1
    return common != 255


cdef inline bint may_have_nulls(const ArrowArray* array) noexcept nogil:
    return array.null_count != 0 and array.buffers[0] != NULL


cdef inline int64_t bind(
    Column* c, const Layout* layout, const ArrowArray* array, int64_t rows, uint8_t* scratch
) noexcept nogil:
    """Point a column at an array's buffers. Return the scratch bytes that this takes, or -1 for a misfit.

    With NULL for `scratch` it only counts.

    Arrow has checked that the first and last offsets of each level lie within the next.
    """
    cdef int64_t start = array.offset, count = rows, used = 0, end, width
    cdef int64_t* offsets
    cdef const uint8_t* mask = NULL
    cdef int level
    if array.length != rows:
        return -1
    if may_have_nulls(array):
        used = (rows + 7) & ~7
        if scratch != NULL and copy_validity(<const uint8_t*>array.buffers[0], start, rows, scratch):
            if not layout.nullable:
                return -1
            mask = scratch
    c.list_mask, c.mask = mask if c.in_lists else NULL, NULL if c.in_lists else mask
    c.num_slots = rows
    for level in range(layout.depth + (c.kind == BYTES)):
        width, offsets = layout.widths[level], NULL if scratch == NULL else <int64_t*>(scratch + used)
        if array.n_children != (level < layout.depth):
            return -1
        if array.n_buffers != 1 + (width >= 0) + (level == layout.depth):
            return -1
        used += 8 * (count + 1)
        end = start + count
        if array.length == 0:  # It may have no offsets at all.
            start = end = 0
            if offsets != NULL:
                offsets[0] = 0
        else:
            if offsets != NULL and not copy_offsets(array, width, start, count, offsets):
                return -1
            start, end = offset_at(array, width, start), offset_at(array, width, end)
            if not (0 <= offset_at(array, width, array.offset) <= start <= end
                    <= offset_at(array, width, array.offset + array.length)):
                return -1
        count = end - start
        if level == layout.depth:
            c.value_offsets = offsets
            c.values = <const uint8_t*>array.buffers[2] + start if count else scratch
            return used
        if level == 0 and c.in_lists:
            c.list_offsets, c.num_slots = offsets, count
        else:
            c.offsets = offsets
        array = array.children[0]
        if end > array.length or may_have_nulls(array):
            return -1
        start += array.offset
    if array.n_buffers != 2 or array.n_children:
        return -1
    if layout.is_double:
        c.doubles, c.values = <const double*>array.buffers[1] + start if count else NULL, NULL
        if scratch != NULL:
            c.values = scratch + used
            if not round_doubles(c.doubles, count, <float*>(scratch + used)):
                return -1
        return used + 8 * ((count + 1) // 2)
    c.values = <const uint8_t*>array.buffers[1] + start * (4 if c.kind == FLOAT else 8) if count else scratch
    return used
