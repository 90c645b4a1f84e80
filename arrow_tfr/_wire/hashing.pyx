"""Hashes of bytes values that are the same in every process, for counting distinct ones."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from .machine cimport load64


cdef inline uint64_t mixed(uint64_t x) noexcept nogil:
    x = (x ^ (x >> 31)) * 0x9E3779B97F4A7C15ULL
    return x ^ (x >> 29)


def hash_values(const int64_t[::1] offsets, const uint8_t[::1] data, uint64_t[::1] hashes):
    """Set each of `hashes` to the hash of data[offsets[i]:offsets[i + 1]]."""
    cdef Py_ssize_t i
    cdef int64_t position, end
    cdef uint64_t state, tail
    if offsets.shape[0] != hashes.shape[0] + 1:
        raise ValueError("there must be one offset more than hashes")
    for i in range(hashes.shape[0]):
        if not 0 <= offsets[i] <= offsets[i + 1] <= data.shape[0]:
            raise ValueError("an offset is outside the data")
    with nogil:
        for i in range(hashes.shape[0]):
            position, end = offsets[i], offsets[i + 1]
            state, tail = mixed(end - position + 1), 0
            while position + 8 <= end:
                state = mixed(state ^ load64(&data[position]))
                position += 8
            while position < end:
                tail = tail << 8 | data[position]
                position += 1
            hashes[i] = mixed(state ^ tail)
