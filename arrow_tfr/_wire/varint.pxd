# Writing varints, one at a time and in bulk.

from libc.stdint cimport uint8_t, uint64_t

from .crc cimport vectors
from .machine cimport leading_zeros, likely, put_varints_wide, store64, varints_size_wide


cdef inline size_t varint_size(uint64_t value) noexcept nogil:
    return <unsigned int>((63 ^ leading_zeros(value | 1)) * 9 + 73) >> 6


cdef inline uint8_t* put_varint(uint8_t* p, uint64_t value) noexcept nogil:
    while value >= 128:
        p[0] = value | 128
        p += 1
        value >>= 7
    p[0] = value
    return p + 1


cdef inline uint64_t union_of_eight(const uint64_t* v) noexcept nogil:
    return v[0] | v[1] | v[2] | v[3] | v[4] | v[5] | v[6] | v[7]


cdef inline size_t varints_size(const uint64_t* values, size_t count) noexcept nogil:
    cdef size_t i, size = 0
    cdef uint64_t bits, seventh, fourteenth
    if count >= 8 and vectors:
        size = varints_size_wide(vectors, values, count)
        values, count = values + (count & ~<size_t>7), count & 7
    while count >= 8:
        bits = union_of_eight(values)
        if bits < 128:
            size += 8
        elif bits < 1 << 21:
            seventh = fourteenth = 0
            for i in range(8):  # Carries in place of comparisons: every compiler vectorizes these.
                seventh += (values[i] + ((1 << 21) - (1 << 7))) >> 21
                fourteenth += (values[i] + ((1 << 21) - (1 << 14))) >> 21
            size += 8 + seventh + fourteenth
        else:
            for i in range(8):
                size += varint_size(values[i])
        values += 8
        count -= 8
    for i in range(count):
        size += varint_size(values[i])
    return size


cdef inline uint64_t spread_bits(uint64_t value) noexcept nogil:
    """Spread the low 56 bits of a value over 8 bytes, seven to a byte."""
    cdef uint64_t word = (value & 0x000000000FFFFFFFULL) | ((value & 0x00FFFFFFF0000000ULL) << 4)
    word = (word & 0x00003FFF00003FFFULL) | ((word & 0x0FFFC0000FFFC000ULL) << 2)
    return (word & 0x007F007F007F007FULL) | ((word & 0x3F803F803F803F80ULL) << 1)


cdef inline void end_with_varint(uint8_t* end, uint64_t value, size_t size) noexcept nogil:
    """Write a varint of up to 8 bytes that ends at `end`. It spoils the rest of the 8 bytes before `end`."""
    store64(end - 8, spread_bits(value) << (64 - 8 * size) | 0x0080808080808080ULL)


cdef inline uint8_t* put_varint_whole(uint8_t* p, uint64_t value) noexcept nogil:
    """Write a varint with no branch on its size. It may overwrite all of the next 10 bytes."""
    cdef size_t size = varint_size(value)
    cdef uint64_t word = spread_bits(value)
    if likely(size <= 8):
        store64(p, word | (0x0080808080808080ULL >> (64 - 8 * size)))
    else:
        store64(p, word | 0x8080808080808080ULL)
        p[8] = value >> 56
        p[9] = 1
    return p + size


cdef inline void put_varints(uint8_t* p, uint8_t* end, const uint64_t* values, size_t count) noexcept nogil:
    """Fill p..end with the values, never writing past it, even if they changed since they were sized."""
    cdef uint64_t bits, value, second, third
    cdef size_t i
    if count >= 8 and vectors:
        i = put_varints_wide(vectors, &p, end, values, count)
        values, count = values + i, count - i
    while count >= 8 and end - p >= 80:
        bits = union_of_eight(values)
        if bits < 128:
            for i in range(8):
                p[i] = values[i]
            p += 8
        elif bits < 1 << 21:
            for i in range(8):
                value = values[i]
                second = value >= 1 << 7
                third = value >= 1 << 14
                value += value & ~0x7FULL
                value += value & ~0x7FFFULL
                store64(p, value | second << 7 | third << 15)
                p += 1 + second + third
        else:
            for i in range(8):
                p = put_varint_whole(p, values[i])
        values += 8
        count -= 8
    for i in range(count):
        value = values[i]
        if end - p >= 10:
            p = put_varint_whole(p, value)
        elif <size_t>(end - p) >= varint_size(value):
            p = put_varint(p, value)
