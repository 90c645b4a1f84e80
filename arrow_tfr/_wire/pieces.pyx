"""The loops of packing: choosing a row for each document, and copying pieces of documents into rows."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy


def first_fit(const int64_t[::1] sizes, int64_t capacity, int64_t[::1] rows, int64_t[::1] used):
    """Set each of `rows` to the first row with room for that size. Return the number of rows.

    `used` is scratch space that holds a zero for each size.
    """
    cdef Py_ssize_t i, row = 0, count = 0
    if not sizes.shape[0] == rows.shape[0] == used.shape[0]:
        raise ValueError("these arrays are for different numbers of documents")
    with nogil:
        for i in range(sizes.shape[0]):
            if i and sizes[i] != sizes[i - 1]:  # An equal size fits no earlier row than the last one did.
                row = 0
            while row < count and used[row] + sizes[i] > capacity:
                row += 1
            used[row] += sizes[i]
            rows[i], count = row, max(count, row + 1)
    return count


cdef int check_spans(const int64_t[::1] starts, const int64_t[::1] sizes, int64_t room) except -1:
    cdef Py_ssize_t i
    for i in range(sizes.shape[0]):
        if i >= starts.shape[0] or not (0 <= starts[i] <= room and 0 <= sizes[i] <= room - starts[i]):
            raise ValueError("a piece lies outside its array")
    return 0


def copy_pieces(
    const uint8_t[::1] source, const int64_t[::1] starts, const int64_t[::1] sizes,
    uint8_t[::1] target, const int64_t[::1] places,
):
    """Copy `sizes` bytes from each of `starts` to each of `places`."""
    cdef Py_ssize_t i
    check_spans(starts, sizes, source.shape[0])
    check_spans(places, sizes, target.shape[0])
    with nogil:
        for i in range(sizes.shape[0]):
            if sizes[i]:
                memcpy(&target[places[i]], &source[starts[i]], sizes[i])


def number_pieces(
    const int64_t[::1] places, const int64_t[::1] sizes, int64_t length,
    int32_t[::1] segments, int32_t[::1] positions,
):
    """Number the pieces in each row of `length` values from 1, and the values in each piece from 0."""
    cdef Py_ssize_t i, j
    cdef int32_t segment = 0
    check_spans(places, sizes, min(segments.shape[0], positions.shape[0]) if length > 0 else -1)
    with nogil:
        for i in range(sizes.shape[0]):
            segment = segment + 1 if places[i] % length else 1
            for j in range(sizes[i]):
                segments[places[i] + j], positions[places[i] + j] = segment, j
