# The least and the greatest value of a scalar column in a block of rows, for a file's statistics.

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from .machine cimport likely, load64, swap_bytes
from .source cimport Column, present
from .tags cimport BYTES, FLOAT


cdef extern from *:
    """
    static const uint64_t LEADING_BYTES[9] = {
        0, ~0ULL << 56, ~0ULL << 48, ~0ULL << 40, ~0ULL << 32, ~0ULL << 24, ~0ULL << 16, ~0ULL << 8, ~0ULL};
    """
    const uint64_t LEADING_BYTES[9]


cdef enum:
    KEPT_BYTES = 33  # of a bytes value. The last one only shows that the value was cut.


# What is known of one column in one block. `ZONE` in `_io/statistics_builder.py` has the same layout.
cdef struct Zone:
    int64_t values, nulls, nans
    int64_t low, high
    double low_float, high_float
    uint8_t low_size, high_size
    uint8_t low_bytes[<int>KEPT_BYTES]
    uint8_t high_bytes[<int>KEPT_BYTES]


cdef inline void fold_integers(const Column* c, int64_t start, int64_t stop, Zone* z) noexcept nogil:
    cdef const int64_t* values = <const int64_t*>c.values
    cdef int64_t row, absent, low = z.low if z.values else INT64_MAX, high = z.high if z.values else INT64_MIN
    if c.mask == NULL:
        for row in range(start, stop):
            low, high = min(low, values[row]), max(high, values[row])
    else:
        for row in range(start, stop):
            absent = -<int64_t>(c.mask[row] == 0)
            low = min(low, (values[row] & ~absent) | (INT64_MAX & absent))
            high = max(high, (values[row] & ~absent) | (INT64_MIN & absent))
    z.low, z.high = low, high


cdef inline void fold_floats(const Column* c, int64_t start, int64_t stop, Zone* z) noexcept nogil:
    cdef double value, low = z.low_float if z.values else INFINITY
    cdef double high = z.high_float if z.values else -INFINITY
    cdef int64_t row
    for row in range(start, stop):
        value = (<const float*>c.values)[row] if c.doubles == NULL else c.doubles[row]
        if likely(low <= value <= high) or not present(c.mask, row):
            continue
        z.nans += value != value
        low, high = value if value < low else low, value if value > high else high
    z.low_float, z.high_float = low, high


cdef inline uint64_t word_or(
    const uint8_t* start, size_t size, const uint8_t* end, bint is_present, uint64_t otherwise
) noexcept nogil:
    """Return a value's first 8 bytes as a number that sorts as they do. A null costs no branch."""
    cdef uint64_t word = 0, kept = -<uint64_t>(is_present != 0)
    if likely(end - start >= 8):
        word = load64(start)
    elif size:
        memcpy(&word, start, size)
    return (swap_bytes(word) & LEADING_BYTES[min(size, <size_t>8)] & kept) | (otherwise & ~kept)


cdef inline int compare(const uint8_t* a, size_t a_size, const uint8_t* b, size_t b_size) noexcept nogil:
    return memcmp(a, b, min(a_size, b_size)) or <int>a_size - <int>b_size


cdef inline void fold_bytes(const Column* c, int64_t start, int64_t stop, Zone* z) noexcept nogil:
    """Most values are ruled out by their first word alone, which `low` and `high` keep."""
    cdef const int64_t* offsets = c.value_offsets
    cdef const uint8_t* end = c.values + offsets[stop]
    cdef const uint8_t* value
    cdef bint is_first = z.values == 0
    cdef uint64_t word, low = z.low, high = z.high
    cdef size_t size
    cdef int64_t row
    for row in range(start, stop):
        value, size = c.values + offsets[row], offsets[row + 1] - offsets[row]
        word = word_or(value, size, end, present(c.mask, row), low + 1)
        if likely(low < word < high) or not present(c.mask, row):
            continue
        size = min(size, <size_t>KEPT_BYTES)
        if is_first or (word <= low and compare(value, size, z.low_bytes, z.low_size) < 0):
            low, z.low_size = word, size
            memset(z.low_bytes, 0, KEPT_BYTES)
            memcpy(z.low_bytes, value, size)
        if is_first or (word >= high and compare(value, size, z.high_bytes, z.high_size) > 0):
            high, z.high_size = word, size
            memset(z.high_bytes, 0, KEPT_BYTES)
            memcpy(z.high_bytes, value, size)
        is_first = False
    z.low, z.high = low, high


cdef inline void fold(const Column* c, int64_t start, int64_t stop, Zone* z) noexcept nogil:
    """Add some rows of a scalar column to a zone."""
    cdef int64_t row, nulls = 0
    if c.mask != NULL:
        for row in range(start, stop):
            nulls += c.mask[row] == 0
    if nulls < stop - start:
        if c.kind == BYTES:
            fold_bytes(c, start, stop, z)
        elif c.kind == FLOAT:
            fold_floats(c, start, stop, z)
        else:
            fold_integers(c, start, stop, z)
    z.nulls += nulls
    z.values += stop - start - nulls
