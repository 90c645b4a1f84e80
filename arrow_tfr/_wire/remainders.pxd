# Sizing and writing the corrections of a column whose doubles were rounded to floats.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from .crc cimport extend_crc
from .extension cimport CORRECTION_HEAD, key_seed, remainder_of, value_check
from .machine cimport copy_bytes, store32, store64
from .source cimport Column, first, present
from .varint cimport put_varint, varint_size


# What the correction of one feature or feature list has.
cdef struct Shape:
    size_t count  # of values
    size_t stride  # the bytes for each value; 0 if none needs a correction


cdef inline Shape shape_of(const Column* c, int64_t entry) noexcept nogil:
    """Find the fewest bytes for each value that restore all the values of an entry."""
    cdef const float* floats = <const float*>c.values
    cdef uint64_t remainder, any_bits = 0, high_bits = 0
    cdef size_t count = 0, rest = 0
    cdef int64_t slot, i, start, end
    for slot in range(first(c.list_offsets, entry), first(c.list_offsets, entry + 1)):
        if not present(c.mask, slot):
            continue
        start, end = first(c.offsets, slot), first(c.offsets, slot + 1)
        count += end - start
        for i in range(start, end):
            remainder = remainder_of(c.doubles[i], floats[i])
            any_bits |= remainder
            high_bits |= remainder + 0x80000000ULL
        for i in range(start, end if c.rest_size else start):
            while rest < c.rest_size and c.rests[i * c.rest_size + rest]:
                rest += 1
    return Shape(count, 8 + rest if rest or high_bits >> 32 else 4 if any_bits else 0)


cdef inline size_t correction_size(Shape shape) noexcept nogil:
    cdef size_t size = shape.count * shape.stride
    return 0 if size == 0 else CORRECTION_HEAD + size + (0 if size == 4 else varint_size(size))


cdef inline bint is_plain_scalar(const Column* c) noexcept nogil:
    return c.offsets == NULL and c.map_offsets == NULL and not c.in_lists and not c.rest_size


cdef inline void measure_corrections(Column c, int64_t rows, int64_t* row_sizes) noexcept nogil:
    """Add a column's corrections to the sizes of the rows' sections."""
    cdef int64_t row, entry
    cdef uint64_t remainder
    if is_plain_scalar(&c):
        for row in range(rows):
            remainder = remainder_of(c.doubles[row], (<const float*>c.values)[row])
            if remainder and present(c.mask, row):
                row_sizes[row] += CORRECTION_HEAD + (9 if (remainder + 0x80000000ULL) >> 32 else 4)
        return
    for row in range(rows):
        for entry in range(first(c.map_offsets, row), first(c.map_offsets, row + 1)):
            if present(c.list_mask, entry):
                row_sizes[row] += correction_size(shape_of(&c, entry))


cdef inline uint8_t* put_correction(
    uint8_t* head, const Column* c, int64_t entry, Shape shape, uint32_t key_crc
) noexcept nogil:
    """Write the correction of one entry, and return where it ends."""
    cdef const float* floats = <const float*>c.values
    cdef const double* doubles = c.doubles
    cdef size_t size = shape.count * shape.stride
    cdef uint8_t* p = head + CORRECTION_HEAD if size == 4 else put_varint(head + CORRECTION_HEAD, size)
    cdef uint32_t crc = key_crc
    cdef int64_t slot, i, start, end
    for slot in range(first(c.list_offsets, entry), first(c.list_offsets, entry + 1)):
        if not present(c.mask, slot):
            continue
        start, end = first(c.offsets, slot), first(c.offsets, slot + 1)
        crc = extend_crc(crc, c.values + 4 * start, 4 * (end - start))
        if shape.stride == 4:
            for i in range(start, end):
                store32(p + 4 * (i - start), remainder_of(doubles[i], floats[i]))
            p += 4 * (end - start)
            continue
        for i in range(start, end):
            store64(p, remainder_of(doubles[i], floats[i]))
            if shape.stride > 8:
                copy_bytes(p + 8, c.rests + i * c.rest_size, shape.stride - 8)
            p += shape.stride
    head[0] = key_crc
    store32(head + 1, (key_crc >> 8 & 255) | value_check(crc) << 8 | <uint32_t>(size == 4) << 31)
    return p


cdef inline void put_corrections(
    Column c, int64_t start, int64_t end, uint8_t* out, int64_t* positions, const int64_t* limits
) noexcept nogil:
    """Write a column's corrections in some rows, and advance each row's position, but not past its limit."""
    cdef uint32_t crc, prefix_crc = extend_crc(key_seed(c.in_lists), c.key, c.key_size)
    cdef int64_t row, entry
    cdef Shape shape
    for row in range(start, end):
        for entry in range(first(c.map_offsets, row), first(c.map_offsets, row + 1)):
            if not present(c.list_mask, entry):
                continue
            shape, crc = shape_of(&c, entry), prefix_crc
            if not 0 < <int64_t>correction_size(shape) <= limits[row] - positions[row]:
                continue
            if c.key_offsets != NULL:
                crc = extend_crc(
                    crc, c.key_bytes + c.key_offsets[entry], c.key_offsets[entry + 1] - c.key_offsets[entry]
                )
            positions[row] = put_correction(out + positions[row], &c, entry, shape, crc) - out
