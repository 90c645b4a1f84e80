"""Whether all the values, or all the lengths, of a column lie between two ends."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

ctypedef fused number:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double

ctypedef fused offset:
    int32_t
    int64_t


cdef const uint8_t* bits_of(const uint8_t[::1] validity, Py_ssize_t first, Py_ssize_t count) except? NULL:
    if validity is None or count <= 0:
        return NULL
    if first < 0 or first + count > 8 * validity.shape[0]:
        raise ValueError("the bitmap is too short")
    return &validity[0]


def values_within(
    const number[::1] values, number low, number high, const uint8_t[::1] validity, Py_ssize_t first
):
    """Return whether every valid value lies in low..high. NaN does not. `first` is the first value's bit."""
    cdef const uint8_t* bits = bits_of(validity, first, values.shape[0])
    cdef Py_ssize_t i
    cdef int wrong = 0, is_valid
    for i in range(values.shape[0]):
        wrong |= ((values[i] >= low) & (values[i] <= high)) ^ 1
    if wrong and bits:
        wrong = 0
        for i in range(values.shape[0]):
            is_valid = bits[(first + i) >> 3] >> ((first + i) & 7)
            wrong |= (((values[i] >= low) & (values[i] <= high)) ^ 1) & is_valid
    return not wrong


def lengths_within(
    const offset[::1] ends, int64_t low, int64_t high, const uint8_t[::1] validity, Py_ssize_t first
):
    """Return whether the length of every valid list lies in low..high."""
    cdef const uint8_t* bits = bits_of(validity, first, ends.shape[0] - 1)
    cdef Py_ssize_t i
    cdef int wrong = 0, is_valid
    with nogil:
        for i in range(ends.shape[0] - 1):
            is_valid = bits[(first + i) >> 3] >> ((first + i) & 7) if bits else 1
            wrong |= (<uint64_t>(<int64_t>ends[i + 1] - ends[i] - low) > <uint64_t>(high - low)) & is_valid
    return not wrong
